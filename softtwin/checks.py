"""Checks on the arrays and counts that callers pass in. Each error names the argument."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from softtwin.errors import InvalidValueError

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

MAX_RESULT_BYTES = 8 << 30
MAX_SECONDS = 1_000_000


def numbers(name: str, value: ArrayLike, dtype: type = np.float64, copy: bool | None = None) -> NDArray[Any]:
    """Return `value` as an array of floats."""
    try:
        return np.asarray(value, dtype, "C", copy=copy)
    except (TypeError, ValueError) as error:
        raise InvalidValueError(f"{name} must be numbers in SI units: {error}") from None


def finite(name: str, value: ArrayLike, minimum: float | None = None) -> Array:
    """Return `value` as an array of finite floats, none below `minimum`."""
    array = numbers(name, value)
    _require(np.isfinite(array), array, f"{name} must be finite")
    if minimum is not None:
        _require(array >= minimum, array, f"{name} must be at least {minimum:g}")
    return array


def vectors(name: str, value: ArrayLike, size: int) -> Array:
    """Return `value` as finite floats of shape (..., size)."""
    array = finite(name, value)
    if array.shape[-1:] != (size,):
        raise InvalidValueError(f"{name} must have shape (..., {size}), got shape {array.shape}")
    return array


def positive(name: str, value: float) -> float:
    """Return `value` as one finite float above zero."""
    array = finite(name, value)
    if array.ndim or array <= 0:
        raise InvalidValueError(f"{name} must be one number above zero, got {value!r}")
    return float(array)


def whole(name: str, value: Any, low: int, high: int) -> int:
    """Return `value` as an integer from `low` to `high`."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InvalidValueError(f"{name} must be a whole number from {low:,} to {high:,}, got {value!r}")
    return int(value)


def duration(samples: int, dt: float) -> None:
    """Refuse a simulation that is past the limit on its length."""
    if samples * dt > MAX_SECONDS:
        raise InvalidValueError(f"{samples:,} samples with dt = {dt:g} s are past the limit of {MAX_SECONDS:,} s")


def shaped(name: str, array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Return `array` broadcast to `shape`."""
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InvalidValueError(f"{name} must have shape {shape}, got shape {array.shape}") from None


def table(name: str, value: ArrayLike, rows: int, columns: int) -> Array:
    """Return `value` as finite, contiguous floats of exactly this shape. It is quick enough for every step."""
    array = numbers(name, value)
    if array.shape != (rows, columns):
        raise InvalidValueError(f"{name} must have shape {(rows, columns)}, got shape {array.shape}")
    if not all_finite(array):
        finite(name, array)
    return array


def all_finite(array: Array) -> bool:
    """Return whether every value is finite. It is quick enough for every step."""
    return math.isfinite(sum(array.ravel().tolist()) if array.size < 32 else array.max() - array.min())


def mask(value: ArrayLike | None, size: int) -> Mask:
    """Return `value` as a boolean mask over `size` robots. None chooses all of them."""
    chosen = np.ones(size, bool) if value is None else np.asarray(value)
    if chosen.dtype != bool or chosen.shape != (size,):
        raise InvalidValueError(f"mask must be {size} booleans, got {chosen.dtype} of shape {chosen.shape}")
    return chosen


def common_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Return the batch shape that the named shapes broadcast to."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise InvalidValueError(f"these batch shapes do not broadcast together: {listed}") from None


def result_size(shape: tuple[int, ...]) -> None:
    """Refuse a result of floats that is past the size limit."""
    size = 8 * math.prod(shape)
    if size > MAX_RESULT_BYTES:
        raise InvalidValueError(
            f"a result of shape {shape} takes {size / 2**30:,.1f} GiB and the limit is "
            f"{MAX_RESULT_BYTES >> 30} GiB: split the batch"
        )


def result(shape: tuple[int, ...]) -> Array:
    """Return an empty array for a result, unless it is past the size limit."""
    result_size(shape)
    return np.empty(shape)


def _require(good: Mask, array: Array, rule: str) -> None:
    if not good.all():
        index = np.argwhere(~good)[0].tolist()
        place = f" at index {index}" if index else ""
        raise InvalidValueError(f"{rule}, got {array[tuple(index)]}{place}".replace("got nan", "got NaN"))
