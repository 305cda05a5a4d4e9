"""The process that reads motion capture, over a stand-in for `motioncapture` that opens no socket."""

import json
from contextlib import closing

import pytest

from softtwin.hw.mocap.driver import MocapPose
from tests.hw.slow_time import eventually
from tests.hw.test_mocap import setup_of, y_up

LIBRARY = """
import faulthandler, json, os, pathlib, time, types
import numpy as np

folder = pathlib.Path(__file__).parent

def wait():
    time.sleep(0.005)
    if (folder / "abort").exists():
        os.kill(os.getpid(), 9)
    if (folder / "raise").exists():
        raise RuntimeError("the link broke")
    if (folder / "give up").exists():
        faulthandler.dump_traceback_later(0.01, exit=True)  # The reader's own timer, sooner.
        time.sleep(60)
    if (folder / "hang").exists():
        (folder / "hung").touch()
        time.sleep(60)

def connect(system, settings):
    (folder / "settings.json").write_text(json.dumps(settings))
    body = types.SimpleNamespace(position=np.array(json.loads(settings["position"])))
    return types.SimpleNamespace(waitForNextFrame=wait, rigidBodies={"tip": body})
"""


@pytest.fixture
def vicon(tmp_path, monkeypatch):
    (tmp_path / "motioncapture.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def vicon(body="tip", distance=0.35, **options):
        setup = setup_of(driver="vicon", host="127.0.0.1", body=body)
        return closing(MocapPose(setup, position=y_up([0, 0, distance]).tolist(), **options))

    return vicon


def test_booleans_reach_the_library_as_it_spells_them(vicon, tmp_path):
    with vicon(enable_objects=True, enable_pointcloud=False, port=22223) as driver:
        assert eventually(driver.read)
    settings = json.loads((tmp_path / "settings.json").read_text())
    assert [settings[key] for key in ("enable_objects", "enable_pointcloud", "port")] == ["true", "false", "22223"]


def test_a_missing_vicon_body_points_to_the_segments_name(vicon):
    with vicon("wand") as driver:
        assert eventually(lambda: "no segment named 'wand'" in driver.trouble)


@pytest.mark.parametrize(("fault", "cause"), [("abort", "crashed ("), ("raise", "RuntimeError: the link broke")])
def test_a_crash_is_reported_and_prepare_recovers(vicon, tmp_path, fault, cause):
    with vicon() as driver:
        assert eventually(driver.read)
        (tmp_path / fault).touch()
        assert eventually(lambda: cause in driver.trouble) and "no frames" not in driver.trouble
        (tmp_path / fault).unlink()
        last = driver.read()
        driver.prepare()
        assert eventually(lambda: driver.read().time > last.time) and "crashed" not in driver.trouble


def test_an_old_stray_position_does_not_hide_a_crash(vicon, tmp_path):
    with vicon(distance=0.8) as driver:
        assert eventually(lambda: driver.read() is None and "800 mm" in driver.trouble)
        (tmp_path / "abort").touch()
        assert eventually(lambda: driver.read() is None and "crashed" in driver.trouble)


def test_giving_up_after_silence_is_no_crash_and_prepare_recovers(vicon, tmp_path):
    with vicon() as driver:
        assert eventually(driver.read)
        (tmp_path / "give up").touch()
        driver._body._thread.join(60)
        assert "no frames come" in driver.trouble
        (tmp_path / "give up").unlink()
        last = driver.read()
        driver.prepare()
        assert eventually(lambda: driver.read().time > last.time)


def test_prepare_replaces_a_stuck_reader_and_keeps_a_healthy_one(vicon, tmp_path, monkeypatch):
    with vicon() as driver:
        assert eventually(driver.read)
        process = driver._body._process
        driver.prepare()
        assert driver._body._process is process
        (tmp_path / "hang").touch()
        assert eventually((tmp_path / "hung").exists)
        (tmp_path / "hang").unlink()
        monkeypatch.setattr("softtwin.hw.mocap.driver._STUCK", 0.0)
        driver.prepare()
        last = driver.read()
        assert driver._body._process is not process and eventually(lambda: driver.read().time > last.time)
