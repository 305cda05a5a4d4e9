"""Offset-free nonlinear model-predictive control, with the twin itself as the model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin import checks
from softtwin.agents.control.controller import check_observation, tracking_of
from softtwin.agents.control.mpc.model import Estimate, Model
from softtwin.agents.control.mpc.observer import Observer
from softtwin.agents.control.mpc.planner import Planner
from softtwin.agents.control.mpc.preview import Preview
from softtwin.checks import Array, Mask
from softtwin.errors import InvalidValueError, SolverError
from softtwin.sim import TwinRig

_SMOOTHING = 0.1, 30.0
"""The least and the most `smoothing`."""


class MPC:
    """A model predictive controller that keeps each robot on its reference and within its pressure limits.

    An ensemble Kalman filter fits the twin to the robot as it runs. The twin then plays the last plan, and a
    Gauss-Newton step improves it. The horizon and the weights follow from the twin's step responses.

    Args:
        smoothing: the weight on changes of the action, from 0.1 to 30. More saves air and chatter, and adds error.
        true_state: whether to plan from the true state and parameters of the env's simulated robots, in place of the
            filter's estimate. It is quicker, and is meant for teaching a policy.
    """

    _observer: Observer | None
    _planner: Planner
    _preview: Preview
    _running: bool

    def __init__(self, env: Any, smoothing: float = 1.0, true_state: bool = False) -> None:
        task = tracking_of(env)
        if not _SMOOTHING[0] <= checks.positive("smoothing", smoothing) <= _SMOOTHING[1]:
            raise InvalidValueError(f"smoothing must be from {_SMOOTHING[0]:g} to {_SMOOTHING[1]:g}, got {smoothing}")
        if true_state and not (isinstance(task.rig, TwinRig) and task.rig.copies_robots):
            raise InvalidValueError("true_state needs an env whose rig is a twin")
        self._model, self._smoothing = Model(task), smoothing
        self._rig: Any = task.rig if true_state else None
        self._build(task.size)
        if not true_state:
            for _ in range(2):  # Load everything now, not while a rig waits.
                self(np.zeros((task.size, task.layout.size), np.float32))
            self.reset()

    def reset(self, mask: Mask | None = None) -> None:
        """Restart the robots in `mask`, or all of them, from vented and at rest."""
        mask = checks.mask(mask, self._size)
        self._running = self._running and not mask.all()
        for part in (self._observer, self._preview, self._planner):
            if part:
                part.reset(mask)

    def __call__(self, observation: NDArray[np.float32]) -> NDArray[np.float32]:
        """The action for one observation, or for each of a batch. The actions that were taken may be another's."""
        model, layout = self._model, self._model.layout
        check_observation(observation, layout)
        seen = checks.finite("observation", observation).reshape(-1, layout.size)
        if len(seen) != self._size:
            if self._running or self._rig or not len(seen):
                raise InvalidValueError(f"this MPC drives {self._size} robot(s), and got {len(seen)} observation(s)")
            self._build(len(seen))
        self._running, count = True, model.allocation.size
        previews = seen[:, layout.preview].reshape(len(seen), -1, layout.pose_size) * layout.scale + model.origin
        action, last = np.full((len(seen), layout.action_size), -1.0, np.float32), seen[:, layout.last_action]
        try:
            action[:, :count] = self._planner(self._estimate(seen), last[:, :count], self._preview(previews))
        except SolverError as error:
            raise SolverError(f"MPC has lost the robot, so check its twin with `softtwin validate`: {error}") from error
        return action.reshape(*observation.shape[:-1], -1)

    def _estimate(self, observations: Array) -> Estimate:
        if self._observer:
            return self._observer.update(observations)
        outputs = self._model.layout.pose_size + self._model.layout.chambers
        return Estimate(self._planner.predictor.copies.rows_of(self._rig), np.zeros((self._size, outputs)))

    def _build(self, size: int) -> None:
        model, self._size, self._running = self._model, size, False
        self._observer = None if self._rig else Observer(model, size)
        # For one robot, up to three probes share its prediction's SIMD instructions. In a batch each takes its time.
        self._planner = Planner(model, size, self._smoothing, renewed=1 if self._rig else 3)
        self._preview = Preview(self._planner.times, model.layout.dt, size, model.layout.pose_size)
