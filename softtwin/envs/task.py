"""`TaskEnv`, the base class of every task. The single, vector and SB3 envs are thin adapters around one."""

import functools
import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled import Batch
from softtwin.compiled.pipeline import Stage
from softtwin.compiled.random import Keys, draw
from softtwin.envs.actions import Actions
from softtwin.envs.batch import Channels, Info, RobotBatch
from softtwin.envs.envelope import Envelope
from softtwin.envs.observation import ObservationLayout, Observations, RobotRecord, append, observe_robots
from softtwin.envs.reach import Probe, lightened, measured_buckling_load
from softtwin.envs.rigs import RigChoice
from softtwin.envs.sensing import Estimator
from softtwin.envs.settings import TaskSettings
from softtwin.errors import InvalidValueError, SolverError
from softtwin.registry import Robot, find_task
from softtwin.rig import Reading

if TYPE_CHECKING:
    from softtwin.envs.drawing import Sketch

_MEASURED = ("setpoints", "pressures", "pressures_age", "pose", "pose_age", "true_pose")
"""The fields of a reading that a recording holds."""
_TAKEN = {*_MEASURED, "time", "episode", "payload", "missed_steps", "step", "running", "return"}
_TAKEN |= {"observation", "action", "reward", "next_observation", "terminated", "truncated"}
"""The names of the channels that every task records."""


class Draw(Protocol):
    """Draws uniform numbers for new episodes. Each robot's numbers depend only on its episode's seed and on `name`."""

    def __call__(self, name: str, low: Any = 0.0, high: Any = 1.0, count: int | None = None, /) -> Array:
        """Numbers from `low` to `high`, of shape (size,), or (size, count) if `count` is given."""


class Score(NamedTuple):
    """The number by which `run`, `compare` and `sweep` judge a controller."""

    key: str
    title: str
    shown: Callable[[Any], Any] = np.asarray
    """Turns the mean of the task's `samples` into the unit that the title names."""
    maximize: bool = False


