"""The one loop that steps a robot's air, mechanics and pose sensor together.

A control step is divided into equal *ticks* of at most 1 ms, in which the pressure loop and the air advance. The ticks
are grouped into *intervals*. After each interval the mechanics advance under its mean pressures, the air takes the
volumes that they have swept, and the sensor samples the pose. If the air is stiff (see `coupling`), every interval is
one tick, within which the air and the mechanics take short steps in turn.

The loop knows the mechanics only as a `Model`, and the valves only through `ticks` and `coupling`. `compile_stepper`
builds it for mechanics that are compiled. An engine that is driven from Python, such as PyBullet, calls
`before_engine_step` and `after_engine_step` around each of its own steps.
"""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, NamedTuple

from softtwin.checks import Array
from softtwin.compiled import Blocks, Lanes, Lanes1D, Real, block, inlined, kernel, scratch
from softtwin.compiled.cache_key import cache_key
from softtwin.physics.air.coupling import Body, Response, begin_tick, compress, end_tick, flow, stiff_tick
from softtwin.physics.air.flow import TICK, AirRecord, follow
from softtwin.physics.air.ticks import tick
from softtwin.rig import CONTROL_RATE
from softtwin.sim.readout import DIVERGED, FINE, PoseSensorRecord, apply_setpoints, deliver_reading, sample_pose

_ROUNDING = 1e-6
"""A duration that exceeds a whole number of parts by less than this share of one is not given another."""


class Model(NamedTuple, Generic[Body]):
    """The compiled functions through which the stepper drives one kind of mechanics, a block of robots at a time."""

    body: Callable[[Any, Any, int], Body]
    """`body(workspace, bodies, index)` returns a tuple that starts with block `index`. The others take it first."""
    move: Callable[[Body, Lanes1D, Real], bool]
    """`move(body, pressures, step)` advances under constant pressures, and returns whether the accuracy was held."""
    observe: Callable[[Body, Lanes1D, Lanes1D], None]
    """`observe(body, volumes, pose)` writes the swept volumes and the pose."""
    resolved: Callable[[Body], bool]
    """`resolved(body)` returns whether the model still represents the robot's shape."""
    sweep: Callable[[Body, Lanes1D, Lanes1D], None]
    """`sweep(body, volumes, rates)` writes the swept volumes and their rates, for stiff air."""
    response: Callable[[Body, Lanes], Response]
    """`response(body, max_pressure)` returns the body's `Response`, for stiff air."""
    volume_lag: float = 0.0
    """The share of the last `move` by which the volumes of `observe` are out of date."""
    tile: int = 1
    """The number of blocks that step in turn, so that the processor need not wait for one block's results."""


class Clock(NamedTuple):
    """The division of one control step into ticks, intervals and steps of the mechanics."""

    rate: float
    """The control rate, in Hz."""
    tick: float
    """The length of a tick, in s. It is exactly 1 ms if the control period is a whole number of those."""
    ticks: int
    intervals: int
    """The number of intervals in a control step. Their lengths differ by at most one tick."""
    substeps: int
    """The number of steps of the mechanics in an interval."""
    longest: float
    """The longest step that the mechanics may take, in s."""


def parts(duration: float, longest: float) -> int:
    """The fewest equal parts of `duration` that are no longer than `longest`."""
    return max(math.ceil(duration / longest - _ROUNDING), 1)


def clock_for(rate: float, interval_ticks: int, longest: float, equal: bool = False) -> Clock:
    """Divide a control step into intervals of at most `interval_ticks`, and steps of at most `longest` seconds.

    With `equal`, the ticks are shortened so that all intervals are equally long, for an engine with a fixed step.
    """
    ticks = parts(1 / rate, TICK)
    intervals = parts(ticks, interval_ticks)
    most = parts(ticks, intervals)
    ticks = intervals * most if equal else ticks
    length = TICK if abs(ticks * TICK * rate - 1) < 1e-12 else 1 / (rate * ticks)
    return Clock(rate, length, ticks, intervals, parts(most * length, longest), longest)


