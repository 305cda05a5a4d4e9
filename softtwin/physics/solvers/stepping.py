"""Time steps under error control, for the bodies that bend.

A step is crossed in 1, 2, 3, … Euler substeps, each implicit in stiffness and damping, and the results are
extrapolated to a substep of zero. That is stable for any stiffness, is untroubled by a jump in pressure,
and estimates its own error. Where a block holds a single robot, its lanes make those crossings side by side.

A body's record derives from `FlexibleRecord`. Its model is three functions:

- `euler(grid, body, drive, step, substeps, state)` advances a copy of the state by some substeps;
- `size(grid, state, frequency)` is the size of a state, or of a change in it, in rad;
- `update_hysteresis(grid, body, step, lanes)` updates `slipped` and `memory`, once a step is taken in these lanes.

The `workspace` is two arrays shaped like the state, and a stack of STACK more.
"""

from collections.abc import Callable
from typing import TypeVar

from softtwin.compiled import WIDTH, any_lane, clip, floor, inlined, lane_sum, maximum, minimum, sqrt, where
from softtwin.compiled.lanes import Flags, Lanes, Lanes1D, Lanes2D, Lanes3D, Real
from softtwin.compiled.maths import lane, with_lane
from softtwin.compiled.memory import holds_one_robot, is_alike
from softtwin.physics.material import MEMORIES, MaterialRecord

ORDER = 8
"""The largest number of substeps in a step."""
STACK = ORDER + 1
MOVING_MASS = 0.243
"""The share of a cantilever's mass that, as a point at its tip, gives the frequency of its first mode."""
_CAUTIOUS_ORDER = 6
"""The largest order for a body with little damping, or with hysteresis, which is updated only between the steps."""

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
    same_drive: bool,
) -> bool:
    """Move `body` on by `duration`. Return whether the accuracy was held.

    `scales` are about its lowest frequency in rad/s, about how far its loads can bend it, and a factor on the
    error that is allowed. `same_drive` says whether what the body does not hold itself is the same in all lanes.
    """
    frequency, bend, slack = scales
    damping_ratio = minimum(0.5 * body.damping * frequency, 0.2)
    remaining = 0.0 * bend + duration
    alone = same_drive and is_alike(remaining) and holds_one_robot(body)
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
        taken = _try_step(model, grid, body, drive, workspace, step, (frequency, slack * tolerance * size), alone)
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
        state = whole if substeps == 1 else halves
        _copy(body.state, state)
        model[0](grid, body, drive, step / substeps, substeps, state)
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
    scales: tuple[Lanes, Lanes],
    alone: bool,
) -> Flags:
    """Take `step` in the lanes where its error is allowed, and return those. Choose the next step.

    `scales` are the frequency, and the error that is allowed.
    """
    euler, size, update_hysteresis = model
    (trial, change, table), (frequency, allowed) = workspace, scales
    count, crossing, orders = trial.shape[1], table[ORDER], step
    for i in range(WIDTH):
        orders = with_lane(orders, i + 1.0, i)
    pending, failed = step > 0.0, step < 0.0
    cautious = (body.hysteresis > 0.0) | (body.remembers > 0.0) | (body.damping * frequency < 0.02)
    highest = where(cautious, _CAUTIOUS_ORDER, ORDER)
    for order in range(1, ORDER + 1):
        # Side by side, lane k crosses the step in k + 1 substeps, and is read once it has arrived.
        side_by_side = alone and order <= WIDTH
        if order == 1 or not side_by_side:
            _copy(body.state, crossing)
        substep, substeps = (step / orders, 1) if side_by_side else (step / order, order)
        euler(grid, body, drive, substep, substeps, crossing)
        for row in range(3):
            for i in range(count):
                if side_by_side:
                    trial[row, i] = lane(crossing[row, i], order - 1)
                else:
                    trial[row, i] = crossing[row, i]
        # Aitken-Neville: each pass removes one more power of the substep from the error.
        for column in range(order - 1):
            weight = (order - 1 - column) / (column + 1)
            for row in range(3):
                for i in range(count):
                    change[row, i] = weight * (trial[row, i] - table[column, row, i])
                    table[column, row, i] = trial[row, i]
                    trial[row, i] += change[row, i]
        _copy(trial, table[order - 1])
        if order == 1:
            continue

        error = size(grid, change, frequency) / allowed
        good = pending & (error <= 1.0)
        last = pending & (highest == order)
        growth = clip(0.85 / sqrt(sqrt(error)), 0.2, 2.0)
        proposal = step * where(growth > 0.0, growth, 0.2) * where(last, 1.0, 1.4)
        proposal = where(highest > order + 1, maximum(2.0 * step, body.step), proposal)
        body.step = where(good | last, proposal, body.step)
        if any_lane(good):
            for i in range(count):
                for row in range(3):
                    body.state[row, i] = where(good, trial[row, i], body.state[row, i])
            update_hysteresis(grid, body, step, good)
        pending, failed = pending & ~(good | last), failed | (last & ~good)
        if not any_lane(pending):
            break
    return ~failed


@inlined
def _copy(state: Lanes2D, copy: Lanes2D) -> None:
    for row in range(3):
        for i in range(state.shape[1]):
            copy[row, i] = state[row, i]
