"""The base class of the tasks that follow a reference."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.compiled import Batch, any_lane, block, inlined, kernel, load, sqrt, store, where
from softtwin.compiled.batch import pieces
from softtwin.compiled.lanes import Blocks, Lanes, Lanes2D
from softtwin.compiled.pipeline import Stage
from softtwin.compiled.random import Keys
from softtwin.envs.actions import Actions
from softtwin.envs.batch import Channels, Info
from softtwin.envs.envelope import Envelope
from softtwin.envs.observation import (
    PREVIEW_TIMES,
    ObservationLayout,
    Observations,
    RobotRecord,
    TrackingLayout,
    observe_robot,
    show,
)
from softtwin.envs.reach import fitted_envelope
from softtwin.envs.references import (
    KINDS,
    ReferenceRecord,
    TableReference,
    draw_references,
    is_own,
    own_reference,
    poses_at,
    reference_at,
)
from softtwin.envs.rigs import RigChoice
from softtwin.envs.sensing import Estimator
from softtwin.envs.settings import TaskSettings
from softtwin.envs.task import Score, TaskEnv
from softtwin.errors import InvalidValueError
from softtwin.registry import Robot, Task, find_robot
from softtwin.rig import Reading
from softtwin.sim import Randomization
from softtwin.units import SHOWN, show_pose

if TYPE_CHECKING:
    from softtwin.envs.drawing import Sketch

_PREVIEW, _STRIDE = len(PREVIEW_TIMES), 3
_AHEAD, _SPACING = (_PREVIEW - 1) * _STRIDE + 1, 0.02
"""The reference is kept at this many instants, this many seconds apart. The preview shows every third."""
_CHECKED_SAMPLES = 100_000
_SLOWDOWN_PER_EPISODE = 2.5
"""References that are slowed down by more than this get longer episodes by default."""
_OUT_OF_REACH = 0.02
"""A reference is reported if it is further than this share of the scale from all that the twin can hold."""
_IN_KERNEL = np.empty((0, 0))
_FLOAT32 = np.dtype(np.float32)


class TrackSettings(TaskSettings):
    """The keyword arguments of every tracking task."""

    reference: Literal["steps", "ramps", "sines"] | None = None
    """The kind of built-in reference. By default the three take turns. The env also takes a function or a table."""


class Tracking(TaskEnv):
    """A task in which each robot follows a reference. Any robot can be registered with this class as it is.

    - Actions: those of the robot's allocation.
    - Observation: the common part, and then the reference at each of `PREVIEW_TIMES` from now.
    - Reward: minus the tracking error, as the root mean square over the axes, divided by the scale.
    - Start: vented and at rest under the payload.
    - End: truncated after `episode_seconds`, and never terminated.

    A subclass may add to `reward`, and define `observe` or any other method of a `TaskEnv`.
    """

    settings: TrackSettings = TrackSettings()
    reference_range: ClassVar[tuple[float, float]] = (-1.0, 1.0)
    """The declared range of the built-in references about the origin, in scales. It stays if it suits the twin."""
    kinds: ClassVar[tuple[str, ...]] = KINDS
    """The names of the built-in references."""
    controllers: ClassVar[Mapping[str, str]] = {
        "pi": "softtwin.agents:pi_for",
        "pi-ff": "softtwin.agents:feedforward_for",
        "mpc": "softtwin.agents:MPC",
    }
    recipe: ClassVar[Mapping[str, Any]] = {"discount": 0.95, "settings": {"episode_seconds": 4.0}, "bptt": {}}
    layout_class = TrackingLayout

    layout: TrackingLayout
    _scores: Array
    """For each robot, the reward and then the reference."""

    def __init__(
        self,
        task: Task,
        size: int = 1,
        rig: RigChoice | None = None,
        estimator: Estimator | None = None,
        **settings: Any,
    ) -> None:
        self.own_reference = own_reference(settings.get("reference"), find_robot(task.robot), self.kinds)
        if isinstance(self.own_reference, TableReference):
            settings.setdefault("episode_seconds", float(self.own_reference.times[-1]))
        super().__init__(task, size, rig, estimator, **settings)

    @classmethod
    def settings_for(
        cls, rig: RigChoice | None = None, estimator: Estimator | None = None, **given: Any
    ) -> TaskSettings:
        """Return the settings among an env's arguments. A user's own reference is not one of them."""
        return super().settings_for(rig, **given | {"reference": None} if is_own(given.get("reference")) else given)

    @property
    def reference(self) -> Array:
        """The pose that each robot should have now, of shape (size, axes)."""
        return self._scores.reshape(self.size, -1)[:, 1:]

    def advance_one(self, action: Actions) -> tuple[Any, float, Info]:
        """Do `advance` for a batch of one. Each array costs a tenth of the physics, so this makes as few as it can."""
        if not self._pipeline or self._extended or self.recorder:
            return super().advance_one(action)
        readings, observed, pose, true_pose = self._row
        table, observation, scores = np.empty(readings), np.empty(observed, _FLOAT32), np.empty(self._score_columns)
        if self._pipeline(action, table, observation, scores):
            self._fail(action)
        self._actions, self._reading, self._scores = action, table, scores
        self._clock += 1
        return (
            observation,
            scores.item(0),
            {"pose": table[pose], "reference": scores[1:], "true_pose": table[true_pose]},
        )

    def reward(self, reading: Reading) -> Array:
        """Minus the scaled tracking error. A subclass can add its own terms to this."""
        return self._scores[:, 0]

    def info(self, reading: Reading) -> Info:
        """Return the reference, as an entry of Gymnasium's `info`."""
        return {"reference": self.reference, **super().info(reading)}

    def recorded(self) -> Channels:
        """Return the reference, as a channel of a recording."""
        return {"reference": self.reference, **self.episode}

    @classmethod
    def score(cls, robot: Robot) -> Score:
        """The root of the mean, over the samples and the axes, of the squared tracking error."""
        unit, factor = SHOWN[robot.unit]
        return Score(f"rmse_{unit}", f"RMS error ({unit})", lambda mean: factor * np.sqrt(mean))

    def samples(self, channels: Channels) -> Array:
        """The squared tracking errors."""
        return squared_errors(channels)

    def describe(self, scores: Mapping[str, float]) -> str:
        """The RMS error, with its unit."""
        unit = SHOWN[self.robot.unit][0]
        return f"RMS tracking error {scores[f'rmse_{unit}']:.2f} {unit}"

    def sketch(self, index: int, pose: Array) -> "Sketch":
        """Draw robot `index` with its reference."""
        from softtwin.envs.drawing import labelled_sketch

        return labelled_sketch(self, index, pose, self.reference[index])

    def usual_poses(self) -> Array:
        """Some poses that are spread over the references, about which controllers are tuned."""
        turns, radii = np.arange(13) * 2.4, np.resize([0.95, 0.2, 0.7, 0.9, 0.45], (13, 1))
        return self.envelope.poses(radii * np.cos(turns[:, None] + np.arange(self.envelope.dimensions) * np.pi / 2))

    @property
    def least_steps(self) -> int:
        """The length of the shortest run that has a score, which is one step."""
        return 1

    @property
    def notes(self) -> dict[str, str]:
        """What a recording says of the task, with the name of a user's own reference."""
        own = self.own_reference
        name = getattr(own, "name", None) or getattr(own, "__name__", type(own).__name__)
        return super().notes | ({} if own is None else {"reference": str(name)})

    def _prepare(self) -> ObservationLayout:
        methods = ("update", "observe", "reward", "terminate", "info", "start")
        self._extended = any(getattr(type(self), name) is not getattr(Tracking, name) for name in methods)
        layout = super()._prepare()
        self._score_columns = 1 + layout.pose_size
        if self.own_reference is not None:
            times = np.linspace(0, self.settings.episode_seconds, min(self.episode_steps + 1, _CHECKED_SAMPLES))
            self._check_range(poses_at(self.own_reference, times, len(self.origin)), times)
        elif isinstance(self.settings.envelope, Envelope):  # It may have been made for another robot.
            if not (self.envelope.low and bool(self.envelope.surface) == (self.kinds != KINDS)):
                raise InvalidValueError(f"this envelope has no references for {self.id}")
            count = self.envelope.dimensions
            self._check_range(self.envelope.poses(np.r_[np.eye(count), -np.eye(count)]))
        return layout

    def _lengthening(self) -> float:
        return 1.0 if self.own_reference else max(self.envelope.slowdown / _SLOWDOWN_PER_EPISODE, 1.0)

    def _declared(self) -> Envelope:
        signs = np.sign(self.twin.pose_sensor.gain) * np.ones(self.rig.spec.pose_size)
        low, high = np.sort(np.outer(np.multiply(self.reference_range, self.scale), signs), axis=0)
        return super()._declared().replace(low=low, high=high)

    def _fitted(self, envelope: Envelope) -> Envelope:
        return fitted_envelope(self.probe, envelope, self._widest_spreads(), self._keeps_payload)

    def _widest_spreads(self) -> Randomization:
        """The spreads of the plants that must all be able to follow the references."""
        usual, given = Randomization(), self.settings.randomization or Randomization()
        wider = {name: max(getattr(usual, name), getattr(given, name)) for name in ("stiffness", "gain", "mass")}
        if self.rig.spec.chambers > 1:  # Seldom are all the chambers that push one way at their weakest together.
            wider["gain"] = min(wider["gain"] + usual.imbalance / 2, 0.9)
        return Randomization(**wider)

    def _check_range(self, poses: Array, times: Array | None = None) -> None:
        """Refuse references that would make a rig vent, before any valve moves, and report those out of reach."""
        unit, limit, sensor = self.robot.unit, self.robot.limit_of(self.twin), self.twin.pose_sensor

        def named(index: Any) -> str:
            start = "the envelope reaches" if times is None else f"at {times[index]:.3g} s the reference is"
            return f"{start} {show_pose(poses[index], unit)}"

        body, origin = sensor.to_body(poses), sensor.to_body(self.declared.origin)
        vents = (abs(body) > limit).any(axis=1)
        far = (abs(body - origin) > max(3 * self.robot.scale_of(self.twin), limit - abs(origin).max())).any(axis=1)
        if (outside := vents | far).any():
            advice = "It was made for another robot" if times is None else "Check its unit"
            if times is not None and not isinstance(self.own_reference, TableReference):
                advice += f": a function must give {unit}"
            if self.origin.any():
                advice += f". Give poses as the sensor reads them, around the origin {show_pose(self.origin, unit)}"
            bound = f"limit of {show_pose(limit, unit)}" if vents[outside][0] else "reach"
            raise InvalidValueError(f"{named(outside.argmax())}, past this robot's {bound}. {advice}")
        if self.rig.spec.twin is not self.twin:
            return
        missed = self.shortfalls(poses)
        if missed.max() > _OUT_OF_REACH * self.scale:
            distance = show_pose(float(missed.max()), unit)
            self.warn(
                f"The reference is out of reach: {named(missed.argmax())}, {distance} past what the twin can hold."
            )

    def _identity(self) -> tuple[Any, ...]:
        own = self.own_reference
        return *super()._identity(), getattr(own, "name", None) or getattr(own, "__qualname__", type(own).__name__)

    def _memory_layout(self, pose_size: int) -> np.dtype:
        return _Episode.layout(axes=pose_size)

    def _start(self, seeds: Keys, chosen: Mask) -> None:
        # The kinds take turns along the batch and over the episodes, so that their shares are exactly equal.
        kinds = ((self._seeds % len(self.kinds) + self._episodes) % len(self.kinds)).astype(np.int64)
        if self.settings.reference:
            kinds[:] = self.kinds.index(self.settings.reference)
        self._draw_references(seeds, kinds, chosen)
        if self._extended:
            self._draw_episodes(seeds, chosen)

    def _draw_references(self, seeds: Keys, kinds: Any, chosen: Mask) -> None:
        for robots in pieces(chosen):
            episodes = Batch(self._memory.blocks.dtype, len(robots))
            episodes.write(**draw_references(seeds[robots], kinds[robots], self.envelope))
            episodes.write(**self._scaling(), rounded=float(self.envelope.rounded))
            self._memory.insert(robots, episodes)

    def _needs_python(self) -> bool:
        own_previews = (
            self.own_reference is not None or type(self)._built_in_previews is not Tracking._built_in_previews
        )
        return own_previews or super()._needs_python()

    def _observer(self, stepped: bool, reading: Reading, actions: Actions, *outputs: Any) -> Stage:
        scored = reading.pose if reading.true_pose is None else reading.true_pose
        previews = self._built_in_previews() if self.own_reference is None else self._own_previews()
        inputs = reading.pose, reading.pressures, actions, scored, previews
        return Stage(_track, 3e-8, (self._memory.blocks, stepped, inputs, *outputs))

    def _finish(self, stepped: bool, observations: Observations, scores: Array) -> tuple[Observations, Array, Info]:
        self._scores, reading = scores, self.reading
        if self._extended:
            return super()._finish(stepped, observations, scores)
        info = {"pose": reading.pose, "reference": scores[:, 1:]}
        if reading.true_pose is not None:
            info["true_pose"] = reading.true_pose
        return observations, scores[:, 0], info

    def _join_kernels(self) -> Callable[..., int]:
        *_, pose, true_pose = (columns for _, columns in self._twin_rig.columns)
        self._row = self._twin_rig.table_shape[1], self.layout.size, pose, true_pose
        return super()._join_kernels()

    def _built_in_previews(self) -> Array:
        """The built-in references at the preview's times, counted from the origin, unless the kernel finds them."""
        return _IN_KERNEL

    def _own_previews(self) -> Array:
        """A user's reference at the preview's times, counted from the origin. Episodes in step share one row."""
        assert self.own_reference is not None
        steps = self.steps
        steps = steps[:1] if self.size == 1 or (steps == steps[0]).all() else steps
        times = steps[:, None] * self.layout.dt + PREVIEW_TIMES
        return (poses_at(self.own_reference, times, len(self.origin)) - self.origin).reshape(len(steps), -1)


