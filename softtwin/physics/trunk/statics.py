"""The stable equilibrium of a trunk: the `descent` of its potential energy, from straight."""

from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, Lanes, Record, any_lane, inlined, kernel, minimum, where
from softtwin.compiled.loose import Loose, loose, loose_block, run_with_room
from softtwin.compiled.vectors import add_outer, added, cross, inner, put, scaled, vector
from softtwin.physics.solvers.descent import CONVERGED, LONGEST_STEP, move, newton_step
from softtwin.physics.trunk.rod import (
    RATE,
    RELAXED,
    STRAIN,
    Rod,
    balance,
    dead_load,
    factorise_matrix,
    measure_up,
    place,
    pressurise,
    room_layout,
    stiffen,
    store_modes,
    straining,
)

_ITERATIONS = 200
_FLAT = 1e-5
"""Over the base's stiffness. A round trunk that buckles is this indifferent to the direction, on a grid."""
_TRUSTED = 0.02
"""In rad. The grid's error in the energy can outweigh the gain of a shorter step, so it is never taken back."""


def settle_trunks(rod: Rod, trunks: Batch) -> Array:
    """Put each trunk at rest in its equilibrium. Return their flat modes, which are NaN where none was found."""
    count = len(rod.nodes)
    modes = np.empty((trunks.size, 4 * (rod.nodes["mode"].max() + 1)))
    run_with_room(_settle, room_layout(count), trunks.size, 4e-9 * count**3, rod, loose(trunks), modes)
    return modes


@kernel
def _settle(start: int, stop: int, rooms: Loose, rod: Rod, trunks: Loose, modes: Array) -> int:
    room = loose_block(rooms, 0)
    for index in range(start, stop):
        trunk = loose_block(trunks, index)
        strains = trunk.state[STRAIN]
        pressurise(rod, trunk, room)
        failed = _descend(rod, trunk, room, strains)
        for i in range(len(strains)):
            strains[i] = trunk.state[RELAXED, i] = trunk.slipped[i] = where(failed, np.nan, strains[i])
            trunk.state[RATE, i] = 0.0
        measure_up(rod, trunk, room)
        store_modes(rod, strains, modes, index)
    return 0


@inlined
def _descend(rod: Rod, trunk: Record, room: Record, strains: Any) -> Lanes:
    """Minimise the energy. Return the lanes that have not converged."""
    step, flat = room.trial[0], _FLAT * trunk.stiffness[0]
    for i in range(len(strains)):
        strains[i] = step[i] = 0.0
    busy, best, last = strains[0] == 0.0, strains[0] + np.inf, strains[0]
    for _ in range(_ITERATIONS):
        energy = _linearise(rod, trunk, room, strains)
        overshot = (energy > best) & (last > _TRUSTED)
        best = where(overshot, best, energy)
        factorise_matrix(room, flat)
        stable, size = newton_step(room.matrix, room.pivots, flat, room.torques, room.spare)
        straining(rod, room, room.torques)
        move(strains, step, minimum(LONGEST_STEP / size, 1.0), room.flow, overshot, busy)
        last = where(overshot, 0.5 * last, minimum(size, LONGEST_STEP))
        busy &= ~(stable & ~overshot & (size < CONVERGED))
        if not any_lane(busy):
            break
    return busy


@inlined
def _linearise(rod: Rod, trunk: Record, room: Record, strains: Any) -> Lanes:
    """Set `room.torques` to the energy's negative gradient, and `room.matrix` to its Hessian. Return the energy."""
    count, matrix = len(rod.nodes), room.matrix
    place(rod, room, strains)
    zero = energy = 0.0 * strains[0]
    for i in range(count):
        for k in range(4 * i, 4 * i + 4):
            elastic = trunk.stiffness[k] * strains[k]
            room.stresses[k] = rod.nodes[i].weight * (room.drive[k] - elastic)
            energy += rod.nodes[i].weight * (0.5 * elastic - room.drive[k]) * strains[k]
        put(room.forces, 4 * i, dead_load(rod.nodes[i], trunk))
    balance(rod, room, strains)
    stiffen(rod, trunk, room, zero + 1.0)

    for i in range(count):
        stretch, force = 1.0 + strains[4 * i + 3], vector(room.forces, 4 * i)
        tangent = vector(room.axes[2], 4 * i)
        tension, torque = stretch * inner(tangent, force), cross(tangent, force)
        energy -= tension
        add_outer(matrix, 4 * i, 4 * i, tension, scaled(-0.5 * stretch, tangent), force)
        add_outer(matrix, 4 * i, 4 * i, zero, scaled(-0.5 * stretch, force), tangent)
        put(matrix[4 * i + 3], 4 * i, scaled(-1.0, torque))
        put(room.spare, 4 * i, scaled(stretch, torque))
    # Rotations do not commute, so the moment m of the loads beyond a node adds −m · (θ × dθ/ds).
    for i in range(count):
        moment = (zero, zero, zero)
        for j in range(rod.nodes[i].first, count):
            moment = added(moment, 0.5 * rod.pairs[j, i].climb, vector(room.spare, 4 * j))
        put(room.moments, 4 * i, moment)
        for j in range(i):
            skew = added(scaled(rod.pairs[i, j].slope, moment), -rod.pairs[j, i].slope, vector(room.moments, 4 * j))
            for k in range(3):
                matrix[4 * i + (k + 2) % 3, 4 * j + (k + 1) % 3] += skew[k]
                matrix[4 * i + (k + 1) % 3, 4 * j + (k + 2) % 3] -= skew[k]
    return energy
