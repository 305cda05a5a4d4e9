"""What each robot's logs hold: its channels, their units, and their columns in a plain table."""

from typing import ClassVar, NamedTuple

import numpy as np

from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.registry import Robot, find_robot, is_robot, robots


class Channel(NamedTuple):
    """One quantity of a log."""

    unit: str
    columns: tuple[str, ...]
    suffices: bool = True
    """Whether a twin can be fitted to this output alone."""


SHARED = {
    "time": Channel("s", ("time",)),
    "episode": Channel("1", ("episode",)),
    "payload": Channel("kg", ("payload",)),
}
"""The channels of every robot. Each holds one number a row."""

_MOST_CHAMBERS = 24
"""A log can name as many chambers as the serial protocol carries."""


class Layout:
    """The channels of one robot's logs. A subclass adds outputs beside the pose, or the pose from markers.

    Attributes:
        pressures, setpoints: the names of their columns.
        fewest_chambers: a log may leave out the chambers after this many.
        outputs: what is measured of the motion, in rad or in m: "pose", as the rig reports it, and any others.
    """

    extra_outputs: ClassVar[dict[str, Channel]] = {}

    def __init__(self, robot: Robot) -> None:
        self.pressures = robot.chamber_names(_MOST_CHAMBERS)
        suffixes = [""] if len(self.pressures) == 1 else [f"_{name.removeprefix('p_')}" for name in self.pressures]
        self.setpoints = tuple(f"setpoint{suffix}" for suffix in suffixes)
        self.fewest_chambers = len(robot.chambers) if robot.chambers else 1
        self.outputs = {"pose": Channel(robot.unit, robot.axes), **self.extra_outputs}

    @property
    def channels(self) -> dict[str, Channel]:
        """All of the robot's channels, by name."""
        air = {"setpoints": Channel("Pa", self.setpoints), "pressures": Channel("Pa", self.pressures)}
        return SHARED | air | self.outputs

    @property
    def columns(self) -> list[str]:
        """The names of all the columns that a plain table may have."""
        return [name for channel in self.channels.values() for name in channel.columns]

    @property
    def output_columns(self) -> list[tuple[str, str]]:
        """The name and the unit of each column of a trial's outputs."""
        return [(name, channel.unit) for channel in self.outputs.values() for name in channel.columns]

    def outputs_in(self, unit: str) -> list[int]:
        """The indices, among the output columns, of the angles ("rad") or of the tip's position ("m")."""
        return [index for index, (_, its) in enumerate(self.output_columns) if its == unit]

    def from_markers(self, position: Array, direction: Array | None) -> dict[str, Array]:
        """The outputs, from the tip's position (T, 3) and its direction, which one tip marker does not give."""
        raise InvalidValueError(
            f"this robot's pose does not come from markers: map {', '.join(self.outputs['pose'].columns)}"
        )


def bend_angles(direction: Array) -> Array:
    """The least rotation that takes +z to directions (..., 3), about x and y: an arc's curvatures times its length."""
    x, y, z = np.moveaxis(direction, -1, 0)
    across = np.maximum(np.hypot(x, y), 1e-30)
    return np.stack([-y, x], axis=-1) * (np.arctan2(across, z) / across)[..., None]


def layout_of(robot: str) -> Layout:
    """The layout of a robot's logs."""
    record = find_robot(robot)
    return record.logs(record)


def layouts() -> dict[str, Layout]:
    """The layout of every robot's logs, in the order of registration."""
    return {name: layout_of(name) for name in robots()}


def channels_of(robot: str) -> dict[str, Channel]:
    """A robot's channels, or the shared ones for a log that is of no known robot."""
    return layout_of(robot).channels if robot and is_robot(robot) else SHARED
