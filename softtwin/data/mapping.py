"""Converting a lab's table to a log in SI, through a mapping that says what each of its columns means."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from softtwin.checks import Array
from softtwin.data.advice import describe
from softtwin.data.clocks import estimate_delay, resample
from softtwin.data.layouts import SHARED, channel_units, column_units, layout_of, layouts
from softtwin.data.motion.markers import MARKER_CHANNELS, Markers, read_markers
from softtwin.data.readers import read_table
from softtwin.data.readers.memory import naming_full_memory
from softtwin.data.readers.streams import Wanted, listed
from softtwin.data.readers.table import MappingError, Table, is_clock_name, key, split_suffix
from softtwin.data.rules import Rule, parse_rule
from softtwin.data.timeline import Timeline, check_static, replace_stamps, time_at_rate, timeline
from softtwin.errors import InvalidValueError, unknown
from softtwin.files import FilePath
from softtwin.parameters import Parameters, Pressure
from softtwin.units import ATMOSPHERE, Unit, converts

_UNIX_TIME = 1e8
"""Times above this many seconds are taken to be Unix time, and are shifted to start at zero."""
_HELD = "setpoint", "fill_duty", "vent_duty", "payload", "episode"
"""The prefixes of the columns whose values are held from row to row, and not interpolated."""
_DECIMAL_MARKS = {None: None, "point": ".", "comma": ","}


class Source(Parameters):
    """The settings for reading one file."""

    columns: dict[str, str] = Field(default_factory=dict)
    """For each softtwin column, the rule that finds it in the file, such as "P1 [kPa]"."""
    rate: Annotated[float | None, Unit("Hz"), Field(gt=0)] = None
    """The rate of evenly spaced rows. It replaces the stamps of a time column, if there is one."""
    length_unit: str | None = None
    """The unit of the marker positions."""
    pressure: Literal["gauge", "absolute"] = "gauge"
    atmosphere: Pressure = ATMOSPHERE
    """The atmospheric pressure, which is subtracted from absolute pressures."""
    encoding: str | None = None
    """The encoding of a text file, such as "cp1252". By default it is detected."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of a text file. By default it is worked out from the numbers."""
    sheet: str | None = None
    take: Annotated[int | None, Field(ge=0)] = None
    """The one trial to read, from 0: an element of a struct or cell array, or an index of the arrays' first axis."""
    markers: Markers = Markers()


class Merge(Source):
    """The settings for a second file, which has its own clock and is merged into the first."""

    file: str = ""
    """The second file's path, relative to the first file's folder."""
    offset: Annotated[float | None, Unit("s")] = None
    """The second file's time less the first file's time at the same moment. By default it is estimated."""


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
    spare: dict[str, Any] = field(default_factory=dict, repr=False)
    """The cells of the file's unused columns by name, if `read_log` was asked to keep them."""

    def __len__(self) -> int:
        return len(next(iter(self.channels.values())))

    @property
    def units(self) -> dict[str, str]:
        """The SI unit of each channel."""
        known = channel_units(self.robot) | MARKER_CHANNELS
        return {name: known[name] for name in self.channels}


def read_log(path: FilePath, mapping: Mapping | None = None, keep_spare: bool = False) -> Log:
    """Read a lab's file as a log in SI. A table that uses softtwin's column names, with units, needs no mapping.

    Whatever is left out is named in the "softtwin" logger. With `keep_spare`, the unused columns of the file go to
    `Log.spare` instead.
    """
    mapping = mapping or Mapping()
    with naming_full_memory(path):
        log = _read(path, mapping, mapping.robot, keep_spare)
        if mapping.merge.file:
            other = _read(Path(path).parent / mapping.merge.file, mapping.merge, mapping.robot)
            for name in ("start_time", "rate"):  # The first file's clock is the recording's.
                other.notes.pop(name, None)
            _merge(log, other, mapping.merge.offset)
        if "start_time" in log.notes:
            time = log.channels["time"]
            time -= time[0]
            time.round(6, out=time)  # A float holds today's Unix time no better than that.
    return log


def table_of(path: FilePath, source: Source) -> Table:
    """Read the table of a file with the settings in `source`."""
    rules = {key(name): parse_rule(rule) for name, rule in source.columns.items()}
    names = {name: rule.operand for name, rule in rules.items() if not rule.constant}
    held = [column for name, column in names.items() if name.startswith(_HELD)]
    wanted = Wanted((*names.values(), *source.markers.names), tuple(held))
    return read_table(path, source.sheet, source.take, wanted, source.encoding, _DECIMAL_MARKS[source.decimal])


