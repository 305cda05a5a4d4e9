"""Opening the arm's vision estimators, and scoring them on a data set."""

from typing import Any

import numpy as np

from softtwin.agents.vision import VisionEstimator
from softtwin.agents.vision.frames import CAMERAS, FrameSet, Rows
from softtwin.agents.vision_health import Guarded
from softtwin.checks import Array
from softtwin.files import FilePath


def load_estimator(path: FilePath) -> Guarded:
    """Open the estimator in a model file, with the guard that stops a rig whose camera fails."""
    return Guarded(VisionEstimator(path))


def evaluate(model_path: FilePath, data_path: FilePath) -> dict[str, Any]:
    """Score an estimator's file on every sample of a data set, in degrees. `origin` is that of the data."""
    estimator = VisionEstimator(model_path)
    with FrameSet(data_path) as data:
        errors = data.poses() - estimates(estimator, data)
        return {
            "rmse_deg": rmse_deg(errors),
            "alpha_rmse_deg": rmse_deg(errors[:, 0]),
            "beta_rmse_deg": rmse_deg(errors[:, 1]),
            "max_error_deg": float(np.degrees(abs(errors).max())),
            "samples": len(data),
            "origin": data.header.origin,
            "model_origin": estimator.origin,
        }


def estimates(estimator: VisionEstimator, data: FrameSet, rows: Rows | None = None) -> Array:
    """Return the estimated poses of `rows`, or for every sample."""
    pressures = data.table("pressures", CAMERAS) if estimator.needs_pressures else np.zeros((len(data), CAMERAS))
    return np.concatenate([estimator(images, pressures[block]) for block, images in data.blocks("Estimating", rows)])


def rmse_deg(errors: Array) -> float:
    """Return the RMS in degrees, over samples and axes, of errors in rad."""
    return float(np.degrees(np.sqrt(np.mean(errors**2))))
