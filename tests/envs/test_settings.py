"""Whatever Gymnasium or Stable-Baselines3 lets a user ask of an env takes effect, or is refused."""

import itertools

import gymnasium as gym
import numpy as np
import pytest

from softtwin.envs.sb3 import SB3VecEnv
from softtwin.errors import InvalidValueError

BEND = "softtwin/BendTrack-v0"
MAKERS = {
    "single": lambda **settings: gym.make(BEND, **settings),
    "from its spec": lambda **settings: gym.make(gym.make(BEND, **settings).spec),
    "vector": lambda **settings: gym.make_vec(BEND, 2, **settings),
    "sync": lambda **settings: gym.make_vec(BEND, 2, "sync", **settings),
    "sb3": lambda **settings: SB3VecEnv(BEND, 2, **settings),
}


def episode_length(env, most=1000):
    env.reset()
    action = np.zeros((2, 1) if hasattr(env, "num_envs") else 1, np.float32)
    return next((step for step in range(1, most) if np.any(env.step(action)[-2])), None)


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_max_episode_steps_sets_the_episodes_length(make):
    for steps, length in ((None, 500), (7, 7), (500, 500), (703, 703)):
        env = make(max_episode_steps=steps)
        assert [episode_length(env), episode_length(env)] == [length, length]
    assert episode_length(make(max_episode_steps=7, episode_seconds=1)) == 7
    with pytest.raises(InvalidValueError, match="max_episode_steps=51 is never reached with episode_seconds=1"):
        make(max_episode_steps=51, episode_seconds=1)
    for steps in (0, -2, 2.5):
        with pytest.raises(InvalidValueError, match="max_episode_steps"):
            make(max_episode_steps=steps)


@pytest.mark.parametrize("kind", ["single", "vector", "sync", "sb3"])
def test_minus_one_lifts_the_time_limit(kind):
    assert episode_length(MAKERS[kind](max_episode_steps=-1)) is None
    assert episode_length(MAKERS[kind](max_episode_steps=-1, episode_seconds=1)) == 50


@pytest.mark.parametrize("name", ["payload", "episode_seconds", "randomize", "rig", "estimator", "payloda"])
def test_an_attribute_that_would_have_no_effect_is_refused(name):
    setters = [MAKERS[kind]().set_attr for kind in ("vector", "sync", "sb3")] + [gym.make(BEND).set_wrapper_attr]
    setters.append(lambda *arguments: MAKERS["sb3"]().env_method("set_wrapper_attr", *arguments))
    for setter in setters:
        with pytest.raises(InvalidValueError, match=name):
            setter(name, 0.01)


def test_the_attributes_of_a_wrapper_or_a_subclass_can_be_set():
    class Weighted(gym.RewardWrapper):
        weight = 1.0

        def reward(self, reward):
            return self.weight

    class Batched(SB3VecEnv):
        weight = 1.0

    envs, batched = gym.make_vec(BEND, 2, "sync", wrappers=[Weighted, gym.Wrapper]), Batched(BEND, 2)
    envs.reset()
    envs.set_attr("weight", [2.0, 3.0])
    batched.set_attr("weight", 4.0)
    assert envs.step(np.zeros((2, 1), np.float32))[1].tolist() == [2, 3] and batched.get_attr("weight") == [4, 4]


def test_reset_options_are_refused():
    for kind in ("single", "vector", "sync"):
        with pytest.raises(InvalidValueError, match="reset option 'payload'"):
            MAKERS[kind]().reset(options={"payload": 0.01})
    envs = MAKERS["sb3"]()
    for options in ({"payload": 0.01}, [{}, {"payload": 0.01}]):
        with pytest.raises(InvalidValueError, match="reset option 'payload'"):
            envs.set_options(options)
    for options in (None, {}, [{}, {}]):
        envs.set_options(options)


def test_env_method_renders_and_seeds_and_refuses_what_it_cannot_do_for_each_env():
    envs = SB3VecEnv(BEND, 2, render_mode="rgb_array")
    envs.env_method("seed", 3)
    np.testing.assert_array_equal(envs.reset(), gym.make_vec(BEND, 2).reset(seed=3)[0])
    np.testing.assert_array_equal(envs.env_method("render", indices=1), envs.get_images()[1:])
    for name, indices in [*itertools.product(("reset", "step"), (None, 0)), ("seed", 0)]:
        with pytest.raises(InvalidValueError, match="batch"):
            envs.env_method(name, indices=indices)
    with pytest.raises(AttributeError, match="set_payload"):
        envs.env_method("set_payload", 0.01)
