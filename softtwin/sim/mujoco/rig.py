"""The base class of every robot's rig in MuJoCo."""

import copy
import math
import pkgutil
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled import Batch
from softtwin.compiled.batch import Indices
from softtwin.compiled.random import Keys, Seed, seeds_for
from softtwin.errors import InvalidValueError, SolverError
from softtwin.files import FilePath
from softtwin.parameters import Parameters
from softtwin.physics.air.flow import start_at
from softtwin.physics.contact.obstacles import Obstacle, checked_obstacles
from softtwin.physics.material import Material
from softtwin.registry import find_robot, robots
from softtwin.rig import Reading
from softtwin.sim.catalog import twin_from
from softtwin.sim.engine.rig import SHORTEST_STEP, EngineRig
from softtwin.sim.engine.tracker import Tracker
from softtwin.sim.mujoco.scene import (
    BASE,
    LONGEST_STEP,
    Scene,
    add_contact_sensors,
    add_obstacles,
    add_tracking,
    at_start,
    attach,
    compiled,
    fingerprint,
    free_bodies,
    gravity_in_base,
    in_base,
    open_scene,
    require_options,
    suit_surfaces,
)
from softtwin.sim.mujoco.world import World
from softtwin.sim.randomization import Randomization
from softtwin.sim.readout import DIVERGED

MAX_SIZE = 65_536

_DEEPEST_START = 0.005
"""How far a robot may reach into the scene after a reset, as a share of its length."""
_SHAPES_ON_THE_WAY = 16
_MOST_QUARTER_SWINGS = 100
_STILL = 1e-4
"""A robot is at rest if its joints turn by less than this in a quarter of a swing, in rad and all together."""


class Chambers(NamedTuple):
    """The actuators that stand for a robot's chambers in a plain model, with what is needed to suit their gains."""

    motors: list[mujoco.MjsActuator]
    """One for each air line. Its control is the pressure, in Pa, on a robot whose material is ideal."""
    material: Material
    bend_per_pressure: float
    """The largest strain that one Pa then causes, in rad."""


def rig_class(twin: Any) -> Any:
    """The subclass of `MujocoRig` that runs this twin."""
    if not (name := find_robot(twin.robot).engines.get("mujoco")):
        able = ", ".join(name for name, each in robots().items() if "mujoco" in each.engines)
        raise InvalidValueError(f"the {twin.robot} robot has no model in MuJoCo. The robots that have one are: {able}")
    return pkgutil.resolve_name(name)


