"""Tracking the actuator through a photo, a folder or a video."""

import csv
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from softtwin.data.export import as_text
from softtwin.data.readers.images import list_photos, read_images, write_image
from softtwin.files import FilePath, atomic, check_outputs, protect, protects_inputs, together
from softtwin.hw.trackers import overlay
from softtwin.hw.tracking.base import Tracker
from softtwin.hw.tracking.series import Series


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
    series = Series(tracker)
    shown: Any = None
    pictures = 0
    with together(), atomic(out, overwrite) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["picture", "tip_angle [deg]", "residual [mm]", *map(as_text, columns)])
        for name, image in tqdm(read_images(source), desc="Tracking", unit="picture", delay=1, disable=None):
            pictures += 1
            values: Any = []
            if found := series.measure(name, image):
                pixels, markers, shape = found
                values = [math.degrees(shape.angle(shape.length)), 1e3 * shape.residual, *(1e3 * markers.ravel())]
                shown = shown or (image, pixels, shape)
            elif series.refused == 1:
                shown = image, tracker.locate(image), None
            cells = ["" if np.isnan(value) else f"{value:.4f}" for value in values] or [""] * (2 + len(columns))
            table.writerow([as_text(name), *cells])
        if picture is not None and shown:
            write_image(picture, overlay(tracker, *shown), overwrite)
        if series.first_refusal and series.refused == pictures:
            raise series.first_refusal
        series.finish()
    return TrackResult(pictures, series.refused)
