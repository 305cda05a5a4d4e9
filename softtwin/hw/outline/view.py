"""The part of a picture that the body can reach, shrunk to a size at which every camera takes the same time."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from softtwin.hw.outline.ribbon import sample
from softtwin.hw.tracking.pixels import Points, Raster


class Frame(NamedTuple):
    """The part of a picture that the body can reach, and the small copy of it in which the search runs."""

    corner: tuple[int, int]
    """The first column and row of that part."""
    size: tuple[int, int]
    """The width and height of the small copy."""
    step: float
    """The picture's pixels for each pixel of the copy."""

    def to_picture(self, points: Any) -> Any:
        """Return the picture's pixels for points in the copy."""
        return complex(*self.corner) + (points + (0.5 + 0.5j)) * self.step - (0.5 + 0.5j)

    def from_picture(self, pixels: Any) -> Any:
        """Return the points in the copy for pixels of the picture."""
        return (pixels - complex(*self.corner) + (0.5 + 0.5j)) / self.step - (0.5 + 0.5j)


class View:
    """One picture, in the coordinates of a frame's small copy.

    Attributes:
        turn: with `shift`, the camera's motion: what the sample shows at z, this picture shows at turn · z + shift.
    """

    def __init__(self, image: Raster, frame: Frame) -> None:
        self.frame, self.turn, self.shift = frame, 1 + 0j, 0j
        (left, top), (width, height) = frame.corner, frame.size
        part = image[top : top + math.ceil(height * frame.step), left : left + math.ceil(width * frame.step)]
        # OpenCV averages whole blocks of pixels many times faster than it resizes by any other factor.
        block = max(1, math.ceil(frame.step / 2))
        part = part[: len(part) // block * block, : part.shape[1] // block * block]
        self._fine = cv2.resize(part, None, None, 1 / block, 1 / block, cv2.INTER_AREA) if block > 1 else part
        self._zoom = frame.step / block
        self._smooth = cv2.GaussianBlur(self._fine, (3, 3), 0)
        self.small = self._shrink()

    def move(self, turn: complex, shift: complex) -> None:
        """Undo a motion of the camera."""
        self.turn, self.shift = turn, shift
        self.small = self._shrink()

    def colours(self, points: Points) -> Raster:
        """Return the colours at a 2D array of points, at up to twice the copy's resolution."""
        return sample(self._smooth, self._in_fine(points)).astype(np.float32)

    def pixels(self, points: Any) -> Any:
        """Return the picture's own pixels that show these points."""
        return self.frame.to_picture(self.turn * points + self.shift)

    def shows(self, points: Points) -> bool:
        """Whether all these points are in the picture."""
        (width, height), moved = self.frame.size, self.turn * points + self.shift
        return bool(min(moved.real.min(), moved.imag.min()) > -0.5) and bool(
            moved.real.max() < width - 0.5 and moved.imag.max() < height - 0.5
        )

    def _in_fine(self, points: Any) -> Any:
        return (self.turn * points + self.shift + (0.5 + 0.5j)) * self._zoom - (0.5 + 0.5j)

    def _shrink(self) -> Raster:
        start, along = self._in_fine(0j), self.turn * self._zoom
        matrix = np.array([[along.real, -along.imag, start.real], [along.imag, along.real, start.imag]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self._smooth, matrix, self.frame.size, None, flags, cv2.BORDER_REPLICATE)
