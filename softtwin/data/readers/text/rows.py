"""Parsing the rows of a text table block by block, so that memory holds little but the numbers."""

import io
import logging
import re
from array import array
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from softtwin.data.readers.cells import MISSING, TextCells, certain_marks, looks_grouped
from softtwin.data.readers.memory import check_memory
from softtwin.data.readers.table import Column, Table, key, split_unit
from softtwin.data.readers.text.dialect import BLANKS, Dialect, kind_of
from softtwin.data.readers.text.header import Header, is_units, unit_in_cells
from softtwin.data.readers.text.omissions import Omissions, is_cut, lacks_decimals
from softtwin.errors import InvalidValueError
from softtwin.units import USUAL_UNIT

_GARBLED = re.compile(r"[\0-\x08\x0e-\x1f\x7f-\x9f\ufffd]")
_FINE_UNITS = ("pa", "ms", "us", "µs")
_UNEVEN = "with too few or too many cells"
_MAX_UNEVEN = 0.05
"""The largest share of rows with the wrong number of cells that is taken for glitches."""
_NEIGHBOURS = 20
"""The number of rows with which the first and the last row are compared, to see whether they are cut."""


def read_rows(blocks: Iterable[str], dialect: Dialect, header: Header, source: str, decimal: str | None) -> Table:
    """Parse a file's rewritten text, which comes in blocks of whole lines."""
    sieve, store = _Sieve(dialect, header, source), _Store(dialect, header, source, decimal)
    for block in blocks:
        store.add(sieve.rows_of(block))
    if sieve.uneven > _MAX_UNEVEN * len(sieve.lines):
        raise InvalidValueError(
            f"{source}: most rows have {len(header.kinds) - dialect.stamped} cells, and {sieve.uneven:,} differ, "
            f"such as {sieve.left_out.examples[_UNEVEN][0]}. Keep one table in the file, and if commas are also marks "
            "within numbers, separate the cells with semicolons"
        )
    if not sieve.lines:
        raise InvalidValueError(f"{source} has no rows of numbers")
    sieve.left_out.report()
    if sieve.padded:
        warning = "%s: %d row(s) end early, first in line %d. Their last cells are read as missing"
        logging.getLogger("softtwin").warning(warning, source, len(sieve.padded), sieve.padded[0])
    if header.doubt:
        logging.getLogger("softtwin").warning("%s: %s", source, header.doubt)
    parts = [
        (name, store.cells(index), unit_in_cells(header, index) or unit)
        for index, (name, unit) in enumerate(header.labels)
    ]
    if dialect.stamped:  # The values keep the numbers that they have without stamps.
        parts.append(parts.pop(0))
    columns = [Column(name or str(index), cells, unit) for index, (name, cells, unit) in enumerate(parts)]
    clocks = [np.asarray(each.cells) for each in columns if each.name == "X_Value"]
    if not all(np.array_equal(clocks[0], each) for each in clocks[1:]):
        warning = "%s: its channels have different times. The first X_Value is used, unless you map another to time"
        logging.getLogger("softtwin").warning(warning, source)
    clock = len(columns) - 1 if dialect.stamped else 0 if header.timed else None
    lines = np.frombuffer(sieve.lines, np.uint32)
    return Table(source, columns, header.rate, lines=lines, clock=clock, restarts=sieve.restarts, doubt=header.doubt)


