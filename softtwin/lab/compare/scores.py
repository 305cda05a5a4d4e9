"""What one episode of tracking says about its controller."""

from typing import NamedTuple

import numpy as np

from softtwin.checks import Array
from softtwin.envs import Tracking
from softtwin.envs.observation import HORIZON
from softtwin.envs.task import Channels
from softtwin.envs.tracking import squared_errors
from softtwin.rig import STEP
from softtwin.sim import Twin
from softtwin.units import ATMOSPHERE

_LEAST_STEP, _BAND = 0.2, 0.05
"""A step counts if it is this share of the task's scale, and has settled within this share of its height."""
_NOTICE = HORIZON
"""Steps before a jump in which a controller may already be on its way."""


class Scores(NamedTuple):
    """In SI units. What an episode cannot tell, such as the overshoot on a sine, is NaN."""

    squared_error: float
    overshoot: float
    """Past a step's new level, over its height: the mean over the steps."""
    settling: float
    """From a step until the pose stays within 5 % of its height. A step that never settles counts whole."""
    air: float
    """Free air that fills the chambers, at their resting volume, to each rising setpoint: m³/s."""
    chatter: float
    """The RMS second difference of the setpoints from step to step, in Pa."""


def scores_of(tracking: Tracking, channels: Channels) -> Scores:
    """The scores of one whole episode of one robot, whose channels have time as their first axis."""
    time, setpoints, twin = channels["time"], channels["setpoints"], tracking.rig.spec.twin
    volume = twin.pneumatics.chamber.volume if isinstance(twin, Twin) else np.nan
    air = np.diff(setpoints, axis=0).clip(0).sum() * volume / ATMOSPHERE / (time[-1] - time[0] + STEP)
    steps = _steps(time, channels["reference"], channels.get("true_pose", channels["pose"]), tracking.layout.scale)
    overshoot, settling = np.mean(steps or [(np.nan, np.nan)], axis=0)
    chatter = np.sqrt(np.mean(np.diff(setpoints, 2, axis=0) ** 2))
    return Scores(*map(float, (squared_errors(channels).mean(), overshoot, settling, air, chatter)))


def _steps(time: Array, reference: Array, pose: Array, scale: float) -> list[tuple[float, float]]:
    """The overshoot and the settling time of each jump that the reference then holds."""
    moves = np.flatnonzero(np.diff(reference, axis=0).any(axis=1)) + 1
    found = []
    for start, stop in zip(moves, np.r_[moves[1:], len(reference)] - _NOTICE, strict=False):
        jump = reference[start] - reference[start - 1]
        height = np.linalg.norm(jump)
        if stop - start > _NOTICE and height >= _LEAST_STEP * scale:
            errors = (pose[start:stop] - reference[start]) / height
            outside = np.flatnonzero(np.linalg.norm(errors, axis=1) > _BAND)
            settling = time[start + outside[-1]] - time[start] + STEP if len(outside) else 0.0
            found.append((max((errors @ jump).max() / height, 0.0), settling))
    return found
