"""Drawing what the marker tracker found over its image."""

from typing import Any

import cv2
import numpy as np

from softtwin.checks import Array
from softtwin.data.readers.images import Image
from softtwin.hw.tracking.base import Tracker
from softtwin.hw.tracking.pixels import Points, pairs
from softtwin.physics import Spiral

_SHIFT = 4
"""The fractional bits of the coordinates that OpenCV draws with."""
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_BLACK, _WHITE, _MAGENTA = (0, 0, 0), (255, 255, 255), (230, 0, 200)


def overlay(tracker: Tracker, image: Image, pixels: Array, shape: Spiral | None = None) -> Image:
    """Return a copy of `image` with the markers circled and named, the curve drawn, and the missing markers listed.

    Nothing is drawn inside a marker's circle.
    """
    picture: Any = np.array(image)
    size = max(1.0, min(picture.shape[:2]) / 600)
    radius = 0.9 * tracker.markers.diameter * tracker.length * float(tracker.lens.scale((0, 0)))
    centres = {name: complex(*pixel) for name, pixel in zip(tracker.markers.names, pixels, strict=True)}
    missing = [name for name, centre in centres.items() if np.isnan(centre)]
    centres = {name: centre for name, centre in centres.items() if name not in missing}
    obstacles = np.array(list(centres.values()), complex)
    if shape is not None:
        curve = tracker.lens.to_pixels(shape.position(np.linspace(0, shape.length, 60))) @ (1, 1j)
        cv2.polylines(picture, [_fixed(curve)], False, _MAGENTA, round(size), cv2.LINE_AA, _SHIFT)
        obstacles = np.append(obstacles, curve)
    labels = _Labels(picture, size, obstacles, 1.5 * radius)
    if missing:
        labels.write(f"missing: {', '.join(missing)}" if centres else "nothing found", 0j)
    for name, centre in centres.items():
        end = labels.write(name, centre)
        cv2.polylines(picture, [_fixed(np.array([centre, end]))], False, _WHITE, round(size), cv2.LINE_AA, _SHIFT)
    inside: Any = np.zeros(picture.shape[:2], np.uint8)
    for centre in _fixed(np.array(list(centres.values()), complex)).tolist():
        for colour, ring in ((_BLACK, radius + 1.5 * size), (_WHITE, radius + 0.5 * size)):
            cv2.circle(picture, centre, round(ring * (1 << _SHIFT)), colour, round(size), cv2.LINE_AA, _SHIFT)
        cv2.circle(inside, centre, round(max(radius - size, 0) * (1 << _SHIFT)), 1, cv2.FILLED, shift=_SHIFT)
    cv2.copyTo(np.ascontiguousarray(image), inside, picture)
    return picture


def _fixed(points: Points) -> Any:
    """Return complex pixels as OpenCV's fixed-point coordinates."""
    return np.rint(pairs(points) * (1 << _SHIFT)).astype(np.int32)


class _Labels:
    """Labels that stay inside a picture, apart from each other and clear of some points. Pixels are complex."""

    def __init__(self, picture: Any, size: float, obstacles: Points, clearance: float) -> None:
        self._picture, self._size = picture, size
        self._centres, self._halves = obstacles, np.full(len(obstacles), clearance * (1 + 1j))

    def write(self, text: str, near: complex) -> complex:
        """Write text at the nearest free place to a pixel, and return the label's point that is nearest to it."""
        style = _FONT, 0.45 * self._size
        (width, height), below = cv2.getTextSize(text, *style, round(self._size))
        half = complex(width + 4, height + below + 4) / 2
        rows, columns = self._picture.shape[:2]
        around = np.outer(self._size * np.arange(10, 200, 6), np.exp(1j * np.pi * (0.5 + np.arange(16) / 8))).ravel()
        places = _clipped(near + around, half, complex(columns, rows) - half)
        apart, room = places[:, None] - self._centres, self._halves + half + self._size * (2 + 2j)
        overlaps = ((abs(apart.real) < room.real) & (abs(apart.imag) < room.imag)).sum(axis=1)
        centre = places[overlaps.argmin()]
        self._centres, self._halves = np.append(self._centres, centre), np.append(self._halves, half)
        (left, top), (right, bottom) = (_fixed(np.array([centre - half, centre + half])) >> _SHIFT).tolist()
        cv2.rectangle(self._picture, (left, top), (right, bottom), _BLACK, cv2.FILLED)
        cv2.putText(self._picture, text, (left + 2, top + height + 2), *style, _WHITE, round(self._size), cv2.LINE_AA)
        return complex(_clipped(near, centre - half, centre + half))


def _clipped(points: Any, low: complex, high: complex) -> Any:
    return np.clip(points.real, low.real, high.real) + 1j * np.clip(points.imag, low.imag, high.imag)
