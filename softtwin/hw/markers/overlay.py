"""Drawing what the marker tracker found over its image."""

from typing import Any

import cv2
import numpy as np

from softtwin.checks import Array
from softtwin.hw.markers.blobs import Image
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.physics import Spiral

_SHIFT = 4
"""The fractional bits of the coordinates that OpenCV draws with."""


def overlay(tracker: MarkerTracker, image: Image, pixels: Array, shape: Spiral | None = None) -> Image:
    """Return a copy of `image` with the markers circled and named, the curve drawn, and the missing markers listed."""
    picture: Any = np.array(image)
    size = max(1.0, tracker.lens.height / 480)
    radius = 0.9 * tracker.markers.diameter * tracker.length * float(tracker.lens.scale((0, 0)))

    def write(text: str, x: float, y: float) -> None:
        (width, height), below = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45 * size, round(size))
        x, y = round(x), round(y)
        cv2.rectangle(picture, (x - 2, y - height - 2), (x + width + 2, y + below), (0, 0, 0), cv2.FILLED)
        cv2.putText(
            picture, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.45 * size, (255, 255, 255), round(size), cv2.LINE_AA
        )

    if shape is not None:
        curve = tracker.lens.to_pixels(shape.position(np.linspace(0, shape.length, 60)))
        line = np.rint(curve * (1 << _SHIFT)).astype(np.int32)
        cv2.polylines(picture, [line], False, (230, 0, 200), round(size), cv2.LINE_AA, _SHIFT)
    missing = []
    for name, (x, y) in zip(tracker.markers.names, pixels, strict=True):
        if np.isnan(x):
            missing.append(name)
            continue
        column, row, ring = (round(value * (1 << _SHIFT)) for value in (x, y, radius))
        cv2.circle(picture, (column, row), ring, (0, 0, 0), round(size), cv2.LINE_AA, _SHIFT)
        write(name, x + 0.8 * radius, y + radius + 14 * size)
    if missing:
        write(f"missing: {', '.join(missing)}", 8 * size, 20 * size)
    return picture
