"""The parameters of the synthetic colour camera that views the bending actuator from the side."""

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
    """The height of the field of view, in actuator lengths."""
    distance: Annotated[float, Field(ge=2)] = 3.5
    """The camera's distance from the bending plane, in actuator lengths."""
    yaw: Annotated[Angle, Field(ge=-0.35, le=0.35)] = math.radians(6)
    pitch: Annotated[Angle, Field(ge=-0.35, le=0.35)] = math.radians(-4)
    roll: Angle = math.radians(1.5)
    distortion: Annotated[float, Field(ge=-0.5, le=0.2)] = -0.08
    """The radial distortion coefficient, negative for barrel distortion."""
    shading: Annotated[float, Field(ge=0, le=0.8)] = 0.35
    """The fraction of the light that the darkest corner loses."""
    brightness_spread: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """The relative variation of the exposure between episodes."""
    noise: Annotated[float, Field(ge=0, le=30)] = 3.0
    """The standard deviation of the noise in each colour channel, out of 255."""
    marker_noise: Annotated[float, Field(ge=0, le=0.02)] = 5e-4
    """The standard deviation of each marker's position from vibration and glints, in actuator lengths."""
    clutter: Annotated[int, Field(ge=0, le=500)] = 24
    """The number of coloured objects in the background. Some have the markers' colours."""
    backdrop: Annotated[int, Field(ge=0)] = 0
    """The seed of the clutter and of the lamp's position."""
    occlusion: Share = 0.02
    """The fraction of frames in which one marker is partly or wholly covered."""
    bare: bool = False
    """Whether the actuator has no markers and no pointer, so that it is tracked by its outline."""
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
