"""The columns of the bending actuator's logs."""

from typing import ClassVar

import numpy as np

from softtwin.checks import Array
from softtwin.data.layouts import Channel, Layout
from softtwin.errors import InvalidValueError


class BendLayout(Layout):
    """The actuator's logs, which may hold the tip's position beside or in place of its angle, and the mounting."""

    extra_outputs: ClassVar[dict[str, Channel]] = {"tip": Channel("m", ("tip_x", "tip_y"))}
    extra_inputs: ClassVar[dict[str, Channel]] = {"base_angle": Channel("rad", ("base_angle",))}

    def from_markers(self, position: Array, direction: Array | None) -> dict[str, Array]:
        travel = np.nanstd(position, axis=0)
        turn = np.zeros(3) if direction is None else np.nanstd(direction, axis=0) / np.nanmax(abs(direction))
        moves_out = travel[2] > max(0.3 * np.hypot(*travel[:2]), 0.003 * np.nanmax(abs(position)))
        if moves_out or turn[2] > max(np.hypot(*turn[:2]), 0.05):
            raise InvalidValueError(
                "the tip moves out of the twin's x-y plane: give the file's directions of that plane, as in --axes x,z"
            )
        if direction is None:
            return {"tip": position[:, :2]}
        angle = np.arctan2(direction[:, 1], direction[:, 0])
        seen = np.isfinite(angle)
        angle[seen] = np.unwrap(angle[seen])
        return {"pose": angle[:, None], "tip": position[:, :2]}