def report_unused(source: str, names: list[str]) -> None:
    """Name the columns of a file that no rule uses."""
    if names:
        logging.getLogger("softtwin").warning("%s: these columns are not used: %s", source, listed(names, 20))


def _read(path: FilePath, source: Source, robot: str | None, keep_spare: bool = False) -> Log:
    table = table_of(path, source)
    table.used.clear()
    try:
        log, rows = _log_of(table, source, robot)
    except MappingError as error:
        mapped = {key(name): rule for name, rule in source.columns.items()}
        error.advice = describe(table, robot, mapped)
        raise
    unused = [column for index, column in enumerate(table.columns) if index not in table.used]
    if keep_spare:
        cells = {column.name: np.asarray(column.cells) for column in unused}
        log.spare = {name: each[rows] if len(each) >= len(log) else each for name, each in cells.items()}
    else:
        empty = [isinstance(each.cells, np.ndarray) and (each.cells != each.cells).all() for each in unused]
        names = [each.name for each, skip in zip(unused, empty, strict=True) if not skip]
        report_unused(table.source, [name for name in names if key(name) not in ("frame", "sub_frame")])
    return log


def _log_of(table: Table, source: Source, robot: str | None) -> tuple[Log, Any]:
    """Extract a log from a table with the settings in `source`. Also return the index of the rows that it holds."""
    rules = _own_columns(table, source, robot) | {key(name): rule for name, rule in source.columns.items()}
    robot = robot or _guess_robot(rules)
    channels = layout_of(robot).channels if robot else SHARED
    units = column_units(channels.values())
    for name in source.columns:
        if key(name) not in units:
            raise unknown("column to map to", name, units if robot else _known_columns())
    log = Log(table.source, robot, {})
    read_markers(log, table, source)
    parsed = {name: parse_rule(rule, units[name], table) for name, rule in rules.items() if name in units}
    if not (parsed.keys() | log.channels.keys()) - set(SHARED):
        wanted = " or ".join(
            ", ".join(each.required("pressures") + each.required("pose"))
            for each in ([layout_of(robot)] if robot else layouts().values())
        )
        found = table.doubt or f"it has {listed([column.name for column in table.columns], 20)}"
        raise MappingError(f"{table.source} has no markers and no columns like {wanted}: {found}")
    absolute = source.pressure == "absolute"
    values = {name: rule.values(table, units[name], absolute, source.atmosphere) for name, rule in parsed.items()}
    sizes = {name: len(cells) for name, cells in (values | log.channels).items()}
    rows = max(sizes.values())
    if set(sizes.values()) - {1, rows} or sizes.get("time", rows) != rows:
        raise InvalidValueError(f"{table.source}: the columns differ in length: {sizes}")
    values = {name: cells if len(cells) == rows else np.full(rows, cells[0]) for name, cells in values.items()}
    line = _timeline(table, source, parsed.get("time"), values, rows, log.notes)
    log.channels = line.channels | {name: cells[line.rows] for name, cells in log.channels.items()}

    for channel, (_, names) in channels.items():
        count = max((index + 1 for index, name in enumerate(names) if name in values), default=0)
        if not count:
            continue
        if channel not in SHARED:
            names = names[: max(count, len(layout_of(robot).required(channel)))]
        if missing := [name for name in names if name not in values]:
            raise InvalidValueError(f"{table.source} has no column {missing[0]!r}. If it is unused, map it to 0")
        parts = [_windowed(values.pop(name)[line.rows], parsed[name].window, log) for name in names]
        stacked = np.column_stack(parts) if len(parts) > 1 else parts[0][:, None]
        log.channels[channel] = stacked[:, 0] if channel in SHARED else stacked
    _check_ranges(log)
    return log, line.rows


def _known_columns() -> dict[str, str]:
    """The SI unit of each column that some robot's log may have."""
    return column_units(channel for layout in layouts().values() for channel in layout.channels.values())


