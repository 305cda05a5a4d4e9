"""A table of raw columns as read from a file, and their conversion to SI."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.errors import InvalidValueError, unknown
from softtwin.units import Unit

NUMBER = re.compile(r"[-+−]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")

_LABEL = re.compile(r"(.*?)\s*(?:\[([^\[\]]*)\]|\(([^()]*)\))", re.DOTALL)
_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
_USUAL_UNITS = "s ms us ns min Pa hPa kPa MPa mbar bar psi deg rad mrad degrees g kg mm cm m meters millimeters"
_SPELLINGS = {unit.lower(): unit for unit in _USUAL_UNITS.split()} | {"°": "deg", "sec": "s"}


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

    def __contains__(self, name: str) -> bool:
        return any(key(column.name) == key(name) for column in self.columns)

    def __getitem__(self, name: str) -> Column:
        found = [column for column in self.columns if key(column.name) == key(name)]
        if len(found) > 1:
            raise InvalidValueError(f"{self.source} has {len(found)} columns named {name!r}: rename all but one")
        if not found:
            raise InvalidValueError(f"{self.source}: {unknown('column', name, [c.name for c in self.columns[:60]])}")
        return found[0]

    def markers(self) -> list[str]:
        """The names of the markers."""
        keys = {key(column.name) for column in self.columns}
        names = [column.name[:-2] for column in self.columns if key(column.name).endswith("_x")]
        return [name for name in names if {key(f"{name} Y"), key(f"{name} Z")} <= keys]

    def place(self, row: int) -> str:
        """Describe a row's location for an error message, as in "line 12"."""
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def numbers(self, name: str) -> Array:
        """A column as floats, with NaN where a cell is empty."""
        cells = np.asarray(self[name].cells)
        if cells.dtype.kind not in "fiub":
            import pandas as pd

            text = pd.Series(cells).fillna("").astype(str).str.strip().str.replace("−", "-")
            plain = text.str.replace(".", "?").str.replace(",", ".") if self.decimal == "," else text
            cells = pd.to_numeric(plain, errors="coerce").to_numpy(float)
            wrong = np.flatnonzero(np.isnan(cells) & ~text.str.lower().isin(_MISSING).to_numpy())
            if len(wrong):
                raise InvalidValueError(
                    f"{self.source}, {self.place(wrong[0])}: {text[wrong[0]][:40]!r} in column {name!r} is not a plain "
                    f"number with {self.decimal!r} as its decimal mark"
                )
        return np.where(np.isfinite(cells), cells, np.nan).astype(float)

    def in_si(self, name: str, si: str, unit: str | None = None) -> Array:
        """A column converted to the SI unit `si`. If `unit` is given, it overrides the unit in the file."""
        column = self[name]
        unit = unit or column.unit
        if si == "1":
            return self.numbers(name)
        if si == "s" and (seconds := _iso_seconds(column.cells)) is not None:
            return seconds
        if not unit:
            raise InvalidValueError(
                f"{self.source}: column {column.name!r} has no unit. Give it in the header or the mapping, "
                f"as in '{column.name} [{si}]'"
            )
        if "\N{REPLACEMENT CHARACTER}" in unit:
            raise InvalidValueError(f"{self.source}: the unit of {column.name!r} is not in UTF-8: save it as CSV UTF-8")
        try:
            scale = Unit(si).parse(f"1 {_SPELLINGS.get(unit.lower(), unit)}")
        except InvalidValueError as error:
            raise InvalidValueError(f"{self.source}: the unit of column {column.name!r}: {error}") from None
        return self.numbers(name) * scale


def key(name: str) -> str:
    """Normalise a name for comparison, ignoring letter case and the separators between words."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def split_unit(label: str) -> tuple[str, str | None]:
    """Split a label such as "p_a [kPa]" or "p_a (kPa)" into its name and its unit."""
    match = _LABEL.fullmatch(label.strip())
    return (match[1], (match[2] or match[3] or "").strip() or None) if match else (label.strip(), None)


def _iso_seconds(cells: Any) -> Array | None:
    """Seconds since 1970 for ISO 8601 dates with a time of day, or None if the cells are something else."""
    if np.asarray(cells).dtype.kind in "fiub" or not re.match(r"\s*\d{4}-\d\d-\d\d[T ]\d", str(cells[0])):
        return None
    import pandas as pd

    stamps = pd.to_datetime(pd.Series(cells).str.strip(), format="ISO8601", utc=True, errors="coerce")
    return np.asarray((stamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), float)
