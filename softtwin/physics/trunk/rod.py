"""A trunk as a rod on Gauss nodes: what its statics and its motion share.

Each node has four strains: its segment's length times κx, κy and twist, and its extension ε. They are the
state, so curvature is a polynomial in each segment. The equations are written for other unknowns, as the
beam's are: each node's small rotation in the base's frame, and its extension. In those, inertia and loads
need only the tangents, because a point of the rod is at Σᵢ Bᵢ(s) (1 + εᵢ) tᵢ for fixed polynomials Bᵢ.

A connector is one more node, `RIGID` times as stiff as its segment. Arrays over the nodes hold four values
for each. No size is compiled in, so one compilation serves every trunk.
"""

from typing import NamedTuple

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import any_lane, inlined, sqrt, store, subroutine
from softtwin.compiled.lanes import Constants, Lanes, Lanes1D, Lanes2D, Lanes3D, Record, Table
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
from softtwin.physics.material import REFERENCE_PRESSURE, effective_pressure, stiffness_change
from softtwin.physics.solvers.stepping import STACK, FlexibleRecord

STRAIN, RATE, RELAXED = range(3)
"""The rows of a trunk's `state`. A node's rates are its angular velocity in the base's frame, and dε/dt."""

RIGID = 1e8
SHORTEST = 0.05
"""The fraction of its length that a segment cannot be squeezed below."""


class Node(Constants):
    """The constants of one node. Masses are fractions of the trunk's, and ranges leave out their `last`.

    - `first`, `last`: the nodes of its segment or connector. `mode`: its index among the nodes of segments, or −1.
    - `first_chamber`, `last_chamber`: its segment's chambers. Those of the next segment end at `last_coupled`.
    - `weight`: its weight in its segment's quadrature. `span` is that weight in m, and `share` per trunk length.
    - `lever`: its distance from the tip. `moment`: ∫ Bᵢ dm. `rotary`: its inertia about a diameter.
    - `leverage`: how taper scales the chambers' moments and force here.
    """

    first = last = first_chamber = last_chamber = last_coupled = segment = mode = 0
    weight = span = share = lever = moment = rotary = 0.0
    leverage = np.zeros(4)


class Pair(Constants):
    """The entries of the rod's matrices for two nodes i and j.

    - `integral` integrates strains to rotations, and `slope` is its inverse. `modes` gives their Legendre series.
    - `inertia`: ∫ Bᵢ Bⱼ dm.
    - `turn`, `lean`: `legendre.magnus` of the interval that ends at node i, and of the one that starts there.
    """

    integral = slope = modes = inertia = 0.0
    turn = lean = np.zeros(2)


class Rod(NamedTuple):
    """The constants of one trunk's geometry, on one grid."""

    nodes: Table[Node]
    pairs: Table[Pair]


class TrunkRecord(FlexibleRecord):
    """A trunk's parameters, loads and state. A chamber loads a node with `gain` × `action` × `leverage`."""

    mass = payload = Lanes()
    gravity = force = tip = heading = Lanes1D(3)
    pull = Lanes2D("segments", 3)
    coupling = Lanes1D("segments")
    gain = pressure = swept = Lanes1D("chambers")
    action = residual = Lanes2D("chambers", 4)
    stiffness = rest = Lanes1D("unknowns")


class Workspace(Record):
    """The solvers' temporary arrays. `axes[k]` holds axis k of each node's frame, so `axes[2]` holds the tangents."""

    drive = stresses = moments = forces = torques = flow = spare = pivots = Lanes1D("unknowns")
    axes = springs = trial = change = Lanes2D(3, "unknowns")
    matrix = Lanes2D("unknowns", "columns")
    table = Lanes3D(STACK, 3, "unknowns")


def workspace_layout(nodes: int) -> np.dtype:
    """Return the layout of a `Workspace` for this many nodes in all."""
    # The matrix has a spare column, because rows a power of two apart would share too few lines of the cache.
    return Workspace.layout(unknowns=4 * nodes, columns=4 * nodes + 1)


