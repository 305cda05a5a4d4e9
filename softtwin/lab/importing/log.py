"""Turning a lab's own log into a recording, with a plot of what was read."""

import functools
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import ParamSpec

import numpy as np
from matplotlib.figure import Figure

from softtwin.data import Header, write_recording
from softtwin.data.clocks import GAP, usual_interval
from softtwin.data.layouts import channels_of
from softtwin.data.mapping import Log, Mapping, read_log
from softtwin.data.readers.memory import naming_full_memory
from softtwin.data.screening.naming import name_faults
from softtwin.files import FilePath, atomic, check_outputs, protect, protects_inputs, together
from softtwin.lab.reports.plots import legend_above, stacked_panels
from softtwin.units import SHOWN

_MAX_POINTS = 20_000
_MAX_WARNINGS = 100_000
_Arguments = ParamSpec("_Arguments")


@dataclass(frozen=True)
class Imported:
    """A summary of the recording that an import wrote."""

    recording: Path
    plot: Path
    robot: str
    frames: int
    rate_hz: float | None
    """The typical sample rate, or None for static poses."""
    channels: dict[str, str]
    """The unit of each channel, by its name."""
    markers: list[str]
    missing_pct: float
    """The percentage of all values that are missing."""
    delay: float | None = None
    """The offset of a merged log's clock, or of a camera's, in s."""
    duration_s: float | None = None
    """The time from the first frame to the last, summed over the episodes. It is None for static poses."""
    episodes: int = 1
    gaps: int = 0
    """The number of pauses that last more than ten usual intervals."""
    gaps_s: float = 0.0
    """The total length of those pauses."""
    warnings: list[str] = field(default_factory=list)
    """What was left out of the files, and what is in doubt."""


def lists_warnings(job: Callable[_Arguments, Imported]) -> Callable[_Arguments, Imported]:
    """Make an import copy the warnings that it logs into its result."""

    @functools.wraps(job)
    def listing(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Imported:
        logger, handler = logging.getLogger("softtwin"), BufferingHandler(_MAX_WARNINGS)
        handler.setLevel(logging.WARNING)
        handlers = [handler] if logger.hasHandlers() or not logging.lastResort else [handler, logging.lastResort]
        for each in handlers:  # With a handler of ours, Python would no longer print the warnings by default.
            logger.addHandler(each)
        try:
            return replace(job(*args, **kwargs), warnings=[record.getMessage() for record in handler.buffer])
        finally:
            for each in handlers:
                logger.removeHandler(each)

    return listing


@protects_inputs
@lists_warnings
def import_log(path: FilePath, out: FilePath, mapping: Mapping | None = None, overwrite: bool = False) -> Imported:
    """Import a log as the recording `out`, and write a plot of it as a PNG beside it."""
    check_import(path, mapping, out, overwrite)
    log = read_log(path, mapping)
    if rate := name_faults(log):
        log.notes.setdefault("rate", rate)
    notes = log.notes | {"source": Path(path).name, "mapping": (mapping or Mapping()).to_toml()}
    with together(), naming_full_memory(path):
        with write_recording(out, Header(log.robot, "real", notes=notes), log.units, overwrite, live=False) as writer:
            writer.append(log.channels)
        return summary(log, out, overwrite, log.notes.get("merge_offset"))


def check_import(path: FilePath, mapping: Mapping | None, out: FilePath, overwrite: bool) -> None:
    """Refuse a recording or a plot that would replace an input, or any file without `overwrite`."""
    if mapping and mapping.merge.file:
        protect([Path(path).parent / mapping.merge.file])
    check_outputs([out, Path(out).with_suffix(".png")], overwrite)


def summary(log: Log, out: FilePath, overwrite: bool, delay: float | str | None) -> Imported:
    """Plot the log beside the recording `out`, and describe it."""
    plot = Path(out).with_suffix(".png")
    with atomic(plot, overwrite) as draft:
        log_plot(log).savefig(draft, dpi=110)
    rate = log.notes.get("rate")
    if not rate and np.ptp(log.channels.get("time", 0.0)):
        rate = round(1 / usual_interval(log.channels["time"]), 6)
    values = [each for name, each in log.channels.items() if name != "time"]
    return Imported(
        Path(out),
        plot,
        log.robot,
        len(log),
        float(rate) if rate else None,
        log.units,
        json.loads(str(log.notes.get("marker_names", "[]"))),
        float(100 * sum(np.isnan(each).sum() for each in values) / sum(each.size for each in values)),
        None if delay is None else float(delay),
        *_timing(log),
    )


def _timing(log: Log) -> tuple[float | None, int, int, float]:
    """The log's duration, its number of episodes, and the number and total length of its gaps."""
    episode = log.channels.get("episode", np.zeros(1))
    starts = np.flatnonzero(episode[1:] != episode[:-1])
    if "time" not in log.channels:
        return None, len(starts) + 1, 0, 0.0
    steps = np.diff(log.channels["time"])
    steps[starts] = 0.0
    gaps = steps[steps > GAP * usual_interval(log.channels["time"])] if steps.any() else steps[:0]
    return round(float(steps.sum()), 6), len(starts) + 1, len(gaps), round(float(gaps.sum()), 6)


def log_plot(log: Log) -> Figure:
    """Plot each channel against time, or against the row for static poses."""
    names = [name for name in log.channels if log.units[name] in SHOWN]
    rows = slice(None, None, 1 + len(log) // _MAX_POINTS)
    timed = "time" in log.channels
    across = (log.channels["time"] if timed else np.arange(len(log)))[rows]
    ends = np.flatnonzero(np.diff(across) < 0) + 1  # No line joins one run to the next.
    figure, axes = stacked_panels(len(names))
    for each, name in zip(axes, names, strict=True):
        unit, scale = SHOWN[log.units[name]]
        values = log.channels[name][rows].reshape(len(across), -1) * scale
        lines = each.plot(
            np.insert(across, ends, across[ends]), np.insert(values, ends, np.nan, axis=0), "-" if timed else ".", lw=1
        )
        each.set_ylabel(f"{name} ({unit})")
        if name in channels_of(log.robot) and len(lines) > 1:
            labels = channels_of(log.robot)[name].columns[: len(lines)]
            legend_above(each, lines, labels)
    axes[-1].set_xlabel("time (s)" if timed else "row")
    return figure
