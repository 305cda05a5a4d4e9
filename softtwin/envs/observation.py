"""Where each part of an observation is, and the kernel that writes the part that all tasks share."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import Blocks, Lanes, Lanes1D, Record, block, clip, inlined, kernel, load, store, where
from softtwin.envs.actions import Actions

Observations = NDArray[np.float32]

BOUND = 10.0
"""Observations are clipped to ± this."""
RATE_TIME = 0.1
"""A velocity is observed as the scaled distance that it covers in this many seconds."""
PREVIEW_TIMES: Array = 0.06 * np.arange(6, dtype=np.float64)
"""The seconds from now at which a tracking task shows its reference, at any control rate."""


class RobotRecord(Record):
    """The fields that `observe_robot` needs: a robot's scales, and what it remembers between steps."""

    steps = dt = per_scale = per_pressure = Lanes()
    origin = pose = change = Lanes1D("axes")


@dataclass(frozen=True)
class ObservationLayout:
    """The slices that locate each part of an observation. Poses are divided by `scale`, and pressures span [−1, 1]."""

    pose_size: int
    chambers: int
    action_size: int
    scale: float
    """The usual size of the robot's motion, in rad or m."""
    dt: float
    """The seconds between two observations."""
    task_size: int
    """The number of values that the task adds."""

    @cached_property
    def pose(self) -> slice:
        """The measured pose."""
        return slice(0, self.pose_size)

    @cached_property
    def velocity(self) -> slice:
        """The pose's velocity over the last step, times RATE_TIME."""
        return after(self.pose, self.pose_size)

    @cached_property
    def pressures(self) -> slice:
        """The measured pressures."""
        return after(self.velocity, self.chambers)

    @cached_property
    def last_action(self) -> slice:
        """The last action, which is zero after a reset."""
        return after(self.pressures, self.action_size)

    @cached_property
    def task(self) -> slice:
        """The values that the task's `observe` returned."""
        return after(self.last_action, self.task_size)

    @cached_property
    def without_pose(self) -> slice:
        """The values that do not come from the pose sensor."""
        return slice(self.velocity.stop, self.size)

    @cached_property
    def size(self) -> int:
        """The length of an observation."""
        return int(self.task.stop)


@dataclass(frozen=True)
class TrackingLayout(ObservationLayout):
    """The layout of a tracking task, which shows its reference between the common part and its own values."""

    @cached_property
    def preview(self) -> slice:
        """The reference at each of PREVIEW_TIMES, one pose after another."""
        return after(self.last_action, len(PREVIEW_TIMES) * self.pose_size)

    @cached_property
    def reference(self) -> slice:
        """The reference now."""
        return after(self.last_action, self.pose_size)

    @cached_property
    def task(self) -> slice:
        """The values that the task's `observe` returned."""
        return after(self.preview, self.task_size)


def after(previous: slice, size: int) -> slice:
    """The `size` columns that follow `previous`."""
    return slice(previous.stop, previous.stop + size)


@kernel
def observe_robots(
    start: int,
    stop: int,
    robots: Blocks[RobotRecord],
    stepped: bool,
    measured: tuple[Array, Array, Actions],
    observations: Observations,
) -> int:
    """Write the common part of every robot's observation, from the poses, the pressures and the actions."""
    poses, pressures, actions = measured
    for index in range(start, stop):
        observe_robot(block(robots, index), stepped, poses, pressures, actions, observations, index)
    return 0


@kernel
def append(values: Array, observations: Observations) -> bool:
    """Write a task's own values as the last columns, clipped to BOUND. Return whether one was not finite."""
    first = observations.shape[1] - values.shape[1]
    for row in range(len(values)):
        for i in range(values.shape[1]):
            if not math.isfinite(values[row, i]):
                return True
            observations[row, first + i] = min(max(values[row, i], -BOUND), BOUND)
    return False


@inlined
def observe_robot(
    robot: RobotRecord,
    stepped: bool,
    poses: Array,
    pressures: Array,
    actions: Actions,
    observations: Observations,
    index: int,
) -> int:
    """Write the pose, its velocity, the pressures and the last action of block `index`. Return the next column.

    Without `stepped` no time has passed, and the episodes whose `steps` are zero begin at rest.
    """
    axes = len(robot.pose)
    if stepped:
        robot.steps += 1.0
    for axis in range(axes):
        pose = load(poses, index, axis)
        change = pose - robot.pose[axis] if stepped else where(robot.steps == 0.0, 0.0, robot.change[axis])
        robot.pose[axis], robot.change[axis] = pose, change
        show(observations, index, axis, (pose - robot.origin[axis]) * robot.per_scale)
        show(observations, index, axes + axis, change * robot.per_scale * (RATE_TIME / robot.dt))
    column = 2 * axes
    for i in range(pressures.shape[1]):
        show(observations, index, column + i, load(pressures, index, i) * robot.per_pressure - 1.0)
    column += pressures.shape[1]
    for i in range(actions.shape[1]):
        store(observations, index, column + i, clip(load(actions, index, i), -1.0, 1.0))
    return column + actions.shape[1]


@inlined
def show(observations: Observations, index: int, column: int, value: Lanes) -> None:
    """Write one column of block `index`, clipped to BOUND."""
    store(observations, index, column, clip(value, -BOUND, BOUND))
