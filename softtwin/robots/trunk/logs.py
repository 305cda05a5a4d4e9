"""The columns of the trunk's logs."""

from typing import ClassVar

from softtwin.checks import Array
from softtwin.data.layouts import Channel, Layout, bend_angles


class TrunkLayout(Layout):
    """The trunk's logs, which may hold the tip's direction beside its position."""

    extra_outputs: ClassVar[dict[str, Channel]] = {"angles": Channel("rad", ("alpha", "beta"))}

    def from_markers(self, position: Array, direction: Array | None) -> dict[str, Array]:
        return {"pose": position} if direction is None else {"pose": position, "angles": bend_angles(direction)}
