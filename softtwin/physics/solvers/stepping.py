"""Time steps under error control, for the bodies that bend.

A step is crossed in 1, 2, 3, … Euler substeps, each implicit in stiffness and damping, and the results are
extrapolated to a substep of zero. That is stable for any stiffness, is untroubled by a jump in pressure,
and estimates its own error.

A body's record derives from `FlexibleRecord`. Its model is three functions:

- `euler(grid, body, drive, step, substeps, out)` writes the state after some substeps to `out`;
- `size(grid, state, frequency)` is the size of a state, or of a change in it, in rad;
- `update_hysteresis(grid, body, step, lanes)` updates `slipped` and `memory`, once a step is taken in these lanes.

The `workspace` is two arrays shaped like the state, and a stack of ORDER more.
"""

from collections.abc import Callable
from typing import TypeVar

from softtwin.compiled import WIDTH, any_lane, clip, floor, inlined, lane_sum, maximum, minimum, sqrt, where
from softtwin.compiled.lanes import Flags, Lanes, Lanes1D, Lanes2D, Lanes3D, Real
from softtwin.physics.material import MEMORIES, MaterialRecord

ORDER = 6
"""The largest number of substeps in a step."""

_TOLERANCE = 1.5e-3
"""The error allowed in a step, relative to the size of the motion, for each unit of damping ratio."""
_DRIFT = 1e-4
"""The relative error allowed for each radian of phase, where there is no damping."""
_SPARE_STEPS, _SHORTEST_MEAN_STEP = 2000, 1e-6
_SLOW_CREEP_STEP = 0.01
"""The longest step as a share of the slow creep's time, which is advanced between the steps."""
_UNDAMPED = 1e-3
"""The value of τ √(EI / m L³) at a damping ratio of 0.2 %."""


class FlexibleRecord(MaterialRecord):
    """The fields that every body that bends has. `step` is its next time step, and `slipped` its hysteresis state."""

    damping = step = Lanes()
    state = Lanes2D(3, "unknowns")
    slipped = Lanes1D("unknowns")
    memory = Lanes2D(MEMORIES, "unknowns")


_Grid = TypeVar("_Grid")
_Body = TypeVar("_Body", bound=FlexibleRecord)
_Drive = TypeVar("_Drive")
_Model = tuple[
    Callable[[_Grid, _Body, _Drive, Lanes, int, Lanes2D], None],
    Callable[[_Grid, Lanes2D, Lanes], Lanes],
    Callable[[_Grid, _Body, Lanes, Flags], None],
]
_Workspace = tuple[Lanes2D, Lanes2D, Lanes3D]


def is_undamped(damping_time: float, stiffness: float, mass: float, length: float) -> bool:
    """Return whether a clamped body has almost no damping."""
    return damping_time**2 * stiffness < _UNDAMPED**2 * mass * length**3


@inlined
def longest_step(body: FlexibleRecord) -> Lanes:
    """Return the longest time step that the body's material allows."""
    return where(body.slow_creep > 0.0, _SLOW_CREEP_STEP * body.slow_creep_time, 1e30)


@inlined
def controlled_steps(
    model: _Model[_Grid, _Body, _Drive],
    grid: _Grid,
    body: _Body,
    drive: _Drive,
    workspace: _Workspace,
    duration: Real,
    scales: tuple[Lanes, Lanes, float],
) -> bool:
    """Move `body` on by `duration`. Return whether the accuracy was held.

    `scales` are about its lowest frequency in rad/s, about how far its loads can bend it, and a factor on the
    error that is allowed.
    """
    frequency, bend, slack = scales
    damping_ratio = minimum(0.5 * body.damping * frequency, 0.2)
    remaining = 0.0 * bend + duration
    body.step = where(body.step > 0.0, body.step, 0.1 / frequency)
    longest = longest_step(body)
    for _ in range(_SPARE_STEPS + int(lane_sum(remaining) / (WIDTH * _SHORTEST_MEAN_STEP))):
        if not any_lane(remaining > 0.0):
            return True
        if any_lane(~(body.step * frequency > 1e-7)):
            return False
        steps = maximum(-floor(-remaining / minimum(body.step, longest)), 1.0)
        step = remaining / steps
        size = minimum(bend + model[1](grid, body.state, frequency), 1.0) + 1e-9
        # Errors add up until damping removes them, which without damping is never.
        tolerance = maximum(_TOLERANCE * damping_ratio, _DRIFT * minimum(step * frequency, 0.1))
        taken = _try_step(model, grid, body, drive, workspace, step, frequency, slack * tolerance * size)
        remaining = where(taken, step * (steps - 1.0), remaining)
    return False


@inlined
def smooth_step(
    model: _Model[_Grid, _Body, _Drive],
    grid: _Grid,
    body: _Body,
    drive: _Drive,
    whole: Lanes2D,
    halves: Lanes2D,
    step: Lanes,
) -> None:
    """Take one step of second order with no error control, so that the motion is smooth in the parameters."""
    for substeps in range(1, 3):
        model[0](grid, body, drive, step / substeps, substeps, whole if substeps == 1 else halves)
    for i in range(whole.shape[1]):
        for row in range(3):
            body.state[row, i] = 2.0 * halves[row, i] - whole[row, i]
    model[2](grid, body, step, step > 0.0)


@inlined
def _try_step(
    model: _Model[_Grid, _Body, _Drive],
    grid: _Grid,
    body: _Body,
    drive: _Drive,
    workspace: _Workspace,
    step: Lanes,
    frequency: Lanes,
    allowed: Lanes,
) -> Flags:
    """Take `step` in the lanes where its error is `allowed`, and return those. Choose the next step."""
    euler, size, update_hysteresis = model
    trial, change, table = workspace
    count = trial.shape[1]
    pending = step > 0.0
    for order in range(1, ORDER + 1):
        euler(grid, body, drive, step / order, order, trial)
        # Aitken-Neville: each pass removes one more power of the substep from the error.
        for column in range(order - 1):
            weight = (order - 1 - column) / (column + 1)
            for row in range(3):
                for i in range(count):
                    change[row, i] = weight * (trial[row, i] - table[column, row, i])
                    table[column, row, i] = trial[row, i]
                    trial[row, i] += change[row, i]
        for row in range(3):
            for i in range(count):
                table[order - 1, row, i] = trial[row, i]
        if order == 1:
            continue

        error = size(grid, change, frequency) / allowed
        good = pending & (error <= 1.0)
        if order < ORDER - 1:
            proposal = maximum(2.0 * step, body.step)
        else:
            growth = clip(0.85 / sqrt(sqrt(error)), 0.2, 2.0)
            proposal = step * where(growth > 0.0, growth, 0.2) * (1.0 if order == ORDER else 1.4)
        body.step = where(good | (pending & (order == ORDER)), proposal, body.step)
        if any_lane(good):
            for i in range(count):
                for row in range(3):
                    body.state[row, i] = where(good, trial[row, i], body.state[row, i])
            update_hysteresis(grid, body, step, good)
        pending &= ~good
        if not any_lane(pending):
            break
    return ~pending
