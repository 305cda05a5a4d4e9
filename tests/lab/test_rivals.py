"""The black-box rivals learn plants that are known in closed form, and `validate` reports them honestly."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import signal

from softtwin.cli import main
from softtwin.data.trials import load_trials
from softtwin.errors import InvalidValueError
from softtwin.lab.calibrate import calibrate
from softtwin.lab.rivals import fit_rivals, predict, with_rivals
from softtwin.lab.validate import validate
from softtwin.lab.validate.report import write_validation
from softtwin.sim import BendTwin, load_twin
from softtwin.sim.calibration import Calibration, FittedRange
from tests.data.test_screening import LOGS, response, trial_of

CLEAN = LOGS / "clean.csv"


def resonant(seed, rate=50, seconds=30):
    """A lightly damped oscillator, driven by a quadratic of a smooth random pressure."""
    time, knots = np.arange(seconds * rate) / rate, np.random.default_rng(seed).uniform(0, 1, 5 * seconds + 1)
    level = np.interp(time, np.linspace(0, seconds, len(knots)), knots)
    return trial_of(time, 5e4 * level, response(time, level + 0.5 * level**2, 12.0, 0.04))


def error(rival, trial):
    """The rival's RMS error over the motion's standard deviation."""
    return np.sqrt(np.mean((predict(rival, trial)["tip_angle"] - trial.outputs[:, 0]) ** 2)) / trial.outputs[:, 0].std()


@pytest.fixture(scope="module")
def fitted():
    return {rival.kind: rival for rival in fit_rivals([resonant(0)])}


@pytest.fixture(scope="module")
def twin():
    return calibrate("bend", CLEAN, until=20, residual=False).twin


def run(twin, data, *options):
    twin.save("twin.toml", overwrite=True)
    return CliRunner().invoke(main, ["validate", "twin.toml", str(data), *options], catch_exceptions=False)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("rate", [50, 200])
def test_the_arx_model_learns_a_resonance_and_runs_at_any_rate(fitted, rate):
    unseen = resonant(1, rate)
    assert error(fitted["arx"], unseen) < 0.06 and error(fitted["regression"], unseen) < 0.4
    assert error(fitted["linear"], unseen) > 0.7


def test_a_rival_sees_no_measured_pose_and_stays_bounded(fitted):
    trial = resonant(2, seconds=600)
    blind = replace(trial, outputs=np.full_like(trial.outputs, np.nan))
    for rival in fitted.values():
        np.testing.assert_array_equal(predict(rival, trial)["tip_angle"], predict(rival, blind)["tip_angle"])
        assert error(rival, trial) < 1.1


def test_static_poses_get_a_polynomial_with_the_payload_where_it_varied():
    def poses(seed):
        level, payload = np.random.default_rng(seed).uniform(0, 1, (2, 40))
        return replace(trial_of(None, 5e4 * level, level**2 - 0.4 * level * payload), payload=0.05 * payload)

    linear, polynomial = fit_rivals([poses(0)])
    assert polynomial.inputs == ("pressure", "payload") and error(polynomial, poses(1)) < 1e-3 < error(linear, poses(1))
    assert fit_rivals([replace(poses(0), payload=np.full(40, 0.02))])[0].inputs == ("pressure",)


def test_one_ring_down_predicts_another():
    time = np.arange(400) / 100
    small, large = (
        trial_of(time, 0 * time, 0.1 + size * response(time, 1.0 * (time == 0), 20, 0.1)) for size in (0.2, -0.5)
    )
    assert min(error(rival, large) for rival in fit_rivals([small])) < 0.05


def test_a_valve_gets_rivals_from_its_setpoints():
    setpoints = np.repeat(np.random.default_rng(0).uniform(0, 5e4, 30), 50)
    pressures = setpoints[0] + signal.lfilter([0.1], [1, -0.9], setpoints - setpoints[0])
    trial = replace(trial_of(np.arange(1500) / 50, pressures, np.full(1500, np.nan)), setpoints=setpoints[:, None])
    result = validate(BendTwin(), [replace(trial, payload=np.zeros(1500))], since=20)
    assert result.scores.rival_pressure_rmse_kpa < 0.1 and result.scores.rival_rmse_deg is None
    write_validation("valve.html", result)
    assert "ARX" in Path("valve.html").read_text("utf-8")


def test_the_twins_file_carries_its_rivals(twin):
    twin.save("twin.toml")
    loaded = load_twin("twin.toml")
    assert loaded == twin and hash(loaded) == hash(twin) and Path("twin.toml").stat().st_size < 30_000
    scores = validate(loaded, CLEAN, since=20).scores
    assert scores.rival_fitted_on == "the calibration's data" and scores.linear_held_out and not scores.notes
    assert scores.rival_rmse_deg < 0.5 < 2 < scores.linear_rmse_deg
    assert "flatter" in validate(loaded, CLEAN).scores.notes[0]


@pytest.mark.parametrize("change", [{"numbers": "?"}, {"numbers": "AAAA"}, {"taps": 99, "degree": 9}])
def test_a_damaged_rival_is_named(twin, change):
    damaged = twin.replace(calibration={"rivals": [twin.calibration.rivals[-1].replace(**change)]})
    with pytest.raises(InvalidValueError, match="ARX model is damaged"):
        validate(damaged, CLEAN)


def test_a_rival_is_never_fitted_on_what_is_scored():
    scores = validate(BendTwin(), CLEAN).scores
    assert scores.rival is scores.linear_rmse_deg is None and "There is no rival" in scores.notes[0]
    (trial,) = load_trials(CLEAN, "bend")
    moved = replace(trial, outputs=trial.outputs + np.radians(10) * (trial.time >= 20)[:, None])
    scores = validate(BendTwin(), [moved], since=20).scores
    assert scores.rival_fitted_on == "the earlier samples" and scores.rival_rmse_deg > 8


def test_data_in_which_nothing_varies_get_no_rival():
    still = trial_of(np.arange(100) / 50, np.zeros(100), np.zeros(100))
    assert with_rivals(BendTwin(calibration=Calibration()), [still]).calibration.rivals == ()


@pytest.mark.parametrize(
    ("threshold", "status"),
    [
        ("1", 0),
        ("0.001", 3),
        ("1 deg", 0),
        ("0.02 rad", 0),
        ("0.001°", 3),
        ("4 mm", 1),
        ("4 kg", 2),
        ("-1", 2),
        ("nan", 2),
    ],
)
def test_a_threshold_may_have_a_unit(twin, threshold, status):
    assert run(twin, CLEAN, "--threshold", threshold).exit_code == status


def test_a_tip_with_no_angle_gets_its_error_and_its_drift():
    (trial,) = load_trials(CLEAN, "bend")
    trial.outputs[:, trial.layout.outputs_in("m")] = 0.05
    tip, axes = validate(BendTwin(), [trial]).predicted, trial.layout.outputs_in("m")
    outputs = np.full_like(tip, np.nan)
    outputs[:, axes] = tip[:, axes] + [0.003, 0.004] + 0.1 * (tip - tip.mean(axis=0))[:, axes]
    result = validate(BendTwin(), [replace(trial, outputs=outputs)])
    assert result.scores.rmse_deg is None and result.scores.tip_rmse_mm > 5
    assert (result.scores.offset_mm, result.scores.gain_ratio) == pytest.approx((5, 1.1), rel=0.01)
    write_validation("tip.html", result)
    assert "Mean error of the tip" in Path("tip.html").read_text("utf-8")


def test_leaving_the_range_and_an_unpredictable_payload_are_said_everywhere(twin):
    lines = CLEAN.read_text().splitlines()
    Path("loaded.csv").write_text("\n".join([f"{lines[0]},payload [g]", *(f"{line},20" for line in lines[1:])]))
    narrow = FittedRange(pressure=(0, 20e3), angles=((-0.2, 0.5),))
    limited = twin.replace(calibration={"range": narrow, "predicts_payload": False})
    facts = json.loads(run(limited, "loaded.csv", "--json").stdout)
    assert [each.split()[1] for each in facts["outside_range"]] == ["pressure", "payload", "pose"]
    for text in (run(limited, "loaded.csv").stdout, Path(facts["report"]).read_text("utf-8"), str(facts)):
        assert "fitted on 0 to 20 kPa" in text and "cannot predict a payload" in text
    assert not validate(limited.replace(calibration={"range": None}), CLEAN, since=20).scores.notes


def test_a_robot_that_is_kept_inflated_can_be_validated(twin):
    log = LOGS / "absolute-pressure.csv"
    assert "absolute pressure" in run(twin, log).stderr
    assert run(twin, log, "--gauge").exit_code == 0
    assert run(twin.replace(calibration={"range": FittedRange(pressure=(100e3, 150e3))}), log).exit_code == 0


def test_a_log_that_is_a_whole_turn_off_scores_the_same(twin):
    (trial,) = load_trials(CLEAN, "bend")
    turned = trial.outputs.copy()
    turned[:, 0] += 2 * np.pi
    plain, mended = (validate(twin, [replace(trial, outputs=each)]).scores for each in (trial.outputs, turned))
    assert (mended.rmse_deg, mended.rival_rmse_deg) == pytest.approx((plain.rmse_deg, plain.rival_rmse_deg))
