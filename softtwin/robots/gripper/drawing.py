"""The gripper's sketch."""

from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.envs.drawing import INK, ROBOT, TARGET, Sketch, oblique_view
from softtwin.physics import Gripper
from softtwin.sim import GripperTwin

VIEW = oblique_view(0.25)
PIXELS = 190
"""The pixels to a finger's length."""


def draw_gripper(rig: Any, index: int, pose: Array, reference: Array) -> Sketch:
    """Draw the gripper from a little above, with the direction that each tip should have.

    The fingers of a rig that reports only their bends are drawn as circular arcs.
    """
    gripper = rig.spec.twin.gripper if isinstance(rig.spec.twin, GripperTwin) else Gripper(fingers=len(pose))
    points = rig.shape().points()[index] if hasattr(rig, "shape") else gripper.shape(pose[:, None]).points()
    scale, (base, along, inward) = 1 / gripper.finger.length, gripper.mounts()
    middle = 0.5 * PIXELS * gripper.axis @ VIEW
    sketch = Sketch((200 - middle[0], 215 + middle[1]), PIXELS)
    sketch.line(scale * np.vstack([base, base[:1]]) @ VIEW, INK, 10)
    wanted = np.cos(reference)[:, None] * along + np.sin(reference)[:, None] * inward
    for finger in np.argsort(base @ np.cross(*VIEW.T)):
        line = scale * points[finger] @ VIEW
        width = round(2 * PIXELS * scale * gripper.finger_radius)
        sketch.line(line, INK, width + 2)
        sketch.line(line, ROBOT, width)
        if not np.array_equal(reference, pose):
            sketch.line([line[-1], line[-1] + 0.2 * wanted[finger] @ VIEW], TARGET, 2)
    return sketch
