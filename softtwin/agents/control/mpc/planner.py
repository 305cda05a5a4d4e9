"""The planner: one Gauss-Newton step on each robot's plan, with the twin as the model."""

import math

import numpy as np

from softtwin.agents.control.mpc.observer import Estimate
from softtwin.agents.control.mpc.model import Model
from softtwin.checks import Array, Mask
from softtwin.rig import STEP

_HORIZON, _LONGEST, _FEWEST_STEPS = 1.8, 2.0, 15
_KNOTS, _LAST_KNOT = 7, 0.75
_PERTURBATION, _WIDER, _WIDEST = 0.03, 3.0, 0.2
_CURVE = 0.0
_POSTURE = 1e-4
_SMOOTHNESS = 0.02
_DAMPING = 0.06
_SHORTFALL_DAMPING = 1.0
_PENALTY, _PASSES = 10.0, 6
_EXACT = 2
_OVERPRESSURE, _PRESSURE_PENALTY = 1.02, 30.0
_POWER = 2.0
_TERMINAL = 0.0


class Planner:
    def __init__(self, model: Model, size: int, smoothing: float) -> None:
        self._model, self._size, self._motion, dt = model, size, model.motion, model.layout.dt
        self._actions = actions = model.allocation.size
        self._calls_per_move = max(round(min(STEP, model.time / 6) / dt), 1)
        self._steps_per_move = max(round(dt / STEP), 1)
        move = self._calls_per_move * dt
        step = move / self._steps_per_move
        moves = round(max(min(_HORIZON * model.time, _LONGEST), _FEWEST_STEPS * step) / move)
        self.times = step * np.arange(1, moves * self._steps_per_move + 1)

        basis = self._basis = _hats(moves)
        knots = basis.shape[1]
        self._exact = actions <= _EXACT
        if self._exact:
            self._lanes = 1 + actions * knots
        else:
            self._lanes = 1 + min(actions, 7)
            lag = np.arange(len(self.times))
            starts = np.diff(basis, axis=0, prepend=0.0)
            self._superposed = np.einsum(
                "tsj,jk->tks", lag[:, None, None] - lag[:, None] == self._steps_per_move * np.arange(moves), starts
            ).reshape(-1, len(lag))
            self._responses = np.zeros((size, len(lag), actions, model.layout.pose_size + model.layout.chambers))
        self.copies = model.copies(size * self._lanes, 1 / step)
        self._solver = self.copies.rig.get_state()

        # The first change takes one control step, and each later one a whole move.
        durations = np.r_[dt, np.full(moves - 1, move)]
        changes = np.diff(basis, axis=0, prepend=0.0)
        self._weights = np.full(len(self.times), math.sqrt(step / STEP))
        self._weights[-len(self.times) // 5 :] *= 1 + _TERMINAL
        self._smoothing = (smoothing * _SMOOTHNESS * model.time) ** 2 / STEP / durations[:, None] * changes
        self._nearness = np.kron(np.eye(actions), basis.T @ basis * (move / STEP))
        self._cost = np.kron(np.eye(actions), self._smoothing.T @ changes) + _DAMPING**2 * self._nearness
        self._rows, self._limits = np.r_[basis, changes], np.r_[np.ones(moves), model.slew * durations]
        self._plans = np.empty((size, actions, moves))
        self._steps, self._shortfall = np.zeros(size, int), np.zeros(size)
        self.reset(np.ones(size, bool))

    def reset(self, mask: Mask) -> None:
        if mask.all():
            self.copies.rig.set_state(self._solver)
        self._plans[mask], self._steps[mask], self._shortfall[mask] = self._model.allocation.idle, 0, 0.0
        if not self._exact:
            self._responses[mask] = 0.0

    def __call__(self, estimate: Estimate, last: Array, references: Array) -> Array:
        plans = self._plans
        last = np.where(self._steps[:, None] > 0, last, self._model.allocation.idle)
        plans[..., :-1] += np.diff(plans) / self._calls_per_move
        for _ in range(self._steps_per_move):
            self._improve(estimate, last, references)
            self._steps += 1
        return plans[..., 0]

    def _improve(self, estimate: Estimate, last: Array, references: Array) -> None:
        plans, size, axes = self._plans, self._size, references.shape[2]
        outputs, jacobian = self._linearised(estimate)
        weights = self._weights[:, None] / self._motion
        errors = (outputs[..., :axes] - references) * weights
        poses = (jacobian[..., :axes] * weights).reshape(size, jacobian.shape[1], -1)
        changes = np.diff(plans, prepend=last[..., None])
        slope = (poses @ errors.reshape(size, -1, 1))[..., 0] + (changes @ self._smoothing).reshape(size, -1)
        shortfall = self._shortfall = abs(errors).max(axis=2).min(axis=1)
        curvature = poses @ poses.mT + self._cost + _SHORTFALL_DAMPING * shortfall[:, None, None] * self._nearness

        if self._actions > axes:
            slope += _POSTURE * self._spare(jacobian[..., :axes]).reshape(size, -1) @ self._nearness

        limit = self._model.allocation.limit
        excess = np.maximum(outputs[..., axes:] / limit - _OVERPRESSURE, 0).reshape(size, 1, -1)
        if (over := excess.any(axis=(1, 2))).any():
            pressures = jacobian[over, ..., axes:].reshape(over.sum(), -1, excess.shape[2]) * (excess[over] > 0) / limit
            slope[over] += _PRESSURE_PENALTY * (pressures * excess[over]).sum(axis=2)
            curvature[over] += _PRESSURE_PENALTY * pressures @ pressures.mT

        step = bounded_step(curvature, slope, self._rows, np.concatenate([plans, changes], axis=2), self._limits)
        np.clip(plans + step @ self._basis.T, -1, 1, out=plans)

    def _spare(self, jacobian: Array) -> Array:
        """How far each knot is from the usual actions, in the directions that leave the pose where it is."""
        responses = jacobian.reshape(self._size, self._actions, -1, *jacobian.shape[2:]).sum(axis=2)
        gains = responses[:, :, len(self.times) // 2 :].mean(axis=2) / self._motion
        away = self._plans.mean(axis=2, keepdims=True) - self._model.allocation.idle / 2
        away -= gains @ np.linalg.solve(gains.mT @ gains + 1e-6 * np.eye(gains.shape[2]), gains.mT @ away)
        return np.asarray(away.repeat(self._basis.shape[1], axis=2))

    def _linearised(self, estimate: Estimate) -> tuple[Array, Array]:
        """The outputs (robots, times, outputs) and the Jacobian (robots, actions × knots, times, outputs)."""
        plans, basis, size, count = self._plans, self._basis, self._size, self._lanes - 1
        robots, lanes = np.arange(size)[:, None], np.arange(count)
        if self._exact:
            probed, shapes = np.tile(lanes // basis.shape[1], (size, 1)), np.tile(basis.T, (self._actions, 1))
        else:
            probed, shapes = (self._steps[:, None] * count + lanes) % self._actions, np.ones((count, len(basis)))
        delta = np.clip(_WIDER * self._shortfall, _PERTURBATION, _WIDEST)[:, None]
        deltas = np.where((plans[robots, probed] * shapes).sum(axis=2) > 0, -delta, delta)
        actions = plans[:, None].repeat(count + 1, axis=1)
        actions[robots, lanes + 1, probed] += deltas[..., None] * shapes
        outputs = self._played(estimate, actions)
        responses = (outputs[:, 1:] - outputs[:, :1]) / deltas[..., None, None]
        if not self._exact:
            self._responses[robots, :, probed] = responses
            responses = self._superposed @ self._responses.reshape(size, len(self.times), -1)
            responses = responses.reshape(size, len(self.times), basis.shape[1], self._actions, -1)
            responses = responses.transpose(0, 3, 2, 1, 4).reshape(size, -1, *outputs.shape[2:])
        return outputs[:, 0] + estimate.offset[:, None], responses

    def _played(self, estimate: Estimate, actions: Array) -> Array:
        """The poses and pressures (robots, lanes, times, outputs) under actions (robots, lanes, actions, moves)."""
        self.copies.write(estimate.rows.repeat(self._lanes, axis=0))
        setpoints = self._model.setpoints(actions.transpose(3, 0, 1, 2))
        setpoints = setpoints.reshape(len(setpoints), self._size * self._lanes, -1)
        readings = [self.copies.rig.step(each) for each in setpoints for _ in range(self._steps_per_move)]
        outputs = np.concatenate([[each.pose for each in readings], [each.pressures for each in readings]], axis=2)
        return outputs.swapaxes(0, 1).reshape(self._size, self._lanes, len(readings), -1)


def _hats(moves: int) -> Array:
    """A piecewise-linear basis (moves, knots), which is finest at the start and constant after its last knot."""
    count = min(_KNOTS, moves)
    index = np.arange(count)
    knots = np.round(index + max(_LAST_KNOT * moves - count + 1, 0) * (index / (count - 1)) ** _POWER)
    return np.column_stack([np.interp(np.arange(moves), knots, row) for row in np.eye(count)])


def bounded_step(curvature: Array, slope: Array, rows: Array, values: Array, limits: Array) -> Array:
    """The x that minimises ½ xᵀ curvature x + slopeᵀ x, and pays for taking values + rows x past ± limits."""
    size, actions, knots = *values.shape[:2], rows.shape[1]
    step, past, open_ = np.zeros((size, actions, knots)), np.zeros(values.shape, bool), np.arange(size)
    each = np.arange(actions)
    for count in range(_PASSES):
        reached = values[open_] + step[open_] @ rows.T
        now = abs(reached) >= limits
        if count:
            changed = (now != past[open_]).any(axis=(1, 2))
            open_, reached, now = open_[changed], reached[changed], now[changed]
            if not len(open_):
                break
        past[open_] = now
        held = _PENALTY * rows.T * now[:, :, None]
        matrix = curvature[open_]
        matrix.reshape(-1, actions, knots, actions, knots)[:, each, :, each] += (held @ rows).swapaxes(0, 1)
        excess = (held @ (values[open_] - np.copysign(limits, reached))[..., None]).reshape(len(open_), -1)
        step[open_] = np.linalg.solve(matrix, -(slope[open_] + excess)[..., None]).reshape(-1, actions, knots)
    return step
