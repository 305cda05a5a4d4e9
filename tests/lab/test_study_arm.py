"""The paper's open questions, at a small size, and the health command."""

import json

import h5py
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.demos.studies import arm as study_arm
from softtwin.robots.arm.collect import collect
from softtwin.sim import ArmTwin, BendTwin

pytestmark = pytest.mark.slow

SMALL = ArmTwin().replace(vision={"camera": {"width": 40, "height": 30}, "timing": {"rate": 10.0}})


@pytest.fixture(autouse=True)
def small(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"_EPOCHS": 1, "_TEST_SAMPLES": 60, "_BASELINE_SAMPLES": 600}.items():
        monkeypatch.setattr(study_arm, name, value)
    SMALL.save("small.toml")


def softtwin(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


@pytest.mark.parametrize(("question", "models", "scores"), [("pressure", 3, 2), ("cameras", 3, 1), ("pushes", 2, 2)])
def test_each_model_of_a_study_gets_its_own_scores(question, models, scores):
    rows = json.loads(softtwin(f"vision study {question} --samples 100 --twin small.toml --json").stdout)["rows"]
    errors = {value for row in rows for name, value in row.items() if name.startswith("rmse_deg")}
    assert len(rows) == models and len(errors) == models * scores


def test_the_study_of_health_finds_the_faults():
    rows = {row["case"]: row for row in study_arm.study("health", twin=SMALL).rows}
    assert rows["healthy"]["frames_to_flag"] is None
    assert rows["B dark"]["frames_to_flag"] == 1 and rows["B frozen"]["frames_to_flag"] == 3
    assert rows["B moved by 1 deg"]["changed"] > 2 * rows["healthy"]["changed"]


def test_a_study_needs_the_arms_twin():
    BendTwin().save("bend.toml")
    assert "twin of the arm" in softtwin("vision study cameras --twin bend.toml").stderr


def test_the_health_command_names_the_camera_and_the_sample():
    collect("day.h5", 40, SMALL)
    assert softtwin("vision health day.h5").stdout == "No fault among: dark, frozen\n"
    with h5py.File("day.h5", "r+") as file:
        file["channels/images"][30:, 2] = file["channels/images"][30:, 2] // 20
    assert softtwin("vision health day.h5").stdout == "C dark: 25% of the samples, from 30\n"
    assert "at least 600 samples" in softtwin("vision health day.h5 --baseline day.h5").stderr
