"""Finding the markers that a user clicked on or near, when neither their size nor their colours are known."""

import math
from collections.abc import Sequence

import numpy as np

from softtwin.checks import Array
from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.hw.markers.appearance import SIZE_RATIO
from softtwin.hw.markers.blobs import MIN_SUPPORT, Blobs, find_blobs
from softtwin.hw.markers.colours import CELL_BITS, describe
from softtwin.hw.tracking.setup import check_inside

_SMALLEST = 4.0
"""The diameter of the smallest marker that is looked for, in pixels."""
_MISS = 1.5
"""How far a click may be from its marker's centre, in diameters."""
_SAME_COLOUR = 50.0
"""A patch this near in RGB to the markers' median colour is preferred, because markers are often all alike."""
_ANY_COLOUR = np.ones((256 >> CELL_BITS,) * 3, np.float32)


def clicked_blobs(image: Image, clicks: Array, names: Sequence[str]) -> Blobs:
    """Return the patch that each click (column, row) means. The patches are chosen together, to be of one size."""
    for name, click in zip(names, clicks, strict=True):
        check_inside(image, name, click)
    gap = float(np.median(np.linalg.norm(np.diff(clicks, axis=0), axis=1)))
    largest = max(0.85 * gap, 2 * _SMALLEST)
    diameters = np.geomspace(_SMALLEST, largest, math.ceil(math.log(largest / _SMALLEST, 1.25)) + 1)
    options = [_blobs_around(image, click, diameters) for click in clicks]
    merits = [_merit(blobs, clicks, index, gap) for index, blobs in enumerate(options)]

    def at_size(diameter: float) -> list[Array]:
        ratios = (np.log(blobs.diameter / diameter) / math.log(SIZE_RATIO) for blobs in options)
        return [merit * np.maximum(1 - (ratio / 1.3) ** 2, 0) ** 2 for merit, ratio in zip(merits, ratios, strict=True)]

    sizes = np.geomspace(_SMALLEST, largest, 4 * len(diameters))
    scores = np.array([np.mean([math.log(merit.max(initial=0) + 0.02) for merit in at_size(size)]) for size in sizes])

    def best_at(size: float) -> list[Blobs]:
        return [blobs.take(np.argsort(-merit)[: int(merit.any())]) for blobs, merit in zip(options, at_size(size))]  # noqa: B905

    diameter = sizes[scores.argmax()]
    larger = np.where(sizes > 1.6 * diameter, scores, -np.inf)
    if larger.max() > scores.max() - math.log(4) and all(
        map(_holds, best_at(sizes[larger.argmax()]), best_at(diameter))
    ):
        diameter = sizes[larger.argmax()]  # The smaller patches are the beads' glints or holes.
    rated = at_size(diameter)
    usual = np.median(Blobs.joined(best_at(diameter)).colour if any(map(np.any, rated)) else [[0] * 3], axis=0)
    chosen = []
    for index, (blobs, merit) in enumerate(zip(options, rated, strict=True)):
        if not merit.any():
            _check_apart(clicks, names, diameter)
            raise InvalidValueError(
                f"{names[index]}: {_what_is_there(image, clicks[index], blobs, merits[index], diameter)}"
            )
        is_usual = np.linalg.norm(blobs.colour - usual, axis=1) < _SAME_COLOUR
        chosen.append(blobs.take([(merit * (1 + 2 * is_usual)).argmax()]))
    found = Blobs.joined(chosen)
    _check_apart(found.pixels, names, diameter / 2)
    return found


def _check_apart(pixels: Array, names: Sequence[str], distance: float) -> None:
    for first, second in np.argwhere(np.triu(np.linalg.norm(pixels[:, None] - pixels, axis=2) < distance, 1)):
        raise InvalidValueError(f"the pixels for {names[first]} and {names[second]} lead to the same marker")


def _holds(outer: Blobs, inner: Blobs) -> bool:
    """Tell whether there is an outer patch, and the inner one, if any, lies in it."""
    return len(outer.pixels) > 0 and bool(
        (np.linalg.norm(outer.pixels - inner.pixels, axis=1) < outer.diameter / 2).all()
    )


def _blobs_around(image: Image, click: Array, diameters: Array) -> Blobs:
    """Find the patches of all these diameters, and of any colour, around a click."""
    parts = []
    for diameter in diameters:
        radius = math.ceil((_MISS + 1.5) * diameter)
        left, top = np.maximum(np.rint(click).astype(int) - radius, 0)
        *_, blobs = find_blobs(image[top : top + 2 * radius, left : left + 2 * radius], diameter, _ANY_COLOUR, [8, 30])
        parts.append(blobs._replace(pixels=blobs.pixels + np.array([left, top])))
    return Blobs.joined(parts)


def _merit(blobs: Blobs, clicks: Array, index: int, gap: float) -> Array:
    """Rate each patch from 0 to 1 as the marker that a click means. Clicks are about `gap` apart."""
    misses = np.linalg.norm(blobs.pixels[:, None] - clicks, axis=2)
    miss = misses[:, index]
    is_near = (misses.argmin(axis=1) == index) & (miss <= (gap + blobs.diameter) / 2) & (blobs.diameter < gap)
    differences = np.linalg.norm(blobs.ring - blobs.colour[:, None], axis=2)
    contrast = np.quantile(differences, 0.3, axis=1)
    closeness = np.maximum(1 - (np.maximum(miss / blobs.diameter - 0.4, 0) / (_MISS - 0.3)) ** 2, 0)
    least = np.where(miss < 0.6 * blobs.diameter, 0.45, 0.7)  # A click on a patch vouches for a rough one.
    is_round = (blobs.support >= MIN_SUPPORT) & (blobs.roundness > least) & (blobs.diameter > 0.9 * _SMALLEST)
    quality = (blobs.support * blobs.roundness) ** 3 * contrast**2 / (contrast**2 + 50**2)
    return (is_near & is_round & (contrast > 15)) * closeness * quality


def _what_is_there(image: Image, click: Array, blobs: Blobs, merit: Array, diameter: float) -> str:
    """Say why no marker was found at a click."""
    column, row = np.rint(click).astype(int)
    if merit.any():
        blob = merit.argmax()
        return (
            f"the {describe(blobs.colour[blob])} spot near ({column}, {row}) is {blobs.diameter[blob]:.0f} pixels "
            f"wide, but the other markers are about {diameter:.0f}. Give a pixel inside the marker, and use markers "
            "of one size"
        )
    return (
        f"the picture is {describe(image[row, column])} at ({column}, {row}), and no round spot near it stands out "
        f"from its surroundings. Give a pixel inside the marker, as column,row from the top left"
    )
