"""Saying what a picture shows where a marker is missing."""

from collections.abc import Sequence

import numpy as np

from softtwin.checks import Array
from softtwin.data.readers.images import Image
from softtwin.hw.markers.appearance import Likeness
from softtwin.hw.markers.colours import describe
from softtwin.hw.tracking.pixels import Points


def expected_positions(found: Points, arcs: Sequence[float], base_angle: float) -> Points:
    """Guess where the missing markers are that follow one that was found. Positions are complex, and NaN if unknown."""
    guesses = np.full(len(found), np.nan, complex)
    known, along = np.r_[0j if np.isnan(found[0]) else found[0], found[1:]], np.asarray(arcs)
    guesses[0] = known[0]
    seen = np.flatnonzero(~np.isnan(known))
    for marker in np.setdiff1d(seen + 1, [*seen, len(found)]):
        nearest = seen[np.argsort(abs(along[seen] - along[marker]))[:3]]
        if len(nearest) == 1:
            guesses[marker] = known[0] + along[marker] * np.exp(1j * base_angle)
            continue
        curve = np.polyfit(along[nearest] - along[marker], known[nearest], len(nearest) - 1)
        chord = curve[-1] - known[marker - 1]
        guesses[marker] = known[marker - 1] + chord * min(1, (along[marker] - along[marker - 1]) / abs(chord))
    return guesses


def explain(
    image: Image, like: Likeness, marker: int, colour: Array, pixel: Array, radius: float, taken: set[int]
) -> str:
    """Say what lies within `radius` of the pixel at which a marker of this colour is expected, other than `taken`."""
    blobs = like.blobs
    distances = np.linalg.norm(blobs.pixels - pixel, axis=1)
    near = [blob for blob in np.flatnonzero(distances < radius) if blob not in taken]
    if not near:
        column, row = np.rint(pixel).astype(int)
        if not (0 <= column < image.shape[1] and 0 <= row < image.shape[0]):
            return f"should be near ({column}, {row}), which is outside the picture"
        seen = np.median(image[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2], axis=(0, 1))
        return f"should be a {describe(colour)} spot near ({column}, {row}), but the picture is {describe(seen)} there"
    blob = min(near, key=lambda blob: distances[blob] / radius + min(like.colour_cost[blob, marker] / 9, 2))
    reasons = {
        "colour": f"is {describe(blobs.colour[blob])}, not {describe(colour)}",
        "size": f"is {like.size[blob, marker]:.1f} times as wide as the marker",
        "shape": "is not round, so it is partly covered, blurred or something else",
        "decoy": "was already there in the setup picture, as part of the background",
    }
    faults = [
        reasons[name] for name, mask in like.faults.items() if np.broadcast_to(mask, like.size.shape)[blob, marker]
    ]
    if like.surroundings_cost[blob, marker] > 4:
        faults.append(f"lies on {describe(np.median(blobs.ring[blob], axis=0))}, which is not the body's colour")
    if sum(like.colour_cost[near, marker] < like.colour_cost[blob, marker] + 3) > 1:
        faults.append("is one of several there that look like the marker")
    x, y = blobs.pixels[blob]
    return f"is not the spot at ({x:.0f}, {y:.0f}), which {(faults or ['is out of line with the other markers'])[0]}"
