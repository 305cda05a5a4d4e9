"""A robot's MuJoCo model, put into a scene: the user's own, or an empty one."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from softtwin.checks import Array
from softtwin.errors import FileError, InvalidValueError, unknown
from softtwin.files import FilePath
from softtwin.physics.contact.obstacles import Obstacles, Plane, Sphere

Scene: TypeAlias = FilePath | mujoco.MjSpec

BASE = "softtwin"
"""The name of the robot's base in a scene. The names of all its other parts start with this and a slash."""
LONGEST_STEP = 0.002
"""The longest step that a rig chooses by itself, in s. It is MuJoCo's default."""
_NO_CREEP = 1e5
"""The `impratio` among obstacles. A stiff robot that creeps by only some µm loses the force of its friction."""


def _firmest_contact(step: float) -> tuple[float, float]:
    """The `solref` of the stiffest contact without rebound at this step. In this form it overrides the other geom's."""
    return -1 / (2 * step) ** 2, -1 / step


_FIRM = {"solimp": (0.99, 0.99, 0.001, 0.5, 2.0), "solref": _firmest_contact(LONGEST_STEP)}
"""A chain is so light that MuJoCo's default contact, whose stiffness follows the mass, would let it sink in."""
SURFACE = {"contype": 0, "conaffinity": 1, "friction": (0.0, 0.0, 0.0), "rgba": (0.3, 0.55, 0.8, 1.0), **_FIRM}
"""The attributes of a robot's geoms. They take the friction of whatever they touch, and do not touch each other."""


def upright(gravity: ArrayLike) -> Array:
    """The quaternion of the least turn that makes this gravity, given in a body's frame, point along −z."""
    quat = np.empty(4)
    mujoco.mju_quatZ2Vec(quat, -np.asarray(gravity, float))
    return quat * [1, -1, -1, -1]


def hold_firmly(spec: mujoco.MjSpec, ratio: float = 10.0) -> None:
    """Choose the friction cones with which an object does not creep out of a grasp. `ratio` is MuJoCo's `impratio`."""
    spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, ratio


def open_scene(scene: Scene | None, gravity: float) -> mujoco.MjSpec:
    """A copy of the user's scene, or else an empty one with gravity of this size."""
    if scene is None:
        spec = mujoco.MjSpec()
        spec.option.gravity = 0.0, 0.0, -gravity
        hold_firmly(spec, _NO_CREEP)
        return spec
    if isinstance(scene, mujoco.MjSpec):
        spec = scene.copy()
    elif not isinstance(scene, str | Path):
        raise InvalidValueError(f"scene must be a mujoco.MjSpec or the path of an MJCF file, got {scene!r}")
    elif not Path(scene).is_file():
        raise FileError(f"the scene {str(scene)[:200]!r} is not a file: for MJCF as text, use MjSpec.from_string")
    else:
        try:
            spec = mujoco.MjSpec.from_file(str(scene))
        except ValueError as error:
            raise InvalidValueError(f"MuJoCo cannot read {scene}: {error}") from None
    return spec


def require_options(spec: mujoco.MjSpec) -> None:
    """Set the options that a rig depends on: every body stays, awake and sensed, and a divergence is not hidden."""
    spec.compiler.fusestatic = False
    spec.option.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
    spec.option.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
    if spec.option.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        raise InvalidValueError("the scene's integrator must not be RK4, because the air is stepped once in each step")


def attach(scene: mujoco.MjSpec, robot: mujoco.MjSpec, mount: str | None) -> None:
    """Fix the robot's body "base" to the scene's site or body `mount`, or else to the origin."""
    if mount is not None and (site := scene.site(mount)):
        place = {"site": site}
    elif body := scene.body("world" if mount is None else mount):
        place = {"frame": body.add_frame()}
    else:
        raise unknown("mount", mount, [each.name for each in (*scene.sites, *scene.bodies) if each.name])
    with _building():
        scene.attach(robot, prefix=f"{BASE}/", **place)
        scene.body(f"{BASE}/base").name = BASE


def add_obstacles(body: mujoco.MjsBody, obstacles: Obstacles, size: float) -> None:
    """Add the twin's obstacles to a body. A plane is endless, and is drawn out to `size`."""
    kinds = mujoco.mjtGeom

    def spatial(vector: tuple[float, ...]) -> Array:
        return np.pad(vector, (0, 3 - len(vector)))

    for each in obstacles:
        rubbing = {"friction": (each.friction, 0.0, 0.0), "condim": 3 if each.friction else 1}
        geom = body.add_geom(priority=1, **rubbing, **_FIRM)
        if isinstance(each, Plane):
            geom.type, geom.size, geom.pos = kinds.mjGEOM_PLANE, (size, size, size), spatial(each.point)
            mujoco.mju_quatZ2Vec(geom.quat, spatial(each.normal))
        elif isinstance(each, Sphere) or each.start == each.end:
            center = each.center if isinstance(each, Sphere) else each.start
            geom.type, geom.size, geom.pos = kinds.mjGEOM_SPHERE, (each.radius, 0.0, 0.0), spatial(center)
        else:
            geom.type, geom.size = kinds.mjGEOM_CAPSULE, (each.radius, 0.0, 0.0)
            geom.fromto = np.r_[spatial(each.start), spatial(each.end)]


def add_tracking(spec: mujoco.MjSpec, name: str, body: str) -> None:
    """Add a sensor of a body's position in the frame of the robot's base."""
    frame = mujoco.mjtObj.mjOBJ_XBODY
    kind = mujoco.mjtSensor.mjSENS_FRAMEPOS
    spec.add_sensor(name=name, type=kind, objtype=frame, objname=body, reftype=frame, refname=BASE)


