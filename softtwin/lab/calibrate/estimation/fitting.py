"""Fitting some of a twin's parameters by robust least squares, with weak priors.

A model's errors on real data are autocorrelated, so a thousand samples may carry the information of twenty
independent ones. The errors' power spectrum therefore sets the weight of the data against the priors.

Simulating several twins costs as little as simulating one. So each Levenberg-Marquardt iteration takes its Jacobian
from one batch of twins, and then tries steps of seven lengths in another.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from softtwin.checks import Array
from softtwin.errors import SolverError
from softtwin.lab.calibrate.estimation.comparison import Comparison
from softtwin.lab.calibrate.parameter_paths import value_at, with_values

_OUTLIER = 2.5
"""The scale of the soft L1 loss, in standard deviations. Larger errors count linearly instead of quadratically."""
_DIVERGENCE_PENALTY = 1e3
_FINE_STEP = 1e-5
_LENGTHS = np.array([1.0, 0.6, 0.33, 0.15, 0.05, 0.01])
"""The lengths of the steps that are tried, as fractions of the trust region's radius."""
_CONVERGED = 0.02
"""The gain below which an iteration ends a fit. A move by one standard error changes the loss by one."""
_DAMPINGS = np.r_[0.0, np.geomspace(1e-2, 1e13, 120)]


@dataclass(frozen=True)
class Unknown:
    """A parameter to fit."""

    name: str
    """The parameter's path in the twin, such as "arm.material.creep" or "arm.rest_pose.0"."""
    spread: float
    """The standard deviation of the prior. If `log` is set, it applies to the value's logarithm."""
    low: float = -math.inf
    high: float = math.inf
    log: bool = False
    size: float = 0.0
    """The smallest magnitude that the interval is compared with, for values near zero."""
    relative: bool = True
    """Whether the interval is compared with the value. If not, as for a direction, it is compared with `size`."""
    center: float | None = None
    """The mean of the prior. The default is the starting value."""
    systematic_error: float = 0.0
    """A systematic standard error that no amount of data removes, in the same units as `spread`."""


@dataclass(frozen=True)
class Linearized:
    """A fit's weighted residuals and their Jacobian at one point, in units of the priors' standard deviations."""

    names: list[str]
    x: Array
    """The point, as distances from the prior means."""
    low: Array
    high: Array
    residuals: Array
    """The residuals of the data alone, one column of the measurements after another."""
    jacobian: Array
    samples: NDArray[np.intp]
    """The sample that each residual belongs to."""
    series: list[slice]
    """The residuals of each column of the measurements."""

    @property
    def pattern(self) -> float:
        """The part of the residuals' sum of squares that is not white noise, from the products of neighbours."""
        return max(sum(float(self.residuals[part][1:] @ self.residuals[part][:-1]) for part in self.series), 0.0)


