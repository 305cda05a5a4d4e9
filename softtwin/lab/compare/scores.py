"""Scoring a controller on one episode: its error, overshoot, settling time, use of air and chatter."""

from typing import NamedTuple

import numpy as np

from softtwin.checks import Array
from softtwin.envs import TaskEnv, Tracking
from softtwin.envs.batch import Channels
from softtwin.envs.observation import PREVIEW_TIMES
from softtwin.sim import Twin
from softtwin.units import ATMOSPHERE

_LEAST_STEP, _BAND = 0.2, 0.05
"""A step counts if it is this share of the task's scale, and has settled within this share of its height."""


class Scores(NamedTuple):
    """An episode's scores in SI units. What it cannot tell, such as the overshoot on a sine, is NaN."""

    task: float
    """The mean of the task's own samples, such as the squared tracking error."""
    overshoot: float
    """The mean over the steps of the distance past the new level, as a share of the step's height."""
    settling: float
    """The time from a step until the pose stays within 5 % of its height. A step that never settles counts whole."""
    air: float
    """The free air that fills the chambers, at their resting volume, to each rising setpoint, in m³/s."""
    chatter: float
    """The RMS second difference of the setpoints from step to step, in Pa."""


def scores_of(task: TaskEnv, channels: Channels, samples: Array) -> Scores:
    """The scores of one whole episode of one robot, whose channels have time as their first axis."""
    time, setpoints, twin, dt = channels["time"], channels["setpoints"], task.rig.spec.twin, task.layout.dt
    volume = twin.pneumatics.chamber.volume if isinstance(twin, Twin) else np.nan
    air = np.diff(setpoints, axis=0).clip(0).sum() * volume / ATMOSPHERE / (time[-1] - time[0] + dt)
    pose = channels.get("true_pose", channels["pose"])
    steps = _steps(time, channels["reference"], pose, task.scale, dt) if isinstance(task, Tracking) else []
    overshoot, settling = np.mean(steps or [(np.nan, np.nan)], axis=0)
    chatter = np.sqrt(np.mean(np.diff(setpoints, 2, axis=0) ** 2)) if len(time) > 2 else np.nan
    return Scores(*map(float, (samples.mean() if samples.size else np.nan, overshoot, settling, air, chatter)))


def _steps(time: Array, reference: Array, pose: Array, scale: float, dt: float) -> list[tuple[float, float]]:
    """The overshoot and the settling time of each jump that the reference then holds."""
    moves = np.flatnonzero(np.diff(reference, axis=0).any(axis=1)) + 1
    found, notice = [], round(PREVIEW_TIMES[-1] / dt)  # A controller may start towards a step this early.
    for start, stop in zip(moves, np.r_[moves[1:], len(reference)] - notice, strict=False):
        jump = reference[start] - reference[start - 1]
        height = np.linalg.norm(jump)
        if stop - start > notice and height >= _LEAST_STEP * scale:
            errors = (pose[start:stop] - reference[start]) / height
            outside = np.flatnonzero(np.linalg.norm(errors, axis=1) > _BAND)
            settling = time[start + outside[-1]] - time[start] + dt if len(outside) else 0.0
            found.append((max((errors @ jump).max() / height, 0.0), settling))
    return found
