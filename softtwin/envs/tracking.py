"""The body of the tracking tasks."""

import math
from typing import ClassVar

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.compiled import Batch, run_blocks
from softtwin.compiled.batch import pieces
from softtwin.compiled.random import Keys
from softtwin.envs.observation import ObservationLayout, observe, task_layout
from softtwin.envs.references import KINDS, draw_references
from softtwin.envs.rigs import RigChoice
from softtwin.envs.settings import TASKS, TrackSettings
from softtwin.envs.task import Body, Channels, Info, Observations
from softtwin.errors import InvalidValueError
from softtwin.rig import Reading, Rig


def squared_errors(channels: Channels) -> Array:
    """The squared tracking error in rad², as the mean over the axes. It uses ground truth where there is any."""
    return ((channels.get("true_pose", channels["pose"]) - channels["reference"]) ** 2).mean(axis=-1)


class Tracking(Body):
    """`size` robots that each follow a reference.

    Attributes:
        reference: what each robot should be at now, of shape (size, axes).
    """

    layout: ObservationLayout
    settings: TrackSettings
    reference: Array
    units: ClassVar[dict[str, str]] = {"reference": "rad"}

    def recorded(self) -> Channels:
        """The reference."""
        return {"reference": self.reference}

    def samples(self, channels: Channels) -> Array:
        """The squared errors."""
        return squared_errors(channels)

    def scores(self, mean: float, count: int) -> dict[str, float]:
        """`rmse_deg` is the root of the mean, over samples and axes, of the squared tracking error."""
        return {"rmse_deg": math.degrees(math.sqrt(mean))}

    def _open(self, rig: RigChoice, cameras: bool) -> Rig:
        if self.task.id not in TASKS:
            raise InvalidValueError(f"{self.task.id} has no reference to track. These do: {', '.join(TASKS)}")
        return super()._open(rig, cameras)

    def _prepare(self, action_size: int) -> None:
        spec = self.rig.spec
        self.layout = ObservationLayout(spec.pose_size, spec.chambers, action_size, self.task.high)
        self._tasks = Batch(task_layout(spec.pose_size), self.size)

    def _begin(self, seeds: Keys, chosen: Mask) -> Reading:
        reading, task = self._driven.reset(seeds, chosen), self.task
        # Kinds take turns along the batch and over episodes, so their shares are equal, not just likely to be.
        kinds = (self._seeds % len(KINDS) + self._episodes) % len(KINDS)
        if self.settings.reference:
            kinds[:] = KINDS.index(self.settings.reference)
        for robots in pieces(chosen):
            episodes = Batch(self._tasks.blocks.dtype, len(robots))
            episodes.write(**draw_references(seeds[robots], kinds[robots], len(task.axes), task.low, task.high))
            episodes.write(per_angle=1 / task.high, per_pressure=2 / self.pressure_scale)
            self._tasks.insert(robots, episodes)
        return reading

    def _observe(self, reading: Reading, stepped: bool) -> tuple[Observations, Array, Info]:
        observations = np.empty(self._observation_shape, np.float32)
        scores = np.empty((self.size, 1 + self.layout.pose_size))
        measured = (reading.pose, reading.pressures, reading.pose if reading.true_pose is None else reading.true_pose)
        run_blocks(observe, self.size, 3e-8, self._tasks.blocks, stepped, measured, self._actions, observations, scores)
        self.reference = scores[:, 1:]
        info = {"pose": reading.pose, "reference": self.reference}
        if reading.true_pose is not None:
            info["true_pose"] = reading.true_pose
        return observations, scores[:, 0], info
