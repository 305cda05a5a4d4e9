"""PI control of the pose: equations 3 and 4 of Hofer et al., and the same for the bending actuator.

The env's allocation and the twin's pressure loops are the rest of the paper's cascade.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from softtwin import checks
from softtwin.agents.control.controller import check_observation
from softtwin.checks import Array
from softtwin.envs import TrackingLayout


class Gains(NamedTuple):
    """The gains of a PI controller. Each is one number, or one for each env of a batch."""

    kp: ArrayLike
    """The action for each rad of error."""
    ki: ArrayLike
    """The action for each rad s of integrated error."""


class PI:
    """A controller with one PI loop for each axis of the pose. Its integral stops at the action's limits.

    Args:
        layout: the env's `layout`.
        gains: from `tune_pi`, or your own.
        idle: the action that the integral starts from. Actions beyond the axes, such as p̄, stay at −1.
        axes: column i is the direction in which action i moves the pose. By default that is axis i.
        feedforward: from an observation to what is added to the actions.
    """

    def __init__(
        self,
        layout: TrackingLayout,
        gains: Gains,
        idle: float = 0.0,
        axes: Array | None = None,
        feedforward: Callable[[NDArray[np.float32]], Array] | None = None,
    ) -> None:
        self._feedforward = feedforward
        self._axes = np.eye(layout.pose_size) if axes is None else axes
        self.layout, self.gains, self._idle = layout, gains, idle
        self._kp = checks.finite("kp", gains.kp, 0.0)[..., None] * layout.scale
        self._ki = checks.finite("ki", gains.ki, 0.0)[..., None] * layout.scale * layout.dt
        self._reference, self._pose = layout.reference, layout.pose
        self.reset()

    def reset(self) -> None:
        """Clear the integral."""
        self._integral = np.float64(self._idle) + np.zeros(1)

    def __call__(self, observation: NDArray[np.float32]) -> NDArray[np.float32]:
        """The action for an observation, or for a batch of them."""
        check_observation(observation, self.layout)
        ahead = self._feedforward(observation) if self._feedforward else 0.0
        error = (observation[..., self._reference] - observation[..., self._pose]) @ self._axes
        self._integral = np.minimum(np.maximum(self._integral + self._ki * error, -1.0 - ahead), 1.0 - ahead)
        action = np.empty((*error.shape[:-1], self.layout.action_size), np.float32)
        action.fill(-1.0)  # This is quicker than np.full.
        action[..., self._pose] = np.minimum(np.maximum(ahead + self._integral + self._kp * error, -1.0), 1.0)
        return action
