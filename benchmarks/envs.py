"""The envs, through each of their adapters, beside MuJoCo. Every effect is on, and resets are counted.

MuJoCo has no air, material or sensors. The arm's errors are RMS values of the mechanics alone, each simulator against
itself at a far shorter step, and errors below 0.01° count as equal.
The actuator and the trunk have MuJoCo's quickest setting for a step every 0.5 s, from the tables above.
A batch is bound by the width of the processor's vectors: without AVX-512 it takes about twice as long.
"""

import gymnasium
import mujoco
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks import motion
from benchmarks.mujoco_trunk import MujocoTrunk
from benchmarks.peers import MujocoArmEnv, MujocoBeam, arm_errors, arm_winner, mujoco_arm
from benchmarks.timing import Row, print_rows, race
from softtwin.envs.sb3 import SB3VecEnv
from softtwin.physics import Arm, Trunk
from softtwin.rig import STEP

ARM, BEND, STEPS, UNIT = "softtwin/ArmTrack-v0", "softtwin/BendTrack-v0", 501, "a step"
TRUNK, TRUNK_SETTING = "softtwin/TrunkReach-v0", (5, STEP / 16)

gymnasium.register("MujocoArm-v0", entry_point=MujocoArmEnv)


def episode(env, single=False, steps=STEPS):
    """A function that runs one episode, with its reset, on random actions."""
    shape = env.action_space.shape
    shape = (env.num_envs, *shape) if hasattr(env, "step_wait") else shape
    actions = np.random.default_rng(3).uniform(-1, 1, (steps, *shape)).astype(np.float32)
    env.reset()

    def run():
        for action in actions:
            env.step(action)
        if single:
            env.reset()

    return run


def bare(model):
    data = mujoco.MjData(model)
    data.ctrl[:] = 0.5
    return lambda: mujoco.mj_step(model, data, round(STEP / model.opt.timestep) * STEPS)


def rows():
    arm, beam = arm_winner()[0].setting, motion.mujoco_winners(motion.STEPS[:, 0])[-1][0]
    models = {ARM: mujoco_arm(Arm(), arm), BEND: MujocoBeam(motion.BEAM, motion.PAYLOAD, beam.setting).model}
    alone = {ARM: f"MuJoCo alone ({arm})", BEND: f"MuJoCo alone ({beam.setting})"}
    errors = {ARM: arm_errors(), BEND: f"not measured, {100 * beam.error:.2g} % L"}
    for task, size, target in ((ARM, 1024, 20), (ARM, 16, None), (ARM, 16_384, None), (BEND, 1024, None)):
        ours, theirs = race(episode(gymnasium.make_vec(task, size, randomize=True)), bare(models[task]), rounds=4)
        work = f"`{task[9:-3]}` vector env, {size:,} envs"
        yield Row(work, UNIT, ours / STEPS / size, alone[task], theirs / STEPS, target, errors[task])

    single = episode(gymnasium.make(ARM, randomize=True), single=True)
    ours, theirs = race(single, episode(gymnasium.make("MujocoArm-v0", arm=Arm(), setting=arm), single=True), rounds=20)
    yield Row("`ArmTrack` single env", UNIT, ours / STEPS, f"MuJoCo env ({arm})", theirs / STEPS, 2, errors[ARM])
    ours, theirs = race(episode(gymnasium.make(BEND, randomize=True), single=True), bare(models[BEND]), rounds=20)
    yield Row("`BendTrack` single env", UNIT, ours / STEPS, alone[BEND], theirs / STEPS, 2, errors[BEND])

    for size in (1, 64):
        envs = gymnasium.make(TRUNK, randomize=True) if size == 1 else gymnasium.make_vec(TRUNK, size, randomize=True)
        steps = envs.unwrapped.task_env.episode_steps
        ours, theirs = race(
            episode(envs, size == 1, steps), bare(MujocoTrunk(Trunk(), 0.03, *TRUNK_SETTING).model), rounds=4
        )
        work = "`TrunkReach` single env" if size == 1 else f"`TrunkReach` vector env, {size} envs"
        yield Row(work, UNIT, ours / steps / size, "MuJoCo alone (Euler, 5 links, 1.2 ms)", theirs / STEPS, 2)

    for size in (8, 256):
        peer = DummyVecEnv([lambda: MujocoArmEnv(Arm(), arm)] * 8)
        ours, theirs = race(episode(SB3VecEnv(ARM, size, randomize=True)), episode(peer))
        work, name = f"`ArmTrack` in SB3, {size} envs", f"MuJoCo in `DummyVecEnv` ({arm})"
        yield Row(work, UNIT, ours / STEPS / size, name, theirs / STEPS / 8, 2, errors[ARM])


def main():
    print_rows(rows())
