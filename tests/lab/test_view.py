import importlib.util
import socket
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.data import Recording
from softtwin.errors import MissingExtraError
from softtwin.lab import view as view_module
from softtwin.lab.collect_bend import collect_bend
from softtwin.lab.protocol_bend import Protocol
from softtwin.lab.run import run
from softtwin.lab.show import show
from softtwin.lab.view import View
from softtwin.robots.arm.collect import collect
from softtwin.sim import ArmTwin

pytestmark = pytest.mark.slow

needs_rerun = pytest.mark.skipif(not importlib.util.find_spec("rerun"), reason="needs the [view] extra")


@pytest.fixture(autouse=True)
def no_analytics(monkeypatch):
    """Only Rerun's viewer sends any, and no test starts it. It sends none under CI."""
    monkeypatch.setenv("CI", "1")


def read(path):
    """Each entity's times in s, and for a line its values."""
    from rerun.chunk import RrdReader

    rows = defaultdict(list)
    for chunk in RrdReader(path).stream():
        if not chunk.is_static:
            columns = chunk.to_record_batch().to_pydict()
            times = [time.total_seconds() for time in columns["time"]]
            values = np.ravel(columns.get("Scalars:scalars", np.zeros(len(times))))
            rows[chunk.entity_path.replace("\\", "")[1:]] += zip(times, values, strict=True)
    return {name: np.array(sorted(each)).T for name, each in rows.items()}


@needs_rerun
def test_a_robot_that_a_script_registers_is_shown(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "adding-a-robot.md").read_text("utf-8")
    script = manual.split("```python")[1].split("print(")[0]
    script += 'softtwin.run("FlapTrack", "mpc", seconds=1, view="run.rrd")'
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert len(read(tmp_path / "run.rrd")["angle (deg)/twin's prediction"][0]) == 50


@needs_rerun
def test_a_run_is_streamed_with_the_twins_prediction(tmp_path):
    out, rrd = tmp_path / "run.h5", tmp_path / "run.rrd"
    viewed = run("BendTrack", seconds=4, out=out, view=rrd, episode_seconds=2)
    assert viewed == run("BendTrack", seconds=4, episode_seconds=2)
    lines = read(rrd)
    with Recording(out) as recording:
        for line, channel in (("reference", "reference"), ("measured", "pose"), ("true", "true_pose")):
            expected = recording["time"][:], np.degrees(recording[channel][:, 0])
            np.testing.assert_allclose(lines[f"tip_angle (deg)/{line}"], expected, atol=1e-5)
        np.testing.assert_allclose(lines["pressures (kPa)/pressure"][1], recording["pressures"][:, 0] / 1e3)
    # The rig is the twin, so only its sensors' noise parts them. That needs each episode's payload and reset.
    true, predicted = lines["tip_angle (deg)/true"][1], lines["tip_angle (deg)/twin's prediction"][1]
    assert abs(predicted - true).max() < 0.02 * np.ptp(true)


@needs_rerun
def test_collecting_on_the_virtual_rig_shows_each_frame_once(tmp_path):
    collect(tmp_path / "arm.h5", 3, "virtual", view=tmp_path / "arm.rrd")
    lines = read(tmp_path / "arm.rrd")
    assert {"alpha (deg)/reference", "beta (deg)/twin's prediction", "cameras/2"} <= lines.keys()
    assert len(lines["cameras/0"][0]) == pytest.approx(30 * lines["alpha (deg)/measured"][0, -1], abs=3)


@needs_rerun
def test_collecting_on_a_twin_shows_each_picture(tmp_path):
    samples = collect_bend(tmp_path / "bend.h5", Protocol(samples=4), view=tmp_path / "bend.rrd")
    assert np.array_equal(samples.pixels, collect_bend(None, Protocol(samples=4)).pixels, equal_nan=True)
    assert len(read(tmp_path / "bend.rrd")["cameras/0"][0]) >= 4


@needs_rerun
def test_collecting_the_trunk_shows_its_tip_and_its_shape(tmp_path):
    arguments = ["--samples", "20", "--out", str(tmp_path / "trunk.h5"), "--view", str(tmp_path / "trunk.rrd")]
    assert CliRunner().invoke(main, ["collect", "trunk", *arguments]).exit_code == 0
    lines = read(tmp_path / "trunk.rrd")
    np.testing.assert_allclose(lines["tip_z (mm)/twin's prediction"], lines["tip_z (mm)/true"], atol=0.5)
    assert len(lines["markers"][0]) == 20


@needs_rerun
def test_a_replay_drops_nothing(tmp_path, monkeypatch):
    collect(tmp_path / "arm.h5", 160)
    monkeypatch.setattr(view_module, "MAX_FRAME_BYTES", 1)
    show(tmp_path / "arm.h5", view=tmp_path / "arm.rrd")
    lines = read(tmp_path / "arm.rrd")
    assert np.allclose(lines["cameras/1"][0], np.arange(160) / 10)
    with Recording(tmp_path / "arm.h5") as recording:
        assert np.allclose(lines["beta (deg)/measured"][1], np.degrees(recording["pose"][:, 1]))


@needs_rerun
@pytest.mark.parametrize("recovers", [True, False])
def test_a_stalled_viewer_loses_rows_and_holds_nothing_up(recovers, tmp_path, monkeypatch, caplog):
    import psutil

    monkeypatch.setattr(view_module, "MAX_ROWS", 100)
    monkeypatch.setattr(view_module, "MAX_FRAME_BYTES", 500_000)
    rig = ArmTwin().filmed()
    rig.reset(0)
    with View(tmp_path / "arm.rrd") as view:
        (viewer := psutil.Process(view.process.pid)).suspend()
        view.follow(rig.spec, predict=False)
        reading = rig.step([[10e3, 0, 0]])
        for step in range(3000):  # It would never end if it waited.
            view.see(reading._replace(time=np.array([0.02 * step])))
        assert view.dropped_rows > 2000
        assert view.dropped_frames > 2980
        if recovers:
            viewer.resume()
        else:
            monkeypatch.setattr(view_module, "_STALL_SECONDS", 0.2)
    assert not viewer.is_running()
    if recovers:
        assert len(read(tmp_path / "arm.rrd")["alpha (deg)/measured"][0]) == 3000 - view.dropped_rows
        assert f"left out {view.dropped_rows} rows" in caplog.text
    else:
        assert "stopped answering" in caplog.text
        assert not list(tmp_path.iterdir())


@needs_rerun
def test_a_view_that_cannot_open_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.rrd").write_text("kept")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"rerun+http://127.0.0.1:{deaf.getsockname()[1]}/relay"
        for target, cause in ((url, "no viewer answers"), ("old.rrd", "exists"), ("run.h5", ".rrd file")):
            result = CliRunner().invoke(main, ["run", "ArmTrack", "--view", target])
            assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
            assert cause in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_a_view_needs_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rerun", None)
    with pytest.raises(MissingExtraError, match=r"\[view\]"):
        run("ArmTrack", view=tmp_path / "run.rrd")


@needs_rerun
def test_the_manuals_loop_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/viewing.md").read_text("utf-8")
    exec(page.split("```py")[1].split("```")[0], {})
    assert len(read("steps.rrd")["alpha (deg)/twin's prediction"][0]) == 100
