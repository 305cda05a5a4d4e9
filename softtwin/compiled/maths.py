"""Mathematical functions of lanes. In plain Python they work on NumPy arrays and scalars."""

import math
from typing import Any

import numpy as np

from softtwin.compiled import extension
from softtwin.compiled.extension import WIDTH
from softtwin.compiled.jit import compiled_as, inlined
from softtwin.compiled.lanes import Flags, Lanes, Real, Words

_numpy: Any = np
"""NumPy without its types. The bodies that use it run only in Python, where lanes are arrays or scalars."""


def sqrt(a: Lanes) -> Lanes:
    """Return the square root."""
    return _numpy.sqrt(a)


def floor(a: Lanes) -> Lanes:
    """Return the whole number at or below `a`."""
    return _numpy.floor(a)


def nearest(a: Lanes) -> Lanes:
    """Return the nearest whole number."""
    return _numpy.rint(a)


def where(condition: Flags | bool, a: Real, b: Real) -> Lanes:
    """Return `a` in the lanes where `condition` holds, and `b` in the others."""
    return _numpy.where(condition, a, b)[()]


def any_lane(condition: Flags) -> bool:
    """Return whether `condition` holds in any lane."""
    return bool(_numpy.any(condition))


def bits_of(a: Lanes) -> Words:
    """Reinterpret the bits of floats as 64-bit words."""
    return _numpy.asarray(a, np.float64).view(np.uint64)[()]


def float_of(word: Words) -> Lanes:
    """Reinterpret the bits of 64-bit words as floats."""
    return _numpy.asarray(word).view(np.float64)[()]


extension.define_functions(abs, sqrt, floor, nearest, where, any_lane, bits_of, float_of)


@compiled_as(extension.lane)
def lane(lanes: Lanes, index: int) -> float:
    """Return the number in one lane."""
    return _numpy.float64(lanes)


@compiled_as(extension.with_lane)
def with_lane(lanes: Real, value: float, index: int) -> Lanes:
    """Return `lanes` with the number in one lane replaced."""
    return _numpy.float64(value)


@inlined
def maximum(a: Lanes, b: Real) -> Lanes:
    """Return the larger of two values. A NaN in `a` is kept."""
    return where(b > a, b, a)


@inlined
def minimum(a: Lanes, b: Real) -> Lanes:
    """Return the smaller of two values. A NaN in `a` is kept."""
    return where(b < a, b, a)


@inlined
def clip(a: Lanes, low: Real, high: Real) -> Lanes:
    """Return `a` held between two bounds. A NaN in `a` is kept."""
    return minimum(maximum(a, low), high)


@inlined
def lane_sum(a: Lanes) -> float:
    """Return the sum across the lanes."""
    total = 0.0
    for index in range(WIDTH):
        total += lane(a, index)
    return total


_DECAY = np.array([(-1 / 64) ** k / math.factorial(k) for k in range(12, -1, -1)])


@inlined
def decay(x: Lanes) -> Lanes:
    """Return exp(−x) for x ≥ 0, to 1e-13, as the 64th power of the series for x / 64."""
    x = minimum(x, 36.0)
    result = 0.0 * x + _DECAY[0]
    for k in range(1, len(_DECAY)):
        result = result * x + _DECAY[k]
    for _ in range(6):
        result = result * result
    return result


_SINE = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in range(8, -1, -1)])
_COSINE = np.array([(-1) ** k / math.factorial(2 * k) for k in range(8, -1, -1)])


@inlined
def sincos(angle: Lanes) -> tuple[Lanes, Lanes]:
    """Return the sine and the cosine to 1e-12, from their series about the nearest multiple of π."""
    half_turns = nearest(angle * (1 / math.pi))
    rest = angle - half_turns * math.pi
    square = rest * rest
    sine, cosine = _SINE[0], _COSINE[0]
    for k in range(1, len(_SINE)):
        sine = sine * square + _SINE[k]
        cosine = cosine * square + _COSINE[k]
    sign = 1.0 - 2.0 * half_turns + 4.0 * floor(0.5 * half_turns)
    return sine * (sign * rest), cosine * sign
