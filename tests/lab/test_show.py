import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.data import Header, Recording, write_recording
from softtwin.lab.collect_bend import collect_bend
from softtwin.lab.importing.log import import_log
from softtwin.lab.protocol_bend import Protocol
from softtwin.lab.run import run
from softtwin.lab.show import show
from softtwin.robots.arm.collect import collect


def imported(out):
    rows = "".join(f"{0.1 * row},{row},5,{'' if row == 4 else 2 * row}\n" for row in range(10))
    (log := out.with_suffix(".csv")).write_text(f"time [s],pressure [kPa],payload [g],tip_angle [deg]\n{rows}")
    import_log(log, out)


@pytest.mark.parametrize(
    ("make", "rows", "pictures"),
    [
        (lambda out: run("ArmTrack", seconds=0.5, out=out), 25, ["gif", "png"]),
        (lambda out: collect(out, 4), 4, ["gif", "png"]),
        (lambda out: collect_bend(out, Protocol(samples=2)), 2, ["png", "png"]),
        (lambda out: run("TrunkReach", seconds=0.2, out=out, episode_seconds=0.2), 10, ["gif", "png"]),
        (imported, 10, ["gif", "png"]),
    ],
    ids=["run", "arm data", "bend data", "trunk", "imported"],
)
def test_every_kind_of_recording_is_summarised_and_replayed(make, rows, pictures, tmp_path):
    make(path := tmp_path / "a.h5")
    result = CliRunner().invoke(main, ["show", str(path), "--out", str(tmp_path / "a.html"), "--json"])
    summary = json.loads(result.stdout)
    assert (summary["rows"], summary["finished"]) == (rows, True)
    with Recording(path) as recording:
        assert list(summary["channels"]) == list(recording.units)
        for name in recording.units.keys() - {"images"}:
            values, channel = recording[name][:], summary["channels"][name]
            assert (channel["least"], channel["most"]) == (np.nanmin(values), np.nanmax(values))
            assert channel["missing_pct"] == pytest.approx(100 * np.isnan(values).mean())
    page = (tmp_path / "a.html").read_text("utf-8")
    assert [part[:3] for part in page.split('src="data:image/')[1:]] == pictures
    assert page.count("src=") == len(pictures)


def test_a_live_recording_that_was_killed_is_shown(tmp_path):
    path, killed = tmp_path / "live.h5", tmp_path / "killed.h5"
    with write_recording(path, Header("arm", "real"), {"time": "s", "pose": "rad"}) as writer:
        writer.append({"time": 0.02 * np.arange(10), "pose": np.full((10, 2), 0.1)})
        while not (path.exists() and show(path).rows == 10):
            pass
        shutil.copy(path, killed)
    killed.write_bytes(killed.read_bytes()[:-5])
    summary = show(killed, tmp_path / "killed.html")
    assert (summary.rows, summary.finished) == (9, False)
    assert "cut short" in (tmp_path / "killed.html").read_text("utf-8")


def test_names_with_markup_stay_text(tmp_path):
    name = r"<script>$\oops$"
    header = Header(name, "real", notes={name: name})
    with write_recording(tmp_path / "a.h5", header, {name: "Pa", "other": name}, live=False) as writer:
        writer.append({name: np.ones((3, 2)), "other": np.full(3, np.nan)})
    summary = show(tmp_path / "a.h5", tmp_path / "a.html")
    assert (summary.channels["other"].least, summary.channels["other"].missing_pct) == (None, 100)
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "<script>" not in page
    assert page.count(r"&lt;script&gt;$\oops$") == 5


def test_a_recording_with_no_rows_is_shown(tmp_path):
    with write_recording(tmp_path / "a.h5", Header("arm", "simulated"), {}):
        pass
    assert show(tmp_path / "a.h5", tmp_path / "a.html").rows == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["none.h5"], "does not exist"),
        (["text.h5"], "not a whole HDF5 file"),
        (["text.h5", "--out", "other.h5"], ".html"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.h5").write_text("no recording")
    result = CliRunner().invoke(main, ["show", *arguments])
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert cause in result.stderr
