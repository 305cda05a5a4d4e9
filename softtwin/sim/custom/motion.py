"""The motion of a user's robot, by the classical Runge-Kutta method.

The stepper's steps already resolve the robot about its equilibria. Where it is stiffer than there, as at an end stop,
an embedded estimate of the error halves the step, for each robot on its own.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import WIDTH, block, expanded, inlined, load, scratch, store, subroutine
from softtwin.compiled.lanes import Lanes, Lanes1D, Real, Record
from softtwin.compiled.maths import any_lane, maximum, minimum, where
from softtwin.physics.air.coupling import Bounds, Response
from softtwin.sim.custom.functions import ACCELERATION, POSE, VOLUMES, Functions
from softtwin.sim.stepper import Model, always_resolved

_TOLERANCE = 1e-4
"""The error that a step may make in a coordinate, as a share of its travel and its value."""
_SMALLEST_SHARE = 2.0**-14
"""The shortest part into which one of the stepper's steps is divided."""
_INSTANT = 1e-7
_NODES, _WEIGHTS = (0.0, 0.5, 0.5, 1.0), (1 / 6, 1 / 3, 1 / 3, 1 / 6)


class CustomRecord(Record):
    """The loads and the state of a user's robot."""

    payload = Lanes()
    force = Lanes1D("components")
    position = velocity = Lanes1D("coordinates")


CustomBody = tuple[CustomRecord, Array, Callable[..., None], tuple[int, ...], Array, Bounds]


def body_layout(functions: Functions, parameters: Mapping[str, Array]) -> np.dtype:
    """The fields of a user's robot: these parameters first, and then its loads and state."""
    shapes = {name: np.shape(value) for name, value in parameters.items()}
    return CustomRecord.layout(shapes, components=functions.force_size, coordinates=len(functions.start))


@expanded
def _body(table: Array, robots: Any, index: int) -> CustomBody:
    """A block of robots with all that evaluates them. `robots` is (blocks, pointer, edges, travel, response)."""
    return (
        block(robots[0], index),
        table[index * WIDTH : (index + 1) * WIDTH],
        robots[1],
        robots[2],
        robots[3],
        robots[4],
    )


@inlined
def _put(table: Array, first: int, values: Lanes1D) -> None:
    for k in range(len(values)):
        store(table, 0, first + k, values[k])


@subroutine
def _evaluate(body: CustomBody, which: int, position: Lanes1D, out: Lanes1D) -> None:
    """Call one of the user's functions at `position`, with the other arguments as they stand in the table."""
    _, table, pointer, edges, _, _ = body
    _put(table, edges[0], position)
    pointer(which, table.ctypes.data, len(table))
    for k in range(len(out)):
        out[k] = load(table, 0, edges[5] + k)


@subroutine
def _move(body: CustomBody, pressures: Lanes1D, duration: Real) -> bool:
    """Advance the robots by `duration`. One that cannot be followed gets a position of NaN."""
    robot, table, _, edges, travel, _ = body
    _put(table, edges[2], pressures)
    store(table, 0, edges[3], robot.payload)
    _put(table, edges[4], robot.force)
    position, velocity, acceleration = scratch(robot.position), scratch(robot.position), scratch(robot.position)
    end, last = scratch(robot.position, 2), scratch(robot.position, 2)
    remaining = where(abs(robot.position[0]) < np.inf, 0.0 * robot.payload + duration, 0.0)
    step = remaining
    while any_lane(remaining > 0.0):
        for k in range(len(position)):
            position[k] = end[0, k] = robot.position[k]
            velocity[k] = end[1, k] = robot.velocity[k]
        for stage in range(5):  # The fifth evaluation, at the end of the step, gives the estimate of the error.
            _put(table, edges[1], velocity)
            _evaluate(body, ACCELERATION, position, acceleration)
            for k in range(len(position) if stage < 4 else 0):
                last[0, k], last[1, k] = velocity[k], acceleration[k]
                end[0, k] += _WEIGHTS[stage] * step * velocity[k]
                end[1, k] += _WEIGHTS[stage] * step * acceleration[k]
                if stage < 3:
                    position[k] = robot.position[k] + _NODES[stage + 1] * step * velocity[k]
                    velocity[k] = robot.velocity[k] + _NODES[stage + 1] * step * acceleration[k]
                else:
                    position[k], velocity[k] = end[0, k], end[1, k]
        error = 0.0 * step
        for k in range(len(position)):
            change = abs(velocity[k] - last[0, k]) + 5.0 * duration * abs(acceleration[k] - last[1, k])
            error += step * change / (6.0 * _TOLERANCE * (travel[k] + abs(robot.position[k])))
        taken = (error <= 1.0) & (remaining > 0.0)
        failed = ~taken & (remaining > 0.0) & (step < _SMALLEST_SHARE * duration)
        for k in range(len(position)):
            robot.position[k] = where(failed, np.nan, where(taken, position[k], robot.position[k]))
            robot.velocity[k] = where(taken, velocity[k], robot.velocity[k])
        remaining = where(failed, 0.0, where(taken, maximum(remaining - step, 0.0), remaining))
        step = minimum(step * where(taken, where(error < 0.05, 2.0, 1.0), 0.5), remaining)
    return not any_lane(~(abs(robot.position[0]) < np.inf))


@inlined
def _observe(body: CustomBody, volumes: Lanes1D, pose: Lanes1D) -> None:
    _evaluate(body, VOLUMES, body[0].position, volumes)
    _evaluate(body, POSE, body[0].position, pose)


@inlined
def _sweep(body: CustomBody, volumes: Lanes1D, rates: Lanes1D) -> None:
    robot, later = body[0], scratch(body[0].position)
    for k in range(len(later)):
        later[k] = robot.position[k] + _INSTANT * robot.velocity[k]
    _evaluate(body, VOLUMES, robot.position, volumes)
    _evaluate(body, VOLUMES, later, rates)
    for i in range(len(rates)):
        rates[i] = (rates[i] - volumes[i]) * (1 / _INSTANT)


@inlined
def _response(body: CustomBody, pressure: Lanes) -> Response:
    zero, bounds = 0.0 * pressure, body[5]
    return zero + bounds[0], zero + bounds[1], zero + bounds[2]


MODEL = Model(_body, _move, _observe, always_resolved, _sweep, _response)
