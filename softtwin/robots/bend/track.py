"""Tracking the actuator through a photo, a folder or a video."""

import csv
import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from softtwin.data.export import as_text
from softtwin.data.readers.images import list_photos, read_images, write_image
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath, atomic, check_outputs, protect, protects_inputs, together
from softtwin.hw.markers.base import MissingMarkersError, Tracker
from softtwin.hw.trackers import overlay


@dataclass(frozen=True)
class TrackResult:
    """The number of pictures that were tracked, and of those that the tracker refused."""

    pictures: int
    refused: int


@protects_inputs
def track(
    tracker: Tracker, source: FilePath, out: FilePath, picture: FilePath | None = None, overwrite: bool = False
) -> TrackResult:
    """Write a CSV table with a row for each picture. The cells of hidden markers stay empty.

    `picture` gets the overlay of the first picture that is refused, or else of the first of all. If every
    picture is refused, that is an error.
    """
    protect(list_photos(source))
    check_outputs([out] if picture is None else [out, picture], overwrite)
    columns = [f"{name} {axis} [mm]" for name in tracker.markers.names for axis in "xy"]
    refusals: list[tuple[str, tuple[str, ...]]] = []
    shown: Any = None
    pictures = 0
    with together(), atomic(out, overwrite) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["picture", "tip_angle [deg]", "residual [mm]", *map(as_text, columns)])
        for name, image in tqdm(read_images(source), desc="Tracking", unit="picture", delay=1, disable=None):
            pictures += 1
            values: Any = []
            try:
                pixels, markers, shape = tracker.measure(image)
                values = [math.degrees(shape.angle(shape.length)), 1e3 * shape.residual, *(1e3 * markers.ravel())]
                shown = shown or (image, pixels, shape)
            except MissingMarkersError as error:
                shown = shown if refusals else (image, tracker.locate(image), None)
                refusals.append((f"{name}: {error}", error.missing))
            except InvalidValueError as error:
                raise InvalidValueError(f"{name}: {error}") from None
            cells = ["" if np.isnan(value) else f"{value:.4f}" for value in values] or [""] * (2 + len(columns))
            table.writerow([as_text(name), *cells])
        if picture is not None and shown:
            write_image(picture, overlay(tracker, *shown), overwrite)
        if len(refusals) == pictures:
            raise MissingMarkersError(*refusals[0])
    if refusals:
        logging.getLogger("softtwin").warning("The first refused picture is %s", refusals[0][0])
    return TrackResult(pictures, len(refusals))
