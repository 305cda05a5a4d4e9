"""A gripper, an object and its support in MuJoCo, and the two trials that are run there."""

import math
from typing import Any, NamedTuple

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.compiled.batch import Indices
from softtwin.envs.reach import GRAVITY
from softtwin.errors import InvalidValueError
from softtwin.physics import Gripper
from softtwin.robots.gripper.grasping.objects import DEPTH, LINKS, TIME_STEP, Shape, grip_force, pace_of
from softtwin.sim import GripperTwin, Randomization
from softtwin.sim.mujoco.chains import Chain
from softtwin.sim.mujoco.gripper import MujocoGripper
from softtwin.sim.mujoco.scene import BASE, hold_firmly

# isort: split
# The imports above name the extra to install if this is missing.
import mujoco

_LEAST_GRAVITY, _SHAKE_SECONDS = 1.0, 2.0
_SHAKE = GRAVITY * np.array([0.15, 0.15, 0.3])
_SHAKE_RATES = math.tau * np.array([3.5, 4.5, 3.0])
"""The amplitudes in m/s² and the rates in rad/s of the palm's acceleration along x, y and z."""
_LOWERED, _DROPPED = 0.6, 0.5
"""How far the support is lowered, and how far an object has sunk when it counts as dropped, in finger lengths."""
_IMMOVABLE = 1e4
"""The inertia, over the object's mass, of what must keep the speed that it is given."""
_FRICTION_DAMPING = 0.05
"""The damping of friction in a pull, as a share of that along the normal."""
_SUPPORT, _FINGER = 2, 4
"""The bit of `contype` by which the support touches only the object, and the first of the fingers' bits."""

_GEOMS = mujoco.mjtGeom
_SHAPES = {
    "sphere": (_GEOMS.mjGEOM_SPHERE, (1, 0, 0), (0.4, 0.4, 0.4)),
    "cylinder": (_GEOMS.mjGEOM_CYLINDER, (1, 1, 0), (7 / 12, 7 / 12, 0.5)),
    "bar": (_GEOMS.mjGEOM_CAPSULE, (1, 1, 0), (1.21, 1.21, 0.46)),
    "cube": (_GEOMS.mjGEOM_BOX, (1, 1, 1), (2 / 3, 2 / 3, 2 / 3)),
}
"""Each shape's geom, with its size and its moments of inertia for a radius and a mass of 1. A bar lies along y."""


class SceneOptions(NamedTuple):
    """What all the objects of a batch have in common, and how finely their scene is simulated."""

    shape: Shape
    largest: float
    """The greatest diameter, in m."""
    depth: float | None = None
    """The distance from the palm to an object's centre, in m. The default is `DEPTH` finger lengths."""
    links: int = LINKS
    longest_step: float = TIME_STEP

    def center(self, gripper: Gripper) -> Array:
        """Where an object's centre starts."""
        return (self.depth or DEPTH * gripper.finger.length) * gripper.axis


