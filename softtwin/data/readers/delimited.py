"""Reading tables in text files: CSV, TSV, and the exports of Motive, Vicon Nexus and Qualisys."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from softtwin.data.readers.exports import read_export
from softtwin.data.readers.table import NUMBER, Column, Table, key, split_unit
from softtwin.errors import InvalidValueError

Rows = list[list[str]]
Labels = list[tuple[str, str | None]]

_HEADER_LINES = 300
"""The number of lines at the top of a file that are searched for the header."""
_BLANKS = " "


def read_delimited(text: str, source: str) -> Table:
    """Parse the table in `text`, whose lines end in a line feed. Errors name `source`."""
    import pandas as pd

    if "\0" in text:
        raise InvalidValueError(f"{source} is not text in UTF-8: save it as CSV UTF-8")
    if export := read_export(io.StringIO(text), source):
        return export
    lines = text.split("\n", _HEADER_LINES)[:_HEADER_LINES]
    try:
        separator = max(("\t", ";", ",", "|", _BLANKS), key=lambda each: _separator_score(_cells(lines, each)))
        rows = _cells(lines, separator)
        start = _first_data_row(rows, source)
        head = [row for row in rows[:start] if any(row)]
        labels, rate = _labels(head, max(map(len, rows[start:])), source)
        sample = [cell for row in rows[start:] for cell in row if NUMBER.fullmatch(cell)]
        decimal = "," if any("," in cell for cell in sample) and not any("." in cell for cell in sample) else "."
        frame = pd.read_csv(
            io.StringIO(text.split("\n", start)[-1]),
            sep=r"\s+" if separator == _BLANKS else separator,
            names=range(len(labels)),
            decimal=decimal,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise InvalidValueError(f"{source} is not a table with as many cells in each row: {error}".strip()) from None
    frame = frame.dropna(how="all")
    columns = [Column(name, frame[index].to_numpy(), unit) for index, (name, unit) in enumerate(labels)]
    table = Table(source, columns, rate, decimal, frame.index.to_numpy() + start + 1)
    if separator == "," and rate is None and head and len(labels) <= 2 * len(head[-1]) > 2:
        _check_no_extra_numbers(table, frame.iloc[:, len(head[-1]) :].select_dtypes("number").notna().any(axis=1))
    return table


def _check_no_extra_numbers(table: Table, has_extra: ArrayLike) -> None:
    """Refuse rows with numbers past the header's end, which a decimal comma leaves in a file separated by commas."""
    if np.any(has_extra):
        raise InvalidValueError(
            f"{table.source}, {table.place(int(np.argmax(has_extra)))}: the row has more numbers than the header has "
            "names. Name every column, and write decimals with a point or separate the cells with semicolons"
        )


def _cells(lines: Sequence[str], separator: str) -> Rows:
    if separator == _BLANKS:
        return [re.findall(r"\S+(?: \[[^\]]*\])?", line) for line in lines]
    return [[cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])] for line in lines]


def _is_data(row: Sequence[str]) -> bool:
    """Whether at least a third of the filled cells are numbers."""
    filled = [cell for cell in row if cell and cell.lower() != "nan"]
    return bool(filled) and 3 * sum(bool(NUMBER.fullmatch(cell)) for cell in filled) >= len(filled)


def _separator_score(rows: Rows) -> int:
    """Score a separator by the number of rows that it splits into numbers."""
    return sum(len(row) > 1 and _is_data(row) and not any(";" in cell or "\t" in cell for cell in row) for row in rows)


def _first_data_row(rows: Rows, source: str) -> int:
    """Find the first row of numbers after the last row of names, since titles and settings may also hold numbers."""
    counts = Counter(sum(map(bool, row)) for row in rows if _is_data(row))
    if not counts:
        raise InvalidValueError(f"{source} has no rows of numbers in its first {_HEADER_LINES} lines")
    width = counts.most_common(1)[0][0]
    names = [
        index
        for index, row in enumerate(rows)
        if 2 * sum(map(bool, row)) > width and not any(map(NUMBER.fullmatch, row)) and set(row) - {"", "nan", "NaN"}
    ]
    last = max(index for index, row in enumerate(rows) if _is_data(row) and sum(map(bool, row)) == width)
    after = max((index for index in names if index < last), default=-1)
    if after >= 0 and any(row == rows[after] for row in rows[:after]):
        raise InvalidValueError(f"{source}, line {after + 1}: the header comes again. Keep one log in each file")
    first = next(index for index in range(after + 1, len(rows)) if _is_data(rows[index]))
    if after >= 0 and sum(_is_data(row) and sum(map(bool, row)) >= width for row in rows[:after]) > 8:
        raise InvalidValueError(f"{source}, line {after + 1}: text stands among the rows of numbers")
    return first


def _labels(head: Rows, width: int, source: str) -> tuple[Labels, float | None]:
    """A name and a unit for each column, and the rate if the rows above the data state it."""
    width = max(width, len(head[-1]) if head else 0)
    head = [row + [""] * (width - len(row)) for row in head]
    labels, rate = _plain(head), None
    labels += [("", None)] * (width - len(labels))
    return [(name or str(index), unit) for index, (name, unit) in enumerate(labels[:width])], rate


def _plain(head: Rows) -> Labels:
    """Parse a header that is one row of names, optionally followed by a row of units."""
    if not head:
        return []
    labels = [split_unit(cell.lstrip("#% ")) for cell in head[-1]]
    only_units = not any(name for name, _ in labels) or key(head[-1][0]) in ("s", "ms", "sec")
    if only_units and len(head) > 1:
        names = [split_unit(cell.lstrip("#% ")) for cell in head[-2]]
        return [(name, own or unit or bare or None) for (name, own), (bare, unit) in zip(names, labels, strict=False)]
    return labels
