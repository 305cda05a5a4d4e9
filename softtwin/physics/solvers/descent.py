"""Newton's method on a potential energy, for the bodies that bend.

Each step lowers the energy and is short, so a body ends in the equilibrium that it would sag into. Where the
energy curves downwards the step follows that direction, so it never rests on a saddle.
"""

from typing import Any

from softtwin.compiled import Lanes, any_lane, inlined, maximum, where
from softtwin.compiled.linear import dot, solve, solve_transposed

LONGEST_STEP = 1.0
"""In rad."""
CONVERGED = 1e-6
"""A Newton step this short leaves an error of about its square."""


@inlined
def newton_step(factors: Any, pivots: Any, flat: Lanes, downhill: Any, escape: Any) -> tuple[Lanes, Lanes]:
    """Replace `downhill` by the step to take. Return the lanes that are stable, and the step's largest part.

    `factors` and `pivots` are the Hessian's, and a pivot within `flat` of zero is stable. `escape` is overwritten.
    """
    count = len(downhill)
    stable = pivots[0] > -flat
    for i in range(1, count):
        stable &= pivots[i] > -flat
    if not any_lane(~stable):
        solve(factors, downhill)
    else:
        # Go down the direction of negative curvature as well, even where the slope is zero.
        first = ~stable
        for i in range(count):
            negative = first & (pivots[i] <= -flat)
            escape[i] = where(negative, 1.0, 0.0)
            first &= ~negative
        solve_transposed(factors, escape)
        slope = dot(escape, downhill)
        solve(factors, downhill)
        for i in range(count):
            downhill[i] += where(slope < 0.0, -0.3, 0.3) * escape[i]
    size = abs(downhill[0])
    for i in range(1, count):
        size = maximum(size, abs(downhill[i]))
    return stable, size


@inlined
def move(unknowns: Any, step: Any, scale: Lanes, direction: Any, overshot: Lanes, busy: Lanes) -> None:
    """Take a new `step` along `direction`, or go half of the last one back where that `overshot`."""
    for i in range(len(unknowns)):
        step[i] = where(overshot, 0.5 * step[i], scale * direction[i])
        unknowns[i] += where(busy, where(overshot, -step[i], step[i]), 0.0)
