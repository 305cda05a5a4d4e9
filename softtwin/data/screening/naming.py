"""Naming the faults that screening would find in a log, without changing the log."""

import logging
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from softtwin.checks import Mask
from softtwin.data.clocks import bridged
from softtwin.data.layouts import layout_of
from softtwin.data.mapping import Log
from softtwin.data.readers.streams import listed
from softtwin.data.screening.glitches import wild_rows, without_glitches
from softtwin.data.screening.stamps import coarse_times
from softtwin.data.screening.wraps import unwrapped
from softtwin.data.trials import Trial
from softtwin.units import SHOWN

_MOST_ROWS = 1 << 18
"""A long log is checked in pieces of at most this many rows, which bounds the memory."""
_log = logging.getLogger("softtwin")


def name_faults(log: Log) -> float | None:
    """Warn of repeated time stamps, glitches and wrapped angles. If the stamps repeat, return the rows' rate in Hz."""
    if not log.robot:
        return None
    counts, firsts, wrapping, coarse = Counter[str](), dict[str, str](), dict[str, None](), []

    def note(trial: Trial, bad: Mask, names: tuple[str, ...], treatment: str) -> None:
        units = dict(trial.layout.output_columns)
        for column in np.flatnonzero(bad.any(axis=0)):
            name, row = names[column], bad[:, column].argmax()
            unit, scale = SHOWN[units.get(name, "Pa")]
            value = (trial.outputs if name in units else trial.pressures)[row, column]
            firsts.setdefault(name, f"{scale * value:.6g} {unit} at {np.asarray(trial.time)[row]:g} s")
            counts[name] += int(bad[:, column].sum())

    for start, trial in _pieces(log):
        coarse += [(len(trial), *found)] if (found := coarse_times(trial)) else []
        (mended,) = unwrapped([trial], only_plain=True, quiet=True)
        if trial.time is not None:
            mended = without_glitches(mended, note)
        elif rows := [str(start + row + 1) for row in np.flatnonzero(wild_rows(trial))]:
            _log.warning("%s: these poses have a value far beyond all the others: %s", log.source, listed(rows))
        turned = (abs(unwrapped([mended], quiet=True)[0].outputs - trial.outputs) > 0).any(axis=0)
        wrapping |= {trial.layout.output_columns[column][0]: None for column in np.flatnonzero(turned)}
    for name, count in counts.items():
        warning = "%s: %s has %d glitch(es), first %s. They are kept here, and calibrate and validate pass over them"
        _log.warning(warning, log.source, name, count, firsts[name])
    for name in wrapping:
        _log.warning("%s: %s wraps around. It is kept so here, and calibrate and validate unwrap it", log.source, name)
    if not coarse:
        return None
    _, tick, rate = max(coarse)
    warning = (
        "%s: the time stamps repeat: they advance by %.3g s at once, and the rows come at about %.4g Hz. If the rows "
        'are evenly spaced, add --rate "%.4g Hz" to replace the stamps'
    )
    _log.warning(warning, log.source, tick, rate, rate)
    return rate


def _pieces(log: Log) -> Iterator[tuple[int, Trial]]:
    """Each episode's first row, and the episode as a trial. Unlike a trial to fit, it may lack pressures or a pose."""
    layout, timed = layout_of(log.robot), "time" in log.channels
    episode = log.channels.get("episode", np.zeros(1)) if timed else np.zeros(1)
    starts = np.flatnonzero(episode[1:] != episode[:-1]) + 1
    for start, end in pairwise(np.union1d(starts, [*range(0, len(log), _MOST_ROWS), len(log)]).tolist()):
        rows, own = np.arange(end - start, dtype=float), {}
        for name in log.channels.keys() & {"pressures", "setpoints", "payload"}:
            values = log.channels[name][start:end].reshape(len(rows), -1)
            own[name] = np.nan_to_num(bridged(values))
        outputs = [
            log.channels[name][start:end] if name in log.channels else np.full((len(rows), len(each.columns)), np.nan)
            for name, each in layout.outputs.items()
        ]
        none = np.zeros((len(rows), 1))
        time = log.channels["time"][start:end] if timed else None
        pressures, payload = own.get("pressures", own.get("setpoints", none)), own.get("payload", none)[:, 0]
        setpoints = (
            own.get("setpoints") if own.get("setpoints", none).shape == own.get("pressures", rows).shape else None
        )
        yield start, Trial(log.source, log.robot, time, pressures, payload, np.hstack(outputs), setpoints)
