"""Converting a lab's table to a log in SI, through a mapping that says what each of its columns means."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from softtwin.checks import Array
from softtwin.data.clocks import estimate_delay, resample
from softtwin.data.layouts import SHARED, channels_of, layout_of, layouts
from softtwin.data.markers import MARKER_CHANNELS, Markers, read_markers
from softtwin.data.readers import read_table
from softtwin.data.readers.streams import Wanted
from softtwin.data.readers.table import NUMBER, Table, key, split_unit
from softtwin.errors import InvalidValueError, unknown
from softtwin.files import FilePath
from softtwin.parameters import Parameters, Pressure
from softtwin.units import ATMOSPHERE, Unit

_RULE = re.compile(rf"(?:({NUMBER.pattern})\s*\*\s*|(-)(?=[^\d.]))?(.+?)(?: from (.+?))?(?: to (\d.*))?")
_CLOCK_WORDS = ("s", "ms", "sec", "t", "timestamp")
_MAX_STATIC_POSES = 3000
"""The most rows that are read as static poses. A longer table without times is taken to be missing its rate."""
_UNIX_TIME = 1e8
"""Times above this many seconds are taken to be Unix time, and are shifted to start at zero."""


class Source(Parameters):
    """The settings for reading one file."""

    columns: dict[str, str] = Field(default_factory=dict)
    """For each softtwin column, the rule that finds it in the file, such as "P1 [kPa]"."""
    rate: Annotated[float | None, Unit("Hz"), Field(gt=0)] = None
    """The sample rate of a file that has no time column."""
    length_unit: str | None = None
    """The unit of the marker positions."""
    pressure: Literal["gauge", "absolute"] = "gauge"
    atmosphere: Pressure = ATMOSPHERE
    """The atmospheric pressure, which is subtracted from absolute pressures."""
    sheet: str | None = None
    take: Annotated[int | None, Field(ge=0)] = None
    """The index of the trial to read, if the arrays have trials along their first axis."""
    markers: Markers = Markers()


class Merge(Source):
    """The settings for a second file, which has its own clock and is merged into the first."""

    file: str = ""
    """The second file's path, relative to the first file's folder."""
    offset: Annotated[float | None, Unit("s")] = None
    """The second file's time when the first file's time is zero. By default it is estimated."""


class Mapping(Source):
    """The settings for reading a lab's log. docs/importing.md describes each key."""

    robot: str | None = None
    merge: Merge = Merge()


@dataclass
class Log:
    """A log's channels in SI, named as in the robot's layout.

    A missing sample is NaN. If there is no "time" channel, each row is a static pose.
    """

    source: str
    robot: str
    """The robot's name, or an empty string if the log has only markers."""
    channels: dict[str, NDArray[Any]]
    notes: dict[str, str | float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.channels.values())))

    @property
    def units(self) -> dict[str, str]:
        """The SI unit of each channel."""
        known = channels_of(self.robot)
        return {name: MARKER_CHANNELS.get(name) or known[name].unit for name in self.channels}


def read_log(path: FilePath, mapping: Mapping | None = None) -> Log:
    """Read a lab's file as a log in SI. A table that uses softtwin's column names, with units, needs no mapping."""
    mapping = mapping or Mapping()
    log = log_of(_table(path, mapping), mapping, mapping.robot)
    if mapping.merge.file:
        table = _table(Path(path).parent / mapping.merge.file, mapping.merge)
        _merge(log, log_of(table, mapping.merge, mapping.robot), mapping.merge.offset)
    if "time" in log.channels and log.channels["time"][0] > _UNIX_TIME:
        log.notes["start_time"] = float(log.channels["time"][0])
        log.channels["time"] = log.channels["time"] - log.channels["time"][0]
    return log


