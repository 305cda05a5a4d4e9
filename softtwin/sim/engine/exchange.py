"""The kernel that runs between two steps of an outside engine: it takes the joints, and gives the torques on them.

The engines integrate by semi-implicit Euler. That is the leapfrog method if their angles are read as half a step
ahead of their rates, and so they are here. Only their gyroscopic terms then need a correction for second order.
"""

import functools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import Blocks, Lanes, Lanes1D, block, inlined, load, scratch, store
from softtwin.physics.air.coupling import Body, Response, least_volume
from softtwin.physics.air.flow import AirRecord
from softtwin.sim.readout import DIVERGED, FINE, PoseSensorRecord, apply_setpoints, deliver_reading
from softtwin.sim.stepper import Clock, after_engine_step, before_engine_step, kernel_for

Joints = tuple[Array, NDArray[np.intp], int]
"""An engine's table with a row for each robot, the columns of each joint's position, rate and torque, and a block."""


class Exchange(NamedTuple, Generic[Body]):
    """The compiled functions that couple one kind of mechanics to an engine. The first four are as in `Model`."""

    body: Callable[[Any, Any, int], Body]
    observe: Callable[[Body, Lanes1D, Lanes1D], None]
    """It writes the volumes at the middle of the last step, and the pose at its end."""
    sweep: Callable[[Body, Lanes1D, Lanes1D], None]
    response: Callable[[Body, Lanes], Response]
    take: Callable[[Body, Joints, float], bool]
    """`take(body, joints, step)` reads the joints after a step, and returns whether they still make sense."""
    give: Callable[[Body, Lanes1D, Joints, float], None]
    """`give(body, pressures, joints, step)` writes the torques for the next step, and advances the material."""


@inlined
def read_joint(joints: Joints, joint: int) -> tuple[Lanes, Lanes]:
    """Return a joint's rate, and its position half a step later, in that order."""
    table, columns, index = joints
    return load(table, index, columns[joint, 1]), load(table, index, columns[joint, 0])


@inlined
def set_joint(joints: Joints, joint: int, rate: Lanes, position: Lanes) -> None:
    """Set what `read_joint` returns, in an engine whose table is its own state."""
    table, columns, index = joints
    store(table, index, columns[joint, 1], rate)
    store(table, index, columns[joint, 0], position)


@inlined
def drive_joint(joints: Joints, joint: int, torque: Lanes) -> None:
    """Set the torque on a joint for the next step."""
    table, columns, index = joints
    store(table, index, columns[joint, 2], torque)


@functools.cache
def compile_exchange(exchange: Exchange, stiff: bool) -> Callable[..., int]:
    """Build the kernel that runs `after` an engine's step `count` − 1 and `before` its step `count`.

    It returns FINE or DIVERGED. The control step's last call writes the reading to `out`.
    """
    body_of, observe, sweep, response, take, give = exchange

    def between_steps(
        bodies: Any,
        airs: Blocks[AirRecord],
        sensors: Blocks[PoseSensorRecord],
        timing: tuple[Any, ...],
        table: Array,
        columns: NDArray[np.intp],
        setpoints: Array,
        out: Array,
        count: int,
        after: bool,
        before: bool,
    ) -> int:
        clock = Clock(*timing)
        steps = clock.intervals * clock.substeps
        status, step = FINE, 1 / (clock.rate * steps)
        volumes, rates = scratch(block(airs, 0).swept), scratch(block(airs, 0).swept)
        pose = scratch(block(sensors, 0).true)
        for index in range(len(airs)):
            body, air, sensor = body_of(None, bodies, index), block(airs, index), block(sensors, index)
            if after:
                if not take(body, (table, columns, index), step):
                    return DIVERGED
                observe(body, volumes, pose)
            if stiff:
                least = least_volume(air, response(body, air.max_pressure), step)
                sweep(body, volumes, rates)
            else:
                least = None
            if after:
                after_engine_step(air, sensor, clock, count - 1, volumes, pose, least)
            if count == 0:
                apply_setpoints(air, setpoints, index)
            if before:
                before_engine_step(air, clock, count, rates, least)
                give(body, air.mean, (table, columns, index), step)
            if count == steps:
                status |= deliver_reading(air, sensor, clock.rate, out, index)
        return status

    return kernel_for(between_steps, take)
