"""Rigid bodies in PyBullet: a batch of arms, each with its own objects. The air and the material laws are not here."""

import math
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from softtwin.checks import Array
from softtwin.errors import MissingExtraError, RigError
from softtwin.physics.arm.model import Arm
from softtwin.sim.bullet_urdf import JOINTS, LINK, TIP, Solid, link_inertia, urdf

_FEWEST, _MOST = 4, 16
"""The arms in one PyBullet server. A server takes 28 MB, and its time grows with the square of its arms.

All stand at the origin and pass through each other, so an arm gives the same bits in any batch.
"""
_ITERATIONS = 10
"""The contact solver's iterations. If it stopped early, an arm's motion would depend on the others in its server."""


def _import_quietly() -> Any:
    """PyBullet, without the build time that its C code prints."""
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        import pybullet
    except ImportError as error:
        raise MissingExtraError("The PyBullet rig", "bullet") from error
    finally:
        os.dup2(kept, 2)
        os.close(kept)
    return pybullet


bullet = _import_quietly()


class Server:
    """A PyBullet server without a window. It ends with `close`, or when nothing refers to it."""

    def __init__(self) -> None:
        self.id: int = bullet.connect(bullet.DIRECT)
        if self.id < 0:
            raise RigError("PyBullet has no server left: close some rigs")
        self.close = weakref.finalize(self, bullet.disconnect, self.id)


class _Robot(NamedTuple):
    server: int
    group: int
    """The bit that its bodies share, and that keeps them from touching another robot's."""
    arm: int
    objects: list[int]


