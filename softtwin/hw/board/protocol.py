"""The host's half of the serial protocol. docs/protocol.md describes it, and firmware/protocol.c is the other half."""

import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

from cobs import cobs

VERSION = 2
MAX_ENCODED = 245
"""The most bytes that a frame may have between its two zeros."""
LINK_TIMEOUT = 0.1
"""The seconds without setpoints after which an armed board vents."""
RESPONSE_TIME, MAX_RESPONSE_TIME = 0.5, 3.0
"""The default and the longest time, in s, in which a pressure must start toward a distant setpoint."""

Type = IntEnum(
    "Type", {"HELLO": 1, "CONFIGURE": 2, "ARM": 3, "SETPOINTS": 4, "VENT": 5, "IDENTITY": 0x81, "TELEMETRY": 0x82}
)
State = IntEnum("State", "BOOTED READY ARMED FAULTED", start=0)
Fault = IntEnum(
    "Fault",
    "NONE LINK_SILENT OVER_PRESSURE SENSOR_BROKEN NOT_FINITE EMERGENCY_STOP RUNAWAY NO_RESPONSE BAD_SETTINGS WATCHDOG "
    "BOARD_FAILED DAC_FAILED",
    start=0,
)
BoardKind = IntEnum("BoardKind", "REAL VIRTUAL EMULATED", start=0)

REGULATOR, FILLS_AT_0V, THREE_WAY, FILL_AND_VENT = 1, 2, 4, 8
VALVE_FLAGS = {"proportional": 0, "regulator": REGULATOR, "three-way": THREE_WAY, "fill-and-vent": FILL_AND_VENT}

_HEADER = struct.Struct("<BBH")
_CRC = struct.Struct("<I")
_IDENTITY = struct.Struct("<BBBBHHI")
_STATUS = struct.Struct("<IIHHHBBB?H")


class Message(NamedTuple):
    """The header and the body that one frame carries."""

    version: int
    type: int
    sequence: int
    body: bytes = b""

    def frame(self) -> bytes:
        """Return the message as bytes on the wire, with its CRC and its framing."""
        data = _HEADER.pack(*self[:3]) + self.body
        return b"\0" + cobs.encode(data + _CRC.pack(zlib.crc32(data))) + b"\0"


class Parser:
    """Finds the valid frames in a stream that may be split anywhere, and counts the others in `rejected`."""

    def __init__(self) -> None:
        self.rejected = 0
        self._rest = b""

    def feed(self, data: bytes) -> list[Message]:
        """Return the messages that `data` completes."""
        *frames, rest = (self._rest + data).split(b"\0")
        self._rest = rest[: MAX_ENCODED + 1]
        messages = [_decoded(frame) for frame in frames if frame]
        self.rejected += messages.count(None)
        return [message for message in messages if message]


class Identity(NamedTuple):
    """What a board is and how it is wired, which is the body of IDENTITY."""

    kind: int
    channels: int
    analog: int
    """The number of spare analog inputs that it streams."""
    tick: int
    """The ms between two runs of its loop."""
    report_time: int
    """The ms between two reports."""
    valves: int
    """Bit k is set if it drives valves whose flags are k."""
    wiring: int
    """The checksum of the pins that it was built for, or 0 if they are fixed."""

    @classmethod
    def of(cls, body: bytes) -> "Identity | None":
        """Decode the body, or return None for one of another length."""
        return cls._make(_IDENTITY.unpack(body)) if len(body) == _IDENTITY.size else None

    def body(self) -> bytes:
        """Return the body of IDENTITY, which is also the struct `Board` of the firmware."""
        return _IDENTITY.pack(*self)


class Settings(NamedTuple):
    """The gains and limits that CONFIGURE sends. Pressures are in Pa, and signals are shares of the ADC's range."""

    flags: int
    max_pressure: float
    trip_pressure: float
    slew_rate: float
    margin: float
    kp: float
    ki: float
    integral_limit: float
    full_pressure: float
    """The pressure that a regulator gives at full signal, or a three-way valve at full duty."""
    sensor_gain: float
    signal_low: float
    signal_high: float
    light: float
    sensor_offsets: tuple[float, ...]
    response_time: float = RESPONSE_TIME
    tolerance: float = 0.0
    period: int = 0
    """The period of the solenoids' PWM in ms, which is also the unit of `min_pulse`."""
    min_pulse: int = 0

    def body(self, session: int, reported_stop: int = 0, reported_fault: int = Fault.NONE) -> bytes:
        """Return the body of CONFIGURE, which begins this session and clears the reported stop and fault."""
        offsets = self.sensor_offsets
        head = struct.pack("<IHHHH", session, len(offsets), self.flags, reported_stop, reported_fault)
        numbers = floats(*self[1 : self._fields.index("sensor_offsets")], self.response_time, self.tolerance)
        return head + numbers + struct.pack("<HH", self.period, self.min_pulse) + floats(*offsets)


class Telemetry(NamedTuple):
    """One report from the board, which is the body of TELEMETRY."""

    ticks: int
    """The ms since the board started."""
    session: int
    received: int
    """The sequence number of the last frame that the board accepted."""
    unheard: int
    """The ms from the last accepted frame to these measurements."""
    rejected: int
    state: int
    fault: int
    fault_chamber: int
    needs_report: bool
    """Whether CONFIGURE must name the fault to clear it."""
    stop: int
    """The number of the latched press of the emergency stop, or 0."""
    targets: tuple[float, ...]
    pressures: tuple[float, ...]
    analog: tuple[float, ...]
    """The spare analog inputs, as shares of the converter's range."""

    @classmethod
    def of(cls, body: bytes, analog: int = 0) -> "Telemetry | None":
        """Decode a report with this many analog inputs, or return None for a body of an impossible length."""
        chambers, extra = divmod(len(body) - _STATUS.size - 4 * analog, 8)
        if chambers < 0 or extra:
            return None
        values = struct.unpack_from(f"<{2 * chambers + analog}f", body, _STATUS.size)
        groups = values[:chambers], values[chambers : 2 * chambers], values[2 * chambers :]
        return cls._make((*_STATUS.unpack_from(body), *groups))


def longest_message(chambers: int, analog: int) -> int:
    """Return the bytes of CONFIGURE or of TELEMETRY, whichever is longer. The firmware's build checks this."""
    return _HEADER.size + max(72 + 4 * chambers, _STATUS.size + 8 * chambers + 4 * analog)


def arm_body(session: int, manual: bool) -> bytes:
    """Return the body of ARM."""
    return struct.pack("<II", session, manual)


def floats(*values: object) -> bytes:
    """Pack numbers as little-endian 32-bit floats, as in the body of SETPOINTS."""
    return struct.pack(f"<{len(values)}f", *values)


def _decoded(frame: bytes) -> Message | None:
    try:
        data = cobs.decode(frame)
    except cobs.DecodeError:
        return None
    data, crc = data[: -_CRC.size], data[-_CRC.size :]
    if len(frame) > MAX_ENCODED or len(data) < _HEADER.size or crc != _CRC.pack(zlib.crc32(data)):
        return None
    return Message._make((*_HEADER.unpack_from(data), data[_HEADER.size :]))
