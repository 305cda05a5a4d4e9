"""Reading photos, folders of photos and videos as RGB images, and writing photos."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from softtwin.errors import FileError, InvalidValueError
from softtwin.files import FilePath, atomic

Image = NDArray[np.uint8]
"""An RGB image, of shape (height, width, 3)."""

PHOTO_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


def read_image(path: FilePath) -> Image:
    """Read a photo as RGB, rotated upright according to its EXIF orientation."""
    try:
        with PIL.Image.open(path) as photo:
            return np.array(PIL.ImageOps.exif_transpose(photo).convert("RGB"))
    except FileNotFoundError:
        raise FileError(f"{path} does not exist") from None
    except (OSError, PIL.Image.DecompressionBombError) as error:
        raise InvalidValueError(f"{path} cannot be read as a picture: {error}") from None


def write_image(path: FilePath, image: Image, overwrite: bool = False) -> None:
    """Write an RGB image in the format that the suffix names."""
    if Path(path).suffix.lower() not in PHOTO_SUFFIXES:
        raise InvalidValueError(f"{path} must end in one of {', '.join(PHOTO_SUFFIXES)}")
    content = io.BytesIO()  # Pillow's own writer can leave a file cut short on a full disk, and raise nothing.
    PIL.Image.fromarray(image).save(content, PIL.Image.registered_extensions()[Path(path).suffix.lower()])
    with atomic(path, overwrite) as draft:
        draft.write_bytes(content.getvalue())


def list_photos(folder: FilePath) -> list[Path]:
    """List a folder's photos by name, with 2 before 10. Hidden files are left out."""
    photos = sorted(file for file in Path(folder).glob("[!.]*") if file.suffix.lower() in PHOTO_SUFFIXES)
    return sorted(photos, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(24), file.name.lower()))


def read_video(path: FilePath) -> Iterator[tuple[float, Image]]:
    """Yield each frame of a video with its time stamp in s. The frames need not be evenly spaced."""
    if not Path(path).is_file():
        raise FileError(f"{path} is not a video file" if Path(path).exists() else f"{path} does not exist")
    video = cv2.VideoCapture(str(Path(path).resolve()))  # OpenCV can take a relative name for a URL.
    try:
        found, frame = video.read()
        if not found:
            raise InvalidValueError(f"{path} is not a video that OpenCV can read")
        while found:
            yield video.get(cv2.CAP_PROP_POS_MSEC) / 1e3, np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), np.uint8)
            found, frame = video.read()
    finally:
        video.release()


def read_images(path: FilePath) -> Iterator[tuple[str, Image]]:
    """Yield the images of a photo, a folder or a video, each with its file's name or its frame's number."""
    source = Path(path)
    if source.is_dir() or source.suffix.lower() in PHOTO_SUFFIXES:
        if not (photos := list_photos(source) if source.is_dir() else [source]):
            raise InvalidValueError(f"{path} holds no photos ({', '.join(PHOTO_SUFFIXES)})")
        return ((file.name, read_image(file)) for file in photos)
    return ((str(number), frame) for number, (_, frame) in enumerate(read_video(path)))
