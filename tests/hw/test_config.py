"""The hardware file, and a lab's own drivers under the host's safety."""

import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from softtwin.envs import open_rig, open_task
from softtwin.errors import InvalidValueError, RigError
from softtwin.hw import approval
from softtwin.hw.board.settings import firmware_settings
from softtwin.hw.config import Hardware, Setup
from softtwin.hw.drivers import Clock, Sample
from softtwin.lab.bringup.template import write_template
from softtwin.lab.run import run
from softtwin.sim import ArmTwin
from tests.hw.slow_time import eventually

FILLED = {
    "max_pressure": "60 kPa",
    "port": "loop://",
    "valve": "proportional",
    "polarity": "0 V vents",
    "range": "2.5 bar",
}

OWN = """
robot = "arm"
max_pressure = "60 kPa"
settle_time = "0 s"
[board]
driver = "mylab:Valves"
options = { address = 17 }
[pose]
driver = "mylab:Encoder"
[cameras]
driver = "mylab:Eye"
sources = [0, 1, 2]
rate = "10 Hz"
exposure = "4 ms"
light = 0.25
"""


class Valves:
    def __init__(self, setup, address):
        self.address, self.pressures, self.vented, self.error = address, np.zeros(3), True, 0.0

    def send(self, setpoints):
        self.pressures, self.vented = setpoints, False

    def vent(self):
        self.pressures, self.vented = np.zeros(3), True

    prepare = close = vent

    def read(self):
        return Sample(Clock().now(), self.pressures + self.error)


class Encoder:
    def __init__(self, setup):
        self.close = lambda: None

    def read(self):
        return Sample(Clock().now(), np.zeros(2))


class Eye:
    def __init__(self, setup, index):
        self.random, self.close = np.random.default_rng(index), lambda: None

    def grab(self):
        time.sleep(0.01)
        return Sample(Clock().now(), self.random.integers(0, 255, (6, 8), np.uint8))


@pytest.fixture
def own(tmp_path, monkeypatch, slow_time):
    """The file of a rig with its own drivers, which has passed the doctor."""
    monkeypatch.setitem(sys.modules, "mylab", SimpleNamespace(Valves=Valves, Encoder=Encoder, Eye=Eye))

    def write(text=OWN):
        (tmp_path / "own.toml").write_text(text)
        approval.record(Setup.load(tmp_path / "own.toml"), True)
        return tmp_path / "own.toml"

    return write


def filled(path, **changes):
    write_template("arm", path, overwrite=True)
    text = path.read_text()
    for key, value in (FILLED | changes).items():
        if value is not None:
            text = text.replace(f'# {key} = ""', f'{key} = "{value}"')
    path.write_text(text)
    return path


@pytest.mark.parametrize("key", FILLED)
def test_what_matters_for_safety_has_no_default(tmp_path, key):
    with pytest.raises(InvalidValueError, match=rf"must set [\w.]*{key}"):
        open_rig(filled(tmp_path / "rig.toml", **{key: None}), "arm", cameras=True)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"max_pressure": "60"}, "not a number with its unit"),
        ({"pressure_limit": "50 kPa"}, "must be above max_pressure"),
        ({"range": "65 kPa"}, "cannot see the pressure limit"),
        ({"polarity": "normal"}, "0 V vents"),
        ({"valve": "regulator"}, "regulator_span"),
    ],
)
def test_a_wrong_value_is_named(tmp_path, changes, cause):
    with pytest.raises(InvalidValueError, match=cause):
        firmware_settings(Setup.load(filled(tmp_path / "rig.toml", **changes)))


def test_a_loop_is_never_closed_on_a_sensor_whose_cut_wire_reads_as_empty(tmp_path):
    path = filled(tmp_path / "rig.toml")
    path.write_text(path.read_text().replace('"0.6 V"', '"0 V"'))
    with pytest.raises(InvalidValueError, match="live zero"):
        firmware_settings(Setup.load(path))


@pytest.mark.parametrize(("absolute", "at_12_mA"), [(False, 124e3), (True, 124e3 - 101_325)])
def test_a_4_to_20_milliamp_sensor_is_scaled(tmp_path, absolute, at_12_mA):
    setup = Setup.load(filled(tmp_path / "rig.toml"))
    hardware = setup.hardware.replace(board={"sensors": {"absolute": absolute, "zero": (0, 1e3, 0)}})
    sent = firmware_settings(Setup.of(hardware, setup.twin))
    assert sent.sensor_gain * 12e-3 * 150 / 3.3 + sent.sensor_offsets[1] == pytest.approx(at_12_mA)
    assert sent.signal_low == pytest.approx(3.6e-3 * 150 / 3.3)


def test_a_file_survives_saving(own, tmp_path):
    hardware = Hardware.load(own())
    hardware.save(tmp_path / "again.toml")
    assert Hardware.load(tmp_path / "again.toml") == hardware


