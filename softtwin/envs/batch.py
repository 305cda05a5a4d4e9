"""`RobotBatch`: what every task does with its robots. It opens the rig, and keeps the seeds, episodes and state."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled.extension import INTERPRETED
from softtwin.compiled.pipeline import Stage, pipeline
from softtwin.compiled.random import Keys, Seed, draw, mix, seeds_for
from softtwin.envs.actions import Actions, Allocation
from softtwin.envs.envelope import Envelope
from softtwin.envs.observation import BOUND, ObservationLayout, Observations, TrackingLayout
from softtwin.envs.rigs import CheckedRig, RigChoice, obstacles_of, open_rig
from softtwin.envs.sensing import Estimator, Sensing
from softtwin.envs.settings import TaskSettings
from softtwin.errors import InvalidValueError, RigError
from softtwin.files import FilePath
from softtwin.hw.oscillation import OscillationGuard
from softtwin.registry import Robot, Task, find_robot
from softtwin.rig import Reading, Rig, SimulatedRig
from softtwin.sim import Twin, TwinRig
from softtwin.units import show_pose

if TYPE_CHECKING:
    from softtwin.envs.recorder import Recorder

Info = dict[str, Any]
Channels = dict[str, NDArray[Any]]

_PREPARED_FROM = 8
"""The smallest batch whose next episodes are prepared together."""


class EnvState(NamedTuple):
    """All that changes as an env runs, as `get_state` returns it. It can be pickled, and restored many times."""

    identity: tuple[Any, ...]
    attributes: dict[str, Any]
    rig: Any


class RobotBatch(ABC):
    """`size` robots on one rig, each in an episode of its own. It never resets by itself.

    Attributes:
        rig: the rig that it drives.
        twin: the rig's twin, or the robot's default twin if the rig names none.
        terminated: which episodes the task itself has ended.
        setpoints: the robot's `Allocation`, which turns rows of actions into pressure setpoints.
        idle: the action that pushes least.
        origin, scale: an observed pose is (pose − origin) / scale.
        envelope: the scale, the origin, the range of the references and the payloads that are in force.
        layout: where each part of an observation is.
        recorder: what writes the steps to a file, inside a `record` block.
    """

    settings: TaskSettings = TaskSettings()
    """The defaults of the keyword arguments. On an instance, they are the values in force."""
    default_rig: ClassVar[str] = "twin"

    envelope: Envelope
    layout: ObservationLayout
    _reading: Reading | Array
    """The last reading, or the table that it will be made from if it is needed."""
    _score_columns = 0

    def __init__(
        self,
        task: Task,
        size: int = 1,
        rig: RigChoice | None = None,
        estimator: Estimator | None = None,
        **settings: Any,
    ) -> None:
        self.id, self.robot_name, self.size = task.id, task.robot, size
        self.settings = self.settings_for(rig=rig, **settings)
        self._keeps_payload, self._keeps_length = settings.get("payload") is not None, "episode_seconds" in settings
        self.rig = self._open(self.default_rig if rig is None else rig, estimator is not None or self.settings.pixels)
        self.recorder: Recorder | None = None
        self._next_episodes: tuple[Any, Keys] | None = None
        self._pipeline: Callable[..., int] | None = None
        try:
            self._fit_to_rig(estimator)
            # `get_state` copies every other attribute.
            self._fixed = {*vars(self), "_fixed", "declared", "envelope", "layout", "action_space", "observation_space"}
            self._sensing = None if estimator is None else Sensing(estimator, self.rig.spec)
            self.layout = layout = self._prepare()
            self._observation_shape, self._in_one_call = (size, layout.size), not self._needs_python()
            guarded = self.rig.spec.origin != "simulated" and isinstance(layout, TrackingLayout)
            self._guards = [
                OscillationGuard(layout.pose_size, layout.action_size, layout.dt) for _ in range(guarded * size)
            ]
            self.action_space = spaces.Box(-1.0, 1.0, (self.layout.action_size,), np.float32)
            self.observation_space = self._observation_space()
        except BaseException:
            if self.rig is not rig:  # It may hold a serial port.
                self.rig.close()
            raise
        self._actions: Actions = np.zeros(self._action_shape, np.float32)
        self.terminated = np.zeros(size, bool)
        self._seeds, self._episodes = seeds_for(None, size), np.zeros(size, np.uint64)
        self._starts, self._deadlines = np.zeros((2, size), np.int64)
        self._clock, self._next_deadline, self._ready = 0, 0, False

    @classmethod
    def settings_for(
        cls, rig: RigChoice | None = None, estimator: Estimator | None = None, **given: Any
    ) -> TaskSettings:
        """The settings in an env's arguments. A rig that is already built keeps its rate, unless they name one."""
        if given.get("control_rate") is None:
            given["control_rate"] = rig.spec.control_rate if isinstance(rig, Rig) else cls.settings.control_rate
        return cls.settings.replace(**given)

    def reset(self, seed: Seed | None = None, mask: Mask | None = None) -> tuple[Observations, Info]:
        """Start a new episode for the robots in `mask`, or for all. Without a seed, it continues the last seed."""
        chosen = checks.mask(mask, self.size)
        if not (self._ready or chosen.all()):
            raise RigError("the first reset must be of all environments")
        if seed is not None:
            self._seeds = np.where(chosen, seeds_for(seed, self.size), self._seeds)
            self._episodes[chosen] = 0
        seeds = mix(mix(self._seeds) + self._episodes)
        self._reading = self._reset_rig(seeds, chosen)
        if self._sensing:
            self._sensing.forget(chosen)
            self._reading = self._estimated(self._sensing, self.reading)
        self._start(seeds, chosen)
        for guard in compress(self._guards, chosen):
            guard.reset()

        self._episodes[chosen] += 1
        self._actions = np.where(chosen[:, None], np.float32(0), self.actions)
        self.terminated = self.terminated & ~chosen
        self._starts[chosen], self._deadlines[chosen] = self._clock, self._clock + self.episode_steps
        self._next_deadline, self._ready = int(self._deadlines.min()), True
        observations, _, info = self._evaluate(stepped=False)
        if self.recorder:
            self.recorder.start(chosen, observations)
        return observations, info

    def step(self, actions: ArrayLike) -> tuple[Observations, Array, Info]:
        """Apply `actions` of shape (size, action size) for one step. Return the observations, rewards and info."""
        return self.advance(checks.numbers("action", actions, np.float32, copy=True))

    def advance(self, actions: Actions) -> tuple[Observations, Array, Info]:
        """Do `step` without copying the actions. The env keeps the array."""
        actions = np.ascontiguousarray(actions, np.float32)
        if actions.shape != self._action_shape:
            raise InvalidValueError(f"actions must have shape {self._action_shape}, got shape {actions.shape}")
        if not self._ready:
            raise RigError("call reset before step")
        if self._in_one_call:
            self._pipeline = run = self._pipeline or self._join_kernels()
            table, (observations, scores) = np.empty(self._twin_rig.table_shape), self._outputs()
            if run(actions, table, observations, scores):
                self._fail(actions)
            self._actions, self._reading, self._clock = actions, table, self._clock + 1
            result = self._finish(True, observations, scores)
        else:
            reading = self._driven.step(self.setpoints(actions))
            self._actions, self._clock = actions, self._clock + 1
            self._reading = self._estimated(self._sensing, reading) if self._sensing else reading
            result = self._evaluate(stepped=True)
        if self.recorder:
            self.recorder.add(*result[:2])
        if self._guards:
            self._vent_if_oscillating(result[0])
        return result

    def advance_one(self, action: Actions) -> tuple[Any, float, Info]:
        """Do `advance` for a batch of one, with no batch axis. The observation is a member of `observation_space`.

        The caller must have checked that the action is a contiguous float32 array of the right size.
        """
        observations, rewards, info = self.advance(action[None])
        return row(self.shown(observations), 0), rewards.item(), row(info, 0)

    @property
    def reading(self) -> Reading:
        """The rig's last reading."""
        if isinstance(self._reading, np.ndarray):
            self._reading = self._twin_rig.reading_in(self._reading.reshape(self.size, -1))
        return self._reading

    @property
    def actions(self) -> Actions:
        """The last actions, as they were given."""
        return self._actions.reshape(self._action_shape)

    @property
    def steps(self) -> NDArray[np.int64]:
        """The steps that each robot has taken in its episode."""
        return self._clock - self._starts

    @property
    def any_ended(self) -> bool:
        """Whether any episode has ended. This is much quicker than `ended().any()`."""
        return self._clock >= self._next_deadline

    def ended(self) -> Mask:
        """Which episodes have ended. Those that are not `terminated` have been truncated."""
        return self._deadlines <= self._clock

    def close(self) -> None:
        """Close the rig."""
        self._ready, self._pipeline = False, None
        self.rig.close()

    def shown(self, observations: Observations) -> Any:
        """The last observations as members of `observation_space`, which is a dict if `pixels` is set."""
        if not self.settings.pixels:
            return observations
        return {"pixels": np.array(self.reading.images), "state": observations[:, self.layout.without_pose]}

    @contextmanager
    def record(self, path: FilePath, overwrite: bool = False, seed: int | None = None, **notes: str) -> Iterator[None]:
        """Record every step inside the block, as a data set for offline learning. The header gets `notes`."""
        from softtwin.envs.recorder import Recorder  # It loads HDF5.

        if self.recorder:
            raise InvalidValueError("this env is already being recorded")
        with closing(Recorder(self, path, overwrite, seed, notes)) as recorder:
            self.recorder = recorder
            try:
                self._resume_recording()
                yield
            finally:
                self.recorder = None

    def get_state(self) -> EnvState:
        """Copy all that changes as the env runs: the plant, the noise, the episode and the task's own attributes."""
        changing = {name: value for name, value in vars(self).items() if name not in self._fixed}
        return EnvState(self._identity(), copy.deepcopy(changing), self._rig_with("get_state").get_state())

    def set_state(self, state: EnvState) -> None:
        """Return to a state that `get_state` gave, on this env or on one with the same settings."""
        if not isinstance(state, EnvState):
            raise InvalidValueError(f"set_state takes what get_state returned, got a {type(state).__name__}")
        if state.identity != self._identity():
            raise InvalidValueError("this state is of an env with another task, size, rig, reference or settings")
        self._rig_with("set_state").set_state(state.rig)
        vars(self).update(copy.deepcopy(state.attributes), _pipeline=None)
        self._resume_recording()

    def __getstate__(self) -> dict[str, Any]:
        """Refuse to copy hardware, and leave any recording to the original."""
        self._rig_with("step")
        return vars(self) | {"recorder": None, "_next_episodes": None, "_pipeline": None}

    @property
    def robot(self) -> Robot:
        """The record of the robot that does the task."""
        return find_robot(self.robot_name)

    @abstractmethod
    def _prepare(self) -> ObservationLayout:
        """Make the task's own state, and return its layout."""

    @abstractmethod
    def _start(self, seeds: Keys, chosen: Mask) -> None:
        """Draw the episodes of the `chosen` robots, which have just been reset."""

    @abstractmethod
    def _observer(self, stepped: bool, reading: Reading, actions: Actions, *outputs: Any) -> Stage:
        """The kernel that writes the `_outputs`. Without `stepped`, no time has passed."""

    @abstractmethod
    def _finish(self, stepped: bool, observations: Observations, scores: Array) -> tuple[Observations, Array, Info]:
        """The observations, rewards and info, from what the observer has written."""

    def _outputs(self) -> tuple[Observations, Array]:
        return np.empty(self._observation_shape, np.float32), np.empty((self.size, self._score_columns))

    def _evaluate(self, stepped: bool) -> tuple[Observations, Array, Info]:
        outputs = self._outputs()
        self._observer(stepped, self.reading, self.actions, *outputs).run(self.size)
        return self._finish(stepped, *outputs)

    def _needs_python(self) -> bool:
        """Whether Python must run between the actions and the observer. If not, all the kernels run in one call."""
        compiled = isinstance(self.rig, TwinRig) and self.rig.is_compiled and not INTERPRETED
        return not compiled or self._sensing is not None or type(self.setpoints).__call__ is not Allocation.__call__

    @property
    def _twin_rig(self) -> TwinRig:
        return cast(TwinRig, self.rig)

    def _join_kernels(self) -> Callable[..., int]:
        """Build the function that takes the actions, and writes the twin's table and the `_outputs`."""
        rig, actions, outputs = self._twin_rig, np.empty(self._action_shape, np.float32), self._outputs()
        setpoints, table = np.empty((self.size, rig.chambers)), np.empty(rig.table_shape)
        stages = *self.setpoints.stages(actions, setpoints), *rig.stages(setpoints, table)
        observer = self._observer(True, rig.reading_in(table), actions, *outputs)
        return pipeline([*stages, observer], self.size, (actions, table, *outputs))

    def _fail(self, actions: Actions) -> NoReturn:
        """Raise the error of a pipeline that has returned a status."""
        checks.finite("action", actions.reshape(self._action_shape))
        self._ready, self._pipeline = False, None
        self._twin_rig.fail()

    def _open(self, rig: RigChoice, cameras: bool) -> Rig:
        settings = self.settings
        return open_rig(
            rig, self.robot_name, self.size, settings.randomization, cameras, settings.control_rate, settings.obstacles
        )

    def _reset_rig(self, seeds: Keys, chosen: Mask) -> Reading:
        if (
            isinstance(self.rig, TwinRig)
            and self.rig.copies_robots
            and self.size >= _PREPARED_FROM
            and not chosen.all()
        ):
            return self.rig.copy_robots(self._prepared(self.rig, seeds, chosen), chosen)
        if self._loaded:
            self._loaded.set_load(payload=self._payloads(seeds), tip_force=0.0, mask=chosen)
        return self._driven.reset(seeds, chosen)

    def _prepared(self, current: TwinRig, seeds: Keys, chosen: Mask) -> TwinRig:
        """A second rig, whose `chosen` robots are at the start of the episodes of these seeds.

        Resetting a few robots costs nearly as much as resetting many. So where episodes end one by one, the next
        episode of every robot is prepared at once.
        """
        rig, ready = self._next_episodes or (copy.deepcopy(current), ~seeds)
        if (chosen & (stale := ready != seeds)).any():
            rig.set_load(payload=self._payloads(seeds), tip_force=0.0, mask=stale)
            rig.reset(seeds, stale)
            self._next_episodes = rig, seeds
        return rig

    def _estimated(self, sensing: Sensing, reading: Reading) -> Reading:
        """Apply the estimator. If it fails, the pose is lost, so a rig that can vent does so at once."""
        try:
            return sensing(reading)
        except BaseException:
            if vent := getattr(self.rig, "vent", None):
                self._ready = False
                vent()
            raise

    def _vent_if_oscillating(self, observations: Observations) -> None:
        layout: Any = self.layout
        for guard, seen in zip(self._guards, observations, strict=True):
            if found := guard.see(seen[layout.pose], seen[layout.reference], seen[layout.last_action]):
                self._ready = False
                getattr(self.rig, "vent", self.rig.close)()  # A user's rig may have no other way to vent.
                sway = show_pose(found[0] * self.scale / 2, self.robot.unit)
                raise RigError(
                    f"an oscillation that the reference does not ask for has grown to ±{sway} at {found[1]:.1f} Hz, so "
                    "the rig vented: the controller is unstable here. Lower its gains, or calibrate the twin again"
                )

    def _terminate(self, mask: Mask) -> None:
        self.terminated = self.terminated | mask
        self._deadlines[mask] = self._next_deadline = self._clock

    def _fit_to_rig(self, estimator: Estimator | None) -> None:
        robot, spec = self.robot, self.rig.spec
        self._driven: Rig = self.rig if isinstance(self.rig, TwinRig) else CheckedRig(self.rig)
        self._loaded = self.rig if isinstance(self.rig, SimulatedRig) else None
        chambers, axes = len(robot.chamber_names(spec.chambers)), len(robot.axis_names(spec.pose_size))
        if (spec.pose_size, spec.chambers) != (axes, chambers):
            raise InvalidValueError(
                f"{self.id} needs {chambers} chambers and a pose of size {axes}; "
                f"the rig has {spec.chambers} and {spec.pose_size}"
            )
        if self.settings.obstacles not in ((), obstacles_of(self.rig)):
            raise InvalidValueError(
                f"this {type(self.rig).__name__} does not have the obstacles that were asked for: give a twin as the "
                "rig, or build the rig with the same obstacles"
            )
        if estimator is None and not spec.senses_pose:
            raise InvalidValueError("this rig has no pose sensor: give an estimator")
        self.twin: Any = spec.twin if isinstance(spec.twin, Twin) else robot.default_twin()
        floor = self.twin.pneumatics.min_pressure if spec.origin == "simulated" else 0.0
        lower = floor + self.settings.lower_pressure
        highest = min(checks.positive("max_pressure", spec.max_pressure), self.twin.fitted_pressure)
        limit = self.settings.pressure_limit(highest)
        if lower >= limit:
            raise InvalidValueError(f"lower_pressure ({lower:g} Pa) must be below max_pressure ({limit:g} Pa)")
        self.setpoints = robot.actions(chambers, lower, limit)
        self.pressure_scale, self.idle = max(limit, -floor), self.setpoints.idle
        self.origin: Array = self.twin.pose_sensor.to_sensor(np.full(spec.pose_size, robot.origin(self.twin), float))
        self.scale = robot.scale_of(self.twin) * float(np.abs(self.twin.pose_sensor.gain).mean())
        self.episode_steps = max(round(self.settings.episode_seconds / spec.dt), 1)
        self._action_shape = self.size, self.setpoints.size + self.settings.extra_actions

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
            extra = self.envelope.extra_payload if spreads.extra_payload is None else spreads.extra_payload
            payloads += draw(seeds, "extra payload", 0.0, extra)
        return payloads

    def _identity(self) -> tuple[Any, ...]:
        return (
            self.id,
            self.size,
            self.settings,
            self.envelope,
            self.twin,
            type(self.rig).__name__,
            self._sensing is None,
        )

    def _rig_with(self, method: str) -> Any:
        """The rig, if it is simulated and has this method."""
        if (origin := self.rig.spec.origin) != "simulated":
            raise RigError(f"the state of a {origin} rig cannot be copied or restored: use its twin")
        if not hasattr(self.rig, method):
            raise RigError(f"this rig's state cannot be copied or restored: {type(self.rig).__name__} has no {method}")
        return self.rig

    def _resume_recording(self) -> None:
        if self.recorder and self._ready:
            self.recorder.start(np.ones(self.size, bool), self._evaluate(stepped=False)[0])


def row(batch: Any, index: int) -> Any:
    """One robot's part of an array, or of a dict of arrays."""
    if type(batch) is not dict:
        return batch[index]
    part = batch.copy()
    for name in part:  # This is quicker than a comprehension.
        part[name] = batch[name][index]
    return part