class _Sieve:
    """Separates the rows from the other lines.

    A regular expression passes over each stretch of ordinary rows, and only the other lines are looked at one by one.
    """

    def __init__(self, dialect: Dialect, header: Header, source: str) -> None:
        self.dialect, self.header, self.source = dialect, header, source
        self.left_out = Omissions(source)
        self.lines = array("I")
        """The line number of each row."""
        self.restarts: list[int] = []
        """The rows before which the header comes again."""
        self.padded = array("I")
        """The line numbers of the rows that lack their last values."""
        self.uneven = 0
        self._number = 0
        self._latest: deque[str] = deque(maxlen=_NEIGHBOURS)
        self._ordinary = _ordinary_rows(dialect, header)
        self._own = [self._without_stamp(line) for line in header.lines]
        self._names = [key(name) for name, _ in header.labels]

    def rows_of(self, block: str) -> str:
        """The rows in the next block, each with one cell for each column."""
        rows, position = [], 0
        while position < len(block):
            end = self._ordinary.match(block, position).end() if self._number > self.header.start else position  # type: ignore[union-attr]
            if end > position:
                rows.append(stretch := block[position:end])
                count = stretch.count("\n")
                self.lines.frombytes(np.arange(self._number + 1, self._number + count + 1, dtype=np.uint32).tobytes())
                self._latest.extend(stretch[:-1].rsplit("\n", _NEIGHBOURS)[-_NEIGHBOURS:])
                self._number += count
            else:
                end = block.find("\n", position) + 1 or len(block)
                self._number += 1
                if row := self._judge(block[position:end].rstrip("\n"), block[end - 1] == "\n", end == len(block)):
                    rows.append(row + "\n")
                    self.lines.append(self._number)
                    self._latest.append(row)
            position = end
        if rows and self._drops_last_row():
            rows[-1] = rows[-1][: rows[-1].rfind("\n", 0, -1) + 1]
        return "".join(rows)

    def _drops_last_row(self) -> bool:
        """Leave out the latest row if its last number is cut, although its line has an end."""
        *above, last = ((self.dialect.cells(line) or [""])[-1] for line in self._latest)
        if not lacks_decimals(last, above):
            return False
        line = self.dialect.separator.join(self.dialect.cells(self._latest.pop()))
        self.left_out.add("cut off", self.lines.pop(), line)
        self.restarts = [min(row, len(self.lines)) for row in self.restarts]
        return True

    def _judge(self, line: str, ended: bool, last: bool) -> str | None:
        """Return a line as a row, or else note why it is none."""
        cells, header, width = self.dialect.cells(line), self.header, len(self.header.kinds)
        if not any(cells[header.stamped :]):
            return None
        text, first = self._without_stamp(line), not self.lines
        if self._own and text.endswith(self._own[0]):  # After a reset, it may follow a cut row on the same line.
            self.restarts += [len(self.lines)] * (not first)
            reason = "cut off by the header" * (text != self._own[0])
        elif text in self._own:
            reason = ""
        elif self._number <= header.start:
            reason = "above the table"
        elif not header.is_row(cells):
            self._check_not_a_header(cells)
            reason = "of text"
        elif any(_GARBLED.search(cell) for cell, kind in zip(cells, header.kinds, strict=False) if kind != "text"):
            reason = "with garbled characters"
        elif any(kind_of(cell) == "number" for cell in cells[width:]) or (
            len(cells) < header.needed and not header.ragged
        ):
            reason = "cut off" if (first or last) and len(cells) < width else _UNEVEN
            self.uneven += reason == _UNEVEN
        elif (first and self._starts_cut(cells)) or (not ended and self._ends_cut(cells)):
            reason = "cut off"
        else:
            self.padded.extend([self._number] * (len(cells) < header.needed))
            quoted = ('"' + cell.replace('"', '""') + '"' for cell in (cells + [""] * width)[:width])
            return self.dialect.separator.join(quoted)
        if reason:
            self.left_out.add(reason, self._number, line)
        return None

    def _without_stamp(self, line: str) -> str:
        return (line.partition(f'"{self.dialect.separator}')[2] or line if self.header.stamped else line).strip()

    def _check_not_a_header(self, cells: list[str]) -> None:
        """Refuse a second header that puts some of the same names elsewhere, or that gives the columns other units."""
        labels = [(key(name), unit) for name, unit in map(split_unit, cells)]
        shared = [(index, *label) for index, label in enumerate(labels) if label[0] and label[0] in self._names]
        other_names = len(shared) > 1 and any(
            self._names[index : index + 1] != [name] or unit not in (None, self.header.labels[index][1])
            for index, name, unit in shared
        )
        units = zip((cell.strip("[]() ") for cell in cells), self.header.labels, strict=False)
        is_units_row = len(self._own) > 1 and len(cells) >= self.header.needed and is_units(cells)
        other_units = is_units_row and any(
            own and re.fullmatch(USUAL_UNIT, unit, re.I) and unit != own for unit, (_, own) in units
        )
        if other_names or other_units:
            raise InvalidValueError(
                f"{self.source}, line {self._number}: a header with other columns or units starts here. Split the file"
            )

    def _starts_cut(self, cells: list[str]) -> bool:
        """Whether the first number of a dump lacks its first digits: it is shorter than the next, and far from them."""
        column = int(self.header.stamped)
        texts = [cells[column], *(row[column] for row in self.header.rows[1:_NEIGHBOURS])]
        if self.header.lines or len(texts) < 10 or not all(re.fullmatch(r"-?\d*\.?\d+", text) for text in texts):
            return False
        steps = abs(np.diff([float(text) for text in texts]))
        return len(texts[0]) < min(map(len, texts[1:])) and bool(steps[0] > 10 * steps[1:].max())

    def _ends_cut(self, cells: list[str]) -> bool:
        above = [self.dialect.cells(line)[len(cells) - 1 : len(cells)] for line in self._latest]
        return is_cut(cells[-1], [cell for each in above for cell in each])


