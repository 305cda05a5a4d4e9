"""Choosing what a fit includes: further terms that help on data left out, and no parameter that the data leave open."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import linalg, optimize

from softtwin.checks import Array
from softtwin.lab.calibrate.estimation.fitting import Fit, Linearized, Unknown, hessian_of
from softtwin.lab.calibrate.parameter_paths import value_at, with_values

_WORTHWHILE = 0.93
DECISIVE = 0.25
"""The `worthwhile` of a term that model error can mimic, and that would spoil other predictions if it did."""
NEGLIGIBLE = 1e-3
"""An error of less than this fraction of the motion justifies no further term."""
REPLAY_ERROR = 4e-3
"""The error, as a fraction of the motion, that the replay's long steps alone can cause."""
ABSORBED = 0.25
"""The error that a fit is taken to absorb in each direction, as a fraction of the pattern that it leaves."""
_CLEARLY = 0.85
"""The fraction to which a term must bring an error that is already below `REPLAY_ERROR`."""
_OPEN = 0.25
"""The fraction of its prior's variance that a parameter keeps if the data leave it open."""
_TOLERATED = 1.03
"""The factor by which holding the open parameters may raise the error."""
_log = logging.getLogger("softtwin")


@dataclass(frozen=True)
class Extension:
    """A term that is fitted only if the data call for it."""

    name: str
    unknowns: Sequence[Unknown]
    """The parameters that set the term's size. At the twin's values, the term has no effect."""
    shapes: Sequence[Unknown] = ()
    """The term's time constants and widths, which matter only once it has a size."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """The starting values of the `shapes`."""
    worthwhile: float = _WORTHWHILE
    """The fraction of the loss to which the term must bring the fit in order to stay."""

    @property
    def parameters(self) -> list[Unknown]:
        """All the term's parameters: its `unknowns` and its `shapes`."""
        return [*self.unknowns, *self.shapes]


def extended(fit: Fit, extensions: Sequence[Extension]) -> Fit:
    """Add the extensions that lower the error, both on the fitted data and on stretches that are left out."""
    samples = np.isfinite(fit.data.measured).sum()
    for _ in range(2):
        fitted = {each.name for each in fit.unknowns}
        extensions = [each for each in extensions if each.unknowns and each.unknowns[0].name not in fitted]
        if not extensions or fit.error < NEGLIGIBLE * fit.motion:
            break
        linear, base = _with(fit, extensions, shapes=False).linearized(central=False), list(fitted)
        loss = _least_loss(linear, base)
        gains = [_least_loss(linear, base + _names(each.unknowns)) / loss for each in extensions]
        # The linearised fit underrates a term whose shape is still a guess, so a part of the gain earns it a try.
        chosen = [extensions[k] for k in np.argsort(gains) if gains[k] < extensions[k].worthwhile ** 0.4]
        while chosen and samples < 3 * (len(fit.unknowns) + sum(len(each.parameters) for each in chosen)):
            chosen.pop()
        if not chosen:
            break
        _log.info("Trying %s", ", ".join(each.name for each in chosen))
        better = _pruned(fit, _with(fit, chosen).solve(25, 3e-3), chosen)
        if better is fit or not _predicts_better(better, fit):
            break
        fit = better.solve()
    return fit


def _with(fit: Fit, extensions: Sequence[Extension], shapes: bool = True) -> Fit:
    values = {name: value for each in extensions for name, value in each.values.items()}
    more = [unknown for each in extensions for unknown in (each.parameters if shapes else each.unknowns)]
    return Fit(with_values(fit.twin, values), [*fit.priors, *more], fit.data, fit.step)


def _pruned(plain: Fit, full: Fit, extensions: Sequence[Extension]) -> Fit:
    """Take out of the `full` fit, one by one, each extension whose work the other terms can do."""
    kept = list(extensions)
    while kept:
        linear = full.linearized(central=False)
        neutral = full.normalized(np.array([value_at(plain.twin, name) for name in linear.names]))
        covariance, loss = _covariance(linear), linear.residuals @ linear.residuals
        sizes = [np.isin(linear.names, _names(each.unknowns)) for each in kept]
        needed = [(1 / each.worthwhile - 1) * loss for each in kept]
        rises = np.divide([_holding(covariance, own, neutral - linear.x)[1] for own in sizes], needed)
        if rises.min() > 1:
            return full
        weakest = int(np.argmin(rises))
        dropped, rest = kept.pop(weakest), _holding(covariance, sizes[weakest], neutral - linear.x)[0]
        names = _names(dropped.parameters)
        without = _held(full, linear, rest, {name: value_at(plain.twin, name) for name in names})
        # The linearised fit may have misjudged it.
        if without.solve(8, 3e-3).error ** 2 * dropped.worthwhile > full.error**2:
            return full
        full = without
    return plain


def _predicts_better(better: Fit, plain: Fit) -> bool:
    if better.error > (_CLEARLY if plain.error < REPLAY_ERROR * plain.motion else _WORTHWHILE**0.5) * plain.error:
        return False
    new, old = (fit.error * _optimism(fit) for fit in (better, plain))
    return new < old


