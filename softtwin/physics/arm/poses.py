"""The array of poses that the arm's `simulate` and `equilibrium` return."""

from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.physics.runs import Source


class Poses(np.ndarray):
    """An array of poses (..., 2) that also knows its source, so that `simulate` can start from it.

    Copying it, pickling it, or indexing it in time and batch keeps the source. Arithmetic gives a plain array.
    """

    _source: Source | None = None

    def __getitem__(self, index: Any) -> Any:
        part, entries = np.asarray(self)[index], np.index_exp[index]
        if self._source is None or np.shape(part)[-1:] != (2,):
            return part
        axes = [np.ndim(entry) if np.asarray(entry).dtype == bool else 1 for entry in entries if entry is not None]
        if sum(axes) >= self.ndim or any(entry is ... for entry in entries):
            if isinstance(entries[-1], slice) and entries[-1] == slice(None):
                entries = entries[:-1]
            elif entries[-1] is not ...:
                return part  # The index chooses among the two angles.
        return with_source(part, self._source.indexed(entries))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array

    def __reduce__(self) -> Any:
        return with_source, (np.asarray(self), self._source)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def copy(self, order: Any = "C") -> Any:
        """Return a copy that has the same source."""
        return with_source(np.array(self, order=order), self._source)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self.copy()

    __copy__ = __deepcopy__


def with_source(poses: Array, source: Source | None) -> Array:
    """Return a view of `poses` that knows its source."""
    view = poses.view(Poses)
    view._source = source
    return view
