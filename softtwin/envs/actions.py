"""From an action to pressure setpoints. Each kernel returns whether an action was not finite."""

import math

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import inlined, kernel

Actions = NDArray[np.float32]


@kernel
def direct(actions: Actions, lower: float, span: float, limit: float, setpoints: Array) -> bool:
    """Each action spans one chamber's pressure, from `lower` at −1 to `limit` at 1."""
    for row in range(len(actions)):
        for i in range(actions.shape[1]):
            if not math.isfinite(actions[row, i]):
                return True
            setpoints[row, i] = lower + 0.5 * (_unit(actions[row, i]) + 1.0) * (limit - lower)
    return False


@kernel
def three_bellows(actions: Actions, lower: float, span: float, limit: float, setpoints: Array) -> bool:
    """Equations 5 to 10 of Hofer et al., with u_α and u_β as shares of the pressure above p̄.

    A third action, if there is one, moves p̄ from `lower` to `lower + span`. Where a bellow would pass
    `limit`, both inputs shrink together, so that the torque keeps its direction.
    """
    for row in range(len(actions)):
        for i in range(actions.shape[1]):
            if not math.isfinite(actions[row, i]):
                return True
        level = lower + 0.5 * (_unit(actions[row, 2]) + 1.0) * span if actions.shape[1] > 2 else lower
        u_alpha, u_beta = _unit(actions[row, 0]), _unit(actions[row, 1])
        p_ab, p_bc = -u_alpha * (1 / math.sqrt(3)) - u_beta, u_alpha * (2 / math.sqrt(3))
        a, b, c = max(0.0, p_ab, p_ab + p_bc), max(0.0, p_bc, -p_ab), max(0.0, -p_bc, -p_ab - p_bc)
        scale = (limit - level) / max(1.0, a, b, c)
        setpoints[row, 0] = level + scale * a
        setpoints[row, 1] = level + scale * b
        setpoints[row, 2] = level + scale * c
    return False


@inlined
def _unit(action: float) -> float:
    return min(max(action, -1.0), 1.0)
