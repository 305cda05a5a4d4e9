"""What every task does with a batch of robots: seeds, episodes, actions and sensing.

The single, vector and SB3 envs are faces of such a body.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled.random import Keys, Seed, draw, mix, seeds_for
from softtwin.envs.observation import BOUND, RobotLayout
from softtwin.envs.rigs import CheckedRig, RigChoice, open_rig
from softtwin.envs.sensing import Estimator, Sensing
from softtwin.envs.settings import Task, find_task
from softtwin.errors import InvalidValueError, RigError
from softtwin.rig import STEP, Reading, Rig, SimulatedRig
from softtwin.sim import Twin, TwinRig

Observations = NDArray[np.float32]
Info = dict[str, Any]
Channels = dict[str, NDArray[Any]]


def row(batch: Any, index: int) -> Any:
    """One robot's part of an array, or of a dict of arrays."""
    if type(batch) is not dict:
        return batch[index]
    part = batch.copy()
    for name in part:  # Quicker than a comprehension.
        part[name] = batch[name][index]
    return part


@dataclass(frozen=True)
class ActionMap:
    """A function from actions to pressure setpoints. It holds no rig, so a controller that keeps it can be copied."""

    task: Task
    chambers: int
    pressures: tuple[float, float, float]
    """The least setpoint, the most that a stiffness action adds to it, and the greatest setpoint, in Pa."""

    def __call__(self, actions: NDArray[np.float32]) -> Array:
        """Return the pressures that any number of rows of actions ask for."""
        setpoints = np.empty((len(actions), self.chambers))
        if self.task.allocate(actions, *self.pressures, setpoints):
            checks.finite("action", actions)
        return setpoints


