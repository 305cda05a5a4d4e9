"""The gripper in MuJoCo."""

import math
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from softtwin.physics.curves.spiral import Spiral
from softtwin.physics.gripper import GripperShape
from softtwin.sim.gripper import GripperRig, GripperTwin
from softtwin.sim.mujoco.chain_rig import ChainRig
from softtwin.sim.mujoco.chains import Chain, add_beam, links_for, refinement_for
from softtwin.sim.mujoco.scene import SURFACE


class MujocoGripper(ChainRig, GripperRig):
    """A batch of grippers in MuJoCo. As in the twin, the fingers pass through one another."""

    @staticmethod
    def build(base: mujoco.MjsBody, twin: GripperTwin, links: int | None = None) -> list[Chain]:
        """Add the palm and the fingers to `base`, which takes the gripper's world frame. The palm has no mass."""
        gripper, highest = twin.gripper, twin.usable_pressure
        radius, chains = gripper.finger_radius, []
        palm = {"fromto": np.r_[-2 * radius * gripper.axis, np.zeros(3)], "size": (gripper.base_radius + radius, 0, 0)}
        base.add_geom(name="palm", type=mujoco.mjtGeom.mjGEOM_CYLINDER, density=0.0, **palm, **SURFACE)
        if links is None:
            bend = abs(gripper.equilibrium(highest).bends).max()
            links = links_for(bend, 1, max(map(refinement_for, gripper.beams())))
        for i, (beam, place, along, inward) in enumerate(zip(gripper.beams(), *gripper.mounts(), strict=True)):
            cos, sin, quat = math.cos(beam.base_angle), math.sin(beam.base_angle), np.empty(4)
            axes = cos * along - sin * inward, sin * along + cos * inward, np.cross(along, inward)
            mujoco.mju_mat2Quat(quat, np.column_stack(axes).ravel())
            chains.append(add_beam(base, beam, f"finger{i + 1}", place, quat, i % gripper.lines, links))
        return chains

    @classmethod
    def gravity_of(cls, twin: Any) -> float:
        """The size of the twin's gravity, in m/s²."""
        return float(twin.gripper.finger.gravity)

    def shape(self) -> GripperShape:
        """The true shapes now, with a batch axis in front of the fingers'."""
        return self.gripper.shape(np.stack([self._chain_modes(i)[:, 0, :, 0] for i in range(self.pose_size)], axis=1))

    def _describe(self, built: Sequence[Chain], twin: Any) -> None:
        super()._describe(built, twin)
        self._tables.origins[:] = 0.0  # A finger's pose is its bend, without its base angle.

    def _rest_shapes(self) -> list[Spiral]:
        fingers = GripperRig.shape(self).fingers
        return [fingers[:, i] for i in range(self.pose_size)]
