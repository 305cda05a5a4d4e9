"""The firmware's portable core, compiled for this computer and run tick by tick."""

import ctypes
import functools

from softtwin.hw.board.protocol import BoardKind, Fault
from softtwin.hw.board.toolchain import host_library

MAX_CHAMBERS = 24

_OUTBOX_SIZE = 1024


class Pins(ctypes.Structure):
    """The board's inputs and outputs, laid out as `Pins` in firmware/core.h."""

    _fields_ = (
        ("signal", ctypes.c_float * MAX_CHAMBERS),
        ("stop", ctypes.c_uint32),
        ("valve", ctypes.c_float * MAX_CHAMBERS),
        ("light", ctypes.c_float),
        ("pressurize", ctypes.c_uint32),
    )


class Core:
    """The firmware of one board. Set the inputs of `pins`, call `tick`, and read the outputs."""

    def __init__(self) -> None:
        self._library = _library()
        self._memory = ctypes.create_string_buffer(self._library.core_size())
        self._outbox = ctypes.create_string_buffer(_OUTBOX_SIZE)
        self.pins = Pins.from_buffer(self._memory)
        self.restart()

    def restart(self, fault: int = Fault.NONE) -> None:
        """Boot again, as after a power cut."""
        self._library.core_init(self._memory, BoardKind.VIRTUAL, MAX_CHAMBERS, fault)

    def tick(self) -> None:
        """Run one millisecond."""
        self._library.core_tick(self._memory)

    def receive(self, data: bytes) -> None:
        """Hand the board bytes from the host."""
        self._library.core_receive(self._memory, data, len(data))

    def transmit(self) -> bytes:
        """Take the bytes that the board has for the host."""
        count = self._library.core_transmit(self._memory, self._outbox, _OUTBOX_SIZE)
        return ctypes.string_at(self._outbox, count) if count else b""


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(host_library()))
