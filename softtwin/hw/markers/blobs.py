"""Finding the patches of a picture that have about a marker's size and stand out from their surroundings."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.data.readers.images import Image
from softtwin.hw.markers.edges import measure_edges
from softtwin.hw.markers.spots import find_spots

MIN_SUPPORT = 0.6
"""The least share of its edge that a marker shows."""

_SEARCH_DIAMETER, _MEASURE_DIAMETER = 3.5, 12.0
"""The least diameter in pixels to which a picture is halved for the search, and for the measurement."""
_RETRIED = 16
_OTHER_STARTS = 0.15 * np.array([(1, 0), (-0.5, 0.87), (-0.5, -0.87)])
"""Offsets from a spot, in diameters."""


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

    @classmethod
    def joined(cls, parts: Sequence["Blobs"]) -> "Blobs":
        """Return the patches of all the parts."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def find_blobs(
    image: Image,
    diameter: float,
    table: NDArray[np.float32],
    counts: Sequence[int],
    reach: tuple[complex, float] = (0j, math.inf),
) -> Iterator[Blobs]:
    """Find the patches of about this diameter in pixels, whose colours `table` allows.

    Measuring a spot takes time, and a busy background has many. So this yields the patches among the `counts[0]`
    likeliest spots, then among the `counts[1]` likeliest, and so on, and the caller stops when it has what it needs.
    Spots within `reach`, a centre and a radius in pixels, come first.
    """
    detailed, factor = _halved(image, diameter, _MEASURE_DIAMETER)
    small, further = _halved(detailed, diameter / factor, _SEARCH_DIAMETER)
    spots = find_spots(small, diameter / factor / further, table)
    points = (spots[:, :2] + 0.5) * further - 0.5
    points = points[np.lexsort((-spots[:, 2], abs(factor * points @ (1, 1j) - reach[0]) > reach[1]))]
    parts, again = [], np.empty((0, 2))
    for start, stop in zip((0, *counts), counts, strict=False):
        shapes, colours, rings = measure_edges(detailed, np.vstack([points[start:stop], again]), diameter / factor)
        pixels, sizes = (shapes[:, :2] + 0.5) * factor - 0.5, shapes[:, 2] * factor
        parts.append(Blobs(pixels, sizes, shapes[:, 3], shapes[:, 4], colours, rings))
        yield _distinct(Blobs.joined(parts), diameter)
        # A measurement can go astray from a start on a glint, so the best spots that failed get other starts.
        failed = (shapes[:, 3] * shapes[:, 4] < 0.8) | (abs(np.log(sizes / diameter)) > 0.25)
        retried = points[:_RETRIED][: stop * (not start)]
        again = (retried[failed[: len(retried)], None] + diameter / factor * _OTHER_STARTS).reshape(-1, 2)
        if stop >= len(points) and not len(again):
            return


def _distinct(blobs: Blobs, diameter: float) -> Blobs:
    """Drop the spots that turned out to be no patch, and all but the best measurement of each patch."""
    merit = blobs.support * (1 - abs(np.log(blobs.diameter / diameter)) / 2)
    order = np.argsort(-merit, kind="stable")[: np.count_nonzero(merit > 0)]
    centres = blobs.pixels[order] @ (1, 1j)
    return blobs.take(order[~np.tril(abs(centres[:, None] - centres) < 0.4 * diameter, -1).any(axis=1)])


def _halved(image: Any, diameter: float, least: float) -> tuple[Image, int]:
    """Halve an image for as long as a patch of this diameter stays `least` wide. Return it, and the total factor."""
    factor = 1
    while diameter >= 2 * least * factor and min(image.shape[:2]) >= 4:
        rows, columns = image.shape[0] // 2, image.shape[1] // 2
        image = cv2.resize(image[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
        factor *= 2
    return np.require(image, requirements=("C", "W")), factor
