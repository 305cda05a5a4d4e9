"""PI with the twin's inverse as feedforward: the action that holds the twin at the coming reference."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from softtwin.agents.control.controller import tracking_of
from softtwin.agents.control.pi import PI, Gains
from softtwin.agents.control.tuning import LOG_GAIN_BOUNDS, action_axes, optimise, plant_of
from softtwin.checks import Array
from softtwin.envs import Tracking, TrackingLayout, open_task
from softtwin.envs.observation import PREVIEW_TIMES
from softtwin.rig import CONTROL_RATE

_SAMPLES, _DEGREE = 512, 3
_SETTLING_STEPS = 200


class Tuning(NamedTuple):
    """The PI gains, and the Gaussian that weights the preview so that a step does not excite the robot's resonance."""

    kp: ArrayLike
    ki: ArrayLike
    lead: ArrayLike
    """The Gaussian's mean, in s from now."""
    width: ArrayLike
    """The Gaussian's standard deviation, in s."""


class InverseTwin:
    """A cubic from poses to the actions that hold them, fitted to the settled twin under its middle payload."""

    def __init__(self, task: str, rig: Any, **settings: Any) -> None:
        settings |= {"randomize": False, "control_rate": CONTROL_RATE}
        tracking = open_task(task, _SAMPLES, rig, **settings)
        tracking.reset(0)
        tracking.rig.set_load(payload=np.mean(tracking.settings.payload_range))
        layout, axes = tracking.layout, tracking.layout.pose_size
        actions = np.full((_SAMPLES, layout.action_size), -1.0)
        spread = np.random.default_rng(0).uniform(-1, 1, (_SAMPLES, axes))
        actions[:, :axes] = spread * abs(spread)  # Denser near zero, where a strong robot does all its work.
        for step in range(_SETTLING_STEPS):
            share = min(4 * step / _SETTLING_STEPS, 1)
            info = tracking.step(tracking.idle + share * (actions - tracking.idle))[2]
        poses, (low, high) = (info["true_pose"] - tracking.origin) / layout.scale, tracking.reference_range
        outside = np.maximum(low - poses, poses - high).max(axis=1)
        near = outside <= max(0.2, np.quantile(outside, 0.06))
        self._powers = np.array([each for each in np.ndindex((_DEGREE + 1,) * axes) if sum(each) <= _DEGREE])
        self._weights = np.linalg.lstsq(self._terms(poses[near]), actions[near, :axes])[0]

    def __call__(self, poses: Array) -> Array:
        """The actions for poses over the task's scale."""
        return self._terms(poses) @ self._weights

    def _terms(self, poses: Array) -> Array:
        powers = np.vander(poses.ravel(), _DEGREE + 1, increasing=True).reshape(*poses.shape, -1)
        return np.asarray(powers[..., np.arange(poses.shape[-1]), self._powers].prod(axis=-1))


def with_feedforward(layout: TrackingLayout, tuning: Tuning, inverse: InverseTwin, axes: Array) -> PI:
    """A PI controller with feedforward. Each field of `tuning` is one number, or one for each env."""
    weights = np.exp(-0.5 * ((PREVIEW_TIMES - np.expand_dims(tuning.lead, -1)) / np.expand_dims(tuning.width, -1)) ** 2)
    weights /= weights.sum(axis=-1, keepdims=True)
    return PI(layout, Gains(tuning.kp, tuning.ki), 0.0, axes, partial(_feedforward, layout, weights, inverse))


def _feedforward(
    layout: TrackingLayout, weights: Array, inverse: InverseTwin, observation: NDArray[np.float32]
) -> Array:
    """Return the actions that hold the twin at a weighted mean of the upcoming reference."""
    preview = observation[..., layout.preview].reshape(*observation.shape[:-1], len(PREVIEW_TIMES), -1)
    return inverse(np.einsum("...k,...ka->...a", weights, preview))


def tune_feedforward(task: str, rig: Any = "twin", seed: int = 0, **settings: Any) -> Tuning:
    """The gains and the preview's weights with the least RMS tracking error."""
    inverse, axes = InverseTwin(task, rig, **settings), action_axes(task, rig)

    def controller(tracking: Tracking, candidates: Array) -> PI:
        return with_feedforward(tracking.layout, Tuning(*10**candidates), inverse, axes)

    return Tuning(
        *(10 ** optimise(controller, [*LOG_GAIN_BOUNDS, (-2, -0.5), (-1.7, -0.5)], task, rig, seed, settings)).tolist()
    )


def feedforward_for(env: Any) -> PI:
    """PI with feedforward for an env, built and tuned on the twin of its rig."""
    tracking = tracking_of(env)
    task, (twin, settings, usual) = tracking.id, plant_of(tracking)
    tuning = (
        Tuning(*tracking.tuned["pi-ff"])
        if usual and "pi-ff" in tracking.tuned
        else tune_feedforward(task, twin, **settings)
    )
    return with_feedforward(tracking.layout, tuning, InverseTwin(task, twin, **settings), action_axes(task, twin))
