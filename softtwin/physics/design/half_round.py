"""A half-round actuator, wound with fibres, with a strain-limiting layer under its flat floor.

It bends about that layer. The moment per unit of pressure is the change of the chamber's volume with the curvature.
The rubber keeps its volume and the winding keeps its length, so the walls thin inwards as they stretch. The moment thus
lies between the first moments, about the layer, of the chamber and of the whole section. The winding also keeps the
walls from narrowing, which makes them 4/3 as stiff.
"""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from softtwin.checks import Array
from softtwin.parameters import Length
from softtwin.physics.design.base import INEXTENSIBLE, Design, Drawing, Section, arc
from softtwin.units import Unit


class HalfRound(Design):
    """A fibre-reinforced actuator with a half-round chamber, and a strain-limiting layer under its flat floor."""

    kind: Literal["half-round"] = "half-round"
    inner_radius: Length
    """Radius of the chamber."""
    wall: Length
    """Thickness of the round wall, inside the winding."""
    floor: Annotated[float | None, Unit("m", "mm"), Field(gt=0)] = None
    """Thickness of the rubber between the chamber and the strain-limiting layer. If left out, that of the wall."""

    def section(self) -> Section:
        """Return the properties of its cross-section."""
        inner, outer, floor = self.inner_radius, self.inner_radius + self.wall, self.floor or self.wall
        chamber = _half_disc(inner, floor)
        whole = _half_disc(outer, floor) + 2 * outer * floor ** np.arange(1, 4) / np.arange(1, 4)
        area, _, second = whole - chamber
        # A thick wall on a thin floor warps the section, which takes back part of the thinning. The 3 is fitted.
        moment = chamber[1] + (whole[1] - chamber[1]) / (1 + 3 * self.wall**2 / (outer * floor))
        sideways = math.pi * (outer**4 - inner**4) / 8 + 2 * floor * outer**3 / 3
        # Bredt's formula for a closed thin wall, along the middle of the wall and of the floor.
        middle = inner + self.wall / 2
        enclosed = math.pi * middle**2 / 2 + middle * floor
        torsion = 4 * enclosed**2 / ((math.pi * middle + floor) / self.wall + 2 * middle / floor)
        bending = 4 / 3 * sideways, 4 / 3 * second
        return Section((outer + floor) / 2, area, chamber[0], bending, torsion, INEXTENSIBLE * area, moment, 0.0)

    def drawing(self) -> Drawing:
        """Return the outlines that `softtwin.plot` draws. The layer is at the top."""
        outer, floor = self.inner_radius + self.wall, self.floor or self.wall
        round_side, chamber = (arc(radius, (0, -floor), math.pi) for radius in (outer, self.inner_radius))
        outline = np.vstack([(-outer, 0), round_side, (outer, 0), (-outer, 0)])
        return Drawing([outline], [chamber], [outline])


def _half_disc(radius: float, height: float) -> Array:
    """Return the area, and the first and second moments about a line that is `height` below the flat side."""
    area, first, second = math.pi * radius**2 / 2, 2 * radius**3 / 3, math.pi * radius**4 / 8
    return np.array([area, first + height * area, second + 2 * height * first + height**2 * area])
