"""The types that kernels are written with: lanes, arrays of lanes, and records of both.

Lanes are four or eight numbers, one for each of as many robots, that compiled code treats as one. An operator on them
is one SIMD instruction, so physics that reads as if for one robot runs for all. A lane never affects another: a robot
gives the same bits alone and in any batch.

The classes here tell mypy what compiled code can do. Their only instances are the declarations of a record's fields.
"""

import functools
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from softtwin.compiled.extension import WIDTH


class _Field:
    """The declaration of a field. Each size is a number, or the name of an argument of `Record.layout`."""

    def __init__(self, *sizes: int | str) -> None:
        self._sizes = sizes


class Flags:
    """One truth value for each lane, from a comparison. In place of `if`, use `where` or `any_lane`."""

    if TYPE_CHECKING:

        def __and__(self, other: "Flags | bool") -> "Flags": ...
        def __invert__(self) -> "Flags": ...

        __rand__ = __or__ = __ror__ = __and__


class Lanes(_Field):
    """One float for each lane. Plain numbers mix in freely."""

    if TYPE_CHECKING:

        def __add__(self, other: "Real") -> "Lanes": ...
        def __neg__(self) -> "Lanes": ...
        def __lt__(self, other: "Real") -> Flags: ...
        def __eq__(self, other: "Real") -> Flags: ...  # type: ignore[override]
        def __ne__(self, other: "Real") -> Flags: ...  # type: ignore[override]

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __abs__ = __neg__
        __le__ = __gt__ = __ge__ = __lt__


Real = Lanes | float
"""Lanes, or one number that stands for the same value in every lane."""


class Words(_Field):
    """One unsigned 64-bit integer for each lane, for random generators. Its arithmetic wraps around."""

    if TYPE_CHECKING:

        def __add__(self, other: "Words | np.uint64 | int") -> "Words": ...

        __mul__ = __and__ = __or__ = __xor__ = __rshift__ = __add__


class _LanesArray(_Field):
    if TYPE_CHECKING:
        shape: tuple[int, ...]

        def __len__(self) -> int: ...


class Lanes1D(_LanesArray):
    """A vector of lanes."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, index: int) -> Lanes: ...
        @overload
        def __getitem__(self, index: slice) -> Self: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: int, value: Real) -> None: ...


class Lanes2D(_LanesArray):
    """A matrix of lanes."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, index: int) -> Lanes1D: ...
        @overload
        def __getitem__(self, index: tuple[int, int]) -> Lanes: ...
        @overload
        def __getitem__(self, index: tuple[slice, slice]) -> Self: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: tuple[int, int], value: Real) -> None: ...


class Lanes3D(_LanesArray):
    """A stack of matrices of lanes."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, index: int) -> Lanes2D: ...
        @overload
        def __getitem__(self, index: tuple[int, int, int]) -> Lanes: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: tuple[int, int, int], value: Real) -> None: ...


class Record:
    """The base class of a robot's fields. One declaration gives both their layout in memory and their types.

    For example:

        class Spring(Record):
            stiffness = damping = Lanes()
            position = velocity = Lanes1D("axes")

        springs = Batch(Spring.layout(axes=2), size)
    """

    @classmethod
    def layout(cls, extra: Mapping[str, tuple[int, ...]] = {}, /, **sizes: int) -> np.dtype:
        """Return the dtype of one block of these records, given the sizes that the fields name.

        The `extra` fields, given by name and shape, come first. They are for values that only Python reads.
        """
        return _layout(cast(Hashable, cls), tuple(extra.items()), **sizes)


@functools.cache
def _layout(record: Any, extra: tuple[tuple[str, tuple[int, ...]], ...], /, **sizes: int) -> np.dtype:
    fields: list[Any] = [(name, np.float64, (*shape, WIDTH)) for name, shape in extra]
    for name, field in sorted(_declared(record).items(), key=lambda item: isinstance(item[1], _LanesArray)):
        shape = [sizes[size] if isinstance(size, str) else size for size in field._sizes]
        fields.append((name, np.uint64 if isinstance(field, Words) else np.float64, (*shape, WIDTH)))
    return np.dtype(fields, align=True)


class Constants:
    """The base class of a record of plain numbers and arrays, which all robots share. Each field has a default."""

    @classmethod
    def table(cls, shape: int | tuple[int, ...], **values: Any) -> Any:
        """Return an array of these records. The shapes of their fields are part of its type, so loops unroll."""
        fields = {name: np.asarray(value) for name, value in (_declared(cls) | values).items()}
        kind = np.dtype([(name, field.dtype, field.shape) for name, field in fields.items()], align=True)
        return np.full(shape, np.array(tuple(fields.values()), kind)).view((np.record, kind))


def _declared(record: type) -> dict[str, Any]:
    """Return the fields that a class and its bases declare."""
    fields = ((name, getattr(record, name)) for base in record.__mro__ for name in vars(base) if name[0] != "_")
    return {name: field for name, field in fields if isinstance(field, _Field | float | int | np.ndarray)}


AnyRecord = TypeVar("AnyRecord", bound=Record, covariant=True)
_AnyConstants = TypeVar("_AnyConstants", bound=Constants, covariant=True)


class Blocks(Generic[AnyRecord]):
    """The type of `Batch.blocks` in a kernel, which opens each block with `block`."""

    if TYPE_CHECKING:

        def __len__(self) -> int: ...


class DynamicBlocks(Generic[AnyRecord]):
    """The type of `dynamic(batch)` in a kernel, which opens each block with `dynamic_block`."""


class Table(Generic[_AnyConstants]):
    """The type of `Constants.table` in a kernel. In Python, a field's name gives that field of every record."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, index: int | tuple[int, int]) -> _AnyConstants: ...
        @overload
        def __getitem__(self, index: str) -> NDArray[Any]: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __len__(self) -> int: ...
