"""The 95 % interval of each fitted parameter, and whether the data determine it.

Four causes of error add up:

- The scatter of the data. It is the larger of two estimates: the errors' spectrum propagated through the linearised
  fit, and the jackknife of refits that each leave out one stretch or run.
- Physics that the twin lacks. The fit absorbs some of it into the parameters, so they are uncertain in proportion to
  the pattern that is left in the errors.
- The parameters that are held at assumed values, each as uncertain as its prior.
- The replay's own approximations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from softtwin.checks import Array
from softtwin.lab.calibrate.fitting import Fit, Linearized, Unknown, smoothed
from softtwin.lab.calibrate.selection import left_out

_DETERMINED = 0.05
"""A parameter counts as determined if the half-width of its 95 % interval is below this fraction of its size."""
_ABSORBED = 0.25
"""The error that the fit is taken to absorb in each direction, as a fraction of the pattern that it leaves."""


@dataclass(frozen=True)
class Estimate:
    """A fitted parameter with its 95 % interval, in SI."""

    value: float
    low: float
    high: float
    determined: bool
    size: float
    """The magnitude that the interval is compared with: the value's own, but at least the unknown's `size`."""
    held: bool = False
    """Whether it was held at the start's or an assumed value. Its interval is then that of the prior."""
    depends_on: tuple[str, ...] = ()
    """The held parameters that keep it from being determined."""


def estimates_of(fit: Fit, held: Sequence[Unknown], bias: float) -> dict[str, Estimate]:
    """Return each of the fit's unknowns, and each `held` parameter, with its 95 % interval.

    `bias` is the standard error that the replay's approximations add, as a fraction of each parameter's size.
    """
    if not (unknowns := [*fit.priors, *(replace(each, center=None) for each in held)]):
        return {}
    whole = Fit(fit.twin, unknowns, fit.data, fit.step)
    linear, free = whole.linearized(), np.arange(len(unknowns)) < len(fit.unknowns)
    jacobian = linear.jacobian[:, free]
    inverse = np.linalg.inv(jacobian.T @ jacobian + np.eye(free.sum()))
    variance, influences = np.ones(len(free)), np.zeros((len(free), len(held)))
    influences[free] = inverse @ (jacobian.T @ linear.jacobian[:, ~free])
    scatter = np.maximum(_spectral(linear, jacobian, inverse), _jackknife(linear, fit.data.stretches, free))
    absorbed = _ABSORBED**2 * _pattern(linear) * np.diag(inverse - inverse @ inverse)
    variance[free] = (inverse**2).sum(axis=1) + scatter + absorbed + (influences[free] ** 2).sum(axis=1)

    values, spread = whole.values(linear.x), np.array([each.spread for each in unknowns])
    sizes = np.maximum(abs(values) * [each.relative for each in unknowns], [each.size for each in unknowns])
    unit = np.where([each.log for each in unknowns], 1.0, np.maximum(sizes, 1e-300)) / spread
    systematic = np.array([each.systematic_error for each in unknowns]) / spread
    margin = 2.0 * np.sqrt(np.minimum(variance, 4.0) + (bias * unit) ** 2 + systematic**2)
    ends = np.sort([whole.values(np.clip(linear.x + k * margin, linear.low, linear.high)) for k in (-1, 1)], axis=0)
    # A bound that stops the fit sets the value, and the data do not.
    pressed = abs(linear.jacobian.T @ linear.residuals) * _DETERMINED * unit > 0.05 * (
        linear.residuals @ linear.residuals
    )
    bounded = ((linear.x <= linear.low + 1e-9) | (linear.x >= linear.high - 1e-9)) & pressed & (values != 0)
    determined = (margin < _DETERMINED * unit) & free & ~bounded
    causes = [
        tuple(each.name for each, size in zip(held, row, strict=True) if size)
        for row in 2 * abs(influences) > 0.6 * _DETERMINED * unit[:, None]
    ]
    fields = (column.tolist() for column in (values, *ends, determined, sizes, ~free))
    return {
        each.name: Estimate(*row, depends_on=() if row[3] else cause)
        for each, cause, *row in zip(unknowns, causes, *fields, strict=True)
    }


def _spectral(linear: Linearized, jacobian: Array, inverse: Array) -> Array:
    """The variance of each free parameter, from the power spectrum of the errors."""
    variance = np.zeros(len(inverse))
    for part in linear.series:
        columns = np.fft.fft(jacobian[part], axis=0, norm="ortho")
        influence = columns @ inverse
        # The leverage is the fraction of the error at each frequency that the fit has absorbed.
        leverage = (influence * columns.conj()).real.sum(axis=1)
        power = abs(np.fft.fft(linear.residuals[part], norm="ortho")) ** 2
        variance += smoothed(power) / np.maximum(smoothed(1 - leverage), 0.05) @ abs(influence) ** 2
    return variance


def _jackknife(linear: Linearized, stretches: Any, free: Array) -> Array:
    """The variance of each free parameter from refits, widened so that two deviations give Student's interval."""
    moves = left_out(linear, stretches, free)[1]
    if (count := len(moves)) < 3:
        return np.zeros(moves.shape[1])
    return np.asarray((count - 1) * moves.var(axis=0) * (stats.t.ppf(0.975, count - 1) / 2) ** 2)


def _pattern(linear: Linearized) -> float:
    """The part of the residuals' sum of squares that is not white noise, from the products of neighbours."""
    return max(sum(float(linear.residuals[part][1:] @ linear.residuals[part][:-1]) for part in linear.series), 0.0)
