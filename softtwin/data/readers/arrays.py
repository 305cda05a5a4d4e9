"""Splitting the arrays of a NumPy or MATLAB file into columns."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from softtwin.data.readers.table import Column
from softtwin.errors import InvalidValueError

MAX_COLUMNS = 10_000


def numpy_variables(path: Path) -> Mapping[str, Any]:
    with path.open("rb") as file:
        content = np.load(file, allow_pickle=False)
        return {"data": content} if isinstance(content, np.ndarray) else dict(content)


def columns_of(arrays: Mapping[str, Any], take: int | None, prefix: str = "") -> Iterator[Column]:
    """Split arrays into columns. A matrix `a` gives the columns a.0, a.1, …, and a (T, M, 3) array gives M markers."""
    for name, content in arrays.items():
        name = prefix + name
        if isinstance(content, np.ndarray) and content.dtype.names:
            content = {part: content[part] for part in content.dtype.names}
        if isinstance(content, Mapping):
            yield from columns_of(content, take, f"{name}.")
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