def _optimism(fit: Fit) -> float:
    """The error on each fold when a refit leaves that fold out, over the error of the whole fit.

    Each refit is one Gauss-Newton step from the whole fit.
    """
    linear, errors = fit.linearized(central=False), []
    hessian, folds = _hessian(linear.jacobian), fit.data.folds[linear.samples]
    for fold in np.unique(folds):
        own, residuals = linear.jacobian[folds == fold], linear.residuals[folds == fold]
        errors.append(residuals + own @ np.linalg.solve(hessian - own.T @ own, own.T @ residuals))
    return float(np.linalg.norm(np.concatenate(errors)) / np.linalg.norm(linear.residuals))


def restricted(fit: Fit, start: Any) -> tuple[Fit, list[Unknown]]:
    """Hold the parameters that the data leave open at their values in `start`. Return the refit, and those held."""
    if not fit.unknowns:
        return fit, []
    linear = fit.linearized()
    wanted = np.array([value_at(start, name) if _has(start, name) else np.nan for name in linear.names])
    target = fit.normalized(wanted)
    possible = (abs(target) < 8) & (linear.low <= target) & (target <= linear.high)
    change = np.where(possible, target - linear.x, 0.0)
    covariance, held = _covariance(linear), np.zeros(len(linear.x), bool)
    limit, refused = _TOLERATED**2 * (linear.residuals @ linear.residuals) + 1.0, ~possible
    # Of the parameters in one open combination, the later in the list gives way.
    order = 1 + 0.5 * np.arange(len(held)) / len(held)
    stages = []
    inflation = 1 + ABSORBED**2 * linear.pattern
    while True:
        variances = np.zeros(len(held))
        variances[~held] = np.diag(np.linalg.inv(_hessian(linear.jacobian[:, ~held] / inflation**0.5)))
        if not (candidates := np.flatnonzero((variances > _OPEN) & ~refused)).size:
            break
        trials = held | (np.arange(len(held)) == candidates[:, None])
        points = [np.clip(linear.x + _holding(covariance, each, change)[0], linear.low, linear.high) for each in trials]
        # The data may bound a parameter from one side only, so each move is simulated.
        fits = fit.losses(np.array(points)) < 1.5 * limit
        refused[candidates[~fits]] = True
        if fits.any():
            stages.append(held := trials[np.argmax(fits * (variances * order)[candidates])])
    for held in stages[::-1][:: max(len(stages) // 2, 1)]:  # If holding them all costs too much, hold the first half.
        values = {name: float(value) for name, value, own in zip(linear.names, wanted, held, strict=True) if own}
        refit = _held(fit, linear, _holding(covariance, held, change)[0], values).solve(15)
        if refit.error <= _TOLERATED * fit.error + 0.1 * NEGLIGIBLE * fit.motion:
            return refit, [each for each in fit.unknowns if each.name in values]
    return fit, []


def _has(twin: Any, name: str) -> bool:
    try:
        return isinstance(value_at(twin, name), float)
    except (AttributeError, IndexError, TypeError):
        return False


def _held(fit: Fit, linear: Linearized, move: Array, values: dict[str, Any]) -> Fit:
    """The fit after a `move`, in which the parameters in `values` have those values and are no longer unknown."""
    twin = with_values(fit.twin_at(np.clip(linear.x + move, linear.low, linear.high)), values)
    return Fit(twin, [each for each in fit.priors if each.name not in values], fit.data, fit.step)


def _holding(covariance: Array, held: Any, change: Array) -> tuple[Array, float]:
    """The best move of all parameters when the `held` ones must change by `change`, and the rise of the loss."""
    pull = np.linalg.solve(covariance[np.ix_(held, held)], change[held])
    return covariance[:, held] @ pull, float(change[held] @ pull)


def _least_loss(linear: Linearized, names: Sequence[str]) -> float:
    """The least loss that the linearised fit reaches by moving these parameters within their bounds."""
    free = np.isin(linear.names, names)
    jacobian, x = linear.jacobian[:, free], linear.x[free]
    root = linalg.cholesky(_hessian(jacobian))
    target = -linalg.solve_triangular(root, jacobian.T @ linear.residuals + x, trans="T")
    move = optimize.lsq_linear(root, target, (linear.low[free] - x, linear.high[free] - x), "bvls").x if len(x) else x
    return float(
        np.sum((linear.residuals + jacobian @ move) ** 2) + np.sum((x + move) ** 2) + np.sum(linear.x[~free] ** 2)
    )


def _hessian(jacobian: Array) -> Array:
    return hessian_of(jacobian, jitter=1e-13)  # Otherwise, rounding could make it indefinite.


def _covariance(linear: Linearized) -> Array:
    return np.asarray(np.linalg.inv(_hessian(linear.jacobian)))


def _names(unknowns: Sequence[Unknown]) -> list[str]:
    return [each.name for each in unknowns]
