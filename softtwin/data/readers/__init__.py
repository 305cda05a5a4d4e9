"""Reading a lab's file as a table, in the format that its extension names. No reader runs code from the file."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from softtwin.data.readers.delimited import read_delimited
from softtwin.data.readers.table import Column, Table, key
from softtwin.errors import FileError, InvalidValueError, SofttwinError, unknown
from softtwin.files import FilePath

MAX_BYTES = 2 << 30
MAX_COLUMNS = 10_000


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
                return _workbook(path, sheet)
            if kind == ".c3d":
                return _c3d(path)
            if kind in (".mat", ".npy", ".npz"):
                return Table(str(path), list(_columns(_matlab(path) if kind == ".mat" else _numpy(path), take)))
    except SofttwinError:
        raise
    except Exception as error:  # Each reader has its own errors for a broken file.
        raise InvalidValueError(f"{path} cannot be read as a {kind} file: {error}") from None
    if kind in (".xls", ".ods"):
        raise InvalidValueError(f"{path}: save this workbook as .xlsx or .csv")
    return read_delimited(path.read_text(encoding="utf-8-sig", errors="replace"), str(path))


def _workbook(path: Path, sheet: str | None) -> Table:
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


def _c3d(path: Path) -> Table:
    import c3d

    with path.open("rb") as file:
        reader = c3d.Reader(file)
        _, points, analog = map(np.array, zip(*reader.read_frames(), strict=True))
    unit = reader.get("POINT:UNITS")
    positions = np.where(points[..., 3:4] < 0, np.nan, points[..., :3])
    columns = [
        Column(f"{label.strip()} {axis}", positions[:, index, k], unit.string_value.strip() if unit else None)
        for index, label in enumerate(reader.point_labels[: points.shape[1]])
        for k, axis in enumerate("XYZ")
    ]
    if analog.size:  # Each frame has several analog samples.
        labels = reader.analog_labels[: analog.shape[1]]
        columns += [Column(label.strip(), analog[:, index].mean(axis=-1)) for index, label in enumerate(labels)]
    return Table(str(path), columns, float(reader.point_rate))


def _matlab(path: Path) -> Mapping[str, Any]:
    from scipy.io import loadmat

    def unpack(group: h5py.Group) -> dict[str, Any]:
        return {name: unpack(item) if isinstance(item, h5py.Group) else item[()].T for name, item in group.items()}

    if not h5py.is_hdf5(path):
        return dict(loadmat(path, simplify_cells=True))
    with h5py.File(path, "r") as file:  # Version 7.3.
        return unpack(file)


def _numpy(path: Path) -> Mapping[str, Any]:
    with path.open("rb") as file:
        content = np.load(file, allow_pickle=False)
        return {"data": content} if isinstance(content, np.ndarray) else dict(content)


def _columns(arrays: Mapping[str, Any], take: int | None, prefix: str = "") -> Iterator[Column]:
    """Split arrays into columns. A matrix `a` gives the columns a.0, a.1, …, and a (T, M, 3) array gives M markers."""
    for name, content in arrays.items():
        name = prefix + name
        if isinstance(content, np.ndarray) and content.dtype.names:
            content = {part: content[part] for part in content.dtype.names}
        if isinstance(content, Mapping):
            yield from _columns(content, take, f"{name}.")
            continue
        if isinstance(content, list) or np.asarray(content).dtype.kind not in "fiub":
            continue
        array = np.asarray(content)
        if take is not None and array.ndim:
            if take >= len(array):
                raise InvalidValueError(f"take is {take}, but {name!r} has only {len(array)} trials")
            array = array[take]
        if array.ndim > 3:
            raise InvalidValueError(f"{name!r} has shape {array.shape}: choose one trial of its first axis with take")
        if array.ndim < 3:
            array = np.atleast_1d(array.squeeze())
            array = array.T if array.ndim == 2 and array.shape[1] > array.shape[0] else array
        if array.ndim == 1:
            yield Column(name, array)
        elif array.shape[1] > MAX_COLUMNS:
            raise InvalidValueError(f"{name!r} has {array.shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}")
        elif array.ndim == 2:
            yield from (Column(f"{name}.{index}", cells) for index, cells in enumerate(array.T))
        elif array.shape[2] == 3:
            for index in range(array.shape[1]):
                yield from (Column(f"{name}.{index} {axis}", array[:, index, k]) for k, axis in enumerate("XYZ"))
