"""Fitting a spiral of known length to markers, or to its two ends (Mei et al., equation 5)."""

import copy
import functools
import math
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled import run_blocks
from softtwin.compiled.batch import Indices
from softtwin.errors import InvalidValueError, SolverError
from softtwin.physics.curves.spiral import Spiral
from softtwin.physics.curves.spiral_fit import plan as fit_plan
from softtwin.physics.curves.spiral_fit.mirror import second_curves
from softtwin.physics.curves.spiral_fit.plan import BASE_ANGLE, MAX_ORDER, MODES, ORIGIN, RESIDUAL, Plan
from softtwin.physics.curves.spiral_fit.solver import solve_fits

MAX_MARKERS = 100_000

_LEVER = 0.2
"""The error in a marker, in lengths, that by default weighs as much as an error of 1 rad in the tip's angle."""
_NOISE = 0.002
"""A marker's standard deviation as a fraction of the length, where none is given."""
_DENSITIES = (1, 4, 16)
_MIRROR_DENSITY = 3

_Curve = TypeVar("_Curve", bound=Spiral)


@dataclass
class _Fits:
    """A batch of fits as rows: the kernel's inputs and results. `given` and `weights` may have one row for all."""

    key: tuple[bytes, float | None, int]
    points: Array
    given: Array
    weights: Array
    noise: Any
    shape: tuple[int, ...]
    results: Array

    def part(self, rows: Indices | Mask, results: Array) -> "_Fits":
        """Return the fits of some rows, which write to `results`."""
        given, weights = (each[rows] if len(each) > 1 else each for each in (self.given, self.weights))
        return _Fits(self.key, self.points[rows], given, weights, None, (), results)

    def run(self, density: int, resume: bool) -> int:
        """Fill `results` from the kernel, on a quadrature of this density. Return the worst status."""
        rows, count, _ = self.points.shape
        length, _, plan = _setting(*self.key, density)
        work = checks.result((rows, fit_plan.PER_ROW + fit_plan.PER_MARKER * count))
        arguments = self.points, self.given, self.weights, length, fit_plan.TURNING * density, resume
        return run_blocks(solve_fits, rows, 2e-7 * count, *plan, *arguments, work, self.results)

    @functools.cached_property
    def both(self) -> Array:
        """The results of the first and the second curves, of shape (..., 2, columns)."""
        length, _, _ = _setting(*self.key, _MIRROR_DENSITY)

        def descend(rows: Indices, out: Array) -> Array:
            self.part(rows, out).run(_MIRROR_DENSITY, resume=True)
            return out

        second = second_curves(self.results, np.broadcast_to(self.noise / length, len(self.results)), descend)
        return np.stack([self.results, second], axis=1).reshape(*self.shape, 2, second.shape[1])


class FittedSpiral(Spiral):
    """The result of `fit_spiral`: a spiral with its residual, and any other curve that fits as well."""

    __slots__ = ("_fits", "_indices", "_residual")
    _fits: _Fits
    _indices: tuple[Any, ...]
    _residual: Any

    @property
    def residual(self) -> Array:
        """The root mean square distance in m from the curve to the markers that were fitted, of the batch shape."""
        return self._residual[()]

    @property
    def markers(self) -> Array:
        """The markers that were fitted, in m, of shape (..., M, 2). A hidden one is NaN."""
        points = self._indexed(self._fits.points.reshape(*self._fits.shape, -1, 2)).copy()
        points[..., 1:, :][~points[..., 1:, :].any(axis=-1) & (points.shape[-2] > 2)] = np.nan
        return points

    @property
    def ambiguous(self) -> Mask:
        """Whether another curve fits the markers as well, within their noise, so that this one may be wrong.

        It has the batch shape. The first use of this or of `other` searches the whole batch for such curves.
        """
        both = self._both()
        return np.asarray((both[..., 0, :] != both[..., 1, :]).any(axis=-1))[()]

    @property
    def other(self) -> Spiral:
        """A second curve that fits as well where the fit is `ambiguous`, and the fitted curve elsewhere."""
        return _curves(Spiral, self._both()[..., 1, :], self.length)

    def __getitem__(self, index: Any) -> "FittedSpiral":
        part: Any = super().__getitem__(index)
        part._residual, part._fits = np.asarray(self._residual[index]), self._fits
        part._indices = (*self._indices, copy.deepcopy(index))
        return part

    def _both(self) -> Array:
        return self._indexed(self._fits.both)

    def _indexed(self, whole: Array) -> Array:
        """Take this part of an array that has two axes after those of the original batch."""
        for index in self._indices:
            whole = whole[*np.index_exp[index], :, :]
        return whole


