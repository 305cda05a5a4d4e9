"""Fitting a backbone to markers in space."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled.batch import Indices
from softtwin.errors import InvalidValueError
from softtwin.physics.curves.backbone import MAX_SEGMENTS, Backbone
from softtwin.physics.solvers.least_squares import minimise

MAX_ORDER, MAX_MARKERS = 6, 200

_MODE_PRIOR = np.array([3.0, 3.0, 0.3, 0.1])
"""The prior's standard deviations of a segment's bends and twist in rad, and of its extension.

Those of mode k are smaller by a factor of (k + 1)².
"""
_OFFSET_PRIOR = np.array([0.1, 0.1, 0.01])
"""The prior's standard deviations of a marker's offset, as fractions of the length."""
_NOISE = 1e-3
"""A marker's default standard deviation, as a fraction of the length."""
_FIRST_NOISE = 0.03
"""The noise that a fit assumes in its first pass, as a fraction of the length."""
_FEWEST_POSES, _MOST_POSES = 5, 24
_FAR = 3.0
"""The distance from the base, in lengths, past which a point cannot be a marker of the curve."""


class BackboneFit(NamedTuple):
    """The result of `fit_backbone`."""

    shape: Backbone
    residual: Array
    """The RMS distance from its markers to the measured ones, in m, of the batch shape."""


class Markers:
    """Measured markers, checked, with their batch flattened to rows. See `fit_backbone`."""

    def __init__(self, points: ArrayLike, arc_lengths: ArrayLike, offsets: ArrayLike, length: float | None) -> None:
        points, self.arcs = checks.numbers("points", points), checks.finite("arc_lengths", arc_lengths, 0.0)
        if self.arcs.ndim != 1 or points.shape[-2:] != (len(self.arcs), 3):
            raise InvalidValueError(
                f"points must have shape (..., M, 3) and arc_lengths (M,), got {points.shape} and {self.arcs.shape}"
            )
        count = checks.whole("the number of markers", len(self.arcs), 1, MAX_MARKERS)
        self.length = checks.positive("the length", length or self.arcs.max())
        self.offsets = checks.shaped("offsets", checks.vectors("offsets", offsets, 3), (count, 3))
        self.shape, points = points.shape[:-2], points.reshape(-1, count, 3)
        self.seen = ~np.isnan(points).any(axis=-1) & points.any(axis=-1)
        self.points = np.where(self.seen[..., None], points, 0.0)
        if len(unseen := np.flatnonzero(~(self.seen & (self.arcs > 0)).any(axis=1))):
            raise InvalidValueError(f"pose {unseen[0]} of points has no visible marker beyond the base")
        if (farthest := abs(self.points).max(initial=0.0)) > _FAR * self.length:
            raise InvalidValueError(
                f"a marker is {farthest:.3g} m from the base of a curve of {self.length:.3g} m: points must be in "
                "metres, in the base's frame"
            )

    def residuals(self, curves: Backbone, rows: Indices, upto: float = math.inf, offsets: Array | None = None) -> Array:
        """Return the flattened vectors from some rows' markers to those of `curves` (rows, copies), in lengths."""
        offsets = self.offsets if offsets is None else offsets
        found = marker_points(curves, self.arcs, offsets) if offsets.any() else curves.position(self.arcs)
        counted = self.seen[rows, None, :, None] & (self.arcs <= upto)[:, None]
        errors = (found - self.points[rows, None]) * counted / self.length
        return errors.reshape(*curves.shape, 3 * len(self.arcs))

    def rms(self, curves: Backbone, rows: Indices) -> Array:
        """Return the RMS distance to the markers in m, for one curve in each row."""
        squares = np.square(self.residuals(curves[:, None], rows)).sum(axis=(1, 2))
        return np.asarray(self.length * np.sqrt(squares / self.seen[rows].sum(axis=1)))


def marker_points(shape: Backbone, arc_lengths: ArrayLike, offsets: ArrayLike) -> Array:
    """Return the positions of markers on a backbone, in m, of the batch shape + (M, 3)."""
    frames = shape.transform(arc_lengths)[..., :3, :]
    return np.asarray(frames[..., 3] + (frames[..., :3] * np.asarray(offsets)[..., None, :]).sum(axis=-1))


def fit_backbone(
    points: ArrayLike,
    arc_lengths: ArrayLike,
    order: int = 2,
    *,
    offsets: ArrayLike = (0.0, 0.0, 0.0),
    lengths: ArrayLike | None = None,
    connectors: ArrayLike = 0.0,
    noise: float | None = None,
) -> BackboneFit:
    """Fit a trunk's shape to markers. Where they leave it open, it stays smooth, untwisted and unstretched.

    Args:
        points: in m, in the base's frame, of shape (..., M, 3). A hidden marker is NaN, or exactly (0, 0, 0).
        arc_lengths: of the markers along the unstretched body, in m, of shape (M,).
        order: the degree of the strains in each segment, from 0 to 6. At 0 a segment is an arc or a helix.
        offsets: from the axis to each marker in its cross-section's frame, in m, of shape (M, 3). See `fit_offsets`.
        lengths, connectors: those of `Backbone`. The default is one segment that ends at the last marker.
        noise: a marker's standard deviation in m. The default is 0.1 % of the length.
    """
    fit = _Fit(points, arc_lengths, order, offsets, lengths, connectors, noise)
    curves, shape = fit.curves(fit.solve(fit.inflations)), fit.markers.shape
    residual = fit.markers.rms(curves, np.arange(len(curves))).reshape(shape)
    return BackboneFit(curves.with_modes(curves.modes.reshape(*shape, *curves.modes.shape[1:])), residual)


