"""The host's half of the serial protocol. docs/protocol.md describes it, and firmware/protocol.c is the other half."""

import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

from cobs import cobs

VERSION = 2
BAUD = 921_600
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
    "BOARD_FAILED",
    start=0,
)
BoardKind = IntEnum("BoardKind", "REAL VIRTUAL EMULATED", start=0)

REGULATOR, FILLS_AT_0V = 1, 2

_HEADER = struct.Struct("<BBH")
_CRC = struct.Struct("<I")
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
    regulator_span: float
    sensor_gain: float
    signal_low: float
    signal_high: float
    light: float
    sensor_offsets: tuple[float, ...]
    response_time: float = RESPONSE_TIME

    def body(self, session: int, reported_stop: int = 0, reported_fault: int = Fault.NONE) -> bytes:
        """Return the body of CONFIGURE, which begins this session and clears the reported stop and fault."""
        offsets = self.sensor_offsets
        head = struct.pack("<IHHHH", session, len(offsets), self.flags, reported_stop, reported_fault)
        return head + floats(*self[1:-2], self.response_time, *offsets)


class Telemetry(NamedTuple):
    """One report from the board, which is the body of TELEMETRY."""

    ticks: int
    session: int
    received: int
    """The sequence number of the last frame that the board accepted."""
    unheard: int
    """The ticks from the last accepted frame to these measurements."""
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

    @classmethod
    def of(cls, body: bytes) -> "Telemetry | None":
        """Decode a report, or return None for a body of an impossible length."""
        chambers, extra = divmod(len(body) - _STATUS.size, 8)
        if chambers < 0 or extra:
            return None
        values = struct.unpack_from(f"<{2 * chambers}f", body, _STATUS.size)
        return cls._make((*_STATUS.unpack_from(body), values[:chambers], values[chambers:]))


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
