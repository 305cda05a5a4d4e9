"""The two robots in other simulators, each in its quickest fair form."""

import functools

import gymnasium
import mujoco
import numpy as np
from mujoco import rollout

from benchmarks.sweep import Setting, quickest, sweep, tip_error, winners
from softtwin.compiled import Batch, run_blocks
from softtwin.physics import Arm
from softtwin.physics.arm.motion import arm_layout, play
from softtwin.rig import STEP

INTEGRATORS = ("implicitfast", "Euler", "discrete", "implicit", "RK4")
ARM_ENV_STEP = 0.002
"""The step of the default arm's mechanics in its envs, in s."""
ARM_ENOUGH = np.radians(0.01)
"""RMS errors below this count as equal, so that the peer never pays for an accuracy that nobody could measure."""

mujoco.set_mju_user_warning(lambda _: None)  # A sweep meets unstable settings, and their errors show it.


def options(setting, gravity):
    """MuJoCo's options for this setting, with all that these robots do not need switched off."""
    return f"""<option timestep="{setting.step}" integrator="{setting.integrator}"
    gravity="{" ".join(map(str, gravity))}">
    <flag contact="disable" constraint="disable" autoreset="disable"/></option>"""


def joint_paths(model, data, controls, dt):
    """The joints (T, B, joints) after each `dt` from rest, for controls (T, B, motors). The whole loop runs in C."""
    substeps = round(dt / model.opt.timestep)
    start = np.zeros(mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_FULLPHYSICS))
    states, _ = rollout.rollout(model, data, start, np.repeat(controls.swapaxes(0, 1), substeps, axis=1))
    joints = states[:, substeps - 1 :: substeps, 1 : 1 + model.nq].swapaxes(0, 1)
    finished = abs(states[:, -1, 0] - len(controls) * dt) < model.opt.timestep / 2  # An unstable run stops early.
    return np.where(finished[:, None], joints, np.nan)


class MujocoBeam:
    """A hinge at the middle of each of several equal elements, which is accurate to second order."""

    def __init__(self, beam, payload, setting):
        self.beam, element = beam, beam.length / setting.links
        spring = beam.bending_stiffness / element
        self.lengths = np.r_[np.full(setting.links - 1, element), element / 2]
        bodies = f'<body pos="{element / 2} 0 0"><inertial pos="0 0 0" mass="{payload}" diaginertia="0 0 0"/></body>'
        for index in reversed(range(setting.links)):
            length = self.lengths[index]
            mass = beam.mass * length / beam.length
            inertia = mass * length**2 / 12
            bodies = f"""<body pos="{element if index else element / 2} 0 0">
            <joint name="j{index}" axis="0 0 1" stiffness="{spring}" damping="{spring * beam.damping_time}"/>
            <inertial pos="{length / 2} 0 0" mass="{mass}" diaginertia="1e-14 {inertia} {inertia}"/>{bodies}</body>"""
        joints = "".join(f'<joint joint="j{index}" coef="1"/>' for index in range(setting.links))
        self.xml = f"""<mujoco><compiler fusestatic="true"/>
            {options(setting, (0, -beam.gravity, 0))}
            <worldbody>{bodies}</worldbody><tendon><fixed name="all">{joints}</fixed></tendon>
            <actuator><motor tendon="all" gear="{beam.moment_per_pressure}"/></actuator></mujoco>"""
        self.model = mujoco.MjModel.from_xml_string(self.xml)
        self.data = mujoco.MjData(self.model)

    def tips(self, pressure, dt):
        """The tip after each `dt`, over L, for pressures of shape (T, B)."""
        angles = joint_paths(self.model, self.data, pressure[..., None], dt).cumsum(-1)
        tips = np.stack([self.lengths[-1] + np.cos(angles) @ self.lengths, np.sin(angles) @ self.lengths], -1)
        return tips / self.beam.length


def beam_winners(beam, payload, pressure, exact, ours):
    """MuJoCo's `winners` for these pressures (T,), where the converged tip is `exact` and our error is `ours`."""

    def make(setting):
        chain = MujocoBeam(beam, payload, setting)
        return lambda: chain.tips(pressure[:, None], STEP)[:, 0]

    links, limit = (3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48), 0.05 * len(pressure) * STEP
    return list(winners(sweep(make, tip_error(exact), INTEGRATORS, links, STEP, ours, limit), ours))


def mujoco_arm(arm, setting):
    """The arm as two sprung hinges with a motor on each, and no air, material or sensors."""
    inertia = arm.mass * arm.length**2 * (arm.gyration**2 - arm.center_of_mass**2)
    axial = arm.mass * (arm.length * arm.axial_gyration) ** 2
    joint = f'stiffness="{arm.stiffness}" damping="{arm.damping}"'
    return mujoco.MjModel.from_xml_string(
        f"""<mujoco>{options(setting, arm.gravity)}
        <worldbody><body><joint name="beta" axis="0 1 0" {joint}/><joint name="alpha" axis="1 0 0" {joint}/>
        <inertial pos="0 0 {arm.center_of_mass * arm.length}" mass="{arm.mass}"
        diaginertia="{inertia} {inertia} {axial}"/></body></worldbody>
        <actuator><motor joint="alpha"/><motor joint="beta"/></actuator></mujoco>"""
    )


@functools.cache
def arm_winner():
    """MuJoCo's quickest setting for the arm that is as accurate as our envs' step, and our RMS error in rad.

    Both get 10 s of random pressures, each held for 0.1 s. MuJoCo's motors get those pressures' torques on the
    straight link. Each simulator is scored against itself at a far shorter step.
    """
    arm = Arm()
    pressures = np.repeat(np.random.default_rng(0).uniform(0, 20e3, (100, 1, 3)), 5, axis=0)
    sides = np.column_stack([np.sin(arm.bellow_angles), -np.cos(arm.bellow_angles)])
    torques = (pressures * arm.torque_per_pressure) @ sides

    def our_poses(step):
        arms, poses = Batch(arm_layout(3), 1), np.empty((len(pressures), 1, 2))
        arms.write(**arm.fields())
        run_blocks(play, 1, 0.0, arms.blocks, pressures, STEP, round(STEP / step), poses)
        return poses

    def make(setting):
        model = mujoco_arm(arm, setting)
        return functools.partial(joint_paths, model, mujoco.MjData(model), torques, STEP)

    def rms(errors):
        return np.sqrt(np.mean(errors**2))

    ours, exact = rms(our_poses(ARM_ENV_STEP) - our_poses(1e-5)), make(Setting("RK4", None, 5e-4))()
    wanted = max(ours, ARM_ENOUGH)
    tried = sweep(make, lambda poses: rms(poses - exact), INTEGRATORS[::-1], [None], STEP, wanted, 0.1)
    return quickest(tried, wanted), ours


def arm_errors():
    """Our error and that of MuJoCo's winning setting, as text."""
    peer, ours = arm_winner()
    return f"{np.degrees(ours):.2g}°, {np.degrees(peer.error):.2g}°"


class MujocoArmEnv(gymnasium.Env):
    """The least that a Gymnasium env around that arm can do."""

    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    observation_space = gymnasium.spaces.Box(-100, 100, (4,), np.float32)

    def __init__(self, arm, setting):
        self.model, self.substeps = mujoco_arm(arm, setting), round(STEP / setting.step)
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        return np.zeros(4, np.float32), {}

    def step(self, action):
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, self.substeps)
        observation = np.concatenate((self.data.qpos, self.data.qvel), dtype=np.float32)
        return observation, -abs(float(observation[0])), False, False, {}
