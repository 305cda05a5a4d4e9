"""Reading a sheet of an Excel workbook."""

import logging
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from softtwin.data.readers.table import Table, key
from softtwin.data.readers.text import read_delimited
from softtwin.errors import InvalidValueError, unknown


def read_workbook(path: Path, sheet: str | None, decimal: str | None = None) -> Table:
    """Read the named sheet, or else the first, in the same way as a text file with the same cells."""
    import openpyxl

    with (
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        tempfile.TemporaryFile("w+", encoding="utf-8") as ragged,
        tempfile.TemporaryFile("w+", encoding="utf-8") as text,
    ):
        sheets = {key(each.title): each for each in book.worksheets}
        names = [each.title for each in book.worksheets]
        if sheet and key(sheet) not in sheets:
            raise InvalidValueError(f"{path}: {unknown('sheet', sheet, names)}")
        chosen, tabs = sheets[key(sheet or names[0])], 0
        chosen.reset_dimensions()  # Some programs store a wrong size, which would cut the sheet short.
        for row in chosen.iter_rows(values_only=True):
            line = "\t".join(map(_as_text, row)).rstrip("\t")
            tabs = max(tabs, line.count("\t"))
            ragged.write(line + "\n")
        ragged.seek(0)
        text.writelines(line[:-1] + "\t" * (tabs - line.count("\t")) + "\n" for line in ragged)
        text.seek(0)
        choice = f"Its sheets are {', '.join(names)}: pick one with --sheet" if len(names) > 1 else ""
        try:
            table = read_delimited(text, str(path), decimal)
        except InvalidValueError as error:
            raise InvalidValueError(f"{error}. {choice}" if choice else str(error)) from None
    if choice and not sheet:
        logging.getLogger("softtwin").warning("%s: only the first sheet was read. %s", path, choice)
    return table


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell) + "e0" * ("e" not in repr(cell))  # With an exponent, 1.234 cannot mean 1234.
    return "" if cell is None else " ".join(str(cell).split())
