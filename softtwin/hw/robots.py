"""What the hardware layer knows of each robot, beyond its twin. A new robot needs a line here and a template."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from softtwin.errors import unknown
from softtwin.hw.virtual.plant import ArmPlant, BendPlant, Plant, TrunkPlant

_SHOWN = {"rad": (math.degrees(1), "deg"), "m": (1e3, "mm")}


class Robot(NamedTuple):
    """One kind of robot."""

    plant: Callable[..., Plant]
    """What the virtual rig's board drives. It takes the arguments of the twin's rig."""
    unit: Literal["rad", "m"]
    """Of its pose. A pose in m is the position of its tip, from its base."""
    reach: Callable[[Any], float]
    """From its twin: the size of a pose's component beyond which a rig vents, unless its file says otherwise."""
    marked: bool = False
    """Whether its pose comes from coloured markers in a camera's view, not from motion capture."""
    filmed: bool = True
    """Whether its twin has cameras."""

    def show(self, pose: ArrayLike) -> str:
        """A pose, or one component, for people."""
        scale, unit = _SHOWN[self.unit]
        return f"{', '.join(f'{scale * value:z.1f}' for value in np.ravel(pose))} {unit}"


ROBOTS = {
    "arm": Robot(ArmPlant, "rad", lambda twin: twin.arm.limit + math.radians(10)),
    "bend": Robot(BendPlant, "rad", lambda twin: math.tau, marked=True),
    "trunk": Robot(TrunkPlant, "m", lambda twin: 1.5 * twin.trunk.length, filmed=False),
}


def find_robot(name: str) -> Robot:
    """The robot of this name."""
    if name not in ROBOTS:
        raise unknown("robot for a rig", name, ROBOTS)
    return ROBOTS[name]
