"""A user's functions for one robot, checked, compiled, and applied to tables that have a row for each robot.

They are compiled apart from the stepper, which calls them through a pointer. So the stepper stays in Numba's cache
when they are edited, and they may allocate arrays, which kernels cannot.
"""

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike

from softtwin.checks import Array
from softtwin.compiled.extension import INTERPRETED
from softtwin.errors import InvalidValueError
from softtwin.parameters import Parameters

ACCELERATION, VOLUMES, POSE = range(3)
_NAMES = ("acceleration", "swept_volumes", "pose")


def record_type(group: Parameters) -> np.dtype:
    """The NumPy record that holds a group's numbers, tuples of numbers and nested groups, all as floats."""
    fields: list[Any] = []
    for name, value in group:
        if isinstance(value, Parameters):
            fields.append((name, record_type(value)))
        elif isinstance(value, int | float | tuple) and np.asarray(value).dtype.kind in "bif":
            fields.append((name, np.float64, np.shape(value)))
    return np.dtype(fields)


def flattened(group: Parameters) -> dict[str, Array]:
    """The values in a group's `record_type`, in its order, under paths such as "muscle.length"."""
    values: dict[str, Array] = {}
    for name in record_type(group).names or ():
        value = getattr(group, name)
        if isinstance(value, Parameters):
            values |= {f"{name}.{path}": each for path, each in flattened(value).items()}
        else:
            values[name] = np.array(value, float)
    return values


def parameter_row(group: Parameters) -> Array:
    """All the numbers of a group, side by side."""
    return np.concatenate([np.zeros(0), *(value.ravel() for value in flattened(group).values())])


class Functions:
    """The compiled functions of a `CustomTwin`.

    A row of a table holds a robot's parameters, position, velocity, pressures, payload and tip force, then a result.

    Attributes:
        edges: the columns at which the position and each later part begin, and then the width of a row.
    """

    def __init__(self, twin: Any) -> None:
        self._kind: Any = type(twin)
        self._record = record_type(twin.body)
        self.name, parameters = self._kind.__name__, parameter_row(twin.body)
        if not len(parameters):
            raise InvalidValueError(f"{type(twin.body).__name__} must hold at least one number")
        self.start = np.array(twin.initial_position, float)
        if self.start.ndim != 1 or not len(self.start) or not np.isfinite(self.start).all():
            raise InvalidValueError(f"{self.name}.initial_position must be a tuple with a number for each coordinate")
        record, count = parameters.view(self._record).view(np.recarray)[0], len(self.start)
        self.chambers = len(self._tried(VOLUMES, record, self.start.copy()))
        self.pose_size = len(self._tried(POSE, record, self.start.copy()))
        self.force_size = twin.force_size or self.pose_size
        rest = self.start.copy(), np.zeros(count), np.zeros(self.chambers), 0.0, np.zeros(self.force_size)
        if (found := len(self._tried(ACCELERATION, record, *rest))) != count:
            raise InvalidValueError(
                f"{self.name}.acceleration returns {found} value(s), and initial_position has {count} coordinate(s)"
            )
        self._sizes = count, self.chambers, self.pose_size
        widths = len(parameters), count, count, self.chambers, 1, self.force_size, max(self._sizes)
        self.edges = tuple(np.cumsum(widths).tolist())

    @property
    def pointer(self) -> Any:
        """The C function `(which, address, rows)`, which writes a result to each row of the table at that address."""
        function = _compiled(self._kind, self._record, self.edges, self._sizes)
        return function if INTERPRETED else function.ctypes

    def table(self, parameters: Array, pressures: ArrayLike = 0, payload: ArrayLike = 0, force: ArrayLike = 0) -> Array:
        """A table with a row for each row of `parameters`, at rest in the initial position under these inputs."""
        position, velocity, inputs, mass, push, result, width = self.edges
        table = np.zeros((len(parameters), width))
        table[:, :position], table[:, position:velocity] = parameters, self.start
        table[:, inputs:mass], table[:, mass], table[:, push:result] = pressures, payload, force
        return table

    def __call__(self, which: int, table: Array, position: Array | None = None) -> Array:
        """Apply one function to each row of a table, or to each at another position. A row that fails gives NaN."""
        table = np.array(table, float, order="C")
        if position is not None:
            table[:, self.edges[0] : self.edges[1]] = position
        self.pointer(which, table.ctypes.data, len(table))
        return table[:, self.edges[5] : self.edges[5] + self._sizes[which]]

    def _tried(self, which: int, *arguments: Any) -> Array:
        """Call a function in plain Python, where its errors are the easiest to read."""
        name = f"{self.name}.{_NAMES[which]}"
        try:
            with np.errstate(all="ignore"):
                result = np.array(_source(self._kind, which)(*arguments), float)
        except Exception as error:
            raise InvalidValueError(f"{name} fails at rest in initial_position: {error!r}") from error
        if result.ndim != 1 or not len(result):
            raise InvalidValueError(f"{name} must return a flat array such as np.array([x]), got shape {result.shape}")
        if not np.isfinite(result).all():
            raise InvalidValueError(f"{name} returns {result} at rest in initial_position, and must be finite")
        return result


