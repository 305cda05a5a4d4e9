"""The real Uno and Mega images in simavr, wired to a twin and opened by the real driver, all in lock-step."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
import weakref
from collections import deque
from pathlib import Path

import pytest

from softtwin.hw.board import arduino
from softtwin.hw.board.models import MODELS
from softtwin.hw.board.wiring import default_pins
from softtwin.hw.config import Board, Setup
from softtwin.hw.virtual import VirtualRig
from softtwin.hw.virtual.bench import Bench
from softtwin.hw.virtual.core import Pins
from softtwin.physics import Pump, Solenoid
from softtwin.physics.air.pneumatics import Regulator
from softtwin.sim import ArmTwin, BendTwin

ARDUINO = Path("/usr/share/arduino/hardware/arduino/avr")
needs_emulator = pytest.mark.skipif(
    not (shutil.which("avr-gcc") and Path("/usr/include/simavr").exists() and ARDUINO.exists()),
    reason="needs gcc-avr, avr-libc, libsimavr-dev and arduino-core-avr",
)

BUS_WORKS, BUS_HUNG, BUS_UNANSWERED = range(3)
BOOT_START = {"uno": 0x7C00, "mega": 0x3E000}
PIN_REGISTERS = dict(zip("ABCDEFGHJKL", [*range(0x20, 0x33, 3), *range(0x100, 0x10A, 3)], strict=True))
TIMER_REGISTERS = {"1": 0x80, "2": 0xB0, "3": 0x90, "4": 0xA0, "5": 0x120}
BYTES_PER_MS = 22  # simavr counts 11 bits for a byte.


class Chip(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.POINTER(ctypes.c_uint8)),
        ("counts", ctypes.c_uint16 * 16),
        ("dacs", ctypes.c_uint16 * 4 * 8),
        *((name, ctypes.c_uint32) for name in ("dac_channels", "bus", "busy", "pc", "sent_count")),
        ("sent", ctypes.c_uint8 * 64),
    )


@functools.cache
def harness():
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(__file__).with_name("harness.c"), Path(folder, "harness.so")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-lsimavr", "-o", out], check=True)
        library = ctypes.CDLL(str(out))
    library.board_open.restype = ctypes.POINTER(Chip)
    return library


@functools.cache
def built(wiring):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "image.hex")
        assert arduino.build_image(Board.model_validate_json(wiring), out) == ""
        return binary(out)


def binary(file):
    with tempfile.TemporaryDirectory() as folder:
        kind = "ihex" if file.suffix == ".hex" else "elf32-avr"
        subprocess.run(["avr-objcopy", "-I", kind, "-O", "binary", file, out := Path(folder, "bin")], check=True)
        return out.read_bytes()


@functools.cache
def bootloader_of(model):
    if model == "mega":
        return binary(ARDUINO / "bootloaders/stk500v2/stk500boot_v2_mega2560.hex")
    # Debian's own build of Optiboot runs past the end of the flash, so this one starts lower.
    with tempfile.TemporaryDirectory() as folder:
        settings = ["-DF_CPU=16000000L", "-DBAUD_RATE=115200", "-DLED_START_FLASHES=3", "-mmcu=atmega328p"]
        settings += ["-Os", "-fno-inline-small-functions", "-fno-split-wide-types"]
        places = f"-Wl,--section-start=.text={BOOT_START[model]:#x},--section-start=.version=0x7ffe"
        source, out = ARDUINO / "bootloaders/optiboot/optiboot.c", Path(folder, "boot.elf")
        subprocess.run(["avr-gcc", *settings, "-nostartfiles", "-nostdlib", places, source, "-o", out], check=True)
        return binary(out)


def image_of(board):
    return built(board.model_dump_json(include={"model", "valve", "pins", "dac", "dac_addresses"}))


class Emulator:
    """Stands in for the virtual bench's core. It knows the firmware only by its pins and its serial line."""

    def __init__(self, board, image, bootloader=False):
        self.board, self.model, self.pins = board, MODELS[board.model].chip, Pins()
        self.boot_start = BOOT_START[board.model]
        if bootloader:
            image = image.ljust(self.boot_start, b"\xff") + bootloader_of(board.model)
        assert len(image) <= {"uno": 1 << 15, "mega": 1 << 18}[board.model]
        self._handle = harness().board_open(self.model.name.encode(), image, len(image), self.boot_start * bootloader)
        weakref.finalize(self, harness().board_close, self._handle)
        self.chip = self._handle.contents
        self.data, self.chip.dac_channels = self.chip.data, 4 if board.dac == "mcp4728" else 1
        for dac in self.chip.dacs:
            dac[:] = [2048] * 4  # An MCP4725 leaves the factory set to start at half of its range.
        self.floating, self.bytes_to_bootloader, self.busiest_tick = set(), 0, 0
        self._to_board, self._busy = b"", deque(maxlen=MODELS[board.model].tick)
        self._places = {pin: (PIN_REGISTERS[port[0]], 1 << int(port[1])) for pin, port in self.model.ports.items()}

    def restart(self):
        harness().board_reset(self._handle)

    def hang(self, interrupts):
        harness().board_hang(self._handle, interrupts)

    def unused_memory(self):
        return harness().board_unused_memory(self._handle)

    def receive(self, data):
        self._to_board += data

    def transmit(self):
        return bytes(self.chip.sent[: self.chip.sent_count])

    def tick(self):
        wired, pins, chip = self.board.pins, self.pins, self.chip
        for pin, signal in (
            *zip(wired.sensors, pins.signal, strict=False),
            *zip(wired.analog, pins.analog, strict=False),
        ):
            if pin not in self.floating:
                chip.counts[int(pin[1:])] = min(max(round(1023 * signal), 0), 1023)
            elif self.pulled_up(pin):  # Without the pull-up it keeps its charge, and so a reading that looks right.
                chip.counts[int(pin[1:])] = 1023
        register, mask = self._places[wired.stop]
        is_open = pins.stop and self.pulled_up(wired.stop)
        self.data[register] = self.data[register] | mask if is_open else self.data[register] & ~mask

        data, self._to_board = self._to_board[:BYTES_PER_MS], self._to_board[BYTES_PER_MS:]
        self.bytes_to_bootloader += len(data) * (chip.pc >= self.boot_start)
        assert harness().board_run(self._handle, data, len(data)), "the processor crashed"
        self._busy.append(chip.busy)
        self.busiest_tick = max(self.busiest_tick, sum(self._busy))

        pins.pressurize = self.high(wired.dump) or self.high(wired.pump)
        if self.board.valve == "regulator":
            pins.valve[: len(wired.sensors)] = [self._regulator(i) for i in range(len(wired.sensors))]

    def coils(self, chambers):
        wired = self.board.pins
        fill = [self.high(pin) for pin in wired.valves] if self.board.valve != "regulator" else []
        return fill, [self.high(pin) for pin in wired.vents]

    def high(self, pin):
        """A pin that is no output is held low by its MOSFET's resistor."""
        register, mask = self._places[pin]
        return bool(self.data[register + 1] & self.data[register + 2] & mask)

    def pulled_up(self, pin):
        register, mask = self._places[pin]
        return bool(~self.data[register + 1] & self.data[register + 2] & mask)

    def _regulator(self, i):
        if self.board.dac:
            dac, channel = divmod(i, self.chip.dac_channels)
            return self.chip.dacs[self.board.dac_addresses[dac] - 0x60][channel] / 4095
        pin = self.board.pins.valves[i]
        (timer, channel), (register, mask), data = self.model.timers[pin], self._places[pin], self.data
        control, channel = TIMER_REGISTERS[timer], "ABC".index(channel)
        if not (data[register + 1] & mask and data[control] & 0x80 >> 2 * channel and data[control + 1] & 7):
            return 0.0
        if timer == "2":
            return data[control + 3 + channel] / 255
        compare = control + 8 + 2 * channel
        return (data[compare] | data[compare + 1] << 8) / ((128 << (data[control] & 3)) - 1)


