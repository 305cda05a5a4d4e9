"""The base classes of every robot's twin, and of the rig that simulates it."""

import dataclasses
import functools
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled import WIDTH, Batch, kernel, run_blocks
from softtwin.compiled.batch import Indices, pieces
from softtwin.compiled.pipeline import Stage
from softtwin.compiled.random import Keys, Seed, seeds_for, stream
from softtwin.errors import InvalidValueError, RigError, SolverError, unknown
from softtwin.parameters import Parameters
from softtwin.physics.air.coupling import Bounds, is_stiff
from softtwin.physics.air.flow import LAGS, SMALLEST_VOLUME, TICK, start_at
from softtwin.physics.air.pneumatics import Pneumatics
from softtwin.physics.beam.model import Beam
from softtwin.physics.contact.obstacles import Obstacle, Obstacles, checked_obstacles
from softtwin.physics.design.base import Design
from softtwin.physics.sensors import PoseSensor, sensor_fields
from softtwin.physics.trunk.model import Trunk
from softtwin.rig import CONTROL_RATE, Reading, RigSpec, TrueState, checked_control_rate
from softtwin.sim.calibration import Calibration
from softtwin.sim.cameras.filming import FilmedRig
from softtwin.sim.design import bodies_in, bodies_of, designed
from softtwin.sim.learned import LearnedResidual, add_residual
from softtwin.sim.randomization import Randomization
from softtwin.sim.readout import measure_rest, report, sensor_layout
from softtwin.sim.stepper import Clock, Model, clock_for, compile_stepper, spans

if TYPE_CHECKING:
    from softtwin.sim.linear import LinearModel
    from softtwin.sim.replay.mechanics import Mechanics

MAX_SIZE = 1_000_000

_NO_SETPOINTS = np.empty((0, 0))


class Twin(Parameters):
    """The whole description of one robot: mechanics, air and sensors."""

    robot: str
    pneumatics: Pneumatics
    pose_sensor: PoseSensor = PoseSensor()
    calibration: Calibration | None = None
    learned: LearnedResidual | None = None
    _replay: ClassVar[str]
    """The name of the class that replays its mechanics, which is imported only when it is needed."""

    @classmethod
    def from_design(cls, design: Design | Sequence[Design], length: float | Sequence[float], **changes: Any) -> Self:
        """Make a first guess of a twin from a cross-section and a material, as a file's `[design]` table does.

        The design gives the mechanics and the chambers' volume, and lowers `max_pressure` to its `highest_pressure`.

        Args:
            design, length: of the actuator or of a gripper's finger, in m. A trunk takes one for each segment.
            changes: as for `replace`, such as `beam={"base_angle": "-90 deg"}`.
        """
        return designed(cls(), bodies_of(design, length), changes)  # type: ignore[call-arg]

    @classmethod
    def _from_values(cls, values: dict[str, Any]) -> Self:
        if "design" not in values or "design" in cls.model_fields:
            return super()._from_values(values)
        return designed(cls(), bodies_in(values.pop("design"), cls()), values)  # type: ignore[call-arg]

    def rig(
        self,
        size: int = 1,
        randomization: Randomization | None = None,
        control_rate: float = CONTROL_RATE,
        obstacles: Iterable[Obstacle] | None = None,
    ) -> "TwinRig":
        """Make a rig of `size` simulated robots, which takes `control_rate` steps a second.

        An actuator or a trunk can be among fixed `obstacles`. The rig's `contacts()` then gives their forces.
        """
        scene = checked_obstacles(obstacles)
        rig = self._rig_among(scene, size, randomization) if scene else self._rig(size, randomization)
        rig.set_control_rate(control_rate)
        return rig

    def filmed(
        self, size: int = 1, randomization: Randomization | None = None, control_rate: float = CONTROL_RATE
    ) -> FilmedRig:
        """Make a rig of `size` simulated robots, with their cameras."""
        return self.film(self.rig(size, randomization, control_rate), randomization is not None)

    def linearize(
        self,
        setpoints: ArrayLike,
        payload: float = 0.0,
        control_rate: float = CONTROL_RATE,
        amplitude: float | None = None,
    ) -> "LinearModel":
        """The linear model, air included, about the equilibrium under these setpoints and over one control step.

        It leaves out hysteresis, as `equilibrium` does, and the sensors' delay and noise.

        Args:
            setpoints: one for each chamber, in Pa gauge.
            amplitude: the size in Pa of the steps that the model is fitted to. The default is 2 % of `max_pressure`.
        """
        from softtwin.sim.linear import linearize

        return linearize(self, setpoints, payload, control_rate, amplitude)

    @property
    def fitted_pressure(self) -> float:
        """The highest pressure that calibration has seen, in Pa, or infinity. Tasks and controllers stay below it."""
        fitted = self.calibration and self.calibration.range
        return fitted.pressure[1] if fitted and fitted.pressure else np.inf

    @property
    def usable_pressure(self) -> float:
        """The highest pressure in Pa that is within both `max_pressure` and the `fitted_pressure`."""
        return min(self.pneumatics.max_pressure, self.fitted_pressure)

    def film(self, rig: Any, randomize: bool = False) -> FilmedRig:
        """Put this robot's cameras on a simulated rig. With `randomize`, their build varies between episodes."""
        raise InvalidValueError(f"the twin of the {self.robot} robot has no cameras")

    def replay_mechanics(self) -> "Mechanics":
        """What runs twins of this robot on recorded pressures, for calibration and validation."""
        mechanics: Mechanics = pkgutil.resolve_name(self._replay)()
        return mechanics

    @abstractmethod
    def _rig(self, size: int, randomization: Randomization | None) -> "TwinRig":
        """Build the rig, at the default control rate."""

    def _rig_among(self, obstacles: Obstacles, size: int, randomization: Randomization | None) -> "TwinRig":
        raise InvalidValueError(
            f"the twin of the {self.robot} robot cannot touch obstacles: the actuator and the trunk can"
        )


