"""Noticing that the camera has moved since the setup, from the corners and the edges of the background."""

import cv2
import numpy as np

from softtwin.hw.outline.ribbon import MissingBodyError, Ribbon
from softtwin.hw.outline.view import View
from softtwin.hw.tracking.corners import Corners
from softtwin.hw.tracking.pixels import Raster

_SMALL_MOTION = 0.03
"""The most that the camera's motion may shift the body, as a share of its length. Less than this is corrected."""
_LEAST_SLOPE = 30
"""The Sobel gradient of an edge that noise cannot fake."""


class Landmarks:
    """The corners and the edges in the sample's small copy, away from the pixels that the body has `covered`."""

    def __init__(self, picture: Raster, body: Ribbon, covered: Raster) -> None:
        self._body, grey = body, cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        away, slopes = 1 - cv2.dilate(covered, np.ones((13, 13), np.uint8)), _slopes(grey)
        self._edges = (abs(slopes) > _LEAST_SLOPE) & (away > 0)
        self._slopes = slopes[self._edges]
        self._corners = Corners(grey, away, body.length / 10)

    def align(self, view: View) -> None:
        """Correct a slight motion of the camera, and refuse a larger one. A blank background shows neither."""
        grey = self._corners.exposed(cv2.cvtColor(view.small, cv2.COLOR_RGB2GRAY))
        if (motion := self._corners.motion(grey, max(3, len(self._corners) // 3))) is None:
            if len(self._slopes) > 50 and ((_slopes(grey)[self._edges] / self._slopes).real > 0.5).mean() < 0.5:
                raise MissingBodyError(
                    "the background is not that of the setup: the camera has moved, or something covers the view"
                )
        elif motion != (1, 0):
            turn, shift = motion
            share = abs((turn - 1) * self._body.base + shift) / self._body.length + abs(turn - 1)
            if share > _SMALL_MOTION:
                raise MissingBodyError(
                    f"the camera has moved by {100 * share:.0f} % of the body's length: learn the outline again"
                )
            view.move(turn, shift)


def _slopes(grey: Raster) -> Raster:
    across, down = cv2.spatialGradient(grey)
    return across + np.complex64(1j) * down
