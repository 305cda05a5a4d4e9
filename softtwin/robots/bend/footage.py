"""Importing photos and videos of the bending actuator, as its markers or as points along its outline."""

import logging
from collections.abc import Iterator

import numpy as np

from softtwin.agents.spiral_models.samples import Samples
from softtwin.checks import Array
from softtwin.data.mapping import Log
from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.hw.markers.base import MissingMarkersError
from softtwin.hw.trackers import load_tracker
from softtwin.lab.importing.footage import Footage

_KEPT = ("time", "episode", "setpoints", "fill_duties", "vent_duties")
"""The labels that a calibration needs to fit the motion and the air."""


def _write_markers(
    shots: Iterator[list[Image]], log: Log, tracker: FilePath | None, out: FilePath, overwrite: bool
) -> list[int]:
    if tracker is None:
        raise InvalidValueError("an actuator's images need --tracker, from `softtwin markers learn` or `outline learn`")
    finder = load_tracker(tracker)
    pixels: dict[int, Array] = {}
    problem = None
    for row, (image,) in enumerate(shots):
        try:
            pixels[row] = finder.measure(image).pixels
        except MissingMarkersError as error:
            problem = f"row {row + 1}: {error}"
    if 2 * len(pixels) < len(log):
        raise InvalidValueError(f"the actuator was found in only {len(pixels)} of {len(log)} images; {problem}")
    if problem:
        logging.getLogger("softtwin").warning("Left out %d images; %s", len(log) - len(pixels), problem)
    rows = list(pixels)
    labels = log.channels["pressures"][rows, 0], log.channels.get("payload", np.zeros(len(log)))[rows]
    further = Log(log.source, log.robot, {name: log.channels[name][rows] for name in _KEPT if name in log.channels})
    Samples(finder, "real", np.array(list(pixels.values())), *labels).save(out, overwrite, further)
    return rows


FOOTAGE = Footage(("image",), ("pressures",), _write_markers, ("payload",))
