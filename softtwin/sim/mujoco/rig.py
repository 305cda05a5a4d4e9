"""The base class of every robot's rig in MuJoCo."""

import hashlib
import pkgutil
from abc import abstractmethod
from typing import Any, Self

import mujoco
import numpy as np

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled.batch import Indices
from softtwin.compiled.random import Keys
from softtwin.errors import InvalidValueError, SolverError
from softtwin.parameters import Parameters
from softtwin.registry import find_robot, robots
from softtwin.sim.catalog import twin_of
from softtwin.sim.engine.rig import SHORTEST_STEP, EngineRig
from softtwin.sim.engine.tracker import Tracker
from softtwin.sim.mujoco.scene import (
    BASE,
    LONGEST_STEP,
    Scene,
    add_tracking,
    attach,
    compiled,
    free_bodies,
    open_scene,
    suit_surfaces,
)
from softtwin.sim.mujoco.world import World
from softtwin.sim.randomization import Randomization
from softtwin.sim.readout import DIVERGED

MAX_SIZE = 65_536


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
        twin: a twin, or a `Beam`, an `Arm` or a `Trunk`.
        scene: a `mujoco.MjSpec`, which is copied, or the path of an MJCF file.
        mount: the scene's site or body that carries the robot. The default is the origin. In that frame, z is up.
        links: the number of elements in a beam, or in each segment of a trunk. The default follows from the robot.
        longest_step: MuJoCo's longest time step, in s. The default follows from the robot and the scene.

    Attributes:
        model: the `mujoco.MjModel` of the robot in its scene.
    """

    _joints: list[str]
    """The names of the joints that we drive, in the order that `_exchange` takes them."""
    _tips: list[tuple[str, str]]
    """The name of each body that takes the loads, and that of the body whose frame the force is given in."""
    _reach: float
    """The distance at the tip for one unit of the pose, in m."""

    def __new__(cls, twin: Parameters | None = None, *_: Any, **__: Any) -> Self:
        if cls is MujocoRig and not isinstance(twin, Parameters):
            raise InvalidValueError(f"give a twin, a Beam, an Arm or a Trunk, not a {type(twin).__name__}")
        return super().__new__(rig_class(twin_of(twin)) if cls is MujocoRig and twin else cls)

    def __init__(
        self,
        twin: Parameters,
        size: int = 1,
        randomization: Randomization | None = None,
        scene: Scene | None = None,
        mount: str | None = None,
        links: int | None = None,
        longest_step: float | None = None,
    ) -> None:
        whole, size = twin_of(twin), checks.whole("the number of robots in MuJoCo", size, 1, MAX_SIZE)
        robot = mujoco.MjSpec()
        self._describe(self.build(robot.worldbody.add_body(name="base"), whole, links), whole)
        spec = open_scene(scene, self.gravity_of(whole))
        objects = free_bodies(spec)
        attach(spec, robot, mount)
        self._add_sensors(spec)
        for index, name in enumerate(objects):
            add_tracking(spec, f"{BASE}/object{index}", name)
        self.model = compiled(spec)
        self.model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
        starts = [self.model.sensor(f"{BASE}/object{index}").adr[0] for index in range(len(objects))]
        self._tracked = np.add.outer(np.array(starts, np.intp), np.arange(3)).ravel()
        self._chosen_step = longest_step is not None
        if longest_step is None:
            self._step_limit = min(LONGEST_STEP, self.model.opt.timestep)
        else:
            self._step_limit = float(checks.finite("longest_step", longest_step, SHORTEST_STEP))
        data = mujoco.MjData(self.model)
        mujoco.mj_resetDataKeyframe(self.model, data, 0)
        mujoco.mj_kinematics(self.model, data)
        self._tip_bodies = np.array([self.model.body(f"{BASE}/{tip}").id for tip, _ in self._tips])
        self._push_frames = np.array([data.body(f"{BASE}/{name}").xmat.reshape(3, 3) for _, name in self._tips])
        buffer = np.empty(mujoco.mj_sizeModel(self.model), np.uint8)
        mujoco.mj_saveModel(self.model, None, buffer)
        self._fingerprint = hashlib.sha256(buffer.data).hexdigest()
        super().__init__(whole, size, randomization)  # type: ignore[call-arg, arg-type]
        if objects:
            self._tracker = Tracker(size, len(objects), whole.pose_sensor, self._reach)

    @staticmethod
    @abstractmethod
    def build(base: mujoco.MjsBody, twin: Any, links: int | None = None) -> Any:
        """Add the robot to the body `base`, with its linear springs and dampers, for a world whose z is up."""

    @staticmethod
    @abstractmethod
    def gravity_of(twin: Any) -> float:
        """The size of the twin's gravity, in m/s²."""

    @property
    def world(self) -> mujoco.batch.Batch:
        """MuJoCo's simulations, one for each robot. Through it a program reads and sets all else in the scene."""
        return self._open_engine().batch

    def set_control_rate(self, control_rate: float) -> None:
        """Set the steps a second, from 10 to 200. A `reset` of the whole batch must follow."""
        super().set_control_rate(control_rate)
        if self._engine and self.time_step != self.model.opt.timestep:
            self._engine = None

    @abstractmethod
    def _describe(self, built: Any, twin: Any) -> None:
        """Set `_joints`, `_tips` and `_reach` from what `build` returned."""

    def _add_sensors(self, spec: mujoco.MjSpec) -> None:
        """Add the sensors that the rig reads to the scene."""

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
