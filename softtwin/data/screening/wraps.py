"""The check for angles that wrap: by a turn at ±180° or at 0° and 360°, or by half a turn, as a line's slope does."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from softtwin.checks import Array
from softtwin.data.trials import Trial

_SMOOTH = 1 / 8
"""A jump is plainly a wrap if it differs from the period by less than this share of it."""
_BETTER = 0.3
"""Otherwise unwrapping must cut the error of a linear fit to the inputs to this share."""
_MOST_ROWS = 5000
_log = logging.getLogger("softtwin")


def unwrapped(trials: Sequence[Trial], only_plain: bool = False, quiet: bool = False) -> list[Trial]:
    """Make each angle continuous within each trial, and put all the trials on the same turn.

    With `only_plain`, an angle is left as it is unless each of its jumps is very nearly one period. With `quiet`,
    nothing is logged.
    """
    result = list(trials)
    for column in trials[0].layout.outputs_in("rad"):
        seen = {k: rows for k, trial in enumerate(trials) if (rows := np.isfinite(trial.outputs[:, column])).any()}
        for period in (math.tau, math.pi):
            angles = {k: trials[k].outputs[rows, column] for k, rows in seen.items()}
            if not any(period / 2 < np.ptp(each) <= 1.001 * period for each in angles.values()):
                continue
            inputs = {k: _inputs(trials[k])[rows] for k, rows in seen.items()}
            found = {k: _continuous(angles[k], inputs[k], period, trials[k].time is not None, only_plain) for k in seen}
            if not (mended := {k: each for k, each in found.items() if each is not None}):
                continue
            longest = max(mended, key=lambda k: len(mended[k]))
            for k, angle in _on_one_turn(trials, angles | mended, inputs, longest, period).items():
                if not np.array_equal(angle, angles[k]):
                    outputs = result[k].outputs.copy()
                    outputs[seen[k], column] = angle
                    result[k] = replace(result[k], outputs=outputs)
                    name, size = trials[k].layout.output_columns[column][0], math.degrees(period)
                    if not quiet:
                        _log.warning("%s: %s wraps by %.0f deg, and was unwrapped", trials[k].source, name, size)
            break
    return result


def on_turn_of(trials: Sequence[Trial], expected: Array) -> list[Trial] | None:
    """Take whole turns off each angle that is very nearly that far from `expected`, the outputs of all the trials.

    A sensor that reads from 0° to 360° shows no jump in a log that stays below zero throughout. The result is None
    if no angle is that far.
    """
    result = []
    for trial, own in zip(trials, np.split(expected, np.cumsum([len(each) for each in trials])), strict=False):
        shifts = np.zeros(trial.outputs.shape[1])
        for column in trial.layout.outputs_in("rad"):
            away = (trial.outputs - own)[:, column] / math.tau
            away = away[np.isfinite(away)]
            if away.size and (turns := round(np.median(away))) and np.mean(abs(away - turns) < _SMOOTH) > 0.9:
                shifts[column], name = math.tau * turns, trial.layout.output_columns[column][0]
                _log.warning("%s: %s is %d deg from the twin's, which was taken off", trial.source, name, 360 * turns)
        result.append(replace(trial, outputs=trial.outputs - shifts) if shifts.any() else trial)
    return result if any(new is not old for new, old in zip(result, trials, strict=True)) else None


def _inputs(trial: Trial) -> Array:
    """A column of ones, the pressures, and the other inputs, all of about unit size."""
    mounting = np.nan_to_num(trial.loads.get("base_angle", np.zeros(len(trial))))
    return np.column_stack([np.ones(len(trial)), trial.pressures / 1e5, 10 * trial.payload, mounting])


def _continuous(angle: Array, inputs: Array, period: float, timed: bool, only_plain: bool) -> Array | None:
    """The unwrapped angle, or None if it does not wrap with this period."""
    if not period / 2 < np.ptp(angle) <= 1.001 * period:
        return None
    if timed:
        steps = abs(np.diff(angle))
        if not (jumps := steps[steps > period / 2]).size:
            return None
        candidates, smooth = [np.unwrap(angle, period=period)], jumps.min() > (1 - _SMOOTH) * period
        if smooth and period == math.tau:
            return candidates[0]
        needed = 0.9 if smooth else 0.0 if only_plain else _BETTER
    else:
        if only_plain or len(angle) < 2 * np.linalg.matrix_rank(inputs) + 2 or np.ptp(angle) < 0.75 * period:
            return None
        # Poses come in any order. Either they leave a part of the circle empty, or they follow the pressure around it.
        ranked, order = np.sort(angle), np.argsort(inputs[:, 1], kind="stable")
        cuts = ranked[np.argsort(np.diff(ranked))[-3:]]
        candidates = [angle + period * (angle <= cut) for cut in cuts]
        candidates.append(np.unwrap(angle[order], period=period)[np.argsort(order)])
        # A snap-through can look like half a turn, so that needs stronger evidence.
        needed = _BETTER if period == math.tau else _BETTER / 2
    best = min(candidates, key=lambda each: _fit(inputs, each)[1])
    return best if _fit(inputs, best)[1] < needed * _fit(inputs, angle)[1] else None


def _on_one_turn(
    trials: Sequence[Trial], angles: dict[int, Array], inputs: dict[int, Array], reference: int, period: float
) -> dict[int, Array]:
    """Shift the reference trial so that it is near zero at its lowest pressure, and the others to agree with it."""
    angle = angles[reference]
    rest = angle[abs(inputs[reference][:, 1:]).sum(axis=1).argmin()] / period
    turns = round(rest) if period == math.tau else math.trunc(rest + math.copysign(0.25, rest))
    weights = _fit(inputs[reference], angle - period * turns)[0]
    result = {}
    for k, each in angles.items():
        away = (each - inputs[k] @ weights) / period
        one_by_one = trials[k].time is None and k != reference
        result[k] = each - period * np.round(away if one_by_one else np.median(away))
    return result


def _fit(inputs: Array, angle: Array) -> tuple[Array, float]:
    """The weights and the RMS error of a linear fit, which gives no weight to an input that hardly varies."""
    rows = slice(None, None, 1 + len(angle) // _MOST_ROWS)
    inputs, angle = inputs[rows], angle[rows]
    used = np.append(True, np.ptp(inputs[:, 1:], axis=0) > 0.005)
    weights = np.zeros(len(used))
    weights[used] = np.linalg.lstsq(inputs[:, used], angle)[0]
    return weights, float(np.std(inputs @ weights - angle))
