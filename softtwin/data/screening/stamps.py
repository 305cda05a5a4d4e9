"""The check for time stamps that are coarser than the interval between the samples."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from softtwin.data.clocks import GAP, usual_interval
from softtwin.data.trials import Trial
from softtwin.errors import InvalidValueError

_SHARED_STAMPS = 0.1
"""The times are coarse if more than this share of the new samples have the time stamp of the row before."""
_LONGEST_TICK = 0.025
"""Rows are spread over a clock's tick of up to this many seconds. That covers the 15.6 ms clock of Windows."""
_log = logging.getLogger("softtwin")


def coarse_times(trial: Trial) -> tuple[float, float] | None:
    """The clock's tick in s and the rows' rate in Hz, if many rows share a time stamp. Otherwise, None."""
    if trial.time is None or not (shared := np.diff(trial.time) == 0).any() or shared.all():
        return None
    # A row that repeats the one before, or only fills in its empty cells, is not a new sample.
    changed = (abs(np.diff(np.hstack([trial.pressures, trial.outputs]), axis=0)) > 0).any(axis=1)
    if (shared & changed).sum() <= max(_SHARED_STAMPS * changed.sum(), 2):
        return None
    firsts = np.append(0, np.flatnonzero(~shared) + 1)
    whole = firsts[1:] if len(firsts) > 2 else firsts  # The log may start part of the way through a tick.
    tick, steps = usual_interval(trial.time), np.diff(trial.time[whole])
    running = steps <= max(GAP * tick, steps.min())
    return tick, float(np.diff(whole)[running].sum() / steps[running].sum())


def with_distinct_times(trial: Trial) -> Trial:
    """Spread the rows that share a time stamp evenly over the clock's tick, or refuse them if the tick is long."""
    if trial.time is None or not (found := coarse_times(trial)):
        return trial
    (tick, rate), firsts = found, np.append(0, np.flatnonzero(np.diff(trial.time)) + 1)
    if tick > _LONGEST_TICK:
        path, option = Path(trial.source), f'--rate "{rate:.4g} Hz"'
        cure = (
            f"import the log again with {option}"
            if path.suffix.lower() in (".h5", ".hdf5")
            else f'use the recording that this writes: softtwin import "{path}" --robot {trial.robot} {option} '
            f'--out "{path.with_suffix(".h5")}"'
        )
        raise InvalidValueError(
            f"{trial.source}: the times are too coarse: they advance by {tick:.3g} s at once, and the rows come at "
            f"about {rate:.4g} Hz. Log the time with more digits. Or, if the rows are evenly spaced, {cure}"
        )
    counts = np.diff(firsts, append=len(trial))
    lengths = np.minimum(np.diff(trial.time[firsts], append=np.inf), tick)
    places = np.arange(len(trial)) - np.repeat(firsts, counts)
    _log.warning("%s: rows share their time stamps, so they were spread over each %.3g ms", trial.source, 1e3 * tick)
    return replace(trial, time=trial.time + places * np.repeat(lengths / counts, counts))
