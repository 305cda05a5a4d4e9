"""A user's task, written in NumPy, through every adapter and job."""

import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import softtwin
from softtwin.envs import TaskEnv, TaskSettings, Tracking, open_task
from softtwin.envs.sb3 import SB3VecEnv
from softtwin.errors import InvalidValueError
from softtwin.sim import BendTwin

LIFT = "tests/Lift-v0"


class Lift(TaskEnv):
    """Raise the tip past a goal."""

    settings = TaskSettings(episode_seconds=1.0)
    observation_size = 1
    units = {"goal": "rad"}  # noqa: RUF012

    def start(self, draw):
        return {"goal": draw("goal", 0.3, 1.5, 1)}

    def observe(self, reading):
        assert reading.true_pose is None
        return self.episode["goal"] - reading.pose

    def reward(self, reading):
        return reading.pose[:, 0] - self.episode["goal"][:, 0]

    def terminate(self, reading):
        return reading.pose[:, 0] > self.episode["goal"][:, 0]


class Push:
    def __init__(self, env=None):
        pass

    def reset(self):
        pass

    def __call__(self, observation):
        return np.full((*observation.shape[:-1], 1), 0.2, np.float32)


def test_gymnasium_accepts_it(register):
    check_env(gym.make(register(Lift, LIFT)).unwrapped, skip_render_check=True)


@pytest.mark.parametrize("rig", ["twin", "virtual"])
def test_it_observes_what_is_measured_and_is_rewarded_on_the_truth(register, rig):
    with gym.make(register(Lift, LIFT), rig=rig, render_mode="rgb_array") as env:
        (_, first), terminated = env.reset(seed=0), False
        while not terminated:
            observation, reward, terminated, truncated, info = env.step([0.5])
            assert observation[env.unwrapped.layout.task] == pytest.approx(first["goal"] - info["pose"], abs=1e-6)
            assert reward == (info["true_pose"] - info["goal"]).item() and not truncated
            assert terminated is (reward > 0)
        assert env.render().shape == (400, 400, 3)


@pytest.mark.parametrize("settings", [{}, {"randomize": True, "payload": (0.0, 0.02)}, {"control_rate": 30}])
def test_each_env_of_a_batch_ends_and_restarts_as_a_single_env_does(register, settings):
    envs, steps = gym.make_vec(register(Lift, LIFT), 11, **settings), 150
    envs.reset(seed=5)
    actions = np.linspace(-0.9, 0.9, 11, dtype=np.float32)[:, None]
    batch = [envs.step(actions)[:4] for _ in range(steps)]
    assert all(np.any([step[part] for step in batch]) for part in (2, 3))
    for index in (0, 4, 10):
        env, ended = gym.make(LIFT, **settings), False
        env.reset(seed=5 + index)
        for observations, rewards, terminated, truncated in batch:
            step = (env.reset()[0], 0.0, False, False) if ended else env.step(actions[index])[:4]
            np.testing.assert_array_equal(step[0], observations[index])
            assert step[1:] == (rewards[index], terminated[index], truncated[index])
            ended = step[2] or step[3]


def test_sb3_tells_a_termination_from_a_time_limit(register):
    envs, ends = SB3VecEnv(register(Lift, LIFT), 2, seed=0), [[], []]
    envs.reset()
    for _ in range(50):
        _, _, dones, infos = envs.step(np.array([[1.0], [-1.0]]))
        for index in np.flatnonzero(dones):
            ends[index].append((infos[index]["TimeLimit.truncated"], infos[index]["terminal_observation"][-1] < 0.25))
    assert set(ends[0]) == {(False, True)} and ends[1] == [(True, False)]


def test_run_scores_the_mean_return_of_whole_episodes(register):
    env, returns = gym.make(register(Lift, LIFT)), [0.0]
    env.reset(seed=3)
    for _ in range(200):
        _, reward, terminated, truncated, _ = env.step(Push()(np.zeros(1)))
        returns[-1] += reward
        if terminated or truncated:
            env.reset()
            returns.append(0.0)
    result = softtwin.run("lift", Push, seconds=4, seed=3)
    assert len(returns) > 4 and result.scores == {"mean_return": pytest.approx(np.mean(returns[:-1]))}
    assert softtwin.run("Lift").scores["mean_return"] < result.scores["mean_return"]