def _curves(kind: type[_Curve], results: Array, length: float) -> _Curve:
    return kind.from_modes(results[..., MODES:], length, results[..., BASE_ANGLE], results[..., ORIGIN : ORIGIN + 2])


def fit_spiral(
    points: ArrayLike,
    arc_lengths: ArrayLike,
    order: int = 2,
    base_angle: ArrayLike | None = None,
    tip_angle: ArrayLike | None = None,
    *,
    noise: ArrayLike | None = None,
    angle_noise: float | None = None,
    length: float | None = None,
) -> FittedSpiral:
    """Fit the spiral of this order that passes nearest to the markers, in the sense of weighted least squares.

    Two points with both angles is the G¹ Hermite problem at a fixed length. Where several curves fit equally, as
    the mirrored pair of order 2 does, the result is the smoother one: it is then `ambiguous`, and holds the `other`.
    One marker between the ends tells them apart.

    Args:
        points: in m, of shape (..., M, 2), base first. A hidden marker is NaN, or exactly (0, 0) where M > 2.
        arc_lengths: of the markers along the body, in m, of shape (M,), rising.
        order: N, the degree of the curvature, from 0 to 10.
        base_angle: in rad, of shape (...). It is met exactly. If left out or NaN, it is fitted.
        tip_angle: in rad, of shape (...), not wrapped: an arc of 370° ends at the base's angle plus 370°.
        noise: each marker's standard deviation in m, of shape (..., M). If left out, the curve starts exactly
            at the base marker and the others count alike; a noise of 0 for the base does the same.
        angle_noise: the standard deviation of `tip_angle` in rad. If left out, 5 rad × the noise over the length.
        length: of the body, in m; the last arc length if left out. A marker beyond it is on the tip's tangent.
    """
    points = checks.numbers("points", points.filled(np.nan) if type(points) is np.ma.MaskedArray else points)
    arcs = checks.numbers("arc_lengths", arc_lengths)
    if arcs.ndim != 1 or points.shape[-2:] != (len(arcs), 2):
        raise InvalidValueError(
            f"points must have shape (..., M, 2) and arc_lengths (M,), got {points.shape} and {arcs.shape}"
        )
    if type(order) is not int or not 0 <= order <= MAX_ORDER:
        order = checks.whole("order", order, 0, MAX_ORDER)
    key = arcs.tobytes(), None if length is None else checks.positive("length", length), order
    length, weights, _ = _setting(*key, 1)

    base, tip = math.nan if base_angle is None else base_angle, math.nan if tip_angle is None else tip_angle
    shape = points.shape[:-2]
    if isinstance(base, float | int) and isinstance(tip, float | int):
        given = np.array(((base, tip),), float)
    else:
        base, tip = checks.numbers("base_angle", base), checks.numbers("tip_angle", tip)
        shape = checks.common_shape(points=shape, base_angle=base.shape, tip_angle=tip.shape)
        points = np.broadcast_to(points, (*shape, len(arcs), 2))
        given = np.empty((*shape, 2))
        given[..., 0], given[..., 1] = base, tip
        given = given.reshape(-1, 2)
    typical: Any = _NOISE * length
    if noise is not None or angle_noise is not None:
        weights, typical = _weights(noise, angle_noise, (*shape, len(arcs)), length, arcs[0] == 0)
    points = points.reshape(-1, len(arcs), 2).copy()  # The result keeps them, and the kernel needs C order.

    fits = _Fits(key, points, given, weights, typical, shape, np.zeros((len(points), MODES + order + 1)))
    out = _solve(fits).reshape(*shape, MODES + order + 1)
    fit = _curves(FittedSpiral, out, length)
    fit._fits, fit._residual, fit._indices = fits, out[..., RESIDUAL], ()
    return fit


