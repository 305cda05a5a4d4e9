import json
import re
import time
import tomllib

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.data import Recording
from softtwin.lab.reports.html import Section, Table, write_report
from softtwin.sim import ArmTwin


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def softtwin(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


def test_run_records_what_it_scores():
    line = "run softtwin/ArmTrack-v0 --controller pi --seconds 12 --seed 3 --json"
    result = json.loads(softtwin(line + " --out run.h5").stdout)
    assert result == json.loads(softtwin(line).stdout) != json.loads(softtwin(line + " --seed 4").stdout)
    with Recording("run.h5") as recording:
        header, error = recording.header, recording["true_pose"][:] - recording["reference"][:]
        np.testing.assert_allclose(recording["time"][:], 0.02 * np.arange(1, 601))
        assert recording["episode"][499:501].tolist() == [0, 1] and recording.units["pressures"] == "Pa"
    assert result["rmse_deg"] == pytest.approx(np.degrees(np.sqrt((error**2).mean())))
    assert (header.seed, header.origin, result["estimated"]) == (3, "simulated", False)
    assert ArmTwin.from_table(tomllib.loads(header.parameters), "the recording") == ArmTwin()
    with h5py.File("run.h5") as file:
        assert file.attrs["format_version"] == 1


def test_a_recording_is_replaced_only_when_asked(tmp_path):
    (tmp_path / "run.h5").write_text("precious")
    assert "exists" in softtwin("run BendTrack --seconds 1 --out run.h5").stderr
    assert (tmp_path / "run.h5").read_text() == "precious"
    assert softtwin("run BendTrack --seconds 1 --out run.h5 --overwrite").exit_code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["run.h5"] and h5py.is_hdf5("run.h5")


def test_an_edited_twin_runs(tmp_path):
    softtwin("twin arm --out mine.toml")
    path = tmp_path / "mine.toml"
    path.write_text(path.read_text("utf-8").replace('"350 mm"', '"25 cm"'), "utf-8")
    assert json.loads(softtwin("run armtrack --rig mine.toml --out run.h5 --json").stdout)["rmse_deg"] < 4.8
    with Recording("run.h5") as recording:
        assert 'length = "250 mm"' in recording.header.parameters


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run ArmTrak", "ArmTrack"),
        ("run ArmTrack --controller pid", "'pid'"),
        ("run ArmTrack --seconds nan", "seconds"),
        ("run ArmTrack --seconds 1e12", "seconds"),
        ("run ArmTrack --rig absent.toml --out run.h5", "absent.toml"),
        ("twin leg --out leg.toml", "arm, bend"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(line, words, tmp_path):
    result = softtwin(line)
    assert result.exit_code == 1 and words in result.stderr and result.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_bad_option_gets_one_line_and_a_bare_group_its_help():
    result = softtwin("run ArmTrack --seconds abc")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and "--seconds" in result.stderr
    assert "Commands:" in softtwin("collect").output


def test_ctrl_c_inside_a_finaliser_still_stops_the_command(monkeypatch):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    def job(*_):
        Interrupted()
        for _ in range(500):
            time.sleep(0.01)

    monkeypatch.setattr("softtwin.demos.demo", job)
    assert "Aborted" in softtwin("demo").stderr


@pytest.mark.slow
def test_the_demo_writes_one_self_contained_report(tmp_path):
    report = json.loads(softtwin("demo --out demo --json").stdout)["report"]
    page = (tmp_path / report).read_text("utf-8")
    sources = re.findall(r'(?:src|href)="(?!#)(.{14})', page)
    headings = re.findall(r"<h2>(.*?)</h2>", page)
    assert headings[:3] == ["Summary", "Contents", "From a hidden robot to its control"] and "papers" in headings[-1]
    assert re.findall(r'href="#(.+?)"', page) == re.findall(r'<h3 id="(.+?)"', page) != []
    assert set(sources) == {"data:image/png", "data:image/gif"} and "Skipped" not in page
    errors = re.findall(r"<td>30 s</td><td>([\d.]+)°", page)
    assert len(errors) == 2 and float(errors[0]) < 7 and float(errors[1]) < 3
    with Recording("demo/arm-episodes.h5") as data:
        assert len(data) == 96 * 500 and len(np.unique(data["payload"][:])) == 96
    assert "exists" in softtwin("demo --out demo").stderr


def test_markup_in_a_report_stays_text(tmp_path):
    write_report("r.html", "<b>", [Section("<b>", ["<b>", Table(["<b>"], [["<b>"]])])])
    write_report("long.html", "<b>", [Section("<b>", [], finding="<b>", chapter="<b>")], opening=["<b>"])
    assert "<b>" not in (tmp_path / "r.html").read_text("utf-8") + (tmp_path / "long.html").read_text("utf-8")
