"""Importing photos and videos of the bending actuator, as the positions of its markers."""

import logging
from collections.abc import Iterator

import numpy as np

from softtwin.agents.spiral_models.samples import Samples
from softtwin.checks import Array
from softtwin.data.mapping import Log
from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.hw.markers.tracker import MarkerTracker, MissingMarkersError
from softtwin.lab.importing.footage import Footage


def _write_markers(
    shots: Iterator[list[Image]], log: Log, tracker: FilePath | None, out: FilePath, overwrite: bool
) -> list[int]:
    if tracker is None:
        raise InvalidValueError("a bending actuator's images need --tracker: `softtwin markers learn` writes one")
    finder = MarkerTracker.load(str(tracker))
    pixels: dict[int, Array] = {}
    problem = None
    for row, (image,) in enumerate(shots):
        try:
            pixels[row] = finder.measure(image).pixels
        except MissingMarkersError as error:
            problem = f"row {row + 1}: {error}"
    if 2 * len(pixels) < len(log):
        raise InvalidValueError(f"the markers were found in only {len(pixels)} of {len(log)} images; {problem}")
    if problem:
        logging.getLogger("softtwin").warning("Left out %d images; %s", len(log) - len(pixels), problem)
    rows = list(pixels)
    labels = log.channels["pressures"][rows, 0], log.channels["payload"][rows]
    Samples(finder, "real", np.array(list(pixels.values())), *labels).save(out, overwrite)
    return rows


FOOTAGE = Footage(("image",), ("pressures", "payload"), _write_markers)
