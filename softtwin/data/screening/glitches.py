"""The check for glitches: spikes, short bursts, and dropouts that were logged as zero or as a sensor's full scale.

A real pulse of pressure can be as abrupt as a glitch. It differs in that the setpoint or the pose shows it too.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.data.clocks import bridged, usual_interval
from softtwin.data.screening.excursions import Excursion, excursions
from softtwin.data.trials import Trial, main_axes
from softtwin.errors import InvalidValueError

_LEAST = {"Pa": 2e3, "rad": math.radians(1.5), "m": 1.5e-3}
"""The smallest jump that can be a glitch."""
_FAST_LOG = 0.051
"""With rows at most this many seconds apart, no robot reaches a pose and stops there within one row."""
_RESPONSE_TIME = 0.2
"""The time in s within which a robot responds to a pulse of pressure."""
_FULL_SCALE = 300e3
"""No chamber gains this many Pa in one row and loses them as fast."""
_MOST_GLITCHES = 0.25
_log = logging.getLogger("softtwin")


def without_glitches(trial: Trial, report: Callable[[Trial, Mask, tuple[str, ...], str], None] | None = None) -> Trial:
    """Leave out the glitches of the outputs, and bridge those of the pressures.

    `report` takes the trial, a mask of glitches, the names of its columns and their treatment. By default it logs them.
    """
    report = report or _report
    if trial.time is None:
        return _without_wild_rows(trial)
    if not np.ptp(time := trial.time):
        return trial
    interval, columns = usual_interval(time), trial.layout.output_columns
    measured, markers = trial.outputs, trial.markers
    if markers is not None:
        measured = np.hstack([measured, markers.reshape(len(trial), -1)])
        columns = [*columns, *((f"marker {k + 1} {axis}", "m") for k in range(markers.shape[1]) for axis in "xyz")]
    suspects = [
        (column, each)
        for column, (signal, (_, unit)) in enumerate(zip(measured.T, columns, strict=False))
        for each in excursions(time, signal, interval, _LEAST[unit], is_angle=unit == "rad")
    ]
    pulses = [
        (chamber, each)
        for chamber, signal in enumerate(trial.pressures.T)
        for each in excursions(time, signal, interval, _LEAST["Pa"])
    ]
    if not suspects and not pulses:
        return trial

    # What is false beyond doubt goes first, so that it is no evidence for the rest.
    false = [(chamber, each) for chamber, each in pulses if each.short and each.wild and interval < _RESPONSE_TIME]
    outputs, inputs = measured.copy(), _Inputs(trial, false)
    for column, each in suspects:
        if (each.zero and interval < _FAST_LOG) or (each.wild and not inputs.jump_with(each, 0.3)):
            outputs[each.start : each.end, column] = np.nan
    echoes = np.array([each[:2] for column, each in suspects if np.isfinite(outputs[each.start, column])])
    for _ in range(2):  # A large glitch can hide a smaller one.
        mended, doubtful = replace(trial, outputs=outputs, pressures=inputs.pressures), set(pulses) - set(false)
        if not (more := [each for each in sorted(doubtful) if _is_false(mended, *each, interval, echoes)]):
            break
        inputs = _Inputs(trial, false := false + more)
    for column, each in suspects:
        if not inputs.jump_with(each, 0.05):
            outputs[each.start : each.end, column] = np.nan
    bad_outputs = np.isnan(outputs) & ~np.isnan(measured)
    if not false and not bad_outputs.any():
        return trial
    report(trial, inputs.bridged, trial.layout.pressures, "bridged")
    report(trial, bad_outputs, tuple(name for name, _ in columns), "left out")
    for _, each in false:
        if not each.short:  # The pressure is unknown here, so the pose says nothing about the twin.
            outputs[each.start : each.end] = np.nan
    own, rest = np.split(outputs, [trial.outputs.shape[1]], axis=1)
    arrays = {"outputs": own, "markers": rest, "pressures": inputs.pressures}
    return trial.map_arrays(lambda name, values: arrays.get(name, values).reshape(values.shape))


class _Inputs:
    """A trial's inputs, with the false excursions of its pressures bridged by straight lines."""

    def __init__(self, trial: Trial, false: list[tuple[int, Excursion]]) -> None:
        self.bridged = np.zeros(trial.pressures.shape, bool)
        for chamber, each in false:
            self.bridged[each.start : each.end, chamber] = True
        self.pressures = bridged(np.where(self.bridged, np.nan, trial.pressures))
        span = max(np.ptp(self.pressures, axis=0).max(), 2 * _LEAST["Pa"])
        self._signals = [(self.pressures, span), *((each, np.ptp(each)) for each in trial.loads.values())]

    def jump_with(self, excursion: Excursion, share: float) -> bool:
        """Whether an input jumps by this share of its range where an excursion begins, and again where it ends.

        A short excursion may also be the ringing after a pulse that ends sooner.
        """
        if excursion.short:
            steps = np.diff(self.pressures[max(excursion.start - 3, 0) : excursion.end + 2], axis=0)
            if (np.minimum(steps.max(axis=0), -steps.min(axis=0)) > share * self._signals[0][1]).any():
                return True
        edges = [row for row in (excursion.start, excursion.end) if 0 < row < len(self.pressures)]
        return any(
            all((abs(np.diff(values[max(row - 3, 0) : row + 2], axis=0)) > share * span).any() for row in edges)
            for values, span in self._signals
        )