class TaskEnv(RobotBatch):
    """The base class of tasks, which run a batch of `size` robots. Register yours with `softtwin.register_task`.

    A subclass writes `reward`, and where it needs them `start`, `observe`, `update` and `terminate`, in NumPy. Every
    array has `size` rows. The observation is the pose, its velocity, the pressures and the last action, followed by
    what `observe` returns. Each episode starts vented and at rest, and is truncated after `episode_seconds`.

    Attributes:
        episode: the arrays that `start` returned, by name.
        declared: the envelope that the task's class and the robot's record give, before it is fitted to the twin.
        warnings: what the task has reported, such as a goal out of reach. `RobotBatch` lists the other attributes.
    """

    observation_size = 0
    """The number of values that `observe` returns for each robot."""
    units: ClassVar[Mapping[str, str]] = {}
    """The SI unit of each array that `recorded` returns, for those that have one."""
    controllers: ClassVar[Mapping[str, str]] = {"idle": "softtwin.agents:Idle"}
    """The controllers that commands can name, each as "package.module:Class". The first is the default."""
    recipe: ClassVar[Mapping[str, Any]] = {}
    """The fields of `softtwin.agents.policy_learning.Recipe` that differ from its defaults for this task.

    Those for BPTT are under the key "bptt". Without that key, the task trains with PPO by default.
    """
    layout_class: ClassVar[type[ObservationLayout]] = ObservationLayout
    probe_class: ClassVar[type[Probe]] = Probe
    fixed_on_default: ClassVar[bool] = False
    """Whether the robot's default twin keeps the declared envelope, because published results rest on it."""

    def __init_subclass__(cls) -> None:
        if not isinstance(cls.settings, TaskSettings):
            raise InvalidValueError(f"{cls.__name__}.settings must be like TaskSettings(episode_seconds=2.0)")
        if hasattr(cls, "terminated"):
            raise InvalidValueError(f"{cls.__name__}.terminated would never be called: name the method terminate")

    def setup(self) -> None:
        """Prepare the task, once the rig is open. It may change `observation_size`, `origin` and `scale`."""

    def start(self, draw: Draw) -> Mapping[str, ArrayLike]:
        """Draw what differs between episodes, such as a goal. The rig has been reset, and `reading` is its first.

        Return an array for each name, with a row for every robot. The rows of the new episodes go into `episode`.
        """
        return {}

    def update(self, reading: Reading) -> None:
        """Advance the task's own state after a step, such as the next waypoint in `episode`."""

    def observe(self, reading: Reading) -> ArrayLike:
        """The task's part of the observation, of shape (size, observation_size), with values of about ±1.

        The reading holds only what a rig can measure. This also runs after each reset, so it must change nothing.
        """
        return np.empty((self.size, 0))

    @abstractmethod
    def reward(self, reading: Reading) -> ArrayLike:
        """The reward of each robot for the last step. The reading's `pose` is ground truth where the rig has it."""

    def terminate(self, reading: Reading) -> ArrayLike:
        """Whether each episode ends with the last step. The reading is the one that `reward` gets."""
        return False

    def info(self, reading: Reading) -> Info:
        """The task's entries in Gymnasium's `info`, from the reading that `reward` gets. The default is `episode`."""
        return {name: values.copy() for name, values in self.episode.items()}

    def recorded(self) -> Channels:
        """The task's channels in a recording of this step. The default is `episode`."""
        return self.episode

    @classmethod
    def score(cls, robot: Robot) -> Score:
        """Return the `Score` that controllers are judged by. The default is the mean return of the episodes."""
        return Score("mean_return", "Mean return", maximize=True)

    def samples(self, channels: Channels) -> Array:
        """The numbers whose mean is the score, from channels of shape (steps, size, ...). NaN is left out."""
        return np.where(channels["terminated"] | channels["truncated"], channels["return"], np.nan)

    def scores(self, mean: float, count: int) -> dict[str, float]:
        """The results of a run, from the mean and the count of its samples."""
        score = self.score(self.robot)
        return {score.key: float(score.shown(mean))}

    def describe(self, scores: Mapping[str, float]) -> str:
        """The results of a run, as `softtwin run` prints them."""
        score = self.score(self.robot)
        return f"{score.title} {scores[score.key]:.4g}"

    def describe_unsettled(self, scores: Mapping[str, float]) -> str:
        """Describe the results of a run whose robot did not come to rest."""
        return self.describe(scores)

    def sketch(self, index: int, pose: Array) -> "Sketch":
        """Draw robot `index` at `pose`, for `render`."""
        from softtwin.envs.drawing import labelled_sketch

        return labelled_sketch(self, index, pose)

    def buckling_load(self, payload: float) -> float:
        """The payload in kg that would buckle the softest randomised plant. The task's own stay below half of it.

        The default measures how a small part of `payload` softens the twin at rest.
        """
        return measured_buckling_load(self.twin, payload)

    def shortfalls(self, poses: Array) -> Array:
        """How far each of the poses (n, axes) is from all that the twin can hold under the middle payload."""
        try:
            return self.probe.distances(poses, float(np.mean(self.settings.payload_range)))
        except SolverError as error:
            self.warn(f"Whether the robot can reach its reference is not known, because {error}.")
            return np.zeros(len(poses))

    def payload_factor(self) -> float:
        """The factor from the declared payloads to those that suit this twin's size."""
        return 1.0

    def warn(self, message: str) -> None:
        """Log a message, and keep it for the results of a run."""
        if message not in self.warnings:
            self.warnings.append(message)
            logging.getLogger("softtwin").warning(message)

    @property
    def probe(self) -> Probe:
        """Experiments on the twin, with this task's actions and pressure range."""
        setpoints, limit = self.setpoints, self.robot.limit_of(self.twin)
        smooth = self.twin.replace(pneumatics=self.twin.pneumatics.averaged())  # Pulses would hide small steps.
        return self.probe_class(smooth, type(setpoints), setpoints.chambers, (setpoints.lower, setpoints.limit), limit)

    @property
    def least_steps(self) -> int:
        """The length of the shortest run that has a score."""
        return self.episode_steps

    @property
    def estimated(self) -> bool:
        """Whether the rig has no ground truth, so that scores come from what is measured."""
        return self.reading.true_pose is None

    @property
    def has_estimator(self) -> bool:
        """Whether the controller sees the pose through an estimator."""
        return self._sensing is not None

    @property
    def notes(self) -> dict[str, str]:
        """What a recording says of the task, so that it can be run again."""
        return {"env": self.id, "settings": self.settings.to_toml()}

    def channels(self, rewards: Array) -> Channels:
        """The last step as one row of a recording for each robot, without the observations."""
        reading = self.reading
        row: Channels = {"time": reading.time, "step": self.steps, "action": self.actions, "reward": rewards.copy()}
        row["terminated"] = self.terminated
        row["truncated"] = self.ended() & ~self.terminated if self.any_ended else self.terminated
        for name, values in self.recorded().items():
            row[name] = np.array(values)
        for name in _MEASURED:
            if (values := getattr(reading, name)) is not None:
                row[name] = values
        if (missed := getattr(self._driven, "missed_steps", None)) is not None:
            row["missed_steps"] = np.full(self.size, missed)
        return row

    def _prepare(self) -> ObservationLayout:
        self.episode: Channels = {}
        self.warnings: list[str] = []
        self.setup()
        self.declared = self._declared()
        self.envelope = envelope = self._chosen_envelope()
        if len(envelope.origin) != len(self.origin):
            raise InvalidValueError(
                f"the envelope has {len(envelope.origin)} axes, and {self.id} has {len(self.origin)}"
            )
        self.scale, self.origin = envelope.scale, np.array(envelope.origin)
        if envelope.payload != self.settings.payload_range:
            self.settings = self.settings.replace(payload=envelope.payload)
        if not self._keeps_length and (longer := self._lengthening()) > 1:
            self.settings = self.settings.replace(episode_seconds=round(longer * self.settings.episode_seconds, 1))
            self.episode_steps = round(self.settings.episode_seconds / self.rig.spec.dt)
        spec, size = self.rig.spec, checks.whole("observation_size", self.observation_size, 0, 100_000)
        layout = self.layout_class(spec.pose_size, spec.chambers, self._action_shape[1], self.scale, spec.dt, size)
        self._memory = Batch(self._memory_layout(spec.pose_size), self.size)
        self._memory.write(**self._scaling())
        return layout

    def _declared(self) -> Envelope:
        return Envelope(
            scale=checks.positive("scale", self.scale),
            origin=np.full(self.rig.spec.pose_size, self.origin, float),
            payload=self.settings.payload_range,
            extra_payload=self.robot.extra_payload(self.twin),
        )

    def _chosen_envelope(self) -> Envelope:
        """The envelope in the settings, or else the declared one, fitted to the twin."""
        given, declared = self.settings.envelope, self.declared
        if isinstance(given, Envelope):
            return given.replace(payload=declared.payload) if self._keeps_payload else given
        if given or self.rig.spec.twin is not self.twin or (self.fixed_on_default and self._is_default()):
            return declared
        if heaviest := declared.heaviest:
            factor = min(0.49 * self.buckling_load(heaviest) / heaviest, self.payload_factor())
            declared = lightened(declared, min(factor, 1.0) if self._keeps_payload else factor, self._keeps_payload)
        return self._fitted(declared)

    def _fitted(self, envelope: Envelope) -> Envelope:
        """The envelope with references that the twin can follow."""
        return envelope

    def _lengthening(self) -> float:
        """The factor on the default length of an episode, for a robot that is slow."""
        return 1.0

    def _is_default(self) -> bool:
        """Whether the twin is the robot's default, apart from its pose sensor, and may use all of its pressure."""
        default = self.robot.default_twin()
        whole = self.setpoints.limit == self.settings.pressure_limit(default.pneumatics.max_pressure)
        return whole and all(value == getattr(self.twin, name) for name, value in default if name != "pose_sensor")

    def _memory_layout(self, pose_size: int) -> np.dtype:
        return RobotRecord.layout(axes=pose_size)

    def _scaling(self) -> dict[str, Any]:
        scales = {"per_scale": 1 / checks.positive("scale", self.scale), "per_pressure": 2 / self.pressure_scale}
        return {"dt": self.rig.spec.dt, "origin": self.origin, **scales}

    def _start(self, seeds: Keys, chosen: Mask) -> None:
        self._memory.write(chosen, steps=0.0)
        self._draw_episodes(seeds, chosen)

    def _draw_episodes(self, seeds: Keys, chosen: Mask) -> None:
        drawn, method = self.start(functools.partial(draw, seeds)), f"{type(self).__name__}.start"
        if not isinstance(drawn, Mapping):
            raise InvalidValueError(f"{method} must return a dict of arrays, got a {type(drawn).__name__}")
        for name, given in drawn.items():
            # A single whole number becomes a float, or a sum that starts at 0 would be rounded down at every step.
            values = (
                np.array(given) if np.ndim(given) else np.full(self.size, given, float if type(given) is int else None)
            )
            if name in _TAKEN:
                raise InvalidValueError(f"{method} must not use the name {name!r}, which every recording has")
            if len(values) != self.size:
                raise InvalidValueError(f"{method} must give {name!r} {self.size} row(s), got shape {values.shape}")
            if name in self.episode:
                values = np.where(chosen.reshape(-1, *[1] * (values.ndim - 1)), values, self.episode[name])
            self.episode[name] = values

    def _observer(self, stepped: bool, reading: Reading, actions: Actions, *outputs: Any) -> Stage:
        measured = reading.pose, reading.pressures, actions
        return Stage(observe_robots, 2e-8, (self._memory.blocks, stepped, measured, outputs[0]))

    def _finish(self, stepped: bool, observations: Observations, scores: Array) -> tuple[Observations, Array, Info]:
        """Run the task's own methods, once the common part of the observations is written."""
        measured = truth = reading = self.reading
        if reading.true_pose is not None:
            measured, truth = reading._replace(true_pose=None), reading._replace(pose=reading.true_pose)
        if stepped:
            self.update(measured)
            rewards = self._checked("reward", self.reward(truth), (self.size,)).copy()
            if not checks.all_finite(rewards):
                checks.finite(f"the result of {type(self).__name__}.reward", rewards)
            done = self.terminate(truth)
            if done is not False and (flags := self._checked("terminate", done, (self.size,))).any():
                if (kind := np.asarray(done).dtype).kind != "b":
                    raise InvalidValueError(f"{type(self).__name__}.terminate must return booleans, got {kind}")
                self._terminate(flags.astype(bool))
        else:
            rewards = np.zeros(self.size)
        values = self._checked("observe", self.observe(measured), (self.size, self.layout.task_size))
        if append(values, observations):
            checks.finite(f"the result of {type(self).__name__}.observe", values)
        info = {"pose": reading.pose, **self.info(truth)}
        if reading.true_pose is not None:
            info["true_pose"] = reading.true_pose
        return observations, rewards, info

    def _checked(self, method: str, result: ArrayLike, shape: tuple[int, ...]) -> Array:
        """The result of one of the task's methods, as floats of this shape."""
        array = checks.numbers(method, result)
        if array.shape != shape:
            hint = ", as observation_size says" if method == "observe" else ", with one value for each robot"
            got = "None" if result is None else f"shape {array.shape}"
            raise InvalidValueError(f"{type(self).__name__}.{method} must return shape {shape}{hint}, got {got}")
        return array


def open_task(
    task: str, size: int = 1, rig: RigChoice | None = None, estimator: Estimator | None = None, **settings: Any
) -> Any:
    """Open a registered task for `size` robots, and return its `TaskEnv`. It takes the settings of `gym.make`."""
    record = find_task(task)
    if missing := sorted(record.env.__abstractmethods__):
        raise InvalidValueError(f"the task {record.env.__name__} must define the method {missing[0]}")
    return record.env(record, size, rig, estimator, **settings)
