"""Listing the columns of a table, with the options that would map them to a robot's log."""

import re

import numpy as np

from softtwin.data.layouts import layout_of, layouts
from softtwin.data.readers.streams import listed
from softtwin.data.readers.table import Column, Table, is_clock_name, key, split_suffix
from softtwin.errors import InvalidValueError
from softtwin.units import SHOWN, converts

_MAX_LISTED = 60
_WORDS = {"Pa": r"press|druck|^p$|^p_?\d", "rad": r"angle|winkel|theta|bend|pitch"}
"""Parts of names that hint at a quantity in each unit."""
_COMMAND = re.compile(r"set|target|desired|command|cmd|ref|soll")


def describe(table: Table, robot: str | None = None, mapped: dict[str, str] | None = None) -> str:
    """List a table's columns, and the options that complete its mapping. `mapped` holds the rules given so far."""
    markers = table.markers()
    parts = {key(f"{name} {end}") for name in markers for end in ("X", "Y", "Z", "QX", "QY", "QZ", "QW")}
    columns = [
        (index, each) for index, each in enumerate(table.columns) if key(each.name) not in parts or len(markers) < 3
    ]
    labels = [each.name + f" [{each.unit}]" * bool(each.unit) for _, each in columns[:_MAX_LISTED]]
    lines = [f"The columns of {table.source}:"] * bool(columns)
    for (index, column), label in zip(columns, labels, strict=False):
        lines.append(f"{index:>4}  {label:<{max(map(len, labels))}}  {_content(table, column)}")
    lines += [f"      and {len(columns) - _MAX_LISTED} more"] * (len(columns) > _MAX_LISTED)
    lines += [f"Markers: {listed(markers, _MAX_LISTED)}"] * bool(markers)
    lines += [f"Note that {table.doubt}."] * bool(table.doubt)
    robots = [robot] if robot else list(layouts())
    lines.append("Check and complete your robot's options for `softtwin import`. A COLUMN is a name or a number:")
    for name in robots:
        lines.append(f"  --robot {name} {' '.join(_options(table, name, mapped or {}, bool(markers)))}")
    return "\n".join(lines)


def _content(table: Table, column: Column) -> str:
    """Summarise a column's values."""
    alone = Table(table.source, [Column("0", column.cells)], decimal=table.decimal)
    if (text := alone.text("0")) and text.are_times:
        return f"times from {text.first}"
    try:
        values = alone.numbers("0")
    except InvalidValueError:
        return f"text, such as {text.first[:30]!r}" if text else "text"
    if np.isnan(values).all():
        return "empty"
    return f"{len(values):,} values from {np.nanmin(values):.6g} to {np.nanmax(values):.6g}"


def _options(table: Table, robot: str, mapped: dict[str, str], has_markers: bool) -> list[str]:
    layout = layout_of(robot)
    groups = [
        (("time",), "s"),
        (layout.required("pressures"), "Pa"),
        *[(layout.required("pose"), layout.outputs["pose"].unit)] * (not has_markers),
    ]
    options = []
    for names, si in groups:
        likely = [index for index, column in enumerate(table.columns) if _is_likely(column, si)]
        if si == "s" and table.clock in likely:
            likely = [table.clock]
        if si == "s" and not likely and not table.rate and table.clock is None and _rises(table.columns[0]):
            likely = [0]
        if si == "s" and not likely and "time" not in mapped:
            options += ['--rate "RATE Hz"'] * (not table.rate and table.clock is None)
            continue
        for place, name in enumerate(names):
            index = likely[place] if len(likely) == len(names) else None
            column = name if name in table else None if index is None else table.columns[index].name
            rule = mapped.get(name) or _rule(table, column, index, si)
            options.append(f'--column "{name}={rule}"')
    return options + ["--base MARKERS --tip MARKERS"] * has_markers


def _is_likely(column: Column, si: str) -> bool:
    """Whether a column's unit or name suggests that it measures a quantity in the unit `si`."""
    if si == "s":
        return is_clock_name(column.name, column.unit)
    unit = column.unit or split_suffix(column.name)[1]
    fits = converts(unit, si) if unit else bool(re.search(_WORDS.get(si, "$^"), key(column.name)))
    return fits and not _COMMAND.search(key(column.name))


def _rises(column: Column) -> bool:
    cells = np.asarray(column.cells[:1000] if isinstance(column.cells, np.ndarray) else [])
    return len(cells) > 10 and bool((cells[1:] > cells[:-1]).all())


def _rule(table: Table, name: str | None, index: int | None, si: str) -> str:
    if name is None:
        return f"COLUMN [{SHOWN.get(si, (si,))[0]}]"
    if table.repeats(name):
        if index is None:
            return "COLUMN [UNIT]"
        name = str(index)
    return f"{name} [{table.unit(name, si) or 'UNIT'}]"
