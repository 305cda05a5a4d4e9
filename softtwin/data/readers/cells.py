"""Turning cells of text into numbers and times, whichever decimal mark and date format they use."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from softtwin.checks import Array

NUMBER = re.compile(r"[-+−]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")
MISSING = frozenset(
    {"", "-", "--", "—", "–", "nan", "-nan", "nat", "na", "<na>", "n/a", "null", "none", "inf", "-inf", "ovf"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!"}
)
"""The words that programs write for a value that they do not have, in lower case."""

_OTHER = {".": ",", ",": "."}
_SPACED_GROUP = re.compile(r"(?<=\d)['’\xa0\u202f ](?=\d{3}(?!\d))")
_TIME = re.compile(r"^ *(?:(.*?)(\d+):(\d\d)(?::(\d\d?))?(?:([.,:])(\d+))?)?(.*?) *$", re.MULTILINE)
_FILE_NAME_TIME = re.compile(r"^(\d{4}-?\d\d-?\d\d)[_T -](\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[-_.](\d+))?$", re.MULTILINE)
_DAY_AND_MONTH = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d")


class CellError(Exception):
    """A cell cannot be read. The table adds the file, the line and the column to the message."""

    def __init__(self, row: int, cell: str, problem: str) -> None:
        self.row, self.cell, self.problem = row, cell.strip()[:40], problem


def as_float(text: str) -> float:
    """Parse a number that matches `NUMBER`, with either decimal mark and either minus sign."""
    return float(text.replace(",", ".").replace("−", "-"))


def certain_marks(text: str) -> set[str]:
    """The decimal marks that the numbers in `text`, one in each line, prove. "0,02" proves one, and "50,510" none."""
    marks = set()
    for mark, other in _OTHER.items():
        decimal = rf"[{mark}](?:\d{{1,2}}(?!\d)|\d{{4}}|\d+[eE])|(?:(?<![\d.,])0?|\d{{4}}|[{other}]\d{{3}})[{mark}]\d"
        if mark in text and re.search(decimal, text):
            marks.add(mark)
        if other in text and re.search(rf"\d[{other}]\d{{3}}[{other}]\d{{3}}", text):
            marks.add(mark)
    return marks


def looks_grouped(text: str, mark: str) -> bool:
    """Whether `mark` must group thousands, because the column has both "120" and "50,510".

    A program that writes decimals either keeps trailing zeros in every number, or drops them from every number.
    """
    patterns = (rf"[{mark}]\d\d0$", r"^-?\d{3}$")
    return all(re.search(each, text, re.MULTILINE) for each in patterns) and not re.search(r"\d{4}", text)


@dataclass(frozen=True)
class TextCells:
    """A column of which some or all cells are still text. They are converted only if the column is used."""

    values: Array
    """The cells that are known to be numbers."""
    blocks: list[tuple[int, str]]
    """The stretches that are text: the first row of each, and its cells joined by line feeds."""
    decimal: str = ""
    """The decimal mark of the file's other numbers, if they show one."""
    given: bool = False
    """Whether the user has stated that decimal mark."""
    suffix: str = ""
    """The unit that follows each number."""
    large: bool = False
    """Whether the column's unit makes numbers in the thousands likely."""

    @classmethod
    def of(cls, cells: Any, decimal: str) -> "TextCells":
        """Wrap an array of strings or of mixed objects."""
        return cls(
            np.full(len(cells), np.nan), [(0, "\n".join(str(cell).replace("\n", " ") for cell in cells))], decimal
        )

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        cells = self.values.astype(object)
        for start, text in self.blocks:
            cells[start : start + text.count("\n") + 1] = text.split("\n")
        return cells

    @property
    def first(self) -> str:
        """The first cell of text that is not empty."""
        return next((text.lstrip()[:200].partition("\n")[0].strip() for _, text in self.blocks if text.strip()), "")

    @property
    def are_times(self) -> bool:
        """Whether the cells are times of day, with or without a date."""
        return bool(re.search(r"\d:\d\d", self.first) or _FILE_NAME_TIME.match(self.first))

    def numbers(self) -> Array:
        """The cells as floats, with NaN where one is empty."""
        import pandas as pd

        decimal, values = self._decimal_mark(), self.values.copy()
        group = _OTHER[decimal]
        grouped = re.compile(rf"^[-+]?[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+(?=[{decimal}]\d*$|$)", re.MULTILINE)
        for (start, text), (_, original) in zip(self._plain_blocks(), self.blocks, strict=True):
            text = grouped.sub(lambda number: number[0].replace(group, ""), text) if group in text else text
            cells = text.replace(group, "?").replace(decimal, ".").split("\n")
            part = values[start : start + len(cells)]
            part[:] = pd.to_numeric(np.array(cells, object), errors="coerce")
            for row in np.flatnonzero(np.isnan(part)):
                if cells[row].lower() in ("false", "true"):
                    part[row] = cells[row].lower() == "true"
                elif cells[row].lower() not in MISSING:
                    problem = f"is not a plain number with {decimal!r} as its decimal mark"
                    raise CellError(start + int(row), original.split("\n")[row], problem)
        return values

    def _plain_blocks(self) -> Iterator[tuple[int, str]]:
        """The blocks without units, padding, and blanks or apostrophes between thousands."""
        padding = re.compile(rf"^[ \xa0']+|[ \xa0]*(?:{re.escape(self.suffix)})?[ \xa0]*$", re.MULTILINE)
        for start, text in self.blocks:
            if self.suffix or re.search("[ '’\xa0\u202f]", text):
                text = _SPACED_GROUP.sub("", padding.sub("", text))
            yield start, text.replace("−", "-")

    def _decimal_mark(self) -> str:
        """Work out the column's decimal mark, or refuse a number that has two readings."""
        if self.given:
            return self.decimal
        marks = set[str]().union(*(certain_marks(text) for _, text in self._plain_blocks()))
        if marks:
            return marks.pop() if len(marks) == 1 else self.decimal or "."
        for start, text in self._plain_blocks():
            if doubtful := re.search(r"^[-+]?\d+([.,])\d{3}$", text, re.MULTILINE):
                mark = doubtful[1]
                grouped = any(looks_grouped(each, mark) for _, each in self._plain_blocks())
                if mark == self.decimal or (mark == "." and not (self.decimal or grouped or self.large)):
                    return mark
                # In a coarse unit, it may be a decimal that another program wrote, as a board does beside a PC's clock.
                if (grouped and mark == ",") or (self.decimal and (grouped or self.large)):
                    return _OTHER[mark]
                readings = f"{doubtful[0].replace(mark, '')} or {doubtful[0].replace(mark, '.')}"
                problem = f"is ambiguous: it may mean {readings}. Import it with --decimal point or --decimal comma"
                raise CellError(start + text.count("\n", 0, doubtful.start()), doubtful[0], problem)
        return self.decimal or "."

    def seconds(self, source: str) -> Array:
        """Times as seconds: since 1970 if they have a date, and else since the midnight before the first."""
        values, which = self.values.copy(), np.full(len(self), -1, np.int32)
        minutes: dict[tuple[str, ...], int] = {}
        short = False
        for start, text in self.blocks:
            cells = _TIME.findall(_FILE_NAME_TIME.sub(r"\1 \2:\3:\4.\g<5>0", text))
            for row, (date, hour, minute, second, mark, fraction, zone) in enumerate(cells, start):
                if not hour:
                    if zone.lower() not in MISSING:
                        raise CellError(row, zone, "is not a time")
                    continue
                if not (second or date or zone):  # A stopwatch, or Excel, has written minutes and seconds.
                    if not fraction:
                        raise CellError(row, f"{hour}:{minute}", "may be hours or minutes: write it as h:mm:ss")
                    hour, minute, second, short = "0", hour, minute, True
                fraction = fraction.zfill(3) if mark == ":" else fraction
                values[row] = float(f"{second or 0}.{fraction}")
                which[row] = minutes.setdefault((date, hour, minute, zone), len(minutes))
        starts = _minute_starts(list(minutes), source)
        if np.isnan(starts).any():
            row = int(np.argmax(which == np.isnan(starts).argmax()))
            raise CellError(row, str(np.asarray(self)[row]), "is not a date that can be read: write it year first")
        if not any(date for date, *_ in minutes):
            period = 3600 if short else 86400
            stamped = np.flatnonzero(which >= 0)
            wraps = np.diff(starts[which[stamped]], prepend=starts[which[stamped[0]]]) < -0.75 * period
            values[stamped] += period * np.cumsum(wraps)
        values += np.append(starts, 0.0)[which]
        return values


