"""The files that earlier releases wrote open whole, and give the figures that they gave then. All are simulated."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.data import Recording
from softtwin.hw.config import Setup
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.sim import load_twin

RELEASED = Path(__file__).parent / "released" / "00c8ca6"

FIGURES = [
    ("evaluate arm-vision.onnx arm-samples.h5", "rmse_deg", "0.180"),
    ("evaluate bend-payload.onnx bend-samples.h5", "payload_error_pct", "0.378"),
    ("validate arm.toml arm-run.h5", "rmse_deg", "0.028"),
    ("validate arm-calibrated.toml arm-run.h5", "rmse_deg", "5.70"),  # It is the twin of another arm.
    ("run ArmTrack --controller arm-policy.onnx --rig arm-calibrated.toml", "rmse_deg", "1.42"),
]
RECORDINGS = {
    "arm-run.h5": (100, 11),
    "arm-samples.h5": (8, 6),
    "bend-samples.h5": (18, 9),
    "bend-cut-short.h5": (6120, 11),
}
"""The rows and the channels of each."""
PARAMETERS = dict.fromkeys(("arm.toml", "arm-calibrated.toml", "bend.toml", "trunk.toml"), load_twin)
PARAMETERS["tracker.toml"] = MarkerTracker.load


@pytest.fixture(autouse=True)
def in_a_copy_of_the_folder(tmp_path, monkeypatch):
    """Opening a file must also leave it as it was."""
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "files"))
    yield
    assert [file.name for file in RELEASED.iterdir() if file.read_bytes() != Path(file.name).read_bytes()] == []


def softtwin(line):
    result = CliRunner().invoke(main, f"{line} --json", catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def values_of(table, path=()):
    """Every value in parsed TOML, by the keys that lead to it."""
    if not isinstance(table, dict | list):
        return {path: table}
    items = table.items() if isinstance(table, dict) else enumerate(table)
    return {keys: value for key, part in items for keys, value in values_of(part, (*path, key)).items()}


def test_every_file_has_a_test():
    models = {word for line, *_ in FIGURES for word in line.split() if word.endswith(".onnx")}
    assert {file.name for file in RELEASED.iterdir()} == {*models, *RECORDINGS, *PARAMETERS, "rig.toml", "mapping.toml"}


@pytest.mark.parametrize(("line", "name", "figure"), FIGURES)
def test_a_command_gives_its_figure_to_the_last_digit(line, name, figure):
    assert f"{softtwin(line)[name]:.{len(figure.partition('.')[2])}f}" == figure


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_has_all_its_rows_and_channels(name):
    shown = softtwin(f"show {name}")
    assert (shown["rows"], len(shown["channels"])) == RECORDINGS[name]
    assert shown["finished"] == (name != "bend-cut-short.h5")
    with Recording(name) as recording:
        assert {len(recording[channel][:]) for channel in recording.units} == {shown["rows"]}
        Path("twin.toml").write_text(recording.header.parameters, encoding="utf-8")
    assert load_twin("twin.toml").robot == shown["robot"] == name.partition("-")[0]


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_twin_or_a_tracker_keeps_every_value(name):
    stored = values_of(tomllib.loads(Path(name).read_text(encoding="utf-8")))
    kept = values_of(tomllib.loads(PARAMETERS[name](name).to_toml()))
    del stored["format",]
    assert {keys: kept.get(keys) for keys in stored} == stored


def test_the_hardware_file_opens_with_its_twin():
    setup = Setup.load("rig.toml")
    hardware, board = setup.hardware, setup.hardware.board
    assert (hardware.robot, hardware.max_pressure, hardware.trust_synthetic) == ("arm", 90e3, False)
    assert (board.port, board.valve, board.polarity) == ("COM7", "proportional", "0 V vents")
    assert dict(board.sensors).items() >= {"range": 250e3, "absolute": False, "low": 0.6, "high": 3.0}.items()
    assert (hardware.pose.body, hardware.pose.axes, hardware.pose.latency) == ("tip", ("+x", "+y", "+z"), 0.005)
    assert (hardware.cameras.rate, hardware.cameras.size, hardware.cameras.light) == (30, (160, 120), 0.5)
    assert setup.twin.arm == load_twin("arm-calibrated.toml").arm


def test_the_mapping_imports_a_log():
    steps = np.arange(50)
    table = np.column_stack([20 * steps, 1.01325 + 0.01 * steps, 1.5 * steps])
    np.savetxt("log.csv", table, delimiter=",", header="t,Sensor 1,ang", comments="")
    softtwin("import log.csv --map mapping.toml --out log.h5")
    with Recording("log.h5") as recording:
        expected = {
            "time": 0.02 * steps,
            "pressures": 1e3 * steps,
            "pose": np.radians(1.5 * steps),
            "payload": 0.02,
        }
        for name, values in expected.items():
            np.testing.assert_allclose(recording[name][:].ravel(), values, atol=1e-6)
