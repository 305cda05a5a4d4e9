"""The planner, which improves each robot's plan by one Gauss-Newton step at a time.

With the error e in units of `Model.motion`, and the actions u, a plan's cost is

    ∫ |e|² + |smoothing × _SMOOTHNESS × lag × du/dt|² dt,

with penalties for passing the limits on the actions, their slew and the chambers' pressures. So the same weights suit a
robot of any size and speed, at any control rate.
"""

import numpy as np

from softtwin.agents.control.mpc.model import Estimate, Model
from softtwin.agents.control.mpc.prediction import Predictor
from softtwin.agents.control.mpc.preview import interpolation
from softtwin.checks import Array, Mask
from softtwin.rig import STEP

_HORIZON, _LONGEST, _FEWEST_STEPS, _FEWEST_MOVES = 1.8, 2.0, 15, 4
"""The horizon in rise times, its upper limit in s, and its lower limits in the twin's steps and in moves."""
_KNOTS_PER_LAG, _KNOTS, _LAST_KNOT = 2.5, (7, 15), 0.75
"""The knots for each `Model.lag` of the horizon, the limits on their number, and the last one's share of it."""
_SMOOTHNESS = 0.022
_DAMPING = 0.035
"""The weight of the distance from the last plan, about which the twin was linearised."""
_SHORTFALL_DAMPING, _SMALL_SHORTFALL = 7.0, 0.25
"""Extra damping of the Gauss-Newton step, in proportion to the error that the plan cannot remove.

Without it, a reference that is out of reach causes chatter. It fades for small errors, where it would hold back a
direction in which the robot is weak, such as along a trunk.
"""
_PERTURBATIONS = 0.03, 0.2
"""The least and the most finite-difference step of an action. It grows with the error left, to cross a dead zone."""
_POSTURE = 2e-5
"""The weight that draws spare actions to their usual level. Without it, a trunk's shape drifts behind its tip."""
_HIGHEST, _PRESSURE_PENALTY = 1.02, 30.0
"""The share of the highest setpoint that a pressure may overshoot to, and the weight of going further."""
_PENALTY, _PASSES = 10.0, 6
"""The weight of planning past an action's limit, and how often the set of active limits is chosen anew."""


