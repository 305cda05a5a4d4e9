"""How the lines of a text file split into cells, and what kind of value a cell holds."""

import csv
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from softtwin.data.readers.cells import MISSING, NUMBER
from softtwin.units import USUAL_UNIT

Kind = Literal["empty", "number", "quantity", "time", "text"]

BLANKS = " "
SEPARATORS = ("\t", ";", ",", "|", BLANKS)
"""The separators between cells. Of two that split a file equally well, the first is taken."""

_DATE = r"\d{1,4}[-/. ](?:\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4}|\d\d?\. \w+\.? \d{4}"
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.:]\d+|,\d{3}(?=[\] ]))?(?: ?[AP]M)?"
STAMP = re.compile(rf"^\[?((?:(?:{_DATE})[ T])?{_CLOCK})(?:\]:?|[ \t]*(?:-?>|[-:](?= )|(?=[ \t])))[ \t]*", re.M)
"""The time that a serial monitor writes before each line."""
_WRAPPED = re.compile(r"""^"?(?:b'|[\[(<"])([^\n\[\]"]*?)(?:\\r)?(?:\\n)?['\])>"]"?,?[ \t]*$""", re.M)
"""A row inside brackets or quotes, as Python prints a list or a line of bytes."""
_TIME = re.compile(
    rf"(?:[A-Za-z]{{3,9}},? )?(?:(?:{_DATE}|\d{{8}}|\d+ days?|[A-Za-z]{{3}} +\d\d?)(?:,? +|[T_-]))?"
    rf"\d+:\d\d(?::\d\d?)?(?:[.,:]\d+)?(?: ?(?:[AaPp][Mm]|Z|[A-Z]{{2,3}}[TC]|[-+]\d\d:?\d\d|\d{{4}}))*"
    r"|\d{4}-?\d\d-?\d\d[_T -]\d\d[-_.]?\d\d[-_.]?\d\d(?:[-_.]\d+)?"
)
_GROUPED = re.compile(r"[-+−]?\d{1,3}(?:([.,'’\xa0\u202f ])\d{3})+(?:(?!\1)[.,]\d+)?")
QUANTITY = re.compile(rf"{NUMBER.pattern} ?({USUAL_UNIT}|[A-Za-z]{{1,3}})")
SETTING_WEIGHT = 0.1
"""How much a line with a single value counts towards the form of a table. It is probably a setting."""
_SCORED_LINES = 60


@dataclass(frozen=True)
class Dialect:
    """The separator of a file, and what surrounds each of its rows."""

    separator: str
    stamped: bool = False
    wrapped: bool = False

    def rewrite(self, text: str) -> str:
        """Turn the lines in `text` into plain rows. A serial monitor's stamp becomes the first cell."""
        if self.stamped:
            return STAMP.sub(rf'"\1"{self.separator}', text)
        return _WRAPPED.sub(r"\1", text) if self.wrapped else text

    def cells(self, line: str) -> list[str]:
        """Split a rewritten line."""
        if self.separator == BLANKS:
            return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
        try:
            return [
                cell.strip() for cell in next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])
            ]
        except csv.Error:  # A cell is too long to be part of a table.
            return ["…"]


@functools.lru_cache(1 << 12)
def kind_of(cell: str) -> Kind:
    """The kind of value in a cell. Words such as NaN count as empty."""
    if NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell):
        return "number"
    if cell.lower() in MISSING:
        return "empty"
    return "time" if _TIME.fullmatch(cell) else "quantity" if QUANTITY.fullmatch(cell) else "text"


def find_dialect(sample: Sequence[str]) -> Dialect:
    """Choose the dialect that splits these lines most cleanly into numbers."""
    lines = [line for line in sample if re.search(r"\d", line) and not line.startswith(("#", "%", "//"))]
    lines = lines[:: 1 + len(lines) // _SCORED_LINES]
    stamped, wrapped = (2 * sum(bool(each.match(line)) for line in lines) > len(lines) for each in (STAMP, _WRAPPED))
    marked = stamped and 2 * sum(line.startswith("[") or ">" in line for line in lines) > len(lines)
    # A time that only a blank or a tab follows may also be the table's own first column.
    choices = (True,) if marked else (False, True) if stamped else (False,)
    dialects = [Dialect(separator, each, wrapped and not stamped) for each in choices for separator in SEPARATORS]
    scores = [sum(_cleanness(each.cells(each.rewrite(line))) for line in lines) for each in dialects]
    # Blanks split most lines about as well as tabs do, but they lose the empty cells.
    scores = [score * (0.7 if each.separator == BLANKS else 1) for each, score in zip(dialects, scores, strict=True)]
    return next(each for each, score in zip(dialects, scores, strict=True) if score >= 0.98 * max(scores))


def _cleanness(cells: Sequence[str]) -> float:
    """Score a split line from 0 to 1. It loses for each cell that another separator would split into numbers."""
    values = [cell for cell in cells if kind_of(cell) not in ("empty", "text")]
    unsplit = 0
    for cell in cells:
        if kind_of(cell) == "text":
            numbers = [kind_of(part.strip("[]()<>")) != "text" for part in re.split(r"[\t;,| ]+", cell)]
            unsplit += any(numbers) if re.search(r"[\t;,|]", cell) else all(numbers)
    weight = 1 if len(values) > 1 else SETTING_WEIGHT / (1 + (len(cells) == 1))
    return weight * len(values) / (len(values) + unsplit) if values else 0.0
