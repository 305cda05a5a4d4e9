"""The layout of each robot's logs: its channels, their units, and their columns in a plain table."""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import numpy as np

from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.registry import Robot, find_robot, is_robot, robots


class Channel(NamedTuple):
    """One quantity in a log, with its SI unit and the names of its columns."""

    unit: str
    columns: tuple[str, ...]


SHARED = {
    "time": Channel("s", ("time",)),
    "episode": Channel("1", ("episode",)),
    "payload": Channel("kg", ("payload",)),
}
"""The channels that every robot has. Each holds one number per row."""

_MAX_CHAMBERS = 24
"""The largest number of chambers in a log, which is the limit of the serial protocol."""


class Layout:
    """The channels of one robot's logs. A subclass adds outputs beside the pose, or the pose from markers.

    Attributes:
        pressures, setpoints: the column names of the measured and the commanded pressures.
        fewest_chambers, fewest_axes: how many of the pressures, and of the pose's columns, a log must have.
        outputs: the channels that measure the motion, in rad or m. The first is "pose", as the rig reports it.
    """

    extra_outputs: ClassVar[dict[str, Channel]] = {}
    extra_inputs: ClassVar[dict[str, Channel]] = {}

    def __init__(self, robot: Robot) -> None:
        self.pressures = robot.chamber_names(_MAX_CHAMBERS)
        suffixes = [""] if len(self.pressures) == 1 else [f"_{name.removeprefix('p_')}" for name in self.pressures]
        self.setpoints = tuple(f"setpoint{suffix}" for suffix in suffixes)
        self._duties = {
            f"{valve}_duties": Channel("1", tuple(f"{valve}_duty{suffix}" for suffix in suffixes))
            for valve in ("fill", "vent")
        }
        self.fewest_chambers = len(robot.chambers) if robot.chambers else 1
        self.fewest_axes = robot.fewest_axes or len(robot.axes)
        self.outputs = {"pose": Channel(robot.unit, robot.axes), **self.extra_outputs}

    @property
    def channels(self) -> dict[str, Channel]:
        """All of the robot's channels, by name."""
        air = {"setpoints": Channel("Pa", self.setpoints), "pressures": Channel("Pa", self.pressures)}
        return SHARED | air | self._duties | self.extra_inputs | self.outputs

    @property
    def columns(self) -> list[str]:
        """The names of all the columns that a plain table may have."""
        return [name for channel in self.channels.values() for name in channel.columns]

    @property
    def output_columns(self) -> list[tuple[str, str]]:
        """The name and the unit of each column of a trial's outputs."""
        return [(name, channel.unit) for channel in self.outputs.values() for name in channel.columns]

    def required(self, channel: str) -> tuple[str, ...]:
        """The columns that a log must have if it has this channel. It may leave out further chambers and axes."""
        unit, columns = self.channels[channel]
        if unit == "Pa" or channel in self._duties:
            return columns[: self.fewest_chambers]
        return columns[: self.fewest_axes] if channel == "pose" else columns

    def outputs_in(self, unit: str) -> list[int]:
        """The indices, among the output columns, of the angles ("rad") or of the tip's position ("m")."""
        return [index for index, (_, column_unit) in enumerate(self.output_columns) if column_unit == unit]

    @property
    def held_outputs(self) -> list[int]:
        """The output columns that say from where a robot is released: its angles, or its position if it has none."""
        return self.outputs_in("rad") or self.outputs_in("m")

    def from_markers(self, position: Array, direction: Array | None) -> dict[str, Array]:
        """Compute the outputs from the tip's position (T, 3) and direction.

        With one tip marker, `direction` is None.
        """
        raise InvalidValueError(
            f"this robot's pose does not come from markers: map {', '.join(self.outputs['pose'].columns)}"
        )


def bend_angles(direction: Array) -> Array:
    """The x and y components of the shortest rotation vector that turns +z into each `direction` (..., 3).

    For a constant-curvature arc, they equal its two curvatures times its length.
    """
    x, y, z = np.moveaxis(direction, -1, 0)
    lateral = np.maximum(np.hypot(x, y), 1e-30)
    return np.stack([-y, x], axis=-1) * (np.arctan2(lateral, z) / lateral)[..., None]


def layout_of(robot: str, axes: int | None = None) -> Layout:
    """The layout of a robot's logs. Where its twins differ in the size of their pose, `axes` gives that size."""
    record = find_robot(robot)
    layout = record.logs(record)
    if axes is not None:
        layout.outputs["pose"] = Channel(record.unit, record.axis_names(axes))
    return layout


def layouts() -> dict[str, Layout]:
    """The layout of every robot's logs, in the order of registration."""
    return {name: layout_of(name) for name in robots()}


def channels_of(robot: str) -> dict[str, Channel]:
    """A robot's channels by name, or only the shared channels if the robot is not registered."""
    return layout_of(robot).channels if robot and is_robot(robot) else SHARED


def channel_units(robot: str) -> dict[str, str]:
    """The SI unit of each channel in `channels_of(robot)`."""
    return {name: channel.unit for name, channel in channels_of(robot).items()}


def column_units(channels: Iterable[Channel]) -> dict[str, str]:
    """The SI unit of each column of these channels."""
    return {name: channel.unit for channel in channels for name in channel.columns}
