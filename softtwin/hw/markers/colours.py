"""Comparing colours under a change of light.

A colour that was learned as c may later appear as min(g c, 255), where the gain g stands for exposure and shadow.
What is left of the difference is split into hue, saturation and grey. Hue counts most, because glare and haze wash a
colour out but hardly turn it. A cost is a sum of squared standard deviations, so about 1 is usual and 9 is not.
"""

import colorsys
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from softtwin.checks import Array
from softtwin.compiled import inlined, kernel

MAX_COST = 9.0
"""The cost past which a patch does not have a marker's colour."""
CELL_BITS = 4
"""The number of low bits of each channel that a colour table ignores."""

_LOG_GAINS = np.linspace(-1.05, 1.05, 15)
_GAINS = np.exp(_LOG_GAINS)
_GAIN_SPREAD = 0.7
_MAX_SURROUNDINGS_COST = 10.0
_HUES = "red orange yellow green green green cyan blue blue purple magenta pink".split()  # noqa: SIM905


def to_hex(colour: ArrayLike) -> str:
    """Return an RGB colour from 0 to 255 as text, such as "#d82428"."""
    return "#" + bytes(np.rint(colour).astype(np.uint8)).hex()


@functools.lru_cache(maxsize=64)
def from_hex(colours: tuple[str, ...]) -> Array:
    """Return colours such as "#d82428" as RGB, of shape (n, 3). Empty text gives NaN."""
    return np.array([[*bytes.fromhex(colour[1:])] if colour else np.full(3, np.nan) for colour in colours], float)


def describe(colour: ArrayLike) -> str:
    """Name an RGB colour for an error message, as in "red (#d82428)"."""
    hue, saturation, value = colorsys.rgb_to_hsv(*np.divide(colour, 255))
    if saturation * value < 0.12:
        name = "black" if value < 0.22 else "white" if value > 0.8 else "grey"
    else:
        name = ("dark " if value < 0.5 else "pale " if saturation < 0.4 else "") + _HUES[round(12 * hue) % 12]
    return f"{name} ({to_hex(colour)})"


def compare(colours: Array, rings: Array, markers: Sequence[str], surroundings: Sequence[str] = ()) -> Array:
    """Compare each patch with each marker. Return (3, patches, markers): two costs, and the logarithm of the gain.

    The first cost is that of the patch's own colour. The second is that of its surroundings in the same light.

    Args:
        colours: the patches' colours, of shape (patches, 3).
        rings: the colours around each patch, of shape (patches, sectors, 3). With no sectors they are not compared.
        markers: the markers' colours.
        surroundings: the colour of the body around each marker, or empty text where it is not known.
    """
    result = np.zeros((3, len(colours), len(markers)))
    around = from_hex(tuple(surroundings) or ("",) * len(markers))
    _compare(np.array(colours, float), np.array(rings, float), from_hex(tuple(markers)), around, result)
    return result


@functools.lru_cache(maxsize=16)
def colour_table(markers: tuple[str, ...]) -> NDArray[np.float32]:
    """Return a table over coarse RGB cells of how like any marker each is, from 1 down to 0 for unlike them all."""
    cells = 256 >> CELL_BITS
    colours = (np.indices((cells,) * 3).reshape(3, -1).T + 0.5) * (1 << CELL_BITS)
    cost = compare(colours, np.empty((len(colours), 0, 3)), sorted(set(markers)))[0].min(axis=1)
    return np.maximum(1 - cost / (MAX_COST + 2), 0).astype(np.float32).reshape((cells,) * 3)


@inlined
def _cost(seen: Any, learned: Any, gain: float) -> float:
    """Return the cost of taking the colour `seen` for the colour `learned` under this gain."""
    red, green, blue = min(gain * learned[0], 255.0), min(gain * learned[1], 255.0), min(gain * learned[2], 255.0)
    grey, value = (red + green + blue) / 3, max(red, green, blue)
    seen_grey = (seen[0] + seen[1] + seen[2]) / 3
    red, green, blue = red - grey, green - grey, blue - grey
    d_red, d_green, d_blue = seen[0] - seen_grey - red, seen[1] - seen_grey - green, seen[2] - seen_grey - blue
    chroma = math.sqrt(red * red + green * green + blue * blue) + 1e-6
    saturation = (d_red * red + d_green * green + d_blue * blue) / chroma
    hue_squared = d_red * d_red + d_green * d_green + d_blue * d_blue - saturation * saturation
    spread = 5 + 0.04 * value
    return (
        hue_squared / (spread + 0.05 * chroma) ** 2
        + (saturation / (spread + 0.17 * chroma)) ** 2
        + ((seen_grey - grey) / (8 + 0.05 * value + 0.1 * chroma)) ** 2
    )


@inlined
def _surroundings_cost(ring: Any, learned: Any, gain: float) -> float:
    """Return the mean cost of the half of the ring that is most like the body. The rest may be background."""
    best, first, second, third = _MAX_SURROUNDINGS_COST, math.inf, math.inf, math.inf
    for sector in range(len(ring) + 3):
        fourth = min(_cost(ring[sector % len(ring)], learned, gain), 1.5 * _MAX_SURROUNDINGS_COST)
        best = min(best, (first + second + third + fourth) / 4)
        first, second, third = second, third, fourth
    return best


@inlined
def _has_wrong_polarity(seen: Any, ring: Any, learned: Any) -> bool:
    """Tell whether a black marker would be lighter than its surroundings, or a white one darker."""
    lightest, darkest = max(learned[0], learned[1], learned[2]), min(learned[0], learned[1], learned[2])
    contrast = 0.0
    for sector in range(len(ring)):
        for channel in range(3):
            contrast += seen[channel] - ring[sector, channel]
    return (lightest < 50 and contrast > 0) or (darkest > 200 and contrast < 0)


@kernel
def _compare(colours: Any, rings: Any, markers: Any, surroundings: Any, result: Any) -> None:
    for patch in range(len(colours)):
        for marker in range(len(markers)):
            seen, ring, learned, best = colours[patch], rings[patch], markers[marker], math.inf
            result[0, patch, marker] = math.inf
            if _has_wrong_polarity(seen, ring, learned):
                continue
            for k in range(len(_GAINS)):
                own, around = _cost(seen, learned, _GAINS[k]) + (_LOG_GAINS[k] / _GAIN_SPREAD) ** 2, 0.0
                if own < best and len(ring) and not math.isnan(surroundings[marker, 0]):
                    known = own < MAX_COST
                    around = _surroundings_cost(ring, surroundings[marker], _GAINS[k]) if known else own
                if own + around < best:
                    best = own + around
                    result[0, patch, marker], result[1, patch, marker] = own, around
                    result[2, patch, marker] = _LOG_GAINS[k]
