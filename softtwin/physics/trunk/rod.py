"""A trunk as a rod on Gauss nodes: what its statics and its motion share.

Each node has four strains: its segment's length times κx, κy and twist, and its extension ε. They are the
state, so curvature is a polynomial in each segment. The equations are written for other unknowns, as the
beam's are: each node's small rotation in the base's frame, and its extension. In those, inertia and loads
need only the tangents, because a point of the rod is at Σᵢ Bᵢ(s) (1 + εᵢ) tᵢ for fixed polynomials Bᵢ.

A connector is one more node, `RIGID` times as stiff as its segment. Arrays over the nodes hold four values
for each. No size is compiled in, so one compilation serves every trunk.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import Lanes, Record, any_lane, inlined, layout, store, subroutine
from softtwin.compiled.linear import factorise_by_fours
from softtwin.compiled.vectors import (
    Vector,
    add_outer,
    added,
    axes,
    cross,
    exponential,
    inner,
    product,
    put,
    scaled,
    vector,
)
from softtwin.physics.material import MATERIAL_FIELDS, REFERENCE_PRESSURE, effective_pressure
from softtwin.physics.solvers.stepping import ORDER

STRAIN, RATE, RELAXED = range(3)
"""The rows of a trunk's `state`. A node's rates are its angular velocity in the base's frame, and dε/dt."""

RIGID = 1e8
SHORTEST = 0.05
"""The share of its length that a segment cannot be squeezed below."""

NODE = np.dtype(
    [(name, np.intp) for name in ("first", "last", "first_chamber", "last_chamber", "segment", "mode")]
    + [(name, float) for name in ("weight", "span", "share", "lever", "moment", "rotary")]
    + [("leverage", float, (4,))],
    align=True,
)
"""One node. Masses are over the trunk's, and ranges leave out their `last`.

- `first`, `last`: the nodes of its segment or connector. `mode`: its place among those of segments, or −1.
- `weight`: in its segment's quadrature. `span`: the same in m. `share`: over the trunk's length.
- `lever`: its distance from the tip. `moment`: ∫ Bᵢ dm. `rotary`: its inertia about a diameter.
- `leverage`: how taper scales the chambers' moments and force here.
"""

PAIR = np.dtype(
    [(name, float) for name in ("climb", "slope", "modes", "inertia")] + [("turn", float, (2,)), ("lean", float, (2,))],
    align=True,
)
"""Two nodes i and j.

- `climb` integrates strains to rotations, and `slope` is its inverse. `modes` gives their Legendre series.
- `inertia`: ∫ Bᵢ Bⱼ dm.
- `turn`, `lean`: `legendre.magnus` of the stretch that ends at node i, and of the one that starts there.
"""


class Rod(NamedTuple):
    """The constants of one build of trunk, on one grid."""

    nodes: NDArray[Any]
    pairs: NDArray[Any]


@functools.cache
def trunk_layout(nodes: int, segments: int, chambers: int) -> np.dtype:
    """A trunk's parameters, loads and state. A chamber loads a node with `gain` × `action` × `leverage`."""
    return layout(
        *("mass", "damping", *MATERIAL_FIELDS, "payload", "step"),
        gravity=3,
        force=3,
        pull=(segments, 3),
        gain=chambers,
        action=(chambers, 4),
        residual=(chambers, 4),
        pressure=chambers,
        swept=chambers,
        tip=3,
        heading=3,
        stiffness=4 * nodes,
        rest=4 * nodes,
        slipped=4 * nodes,
        state=(3, 4 * nodes),
    )


@functools.cache
def room_layout(nodes: int) -> np.dtype:
    """What the solvers work in. `axes[k]` holds axis k of each node's frame, so `axes[2]` the tangents."""
    size = 4 * nodes
    return layout(
        **dict.fromkeys(("drive", "stresses", "moments", "forces", "torques", "flow", "spare", "pivots"), size),
        **dict.fromkeys(("axes", "springs", "trial", "change"), (3, size)),
        matrix=(size, size + 1),  # Rows a power of two apart would share too few lines of the cache.
        table=(ORDER, 3, size),
    )


