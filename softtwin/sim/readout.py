"""The compiled ends of a twin's step: setpoints in, and a delayed, noisy reading out."""

import functools
import math
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import (
    Lanes,
    Record,
    any_lane,
    block,
    floor,
    inlined,
    kernel,
    layout,
    load,
    minimum,
    scratch,
    store,
    where,
)
from softtwin.physics.air.coupling import Response, stiff_tick
from softtwin.physics.air.flow import TICK, command
from softtwin.physics.sensors import MAX_DELAY, SENSOR_FIELDS, measure
from softtwin.rig import STEP

FINE, DIVERGED = range(2)

STEP_TICKS = round(STEP / TICK)

_DEPTH = math.ceil((MAX_DELAY + 0.1) / STEP) + 1
"""Steps of history: the longest delay, with the most that randomisation can add."""


@functools.cache
def sensor_layout(pose_size: int) -> np.dtype:
    """The pose sensor: `history[k]` is the pose that was caught k steps ago."""
    return layout(
        *("delay", "steps", *SENSOR_FIELDS),
        words=("generator",),
        **dict.fromkeys(("true", "caught", "measured"), pose_size),
        history=(_DEPTH, pose_size),
    )


@inlined
def begin(air: Record, setpoints: Array, index: int) -> None:
    """Hand block `index` its setpoints."""
    for i in range(len(air.setpoint)):
        command(air, i, load(setpoints, index, i))


@inlined
def watch(sensor: Record, pose: Any, interval: int, intervals: int) -> None:
    """See the true `pose` after one of a step's `intervals`, and catch it at the instant that the delay asks."""
    steps = sensor.delay * (1 / STEP)
    share = intervals * (1.0 - (steps - floor(steps))) - interval
    for k in range(len(sensor.true)):
        between = sensor.true[k] + minimum(share, 1.0) * (pose[k] - sensor.true[k])
        sensor.caught[k] = where(share > 0.0, between, sensor.caught[k])
        sensor.true[k] = pose[k]


@inlined
def finish(air: Record, sensor: Record, out: Array, index: int) -> int:
    """End a step: deliver the pose that is due, and write the reading. Return FINE or DIVERGED."""
    sensor.steps += 1.0
    due = floor(sensor.delay * (1 / STEP))
    total: Lanes = 0.0 * due
    for k in range(len(sensor.true)):
        delivered = sensor.caught[k]
        for age in range(_DEPTH - 1, 0, -1):
            if any_lane(due >= age):
                sensor.history[age, k] = sensor.history[age - 1, k]
                delivered = where(due == age, sensor.history[age, k], delivered)
        sensor.history[0, k] = sensor.caught[k]
        sensor.measured[k] = measure(sensor, delivered)
        total += sensor.true[k]
    for i in range(len(air.pressure)):
        total += air.pressure[i]
    _report(air, sensor, out, index)
    return DIVERGED if any_lane(~(abs(total) < np.inf)) else FINE


@inlined
def stiff_ticks(
    model: Any, body: Any, air: Record, sensor: Record, response: Response, longest: float, ticks: Any, index: int
) -> int:
    """Run a step of block `index` with `stiff_tick`, or some of its ticks. Return FINE or DIVERGED.

    `model` is that of `coupling` with a third function, `locate(body, pose)`, which writes the pose and returns
    whether it can be trusted. `ticks` is (first, last, setpoints, out), and only a whole step takes its setpoints.
    """
    move, sweep, locate = model
    first, last, setpoints, out = ticks
    pose = scratch(sensor.true)
    if last - first == STEP_TICKS:
        begin(air, setpoints, index)
    for count in range(first, last):
        if not (stiff_tick((move, sweep), body, air, response, longest) and locate(body, pose)):
            return DIVERGED
        watch(sensor, pose, count, STEP_TICKS)
    return finish(air, sensor, out, index) if last == STEP_TICKS else FINE


@kernel
def measure_rest(start: int, stop: int, sensors: Any) -> int:
    """Take the first measurement of robots at rest."""
    for index in range(start, stop):
        sensor = block(sensors, index)
        for k in range(len(sensor.true)):
            sensor.measured[k] = measure(sensor, sensor.true[k])
    return FINE


@kernel
def report(start: int, stop: int, airs: Any, sensors: Any, out: Array) -> int:
    """Write the last reading again."""
    for index in range(start, stop):
        _report(block(airs, index), block(sensors, index), out, index)
    return FINE


@inlined
def _report(air: Record, sensor: Record, out: Array, index: int) -> None:
    """The columns are: time, pressures' age, pose's age; setpoints; pressures; pose; true pose."""
    chambers, pose_size = len(air.target), len(sensor.true)
    store(out, index, 0, sensor.steps * STEP)
    store(out, index, 1, 0.0 * sensor.delay)
    store(out, index, 2, sensor.delay)
    for i in range(chambers):
        store(out, index, 3 + i, air.target[i])
        store(out, index, 3 + chambers + i, air.measured[i])
    for k in range(pose_size):
        store(out, index, 3 + 2 * chambers + k, sensor.measured[k])
        store(out, index, 3 + 2 * chambers + pose_size + k, sensor.true[k])
