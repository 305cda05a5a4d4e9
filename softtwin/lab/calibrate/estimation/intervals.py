"""The 95 % interval of each fitted parameter, and whether the data determine it.

Four causes of error add up:

- The scatter of the data. It is the larger of two estimates: the errors' spectrum propagated through the linearised
  fit, and the spread of refits that each leave out one stretch or run.
- Physics that the twin lacks. The fit absorbs some of it into the parameters, so they are uncertain in proportion to
  the pattern that is left in the errors.
- The parameters that are held at assumed values, each as uncertain as its prior, unless the data bound it.
- The replay's own approximations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from scipy import stats

from softtwin.checks import Array
from softtwin.lab.calibrate.estimation.fitting import Fit, Linearized, Unknown, hessian_of, smoothed
from softtwin.lab.calibrate.estimation.selection import ABSORBED, REPLAY_ERROR

_DETERMINED = 0.05
"""A parameter counts as determined if the half-width of its 95 % interval is below this fraction of its size."""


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


def estimates_of(
    fit: Fit, held: Sequence[Unknown], bias: float, omitted: Sequence[Unknown] = (), described: bool = False
) -> dict[str, Estimate]:
    """Return each of the fit's unknowns, and each `held` parameter, with its 95 % interval.

    Args:
        bias: the standard error that the replay's approximations add, as a fraction of each parameter's size.
        omitted: terms that the fit has left out. The intervals allow for a fit that includes them.
        described: whether the robot's size and mounting are known. Only then may the data narrow a held parameter.
    """
    if not (unknowns := [*fit.priors, *(replace(each, center=None) for each in held)]):
        return {}
    whole = Fit(fit.twin, [*unknowns, *omitted], fit.data, fit.step)
    linear, order = whole.linearized(), np.arange(len(whole.unknowns))
    is_held = (order >= len(fit.unknowns)) & (order < len(unknowns))
    variance, influences = np.ones(len(order)), np.zeros((len(order), len(held)))
    variance[~is_held], influences[~is_held] = _variances(fit, linear, ~is_held, bool(omitted))

    values, spread = whole.values(linear.x), np.array([each.spread for each in whole.unknowns])
    sizes = np.array(
        [max(abs(value) * each.relative, each.size) for value, each in zip(values, whole.unknowns, strict=True)]
    )
    unit = np.where([each.log for each in whole.unknowns], 1.0, np.maximum(sizes, 1e-300)) / spread
    systematic = np.array([each.systematic_error for each in whole.unknowns]) / spread
    if described and held:
        # What mostly follows a held parameter, as the sensor's zero follows the rest shape, keeps all its uncertainty.
        slight = 2 * abs(influences) < 4 * _DETERMINED * unit[:, None]
        influences *= np.where(slight, _deviations(linear)[is_held], 1.0)
    variance += (influences**2).sum(axis=1)
    margin = 2.0 * np.sqrt(np.minimum(variance, 4.0) + (bias * unit) ** 2 + systematic**2)
    ends = np.sort([whole.values(np.clip(linear.x + k * margin, linear.low, linear.high)) for k in (-1, 1)], axis=0)
    # A bound that stops the fit sets the value, and the data do not. A term that is absent is an exception.
    bounded = ((linear.x <= linear.low + 1e-9) | (linear.x >= linear.high - 1e-9)) & (values != 0)
    determined = (margin < _DETERMINED * unit) & ~is_held & ~bounded
    strong = (2 * abs(influences) > 0.6 * _DETERMINED * unit[:, None]) & ~determined[:, None]
    causes = [tuple(each.name for each in compress(held, row)) for row in strong]
    columns = (column.tolist() for column in (values, *ends, determined, sizes, is_held))
    return {each.name: Estimate(*row) for each, *row in zip(unknowns, *columns, causes, strict=False)}


def _variances(fit: Fit, linear: Linearized, free: Any, refit: bool) -> tuple[Array, Array]:
    """The variance of each free parameter, and how far it moves for one standard deviation of each held one.

    With `refit`, the move to the optimum of all the free parameters counts as an error too.
    """
    jacobian = linear.jacobian[:, free]
    inverse: Any = np.linalg.inv(hessian_of(jacobian))
    influences = inverse @ (jacobian.T @ linear.jacobian[:, ~free])
    scatter = np.maximum(_spectral(linear, jacobian, inverse), _between_parts(linear, fit.data.stretches, free))
    excused = (REPLAY_ERROR * fit.motion / fit.error) ** 2 * (linear.residuals @ linear.residuals)
    lacking = max(linear.pattern - float(excused), 0.0)
    absorbed = ABSORBED**2 * lacking * np.diag(inverse - inverse @ inverse)
    variance = (inverse**2).sum(axis=1) + scatter + absorbed
    if refit:
        moves = (free & (linear.x > linear.low) & (linear.x < linear.high))[free]
        own = jacobian[:, moves]
        gradient = own.T @ linear.residuals + linear.x[free][moves]
        variance[moves] += np.linalg.solve(hessian_of(own), gradient) ** 2
    return variance, influences


def _deviations(linear: Linearized) -> Array:
    """How far each parameter could be from its value if all were free, in deviations of its prior, and at most one."""
    jacobian, residuals = (
        each / np.sqrt(1 + ABSORBED**2 * linear.pattern) for each in (linear.jacobian, linear.residuals)
    )
    inverse = np.linalg.inv(hessian_of(jacobian))
    return np.asarray(np.sqrt(np.diag(inverse) + (inverse @ jacobian.T @ residuals) ** 2).clip(max=1.0))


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


def _between_parts(linear: Linearized, stretches: Any, free: Any) -> Array:
    """The variance of each free parameter from refits that each leave out one stretch or run.

    A refit without the only stretch that shows a parameter says little, so each move is scaled by the root of the
    share of the information that the refit keeps. This is Bell and McCaffrey's cluster-robust estimate. It is widened
    so that two deviations give Student's interval.
    """
    parts, jacobian = stretches[linear.samples], linear.jacobian[:, free]
    if (count := len(np.unique(parts))) < 3:
        return np.zeros(jacobian.shape[1])
    curvatures, directions = np.linalg.eigh(jacobian.T @ jacobian)
    root = directions / np.sqrt(np.maximum(curvatures, 0.0) + 1)
    moves = []
    for own in (parts == each for each in np.unique(parts)):
        whitened = jacobian[own] @ root
        shares, axes = np.linalg.eigh(whitened.T @ whitened)
        moves.append(
            root @ axes @ (axes.T @ (whitened.T @ linear.residuals[own]) / np.sqrt(np.maximum(1 - shares, 1e-3)))
        )
    return np.asarray(np.square(moves).sum(axis=0) * (stats.t.ppf(0.975, count - 1) / 2) ** 2)
