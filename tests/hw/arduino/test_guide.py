"""The first steps of docs/bench.md, as typed, with an emulated Uno and an unknown actuator on the serial port."""

import json
import re
from pathlib import Path

import pytest

from softtwin.errors import RigError
from softtwin.hw import approval
from softtwin.hw.config import Setup
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.bringup.doctor import examine
from softtwin.physics import Pump
from softtwin.sim import load_twin
from tests.hw.arduino.emulator import ACTUATOR, THREE_WAY_ACTUATOR, binary, emulated_rig, needs_emulator
from tests.hw.arduino.test_files import filled, softtwin
from tests.hw.arduino.test_virtual_bench import bend_by_hand

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[3] / "docs"
TUTORIAL = (DOCS / "tutorials/bench.md").read_text("utf-8")


@needs_emulator
def test_init_flash_zero_and_doctor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    filled(range="200 kPa")
    assert softtwin("rig flash my-rig.toml --out bench.hex").exit_code == 0
    air = {"max_pressure": 60e3, "supply_pressure": 80e3, "pump": Pump(free_flow=3e-5), "valve": {"conductance": 2e-10}}
    plant = ACTUATOR.replace(pneumatics=air, pose_sensor={"offset": 0.3, "gain": -0.7})
    rig = emulated_rig(ACTUATOR, flex=True, plant=plant, bootloader=True, build=lambda _: binary(Path("bench.hex")))

    def open_port(name, baud, **options):
        assert (name, baud) == ("COM7", 250_000)
        rig.bench.read(1 << 16)
        rig.bench.dtr = True
        return rig.bench

    monkeypatch.setattr("serial.serial_for_url", open_port)
    for module in ("hw.board.driver", "lab.bringup.flex", "lab.bringup.doctor"):
        monkeypatch.setattr(f"softtwin.{module}.Clock", lambda: rig.clock)
    hold_at, angles = bend_by_hand(rig), iter([0.0, 1.5708])
    monkeypatch.setattr("click.prompt", lambda *_, **__: hold_at(rig.setup.robot.axes[0], next(angles)))
    lines = softtwin("rig zero my-rig.toml").stdout.partition("\n")[2]
    rig.bench.on_tick = lambda: None
    Path("my-rig.toml").write_text(Path("my-rig.toml").read_text() + lines)

    with pytest.raises(RigError, match="has not passed"):
        approval.require(Setup.load("my-rig.toml"))
    result = json.loads(softtwin("rig doctor my-rig.toml --json").stdout)
    assert [each for each in result["findings"] if not each["passed"]] == []
    approval.require(Setup.load("my-rig.toml"))
    assert rig.bench.peak_pressure < 0.25 * 60e3 and rig.bench.core.bytes_to_bootloader == 0


def test_the_diagram_shows_the_pins_that_init_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pins = re.findall(r"[AD]\d+", filled().hardware.board.pins.model_dump_json())
    assert sorted(re.findall(r">([AD]\d+)<", (DOCS / "bench.svg").read_text("utf-8"))) == sorted(pins)


def test_the_starting_twin_drives_valves_that_open_in_ten_milliseconds(tmp_path):
    (path := tmp_path / "start.toml").write_text(re.search("```toml\n(.*?)```", TUTORIAL, re.DOTALL)[1])
    rig = VirtualRig(load_twin(path))
    assert rig.setup.hardware.board.pump and rig.setup.twin.pneumatics.valve.opening_delay == 0.01
    assert [each for each in examine(rig.setup, rig.pressure, rig.pose, None, rig.clock) if not each.passed] == []


def test_the_doctor_says_that_the_valves_are_too_large_for_a_small_chamber(tmp_path):
    (path := tmp_path / "start.toml").write_text(re.search("```toml\n(.*?)```", TUTORIAL, re.DOTALL)[1])
    rig = VirtualRig(load_twin(path).replace(pneumatics={"chamber": {"volume": "2.8 mL"}}))
    (failure,) = [each for each in examine(rig.setup, rig.pressure, rig.pose, None, rig.clock) if not each.passed]
    assert failure.check == "valve size" and "chamber.volume" in failure.remedy


@pytest.mark.parametrize("dump_opens", [True, False])
def test_with_a_three_way_valves_exhaust_plugged_the_doctor_tests_the_dump_valve(dump_opens, monkeypatch):
    if not dump_opens:
        monkeypatch.setattr("softtwin.hw.virtual.bench._DUMP_CONDUCTANCE", 0.0)
    plugged = THREE_WAY_ACTUATOR.replace(pneumatics={"valve": {"exhaust_ratio": 1e-6}})
    rig = VirtualRig(THREE_WAY_ACTUATOR, plant=plugged)
    findings = {each.check: each.passed for each in examine(rig.setup, rig.pressure, rig.pose, None, rig.clock)}
    assert findings["venting"] == dump_opens
    assert rig.bench.peak_pressure < 0.4 * rig.spec.max_pressure