@subroutine
def pressurise(rod: Rod, trunk: Record, room: Record) -> None:
    """Set `room.drive`: what the pressures and the rest shape load each strain with."""
    for i in range(len(rod.nodes)):
        node = rod.nodes[i]
        for k in range(4):
            room.drive[4 * i + k] = trunk.stiffness[4 * i + k] * trunk.rest[4 * i + k]
        for chamber in range(node.first_chamber, node.last_chamber):
            push = trunk.gain[chamber] * effective_pressure(trunk, trunk.pressure[chamber])
            for k in range(4):
                room.drive[4 * i + k] += push * trunk.action[chamber, k] * node.leverage[k]
            own, residual = trunk.pressure[chamber], trunk.residual[chamber]
            after = trunk.pressure[chamber + 1 if chamber + 1 < node.last_chamber else node.first_chamber]
            for k in range(2):
                bend = own * (residual[k] * own + residual[2 + k] * after) * REFERENCE_PRESSURE**-2
                room.drive[4 * i + k] += trunk.stiffness[4 * i + k] * bend


@subroutine
def measure_up(rod: Rod, trunk: Record, room: Record) -> None:
    """Set the `tip` and its `heading`, and each chamber's `swept` volume, whose gradient is its load for each Pa."""
    tip, heading = place(rod, room, trunk.state[STRAIN])
    put(trunk.tip, 0, tip)
    put(trunk.heading, 0, heading)
    swept_by(rod, trunk, trunk.state[STRAIN], trunk.swept)


@inlined
def swept_by(rod: Rod, trunk: Record, strains: Any, swept: Any) -> None:
    """Write the volume that each chamber sweeps for these strains, or its rate for their rates."""
    for chamber in range(len(swept)):
        swept[chamber] = 0.0
    for i in range(len(rod.nodes)):
        node = rod.nodes[i]
        for chamber in range(node.first_chamber, node.last_chamber):
            for k in range(4):
                push = trunk.gain[chamber] * trunk.action[chamber, k] * (node.weight * node.leverage[k])
                swept[chamber] += push * strains[4 * i + k]


@subroutine
def place(rod: Rod, room: Record, strains: Any) -> tuple[Vector, Vector]:
    """Set `room.axes`, and return the tip's position and direction."""
    zero = 0.0 * strains[0]
    tip, frame = (zero, zero, zero), (zero + 1.0, zero, zero, zero)
    for i in range(len(rod.nodes)):
        node = rod.nodes[i]
        for half in range(2):
            turn = lean = (zero, zero, zero)
            for j in range(node.first, node.last):
                turn = added(turn, rod.pairs[i, j].turn[half], vector(strains, 4 * j))
                lean = added(lean, rod.pairs[i, j].lean[half], vector(strains, 4 * j))
            frame = product(frame, exponential(added(turn, 1.0, cross(turn, lean))))
            if half == 0:
                frame_axes = axes(frame)
                for k in range(3):
                    put(room.axes[k], 4 * i, frame_axes[k])
                tip = added(tip, node.span * (1.0 + strains[4 * i + 3]), frame_axes[2])
    return tip, axes(frame)[2]


@subroutine
def straining(rod: Rod, room: Record, turns: Any) -> None:
    """Set `room.flow`: the change in the strains that goes with these small rotations and extensions."""
    zero = 0.0 * turns[0]
    for i in range(len(rod.nodes)):
        bend = (zero, zero, zero)
        for j in range(rod.nodes[i].last):
            bend = added(bend, rod.pairs[i, j].slope, vector(turns, 4 * j))
        for k in range(3):
            room.flow[4 * i + k] = inner(vector(room.axes[k], 4 * i), bend)
        room.flow[4 * i + 3] = turns[4 * i + 3]


@inlined
def dead_load(node: Record, trunk: Record) -> Vector:
    """What the weights and the outside forces do for each unit of a node's (1 + ε) t."""
    outside = added(vector(trunk.force, 0), 1.0, vector(trunk.pull[node.segment], 0))
    weight = node.moment * trunk.mass + node.span * trunk.payload
    return added(scaled(weight, vector(trunk.gravity, 0)), node.span, outside)


