"""Reading the text exports of Motive, Vicon and Qualisys, and TRC files.

Each is one or more sections, in which rows that describe the columns are followed by rows of numbers.
"""

import csv
import io
import logging
import re
from array import array
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

import numpy as np

from softtwin.checks import Array
from softtwin.data.readers.cells import NUMBER
from softtwin.data.readers.exports import vendors
from softtwin.data.readers.exports.vendors import Section
from softtwin.data.readers.table import Table, key
from softtwin.errors import InvalidValueError, SofttwinError

_SEPARATOR = r'"?(?: *([,;\t|])| )'
_FORMATS = (
    (rf'^"?format version{_SEPARATOR}(?s:.*)^"?frame\b', ("frame",), vendors.motive),
    (rf'^"?(?:{vendors.VICON_TITLE})\W*\n(?s:.*?)^"?frame{_SEPARATOR} *"?sub', ("frame",), vendors.vicon),
    (rf'^"?no_of_frames{_SEPARATOR}', ("marker_names", "body_names"), vendors.qualisys),
    (rf'^"?pathfiletype(?s:.*?)^"?datarate{_SEPARATOR}', ("frame#",), vendors.trc),
)
"""For each format: its first rows, which show the separator; the row after which numbers are data; and its reader."""

_HEADER_LINES = 1000
_BLOCK_CHARACTERS = 2 << 20
_DATA = re.compile(r'[\s,;|"]*(?:[-+−]?[.,]?\d|(?:nan|null)\b)', re.I)
_EMPTY = re.compile(r'[\s,;|"]*')
_log = logging.getLogger("softtwin")


def read_export(file: TextIO, source: str) -> Table | None:
    """Read a motion-capture system's export. For any other text, rewind `file` and return None."""
    top = "".join(line[:200].rstrip("\r\n") + "\n" for line in islice(file, _HEADER_LINES)).lstrip("\ufeff")
    file.seek(0)
    for pattern, last_keys, read in _FORMATS:
        if match := re.search(pattern, top, re.I | re.M):
            sections = list(_sections(file, match[1] or " ", last_keys, top.count("\n", 0, match.start()), source))
            if not sections:
                raise InvalidValueError(f"{source} has no rows of numbers after its header: export it again")
            if len(sections) > 1 and read is not vendors.vicon:
                line = sections[1].lines[0]
                raise InvalidValueError(f"{source}: a second export starts before line {line}. Keep one in each file")
            try:
                return read(sections, source)
            except SofttwinError:
                raise
            except (KeyError, IndexError, ValueError) as error:
                problem = f"the export's header is incomplete ({error})"
                raise InvalidValueError(f"{source}: {problem}: export it again") from None
    return None


def _sections(file: TextIO, separator: str, last_keys: tuple[str, ...], skip: int, source: str) -> Iterator[Section]:
    head: list[list[str]] = []
    rows, complete, start = _Rows(separator, source), False, 0
    for number, line in enumerate(islice(file, skip, None), skip + 1):
        if complete and (_DATA.match(line) or _is_mostly_numbers(line, separator)):
            rows.add(line, number)
        elif not _EMPTY.fullmatch(line):
            if rows.numbers:
                yield rows.section(head)
                head, rows, complete = [], _Rows(separator, source), False
            line = line.strip("\ufeff\r\n")
            cells = line.split() if separator == " " else next(csv.reader([line], delimiter=separator))
            start = start if head else number
            head.append([cell.strip() for cell in cells])
            complete |= key(head[-1][0]) in last_keys
            if len(head) > _HEADER_LINES:
                break
    if rows.numbers:
        yield rows.section(head)
    elif head and start > skip + 1:
        if any(_DATA.match(row[0]) and any(row[1:]) for row in head):
            raise InvalidValueError(f"{source}, line {start}: text stands among the rows of numbers")
        _log.warning("%s: the text from line %d on is left out", source, start)


def _is_mostly_numbers(line: str, separator: str) -> bool:
    cells = [cell for cell in line.split(separator) if cell.strip()]
    return 2 * sum(bool(NUMBER.fullmatch(cell.strip())) for cell in cells) > len(cells)


class _Rows:
    """The rows of numbers of one section, which are parsed a block at a time so that their text is never kept whole."""

    def __init__(self, separator: str, source: str) -> None:
        self.separator, self.source = separator, source
        self.numbers = array("q")
        self.blocks: list[Array] = []
        self.pending: list[str] = []
        self.characters = 0
        self.words: dict[int, tuple[int, str]] = {}
        """The line and the text of each column's first cell that is not a number."""

    def add(self, line: str, number: int) -> None:
        if self.characters > _BLOCK_CHARACTERS:
            self._parse()
        ended = line.endswith(("\n", "\r"))
        if not ended and self.pending and line.count(self.separator) < self.pending[-1].rstrip().count(self.separator):
            _log.warning("%s: line %d is cut short, and is left out", self.source, number)
            return
        self.pending.append(line.rstrip("\r\n"))
        self.numbers.append(number)
        self.characters += len(line)

    def section(self, head: list[list[str]]) -> Section:
        self._parse()
        values = np.empty((len(self.numbers), max(max(block.shape[1] for block in self.blocks), *map(len, head))))
        end = len(values)
        while self.blocks:
            block = self.blocks.pop()
            values[end - len(block) : end, : block.shape[1]] = block
            values[end - len(block) : end, block.shape[1] :] = np.nan
            end -= len(block)
        for column, (line, text) in self.words.items():
            # Qualisys can add columns of words and of timecodes, which are not needed.
            if np.isfinite(values[:, column]).any() or not re.fullmatch(r"\D*|[\d:;.]+:[\d:;.]+", text):
                raise InvalidValueError(f"{self.source}, line {line}: {text[:40]!r} is not a plain number")
        return Section([row + [""] * (values.shape[1] - len(row)) for row in head], values, np.array(self.numbers))

    def _parse(self) -> None:
        import pandas as pd

        text = "\n".join(self.pending).replace("−", "-")
        if self.separator == ",":
            text = re.sub(r'"([-+]?\d*),(\d+(?:[eE][-+]?\d+)?)"', r"\1.\2", text)
        elif "." not in text:  # Beside a point, a comma may separate thousands, and is refused below.
            text = text.replace(",", ".")
        frame = pd.read_csv(
            io.StringIO(text),
            sep=r"\s+" if self.separator == " " else self.separator,
            names=range(1 + max(line.count(self.separator) for line in self.pending)),
            skipinitialspace=self.separator != "\t",
            na_values=["NAN", " "],
            low_memory=False,
        )
        for column in frame.select_dtypes(exclude="number"):
            parsed = pd.to_numeric(frame[column], errors="coerce")
            if len(wrong := np.flatnonzero(parsed.isna() & frame[column].notna())):
                self.words.setdefault(column, (self.numbers[wrong[0] - len(frame)], str(frame[column][wrong[0]])))
            frame[column] = parsed
        self.blocks.append(np.nan_to_num(frame.to_numpy(float), nan=np.nan, posinf=np.nan, neginf=np.nan))
        self.pending, self.characters = [], 0
