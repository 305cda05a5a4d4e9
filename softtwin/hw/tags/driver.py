"""The pose driver "aruco", which uses a tag at the robot's tip as motion capture uses a rigid body."""

import dataclasses

import cv2
import numpy as np

from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.hw.config import Setup, Tag
from softtwin.hw.drivers import Clock, Sample
from softtwin.hw.mocap.driver import TipPose, rotation
from softtwin.hw.opening import open_cameras
from softtwin.hw.tags.geometry import TagFinder

_MOST_DRIFT = 1.5
"""The mean distance in pixels of the base tag's corners from their stored places, past which the camera has moved."""


class TagCamera:
    """The camera of a rig's `[pose.tag]`, which it opens and closes."""

    def __init__(self, setup: Setup) -> None:
        hardware = setup.hardware
        hardware.require("pose.tag")
        hardware.require("pose.tag.size", "pose.tag.focal_length", "pose.tag.resolution", "pose.tag.camera.sources")
        assert hardware.pose.tag
        self.tag: Tag = hardware.pose.tag
        self.finder, self._seen = TagFinder(self.tag), -np.inf
        self.frames = open_cameras(dataclasses.replace(setup, hardware=hardware.replace(cameras=self.tag.camera)))

    def look(self) -> tuple[float, dict[int, Array]] | None:
        """Return the time of a frame that is new, and the corners of the rig's tags in it. Otherwise return None."""
        frame = self.frames.read()
        if not frame or frame.time == self._seen:
            return None
        self._seen, image = frame.time, frame.value[0]
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
        return frame.time, self.finder.corners(grey, self.tag.id, self.tag.base_id)

    def close(self) -> None:
        """Release the camera."""
        self.frames.close()


class TagTracker(TagCamera):
    """A `Sensor` of the tip tag's position in m, in the frame of the base tag or of the tip tag at rest."""

    def __init__(self, setup: Setup) -> None:
        tag = setup.hardware.pose.tag
        if tag and not (tag.position and tag.rotation):
            raise InvalidValueError("the rig's file must set pose.tag.position and rotation: run `softtwin rig tag`")
        super().__init__(setup)
        turn, self._origin = np.array(self.tag.rotation), np.array(self.tag.position)
        self._axes = cv2.Rodrigues(turn)[0]
        self._base = self.finder.pixels(turn, self._origin, self.tag.reference[1])
        self._newest: Sample | None = None
        self._lost = ""

    @property
    def trouble(self) -> str:
        """The reason why there is no newer position."""
        camera = self.tag.camera
        filming = Clock().now() - self._seen < camera.latency + 2 / camera.rate
        return self._lost if self._lost and filming else "the tag's camera is frozen or unplugged"

    def read(self) -> Sample | None:
        """Return the position at which the tag was last seen."""
        if view := self.look():
            (moment, corners), tag, self._lost = view, self.tag, ""
            if tag.base_id in corners and np.hypot(*(corners[tag.base_id] - self._base).T).mean() > _MOST_DRIFT:
                self._lost = "the camera or the base tag has moved: run `softtwin rig tag` again"
            elif tag.id not in corners:
                self._lost = f"the tag {tag.id} is lost: it is hidden, blurred, out of view, or in view twice"
            else:
                position = self.finder.position(corners[tag.id], tag.size or 0.0)
                self._newest = Sample(moment, (position - self._origin) @ self._axes)
        return self._newest

    def prepare(self) -> None:
        """Do nothing: there is no reader to restart."""


class TagPose(TipPose):
    """A pose driver that tracks a tag at the tip. With no base tag, the robot at rest gives the default pivot."""

    def __init__(self, setup: Setup) -> None:
        pose = setup.hardware.pose
        if pose.tag and pose.tag.base_id is None and pose.pivot is None:
            if setup.robot.unit == "rad":
                setup.hardware.require("pose.radius")
                tip = np.array([0.0, 0.0, pose.radius])
            else:
                tip = _rest_pose(setup)
            hardware = setup.hardware.replace(pose={"pivot": -tip @ rotation(pose.axes)})
            setup = dataclasses.replace(setup, hardware=hardware)
        super().__init__(setup, lambda: TagTracker(setup))


def _rest_pose(setup: Setup) -> Array:
    """The pose that the twin's sensor shows at rest. A calibration keeps it, because it fits what was recorded."""
    rig = setup.twin.rig()
    rig.reset(0)
    return rig.true_state().pose[0]
