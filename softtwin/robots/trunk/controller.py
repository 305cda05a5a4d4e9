"""Integral control of a trunk's tip, through the inverse of its twin's statics."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.agents.control.controller import check_observation, task_of
from softtwin.checks import Array
from softtwin.compiled import Batch
from softtwin.errors import InvalidValueError, SolverError
from softtwin.physics.solvers.least_squares import damped_step, linearised
from softtwin.physics.trunk.segment import rod_of
from softtwin.physics.trunk.statics import settle_trunks
from softtwin.robots.trunk.task import TrunkTask

_APPROACH_TIME = 0.3
"""The time constant in s with which the pressures approach those of the goal, so that the trunk hardly swings."""
_LAG, _LEARNING_TIME = 0.15, 0.4
"""The time constants in s of the robot's lag behind its twin's statics, and of the estimate of their difference."""
_DAMPING = 0.05
"""Damping of the step for each unit of error. It keeps the pressures calm where they have little effect on the tip."""


class StaticsController:
    """A controller that moves the pressures by Gauss-Newton steps towards those that hold the twin at the goal.

    The twin's error, from the unknown payload for one, is integrated and taken off the goal. Nothing winds up, so
    for a goal out of reach the tip comes to rest as near as it can. It needs no tuning, and takes a batch.
    """

    def __init__(self, env: Any) -> None:
        if not isinstance(task := task_of(env), TrunkTask):
            raise InvalidValueError(f"this controller is for a trunk that reaches, not for {task.id}")
        self._layout, self._idle, self._pressure_range = (
            task.layout,
            task.idle,
            (task.setpoints.lower, task.setpoints.limit),
        )
        self._trunk, self._payload, self._origin = task.trunk, task.usual_payload, task.origin
        self._count = task.trunk.node_count(*self._pressure_range)
        self.reset()
        self(np.zeros(task.layout.size, np.float32))  # Load everything now, not while a rig waits.
        self.reset()

    def reset(self) -> None:
        """Start afresh, with the robot vented and at rest."""
        self._actions: Array | None = None

    def __call__(self, observation: NDArray[np.float32]) -> NDArray[np.float32]:
        """The action for an observation, or for a batch of them."""
        layout = self._layout
        check_observation(observation, layout)
        rows = observation.reshape(-1, layout.size)
        actions = np.full((len(rows), layout.action_size), self._idle) if self._actions is None else self._actions
        tips, slopes = linearised(self._tips, actions, np.arange(len(rows)))
        if self._actions is None:
            self._expected, self._error = tips, rows[:, layout.pose] - tips
        self._expected = self._expected + layout.dt / _LAG * (tips - self._expected)
        self._error += layout.dt / _LEARNING_TIME * (rows[:, layout.pose] - self._expected - self._error)
        error = tips + self._error - rows[:, layout.reference]
        step = damped_step(actions, error, slopes, _DAMPING * (0.01 + np.linalg.norm(error, axis=1)), -1.0, 1.0)
        self._actions = np.clip(actions + layout.dt / _APPROACH_TIME * step, -1.0, 1.0)
        return self._actions.astype(np.float32).reshape(*observation.shape[:-1], -1)

    def _tips(self, actions: Array, _: Any) -> Array:
        """The twin's static tips, on its coarse grid: a step must be quick, and the integral removes the error."""
        trunk, (low, high) = self._trunk, self._pressure_range
        pressures = low + (actions.reshape(-1, actions.shape[-1]) + 1) * (high - low) / 2
        trunks = Batch(trunk.layout(self._count), len(pressures))
        trunks.write(**trunk.fields(self._count), pressure=pressures, payload=self._payload)
        if np.isnan(settle_trunks(rod_of(trunk.segments, self._count), trunks)).any():
            raise SolverError("the twin has no equilibrium at these pressures, so it cannot guide the trunk")
        return np.asarray((trunks["tip"] - self._origin) / self._layout.scale).reshape(*actions.shape[:-1], 3)
