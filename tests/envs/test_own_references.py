"""A user's reference, as a function or as a table."""

import json

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

import softtwin
from softtwin.cli import main
from softtwin.data import Recording
from softtwin.envs import open_task
from softtwin.errors import SofttwinError

ARM = "softtwin/ArmTrack-v0"


def circle(times):
    return 0.25 * np.minimum(times, 1)[..., None] * np.stack([np.cos(2 * times), np.sin(2 * times)], axis=-1)


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "path.csv"
    path.write_text("Time [ms];Beta [deg];Alpha [deg]\n0;0;0\n1000;0;10\n\n12000;-11;10\n")
    return path


@pytest.mark.parametrize("rate", [10, 30, 50, 200])
def test_the_preview_shows_the_function_at_the_same_times_at_any_rate(rate):
    env = gym.make(ARM, reference=circle, control_rate=rate).unwrapped
    observation, info = env.reset(seed=0)
    for step in range(rate):
        expected = circle(step / rate + 0.06 * np.arange(6))
        np.testing.assert_allclose(observation[env.layout.preview] * env.layout.scale, expected.ravel(), atol=1e-6)
        np.testing.assert_allclose(info["reference"], expected[0], atol=1e-12)
        observation, reward, *_, info = env.step([0.1, 0.0])
        assert reward == pytest.approx(-np.sqrt(np.mean((info["true_pose"] - info["reference"]) ** 2)) / np.radians(25))


@pytest.mark.parametrize("rate", [10, 100])
def test_the_built_in_references_are_the_same_at_any_rate(rate):
    previews = {}
    for each in (50, rate):
        env = open_task(ARM, 6, control_rate=each)
        env.reset(0)
        previews[each] = np.array([env.step(np.zeros((6, 2)))[0][:, env.layout.preview] for _ in range(3 * each)])
    common = [values[each // 10 - 1 :: each // 10] for each, values in previews.items()]
    assert np.mean(abs(common[0] - common[1]) < 1e-5) > 0.98  # An instant that meets a jump may round to either side.


def test_each_episode_of_a_batch_has_its_own_clock():
    env = open_task(ARM, 3, reference=circle)
    env.reset(0)
    for step in range(30):
        if step == 10:
            env.reset(mask=np.array([False, True, False]))
        info = env.step(np.zeros((3, 2)))[2]
    np.testing.assert_allclose(info["reference"], circle(np.array([0.6, 0.4, 0.6])))


def test_a_function_of_one_axis_may_leave_out_that_dimension():
    env = open_task("BendTrack", reference=lambda times: 0.1 + times / 20)
    assert env.reset(0)[1]["reference"] == 0.1


def test_a_table_runs_once_from_its_start_to_its_end(table, tmp_path):
    out = tmp_path / "run.h5"
    options = f"run ArmTrack --controller pi-ff --reference {table} --out {out} --json"
    result = json.loads(CliRunner().invoke(main, options, catch_exceptions=False).stdout)
    assert result["seconds"] == 12 and result["rmse_deg"] < 0.5
    with Recording(out) as recording:
        assert recording.header.notes["reference"] == "path.csv" and not recording["episode"][:].any()
        np.testing.assert_allclose(np.degrees(recording["reference"][:][[24, 99, -1]]), [[5, 0], [10, -1], [10, -11]])


def test_a_function_runs_as_one_episode_also_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "paths.py").write_text("def rise(times):\n    return times / 10\n")
    options = f"run BendTrack --reference paths:rise --seconds 12 --out {tmp_path / 'run.h5'}"
    assert CliRunner().invoke(main, options, catch_exceptions=False).exit_code == 0
    with Recording(tmp_path / "run.h5") as recording:
        assert recording["reference"][-1] == pytest.approx(1.2)


def test_compare_takes_a_table(table):
    plain, ahead = softtwin.compare(ARM, ["pi", "pi-ff"], episodes=1, reference=table)
    assert ahead.scores["rmse_deg"] < plain.scores["rmse_deg"] and ahead.sample["time"][-1] == pytest.approx(12)


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("step", "Did you mean 'steps'"),
        ("absent.csv", "absent.csv"),
        (np.zeros((5, 2)), "a function of time"),
        (lambda times: np.array([np.cos(times), np.sin(times)]), "np.stack"),
        (lambda times: np.degrees(circle(times)), "Check its unit"),
        (lambda times: circle(np.where(times < 2, times, np.nan)), "not finite at 2 s"),
    ],
)
def test_a_bad_reference_is_refused_before_any_step(reference, cause):
    with pytest.raises(SofttwinError, match=cause):
        gym.make(ARM, reference=reference)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time [s],alpha [deg]\n0,0\n1,1\n", r"no column 'beta'.*beta \[rad\]"),
        ("time [s],alpha,beta\n0,0,0\n1,1,1\n", "has no unit"),
        ("time [s],alpha [deg],beta [deg]\n0,0,0\n1,,1\n", "line 3: a value is missing"),
        ("time [s],alpha [deg],beta [deg]\n0,0,0\n2,1,1\n1,1,1\n", "line 4: time runs backwards"),
        ("time [s],alpha [deg],beta [deg]\n1.7e9,0,0\n1.8e9,1,1\n", "count its times from the start"),
        ("time [s],alpha [rad],beta [rad]\n0,0,0\n1,20,0\n", "Check its unit"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "path.csv").write_text(text)
    with pytest.raises(SofttwinError, match=cause):
        gym.make(ARM, reference=tmp_path / "path.csv")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"time [s],tip_angle [deg]\n0,0\n1,30,5\n2,10\n", "differ, such as line 3"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(tmp_path, content, cause):
    (path := tmp_path / "path.csv").write_bytes(content)
    with pytest.raises(SofttwinError, match=cause):
        gym.make("softtwin/BendTrack-v0", reference=path)
