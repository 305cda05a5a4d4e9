import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from softtwin.agents.spiral_models import PayloadModel, ShapeModel, load_model
from softtwin.agents.spiral_models import networks as spiral_networks
from softtwin.agents.spiral_models.samples import Samples
from softtwin.cli import main
from softtwin.data.readers.images import write_image
from softtwin.demos.stages import bend as demo_bend
from softtwin.demos.studies import bend as reproduce_bend
from softtwin.errors import MissingExtraError
from softtwin.sim import BendTwin
from tests.references_bend import drawn_samples

TWIN = BendTwin()
BLANK = np.full((480, 640, 3), 128, np.uint8)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def softtwin(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


def result(line):
    done = softtwin(line + " --json")
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def refusal(line):
    done = softtwin(line)
    assert done.exit_code and not done.stdout
    return done.stderr.splitlines()[-1]


@pytest.mark.slow
def test_from_collecting_to_weighing_a_photo():
    pytest.importorskip("onnxscript")
    assert result("collect bend --samples 45 --out a.h5")["samples"] == 45
    assert "exists" in refusal("collect bend --samples 45 --out a.h5")
    result("collect bend --samples 16 --seed 1 --out b.h5")
    for kind in ("shape", "payload"):
        result(f"train {kind} a.h5 --out {kind}.onnx")
    assert result("evaluate shape.onnx b.h5")["tip_error_pct"] < 0.2
    assert result("evaluate payload.onnx b.h5")["payload_error_pct"] < 0.8

    write_image("photo.png", TWIN.photograph(40e3, 0.02))
    write_image("blank.png", BLANK)
    found = result("estimate payload.onnx photo.png --pressure 0.4bar --overlay seen.png")
    assert found["payload_g"] == pytest.approx(20, abs=0.3) and not found["outside"]
    np.testing.assert_allclose(found["tip_mm"], 1e3 * TWIN.beam.equilibrium(40e3, 0.02).position(0.15), atol=0.3)
    assert "Do not trust" in softtwin("estimate payload.onnx photo.png --pressure 90kPa").stdout
    assert "Missing: base, one third" in refusal("estimate payload.onnx blank.png --pressure 40kPa")
    assert "unit" in refusal("estimate payload.onnx photo.png --pressure 40")
    assert "is a shape model" in refusal("estimate shape.onnx photo.png --pressure 40kPa")

    without_torch = "import sys; sys.modules.update(torch=None, onnx=None); from softtwin.cli import main; main()"
    arguments = ["estimate", "payload.onnx", "photo.png", "--pressure", "40kPa", "--json"]
    done = subprocess.run([sys.executable, "-c", without_torch, *arguments], capture_output=True, check=True)
    assert json.loads(done.stdout) == found


def test_the_papers_networks_have_its_sizes_and_their_files_compute_the_same(monkeypatch):
    pytest.importorskip("onnxscript")
    monkeypatch.setattr(spiral_networks, "EPOCHS", 2)
    samples = drawn_samples(TWIN, 50, 0)
    forward, inverse = (kind.train(samples, "paper") for kind in (ShapeModel, PayloadModel))
    for model, widths in ((forward, [2, 64, 32, 16]), (inverse, [4, 16, 8])):
        assert [len(value) for name, value in model._run.constants.items() if name.startswith("weight")] == widths
        model.save(f"{model.kind}.onnx")
    loads, seen = (samples.pressure, samples.payload), (samples.markers, samples.pressure)
    np.testing.assert_allclose(load_model("shape.onnx").predict(*loads)[0].modes, forward.predict(*loads)[0].modes)
    np.testing.assert_allclose(load_model("payload.onnx").predict(*seen).payload, inverse.predict(*seen).payload)


def test_learning_markers_and_tracking_a_folder(tmp_path):
    for name, image in {"1": TWIN.photograph(60e3, 0.015), "2": TWIN.photograph(30e3), "=3": BLANK}.items():
        write_image(f"photos/{name}.png", image)
    near = "--at 237,238 --at 314,223 --at 374,173 --at 394,99 --at 391,69"
    assert result(f"markers learn photos/1.png --length 150mm {near} --out tracker.toml")["residual_mm"] < 1
    tracked = result("markers track photos --tracker tracker.toml --out table.csv --overlay check.png")
    table = pd.read_csv("table.csv", index_col="picture")
    assert (tracked["pictures"], tracked["refused"]) == (3, 1) and table.loc["'=3.png"].isna().all()
    expected = np.degrees(TWIN.beam.equilibrium([60e3, 30e3], [0.015, 0]).angle(0.15))
    np.testing.assert_allclose(table["tip_angle [deg]"][:2], expected, atol=4)  # No board corrects the lens.

    assert "Missing: base" in refusal("markers track photos/=3.png --out none.csv")
    write_image("photos/4.png", BLANK[::2])
    assert "4.png: the tracker is calibrated for" in refusal("markers track photos --out none.csv")
    assert not (tmp_path / "none.csv").exists() and (tmp_path / "check.png").exists()


def test_a_damaged_data_set_is_named(tmp_path):
    drawn_samples(TWIN, 5, 0).save("whole.h5")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "whole.h5").read_bytes()[:3000])
    assert len(Samples.load("whole.h5")) == 5
    assert "cut.h5 is not a whole" in refusal("train shape cut.h5 --out m.onnx")


def test_the_reproduction_sets_the_twin_beside_the_paper(tmp_path, monkeypatch):
    pytest.importorskip("onnxscript")
    monkeypatch.setattr(spiral_networks, "EPOCHS", 30)
    monkeypatch.setattr(reproduce_bend, "collect_bend", lambda seed: drawn_samples(TWIN, 130, seed))
    errors = result("reproduce-spiral --out report.html")["errors"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert list(errors) == ["N = 2", "N = 1", "N = 0", "Default model"]
    assert errors["Default model"]["tip_error_pct"] < 0.2 < errors["N = 0"]["tip_error_pct"]
    assert f"{errors['N = 1']['payload_error_pct']:.2f} ±" in page and "0.72 ± 0.62" in page and page.count("<img") == 2


def test_without_torch_the_demo_shows_the_default_models_and_names_the_extra(tmp_path, monkeypatch):
    def import_torch(feature):
        raise MissingExtraError(feature, "train")

    monkeypatch.setattr(demo_bend, "import_torch", import_torch)
    monkeypatch.setattr(demo_bend, "collect_bend", lambda *_, seed: drawn_samples(TWIN, 100, seed))
    parts = demo_bend.shape_and_payload(tmp_path, 0).parts
    assert "[train]" in parts[1] and "under 15.00 g. The model says 1" in parts[2].caption
    assert [file.name for file in tmp_path.iterdir()] == ["bend-photo.png"]
