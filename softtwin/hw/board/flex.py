"""Flex sensors on the board's spare analog inputs, as a pose sensor: angle = gain × (voltage − zero)."""

import numpy as np
from numpy.typing import ArrayLike

from softtwin.checks import Array
from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.board.models import check_flex_count
from softtwin.hw.config import Setup
from softtwin.registry import Robot

_RAIL = 0.02
"""A signal within this share of either end of the converter's range is a cut or a shorted wire."""


def check_robot(robot: Robot) -> None:
    """Refuse a robot whose pose flex sensors cannot measure."""
    if robot.unit != "rad":
        raise InvalidValueError("a flex sensor measures an angle, and this robot's pose is a position")


def check_inputs(setup: Setup) -> None:
    """Refuse a rig that does not have one flex sensor for each angle of its robot's pose."""
    board = setup.hardware.board
    check_robot(setup.robot)
    check_flex_count(setup.pose_size)
    if board.model != "virtual" and len(board.pins.analog) != setup.pose_size:
        raise InvalidValueError(
            f"flex sensors need an Arduino, with {setup.pose_size} of its pins in board.pins.analog: one for each angle"
        )


def check_scale(setup: Setup) -> None:
    """Refuse a rig whose flex sensors' zeros and gains have not been measured."""
    check_inputs(setup)
    pose = setup.hardware.pose
    if not len(pose.zero) == len(pose.gain) == setup.pose_size or not all(pose.gain):
        raise InvalidValueError(
            f"pose.zero and pose.gain must each have {setup.pose_size} entries, and no gain may be 0: "
            "`softtwin rig zero` measures them"
        )


def voltages(setup: Setup, signals: ArrayLike) -> Array:
    """Convert the inputs' shares of the converter's range to volts, or raise `RigError` for a broken wire."""
    shares, full = np.asarray(signals), setup.hardware.board.full_scale
    if len(broken := np.flatnonzero(abs(shares - 0.5) > 0.5 - _RAIL)):
        raise RigError(
            f"the flex sensor of {setup.robot.axes[broken[0]]} reads {full * shares[broken[0]]:.2f} V, so the rig "
            "vented: its wire is cut or shorted"
        )
    return full * shares


def angles(setup: Setup, volts: Array) -> Array:
    """Convert the sensors' voltages to the pose in rad."""
    return np.multiply(setup.hardware.pose.gain, volts - setup.hardware.pose.zero)