def _table(path: FilePath, source: Source) -> Table:
    bodies = {key(name): match[3] for name, rule in source.columns.items() if (match := _RULE.fullmatch(rule.strip()))}
    names = {
        name: split_unit(body)[0] for name, body in bodies.items() if not re.fullmatch(r"0|[\d.]+ *[a-zA-Z]+", body)
    }
    held = [column for name, column in names.items() if name.startswith(("setpoint", "payload", "episode"))]
    return read_table(path, source.sheet, source.take, Wanted((*names.values(), *source.markers.names), tuple(held)))


def log_of(table: Table, source: Source, robot: str | None) -> Log:
    """Extract a log from a table, using the column rules and marker settings of `source`."""
    all_layouts = layouts()
    known = list(dict.fromkeys(name for layout in all_layouts.values() for name in layout.columns))
    rules = {name: name for name in known if name in table}
    pose_is_tip = robot and not source.markers.tip and "tip_z" in layout_of(robot).outputs["pose"].columns
    if "tip" in map(key, table.markers()) and not pose_is_tip:  # Those columns belong to a marker named "tip".
        rules = {name: rule for name, rule in rules.items() if name not in ("tip_x", "tip_y", "tip_z")}
    rules |= {key(name): rule for name, rule in source.columns.items()}
    robot = robot or _guess_robot(rules)
    channels = layout_of(robot).channels if robot else SHARED
    units = {name: channel.unit for channel in channels.values() for name in channel.columns}
    for name in source.columns:
        if key(name) not in units:
            raise unknown("column to map to", name, units if robot else known)
    log = Log(table.source, robot, {})
    read_markers(log, table, source)
    values = {name: _apply_rule(table, rule, units[name]) for name, rule in rules.items() if name in units}
    sizes = {name: len(cells) for name, (cells, _) in values.items()} | {n: len(c) for n, c in log.channels.items()}
    if not set(sizes) - set(SHARED):
        found = ", ".join(column.name for column in table.columns[:20])
        candidates = [all_layouts[robot]] if robot else all_layouts.values()
        wanted = " or ".join(
            ", ".join([*each.pressures[: each.fewest_chambers], *each.outputs["pose"].columns]) for each in candidates
        )
        raise InvalidValueError(f"{table.source} has no markers and no columns like {wanted}. Map these: {found}")
    rows = max(sizes.values())
    if set(sizes.values()) - {1, rows}:
        raise InvalidValueError(f"{table.source}: the columns differ in length: {sizes}")
    time = _time(table, source, values.pop("time", (None,))[0], rows, log.notes)
    log.channels = time | log.channels

    for channel, (unit, names, _) in channels.items():
        count = max((index + 1 for index, name in enumerate(names) if name in values), default=0)
        if not count:
            continue
        if unit == "Pa":
            names = names[: max(count, all_layouts[robot].fewest_chambers)]
        if missing := [name for name in names if name not in values]:
            raise InvalidValueError(f"{table.source} has no column {missing[0]!r}. If it is unused, map it to 0")
        parts = [_per_row(*values[name], rows, log, source, unit) for name in names]
        log.channels[channel] = parts[0] if channel in SHARED else np.column_stack(parts)
    _check_ranges(log)
    return log


def _guess_robot(rules: dict[str, str]) -> str:
    """Guess the robot: the first registered one whose layout has the most of these columns."""
    own = rules.keys() - SHARED
    counts = {robot: len(own & set(layout.columns)) for robot, layout in layouts().items()}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else ""


def _apply_rule(table: Table, rule: str, si: str) -> tuple[Array, tuple[float, float] | None]:
    """Evaluate a rule, which is "[FACTOR * ]COLUMN [UNIT]" or a constant. Also return its "from … to …" window."""
    match = _RULE.fullmatch(rule.strip())
    if not match:
        raise InvalidValueError(f"{rule!r} does not name a column")
    factor, minus, body, start, end = match.groups()
    name, unit = split_unit(body)
    if re.fullmatch(rf"{NUMBER.pattern}\s*[^\d\s.].*", body) and not unit and name not in table:
        values = np.array([Unit(si).parse(body)])
    elif body == "0":
        values = np.zeros(1)
    else:
        values = table.in_si(name, si, unit)
    window = (Unit("s").parse(start) if start else -np.inf, Unit("s").parse(end) if end else np.inf)
    return values * (-1 if minus else float((factor or "1").replace(",", "."))), window if start or end else None


