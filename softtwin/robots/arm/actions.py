"""The arm's control allocation, from two torque commands to the pressures of three bellows."""

import math
from collections.abc import Callable

from softtwin.checks import Array
from softtwin.compiled import kernel
from softtwin.envs.actions import Actions, Allocation, clipped, rows_of

LOWER_PRESSURE = 700.0
"""The paper's lower pressure level p̄ in Pa gauge, which is 1.02 bar absolute."""


class ThreeBellows(Allocation):
    """Equations 5 to 10 of Hofer et al., with the actions u_α and u_β as shares of the pressure above p̄.

    A third action, if there is one, raises p̄ from `lower` by up to a third of the pressure range. Where a bellow
    would pass `limit`, both commands shrink together, so that the torque keeps its direction.
    """

    def __init__(self, chambers: int, lower: float, limit: float) -> None:
        super().__init__(chambers, lower, limit)
        self.size, self.idle = 2, 0.0

    def _kernel(self) -> Callable[..., int]:
        return _three_bellows


@kernel
def _three_bellows(start: int, stop: int, actions: Actions, lower: float, limit: float, setpoints: Array) -> int:
    span = (limit - lower) / 3
    for row in rows_of(start, stop, actions):
        level = lower + 0.5 * (clipped(actions[row, 2]) + 1.0) * span if actions.shape[1] > 2 else lower
        u_alpha, u_beta = clipped(actions[row, 0]), clipped(actions[row, 1])
        p_ab, p_bc = -u_alpha * (1 / math.sqrt(3)) - u_beta, u_alpha * (2 / math.sqrt(3))
        a, b, c = max(0.0, p_ab, p_ab + p_bc), max(0.0, p_bc, -p_ab), max(0.0, -p_bc, -p_ab - p_bc)
        scale = (limit - level) / max(1.0, a, b, c)
        setpoints[row, 0] = level + scale * a
        setpoints[row, 1] = level + scale * b
        setpoints[row, 2] = level + scale * c
    return 0
