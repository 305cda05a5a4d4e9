"""The synthetic colour camera that looks at the bending actuator from the side."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from softtwin.parameters import Angle, Parameters
from softtwin.physics.beam.model import Beam
from softtwin.physics.curves.markers import Lens, MarkerLayout, Pixels
from softtwin.sim.cameras.filming import Timing

Share = Annotated[float, Field(ge=0, le=1)]


class SideCamera(Parameters):
    """The camera, the markers and the scene around the actuator. All defaults are assumed."""

    width: Pixels = 640
    height: Pixels = 480
    view: Annotated[float, Field(ge=0.5, le=10)] = 2.0
    """What the picture's height spans, over the actuator's length."""
    distance: Annotated[float, Field(ge=2)] = 3.5
    """From the bending plane, over the actuator's length."""
    yaw: Annotated[Angle, Field(ge=-0.35, le=0.35)] = math.radians(6)
    pitch: Annotated[Angle, Field(ge=-0.35, le=0.35)] = math.radians(-4)
    roll: Angle = math.radians(1.5)
    distortion: Annotated[float, Field(ge=-0.5, le=0.2)] = -0.08
    """Negative for barrel distortion."""
    shading: Annotated[float, Field(ge=0, le=0.8)] = 0.35
    """The share of the light that the darkest corner loses."""
    brightness_spread: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """How far the exposure differs between episodes."""
    noise: Annotated[float, Field(ge=0, le=30)] = 3.0
    """Standard deviation of each colour of a pixel, out of 255."""
    marker_noise: Annotated[float, Field(ge=0, le=0.02)] = 5e-4
    """Standard deviation of each marker's place in each frame, over the length: vibration and glints."""
    clutter: Annotated[int, Field(ge=0, le=500)] = 24
    """Coloured things in the background. Some have the markers' colours."""
    backdrop: Annotated[int, Field(ge=0)] = 0
    """Chooses the clutter and where the light comes from."""
    occlusion: Share = 0.02
    """The share of frames in which something covers one marker, or part of it."""
    markers: MarkerLayout = MarkerLayout()
    timing: Timing = Timing()

    def lens(self, beam: Beam) -> Lens:
        """The exact calibration of this camera when it is aimed at `beam`."""
        import cv2

        rotation: Any = cv2.Rodrigues(np.array([self.pitch, self.yaw, self.roll]))[0] @ np.diag([1.0, -1.0, -1.0])
        aim = 0.35 * beam.length * np.array([math.cos(beam.base_angle), math.sin(beam.base_angle), 0])
        shift = np.array([0, 0, self.distance * beam.length]) - rotation @ aim
        focal = self.distance / self.view * 2 * self.height / math.hypot(self.width, self.height)
        matrix = np.diag([focal, focal, 1]) @ np.column_stack([rotation[:, :2], shift])
        homography = tuple((matrix / matrix[2, 2]).ravel().tolist())
        return Lens(width=self.width, height=self.height, homography=homography, distortion=self.distortion)