class MujocoRig(EngineRig):
    """A batch of robots in MuJoCo, each in its own copy of a scene, with the twin's air, materials and sensors.

    The scene's free bodies are the reading's `bodies`, in the frame of the robot's base. They are tracked with the pose
    sensor's delay, and with its noise at the tip. A reset puts the scene at its first keyframe, if it has one.

    Args:
        twin: a twin, its file, or a `Beam`, an `Arm` or a `Trunk`.
        scene: a `mujoco.MjSpec`, which is copied, or the path of an MJCF file.
        mount: the scene's site or body that carries the robot. The default is the origin. In that frame, z is up.
        links: the number of elements in a beam, or in each segment of a trunk. The default follows from the robot.
        longest_step: MuJoCo's longest time step, in s. The default follows from the robot and the scene.
        obstacles: fixed planes, spheres and capsules in the frame of the robot's base, as a twin takes them.

    Attributes:
        model: the `mujoco.MjModel` of the robot in its scene.
    """

    takes_obstacles = True

    _joints: list[str]
    """The names of the joints that we drive, in the order that `_exchange` takes them."""
    _tips: list[tuple[str, str]]
    """The name of each body that takes the loads, and that of the body whose frame the force is given in."""
    _length: float
    """The robot's length, in m."""
    _dimensions = 3
    """The number of components of an obstacle's vectors."""
    _weightless = False
    """Whether `_settle` leaves out gravity and the loads."""

    def __new__(cls, twin: Any = None, *_: Any, **__: Any) -> Self:
        return super().__new__(rig_class(twin_from(twin)) if cls is MujocoRig else cls)

    def __init__(
        self,
        twin: Parameters | FilePath,
        size: int = 1,
        randomization: Randomization | None = None,
        scene: Scene | None = None,
        mount: str | None = None,
        links: int | None = None,
        longest_step: float | None = None,
        obstacles: Iterable[Obstacle] | None = None,
    ) -> None:
        whole, size = twin_from(twin), checks.whole("the number of robots in MuJoCo", size, 1, MAX_SIZE)
        self.obstacles, gravity = checked_obstacles(obstacles, self._dimensions), self.gravity_of(whole)
        self._alone, self._chosen_step = scene is None and not self.obstacles, longest_step is not None
        robot = mujoco.MjSpec()
        base = robot.worldbody.add_body(name="base")
        self._describe(self.build(base, self._as_built(whole), links), whole)
        weight = Rotation.from_quat(base.quat, scalar_first=True).inv().apply((0.0, 0.0, -gravity))
        spec = open_scene(scene, gravity)
        require_options(spec)
        if self.obstacles:
            add_obstacles(robot.worldbody.add_body(name="obstacles", quat=base.quat), self.obstacles, self._length)
            spec.option.enableflags |= mujoco.mjtEnableBit.mjENBL_SPECULATIVE  # Nothing thin is then passed through.
        objects = free_bodies(spec)
        attach(spec, robot, mount)
        self._add_sensors(spec)
        for index, name in enumerate(objects):
            add_tracking(spec, f"{BASE}/object{index}", name)
        self.model = compiled(spec)
        starts = [self.model.sensor(f"{BASE}/object{index}").adr[0] for index in range(len(objects))]
        self._tracked = np.add.outer(np.array(starts, np.intp), np.arange(3)).ravel()
        if longest_step is None:
            self._step_limit = min(LONGEST_STEP, self.model.opt.timestep)
        else:
            self._step_limit = float(checks.finite("longest_step", longest_step, SHORTEST_STEP))
        data = at_start(self.model)
        self._turned = not np.allclose(gravity_in_base(self.model, data), weight, atol=1e-3 * abs(gravity))
        self._tip_bodies = np.array([self.model.body(f"{BASE}/{tip}").id for tip, _ in self._tips])
        self._push_frames = np.array([data.body(f"{BASE}/{name}").xmat.reshape(3, 3) for _, name in self._tips])
        self._fingerprint = fingerprint(self.model)
        super().__init__(whole, size, randomization)  # type: ignore[call-arg, arg-type]
        if objects:
            reach = 1.0 if find_robot(whole.robot).unit == "m" else self._length
            self._tracker = Tracker(size, len(objects), whole.pose_sensor, reach)

    @staticmethod
    @abstractmethod
    def build(base: mujoco.MjsBody, twin: Any, links: int | None = None) -> Any:
        """Add the robot to the body `base`, with its linear springs and dampers, for a world whose z is up."""

    @staticmethod
    @abstractmethod
    def add_chambers(spec: mujoco.MjSpec, built: Any, twin: Any) -> Chambers:
        """Add what a plain model needs beside the parts that `build` has added and returned: above all, its motors."""

    @staticmethod
    @abstractmethod
    def gravity_of(twin: Any) -> float:
        """The size of the twin's gravity, in m/s²."""

    @property
    def world(self) -> mujoco.batch.Batch:
        """MuJoCo's simulations, one for each robot. Through it a program reads and sets all else in the scene."""
        return self._open_engine().batch

    def contact_force(self) -> Array:
        """The sum of the forces of the scene on each robot in the last step, in N and in the base's frame: (B, 3)."""
        if self._alone:
            return np.zeros((self.spec.size, 3))
        return in_base(self.world, -self.world.sensor(f"{BASE}/force").data)

    def reset(self, seed: Seed | None = None, mask: Mask | None = None) -> Reading:
        """Put the robots in `mask`, or all, vented and at rest under their loads, and their scenes at the start.

        A robot starts in the twin's shape at rest. If something may be in the way of that shape, or if gravity at the
        mount is not the twin's, it starts unloaded and sinks to rest while the scene is held still.
        """
        seeds, mask = seeds_for(seed, self.spec.size), checks.mask(mask, self.spec.size)
        reading = super().reset(seeds, mask)
        if mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_SENSOR, f"{BASE}/gap") < 0:
            return reading
        sinking = mask if self._turned or self.obstacles else self._blocked(mask)
        if not sinking.any():
            return reading
        self._weightless = True
        try:
            super().reset(seeds, sinking)
        finally:
            self._weightless = False
        depth = self._depths()[sinking].max()
        try:
            self._sink(sinking)
            stuck = self._depths()[sinking].max() > _DEEPEST_START * self._length
        except SolverError:
            if not (stuck := depth > _DEEPEST_START * self._length):
                raise
        if stuck:
            self._ready = False
            raise InvalidValueError(
                f"the robot starts {1e3 * depth:.3g} mm deep in the scene, and cannot get out: move one of them"
            )
        return self._last_reading()

    def _depths(self) -> Array:
        """How far each robot reaches into the scene, in m."""
        return np.asarray(-self._engine.sensors[:, self.model.sensor(f"{BASE}/gap").adr[0]])

    def _blocked(self, mask: Mask) -> Mask:
        """Which of these robots meet the scene on the way from their unloaded shape to their present one."""
        blocked = np.zeros_like(mask)
        for _ in self._open_engine().shapes_on_the_way(np.flatnonzero(mask), _SHAPES_ON_THE_WAY):
            blocked |= self._depths() > 0
        return blocked & mask

    def _settle(self, body: Batch) -> tuple[Array, Array]:
        loads = {name: body[name] for name in ("gravity", "force") if self._weightless}
        body.write(**dict.fromkeys(loads, 0.0))
        rest: tuple[Array, Array] = super()._settle(body)  # type: ignore[safe-super]
        body.write(**loads)
        return rest

    def _sink(self, mask: Mask) -> None:
        """Let these vented robots come to rest, and leave the others as they are."""
        parts, robots = (self._sensor, self.body, self.air, *self._own_batches()), np.flatnonzero(mask)
        kept, tracker, self._tracker = copy.deepcopy(parts), self._tracker, None
        vented = copy.deepcopy(self.air)
        try:
            with self._open_engine().holding(robots):
                self._come_to_rest(robots)
        finally:
            self._tracker = tracker
            for part, before in zip(parts, kept, strict=True):
                part.write(~mask, **{name: before[name] for name in part.names})
        start_at(vented, self.air["swept"])
        self.air.write(mask, **{name: vented[name] for name in vented.names})
        self._sensor.write(mask, steps=0.0, generator=kept[0]["generator"])

    def _come_to_rest(self, robots: Indices) -> None:
        """Step until the robots are still. Each is stopped whenever it slows, which takes its energy quickly."""
        world, vented = self._open_engine(), np.zeros((self.spec.size, self.chambers))
        steps = math.ceil(self._quarter_swing() / self.spec.dt)
        speeds = np.zeros(self.spec.size)
        self.air.write(volume=1e6 * self.air["volume"])  # The gas then does not resist.
        for _ in range(_MOST_QUARTER_SWINGS):
            fastest = np.zeros(self.spec.size)
            for _ in range(steps):
                self._step(self._advance, vented, None)
                before, speeds = speeds, world.speeds()
                fastest, slowing = np.maximum(fastest, speeds), robots[(speeds < before)[robots]]
                world.stop(slowing)
                speeds[slowing] = 0.0
            self._relax()
            world.moving = robots = robots[fastest[robots] * steps * self.spec.dt > _STILL]
            if not len(robots):
                break

    def set_control_rate(self, control_rate: float) -> None:
        """Set the steps a second, from 10 to 200. A `reset` of the whole batch must follow.

        If MuJoCo's time step changes with it, `world` is built anew.
        """
        super().set_control_rate(control_rate)
        if self._engine and self.time_step != self.model.opt.timestep:
            self._engine = None

    @abstractmethod
    def _describe(self, built: Any, twin: Any) -> None:
        """Set `_joints`, `_tips` and `_length` from what `build` returned."""

    def _add_sensors(self, spec: mujoco.MjSpec) -> None:
        """Add the sensors that the rig reads to the scene."""
        if not self._alone:
            add_contact_sensors(spec)

    def _as_built(self, twin: Any) -> Any:
        """The twin that `build` is given, once the obstacles are known to suit it."""
        return twin

    @abstractmethod
    def _relax(self) -> None:
        """Let the material forget its past, as it has in an equilibrium."""

    @abstractmethod
    def _quarter_swing(self) -> float:
        """A quarter of the robot's longest period, or the time in which it creeps to rest if that is longer, in s."""

    @abstractmethod
    def _prepare_model(self, dofs: Indices) -> None:
        """Suit `model`, in which our joints have these degrees of freedom, to the time step."""

    @abstractmethod
    def _start(self, robots: Indices, seeds: Keys) -> None:
        """Give MuJoCo these robots' parameters, and put them at the rest that the twin has found."""

    def _open_engine(self) -> World:
        if not self._engine:
            names = [f"{BASE}/{name}" for name in self._joints]
            joints = np.array([self.model.joint(name).id for name in names])
            self.model.opt.timestep = self.time_step
            self.model.jnt_stiffness[joints] = self.model.dof_damping[self.model.jnt_dofadr[joints]] = 0.0
            suit_surfaces(self.model, self.time_step)
            self._prepare_model(self.model.jnt_dofadr[joints])
            mujoco.mj_setConst(self.model, mujoco.MjData(self.model))
            self._engine = World(self.model, self.spec.size, names, self._tracked)
        world: World = self._engine
        return world

    def _identity(self) -> tuple[Any, ...]:
        return *super()._identity(), self._fingerprint

    def _restart(self, robots: Indices, seeds: Keys) -> None:
        super()._restart(robots, seeds)
        world = self._open_engine()
        self._start(robots, seeds)
        self._hand_over_loads(robots)
        if self._tracker:
            positions = world.positions()[robots].reshape(len(robots), -1, 3)
            self._tracker.restart(robots, seeds, self._sensor.read("delay", robots), positions)

    def _hand_over_loads(self, robots: Indices) -> None:
        world, force = self._open_engine(), self.body.read("force", robots)
        world.vary(robots, body_mass=(self._tip_bodies, self.body.read("payload", robots)[:, None]))
        pushes = (self._push_frames[:, :, : force.shape[-1]] @ force[:, None, :, None])[..., 0]
        world.batch.bind("xfrc_applied")[robots[:, None], self._tip_bodies, :3] = pushes

    def _advance(self, first: int, last: int, setpoints: Array, out: Array) -> int:
        return super()._advance(first, last, setpoints, out) or (DIVERGED if self._engine.trouble() else 0)

    def _failure(self) -> Exception:
        cause = self._engine.trouble() or "the robot has bent or moved further than its model can"
        return SolverError(
            f"MuJoCo cannot follow this motion in steps of {1e3 * self.time_step:.3g} ms: {cause}. Check the loads and "
            f"the scene, or give a shorter longest_step (the payload is {self.body['payload'].max():g} kg)"
        )
