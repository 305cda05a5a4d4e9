"""Finding round patches of colour in a picture, with sub-pixel centres."""

import functools
import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
"""An RGB image, of shape (height, width, 3)."""

HUE_TOLERANCE = 13
"""How far a pixel's hue may be from a marker's, in OpenCV's units of 2 degrees."""
_MAX_BLOBS = 24


class Blob(NamedTuple):
    """A patch of colour, in pixels."""

    x: float
    y: float
    diameter: float
    roundness: float
    """The ratio of the patch's short axis to its long axis."""


class Palette(NamedTuple):
    """The thresholds that tell the markers' colours from each other and from the background."""

    kinds: list[int]
    """Each marker's colour class. Markers of nearly the same hue share a class."""
    by_hue: Image
    """A look-up table from a hue to 1 + its colour class, or to 0 if it has none."""
    least: tuple[int, int, int]
    """The lowest hue, saturation and value of a marker's pixel."""
    axes: NDArray[np.float32]
    """The direction in RGB in which each colour class differs from grey."""


@functools.lru_cache(maxsize=16)
def palette(colours: tuple[str, ...]) -> Palette:
    """Return the palette of markers with these colours, such as "#d82428"."""
    rgb = np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)
    hsv = cv2.cvtColor(rgb[None], cv2.COLOR_RGB2HSV)[0].astype(int)
    apart = abs((np.arange(256)[:, None] - hsv[:, 0] + 90) % 180 - 90)  # Hue is a circle: 179 is beside 0.
    kinds: list[int] = []
    for marker, hue in enumerate(hsv[:, 0]):
        first = int((apart[hue] < HUE_TOLERANCE).argmax())
        kinds.append(kinds[first] if first < marker else marker)
    by_hue = np.where(apart.min(axis=1) <= HUE_TOLERANCE, np.take(kinds, apart.argmin(axis=1)) + 1, 0)
    least = 0, int(0.55 * hsv[:, 1].min()), int(0.2 * hsv[:, 2].min())
    return Palette(kinds, by_hue.astype(np.uint8), least, (rgb - rgb.mean(axis=1, keepdims=True)).astype(np.float32))


def find_blobs(image: Image, colours: Palette, diameter: float) -> dict[int, list[Blob]]:
    """Find each colour class's patches of about this diameter. The search skips pixels; the centres use all."""
    step = max(1, round(diameter / 5.5))
    rows, columns = image.shape[0] // step, image.shape[1] // step
    small = cv2.resize(image[: rows * step, : columns * step], (columns, rows), interpolation=cv2.INTER_NEAREST)
    hsv = cv2.cvtColor(small, cv2.COLOR_RGB2HSV)
    vivid = cv2.inRange(hsv, np.array(colours.least), np.array((255, 255, 255)))
    labels = cv2.bitwise_and(cv2.LUT(cv2.extractChannel(hsv, 0), colours.by_hue), vivid)
    found, least_area = {}, 0.3 * (diameter / step - 1) ** 2
    for kind in set(colours.kinds):
        outlines, _ = cv2.findContours((labels == kind + 1).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        patches = []
        for outline in outlines:
            # Noise speckles whatever is nearly of a marker's hue. A hole's area is positive, and a speck's small.
            area = -cv2.contourArea(outline, oriented=True)
            if area < least_area:
                continue
            x, y, width, height = cv2.boundingRect(outline)
            size = step * max(width, height)
            if size < 1.7 * diameter and area > 0.4 * (max(width, height) - 1) ** 2:
                centre = step * (x + (width - 1) / 2), step * (y + (height - 1) / 2)
                patches.append((abs(size - diameter), *centre, size))
        blobs = (measure_blob(image, *patch[1:], colours.axes[kind]) for patch in sorted(patches)[:_MAX_BLOBS])
        found[kind] = [blob for blob in blobs if blob]
    return found


def measure_blob(image: Image, x: float, y: float, diameter: float, axis: Any) -> Blob | None:
    """Measure the patch around (x, y) from how much of each pixel it covers. Any grey counts as uncovered."""
    radius = math.ceil(0.65 * diameter) + 2
    left, top = max(round(x) - radius, 0), max(round(y) - radius, 0)
    window = image[top : round(y) + radius + 1, left : round(x) + radius + 1]
    strength: Any = cv2.transform(window.astype(np.float32), axis[None])
    rim = np.concatenate([strength[0], strength[-1], strength[:, 0], strength[:, -1]])
    rim.sort()
    floor, peak = max(float(rim[len(rim) // 2]), 0.0), float(strength[round(y) - top, round(x) - left])
    peak = max(peak, 0.85 * float(strength.max()))
    if peak <= 1.5 * floor:
        return None
    cover = ((strength - floor) * (2 / (peak - floor)) - 0.5).clip(0, 1)
    # Other things of this colour may reach into the window: keep only the largest piece.
    count, pieces = cv2.connectedComponents((cover > 0).view(np.uint8), connectivity=4)
    if count > 2:
        cover *= pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    moments = cv2.moments(cover)
    area, spread = moments["m00"], moments["mu20"] + moments["mu02"]
    if spread <= 0:
        return None
    elongation = math.hypot(moments["mu20"] - moments["mu02"], 2 * moments["mu11"])
    roundness = math.sqrt(max(spread - elongation, 0) / (spread + elongation))
    return Blob(left + moments["m10"] / area, top + moments["m01"] / area, math.sqrt(4 * area / math.pi), roundness)