def require_damping(body: Beam | Trunk) -> None:
    """Refuse a twin's beam or trunk if it has almost no damping."""
    if body.is_undamped():
        kind = "Beam" if isinstance(body, Beam) else "Trunk"
        raise InvalidValueError(
            f"damping_time = {body.damping_time:g} s is too small for a twin: with a damping ratio "
            f"under 0.2 % the {kind.lower()} and its air would ring for ever. {kind}.simulate can do without damping"
        )


class RigState(NamedTuple):
    """A snapshot of a simulated rig, as `get_state` returns it. It can be pickled, and restored many times."""

    identity: tuple[Any, ...]
    """What a rig must have in common with the original to take this state."""
    ready: bool
    arrays: tuple[Any, ...]
    engine: Any = None
    """The state of an outside physics engine, if there is one."""


class TwinRig(ABC):
    """A `SimulatedRig` on the compiled physics. A subclass supplies the mechanics.

    Attributes:
        body: the mechanics' parameters, loads and state.
        air: the air's parameters and state, in the fields of `Pneumatics.layout`.
        table_shape: the shape of the table to which a step writes its reading.
        columns: where that table has the setpoints, the pressures, the pose and the true pose.
    """

    chambers: int
    pose_size: int
    force_size: int
    body_state: tuple[str, ...]
    """The fields of `body` that carry its state from one control step to the next."""
    copies_robots: ClassVar[bool] = True
    """Whether `copy_robots` works. It does not if an outside engine holds part of the state."""
    obstacles: Obstacles = ()
    """The fixed obstacles that the robots are among."""
    takes_obstacles: ClassVar[bool] = False
    """Whether the class, as one of a robot's `engines`, takes the keyword `obstacles`."""
    _model: Model
    _workspace: Any = None
    _seconds_each = 1e-5, 1e-5
    """About how long one robot takes to simulate for 20 ms, without stiff air and with it."""
    _interval_ticks: int
    """The most ticks of the air in one interval of the mechanics."""
    _may_double_interval = False
    """Whether the mechanics are slow enough for intervals twice as long, where the air allows them."""
    _longest_step = np.inf
    """The longest step of the mechanics, in s."""

    def __init__(
        self,
        twin: Twin,
        body: np.dtype,
        size: int,
        randomization: Randomization | None,
        response: Bounds,
        decay: float = 0.0,
    ) -> None:
        """`body` is the layout of the mechanics. Their `response` and `decay` are those that `is_stiff` takes."""
        size = checks.whole("the number of robots", size, 1, MAX_SIZE)
        limit = twin.pneumatics.max_pressure
        for name in ("offset", "gain"):
            twin.pose_sensor.per_axis(name, self.pose_size)
        self.spec = RigSpec(twin.robot, self.chambers, self.pose_size, limit, "simulated", size, twin)
        if randomization and twin.calibration:
            chosen = {name: getattr(randomization, name) for name in randomization.model_fields_set}
            randomization = twin.calibration.uncertainty.replace(**chosen)
        self._twin, self._randomization = twin, randomization
        self.body = Batch(body, size)
        self.air = Batch(twin.pneumatics.layout(self.chambers), size)
        self._sensor = Batch(sensor_layout(self.pose_size), size)
        edges = np.cumsum([3, self.chambers, self.chambers, self.pose_size, self.pose_size]).tolist()
        self.columns = [np.s_[:, first:last] for first, last in pairwise(edges)]
        self.table_shape = (size, edges[-1])
        # `is_stiff` assumes a folded chamber, which already leaves a margin for the usual randomisation.
        margin = max(SMALLEST_VOLUME * randomization.stiffening(), 1.0) if randomization else 1.0
        air = SimpleNamespace(**twin.pneumatics.fields())
        if self._may_double_interval and not is_stiff(air, response, 2 * self._interval_ticks * TICK, decay, margin):
            self._interval_ticks *= 2
        self._stiff = is_stiff(air, response, self._interval_ticks * TICK, decay, margin)
        self.set_control_rate(CONTROL_RATE)

    def set_control_rate(self, control_rate: float) -> None:
        """Set the steps a second, from 10 to 200. A `reset` of the whole batch must follow."""
        self.spec = dataclasses.replace(self.spec, control_rate=checked_control_rate(control_rate))
        self._clock = self._clock_for(self.spec.control_rate)
        self._timing, self._spans, self._ready = tuple(self._clock), spans(self._clock), False
        self._learned = self._twin.learned and self._twin.learned.tables(self.chambers, self.pose_size, self.spec.dt)
        vars(self).pop("_stepper", None)

    def reset(self, seed: Seed | None = None, mask: Mask | None = None) -> Reading:
        """Put the robots in `mask`, or all, vented and at rest under their loads."""
        seeds, mask = seeds_for(seed, self.spec.size), checks.mask(mask, self.spec.size)
        if not (self._ready or mask.all()):
            raise RigError("the first reset must be of the whole batch")
        for robots in pieces(mask):
            self._restart(robots, seeds[robots])
        self._ready = True
        return self._last_reading()

    def copy_robots(self, other: "TwinRig", mask: Mask) -> Reading:
        """Give the robots in `mask` the state that they have in `other`, which is a copy of this rig."""
        for own, others in ((self.body, other.body), (self.air, other.air), (self._sensor, other._sensor)):
            _copy_lanes(own.blocks.view(np.uint64), others.blocks.view(np.uint64), len(own.blocks), mask)
        return self._last_reading()

    def _last_reading(self) -> Reading:
        out = np.empty(self.table_shape)
        run_blocks(report, self.spec.size, 1e-8, self.air.blocks, self._sensor.blocks, self._clock.rate, out)
        return self.reading_in(out)

    def step(self, setpoints: ArrayLike, during: Callable[[float], None] | None = None) -> Reading:
        """Apply setpoints of shape (B, chambers), in Pa gauge, for one control step.

        `during(seconds)` is called at the end of the step, and about every 20 ms within a longer one, with the time
        that has passed since the last call. It can read the true state.
        """
        return self._step(self._advance, checks.table("setpoints", setpoints, self.spec.size, self.chambers), during)

    def step_by_ticks(self, before_tick: Callable[[], None], during: Callable[[float], None] | None = None) -> Reading:
        """Run one control step with no new setpoints. `before_tick` can read and write `air` before each tick."""

        def advance(first: int, last: int, setpoints: Array, out: Array) -> int:
            for count in range(first, last):
                before_tick()
                if status := self._advance(count, count + 1, setpoints, out):
                    return status
            return 0

        return self._step(advance, _NO_SETPOINTS, during)

    @property
    def is_compiled(self) -> bool:
        """Whether `stages` does the whole of a step, which it does unless a subclass takes part from Python."""
        return all(getattr(type(self), name) is getattr(TwinRig, name) for name in ("step", "_step", "_advance"))

    def stages(self, setpoints: Array, out: Array) -> list[Stage]:
        """The kernels that do `step` and write its reading to `out`. If one returns a status, call `fail`."""
        return [self._stage(0, self._clock.ticks, setpoints, out), *([self._residual(out)] if self._learned else [])]

    def reading_in(self, out: Array) -> Reading:
        """The reading in the table that a step has written."""
        setpoints, pressures, pose, true_pose = self.columns
        return Reading(out[:, 0], out[setpoints], out[pressures], out[:, 1], out[pose], out[:, 2], out[true_pose])

    def fail(self) -> NoReturn:
        """Raise the error of a step that has diverged. A `reset` of the whole batch must follow."""
        self._ready = False
        raise self._failure()

    def get_state(self) -> RigState:
        """Copy all that changes as the rig runs, so that `set_state` can return to this moment exactly."""
        return RigState(self._identity(), self._ready, tuple(array.copy() for array in self._arrays()))

    def set_state(self, state: RigState) -> None:
        """Return to a state that `get_state` gave, on this rig or on one that was built in the same way."""
        if not isinstance(state, RigState):
            raise InvalidValueError(f"set_state takes what this rig's get_state returns, got a {type(state).__name__}")
        if state.identity != self._identity():
            raise InvalidValueError(
                "this state is of a rig with another twin, size, control rate, randomisation, scene or processor"
            )
        for array, saved in zip(self._arrays(), state.arrays, strict=True):
            array[...] = saved
        self._ready = state.ready

    def close(self) -> None:
        """Require a `reset` before the next step. A twin holds nothing that needs releasing."""
        self._ready = False

    def set_load(
        self, payload: ArrayLike | None = None, tip_force: ArrayLike | None = None, mask: Mask | None = None
    ) -> None:
        """Change the payload (B,) in kg, or the force on the tip (B, 2 or 3) in N, until it is set again.

        A force of 0 takes the force away.
        """
        size, loads = self.spec.size, {}
        if payload is not None:
            loads["payload"] = checks.shaped("payload", checks.finite("payload", payload, 0.0), (size,))
        if tip_force is not None:
            force = checks.finite("tip_force", tip_force)
            force = force if force.ndim == 0 and force == 0 else checks.vectors("tip_force", force, self.force_size)
            loads["force"] = checks.shaped("tip_force", force, (size, self.force_size))
        self.body.write(checks.mask(mask, size), **loads)

    def true_state(self) -> TrueState:
        """The state now, with no noise or delay. The pose and its rate are in the sensor's frame."""
        velocity = self._velocity() * self._twin.pose_sensor.gain
        return TrueState(
            self._sensor["true"] + self._sensor["correction"], velocity, self.air["pressure"], self.body["payload"]
        )

    def switchings(self) -> Array:
        """How often each chamber's solenoid valves have opened since the reset, of shape (B, chambers)."""
        return self.air["switchings"] if "switchings" in self.air.names else np.zeros((self.spec.size, self.chambers))

    def plant(self, name: str) -> Array:
        """Each robot's value of a randomised parameter, such as "stiffness", "gain" or "delay"."""
        for part in (self.body, self.air, self._sensor):
            if name in part.names:
                return part[name]
        raise unknown("parameter", name, self.body.names + self.air.names + self._sensor.names)

    @abstractmethod
    def _body_fields(self) -> dict[str, Any]:
        """The mechanics' parameters, as fields of their layout."""

    @abstractmethod
    def _settle(self, body: Batch) -> tuple[Array, Array]:
        """Put `body` at rest with no pressure. Return its poses, and the volumes that it has swept."""

    def _advance(self, first: int, last: int, setpoints: Array, out: Array) -> int:
        """Run the ticks from `first` up to `last` of a control step, and return the status."""
        return self._stepper(first, last, setpoints, out)

    @functools.cached_property
    def _stepper(self) -> Callable[..., int]:
        """The compiled stepper, bound to this rig's memory and clock."""
        stage, size = self._stage(), self.spec.size
        if size <= WIDTH:  # For a single block, the cost of each Python call shows.
            return functools.partial(stage.function, 0, 1, *stage.for_a_thread())
        return functools.partial(run_blocks, stage.function, size, stage.seconds_each, *stage.arguments)

    def _stage(self, *step: Any) -> Stage:
        """The stepper and its arguments. `step` is the last four, which `_advance` takes."""
        arguments = self._workspace, self._bodies(), self.air.blocks, self._sensor.blocks, self._timing
        return Stage(compile_stepper(self._model, self._stiff), self._seconds_each[self._stiff], arguments + step)

    def _residual(self, out: Array) -> Stage:
        assert self._learned
        return Stage(add_residual, 3e-7, (self.air.blocks, self._sensor.blocks, *self._learned, self._clock.rate, out))

    def __getstate__(self) -> dict[str, Any]:
        """A copy binds the stepper to its own memory."""
        return {name: value for name, value in vars(self).items() if name != "_stepper"}

    def _bodies(self) -> Any:
        """What the model's `body` takes as its `bodies`."""
        return self.body.blocks

    def _step(self, advance: Callable[..., int], setpoints: Array, during: Callable[[float], None] | None) -> Reading:
        if not self._ready:
            raise RigError("call reset before step")
        out = np.empty(self.table_shape)
        for first, last in self._spans:
            if advance(first, last, setpoints, out):
                self.fail()
            if during:
                during((last - first) * self._clock.tick)
        if self._learned:
            self._residual(out).run(self.spec.size)
        return self.reading_in(out)

    def _failure(self) -> Exception:
        return SolverError(
            "the twin cannot follow this motion: its loads or pressures are far too large for its "
            f"stiffness, damping and mass (the payload is {self.body['payload'].max():g} kg)"
        )

    def _clock_for(self, rate: float) -> Clock:
        return clock_for(rate, 1 if self._stiff else self._interval_ticks, self._longest_step)

    def _identity(self) -> tuple[Any, ...]:
        spec = self.spec
        return type(self).__name__, spec.twin, spec.size, spec.control_rate, self._randomization, self.obstacles, WIDTH

    def _arrays(self) -> list[Any]:
        """Views of all the memory that changes as the rig runs."""
        return [part.blocks.view(np.uint8) for part in (self.body, self.air, self._sensor)]

    @abstractmethod
    def _velocity(self) -> Array:
        """The rate of the pose."""

    def _restart(self, robots: Indices, seeds: Keys) -> None:
        body = Batch(self.body.blocks.dtype, len(seeds))
        loads = {name: self.body.read(name, robots) for name in ("payload", "force")}
        body.write(**self._drawn(self._body_fields(), seeds), **loads)
        pose, swept = self._settle(body)
        self.body.insert(robots, body)

        air = Batch(self.air.blocks.dtype, len(seeds))
        air.write(**self._drawn(self._twin.pneumatics.fields(self._clock.tick), seeds))
        air.write(generator=stream(seeds, "pressure noise"))
        start_at(air, swept)
        self.air.insert(robots, air)

        sensor, given = Batch(self._sensor.blocks.dtype, len(seeds)), self._twin.pose_sensor
        sensor.write(**self._drawn({**sensor_fields(given), "delay": given.delay}, seeds))
        sensor.write(generator=stream(seeds, "pose noise"), true=given.to_sensor(pose))
        sensor.write(gain=given.gain, offset=given.offset)
        if learned := self._twin.learned:
            vented = np.zeros((sensor.size, LAGS * self.chambers))
            sensor.write(correction=learned(np.hstack([vented, sensor["true"]]))[:, : self.pose_size])
        run_blocks(measure_rest, sensor.size, 1e-8, sensor.blocks)
        self._sensor.insert(robots, sensor)

    def _drawn(self, fields: dict[str, Any], seeds: Keys) -> dict[str, Any]:
        return self._randomization.apply(fields, seeds) if self._randomization else fields


@kernel
def _copy_lanes(target: NDArray[np.uint64], source: NDArray[np.uint64], blocks: int, mask: Mask) -> None:
    """Copy the robots in `mask` between the memory of two batches. Spare lanes go with the last robot."""
    size = len(target) // blocks
    for lane in range(blocks * WIDTH):
        if mask[min(lane, len(mask) - 1)]:
            first = lane // WIDTH * size + lane % WIDTH
            for word in range(first, first + size - lane % WIDTH, WIDTH):
                target[word] = source[word]
