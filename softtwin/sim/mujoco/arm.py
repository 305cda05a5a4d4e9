"""The spherical arm in MuJoCo."""

import math
from typing import Any

import mujoco
import numpy as np

from softtwin.compiled.batch import Indices
from softtwin.compiled.random import Keys
from softtwin.sim.arm import ArmTwin
from softtwin.sim.bullet_urdf import LINK_RADIUS, link_inertia
from softtwin.sim.engine.arm import EngineArm
from softtwin.sim.mujoco.chains import add_tip
from softtwin.sim.mujoco.rig import Chambers, MujocoRig
from softtwin.sim.mujoco.scene import BASE, SURFACE, upright


class MujocoArm(MujocoRig, EngineArm):
    """A batch of arms in MuJoCo."""

    _phase_per_step = 0.04

    @staticmethod
    def build(base: mujoco.MjsBody, twin: ArmTwin, links: int | None = None) -> None:
        """Add the link to `base`, which takes the arm's frame.

        MuJoCo's compiler refuses moments of inertia that no solid has, which a fitted twin may have. They are raised to
        the nearest that it takes.
        """
        arm, base.quat = twin.arm, upright(twin.arm.gravity)
        across, _, axial = link_inertia(arm, arm.mass)
        link = base.add_body(name="arm").add_body(name="arm/link", explicitinertial=True, mass=arm.mass)
        link.ipos, link.inertia = (
            (0.0, 0.0, arm.center_of_mass * arm.length),
            [max(across, 0.501 * axial)] * 2 + [axial],
        )
        angle = math.degrees if base.compiler.degree else float
        for name, axis in (("beta", 1), ("alpha", 0)):
            spring = {"stiffness": arm.stiffness, "damping": arm.damping, "springref": angle(arm.rest_pose[axis])}
            link.add_joint(name=f"arm/{name}", axis=np.eye(3)[axis], **spring)
        size = LINK_RADIUS * arm.length, arm.length / 2, 0.0
        link.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, pos=(0.0, 0.0, size[1]), size=size, **SURFACE)
        add_tip(link, "arm", arm.length)

    @staticmethod
    def add_chambers(spec: mujoco.MjSpec, built: None, twin: ArmTwin) -> Chambers:
        """Add each bellow as a force on the tip, away from its side and weaker as it opens. Add the end stops too."""
        arm, motors = twin.arm, []
        spec.body("arm").add_site(name="arm/pivot", size=(LINK_RADIUS * arm.length,) * 3, group=3)
        for angle, torque in zip(arm.bellow_angles, arm.torque_per_pressure, strict=True):
            motor = spec.add_actuator(trntype=mujoco.mjtTrn.mjTRN_SITE, target="arm/tip", refsite="arm/pivot")
            motor.gear[:2] = -math.cos(angle) / arm.length, -math.sin(angle) / arm.length
            motor.gaintype, motor.gainprm[:2] = mujoco.mjtGain.mjGAIN_AFFINE, (torque, -arm.droop * torque)
            motors.append(motor)
        for joint in spec.joints:
            joint.range = np.array([-1, 1]) * (math.degrees(arm.limit) if spec.compiler.degree else arm.limit)
        return Chambers(motors, arm.material, max(map(abs, arm.torque_per_pressure)) / arm.stiffness)

    @staticmethod
    def gravity_of(twin: ArmTwin) -> float:
        """The size of the twin's gravity, in m/s²."""
        return math.hypot(*twin.arm.gravity)

    def _describe(self, built: None, twin: Any) -> None:
        self._joints, self._tips, self._length = ["arm/alpha", "arm/beta"], [("arm/tip", "arm")], twin.arm.length

    def _relax(self) -> None:
        strains = self._soft["pose"] - self.arm.rest_pose
        self._soft.write(relaxed=strains, slipped=strains, memory=strains[:, None])

    def _quarter_swing(self) -> float:
        return max(math.pi / 2 / self.arm.fastest_rate(0.0), self.arm.damping / self.arm.stiffness)

    def _prepare_model(self, dofs: Indices) -> None:
        self.model.body(f"{BASE}/arm/link").inertia = link_inertia(self.arm, self.arm.mass)

    def _start(self, robots: Indices, seeds: Keys) -> None:
        world, link = self._open_engine(), [self.model.body(f"{BASE}/arm/link").id]
        masses: Any = self.body.read("mass", robots)[:, None]
        inertia = np.stack(link_inertia(self.arm, masses), axis=-1)
        world.vary(robots, body_mass=(link, masses), body_inertia=(link, inertia))
        world.restart(robots, self.body.read("pose", robots))
