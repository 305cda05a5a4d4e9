"""The check for time stamps that are coarser than the interval between the samples."""

import logging
from dataclasses import replace

import numpy as np

from softtwin.data.clocks import usual_interval
from softtwin.data.trials import Trial
from softtwin.errors import InvalidValueError

_SHARED_STAMPS = 0.1
"""The times are coarse if more than this share of the new samples have the time stamp of the row before."""
_LONGEST_TICK = 0.025
"""Rows are spread over a clock's tick of up to this many seconds. That covers the 15.6 ms clock of Windows."""
_log = logging.getLogger("softtwin")


def with_distinct_times(trial: Trial) -> Trial:
    """Spread the rows that share a time stamp evenly over the clock's tick, or refuse them if the tick is long."""
    if trial.time is None or not (shared := np.diff(trial.time) == 0).any():
        return trial
    # A row that repeats the one before, or only fills in its empty cells, is not a new sample.
    changed = (abs(np.diff(np.hstack([trial.pressures, trial.outputs]), axis=0)) > 0).any(axis=1)
    if (shared & changed).sum() <= max(_SHARED_STAMPS * changed.sum(), 2):
        return trial
    tick, firsts = usual_interval(trial.time), np.append(0, np.flatnonzero(~shared) + 1)
    if tick > _LONGEST_TICK:
        whole = firsts[1:] if len(firsts) > 2 else firsts  # The log may start part of the way through a tick.
        rate = f"{np.ptp(whole) / np.ptp(trial.time[whole]):.4g} Hz"
        raise InvalidValueError(
            f"{trial.source}: the times are too coarse: they advance by {tick:.3g} s at once, and the rows come at "
            f"about {rate}. Log the time with more digits. If the rows are evenly spaced, remove the time column and "
            f'give their rate, as in: softtwin import FILE --rate "{rate}" --out log.h5'
        )
    counts = np.diff(firsts, append=len(trial))
    lengths = np.minimum(np.diff(trial.time[firsts], append=np.inf), tick)
    places = np.arange(len(trial)) - np.repeat(firsts, counts)
    _log.warning("%s: rows share their time stamps, so they were spread over each %.3g ms", trial.source, 1e3 * tick)
    return replace(trial, time=trial.time + places * np.repeat(lengths / counts, counts))
