"""The compiled inputs and outputs of a twin's step: setpoints go in, and a delayed, noisy reading comes out."""

import math
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import any_lane, block, floor, inlined, kernel, load, minimum, store, where
from softtwin.compiled.lanes import Blocks, Lanes, Lanes1D, Lanes2D
from softtwin.physics.air.flow import AirRecord, command
from softtwin.physics.sensors import MAX_DELAY, SensorRecord, measure
from softtwin.rig import MAX_CONTROL_RATE

FINE, DIVERGED = range(2)

_DEPTH = math.ceil((MAX_DELAY + 0.1) * MAX_CONTROL_RATE) + 1
"""The steps of history that cover the longest delay, with the most that randomisation adds, at the highest rate."""


class PoseSensorRecord(SensorRecord):
    """The parameters and state of a pose sensor. `history[k]` is the pose that was sampled k control steps ago.

    `true` is the pose of the physics in the sensor's frame, and `correction` is what a learned residual adds to it.
    """

    delay = steps = Lanes()
    gain = offset = correction = true = sampled = measured = Lanes1D("axes")
    history = Lanes2D(_DEPTH, "axes")


def sensor_layout(pose_size: int) -> np.dtype:
    """Return the layout of a `PoseSensorRecord` for a pose with this many axes."""
    return PoseSensorRecord.layout(axes=pose_size)


@inlined
def apply_setpoints(air: AirRecord, setpoints: Array, index: int) -> None:
    """Give block `index` its setpoints."""
    for i in range(len(air.setpoint)):
        command(air, i, load(setpoints, index, i))


@inlined
def sample_pose(sensor: PoseSensorRecord, pose: Lanes1D, clock: Any, begin: int, end: int) -> None:
    """Take the body's `pose` after the ticks from `begin` up to `end` of a control step.

    The sensor samples once in each control step, at the instant that lies one delay before some later reading.
    """
    steps = sensor.delay * clock.rate
    share = (clock.ticks * (1.0 - (steps - floor(steps))) - begin) * (1 / (end - begin))
    for k in range(len(sensor.true)):
        seen = sensor.gain[k] * pose[k] + sensor.offset[k]
        between = sensor.true[k] + minimum(share, 1.0) * (seen - sensor.true[k])
        sensor.sampled[k] = where(share > 0.0, between, sensor.sampled[k])
        sensor.true[k] = seen


@inlined
def deliver_reading(air: AirRecord, sensor: PoseSensorRecord, rate: float, out: Array, index: int) -> int:
    """End a control step: measure the pose that is due, and write the reading. Return FINE or DIVERGED."""
    sensor.steps += 1.0
    due, oldest = floor(sensor.delay * rate), 0
    while any_lane(due > oldest):
        oldest += 1
    total = 0.0 * due
    for k in range(len(sensor.true)):
        delivered = sensor.sampled[k]
        for age in range(oldest, 0, -1):
            sensor.history[age, k] = sensor.history[age - 1, k]
            delivered = where(due == age, sensor.history[age, k], delivered)
        sensor.history[0, k] = sensor.sampled[k]
        sensor.measured[k] = measure(sensor, delivered)
        total += sensor.true[k]
    for i in range(len(air.pressure)):
        total += air.pressure[i]
    write_reading(air, sensor, rate, out, index)
    return DIVERGED if any_lane(~(abs(total) < np.inf)) else FINE


@kernel
def measure_rest(start: int, stop: int, sensors: Blocks[PoseSensorRecord]) -> int:
    """Fill the history of robots at rest, and take their first measurement."""
    for index in range(start, stop):
        sensor = block(sensors, index)
        for k in range(len(sensor.true)):
            sensor.measured[k] = measure(sensor, sensor.true[k] + sensor.correction[k])
            for age in range(_DEPTH):
                sensor.history[age, k] = sensor.true[k] + sensor.correction[k]
    return FINE


@kernel
def report(
    start: int, stop: int, airs: Blocks[AirRecord], sensors: Blocks[PoseSensorRecord], rate: float, out: Array
) -> int:
    """Write the last reading again."""
    for index in range(start, stop):
        write_reading(block(airs, index), block(sensors, index), rate, out, index)
    return FINE


@inlined
def write_reading(air: AirRecord, sensor: PoseSensorRecord, rate: float, out: Array, index: int) -> None:
    """Write the columns: time, the pressures' age, the pose's age, setpoints, pressures, pose and true pose."""
    chambers, pose_size = len(air.target), len(sensor.true)
    store(out, index, 0, sensor.steps * (1 / rate))
    store(out, index, 1, 0.0 * sensor.delay)
    store(out, index, 2, sensor.delay)
    for i in range(chambers):
        store(out, index, 3 + i, air.target[i])
        store(out, index, 3 + chambers + i, air.measured[i])
    for k in range(pose_size):
        store(out, index, 3 + 2 * chambers + k, sensor.measured[k])
        store(out, index, 3 + 2 * chambers + pose_size + k, sensor.true[k] + sensor.correction[k])
