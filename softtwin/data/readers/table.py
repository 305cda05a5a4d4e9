"""A table of raw columns as read from a file, and their conversion to SI."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.data.readers.cells import CellError, TextCells
from softtwin.errors import InvalidValueError, unknown
from softtwin.units import USUAL_UNIT, Unit, converts, usual_spelling

Label = tuple[str, str | None]
"""A column's name, and its unit if it has one."""

_LABEL = re.compile(r"(.*?)(?!\[\d+\]$)\s*(?:\[([^\[\]]*)\]|\(((?:[^()]|\(\w+\))*)\))", re.DOTALL)
_SUFFIXED = re.compile(rf"(.+?)(?: in |\s*[ _/,]\s*)({USUAL_UNIT})")
_CLOCK_NAME = re.compile(
    r"t|(?:(?:elapsed|unix|system|host|pc)_?)?(?:time(?:_?stamp)?|zeit|temps|tiempo|millis|micros|sec(?:ond)?s?)(?:_\w{1,3})?"
)


class MappingError(InvalidValueError):
    """A table cannot become a log until the mapping says more about it."""

    advice = ""
    """The table's columns, and the options that would complete the mapping."""


@dataclass(frozen=True)
class Column:
    """A named column of cells, which may still be text, with the unit that the file gives it."""

    name: str
    cells: Any
    unit: str | None = None
    time: Array | None = None
    """The time of each cell in s, if the column has a clock of its own."""


@dataclass
class Table:
    """The columns of one file. A marker is three of them: "tip X", "tip Y" and "tip Z"."""

    source: str
    columns: list[Column]
    rate: float | None = None
    """The sample rate in Hz, if the file states it."""
    decimal: str = "."
    lines: Any = field(default=None, repr=False)
    """The line number of each row in the file."""
    clock: int | None = None
    """The index of a column that the format makes the time, although it has another name."""
    restarts: Sequence[int] = ()
    """The rows before which the header comes again."""
    doubt: str = ""
    """The reason why the names in the file are not used, if they are not."""
    up: str = "y"
    """The axis that is usually up in this format."""
    used: set[int] = field(default_factory=set)
    """The indices of the columns that have been looked up."""

    def __contains__(self, name: str) -> bool:
        return bool(self._find(name))

    def __getitem__(self, name: str) -> Column:
        found = self._find(name)
        if len(found) > 1:
            raise MappingError(
                f"{self.source} has {len(found)} columns named {name!r}: pick one by its number, which is "
                f"{' or '.join(map(str, found))}"
            )
        if not found:
            problem = unknown("column", name, [column.name for column in self.columns[:60]])
            raise InvalidValueError(f"{self.source}: {problem}{f'. Note that {self.doubt}' * bool(self.doubt)}")
        self.used.update(found)
        return self.columns[found[0]]

    def _find(self, name: str) -> list[int]:
        """The indices of the columns with this name, with or without their brackets, or else with this number."""
        wanted, columns = key(name), list(enumerate(self.columns))
        return (
            [index for index, column in columns if key(column.name) == wanted]
            or [index for index, column in columns if (key(column.name), column.unit) == _keyed_label(name)]
            or [index for index, _ in columns if str(index) == wanted == name.strip()]
        )

    def repeats(self, name: str) -> bool:
        """Whether more than one column has this name."""
        return sum(key(column.name) == key(name) for column in self.columns) > 1

    def markers(self) -> list[str]:
        """The names of the markers."""
        keys = {key(column.name) for column in self.columns}
        names = [column.name[:-2] for column in self.columns if key(column.name).endswith("_x")]
        return [name for name in names if {key(f"{name} Y"), key(f"{name} Z")} <= keys]

    def place(self, row: int) -> str:
        """Describe a row's location for an error message, as in "line 12"."""
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def text(self, name: str) -> TextCells | None:
        """Return a column's cells if any of them are text, and otherwise None."""
        cells = self[name].cells
        if isinstance(cells, TextCells):
            return cells
        return None if np.asarray(cells).dtype.kind in "fiub" else TextCells.of(np.asarray(cells), self.decimal)

    def numbers(self, name: str) -> Array:
        """A new array with a column's cells as floats, and NaN where a cell is empty. Times become seconds."""
        try:
            if text := self.text(name):
                values = text.seconds(self.source) if text.are_times else text.numbers()
            else:
                values = np.array(self[name].cells, float)
        except CellError as error:
            raise InvalidValueError(
                f"{self.source}, {self.place(error.row)}: {error.cell!r} in column {name!r} {error.problem}"
            ) from None
        values[np.isinf(values)] = np.nan
        return values

    def unit(self, name: str, si: str) -> str | None:
        """The unit that the file gives a column. It may end the name, as in "p_kPa", if it converts to `si`."""
        column = self[name]
        if (text := self.text(name)) and text.are_times:
            return "s"
        suffix = split_suffix(column.name)[1]
        return column.unit or (suffix if suffix and converts(suffix, si) else None)

    def scale(self, name: str, si: str, unit: str | None = None) -> float:
        """The factor that converts a column to the SI unit `si`. If `unit` is given, it overrides the file's unit."""
        column, text = self[name], self.text(name)
        if si == "1":
            return 0.01 if (unit or column.unit) == "%" else 1.0
        unit = "s" if text and text.are_times else unit or self.unit(name, si)
        if not unit:
            raise MappingError(
                f"{self.source}: column {column.name!r} has no unit. Give it in the header or the mapping, "
                f"as in '{column.name} [{si}]'"
            )
        try:
            return scale_of(unit, si)
        except InvalidValueError as error:
            hint = "" if unit.isascii() else ". If the unit is garbled, give the file's --encoding"
            raise InvalidValueError(f"{self.source}: the unit of column {column.name!r}: {error}{hint}") from None

    def in_si(self, name: str, si: str, unit: str | None = None) -> Array:
        """A column converted to the SI unit `si`. If `unit` is given, it overrides the unit in the file."""
        scale, values = self.scale(name, si, unit), self.numbers(name)
        values *= scale
        return values


@functools.lru_cache(1 << 14)
def key(name: str) -> str:
    """Normalise a name for comparison, ignoring letter case and the separators between words."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@functools.lru_cache(1 << 8)
def _keyed_label(label: str) -> Label:
    name, unit = split_unit(label)
    return key(name), unit


def scale_of(unit: str, si: str) -> float:
    """The factor that converts a unit, as a log spells it, to `si`."""
    return Unit(si).parse(f"1 {usual_spelling(unit)}")


def split_unit(label: str) -> Label:
    """Split a label such as "p_a [kPa]" or "p_a (kPa)" into its name and its unit."""
    match = _LABEL.fullmatch(label.strip())
    return (match[1], (match[2] or match[3] or "").strip() or None) if match else (label.strip(), None)


def split_suffix(name: str) -> Label:
    """Split a name such as "p_kPa", "p / kPa" or "p in kPa" into its stem and what may be its unit."""
    match = _SUFFIXED.fullmatch(name)
    return (match[1], match[2]) if match else (name, None)


def is_clock_name(name: str, unit: str | None) -> bool:
    """Whether a column with this name and unit is probably a clock."""
    return bool(_CLOCK_NAME.fullmatch(key(name))) or (unit or name).lower() in ("s", "ms", "sec")
