"""The trunk's sketch."""

from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.envs.drawing import FAINT, INK, ROBOT, TARGET, Sketch, heading, oblique_view
from softtwin.physics import Segment, Trunk
from softtwin.sim import TrunkRig


def draw_trunk(rig: Any, index: int, pose: Array, reference: Array) -> Sketch:
    """Draw the trunk. Lines from the tip and the goal to a disc show their depth."""
    twin = rig.spec.twin
    trunk = twin.trunk if twin else Trunk(segments=(Segment(length=np.linalg.norm(pose)),))
    hangs = trunk.gravity[2] >= 0
    sketch = Sketch((235, 50 if hangs else 350), 235)
    view = oblique_view(np.radians(20)) * ([[1], [-1], [-1]] if hangs else 1) / trunk.length
    floor = np.array([0, 0, 1.2 * trunk.length if hangs else 0.0])
    circle = trunk.length * np.pad(heading(np.linspace(0, 2 * np.pi, 49)).T, ((0, 0), (0, 1)))
    for radius in (0.25, 0.5):
        sketch.line((floor + radius * circle) @ view, FAINT, 1)
    for point, color in ((reference, TARGET), (pose, ROBOT)):
        ends = np.array([point, point * [1, 1, 0] + floor]) @ view
        sketch.line(ends, FAINT, 1)
        sketch.dot(ends[1], color, 3)
    sketch.obstacles(getattr(rig, "obstacles", ()), view, trunk.length)
    sketch.line(0.09 * circle @ view, INK, 10)

    # A rig that reports only its tip is drawn as the parabola that leaves the base straight.
    shape, start = rig.shape()[index] if isinstance(rig, TrunkRig) else None, 0.0
    for each in trunk.segments:
        for length, color, first in ((each.length, ROBOT, 1.0), (each.connector_length, INK, each.taper)):
            s = start + np.linspace(0, length, 40 * bool(length))
            u = s[:, None] / trunk.length
            points = u**2 * pose + u * (1 - u) * [0, 0, trunk.length] if shape is None else shape.position(s)
            for point, scale in zip(points, np.linspace(first, each.taper, len(s)), strict=True):
                sketch.dot(point @ view, color, np.clip(235 * each.radius * scale / trunk.length, 2, 40))
            start += length
    sketch.dot(reference @ view, TARGET, 16, 2)
    return sketch
