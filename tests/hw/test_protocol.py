"""Both parsers, and the firmware's core as seen from its wire and its pins."""

import itertools
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softtwin.errors import RigError
from softtwin.hw.board import toolchain
from softtwin.hw.board.driver import SerialBoard
from softtwin.hw.board.protocol import (
    FILLS_AT_0V,
    REGULATOR,
    VERSION,
    Fault,
    Message,
    Parser,
    Settings,
    State,
    Telemetry,
    Type,
    arm_body,
    floats,
)
from softtwin.hw.virtual.core import MAX_CHAMBERS, Core

MESSAGES = st.builds(Message, st.integers(0, 255), st.integers(0, 255), st.integers(0, 65535), st.binary(max_size=236))


def settings(chambers=3, **changes):
    """A signal of 0.2 is 0 kPa, and 0.7 is 100 kPa."""
    return Settings(0, 90e3, 100e3, 1e9, 20e3, 1e-5, 0, 0.2, 0, 200e3, 0.1, 0.9, 0.5, (-40e3,) * chambers)._replace(
        **changes
    )


class Wire:
    def __init__(self, given=None, arm=True):
        self.core, self.parser, self.numbers = Core(), Parser(), itertools.count(1)
        self.pins = self.core.pins
        self.pins.signal[:] = [0.2] * MAX_CHAMBERS
        if given:
            self.send(Type.CONFIGURE, given.body(7))
        if given and arm:
            self.send(Type.ARM, arm_body(7, False))

    def send(self, kind, body=b"", sequence=None, version=VERSION):
        self.core.receive(Message(version, kind, next(self.numbers) if sequence is None else sequence, body).frame())

    def run(self, ticks=5):
        reports = []
        for _ in range(ticks):
            self.core.tick()
            reports += [
                Telemetry.of(m.body) for m in self.parser.feed(self.core.transmit()) if m.type == Type.TELEMETRY
            ]
        return reports[-1] if reports else None


def test_the_frame_in_the_manual():
    frame = Message(VERSION, Type.SETPOINTS, 7, floats(20e3)).frame().hex(" ")
    assert frame in (Path(__file__).parents[2] / "docs/protocol.md").read_text("utf-8")


@given(st.lists(st.tuples(st.binary(max_size=300), MESSAGES), max_size=5), st.integers(1, 40))
def test_the_host_finds_every_frame_among_noise_however_it_is_split(parts, piece):
    stream, parser = b"".join(noise + message.frame() for noise, message in parts), Parser()
    found = [m for start in range(0, len(stream), piece) for m in parser.feed(stream[start : start + piece])]
    assert found == [message for _, message in parts]


def test_the_host_survives_a_fuzzer_and_accepts_no_damaged_frame():
    random, parser = np.random.default_rng(0), Parser()
    for _ in range(20_000):
        message = Message(1, Type.TELEMETRY, 1, random.bytes(random.integers(200)))
        frame = bytearray(message.frame())
        for place in random.integers(len(frame) - 3, size=random.integers(1, 4)):
            frame[place : place + random.integers(2)] = random.bytes(random.integers(3))
        assert all(found == message for found in parser.feed(bytes(frame)))
        Telemetry.of(message.body)
    assert parser.rejected > 15_000
    parser.feed(b"x" * 10_000_000)
    assert parser.feed(message.frame()) == [message]