def _minute_starts(minutes: list[tuple[str, ...]], source: str) -> Array:
    """The time in s at which each minute starts. Parsing whole minutes takes one call for thousands of rows."""
    import pandas as pd

    if all(re.fullmatch(r"(\d+ days?,? *)?", date) and not zone for date, _, _, zone in minutes):
        days = [int(date.split()[0]) if date else 0 for date, *_ in minutes]
        return 60.0 * np.array(
            [(24 * day + int(each[1])) * 60 + int(each[2]) for day, each in zip(days, minutes, strict=True)]
        )
    minutes = [(*rest, re.sub(r" [A-Z]{2,3}T\b", "", zone)) for *rest, zone in minutes]  # A name like CST is ambiguous.
    texts = [f"{date.rstrip('_-T') or '1970-01-01'} {hour}:{minute}:00{zone}" for date, hour, minute, zone in minutes]
    readings = []
    for day_first in (False, True) if _DAY_AND_MONTH.match(texts[0]) else (False,):
        stamps = pd.to_datetime(texts, format="mixed", dayfirst=day_first, utc=True, errors="coerce")
        readings.append(np.asarray((stamps - pd.Timestamp(0, tz="UTC")).total_seconds(), float))
    best = min(readings, key=np.ptp)
    if any(np.ptp(each - best) > 0 for each in readings) and np.diff(best).max() > 86400:
        logging.getLogger("softtwin").warning(
            "%s: %r may have the day or the month first. The reading that gives the shorter log is used",
            source,
            texts[0],
        )
    return best