def spans(clock: Clock) -> list[tuple[int, int]]:
    """Split a control step into ranges of ticks of about 20 ms at most, between which the state can be sampled."""
    count = parts(CONTROL_RATE, clock.rate)
    edges = [_edge(clock, clock.intervals * k // count) for k in range(count + 1)]
    return [(edges[k], edges[k + 1]) for k in range(count)]


def kernel_for(function: Callable[..., int], part: Callable[..., Any]) -> Callable[..., int]:
    """Compile a closure over a robot's functions, such as `part`, so that a change in their source renews its cache."""
    function.__qualname__ = f"{function.__name__}_{cache_key(Path(part.__code__.co_filename).absolute())}"
    return kernel(function)


@functools.cache
def compile_stepper(model: Model, stiff: bool) -> Callable[..., int]:
    """Build the kernel that runs the ticks from `first` up to `last` of a control step, and returns its status.

    The first tick takes the `setpoints`, unless they have no rows. The last writes the reading to `out`.
    `timing` is the `Clock` as a plain tuple, which Numba takes from Python more quickly.
    """
    body_of, move, observe, resolved, sweep, response, volume_lag, tile = model

    def step(
        start: int,
        stop: int,
        workspace: Any,
        bodies: Any,
        airs: Blocks[AirRecord],
        sensors: Blocks[PoseSensorRecord],
        timing: tuple[float, float, int, int, int, float],
        first: int,
        last: int,
        setpoints: Array,
        out: Array,
    ) -> int:
        clock = Clock(*timing)
        status, lag = FINE, volume_lag / clock.substeps
        volumes, pose = scratch(block(airs, start).swept), scratch(block(sensors, start).true)
        for head in range(start, stop, tile):
            blocks = range(head, min(head + tile, stop))
            if first == 0 and len(setpoints):
                for index in blocks:
                    apply_setpoints(block(airs, index), setpoints, index)
            for interval in range(_interval_of(clock, first), _interval_of(clock, last - 1) + 1):
                begin, end, age = _interval(clock, interval, lag)
                if stiff:
                    for index in blocks:
                        body, air = body_of(workspace, bodies, index), block(airs, index)
                        if not stiff_tick((move, sweep), body, air, response(body, air.max_pressure), clock.longest):
                            return DIVERGED
                else:
                    for count in range(max(first, begin), min(last, end)):
                        for index in blocks:
                            tick(block(airs, index), count - begin, end - begin, age)
                    if last < end:
                        break
                    duration = (end - begin) * clock.tick / clock.substeps
                    for _ in range(clock.substeps):
                        for index in blocks:
                            if not move(body_of(workspace, bodies, index), block(airs, index).mean, duration):
                                return DIVERGED
                for index in blocks:
                    observe(body_of(workspace, bodies, index), volumes, pose)
                    if not stiff:
                        follow(block(airs, index), volumes, ((1 - lag) * (end - begin) + age) * clock.tick)
                    sample_pose(block(sensors, index), pose, clock, begin, end)
            if last == clock.ticks:
                for index in blocks:
                    if not resolved(body_of(workspace, bodies, index)):
                        return DIVERGED
                    status |= deliver_reading(block(airs, index), block(sensors, index), clock.rate, out, index)
        return status

    return kernel_for(step, body_of)


@inlined
def before_engine_step(air: AirRecord, clock: Clock, count: int, rates: Lanes1D, least: Lanes | None) -> None:
    """Set `air.mean` to the pressures for step `count` of an engine with a fixed step and equal intervals.

    For stiff air, `least` is the `least_volume` for that step and `rates` are those of the swept volumes. For other
    air, `least` is None.
    """
    starts = count % clock.substeps == 0
    if least is not None:
        if starts:
            begin_tick(air)
        flow(air, rates, air.tick / clock.substeps, least)
    elif starts:
        ticks = clock.ticks // clock.intervals
        for each in range(ticks):
            tick(air, each, ticks, 0.5 * ticks / clock.substeps)


@inlined
def after_engine_step(
    air: AirRecord,
    sensor: PoseSensorRecord,
    clock: Clock,
    count: int,
    volumes: Lanes1D,
    pose: Lanes1D,
    least: Lanes | None,
) -> None:
    """Take the swept volumes and the pose after an engine's step `count`.

    The volumes are those at the end of the step for stiff air, and those at its middle for other air.
    """
    if least is not None:
        for i in range(len(volumes)):
            air.swept[i] = volumes[i]
        compress(air, least)
    if (count + 1) % clock.substeps == 0:
        begin, end, _ = _interval(clock, count // clock.substeps, 0.0)
        if least is not None:
            end_tick(air)
        else:
            follow(air, volumes, (end - begin) * clock.tick)
        sample_pose(sensor, pose, clock, begin, end)


@inlined
def always_resolved(body: object) -> bool:
    """The `Model.resolved` of mechanics that have no grid."""
    return True


@inlined
def _edge(clock: Clock, interval: int) -> int:
    """The tick at which an interval begins."""
    return interval * clock.ticks // clock.intervals


@inlined
def _interval_of(clock: Clock, count: int) -> int:
    return ((count + 1) * clock.intervals - 1) // clock.ticks


@inlined
def _interval(clock: Clock, interval: int, lag: float) -> tuple[int, int, float]:
    """The ticks at which an interval begins and ends, and the age in ticks of the swept volumes when it begins."""
    begin = _edge(clock, interval)
    return begin, _edge(clock, interval + 1), lag * (begin - _edge(clock, interval - 1))
