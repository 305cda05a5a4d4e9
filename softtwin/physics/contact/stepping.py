"""Time steps with contact, under error control, for the bodies that bend.

A step is crossed in one implicit Euler substep and in two, and extrapolated to second order. Higher orders gain nothing
where contacts open and close. The difference in position between the two sets the next step. A step is also taken back
if it ends in an obstacle or on its far side.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import (
    WIDTH,
    Flags,
    Lanes,
    Lanes2D,
    Real,
    any_lane,
    clip,
    floor,
    inlined,
    lane_sum,
    load,
    maximum,
    minimum,
    sqrt,
    subroutine,
    where,
)
from softtwin.compiled.maths import lane, with_lane
from softtwin.compiled.memory import holds_one_robot, is_alike
from softtwin.compiled.vectors import added, inner, vector
from softtwin.physics.contact.detection import inspect_step, pair_in, survey
from softtwin.physics.contact.forces import MARGIN, solve_with_contact
from softtwin.physics.contact.result import ARC_LENGTH, FORCE, NORMAL_FORCE, OBSTACLE, POINT, WEIGHT
from softtwin.physics.contact.scene import ContactWorkspace, Scene, Touching
from softtwin.physics.solvers.stepping import longest_step

_RATE = 1
"""The row of a body's `state` that holds its rates."""
_TOLERANCE = 8e-3
"""The difference allowed between the two crossings, over the size of the motion, for each unit of damping ratio."""
_DAMPING_RATIOS = 0.02, 0.2
"""The range in which the damping ratio counts for that."""
_DEEPEST = 6e-4
"""The overlap, over the body's length, past which a step is taken back."""
_GAP_ERROR = 0.02
"""The error allowed in the gaps, as a share of that allowed in the step."""
_IMPACT = 0.2
"""A contact closes with an impact if it approaches, in one step, by more than this share of the error allowed."""
_SPARE_STEPS, _SHORTEST_MEAN_STEP, _SHORTEST_STEP = 5000, 5e-4, 1e-8
"""The limits at which the solver gives up. The steps are shares of the time in which an overlap is removed."""
_SAME_CONTACT = 0.3
"""Contacts with one obstacle that are nearer than this share of an interval are reported as one."""

_Grid = TypeVar("_Grid")
_Body = TypeVar("_Body", bound=Touching)
_Work = TypeVar("_Work", bound=ContactWorkspace)
Mechanics = tuple[
    Callable[[_Grid, _Body, _Work], tuple[Lanes, Lanes]],
    Callable[[_Grid, _Body, _Work, Lanes2D], None],
    Callable[[_Grid, _Body, _Work, Lanes, Lanes2D], None],
    Callable[[_Grid, _Work, Lanes, Lanes2D], None],
    Callable[[_Grid, Lanes2D, Lanes], Lanes],
    Callable[[_Grid, _Body, Lanes, Flags], None],
]
"""The functions through which contact drives a body:

- `prepare(grid, body, work)` applies its `pressure`, and returns its lowest frequency and how far its loads bend it;
- `place(grid, body, work, state)` sets `work.tangents`;
- `equations(grid, body, work, step, state)` sets those too, and the `matrix` and `torques` of an Euler step;
- `accelerate(grid, work, step, state)` finishes that step from the accelerations in `work.torques`;
- `size` and `update_hysteresis` are those of the steps without contact.
"""


@inlined
def steps_with_contact(
    model: Mechanics[_Grid, _Body, _Work], grid: _Grid, scene: Scene, body: _Body, work: _Work, duration: Real
) -> bool:
    """Move `body` on by `duration` under its `pressure`. Return whether the accuracy was held."""
    prepare, place, _, _, size, update_hysteresis = model
    frequency, bend = prepare(grid, body, work)
    recovery, no_rates = maximum(0.2 / frequency, 0.25 * body.damping), 0.0 * bend + 1e100
    damping_ratio = clip(0.5 * body.damping * frequency, _DAMPING_RATIOS[0], _DAMPING_RATIOS[1])
    tolerance = where(body.tolerance > 0.0, body.tolerance, _TOLERANCE * damping_ratio)
    remaining, longest = 0.0 * bend + duration, longest_step(body)
    body.step = where(body.step > 0.0, body.step, 0.25 * recovery)
    alone = WIDTH > 1 and is_alike(remaining) and holds_one_robot(body)
    for _ in range(_SPARE_STEPS + int(lane_sum(remaining / recovery) / (WIDTH * _SHORTEST_MEAN_STEP))):
        busy = remaining > 0.0
        if not any_lane(busy):
            return True
        if any_lane(~(body.step > _SHORTEST_STEP * recovery)):
            return False
        steps = maximum(-floor(-remaining / minimum(body.step, longest)), 1.0)
        step = where(busy, remaining / steps, 1e-3 * recovery)
        allowed = tolerance * (minimum(bend + size(grid, body.state, no_rates), 1.0) + 1e-6)
        _extrapolate(model, grid, scene, body, work, (step, recovery, where(busy, allowed, 1e100)), alone)
        error = size(grid, work.whole, no_rates) / allowed
        place(grid, body, work, work.halves)
        overlap, crossed = inspect_step(scene, body, work)
        clear = ~crossed & (overlap <= maximum(body.overlap + 1e-6 * scene.length, _DEEPEST * scene.length))
        taken = busy & clear & (error <= 1.0)

        growth = clip(0.9 / sqrt(error), 0.2, where(clear, 2.0, 0.4))
        proposal = step * where(growth > 0.0, growth, 0.2)
        body.step = where(busy, where(growth >= 2.0, maximum(proposal, body.step), proposal), body.step)
        body.overlap = where(taken, overlap, body.overlap)
        remaining = where(taken, step * (steps - 1.0), remaining)
        _copy(body.state, work.halves, taken)
        _copy(body.contact_forces, work.trial_forces, taken)
        update_hysteresis(grid, body, step, taken)
    return False


