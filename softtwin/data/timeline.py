"""Giving the rows of a table their times, and splitting runs that were appended to one file into episodes."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.data.clocks import GAP, usual_interval
from softtwin.data.readers.streams import listed
from softtwin.data.readers.table import MappingError, Table, is_clock_name
from softtwin.errors import InvalidValueError

_MAX_STATIC_POSES = 3000
"""The most rows that are read as static poses. A longer table without times is taken to be missing its rate."""
_SHORTEST_RUN = 5
"""A clock that goes back starts a new run only if the runs on both sides have this many rows."""
_log = logging.getLogger("softtwin")


@dataclass
class Timeline:
    """The rows of a table that are kept, with their times and episodes."""

    rows: slice | NDArray[np.intp] = field(default_factory=lambda: slice(None))
    channels: dict[str, Any] = field(default_factory=dict)


def check_static(table: Table, rows: int) -> None:
    """Refuse to read a table as static poses if it seems to be a log whose clock has not been mapped."""
    clocks = [each.name for each in table.columns if is_clock_name(each.name, each.unit)]
    if clocks or rows > _MAX_STATIC_POSES:
        found = f"If {clocks[0]!r} is its clock, map it" if clocks else "Give its rate"
        raise MappingError(f"{table.source} has no column named time. {found}")


def time_at_rate(table: Table, rate: float, rows: int) -> Array:
    """The times of evenly spaced rows, or of their frames if the table numbers them."""
    frames = _frames(table, rows)
    frames -= np.nanmin(frames[: _SHORTEST_RUN + 1], initial=np.inf)
    frames /= rate
    if "frame" not in table and len(table.restarts):
        frames -= np.repeat(frames[[0, *_restarts(table, rows)]], np.diff([0, *_restarts(table, rows), rows]))
    return frames


def replace_stamps(line: Timeline, table: Table, rate: float, rows: int) -> None:
    """Space a timeline's rows evenly. Each episode keeps its first stamp, and a long pause keeps its length."""
    stamps = line.channels["time"]
    frames = _frames(table, rows)[line.rows]
    steps, even = np.diff(stamps), np.nan_to_num(abs(np.diff(frames)), nan=1.0) / rate
    tick = usual_interval(stamps) if (steps > 0).any() else np.inf
    within = np.diff(line.channels.get("episode", np.zeros(len(stamps)))) == 0
    counted = within & (steps <= max(1.0, GAP * tick))
    time = line.channels["time"] = np.append(0.0, np.cumsum(np.where(counted, even, steps)))
    firsts = np.append(0, np.flatnonzero(~within) + 1)
    time += np.repeat(stamps[firsts] - time[firsts], np.diff([*firsts, len(time)]))
    old, new = steps[counted].sum(), even[counted].sum()
    if abs(new - old) > 0.02 * old + tick * len(firsts):
        warning = "%s: at %g Hz the rows last %.4g s, but the time stamps that this rate replaces span %.4g s"
        _log.warning(warning, table.source, rate, new, old)
    else:
        _log.info("%s: the time stamps are replaced by even ones at %g Hz", table.source, rate)


def timeline(table: Table, time: Array, episode: Array | None) -> Timeline:
    """Check a table's times. Rows without a sound one are left out, and a clock that starts again starts an episode."""
    line, missing = Timeline(), np.isnan(time)
    if missing.any() and 2 * missing.sum() >= len(time):
        raise InvalidValueError(f"{table.source}, {table.place(int(missing.argmax()))}: time is missing")
    stray = _strays(time, episode)
    for rows, reason in ((np.flatnonzero(missing), "without a time"), (stray, "whose time is far out of order")):
        if places := [table.place(int(row)) for row in rows[:1000]]:
            _log.warning("%s: left out %d row(s) %s: %s", table.source, len(rows), reason, listed(places, 3))
    missing[stray] = True
    if missing.any():
        line.rows = np.flatnonzero(~missing)
    elif len(time) > 2 and time[0] > time[-1] and (time[1:] <= time[:-1]).all():
        _log.warning("%s has its latest row first, so the rows are reversed", table.source)
        line.rows = slice(None, None, -1)
    time = line.channels["time"] = time[line.rows]
    backwards = time[1:] < time[:-1]
    if episode is not None:
        episode = line.channels["episode"] = episode[line.rows]
        backwards &= episode[1:] == episode[:-1]
    starts = np.flatnonzero(backwards) + 1
    restarts = _restarts(table, len(missing))
    restarts = (
        restarts if isinstance(line.rows, slice) else np.searchsorted(line.rows, restarts[restarts <= line.rows[-1]])
    )
    lengths = np.diff([0, *starts, len(time)])
    for index, row in enumerate(starts):
        long_runs = lengths[index : index + 2].min() >= _SHORTEST_RUN
        # A single wrong time, or a few rows out of order, is no new run.
        is_new_run = (
            long_runs and time[row + _SHORTEST_RUN - 1] <= time[row - 1] and time[row] < time[row - _SHORTEST_RUN + 1]
        )
        if episode is not None or not (is_new_run or row in restarts):
            place = table.place(int(np.arange(len(missing))[line.rows][row]))
            raise InvalidValueError(
                f"{table.source}, {place}: time runs backwards, from {time[row - 1]:.12g} s to {time[row]:.12g} s. "
                "Sort the rows, or number the runs in a column named episode"
            )
    if episode is None and len(restarts := restarts[restarts > 0]) and np.ptp(time):
        # Some loggers repeat the header every few rows, while their clock runs on.
        starts = np.union1d(starts, restarts[time[restarts] - time[restarts - 1] > GAP * usual_interval(time)])
    if len(starts):
        line.channels["episode"] = np.repeat(np.arange(len(starts) + 1.0), np.diff([0, *starts, len(time)]))
        _log.info("%s holds %d runs, and each becomes a trial", table.source, len(starts) + 1)
    return line


def _strays(time: Array, episode: Array | None) -> NDArray[np.intp]:
    """The rare rows whose time is far from those of its neighbours, which agree, as when a digit is lost."""
    before = np.flatnonzero(time[1:] < time[:-1])
    if episode is not None:
        before = before[episode[before] == episode[before + 1]]
    if (
        len(time) < 2 * _SHORTEST_RUN
        or not 0 < len(before) <= max(len(time) // 100, 1)
        or not (np.diff(time) > 0).any()
    ):
        return before[:0]
    before = before[time[before] - time[before + 1] > 3 * usual_interval(time)]
    too_early = (before + 2 == len(time)) | (time.take(before + 2, mode="clip") >= time[before])
    too_late = (before == 0) | (time[before - 1] <= time[before + 1])
    return (before + too_early)[too_early | too_late]


def _frames(table: Table, rows: int) -> Array:
    """The frame number of each row: the table's own, or else a count from zero."""
    return table.numbers("frame") if "frame" in table else np.arange(rows, dtype=float)


def _restarts(table: Table, rows: int) -> NDArray[np.intp]:
    restarts = np.unique(np.array(table.restarts, np.intp))
    return restarts[restarts < rows]
