"""The arm's sketch."""

from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.envs.drawing import AIR, FAINT, INK, PAPER, ROBOT, SIZE, TARGET, Sketch, bellow_lines, oblique_view
from softtwin.physics import Arm
from softtwin.sim.bullet_urdf import LINK_RADIUS, Solid

SOLID_TARGET = (1.0, 0.6, 0.1)
"""The colour of a target in a 3D view."""


def draw_arm(rig: Any, index: int, pose: Array, reference: Array) -> Sketch:
    """Draw the arm from above and to one side, in the rig's own 3D view if it has one."""
    if hasattr(rig, "picture"):
        mark = Solid(shape="sphere", size=(2.4 * LINK_RADIUS * rig.arm.length,) * 3, color=SOLID_TARGET)
        return Sketch.over(rig.picture(index, [(mark, rig.arm.tip(reference))], SIZE))
    sketch, unit = Sketch((200, 285), 215), Arm(length=1.0)
    view = oblique_view(np.radians(28))

    ticks, sweep = np.radians(np.linspace(-30, 30, 5)), np.radians(np.linspace(-30, 30, 13))
    lattice = np.stack(np.meshgrid(sweep, ticks), axis=-1)
    for curve in (*unit.tip(lattice), *unit.tip(lattice[..., ::-1])):
        sketch.line(curve @ view, FAINT, 1)

    link = unit.tip(pose)
    sketch.line([np.zeros(2), (0, 0, -0.42) @ view], INK, 18)
    # Far parts first; None stands for the link.
    toward = np.cross(*view.T)[:2]
    for line in sorted([*bellow_lines(unit, link, 8), None], key=lambda at: 0 if at is None else at[0, :2] @ toward):
        if line is None:
            sketch.line([np.zeros(2), link @ view], ROBOT, 14)
            continue
        for cushion in line:
            sketch.dot(cushion @ view, AIR, 10)
            sketch.dot(cushion @ view, PAPER, 10, 1)
    sketch.dot(unit.tip(reference) @ view, TARGET, 12, 2)
    return sketch
