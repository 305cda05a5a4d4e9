"""Streaming readings to the Rerun viewer without ever blocking the control loop.

The loop only appends to two bounded queues. A thread forwards them to another process, `softtwin.lab.view.process`, so
that neither Rerun nor the twin's prediction can hold this interpreter's lock or crash the loop.
"""

import importlib.util
import logging
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any, NamedTuple, Self

import cloudpickle
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from softtwin.data.layouts import channel_units
from softtwin.data.recording import Arrays, joined
from softtwin.errors import InvalidValueError, MissingExtraError, SofttwinError
from softtwin.files import DISK_FULL_ERRNOS, FilePath, atomic, close_after
from softtwin.registry import Robot, find_robot, is_robot
from softtwin.rig import STEP, Reading, RigSpec
from softtwin.sim import Twin

LIVE, URL = "live", "rerun+http"
MAX_ROWS, MAX_FRAME_BYTES = 50_000, 64 << 20
"""The capacities of the queues for the viewer. Rows and frames beyond them are dropped."""

_BATCH_ROWS = 256
_SEND_INTERVAL = 0.05
_STALL_SECONDS = 120.0
"""How long to wait for a viewer that accepts no data. It is generous, since the viewer may be compiling the twin."""

_log = logging.getLogger("softtwin")


class ViewError(SofttwinError, RuntimeError):
    """The viewer cannot be started or reached."""


class StreamInfo(NamedTuple):
    """The metadata of the rows that a view shows. If it has a `twin`, the twin's prediction is drawn too."""

    robot: str
    name: str
    units: Mapping[str, str]
    twin: Twin | None = None
    dt: float = STEP
    record: Robot | None = None
    """The robot's record, from which the viewer's process learns of a robot that a script registered."""