def fit_offsets(
    points: ArrayLike,
    arc_lengths: ArrayLike,
    order: int = 2,
    *,
    lengths: ArrayLike | None = None,
    connectors: ArrayLike = 0.0,
    noise: float | None = None,
) -> Array:
    """Find where the markers sit in their cross-sections, of shape (M, 3), from poses that differ widely.

    The shapes and the offsets are fitted together, on up to 24 of the poses.
    """
    fit = _Fit(points, arc_lengths, order, (0.0, 0.0, 0.0), lengths, connectors, noise)
    markers, size = fit.markers, len(fit.prior)
    if (poses := len(markers.points)) < _FEWEST_POSES:
        raise InvalidValueError(f"the offsets need points of at least {_FEWEST_POSES} poses, got {poses}")
    rows = np.unique(np.linspace(0, poses - 1, _MOST_POSES).astype(int))

    def residuals(unknowns: Array, _: Indices, inflation: float) -> Array:
        modes = unknowns[0, :, : len(rows) * size].reshape(-1, len(rows), size)
        offsets = unknowns[0, :, len(rows) * size :].reshape(len(modes), -1, 3)
        found = markers.residuals(fit.curves(modes.swapaxes(0, 1)), rows, offsets=markers.length * offsets)
        parts = found.swapaxes(0, 1), inflation * fit.prior * modes, inflation * fit.noise * offsets / _OFFSET_PRIOR
        return np.concatenate([each.reshape(1, len(modes), -1) for each in parts], axis=-1)

    # Markers that are taken to be on the axis, and exact, would make the curves coil.
    unknowns = np.append(fit.solve(fit.inflations[:1])[rows], np.zeros(3 * len(markers.arcs)))[None]
    for inflation in fit.inflations:
        unknowns, _ = minimise(partial(residuals, inflation=inflation), unknowns, tolerance=1e-3)
    return markers.length * unknowns[0, len(rows) * size :].reshape(-1, 3)


class _Fit:
    """A least-squares problem in flat modes, with the prior's residuals after the markers'.

    It is solved in passes. Each multiplies the noise by an `inflation`, which falls to 1.
    """

    def __init__(
        self, points: Any, arcs: Any, order: int, offsets: Any, lengths: Any, connectors: Any, noise: float | None
    ) -> None:
        count = checks.whole("order", order, 0, MAX_ORDER) + 1
        segments = checks.whole("the number of lengths", 1 if lengths is None else np.size(lengths), 1, MAX_SEGMENTS)
        blank = np.zeros((segments, count, 4))
        straight = None if lengths is None else Backbone(blank, lengths, connectors)
        self.markers = Markers(points, arcs, offsets, None if straight is None else straight.length)
        self._straight = Backbone(blank, self.markers.length) if straight is None else straight
        self.noise = _NOISE if noise is None else checks.positive("noise", noise) / self.markers.length
        first = max(_FIRST_NOISE / self.noise, 1.0)
        self.inflations = np.geomspace(first, 1.0, 1 + math.ceil(math.log(first, 6)))
        self.prior = (blank + self.noise * np.arange(1, count + 1)[:, None] ** 2 / _MODE_PRIOR).ravel()

    def curves(self, modes: Array) -> Backbone:
        return self._straight.with_modes(modes.reshape(*modes.shape[:-1], *self._straight.modes.shape))

    def solve(self, inflations: Array) -> Array:
        """Return the fitted modes. Markers are added from the base outwards, so that a curl is wound the right way."""
        modes = np.zeros((len(self.markers.points), len(self.prior)))
        for upto in np.unique(np.quantile(self.markers.arcs, [0.25, 0.5, 0.75, 1.0], method="lower")):
            modes, _ = minimise(partial(self._residuals, inflation=inflations[0], upto=upto), modes, tolerance=0.05)
        for inflation in inflations:
            tolerance = 1e-5 if inflation == inflations[-1] else 0.01
            modes, _ = minimise(partial(self._residuals, inflation=inflation), modes, tolerance=tolerance)
        return modes

    def _residuals(self, modes: Array, rows: Indices, inflation: float, upto: float = math.inf) -> Array:
        errors = self.markers.residuals(self.curves(modes), rows, upto)
        return np.concatenate([errors, inflation * self.prior * modes], axis=-1)
