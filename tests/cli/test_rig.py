import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.errors import RigError
from softtwin.hw import approval
from softtwin.hw.config import Hardware, Setup
from softtwin.registry import robots


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platformdirs.user_state_path", lambda name: tmp_path / "state")


def softtwin(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


@pytest.mark.parametrize("robot", robots())
def test_init_writes_a_file_that_is_refused_until_it_is_filled_in(robot):
    assert json.loads(softtwin(f"rig init {robot} --json").stdout) == {"rig": "my-rig.toml"}
    hardware = Hardware.load("my-rig.toml")
    assert (hardware.robot, hardware.pose.host, hardware.board.port) == (robot, "", "")
    assert "must set max_pressure" in softtwin("rig doctor my-rig.toml").output
    assert "exists" in softtwin(f"rig init {robot}").output


def test_list_points_out_the_board(monkeypatch):
    port = SimpleNamespace(device="COM7", description="STLink", vid=0x0483)
    monkeypatch.setattr("serial.tools.list_ports.comports", lambda: [port])
    monkeypatch.setattr("softtwin.lab.bringup.setup.cameras", lambda: [{"driver": "opencv", "source": 1}])
    assert "COM7  STLink  <- a Nucleo\nCameras:\n  1  (driver opencv)" in softtwin("rig list").output


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
def test_flash_copies_the_image_only_to_a_boards_drive():
    Path("drive").mkdir()
    assert "not an ST-LINK's drive" in softtwin("rig flash --drive drive").output
    Path("drive/DETAILS.TXT").touch()
    assert softtwin("rig flash --drive drive").exit_code == softtwin("rig flash --out image.bin").exit_code == 0
    assert Path("drive/softtwin.bin").read_bytes() == Path("image.bin").read_bytes()


def test_a_wrong_fault_lists_the_faults():
    assert "sensor-wire" in softtwin("rig virtual --fault wire").output


def test_a_failed_doctor_takes_the_approval_away():
    wiring = {"port": "no-such-port", "valve": "proportional", "polarity": "0 V vents", "sensors": {"range": 250e3}}
    Hardware().replace(robot="arm", max_pressure=60e3, board=wiring).save("rig.toml")
    approval.record(Setup.load("rig.toml"), True)
    failed = softtwin("rig doctor rig.toml")
    assert failed.exit_code == 1 and "FAIL link: cannot open" in failed.output
    with pytest.raises(RigError, match="has not passed"):
        approval.require(Setup.load("rig.toml"))
