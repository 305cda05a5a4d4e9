"""Reading tables in text files, from a tidy CSV to the dump of a serial monitor."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from softtwin.data.readers.exports import read_export
from softtwin.data.readers.table import Table
from softtwin.data.readers.text.dialect import find_dialect
from softtwin.data.readers.text.header import find_header
from softtwin.data.readers.text.pairs import has_pairs, read_pairs
from softtwin.data.readers.text.rows import read_rows
from softtwin.errors import InvalidValueError

_BLOCK = 1 << 21
"""The number of characters that are parsed at a time."""
_SAMPLE_LINES = 1000
"""The number of lines at the top of a file from which its form is worked out."""
_NO_WORDS = re.compile(rb"(?<![^\r\n])(?:[-+\d.,;:/eE\t ]*+|[^\r\n\0-\x08]*+[\0-\x08][^\r\n]*+)[\r\n]++(?!\0)")
"""A line of numbers, or of a serial port's noise, which says nothing about the encoding."""
_TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\ufeff")
_HARD_BLANK = re.compile(r"[\xa0\u202f](?!\d{3}(?!\d))")
_BROKEN_CELL = re.compile(r'(?<![^,;\t\n])"[^"\n]*(?:\n[^"\n]*){1,5}"(?![^,;\t\n])')


def open_text(path: Path, encoding: str | None = None) -> TextIO:
    """Open a text file in the given encoding, or else in the one that is detected."""
    import chardet

    with path.open("rb") as file:
        words = _NO_WORDS.sub(b"", file.read(1 << 17))
    encoding = encoding or chardet.detect(words, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"]
    try:
        return path.open(encoding=encoding or "utf-8", errors="replace")
    except LookupError:
        raise InvalidValueError(f"{encoding!r} is not a known encoding: use one like utf-8 or cp1252") from None


def read_delimited(file: TextIO, source: str, decimal: str | None = None) -> Table:
    """Parse the table in a text stream. Lines that are left out are named in the "softtwin" logger.

    Args:
        source: the file's name, for messages.
        decimal: the decimal mark. By default it is worked out from the numbers.
    """
    if export := read_export(file, source):
        return export
    blocks = _blocks(file)
    first = next(blocks, "")
    blocks = itertools.chain([first], blocks)
    sample = first.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    if has_pairs(sample):
        return read_pairs(blocks, sample, source, decimal)
    dialect = find_dialect(sample)
    header = find_header([dialect.rewrite(line) for line in sample], dialect, source)
    return read_rows(map(dialect.rewrite, blocks), dialect, header, source, decimal)


def _blocks(file: TextIO) -> Iterator[str]:
    """Yield the text in blocks of whole lines, without colour codes, and with each quoted cell on one line."""
    while block := file.read(_BLOCK) + file.readline():
        if "\x1b" in block or "\ufeff" in block:
            block = _TERMINAL_CODE.sub("", block)
        if "\xa0" in block or "\u202f" in block:
            block = _HARD_BLANK.sub(" ", block)
        yield _BROKEN_CELL.sub(lambda cell: cell[0].replace("\n", " "), block) if '"' in block else block
