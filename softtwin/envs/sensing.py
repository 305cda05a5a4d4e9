"""Sensing by camera: an estimator's pose in place of the rig's own."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.errors import InvalidValueError, RigError
from softtwin.rig import Reading, RigSpec
from softtwin.sim.catalog import sensor_of


class Estimator(Protocol):
    """What an env takes as `estimator=`. It stands in for the pose sensor, so its poses are in the sensor's frame.

    One that measures in the body's frame says so with the attribute `in_body_frame = True`, and is converted.
    """

    def __call__(self, images: NDArray[np.uint8], pressures: Array) -> Array:
        """Poses (n, pose size) in rad, from images (n, cameras, height, width[, 3]) and pressures (n, chambers)."""


class Sensing:
    """Runs the estimator once on each new frame, and holds its pose until the next."""

    def __init__(self, estimator: Estimator, spec: RigSpec) -> None:
        if not callable(estimator):
            raise InvalidValueError(f"estimator must be a callable from images and pressures to poses: {estimator!r}")
        if (robot := getattr(estimator, "robot", spec.robot)) != spec.robot:
            raise InvalidValueError(f"the estimator is for the {robot!r} robot, not {spec.robot!r}")
        if spec.origin == "real" and getattr(estimator, "origin", "real") != "real" and not spec.trusts_synthetic:
            raise InvalidValueError(
                "this estimator has seen only synthetic images, and may not control a real rig: train it on a "
                "recording from the rig, or set trust_synthetic = true in the rig's file"
            )
        self._estimator = estimator
        # If the rig's own sensor is the marker tracker, the twin's zero and gain already describe the tracker.
        converts = getattr(estimator, "in_body_frame", False) and not spec.tracks_markers
        self._sensor = sensor_of(spec.twin if converts else None)
        self._poses = np.zeros((spec.size, spec.pose_size))
        self._exposures = np.full(spec.size, np.inf)

    def forget(self, mask: Mask) -> None:
        """Take the next frames of these robots as new. An estimator that has a `reset` forgets too."""
        self._exposures[mask] = np.inf
        if reset := getattr(self._estimator, "reset", None):
            reset()

    def __call__(self, reading: Reading) -> Reading:
        """The reading with the estimated pose, which is as old as its frame."""
        if reading.images is None or reading.images_age is None:
            raise RigError("an estimator needs images, and this rig has no cameras")
        exposures = reading.time - reading.images_age
        new = abs(exposures - self._exposures) > 1e-6
        if new.any():
            rows = slice(None) if new.all() else new
            poses = self._estimator(reading.images[rows], reading.pressures[rows])
            poses = checks.table("the estimator's pose", poses, int(new.sum()), self._poses.shape[1])
            self._poses[rows] = self._sensor.to_sensor(poses)
            self._exposures = exposures
        return reading._replace(pose=self._poses.copy(), pose_age=reading.images_age)
