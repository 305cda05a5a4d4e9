"""One contract, over every registered env and each of its faces."""

import copy
import os
import subprocess
import sys
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO
from stable_baselines3.common import env_checker
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

import softtwin
from softtwin.envs.sb3 import SB3VecEnv

NEEDS_BULLET = pytest.mark.skipif(not find_spec("pybullet"), reason="needs the [bullet] extra")
NEEDS = {
    "softtwin/ArmPush-v0": NEEDS_BULLET,
    "softtwin/Grasp-v0": pytest.mark.skipif(not find_spec("mujoco"), reason="needs the [mujoco] extra"),
}

SHORT = {"episode_seconds": 0.1, "randomize": True}
TASKS = ("softtwin/BendTrack-v0", "softtwin/ArmTrack-v0")


@pytest.fixture(params=[pytest.param(name, marks=NEEDS.get(name, ())) for name in softtwin.ENV_IDS])
def env_id(request):
    return request.param


def actions_for(space, steps, size):
    return np.random.default_rng(0).uniform(-1, 1, (steps, size, *space.shape)).astype(np.float32)


def test_both_checkers_pass_with_no_warning(env_id):
    check_env(gym.make(env_id).unwrapped)
    env_checker.check_env(gym.make(env_id))


def test_the_vector_env_equals_single_envs_across_episodes(env_id):
    envs = gym.make_vec(env_id, 11, **SHORT)
    singles = gym.make_vec(env_id, 11, vectorization_mode="sync", **SHORT)
    assert type(envs).__module__.startswith("softtwin")
    outcomes = [(envs.reset(seed=3), singles.reset(seed=3))]
    for step, actions in enumerate(actions_for(envs.single_action_space, 20, 11)):
        if step == 2:
            mask = np.arange(11) % 4 == 0
            ours, theirs = (each.reset(options={"reset_mask": mask.copy()}) for each in (envs, singles))
            np.testing.assert_array_equal(ours[0], theirs[0])
        outcomes.append((envs.step(actions), singles.step(actions)))
    for ours, theirs in outcomes:
        np.testing.assert_equal(ours, theirs)


def test_the_step_that_ends_an_episode_returns_its_last_observation(env_id):
    envs, longer = gym.make_vec(env_id, 2), gym.make_vec(env_id, 2, episode_seconds=20)
    action = np.full(envs.action_space.shape, 0.2, np.float32)
    envs.reset(seed=0)
    longer.reset(seed=0)
    steps = 500 if "Track" in env_id else 200
    for step in range(1, steps + 1):
        observations, _, terminated, truncated, _ = envs.step(action)
        assert not terminated.any() and truncated.tolist() == [step == steps] * 2
        np.testing.assert_array_equal(observations, longer.step(action)[0])
    observations, rewards, _, truncated, _ = envs.step(action)
    assert not (rewards.any() or truncated.any() or observations[:, envs.layout.last_action].any())


def test_sb3_gets_a_reset_in_the_same_step(env_id):
    envs, single = SB3VecEnv(env_id, 3, **SHORT), gym.make(env_id, **SHORT)
    envs.seed(7)
    np.testing.assert_array_equal(envs.reset()[2], single.reset(seed=9)[0])
    for actions in actions_for(envs.action_space, 12, 3):
        observations, rewards, dones, infos = envs.step(actions)
        observation, reward, _, truncated, info = single.step(actions[2])
        assert (rewards[2], dones[2], infos[2]["TimeLimit.truncated"]) == (np.float32(reward), truncated, truncated)
        np.testing.assert_array_equal(infos[2]["pose"], info["pose"])
        if truncated:
            np.testing.assert_array_equal(infos[2]["terminal_observation"], observation)
            observation, _ = single.reset()
        np.testing.assert_array_equal(observations[2], observation)


def test_sb3_trains_through_its_wrappers_and_is_deterministic(env_id):
    def train():
        envs = VecNormalize(VecMonitor(SB3VecEnv(env_id, 4, **SHORT)))
        model = PPO("MlpPolicy", envs, n_steps=16, batch_size=32, n_epochs=1, seed=0, device="cpu").learn(128)
        return [episode["r"] for episode in model.ep_info_buffer]

    assert len(first := train()) == 24 and first == train()