def test_the_c_core_survives_a_fuzzer_under_sanitizers(tmp_path):
    sanitized = [*toolchain.FLAGS, "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    probe = ["cc", *sanitized, "-x", "c", "-", "-o", tmp_path / "probe"]
    if not shutil.which("cc") or subprocess.run(probe, input=b"int main(void) {}", capture_output=True).returncode:
        pytest.skip("needs a C compiler with AddressSanitizer")
    sources = [*toolchain.CORE, Path(__file__).with_name("fuzz.c"), "-I", toolchain.SOURCES]
    subprocess.run(["cc", *sanitized, *toolchain.WARNINGS, "-Werror", *sources, "-o", tmp_path / "fuzz"], check=True)
    done = subprocess.run([tmp_path / "fuzz"], capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert done.returncode == 0, done.stderr
    armed, faulted, rejected = map(int, done.stdout.split())
    assert min(armed, faulted, rejected) > 5000


@given(st.binary(max_size=600), st.lists(st.floats(0, 90e3, width=32), min_size=1, max_size=24))
def test_the_board_finds_a_frame_after_any_noise(noise, values):
    wire = Wire(settings(len(values)))
    wire.core.receive(noise)
    wire.send(Type.SETPOINTS, floats(*values))
    assert list(wire.run().targets) == values


@pytest.mark.parametrize("chambers", [18, MAX_CHAMBERS])
def test_many_chambers_each_reach_their_setpoint_and_the_last_is_guarded_too(chambers):
    wire, wanted = Wire(settings(chambers, kp=5e-5, slew_rate=600e3)), np.linspace(5e3, 85e3, chambers)
    for _ in range(300):
        wire.send(Type.SETPOINTS, floats(*wanted))
        report = wire.run(1)
        for i in range(chambers):  # A chamber that fills by 2 kPa a tick through an open valve.
            wire.pins.signal[i] += 0.02 * (wire.pins.valve[i] - 0.5)
    assert report.pressures == pytest.approx(wanted, abs=1)
    wire.pins.signal[chambers - 1] = 0
    assert wire.run()[5:8] == (State.FAULTED, Fault.SENSOR_BROKEN, chambers - 1)


def test_more_chambers_than_the_board_has_never_arm():
    wire = Wire(settings(MAX_CHAMBERS + 1))
    assert wire.run().fault == Fault.BAD_SETTINGS and not wire.pins.pressurize


def test_it_boots_vented_and_ignores_setpoints():
    wire = Wire()
    assert wire.run(20) is None
    wire.send(Type.ARM, arm_body(0, False))
    wire.send(Type.SETPOINTS, floats(5e4, 5e4, 5e4))
    assert wire.run().state == State.BOOTED
    assert not wire.pins.pressurize and not any(wire.pins.valve)


@pytest.mark.parametrize(("flags", "vent", "fill"), [(0, 0.0, 0.55), (FILLS_AT_0V, 1.0, 0.45)])
def test_closed_is_5_volts_and_venting_follows_the_polarity(flags, vent, fill):
    wire = Wire(settings(flags=flags))
    wire.send(Type.SETPOINTS, floats(0, 10e3, 0))
    wire.run()
    assert wire.pins.valve[:2] == pytest.approx([0.5, fill], abs=1e-6) and wire.pins.pressurize
    wire.send(Type.VENT)
    assert wire.pins.valve[:3] == [vent] * 3 and not wire.pins.pressurize


def test_a_regulator_is_handed_the_setpoint_within_the_limit():
    wire = Wire(settings(flags=REGULATOR, full_pressure=200e3))
    wire.send(Type.SETPOINTS, floats(-5, 50e3, 1e30))
    wire.run()
    assert wire.pins.valve[:3] == pytest.approx([0, 0.25, 0.45])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_setpoint_that_is_not_finite_is_refused_before_clamping(bad):
    wire = Wire(settings())
    wire.send(Type.SETPOINTS, floats(1e4, bad, 1e4))
    report = wire.run()
    assert (report.fault, report.fault_chamber, report.targets) == (Fault.NOT_FINITE, 1, (0, 0, 0))


@pytest.mark.parametrize(
    ("signal", "fault"),
    [(0.71, Fault.OVER_PRESSURE), (0.05, Fault.SENSOR_BROKEN), (0.95, Fault.SENSOR_BROKEN), (np.nan, Fault.NOT_FINITE)],
)
def test_a_bad_signal_latches_until_a_new_session_names_it(signal, fault):
    wire = Wire(settings())
    wire.pins.signal[2] = signal
    assert wire.run()[5:8] == (State.FAULTED, fault, 2)
    wire.pins.signal[2] = 0.2
    for kind, body in [(Type.VENT, b""), (Type.CONFIGURE, settings().body(7)), (Type.ARM, arm_body(7, False))]:
        wire.send(kind, body)
        assert wire.run().state == State.FAULTED and not wire.pins.pressurize
    wire.send(Type.CONFIGURE, settings().body(8))
    wire.send(Type.ARM, arm_body(8, False))
    assert wire.run()[5:8] == (State.FAULTED, fault, 2)
    wire.send(Type.CONFIGURE, settings().body(9, reported_fault=fault))
    wire.send(Type.ARM, arm_body(9, False))
    assert wire.run().state == State.ARMED


def test_only_fresh_setpoints_feed_the_link():
    wire = Wire(settings())
    wire.send(Type.SETPOINTS, floats(1, 1, 1), sequence=10)
    for number in range(11, 110):
        wire.send(Type.SETPOINTS, floats(2, 2, 2), sequence=10)
        wire.send(Type.SETPOINTS, floats(2, 2), sequence=number)
        wire.send(Type.SETPOINTS, floats(2, 2, 2), sequence=number, version=VERSION - 1)
        wire.send(Type.ARM, arm_body(7, False), sequence=number)
        report = wire.run(1)
        assert wire.pins.pressurize and (report is None or report.targets == (1, 1, 1))
    assert wire.run(1).fault == Fault.LINK_SILENT and not wire.pins.pressurize


def test_sequence_numbers_wrap():
    wire = Wire(settings())
    for value, sequence in enumerate([30000, 60000, 65535, 0, 1]):
        wire.send(Type.SETPOINTS, floats(value, 0, 0), sequence)
        assert wire.run().targets[0] == value


@pytest.mark.parametrize(
    "change", [{"kp": np.nan}, {"max_pressure": 0}, {"trip_pressure": 80e3}, {"trip_pressure": 150e3}, {"light": 2}]
)
def test_bad_settings_never_arm(change):
    wire = Wire(settings(**change))
    assert wire.run().fault == Fault.BAD_SETTINGS and not wire.pins.pressurize


class Line:
    """A port that restarts the board as it opens, loses the first frames, and hands over a few bytes at a time."""

    def __init__(self, bench, lost=3):
        self.bench, self.lost, self.closed = bench, lost, False
        bench.inject("board-reset")

    def write(self, data):
        self.lost -= 1
        self.bench.write(b"\xff\x13" + data if self.lost < 0 else data[:4])

    def read(self, size):
        return self.bench.read(37)

    def close(self):
        self.closed = True


def test_the_handshake_retries(virtual_rig):
    rig = virtual_rig()
    rig.bench.read(1 << 20)
    assert SerialBoard(rig.setup, Line(rig.bench), rig.clock).telemetry.state == State.BOOTED


def test_a_silent_port_is_named_and_released(virtual_rig):
    rig = virtual_rig()
    line = Line(rig.bench, lost=10**6)
    with pytest.raises(RigError, match=r"no answer.*rig flash"):
        SerialBoard(rig.setup, line, rig.clock)
    assert line.closed


def test_another_version_is_named(virtual_rig):
    rig = virtual_rig()
    line = Line(rig.bench)
    line.read = lambda size: Message(1, Type.IDENTITY, 1, struct.pack("BB", 0, 3)).frame()
    with pytest.raises(RigError, match=r"speaks protocol 1 .* speaks 2.*softtwin rig flash"):
        SerialBoard(rig.setup, line, rig.clock)
