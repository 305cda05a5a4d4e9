"""What a run says beside its score, and the rig's guard against oscillations."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from softtwin.agents import PI, Gains
from softtwin.cli import main
from softtwin.envs import open_task
from softtwin.errors import RigError
from softtwin.hw.oscillation import OscillationGuard
from softtwin.lab.run import run
from softtwin.sim import ArmTwin, BendTwin, TrunkTwin
from softtwin.sim.calibration import Calibration, FittedRange

TIMES = np.arange(0, 12, 0.02)
WAVE = np.sin(2 * np.pi * 1.5 * TIMES)
STEPS = np.random.default_rng(0).uniform(-1, 1, 12).repeat(50)


def unstable(task):
    return PI(task.layout, Gains(0.3, 8.0))


def trips(pose, reference, action):
    guard = OscillationGuard(1, 1, 0.02)
    rows = np.broadcast_arrays(pose, reference, action)
    return any(guard.see(*each[:, None]) for each in np.column_stack(rows))


def test_the_guard_tells_instability_from_what_is_healthy():
    growing = 0.02 * np.exp(0.4 * TIMES) * WAVE
    assert trips(growing, 0, 0) and trips(0.4 * WAVE + 0.3 * STEPS, 0.3 * STEPS, 0.1 * WAVE)
    assert not trips(0.5 * growing, growing, growing), "the reference asks for it"
    assert not trips(np.exp(-0.02 * TIMES) * WAVE, 0, 0.1 * WAVE), "it rings down"
    assert not trips(0.05 * WAVE, 0, WAVE), "it is small"
    slow = np.roll(-growing, 1)[::4].repeat(4)[: len(growing)].clip(-0.99, 0.99)
    assert trips(growing, 0, slow), "a slow controller holds its actions, and they follow the error"
    rising = (0.1 * 1.3 ** np.arange(12)).cumsum().repeat(50)
    assert not trips(np.convolve(rising, 0.1 * 0.9 ** np.arange(99))[:600], rising, 0), "it lags behind growing steps"


def test_an_unstable_controller_vents_the_virtual_rig():
    task = open_task("ArmTrack", 1, "virtual", reference=lambda times: np.full((*times.shape, 2), 0.05))
    controller, (observations, _) = unstable(task), task.reset(0)
    with pytest.raises(RigError, match=r"oscillation .* Hz, so the rig vented"):
        for _ in range(500):
            observations = task.step(controller(observations))[0]
    task.rig.wait(1.0)
    assert task.rig.true_state().pressures.max() < 2e3
    task.reset(0)
    for _ in range(20):
        task.step([[0.1, 0.1]])
    task.close()


def test_an_oscillating_run_says_so_and_a_healthy_one_does_not():
    result = run("ArmTrack", unstable, seconds=10)
    assert result.oscillating and "still oscillating" in result.warnings[0]
    assert run("ArmTrack", "pi", randomize=True, envs=32, seconds=10).warnings == ()


def test_a_saturated_run_says_so():
    result = run("BendTrack", "pi", reference=lambda times: 0 * times + 3.6, seconds=6)
    assert result.saturated and not result.oscillating
    assert ["out of reach" in each or "saturated" in each for each in result.warnings] == [True, True]


def test_a_trunk_that_swings_has_not_settled():
    class Jump:
        def __init__(self, task): ...

        def reset(self): ...

        def __call__(self, observation):
            return np.array([[0.5, -1, -1, 0.5, -1, -1]])

    result = run("TrunkReach", Jump, TrunkTwin().replace(trunk={"damping_time": 0.005}), seconds=4)
    assert result.oscillating and result.summary.startswith("Ended")
    assert run("TrunkReach", seconds=4).summary.startswith("Settled")


def test_pi_reports_a_robot_that_rings():
    ringing = ArmTwin().replace(
        arm={"mass": 3.0, "gravity": (0, 0, 9.81), "damping": 0.01, "material": {"hysteresis": 0}}
    )
    assert "itself rings" in run("ArmTrack", "pi", ringing, seconds=1).warnings[0]


def test_a_run_says_where_it_leaves_the_fitted_range(tmp_path):
    fitted = FittedRange(pressure=(0, 90e3), payload=(0, 0.05), angles=((-1.0, 0.2),))
    BendTwin(calibration=Calibration(range=fitted)).save(path := tmp_path / "twin.toml")
    line = f"run BendTrack --rig {path} --seconds 10 --reference ramps"
    (warning,) = json.loads(CliRunner().invoke(main, f"{line} --json").stdout)["warnings"]
    assert warning.startswith("The pose reaches") and warning in CliRunner().invoke(main, line).stdout
    assert run("BendTrack", rig=BendTwin(calibration=Calibration()), seconds=1).warnings == ()