def _ordinary_rows(dialect: Dialect, header: Header) -> re.Pattern[str]:
    """A pattern for a stretch of lines that have one cell of the right kind for each column."""
    blanks = dialect.separator == BLANKS
    between = r"[ \t]++" if blanks else re.escape(dialect.separator)
    excluded, repeat = (r"\s", "++") if blanks else (between, "*+")
    marks = "".join(mark for mark in ", " if mark != dialect.separator)
    number = rf'[-+\d.eE{marks}]{repeat}(?:(?i:nan)|(?<!\d)"[-+\d.,eE]*+")?+'
    text = rf'(?:"[^"\n\0]*+"|[^"\n\0{excluded}]{repeat})'
    cells = {"number": rf"(?:{number}|(?i:nan))" if blanks else number, "empty": number, "text": text}
    parts = [cells.get(kind, rf'(?=[ "]*+[-+\d]){text}') for kind in header.kinds]
    row = between.join(parts[: header.needed]) + "".join(f"(?:{between}{part})?+" for part in parts[header.needed :])
    row = rf"[ \t]*+{row}[ \t]*+" if blanks else row
    # Beyond its stamp, a row must have a digit in a column of numbers.
    first = next(index for index, kind in enumerate(header.kinds) if kind != "text" and index >= header.stamped)
    ahead = r"[ \t]*+" * blanks + (text + between) * first
    return re.compile(rf"(?:(?={ahead}[^\n\d]*+\d){row}\n)*+", re.ASCII)


class _Store:
    """Parses blocks of rows, and keeps each column as numbers, or as text where it has anything else."""

    def __init__(self, dialect: Dialect, header: Header, source: str, decimal: str | None) -> None:
        self._dialect, self._header, self._source, self._given = dialect, header, source, decimal
        samples = ["\n".join(column) for column in zip(*header.rows, strict=True)]
        numeric = [text for text, kind in zip(samples, header.kinds, strict=True) if kind in ("number", "quantity")]
        marks = set[str]().union(*map(certain_marks, numeric))
        self._decimal = decimal or (marks.pop() if len(marks) == 1 else "")
        # In so small a unit, "50.510" may well mean 50510.
        self._fine = [dialect.separator != "," and (unit or "").lower() in _FINE_UNITS for _, unit in header.labels]
        self._as_text = {
            index: object
            for index, (text, kind) in enumerate(zip(samples, header.kinds, strict=True))
            if kind not in ("number", "empty")
            or (not self._decimal and (looks_grouped(text, ".") or (self._fine[index] and "." in text)))
        }
        self._values = [array("d") for _ in samples]
        self._texts: list[list[tuple[int, str]]] = [[] for _ in samples]
        self._bytes = 0

    def add(self, rows: str) -> None:
        """Parse more rows."""
        import pandas as pd  # It is slow to load, and reading images does not need it.

        if not rows:
            return
        separator = self._dialect.separator
        try:
            frame = pd.read_csv(
                io.BytesIO(rows.encode(errors="replace").replace(b"\0", b"")),
                sep=r"\s+" if separator == BLANKS else separator,
                names=range(len(self._values)),
                index_col=False,
                dtype=self._as_text,
                decimal="," if self._decimal == "," != separator else ".",
                na_values=MISSING,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            if "out of memory" in str(error):
                raise MemoryError from None
            raise InvalidValueError(f"{self._source} is not a table: {error}".strip()) from None
        for index, values in enumerate(self._values):
            column = frame[index]
            if column.dtype.kind in "fiub":
                values.frombytes(column.to_numpy(float).tobytes())
            else:
                self._texts[index].append((len(values), "\n".join(map(str, column.to_numpy(object, na_value="")))))
                values.frombytes(np.full(len(frame), np.nan).tobytes())
                self._bytes += len(self._texts[index][-1][1])
        self._bytes += 8 * frame.size
        check_memory(self._bytes)

    def cells(self, index: int) -> Any:
        """The cells of one column."""
        values = np.frombuffer(self._values[index], float)
        if not self._texts[index]:
            return values
        unit = unit_in_cells(self._header, index) or ""
        return TextCells(values, self._texts[index], self._decimal, bool(self._given), unit, self._fine[index])
