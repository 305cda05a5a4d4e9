"""Reading a sheet of an Excel workbook."""

from pathlib import Path

from softtwin.data.readers.delimited import read_delimited
from softtwin.data.readers.table import Table, key
from softtwin.errors import InvalidValueError, unknown


def read_workbook(path: Path, sheet: str | None) -> Table:
    import pandas as pd  # It is slow to load, and reading images does not need it.

    with pd.ExcelFile(path) as book:
        names = {key(str(name)): name for name in book.sheet_names}
        if sheet and key(sheet) not in names:
            raise InvalidValueError(f"{path}: {unknown('sheet', sheet, names.values())}")
        cells = book.parse(names[key(sheet)] if sheet else 0, header=None, dtype=object)
    text = cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n")
    try:
        return read_delimited(text, str(path))
    except InvalidValueError as error:
        others = f". Its sheets are {', '.join(names.values())}: pick one with --sheet" * (len(names) > 1)
        raise InvalidValueError(f"{error}{others}") from None
