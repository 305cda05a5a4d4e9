"""Fitting a smooth curve between the body's edges.

The tip's angle is the slope at the very end of a noisy curve, where a polynomial is at its worst, and many actuators
end in a stiff cap that no polynomial follows. So several models are fitted at once. In each, the curvature is a line
plus a cosine series of more or less freedom, followed by a straight end of some length. Each is a linear regression
with a Gaussian prior, and the result is their mean, weighted by their marginal likelihoods. Unlike a choice between
them, that does not jump from one frame to the next.
"""

import math

import numpy as np

from softtwin.checks import Array
from softtwin.hw.outline.edges import SIDES, Edges, Tip, cut_at_gap, find_edges, find_tip
from softtwin.hw.outline.ribbon import FRACTIONS, STATIONS, Ribbon
from softtwin.hw.outline.view import View
from softtwin.hw.tracking.pixels import Raster

_MODES = 8
_CAPS = 0, 0.07, 0.11, 0.15, 0.18, 0.21, 0.25, 0.3
"""The lengths of the straight end, as shares of the body's. No cap is taken to be as likely as all the others."""
_FREEDOMS = 0.02, 0.15, 0.9
"""The prior's spread of the curvature's slope, for each radian of bend. That of the k-th mode falls as k^−1.5."""
_SLIP, _PIVOT = 0.002, 0.02
"""How far the body may shift in its clamp, as a share of its length, and turn in it, in rad."""
_SQUARENESS = math.radians(2)
"""How far from square to the body a flat end face is taken to be."""
_CORRELATED = 3.0
"""The number of neighbouring stations whose errors count as one."""
_LEAST_NOISE = 0.07
"""The least error of an edge, in pixels."""


def _models() -> tuple[Array, Array, Array]:
    """Return each model's angles for its unknowns, the spreads of its modes after the first, and its log prior.

    The unknowns are the base's offset, its angle, and the modes. The angles have shape (models, stations, unknowns).
    """
    caps, freedoms = (grid.reshape(-1, 1) for grid in np.meshgrid(_CAPS, _FREEDOMS))
    u, waves = np.minimum(FRACTIONS / (1 - caps), 1)[..., None], np.pi * np.arange(2, _MODES)
    bases = np.concatenate([0 * u, 0 * u + 1, u, u * u - u, np.sin(waves * u) / waves], axis=-1)
    return bases, freedoms * np.arange(1, _MODES) ** -1.5, np.where(caps[:, 0] == 0, math.log(len(_CAPS)), 0)


_BASES, _SPREADS, _LOG_PRIORS = _models()
_TRAPEZOID = (np.tri(STATIONS) - 0.5 * np.eye(STATIONS) - 0.5 * (np.arange(STATIONS) == 0)) / (STATIONS - 1)


def trace(
    evidence: Raster, view: View, curve: Ribbon, rest: Ribbon, clamped: bool = True, square_tip: bool = False
) -> tuple[Ribbon, Edges]:
    """Move a rough curve to the middle of the body, and its end to the tip. Return it with its edges.

    Args:
        rest: the body in the setup.
        clamped: whether the curve starts where `rest` does, and in the same direction.
        square_tip: whether the end face is square to the body, so that it shows the tip's angle.
    """
    face = None
    for index in range(3):
        curve = cut_at_gap(evidence, curve, 0.9 * rest.length)
        curve = _fit(curve, find_edges(evidence, curve, view if index == 2 else None), face, rest, clamped)
        tip = find_tip(evidence, curve, view if index else None)
        curve, face = curve.with_length(max(tip.length, 0.1 * rest.length)), tip if index and square_tip else None
    return curve, find_edges(evidence, curve, view)


def middle_offsets(curve: Ribbon, edges: Edges) -> tuple[Array, Array]:
    """Return the offset of the body's middle according to each edge, and the doubt in each side from ballooning.

    A body balloons on the outside of its bend. The curve then keeps its distance from the inner edge, along which
    the layer that does not stretch runs.
    """
    excess, both = edges.offsets - curve.half_widths, edges.seen.all(axis=0)
    growth = _median(excess.sum(axis=0)[both]) if both.any() else 0.0
    swollen = min(max(growth / (0.4 * curve.half_widths.mean()) - 0.5, 0), 1)
    lean = -SIDES * swollen * math.tanh(3 * (curve.angles[-1] - curve.angles[0]))
    return SIDES * (excess - growth * (1 + lean) / 2), np.maximum(lean, 0) * growth


def _fit(curve: Ribbon, edges: Edges, face: Tip | None, rest: Ribbon, clamped: bool) -> Ribbon:
    """Take one Gauss-Newton step towards the edges, with outliers weighted down."""
    centres, doubt = middle_offsets(curve, edges)
    tangents, arcs = curve.tangents, FRACTIONS * curve.length
    usable = edges.seen & (arcs > 1.5) & (arcs < curve.length - 1.5 - 0.3 * curve.half_widths[-1])
    # How turning the tangent at one station moves each later station along its normal.
    levers = curve.length * _TRAPEZOID * np.outer(tangents, tangents.conj()).real
    designs = levers @ _BASES
    designs[..., 0] = (tangents * tangents[0].conj()).real
    start = rest.angles[0]
    offset = ((curve.base - rest.base) / tangents[0]).imag
    targets = centres + levers @ (curve.angles - start) + designs[0, :, 0] * offset

    spreads = np.empty((len(designs), _MODES + 2))
    spreads[:, :3] = (_SLIP * rest.length, _PIVOT, 10) if clamped else (rest.length, 10, 10)
    spreads[:, 3:] = _SPREADS * (0.3 + np.ptp(curve.angles)) / (1 + 3 * doubt.max() / curve.half_widths.mean())
    designs *= spreads[:, None]
    ends, face_weight, face_bend = _BASES[:, -1] * spreads, 0.0, 0.0
    if face:
        face_variance = _SQUARENESS**2 + face.doubt**2 + (doubt.max() / curve.half_widths[-1]) ** 2
        face_weight = 1 / (face_variance + (face.angle - curve.angles[-1]) ** 2 / 9)
        face_bend = face.angle - start
    transposed, errors, known = designs.transpose(0, 2, 1), centres, np.eye(_MODES + 2)
    known = known + face_weight * ends[:, None] * ends[..., None]
    for _ in range(2):
        noise = np.array([[1.5 * _median(abs(e[u])) if u.any() else 1e3] for e, u in zip(errors, usable, strict=True)])
        variance = noise**2 + doubt**2 + _LEAST_NOISE**2
        weights = usable / (_CORRELATED * variance * (1 + errors**2 / (9 * variance)) ** 2)
        normal = (transposed * weights.sum(axis=0)) @ designs + known
        projected = transposed @ (weights * targets).sum(axis=0) + face_weight * face_bend * ends
        solutions = np.linalg.solve(normal, projected[..., None])
        scores = _LOG_PRIORS + 0.5 * ((projected * solutions[..., 0]).sum(axis=1) - np.linalg.slogdet(normal)[1])
        shares = np.exp(scores - scores.max())
        shares /= shares.sum()
        errors = targets - shares @ (designs @ solutions)[..., 0]
    solutions *= spreads[..., None]
    base = rest.base + 1j * tangents[0] * (shares @ solutions[:, 0, 0])
    return curve._replace(base=complex(base), angles=start + shares @ (_BASES @ solutions)[..., 0])


def _median(values: Array) -> float:
    """Return the upper median, in a tenth of NumPy's time."""
    return float(np.sort(values)[len(values) // 2])