def _per_row(values: Array, window: tuple[float, float] | None, rows: int, log: Log, source: Source, si: str) -> Array:
    """Expand values to one per row, convert absolute pressures to gauge, and set rows outside the window to zero."""
    if si == "Pa" and source.pressure == "absolute" and values.any():
        values = values - source.atmosphere
    values = np.broadcast_to(values, rows)
    if window is None:
        return values.copy()
    if "time" not in log.channels:
        raise InvalidValueError(f"{log.source}: 'from' and 'to' need a time column or a rate")
    return np.where((log.channels["time"] >= window[0]) & (log.channels["time"] < window[1]), values, 0.0)


def _time(table: Table, source: Source, time: Array | None, rows: int, notes: dict[str, Any]) -> dict[str, Array]:
    if rate := source.rate or table.rate:
        notes["rate"] = rate
    if time is None:
        if not rate:
            clocks = [each.name for each in table.columns if (each.unit or each.name).lower() in _CLOCK_WORDS]
            if clocks or rows > _MAX_STATIC_POSES:
                found = f"If {clocks[0]!r} is its clock, map it" if clocks else "Give its rate"
                raise InvalidValueError(f"{table.source} has no column named time. {found}")
            return {}
        frames = table.numbers("frame") if "frame" in table else np.arange(rows)
        time = (frames - frames[0]) / rate
    if len(time) != rows or np.isnan(time).any():
        raise InvalidValueError(f"{table.source}, {table.place(int(np.isnan(time).argmax()))}: time is missing")
    backwards = np.diff(time) < 0
    if "episode" in table:
        backwards &= np.diff(table.numbers("episode")) == 0
    if backwards.any():
        row = int(backwards.argmax()) + 1
        raise InvalidValueError(
            f"{table.source}, {table.place(row)}: time runs backwards, from {time[row - 1]:.12g} s to "
            f"{time[row]:.12g} s. Sort the rows, or number the runs in a column named episode"
        )
    return {"time": time}


def _check_ranges(log: Log) -> None:
    if (log.channels.get("payload", np.zeros(1)) < 0).any():
        raise InvalidValueError(f"{log.source}: payload is a mass, and must not be negative")
    lowest = np.nanmin(log.channels.get("pressures", 0.0), initial=0.0)
    if lowest < -1.05 * ATMOSPHERE:
        raise InvalidValueError(f"{log.source}: a pressure of {lowest / 1e3:g} kPa is below a vacuum: check its unit")


def _merge(log: Log, other: Log, offset: float | None) -> None:
    """Resample the channels of `other` that `log` lacks at the times of `log`, and add them to it."""
    for each in (log, other):
        if "time" not in each.channels:
            raise InvalidValueError(f"{each.source} needs a time column or a rate to be merged")
    time, other_time = log.channels["time"], other.channels["time"]
    if offset is None:
        offset = estimate_delay(time, _sync_signal(log), other_time, _sync_signal(other))
    if time[0] + offset > other_time[-1] or time[-1] + offset < other_time[0]:
        raise InvalidValueError(f"with an offset of {offset:g} s, {log.source} and {other.source} do not overlap")
    for name, values in other.channels.items():
        if name not in log.channels and name != "episode":
            flat = resample(time + offset, other_time, values.reshape(len(values), -1))
            log.channels[name] = flat.reshape(len(time), *values.shape[1:])
    log.robot = log.robot or other.robot
    log.notes = other.notes | log.notes | {"merged": Path(other.source).name, "merge_offset": offset}


def _sync_signal(log: Log) -> Array:
    preferred = ("pose", "pressures", "setpoints", "markers", *log.channels)
    name = next(name for name in preferred if name in log.channels and name not in SHARED)
    return log.channels[name].reshape(len(log), -1)
