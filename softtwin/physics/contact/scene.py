"""A body and its obstacles as the compiled contact solver sees them.

The beam and the trunk both put the point at arc length s at Σᵢ Bᵢ(s) gᵢ, where gᵢ is node i's stretched tangent and
the Bᵢ are fixed polynomials. That is all that contact knows of a body. A beam lies in the plane z = 0.

The body is divided into intervals. Each *pair* of an interval and an obstacle has one contact, at the point of the
interval that is nearest to the obstacle. That point slides freely, so no peg is too thin to be found.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Constants, Lanes, Lanes1D, Lanes2D, Lanes3D, Record, Table
from softtwin.physics.contact.obstacles import Capsule, Obstacles, Plane, Sphere, check_placement
from softtwin.physics.curves import legendre
from softtwin.physics.solvers.stepping import FlexibleRecord

ORIGIN, AXIS, EXTENT, RADIUS, FRICTION, COLUMNS = 0, 3, 6, 7, 8, 9
"""The columns of a robot's `obstacles`. A plane's axis is its normal, and a sphere is a capsule of no extent."""

_THINNEST = 1e-3
"""The least distance from the body's centre line to a sphere's centre or a capsule's axis, over the body's length."""
_CUBIC = np.array([-0.5, -0.25, 0.25, 0.5])
"""The points of an interval through which its cubic passes."""


class Piece(NamedTuple):
    """A stretch of a body that has Gauss nodes of its own. Its radius changes evenly by the factor `taper`."""

    length: float
    nodes: int
    radius: float
    taper: float = 1.0


class Interval(Constants):
    """One interval of the body, along which u runs from −½ to ½.

    - `middle`, `span`: its arc length is middle + span u. Its radius is `radius` + `flare` u.
    - `lowest`: the least u of its contact. The last interval is the tip alone, and has ½ here.
    - `nodes`: the number of nodes that move it.
    """

    middle = span = radius = flare = lowest = 0.0
    nodes = 0


class Target(Constants):
    """What all robots share of one obstacle. The intervals before `first` ignore it.

    A plane that is `pinned` holds the tip at its point, from every side.
    """

    first = 0
    is_plane = pinned = False


class Scene(NamedTuple):
    """The constants of one body among its obstacles, on one grid."""

    intervals: Table[Interval]
    basis: Array
    """The Bᵢ in each interval as cubics in u, of shape (intervals, nodes, 4)."""
    spans: Array
    """The length that each node stands for, in m."""
    targets: Table[Target]
    length: float
    compliance: float
    """The body's L³/EI, in m/N."""


class Touching(FlexibleRecord):
    """The fields that a body's record gains among obstacles.

    - `contact_forces`: the force on the body at each pair, in N. Friction remembers it from step to step.
    - `overlap`: how deep the body is in any obstacle, in m.
    - `tolerance`: the error allowed in a step, relative to the size of the motion, or zero for the usual one.
    - `paused`: above zero for a robot that `play` leaves as it is.
    """

    overlap = tolerance = paused = Lanes()
    pressure = Lanes1D("chambers")
    obstacles = Lanes2D("obstacles", COLUMNS)
    contact_forces = Lanes2D("pairs", 3)


class ContactWorkspace(Record):
    """The temporary arrays of a step with contact.

    `tangents` holds each node's gᵢ and the inverse of its length. A *slot* holds a pair that is near in some lane:

    - `pair`: its index. `near`: 1 in the lanes where it counts.
    - `along`: its u. `gap`: its distance. `bluntness`: the curvature with which that grows along the body.
    - `closing`: the speed at which its gap shrinks, if it was open.
    - `point`: where it is on the centre line. `frame`: its normal, and two directions across that.
    - `rows`: its Jacobian in that frame. `give`: how it yields along the normal and across it.
    - `mobility`, `load`: the W and f of `friction`. `slack`: the part of its q that the accelerations do not change.
    """

    torques = pivots = spare = Lanes1D("unknowns")
    matrix = Lanes2D("unknowns", "columns")
    whole = halves = Lanes2D(3, "unknowns")
    tangents = first_tangents = Lanes1D("tangents")
    trial_forces = Lanes2D("pairs", 3)
    pair = near = along = gap = bluntness = closing = Lanes1D("slots")
    point = slack = load = Lanes2D("slots", 3)
    give = Lanes2D("slots", 2)
    mobility = Lanes2D("slots", 6)
    frame = Lanes2D("slots", 9)
    rows = Lanes3D("slots", "unknowns", 3)


def scene_of(pieces: Sequence[Piece], stiffness: float, heading: Array, obstacles: Obstacles) -> Scene:
    """Return the scene of a body that leaves the origin along `heading`, and has this EI there."""
    spans = np.concatenate([piece.length * legendre.gauss(piece.nodes)[1] for piece in pieces])
    intervals, basis = Interval.table(len(spans) + 1), np.zeros((len(spans) + 1, len(spans), 4))
    first = 0
    for length, count, radius, taper in pieces:
        own, middles = np.s_[first : first + count], (np.arange(count) + 0.5) / count
        mine = intervals[own]
        mine["middle"], mine["span"] = spans[:first].sum() + length * middles, length / count
        mine["radius"], mine["flare"] = radius * (1 + (taper - 1) * middles), radius * (taper - 1) / count
        mine["lowest"], mine["nodes"] = -0.5, first + count
        values = length * legendre.integrals(middles[:, None] + _CUBIC / count, count) @ legendre.to_series(count)
        basis[own, own] = np.linalg.solve(np.vander(_CUBIC, increasing=True), values).swapaxes(1, 2)
        basis[own, :first, 0] = spans[:first]
        first += count
    intervals[-1], basis[-1] = intervals[-2], basis[-2]
    intervals["lowest"][-1] = 0.5

    length, targets = sum(piece.length for piece in pieces), Target.table(len(obstacles))
    starts = (intervals["middle"] - intervals["span"] / 2)[:-1]
    targets["is_plane"] = [isinstance(each, Plane) for each in obstacles]
    mounted = check_placement(obstacles, pieces[0].radius, tuple(heading), length)
    targets["first"] = np.multiply(mounted, (starts < 2 * pieces[0].radius).sum())  # The body is flat at its mount.
    return Scene(intervals, basis, spans, targets, length, length**3 / stiffness)


def obstacle_rows(obstacles: Obstacles, scene: Scene) -> Array:
    """Return a robot's `obstacles` field."""
    rows = np.zeros((len(obstacles), COLUMNS))
    least = _THINNEST * scene.length - scene.intervals["radius"].min()
    for row, each in zip(rows, obstacles, strict=True):
        origin, axis = row[ORIGIN : ORIGIN + each.dimensions], row[AXIS : AXIS + each.dimensions]
        row[FRICTION] = each.friction
        match each:
            case Plane():
                origin[:], axis[:] = each.point, each.normal
            case Sphere():
                origin[:], row[RADIUS] = each.center, max(each.radius, least)
            case Capsule():
                origin[:], axis[:], row[RADIUS] = each.start, np.subtract(each.end, each.start), max(each.radius, least)
                row[EXTENT] = np.linalg.norm(axis)
                axis /= row[EXTENT] or 1.0
    return rows
