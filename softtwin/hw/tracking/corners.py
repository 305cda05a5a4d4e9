"""Measuring how the camera has moved since the setup, from the corners of the background."""

from typing import Any

import cv2
import numpy as np

from softtwin.hw.tracking.pixels import Raster

_STILL = 0.25
"""The shift of a corner, in pixels, that is taken for noise."""
_STEPS = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03


class Corners:
    """The corners of a small grey picture, where the mask `away` is not zero and at least `spacing` pixels apart."""

    def __init__(self, grey: Raster, away: Raster, spacing: float) -> None:
        mask = away * (cv2.cornerMinEigenVal(grey, 5) >= 1e-3)
        corners: Any = cv2.goodFeaturesToTrack(grey, 24, 0.02, spacing, mask=mask, blockSize=5)
        self._grey, self._corners = grey, np.empty(0) if corners is None else corners

    def __len__(self) -> int:
        return len(self._corners)

    def exposed(self, grey: Raster) -> Raster:
        """Return another grey picture with the mean brightness of this one."""
        return cv2.convertScaleAbs(grey, alpha=cv2.mean(self._grey)[0] / max(cv2.mean(grey)[0], 1))

    def motion(self, grey: Raster, enough: int) -> tuple[complex, complex] | None:
        """Return the turn and the shift that `enough` corners agree on in an `exposed` picture, if there is one.

        What was at z is now at turn · z + shift.
        """
        if len(self) <= enough:
            return None
        found, seen, _ = cv2.calcOpticalFlowPyrLK(
            self._grey, grey, self._corners, self._corners.copy(), winSize=(11, 11), maxLevel=2, criteria=_STEPS
        )
        before, after = (each[seen.ravel() > 0].reshape(-1, 2) for each in (self._corners, found))
        if (np.hypot(*(after - before).T) < _STILL).sum() >= enough:
            return 1, 0
        if len(before) < enough:
            return None
        matrix, agree = cv2.estimateAffinePartial2D(before, after, None, cv2.RANSAC, 0.7, 200)
        return None if agree.sum() < enough else (complex(*matrix[:, 0]), complex(*matrix[:, 2]))
