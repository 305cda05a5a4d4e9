"""Noticing that the camera has turned. The markers cannot show that, because it looks like a bend."""

import cmath
import functools
import math

import cv2
import numpy as np

from softtwin.checks import Array
from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.hw.tracking.corners import Corners
from softtwin.hw.tracking.pixels import DAMAGED, Raster, packed, unpacked

_SIZE = 160
"""The longer side of the copy in which the corners are followed, in pixels."""
_CLEARANCE = 0.25
"""How far from the markers a corner may still be on the body or its shadow, as a share of the length."""


def learn_backdrop(image: Image, markers: Array) -> str:
    """Return a small grey copy of the setup picture as text, above a mask of the body around the pixels `markers`."""
    grey = _shrunk(image)
    line = markers * (max(grey.shape) / max(image.shape[:2]))
    thickness = 2 * _CLEARANCE * np.linalg.norm(np.diff(line, axis=0), axis=1).sum()
    body = cv2.polylines(np.zeros_like(grey), [np.rint(line).astype(np.int32)], False, 255, math.ceil(thickness))
    return packed(np.vstack([grey, body]))


def camera_turn(backdrop: str, image: Image) -> float:
    """Return how far the camera has turned about its axis since the setup, in rad. A blank background gives 0."""
    (corners, shape), grey = _prepared(backdrop), _shrunk(image)
    if grey.shape != shape:
        raise InvalidValueError(DAMAGED)
    motion = corners.motion(corners.exposed(grey), max(6, len(corners) // 2))
    return abs(cmath.phase(motion[0])) if motion else 0.0


def _shrunk(image: Image) -> Raster:
    step = math.ceil(max(image.shape[:2]) / (2 * _SIZE))
    return cv2.pyrDown(np.ascontiguousarray(image[::step, ::step, 1]))


@functools.lru_cache(maxsize=4)
def _prepared(backdrop: str) -> tuple[Corners, tuple[int, ...]]:
    both = unpacked(backdrop, "L")
    if len(both) % 2:
        raise InvalidValueError(DAMAGED)
    grey, body = np.split(both, 2)
    return Corners(grey, (body < 128).astype(np.uint8), _SIZE / 16), grey.shape
