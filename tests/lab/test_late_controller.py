"""A rig skips the periods that a late controller misses, and what is recorded and scored says so."""

import numpy as np
import pytest

from softtwin.agents import pi_for
from softtwin.data import Recording
from softtwin.envs import open_task
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.compare import compare
from softtwin.lab.excite import excite
from softtwin.lab.run import run
from softtwin.lab.validate import validate
from softtwin.lab.view.traces import Prediction
from softtwin.sim import ArmTwin


class Late:
    """PI control that first keeps the rig waiting for each of `delays` in turn."""

    def __init__(self, rig, delays):
        self.rig, self.delays, self.calls, self.pi = rig, delays, 0, pi_for(open_task("ArmTrack"))

    def reset(self):
        self.pi.reset()

    def __call__(self, observation):
        self.rig.wait(self.delays[self.calls % len(self.delays)])
        self.calls += 1
        return self.pi(observation)


def record(path, delays):
    rig = VirtualRig("arm")
    result = run("ArmTrack", Late(rig, delays), rig, seconds=6, out=path, episode_seconds=3)
    with Recording(path) as recording:
        return result, {name: recording[name][:] for name in recording.units}


def test_a_run_records_the_rigs_time_and_the_missed_steps(tmp_path):
    result, channels = record(tmp_path / "run.h5", [0.02])
    assert channels["time"] == pytest.approx(0.04 * np.arange(1, 301))
    assert channels["missed_steps"].tolist() == 2 * [0, *[1] * 149]  # A rig that is not armed yet has no deadline.
    assert (result.seconds, result.missed_deadlines) == (12.0, 298)


@pytest.mark.parametrize("delays", [[0.02], [0.0, 0.06, 0.0, 0.0, 0.02]])
def test_the_exact_twin_follows_a_late_run(tmp_path, delays):
    _, channels = record(tmp_path / "run.h5", delays)
    assert np.degrees(abs(Prediction(ArmTwin(), 0.02)(channels) - channels["true_pose"])).max() < 0.05
    scores = validate(ArmTwin(), tmp_path / "run.h5").scores
    assert scores.rmse_deg < 0.04 and scores.pressure_rmse_kpa < 0.1


def test_a_long_hold_is_not_taken_for_a_reset(tmp_path):
    rig = VirtualRig("arm")
    controller, wait = Late(rig, [0.0] * 100 + [2.0]), rig.wait

    def held(seconds):
        with rig.hold(5.0):
            wait(seconds)

    rig.wait = held
    run("ArmTrack", controller, rig, seconds=4, out=tmp_path / "run.h5")
    assert validate(ArmTwin(), tmp_path / "run.h5").scores.rmse_deg < 0.25  # The creep during the hold is not known.


def test_excite_records_the_missed_steps(tmp_path):
    rig = VirtualRig("bend")
    step = rig.step
    rig.step = lambda setpoints: (rig.wait(0.02 * (rig.bench.ticks % 140 == 0)), step(setpoints))[1]
    result = excite("bend", tmp_path / "excite.h5", rig, seconds=30)
    with Recording(tmp_path / "excite.h5") as recording:
        time, missed = recording["time"][:], recording["missed_steps"][:]
    assert missed.sum() == rig.missed_deadlines > 100 and result.seconds == pytest.approx(time[-1])
    assert np.diff(time)[1:] == pytest.approx(0.02 * (1 + missed[2:]))


def test_a_comparison_scores_by_the_rigs_time():
    rig = VirtualRig("arm")
    (entry,) = compare("ArmTrack", [Late(rig, [0.02])], [rig], episodes=1, episode_seconds=3)
    litres = 1e3 * np.diff(entry.sample["setpoints"], axis=0).clip(0).sum() * 3e-4 / 101_325
    assert entry.sample["time"][-1] == pytest.approx(6.0)
    assert entry.scores["air_l_per_min"] == pytest.approx(litres / (6 / 60), rel=0.01)