@subroutine
def pressurise(rod: Rod, trunk: TrunkRecord, workspace: Workspace) -> None:
    """Set `workspace.drive`: the load on each strain from the pressures and the rest shape."""
    for i in range(len(rod.nodes)):
        node = rod.nodes[i]
        for k in range(4):
            workspace.drive[4 * i + k] = trunk.stiffness[4 * i + k] * trunk.rest[4 * i + k]
        for chamber in range(node.first_chamber, node.last_chamber):
            push = trunk.gain[chamber] * effective_pressure(trunk, trunk.pressure[chamber])
            for k in range(4):
                workspace.drive[4 * i + k] += push * trunk.action[chamber, k] * node.leverage[k]
            own, residual = trunk.pressure[chamber], trunk.residual[chamber]
            after = trunk.pressure[chamber + 1 if chamber + 1 < node.last_chamber else node.first_chamber]
            for k in range(2):
                bend = own * (residual[k] * own + residual[2 + k] * after) * REFERENCE_PRESSURE**-2
                workspace.drive[4 * i + k] += trunk.stiffness[4 * i + k] * bend
        if any_lane(trunk.coupling[node.segment] != 0.0):
            for chamber in range(node.last_chamber, node.last_coupled):
                push = trunk.coupling[node.segment] * trunk.gain[chamber]
                push *= effective_pressure(trunk, trunk.pressure[chamber])
                for k in range(2):
                    workspace.drive[4 * i + k] += push * trunk.action[chamber, k] * node.leverage[k]


@subroutine
def update_outputs(rod: Rod, trunk: TrunkRecord, workspace: Workspace) -> None:
    """Set the `tip` and its `heading`, and each chamber's `swept` volume, whose gradient is its load for each Pa."""
    tip, heading = forward_kinematics(rod, workspace, trunk.state[STRAIN])
    put(trunk.tip, 0, tip)
    put(trunk.heading, 0, heading)
    swept_by(rod, trunk, trunk.state[STRAIN], trunk.swept)


@inlined
def swept_by(rod: Rod, trunk: TrunkRecord, strains: Lanes1D, swept: Lanes1D) -> None:
    """Write the volume that each chamber sweeps for these strains, or its rate for their rates."""
    for chamber in range(len(swept)):
        swept[chamber] = 0.0
    for i in range(len(rod.nodes)):
        node = rod.nodes[i]
        for chamber in range(node.first_chamber, node.last_chamber):
            for k in range(4):
                push = trunk.gain[chamber] * trunk.action[chamber, k] * (node.weight * node.leverage[k])
                swept[chamber] += push * strains[4 * i + k]
        if any_lane(trunk.coupling[node.segment] != 0.0):
            for chamber in range(node.last_chamber, node.last_coupled):
                for k in range(2):
                    push = trunk.gain[chamber] * trunk.action[chamber, k] * (node.weight * node.leverage[k])
                    swept[chamber] += trunk.coupling[node.segment] * push * strains[4 * i + k]


@inlined
def bend_at(trunk: TrunkRecord, strains: Lanes1D, i: int) -> tuple[Lanes, Lanes, Lanes, tuple[Lanes, Lanes, Lanes]]:
    """Return node i's linear bending moments about x and y, the square of its bend, and its `stiffness_change`.

    The bend counts from the rest shape, and each axis is weighted by its stiffness.
    """
    x, y = strains[4 * i] - trunk.rest[4 * i], strains[4 * i + 1] - trunk.rest[4 * i + 1]
    moment_x, moment_y = trunk.stiffness[4 * i] * x, trunk.stiffness[4 * i + 1] * y
    square = (moment_x * x + moment_y * y) / mean_stiffness(trunk, i)
    return moment_x, moment_y, square, stiffness_change(trunk.final_stiffness, trunk.transition_strain, sqrt(square))


@inlined
def mean_stiffness(trunk: TrunkRecord, i: int) -> Lanes:
    """Return the mean of node i's two bending stiffnesses."""
    return 0.5 * (trunk.stiffness[4 * i] + trunk.stiffness[4 * i + 1])


@subroutine
def forward_kinematics(rod: Rod, workspace: Workspace, strains: Lanes1D) -> tuple[Vector, Vector]:
    """Set `workspace.axes`, and return the tip's position and direction."""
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
                    put(workspace.axes[k], 4 * i, frame_axes[k])
                tip = added(tip, node.span * (1.0 + strains[4 * i + 3]), frame_axes[2])
    return tip, axes(frame)[2]