def _own_columns(table: Table, source: Source, robot: str | None) -> dict[str, str]:
    """The rules for the columns that already have softtwin's names, which may end in a unit as "time_ms" does."""
    known = _known_columns()
    rules: dict[str, str] = {}
    for column in table.columns:
        stem, unit = split_suffix(column.name)
        if unit and key(stem) in known and converts(unit, known[key(stem)]):
            rules.setdefault(key(stem), column.name)
    rules |= {name: name for name in known if name in table}
    if source.columns:  # Then the user has said what matters, and other columns without a unit are named as unused.
        optional = [name for name in rules if name != "time" and known[name] != "1" and not table.repeats(name)]
        unitless = [name for name in optional if not table.unit(rules[name], known[name])]
        rules = {name: rule for name, rule in rules.items() if name not in unitless}
        table.used.clear()
    pose_is_tip = robot and not source.markers.tip and "tip_z" in layout_of(robot).outputs["pose"].columns
    if "tip" in map(key, table.markers()) and not pose_is_tip:  # Those columns belong to a marker named "tip".
        rules = {name: rule for name, rule in rules.items() if name not in ("tip_x", "tip_y", "tip_z")}
    if table.clock is not None and not source.rate:
        others = [each for index, each in enumerate(table.columns) if index != table.clock]
        if not any(is_clock_name(each.name, None) for each in others):  # A device's own clock is the better one.
            rules["time"] = f"{table.clock} [s]"
    return rules


def _guess_robot(rules: dict[str, str]) -> str:
    """Guess the robot: the first registered one whose layout has the most of these columns."""
    own = rules.keys() - SHARED
    counts = {robot: len(own & set(layout.columns)) for robot, layout in layouts().items()}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else ""


def _windowed(values: Array, window: tuple[float, float] | None, log: Log) -> Array:
    """Set the values outside a window of time to zero."""
    if window is None:
        return values
    if "time" not in log.channels:
        raise InvalidValueError(f"{log.source}: 'from' and 'to' need a time column or a rate")
    time = log.channels["time"] - (log.channels["time"][0] if "start_time" in log.notes else 0.0)
    return np.where((time >= window[0]) & (time < window[1]), values, 0.0)


def _timeline(
    table: Table, source: Source, rule: Rule | None, values: dict[str, Array], rows: int, notes: dict[str, Any]
) -> Timeline:
    """Take the time and the episode out of `values`, and note the rate and the time at which the log starts."""
    if rate := source.rate or table.rate:
        notes["rate"] = rate
    if rule is None and not rate:
        check_static(table, rows)
        return Timeline()
    time = values.pop("time") if rule else time_at_rate(table, float(rate or 0), rows)
    line = timeline(table, time, values.pop("episode", None))
    if rule and source.rate:
        replace_stamps(line, table, source.rate, rows)
    if rule and not rule.constant and (text := table.text(rule.operand)) and text.are_times:
        notes["start_time"] = text.first
    elif line.channels["time"][0] > _UNIX_TIME:
        notes["start_time"] = float(line.channels["time"][0])
    return line


def _check_ranges(log: Log) -> None:
    if (log.channels.get("payload", np.zeros(1)) < 0).any():
        raise InvalidValueError(f"{log.source}: payload is a mass, and must not be negative")
    lowest = np.nanmin(log.channels.get("pressures", 0.0), initial=0.0)
    if lowest < -1.05 * ATMOSPHERE:
        raise InvalidValueError(
            f"{log.source}: a pressure of {lowest / 1e3:g} kPa is below a vacuum: check its unit, or empty the cell if "
            "that number stands for a missing sample"
        )


def _merge(log: Log, other: Log, offset: float | None) -> None:
    """Resample the channels of `other` that `log` lacks at the times of `log`, and add them to it."""
    for each in (log, other):
        if "time" not in each.channels:
            raise InvalidValueError(f"{each.source} needs a time column or a rate to be merged")
        if (np.diff(each.channels["time"]) < 0).any():
            raise InvalidValueError(f"{each.source} holds several runs, whose clocks start again: merge one at a time")
    time, other_time = log.channels["time"], other.channels["time"]
    if offset is None:
        cure = (
            f"Give the time in {Path(other.source).name} less that in {Path(log.source).name} under [merge], as in "
            'offset = "1.5 s"'
        )
        offset = estimate_delay(time, _sync_signal(log), other_time, _sync_signal(other), cure)
    if time[0] + offset > other_time[-1] or time[-1] + offset < other_time[0]:
        raise InvalidValueError(f"with an offset of {offset:g} s, {log.source} and {other.source} do not overlap")
    for name, values in other.channels.items():
        if name not in log.channels and name != "episode":
            log.channels[name] = resample(time + offset, other_time, values)
    log.robot = log.robot or other.robot
    log.notes = other.notes | log.notes | {"merged": Path(other.source).name, "merge_offset": offset}


def _sync_signal(log: Log) -> Array:
    preferred = ("pose", "pressures", "setpoints", "markers", *log.channels)
    name = next(name for name in preferred if name in log.channels and name not in SHARED)
    return log.channels[name].reshape(len(log), -1)
