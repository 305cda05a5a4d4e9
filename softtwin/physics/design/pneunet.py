"""A PneuNet: a row of thin-walled chambers on a spine, with a strain-limiting layer under it.

Its walls bulge and touch, which no closed form follows, so this is the roughest of the designs. It bends where it is
thinnest: in the gaps, and in each chamber's floor and the foot of its side walls. Those act as springs in series. The
moment is the share of the pressure on a chamber's end wall that reaches the spine, times the spine's height. The
formulas' two constants were fitted to finite elements.
"""

from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.parameters import Length
from softtwin.physics.design.base import INEXTENSIBLE, Design, Drawing, Section

_FOOT, _LEVER = 0.1, 2 / 3
"""How far a side wall bends above the spine, in chamber lengths, and the lever of an end wall, in spine heights."""


class PneuNet(Design):
    """A row of chambers with gaps between them, on a spine with a strain-limiting layer. Heights count from that layer.

    The default chambers are those of the Soft Robotics Toolkit's tutorial. Its floor and spine are assumed.
    """

    kind: Literal["pneunet"] = "pneunet"
    width: Length = 0.015
    """Outer width."""
    height: Length = 0.017
    """Height of the chambers' roof."""
    chamber_length: Length = 0.008
    """Outer length of one chamber."""
    gap: Length = 0.002
    """Distance between two chambers."""
    wall: Length = 0.001
    """Thickness of the walls that face the gaps."""
    outer_wall: Length = 0.002
    """Thickness of the sides and of the roof."""
    floor: Length = 0.002
    """Height of the chambers' floor."""
    spine: Length = 0.005
    """Height of the rubber in the gaps."""
    channel: Length = 0.002
    """Side of the square channel that joins the chambers along their floor."""

    def section(self) -> Section:
        """Return the properties of its cross-section, averaged over one chamber and one gap."""
        width, length, gap, floor, spine = self.width, self.chamber_length, self.gap, self.floor, self.spine
        inner_width, inner_height, pitch = (
            width - 2 * self.outer_wall,
            self.height - floor - self.outer_wall,
            length + gap,
        )
        air = (inner_width * inner_height * (length - 2 * self.wall) + self.channel**2 * (gap + 2 * self.wall)) / pitch
        area = width * (self.height * length + spine * gap) / pitch - air
        in_gap = (width * spine**3 - self.channel * ((floor + self.channel) ** 3 - floor**3)) / 3
        in_chamber = (inner_width * floor**3 + 2 * self.outer_wall * (spine + _FOOT * length) ** 3) / 3
        bending = spine * width**3 / 12, pitch / (gap / in_gap + length / in_chamber)
        moment = _LEVER * spine * inner_width**2 * inner_height / (inner_width + inner_height)
        torsion = (width * spine) ** 3 / (3.6 * (width**2 + spine**2))
        return Section(self.height / 2, area, air, bending, torsion, INEXTENSIBLE * area, moment, 0.0)

    def drawing(self) -> Drawing:
        """Return the outlines that `softtwin.plot` draws: three chambers, cut lengthwise. The layer is at the top."""
        length, pitch, wall = self.chamber_length, self.chamber_length + self.gap, self.wall
        starts, end = self.gap / 2 + pitch * np.arange(3), 3 * pitch
        rubber = [_box(0, end, 0, self.spine), *(_box(x, x + length, 0, self.height) for x in starts)]
        chambers = [_box(x + wall, x + length - wall, self.floor, self.height - self.outer_wall) for x in starts]
        channel = _box(0, end, self.floor, self.floor + self.channel)
        return Drawing(rubber, [*chambers, channel], [np.array([(0, 0), (end, 0)])])

    def beam_fields(self, length: float | str) -> dict[str, Any]:
        """Return the fields of a `Beam` of this length, which is that of all the chambers and their gaps."""
        fields = super().beam_fields(length)
        if fields["length"] < self.chamber_length:
            raise InvalidValueError(
                f"a length of {1e3 * fields['length']:g} mm is less than one chamber: give that of the whole row"
            )
        return fields

    @model_validator(mode="after")
    def _can_be_cast(self) -> Self:
        rules = {
            "2 × wall must be below chamber_length": 2 * self.wall < self.chamber_length,
            "2 × outer_wall + channel must be below width": 2 * self.outer_wall + self.channel < self.width,
            "floor + channel must be below spine": self.floor + self.channel < self.spine,
            "spine + outer_wall must be below height": self.spine + self.outer_wall < self.height,
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise InvalidValueError(f"the chambers do not fit: {'; '.join(broken)}")
        return self


def _box(left: float, right: float, near: float, far: float) -> Array:
    return np.array([(left, -near), (right, -near), (right, -far), (left, -far)])