def test_a_missing_port_is_named(tmp_path):
    with pytest.raises(RigError, match="cannot open the serial port"):
        open_rig(filled(tmp_path / "rig.toml", port=(tmp_path / "no-port").as_posix()), "arm", cameras=True)


def test_real_hardware_needs_the_doctor_again_after_any_change(own):
    path = own()
    path.write_text(OWN + "# Only a comment.")
    open_rig(path, "arm").close()
    path.write_text(OWN.replace("60 kPa", "61 kPa"))
    with pytest.raises(RigError, match="rig doctor"):
        open_rig(path, "arm")


def test_own_drivers_get_their_options_and_the_limits(own):
    with open_rig(own(), "arm") as rig:
        assert rig.spec.origin == "real" and type(rig.pressure.address) is int
        assert 'exposure = "4 ms"' in rig.spec.notes["hardware"] and "light = 0.25" in rig.spec.notes["hardware"]
        rig.reset()
        assert rig.step([[1e9, -5, 1e3]]).setpoints.tolist() == [[8e3, 0, 1e3]]
        rig.vent()


@pytest.mark.parametrize(
    ("error", "cause"), [(1e5, "over-pressure in chamber A"), (np.nan, "pressures must be finite")]
)
def test_own_drivers_are_vented_on_bad_pressures(own, error, cause):
    with open_rig(own(), "arm") as rig:
        rig.reset()
        rig.pressure.send = lambda setpoints: vars(rig.pressure).update(error=error, vented=False)
        with pytest.raises(RigError, match=cause):
            rig.step([[5e3, 0, 0]])
        assert rig.pressure.vented


def test_own_drivers_are_vented_when_the_controller_hangs(own):
    with open_rig(own(), "arm") as rig:
        rig.reset()
        assert rig.step([[5e3, 0, 0]]).pressures[0, 0] == 5e3
        assert eventually(lambda: rig.pressure.vented)
        with pytest.raises(RigError, match="hung"):
            rig.step([[5e3, 0, 0]])


def test_own_drivers_are_vented_while_another_driver_is_stuck_inside_a_step(own):
    with open_rig(own(), "arm") as rig:
        rig.reset()
        rig.step([[5e3, 0, 0]])
        vented, read = threading.Event(), rig.pose.read
        rig.pressure.vent = vented.set
        rig.pose.read = lambda: read() if vented.wait(60) else pytest.fail("it was never vented")
        rig.step([[5e3, 0, 0]])
        with pytest.raises(RigError, match="silent for over 100 ms"):
            rig.step([[5e3, 0, 0]])


def test_a_driver_on_the_wrong_clock_is_refused_as_its_samples_would_never_grow_stale(own):
    with open_rig(own(), "arm") as rig:
        rig.pose.read = lambda: Sample(time.time(), np.zeros(2))
        with pytest.raises(RigError, match=r"stamps the pose in the future.*perf_counter"):
            rig.reset()


def test_a_controller_takes_its_model_only_from_a_twin_that_the_file_names(own, tmp_path):
    with pytest.raises(InvalidValueError, match="names no twin"):
        run("ArmTrack", "pi", own(), seconds=0.1)
    ArmTwin().replace(arm={"stiffness": 5.0}).save(tmp_path / "twin.toml")
    with open_rig(own('twin = "twin.toml"' + OWN), "arm") as rig:
        assert rig.spec.twin.arm.stiffness == 5.0 and rig.spec.twin.pneumatics.max_pressure == 60e3


def estimator(images, pressures):
    return np.full((1, 2), 0.1)


def test_a_synthetic_estimator_controls_real_hardware_only_if_the_file_says_so(own, monkeypatch):
    monkeypatch.setattr(estimator, "origin", "simulated", raising=False)
    with pytest.raises(InvalidValueError, match="trust_synthetic"):
        open_task("ArmTrack", rig=own(), estimator=estimator)
    open_task("ArmTrack", rig=own("trust_synthetic = true" + OWN), estimator=estimator).close()


def test_a_rig_with_cameras_alone_needs_an_estimator_and_has_no_ground_truth(own):
    path = own(OWN.replace("mylab:Encoder", "none"))
    with pytest.raises(InvalidValueError, match="no pose sensor"):
        open_task("ArmTrack", rig=path)
    tracking = open_task("ArmTrack", rig=path, estimator=estimator)
    _, info = tracking.reset(0)
    tracking.close()
    assert info["pose"].tolist() == [[0.1, 0.1]] and "true_pose" not in info


@pytest.mark.parametrize(("name", "cause"), [("vicom", "Did you mean 'vicon'"), ("mylab:Nothing", "cannot load")])
def test_a_wrong_driver_is_named(own, name, cause):
    with pytest.raises(InvalidValueError, match=cause):
        open_rig(own(OWN.replace("mylab:Encoder", name)), "arm")
