import json

import numpy as np
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.envs import open_task
from softtwin.errors import InvalidValueError
from softtwin.lab.compare import compare, table
from softtwin.lab.compare.scores import scores_of
from softtwin.lab.run import run


class Still:
    def __init__(self, env):
        self.size = env.layout.action_size

    def reset(self):
        pass

    def __call__(self, observation):
        return np.zeros((*observation.shape[:-1], self.size), np.float32)


def test_scores_match_a_second_order_system():
    time, damping, rate = 0.02 * np.arange(200), 0.3, 8.0
    swing = rate * np.sqrt(1 - damping**2)
    response = 1 - np.exp(-damping * rate * time) * np.cos(swing * time - np.arcsin(damping)) * rate / swing
    reference, pose = (np.r_[np.zeros(50), each][:, None] * [0.3, -0.2] for each in (np.ones(200), response))
    setpoints = np.tile([[10e3, 0, 0], [11e3, 0, 0]], (125, 1))
    channels = {"time": 0.02 * np.arange(1, 251), "reference": reference, "pose": pose, "setpoints": setpoints}
    late = scores_of(open_task("ArmTrack"), channels | {"time": 2 * channels["time"]}, np.zeros(1))
    assert late.settling == pytest.approx(6 / (damping * rate), abs=0.1)
    scores = scores_of(open_task("ArmTrack"), channels, np.zeros(1))
    assert scores.overshoot == pytest.approx(np.exp(-np.pi * damping * rate / swing), rel=0.01)
    assert scores.settling == pytest.approx(3 / (damping * rate), abs=0.05)
    assert scores.air == pytest.approx(25 * 3e-4 * 1e3 / 101_325)
    assert scores.chatter == pytest.approx(2e3 / np.sqrt(3))


def test_the_command_scores_each_controller_on_each_rig(tmp_path):
    rigs = ["--rig", "twin", "--rig", "virtual"]
    arguments = ["compare", "ArmTrack", "--controller", "pi", "--controller", "pi-ff", *rigs, "--episodes", "3"]
    result = CliRunner().invoke(main, [*arguments, "--out", str(tmp_path / "report.html"), "--json"])
    rows = {(row["controller"], row["origin"]): row for row in json.loads(result.stdout)["results"]}
    assert len(rows) == 4
    pi = rows["pi", "simulated"]
    alone = [run("ArmTrack", seconds=10, seed=seed).rmse_deg for seed in range(3)]
    assert pi["rmse_deg"] == pytest.approx(np.sqrt(np.mean(np.square(alone))))
    assert pi["intervals"]["rmse_deg"][0] < pi["rmse_deg"] < pi["intervals"]["rmse_deg"][1]
    assert rows["pi", "virtual"]["rmse_deg"] == pytest.approx(pi["rmse_deg"], abs=0.1)
    assert (tmp_path / "report.html").read_text("utf-8").count("data:image/png") == 3


def test_each_error_is_given_over_that_of_pi_with_feedforward():
    plain, baseline = entries = compare("ArmTrack", ["pi", "pi-ff"], episodes=1)
    lines = table(entries).text().splitlines()
    assert "Error / pi-ff" in lines[0] and "1.00" in lines[-1].split()[-2:]
    assert f"{plain.scores['rmse_deg'] / baseline.scores['rmse_deg']:.2f}" in lines[-2].split()[-2:]
    assert "pi-ff" not in table([plain]).text()


def test_a_users_controller_and_its_name_stay_theirs(tmp_path):
    name = r"<script>$\oops$</script>"
    (entry,) = compare("ArmTrack", {name: Still}, episodes=1, out=tmp_path / "r.html", reference="sines")
    assert entry.scores["rmse_deg"] == pytest.approx(np.degrees(np.sqrt(np.mean(entry.sample["reference"] ** 2))), 0.01)
    assert entry.scores["overshoot_pct"] is entry.intervals["rmse_deg"] is None
    assert "<script>" not in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("controllers", "cause"),
    [(["mcp"], "unknown controller"), ("pi", "a list"), ([3], "reset"), (["no.such:Thing"], "cannot load")],
)
def test_a_bad_choice_of_controller_is_named(controllers, cause):
    with pytest.raises(InvalidValueError, match=cause):
        compare("ArmTrack", controllers)
