"""Reading photos, folders of photos and videos as RGB images, and writing photos."""

import io
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from softtwin.data.readers.streams import listed
from softtwin.errors import FileError, InvalidValueError, MissingExtraError
from softtwin.files import FilePath, atomic

Image = NDArray[np.uint8]
"""An RGB image, of shape (height, width, 3)."""

PHOTO_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
"""The formats that can be both read and written."""
_HEIF_SUFFIXES = (".heic", ".heif")
READ_SUFFIXES = (*PHOTO_SUFFIXES, *_HEIF_SUFFIXES, ".avif", ".jfif", ".jp2", ".pgm", ".ppm")
_NOT_PICTURES = (".csv", ".tsv", ".txt", ".xlsx", ".toml", ".json", ".md", ".h5", ".db", ".ini", ".aae", ".xmp")
"""The files that usually lie beside photos."""


def read_image(path: FilePath) -> Image:
    """Read a photo as RGB, rotated upright according to its EXIF orientation."""
    if Path(path).suffix.lower() in _HEIF_SUFFIXES:
        try:
            import pillow_heif
        except ImportError:
            raise MissingExtraError(f"{path}, unless you convert it to JPEG,", "heic") from None
        pillow_heif.register_heif_opener()
    try:
        with PIL.Image.open(path) as photo:
            if photo.format == "TIFF" and (pages := getattr(photo, "n_frames", 1)) > 1:
                logging.getLogger("softtwin").warning("%s has %d pages, and only the first is read", path, pages)
            return np.array(_eight_bits(PIL.ImageOps.exif_transpose(photo), path).convert("RGB"))
    except FileNotFoundError:
        raise FileError(f"{path} does not exist") from None
    except (OSError, EOFError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise InvalidValueError(f"{path} cannot be read as a picture: {error}") from None


def _eight_bits(photo: PIL.Image.Image, path: FilePath) -> PIL.Image.Image:
    """Scale a grey photo of 16 bits, or of floats from 0 to 1, to 8 bits. Pillow's own conversion clips it."""
    if not photo.mode.startswith(("I", "F")):
        return photo
    pixels, white = np.asarray(photo, float), 1 if photo.mode == "F" else 65535
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise InvalidValueError(f"{path} has pixels outside 0 to {white}: save it with 8 or 16 bits")
    if white > 1 and 0 < pixels.max() < 4096:  # Scaling each photo by its own peak would make the brightness flicker.
        raise InvalidValueError(
            f"{path} uses at most 12 of its 16 bits, and would be almost black: save the photos with 8 bits, or scaled "
            "to the full 16"
        )
    return PIL.Image.fromarray(np.rint(pixels * (255 / white)).astype(np.uint8))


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
    photos = sorted(file for file in Path(folder).glob("[!.]*") if file.suffix.lower() in READ_SUFFIXES)
    return sorted(photos, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(24), file.name.lower()))


def report_unread(folder: FilePath, read: Iterable[Path]) -> None:
    """Name the files in a folder that may be pictures, and are not among those that are read."""
    others = set(Path(folder).glob("[!.]*")) - set(read)
    if names := sorted(file.name for file in others if file.is_file() and file.suffix.lower() not in _NOT_PICTURES):
        logging.getLogger("softtwin").warning("%s: these files are not read: %s", folder, listed(names))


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
    if source.is_dir() or source.suffix.lower() in READ_SUFFIXES:
        if not (photos := list_photos(source) if source.is_dir() else [source]):
            raise InvalidValueError(f"{path} holds no photos ({', '.join(READ_SUFFIXES)})")
        report_unread(source, photos)
        return ((file.name, read_image(file)) for file in photos)
    return ((str(number), frame) for number, (_, frame) in enumerate(read_video(path)))
