"""Finding the zero and the gain of each flex sensor, from its voltage at two known angles."""

import dataclasses
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from softtwin import checks
from softtwin.checks import Array
from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.board import flex
from softtwin.hw.board.driver import SerialBoard
from softtwin.hw.config import Setup
from softtwin.hw.drivers import POLL_INTERVAL, Clock

_SAMPLES = 50
_MIN_SWING = 0.02
"""The share of the converter's range by which the two voltages must differ: 20 of its steps."""
_MAX_WOBBLE = 0.05
"""The share of that difference by which a voltage may vary, as a standard deviation, while the robot is held."""


class FlexScale(NamedTuple):
    """The values for `pose.zero`, in V, and `pose.gain`, in rad/V."""

    zero: Array
    gain: Array


def measure_flex(
    setup: Setup,
    angles: tuple[float, float],
    hold_at: Callable[[str, float], object],
    port: Any = None,
    clock: Clock | None = None,
) -> FlexScale:
    """Measure each sensor at two angles in the body's frame, in rad. The rig stays vented.

    Args:
        hold_at: is given the name of an axis and an angle, and returns once somebody holds the robot there.
    """
    flex.check_inputs(setup)
    if setup.hardware.board.driver != "serial":
        raise InvalidValueError(
            "this measures the flex sensors on softtwin's own board, and the rig has another driver"
        )
    if not np.diff(checks.table("angles", [angles], 1, 2)).all():
        raise InvalidValueError("the two angles must differ")
    unscaled = dataclasses.replace(setup, hardware=setup.hardware.replace(pose={"driver": "none"}))
    clock, means = clock or Clock(), []
    with closing(SerialBoard(unscaled, port, clock)) as board:
        for index, axis in enumerate(setup.robot.axis_names(setup.pose_size)):
            held = []
            for angle in angles:
                hold_at(axis, angle)
                held.append(_voltages(board, clock)[:, index])
            means.append(_checked_means(np.array(held), axis, setup.hardware.board.full_scale))
    volts = np.transpose(means)
    # A calibrated twin expects the readings in its own sensor's frame, so it stays valid for a sensor that is replaced.
    readings = setup.twin.pose_sensor.to_sensor(np.outer(angles, np.ones(setup.pose_size)))
    gain = (readings[1] - readings[0]) / (volts[1] - volts[0])
    return FlexScale(volts[0] - readings[0] / gain, gain)


def _voltages(board: SerialBoard, clock: Clock) -> Array:
    board.prepare()  # This discards what was reported while the robot was being moved.
    samples = []
    for _ in range(_SAMPLES):
        clock.wait_until(clock.now() + POLL_INTERVAL)
        board.read()
        if (sample := board.read_voltages()) is None or clock.now() - sample.time > _SAMPLES * POLL_INTERVAL / 2:
            raise RigError(board.trouble)
        samples.append(sample.value)
    return np.array(samples)


def _checked_means(held: Array, axis: str, full_scale: float) -> Array:
    means = held.mean(axis=1)
    if (swing := abs(means[1] - means[0])) < _MIN_SWING * full_scale:
        raise RigError(
            f"the flex sensor of {axis} changed by only {swing:.3f} V: choose angles further apart, and check its pin "
            "and that it bends the way in which its resistance rises"
        )
    if held.std(axis=1).max() > _MAX_WOBBLE * swing:
        raise RigError(f"the flex sensor of {axis} was not steady: hold the robot still, and check for a loose wire")
    return means
