"""Recordings as data sets for offline learning."""

import gymnasium as gym
import numpy as np
import pytest

import softtwin
from softtwin.data import Recording
from softtwin.envs.sb3 import SB3VecEnv
from softtwin.errors import FileError
from softtwin.sim import ArmTwin
from tests.envs.test_own_tasks import LIFT, Lift, Push

ARM = "softtwin/ArmTrack-v0"


def read(path):
    with Recording(path) as recording:
        return {name: recording[name][:] for name in recording.units}


def check_episodes(data):
    """Each episode is one chain of transitions, with exactly one end."""
    last = np.r_[np.diff(data["episode"]) != 0, True]
    np.testing.assert_array_equal(data["terminated"] ^ data["truncated"], last)
    np.testing.assert_array_equal(data["next_observation"][:-1][~last[:-1]], data["observation"][1:][~last[:-1]])
    np.testing.assert_array_equal(np.unique(data["episode"]), np.arange(last.sum()))
    assert (np.diff(data["time"]) > 0).all()


def as_set(*columns):
    return {np.hstack(row).astype(np.float32).tobytes() for row in zip(*columns, strict=True)}


@pytest.mark.parametrize("rig", ["twin", "virtual"])
def test_a_runs_transitions_can_be_replayed(tmp_path, rig):
    softtwin.run(ARM, rig=rig, seconds=12.5 if rig == "twin" else 1, seed=4, out=tmp_path / "run.h5")
    data = read(tmp_path / "run.h5")
    check_episodes(data)
    with gym.make(ARM, rig=rig) as env:
        observation, _ = env.reset(seed=4)
        for row, action in enumerate(data["action"]):
            np.testing.assert_array_equal(observation, data["observation"][row])
            observation, reward, _, truncated, _ = env.step(action)
            assert reward == data["reward"][row]
            observation = env.reset()[0] if truncated else observation


def test_a_vector_env_records_exactly_the_transitions_that_it_returned(register, tmp_path):
    envs, random, seen = gym.make_vec(register(Lift, LIFT), 7), np.random.default_rng(0), set()
    with envs.unwrapped.record(tmp_path / "data.h5"):
        (observations, _), real = envs.reset(seed=0), np.ones(7, bool)
        for _ in range(130):
            actions = (np.linspace(-1, 1, 7)[:, None] + random.normal(0, 0.1, (7, 1))).astype(np.float32)
            following, rewards, terminated, truncated, _ = envs.step(actions)
            seen |= as_set(*(each[real] for each in (observations, actions, rewards, following, terminated)))
            observations, real = following, ~(terminated | truncated)
    data = read(tmp_path / "data.h5")
    check_episodes(data)
    assert data["terminated"].any() and len(data["time"]) == len(seen)
    assert as_set(*map(data.get, ("observation", "action", "reward", "next_observation", "terminated"))) == seen


def test_sb3_records_every_step_from_the_middle_of_an_episode(register, tmp_path):
    envs = SB3VecEnv(register(Lift, LIFT), 5, seed=0)
    envs.reset()
    observations = envs.step(np.zeros((5, 1)))[0].copy()
    with envs.record(tmp_path / "data.h5"):
        for _ in range(120):
            envs.step(np.linspace(-1, 1, 5)[:, None])[0].fill(np.nan)  # Wrappers edit observations in place.
    data = read(tmp_path / "data.h5")
    check_episodes(data)
    assert len(data["time"]) == 600 and as_set(observations) <= as_set(data["observation"])


def test_a_batch_that_run_records_has_only_the_steps_of_running_episodes(register, tmp_path):
    result = softtwin.run(register(Lift, LIFT), Push, seconds=1, envs=9, out=tmp_path / "data.h5")
    data = read(tmp_path / "data.h5")
    check_episodes(data)
    assert data["terminated"].sum() >= 9 and (data["reward"][~data["terminated"]] <= 0).all()
    whole = data["episode"][data["terminated"] | (data["step"] == 50)]
    returns = np.bincount(data["episode"], data["reward"])[whole]
    assert result.scores["mean_return"] == pytest.approx(returns.mean())


@pytest.mark.parametrize("rate", [20, 50, 125])
def test_the_exact_twin_explains_a_recording_at_any_rate(tmp_path, rate):
    softtwin.run(ARM, "mpc", seconds=4, out=tmp_path / "run.h5", control_rate=rate, reference="sines")
    with Recording(tmp_path / "run.h5") as recording:
        assert recording.header.control_rate == rate and len(recording) == 4 * rate
    assert softtwin.validate(ArmTwin(), tmp_path / "run.h5").scores.rmse_deg < 0.06


def test_an_error_keeps_the_episodes_of_a_batch_and_a_file_is_never_replaced_unasked(tmp_path):
    envs = gym.make_vec(ARM, 3).unwrapped
    with pytest.raises(KeyboardInterrupt), envs.record(tmp_path / "data.h5"):
        envs.reset(seed=0)
        envs.step(np.zeros((3, 2)))
        raise KeyboardInterrupt
    with pytest.raises(FileError, match="exists"), envs.record(tmp_path / "data.h5"):
        pass
    assert read(tmp_path / "data.h5")["truncated"].tolist() == [True] * 3