class World:
    """The `Engine` of `size` arms that PyBullet moves in steps of `step` seconds. Joint arrays are (α, β)."""

    def __init__(self, arm: Arm, objects: Sequence[Solid], size: int, step: float) -> None:
        self._arguments = arm, objects, size, step
        self._arm, self._objects = arm, objects
        self.table, self.columns = np.zeros((size, 6)), np.array([[0, 1, 4], [2, 3, 5]], np.intp)
        self._moving = [index for index, solid in enumerate(objects) if solid.mass]
        self._sharing = min(max(size // _MOST, _FEWEST), _MOST)
        self._servers = [Server() for _ in range(math.ceil(size / self._sharing))]
        for server in self._servers:
            bullet.setGravity(*arm.gravity, server.id)
            bullet.setPhysicsEngineParameter(
                fixedTimeStep=step,
                numSolverIterations=_ITERATIONS,
                solverResidualThreshold=0.0,
                deterministicOverlappingPairs=1,
                enableFileCaching=0,
                physicsClientId=server.id,
            )
        with TemporaryDirectory() as folder:
            path = Path(folder, "arm.urdf")
            path.write_text(urdf(arm), encoding="utf-8")
            self._robots = [self._build(path, index) for index in range(size)]
        self._builds: list[tuple[float, Array]] = [(arm.mass, np.ones((len(objects), 2)))] * size
        self._payloads = [0.0] * size
        self._pushes: dict[int, list[float]] = {}
        self._restored_forces: Array | None = None  # Bullet knows no contacts between `set_state` and the next step.

    def restart(self, robot: int, pose: Array, mass: float, positions: Array, factors: Array) -> None:
        """Put an arm at rest, and its moving objects at `positions`. `factors` scale objects' mass and friction."""
        server, group, arm, objects = self._robots[robot]
        self._builds[robot] = mass, factors
        self.table[robot, :4] = pose[0], 0.0, pose[1], 0.0
        if self._restored_forces is not None:
            self._restored_forces[robot] = 0.0
        inertia = link_inertia(self._arm, mass)
        bullet.changeDynamics(arm, LINK, mass=mass, localInertiaDiagonal=inertia, physicsClientId=server)
        for joint, angle in zip(JOINTS, pose, strict=True):
            bullet.resetJointState(arm, joint, angle, 0.0, server)
        for index, position in zip(self._moving, positions, strict=True):
            bullet.resetBasePositionAndOrientation(objects[index], position, (0, 0, 0, 1), server)
        _set_surface(server, arm, LINK, Solid().friction, group)
        for body, solid, (heavier, rougher) in zip(objects, self._objects, factors, strict=True):
            bullet.changeDynamics(body, -1, mass=solid.mass * heavier, physicsClientId=server)
            _set_surface(server, body, -1, solid.friction * rougher, group)

    def load(self, robot: int, payload: float, push: Array) -> None:
        """Fix a point mass to an arm's tip, and push the tip with a force of fixed direction."""
        server, _, arm, _ = self._robots[robot]
        bullet.changeDynamics(arm, TIP, mass=payload, localInertiaDiagonal=(0, 0, 0), physicsClientId=server)
        self._payloads[robot] = payload
        self._pushes.pop(robot, None)
        if push.any():
            self._pushes[robot] = push.tolist()

    def step(self) -> None:
        """Take one step under the torques in `table`, and write the joints there."""
        drive, mode, read = bullet.setJointMotorControlArray, bullet.TORQUE_CONTROL, bullet.getJointStates
        for (server, _, arm, _), torque in zip(self._robots, self.table[:, 4:].tolist(), strict=True):
            drive(arm, JOINTS, mode, _UNUSED, _UNUSED, torque, _UNUSED, _UNUSED, server)
        for robot, push in self._pushes.items():
            server, _, arm, _ = self._robots[robot]
            tip = bullet.getLinkState(arm, TIP, False, True, server)[0]
            bullet.applyExternalForce(arm, TIP, push, tip, bullet.WORLD_FRAME, server)
        self._restored_forces = None
        for each in self._servers:
            bullet.stepSimulation(each.id)
        values: list[float] = []
        for server, _, arm, _ in self._robots:
            alpha, beta = read(arm, JOINTS, server)
            values += alpha[0], alpha[1], beta[0], beta[1]
        self.table[:, :4].flat[:] = values

    def positions(self) -> Array:
        """The positions of the moving objects, of shape (B, 3 × objects)."""
        values: list[float] = []
        for server, _, _, objects in self._robots:
            for index in self._moving:
                values += bullet.getBasePositionAndOrientation(objects[index], server)[0]
        return np.array(values).reshape(len(self._robots), -1)

    def placements(self, robot: int) -> list[Any]:
        """The position and the quaternion of each of a robot's objects."""
        server, _, _, objects = self._robots[robot]
        return [bullet.getBasePositionAndOrientation(body, server) for body in objects]

    def contact_forces(self) -> Array:
        """The sum of the forces with which objects pushed each arm in the last step, of shape (B, 3)."""
        if self._restored_forces is not None:
            return self._restored_forces.copy()
        forces = np.zeros((len(self._robots), 3))
        for force, (server, _, arm, _) in zip(forces, self._robots, strict=True):
            for point in bullet.getContactPoints(bodyA=arm, physicsClientId=server):
                for size, direction in ((9, 7), (10, 11), (12, 13)):  # The normal, and two of friction.
                    force += point[size] * np.array(point[direction])
        return forces

    def close(self) -> None:
        """End the servers."""
        for server in self._servers:
            server.close()

    def _build(self, path: Path, index: int) -> _Robot:
        server = self._servers[index // self._sharing].id
        flags = bullet.URDF_USE_INERTIA_FROM_FILE | bullet.URDF_IGNORE_VISUAL_SHAPES
        arm = bullet.loadURDF(str(path), useFixedBase=True, flags=flags, physicsClientId=server)
        bullet.setJointMotorControlArray(arm, JOINTS, bullet.VELOCITY_CONTROL, forces=(0, 0), physicsClientId=server)
        bullet.changeDynamics(arm, -1, maxJointVelocity=1e6, physicsClientId=server)
        objects = []
        for solid in self._objects:
            shape = bullet.createCollisionShape(**geometry(solid), height=solid.size[2], physicsClientId=server)
            # Plain rigid bodies are quicker, but if they move, the arm's contacts disturb their friction.
            kind = {"useMaximalCoordinates": not solid.mass, "physicsClientId": server}
            objects.append(bullet.createMultiBody(solid.mass, shape, basePosition=solid.position, **kind))
        return _Robot(server, 1 << index % self._sharing, arm, objects)

    def get_state(self) -> Any:
        """Copy the state. Bullet's cache of contact points cannot be copied, so it is cleared here too.

        This world then continues exactly as every restored one does.
        """
        states = [
            (
                bullet.getJointStates(arm, JOINTS, server),
                self.placements(robot),
                [bullet.getBaseVelocity(body, server) for body in objects],
            )
            for robot, (server, _, arm, objects) in enumerate(self._robots)
        ]
        state = list(self._builds), list(self._payloads), dict(self._pushes), states, self.contact_forces()
        self.set_state(state)
        return state

    def set_state(self, state: Any) -> None:
        """Return to a state that `get_state` gave."""
        builds, payloads, pushes, states, forces = state
        for robot, (joints, placements, velocities) in enumerate(states):
            server, _, arm, objects = self._robots[robot]
            mass, factors = builds[robot]
            self.restart(robot, np.zeros(2), mass, np.zeros((len(self._moving), 3)), factors)
            self.load(robot, payloads[robot], np.array(pushes.get(robot, 0.0)))
            for joint, (angle, rate, *_) in zip(JOINTS, joints, strict=True):
                bullet.resetJointState(arm, joint, angle, rate, server)
            self.table[robot, :4] = *joints[0][:2], *joints[1][:2]
            for body, placement, velocity in zip(objects, placements, velocities, strict=True):
                bullet.resetBasePositionAndOrientation(body, *placement, server)
                bullet.resetBaseVelocity(body, *velocity, server)
        self._restored_forces = forces.copy()

    def __getstate__(self) -> Any:
        """A copy gets servers of its own."""
        return self._arguments, self.get_state()

    def __setstate__(self, state: Any) -> None:
        World.__init__(self, *state[0])
        self.set_state(state[1])


_UNUSED = (0.0, 0.0)
"""A placeholder for the targets and gains that torque control ignores. Keyword arguments would be slower."""


def _set_surface(server: int, body: int, link: int, friction: float, group: int) -> None:
    """Bullet multiplies the frictions of two bodies, and adds a drag unless told not to."""
    bullet.changeDynamics(
        body, link, lateralFriction=math.sqrt(friction), linearDamping=0, angularDamping=0, physicsClientId=server
    )
    bullet.setCollisionFilterGroupMask(body, link, group, group, server)  # This also drops remembered contacts.


def geometry(solid: Solid) -> dict[str, Any]:
    """The arguments that make a solid's shape, but for a cylinder's height."""
    half = np.array(solid.size) / 2
    kind = {"box": bullet.GEOM_BOX, "cylinder": bullet.GEOM_CYLINDER, "sphere": bullet.GEOM_SPHERE}[solid.shape]
    return {"shapeType": kind, "halfExtents": half.tolist(), "radius": half[0]}
