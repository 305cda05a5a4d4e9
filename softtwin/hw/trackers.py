"""Opening a tracker of either kind: one that follows markers, or one that follows a bare actuator's outline."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from softtwin.checks import Array
from softtwin.data.readers.images import Image
from softtwin.files import FilePath
from softtwin.hw.markers.overlay import overlay as draw_markers
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.hw.outline.setup import learn_outline
from softtwin.hw.outline.tracker import OutlineTracker
from softtwin.hw.tracking.base import Tracker
from softtwin.parameters import read_toml
from softtwin.physics import Spiral
from softtwin.sim.bend import BendTwin


def load_tracker(path: FilePath) -> Tracker:
    """Open the file that `softtwin markers learn` or `softtwin outline learn` wrote."""
    return tracker_from_table(read_toml(path), path)


def tracker_from_table(table: Mapping[str, Any], source: object) -> Tracker:
    """Make a tracker of either kind from parsed TOML. Error messages name `source`."""
    return (OutlineTracker if "kind" in table else MarkerTracker).from_table(table, source)


def tracker_of(twin: BendTwin) -> Tracker:
    """Return a tracker for a twin's synthetic camera, with its exact calibration."""
    if not twin.camera.bare:
        return MarkerTracker.of_twin(twin)
    beam, lens = twin.beam, twin.camera.lens(twin.beam)
    base, *body, tip = lens.to_pixels(beam.equilibrium(0.0).position(np.linspace(0, beam.length, 5)))
    return learn_outline(twin.photograph(0.0), base, tip, body, beam.length, lens, beam.base_angle)


def overlay(tracker: Tracker, image: Image, pixels: Array, shape: Spiral | None = None) -> Image:
    """Return a copy of `image` with what a tracker found drawn on it.

    An outline's edges are cyan. Where it was not found, the outline from the setup is drawn in orange.
    """
    picture: Any = np.array(image)
    if isinstance(tracker, OutlineTracker):
        edges = tracker.learned_edges if shape is None else tracker.outline(image).edges
        colour, radius = (255, 140, 0) if shape is None else (0, 255, 255), max(1, round(len(image) / 500))
        for x, y in edges[np.isfinite(edges[..., 0])]:
            cv2.circle(picture, (round(x), round(y)), radius, colour, cv2.FILLED)
    return draw_markers(tracker, picture, pixels, shape)
