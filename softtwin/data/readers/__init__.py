"""Reading a lab's file as a table, in the format that its extension names. No reader runs code from the file."""

import warnings
from pathlib import Path

from softtwin.data.readers.arrays import read_numpy
from softtwin.data.readers.bags import is_bag, read_bag
from softtwin.data.readers.c3d import read_c3d
from softtwin.data.readers.matlab import read_matlab
from softtwin.data.readers.streams import Wanted, on_one_clock
from softtwin.data.readers.table import Table
from softtwin.data.readers.text import open_text, read_delimited
from softtwin.data.readers.text.header import NoRowsError
from softtwin.data.readers.workbook import read_workbook
from softtwin.errors import FileError, InvalidValueError, SofttwinError
from softtwin.files import FilePath

MAX_BYTES = 2 << 30


def read_table(
    path: FilePath,
    sheet: str | None = None,
    take: int | None = None,
    wanted: Wanted | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Table:
    """Read the columns of a text, Excel, MATLAB, NumPy or C3D file, or of a ROS bag.

    Args:
        sheet: the sheet to read from a workbook. The default is the first.
        take: the one trial to read: an element of a struct or cell array, or an index of the arrays' first axis.
        wanted: the columns and markers that will be used. They decide the clock of a file that has several.
        encoding, decimal: the encoding and the decimal mark of a text file. By default they are worked out.
    """
    wanted = wanted or Wanted()
    return on_one_clock(_read(Path(path), sheet, take, wanted, encoding, decimal), wanted)


def _read(
    path: Path, sheet: str | None, take: int | None, wanted: Wanted, encoding: str | None, decimal: str | None
) -> Table:
    kind = path.suffix.lower()
    if not path.is_file() and not (path.is_dir() and is_bag(path)):
        raise FileError(f"{path} is a folder: give a file" if path.is_dir() else f"{path} does not exist")
    if path.stat().st_size > MAX_BYTES and not is_bag(path):
        raise InvalidValueError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB: split it")
    try:
        with warnings.catch_warnings(action="ignore"):  # The libraries warn about styles and parts that are not used.
            if kind in (".xlsx", ".xlsm"):
                return read_workbook(path, sheet, decimal)
            if kind == ".c3d":
                return read_c3d(path)
            if kind in (".mat", ".npy", ".npz"):
                return (read_matlab if kind == ".mat" else read_numpy)(path, take, wanted)
            if is_bag(path):
                return read_bag(path, wanted)
    except (SofttwinError, MemoryError):
        raise
    except Exception as error:  # Each reader has its own errors for a broken file.
        raise InvalidValueError(f"{path} cannot be read as a {kind} file: {error}") from None
    if kind in (".xls", ".ods"):
        raise InvalidValueError(f"{path}: save this workbook as .xlsx or .csv")
    with open_text(path, encoding) as file:
        try:
            return read_delimited(file, str(path), decimal)
        except NoRowsError as error:
            hint = "If that is the wrong encoding, give the right one, as in --encoding latin-1"
            raise InvalidValueError(f"{error}, when read as {file.encoding}. {hint}") from None
