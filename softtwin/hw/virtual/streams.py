"""Poses and frames from a virtual rig in another process, each stream on a loopback socket of its own."""

import math
import queue
import socket
import struct
import threading
from contextlib import suppress

import numpy as np

from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.config import Setup
from softtwin.hw.drivers import Sample

LOOPBACK = "127.0.0.1"

_HEADER = struct.Struct("<d3H")
"""A message's header: the sample's time, and its shape with zeros for the axes that it lacks."""
_POLL = 0.1


class StreamServer:
    """The serving end of one stream, for one client at a time. A client that falls behind loses samples."""

    def __init__(self) -> None:
        self._listener = socket.create_server((LOOPBACK, 0))
        self._listener.settimeout(_POLL)
        self.address = f"{LOOPBACK}:{self._listener.getsockname()[1]}"
        self._samples: queue.Queue[Sample] | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="softtwin-stream", daemon=True)
        self._thread.start()

    def put(self, sample: Sample) -> None:
        """Send a sample, without waiting."""
        if samples := self._samples:
            with suppress(queue.Full):
                samples.put_nowait(sample)

    def close(self) -> None:
        """Stop serving."""
        self._closed.set()
        self._thread.join()
        self._listener.close()

    def _serve(self) -> None:
        while not self._closed.is_set():
            with suppress(OSError), self._listener.accept()[0] as client:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.settimeout(5.0)
                samples: queue.Queue[Sample] = queue.Queue(4)
                self._samples = samples
                while not self._closed.is_set():
                    with suppress(queue.Empty):
                        time, value, _ = samples.get(timeout=_POLL)
                        client.sendall(_HEADER.pack(time, *(*value.shape, 0, 0)[:3]) + value.tobytes())
            self._samples = None


class _StreamClient:
    def __init__(self, address: str, kind: type) -> None:
        host, _, port = address.partition(":")
        if host != LOOPBACK or not port.isdecimal() or int(port) > 0xFFFF:
            raise InvalidValueError(f"a virtual rig's address is {LOOPBACK}:PORT, got {address!r}")
        try:
            self._socket = socket.create_connection((host, int(port)))
        except OSError as error:
            raise RigError(f"no virtual rig at {address}: start `softtwin rig virtual` again ({error})") from None
        self._stream, self._kind = self._socket.makefile("rb"), np.dtype(kind)

    def grab(self) -> Sample:
        """Wait for the next sample."""
        time, *sizes = _HEADER.unpack(self._read_exactly(_HEADER.size))
        shape = [size for size in sizes if size]
        data = self._read_exactly(math.prod(shape) * self._kind.itemsize)
        return Sample(time, np.frombuffer(data, self._kind).reshape(shape))

    def close(self) -> None:
        """Close the connection, which also ends a `grab` that waits."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._stream.close()
        self._socket.close()

    def _read_exactly(self, count: int) -> bytes:
        if len(data := self._stream.read(count)) < count:
            raise RigError("the virtual rig has stopped")
        return data


class StreamedCamera(_StreamClient):
    """The camera driver of a virtual rig in another process."""

    def __init__(self, setup: Setup, index: int) -> None:
        super().__init__(str(setup.hardware.cameras.sources[index]), np.uint8)


class StreamedPose(_StreamClient):
    """The pose driver of a virtual rig in another process."""

    trouble = "the body is lost, or the virtual rig has stopped"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.hardware.pose.host, np.float64)
        self._newest: Sample | None = None
        threading.Thread(target=self._listen, name="softtwin-pose", daemon=True).start()

    def read(self) -> Sample | None:
        """Return the newest pose."""
        return self._newest

    def _listen(self) -> None:
        with suppress(RigError, OSError, ValueError):  # The last is a read after `close`.
            while True:
                self._newest = self.grab()
