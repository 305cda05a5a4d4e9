"""Integral control of a trunk's tip, through the inverse of its twin's statics."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.agents.control.controller import body_of, check_observation
from softtwin.checks import Array
from softtwin.compiled import Batch
from softtwin.errors import InvalidValueError, SolverError
from softtwin.physics.solvers.least_squares import damped_step, linearised
from softtwin.physics.trunk.segment import rod_of
from softtwin.physics.trunk.statics import settle_trunks
from softtwin.rig import STEP
from softtwin.robots.trunk.reaching import Reaching

_APPROACH_TIME = 0.3
"""Seconds. The pressures close in on those of the goal no faster than this, so that the trunk hardly swings."""
_LAG, _LEARNING_TIME = 0.15, 0.4
"""Seconds: about how late the robot follows its twin's statics, and how soon the error between them is believed."""
_DAMPING = 0.05
"""For each unit of the miss. It keeps the pressures calm where they have little hold on the tip."""


class StaticsController:
    """At each step it moves the pressures one Gauss-Newton step towards those that hold the twin at the goal.

    The twin's error, from the unknown payload for one, is integrated and taken off the goal. Nothing winds up, so
    for a goal out of reach the tip comes to rest as near as it can. It needs no tuning, and takes a batch.
    """

    def __init__(self, env: Any) -> None:
        if not isinstance(task := body_of(env), Reaching):
            raise InvalidValueError(f"this controller is for a trunk that reaches, not for {task.task.id}")
        self._layout, self._idle, self._pressure_range = task.layout, task.idle, task.pressure_range
        self._trunk, self._payload, self._middle = task.trunk, task.usual_payload, task.middle
        self._count = task.trunk.node_count(*task.pressure_range)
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
        self._expected = self._expected + STEP / _LAG * (tips - self._expected)
        self._error += STEP / _LEARNING_TIME * (rows[:, layout.pose] - self._expected - self._error)
        miss = tips + self._error - rows[:, layout.reference]
        step = damped_step(actions, miss, slopes, _DAMPING * (0.01 + np.linalg.norm(miss, axis=1)), -1.0, 1.0)
        self._actions = np.clip(actions + STEP / _APPROACH_TIME * step, -1.0, 1.0)
        return self._actions.astype(np.float32).reshape(*observation.shape[:-1], -1)

    def _tips(self, actions: Array, _: Any) -> Array:
        """On the twin's coarse grid: the integral makes up for its error, and a step must be quick."""
        trunk, (low, high) = self._trunk, self._pressure_range
        pressures = low + (actions.reshape(-1, actions.shape[-1]) + 1) * (high - low) / 2
        trunks = Batch(trunk.layout(self._count), len(pressures))
        trunks.write(**trunk.fields(self._count), pressure=pressures, payload=self._payload)
        if np.isnan(settle_trunks(rod_of(trunk.segments, self._count), trunks)).any():
            raise SolverError("the twin has no equilibrium at these pressures, so it cannot guide the trunk")
        return np.asarray((trunks["tip"] - self._middle) / self._layout.scale).reshape(*actions.shape[:-1], 3)
