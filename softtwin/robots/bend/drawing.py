"""The bending actuator's sketch."""

from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.envs.drawing import INK, ROBOT, TARGET, Sketch, heading
from softtwin.physics import Spiral
from softtwin.sim import BendRig, BendTwin


def draw_actuator(rig: Any, index: int, pose: Array, reference: Array) -> Sketch:
    """Draw the actuator from the side. A rig that reports only its tip angle is drawn as a circular arc."""
    base_angle = rig.spec.twin.beam.base_angle if isinstance(rig.spec.twin, BendTwin) else 0.0
    shape = rig.shape()[index] if isinstance(rig, BendRig) else Spiral(pose - base_angle, 1.0, base_angle)
    points = shape.position(np.linspace(0, shape.length, 40)) / shape.length
    level = shape.base_angle == 0
    origin, scale = ((100, 235), 190) if level else ((200, 200), 150)
    sketch = Sketch(origin, scale)
    along, across = heading(shape.base_angle), heading(shape.base_angle + np.pi / 2)
    obstacles, width = getattr(rig, "obstacles", ()), 13
    if obstacles:  # It is drawn as thick as it is, or it would seem to sink into them.
        sketch.obstacles(obstacles, np.eye(2) / shape.length, shape.length)
        width = max(round(2 * scale * rig.beam.radius / shape.length), 3)
    sketch.line(points, ROBOT, width)
    sketch.line([-0.03 * along - 0.14 * across, -0.03 * along + 0.14 * across], INK, 12)
    payload = rig.true_state().payload[index] if isinstance(rig, BendRig) else 0.0
    if payload:
        hook = points[-1] - (0, 0.16)
        sketch.line([points[-1], hook], INK, 1)
        sketch.dot(hook, INK, min(round(32 * np.cbrt(payload)), 30))
    sketch.line([points[-1], points[-1] + 0.28 * heading(reference[0])], TARGET, 3)
    sketch.line([points[-1], points[-1] + 0.22 * heading(pose[0])], INK, 1)
    return sketch
