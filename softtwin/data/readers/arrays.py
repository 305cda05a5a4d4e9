"""Splitting the arrays of a NumPy or MATLAB file into columns."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.data.readers.streams import Wanted, listed
from softtwin.data.readers.table import Column, Table, key
from softtwin.errors import InvalidValueError

MAX_COLUMNS = 10_000
_LARGE = 1_000_000
"""A variable with more elements than this is not read if the mapping asks only for others."""
_FEW_COLUMNS, _MANY_COLUMNS = 12, 32
"""A matrix with few columns has a sample in each row, and a long flat one with many has a sample in each column."""
_log = logging.getLogger("softtwin")


def needed(sizes: dict[str, int], wanted: Wanted, source: str) -> list[str]:
    """Choose the variables to read from their sizes: all but the large ones that the mapping does not ask for."""
    found = {name for variable in sizes for name in wanted.under(variable)}
    if not found or found != set(wanted.names):
        return list(sizes)
    skipped = [name for name, size in sizes.items() if size > _LARGE and not wanted.under(name)]
    if skipped:
        _log.info("%s: these large variables are not needed, and are not read: %s", source, listed(skipped))
    return [name for name in sizes if name not in skipped]


def leave_out(name: str, reason: object, wanted: Wanted, source: str) -> None:
    """Report a variable that cannot be used. That is an error only if the mapping asks for it."""
    if wanted.under(name):
        raise InvalidValueError(f"{source}: {name!r} cannot be used: {reason}")
    _log.warning("%s: %r is left out: %s", source, name, reason)


def check_take(take: int, trials: int, source: str) -> None:
    """Refuse the index of a trial that the file does not have."""
    if take >= trials:
        raise InvalidValueError(f"take is {take}, but {source} has only {trials} trials")


def seconds_of(times: Any) -> Array:
    """Convert NumPy's durations, or its dates since 1970, to seconds."""
    return np.asarray((times - np.zeros((), times.dtype)) / np.timedelta64(1, "s"))