def test_compare_gives_the_same_scores_on_workers(register, tmp_path):
    register(Lift, LIFT)
    alone = softtwin.compare("Lift", ["idle", Push], episodes=4, out=tmp_path / "report.html")
    assert list(alone[0].scores) == ["mean_return", "air_l_per_min", "chatter_kpa"]
    assert alone[0].scores["mean_return"] < alone[1].scores["mean_return"]
    script = f"""
import json, runpy, softtwin
names = runpy.run_path({__file__!r}, run_name="__main__")
softtwin.register_task({LIFT!r}, names["Lift"], robot="bend")
print(json.dumps([each.scores for each in softtwin.compare("Lift", ["idle", names["Push"]], episodes=4, workers=2)]))
"""
    shared = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(shared) == [entry.scores for entry in alone]


def test_a_tracking_task_can_add_to_its_reward_and_observation(register):
    class Thrifty(Tracking):
        observation_size = 1

        def observe(self, reading):
            return reading.time[:, None]

        def reward(self, reading):
            return super().reward(reading) - self.actions[:, 0] ** 2

    plain, thrifty = (open_task(name, 3) for name in (register(Tracking, "tests/Plain-v0"), register(Thrifty, LIFT)))
    results = [(env.reset(0), env.step(np.full((3, 1), 0.5)))[1] for env in (plain, thrifty)]
    np.testing.assert_array_equal(results[1][0], np.column_stack([results[0][0], np.full(3, 0.02, np.float32)]))
    np.testing.assert_allclose(results[1][1], results[0][1] - 0.25)
    assert thrifty.layout.preview == plain.layout.preview


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [({"terminated": Lift.terminate}, "name the method terminate"), ({"settings": {}}, "must be like TaskSettings")],
)
def test_a_mistake_in_a_tasks_class_is_named(attributes, cause):
    with pytest.raises(InvalidValueError, match=cause):
        type(Lift)("Broken", (Lift,), attributes)


def test_a_sum_that_starts_at_a_whole_number_keeps_its_fractions(register):
    class Summing(Lift):
        def start(self, draw):
            return super().start(draw) | {"sum": 0}

        def update(self, reading):
            self.episode["sum"][:] = self.episode["sum"] + 0.25

    env = open_task(register(Summing, LIFT))
    env.reset(0)
    assert env.step([[0.0]])[2]["sum"] == 0.25


def test_a_task_follows_the_twin_that_it_is_given(register):
    env = open_task(register(Lift, LIFT), rig=BendTwin(pneumatics={"max_pressure": 40e3}))
    assert env.setpoints(np.ones((1, 1), np.float32)) == 40e3


@pytest.mark.parametrize(
    ("method", "replacement", "cause"),
    [
        ("reward", lambda self, reading: reading.pose, r"Broken.reward must return shape \(3,\)"),
        ("reward", lambda self, reading: np.full(3, np.nan), "Broken.reward must be finite"),
        ("observe", lambda self, reading: np.zeros((3, 2)), "as observation_size says"),
        ("observe", lambda self, reading: np.full((3, 1), np.inf), "Broken.observe must be finite"),
        ("terminate", lambda self, reading: reading.pose > 0, r"Broken.terminate must return shape \(3,\)"),
        ("terminate", lambda self, reading: reading.pose[:, 0], "must return booleans, got float64"),
        ("reward", lambda self, reading: None, "got None"),
        ("start", lambda self, draw: None, "must return a dict"),
        ("start", lambda self, draw: {"goal": [1, 2]}, "must give 'goal' 3 row"),
        ("start", lambda self, draw: {"pose": draw("pose")}, "must not use the name 'pose'"),
        ("reward", TaskEnv.reward, "must define the method reward"),
    ],
)
def test_a_mistake_in_a_task_is_named(register, method, replacement, cause):
    name = register(type(Lift)("Broken", (Lift,), {method: replacement}), LIFT)
    with pytest.raises(InvalidValueError, match=cause):
        env = open_task(name, 3)
        env.reset(0)
        env.step(np.zeros((3, 1)))


def test_a_tracking_controller_is_refused_with_the_reason(register):
    with pytest.raises(InvalidValueError, match="no reference for this controller"):
        softtwin.run(register(Lift, LIFT), "mpc")
