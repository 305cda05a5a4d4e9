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


def _in_space(vector):
    return np.pad(vector, (0, 3 - len(vector)))