def test_what_a_step_returned_is_the_callers_own(env_id):
    envs, untouched = gym.make_vec(env_id, 3), gym.make_vec(env_id, 3)
    first, second, third = actions_for(envs.single_action_space, 3, 3)
    for each in (envs, untouched):
        each.reset(seed=0)
    kept = envs.step(first)
    copied = copy.deepcopy(kept)
    edited = envs.step(second)
    np.testing.assert_equal(kept, copied)
    for array in (*edited[:4], *edited[4].values()):
        array[...] = 1
    np.testing.assert_equal(envs.step(third), [untouched.step(each) for each in (first, second, third)][-1])


def test_a_copy_of_an_env_goes_on_like_the_original(env_id):
    env = gym.make(env_id)
    env.reset(seed=0)
    action = env.action_space.sample()
    np.testing.assert_equal(copy.deepcopy(env).step(action), env.step(action))


@pytest.mark.parametrize("env_id", TASKS)
def test_a_seed_fixes_the_result_whatever_the_thread_count(env_id):
    script = f"""
import hashlib, threading, gymnasium, softtwin
envs = gymnasium.make_vec("{env_id}", 10_001, randomize=True)
envs.reset(seed=5); envs.action_space.seed(5)
for _ in range(3):
    observations, rewards, *_ = envs.step(envs.action_space.sample())
print(hashlib.sha256(observations.tobytes() + rewards.tobytes()).hexdigest(), threading.active_count() > 1)
"""
    one, three = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"NUMBA_NUM_THREADS": count}).split()
        for count in "13"
    )
    assert one[0] == three[0] and (one[1], three[1]) == (b"False", b"True")


@pytest.mark.parametrize("env_id", TASKS)
@pytest.mark.slow
def test_ten_million_wild_steps_stay_finite(env_id):
    size, random = 5000, np.random.default_rng(0)
    settings = {"stiffness_action": True} if "Arm" in env_id else {}
    envs = gym.make_vec(env_id, size, randomize=True, **settings)
    envs.reset(seed=0)
    holds, bang = random.choice([1, 2, 4, 7, 12, 25], (size, 1)), random.random((size, 1)) < 0.6
    actions = np.zeros(envs.action_space.shape)
    for step in range(2000):
        fresh = random.uniform(-1, 1, actions.shape)
        actions = np.where(step % holds == 0, np.where(bang, np.sign(fresh), fresh), actions)
        observations, rewards, _, _, info = envs.step(actions)
        assert abs(observations).max() <= 10 and np.isfinite(rewards).all()
        assert abs(info["true_pose"]).max() < (1.2 if "Arm" in env_id else 3 * np.pi)


def test_bad_input_is_named_and_changes_nothing(env_id):
    env, untouched, envs = gym.make(env_id), gym.make(env_id), gym.make_vec(env_id, 4)
    for each in (env, untouched, envs):
        each.reset(seed=0)
    good = np.zeros(env.action_space.shape, np.float32)
    np.testing.assert_equal(env.step(good), untouched.step(good))
    for call, words in [
        (lambda: env.step(good + np.nan), "action must be finite, got NaN"),
        (lambda: env.step(good + np.inf), "action must be finite"),
        (lambda: env.step(np.zeros(7)), r"action must have shape.*\(7,\)"),
        (lambda: envs.step(good), r"actions must have shape \(4, "),
        (lambda: env.reset(seed=-1), "seed"),
        (lambda: env.reset(options={"payloda": 1}), "payloda"),
        (lambda: gym.make(env_id, randomise=True), "'randomise'. Did you mean 'randomize'"),
        (lambda: gym.make(env_id, randomize={"stifness": 0.1}), "stifness"),
        (lambda: gym.make(env_id, payload=-1), "payload"),
        (lambda: gym.make(env_id, rig="twim"), "twim"),
        (
            lambda: gym.make_vec(env_id, 10**9),
            "1,024" if "Push" in env_id else "65,536" if "Grasp" in env_id else "1,000,000",
        ),
    ]:
        with pytest.raises(ValueError, match=words) as error:
            call()
        assert isinstance(error.value, softtwin.SofttwinError)
    np.testing.assert_equal(env.step(good), untouched.step(good))
    env.close()
    env.close()


def test_pictures_show_the_motion(env_id):
    envs = gym.make_vec(env_id, 2, render_mode="rgb_array")
    envs.reset(seed=0)
    before = envs.render()
    for _ in range(20):
        envs.step(np.full(envs.action_space.shape, 0.3))
    after = envs.render()
    assert len(after) == 2 and after[0].shape == (400, 400, 3) and after[0].dtype == np.uint8
    assert (before[0] != after[0])[70:340].any(axis=-1).mean() > 0.02
