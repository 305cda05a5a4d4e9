"""PI control of the pose: equations 3 and 4 of Hofer et al., with feedback of the measured rate and a filter.

    correction = ki ∫ error dt + (kp error − kd rate) / (1 + filter_time s)

The env's allocation and the twin's pressure loops are the rest of the paper's cascade.

A robot's resonance keeps ki low, so the pose lags behind a moving reference. Setpoint weighting removes part of that
lag: the integral also takes in the reference's lead over its own low-passed value, which adds up to a fixed share of
each move. It uses only the present reference, and is outside the loop, so it leaves the stability margin as it is.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from softtwin import checks
from softtwin.agents.control.controller import check_observation
from softtwin.agents.control.statics import Statics
from softtwin.checks import Array
from softtwin.envs import TrackingLayout
from softtwin.envs.observation import PREVIEW_TIMES, RATE_TIME
from softtwin.errors import InvalidValueError

_DRIFT_TIME = 2.0
"""The time constant in s with which spare actions return to those of the twin, so that they never wind up."""
_SETPOINT_WEIGHT = 0.5
"""The share of the reference's moves that the integral makes without waiting for an error."""


class Gains(NamedTuple):
    """The gains of a PI controller, for a pose in rad or m. Each is one number, or one for each env of a batch."""

    kp: ArrayLike
    """The proportional gain. Where the pose lags, a small negative value damps a resonance."""
    ki: ArrayLike
    """The integral gain."""
    kd: ArrayLike = 0.0
    """The gain on the measured velocity, which the action opposes."""
    filter_time: ArrayLike = 0.0
    """The time constant in s of the low-pass filter on the terms of kp and kd."""


class Feedforward(NamedTuple):
    """How the upcoming reference is smoothed, so that a step does not excite the robot's resonance. All are in s."""

    lead: ArrayLike
    """The mean of the Gaussian that weights the preview."""
    width: ArrayLike
    """The standard deviation of that Gaussian."""
    smoothing: ArrayLike = 0.0
    """The time constant of two low-pass filters in series, for a robot that is slow beside the preview."""

    def weights(self) -> Array:
        """The weight of each pose in the preview."""
        weights = np.exp(-0.5 * ((PREVIEW_TIMES - np.expand_dims(self.lead, -1)) / np.expand_dims(self.width, -1)) ** 2)
        return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


class PI:
    """A controller with one PI loop for each axis of the pose. Its integral stops at the actions' limits.

    Args:
        layout: the env's `layout`.
        gains: from `tune_pi`, or your own.
        idle: the action that the integral starts from. Actions beyond the allocation's own, such as p̄, stay at −1.
        statics: turns the corrections into actions, by the twin's slopes at the measured pose. Without it, action i
            corrects axis i, and there is no setpoint weighting.
        feedforward: adds the actions that hold the twin at the smoothed reference. It needs `statics`, and takes
            the place of setpoint weighting.
    """

    _held: Array
    _located: Array

    def __init__(
        self,
        layout: TrackingLayout,
        gains: Gains,
        idle: float = 0.0,
        statics: Statics | None = None,
        feedforward: Feedforward | None = None,
    ) -> None:
        if feedforward and not statics:
            raise InvalidValueError("feedforward needs the twin's statics")
        self.layout, self.gains, self.idle, self.statics, self.feedforward = layout, gains, idle, statics, feedforward
        scale, dt = layout.scale / (statics.slope if statics else 1.0), layout.dt
        self._kp = checks.finite("kp", gains.kp)[..., None] * scale
        self._ki = checks.finite("ki", gains.ki, 0.0)[..., None] * scale * dt
        self._kd = checks.finite("kd", gains.kd)[..., None] * scale / RATE_TIME
        self._filter = dt / (dt + checks.finite("filter_time", gains.filter_time, 0.0)[..., None])
        if feedforward:
            previewed = layout.preview != layout.reference
            self._weights = feedforward.weights()[..., None, :] if previewed else np.ones((1, 1))
            self._smoothing = dt / (dt + np.expand_dims(feedforward.smoothing, -1))
        self._size = statics.size if statics else layout.pose_size
        self.reset()

    def reset(self) -> None:
        """Clear the integral and the filters."""
        self._started = False

    def __call__(self, observation: NDArray[np.float32]) -> NDArray[np.float32]:
        """The action for an observation, or for a batch of them."""
        layout, statics = self.layout, self.statics
        check_observation(observation, layout)
        rows = observation.reshape(-1, layout.size).astype(np.float64)
        poses = rows[:, layout.pose]
        if not self._started:
            self._start(poses)
        errors = rows[:, layout.reference] - poses
        self._filtered += self._filter * (self._kp * errors - self._kd * rows[:, layout.velocity] - self._filtered)
        growth, correction = self._ki * errors, self._filtered
        if statics and not self.feedforward:
            leads = rows[:, layout.reference] - self._smoothed[0]
            leads *= np.minimum(self._ki, _SETPOINT_WEIGHT)
            self._smoothed[0] += leads / _SETPOINT_WEIGHT
            growth = growth + leads
        if statics:
            slopes = self._locate(statics, rows)
            directions = statics.directions(slopes, self._held, errors)
            growth, correction = (np.stack([growth, correction], axis=1) @ directions).swapaxes(0, 1)
            growth = growth + layout.dt / _DRIFT_TIME * statics.drift(slopes, self._held, self._located[: len(rows)])
        self._held = np.minimum(np.maximum(self._held + growth, -1.0), 1.0)
        action = np.full((len(rows), layout.action_size), -1.0, np.float32)
        action[:, : self._size] = np.minimum(np.maximum(self._held + correction, -1.0), 1.0)
        return action.reshape(*observation.shape[:-1], -1)

    def _start(self, poses: Array) -> None:
        self._started, self._filtered = True, np.zeros_like(poses)
        self._held = np.full((len(poses), self._size), float(self.idle))
        """The actions without the terms of kp and kd: the integral and the feedforward."""
        self._located = np.tile(self._held, (2 if self.feedforward else 1, 1))
        """The twin's actions for the measured poses, and below them those for the smoothed references."""
        self._smoothed = np.array([poses, poses])

    def _locate(self, statics: Statics, rows: Array) -> Array:
        """Bring the twin's actions and the feedforward up to date. Return the slopes at the measured poses."""
        count, poses, before = len(rows), rows[:, self.layout.pose], self._located
        if self.feedforward:
            target = (self._weights @ rows[:, self.layout.preview].reshape(count, -1, poses.shape[1]))[:, 0]
            for stage in self._smoothed:
                stage += self._smoothing * (target - stage)
                target = stage
            poses = np.concatenate([poses, target])
        self._located, slopes = statics.locate(poses, before)
        if self.feedforward:
            self._held = np.minimum(np.maximum(self._held + (self._located - before)[count:], -1.0), 1.0)
        return slopes[:count]