class ObjectRig(MujocoGripper):
    """A batch of grippers, each with one object between its fingers. Here the fingers touch one another.

    Attributes:
        pace: the seconds that a trial allows for closing.
    """

    def __init__(
        self, twin: GripperTwin, size: int, randomization: Randomization | None, options: SceneOptions
    ) -> None:
        if twin.gripper.finger.gravity < _LEAST_GRAVITY:
            raise InvalidValueError(
                f"an object must be able to fall: finger.gravity must be at least {_LEAST_GRAVITY:g} m/s²"
            )
        self.options, self.center, self.pace = options, options.center(twin.gripper), pace_of(twin)
        super().__init__(
            twin, size, randomization, _scene(twin.gripper, options), None, options.links, options.longest_step
        )
        sensor = self.model.sensor("contacts")
        self._contacts = slice(sensor.adr[0], sensor.adr[0] + sensor.dim[0])

    @staticmethod
    def build(base: mujoco.MjsBody, twin: GripperTwin, links: int | None = None) -> list[Chain]:
        """Add the gripper, with a bit of `contype` for each finger that all the others answer to."""
        chains = MujocoGripper.build(base, twin, links)
        bits = [_FINGER << i for i in range(len(chains))]
        for finger, bit in zip(base.bodies, bits, strict=True):
            for geom in finger.find_all("geom")[len(chains[0].elements) // 2 :]:
                geom.contype, geom.conaffinity, geom.condim = bit, 1 | sum(bits) - bit, 1
        return chains

    def start(self, diameter: Array, mass: Array, friction: Array) -> Mask:
        """Reset all grippers and `place` their objects. Return which objects fit between the open fingers."""
        self.reset(0)
        self.place(diameter, mass, friction, np.ones(self.spec.size, bool))
        return np.asarray(self._engine.sensors[:, self._contacts.start] == 0)

    def place(self, diameter: Array, mass: Array, friction: Array, mask: Mask) -> None:
        """Give the grippers in `mask`, which have just been reset, their objects. Each array has shape (B,)."""
        world, (_, size, inertia), robots = self._open_engine(), _SHAPES[self.options.shape], np.flatnonzero(mask)
        radius, mass, friction = (each[robots, None, None] for each in (diameter / 2, mass, friction))
        geom, body = [self.model.geom("object").id], [self.model.body("object").id]
        # A real finger's contact has a width, and so resists twisting too.
        frictions = friction * np.array([1.0, self.gripper.finger_radius, 0.0])
        world.batch.joint("support").qpos[robots] = -radius[:, 0]
        world.vary(
            robots,
            geom_size=(geom, radius * size),
            geom_friction=(geom, frictions),
            # The support needs a mass, and not an armature, because the stiffness of its contact follows its mass.
            body_mass=([*body, self.model.body("support").id], mass[:, 0] * (1.0, _IMMOVABLE)),
            body_inertia=(body, mass * radius**2 * inertia),
            **self._fields_of_trial(friction),
        )
        world.batch.forward(robots)

    def press(self, pressures: Array) -> None:
        """Take a step with one pressure in all the fingers of each gripper."""
        self.step(np.outer(pressures, np.ones(self.chambers)))

    def squeeze(self) -> Array:
        """The sum of the normal forces between each gripper and its object, in N."""
        return np.asarray(self._engine.sensors[:, self._contacts][:, 1::4].sum(axis=1))

    def positions(self) -> Array:
        """Where each object's centre is, of shape (B, 3), in the gripper's world frame."""
        return np.array(self.world.joint("object").qpos[:, :3])

    def _blocked(self, mask: Mask) -> Mask:
        """The last episode's object is in no finger's way, because `place` replaces it after the reset."""
        return np.zeros_like(mask)

    def _add_sensors(self, spec: mujoco.MjSpec) -> None:
        fields, kinds = mujoco.mjtConDataField, mujoco.mjtObj
        found, force = (1 << int(each) for each in (fields.mjCONDATA_FOUND, fields.mjCONDATA_FORCE))
        pair = {"objtype": kinds.mjOBJ_BODY, "objname": "object", "reftype": kinds.mjOBJ_XBODY, "refname": BASE}
        numbers = found | force, 0, 2 * len(self._joints)  # The data, no reduction, and the most contacts.
        spec.add_sensor(name="contacts", type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=numbers, **pair)

    def _fields_of_trial(self, friction: Array) -> dict[str, Any]:
        """The further fields of the model that depend on the objects, as `World.vary` takes them."""
        return {}


class GraspRig(ObjectRig):
    """The trial of Grasp. The fingers close for `pace` seconds, the support sinks for as long, and the palm shakes.

    The shake acts as a changing gravity, which is exact in the frame of the palm.
    """

    @property
    def seconds(self) -> float:
        """The length of the whole trial."""
        return 2 * self.pace + _SHAKE_SECONDS

    def dropped(self) -> Mask:
        """Whether each object has fallen from its gripper."""
        return np.asarray(self.center[2] - self.positions()[:, 2] > _DROPPED * self.gripper.finger.length)

    def _advance(self, first: int, last: int, setpoints: Array, out: Array) -> int:
        world, finger = self.world, self.gripper.finger
        middle = world.bind("time") + (last - first) * self._clock.tick / 2
        lowering = np.where(middle < 2 * self.pace, np.maximum(middle / self.pace - 1, 0), 0.0)
        world.joint("support").qvel[:, 0] = -2 * _LOWERED * finger.length / self.pace * lowering
        shaken = np.maximum(middle - 2 * self.pace, 0)[:, None]
        world.expand("opt.gravity")[:] = (0.0, 0.0, -finger.gravity) - _SHAKE * np.sin(_SHAKE_RATES * shaken)
        return super()._advance(first, last, setpoints, out)


class PullRig(ObjectRig):
    """A tensile test. The object is clamped while the fingers close, and then drawn out along the palm's axis.

    The clamp is an inertia so large that it barely slows. How much it does gives the mean force over a step.
    """

    def clamp(self, diameter: Array, friction: Array) -> Mask:
        """Reset all grippers and clamp their objects. Return which objects fit; the others are taken away."""
        fits = self.start(diameter, np.full(len(diameter), self._inertia / _IMMOVABLE**2), friction)
        far = 100 * self.gripper.finger.length
        self.world.joint("support").qpos = -2 * far
        self.world.joint("object").qpos[~fits, :3] += far * self.gripper.axis
        return fits

    def pull(self, pressures: Array, speed: float) -> Array:
        """Take a step at these pressures, while the objects move out at this speed. Return the mean resistance in N."""
        velocity = self.world.joint("object").qvel
        velocity[:] = np.r_[speed * self.gripper.axis, np.zeros(3)]
        self.press(pressures)
        return np.asarray(self._inertia * (speed - velocity[:, :3] @ self.gripper.axis) / self.spec.dt)

    @property
    def _inertia(self) -> float:
        return _IMMOVABLE * grip_force(self._twin) / GRAVITY  # type: ignore[arg-type]

    def _add_sensors(self, spec: mujoco.MjSpec) -> None:
        """Also make contacts that slide smoothly.

        MuJoCo lifts a sliding contact in proportion to the damping of its friction. With the usual damping the fingers
        would hop, and lose up to a quarter of their friction. Only an explicit pair can have less.
        """
        super()._add_sensors(spec)
        spec.option.impratio = 300.0
        for index, geom in enumerate(spec.body(BASE).find_all("geom")):
            geom.name = geom.name or f"{BASE}/surface{index}"
            spec.add_pair(geomname1="object", geomname2=geom.name, solimp=(0.95, 0.95, 0.001, 0.5, 2.0))

    def _prepare_model(self, dofs: Indices) -> None:
        super()._prepare_model(dofs)
        self.model.pair_solref = self.model.pair_solreffriction = self.model.geom(f"{BASE}/palm").solref
        self.model.pair_solreffriction[:, 1] *= _FRICTION_DAMPING

    def _fields_of_trial(self, friction: Array) -> dict[str, Any]:
        return {
            "dof_armature": (self.model.joint("object").dofadr[0] + np.arange(6), self._inertia),
            "pair_friction": (np.arange(self.model.npair), np.maximum(friction, mujoco.mjMINMU) * np.ones(5)),
        }


def _scene(gripper: Gripper, options: SceneOptions) -> mujoco.MjSpec:
    """The largest object, because MuJoCo keeps its bounding boxes, on a support that only the object touches."""
    spec, length, (kind, size, _) = mujoco.MjSpec(), gripper.finger.length, _SHAPES[options.shape]
    center, radius = options.center(gripper), options.largest / 2
    spec.option.gravity = 0.0, 0.0, -gripper.finger.gravity
    hold_firmly(spec)
    support = spec.worldbody.add_body(name="support", pos=center - (0, 0, length), gravcomp=1.0)
    support.add_joint(name="support", type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(0, 0, 1))
    slippery = {
        "condim": 1,
        "priority": 1,
        "solref": (2 * options.longest_step, 1.0),
        "solimp": (0.99, 0.99, 0.001, 0.5, 2.0),
    }
    support.add_geom(type=_GEOMS.mjGEOM_BOX, size=(length,) * 3, mass=1e-3, contype=_SUPPORT, conaffinity=0, **slippery)
    body = spec.worldbody.add_body(name="object", pos=center, quat=(1, options.shape == "bar", 0, 0))
    body.add_freejoint(name="object")
    body.add_geom(name="object", type=kind, size=np.multiply(radius, size), condim=4, conaffinity=_SUPPORT)
    return spec
