"""A quick search of a small picture for spots that differ from their surroundings on all sides."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import inlined, kernel
from softtwin.hw.markers.colours import CELL_BITS

_MIN_CONTRAST = 20
"""The least difference from the surroundings, as a sum over the three channels."""
_DIRECTIONS = np.exp(1j * np.pi / 8 * np.array([0, 4, 2, 6, 1, 5, 3, 7]))
"""Half of a circle, in an order that rules out an edge or a line early."""


def find_spots(image: NDArray[np.uint8], diameter: float, table: NDArray[np.float32]) -> Array:
    """Return the column, row and score of each spot of about this diameter in pixels, of shape (n, 3).

    `table` is the result of `colour_table`. A colour that it gives 0 is passed over.
    """
    step = 1 + int(diameter > 6)
    skip = 1 + int(4 < diameter <= 6)  # With 2, only the pixels of a chessboard's black squares are tried.
    ring, core = (np.rint((share * diameter * _DIRECTIONS).view(float)).astype(np.int64) for share in (0.85, 0.27))
    scores = np.zeros((-(-image.shape[0] // step), -(-image.shape[1] // step)), np.float32)
    spots = np.empty((scores.size // 4 + len(scores) + scores.shape[1], 3))
    _score(image, table, ring.reshape(-1, 2), core.reshape(-1, 2), step, skip, scores)
    return spots[: _peaks(scores, step, max(1, round(0.4 * diameter / step)), spots)]


@inlined
def _difference(image: Any, row: int, column: int, red: Any, green: Any, blue: Any) -> Any:
    """Return how far a pixel is from this colour. The picture's border goes on beyond it."""
    y, x = np.uintp(min(max(row, 0), image.shape[0] - 1)), np.uintp(min(max(column, 0), image.shape[1] - 1))
    return (
        abs(np.int64(image[y, x, 0]) - red)
        + abs(np.int64(image[y, x, 1]) - green)
        + abs(np.int64(image[y, x, 2]) - blue)
    )


@inlined
def _contrast(image: Any, row: int, column: int, ring: Any, red: Any, green: Any, blue: Any) -> tuple[int, int]:
    """Return the lowest and the third lowest contrast along eight lines through a pixel, or zeros if that is too low.

    A line's contrast is that of its weaker end. An edge, a corner or a stripe has little along most lines, and a spot
    with a thin cable or a neighbour beside it along two at most.
    """
    first = second = third = 765
    for k in range(len(ring)):
        contrast = _difference(image, row + ring[k, 1], column + ring[k, 0], red, green, blue)
        if contrast >= _MIN_CONTRAST:
            contrast = min(contrast, _difference(image, row - ring[k, 1], column - ring[k, 0], red, green, blue))
        first, second, third = (
            min(first, contrast),
            min(second, max(first, contrast)),
            min(third, max(second, contrast)),
        )
        if third < _MIN_CONTRAST or (k == 1 and second < _MIN_CONTRAST):
            return 0, 0
    return first, third


@kernel
def _score(image: Any, table: Any, ring: Any, core: Any, step: int, skip: int, scores: Any) -> None:
    for i in range(scores.shape[0]):
        for j in range(i % skip, scores.shape[1], skip):
            row, column = step * i, step * j
            pixel = image[np.uintp(row), np.uintp(column)]
            red, green, blue = np.int64(pixel[0]), np.int64(pixel[1]), np.int64(pixel[2])
            likeness = table[np.uintp(red >> CELL_BITS), np.uintp(green >> CELL_BITS), np.uintp(blue >> CELL_BITS)]
            lowest, contrast = _contrast(image, row, column, ring, red, green, blue) if likeness > 0 else (0, 0)
            if contrast:
                filled = 0.0
                for k in range(4):
                    for side in (-1, 1):
                        off = _difference(image, row + side * core[k, 1], column + side * core[k, 0], red, green, blue)
                        filled += max(1 - off / contrast, 0.0) / 8
                if filled > 0.25:
                    scores[i, j] = likeness * filled * math.sqrt(contrast) * min(0.3 + lowest / contrast, 1.0)


@kernel
def _peaks(scores: Any, step: int, reach: int, spots: Any) -> int:
    """Write the local maxima of `scores` to `spots`, and return their number. Of equal neighbours, the first wins."""
    count = 0
    for i in range(scores.shape[0]):
        for j in range(scores.shape[1]):
            score = scores[i, j]
            if score <= 0:
                continue
            is_peak = True
            for row in range(max(i - reach, 0), min(i + reach + 1, scores.shape[0])):
                for column in range(max(j - reach, 0), min(j + reach + 1, scores.shape[1])):
                    is_earlier = row < i or (row == i and column < j)
                    is_peak &= scores[row, column] < score if is_earlier else scores[row, column] <= score
            if is_peak:
                spots[count, 0], spots[count, 1], spots[count, 2] = step * j, step * i, score
                count += 1
    return count