class View:
    """Shows readings in Rerun. Open it before the rig, so that on exit the rig vents before the view is flushed.

    Args:
        target: "live" for a window, a .rrd file, the URL of a running viewer, or None to show nothing.

    Attributes:
        payload: the mass in kg that the twin's prediction uses from the next episode on.
        dropped_rows, dropped_frames: the numbers dropped because the viewer was too slow.
    """

    def __init__(self, target: FilePath | None = LIVE, overwrite: bool = False) -> None:
        self.payload, self.dropped_rows, self.dropped_frames = 0.0, 0, 0
        self._infos: deque[StreamInfo] = deque()
        self._rows: deque[Arrays] = deque()
        self._frames: deque[Arrays] = deque()
        self._episode, self._start, self._now, self._exposure = 0, 0.0, -1.0, -1.0
        self._closing, self._last_progress = threading.Event(), 0.0
        self._queued = self._sent = 0  # Row counts. Only one thread writes each, so neither needs a lock.
        self._sender = threading.Thread(target=self._send, name="softtwin-view", daemon=True)
        self.process: subprocess.Popen[bytes] | None = None
        if target is None:
            return
        with ExitStack() as stack:
            if not str(target).startswith(URL) and target != LIVE:
                if Path(target).suffix.lower() != ".rrd":
                    raise InvalidValueError(f'a view is "{LIVE}", a .rrd file or a {URL}:// URL, got {str(target)!r}')
                target = stack.enter_context(atomic(target, overwrite))
            self.process = _start(str(target))
            self._file = stack.pop_all()
        self._sender.start()

    def __bool__(self) -> bool:
        return self.process is not None

    def follow(self, spec: RigSpec, predict: bool = True, units: Mapping[str, str] | None = None) -> None:
        """Set the rig that the readings come from, and the units of any extra channels."""
        if self.process is None:
            return
        units = channel_units(spec.robot) | dict(units or {})
        twin = spec.twin if predict and isinstance(spec.twin, Twin) else None
        self.describe(StreamInfo(spec.robot, f"{spec.robot} ({spec.origin})", units, twin, spec.dt))

    def describe(self, info: StreamInfo) -> None:
        """Set the metadata of the rows that follow."""
        self._infos.append(info._replace(record=find_robot(info.robot)) if is_robot(info.robot) else info)

    def see(self, reading: Reading, **channels: NDArray[Any]) -> None:
        """Show one robot's reading, with extra channels such as `reference`.

        A step back in time starts a new episode.
        """
        if self.process is None:
            return
        if (now := reading.time[0]) <= self._now:
            self._episode, self._start, self._exposure = self._episode + 1, self._start + self._now, -1.0
        self._now = now
        row = {name: np.array(values[:1]) for name, values in channels.items()}
        row.update(pose=reading.pose[:1], pressures=reading.pressures[:1], setpoints=reading.setpoints[:1])
        if reading.true_pose is not None:
            row["true_pose"] = reading.true_pose[:1]
        stamp: Any = {"time": (self._start + now,), "episode": (self._episode,), "payload": (self.payload,)}
        self._queue_rows(row | stamp)
        if reading.images is not None:
            exposure = now if reading.images_age is None else now - reading.images_age.flat[0]
            if abs(exposure - self._exposure) > 1e-3:  # A camera frame that repeats is sent only once.
                self._exposure = exposure
                self.picture(reading.images[0])

    def picture(self, images: NDArray[np.uint8]) -> None:
        """Show frames of shape (cameras, height, width[, 3]) with the last reading."""
        if self.process:
            self._queue_frames({"time": np.array([self._start + self._now]), "images": images[None]})

    def add(self, channels: Arrays, wait: bool = False) -> Arrays:
        """Show rows that have a `time` channel, and return them. With `wait`, block instead of dropping rows."""
        if self.process is None:
            return channels
        if not (self._rows or self._frames):
            self._last_progress = time.monotonic()
        while wait and (self._rows or self._frames) and self._is_responsive():
            time.sleep(_SEND_INTERVAL / 10)
        self._queue_rows({name: values for name, values in channels.items() if name != "images"})
        if "images" in channels:
            self._queue_frames({"time": channels["time"], "images": channels["images"]})
        return channels

    def close(self) -> None:
        """Send the queued data, finish the file, and warn of anything that was dropped. A window stays open."""
        if self.process is None:
            return
        try:
            with self._file, self.process:  # The file is kept only if nothing is raised.
                self._finish(self.process)
        except ViewError as error:
            if self._queued:
                _log.warning("The view has failed: %s", error)
        finally:
            self.process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        else:
            close_after(error, self.close)

    def _finish(self, process: subprocess.Popen[bytes]) -> None:
        self._closing.set()
        self._last_progress = time.monotonic()
        try:
            with tqdm(desc="Waiting for the viewer", bar_format="{desc}: {elapsed}", delay=2, disable=None) as waiting:
                while self._is_responsive():
                    waiting.update()
                    time.sleep(_SEND_INTERVAL / 10)
        finally:
            process.kill()
            self._sender.join()
        assert process.stdout
        problem = process.stdout.readline().decode(errors="replace").strip()
        if (status := process.wait()) in DISK_FULL_ERRNOS:
            raise OSError(status, os.strerror(status))  # `atomic` adds the file's name.
        if status or not self._queued:
            raise ViewError(problem or "the viewer stopped answering")
        if problem:
            _log.warning("In the view, %s", problem)
        if self.dropped_rows or self.dropped_frames:
            _log.warning("The view left out %d rows and %d frames", self.dropped_rows, self.dropped_frames)

    def _queue_rows(self, rows: Arrays) -> None:
        if self._queued - self._sent < MAX_ROWS:
            self._queued += len(rows["time"])
            self._rows.append(rows)
        else:
            self.dropped_rows += len(rows["time"])

    def _queue_frames(self, frames: Arrays) -> None:
        if len(self._frames) * frames["images"].nbytes < MAX_FRAME_BYTES:
            self._frames.append(frames)
        else:
            self.dropped_frames += len(frames["time"])

    def _is_responsive(self) -> bool:
        assert self.process
        return self.process.poll() is None and time.monotonic() - self._last_progress < _STALL_SECONDS

    def _send(self) -> None:
        assert self.process and self.process.stdin
        with suppress(OSError), self.process.stdin as pipe:  # `close` reports a process that has died.
            while True:
                last = self._closing.wait(_SEND_INTERVAL)
                while (message := self._next_message()) is not None:
                    cloudpickle.dump(message, pipe)
                    pipe.flush()
                    self._last_progress = time.monotonic()
                if last:
                    return

    def _next_message(self) -> StreamInfo | Arrays | None:
        rows, frames = len(self._rows), len(self._frames)  # Count first, so that no row is sent before its metadata.
        if self._infos:
            return self._infos.popleft()
        if frames and rows < _BATCH_ROWS:
            return self._frames.popleft()
        if not rows:
            return None
        parts = [self._rows.popleft()]
        while self._rows and len(parts) < _BATCH_ROWS and self._rows[0].keys() == parts[0].keys():
            parts.append(self._rows.popleft())
        message = joined(parts)
        self._sent += len(message["time"])
        return message


def _start(target: str) -> subprocess.Popen[bytes]:
    if not importlib.util.find_spec("rerun"):
        raise MissingExtraError("the Rerun view", "view")
    # In its own session the process gets no Ctrl-C, so it can finish its file when the pipe closes.
    command = [sys.executable, "-P", "-m", "softtwin.lab.view.process", target]
    process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=STDOUT, start_new_session=True)
    assert process.stdout
    last = b"Rerun did not start"
    for line in process.stdout:
        if line.strip() == b"ready":
            return process
        last = line
    with process:
        raise ViewError(f"cannot open the view: {last.decode(errors='replace').strip()}")
