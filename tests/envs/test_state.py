"""Saving and restoring an env's state."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

from softtwin.errors import InvalidValueError, RigError
from tests.envs.test_own_references import circle
from tests.envs.test_own_tasks import LIFT, Lift

ARM = "softtwin/ArmTrack-v0"


def future(env, steps=70):
    """The results of steps that cross the end of an episode."""
    rows, random = [], np.random.default_rng(1)
    for _ in range(steps):
        observation, *rest, info = env.step(random.uniform(-1, 1, env.action_space.shape).astype(np.float32))
        parts = observation.values() if isinstance(observation, dict) else [observation]
        rows.append(np.concatenate([np.ravel(each) for each in (*parts, *rest, info["true_pose"])]))
        if isinstance(env, gym.Env) and (rest[1] or rest[2]):
            env.reset()
    return np.array(rows)


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (ARM, {}),
        (ARM, {"reference": circle, "control_rate": 60}),
        (ARM, {"pixels": True}),
        ("softtwin/BendTrack-v0", {}),
        ("softtwin/TrunkReach-v0", {}),
        (LIFT, {}),
    ],
)
@pytest.mark.parametrize("size", [None, 5])
def test_a_state_gives_the_same_future_again_and_in_another_env(register, task, settings, size):
    register(Lift, LIFT)
    settings |= {"randomize": True, "episode_seconds": 1.0}
    env, other = ((gym.make_vec(task, size, **settings) if size else gym.make(task, **settings)) for _ in range(2))
    env, other = env.unwrapped, other.unwrapped
    env.reset(seed=2)
    future(env, 23)
    state, copy, expected = env.get_state(), pickle.loads(pickle.dumps(env)), future(env)
    for each, restored in ((env, state), (env, state), (other, pickle.loads(pickle.dumps(state)))):
        each.set_state(restored)
        np.testing.assert_array_equal(future(each), expected)
    np.testing.assert_array_equal(future(copy), expected)


def test_the_state_of_another_kind_of_env_is_refused():
    env = gym.make(ARM).unwrapped
    env.reset(seed=0)
    for other in (gym.make(ARM, control_rate=100), gym.make_vec(ARM, 2), gym.make("softtwin/BendTrack-v0")):
        with pytest.raises(InvalidValueError, match="another task, size, rig, reference or settings"):
            other.unwrapped.set_state(env.get_state())
    with pytest.raises(InvalidValueError, match="what get_state returned"):
        env.set_state({})


def test_a_rig_that_stands_for_hardware_cannot_be_copied():
    with gym.make(ARM, rig="virtual") as env:
        env.reset(seed=0)
        for attempt in (env.unwrapped.get_state, lambda: pickle.dumps(env)):
            with pytest.raises(RigError, match="cannot be copied"):
                attempt()
