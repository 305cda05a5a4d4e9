"""The virtual rig in real time, behind loopback sockets. A host opens it by its hardware file, like a real one."""

import logging
import math
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from softtwin.files import FilePath, check_outputs
from softtwin.hw.drivers import POLL_INTERVAL, Clock
from softtwin.hw.virtual.bench import Bench
from softtwin.hw.virtual.streams import LOOPBACK, StreamServer
from softtwin.physics.air.flow import TICK
from softtwin.rig import MAX_CONTROL_RATE

_MAX_LAG = 0.04
"""The most seconds that are made up after a stall. More would use up the link timeout before the host could send."""


class Server:
    """Runs a bench in real time. It writes the hardware file `out`, and the twin's file beside it.

    Attributes:
        armed_ticks: the total milliseconds for which the board has been armed.
        heard_at: the bench's tick at which bytes last came from the host.
    """

    def __init__(self, bench: Bench, out: FilePath, overwrite: bool = False) -> None:
        self.bench, self.path = bench, Path(out)
        twin_path = self.path.with_suffix(".twin.toml")
        check_outputs([self.path, twin_path], overwrite)
        bench.set_sample_rate(MAX_CONTROL_RATE)  # Like real sensors, these do not know the host's control rate.
        bench.step()  # Compile before anyone can connect.
        bench.setup.twin.save(twin_path, overwrite)
        self.armed_ticks = self.heard_at = 0
        self._clock, self._zero, self._armed = Clock(), 0.0, False
        self._stop = threading.Event()
        self._client: socket.socket | None = None
        self._listener = socket.create_server((LOOPBACK, 0))
        self._listener.setblocking(False)
        self.port = f"socket://{LOOPBACK}:{self._listener.getsockname()[1]}"
        hardware = bench.setup.hardware
        self._pose, self._cameras = StreamServer(), [StreamServer() for _ in hardware.cameras.sources]
        if self._cameras:
            hardware = hardware.replace(cameras={"rate": bench.frame_rate})
        hardware.replace(
            twin=twin_path.name,
            board={"port": self.port},
            pose={"host": self._pose.address},
            cameras={"sources": tuple(stream.address for stream in self._cameras)},
        ).save(self.path, overwrite)

    def run(self, seconds: float = math.inf, fault: str | None = None, after: float = 0.0) -> None:
        """Serve for `seconds`. Inject `fault` once the board has been armed for `after` seconds."""
        bench, end = self.bench, self._clock.now() + seconds
        self._zero, bench.on_tick = self._clock.now() - bench.time, self._tick
        while not self._stop.is_set() and self._clock.now() < end:
            bench.step()
            self._pace()
            now = self._zero + bench.time
            if pose := bench.pose(now):
                self._pose.put(pose)
            for index, frame in bench.frames(now).items():
                self._cameras[index].put(frame)
            if fault and self.armed_ticks * TICK > after:
                logging.getLogger("softtwin").info("Injecting %s", fault)
                bench.inject(fault)
                fault = None

    def close(self) -> None:
        """Close the sockets."""
        self._disconnect()
        self._listener.close()
        for stream in (self._pose, *self._cameras):
            stream.close()

    @contextmanager
    def running(self) -> Iterator["Server"]:
        """Serve from a thread while the block runs, and close afterwards."""
        thread = threading.Thread(target=self.run, name="softtwin-server", daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self._stop.set()
            thread.join()
            self.close()

    def _pace(self) -> None:
        due = self._zero + self.bench.time
        if (lag := self._clock.now() - due) > _MAX_LAG:
            self._zero += lag - _MAX_LAG
            if lag > _MAX_LAG + POLL_INTERVAL:
                logging.getLogger("softtwin").warning("The computer held the virtual rig up for %.0f ms", 1e3 * lag)
        self._clock.wait_until(due)

    def _tick(self) -> None:
        self._send()
        self._pace()
        self._receive()
        armed = bool(self.bench.core.pins.pressurize)
        if armed != self._armed:
            logging.getLogger("softtwin").info("%.3f s: %s", self.bench.time, "armed" if armed else "vented")
        self._armed, self.armed_ticks = armed, self.armed_ticks + armed

    def _send(self) -> None:
        with self._socket_errors_handled():
            if (data := self.bench.read(1 << 16)) and self._client:
                self._client.send(data)  # What does not fit is lost, as on a serial line that nobody reads.

    def _receive(self) -> None:
        with self._socket_errors_handled():
            if self._client is None:
                self._client = self._listener.accept()[0]
                self._client.setblocking(False)
                self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if data := self._client.recv(1 << 16):
                self.bench.write(data)
                self.heard_at = self.bench.ticks
            else:
                self._disconnect()

    @contextmanager
    def _socket_errors_handled(self) -> Iterator[None]:
        try:
            with suppress(BlockingIOError):
                yield
        except OSError:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._client:
            self._client.close()
        self._client = None
