"""The bending actuator's pose, from the markers or the outline that its first camera sees."""

import numpy as np

from softtwin.errors import InvalidValueError
from softtwin.hw.config import Setup
from softtwin.hw.drivers import Sample, Sensor
from softtwin.hw.trackers import load_tracker
from softtwin.hw.tracking.base import MissingMarkersError


class TrackedPose:
    """A pose driver that tracks each new frame once. A frame that the tracker refuses gives no new pose."""

    independent = False
    """Whether the pose is ground truth for an estimator. It is not, because both use the same frames."""

    def __init__(self, setup: Setup, frames: Sensor) -> None:
        if not setup.robot.has_markers:
            raise InvalidValueError(f"the {setup.hardware.robot!r} robot needs motion capture, not a camera's tracker")
        setup.hardware.require("pose.tracker")
        self.tracker = load_tracker(setup.folder / setup.hardware.pose.tracker)
        self.trouble = ""
        self._frames, self._seen = frames, -np.inf
        self._pose: Sample | None = None

    def read(self) -> Sample | None:
        """Return the tip's angle in the newest frame that showed it."""
        frame = self._frames.read()
        if frame and frame.time != self._seen:
            self._seen = frame.time
            try:
                self._pose, self.trouble = Sample(frame.time, self.tracker(frame.value[None], np.zeros((1, 1)))[0]), ""
            except MissingMarkersError as error:
                self.trouble = str(error)
        return self._pose

    def close(self) -> None:
        """Do nothing: the rig closes the camera."""
