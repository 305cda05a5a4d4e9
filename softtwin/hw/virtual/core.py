"""The firmware's portable core, compiled for this computer and run tick by tick."""

import ctypes
import functools

from softtwin.hw.board.models import MAX_ANALOG, MODELS, report_time
from softtwin.hw.board.protocol import BoardKind, Fault, Identity
from softtwin.hw.board.toolchain import host_library

MAX_CHAMBERS = MODELS["virtual"].chambers

_OUTBOX_SIZE = 1024
_ALL_VALVES = 0x011F


class Pins(ctypes.Structure):
    """The board's inputs and outputs, laid out as `Pins` in firmware/core.h."""

    _fields_ = (
        ("signal", ctypes.c_float * MAX_CHAMBERS),
        ("analog", ctypes.c_float * MAX_ANALOG),
        ("stop", ctypes.c_uint32),
        ("valve", ctypes.c_float * MAX_CHAMBERS),
        ("light", ctypes.c_float),
        ("pressurize", ctypes.c_uint32),
        ("period_begins", ctypes.c_uint32),
        ("fill", ctypes.c_uint8 * MAX_CHAMBERS),
        ("vent", ctypes.c_uint8 * MAX_CHAMBERS),
    )


class Core:
    """The firmware of one board. Set the inputs of `pins`, call `tick`, and read the outputs.

    Args:
        loop_tick: the ms between two runs of its loop.
        analog: the number of spare analog inputs that it streams.
    """

    def __init__(self, loop_tick: int = 1, analog: int = 0) -> None:
        timing = loop_tick, report_time(loop_tick)
        self._board = Identity(BoardKind.VIRTUAL, MAX_CHAMBERS, analog, *timing, _ALL_VALVES, wiring=0)
        self._library = _library()
        self._memory = ctypes.create_string_buffer(self._library.core_size())
        self._outbox = ctypes.create_string_buffer(_OUTBOX_SIZE)
        self.pins = Pins.from_buffer(self._memory)
        self.restart()

    def restart(self, fault: int = Fault.NONE) -> None:
        """Boot again, as after a power cut."""
        self._library.core_init(self._memory, self._board.body(), fault)
        self._until_loop = self._in_period = 0

    def tick(self) -> None:
        """Run one millisecond."""
        self._in_period += 1
        if not self._until_loop:
            self._library.core_tick(self._memory)
            self._until_loop = self._board.tick
            if self.pins.period_begins:
                self._in_period = 0
        self._until_loop -= 1

    def coils(self, chambers: int) -> tuple[list[bool], list[bool]]:
        """Return which fill valves and which vent valves have power in this millisecond."""
        pins, elapsed = self.pins, self._in_period
        return [elapsed < pulse for pulse in pins.fill[:chambers]], [elapsed < pulse for pulse in pins.vent[:chambers]]

    def receive(self, data: bytes) -> None:
        """Hand the board bytes from the host."""
        self._library.core_receive(self._memory, data, ctypes.c_size_t(len(data)))

    def transmit(self) -> bytes:
        """Take the bytes that the board has for the host."""
        count = self._library.core_transmit(self._memory, self._outbox, ctypes.c_size_t(_OUTBOX_SIZE))
        return ctypes.string_at(self._outbox, count) if count else b""


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(host_library()))
