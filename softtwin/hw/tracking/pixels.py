"""Points and small pictures, as both trackers hold them. A pixel is a complex number: column + i · row."""

import base64
import io
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.errors import InvalidValueError

Points = NDArray[np.complexfloating]
Raster = NDArray[Any]
"""A picture or a map of any type, of shape (height, width) or (height, width, 3)."""

LARGEST_COPY = 1024
"""The most pixels each way of a picture that a tracker's file holds."""
DAMAGED = "the copy of the setup picture is damaged: learn the tracker again"


def pairs(points: Any) -> Array:
    """Return complex points as (x, y) along a new last axis."""
    return np.ascontiguousarray(points, complex)[..., None].view(float)


def packed(picture: Raster) -> str:
    """Return a small picture as text for a tracker's file: a JPEG file in base 64."""
    content = io.BytesIO()
    PIL.Image.fromarray(picture).save(content, "JPEG", quality=95, subsampling=0)
    return base64.b64encode(content.getvalue()).decode()


def unpacked(text: str, mode: str) -> Raster:
    """Return the picture that `packed` made into text, in the mode "RGB", or "L" for grey."""
    try:
        with PIL.Image.open(io.BytesIO(base64.b64decode(text)), formats=["JPEG"]) as picture:
            if max(picture.size) > LARGEST_COPY:
                raise ValueError
            return np.array(picture.convert(mode))
    except (OSError, ValueError, PIL.Image.DecompressionBombError):
        raise InvalidValueError(DAMAGED) from None