def read_numpy(path: Path, take: int | None, wanted: Wanted) -> Table:
    """Read an .npy file, whose array is called "data", or an .npz file. Pickled objects are never loaded."""
    arrays: list[Column] = []
    with path.open("rb") as file:
        content = np.load(file, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return table_of(_fields("data", content), take, wanted, str(path))
        sizes = {member.filename.removesuffix(".npy"): member.file_size // 8 for member in content.zip.infolist()}
        for name in needed(sizes, wanted, str(path)):
            try:
                arrays += _fields(name, np.asarray(content[name]))
            except ValueError as error:
                leave_out(name, error, wanted, str(path))
    return table_of(arrays, take, wanted, str(path))


def _fields(name: str, array: Any) -> Iterator[Column]:
    for part in array.dtype.names or ():
        yield from _fields(f"{name}.{part}", array[part])
    if array.dtype.kind in "mM":
        yield Column(name, seconds_of(array), "s")
    elif array.dtype.kind in "fiub":
        yield Column(name, array)


def table_of(arrays: Iterable[Column], take: int | None, wanted: Wanted, source: str) -> Table:
    """Split named arrays of any shape into columns.

    A matrix `a` gives the columns a.0, a.1, …, and an array of shape (frames, markers, 3) gives markers of those names.
    """
    arrays = [array for array in arrays if array.cells.size]
    if take is not None:
        arrays = _one_trial(arrays, take, wanted, source)
    vectors = [array for array in arrays if array.cells.size in array.cells.shape and array.cells.size > 1]
    asked = [array for array in vectors if key(array.name) in map(key, wanted.names)]
    clocks = [array for array in vectors if re.search(r"(^|\.)(t|tout|time)$", key(array.name))]
    lengths = {array.cells.size for array in asked or clocks}
    columns = []
    for array in arrays:
        try:
            columns += _split(array, lengths if array.time is None else {len(array.time)}, wanted, source)
        except InvalidValueError as error:
            leave_out(array.name, error, wanted, source)
    if not columns:
        raise InvalidValueError(f"{source} holds no arrays of numbers that can be used")
    return Table(source, columns)


def _one_trial(arrays: list[Column], take: int, wanted: Wanted, source: str) -> list[Column]:
    """Pick a trial from each array that has one entry for each trial. Others, such as a shared clock, stay whole."""
    shapes = [array.cells.squeeze().shape if array.cells.ndim < 3 else array.cells.shape for array in arrays]
    stacks = [(bool(wanted.under(a.name)), len(shape), shape) for a, shape in zip(arrays, shapes, strict=True)]
    if not (stacks := [stack for stack in stacks if stack[1] > 1]):
        raise InvalidValueError(f"{source} has no array with trials along its first axis: leave out --take")
    trials = max(stacks)[2][0]
    check_take(take, trials, source)
    return [
        replace(array, cells=array.cells.reshape(shape)[take])
        if shape[:1] == (trials,) and array.time is None
        else array
        for array, shape in zip(arrays, shapes, strict=True)
    ]


def _split(array: Column, lengths: set[int], wanted: Wanted, source: str) -> list[Column]:
    name, cells = array.name, np.asarray(array.cells)
    parts = {key(each)[len(key(name)) + 1 :] for each in wanted.under(name)} - {""}

    def column(suffix: str, values: Any) -> Column:
        return replace(array, name=name + suffix, cells=values, time=array.time if lengths == {len(values)} else None)

    if not (cells.ndim == 3 and cells.shape[2] == 3 and len(cells) > 1) and not (cells.ndim == 2 and parts):
        cells = cells if cells.ndim == 3 and cells.shape[2] == 3 and parts else np.atleast_1d(cells.squeeze())
    if cells.ndim == 1:
        return [column("", cells), *([column(".0", cells)] if "0" in parts else [])]
    if cells.ndim > 3:
        raise InvalidValueError(f"it has shape {cells.shape}: choose one trial of its first axis with --take")
    if cells.ndim == 3:
        cells, are_markers = _frames_first(cells, lengths)
        _check_width(cells[0].size)
        ends = [" X", " Y", " Z"] if are_markers else [f".{index}" for index in range(cells.shape[2])]
        return [column(f".{i}{ends[j]}", cells[:, i, j]) for i, j in np.ndindex(cells.shape[1:])]

    chosen = []
    for part in sorted(parts):
        if match := re.fullmatch(r"(row|column)\.(\d+)", part):
            lines = cells if match[1] == "row" else cells.T
            chosen += [column(f".{part}", line) for line in lines[int(match[2]) :][:1]]
    if chosen and len(chosen) == len(parts):
        return chosen
    by_rows = _has_samples_in_rows(cells, lengths, [int(part) for part in parts if part.isdigit()])
    shape = " × ".join(map(str, cells.shape))
    how = f"Pick its rows as {name}.row.0, {name}.row.1, … or its columns as {name}.column.0, …"
    if by_rows is None:
        raise InvalidValueError(f"it is {shape}, so its samples may be its rows or its columns. {how}")
    if parts and cells.shape[0] < cells.shape[1] and not lengths & set(cells.shape):
        _log.info(
            "%s: %r is %s, and each %s is read as a sample. %s",
            source,
            name,
            shape,
            "row" if by_rows else "column",
            how,
        )
    signals = cells.T if by_rows else cells
    _check_width(len(signals))
    return [column(f".{index}", signal) for index, signal in enumerate(signals)] + chosen


def _check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InvalidValueError(f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def _has_samples_in_rows(matrix: Any, lengths: set[int], indices: list[int]) -> bool | None:
    """Whether each row of a matrix is a sample, or None if the evidence does not tell.

    Args:
        lengths: the lengths of the vectors that go with the matrix, such as its clock.
        indices: the signals that the mapping asks for.
    """
    rows, columns = matrix.shape
    if (rows in lengths) != (columns in lengths):
        return rows in lengths
    if columns <= max(rows, _FEW_COLUMNS) or max(indices, default=0) >= rows:
        return True
    steps = np.diff(matrix[:, :_MANY_COLUMNS].astype(float), axis=1)
    first_is_a_clock = (steps[0] > 0).all() and not (steps > 0).all() and np.ptp(steps[0]) < 0.5 * steps[0].mean()
    if first_is_a_clock or (columns > _MANY_COLUMNS and columns > 4 * rows):
        return False
    return True if columns <= 2 * rows else None


def _frames_first(cells: Any, lengths: set[int]) -> tuple[Any, bool]:
    """Order a 3-D array's axes as (frames, markers, 3) if it holds markers, or else put its samples first."""
    shape = cells.shape
    matching = [axis for axis in range(3) if shape[axis] in lengths]
    if len(matching) == 1:
        frames = matching[0]
    elif shape[2] == 3 and shape[1] <= max(_MANY_COLUMNS, 4 * shape[0]):
        frames = 0
    else:
        frames = int(np.argmax(shape))
    cells = np.moveaxis(cells, frames, 0)
    if cells.shape[1:] == (3, 3) and frames == 2:  # These may be markers either way round, or rotation matrices.
        return cells, False
    cells = cells.swapaxes(1, 2) if cells.shape[1] == 3 != cells.shape[2] else cells
    return cells, cells.shape[2] == 3 and cells.dtype != np.uint8