@dataclass
class Fit:
    """A least-squares fit of a twin to measurements."""

    twin: Any
    unknowns: Sequence[Unknown]
    data: Comparison
    step: float = _FINE_STEP
    """The finite-difference step, as a fraction of each prior's spread.

    A coarse step uses central differences. The truncation error of forward ones would look like information about
    parameters that are identifiable only in combination.
    """
    errors: Array = field(init=False)
    """The twin's prediction errors, in the shape of the measurements."""

    def __post_init__(self) -> None:
        self._log = np.array([each.log for each in self.unknowns], bool)
        self._spread = np.array([each.spread for each in self.unknowns])
        start = np.array([value_at(self.twin, each.name) for each in self.unknowns], float)
        self._sign = np.where(self._log & (start < 0), -1.0, 1.0)
        centers = [
            value if each.center is None else each.center for each, value in zip(self.unknowns, start, strict=True)
        ]
        self._center = self._transformed(np.array(centers))
        self._bounds = [np.array([getattr(each, end) for each in self.unknowns]) for end in ("low", "high")]
        ends = [self.normalized(end) for end in self._bounds]
        self._low, self._high = np.minimum(*ends), np.maximum(*ends)
        self._known = np.isfinite(self.data.measured)
        self._used = np.flatnonzero(self._known.any(axis=0))
        self._radius = 1.0
        x = np.clip(self.normalized(start), self._low, self._high)
        self._move_to(x, self._errors(x[None])[:, 0])

    @property
    def error(self) -> float:
        """The geometric mean of the measurements' robust RMS errors. A lower value means a higher likelihood."""
        return float(np.exp(np.average(np.log(self._sigma), weights=self._known.sum(axis=0))))

    @property
    def motion(self) -> float:
        """The geometric mean of the measurements' standard deviations, which `error` is compared with."""
        centered = self.data.measured[:, self._used] - np.nanmean(self.data.measured[:, self._used], axis=0)
        sizes = [
            np.sqrt(np.nanmean(centered[:, self.data.groups[self._used] == k] ** 2))
            for k in self.data.groups[self._used]
        ]
        return float(np.exp(np.average(np.log(np.maximum(sizes, 1e-12)), weights=self._known.sum(axis=0)[self._used])))

    @property
    def priors(self) -> list[Unknown]:
        """The unknowns with their prior means filled in, so that a later fit can keep the same priors."""
        centers = self.values(np.zeros(len(self._x))).tolist()
        return [replace(each, center=center) for each, center in zip(self.unknowns, centers, strict=True)]

    def solve(self, iterations: int = 40, tolerance: float = 1e-3) -> "Fit":
        """Improve the twin until an iteration lowers the loss by less than the fraction `tolerance`.

        With a `tolerance` of zero, it goes on until the parameters move by a small part of their standard errors.
        """
        for _ in range(iterations if self.unknowns else 0):
            jacobian, residuals = self._jacobian(central=self.step > _FINE_STEP)
            for _ in range(2):
                xs, errors, losses = self._search(jacobian, residuals)
                if best := int(losses.argmin()):
                    break
                self._radius = 0.3 * np.linalg.norm(xs[len(_LENGTHS) + 1] - self._x)
            self._radius = float(np.clip(3 * np.linalg.norm(xs[best] - self._x), 0.02, 2.0))
            self._move_to(xs[best], errors[:, best])
            if losses[0] - losses[best] <= max(tolerance * losses[0], _CONVERGED):
                break
        return self

    def linearized(self, central: bool = True) -> Linearized:
        """The residuals and their Jacobian at the current point."""
        jacobian, residuals = self._jacobian(central)
        edges = np.cumsum([0, *self._known.sum(axis=0)[self._used]])
        samples = np.concatenate([np.flatnonzero(self._known[:, k]) for k in self._used])
        names, series = [each.name for each in self.unknowns], list(map(slice, edges[:-1], edges[1:]))
        return Linearized(names, self._x, self._low, self._high, residuals, jacobian, samples, series)

    def losses(self, xs: Array) -> Array:
        """The loss of the data alone at each of some points."""
        return np.asarray((self._weighted(self._errors(xs)) ** 2).sum(axis=0))

    def normalized(self, values: Array) -> Array:
        """Normalise values to distances from the prior means, in prior standard deviations."""
        return np.asarray((self._transformed(values) - self._center) / self._spread)

    def values(self, x: Array) -> Array:
        """The values in SI of normalised points."""
        transformed = self._center + x * self._spread
        values = np.where(self._log, self._sign * np.exp(transformed.clip(-300, 300)), transformed)
        return np.asarray(values.clip(*self._bounds))

    def twin_at(self, x: Array) -> Any:
        """The twin of a normalised point."""
        names = (each.name for each in self.unknowns)
        return with_values(self.twin, dict(zip(names, self.values(x).tolist(), strict=True)))

    def _transformed(self, values: Array) -> Array:
        return np.where(self._log, np.log(np.clip(values * self._sign, 1e-300, None)), values)

    def _search(self, jacobian: Array, residuals: Array) -> tuple[Array, Array, Array]:
        """Try damped steps of several lengths. Return the points, the current one first, and their errors and losses.

        A long step leaves a curved valley of the loss. So each is tried once more, with a correction for the part of
        its residuals that the Jacobian did not predict.
        """
        x, hessian = self._x, hessian_of(jacobian)
        gradient = jacobian.T @ residuals + x
        outward = np.select([x <= self._low, x >= self._high], [-1, 1])
        free = outward * gradient >= 0  # A parameter that presses on its bound stays there.
        for last in (False, False, True):
            curvatures, directions = np.linalg.eigh(hessian[np.ix_(free, free)])
            gains = 1 / (np.maximum(curvatures, 1.0) + _DAMPINGS[:, None])
            steps = np.zeros((len(_DAMPINGS), len(x)))
            steps[:, free] = -(gradient[free] @ directions * gains) @ directions.T
            if last or not (outward * steps[0] > 0).any():
                break
            free &= outward * steps[0] <= 0
        lengths = np.linalg.norm(steps, axis=1)
        chosen = abs(lengths - min(self._radius, lengths[0]) * _LENGTHS[:, None]).argmin(axis=1)
        xs = np.clip(x + np.vstack([0 * x, 1.8 * steps[chosen[0]], steps[chosen]]), self._low, self._high)
        errors = self._errors(xs)
        weighted = self._weighted(errors)
        losses = (weighted**2).sum(axis=0) + (xs**2).sum(axis=1)
        if losses.argmin() in (1, 2):
            return xs, errors, losses
        unexpected = jacobian.T @ (weighted[:, 2:] - weighted[:, :1] - jacobian @ (xs[2:] - x).T)
        bent = xs[2:].copy()
        bent[:, free] -= (unexpected[free].T @ directions * gains[chosen]) @ directions.T
        bent = bent.clip(self._low, self._high)
        more = self._errors(bent)
        losses = np.append(losses, (self._weighted(more) ** 2).sum(axis=0) + (bent**2).sum(axis=1))
        return np.vstack([xs, bent]), np.hstack([errors, more]), losses

    def _errors(self, xs: Array) -> Array:
        """The prediction errors, of shape (samples, twins, columns). A twin that diverges gets a large finite error."""
        measured = self.data.measured
        try:
            with np.errstate(all="ignore"):
                errors = self.data.predict([self.twin_at(x) for x in xs]) - measured[:, None]
        except SolverError:
            if len(xs) > 1:
                return np.hstack([self._errors(half) for half in np.array_split(xs, 2)])
            errors = np.full((len(measured), 1, measured.shape[1]), np.nan)
        penalty = _DIVERGENCE_PENALTY * (1 + np.nanmax(abs(measured)))
        return np.nan_to_num(errors, copy=False, nan=penalty).clip(-penalty, penalty)

    def _move_to(self, x: Array, errors: Array) -> None:
        """Rebuild the twin at a point, and weight each group of columns by its errors' size and autocorrelation."""
        self._x, self.twin, self.errors = x, self.twin_at(x), np.where(self._known, errors, np.nan)
        self._sigma, self._weight = np.ones((2, errors.shape[1]))
        for group in np.unique(self.data.groups[self._used]):
            columns = self._used[self.data.groups[self._used] == group]
            every = [errors[self._known[:, k], k] for k in columns]
            every = [series.clip(*np.quantile(abs(series), 0.9) * np.array([-3, 3])) for series in every]
            least = 1e-5 * np.nanmax(abs(self.data.measured[:, columns]))
            self._sigma[columns] = max(math.sqrt(np.mean(np.concatenate(every) ** 2)), least, 1e-9)
            series = max(every, key=lambda each: np.mean(each**2))
            power = abs(np.fft.fft(series / max(math.sqrt(np.mean(series**2)), least, 1e-9), norm="ortho")) ** 2
            independent = len(series) / max(float(np.mean(smoothed(power) ** 2)), 1.0)
            self._weight[columns] = math.sqrt(min(max(independent, 50), len(series)) / len(series))

    def _weighted(self, errors: Array) -> Array:
        """The residuals of the data, of shape (data, twins). Their sum of squares is the soft L1 loss."""
        scaled, weights = self._scaled(errors)
        return np.asarray(weights * scaled * np.sqrt(2 / (1 + np.sqrt(1 + (scaled / _OUTLIER) ** 2))))

    def _scaled(self, errors: Array) -> tuple[Array, Array]:
        """The measured samples' errors in standard deviations, of shape (data, twins), and their weights."""
        scaled = np.vstack([errors[self._known[:, k], :, k] / self._sigma[k] for k in self._used])
        return scaled, np.repeat(self._weight[self._used], self._known.sum(axis=0)[self._used])[:, None]

    def _jacobian(self, central: bool) -> tuple[Array, Array]:
        """The Jacobian of the data's residuals by finite differences from one batch of twins, and those residuals.

        The loss is differentiated exactly. It curves so sharply that differences through it would stall the fit.
        """
        x = self._x
        up, down = (np.clip(x + k * self.step, self._low, self._high) - x for k in (1, -1))
        steps = np.where(up >= -0.5 * down, up, down)
        moves = [np.diag(up), np.diag(down)] if central else [np.diag(steps)]
        errors = self._errors(x + np.vstack([0 * x, *moves]))
        scaled, weights = self._scaled(errors)
        if central:
            slopes = np.subtract(*np.hsplit(scaled[:, 1:], 2)) / (up - down)
        else:
            slopes = (scaled[:, 1:] - scaled[:, :1]) / steps
        root = np.hypot(1, scaled[:, :1] / _OUTLIER)
        return slopes * (weights * np.sqrt((1 + root) / 2) / root), self._weighted(errors[:, :1])[:, 0]


def best_of(fits: Sequence[Fit], margin: float = 1.0) -> Fit:
    """Iterate from each start, dropping those that fall behind, and return the best when it has converged.

    The starts are in order of preference: a later one wins only if it divides an earlier one's error by `margin`.
    """
    for iterations, behind in ((3, 4.0), (5, 1.6), (10, margin)):
        if len(fits) > 1:
            least = min(fit.solve(iterations, 4e-3).error for fit in fits)
            fits = [fit for fit in fits if fit.error <= max(behind, margin) * least]
    return fits[0].solve()


def hessian_of(jacobian: Array, jitter: float = 0.0) -> Array:
    """The Gauss-Newton Hessian JᵀJ + I of the data and the priors. The diagonal of JᵀJ grows by the share `jitter`."""
    product = jacobian.T @ jacobian
    return np.asarray(product + np.diag(1 + jitter * np.diag(product)))


def smoothed(power: ArrayLike) -> Array:
    """A power spectrum, averaged over neighbouring frequencies."""
    return np.asarray(ndimage.gaussian_filter1d(power, 6.0, mode="wrap"))
