"""Newton's method on a potential energy, for the bodies that bend.

Each step lowers the energy and is short, so a body ends in the equilibrium that it would sag into. Where the
energy curves downwards the step follows that direction, so it never rests on a saddle.
"""

from softtwin.compiled import Flags, Lanes, Lanes1D, Lanes2D, Real, any_lane, inlined, maximum, where
from softtwin.compiled.linear import dot, solve, solve_transposed

LONGEST_STEP = 1.0
"""The largest change of an unknown in one step, in rad."""
CONVERGED = 1e-6
"""The step length at which the descent stops. It leaves an error of about its square."""


@inlined
def newton_step(
    factors: Lanes2D, pivots: Lanes1D, flat: Real, downhill: Lanes1D, escape: Lanes1D
) -> tuple[Flags, Lanes]:
    """Replace `downhill` by the step to take. Return the lanes that are stable, and the step's largest entry.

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
def move(unknowns: Lanes1D, step: Lanes1D, scale: Lanes, direction: Lanes1D, overshot: Flags, busy: Flags) -> None:
    """Take a new `step` along `direction`, or go half of the last one back where that `overshot`."""
    for i in range(len(unknowns)):
        step[i] = where(overshot, 0.5 * step[i], scale * direction[i])
        unknowns[i] += where(busy, where(overshot, -step[i], step[i]), 0.0)
