"""The real Uno and Mega images build cleanly, fit their boards, and are a rig like any other."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from softtwin.errors import RigError
from softtwin.hw.board import arduino
from softtwin.hw.board.models import MODELS
from softtwin.hw.board.wiring import default_pins
from softtwin.hw.config import Board
from softtwin.hw.contract import RigContract
from softtwin.lab.bringup.doctor import examine
from softtwin.physics import Solenoid
from softtwin.sim import TrunkTwin
from tests.hw.arduino.emulator import (
    ACTUATOR,
    ARDUINO,
    BENCHES,
    REGULATED_ARM,
    binary,
    emulated_rig,
    image_of,
    needs_emulator,
    on_bench,
)

pytestmark = [pytest.mark.slow, needs_emulator]

MEMORY = {"uno": 2048, "mega": 8192}
FLASH = {"uno": 32256, "mega": 253952}
CYCLES_PER_MS = 16000


class TestTheImages(RigContract):
    @pytest.fixture(autouse=True, params=["uno actuator", "uno arm", "uno pwm", "mega dac"])
    def choose(self, request):
        self.bench = BENCHES[request.param]

    def open(self):
        return emulated_rig(**self.bench)


@pytest.mark.parametrize(("valve", "dac"), [("fill-and-vent", None), ("regulator", None), ("regulator", "mcp4728")])
def test_the_largest_images_build_with_no_warning(valve, dac, tmp_path):
    pins = default_pins("mega", valve, 9, 4, bool(dac))
    board = Board(model="mega", valve=valve, pins=pins, dac=dac, dac_addresses=[0x60, 0x61, 0x62] if dac else [])
    assert arduino.build_image(board, tmp_path / "mega.hex") == ""


@pytest.mark.parametrize(("model", "variant"), [("uno", "standard"), ("mega", "mega")])
def test_the_pins_are_where_arduinos_own_tables_have_them(model, variant):
    text = re.sub(r"//.*|/\*.*?\*/", "", (ARDUINO / "variants" / variant / "pins_arduino.h").read_text())
    text = re.sub(r"#if defined\(__AVR_ATmega8__\).*?#else", "", text, flags=re.DOTALL)

    def table(name, entry):
        return re.findall(entry, re.search(rf"digital_pin_to_{name}_PGM\[\] = {{(.*?)}}", text, re.DOTALL)[1])

    chip = MODELS[model].chip
    ports = zip(table("port", r"P([A-L])"), table("bit_mask", r"_BV\( ?(\d)"), strict=True)
    assert list(chip.ports.values()) == [port + bit for port, bit in ports]
    timers = table("timer", r"NOT_ON_TIMER|TIMER(\d[A-C])")
    assert chip.timers == {f"D{pin}": timer for pin, timer in enumerate(timers) if timer[:1] not in ("", "0")}


def work_hard(rig):
    """Run every path of the firmware at the highest control rate, with setpoints that it is always far from."""
    random = np.random.default_rng(0)
    rig.set_control_rate(200)
    for _ in range(4):  # Each session begins at another point of the board's cycle.
        rig.reset(0)
        rig.wait(0.005)
        for setpoints in random.uniform(0, 0.5 * rig.spec.max_pressure, (4, 1, rig.spec.chambers)).repeat(15, axis=0):
            rig.step(setpoints)
    rig.bench.inject("emergency-stop")
    with pytest.raises(RigError, match="emergency stop"):
        for _ in range(20):
            rig.step(setpoints)


def shares_used(rig):
    board, emulator = rig.setup.hardware.board, rig.bench.core
    shares = {
        "flash": len(image_of(board)) / FLASH[board.model],
        "memory": 1 - emulator.unused_memory() / MEMORY[board.model],
        "worst tick": emulator.busiest_tick / (CYCLES_PER_MS * MODELS[board.model].tick),
    }
    print(board.model, board.valve, board.dac, {name: f"{share:.1%}" for name, share in shares.items()})
    return shares


@pytest.mark.parametrize("bench", ["uno arm", "uno three-way arm", "uno pwm", "uno dac"])
def test_the_uno_drives_three_chambers_with_a_quarter_to_spare(bench):
    with emulated_rig(**BENCHES[bench]) as rig:
        work_hard(rig)
        assert rig.spec.chambers == 3
        assert all(0.3 < share <= 0.75 for share in shares_used(rig).values())


def test_the_mega_drives_nine_chambers():
    segments = TrunkTwin().trunk.segments
    twin = on_bench(TrunkTwin().replace(trunk={"segments": (*segments, segments[-1])}), Solenoid(layout="three-way"))
    with emulated_rig(twin, "mega") as rig:
        rig.reset(0)
        setpoints = np.linspace(0.1, 0.4, 9)[None] * rig.spec.max_pressure
        pressures = [rig.step(setpoints).pressures for _ in range(60)]
        assert np.mean(pressures[40:], axis=0) == pytest.approx(setpoints, abs=0.018 * rig.spec.max_pressure)
        work_hard(rig)
        assert max(shares_used(rig).values()) < 0.9


@pytest.mark.parametrize("bench", ["uno actuator", "uno three-way", "mega arm"])
def test_the_pins_pulse_as_the_twin_expects(bench):
    with emulated_rig(**BENCHES[bench]) as rig:
        twin, levels, ours, theirs = rig.setup.twin.rig(), [], [], []
        rig.reset(0), twin.reset(0)
        rig.bench.on_tick = lambda: levels.append(rig.bench.core.coils(1)[0][0])
        for share in np.repeat([0.2, 0.5, 0.45, 0.1, 0.3], 25):
            setpoints = share * rig.spec.max_pressure * np.eye(rig.spec.chambers)[:1]
            rig.step(setpoints), twin.step(setpoints)
            ours.append(rig.true_state().pressures), theirs.append(twin.true_state().pressures)
        lengths = [len(pulse) for pulse in re.findall("1+(?=0)", "".join(map(str, map(int, levels))))]
        assert len(lengths) > 10 and min(lengths) >= rig.setup.twin.pneumatics.valve.least_pulse
        assert np.sqrt(np.mean(np.subtract(ours, theirs) ** 2)) < 0.015 * rig.spec.max_pressure


@pytest.mark.parametrize("bench", ["uno actuator", "uno three-way", "mega dac"])
def test_the_doctor_passes_it(bench):
    rig = emulated_rig(**BENCHES[bench])
    findings = list(examine(rig.setup, rig.pressure, rig.pose, None, rig.clock))
    assert findings[-1].check == "venting" and [finding.detail for finding in findings if not finding.passed] == []


@pytest.mark.skipif(not shutil.which("arduino-builder"), reason="needs arduino-builder")
@pytest.mark.parametrize(("twin", "dac"), [(ACTUATOR, None), (REGULATED_ARM, "mcp4725")])
def test_the_sketch_builds_with_arduinos_tools_and_runs(twin, dac, tmp_path):
    def build(board):
        sketch, out = arduino.write_sketch(board, tmp_path / "bench"), tmp_path / "build"
        out.mkdir()
        folders = ["-hardware", ARDUINO.parents[1], "-hardware", "/usr/share/arduino-builder", "-tools", "/usr/bin"]
        # Debian's compiler lacks a constant that Debian's Arduino core uses.
        flags = ["-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"]
        command = ["arduino-builder", *folders, *flags, "-fqbn", "arduino:avr:uno", "-build-path", out, sketch]
        subprocess.run(command, check=True)
        return binary(out / "bench.ino.hex")

    if dac:  # Arduino's I²C library needs the bus's interrupt, which the emulator lacks: to it, the bus is hung.
        with pytest.raises(RigError, match="DAC of chamber A"):
            emulated_rig(twin, dac=dac, build=build)
        return
    with emulated_rig(twin, build=build) as rig:
        rig.reset(0)
        assert [rig.step([[30e3]]) for _ in range(40)][-1].pressures == pytest.approx(30e3, abs=2e3)
        start = rig.bench.ticks
        rig.wait(0.2, frozen=True)
        assert 0 < rig.bench.vented_at - start <= 150 and rig.bench.venting