def _source(kind: type, which: int) -> Callable[..., Any]:
    return inspect.unwrap(getattr(kind, _NAMES[which]))


def _jitted(kind: type, which: int, *arguments: Any) -> Any:
    """Compile one function for these Numba types."""
    if INTERPRETED:
        return _source(kind, which)
    name = f"{kind.__name__}.{_NAMES[which]}"
    try:
        function = numba.njit(arguments, error_model="numpy", boundscheck=True)(_source(kind, which))
    except Exception as error:  # Numba's errors have no common base class.
        raise InvalidValueError(
            f"Numba cannot compile {name}. Use only numbers, `math` and NumPy in it, and mark each function "
            f"that it calls with @numba.njit. Numba says: {error}"
        ) from None
    if isinstance(function.nopython_signatures[0].return_type, numba.types.Tuple | numba.types.Optional):
        raise InvalidValueError(f"{name} must return floats in every case, such as np.array([x, 0.0])")
    return function


@functools.cache
def _compiled(kind: type, record: np.dtype, edges: tuple[int, ...], sizes: tuple[int, int, int]) -> Any:
    group, vector = numba.from_dtype(record), numba.float64[::1]
    acceleration = _jitted(kind, ACCELERATION, group, vector, vector, vector, numba.float64, vector)
    volumes, pose = _jitted(kind, VOLUMES, group, vector), _jitted(kind, POSE, group, vector)
    position, velocity, pressures, payload, force, result, width = edges
    whole_row = np.dtype((np.record, [("parameters", record), ("others", np.float64, (width - position,))]))

    def apply(which: int, address: Any, rows: int) -> None:
        table, records = numba.carray(address, (rows, width), np.float64), numba.carray(address, rows, whole_row)
        for index in range(rows):
            row = table[index]
            parameters, at = records[index].parameters, row[position:velocity]
            out = row[result : result + sizes[which]]
            for k in range(len(out)):
                out[k] = np.nan
            try:
                if which == ACCELERATION:
                    rates, inputs = row[velocity:pressures], row[pressures:payload]
                    _copy(acceleration(parameters, at, rates, inputs, row[payload], row[force:result]), out)
                elif which == VOLUMES:
                    _copy(volumes(parameters, at), out)
                else:
                    _copy(pose(parameters, at), out)
            except Exception:  # The result stays NaN, which the caller reports.
                pass

    if INTERPRETED:
        return lambda which, address, rows: apply(which, ctypes.c_void_p(address), rows)
    return numba.cfunc(numba.void(numba.intp, numba.types.voidptr, numba.intp))(apply)


@numba.njit
def _copy(values: Any, out: Array) -> None:
    if len(values) == len(out):
        for k in range(len(out)):
            out[k] = values[k]
