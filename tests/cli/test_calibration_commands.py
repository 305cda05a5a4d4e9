"""From a lab's file to a verdict, as the commands are typed."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from softtwin import registry
from softtwin.cli import main
from softtwin.data import Header, write_recording
from softtwin.demos.stages import calibration as demo_calibration
from softtwin.errors import MissingExtraError
from softtwin.sim import ArmTwin, load_twin


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def softtwin(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


def result_of(line):
    return json.loads(softtwin(line + " --json").stdout)


def test_import_calibrate_and_validate():
    ArmTwin().replace(arm={"stiffness": 4.5}).save("robot.toml")
    softtwin("excite arm --rig robot.toml --seconds 60 --out excite.h5")
    softtwin("export excite.h5 --out excite.csv")
    table = pd.read_csv("excite.csv").filter(regex=r"^(time|p_.|alpha|beta) ")
    table.rename(columns={"p_a [kPa]": "Sensor 1"}).to_csv("lab.csv", index=False, sep=";", decimal=",")
    imported = result_of('import lab.csv --column "p_a=Sensor 1 [kPa]" --out log.h5')
    assert (imported["robot"], imported["frames"], imported["rate_hz"]) == ("arm", 3001, 50)
    assert Path(imported["plot"]).read_bytes().startswith(b"\x89PNG")

    fitted = result_of("calibrate arm log.h5 --until 48 --no-residual --out twin.toml")
    assert fitted["parameters"]["arm.stiffness"]["value"] == pytest.approx(4.5, rel=0.05)
    assert "# Fitted; 95 %: " in Path("twin.toml").read_text("utf-8")
    assert "exists" in softtwin("calibrate arm log.h5 --out twin.toml").stderr

    scores = result_of("validate twin.toml log.h5 --since 48 --threshold 0.2")
    assert scores["passed"] and scores["rmse_deg"] < 0.2 * scores["linear_rmse_deg"] and scores["samples"] == 601
    report = Path(scores["report"]).read_text("utf-8")
    assert all(title in report for title in ("Overlay", "Hysteresis loops", "Drift", "Linear fit"))

    # The twin runs freely, so a drift of the measured pose shows in full.
    table.loc[table["time [s]"] > 40, ["alpha [deg]", "beta [deg]"]] *= 1.2
    table.to_csv("aged.csv", index=False)
    aged = softtwin("validate twin.toml aged.csv --since 48 --threshold 0.2 --json")
    assert aged.exit_code == 3 and json.loads(aged.stdout)["gain_ratio"] == pytest.approx(1.2, abs=0.02)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("calibrate snake log.csv --out twin.toml", "The choices are: arm, bend"),
        ("calibrate arm log.csv --out twin.toml", "p_a, p_b, p_c, alpha, beta"),
        ("calibrate bend none.csv --out twin.toml", "does not exist"),
        ("calibrate bend log.csv --until 0 --out twin.toml", "no samples to fit"),
        ("calibrate bend log.csv --bound delay=1..2 --out twin.toml", "with its unit"),
        ("validate bend.toml log.csv --since 9", "the data end at 2 s"),
        ("import log.csv --column pressure=P --out log.h5", "unknown column 'P'"),
        ("import log.csv --robot snake --out log.h5", "unknown robot"),
        ("import . --out log.h5", "--labels"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(line, words):
    Path("log.csv").write_text("time [s],pressure [kPa],tip_angle [deg]\n0,0,0\n1,10,5\n2,20,11\n")
    Path("bend.toml").write_text('robot = "bend"')
    result = softtwin(line)
    assert result.exit_code == 1 and words in result.stderr.splitlines()[-1]
    assert sorted(path.name for path in Path().iterdir()) == ["bend.toml", "log.csv"]


def test_a_quantity_without_its_unit_is_refused_by_the_options_name():
    result = softtwin("excite bend --max-pressure 40kPa --max-angle 30 --out excite.h5")
    assert result.exit_code == 2 and "--max-angle" in result.stderr and '"1.5 deg"' in result.stderr


def test_an_exported_name_is_no_formula():
    with write_recording("log.h5", Header("", "real", notes={"marker_names": '["=1+1"]'}), {"markers": "m"}) as writer:
        writer.append({"markers": np.ones((2, 1, 3))})
    assert result_of("export log.h5 --out log.csv")["columns"][0] == "'=1+1 X [mm]"


def test_the_demo_stage_finds_its_hidden_arm_without_a_compiler(monkeypatch):
    def no_compiler():
        raise MissingExtraError("the virtual rig", "virtual")

    monkeypatch.setattr(demo_calibration, "host_library", no_compiler)
    section = demo_calibration.calibration(Path(), 3)
    assert "pip install" in section.parts[0]
    found, hidden = load_twin(demo_calibration.CALIBRATED), demo_calibration.hidden_plant(3)
    assert found.arm.stiffness == pytest.approx(hidden.arm.stiffness, rel=0.03)


@pytest.mark.parametrize("command", ["excite", "calibrate"])
def test_the_help_lists_a_robot_that_a_user_has_registered(command, monkeypatch):
    monkeypatch.setattr(registry, "_robots", dict(registry.robots()))
    registry.register_robot("hinge", twin="mylab:HingeTwin", axes=("elbow",), chambers=("flexor", "extensor"), scale=1)
    result = softtwin(f"{command} --help")
    assert re.search(r"hinge +flexor, extensor, elbow", result.output)
    assert re.search(r"arm +p_a, p_b, p_c, alpha, beta", result.output)
