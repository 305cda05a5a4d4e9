"""The steps of a setup that both trackers take: checking what the user gave, and placing the camera."""

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.hw.tracking.pixels import Points
from softtwin.physics import Lens

_LONGEST = 5.0
"""The length in m past which a body's length must be in another unit."""
_MAX_TURN = 2.4
"""The largest turn from one chord along the body to the next, in rad."""


def checked_setup(image: Image, length: float, lens: Lens | None) -> tuple[Image, float, Lens]:
    """Return the picture, the length and the lens of a setup. The default lens faces the plane squarely."""
    image, length = np.asarray(image), checks.positive("length", length)
    if length > _LONGEST:
        raise InvalidValueError(f"length is in m, and may be at most {_LONGEST:g}; got {length:g}")
    if image.dtype != np.uint8 or image.shape[2:] != (3,):
        raise InvalidValueError(f"give an RGB image of type uint8, got shape {image.shape} and {image.dtype}")
    lens = lens or Lens(width=image.shape[1], height=image.shape[0])
    if (lens.height, lens.width) != image.shape[:2]:
        raise InvalidValueError(
            f"the lens is for pictures of {lens.width} by {lens.height}, but this one is {image.shape[1]} by "
            f"{image.shape[0]}: photograph the chessboard with the same camera and settings"
        )
    return image, length, lens


def check_inside(image: Image, name: str, pixel: Array) -> None:
    """Refuse a click (column, row) outside the picture."""
    (x, y), (height, width) = np.rint(pixel), image.shape[:2]
    if not (0 <= x < width and 0 <= y < height):
        raise InvalidValueError(f"{name}: ({x:.0f}, {y:.0f}) is outside a picture of {width} by {height}")


def doubles_back(points: Points) -> Mask:
    """Tell for each point but the first and the last whether the path through them turns more than a body can."""
    chords = np.diff(points)
    return np.asarray(abs(np.angle(chords[1:] * chords[:-1].conj())) > _MAX_TURN)


def placed(lens: Lens, base: ArrayLike, scale: float) -> Lens:
    """Return the lens with its origin at the pixel `base`, and with `scale` of its units as one metre."""
    x, y = lens.to_plane(base)
    return lens.moved(np.array([[scale, 0, x], [0, scale, y], [0, 0, 1]]))
