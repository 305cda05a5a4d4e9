"""Fitting some of a twin's parameters by robust least squares, with weak priors and confidence intervals.

A model's errors on real data are autocorrelated, so a thousand samples may carry the information of twenty
independent ones. The errors' power spectrum therefore sets both the weight of the data against the priors, and the
width of the intervals.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, optimize

from softtwin.checks import Array
from softtwin.data.trials import Trial
from softtwin.errors import SolverError
from softtwin.lab.calibrate.parameter_paths import value_at, with_values

_OUTLIER = 2.5
"""The scale of the soft L1 loss, in standard deviations. Larger errors count linearly instead of quadratically."""
_DETERMINED = 0.05
"""A parameter counts as determined if the half-width of its 95 % interval is below this fraction of its size."""
_DIVERGENCE_PENALTY = 1e3
_FINE_STEP = 1e-5
_MAX_ROWS = 8000
"""The largest number of samples in the loss. A longer log is subsampled, but the twin still runs on all its inputs."""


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
class Estimate:
    """A fitted parameter with its 95 % interval, in SI."""

    value: float
    low: float
    high: float
    determined: bool
    size: float
    """The magnitude that the interval is compared with: the value's own, but at least the unknown's `size`."""


@dataclass
class Fit:
    """A least-squares fit of a twin to `measured`, which has shape (samples, outputs) and is NaN where missing."""

    twin: Any
    unknowns: Sequence[Unknown]
    predict: Callable[[Sequence[Any]], Array]
    """A function that simulates a batch of twins, and returns outputs of shape (samples, twins, outputs)."""
    measured: Array
    step: float = _FINE_STEP
    """The finite-difference step, as a fraction of each prior's spread.

    A coarse step uses central differences. The truncation error of forward ones would look like information about
    parameters that are identifiable only in combination.
    """
    _sigma: Array = field(init=False)

    def __post_init__(self) -> None:
        self._log = np.array([each.log for each in self.unknowns], bool)
        self._spread = np.array([each.spread for each in self.unknowns])
        start = np.array([value_at(self.twin, each.name) for each in self.unknowns], float)
        self._sign = np.where(self._log & (start < 0), -1.0, 1.0)
        centers = [
            value if each.center is None else each.center for each, value in zip(self.unknowns, start, strict=True)
        ]
        self._center = self._transformed(np.array(centers))
        ends = [self._normalized(np.array([getattr(each, end) for each in self.unknowns])) for end in ("low", "high")]
        self._low, self._high = np.minimum(*ends), np.maximum(*ends)
        margin = np.minimum(1e-3, 0.01 * (self._high - self._low))
        self._x = np.clip(self._normalized(start), self._low + margin, self._high - margin)
        self._known = np.isfinite(self.measured)
        self._used = np.flatnonzero(self._known.any(axis=0))
        self._update()

    @property
    def error(self) -> float:
        """The geometric mean of the outputs' robust RMS errors. A lower value means a higher likelihood."""
        return float(np.exp(np.log(self._sigma[self._used]).mean()))

    @property
    def priors(self) -> list[Unknown]:
        """The unknowns with their prior means filled in, so that a later fit can keep the same priors."""
        centers = self._values(np.zeros(len(self._x))).tolist()
        return [replace(each, center=center) for each, center in zip(self.unknowns, centers, strict=True)]

    def rms(self, columns: Any = slice(None)) -> float | None:
        """The RMS error over the given output columns, outliers included, or None if they were not measured."""
        errors = (self.predict([self.twin])[:, 0] - self.measured)[:, columns][self._known[:, columns]]
        if not np.isfinite(errors).all():
            raise SolverError("no twin could follow these data: check the units and the signs of the columns")
        return float(np.sqrt(np.mean(errors**2))) if errors.size else None

    def solve(self, rounds: int = 3, evaluations: int = 25) -> "Fit":
        """Improve the twin by iteratively reweighted least squares. Each round estimates the weights again."""
        for _ in range(rounds if self.unknowns else 0):
            before = self.error
            # Solve for the step from the current point, because SciPy sizes its first trust region by the start.
            result = optimize.least_squares(
                lambda move: self._residuals((self._x + move)[None])[:, 0],
                np.zeros(len(self._x)),
                lambda move: self._jacobian(self._x + move, central=self.step > _FINE_STEP),
                (self._low - self._x, self._high - self._x),
                ftol=1e-4,
                xtol=1e-7,
                max_nfev=evaluations,
            )
            self._x = np.clip(self._x + result.x, self._low + 1e-9, self._high - 1e-9)
            self._update()
            if self.error > 0.99 * before:
                break
        return self

    def estimates(self, bias: float = 0.0) -> dict[str, Estimate]:
        """Return each unknown with its 95 % interval, by propagating the errors' spectrum through the linearised fit.

        `bias` is the standard error that the approximations in `predict` add, as a fraction of each parameter's size.
        """
        if not self.unknowns:
            return {}
        jacobian = self._jacobian(self._x, central=True)[: -len(self._x)]
        inverse = np.linalg.inv(jacobian.T @ jacobian + np.eye(len(self._x)))
        residuals, variance = self._residuals(self._x[None])[:, 0], (inverse**2).sum(axis=1)
        edges = np.cumsum([0, *self._known.sum(axis=0)[self._used]])
        for part in map(slice, edges[:-1], edges[1:]):
            columns = np.fft.fft(jacobian[part], axis=0, norm="ortho")
            influence = columns @ inverse
            # The leverage is the fraction of the error at each frequency that the fit has absorbed.
            leverage = (influence * columns.conj()).real.sum(axis=1)
            power = abs(np.fft.fft(residuals[part], norm="ortho")) ** 2
            spectrum = _smoothed(power) / np.maximum(_smoothed(1 - leverage), 0.05)
            variance += spectrum @ abs(influence) ** 2
        values = self._values(self._x)
        sizes = np.maximum(
            abs(values) * [each.relative for each in self.unknowns], [each.size for each in self.unknowns]
        )
        unit = np.where(self._log, 1.0, np.maximum(sizes, 1e-300)) / self._spread
        systematic = np.array([each.systematic_error for each in self.unknowns]) / self._spread
        margin = 2.0 * np.sqrt(variance + (bias * unit) ** 2 + systematic**2)
        ends = np.sort([self._values(np.clip(self._x + k * margin, self._low, self._high)) for k in (-1, 1)], axis=0)
        fields = (column.tolist() for column in (values, *ends, margin < _DETERMINED * unit, sizes))
        return {each.name: Estimate(*row) for each, *row in zip(self.unknowns, *fields, strict=True)}

    def _transformed(self, values: Array) -> Array:
        return np.where(self._log, np.log(np.clip(values * self._sign, 1e-300, None)), values)

    def _normalized(self, values: Array) -> Array:
        """Normalise values to distances from the prior means, in prior standard deviations."""
        return np.asarray((self._transformed(values) - self._center) / self._spread)

    def _values(self, x: Array) -> Array:
        transformed = self._center + x * self._spread
        return np.where(self._log, self._sign * np.exp(transformed.clip(-300, 300)), transformed)

    def _twins(self, xs: Array) -> list[Any]:
        names = [each.name for each in self.unknowns]
        return [with_values(self.twin, dict(zip(names, row, strict=True))) for row in self._values(xs).tolist()]

    def _errors(self, xs: Array) -> Array:
        """The prediction errors, of shape (samples, twins, outputs). A twin that diverges gets a large finite error."""
        try:
            with np.errstate(all="ignore"):
                errors = self.predict(self._twins(xs)) - self.measured[:, None]
        except SolverError:
            errors = np.full((len(self.measured), len(xs), self.measured.shape[1]), np.nan)
        penalty = _DIVERGENCE_PENALTY * (1 + np.nanmax(abs(self.measured)))
        return np.nan_to_num(errors, copy=False, nan=penalty).clip(-penalty, penalty)

    def _update(self) -> None:
        """Rebuild the twin at the current point, and weight each output by its errors' size and autocorrelation."""
        (self.twin,) = self._twins(self._x[None])
        errors = self._errors(self._x[None])[:, 0]
        self._sigma, self._weight = np.ones((2, errors.shape[1]))
        for k in self._used:
            series = errors[self._known[:, k], k]
            limit = 3 * np.quantile(abs(series), 0.9)
            series = series.clip(-limit, limit)
            self._sigma[k] = max(math.sqrt(np.mean(series**2)), 1e-5 * np.nanmax(abs(self.measured[:, k])), 1e-9)
            power = abs(np.fft.fft(series / self._sigma[k], norm="ortho")) ** 2
            independent = len(series) / max(float(np.mean(_smoothed(power) ** 2)), 1.0)
            self._weight[k] = math.sqrt(min(max(independent, 50), len(series)) / len(series))

    def _residuals(self, xs: Array) -> Array:
        """The residuals, of shape (data + priors, twins). Their sum of squares is the soft L1 loss plus the priors."""
        errors = self._errors(xs) / self._sigma
        errors *= self._weight * np.sqrt(2 / (1 + np.sqrt(1 + (errors / _OUTLIER) ** 2)))
        return np.vstack([*(errors[self._known[:, k], :, k] for k in self._used), xs.T])

    def _jacobian(self, x: Array, central: bool) -> Array:
        """The Jacobian of the residuals by finite differences, simulated as one batch of twins."""
        up, down = (np.clip(x + k * self.step, self._low, self._high) - x for k in (1, -1))
        if central:
            above, below = np.hsplit(self._residuals(np.vstack([x + np.diag(up), x + np.diag(down)])), 2)
            return np.asarray((above - below) / (up - down))
        steps = np.where(up >= -0.5 * down, up, down)
        residuals = self._residuals(np.vstack([x, x + np.diag(steps)]))
        return np.asarray((residuals[:, 1:] - residuals[:, :1]) / steps)


def comparison(
    trials: Sequence[Trial], replay: Callable[[Trial, Any], Any], measured: str = "outputs"
) -> tuple[Callable[[Sequence[Any]], Array], Array]:
    """Return the `predict` and `measured` arguments of a `Fit`, for evenly spaced rows of the trials."""
    fraction = min(_MAX_ROWS / sum(map(len, trials)), 1.0)
    rows = [np.linspace(0, len(trial) - 1, math.ceil(fraction * len(trial))).round().astype(int) for trial in trials]
    replays = list(map(replay, trials, rows))
    values = np.vstack([getattr(trial, measured)[chosen] for trial, chosen in zip(trials, rows, strict=True)])
    return lambda twins: np.concatenate([each(twins) for each in replays]), values


def best_of(fits: Sequence[Fit]) -> Fit:
    """Run a few iterations from each start, then solve the best one to convergence."""
    tried = [fit.solve(2, 12) for fit in fits] if len(fits) > 1 else fits
    return min(tried, key=lambda fit: fit.error).solve()


def _smoothed(power: ArrayLike) -> Array:
    return np.asarray(ndimage.gaussian_filter1d(power, 6.0, mode="wrap"))
