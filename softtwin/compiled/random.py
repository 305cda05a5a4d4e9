"""Random numbers as pure functions of a key, from the SplitMix64 mixer.

Each robot has its own key, so its draws do not depend on the batch, the thread or the order of
other draws. The functions work on lanes in compiled code and on uint64 arrays in Python.
"""

import functools
import math
import secrets
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array, whole
from softtwin.compiled.extension import WIDTH
from softtwin.compiled.jit import inlined, kernel
from softtwin.compiled.lanes import Lanes, Words
from softtwin.compiled.maths import bits_of, float_of, with_lane
from softtwin.compiled.memory import load, store
from softtwin.errors import InvalidValueError

Keys = NDArray[np.uint64]
Seed = int | Sequence[int] | NDArray[np.integer]

MAX_SEED = 2**64 - 1

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_ONE = np.float64(1.0).view(np.uint64)
_ALTERNATE = np.uint64(0x0000FFFF0000FFFF)


def seeds_for(seed: Seed | None, size: int) -> Keys:
    """Return one seed for each robot: `seed`, `seed + 1`, ... from an integer, and unpredictable ones from None."""
    if seed is None:
        seed = secrets.randbits(62)
    if isinstance(seed, np.ndarray) and seed.dtype == np.uint64 and seed.shape == (size,):
        return seed.view(np.uint64)
    if np.ndim(seed) == 0:
        return np.uint64(whole("seed", seed, 0, MAX_SEED)) + np.arange(size, dtype=np.uint64)
    if np.shape(seed) != (size,):
        raise InvalidValueError(f"seed must be one integer or {size} of them, got shape {np.shape(seed)}")
    return np.array([whole("seed", each, 0, MAX_SEED) for each in np.asarray(seed, object)], np.uint64)


def stream(keys: Keys, purpose: str) -> Keys:
    """Return the keys for one purpose, which are independent of those for any other."""
    return _salted(keys, _salt(purpose))


def draw(keys: Keys, purpose: str, low: Any = 0.0, high: Any = 1.0, count: int | None = None) -> Array:
    """Draw uniform numbers from `low` to `high` for one purpose, of shape (robots,) or (robots, count)."""
    unit = np.empty((len(keys), 1 if count is None else count))
    _fill(np.array(keys, np.uint64).view(np.float64).reshape(-1, 1), _salt(purpose), unit)
    return low + (high - low) * (unit[:, 0] if count is None else unit)


@functools.cache
def _salt(purpose: str) -> np.uint64:
    return np.uint64(zlib.crc32(purpose.encode()))


@kernel
def _fill(keys: Array, salt: np.uint64, unit: Array) -> None:
    """Fill `unit` with uniform numbers, from keys whose bits are given as floats.

    A reset draws about twenty times, which in NumPy would be most of its cost.
    """
    for index in range((len(keys) + WIDTH - 1) // WIDTH):
        key = _salted(bits_of(load(keys, index, 0)), salt)
        for column in range(unit.shape[1]):
            store(unit, index, column, uniform(key, with_lane(column, column, 0)))


@inlined
def _salted(keys: Any, salt: np.uint64) -> Any:
    return mix(mix(keys) + salt)


@inlined
def mix(word: Any) -> Any:
    """Scramble words, keys or one integer one-to-one, so that each input bit affects every output bit."""
    word = (word ^ (word >> 30)) * _FIRST
    word = (word ^ (word >> 27)) * _SECOND
    return word ^ (word >> 31)


@inlined
def uniform(key: Words, index: Lanes) -> Lanes:
    """Return number `index` of the key's sequence, which is uniform in [0, 1)."""
    return float_of((mix(key + mix(bits_of(index + 1.0))) >> 12) | _ONE) - 1.0


@inlined
def noise(state: Words) -> tuple[Words, Lanes]:
    """Return the generator's next state, and a sample of mean 0 and standard deviation 1.

    The sample sums four uniform 16-bit numbers: close to normal, and within ±3.5.
    """
    state = state + _STRIDE
    word = mix(state)
    pairs = (word & _ALTERNATE) + ((word >> 16) & _ALTERNATE)
    total = float_of(((pairs + (pairs >> 32)) & 0xFFFFFFFF) | _ONE) - 1.0  # in units of 2⁻⁵²
    return state, (total * 2.0**36 - (2.0 - 2.0**-15)) * math.sqrt(3.0)
