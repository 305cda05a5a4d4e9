"""The health of the bellows and their cameras over a recording."""

from typing import Any

import numpy as np

from softtwin.agents.vision.frames import CAMERA_NAMES, CAMERAS, FrameSet
from softtwin.agents.vision_health import Baseline, Health, HealthMonitor, thumbnails
from softtwin.checks import Array
from softtwin.files import FilePath


def health(data_path: FilePath, baseline: FilePath | None = None) -> dict[str, Any]:
    """Return each health signal's peak, and each fault with the sample that first showed it.

    `baseline` is a recording of the same build while it was healthy. Without it, only dark and frozen are checked.
    """
    with FrameSet(data_path) as data:
        scores = health_scores(data, None if baseline is None else baseline_of(baseline))
        origin = data.header.origin
    peaks, flagged = scores.max(axis=0), scores >= 1
    faults = [
        {
            "bellow": CAMERA_NAMES[camera],
            "signal": Health._fields[kind],
            "first_sample": int(flagged[:, kind, camera].argmax()),
            "share": float(flagged[:, kind, camera].mean()),
        }
        for kind, camera in np.argwhere(peaks >= 1)
    ]
    checked = Health._fields[: 2 if baseline is None else None]
    return {"faults": faults, "peaks": dict(zip(checked, peaks.tolist(), strict=False)), "origin": origin}


def baseline_of(path: FilePath) -> Baseline:
    """Fit a baseline to a recording of a healthy build."""
    with FrameSet(path) as data:
        small = np.concatenate([thumbnails(images) for _, images in data.blocks("Reading")])
        return Baseline(small, _applied_pressures(data))


def health_scores(data: FrameSet, baseline: Baseline | None) -> Array:
    """Return the `Health` of every sample, of shape (N, 4, 3)."""
    monitor = HealthMonitor(baseline)
    frames = (frame for _, images in data.blocks("Checking") for frame in images)
    return np.array(list(map(monitor, frames, _applied_pressures(data)) if baseline else map(monitor, frames)))


def _applied_pressures(data: FrameSet) -> Array:
    """Return the setpoints, or else the pressures. Setpoints also show a leak that the valve cannot keep up with."""
    return data.table("setpoints" if "setpoints" in data else "pressures", CAMERAS)
