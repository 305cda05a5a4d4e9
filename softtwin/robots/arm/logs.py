"""The columns of the arm's logs."""

import numpy as np

from softtwin.checks import Array
from softtwin.data.layouts import Layout


class ArmLayout(Layout):
    """The arm's logs. Its pose comes from the direction of the link, or of its one tip marker."""

    def from_markers(self, position: Array, direction: Array | None) -> dict[str, Array]:
        x, y, z = (position if direction is None else direction).T
        return {"pose": np.column_stack([np.arctan2(-y, np.hypot(x, z)), np.arctan2(x, z)])}