class Planner:
    """Keeps a plan of moves for each of `size` robots.

    The twin takes steps of about 20 ms, or less for a quick robot. A slow controller's move lasts for several of them
    and gets a Gauss-Newton step for each, and a fast controller plans again several times within one.

    Attributes:
        times: the seconds from now at which a plan is judged.
    """

    def __init__(self, model: Model, size: int, smoothing: float, renewed: int) -> None:
        self._model, dt, actions = model, model.layout.dt, model.allocation.size
        self._calls_per_move = max(round(min(STEP, model.lag / 4) / dt), 1)
        self._steps_per_move, move = max(round(dt / STEP), 1), self._calls_per_move * dt
        step, horizon = move / self._steps_per_move, min(_HORIZON * model.rise, _LONGEST)
        moves = max(round(max(horizon, _FEWEST_STEPS * step) / move), _FEWEST_MOVES)
        self.times: Array = step * np.arange(1, moves * self._steps_per_move + 1, dtype=np.float64)
        knots = int(np.clip(round(_KNOTS_PER_LAG * horizon / model.lag), *_KNOTS))
        hats = self._hats = _hats(moves, min(knots, moves))
        self.predictor = Predictor(model, size, hats, step, self._steps_per_move, renewed)

        # The first change takes one control step, and each later one a whole move. Costs count time in steps of 20 ms.
        durations, changes = np.r_[dt, np.full(moves - 1, move)], np.diff(hats, axis=0, prepend=0.0)
        self._weight = np.sqrt(step / STEP) / model.motion
        self._smoothing = (smoothing * _SMOOTHNESS * model.lag) ** 2 / STEP / durations[:, None] * changes
        self._distance = np.kron(np.eye(actions), hats.T @ hats * (move / STEP))
        self._cost = np.kron(np.eye(actions), self._smoothing.T @ changes) + _DAMPING**2 * self._distance
        self._rows, self._limits = np.r_[hats, changes], np.r_[np.ones(moves), model.slew * durations]
        self._plans = np.full((size, actions, moves), model.allocation.idle)
        self._shortfall, self._started = np.zeros(size), np.zeros(size, bool)

    def reset(self, mask: Mask) -> None:
        """Plan that the robots in `mask` stay idle."""
        self.predictor.reset(mask)
        self._plans[mask], self._shortfall[mask], self._started[mask] = self._model.allocation.idle, 0.0, False

    def __call__(self, estimate: Estimate, last: Array, references: Array) -> Array:
        """The next actions, from the `last` ones and the references (robots, times, axes)."""
        last = np.where(self._started[:, None], last, self._model.allocation.idle)
        self._started[:] = True
        self._plans[..., :-1] += np.diff(self._plans) / self._calls_per_move
        for _ in range(self._steps_per_move):
            self._improve(estimate, last, references)
        return self._plans[..., 0]

    def _improve(self, estimate: Estimate, last: Array, references: Array) -> None:
        plans, (size, _, axes) = self._plans, references.shape
        outputs, slopes = self.predictor(estimate, plans, np.clip(3 * self._shortfall, *_PERTURBATIONS))
        errors = (outputs[..., :axes] - references) * self._weight
        jacobian = (slopes[..., :axes] * self._weight).reshape(size, slopes.shape[1], -1)
        changes = np.diff(plans, prepend=last[..., None])
        slope = (jacobian @ errors.reshape(size, -1, 1))[..., 0] + (changes @ self._smoothing).reshape(size, -1)
        curvature = jacobian @ jacobian.mT + self._cost
        damping = _SHORTFALL_DAMPING * self._shortfall**2 / (self._shortfall + _SMALL_SHORTFALL)
        curvature += damping[:, None, None] * self._distance
        if plans.shape[1] > axes:
            slope += _POSTURE * self._spare(slopes[..., :axes]) @ self._distance

        limit = self._model.allocation.limit
        excess = np.maximum(outputs[..., axes:] / limit - _HIGHEST, 0).reshape(size, 1, -1)
        if (over := excess.any(axis=(1, 2))).any():
            pressures = slopes[over, ..., axes:].reshape(over.sum(), -1, excess.shape[2]) * (excess[over] > 0) / limit
            slope[over] += _PRESSURE_PENALTY * (pressures * excess[over]).sum(axis=2)
            curvature[over] += _PRESSURE_PENALTY * pressures @ pressures.mT

        step = bounded_step(curvature, slope, self._rows, np.concatenate([plans, changes], axis=2), self._limits)
        np.clip(plans + step @ self._hats.T, -1, 1, out=plans)
        left = errors + (step.reshape(size, 1, -1) @ jacobian).reshape(errors.shape)
        self._shortfall = abs(left).max(axis=2).min(axis=1)

    def _spare(self, slopes: Array) -> Array:
        """How far the knots are from halfway between idle and zero, in the directions that do not move the pose."""
        responses = slopes.reshape(*self._plans.shape[:2], -1, *slopes.shape[2:]).sum(axis=2)
        gains = responses[:, :, len(self.times) // 2 :].mean(axis=2) / self._model.motion
        away = self._plans.mean(axis=2, keepdims=True) - self._model.allocation.idle / 2
        away -= gains @ np.linalg.solve(gains.mT @ gains + 1e-6 * np.eye(gains.shape[2]), gains.mT @ away)
        return np.asarray(away[..., 0].repeat(self._hats.shape[1], axis=1))


def _hats(moves: int, count: int) -> Array:
    """A piecewise-linear basis (moves, count), which is finest at the start and constant after its last knot."""
    index = np.arange(count)
    knots = np.round(index + max(_LAST_KNOT * moves - count + 1, 0) * (index / (count - 1)) ** 2)
    return interpolation(np.arange(moves), knots)


def bounded_step(curvature: Array, slope: Array, rows: Array, values: Array, limits: Array) -> Array:
    """For each robot, the x (actions, knots) that minimises ½ xᵀ curvature x + slopeᵀ x within soft limits.

    Each action pays for taking its `values` + `rows` x past ± `limits`.
    """
    (size, actions, _), knots = values.shape, rows.shape[1]
    step, past = np.zeros((size, actions, knots)), np.zeros(values.shape, bool)
    unsolved, diagonal = np.arange(size), np.arange(actions)
    for count in range(_PASSES):
        reached = values[unsolved] + step[unsolved] @ rows.T
        changed = ((abs(reached) >= limits) != past[unsolved]).any(axis=(1, 2)) | (count == 0)
        if not changed.any():
            break
        unsolved, reached = unsolved[changed], reached[changed]
        past[unsolved] = abs(reached) >= limits
        held, matrix = _PENALTY * rows.T * past[unsolved, :, None], curvature[unsolved]
        matrix.reshape(-1, actions, knots, actions, knots)[:, diagonal, :, diagonal] += (held @ rows).swapaxes(0, 1)
        pull = (held @ (values[unsolved] - np.copysign(limits, reached))[..., None]).reshape(len(unsolved), -1)
        step[unsolved] = np.linalg.solve(matrix, -(slope[unsolved] + pull)[..., None]).reshape(-1, actions, knots)
    return step
