"""The body's shape in a picture."""

from typing import NamedTuple

import cv2
import numpy as np

from softtwin.checks import Array
from softtwin.hw.tracking.base import MissingMarkersError
from softtwin.hw.tracking.pixels import Points, Raster, pairs

STATIONS = 64
FRACTIONS = np.linspace(0, 1, STATIONS)
"""The arc lengths at which the body is measured, as shares of its length."""


class MissingBodyError(MissingMarkersError):
    """A picture does not show the whole body from where the camera stood in the setup."""


class Ribbon(NamedTuple):
    """A curve of evenly spaced stations, with a width at each."""

    base: complex
    length: float
    angles: Array
    """The tangent's direction at each station, in rad."""
    half_widths: Array

    @property
    def tangents(self) -> Points:
        """The unit tangent at each station."""
        return np.exp(1j * self.angles)

    @property
    def points(self) -> Points:
        """The stations' positions."""
        steps = np.exp(0.5j * (self.angles[1:] + self.angles[:-1])) * (self.length / (STATIONS - 1))
        return np.concatenate([[self.base], self.base + steps.cumsum()])

    def with_length(self, length: float) -> "Ribbon":
        """Return the ribbon cut short, or continued along its last tangent."""
        return self._replace(length=length, angles=np.interp(FRACTIONS * length / self.length, FRACTIONS, self.angles))

    def mask(self, shape: tuple[int, ...], margin: float = 0.0) -> Raster:
        """Return an image that is 1 on the ribbon and 0 elsewhere. `margin` widens it on both sides."""
        points, across = self.points, 1j * self.tangents * (self.half_widths + margin)
        corners = np.rint(16 * pairs(np.concatenate([points + across, (points - across)[::-1]]))).astype(np.int32)
        return cv2.fillPoly(np.zeros(shape[:2], np.uint8), [corners], 1, shift=4)


def sample(raster: Raster, points: Points) -> Raster:
    """Interpolate a raster at a 2D array of points. Beyond its border, the border's values go on."""
    return cv2.remap(raster, pairs(points).astype(np.float32), None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
