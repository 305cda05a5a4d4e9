"""The stable equilibrium of a beam: the `descent` of its potential energy, from straight.

Everything here is dimensionless: lengths are in units of L, forces of EI/L², and moments of EI/L.
With θ = θ₀ + φ,

    energy = ½ ∫ (dφ/ds)² ds − moment φ(1) − ∫ (fx cos θ + (fy − weight (1 − s)) sin θ) ds.

A stiffness that changes with the bend adds its own energy.
A wall adds an augmented Lagrangian term, whose multiplier is the contact force.
"""

from typing import Any

import numpy as np

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled import inlined, kernel, load, run_blocks, scratch, store, subroutine
from softtwin.compiled.lanes import Flags, Lanes, Lanes1D, Lanes2D, Table
from softtwin.compiled.linear import dot, factorise
from softtwin.compiled.maths import any_lane, maximum, minimum, sincos, where
from softtwin.errors import SolverError
from softtwin.physics.curves.legendre import Grid, grid
from softtwin.physics.material import stiffness_change
from softtwin.physics.solvers.descent import CONVERGED, LONGEST_STEP, move, newton_step

MOMENT, WEIGHT, FORCE_X, FORCE_Y, BASE_ANGLE, NORMAL_X, NORMAL_Y, OFFSET, REACTION, _PENALTY = range(10)
"""The columns of a table of loads. A wall keeps normal · tip ≥ offset; without one the table ends before it."""

LINEAR = np.empty((0, 3))
"""The `laws` of beams whose stiffness does not change with the bend."""

_NODE_COUNTS = (10, 20, 48)
_TAIL = 2e-3
"""The size of the last two Legendre terms below which a shape is right to about 1e-7 L."""
_KINKED_TAIL = 3e-3
"""The size of those terms, for each node, that gives about 1e-4 L if the stiffness changes with the bend."""
_LONGEST_STEP_BY_WALL = 0.2
"""The longest step beside a wall, in rad. It keeps the tip from stepping through the wall and out again."""
_SOFTEST_WALL, _STIFFEST_WALL = 500.0, 2e4
"""The wall's first and last penalty. It grows as the beam settles, because a high one allows only tiny steps."""
_ITERATIONS = 2000


def scaled_loads(length: Any, stiffness: Any, moment: Any, weight: Any, force_x: Any, force_y: Any) -> tuple[Any, ...]:
    """Return the first four columns of a table of loads, from values in SI units."""
    per_force = length * length / stiffness
    return moment * length / stiffness, weight * per_force, force_x * per_force, force_y * per_force


def solve_statics(loads: Array, laws: Array = LINEAR, level: int = 0) -> Array:
    """Return the `Spiral.modes` of each row of `loads`. With a wall, this fills in the REACTION column.

    A row of `laws` has a beam's final stiffness, its transition strain and its bend at rest.
    Rows that the first grid cannot resolve are solved again on a finer one.
    """
    count = _NODE_COUNTS[level]
    modes = checks.result((len(loads), count))
    if not run_blocks(_solve, len(loads), 3e-9 * count**2, grid(count), loads, laws, modes):
        return modes
    unresolved = np.isnan(modes[:, 0])
    if level + 1 == len(_NODE_COUNTS):
        moment, weight, *force = loads[unresolved][0, :BASE_ANGLE]
        raise SolverError(
            f"no equilibrium was found: the loads are too large for this bending_stiffness (M L/EI = "
            f"{moment:.3g}, F L²/EI = {abs(weight) + np.hypot(*force):.3g}), or an obstacle is out of bounds"
        )
    again = loads[unresolved]
    finer = solve_statics(again, laws[unresolved] if len(laws) else laws, level + 1)
    loads[unresolved] = again
    modes = np.pad(modes, ((0, 0), (0, finer.shape[1] - count)))
    modes[unresolved] = finer
    return modes


@kernel
def _solve(start: int, stop: int, grids: Table[Grid], loads: Array, laws: Array, modes: Array) -> int:
    """Write each row's modes, with a NaN first where it has failed. Return whether any has."""
    beam = grids[0]
    count = len(beam.nodes)
    angles, step, pivots = scratch(beam.nodes), scratch(beam.nodes), scratch(beam.nodes)
    hessian, table = scratch(beam.stiffness), scratch(beam.stiffness)[0]
    walled, law = loads.shape[1] > NORMAL_X, scratch(beam.nodes)
    status = 0
    for index in range(start, stop):
        for column in range(loads.shape[1]):
            table[column] = load(loads, index, column)
        for column in range(3):
            law[column] = load(laws, index, column) if len(laws) else 0.0 * table[0] + 1.0
        table[REACTION], table[_PENALTY] = 0.0, _SOFTEST_WALL
        busy = _descend(beam, table, law, walled, angles, step, hessian, pivots)
        tail = abs(dot(beam.modes[count - 1], angles)) + abs(dot(beam.modes[count - 2], angles))
        failed = busy | ~(tail < where(law[0] != 1.0, _KINKED_TAIL * count, _TAIL))
        status |= any_lane(failed)
        store(modes, index, 0, where(failed, np.nan, dot(beam.tip, angles)))
        for k in range(1, count):
            store(modes, index, k, dot(beam.modes[k], angles))
        if walled:
            store(loads, index, REACTION, table[REACTION])
    return status