@inlined
def _extrapolate(
    model: Mechanics[_Grid, _Body, _Work],
    grid: _Grid,
    scene: Scene,
    body: _Body,
    work: _Work,
    limits: tuple[Lanes, Lanes, Lanes],
    alone: bool,
) -> None:
    """Set `work.halves` to the state after a step, and `work.whole` to the difference between the two crossings.

    `limits` are the step, the time in which an overlap is removed, and the error that is allowed.
    """
    step, recovery, allowed = limits
    everywhere, impact = step > 0.0, 0.0 * step
    # One robot leaves the other lanes idle, so the last of them takes the whole step beside the first half.
    first = 1 if alone else 0
    for substep in range(first, 3):
        state, length = (work.whole, step) if substep == 0 else (work.halves, 0.5 * step)
        both = alone and substep == 1
        if both:
            length = with_lane(length, lane(step, 0), WIDTH - 1)
        if substep < 2:
            _copy(state, body.state, everywhere)
            _copy(work.trial_forces, body.contact_forces, everywhere)
        model[2](grid, body, work, length, state)
        if substep == first:
            for i in range(len(work.tangents)):
                work.first_tangents[i] = work.tangents[i]
        # An overlap is removed at a finite rate, because a shorter step would otherwise throw the body out faster.
        share = minimum(length / recovery, 1.0)
        gap_error = share * allowed * (_GAP_ERROR * scene.length)
        impact = maximum(impact, solve_with_contact(scene, body, work, state[_RATE], length, (share, gap_error)))
        model[3](grid, work, length, state)
        if both:
            impact = 0.0 * step + max(lane(impact, 0), lane(impact, WIDTH - 1))
            _spread(work.whole, state, WIDTH - 1)
            _spread(state, state, 0)
            _spread(work.trial_forces, work.trial_forces, 0)
    # An impact makes the velocity jump, and to extrapolate across that jump would make the body rebound.
    smooth = impact * step < allowed * (_IMPACT * scene.length)
    for row in range(3):
        for i in range(work.whole.shape[1]):
            work.whole[row, i] = work.halves[row, i] - work.whole[row, i]
            work.halves[row, i] += where(smooth | (row != _RATE), work.whole[row, i], 0.0)


@inlined
def _copy(target: Lanes2D, source: Lanes2D, lanes: Flags) -> None:
    for row in range(target.shape[0]):
        for i in range(target.shape[1]):
            target[row, i] = where(lanes, source[row, i], target[row, i])


@inlined
def _spread(target: Lanes2D, source: Lanes2D, index: int) -> None:
    """Set every lane of `target` to one lane of `source`."""
    for row in range(target.shape[0]):
        for i in range(target.shape[1]):
            target[row, i] = lane(source[row, i], index)


class Samples(NamedTuple):
    """The inputs and outputs of a body's `play` kernel. Each array starts with the axes (samples, robots)."""

    pressures: Array
    dt: float
    modes: Array
    counts: NDArray[np.int64]
    """The number of contacts."""
    contacts: Array
    """The rows of `result.Contacts`, with one more axis in front, which counts each robot's contacts."""


@inlined
def load_pressures(body: Touching, samples: Samples, t: int, index: int) -> Lanes:
    """Give block `index` the pressures of sample `t`, and return how long each robot holds them."""
    for chamber in range(len(body.pressure)):
        body.pressure[chamber] = load(samples.pressures[t], index, chamber)
    return where(body.paused > 0.0, 0.0, samples.dt)


@subroutine
def store_contacts(scene: Scene, body: Touching, work: ContactWorkspace, samples: Samples, t: int, index: int) -> None:
    """Write the contacts of block `index` to sample `t`, and set `body.overlap`, from `work.tangents`."""
    counts, table, deepest = samples.counts[t], samples.contacts, 0.0 * work.tangents[0]
    for slot in range(min(survey(scene, body, work, deepest + MARGIN * scene.length), len(work.pair))):
        pair, j, k = pair_in(scene, work, slot)
        interval, u, near = scene.intervals[j], work.along[slot], work.near[slot] > 0.0
        deepest = where(near, maximum(deepest, -work.gap[slot]), deepest)
        force, normal = vector(body.contact_forces[pair], 0), vector(work.frame[slot], 0)
        point = added(vector(work.point[slot], 0), -(interval.radius + interval.flare * u), normal)
        size = where(near, sqrt(inner(force, force)), 0.0)
        for each in range(min(WIDTH, len(counts) - index * WIDTH)):
            robot, weight = index * WIDTH + each, lane(size, each)
            if not weight > 0.0:
                continue
            s, entry = interval.middle + interval.span * lane(u, each), counts[robot]
            for earlier in range(counts[robot]):
                row = table[earlier, t, robot]
                if row[OBSTACLE] == k and abs(row[ARC_LENGTH] - s) < _SAME_CONTACT * interval.span:
                    entry = earlier
            counts[robot] = max(counts[robot], entry + 1)
            row = table[entry, t, robot]
            row[WEIGHT] += weight
            row[OBSTACLE], share = k, weight / row[WEIGHT]
            row[NORMAL_FORCE] += lane(inner(force, normal), each)
            row[ARC_LENGTH] += share * (s - row[ARC_LENGTH])
            for axis in range(3):
                row[FORCE + axis] += lane(force[axis], each)
                row[POINT + axis] += share * (lane(point[axis], each) - row[POINT + axis])
    body.overlap = where(samples.dt > 0.0, body.overlap, deepest)
