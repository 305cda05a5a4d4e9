"""The gripper's sketch."""

from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.envs.drawing import INK, ROBOT, TARGET, Sketch, oblique_view
from softtwin.physics import Gripper
from softtwin.sim import GripperTwin

_VIEW = oblique_view(0.25)
_TOWARDS_VIEWER = np.cross(*_VIEW.T)
_PIXELS = 190
"""The pixels to a finger's length."""


def draw_gripper(rig: Any, index: int, pose: Array, reference: Array) -> Sketch:
    """Draw the gripper from a little above, with the direction that each tip should have.

    The fingers of a rig that reports only their bends are drawn as circular arcs.
    """
    gripper = rig.spec.twin.gripper if isinstance(rig.spec.twin, GripperTwin) else Gripper(fingers=len(pose))
    points = rig.shape().points()[index] if hasattr(rig, "shape") else gripper.shape(pose[:, None]).points()
    sketch, (_, along, inward) = _sketch(gripper, points), gripper.mounts()
    if not np.array_equal(reference, pose):
        wanted = np.cos(reference)[:, None] * along + np.sin(reference)[:, None] * inward
        for tip, direction in zip(points[:, -1], wanted, strict=True):
            sketch.line(np.array([tip, tip + 0.2 * gripper.finger.length * direction]) @ _VIEW, TARGET, 2)
    return sketch


def draw_grasp(rig: Any, index: int, center: Array, diameter: float) -> Sketch:
    """Draw a simulated gripper with its object, which is shown as a ball whatever its shape."""
    return _sketch(rig.gripper, rig.shape().points()[index], (center, diameter / 2))


def _sketch(gripper: Gripper, points: Array, ball: tuple[Array, float] | None = None) -> Sketch:
    """The palm, any ball, and fingers with these centre lines. What is furthest away is drawn first."""
    scale, bases, middle = _PIXELS / gripper.finger.length, points[:, 0], 0.5 * _PIXELS * gripper.axis @ _VIEW
    sketch, width = Sketch((200 - middle[0], 215 + middle[1]), scale), round(2 * scale * gripper.finger_radius)
    for finger in np.argsort(depths := bases @ _TOWARDS_VIEWER):
        if ball and depths[finger] > 0:
            sketch.dot(ball[0] @ _VIEW, TARGET, scale * ball[1])
            ball = None
        sketch.line(points[finger] @ _VIEW, INK, width + 2)
        sketch.line(points[finger] @ _VIEW, ROBOT, width)
    sketch.line(np.vstack([bases, bases[:1]]) @ _VIEW, INK, width + 4)
    return sketch