@subroutine
def strain_rates(rod: Rod, workspace: Workspace, turns: Lanes1D) -> None:
    """Set `workspace.flow`: the change in the strains that goes with these small rotations and extensions."""
    zero = 0.0 * turns[0]
    for i in range(len(rod.nodes)):
        bend = (zero, zero, zero)
        for j in range(rod.nodes[i].last):
            bend = added(bend, rod.pairs[i, j].slope, vector(turns, 4 * j))
        for k in range(3):
            workspace.flow[4 * i + k] = inner(vector(workspace.axes[k], 4 * i), bend)
        workspace.flow[4 * i + 3] = turns[4 * i + 3]


@inlined
def dead_load(node: Node, trunk: TrunkRecord) -> Vector:
    """Return the generalised force of the weights and the outside forces on a node's (1 + ε) t."""
    outside = added(vector(trunk.force, 0), 1.0, vector(trunk.pull[node.segment], 0))
    weight = node.moment * trunk.mass + node.span * trunk.payload
    return added(scaled(weight, vector(trunk.gravity, 0)), node.span, outside)


@subroutine
def net_loads(rod: Rod, workspace: Workspace, strains: Lanes1D) -> None:
    """Set `workspace.torques`, the net load on each unknown, from `workspace.stresses` and `workspace.forces`."""
    count = len(rod.nodes)
    for i in range(count):
        moment = scaled(workspace.stresses[4 * i], vector(workspace.axes[0], 4 * i))
        for k in range(1, 3):
            moment = added(moment, workspace.stresses[4 * i + k], vector(workspace.axes[k], 4 * i))
        put(workspace.moments, 4 * i, moment)
    for i in range(count):
        tangent, force = vector(workspace.axes[2], 4 * i), vector(workspace.forces, 4 * i)
        torque = scaled(1.0 + strains[4 * i + 3], cross(tangent, force))
        for j in range(rod.nodes[i].first, count):
            torque = added(torque, rod.pairs[j, i].slope, vector(workspace.moments, 4 * j))
        put(workspace.torques, 4 * i, torque)
        workspace.torques[4 * i + 3] = workspace.stresses[4 * i + 3] + inner(tangent, force)


@subroutine
def set_springs(rod: Rod, trunk: TrunkRecord, workspace: Workspace, factor: Lanes) -> None:
    """Set `workspace.springs` to `factor` times each node's stiffness against turning, in the base's frame."""
    springs, zero = workspace.springs, 0.0 * factor
    for i in range(len(rod.nodes)):
        for k in range(3):
            put(springs[k], 4 * i, (zero, zero, zero))
        for k in range(3):
            axis = vector(workspace.axes[k], 4 * i)
            add_outer(
                springs, 0, 4 * i, zero, scaled(factor * rod.nodes[i].weight * trunk.stiffness[4 * i + k], axis), axis
            )


@subroutine
def assemble_stiffness(rod: Rod, trunk: TrunkRecord, workspace: Workspace, factor: Lanes) -> None:
    """Set the lower blocks of `workspace.matrix` from `workspace.springs`, and `factor` times the axial stiffness."""
    count, matrix, springs = len(rod.nodes), workspace.matrix, workspace.springs
    zero = 0.0 * factor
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
def factorise_matrix(workspace: Workspace, floor: Lanes) -> None:
    """Factorise `workspace.matrix` in place."""
    factorise_by_fours(workspace.matrix, workspace.pivots, floor)


@subroutine
def store_modes(rod: Rod, strains: Lanes1D, modes: Array, index: int) -> None:
    """Write block `index` of `Backbone.modes`, flattened to (trunks, -1)."""
    for i in range(len(rod.nodes)):
        if rod.nodes[i].mode >= 0:
            for k in range(4):
                store(modes, index, 4 * rod.nodes[i].mode + k, _mode(rod, strains, i, k))


@subroutine
def too_sharp(rod: Rod, strains: Lanes1D, limit: float) -> bool:
    """Return whether the pose is invalid: a segment's last mode is past `limit`, or it is squeezed to nothing."""
    for i in range(len(rod.nodes)):
        bend = abs(_mode(rod, strains, i, 0)) + abs(_mode(rod, strains, i, 1))
        if any_lane(((bend > limit) & (i + 1 == rod.nodes[i].last)) | (strains[4 * i + 3] < SHORTEST - 1.0)):
            return True
    return False


@inlined
def _mode(rod: Rod, strains: Lanes1D, i: int, k: int) -> Lanes:
    mode = 0.0 * strains[0]
    for j in range(rod.nodes[i].first, rod.nodes[i].last):
        mode += rod.pairs[i, j].modes * strains[4 * j + k]
    return mode
