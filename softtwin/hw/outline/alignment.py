"""Noticing that the camera has moved since the setup, from the corners and the edges of the background."""

from typing import Any

import cv2
import numpy as np

from softtwin.hw.outline.ribbon import MissingBodyError, Raster, Ribbon
from softtwin.hw.outline.view import View

_SMALL_MOTION = 0.03
"""The most that the camera's motion may shift the body, as a share of its length. Less than this is corrected."""
_STILL = 0.25
"""The shift of a corner, in pixels, that is taken for noise."""
_LEAST_SLOPE = 30
"""The Sobel gradient of an edge that noise cannot fake."""
_STEPS = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03


class Landmarks:
    """The corners and the edges in the sample's small copy, away from the pixels that the body has `covered`."""

    def __init__(self, picture: Raster, body: Ribbon, covered: Raster) -> None:
        self._body, self._grey = body, cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        away, slopes = 1 - cv2.dilate(covered, np.ones((13, 13), np.uint8)), _slopes(self._grey)
        self._edges = (abs(slopes) > _LEAST_SLOPE) & (away > 0)
        self._slopes = slopes[self._edges]
        away[cv2.cornerMinEigenVal(self._grey, 5) < 1e-3] = 0
        self._corners: Any = cv2.goodFeaturesToTrack(self._grey, 24, 0.02, body.length / 10, mask=away, blockSize=5)

    def align(self, view: View) -> None:
        """Correct a slight motion of the camera, and refuse a larger one. A blank background shows neither."""
        grey = cv2.cvtColor(view.small, cv2.COLOR_RGB2GRAY)
        grey = cv2.convertScaleAbs(grey, alpha=cv2.mean(self._grey)[0] / max(cv2.mean(grey)[0], 1))
        if (motion := self._motion(grey)) is None:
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

    def _motion(self, grey: Raster) -> tuple[complex, complex] | None:
        """Return the turn and the shift that a third of the corners agree on, if there is one."""
        if self._corners is None or len(self._corners) < 4:
            return None
        found, seen, _ = cv2.calcOpticalFlowPyrLK(
            self._grey, grey, self._corners, self._corners.copy(), winSize=(11, 11), maxLevel=2, criteria=_STEPS
        )
        before, after = (each[seen.ravel() > 0].reshape(-1, 2) for each in (self._corners, found))
        enough = max(3, len(self._corners) // 3)
        if (np.hypot(*(after - before).T) < _STILL).sum() >= enough:
            return 1, 0
        if len(before) < enough:
            return None
        matrix, agree = cv2.estimateAffinePartial2D(before, after, None, cv2.RANSAC, 0.7, 200)
        return None if agree.sum() < enough else (complex(*matrix[:, 0]), complex(*matrix[:, 2]))


def _slopes(grey: Raster) -> Raster:
    across, down = cv2.spatialGradient(grey)
    return across + np.complex64(1j) * down
