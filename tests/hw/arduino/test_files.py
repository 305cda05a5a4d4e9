"""From `rig init` to `rig flash`: each bench's file, and the wiring that it may not have."""

import json
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.errors import InvalidValueError, RigError
from softtwin.hw import approval
from softtwin.hw.board import arduino
from softtwin.hw.board.driver import SerialBoard
from softtwin.hw.board.settings import firmware_settings
from softtwin.hw.config import Hardware, Setup
from softtwin.lab.bringup.template import BENCHES
from softtwin.physics import Solenoid

needs_compiler = pytest.mark.skipif(not shutil.which("avr-gcc"), reason="needs avr-gcc")
FILLED = {
    "max_pressure": "60 kPa",
    "port": "COM7",
    "dump_valve": "normally open",
    "range": "100 kPa",
    "regulator_span": "100 kPa",
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def softtwin(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


def filled(robot="bend", bench="fill-and-vent", options="", **changes):
    assert softtwin(f"rig init {robot} --bench {bench} {options} --overwrite").exit_code == 0
    text = Path("my-rig.toml").read_text()
    for key, value in (FILLED | changes).items():
        text = text.replace(f'# {key} = ""', f'{key} = "{value}"') if value else text
    Path("my-rig.toml").write_text(text)
    return Setup.load("my-rig.toml")


@pytest.mark.parametrize("bench", BENCHES[1:-1])
@pytest.mark.parametrize(("robot", "model", "tick"), [("bend", "uno", 5), ("arm", "uno", 5), ("trunk", "mega", 10)])
def test_each_bench_needs_only_its_required_values_and_gives_the_twin_its_tick(robot, model, tick, bench):
    setup = filled(robot, bench)
    assert len(firmware_settings(setup).sensor_offsets) == setup.chambers
    air = setup.twin.pneumatics
    assert (setup.hardware.board.model, round(1e3 * air.loop.tick)) == (model, tick)
    assert isinstance(air.valve, Solenoid) == (air.pump is not None) == (not bench.startswith("regulator"))
    assert air.sensor.resolution == pytest.approx(100e3 * 5 / 4 / 1023)
    with pytest.raises(InvalidValueError, match="dump valve that opens without power"):
        firmware_settings(filled(robot, bench, dump_valve=None))


def test_the_file_for_ones_own_driver_names_it():
    hardware = filled("arm", "own", "--pose board").hardware
    assert ":" in hardware.board.driver and hardware.pose.driver == "board"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("trunk --bench three-way --board uno", "use a Mega"),
        ("trunk --bench three-way --pose flex", "pose is a position"),
        ("bend --pose flex", "are for the benches"),
        ("bend --bench solenoid", "fill-and-vent"),
    ],
)
def test_a_bench_that_cannot_be_is_refused(options, cause):
    assert cause in softtwin(f"rig init {options}").output and not Path("my-rig.toml").exists()


@pytest.mark.parametrize(
    ("bench", "change", "cause"),
    [
        ("fill-and-vent", {"pins": {"dump": None}}, "must set board.pins.dump"),
        ("fill-and-vent", {"pins": {"pump": "D13"}}, "bootloader flashes"),
        ("fill-and-vent", {"pins": {"stop": "D0"}}, "serial line"),
        ("fill-and-vent", {"pins": {"vents": ["D5"]}}, "D5 twice: in board.pins.valves and in board.pins.vents"),
        ("fill-and-vent", {"pins": {"vents": []}}, "pins.vents must have 1"),
        ("fill-and-vent", {"pins": {"valves": ["D22"]}}, "no pin D22"),
        ("fill-and-vent", {"pins": {"valves": ["D5; reboot"]}}, "named in quotes"),
        ("fill-and-vent", {"pins": {"valves": [9]}}, 'such as "D9" or "A0", not 9'),
        ("fill-and-vent", {"pins": {"pump": "d9"}}, "with a capital"),
        ("fill-and-vent", {"dump_valve": "normally closed"}, "traps the air"),
        ("fill-and-vent", {"sensors": {"low": 0.15}}, "at least 0.20 V.*Do not enter"),
        ("fill-and-vent", {"model": "other", "adc_range": 5.0, "sensors": {"low": 0.2, "high": 4.7}}, "cut wire"),
        ("fill-and-vent", {"pins": {"sensors": ["D7"]}}, "analog pin"),
        ("three-way", {"pins": {"sensors": ["A0", "A2"], "valves": ["D5", "D6"]}}, "one for each chamber"),
        ("fill-and-vent", {"sensors": {"low": 0.0}}, "live zero"),
        ("fill-and-vent", {"sensors": {"high": 5.0, "range": 73e3}}, "too near the board's supply"),
        ("fill-and-vent", {"valve": "proportional"}, "drives only"),
        ("fill-and-vent", {"model": "nucleo-f413zh"}, "drives only"),
        ("fill-and-vent", {"model": "other"}, "adc_range"),
        ("regulator-pwm", {"pins": {"valves": ["D5"]}}, "pin D5 cannot.*timer.*PWM pins D9"),
        ("regulator-pwm", {"polarity": "0 V fills"}, "not safe"),
        ("regulator-dac", {"pins": {"sensors": ["A4"]}}, "I²C bus"),
        ("regulator-dac", {"dac_addresses": []}, "dac_addresses must have 1"),
    ],
)
def test_wrong_wiring_is_named(bench, change, cause):
    setup = filled(bench=bench)
    with pytest.raises(InvalidValueError, match=cause):
        firmware_settings(Setup.of(setup.hardware.replace(board=change), setup.twin))


