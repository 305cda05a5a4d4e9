"""Legendre polynomials over a body of unit length, and the Gauss nodes that a beam is solved at."""

import functools
from typing import Any

import numpy as np
from numpy.polynomial import Legendre, Polynomial, legendre

from softtwin.checks import Array
from softtwin.compiled import Constants, Table


def gauss(count: int) -> tuple[Array, Array]:
    """Return the Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def values(fraction: Array, count: int) -> Array:
    """Return the first `count` polynomials at `fraction` in [0, 1], of shape fraction.shape + (count,)."""
    table: Any = legendre.legvander(2 * fraction - 1, count - 1)
    return table.reshape(*np.shape(fraction), count)


def integrals(fraction: Array, count: int) -> Array:
    """Return the integrals of the first `count` polynomials from 0 to `fraction`."""
    return values(fraction, count + 1) @ _integration(count)


def magnus(starts: Array, stops: Array, count: int) -> tuple[Array, Array]:
    """Return the polynomials' integrals over short intervals, and their first moments about the middle, per width.

    With a and b these two for a curvature, a frame turns across the interval by a + a × b, to fourth order.
    """
    middle, width = (starts + stops) / 2, stops - starts
    rise = values(middle + width / 12**0.5, count) - values(middle - width / 12**0.5, count)
    return integrals(stops, count) - integrals(starts, count), width[:, None] * rise / 48**0.5


@functools.cache
def to_powers(count: int) -> Array:
    """Return the matrix whose row k holds Legendre polynomial k as a power series."""
    return _rows([Legendre.basis(k, domain=(0, 1)).convert(kind=Polynomial) for k in range(count)])


@functools.cache
def from_powers(count: int) -> Array:
    """Return the matrix whose row k holds the k-th power as a Legendre series."""
    return _rows([Polynomial.basis(k).convert(kind=Legendre, domain=(0, 1)) for k in range(count)])


@functools.cache
def to_series(count: int) -> Array:
    """Return the matrix that takes a function's values at `count` Gauss nodes to its Legendre series."""
    return np.asarray(np.linalg.inv(values(gauss(count)[0], count)), float)


def transformed(matrix: Array, vectors: Array) -> Array:
    """Return `matrix` times each vector along the last axis of `vectors`.

    Unlike a matrix product, its rounding does not depend on the size of the batch.
    """
    return np.asarray((vectors[..., None, :] * matrix).sum(axis=-1))


class Grid(Constants):
    """The constants of a unit beam whose unknowns φ are its angles at Gauss nodes, minus the base's angle.

    - `nodes`, `weights`: the quadrature.
    - `slope` φ is dφ/ds at the nodes, `modes` φ is its Legendre series, and `tip` · φ is φ at the tip.
    - φ · `stiffness` φ = ∫ (dφ/ds)² ds.
    - v · `inertia` v = ∫ (∫₀ˢ v)² ds.
    """

    nodes = weights = tip = np.zeros(0)
    slope = modes = stiffness = inertia = np.zeros((0, 0))


@functools.cache
def grid(count: int) -> Table[Grid]:
    """Return the `Grid` of `count` nodes, as a table of one record."""
    nodes, weights = gauss(count)
    modes = np.linalg.inv(integrals(nodes, count))
    slope = values(nodes, count) @ modes
    fine_nodes, fine_weights = gauss(count + 1)
    swing = integrals(fine_nodes, count) @ to_series(count)
    stiffness, inertia = slope.T * weights @ slope, swing.T * fine_weights @ swing
    return Grid.table(
        1, nodes=nodes, weights=weights, tip=modes[0], slope=slope, modes=modes, stiffness=stiffness, inertia=inertia
    )


@functools.cache
def _integration(count: int) -> Array:
    return np.asarray(legendre.legint(np.eye(count), lbnd=-1, scl=0.5), float)


def _rows(series: list[Any]) -> Array:
    return np.array([np.pad(each.coef, (0, len(series) - len(each.coef))) for each in series])
