"""Pictures for the marker tracker: reading photos, folders and videos, and drawing what it found."""

import io
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps

from softtwin.checks import Array
from softtwin.errors import FileError, InvalidValueError
from softtwin.files import FilePath, atomic
from softtwin.hw.markers.blobs import Image
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.physics import Spiral

PHOTO_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")

_SHIFT = 4


def read_image(path: FilePath) -> Image:
    """A photo as RGB, turned the way that its camera was held."""
    try:
        with PIL.Image.open(path) as photo:
            return np.array(PIL.ImageOps.exif_transpose(photo).convert("RGB"))
    except FileNotFoundError:
        raise FileError(f"{path} does not exist") from None
    except (OSError, PIL.Image.DecompressionBombError) as error:
        raise InvalidValueError(f"{path} cannot be read as a picture: {error}") from None


def write_image(path: FilePath, image: Image, overwrite: bool = False) -> None:
    """Write RGB in the format that the suffix names."""
    if Path(path).suffix.lower() not in PHOTO_SUFFIXES:
        raise InvalidValueError(f"{path} must end in one of {', '.join(PHOTO_SUFFIXES)}")
    content = io.BytesIO()  # Pillow's own writer can leave a file cut short on a full disk, and raise nothing.
    PIL.Image.fromarray(image).save(content, PIL.Image.registered_extensions()[Path(path).suffix.lower()])
    with atomic(path, overwrite) as draft:
        draft.write_bytes(content.getvalue())


def frames(path: FilePath) -> Iterator[tuple[str, Image]]:
    """The name and the RGB of a photo, of each photo in a folder (2 before 10), or of each frame of a video."""
    source = Path(path)
    if not source.exists():
        raise FileError(f"{path} does not exist")
    if source.is_dir():
        photos = [file for file in source.glob("[!.]*") if file.suffix.lower() in PHOTO_SUFFIXES]
        if not photos:
            raise InvalidValueError(f"{path} holds no photos ({', '.join(PHOTO_SUFFIXES)})")
        photos.sort(key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(24), file.name.lower()))
        yield from ((file.name, read_image(file)) for file in photos)
    elif source.suffix.lower() in PHOTO_SUFFIXES:
        yield source.name, read_image(source)
    else:
        video = cv2.VideoCapture(str(source.resolve()))
        try:
            for number in count():
                found, frame = video.read()
                if not found and number == 0:
                    raise InvalidValueError(f"{path} is not a photo, a folder or a video that OpenCV can read")
                if not found:
                    return
                yield str(number), np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), np.uint8)
        finally:
            video.release()


def overlay(tracker: MarkerTracker, image: Image, pixels: Array, shape: Spiral | None = None) -> Image:
    """A copy of `image` with the markers ringed and named, the curve drawn, and the missing markers listed."""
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