@subroutine
def balance(rod: Rod, room: Record, strains: Any) -> None:
    """Set `room.torques`, the net load on each unknown, from `room.stresses` and `room.forces`."""
    count = len(rod.nodes)
    for i in range(count):
        moment = scaled(room.stresses[4 * i], vector(room.axes[0], 4 * i))
        for k in range(1, 3):
            moment = added(moment, room.stresses[4 * i + k], vector(room.axes[k], 4 * i))
        put(room.moments, 4 * i, moment)
    for i in range(count):
        tangent, force = vector(room.axes[2], 4 * i), vector(room.forces, 4 * i)
        torque = scaled(1.0 + strains[4 * i + 3], cross(tangent, force))
        for j in range(rod.nodes[i].first, count):
            torque = added(torque, rod.pairs[j, i].slope, vector(room.moments, 4 * j))
        put(room.torques, 4 * i, torque)
        room.torques[4 * i + 3] = room.stresses[4 * i + 3] + inner(tangent, force)


@subroutine
def stiffen(rod: Rod, trunk: Record, room: Record, factor: Lanes) -> None:
    """Set the lower blocks of `room.matrix` to `factor` times the elastic stiffness."""
    count, matrix, springs = len(rod.nodes), room.matrix, room.springs
    zero = 0.0 * factor
    for i in range(count):
        for k in range(3):
            put(springs[k], 4 * i, (zero, zero, zero))
        for k in range(3):
            axis = vector(room.axes[k], 4 * i)
            add_outer(
                springs, 0, 4 * i, zero, scaled(factor * rod.nodes[i].weight * trunk.stiffness[4 * i + k], axis), axis
            )
    for i in range(count):
        for j in range(i + 1):
            x = y = z = (zero, zero, zero)
            for k in range(rod.nodes[i].first, count):
                both = rod.pairs[k, i].slope * rod.pairs[k, j].slope
                x = added(x, both, vector(springs[0], 4 * k))
                y = added(y, both, (zero, springs[1, 4 * k + 1], springs[1, 4 * k + 2]))
                z = added(z, both, (zero, zero, springs[2, 4 * k + 2]))
            rows = x, (x[1], y[1], y[2]), (x[2], y[2], z[2]), (zero, zero, zero)
            for k in range(4):
                put(matrix[4 * i + k], 4 * j, rows[k])
                matrix[4 * i + k, 4 * j + 3] = zero
        matrix[4 * i + 3, 4 * i + 3] = factor * rod.nodes[i].weight * trunk.stiffness[4 * i + 3]


@subroutine
def factorise_matrix(room: Record, floor: Lanes) -> None:
    """Factorise `room.matrix` in place."""
    factorise_by_fours(room.matrix, room.pivots, floor)


@subroutine
def store_modes(rod: Rod, strains: Any, modes: Array, index: int) -> None:
    """Write block `index` of `Backbone.modes`, flattened to (trunks, -1)."""
    for i in range(len(rod.nodes)):
        if rod.nodes[i].mode >= 0:
            for k in range(4):
                store(modes, index, 4 * rod.nodes[i].mode + k, _mode(rod, strains, i, k))


@subroutine
def too_sharp(rod: Rod, strains: Any, limit: float) -> bool:
    """Whether a segment's last mode is past `limit`, or it is squeezed to nothing, so that the pose means nothing."""
    for i in range(len(rod.nodes)):
        bend = abs(_mode(rod, strains, i, 0)) + abs(_mode(rod, strains, i, 1))
        if any_lane(((bend > limit) & (i + 1 == rod.nodes[i].last)) | (strains[4 * i + 3] < SHORTEST - 1.0)):
            return True
    return False


@inlined
def _mode(rod: Rod, strains: Any, i: int, k: int) -> Lanes:
    mode = 0.0 * strains[0]
    for j in range(rod.nodes[i].first, rod.nodes[i].last):
        mode += rod.pairs[i, j].modes * strains[4 * j + k]
    return mode
