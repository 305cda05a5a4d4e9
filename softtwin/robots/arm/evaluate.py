"""Opening the arm's vision estimators, and scoring them on a data set."""

from typing import Any

import numpy as np

from softtwin.agents.vision import VisionEstimator
from softtwin.agents.vision.frames import CAMERAS, FrameSet, Rows
from softtwin.agents.vision_health import Guarded
from softtwin.checks import Array, Mask
from softtwin.files import FilePath


def load_estimator(path: FilePath) -> Guarded:
    """Open the estimator in a model file, with the guard that stops a rig whose camera fails."""
    return Guarded(VisionEstimator(path))


def evaluate(model_path: FilePath, data_path: FilePath) -> dict[str, Any]:
    """Score an estimator's file on every sample of a data set, in degrees.

    `doubted_pct` counts the samples whose frames the model does not trust, and `origin` is that of the data.
    """
    estimator = VisionEstimator(model_path)
    with FrameSet(data_path) as data:
        poses, doubted = _estimates_and_doubts(estimator, data)
        errors = data.poses() - poses
        return {
            "rmse_deg": rmse_deg(errors),
            "alpha_rmse_deg": rmse_deg(errors[:, 0]),
            "beta_rmse_deg": rmse_deg(errors[:, 1]),
            "max_error_deg": float(np.degrees(abs(errors).max())),
            "doubted_pct": 100 * float(doubted.mean()),
            "samples": len(data),
            "origin": data.header.origin,
            "model_origin": estimator.origin,
        }


def estimates(estimator: VisionEstimator, data: FrameSet, rows: Rows | None = None) -> Array:
    """Return the estimated poses of `rows`, or for every sample."""
    return _estimates_and_doubts(estimator, data, rows)[0]


def _estimates_and_doubts(estimator: VisionEstimator, data: FrameSet, rows: Rows | None = None) -> tuple[Array, Mask]:
    pressures = data.table("pressures", CAMERAS) if estimator.needs_pressures else np.zeros((len(data), CAMERAS))
    results = [estimator.with_doubts(images, pressures[block]) for block, images in data.blocks("Estimating", rows)]
    poses, doubts = zip(*results, strict=True)
    return np.concatenate(poses), np.concatenate(doubts, axis=1).max(axis=(0, 2)) >= 1


def rmse_deg(errors: Array) -> float:
    """Return the RMS in degrees, over samples and axes, of errors in rad."""
    return float(np.degrees(np.sqrt(np.mean(errors**2))))