def squared_errors(channels: Channels) -> Array:
    """The squared tracking error, as the mean over the axes. It uses ground truth where there is any."""
    return ((channels.get("true_pose", channels["pose"]) - channels["reference"]) ** 2).mean(axis=-1)


class _Episode(RobotRecord, ReferenceRecord):
    """The record of one episode. `ahead[k]` is the reference k × _SPACING from now, counted from the origin."""

    rounded = Lanes()
    ahead = Lanes2D(_AHEAD, "axes")


@kernel
def _track(
    start: int,
    stop: int,
    episodes: Blocks[_Episode],
    stepped: bool,
    inputs: tuple[Array, Array, Actions, Array, Array],
    observations: Observations,
    scores: Array,
) -> int:
    """Write the observations, and as `scores` the reward followed by the reference.

    `inputs` are the measured pose and pressures, the actions, the pose to score, and a user's previews if any.
    """
    poses, pressures, actions, scored, previews = inputs
    for index in range(start, stop):
        episode = block(episodes, index)
        axes = len(episode.pose)
        column = observe_robot(episode, stepped, poses, pressures, actions, observations, index)
        squares = 0.0 * episode.steps
        for axis in range(axes):
            if len(previews):
                for k in range(_PREVIEW):
                    episode.ahead[k * _STRIDE, axis] = load(previews, index, k * axes + axis)
            else:
                _look_ahead(episode, axis, stepped)
        rounded = any_lane(episode.rounded > 0.0) and not len(previews)
        for k in range(_PREVIEW):
            factor = _into_ellipse(episode, k * _STRIDE) if rounded else 1.0 + 0.0 * episode.steps
            for axis in range(axes):
                offset = factor * episode.ahead[k * _STRIDE, axis]
                show(observations, index, column + k * axes + axis, offset * episode.per_scale)
                if k == 0:
                    reference = episode.origin[axis] + offset
                    error = load(scored, index, axis) - reference
                    squares += error * error
                    store(scores, index, 1 + axis, reference)
        store(scores, index, 0, -episode.per_scale * sqrt(squares * (1 / axes)))
    return 0


