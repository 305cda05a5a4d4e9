"""A table of markers trains the actuator's models, and a tracker's samples calibrate its twin."""

import numpy as np
import pytest
from click.testing import CliRunner

from softtwin.agents.spiral_models import PayloadModel, ShapeModel
from softtwin.agents.spiral_models.samples import Samples
from softtwin.cli import main
from softtwin.data.trials import load_trials
from softtwin.errors import InvalidValueError
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.lab.calibrate import calibrate
from softtwin.lab.validate import validate
from softtwin.robots.bend.evaluate import evaluate, score
from softtwin.sim import BendTwin
from tests.references_bend import UNKNOWN_PLANT, drawn_samples, payload_bound

HANGING = BendTwin().replace(beam={"base_angle": -np.pi / 2})


def table(path, samples, markers):
    names = [f"marker{k + 1}_{axis} [mm]" for k in range(markers.shape[1]) for axis in "xy"]
    rows = np.column_stack([samples.pressure / 1e3, 1e3 * samples.payload, 1e3 * markers.reshape(len(samples), -1)])
    np.savetxt(path, rows, "%.4f", ",", header=",".join(["pressure [kPa]", "payload [g]", *names]), comments="")
    return path


@pytest.mark.parametrize(
    ("twin", "chosen", "shift"),
    [(UNKNOWN_PLANT, np.s_[1:4], 0.0), (HANGING, np.s_[:], 0.4), (HANGING, np.s_[2:4], 0.0)],
    ids=["from the base", "with a base marker and a pointer, far from the origin", "two markers"],
)
def test_a_table_trains_both_models(twin, chosen, shift, tmp_path):
    drawn = [drawn_samples(twin, count, count) for count in (90, 500)]
    samples, held = (
        Samples.load(table(tmp_path / f"{len(each)}.csv", each, each.markers[:, chosen] + shift)) for each in drawn
    )
    np.testing.assert_allclose(samples.tracker.arc_lengths[-2:], drawn[0].tracker.arc_lengths[chosen][-2:], rtol=0.02)
    model = PayloadModel.train(samples)
    result = score(model, held)
    assert result["payload_error_pct"] < 1.5 and 88 <= result["coverage_pct"] <= 99
    found = model.predict(drawn[1].markers[:, chosen], drawn[1].pressure)
    assert abs(found.payload - drawn[1].payload).mean() < 0.5e-3
    assert score(ShapeModel.train(samples), held)["tip_error_pct"] < 0.4


def test_the_commands_take_a_table_or_its_import_and_a_photo_needs_a_tracker(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    drawn = drawn_samples(BendTwin(), 40, 0)
    markers = drawn.markers
    markers[::5, 2], markers[3, 1:] = np.nan, np.nan
    table("a.csv", drawn, markers)
    for line in "import a.csv --out a.h5", "train payload a.h5 --out a.onnx":
        result = CliRunner().invoke(main, line)
        assert result.exit_code == 0, result.output
    result = evaluate("a.onnx", "a.csv")
    assert result["samples"] == 39 and result["payload_error_pct"] < 1.5

    model, photo = PayloadModel.load("a.onnx"), BendTwin().photograph(60e3, 0.015)
    with pytest.raises(InvalidValueError, match="knows no camera"):
        model.estimate(photo, 60e3)
    model.use(MarkerTracker.of_twin())
    assert model.estimate(photo, 60e3).payload == pytest.approx(0.015, abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda markers: markers[:, 3:4], "fewer than two markers"),
        (lambda markers: markers[:, [0, 3]], "1 markers beyond the base"),
        (lambda markers: markers[:, [3, 1, 2]], "smooth curve"),
        (lambda markers: markers[:, 1:4] + 0.3, "smooth curve"),
        (lambda markers: markers * np.array([1, 1, np.nan, 1, 1])[:, None], "shows all"),
    ],
)
def test_a_table_that_shows_no_actuator_is_refused(change, message, tmp_path):
    drawn = drawn_samples(BendTwin(), 20, 0)
    with pytest.raises(InvalidValueError, match=message):
        Samples.load(table(tmp_path / "a.csv", drawn, change(drawn.markers)))


@pytest.mark.parametrize(
    ("laws", "gain", "factor"),
    [
        ({"final_stiffness": 0.5, "transition_strain": 1.5, "quadratic": -0.3}, 1.0, 1.4),
        ({"final_stiffness": 0.2, "transition_strain": 0.7}, 0.45, 4.0),
        ({"final_stiffness": 3.0, "transition_strain": 1.0}, 1.0, 1.4),
        ({"cubic": 0.5, "law_limit": 60e3}, 1.0, 2.0),
    ],
)
def test_the_prior_copes_with_the_further_material_laws(laws, gain, factor):
    twin = BendTwin().replace(
        beam={"material": laws, "moment_per_pressure": gain * BendTwin().beam.moment_per_pressure}
    )
    held = drawn_samples(twin, 500, 1)
    result = score(PayloadModel.train(drawn_samples(twin, 90, 0)), held)
    bound = payload_bound(twin, held.true_pressure, held.payload, 5e-4, 50.0)
    assert result["payload_error_pct"] < factor * bound and result["coverage_pct"] > 80


@pytest.mark.parametrize("described", [True, False])
def test_a_trackers_samples_calibrate_the_twin_by_their_markers(described, tmp_path):
    truth = BendTwin().replace(beam={"bending_stiffness": 7e-3}, pose_sensor={"offset": np.pi / 2, "gain": -1.0})
    drawn = drawn_samples(truth, 40, 0)
    drawn.pixels[::7, 2] = np.nan
    drawn.save(tmp_path / "a.h5")
    drawn_samples(truth, 40, 1).save(tmp_path / "held.h5")
    (trial,) = load_trials(tmp_path / "a.h5", "bend")
    np.testing.assert_allclose(trial.markers[..., :2], drawn.markers[:, [1, 2, 4]])

    start = BendTwin().replace(pose_sensor=truth.pose_sensor) if described else None
    twin = calibrate("bend", tmp_path / "a.h5", start).twin
    assert twin.beam.bending_stiffness == pytest.approx(7e-3, rel=0.05)
    assert validate(twin, tmp_path / "held.h5").scores.tip_rmse_mm < 0.4
    assert not described or twin.pose_sensor.to_sensor(1.0) == pytest.approx(np.pi / 2 - 1)
