"""Offset-free nonlinear model-predictive control, with the twin itself as the model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.agents.control.controller import check_observation, model_of, tracking_of
from softtwin.agents.control.observer import Observer
from softtwin.checks import Array
from softtwin.compiled import WIDTH
from softtwin.envs import Tracking
from softtwin.envs.observation import PREVIEW_TIMES
from softtwin.errors import InvalidValueError
from softtwin.rig import STEP
from softtwin.sim import Twin
from softtwin.sim.ensemble import Ensemble

_HORIZON = float(PREVIEW_TIMES[-1])
"""The seconds that a plan covers, at any control rate."""
_PERTURBATION = 0.03
"""The change of an action in the finite differences."""
_SMOOTHNESS = 0.2
"""The weight of an action's change in 20 ms, beside the same error in the scaled pose."""
_DAMPING = 0.15
"""The weight of the distance from the last plan, about which the twin was linearised."""
_SHORTFALL_DAMPING = 6.0
"""Extra damping of the Gauss-Newton step, in proportion to the error that the plan cannot remove.

Without it, a reference that is out of reach causes chatter.
"""
_PENALTY, _PASSES = 10.0, 6
"""The weight of planning past a limit, and how often the set of active limits is chosen anew."""


class MPC:
    """Plans the next 0.3 s at each step, within the action's limits and so within the pressure limits.

    An `Observer` fits the twin to the robot as it runs. The twin then plays the last plan, and that plan with each
    action perturbed, in one batch. A Gauss-Newton step improves the plan. There is no training, and it drives one
    robot. At any control rate the twin takes steps of about 20 ms. A slow controller's move lasts for several of
    them and gets a Gauss-Newton step for each, and a fast controller plans again several times within one.
    """

    def __init__(self, env: Any) -> None:
        task = tracking_of(env)
        twin = model_of(task)
        self._observer, layout = Observer(task, twin), task.layout
        self._layout, self._setpoints, self._idle, self._origin = layout, task.setpoints, task.idle, task.origin
        self._axes = axes = layout.pose_size
        self._calls_per_move, self._steps_per_move = max(round(STEP / layout.dt), 1), max(round(layout.dt / STEP), 1)
        move = self._calls_per_move * layout.dt
        self._moves, step = round(_HORIZON / move), move / self._steps_per_move
        self._times = step * np.arange(1, self._moves * self._steps_per_move + 1)
        count = self._moves * axes
        size = -(-(count + 1) // WIDTH) * WIDTH
        self._model = Ensemble(twin, size, control_rate=1 / step)
        self._perturbed = np.eye(size, count, k=-1)

        # The first change takes one control step, and each later one a whole move.
        durations = np.repeat([layout.dt] + [move] * (self._moves - 1), axes)
        self._changes = np.eye(count) - np.eye(count, k=-axes)
        self._smoothing = _SMOOTHNESS**2 * (STEP / step) * (STEP / durations) * self._changes.T
        self._cost = self._smoothing @ self._changes + _DAMPING**2 * self._steps_per_move * np.eye(count)
        self._rows = np.r_[np.eye(count), self._changes]
        self._limits = np.r_[np.ones(count), _fastest_change(task, twin) * durations]
        self.reset()
        self(np.zeros(layout.size, np.float32))  # Load everything now, not while a rig waits.
        self(np.zeros(layout.size, np.float32))
        self.reset()

    def reset(self) -> None:
        """Start afresh, with the robot vented and at rest."""
        self._observer.reset()
        self._plan = np.full(self._moves * self._axes, self._idle)
        self._known: tuple[Array, Array] | None = None

    def __call__(self, observation: NDArray[np.float32]) -> NDArray[np.float32]:
        """The action for one observation, or for a batch of one."""
        layout, axes = self._layout, self._axes
        check_observation(observation, layout)
        if observation.size != layout.size:
            raise InvalidValueError(f"MPC drives one robot, and got observations of shape {observation.shape}")
        seen = observation.ravel().astype(np.float64)
        last = self._plan[:axes] if self._known is None else seen[layout.last_action][:axes]
        references = self._upcoming(seen[layout.preview].reshape(-1, axes))
        state = self._observer.update(seen)

        shifted = np.r_[self._plan[axes:], self._plan[-axes:]]
        self._plan = shifted + (1 - 1 / self._calls_per_move) * (self._plan - shifted)
        for _ in range(self._steps_per_move):
            self._model.write(state)
            self._plan = self._improved(self._plan, last, references)

        action = np.full((*observation.shape[:-1], layout.action_size), -1.0, np.float32)
        action[..., :axes] = self._plan[:axes]
        return action

    def _improved(self, plan: Array, last: Array, references: Array) -> Array:
        """The plan after one Gauss-Newton step. `last` is the action that is in force."""
        poses, jacobian = self._linearised(plan)
        changes = self._changes @ plan
        changes[: self._axes] -= last
        slope = jacobian.T @ (poses - references) + self._smoothing @ changes
        shortfall = abs(poses - references).reshape(-1, self._axes).max(axis=1).min()
        curvature = jacobian.T @ jacobian + self._cost + _SHORTFALL_DAMPING * shortfall * np.eye(len(plan))
        step = _bounded_step(curvature, slope, self._rows, np.r_[plan, changes], self._limits)
        return np.clip(plan + step, -1, 1)

    def _upcoming(self, preview: Array) -> Array:
        """The reference after each of the twin's steps. The preview skips some, which earlier previews have shown."""
        dt = self._layout.dt
        if self._known is None or dt > PREVIEW_TIMES[1]:
            times, poses = PREVIEW_TIMES, preview
        else:
            first = int(self._known[0][1] <= dt)
            times, poses = np.append(self._known[0][first:] - dt, _HORIZON), np.r_[self._known[1][first:], preview[-1:]]
        self._known = times, poses
        return np.column_stack([np.interp(self._times, times, axis) for axis in poses.T]).ravel()

    def _linearised(self, plan: Array) -> tuple[Array, Array]:
        """The scaled poses under `plan`, and their Jacobian by finite differences."""
        deltas, size, moves = np.where(plan > 0, -_PERTURBATION, _PERTURBATION), len(self._perturbed), self._moves
        actions = np.full((moves, size, self._layout.action_size), -1.0, np.float32)
        actions[..., : self._axes] = (plan + self._perturbed * deltas).reshape(size, moves, -1).swapaxes(0, 1)
        setpoints = self._setpoints(actions.reshape(moves * size, -1)).reshape(moves, size, -1)
        poses = np.array([self._model.rig.step(each).pose for each in setpoints for _ in range(self._steps_per_move)])
        poses = ((poses - self._origin) / self._layout.scale).swapaxes(0, 1).reshape(size, -1)
        return poses[0], (poses[1 : len(plan) + 1] - poses[0]).T / deltas


def _fastest_change(task: Tracking, twin: Twin) -> float:
    """The change of an action in a second at the setpoints' slew limit. Past it, the twin ignores a perturbation."""
    actions = np.full((2, task.layout.action_size), -1.0, np.float32)
    actions[:, : task.layout.pose_size] = 0.0
    actions[1, 0] = _PERTURBATION
    return float(_PERTURBATION * twin.pneumatics.loop.slew_rate / abs(np.diff(task.setpoints(actions), axis=0)).max())


def _bounded_step(curvature: Array, slope: Array, rows: Array, values: Array, limits: Array) -> Array:
    """The x that minimises ½ xᵀ curvature x + slopeᵀ x, and pays for taking values + rows x past ± limits."""
    step, past = np.zeros_like(slope), np.zeros(len(values), bool)
    for count in range(_PASSES):
        reached = values + rows @ step
        earlier, past = past, abs(reached) >= limits
        if count and (past == earlier).all():
            break
        held, excess = rows[past], (values - np.copysign(limits, reached))[past]
        step[:] = np.linalg.solve(curvature + _PENALTY * held.T @ held, -slope - _PENALTY * held.T @ excess)
    return step
