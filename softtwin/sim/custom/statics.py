"""The equilibria of a user's robot, and the stiffness and damping about them from which its time steps are chosen."""

from typing import NamedTuple

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.errors import SolverError
from softtwin.physics.air.coupling import Bounds
from softtwin.sim.custom.functions import ACCELERATION, VOLUMES, Functions

_ITERATIONS = 300
_NUDGE = 1e-7
"""The change of a coordinate in a finite difference, and the offset from which an unstable robot falls over."""
_PHASE_PER_STEP, _DECAY_PER_STEP = 0.2, 1.0
"""The most that a step may cover of an oscillation in rad, and of any mode's time constant. Stability ends near 2.8."""
_SHORTEST_STEP = 1e-6


class Survey(NamedTuple):
    """How a robot behaves about its equilibria, over a range of pressures."""

    step: float
    """The longest step that resolves its motion, in s."""
    travel: Array
    """How far the pressures move each coordinate."""
    response: Bounds
    decay: float
    """Its least damping over inertia, in 1/s."""


def jacobian(functions: Functions, which: int, table: Array, first: int, changes: Array) -> Array:
    """The central differences (rows, results, columns) of a function, for `changes` in the columns from `first` on."""
    moved = np.tile(table, (2, len(changes), 1, 1))
    moved[..., first : first + len(changes)] += np.array([np.diag(changes), -np.diag(changes)])[:, :, None]
    above, below = functions(which, moved.reshape(-1, table.shape[1])).reshape(*moved.shape[:3], -1)
    return np.moveaxis(above - below, 0, -1) / (2 * changes)


def position_jacobian(functions: Functions, which: int, table: Array) -> Array:
    """The derivatives (rows, results, coordinates) of a function by the position."""
    return jacobian(functions, which, table, functions.edges[0], np.full(len(functions.start), _NUDGE))


def settle(functions: Functions, table: Array) -> Array:
    """Move each row of `table` to the stable equilibrium that it sinks into, and return the positions."""
    if not _sink(functions, table).all():
        raise SolverError(
            f"{functions.name} does not come to rest from its initial_position: under these loads, "
            "its acceleration has no stable zero, or is NaN on the way there"
        )
    return table[:, functions.edges[0] : functions.edges[1]]


def survey(functions: Functions, parameters: Array, low: float, high: float, payload: float = 0.0) -> Survey:
    """Linearise robots, one for each row of `parameters`, about their equilibria from `low` to `high` pressures."""
    chambers, count, (first, velocity, pressures, *_) = functions.chambers, len(functions.start), functions.edges
    patterns = np.vstack([np.eye(chambers), np.ones(chambers)])
    inputs = np.vstack([np.zeros(chambers), *(level * patterns for level in (low, 0.5 * high, high) if level)])
    table = functions.table(np.repeat(parameters, len(inputs), axis=0), np.tile(inputs, (len(parameters), 1)), payload)
    initial = table.copy()
    table = np.where(_sink(functions, table)[:, None], table, initial)
    travel = np.ptp(table[:, first:velocity], axis=0)
    travel = np.maximum(travel, 0.01 * travel.max() + 1e-4)

    stiffness, sweep = (position_jacobian(functions, which, table) for which in (ACCELERATION, VOLUMES))
    # A wide difference in the velocity, so that dry friction does not count as infinite damping.
    damping = jacobian(functions, ACCELERATION, table, velocity, 0.05 * travel)
    drive = jacobian(functions, ACCELERATION, table, pressures, np.ones(chambers))
    finite = np.isfinite(np.concatenate([stiffness, damping, drive, sweep.mT], axis=-1)).all(axis=(1, 2))
    if not finite.any():
        raise SolverError(f"the functions of {functions.name} are NaN or infinite next to its equilibria")
    stiffness, sweep, damping, drive = (each[finite] for each in (stiffness, sweep, damping, drive))

    rates = np.linalg.eigvals(np.block([[0 * stiffness, 0 * stiffness + np.eye(count)], [stiffness, damping]]))
    step = 1 / max(abs(rates.imag).max() / _PHASE_PER_STEP, abs(rates).max() / _DECAY_PER_STEP, 1.0)
    if step < _SHORTEST_STEP:
        raise SolverError(
            f"{functions.name} moves within {1 / abs(rates).max():.1g} s, which is too quick to simulate: "
            "its inertia is far too small for its stiffness or damping"
        )
    compliance, inertial = (
        float(np.linalg.norm(sweep @ each, 2, axis=(1, 2)).max()) for each in (np.linalg.pinv(stiffness) @ drive, drive)
    )
    decay = max(float(np.linalg.eigvals(-damping).real.min()), 0.0)
    return Survey(float(step), travel, (compliance, 0.0, inertial), decay)


def _sink(functions: Functions, table: Array) -> Mask:
    """Move the rows towards equilibrium by pseudo-transient continuation, and return which have reached it.

    Each step solves (K + μ I) Δq = a, with K = −∂a/∂q. The shift μ outweighs any negative stiffness, so that the step
    leads away from unstable equilibria, and grows until the linear model predicts the step's result.
    """
    position = table[:, functions.edges[0] : functions.edges[1]]
    position += _NUDGE
    shift, settled, rows = np.ones(len(table)), np.zeros(len(table), bool), np.arange(len(table))
    for _ in range(_ITERATIONS):
        residual = functions(ACCELERATION, table[rows])
        stiffness = -position_jacobian(functions, ACCELERATION, table[rows])
        size, largest = abs(residual).max(axis=1), abs(stiffness).max(axis=(1, 2))
        settled[rows] = size <= 1e-11 * (largest * (1 + abs(position[rows]).max(axis=1)) + 1e-3)
        going = ~settled[rows] & np.isfinite(size + largest)
        rows, residual, stiffness, size = rows[going], residual[going], stiffness[going], size[going]
        if not len(rows):
            break
        used = np.maximum(shift[rows], -2 * np.linalg.eigvals(stiffness).real.min(axis=1))
        step = np.linalg.solve(stiffness + used[:, None, None] * np.eye(position.shape[1]), residual[..., None])[..., 0]
        reached = functions(ACCELERATION, table[rows], position[rows] + step)
        predicted = abs(reached - used[:, None] * step).max(axis=1) <= 0.5 * size
        position[rows[predicted]] += step[predicted]
        shift[rows] = np.maximum(np.where(predicted, used / 4, used * 4), 1e-6 * largest[going] + 1e-6)
    return settled