def _is_false(trial: Trial, chamber: int, pulse: Excursion, interval: float, echoes: Array) -> bool:
    """Whether an excursion of one chamber's pressure is the sensor's, and not the air's.

    `echoes` has the start and the end of each excursion of the pose that may be real.
    """
    start, end, pressure = pulse.start, pulse.end, trial.pressures[:, chamber]
    if start == 0 or end == len(trial):  # A step may come just after the start, or just before the end.
        return pulse.wild and pressure[start] > np.median(pressure)
    reach = max(round(_RESPONSE_TIME / interval), 5)
    if trial.setpoints is not None:
        asked = trial.setpoints[max(start - reach, 0) : end + 1, chamber]
        height = pressure[start] - pressure[start - 1]
        # The setpoint must go the same way, and come back.
        toward = np.sign(height) * asked
        peak = int(toward.argmax())
        return bool(toward[peak] - max(toward[: peak + 1].min(), toward[peak:].min()) < 0.3 * abs(height))
    if not trial.moves or (echoes.size and (abs(echoes - [start, end]) <= 2).all(axis=1).any()):
        return False
    if pulse.short and (pulse.wild or pressure[start] - pressure[start - 1] > _FULL_SCALE):
        return True
    axes = main_axes([trial])
    if not pulse.short and _fits_better_without(trial, axes, chamber, pulse):
        return True
    if pulse.short and pulse.zero and pulse.unmatched and interval < _FAST_LOG:
        return True
    if start < 4 or not (pulse.short or pulse.unmatched):
        return False
    length = min(end - start, 2 * reach) + reach
    windows = slice(max(start - length, 0), start), slice(start, start + length)
    before, after = (_unsteadiness(trial.outputs[rows][:, axes]) for rows in windows)
    whole = _unsteadiness(trial.outputs[:: 1 + len(trial) // 2000, axes])
    # A commanded pressure jumps all the time. Then only a pose that stays calm shows that a jump was false.
    return bool(after < 3 * before + 0.002 * whole and (pulse.unmatched or after < 0.02 * whole))


def _unsteadiness(poses: Array, inputs: Array | None = None) -> float:
    """The RMS distance of poses from a linear fit to `inputs`, or by default from a steady motion."""
    poses = poses[:, np.isfinite(poses).any(axis=0)]
    if (seen := np.isfinite(poses).all(axis=1)).sum() < 3 or not poses.size:
        return math.nan
    basis = np.column_stack([np.ones(len(poses)), np.arange(len(poses)) if inputs is None else inputs])[seen]
    return float(np.sqrt(np.mean((basis @ np.linalg.lstsq(basis, poses[seen])[0] - poses[seen]) ** 2)))


def _fits_better_without(trial: Trial, axes: list[int], chamber: int, pulse: Excursion) -> bool:
    """Whether a linear fit explains the pose better once a long excursion of the pressure is bridged."""
    rows = np.arange(0, len(trial), 1 + len(trial) // 20_000)
    logged, poses = trial.pressures[rows], trial.outputs[rows][:, axes]
    mended, inside, ends = logged.copy(), (rows >= pulse.start) & (rows < pulse.end), [pulse.start - 1, pulse.end]
    mended[inside, chamber] = np.interp(rows[inside], ends, trial.pressures[ends, chamber])
    return _unsteadiness(poses, mended) < _unsteadiness(poses, logged)


def wild_rows(trial: Trial) -> Mask:
    """The few static poses in which either a pressure or an output, but not both, is far beyond all the rest."""
    if len(trial) < 10 or not trial.moves:
        return np.zeros(len(trial), bool)
    measured = np.isfinite(trial.outputs).sum(axis=0) >= 10
    groups = [[k for k in trial.layout.outputs_in(unit) if measured[k]] for unit in ("rad", "m")]
    few = max(len(trial) // 20, 1)

    def beyond(values: Array, margin: float) -> Mask:
        ranked = [np.sort(column[np.isfinite(column)]) for column in values.T]
        low, high = (np.array([each[place] for each in ranked]) for place in (few, -1 - few))
        reach = margin * (high - low).max(initial=0.0) or np.inf
        return np.asarray(((values > high + reach) | (values < low - reach)).any(axis=1))

    loads = np.column_stack([*trial.loads.values()])
    unusual_load = (loads != np.median(loads, axis=0)).any(axis=1) & (np.ptp(loads, axis=0) > 0).any()
    far, wild = (np.any([beyond(trial.outputs[:, each], margin) for each in groups], axis=0) for margin in (1, 5))
    return np.asarray((beyond(trial.pressures, 5) & ~far) | (wild & ~beyond(trial.pressures, 0.01) & ~unusual_load))


def _without_wild_rows(trial: Trial) -> Trial:
    if not (bad := wild_rows(trial)).any():
        return trial
    listed = ", ".join(map(str, np.flatnonzero(bad)[:10] + 1))
    _log.warning("%s: left out the poses with a glitch far beyond all other values: %s", trial.source, listed)
    return trial.map_arrays(lambda name, values: values[~bad])


def _report(trial: Trial, bad: Mask, names: tuple[str, ...], treatment: str) -> None:
    """Log the glitches of each column, or raise an error if they are too many to mend."""
    for name, rows in zip(names, bad.T, strict=False):
        if rows.mean() > _MOST_GLITCHES:
            raise InvalidValueError(
                f"{trial.source}: {rows.mean():.0%} of the samples of {name} are glitches or dropouts. Check that "
                "sensor and record again, or empty those cells"
            )
        if rows.any():
            first = np.asarray(trial.time)[rows.argmax()]
            count = f"{rows.sum()} sample" + "s" * bool(rows.sum() > 1)
            _log.warning("%s: %s has glitches, the first at %g s: %s %s", trial.source, name, first, treatment, count)
