"""Offset-free nonlinear model-predictive control, with the twin itself as the model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin import checks
from softtwin.agents.control.controller import check_observation, model_of, task_of
from softtwin.agents.control.mpc.observer import Estimate, Observer
from softtwin.agents.control.mpc.planner import Planner
from softtwin.agents.control.mpc.preview import Preview
from softtwin.agents.control.mpc.model import Model
from softtwin.checks import Mask
from softtwin.envs import Tracking
from softtwin.errors import InvalidValueError
from softtwin.sim import TwinRig


class MPC:
    def __init__(self, env: Any, smoothing: float = 1.0, true_state: bool = False) -> None:
        if not isinstance(task := task_of(env), Tracking):
            raise InvalidValueError(f"{task.id} has no reference for this controller to track: train a policy for it")
        self._model, self._rig = Model(task), task.rig if true_state else None
        self._smoothing, self._true_state = checks.positive("smoothing", smoothing), true_state
        self._build(task.size)

    def reset(self, mask: Mask | None = None) -> None:
        mask = checks.mask(mask, self._size)
        for part in (self._observer, self._preview, self._planner):
            if part:
                part.reset(mask)

    def __call__(self, observation: NDArray[np.float32]) -> NDArray[np.float32]:
        layout = self._model.layout
        check_observation(observation, layout)
        seen = observation.reshape(-1, layout.size).astype(np.float64)
        if len(seen) != self._size:
            self._build(len(seen))
        if self._observer:
            estimate = self._observer.update(seen)
        else:
            rows = self._planner.copies.rows_of(self._rig)
            estimate = Estimate(rows, np.zeros((len(seen), layout.pose_size + layout.chambers)))
        previews = seen[:, layout.preview].reshape(len(seen), -1, layout.pose_size) * layout.scale + self._model.origin
        count = self._model.allocation.size
        action = np.full((len(seen), layout.action_size), -1.0, np.float32)
        action[:, :count] = self._planner(estimate, seen[:, layout.last_action][:, :count], self._preview(previews))
        return action.reshape(*observation.shape[:-1], -1)

    def _build(self, size: int) -> None:
        model, self._size = self._model, size
        self._observer = None if self._true_state else Observer(model, size)
        self._planner = Planner(model, size, self._smoothing)
        self._preview = Preview(self._planner.times, model.layout.dt, size, model.layout.pose_size)