def _solve(fits: _Fits, level: int = 0) -> Array:
    """Fill in and return the results of `fits`. A curve that turns too far for the quadrature gets a finer one."""
    status, out = fits.run(_DENSITIES[level], resume=False), fits.results
    if status == fit_plan.FINE:
        return out
    failed = out[:, RESIDUAL] == -status
    if status == fit_plan.ROUGH and level + 1 < len(_DENSITIES):
        out[failed] = _solve(fits.part(failed, np.zeros_like(out[failed])), level + 1)
        return out
    row = int(failed.argmax())
    place = f" at index {[int(i) for i in np.unravel_index(row, fits.shape)]}" if fits.shape else ""
    if status == fit_plan.INFINITE:
        raise InvalidValueError(f"points and angles must be finite, or NaN where they are missing; got infinity{place}")
    if status == fit_plan.ROUGH:
        turning = fit_plan.TURNING * _DENSITIES[level]
        raise SolverError(f"the curve turns through more than {turning:g} rad: are the angles in rad?")
    points, count = fits.points[row], fits.points.shape[1]
    hidden = np.isnan(points).any(axis=1)
    hidden[1:] |= ~points[1:].any(axis=1) & (count > 2)
    missing = f"; markers {np.flatnonzero(hidden).tolist()} are missing" if hidden.any() else ""
    raise InvalidValueError(
        f"{count - hidden.sum()} of {count} markers are too few for a fit of order {fits.key[2]}{place}{missing}. "
        "Give more markers, a lower order, or two markers with base_angle and tip_angle"
    )


@functools.lru_cache(maxsize=32)
def _setting(arc_bytes: bytes, length: float | None, order: int, density: int) -> tuple[float, Array, Plan]:
    """Return the length, the default weights and the quadrature."""
    arcs = checks.finite("arc_lengths", np.frombuffer(arc_bytes), 0.0)
    checks.whole("the number of markers", len(arcs), 2, MAX_MARKERS)
    if (np.diff(arcs) <= 0).any():
        raise InvalidValueError(f"arc_lengths must rise from the base to the tip, got {arcs}")
    length = float(arcs[-1]) if length is None else length
    weights, _ = _weights(None, None, arcs.shape, length, arcs[0] == 0)
    return length, weights, fit_plan.make_plan(arcs / length, order, density)


def _weights(
    noise: ArrayLike | None, angle_noise: float | None, shape: tuple[int, ...], length: float, at_base: bool
) -> tuple[Array, Array]:
    """Return rows of weights, and the noise that a weight of 1 stands for in each row.

    A row holds the markers' weights, which are about 1, and then the tip angle's.
    """
    if noise is None:
        spread: Array = np.full(shape[-1], _NOISE * length)
        spread[0] *= not at_base
    else:
        spread = checks.finite("noise", noise, 0.0)
        spread = checks.shaped("noise", spread, shape if spread.ndim > 1 else shape[-1:])
        if not spread[..., int(at_base) :].all():
            raise InvalidValueError("noise must be above zero for every marker but one at the base")
    spread = spread.reshape(-1, shape[-1])
    typical = np.median(spread[:, 1:], axis=1, keepdims=True)
    lever = _LEVER if angle_noise is None else typical / length / checks.positive("angle_noise", angle_noise)
    with np.errstate(divide="ignore"):
        return np.hstack([typical / spread, np.broadcast_to(lever, typical.shape)]) ** 2, typical[:, 0]
