"""Importing photos and videos of the bending actuator, as its markers or as points along its outline."""

from collections.abc import Iterator

import numpy as np

from softtwin.agents.spiral_models.samples import Samples
from softtwin.checks import Array
from softtwin.data.mapping import Log
from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.hw.trackers import load_tracker
from softtwin.hw.tracking.base import Detection, Tracker
from softtwin.hw.tracking.series import SWAPPED, Series
from softtwin.lab.importing.footage import Footage

_KEPT = ("time", "episode", "setpoints", "fill_duties", "vent_duties")
"""The labels that a calibration needs to fit the motion and the air."""
_IN_PLACE = 0.01
"""Within this share of the length from the origin, the base is taken to be where it was in the setup."""


def _write_markers(
    shots: Iterator[list[Image]], log: Log, tracker: FilePath | None, out: FilePath, overwrite: bool
) -> list[int]:
    if tracker is None:
        raise InvalidValueError("an actuator's images need --tracker, from `softtwin markers learn` or `outline learn`")
    series, time = Series(load_tracker(tracker)), log.channels.get("time")
    pixels: dict[int, Array] = {}
    angles = np.full((len(log), 1), np.nan)
    for row, (image,) in enumerate(shots):
        if found := series.measure(f"row {row + 1}" if time is None else f"the image at {time[row]:.2f} s", image):
            pixels[row], angles[row] = _in_place(series.tracker, found), found.shape.angle(found.shape.length)
    if 2 * len(pixels) < len(log):
        raise InvalidValueError(
            f"the actuator was found in only {len(pixels)} of {len(log)} images; {series.first_refusal}. {SWAPPED}"
        )
    series.finish()
    # The actuator responds to its pressure while it is hidden too, so a timed log keeps all its rows.
    rows = list(pixels if time is None else range(len(log)))
    further = {name: log.channels[name][rows] for name in _KEPT if name in log.channels}
    pressure, payload = log.channels["pressures"][rows, 0], log.channels.get("payload", np.zeros(len(log)))[rows]
    hidden = np.full((len(series.tracker.markers.names), 2), np.nan)
    samples = Samples(series.tracker, "real", np.array([pixels.get(row, hidden) for row in rows]), pressure, payload)
    samples.save(out, overwrite, Log(log.source, log.robot, further))
    log.channels["pose"] = angles  # For the plot.
    return rows


def _in_place(tracker: Tracker, found: Detection) -> Array:
    """Return the markers' pixels. If the base or the camera has shifted, they are moved back with the base."""
    base = found.markers[0]
    is_moved = np.linalg.norm(base) > _IN_PLACE * tracker.length
    return tracker.lens.to_pixels(found.markers - base) if is_moved else found.pixels


FOOTAGE = Footage(("image",), ("pressures",), _write_markers, ("payload",))