def add_contact_sensors(spec: mujoco.MjSpec) -> None:
    """Add sensors of the robot's net force on the scene, of its deepest contact, and of the turn of its base."""
    fields, kinds, base = (
        mujoco.mjtConDataField,
        mujoco.mjtSensor,
        {"objtype": mujoco.mjtObj.mjOBJ_XBODY, "objname": BASE},
    )
    least, net = 1, 3
    for name, data, reduction in (("force", fields.mjCONDATA_FORCE, net), ("gap", fields.mjCONDATA_DIST, least)):
        spec.add_sensor(name=f"{BASE}/{name}", type=kinds.mjSENS_CONTACT, intprm=(1 << int(data), reduction, 1), **base)
    spec.add_sensor(name=f"{BASE}/turn", type=kinds.mjSENS_FRAMEQUAT, **base)


def add_obstacle_sensors(spec: mujoco.MjSpec, most: int) -> None:
    """Add sensors of the `most` strongest contacts between the obstacles and the robot, and of where its base is."""
    fields, kinds, frame = mujoco.mjtConDataField, mujoco.mjtSensor, mujoco.mjtObj.mjOBJ_XBODY
    wanted = fields.mjCONDATA_FORCE, fields.mjCONDATA_POS, fields.mjCONDATA_NORMAL, fields.mjCONDATA_TANGENT
    pair = {"objtype": frame, "objname": f"{BASE}/obstacles", "reftype": frame, "refname": BASE}
    numbers = sum(1 << int(each) for each in wanted), 2, most  # The data, sorted by force, and the most contacts.
    spec.add_sensor(name=f"{BASE}/contacts", type=kinds.mjSENS_CONTACT, intprm=numbers, **pair)
    spec.add_sensor(name=f"{BASE}/place", type=kinds.mjSENS_FRAMEPOS, objtype=frame, objname=BASE)


def in_base(world: mujoco.batch.Batch, vectors: Array) -> Array:
    """Vectors of shape (B, ..., 3), turned from the world's axes to those of each robot's base."""
    turns = Rotation.from_quat(world.sensor(f"{BASE}/turn").data.copy(), scalar_first=True).as_matrix()
    return np.asarray(np.einsum("b...i,bij->b...j", vectors, turns))


def obstacle_forces(world: mujoco.batch.Batch) -> tuple[Array, Array, Array]:
    """The obstacles' contacts in the base's frame: their points and forces (B, most, 3), and their normal forces."""
    data = world.sensor(f"{BASE}/contacts").data
    parts, point, normal, tangent = np.moveaxis(data.reshape(len(data), -1, 4, 3), 2, 0)
    force = parts[..., :1] * normal + parts[..., 1:2] * tangent + parts[..., 2:] * np.cross(normal, tangent)
    return in_base(world, point - world.sensor(f"{BASE}/place").data[:, None]), in_base(world, force), parts[..., 0]


def depth_near(model: mujoco.MjModel, name: str, reach: float) -> float:
    """How deep the robot's part `name` starts in the scene within `reach` of its origin, in m.

    Free bodies do not count, because they can be moved before the first step.
    """
    data, part = at_start(model), f"{BASE}/{name}/"
    mujoco.mj_fwdKinematics(model, data)
    mujoco.mj_collision(model, data)
    names = [model.body(index).name for index in range(model.nbody)]
    free = np.isin(model.body_rootid, model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE])
    ours = np.array([each.startswith(part) for each in names])
    fixed = ~free & [not each.startswith(f"{BASE}/") for each in names]
    first, second = model.geom_bodyid[data.contact.geom].T
    near = np.linalg.norm(data.contact.pos - data.body(part[:-1]).xpos, axis=1) < reach
    counted = near & (data.contact.geom >= 0).all(axis=1) & (ours[first] & fixed[second] | fixed[first] & ours[second])
    return float(-data.contact.dist[counted].min(initial=0.0))


def free_bodies(spec: mujoco.MjSpec) -> list[str]:
    """The names of the bodies that have a free joint. Those without a name are given one."""
    bodies = [joint.parent for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE]
    for index, body in enumerate(bodies):
        body.name = body.name or f"{BASE} object {index}"
    return [body.name for body in bodies]


def suit_surfaces(model: mujoco.MjModel, step: float) -> None:
    """Suit the robot's contacts to the time step, and to the scene's rule for the friction between two geoms."""
    bodies = np.array([model.body(index).name.partition("/")[0] == BASE for index in range(model.nbody)])
    ours = bodies[model.geom_bodyid] & (model.geom_solref[:, 0] < 0)
    model.geom_solref[ours] = _firmest_contact(step)
    if model.opt.fricmix != mujoco.mjtFricMix.mjFRICMIX_MAX:
        model.geom_friction[ours & (model.geom_priority == 0) & (model.geom_friction[:, 0] == 0), 0] = 1.0


def compiled(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """The model of a spec."""
    with _building():
        return spec.compile()


@contextmanager
def _building() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InvalidValueError(f"MuJoCo cannot build the robot in this scene: {error}") from None


def at_start(model: mujoco.MjModel) -> mujoco.MjData:
    """The data of a model with its bodies placed as at its first keyframe, if it has one."""
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_kinematics(model, data)
    return data


def gravity_in_base(model: mujoco.MjModel, data: mujoco.MjData) -> Array:
    """The scene's gravity in the frame of the robot's base."""
    return np.asarray(model.opt.gravity @ data.body(BASE).xmat.reshape(3, 3))


def fingerprint(model: mujoco.MjModel) -> str:
    """A hash of all that a model holds."""
    buffer = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return hashlib.sha256(buffer.data).hexdigest()
