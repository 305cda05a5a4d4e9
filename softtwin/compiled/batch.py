"""The state of many robots, stored as blocks of lanes."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from softtwin.checks import Mask, result
from softtwin.compiled.extension import WIDTH
from softtwin.errors import InvalidValueError

Indices = NDArray[np.intp]

_PIECE = 4096
_ALIGNMENT = 8 * WIDTH


class Batch:
    """The fields of `size` robots, as `Record.layout` describes them, all zero at first.

    Kernels take `blocks`, and open each with `block`. Keep the batch, never a view of `blocks`: `copy.deepcopy` and
    `pickle` turn a view into an array of its own.
    """

    def __init__(self, fields: np.dtype, size: int) -> None:
        self.size = size
        count = math.ceil(size / WIDTH)
        memory = result(((count * fields.itemsize + _ALIGNMENT) // 8,)).view(np.uint8)
        memory.fill(0)
        start = -memory.ctypes.data % _ALIGNMENT
        self.blocks: Any = memory[start : start + count * fields.itemsize].view(fields)

    def __getitem__(self, name: str) -> NDArray[Any]:
        """Return a copy of a field, of shape (size, ...)."""
        field = self._by_robot(name)
        return field.copy().reshape(-1, *field.shape[2:])[: self.size]

    def write(self, mask: Mask | None = None, /, **values: ArrayLike) -> None:
        """Set fields for the robots in `mask`. Each value broadcasts to (size, ...)."""
        robots = self._robots()
        chosen = ... if mask is None else mask[robots]
        robots = robots[chosen]
        for name, value in values.items():
            if mask is None and type(value) is float:  # This is quicker, and most parameters are such.
                self.blocks[name] = value
                continue
            field, value = self._by_robot(name), np.asarray(value)
            per_robot = value.ndim == field.ndim - 1 and len(value) != 1
            field[chosen] = value[robots] if per_robot else value

    def read(self, name: str, robots: Indices) -> NDArray[Any]:
        """Return a copy of a field for some robots."""
        return self._by_robot(name)[np.divmod(robots, WIDTH)]

    def read_columns(self, columns: Indices) -> NDArray[np.float64]:
        """Copy some columns of the table that has a row for each robot, and all its fields side by side."""
        return self._words().view(np.float64)[..., columns].reshape(-1, len(columns))[: self.size]

    def write_columns(self, columns: Indices, rows: NDArray[np.float64]) -> None:
        """Set the columns that `read_columns` reads, from a row for each robot, or from a single row for all."""
        if rows.ndim == 2:
            rows = rows[self._robots()] if self.size % WIDTH else rows.reshape(-1, WIDTH, len(columns))
        self._words().view(np.float64)[..., columns] = rows

    def insert(self, robots: Indices, other: "Batch") -> None:
        """Replace `robots`, which are in rising order, by those of `other`."""
        first, last = robots[0], robots[-1]
        whole_blocks = first % WIDTH == 0 and (other.size % WIDTH == 0 or last == self.size - 1)
        if whole_blocks and last - first + 1 == other.size:
            self.blocks[first // WIDTH : last // WIDTH + 1] = other.blocks
            return
        words = self._words()
        words[np.divmod(robots, WIDTH)] = other._words()[np.divmod(np.arange(other.size), WIDTH)]
        used = (self.size - 1) % WIDTH
        words[-1, used:] = words[-1, used]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the fields."""
        return self.blocks.dtype.names or ()

    def _robots(self) -> Indices:
        """Return the robot in each lane. Spare lanes repeat the last one, so that they hold valid numbers."""
        return np.minimum(np.arange(len(self.blocks) * WIDTH), self.size - 1).reshape(-1, WIDTH)

    def _words(self) -> NDArray[np.uint64]:
        return self.blocks.view(np.uint64).reshape(len(self.blocks), -1, WIDTH).transpose(0, 2, 1)

    def _by_robot(self, name: str) -> NDArray[Any]:
        field = self.blocks[name]
        return field if field.ndim == 2 else field.transpose(0, -1, *range(1, field.ndim - 1))

    def __getstate__(self) -> tuple[int, NDArray[Any]]:
        return self.size, self.blocks

    def __setstate__(self, state: tuple[int, NDArray[Any]]) -> None:
        """Copy the blocks into aligned memory, because kernels crash on unaligned lanes."""
        size, blocks = state
        if blocks.dtype[0].shape[-1] != WIDTH:
            raise InvalidValueError(
                "a simulated rig cannot move to another kind of processor, or into or out of NUMBA_DISABLE_JIT: "
                "send its parameters"
            )
        Batch.__init__(self, blocks.dtype, size)
        self.blocks[:] = blocks


def pieces(mask: Mask, size: int = _PIECE) -> list[Indices]:
    """Return the robots in `mask`, in groups small enough that a copy of one costs little memory."""
    robots = np.flatnonzero(mask)
    return [robots[start : start + size] for start in range(0, len(robots), size)]