def emulated_rig(twin, model="uno", dac=None, flex=False, bootloader=False, build=image_of, plant=None):
    """Open a twin's robot on an emulated Arduino, with sensors of 0.5 to 4.5 V."""

    class EmulatedBench(Bench):
        def _describe(self, *arguments):
            setup = super()._describe(*arguments)
            hardware, chambers = setup.hardware, setup.chambers
            board = {
                "model": model,
                "dump_valve": "normally open",
                "dac": dac,
                "dac_addresses": [
                    0x60 + i for i in range(0 if not dac else chambers if dac == "mcp4725" else -(-chambers // 4))
                ],
                "pins": default_pins(model, hardware.board.valve, chambers, setup.pose_size * flex, bool(dac)),
                "sensors": {"range": 200e3, "absolute": False, "low": 0.5, "high": 4.5},
            }
            return Setup.of(hardware.replace(board=board), setup.twin)

        @property
        def dtr(self):
            return True

        @dtr.setter
        def dtr(self, raised):
            if raised:
                self.core.restart()

        def _firmware(self):
            board = self.setup.hardware.board
            return Emulator(board, build(board), bootloader)

    class EmulatedRig(VirtualRig):
        _bench_type, _needs_approval = EmulatedBench, False  # The image says that it is a real board.

    return EmulatedRig(twin, plant, flex=flex)


def on_bench(twin, valve, pump=None):
    return twin.replace(pneumatics={"valve": valve, "pump": pump, "loop": {"tick": 0.005}})


ACTUATOR = on_bench(BendTwin(), Solenoid(), Pump())
THREE_WAY_ACTUATOR = on_bench(BendTwin(), Solenoid(layout="three-way", conductance=1.5e-10))
SOLENOID_ARM = on_bench(ArmTwin(), Solenoid(conductance=3e-9))
THREE_WAY_ARM = on_bench(ArmTwin(), Solenoid(layout="three-way", conductance=2e-9))
REGULATED_ARM = on_bench(ArmTwin(), Regulator(conductance=1e-8))

BENCHES = {
    "uno actuator": {"twin": ACTUATOR, "flex": True},
    "uno three-way": {"twin": THREE_WAY_ACTUATOR, "flex": True},
    "uno arm": {"twin": SOLENOID_ARM, "flex": True},
    "uno three-way arm": {"twin": THREE_WAY_ARM, "flex": True},
    "uno pwm": {"twin": REGULATED_ARM, "flex": True},
    "uno dac": {"twin": REGULATED_ARM, "dac": "mcp4725"},
    "mega arm": {"twin": SOLENOID_ARM, "model": "mega", "flex": True},
    "mega dac": {"twin": REGULATED_ARM, "model": "mega", "dac": "mcp4728"},
}
