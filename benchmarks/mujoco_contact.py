"""The MuJoCo chains of the other benchmarks, with a capsule on each link, among obstacles."""

import mujoco
import numpy as np

from benchmarks.mujoco_trunk import MujocoTrunk
from benchmarks.peers import MujocoBeam
from softtwin.physics import Beam, Plane, Sphere

CONES = {"pyramidal": (mujoco.mjtCone.mjCONE_PYRAMIDAL, 1.0), "elliptic": (mujoco.mjtCone.mjCONE_ELLIPTIC, 10.0)}
"""MuJoCo's friction cones, each with its `impratio`. The first is quicker, and the second creeps less."""


def chain_among(robot, obstacles, payload, setting, cone="elliptic"):
    """A `MujocoBeam` or a `MujocoTrunk` whose contacts are as firm as its time step allows."""
    if isinstance(robot, Beam):
        chain, along = MujocoBeam(robot, payload, setting), np.array([1.0, 0, 0])
        surfaces = [(length, max(robot.radius, 1e-4 * robot.length)) for length in chain.lengths]
    else:
        chain, along = MujocoTrunk(robot, payload, setting.links, setting.step, setting.integrator), np.eye(3)[2]
        surfaces = chain.surfaces
    spec, kinds = mujoco.MjSpec.from_string(chain.xml), mujoco.mjtGeom
    spec.option.disableflags = int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)
    spec.option.cone, spec.option.impratio = CONES[cone]
    for body, (length, radius) in zip(spec.bodies[1:], surfaces, strict=False):
        ends = np.r_[0, 0, 0, length * along]
        body.add_geom(type=kinds.mjGEOM_CAPSULE, size=(radius, 0, 0), fromto=ends, contype=0, conaffinity=1, mass=0)
    for each in obstacles:
        firm = {"solref": (2 * setting.step, 1.0), "solimp": (0.99, 0.99, 0.001, 0.5, 2.0), "priority": 1}
        geom = spec.worldbody.add_geom(friction=(each.friction, 0, 0), condim=3 if each.friction else 1, **firm)
        if isinstance(each, Plane):
            geom.type, geom.size, geom.pos = kinds.mjGEOM_PLANE, (1, 1, 1), _in_space(each.point)
            mujoco.mju_quatZ2Vec(geom.quat, _in_space(each.normal))
        elif isinstance(each, Sphere):
            geom.type, geom.size, geom.pos = kinds.mjGEOM_SPHERE, (each.radius, 0, 0), _in_space(each.center)
        else:
            geom.type, geom.size = kinds.mjGEOM_CAPSULE, (each.radius, 0, 0)
            geom.fromto = np.r_[_in_space(each.start), _in_space(each.end)]
    spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT)
    chain.model = spec.compile()
    chain.data = mujoco.MjData(chain.model)
    return chain


def tips_with_coulomb_friction(trunk, plane, pressure, dt, links=8, step=1e-5, stiffness=1e6):
    """The path of a chain's tip, over L, where a stiff spring with Coulomb's friction replaces MuJoCo's contact.

    Only the round tip touches the plane. MuJoCo's own friction is a convex relaxation, which also pushes a sliding
    contact off the surface at the friction coefficient times its speed.
    """
    chain, radius = MujocoTrunk(trunk, 0.0, links, step), trunk.segments[-1].radius * trunk.segments[-1].taper
    model, data, normal, tips = chain.model, chain.data, np.array(plane.normal), []
    damping, held, velocity = np.sqrt(stiffness * model.body_mass[-1]) / 2, np.zeros(3), np.zeros(6)
    for data.ctrl[:] in pressure:
        for _ in range(round(dt / step)):
            mujoco.mj_step1(model, data)
            point, data.qfrc_applied[:] = data.site_xpos[0] - radius * normal, 0.0
            if (depth := (plane.point - point) @ normal) > 0:
                mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_SITE, 0, velocity, 0)
                slip = velocity[3:] - radius * np.cross(velocity[:3], normal)
                push = max(stiffness * depth - damping * (slip @ normal), 0.0)
                held = held - 0.3 * stiffness * step * (slip - (slip @ normal) * normal)
                held *= min(plane.friction * push / max(np.linalg.norm(held), 1e-300), 1.0)
                force, link = push * normal + held, model.site_bodyid[0]
                mujoco.mj_applyFT(model, data, force, np.zeros(3), point, link, data.qfrc_applied)
            else:
                held = np.zeros(3)
            mujoco.mj_step2(model, data)
        mujoco.mj_kinematics(model, data)
        tips.append(data.site_xpos[0] / trunk.length)
    return np.array(tips)


def _in_space(vector):
    return np.pad(vector, (0, 3 - len(vector)))