class Body(ABC):
    """`size` robots at one task. It never resets by itself. Without a `rig` it takes the task's own.

    Attributes:
        rig: the rig that it drives.
        reading: the rig's last reading.
        idle: the action that pushes least.
        setpoints: the function from rows of actions to the pressures that they ask for.
    """

    layout: RobotLayout
    units: ClassVar[dict[str, str]]
    """Of the channels that `recorded` gives."""

    def __init__(
        self,
        task: str,
        size: int = 1,
        rig: RigChoice | None = None,
        estimator: Estimator | None = None,
        **settings: Any,
    ) -> None:
        self.task = find_task(task)
        self.settings = self.task.settings.replace(**settings)
        self.size = size
        self.rig = self._open(self.task.rig if rig is None else rig, estimator is not None or self.settings.pixels)
        try:
            self._fit_to_rig(estimator)
        except BaseException:
            if self.rig is not rig:  # It may hold a serial port.
                self.rig.close()
            raise
        self.episode_steps = round(self.settings.episode_seconds / STEP)
        self._action_shape, self._observation_shape = ((size, self.layout.action_size), (size, self.layout.size))

        self._seeds = seeds_for(None, size)
        self._episodes = np.zeros(size, np.uint64)
        self._actions = np.zeros(self._action_shape, np.float32)
        self._clock, self._deadlines, self._next_deadline = 0, np.zeros(size, np.int64), 0
        self._ready = False
        self.reading: Reading

    def reset(self, seed: Seed | None = None, mask: Mask | None = None) -> tuple[Observations, Info]:
        """Start a new episode for the robots in `mask`, or all. Without a seed it is the next of the last."""
        chosen = checks.mask(mask, self.size)
        if not (self._ready or chosen.all()):
            raise RigError("the first reset must be of all environments")
        if seed is not None:
            self._seeds = np.where(chosen, seeds_for(seed, self.size), self._seeds)
            self._episodes[chosen] = 0
        seeds = mix(mix(self._seeds) + self._episodes)
        if isinstance(self.rig, SimulatedRig):
            self.rig.set_load(payload=self._payloads(seeds), tip_force=0.0, mask=chosen)
        reading = self._begin(seeds, chosen)
        if self._sensing:
            self._sensing.forget(chosen)
            reading = self._sensing(reading)

        self._episodes[chosen] += 1
        self._actions = np.where(chosen[:, None], np.float32(0), self._actions)
        self._deadlines[chosen] = self._clock + self.episode_steps
        self._next_deadline = int(self._deadlines.min())
        self._ready, self.reading = True, reading
        observations, _, info = self._observe(reading, stepped=False)
        return observations, info

    def step(self, actions: ArrayLike) -> tuple[Observations, Array, Info]:
        """Apply `actions` of shape (size, action size). Return the observations, rewards and info."""
        if not self._ready:
            raise RigError("call reset before step")
        actions = checks.numbers("action", actions, np.float32, copy=True)
        if actions.shape != self._action_shape:
            raise InvalidValueError(f"actions must have shape {self._action_shape}, got shape {actions.shape}")
        reading = self._driven.step(self.setpoints(actions))
        self._actions = actions
        self._clock += 1
        self.reading = reading = self._sensing(reading) if self._sensing else reading
        return self._observe(reading, stepped=True)

    @property
    def any_ended(self) -> bool:
        """Whether any episode has reached its time limit. Much quicker than `ended().any()`."""
        return self._clock >= self._next_deadline

    def ended(self) -> Mask:
        """The episodes that have reached their time limit."""
        return self._deadlines <= self._clock

    def close(self) -> None:
        """Close the rig."""
        self._ready = False
        self.rig.close()

    def shown(self, observations: Observations) -> Any:
        """The last observations as a member of `observation_space`."""
        if not self.settings.pixels:
            return observations
        return {"pixels": np.array(self.reading.images), "state": observations[:, self.layout.without_pose]}

    @property
    def estimated(self) -> bool:
        """Whether the rig has no ground truth, so that scores come from what is measured."""
        return self.reading.true_pose is None

    @property
    def least_steps(self) -> int:
        """The shortest run that has a score."""
        return 1

    @abstractmethod
    def recorded(self) -> Channels:
        """What a recording holds of this step, beside the reading."""

    @abstractmethod
    def samples(self, channels: Channels) -> Array:
        """The numbers that a recorded stretch adds to the score of a run."""

    @abstractmethod
    def scores(self, mean: float, count: int) -> dict[str, float]:
        """The results of a run, from the mean and the count of its samples."""

    def _open(self, rig: RigChoice, cameras: bool) -> Rig:
        return open_rig(rig, self.task.robot, self.size, self.settings.randomization, cameras)

    @abstractmethod
    def _prepare(self, action_size: int) -> None:
        """Set `layout`, and make the task's own state."""

    @abstractmethod
    def _begin(self, seeds: Keys, chosen: Mask) -> Reading:
        """Draw the episodes of the `chosen` robots, and reset them on the rig."""

    @abstractmethod
    def _observe(self, reading: Reading, stepped: bool) -> tuple[Observations, Array, Info]:
        """The observations, rewards and info. Without `stepped`, running episodes stay where they are."""

    def _fit_to_rig(self, estimator: Estimator | None) -> None:
        self._sensing = None if estimator is None else Sensing(estimator, self.rig.spec)
        self._driven: Rig = self.rig if isinstance(self.rig, TwinRig) else CheckedRig(self.rig)
        spec, axes = self.rig.spec, len(self.task.axes)
        chambers = len(self.task.chamber_names(spec.chambers))
        if (spec.pose_size, spec.chambers) != (axes, chambers):
            raise InvalidValueError(
                f"{self.task.id} needs {chambers} chambers and a pose of size {axes}; "
                f"the rig has {spec.chambers} and {spec.pose_size}"
            )
        if estimator is None and not spec.senses_pose:
            raise InvalidValueError("this rig has no pose sensor: give an estimator")
        floor = spec.twin.pneumatics.min_pressure if isinstance(spec.twin, Twin) and spec.origin == "simulated" else 0.0
        lower = floor + self.settings.lower_pressure
        limit = self.settings.pressure_limit(checks.positive("max_pressure", spec.max_pressure))
        if lower >= limit:
            raise InvalidValueError(f"lower_pressure ({lower:g} Pa) must be below max_pressure ({limit:g} Pa)")
        self.setpoints = ActionMap(self.task, chambers, (lower, (limit - lower) / 3, limit))
        self.pressure_scale, self.idle = max(limit, -floor), self.task.idle(lower, limit)

        self._prepare(axes + self.settings.extra_actions if self.task.chambers else chambers)
        self.action_space = spaces.Box(-1.0, 1.0, (self.layout.action_size,), np.float32)
        self.observation_space = self._observation_space()

    def _observation_space(self) -> spaces.Space[Any]:
        if not self.settings.pixels:
            return spaces.Box(-BOUND, BOUND, (self.layout.size,), np.float32)
        images = self._driven.reset(0).images
        if images is None:
            raise InvalidValueError("pixels=True needs images, and this rig has no cameras")
        kept = self.layout.without_pose
        state = spaces.Box(-BOUND, BOUND, (kept.stop - kept.start,), np.float32)
        return spaces.Dict(pixels=spaces.Box(0, 255, images.shape[1:], np.uint8), state=state)

    def _payloads(self, seeds: Keys) -> Array:
        payloads = draw(seeds, "payload", *self.settings.payload_range)
        if spreads := self.settings.randomization:
            given = spreads.extra_payload
            extra = self.task.extra_payload(self.rig.spec.twin) if given is None else given
            payloads += draw(seeds, "extra payload", 0.0, extra)
        return payloads
