"""How a kernel reaches lanes: in a `Batch`, on the stack, and in ordinary arrays."""

from typing import Any, cast, overload

import numpy as np
from numpy.typing import NDArray

from softtwin.compiled import extension
from softtwin.compiled.extension import WIDTH
from softtwin.compiled.jit import compiled_as, inlined
from softtwin.compiled.lanes import AnyRecord, Blocks, Lanes, Lanes1D, Lanes2D, Lanes3D
from softtwin.compiled.maths import any_lane, lane, with_lane


class _InterpretedBlock:
    """A block of one robot, for kernels that run as plain Python. Its fields are scalars, and views of arrays."""

    def __init__(self, blocks: Any, index: int) -> None:
        vars(self).update({name: blocks[name][index, ..., 0] for name in blocks.dtype.names})

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        return value[()] if isinstance(value, np.ndarray) else value

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name][...] = value


@compiled_as(extension.block)
def block(blocks: Blocks[AnyRecord], index: int) -> AnyRecord:
    """Open block `index` of `Batch.blocks`, as a record whose fields are lanes."""
    return cast(AnyRecord, _InterpretedBlock(blocks, index))


@overload
def scratch(like: Lanes1D | np.ndarray[tuple[int], Any]) -> Lanes1D: ...
@overload
def scratch(like: Lanes2D | np.ndarray[tuple[int, int], Any]) -> Lanes2D: ...
@overload
def scratch(like: Lanes1D | np.ndarray[tuple[int], Any], copies: int) -> Lanes2D: ...
@overload
def scratch(like: Lanes2D, copies: int) -> Lanes3D: ...
@compiled_as(extension.scratch)
def scratch(like: Any, copies: int | None = None) -> Any:
    """Return an uninitialised array of lanes, shaped like a record's field, that lasts until the caller returns.

    A constant number of `copies` adds a first axis.
    """
    return np.full(like.shape if copies is None else (copies, *like.shape), np.nan)


@compiled_as(extension.all_fields)
def _all_fields(record: Any) -> Any:
    return np.empty(0)


@inlined
def is_alike(lanes: Lanes) -> bool:
    """Return whether all lanes hold the same number."""
    return not any_lane(~(lanes == lane(lanes, 0)))


@inlined
def holds_one_robot(record: Any) -> bool:
    """Return whether each field of a block is the same in all lanes, as it is in a batch of one."""
    fields = _all_fields(record)
    for i in range(len(fields)):  # noqa: SIM110
        if not is_alike(fields[i]):
            return False
    return True


@inlined
def load(table: NDArray[Any], index: int, column: int) -> Lanes:
    """Read one column of a (robots, columns) array for block `index`. Spare lanes repeat the last robot."""
    lanes = with_lane(0.0, 0.0, 0)
    for i in range(WIDTH):
        lanes = with_lane(lanes, table[np.uintp(min(index * WIDTH + i, len(table) - 1)), column], i)
    return lanes


@inlined
def store(table: NDArray[Any], index: int, column: int, lanes: Lanes) -> None:
    """Write one column of a (robots, columns) array for block `index`."""
    for i in range(WIDTH):
        if index * WIDTH + i < len(table):
            table[np.uintp(index * WIDTH + i), column] = lane(lanes, i)