@inlined
def _descend(
    beam: Grid,
    loads: Lanes1D,
    law: Lanes1D,
    walled: bool,
    angles: Lanes1D,
    step: Lanes1D,
    hessian: Lanes2D,
    pivots: Lanes1D,
) -> Flags:
    """Minimise the energy from straight. Return the lanes that have not converged."""
    count = len(angles)
    downhill, escape = scratch(angles), scratch(angles)
    for i in range(count):
        angles[i] = step[i] = 0.0
    busy = angles[0] == 0.0
    best = angles[0] + np.inf
    for _ in range(_ITERATIONS):
        energy, reaction = _linearise(beam, loads, walled, angles, downhill, hessian)
        if any_lane(law[0] != 1.0):
            energy += _add_law(beam, law, angles, downhill, hessian)
        overshot = energy > best + 1e-11 * (1.0 + abs(best))
        best = where(overshot, best, energy)
        factorise(hessian, pivots, 1e-9)
        stable, size = newton_step(hessian, pivots, 1e-9, downhill, escape)
        scale = minimum((_LONGEST_STEP_BY_WALL if walled else LONGEST_STEP) / size, 1.0)
        move(angles, step, scale, downhill, overshot, busy)

        settled = busy & stable & ~overshot & (size < CONVERGED)
        if walled:
            # The reaction is that before the step, so wait until the step no longer changes it.
            settled &= size < 1e-10
            moved = abs(reaction - loads[REACTION]) > 1e-6 * (1.0 + reaction)
            loads[REACTION] = where(settled, reaction, loads[REACTION])
            loads[_PENALTY] = minimum(loads[_PENALTY] * where(settled, 4.0, 1.0), _STIFFEST_WALL)
            best = where(settled, np.inf, best)
            settled &= ~moved
        busy &= ~settled
        if not any_lane(busy):
            break
    return busy


@subroutine
def _add_law(beam: Grid, law: Lanes1D, angles: Lanes1D, downhill: Lanes1D, hessian: Lanes2D) -> Lanes:
    """Add the change of the stiffness with the bend to `downhill` and `hessian`, and return its energy."""
    energy = 0.0 * angles[0]
    for node in range(len(angles)):
        slope, weight = beam.slope[node], beam.weights[node]
        bend = dot(slope, angles) - law[2]
        secant, tangent, stored = stiffness_change(law[0], law[1], abs(bend))
        energy += weight * stored
        for i in range(len(angles)):
            downhill[i] -= (weight * slope[i]) * secant * bend
            for j in range(i + 1):
                hessian[i, j] += (weight * slope[i] * slope[j]) * tangent
    return energy


@inlined
def _linearise(
    beam: Grid, loads: Lanes1D, walled: bool, angles: Lanes1D, downhill: Lanes1D, hessian: Lanes2D
) -> tuple[Lanes, Lanes]:
    """Fill in the energy's negative gradient and its Hessian. Return the energy and the wall's force."""
    count = len(angles)
    sines, cosines, turning = scratch(angles), scratch(angles), scratch(angles)
    for i in range(count):
        sine, cosine = sincos(loads[BASE_ANGLE] + angles[i])
        sines[i], cosines[i] = beam.weights[i] * sine, beam.weights[i] * cosine
        for j in range(i + 1):
            hessian[i, j] = beam.stiffness[i, j]

    energy = reaction = 0.0 * angles[0]
    force_x, force_y = loads[FORCE_X], loads[FORCE_Y]
    if walled:
        gap = -loads[OFFSET]
        for i in range(count):
            gap += loads[NORMAL_X] * cosines[i] + loads[NORMAL_Y] * sines[i]
            turning[i] = loads[NORMAL_Y] * cosines[i] - loads[NORMAL_X] * sines[i]
        reaction = maximum(loads[REACTION] - loads[_PENALTY] * gap, 0.0)
        # The loop below counts the reaction as a dead load; this takes that out again.
        energy = reaction * (gap + loads[OFFSET] + reaction * (0.5 / loads[_PENALTY]))
        force_x += reaction * loads[NORMAL_X]
        force_y += reaction * loads[NORMAL_Y]
        for i in range(count):
            pressing = where(reaction > 0.0, loads[_PENALTY] * turning[i], 0.0)
            for j in range(i + 1):
                hessian[i, j] += pressing * turning[j]

    for i in range(count):
        lift = force_y - loads[WEIGHT] * (1.0 - beam.nodes[i])
        tension = force_x * cosines[i] + lift * sines[i]
        bending, pressing = dot(beam.stiffness[i], angles), loads[MOMENT] * beam.tip[i]
        energy += (0.5 * bending - pressing) * angles[i] - tension
        downhill[i] = pressing - bending + lift * cosines[i] - force_x * sines[i]
        hessian[i, i] += tension
    return energy, reaction
