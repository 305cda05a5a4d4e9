"""Legendre polynomials over a body of unit length, and the Gauss nodes that a beam is solved at."""

import functools
from typing import Any

import numpy as np
from numpy.polynomial import Legendre, Polynomial, legendre
from numpy.typing import NDArray

from softtwin.checks import Array


def gauss(count: int) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def values(fraction: Array, count: int) -> Array:
    """The first `count` polynomials at `fraction` in [0, 1]; shape fraction.shape + (count,)."""
    table: Any = legendre.legvander(2 * fraction - 1, count - 1)
    return table.reshape(*np.shape(fraction), count)


def integrals(fraction: Array, count: int) -> Array:
    """Their integrals from 0 to `fraction`."""
    return values(fraction, count + 1) @ _integration(count)


def magnus(starts: Array, stops: Array, count: int) -> tuple[Array, Array]:
    """The polynomials' integrals over short stretches, and their first moments about the middle, over the width.

    With a and b these two for a curvature, a frame turns across the stretch by a + a × b, to fourth order.
    """
    middle, width = (starts + stops) / 2, stops - starts
    rise = values(middle + width / 12**0.5, count) - values(middle - width / 12**0.5, count)
    return integrals(stops, count) - integrals(starts, count), width[:, None] * rise / 48**0.5


@functools.cache
def to_powers(count: int) -> Array:
    """Row k holds polynomial k as a power series."""
    return _rows([Legendre.basis(k, domain=(0, 1)).convert(kind=Polynomial) for k in range(count)])


@functools.cache
def from_powers(count: int) -> Array:
    """Row k holds the k-th power as a Legendre series."""
    return _rows([Polynomial.basis(k).convert(kind=Legendre, domain=(0, 1)) for k in range(count)])


@functools.cache
def grid(count: int) -> NDArray[Any]:
    """The constants of a unit beam whose unknowns φ are its angles at `count` Gauss nodes, less the base's.

    They come as one record, so that their sizes are part of its type and kernels unroll their loops.

    - `nodes`, `weights`: the quadrature.
    - `slope` φ is dφ/ds at the nodes, `modes` φ is its Legendre series, and `tip` · φ is φ at the tip.
    - φ · `stiffness` φ = ∫ (dφ/ds)² ds.
    - v · `inertia` v = ∫ (∫₀ˢ v)² ds.
    """
    nodes, weights = gauss(count)
    modes = np.linalg.inv(integrals(nodes, count))
    slope = values(nodes, count) @ modes
    fine_nodes, fine_weights = gauss(count + 1)
    swing = integrals(fine_nodes, count) @ np.linalg.inv(values(nodes, count))
    fields = {
        "nodes": nodes,
        "weights": weights,
        "slope": slope,
        "modes": modes,
        "tip": modes[0],
        "stiffness": slope.T * weights @ slope,
        "inertia": swing.T * fine_weights @ swing,
    }
    kind = np.dtype([(name, float, field.shape) for name, field in fields.items()], align=True)
    return np.array([tuple(fields.values())], kind)


@functools.cache
def _integration(count: int) -> Array:
    return np.asarray(legendre.legint(np.eye(count), lbnd=-1, scl=0.5), float)


def _rows(series: list[Any]) -> Array:
    return np.array([np.pad(each.coef, (0, len(series) - len(each.coef))) for each in series])
