"""The controllers at other control rates than 50 Hz."""

import numpy as np
import pytest

import softtwin
from softtwin.agents import PI, Gains, Policy
from softtwin.envs import open_task
from softtwin.errors import InvalidValueError
from softtwin.lab.train_policy import train
from tests.envs.test_own_references import circle
from tests.test_released import RELEASED


@pytest.mark.parametrize("rig", ["twin", "virtual", "bullet"])
@pytest.mark.parametrize("rate", [20, 100])
def test_mpc_follows_a_users_circle(rate, rig):
    if rig == "bullet":
        pytest.importorskip("pybullet")
    result = softtwin.run("ArmTrack", "mpc", rig, seconds=5, reference=circle, control_rate=rate, randomize=True)
    assert result.rmse_deg < 0.3 and result.seconds == pytest.approx(5) and result.control_rate == rate


@pytest.mark.parametrize("task", ["ArmTrack", "BendTrack"])
def test_mpc_keeps_its_accuracy_on_unknown_plants_at_any_rate(task):
    errors = {
        rate: softtwin.run(task, "mpc", seed=7, control_rate=rate, randomize=True).rmse_deg for rate in (10, 50, 144)
    }
    assert errors[10] < 1.8 * errors[50] and errors[144] < 1.2 * errors[50]


def test_pi_integrates_over_time_and_not_over_steps():
    errors = []
    for rate in (25, 200):
        controller = PI(open_task("ArmTrack", control_rate=rate).layout, Gains(0.1, 1.0))
        errors.append(softtwin.run("ArmTrack", controller, seconds=6, reference=circle, control_rate=rate).rmse_deg)
    assert errors[0] == pytest.approx(errors[1], rel=0.05)


@pytest.mark.parametrize("rate", [10, 100])
def test_the_trunk_reaches_its_goal(rate):
    assert softtwin.run("TrunkReach", seconds=4, control_rate=rate).scores["error_pct"] < 1


def test_a_policy_runs_only_at_its_own_rate(tmp_path):
    path = train("BendTrack", tmp_path / "policy.onnx", steps=10_000, control_rate=20).out
    assert np.isfinite(softtwin.run("BendTrack", path, seconds=1, control_rate=20).rmse_deg)
    with pytest.raises(InvalidValueError, match="trained at a control rate of 20 Hz, and this env runs at 50 Hz"):
        softtwin.run("BendTrack", path)
    with pytest.raises(InvalidValueError, match="control rate of 50 Hz"):
        Policy(RELEASED / "arm-policy.onnx", open_task("ArmTrack", control_rate=100))


@pytest.mark.parametrize("rate", [9.9, 201, float("nan"), 0])
def test_a_rate_out_of_range_is_refused(rate):
    with pytest.raises(InvalidValueError, match="control_rate"):
        open_task("ArmTrack", control_rate=rate)
