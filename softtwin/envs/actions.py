"""Control allocation: how a robot's actions, each from −1 to 1, become pressure setpoints."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled import WIDTH, inlined, kernel
from softtwin.compiled.pipeline import Stage
from softtwin.errors import InvalidValueError

Actions = NDArray[np.float32]


class Allocation:
    """The default allocation: each action spans one chamber's pressure, from `lower` at −1 to `limit` at 1.

    Attributes:
        size: the number of actions.
        idle: the number that, given for every action, pushes least.
    """

    def __init__(self, chambers: int, lower: float, limit: float) -> None:
        self.chambers, self.lower, self.limit = chambers, lower, limit
        self.size, self.idle = chambers, max((lower + limit) / (lower - limit), -1.0)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __call__(self, actions: Actions) -> Array:
        """The setpoints (n, chambers) in Pa gauge for actions (n, size). Actions past ±1 are clipped."""
        rows, setpoints = len(actions), np.empty((len(actions), self.chambers))
        if _not_finite(0, rows, actions):
            checks.finite("action", actions)
        self._kernel()(0, rows, actions, self.lower, self.limit, setpoints)
        return setpoints

    def stages(self, actions: Actions, setpoints: Array) -> list[Stage]:
        """The kernels that check the actions and then write the setpoints."""
        arguments = actions, self.lower, self.limit, setpoints
        return [Stage(_not_finite, 1e-9, (actions,)), Stage(self._kernel(), 4e-9, arguments)]

    def _kernel(self) -> Callable[..., int]:
        return _direct


class Antagonistic(Allocation):
    """An allocation with one action for each pair of chambers, which raises the first and lowers the second.

    At zero, both have the middle pressure.
    """

    def __init__(self, chambers: int, lower: float, limit: float) -> None:
        if chambers % 2:
            raise InvalidValueError(f"antagonistic actions need pairs of chambers, and the rig has {chambers}")
        super().__init__(chambers, lower, limit)
        self.size, self.idle = chambers // 2, 0.0

    def __call__(self, actions: Actions) -> Array:
        return super().__call__(np.stack([actions, -actions], axis=-1).reshape(len(actions), -1))


@kernel
def _not_finite(start: int, stop: int, actions: Actions) -> int:
    found = False
    for row in rows_of(start, stop, actions):
        for i in range(actions.shape[1]):
            found |= not math.isfinite(actions[row, i])
    return int(found)


@kernel
def _direct(start: int, stop: int, actions: Actions, lower: float, limit: float, setpoints: Array) -> int:
    for row in rows_of(start, stop, actions):
        for i in range(actions.shape[1]):
            setpoints[row, i] = lower + 0.5 * (clipped(actions[row, i]) + 1.0) * (limit - lower)
    return 0


@inlined
def rows_of(start: int, stop: int, actions: Actions) -> range:
    """The rows of the actions that belong to a range of blocks."""
    return range(start * WIDTH, min(stop * WIDTH, len(actions)))


@inlined
def clipped(action: float) -> float:
    """The action held between −1 and 1."""
    return min(max(float(action), -1.0), 1.0)