@inlined
def _into_ellipse(episode: _Episode, k: int) -> Lanes:
    """The factor, at most 1, that brings the reference `ahead[k]` inside the envelope's ellipse."""
    squares = 0.0 * episode.steps
    for axis in range(len(episode.pose)):
        offset, low = episode.ahead[k, axis], episode.low[axis]
        share = offset / (where(offset > 0.0, low + episode.span[axis], -low) + 1e-300)
        squares += share * share
    return 1.0 / sqrt(where(squares > 1.0, squares, 1.0))


@inlined
def _look_ahead(episode: _Episode, axis: int, stepped: bool) -> None:
    """Bring `ahead` up to date with a built-in reference. At the default rate a step needs only one new value."""
    if not stepped:
        for k in range(_AHEAD):
            fresh = reference_at(episode, axis, 0.0 * episode.steps + k * _SPACING)
            episode.ahead[k, axis] = where(episode.steps == 0.0, fresh, episode.ahead[k, axis])
    elif any_lane(episode.dt == _SPACING):
        for k in range(_AHEAD - 1):
            episode.ahead[k, axis] = episode.ahead[k + 1, axis]
        episode.ahead[_AHEAD - 1, axis] = reference_at(episode, axis, (episode.steps + (_AHEAD - 1)) * _SPACING)
    else:
        for k in range(0, _AHEAD, _STRIDE):
            episode.ahead[k, axis] = reference_at(episode, axis, episode.steps * episode.dt + k * _SPACING)
