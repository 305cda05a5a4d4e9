"""The seam between cameras and tasks, with a camera whose one pixel shows the true tip angle."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from softtwin.envs.sb3 import SB3VecEnv
from softtwin.errors import RigError
from softtwin.sim import BendTwin
from softtwin.sim.cameras.filming import FilmedRig, Timing

BEND = "softtwin/BendTrack-v0"


class Protractor:
    def reset(self, seeds, mask):
        pass

    def scene(self, rig):
        return rig.true_state().pose

    def render(self, scenes, robots, frames):
        return np.rint(np.degrees(scenes) + 60).astype(np.uint8).reshape(-1, 1, 1, 1)


def filmed(size=1):
    return FilmedRig(BendTwin().rig(size), Protractor(), Timing(rate=30, latency=0.025))


def test_an_estimate_is_late_and_held_between_frames():
    calls = []

    def estimator(images, pressures):
        calls.append(len(images))
        return np.radians(images[:, 0, 0] - 60.0)

    env = gym.make(BEND, rig=filmed(), estimator=estimator).unwrapped
    env.reset(seed=0)
    readings = [env.task_env.reading]
    for step in range(100):
        env.step([np.sin(step / 8) / 2 - 0.3])
        readings.append(env.task_env.reading)
    time, age, pose, true = (
        np.array([getattr(each, name).item() for each in readings])
        for name in ("time", "pose_age", "pose", "true_pose")
    )
    assert len(calls) == 60 and 0.025 <= age[2:].min() < age.max() < 0.025 + 1 / 30
    assert np.degrees(abs(pose - np.interp(time - age, time, true)).max()) < 0.51 < np.degrees(abs(pose - true).max())


def test_each_reset_reaches_an_estimator_that_has_one():
    class Counting:
        resets = 0

        def reset(self):
            self.resets += 1

        def __call__(self, images, pressures):
            return np.zeros((1, 1))

    env = gym.make(BEND, rig=filmed(), estimator=(estimator := Counting()))
    env.reset(seed=0)
    env.reset(seed=0)
    assert estimator.resets == 2


def test_a_bad_estimator_is_named():
    with pytest.raises(ValueError, match="estimator's pose must be finite"):
        gym.make(BEND, rig=filmed(), estimator=lambda images, pressures: [[np.nan]]).reset()
    with pytest.raises(RigError, match="no cameras"):
        gym.make(BEND, rig=BendTwin().rig(), estimator=lambda images, pressures: [[0]]).reset()


def test_a_synthetic_estimator_controls_a_real_rig_only_by_consent():
    def estimator(images, pressures):
        return [[0.25]]

    estimator.origin, rig = "simulated", filmed()
    rig.spec = replace(rig.spec, origin="real")
    with pytest.raises(ValueError, match="trust_synthetic"):
        gym.make(BEND, rig=rig, estimator=estimator)
    rig.spec = replace(rig.spec, trusts_synthetic=True)
    assert gym.make(BEND, rig=rig, estimator=estimator).reset()[1]["pose"] == 0.25


def test_pixels_replace_the_pose_in_every_face():
    env = gym.make("softtwin/ArmTrack-v0", pixels=True)
    check_env(env.unwrapped, skip_render_check=True)
    assert env.observation_space["state"].shape == (env.unwrapped.layout.size - 4,)
    envs = gym.make_vec(BEND, 2, rig=filmed(2), pixels=True)
    assert envs.reset(seed=0)[0] in envs.observation_space
    envs = SB3VecEnv(BEND, 2, rig=filmed(2), pixels=True, episode_seconds=0.02)
    envs.reset()
    assert envs.step(np.zeros((2, 1)))[3][1]["terminal_observation"] in envs.observation_space
