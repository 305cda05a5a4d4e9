"""Reading a lab's file as a table, in the format that its extension names. No reader runs code from the file."""

import warnings
from pathlib import Path

from softtwin.data.readers.arrays import columns_of, numpy_variables
from softtwin.data.readers.c3d import read_c3d
from softtwin.data.readers.delimited import read_delimited
from softtwin.data.readers.matlab import matlab_variables
from softtwin.data.readers.table import Table
from softtwin.data.readers.workbook import read_workbook
from softtwin.errors import FileError, InvalidValueError, SofttwinError
from softtwin.files import FilePath

MAX_BYTES = 2 << 30


def read_table(path: FilePath, sheet: str | None = None, take: int | None = None) -> Table:
    """Read the columns of a text, Excel, MATLAB, NumPy or C3D file.

    Args:
        sheet: the sheet to read from a workbook. The default is the first.
        take: the index of one trial, in a file whose arrays have trials along their first axis.
    """
    path = Path(path)
    kind = path.suffix.lower()
    if not path.is_file():
        raise FileError(f"{path} is a folder: give a file" if path.is_dir() else f"{path} does not exist")
    if path.stat().st_size > MAX_BYTES:
        raise InvalidValueError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB: split it")
    try:
        with warnings.catch_warnings(action="ignore"):  # The libraries warn about styles and parts that are not used.
            if kind in (".xlsx", ".xlsm"):
                return read_workbook(path, sheet)
            if kind == ".c3d":
                return read_c3d(path)
            if kind in (".mat", ".npy", ".npz"):
                variables = matlab_variables(path) if kind == ".mat" else numpy_variables(path)
                return Table(str(path), list(columns_of(variables, take)))
    except SofttwinError:
        raise
    except Exception as error:  # Each reader has its own errors for a broken file.
        raise InvalidValueError(f"{path} cannot be read as a {kind} file: {error}") from None
    if kind in (".xls", ".ods"):
        raise InvalidValueError(f"{path}: save this workbook as .xlsx or .csv")
    return read_delimited(path.read_text(encoding="utf-8-sig", errors="replace"), str(path))
