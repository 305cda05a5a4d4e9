"""Importing photos and videos from the cameras in the arm's bellows."""

from collections.abc import Iterator

import cv2

from softtwin.data import Header, write_recording
from softtwin.data.mapping import Log
from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.lab.importing.footage import Footage


def _write_images(
    shots: Iterator[list[Image]], log: Log, tracker: FilePath | None, out: FilePath, overwrite: bool
) -> slice:
    header, size, row = Header(log.robot, "real", notes=log.notes), None, -1
    with write_recording(out, header, log.units | {"images": "1"}, overwrite, live=False) as writer:
        for row, images in enumerate(shots):
            size = size or images[0].shape
            if any(image.shape != size for image in images):
                raise InvalidValueError(
                    f"the images of row {row + 1} are not all {size[1]} × {size[0]}, as the first is"
                )
            grey = [[cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images]]
            writer.append({"images": grey} | {name: values[row : row + 1] for name, values in log.channels.items()})
        if row < 0:
            raise InvalidValueError("one of the videos ends before the labels start")
    return slice(row + 1)


FOOTAGE = Footage(("image_a", "image_b", "image_c"), ("pose",), _write_images)
