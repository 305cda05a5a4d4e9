"""Grouping frames, and the camera drivers against a video file and fakes of their libraries."""

import sys
import threading
import time
import tomllib
from contextlib import closing
from types import SimpleNamespace
from weakref import WeakSet

import cv2
import numpy as np
import pytest

from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.cameras.arducam import Arducam
from softtwin.hw.cameras.group import CameraGroup, FrameGroups
from softtwin.hw.cameras.opencv import OpenCVCamera
from softtwin.hw.config import Cameras, Hardware, Setup
from softtwin.hw.drivers import Sample
from softtwin.hw.trackers import tracker_of
from softtwin.hw.tracking.driver import TrackedPose
from softtwin.lab.bringup import setup as rig_setup
from softtwin.lab.bringup.template import write_template
from softtwin.sim import BendTwin
from softtwin.sim.catalog import default_twin

SYNCED = Cameras(sources=(0, 1, 2), roles=("leader", "follower", "follower"))


def setup_of(folder, robot="arm", **parts):
    return Setup.of(Hardware().replace(robot=robot, max_pressure=5e4, **parts), default_twin(robot), folder)


def frame(time, value):
    return Sample(time, np.full((6, 8), value, np.uint8))


def test_a_group_is_of_one_exposure_though_a_camera_drops_or_delays_frames():
    groups = FrameGroups(SYNCED)
    for index, number in [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (2, 1)]:
        assert groups.read() is None
        groups.put(index, frame(number / 30 + index * 1e-3, number))
    assert groups.read().value[:, 0, 0].tolist() == [1, 1, 1]
    assert groups.read().time == pytest.approx(1 / 30 + 1e-3) and groups.skew == pytest.approx(2e-3)


@pytest.mark.parametrize("synced", [True, False])
def test_skew_is_refused_only_where_there_is_a_sync_wire(synced):
    groups = FrameGroups(SYNCED if synced else SYNCED.replace(roles=()))
    for number in range(10):
        for index in range(3):
            groups.put(index, frame(number / 30 + 0.015 * (index == 2), number))
    assert (groups.read() is None) == synced == ("sync wire" in groups.trouble)


def test_one_long_pause_of_the_host_is_not_taken_for_a_slow_camera():
    groups = FrameGroups(Cameras(sources=(0,)))
    for number in range(40):
        groups.put(0, frame(number / 30 + 2.0 * (number > 20), number))
    assert groups.read() and groups.rates() == pytest.approx([30])


def test_two_leaders_are_refused():
    with pytest.raises(InvalidValueError, match="only one camera may be the leader"):
        SYNCED.replace(roles=("leader", "leader", "follower"))


class Reel:
    """Plays some frames, and then waits to be told to fail."""

    def __init__(self, values):
        self.frames = [frame(number / 30, value) for number, value in enumerate(values)]
        self.played, self.unplugged, self.closed = (threading.Event() for _ in range(3))
        self.close = self.closed.set

    def grab(self):
        if self.frames:
            return self.frames.pop(0)
        self.played.set()
        if self.unplugged.wait(0.01):
            raise OSError("no such device")
        return None


def test_a_slow_reader_gets_the_newest_frame_and_an_unplugged_camera_is_named():
    reel = Reel([1, 2, 3, 4, 4, 4])
    with closing(CameraGroup(Cameras(sources=(0,), size=(4, 3)), [reel])) as group:
        assert reel.played.wait(20)
        assert group.read().value.tolist() == [[[4] * 4] * 3]
        assert group.read().time == 3 / 30  # The repeats of a frozen driver do not count as new.
        reel.unplugged.set()
        assert reel.closed.wait(20)
        with pytest.raises(RigError, match="camera A failed: no such device"):
            group.read()


