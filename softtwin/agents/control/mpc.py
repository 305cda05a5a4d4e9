"""Offset-free nonlinear model-predictive control, with the twin itself as the model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.agents.control.controller import check_observation, model_of, tracking_of
from softtwin.agents.control.observer import Observer
from softtwin.checks import Array
from softtwin.compiled import WIDTH
from softtwin.envs import Tracking
from softtwin.envs.observation import HORIZON, PREVIEW, PREVIEW_STRIDE
from softtwin.errors import InvalidValueError
from softtwin.rig import STEP
from softtwin.sim import Twin
from softtwin.sim.ensemble import Ensemble

_NUDGE = 0.03
_SMOOTHNESS = 0.2
"""What a change of action costs, beside the same error in the scaled pose."""
_CAUTION = 0.15
"""What it costs to move from the last plan, around which the twin was linearised."""
_WARINESS = 6.0
"""More of that for each unit of an error that the plan never closes. Without it a goal out of reach causes chatter."""
_WALL, _PASSES = 10.0, 6
"""What it costs to plan past a limit, and how often the limits that bind are chosen anew."""


class MPC:
    """Plans the next 0.3 s at each step, within the action's limits and so within the pressure limits.

    An `Observer` fits the twin to the robot as it runs. The twin then plays the last plan, and that plan with each
    action nudged, in one batch; one Gauss-Newton step improves the plan. There is no training. It drives one robot.
    """

    def __init__(self, env: Any) -> None:
        task = tracking_of(env)
        twin = model_of(task)
        self._observer, layout = Observer(task, twin), task.layout
        self._layout, self._setpoints, self._idle = layout, task.setpoints, task.idle
        self._axes = layout.pose_size
        count = HORIZON * self._axes
        size = -(-(count + 1) // WIDTH) * WIDTH
        self._model = Ensemble(twin, size)
        self._nudged = np.eye(size, count, k=-1)
        self._changes = np.eye(count) - np.eye(count, k=-self._axes)
        self._cost = _SMOOTHNESS**2 * self._changes.T @ self._changes + _CAUTION**2 * np.eye(count)
        self._rows = np.r_[np.eye(count), self._changes]
        self._limits = np.repeat([1.0, _largest_change(task, twin)], count)
        self.reset()
        self(np.zeros(layout.size, np.float32))  # Load everything now, not while a rig waits.
        self(np.zeros(layout.size, np.float32))
        self.reset()

    def reset(self) -> None:
        """Start afresh, with the robot vented and at rest."""
        self._observer.reset()
        self._plan = np.full(HORIZON * self._axes, self._idle)
        self._references: Array | None = None

    def __call__(self, observation: NDArray[np.float32]) -> NDArray[np.float32]:
        """The action for one observation, or for a batch of one."""
        layout, axes = self._layout, self._axes
        check_observation(observation, layout)
        if observation.size != layout.size:
            raise InvalidValueError(f"MPC drives one robot, and got observations of shape {observation.shape}")
        seen = observation.ravel().astype(np.float64)
        last = self._plan[:axes] if self._references is None else seen[layout.last_action][:axes]
        references = self._upcoming(seen[layout.preview].reshape(PREVIEW, axes))
        self._model.write(self._observer.update(seen))

        plan = np.r_[self._plan[axes:], self._plan[-axes:]]
        poses, jacobian = self._linearised(plan)
        changes = self._changes @ plan
        changes[:axes] -= last
        slope = jacobian.T @ (poses - references) + _SMOOTHNESS**2 * self._changes.T @ changes
        shortfall = abs(poses - references).reshape(HORIZON, axes).max(axis=1).min()
        curvature = jacobian.T @ jacobian + self._cost + _WARINESS * shortfall * np.eye(len(plan))
        step = _bounded_step(curvature, slope, self._rows, np.r_[plan, changes], self._limits)
        self._plan = np.clip(plan + step, -1, 1)

        action = np.full((*observation.shape[:-1], layout.action_size), -1.0, np.float32)
        action[..., :axes] = self._plan[:axes]
        return action

    def _upcoming(self, preview: Array) -> Array:
        """The reference at each of the next steps. The preview skips some, but earlier previews have shown them."""
        if self._references is None:
            steps, shown = np.arange(1, HORIZON + 1), PREVIEW_STRIDE * np.arange(PREVIEW)
            self._references = np.column_stack([np.interp(steps, shown, axis) for axis in preview.T]).ravel()
        else:
            self._references = np.r_[self._references[self._axes :], preview[-1]]
        return self._references

    def _linearised(self, plan: Array) -> tuple[Array, Array]:
        """The scaled poses under `plan`, and their Jacobian by finite differences."""
        nudges, size = np.where(plan > 0, -_NUDGE, _NUDGE), len(self._nudged)
        actions = np.full((HORIZON, size, self._layout.action_size), -1.0, np.float32)
        actions[..., : self._axes] = (plan + self._nudged * nudges).reshape(size, HORIZON, -1).swapaxes(0, 1)
        setpoints = self._setpoints(actions.reshape(HORIZON * size, -1)).reshape(HORIZON, size, -1)
        poses = np.hstack([self._model.rig.step(each).pose for each in setpoints]) / self._layout.scale
        return poses[0], (poses[1 : len(plan) + 1] - poses[0]).T / nudges


def _largest_change(task: Tracking, twin: Twin) -> float:
    """Of an action in one step, within the slew limit on setpoints. Past it, the twin does not answer a nudge."""
    actions = np.full((2, task.layout.action_size), -1.0, np.float32)
    actions[:, : task.layout.pose_size] = 0.0
    actions[1, 0] = _NUDGE
    return float(_NUDGE * twin.pneumatics.loop.slew_rate * STEP / abs(np.diff(task.setpoints(actions), axis=0)).max())


def _bounded_step(curvature: Array, slope: Array, rows: Array, values: Array, limits: Array) -> Array:
    """The x that minimises ½ xᵀ curvature x + slopeᵀ x, and pays for taking values + rows x past ± limits."""
    step, past = np.zeros_like(slope), np.zeros(len(values), bool)
    for count in range(_PASSES):
        reached = values + rows @ step
        earlier, past = past, abs(reached) >= limits
        if count and (past == earlier).all():
            break
        held, excess = rows[past], (values - np.copysign(limits, reached))[past]
        step[:] = np.linalg.solve(curvature + _WALL * held.T @ held, -slope - _WALL * held.T @ excess)
    return step