def test_a_sensor_that_starts_at_a_fifth_of_a_volt_is_told_from_a_cut_wire_and_a_short():
    setup = filled()
    hardware = setup.hardware.replace(board={"sensors": {"low": 0.2, "high": 4.7}})
    settings = firmware_settings(Setup.of(hardware, setup.twin))
    assert (5 * settings.signal_low, 5 * settings.signal_high) == pytest.approx((0.1, 4.85))
    assert settings.sensor_gain * 0.2 / 5 + settings.sensor_offsets[0] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "steps"),
    [("bend --bench three-way", "flash zero doctor"), ("arm", "flash doctor"), ("bend --bench own", "doctor")],
)
def test_init_names_the_next_steps(options, steps):
    assert re.findall(r"softtwin rig (\w+)", softtwin(f"rig init {options}").output) == steps.split()


def test_a_twin_with_other_valves_gives_no_gains():
    setup = filled()
    with pytest.raises(InvalidValueError, match='layout = "fill-and-vent"'):
        twin = setup.twin.replace(pneumatics={"valve": {"layout": "three-way"}})
        firmware_settings(Setup.of(setup.hardware.replace(twin="twin.toml"), twin))


def test_a_flex_sensor_is_refused_until_it_has_been_measured():
    with pytest.raises(InvalidValueError, match="softtwin rig zero"):
        SerialBoard(filled())


@pytest.mark.parametrize("change", [{"board": {"pins": {"pump": "D9"}}}, {"pose": {"gain": [2.0]}}])
def test_an_approval_ends_when_a_pin_or_a_flex_sensors_gain_changes(change):
    setup = filled()
    approval.record(setup, True)
    approval.require(Setup.load("my-rig.toml"))
    with pytest.raises(RigError, match="has not passed"):
        approval.require(Setup.of(setup.hardware.replace(**change), setup.twin))


@needs_compiler
def test_flash_hands_avrdude_the_image_of_the_files_wiring(monkeypatch):
    filled("arm", "three-way", "--board mega")
    seen, run = {}, arduino.run_tool

    def programmer(command):
        if command[0] != "avrdude":
            return run(command)
        seen.update(
            words=" ".join(map(str, command)), image=Path(re.fullmatch("flash:w:(.*):i", command[-1])[1]).read_text()
        )
        return None

    monkeypatch.setattr(arduino, "run_tool", programmer)
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert json.loads(softtwin("rig flash my-rig.toml --json").stdout)["flashed"]
    assert "-p atmega2560 -c wiring -P COM7" in seen["words"]
    softtwin("rig flash my-rig.toml --out own.hex"), softtwin("rig flash --board mega --out default.hex")
    assert seen["image"] == Path("own.hex").read_text() != Path("default.hex").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("my-rig.toml --board mega", "board.model = 'uno', and not 'mega': edit `model`"),
        ("my-rig.toml --out my-rig.toml --overwrite", "is an input"),
        ("my-rig.toml --drive here", "--drive is for the Nucleo"),
        ("--board uno", "needs the port"),
        ("--board other --sketch bench", "needs its rig's file"),
        ("--board nucleo-f413zh --sketch bench", "for an Arduino"),
    ],
)
def test_flash_refuses_what_does_not_go_together(options, cause):
    hardware = filled().hardware
    result = softtwin(f"rig flash {options}")
    assert result.exit_code and cause in result.output and Hardware.load("my-rig.toml") == hardware


def test_a_sketch_has_its_folders_name_and_replaces_nothing():
    filled(options="--board other", adc_range="5 V")
    assert "12 V off first" in softtwin("rig flash my-rig.toml --sketch lab").output
    assert Path("lab/lab.ino").exists() and "#define OUTPUT_PINS 3, 4, 5, 6\n" in Path("lab/board.h").read_text()
    assert "exists" in softtwin("rig flash my-rig.toml --sketch lab").output
