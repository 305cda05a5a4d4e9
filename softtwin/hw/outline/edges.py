"""Finding the body's two edges and its tip, from a curve that runs inside it."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from softtwin.checks import Array, Mask
from softtwin.hw.outline.ribbon import FRACTIONS, STATIONS, Ribbon, sample
from softtwin.hw.outline.view import View
from softtwin.hw.tracking.pixels import Points, Raster

SIDES = np.array([[1.0], [-1.0]])
"""The sign of each edge's offset along the normal, which is i times the tangent."""
WIDEST = 4.5
"""The farthest that an edge is looked for, in half widths of the body at rest."""
_GAP = 1.5
"""The evidence against the body, summed over pixels, that ends a ray. Less is a glint or a fibre."""
_FADED = 0.25
"""The share of the body's evidence below which it has ended."""
_ACROSS = np.linspace(-0.75, 0.75, 7)
"""Where the rays that look for the tip start, in half widths."""
_NEAR = np.linspace(-2.25, 2.25, 10)
"""The offsets from a rough edge at which colours are compared, in pixels."""


class Edges(NamedTuple):
    """The edges on both sides of a curve, of shape (2, STATIONS)."""

    offsets: Array
    """The distance from the curve outwards, in pixels."""
    seen: Mask

    def points(self, curve: Ribbon) -> Points:
        """Return the edges' positions."""
        return curve.points + 1j * curve.tangents * SIDES * self.offsets


class Tip(NamedTuple):
    """The body's end face."""

    length: float
    """The arc length at which the body ends."""
    angle: float
    """The direction in which the face looks, in rad."""
    doubt: float
    """The standard deviation of that direction, which is large unless the face is flat."""


def find_edges(evidence: Raster, curve: Ribbon, view: View | None = None) -> Edges:
    """Find where the body ends on both sides of each station. With a `view`, refine that from its colours."""
    half_width, points = float(curve.half_widths.mean()), curve.points
    outwards = 1j * curve.tangents * SIDES
    reach = np.arange(round(WIDEST * half_width) + 2)
    rays = sample(evidence, (points[:, None] + outwards[..., None] * reach).reshape(2 * STATIONS, -1))
    # Bridge the grooves between a PneuNet's chambers, so that the edge is their envelope.
    span = np.ones((2 * round(0.6 * half_width * STATIONS / curve.length) + 1, 1), np.uint8)
    bridged = np.vstack([cv2.morphologyEx(side, cv2.MORPH_CLOSE, span) for side in np.split(rays, 2)])
    offsets = _ends(bridged).reshape(2, -1)
    seen = (offsets > 0) & (offsets < reach[-2])
    if view is not None:
        grooves = _ends(rays).reshape(2, -1) < offsets - 1.5
        shifts, clear = _sharpen(view, (points + outwards * offsets).ravel(), outwards.ravel())
        offsets = offsets + np.where(grooves, 0, shifts.reshape(2, -1))
        seen &= clear.reshape(2, -1) | grooves
    return Edges(offsets, seen)


def find_tip(evidence: Raster, curve: Ribbon, view: View | None = None) -> Tip:
    """Find the body's end face, near the end of `curve`. With a `view`, refine it from its colours."""
    half_width, tangent = float(curve.half_widths[-4]), curve.tangents[-1]
    back = min(curve.length / 10, 1.5 * half_width + 2)
    starts = curve.points[-1] + tangent * (-back + 1j * half_width * _ACROSS)
    rays = sample(evidence, starts[:, None] + tangent * np.arange(round(back + curve.length / 6) + 2))
    rays -= _FADED * max(float(rays[:, :2].max(axis=0).mean()), 0)
    # A groove ends some rays and not the body. So each ray ends at its last evidence before nearly all of them end.
    rays[:, math.ceil(_ends(np.sort(rays, axis=0)[-2:-1])[0]) + 1 :] = -1
    ends = _ends(np.maximum.accumulate(rays[:, ::-1], axis=1)[:, ::-1])
    if view is not None:
        ends += _sharpen(view, starts + tangent * ends, np.full(len(ends), tangent))[0]
    slope = ends @ _ACROSS / (_ACROSS @ _ACROSS)
    roughness = float((ends - slope * _ACROSS).std())
    length = curve.length - back + float(np.sort(ends)[2:-2].mean())
    return Tip(length, curve.angles[-1] - math.atan(slope / half_width), (0.05 + 2 * roughness) / half_width)


def cut_at_gap(evidence: Raster, curve: Ribbon, least: float) -> Ribbon:
    """End a curve where the evidence first fades after the arc length `least`: beyond lies something else."""
    across = 1j * np.outer(curve.tangents * curve.half_widths, np.linspace(-0.9, 0.9, 9))
    arcs = FRACTIONS * curve.length
    levels = np.sort(sample(evidence, curve.points[:, None] + across), axis=1)[:, -2]
    gaps = arcs[(arcs > least) & (levels < _FADED * max(float(levels[arcs <= least][-8:].mean()), 0))]
    return curve.with_length(gaps[0]) if len(gaps) else curve


def _ends(rays: Raster) -> Array:
    """Return the distance along each row at which its evidence turns against the body."""
    sums = rays.cumsum(axis=1)
    over = np.maximum.accumulate(np.maximum.accumulate(sums, axis=1) - sums > _GAP, axis=1)
    last = np.minimum(np.where(over, -np.inf, sums).argmax(axis=1), rays.shape[1] - 2)
    rows = np.arange(len(rays))
    inside, outside = rays[rows, last], rays[rows, last + 1]
    return np.where(inside > 0, last + inside / (inside - np.minimum(outside, 0) + 1e-6), 0.0)


def _sharpen(view: View, points: Points, outwards: Points) -> tuple[Array, Mask]:
    """Return how far outwards of each point the colour changes fastest, and whether it changes clearly."""
    colours = view.colours(points[:, None] + outwards[:, None] * _NEAR)
    slopes = colours[:, 2:] - colours[:, :-2]
    weights = np.einsum("ijk,ijk->ij", slopes, slopes)
    peaks = weights.max(axis=1, keepdims=True)
    weights = np.maximum(weights - 0.2 * peaks, 0)
    return weights @ _NEAR[1:-1] / (weights.sum(axis=1) + 1e-6), peaks[:, 0] > 0.02 * np.median(peaks)
