"""Pictures of a PyBullet scene. They come from a server of their own, so that the physics carries no graphics."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from softtwin.checks import Array
from softtwin.physics.arm.model import Arm
from softtwin.sim.bullet.world import Server, bullet, geometry
from softtwin.sim.bullet_urdf import LINK_RADIUS, Solid
from softtwin.sim.cameras.bellow.pictures import rotation

_INK, _ROBOT, _AIR = (0.3, 0.33, 0.37), (0.16, 0.55, 0.82), (0.5, 0.8, 0.71)
_CUSHIONS = np.linspace(0, 1, 5)[:, None]
"""The positions of a bellow's cushions, from its foot to its top."""
_UPRIGHT = (0.0, 0.0, 0.0, 1.0)


class Studio:
    """Draws an arm among solids with PyBullet's software renderer, which needs no display."""

    def __init__(self, arm: Arm) -> None:
        self._arm, self._server = arm, Server()
        self._bodies: dict[tuple[int, Solid], int] = {}
        self._sides = np.column_stack([np.cos(arm.bellow_angles), np.sin(arm.bellow_angles), np.zeros(3)])
        length, width = arm.length, 2 * LINK_RADIUS * arm.length
        self._parts = [
            Solid(shape="cylinder", size=(1.4 * width, 1.4 * width, 0.25 * length), color=_INK),
            Solid(shape="cylinder", size=(width, width, length), color=_ROBOT),
            Solid(shape="sphere", size=(width,) * 3, color=_ROBOT),
            *[Solid(shape="cylinder", size=(0.11 * length,) * 2 + (0.04 * length,), color=_AIR)] * 3 * len(_CUSHIONS),
        ]
        up = np.array([0, 0, -1 if arm.gravity[2] > 0 else 1])
        middle = np.array([0, 0, (0.58 if up[2] < 0 else 0.45) * length])
        eye = middle + length * (np.array([1.1, -2.2, 0]) + 1.3 * up)
        self._camera = {
            "viewMatrix": bullet.computeViewMatrix(eye, middle, up),
            "projectionMatrix": bullet.computeProjectionMatrixFOV(36, 1, 0.1 * length, 20 * length),
            "lightDirection": (np.array([0.7, -0.6, 0]) + 1.3 * up).tolist(),
        }

    def picture(self, pose: Array, solids: Sequence[Solid], placements: Sequence[Any], size: int) -> NDArray[np.uint8]:
        """A square RGB picture of the arm at `pose`, and of each solid at its position and quaternion."""
        wanted = list(enumerate([*self._parts, *solids]))
        for key in self._bodies.keys() - wanted:
            bullet.removeBody(self._bodies.pop(key), self._server.id)
        for key, placement in zip(wanted, [*self._placements(pose), *placements], strict=True):
            if key not in self._bodies:
                self._bodies[key] = self._make(key[1])
            bullet.resetBasePositionAndOrientation(self._bodies[key], *placement, self._server.id)
        pixels = bullet.getCameraImage(
            size, size, **self._camera, flags=bullet.ER_NO_SEGMENTATION_MASK, physicsClientId=self._server.id
        )[2]
        # The renderer does not smooth edges.
        colors = np.asarray(pixels, np.uint8).reshape(size, size, 4)[..., :3]
        return np.asarray(cv2.GaussianBlur(colors, (3, 3), 0.6), np.uint8)

    def close(self) -> None:
        """End the server."""
        self._server.close()

    def _placements(self, pose: Array) -> list[tuple[ArrayLike, Any]]:
        length, tip = self._arm.length, self._arm.tip(pose)
        sides, turn = length * self._sides[:, None], rotation(1, pose[1]) @ rotation(0, pose[0])
        foot, top = 0.07 * sides - (0, 0, 0.14 * length), 0.14 * tip + 0.07 * sides @ turn.T
        cushions = foot + _CUSHIONS * (top - foot) + 0.03 * np.sin(np.pi * _CUSHIONS) * sides
        tilts = [bullet.getQuaternionFromEuler((*(share * pose), 0)) for share in _CUSHIONS]
        rigid = [((0, 0, -0.125 * length), _UPRIGHT), (tip / 2, tilts[-1]), (tip, _UPRIGHT)]
        return rigid + [placement for bellow in cushions for placement in zip(bellow, tilts, strict=True)]

    def _make(self, solid: Solid) -> int:
        server, form = self._server.id, _cylinder(solid) if solid.shape == "cylinder" else geometry(solid)
        shape = bullet.createVisualShape(**form, rgbaColor=(*solid.color, 1), physicsClientId=server)
        return bullet.createMultiBody(baseVisualShapeIndex=shape, physicsClientId=server)

    def __reduce__(self) -> Any:
        """A copy gets a server of its own."""
        return Studio, (self._arm,)


def _cylinder(solid: Solid, sides: int = 32) -> dict[str, Any]:
    """A mesh with flat ends. PyBullet shades its own cylinders as if they were balls."""
    angles = np.linspace(0, 2 * np.pi, sides + 1)
    outwards, z = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]), np.array([0, 0, 1.0])
    # Rings from the middle of one end to that of the other. Each rim is there twice, once for each normal.
    rings = [(0, -1, -z), (1, -1, -z), (1, -1, outwards), (1, 1, outwards), (1, 1, z), (0, 1, z)]
    vertices = np.vstack([radius * outwards + height * z for radius, height, _ in rings]) * solid.size / 2
    normals = np.vstack([np.broadcast_to(normal, outwards.shape) for *_, normal in rings])
    corners = (np.arange(sides) + (sides + 1) * np.array([[0], [2], [4]])).reshape(-1, 1)
    indices = (corners + np.array([0, 1, sides + 2, 0, sides + 2, sides + 1])).ravel()
    mesh = {"vertices": vertices.tolist(), "normals": normals.tolist(), "indices": indices.tolist()}
    return {"shapeType": bullet.GEOM_MESH, **mesh}
