"""Summarising any recording, and replaying it in Rerun or as an HTML report."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from softtwin.data import Recording
from softtwin.data.recording import Arrays
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath, check_free, protects_inputs
from softtwin.lab.plotting.recordings import stored_twin
from softtwin.lab.reports.html import Section, Table, write_report
from softtwin.lab.show.pictures import pictures
from softtwin.lab.view import StreamInfo, View
from softtwin.units import SHOWN

_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class ChannelSummary:
    """The statistics of one channel, in the recording's own unit. Images are not read, so they have no range."""

    unit: str
    shape: tuple[int, ...]
    """The shape of one row."""
    least: float | None = None
    most: float | None = None
    missing_pct: float = 0.0


@dataclass(frozen=True)
class Summary:
    """The summary of a recording and its channels."""

    name: str
    robot: str
    origin: str
    rows: int
    seconds: float | None
    """The duration, or None if the samples have no times."""
    finished: bool
    """Whether the file is complete. A live recording that is still growing or was cut short is not."""
    seed: int | None
    notes: dict[str, str]
    """The header's notes that fit on one line."""
    channels: dict[str, ChannelSummary]

    def sentence(self) -> str:
        """The recording's size, robot and origin in one sentence."""
        span = "" if self.seconds is None else f" over {self.seconds:.6g} s"
        state = "" if self.finished else " It was cut short, or is still being written."
        return f"{self.rows:,} rows{span} of the {self.robot or 'unnamed'} robot ({self.origin}).{state}"

    def table(self) -> Table:
        """A table of the channels, in display units."""
        rows = []
        for name, each in self.channels.items():
            unit, scale = SHOWN.get(each.unit, (each.unit, 1))
            limits = ("" if value is None else f"{scale * value:.5g}" for value in (each.least, each.most))
            missing = f"{each.missing_pct:.2g} %" if each.missing_pct else ""
            rows.append([name, "x".join(map(str, each.shape)), "" if unit == "1" else unit, *limits, missing])
        return Table(["Channel", "Shape", "Unit", "Least", "Most", "Missing"], rows)


@protects_inputs
def show(path: FilePath, out: FilePath | None = None, view: FilePath | None = None, overwrite: bool = False) -> Summary:
    """Summarise a recording. Also replay it as an HTML report at `out`, and in `view`, which is a target for `View`."""
    if out is not None:
        if Path(out).suffix.lower() not in (".html", ".htm"):
            raise InvalidValueError(f"the report must be an .html file, got {out}. Give a .rrd file to --view")
        check_free(out, overwrite)
    with Recording(path) as recording, View(view, overwrite) as viewer:
        summary = _summary(recording)
        twin, follow = stored_twin(recording) if viewer or out is not None else None, _has_every_step(recording)
        if viewer:
            followed = twin if follow else None
            viewer.describe(StreamInfo(summary.robot, summary.name, recording.units, followed, recording.header.dt))
            for block in _blocks(recording, "Replaying", images=True):
                viewer.add(block, wait=True)
        if out is not None:
            notes = [Table(["Note", "Value"], list(summary.notes.items()))] if summary.notes else []
            replay = pictures(recording, _blocks(recording, "Drawing"), twin, follow) if summary.rows else []
            contents = Section("Contents", [summary.sentence(), summary.table(), *notes])
            write_report(out, summary.name, [contents, *[Section("Replay", replay)] * bool(replay)], overwrite)
    return summary


def _numeric(recording: Recording, images: bool = False) -> list[str]:
    return [name for name in recording.units if recording[name].dtype.kind in "biuf" and (images or name != "images")]


def _blocks(recording: Recording, task: str, images: bool = False) -> Iterator[Arrays]:
    """Yield the numeric channels in blocks of a few megabytes. If there is no time, the row number stands in for it."""
    names, size = _numeric(recording, images), len(recording)
    rows = 1 + _BLOCK_BYTES // (8 + sum(recording[name][:1].nbytes for name in names))
    with tqdm(total=size, desc=task, unit="row", delay=1, leave=False, disable=None) as progress:
        for first in range(0, size, rows):
            last = min(first + rows, size)
            yield {"time": np.arange(first, last)} | {name: np.array(recording[name][first:last]) for name in names}
            progress.update(last - first)


def _summary(recording: Recording) -> Summary:
    names, header = _numeric(recording), recording.header
    least, most, missing = dict.fromkeys(names, math.inf), dict.fromkeys(names, -math.inf), dict.fromkeys(names, 0.0)
    for block in _blocks(recording, "Reading"):
        for name in names:
            values = block[name].astype(float)
            known = np.isfinite(values)
            least[name] = float(values.min(initial=least[name], where=known))
            most[name] = float(values.max(initial=most[name], where=known))
            missing[name] += 100 * float((~known).mean()) * len(values) / len(recording)
    ranges = {name: (least[name], most[name]) for name in names if least[name] <= most[name]}
    channels = {}
    for name, unit in recording.units.items():
        low, high = ranges.get(name, (None, None))
        channels[name] = ChannelSummary(unit, recording[name].shape[1:], low, high, missing.get(name, 0.0))
    seconds = most["time"] - least["time"] if "time" in ranges else None
    notes = {name: str(value) for name, value in header.notes.items() if "\n" not in str(value)}
    fields = len(recording), seconds, recording.finished, header.seed, notes, channels
    return Summary(Path(recording.path).name, header.robot, header.origin, *fields)


def _has_every_step(recording: Recording) -> bool:
    """Whether the recording has the setpoints of every step, for a twin to run on."""
    if "setpoints" not in recording or "time" not in recording or len(recording) < 2:
        return False
    return bool(np.median(np.diff(recording["time"][: min(len(recording), 100)])) <= 1.5 * recording.header.dt)