@pytest.mark.parametrize(("robot", "pixel"), [("arm", 60), ("bend", [200, 0, 0])])
def test_a_video_file_plays_at_its_rate_in_grey_or_rgb(tmp_path, robot, pixel):
    writer = cv2.VideoWriter(str(tmp_path / "red.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (64, 48))
    for _ in range(5):
        writer.write(np.full((48, 64, 3), (0, 0, 200), np.uint8))
    writer.release()
    setup = setup_of(tmp_path, robot, cameras={"sources": ("red.avi",), "rate": 50, "latency": 0.25})
    with closing(OpenCVCamera(setup, 0)) as camera:
        start, frames = time.perf_counter(), [camera.grab() for _ in range(5)]
        assert start + 4 / 50 <= frames[-1].time + 0.25 <= time.perf_counter()
        assert frames[0].value[20, 20].tolist() == pytest.approx(pixel, abs=4)
        with pytest.raises(RigError, match="has ended"):
            camera.grab()


def test_a_missing_video_is_named(tmp_path):
    with pytest.raises(RigError, match=r"cannot open the camera 'none\.avi'"):
        OpenCVCamera(setup_of(tmp_path, cameras={"sources": ("none.avi",)}), 0)


def test_a_usb_cameras_settings_are_read_back(tmp_path, monkeypatch, webcam):
    monkeypatch.setattr("softtwin.hw.cameras.opencv.USB_BACKEND", cv2.CAP_V4L2)
    setup = setup_of(tmp_path, cameras={"sources": (0,), "exposure": 0.005, "capture": (640, 480)})
    OpenCVCamera(setup, 0)
    assert (webcam.get(cv2.CAP_PROP_AUTO_EXPOSURE), webcam.get(cv2.CAP_PROP_EXPOSURE)) == (1, 50)
    webcam.get = {cv2.CAP_PROP_FRAME_WIDTH: 640, cv2.CAP_PROP_FRAME_HEIGHT: 480, cv2.CAP_PROP_EXPOSURE: 156}.get
    with pytest.raises(RigError, match=r"refuses cameras\.exposure"):
        OpenCVCamera(setup, 0)


@pytest.fixture
def webcam(monkeypatch):
    values = {}
    device = SimpleNamespace(isOpened=lambda: True, set=values.__setitem__, get=values.get, release=lambda: None)
    monkeypatch.setattr(cv2, "VideoCapture", lambda *arguments: device)
    return device


@pytest.mark.parametrize(("backend", "waits_in"), [(cv2.CAP_DSHOW, "retrieve"), (cv2.CAP_V4L2, "grab")])
def test_a_frame_is_dated_when_the_wait_for_it_ends(tmp_path, monkeypatch, webcam, backend, waits_in):
    ended = {}

    def call(name, result):
        time.sleep(0.002)
        ended[name] = time.perf_counter()
        return result

    webcam.grab = lambda: call("grab", True)
    webcam.retrieve = lambda: call("retrieve", (True, np.zeros((4, 4, 3), np.uint8)))
    monkeypatch.setattr("softtwin.hw.cameras.opencv.USB_BACKEND", backend)
    stamp = OpenCVCamera(setup_of(tmp_path, cameras={"sources": (0,)}), 0).grab().time
    assert [name for name, moment in ended.items() if moment <= stamp][-1] == waits_in


@pytest.mark.parametrize("robot", ["arm", "bend"])
@pytest.mark.parametrize("backend", [cv2.CAP_V4L2, cv2.CAP_DSHOW, cv2.CAP_AVFOUNDATION])
def test_a_camera_opens_with_the_file_that_init_writes(tmp_path, monkeypatch, webcam, robot, backend):
    monkeypatch.setattr("softtwin.hw.cameras.opencv.USB_BACKEND", backend)
    if backend == cv2.CAP_AVFOUNDATION:
        webcam.get = lambda setting: 0
    write_template(robot, tmp_path / "rig.toml")
    written = tomllib.loads((tmp_path / "rig.toml").read_text(encoding="utf-8"))["cameras"]
    assert written.get("exposure") == (None if backend == cv2.CAP_AVFOUNDATION else "5 ms")
    cameras = Hardware.load(tmp_path / "rig.toml").cameras.replace(sources=(0,))
    OpenCVCamera(setup_of(tmp_path, robot, cameras=cameras), 0).close()


def test_an_exposure_that_macos_cannot_set_is_refused_with_the_remedy(tmp_path, monkeypatch, webcam):
    monkeypatch.setattr("softtwin.hw.cameras.opencv.USB_BACKEND", cv2.CAP_AVFOUNDATION)
    with pytest.raises(InvalidValueError, match=r"leave cameras\.exposure out"):
        OpenCVCamera(setup_of(tmp_path, cameras={"sources": (0,), "exposure": 0.005}), 0)


@pytest.mark.skipif(sys.platform != "linux", reason="udev's links")
def test_a_camera_with_two_links_is_listed_once(tmp_path, monkeypatch):
    links = [tmp_path / f"pci-0-{bus}-0:{port}:1.0-video-index0" for bus in ("usb", "usbv2") for port in (1, 2)]
    for link, device in zip(links, ["video0", "video2"] * 2, strict=True):
        link.symlink_to(device)
    monkeypatch.setattr(rig_setup, "_CAMERA_LINKS", tmp_path)
    monkeypatch.setattr("softtwin.hw.cameras.arducam.serial_numbers", dict)
    assert [camera["source"] for camera in rig_setup.cameras()] == [str(link) for link in links[:2]]


class Shield:
    """Stands for Arducam's two modules, with two shields whose file makes the sync pin an output."""

    CONTINUOUS_MODE, CONFIG_TYPE_REG, CONFIG_TYPE_DELAY, CONFIG_TYPE_VRCMD = range(4)

    def __init__(self):
        self.writes, self.calls, self.queue, self.status = [], [], [], 0
        self.controls, self.scans, self.opens = [], [], []
        self.timing = (4, 0x36, 928, 516)

    def LoadConfigFile(self, path):
        given = {"WIDTH": 4, "HEIGHT": 2, "BIT_WIDTH": 10, "FORMAT": [4, 0], "I2C_MODE": 2, "I2C_ADDR": 0xC0}
        pre_divider, multiplier, clocks, lines = self.timing
        registers = {0x3005: 0x0A, 0x3098: pre_divider, 0x3099: multiplier, 0x309A: 5}
        registers |= {0x380C: clocks >> 8, 0x380D: clocks & 0xFF, 0x380E: lines >> 8}
        rows = [(1, list(row)) for row in registers.items()]
        rows += [(1 | 3 << 16, [0x380F, lines & 0xFF]), (1 | 2 << 16, [0x380F, 0xFF])]
        entries = [SimpleNamespace(type=kind, params=values) for kind, values in rows]
        camera = SimpleNamespace(getdict=lambda: given | {"TRANS_LVL": 64})
        controls = {"controls": self.controls, "controls_length": len(self.controls)}
        return SimpleNamespace(camera_param=camera, configs=entries, configs_length=len(entries), **controls)

    def Py_ArduCam_scan(self):
        self.scans.append(time.perf_counter())
        return 2, [0, 1], [b"AU3S19300001\0", b"AU3S19300002\0"]

    def Py_ArduCam_open(self, wanted, index):
        self.opens.append(time.perf_counter())
        return self.status, object(), wanted | {"usbType": 3}

    def Py_ArduCam_setCtrl(self, handle, name, rate):
        if name.encode() in [control.func for control in self.controls]:
            self.writes += [(0x380E, 60_000 // rate >> 8), (0x380F, 60_000 // rate & 0xFF)]

    def number(self, register, size):
        return int.from_bytes([dict(self.writes)[register + i] for i in range(size)], "big")

    def __getattr__(self, name):
        answers = {
            "writeSensorReg": lambda handle, *write: self.writes.append(write),
            "readSensorReg": lambda handle, register: (0, dict(self.writes)[register]),
            "captureImage": lambda handle: self.status or len(self.queue),
            "availableImage": lambda handle: len(self.queue),
            "readImage": lambda handle: (0, self.queue[0], {"u32Size": len(self.queue[0])}),
            "del": lambda handle: self.queue.pop(0),
        }
        return answers.get(name.removeprefix("Py_ArduCam_"), lambda *arguments: self.calls.append(name))


@pytest.fixture
def shield(tmp_path, monkeypatch):
    shield = Shield()
    for name in ("ArducamSDK", "arducam_config_parser"):
        monkeypatch.setitem(sys.modules, name, shield)
    monkeypatch.setattr("softtwin.hw.cameras.arducam._SCAN_PAUSE", 0.05)
    monkeypatch.setattr("softtwin.hw.cameras.arducam._running", WeakSet())
    (tmp_path / "a.cfg").touch()
    return shield


def arducam(folder, role="leader", source="AU3S-1930-0001", rate=30):
    cameras = {"sources": (source,), "roles": (role,), "registers": ("a.cfg",), "exposure": 0.005, "rate": rate}
    return Arducam(setup_of(folder, cameras=cameras), 0)


@pytest.mark.parametrize(("role", "pads", "following"), [("leader", 0x0A, 0x00), ("follower", 0x08, 0x17)])
def test_arducam_sets_the_role_and_a_follower_never_drives_the_wire(tmp_path, shield, role, pads, following):
    arducam(tmp_path, role).close()
    registers = dict(shield.writes)
    assert (registers[0x3005], registers[0x3C03]) == (pads, following)
    assert role == "leader" or (0x3005, 0x0A) not in shield.writes
    assert shield.calls[-2:] == ["Py_ArduCam_endCaptureImage", "Py_ArduCam_close"]


# The timing registers of Arducam's files, with the rate that each file's name states.
@pytest.mark.parametrize(
    ("timing", "named_rate"),
    [((4, 0x36, 928, 516), 134), ((4, 0x46, 906, 506), 183), ((2, 0x28, 906, 506), 210), ((4, 0x50, 772, 304), 400)],
)
@pytest.mark.parametrize("controls", [[], [SimpleNamespace(func=b"setGain")]])
def test_arducam_sets_rate_and_exposure_with_a_file_that_has_no_control(tmp_path, shield, timing, named_rate, controls):
    shield.timing, shield.controls = timing, controls
    arducam(tmp_path).close()
    line_rate = named_rate * timing[-1]
    assert line_rate / shield.number(0x380E, 2) == pytest.approx(30, rel=0.025)
    assert (shield.number(0x3500, 3) >> 4) / line_rate == pytest.approx(0.005, rel=0.025)
    with pytest.raises(InvalidValueError, match=r"cameras\.rate is above"):
        arducam(tmp_path, rate=1.1 * named_rate)


def test_arducam_uses_a_files_own_rate_control(tmp_path, shield):
    shield.controls = [SimpleNamespace(func=b"setFramerate", max=134)]
    arducam(tmp_path).close()
    # 5 ms of a 30 Hz frame of 2000 lines is 300 lines.
    assert (shield.number(0x380E, 2), shield.number(0x3500, 3)) == (2000, 300 << 4)


def test_arducams_share_one_scan_and_wait_after_it(tmp_path, shield):
    with closing(arducam(tmp_path)), closing(arducam(tmp_path, "follower", "AU3S-1930-0002")):
        assert len(shield.scans) == 1 and shield.opens[0] - shield.scans[0] > 0.04
    arducam(tmp_path).close()
    assert len(shield.scans) == 2


def test_arducam_gives_the_newest_whole_frame_and_turns_codes_into_errors(tmp_path, shield):
    camera = arducam(tmp_path)
    shield.queue += [np.full(8, value, np.uint16).tobytes() for value in (4, 1023)] + [b""]
    assert camera.grab().value.tolist() == [[255] * 4] * 2 and camera.grab() is None
    shield.status = 0xFF20
    with pytest.raises(RigError, match="unplugged"):
        camera.grab()
    with pytest.raises(RigError, match="cannot open: error 0xff20"):
        arducam(tmp_path)
    with pytest.raises(RigError, match="found: AU3S19300001"):
        arducam(tmp_path, source="other")


@pytest.mark.parametrize(("bare", "trouble"), [(False, "marker"), (True, "covers the view")])
def test_a_tracker_gives_the_actuators_pose_until_it_is_hidden(tmp_path, bare, trouble):
    actuator = BendTwin().replace(camera={"bare": bare})
    tracker_of(actuator).save(tmp_path / "tracker.toml")
    twin, groups = actuator.filmed(), FrameGroups(Cameras(sources=(0,)))
    pose = TrackedPose(setup_of(tmp_path, "bend", pose={"tracker": "tracker.toml"}), groups)
    twin.reset(0)
    reading = [twin.step([[40e3]]) for _ in range(60)][-1]
    groups.put(0, Sample(1.0, reading.images[0, 0]))
    assert pose.read().value == pytest.approx(reading.true_pose[0], abs=np.radians(3))
    groups.put(0, Sample(2.0, np.zeros_like(reading.images[0, 0])))
    assert pose.read().time == 1.0 and trouble in pose.trouble
