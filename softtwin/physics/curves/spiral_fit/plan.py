"""The inputs and outputs of the fit's kernel: its quadrature, its workspace and its results."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import Constants, Table
from softtwin.physics.curves import legendre

FINE, ROUGH, TOO_FEW, INFINITE = range(4)
ORIGIN, RESIDUAL, COST, OPEN, BASE_ANGLE, MODES = 0, 2, 3, 4, 5, 6
"""The columns of a result. A row that failed has minus its status as its residual.

COST is the weighted sum of squares, in L². OPEN is 1 where the markers are so few that another curve may fit too.
"""
BASE, TIP, TIP_WEIGHT, PINNED, SPARE, MIRRORED, PER_ROW = range(7)
X, Y, WEIGHT, CHORD, TRUST, PER_MARKER = range(6)
"""The columns of the workspace: those of the row, then those of each marker."""
TURNING = 14.0
"""The sum of the modes' sizes, in rad, that a plan of density 1 integrates to about 1e-9 L."""

_SIZES = (4, 6, 12)
"""The numbers of unknowns that the kernel is compiled for. Those that a fit does not use stay at zero."""
MAX_ORDER = _SIZES[-1] - 2

_gauss = functools.cache(legendre.gauss)


class Sizes(Constants):
    """A record whose fields have the shapes of the unknowns and of their matrix, for `scratch`."""

    vector = np.zeros(0)
    matrix = np.zeros((0, 0))


class Plan(NamedTuple):
    """The quadrature that all fits with the same arc lengths and order share."""

    sizes: Table[Sizes]
    nodes: Array
    """A row for each Gauss node: its weight, then the angle there for a unit of each unknown."""
    ends: NDArray[np.intp]
    """The number of nodes before each marker."""
    markers: Array
    """A row for each marker: its arc length, then the integral of the angle up to it for a unit of each unknown."""


def make_plan(fractions: Array, order: int, density: int) -> Plan:
    """Return the quadrature from the base to each marker. Past a fraction of 1 the curve runs straight on."""
    size = next(size for size in _SIZES if size >= order + 2)
    edges = np.unique([0.0, min(1.0, fractions[-1]), *fractions])
    counts = np.where(edges[:-1] < 1, 4 + np.ceil(np.diff(edges) * density * (14 + 3 * max(order - 2, 0))), 1)
    rules = [_gauss(int(count)) for count in counts]
    at = np.concatenate([low + width * rule[0] for low, width, rule in zip(edges, np.diff(edges), rules, strict=False)])
    nodes = np.zeros((len(at), 1 + size))
    nodes[:, 0] = np.concatenate([width * rule[1] for width, rule in zip(np.diff(edges), rules, strict=True)])
    nodes[:, 1] = 1.0
    nodes[:, 2 : order + 3] = legendre.integrals(np.minimum(at, 1.0), order + 1)
    ends = np.searchsorted(at, fractions)
    integrals = np.vstack([np.zeros(size), np.cumsum(nodes[:, :1] * nodes[:, 1:], axis=0)])
    sizes = Sizes.table(1, vector=np.zeros(size), matrix=np.zeros((size, size)))
    return Plan(sizes, nodes, ends, np.column_stack([fractions, integrals[ends]]))
