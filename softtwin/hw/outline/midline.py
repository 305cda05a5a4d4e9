"""Fitting a smooth curve between the body's edges.

The tip's angle is the slope at the very end of a noisy curve, where a polynomial is at its worst, and many actuators
end in a stiff cap that no polynomial follows. So several models are fitted at once: polynomial curvatures of more or
less freedom, each followed by a straight end of some length. Each is a linear regression with a Gaussian prior, and the
result is their mean, weighted by their marginal likelihoods. Unlike a choice between them, it does not jump.
"""

import math

import numpy as np

from softtwin.checks import Array
from softtwin.hw.outline.edges import SIDES, Edges, find_edges, find_tip
from softtwin.hw.outline.ribbon import FRACTIONS, STATIONS, Raster, Ribbon
from softtwin.hw.outline.scene import View
from softtwin.physics.curves import legendre

_MODES = 6
_CAPS = np.linspace(0, 0.3, 9)
"""The lengths of the straight end, as shares of the body's."""
_FREEDOMS = np.array([0.02, 0.15, 0.6])
"""The prior's spread of the first mode that is not an arc, for each radian of bend. Each further mode has half."""
_SPREADS = np.tile(_FREEDOMS, len(_CAPS))[:, None] * 0.5 ** np.arange(_MODES - 1)
_BASES = np.repeat(legendre.integrals(np.minimum(FRACTIONS / (1 - _CAPS[:, None]), 1), _MODES), len(_FREEDOMS), axis=0)
_BASES = np.concatenate([np.zeros_like(_BASES[..., :1]), np.ones_like(_BASES[..., :1]), _BASES], axis=-1)
"""The angle at each station, for each model and unknown: the base's offset, its angle, and the modes."""
_LOG_PRIORS = np.repeat(np.where(_CAPS == 0, math.log(len(_CAPS)), 0), len(_FREEDOMS))
_TRAPEZOID = (np.tri(STATIONS) - 0.5 * np.eye(STATIONS) - 0.5 * (np.arange(STATIONS) == 0)) / (STATIONS - 1)
_CORRELATED = 3.0
"""The number of neighbouring stations whose errors count as one."""
_LEAST_NOISE = 0.04
"""The least error of an edge, in pixels."""


def trace(evidence: Raster, view: View, curve: Ribbon, rest: Ribbon, clamped: bool = True) -> tuple[Ribbon, Edges, Array]:
    """Move a rough curve to the middle of the body, and its end to the tip.

    Returns:
        The curve, the edges on both sides of it, and each edge's distance from where the curve expects it.
    """
    for sharp in (None, None, view):
        curve, _ = _fit(curve, find_edges(evidence, curve, sharp), rest, clamped)
        curve = curve.with_length(max(find_tip(evidence, curve, sharp), 0.1 * rest.length))
    edges = find_edges(evidence, curve, view)
    return curve, edges, _centres(curve, edges)[0]


def _centres(curve: Ribbon, edges: Edges) -> tuple[Array, Array]:
    """Return the offset of the body's middle according to each edge, and the doubt in each side from ballooning.

    A body balloons on the outside of its bend. The curve then keeps its distance from the inner edge, along which
    the layer that does not stretch runs.
    """
    excess, both = edges.offsets - curve.half_widths, edges.seen.all(axis=0)
    growth = _median(excess.sum(axis=0)[both]) if both.any() else 0.0
    swollen = min(max(growth / (0.4 * curve.half_widths.mean()) - 0.5, 0), 1)
    lean = -SIDES * swollen * math.tanh(3 * (curve.angles[-1] - curve.angles[0]))
    return SIDES * (excess - growth * (1 + lean) / 2), np.maximum(lean, 0) * growth


def _fit(curve: Ribbon, edges: Edges, rest: Ribbon, clamped: bool) -> tuple[Ribbon, Array]:
    """Take one Gauss-Newton step towards the edges, with outliers weighted down."""
    centres, doubt = _centres(curve, edges)
    tangents, arcs = curve.tangents, FRACTIONS * curve.length
    usable = edges.seen & (arcs > 1.5) & (arcs < curve.length - 1.5 - 0.3 * curve.half_widths[-1])
    # How turning the tangent at one station moves each later station along its normal.
    levers = curve.length * _TRAPEZOID * np.outer(tangents, tangents.conj()).real
    designs = levers @ _BASES
    designs[..., 0] = (tangents * tangents[0].conj()).real
    start = rest.angles[0]
    targets = centres + levers @ (curve.angles - start) + designs[0, :, 0] * ((curve.base - rest.base) / tangents[0]).imag

    spreads = np.empty((len(designs), _MODES + 2))
    spreads[:, :3] = (0.002 * rest.length, 0.02, 10) if clamped else (rest.length, 10, 10)
    spreads[:, 3:] = _SPREADS * (0.3 + np.ptp(curve.angles))
    designs *= spreads[:, None]
    transposed, errors, diagonal = designs.transpose(0, 2, 1), centres, np.eye(_MODES + 2)
    for _ in range(2):
        noise = np.array([[1.5 * _median(abs(e[u])) if u.any() else 1e3] for e, u in zip(errors, usable, strict=True)])
        variance = noise**2 + doubt**2 + _LEAST_NOISE**2
        weights = usable / (_CORRELATED * variance * (1 + errors**2 / (9 * variance)) ** 2)
        normal = (transposed * weights.sum(axis=0)) @ designs + diagonal
        projected = transposed @ (weights * targets).sum(axis=0)
        solutions = np.linalg.solve(normal, projected[..., None])
        scores = _LOG_PRIORS + 0.5 * ((projected * solutions[..., 0]).sum(axis=1) - np.linalg.slogdet(normal)[1])
        shares = np.exp(scores - scores.max())
        shares /= shares.sum()
        errors = targets - shares @ (designs @ solutions)[..., 0]
    solutions *= spreads[..., None]
    base = rest.base + 1j * tangents[0] * (shares @ solutions[:, 0, 0])
    return curve._replace(base=complex(base), angles=start + shares @ (_BASES @ solutions)[..., 0]), errors


def _median(values: Array) -> float:
    """Return the upper median, in a tenth of NumPy's time."""
    return float(np.sort(values)[len(values) // 2])
