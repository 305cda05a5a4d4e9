"""Finding the patches of a picture that have about a marker's size and stand out from their surroundings."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.hw.markers.edges import measure_edges
from softtwin.hw.markers.spots import find_spots

Image = NDArray[np.uint8]
"""An RGB image, of shape (height, width, 3)."""

MIN_SUPPORT = 0.6
"""The least share of its edge that a marker shows."""

_SEARCH_DIAMETER, _MEASURE_DIAMETER = 3.5, 12.0
"""The least diameter in pixels to which a picture is halved for the search, and for the measurement."""
_PIXELS_PER_SPOT, _FEWEST_SPOTS = 5000, 60
"""They limit how many spots are measured, and so the time that a busy background takes."""


class Blobs(NamedTuple):
    """The patches that were found in a picture. Each field has one row for each patch."""

    pixels: Array
    """The (column, row) of the centre."""
    diameter: Array
    roundness: Array
    """The ratio of the short axis to the long axis. It is 1 where most of the edge lies on one circle."""
    support: Array
    """The share of the edge that was found where it belongs."""
    colour: Array
    ring: Array
    """The colours in sectors around the patch."""

    def take(self, rows: Any) -> "Blobs":
        """Return some of the patches."""
        return Blobs(*(field[rows] for field in self))


def find_blobs(
    image: Image, diameter: float, table: NDArray[np.float32], reach: tuple[complex, float] = (0j, math.inf)
) -> Blobs:
    """Find the patches of about this diameter in pixels, whose colours `table` allows.

    If there are too many spots to measure all, those within `reach` come first: a centre and a radius, in pixels.
    """
    detailed, factor = _halved(image, diameter, _MEASURE_DIAMETER)
    small, further = _halved(detailed, diameter / factor, _SEARCH_DIAMETER)
    spots = find_spots(small, diameter / factor / further, table)
    points = (spots[:, :2] + 0.5) * further - 0.5
    is_far = abs(factor * points @ (1, 1j) - reach[0]) > reach[1]
    most = max(_FEWEST_SPOTS, image.size // 3 // _PIXELS_PER_SPOT)
    shapes, colours, rings = measure_edges(detailed, points[np.lexsort((-spots[:, 2], is_far))[:most]], diameter / factor)
    blobs = Blobs((shapes[:, :2] + 0.5) * factor - 0.5, shapes[:, 2] * factor, *shapes[:, 3:].T, colours, rings)
    order = np.argsort(-blobs.support, kind="stable")[: np.count_nonzero(blobs.support)]
    centres = blobs.pixels[order] @ (1, 1j)
    is_repeat = np.tril(abs(centres[:, None] - centres) < 0.4 * diameter, -1).any(axis=1)
    return blobs.take(order[~is_repeat])


def _halved(image: Any, diameter: float, least: float) -> tuple[Image, int]:
    """Halve an image for as long as a patch of this diameter stays `least` wide. Return it, and the total factor."""
    factor = 1
    while diameter >= 2 * least * factor and min(image.shape[:2]) >= 4:
        rows, columns = image.shape[0] // 2, image.shape[1] // 2
        image = cv2.resize(image[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
        factor *= 2
    return np.require(image, requirements="CW"), factor
