import json

import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.lab.run import run

pytest.importorskip("stable_baselines3", reason="needs the [train] extra")

from softtwin.lab.sweep import sweep

pytestmark = pytest.mark.slow


def test_a_sweep_finds_the_setting_that_learns_and_each_training_stands_alone(tmp_path):
    settings = ["--set", "learning_rate=1e-9,0.003", "--set", "envs=16", "--set", "rollout_seconds=0.6"]
    arguments = ["sweep", "BendTrack", *settings, "--seeds", "1", "--steps", "60000", "--out", str(tmp_path / "two")]
    result = json.loads(CliRunner().invoke(main, [*arguments, "--workers", "1", "--json"]).stdout)
    best, worst = result["candidates"]
    assert (best["settings"]["learning_rate"], result["measure"]) == (0.003, "rmse_deg")
    assert best["mean"] < 0.7 * worst["mean"]
    assert best["mean"] != result["best_score"] == pytest.approx(best["mean"], rel=0.3)
    assert run("BendTrack", result["best"]).rmse_deg < run("BendTrack", worst["policies"][0]).rmse_deg

    same = {name: [value] for name, value in best["settings"].items()}
    alone = sweep("BendTrack", tmp_path / "one", same, seeds=1, steps=60_000)
    assert alone.best_score == result["best_score"]
    assert alone.best.read_bytes() == (tmp_path / "two" / "best.onnx").read_bytes()
    assert len(list((tmp_path / "two").iterdir())) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "learning_rat=1"], "Did you mean 'learning_rate'"),
        (["--set", "width=1.5"], "whole numbers"),
        (["--set", "width"], "whole numbers"),
        (["--set", "stride=nan"], "stride"),
        (["--set", "stride=0.1", "--algorithm", "bptt"], "bptt has no use for stride"),
        (["--set", "width=8,16", "--seeds", "9000"], "18,000 trainings"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_training(options, cause, tmp_path):
    result = CliRunner().invoke(main, ["sweep", "ArmTrack", "--out", str(tmp_path / "sweep"), *options])
    assert result.exit_code == 1
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())
