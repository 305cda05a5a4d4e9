"""The process behind a `View`: it reads rows from standard input, adds the twin's prediction, and logs to Rerun.

It prints "ready" on standard output, and then one line for each failure. After an `OSError`, the exit status is that
error's `errno`.
"""

import os
import pickle
import shutil
import signal
import socket
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import rerun
import rerun.blueprint as layout

from softtwin.data.recording import Arrays
from softtwin.errors import SofttwinError
from softtwin.lab.view import LIVE, URL, StreamInfo, ViewError
from softtwin.lab.view.traces import Prediction, color_of, markers_of, traces

Report = Callable[[str], None]

_JPEG_QUALITY = 90
_CONNECT_SECONDS = 5


class _Logger:
    """Logs the rows of one stream to Rerun, with a plot for each quantity and an image panel for each camera."""

    def __init__(self, stream: rerun.RecordingStream, info: StreamInfo, report: Report) -> None:
        self._stream, self._info, self._report = stream, info, report
        self._predict = Prediction(info.twin, info.dt) if info.twin else None
        self._plots: dict[str, layout.View] = {}
        self._pictures: dict[str, layout.View] = {}
        stream.send_recording_name(info.name)

    def __call__(self, channels: Arrays) -> None:
        shown = len(self._plots) + len(self._pictures)
        (self._log_frames if "images" in channels else self._log_rows)(channels)
        if shown < len(self._plots) + len(self._pictures):
            self._lay_out()

    def _log_rows(self, channels: Arrays) -> None:
        if self._predict:
            try:
                channels["predicted"] = self._predict(channels)
            except SofttwinError as error:
                self._report(f"the twin's prediction ended: {error}")
                self._predict = None
        times = [rerun.TimeColumn("time", duration=channels["time"].astype(float))]
        for title, lines in traces(self._info.robot, self._info.units, channels).items():
            for index, (label, values) in enumerate(lines.items()):
                path = rerun.new_entity_path([title, label])
                if title not in self._plots:
                    color = list(bytes.fromhex(color_of(label, index)[1:]))
                    self._stream.log(path, rerun.SeriesLines(names=label, colors=color), static=True)
                self._stream.send_columns(path, times, rerun.Scalars.columns(scalars=values))
            if title not in self._plots:
                self._plots[title] = layout.TimeSeriesView(origin=rerun.new_entity_path([title]), name=title)
        if (markers := markers_of(channels)) is not None:
            points = rerun.Points3D.columns(positions=markers.reshape(-1, 3))
            self._stream.send_columns("markers", times, points.partition([markers.shape[1]] * len(markers)))
            self._pictures["markers"] = layout.Spatial3DView(origin="markers", name="markers (mm)")

    def _log_frames(self, channels: Arrays) -> None:
        for time, frames in zip(channels["time"], channels["images"], strict=True):
            self._stream.set_time("time", duration=float(time))
            for index, frame in enumerate(frames):
                self._stream.log(path := f"cameras/{index}", rerun.Image(frame).compress(_JPEG_QUALITY))
                if path not in self._pictures:
                    self._pictures[path] = layout.Spatial2DView(origin=path, name=f"camera {index}")

    def _lay_out(self) -> None:
        columns = [layout.Vertical(*views.values()) for views in (self._plots, self._pictures) if views]
        whole = layout.Horizontal(*columns, column_shares=[3, 1][: len(columns)])
        self._stream.send_blueprint(
            layout.Blueprint(whole, layout.TimePanel(timeline="time", state="collapsed"), collapse_panels=True)
        )


def main(target: str, pipe: BinaryIO, report: Report) -> None:
    """Serve one `View` until its pipe closes."""
    with rerun.RecordingStream("softtwin") as stream, ExitStack() as stack:
        ended = threading.Event()
        if target == LIVE or target.startswith(URL):
            stream.connect_grpc(_check_reachable(_open_window() if target == LIVE else target))
        else:
            ended = stack.enter_context(_saving(stream, Path(target)))
        report("ready")
        log = None
        for message in _messages(pipe):
            if isinstance(message, StreamInfo):
                log = _Logger(stream, message, report)
            elif log:
                log(message)
            if ended.is_set():
                break


@contextmanager
def _saving(stream: rerun.RecordingStream, path: Path) -> Iterator[threading.Event]:
    """Copy the stream to a file through standard output, because Rerun's own file sink hangs on a full disk.

    The event that this yields is set early only if the copy has failed. The failure is raised when the block ends.
    """
    source, sink = os.pipe()
    before, ended = os.dup(1), threading.Event()
    os.dup2(sink, 1)
    os.close(sink)

    def copy() -> None:
        with os.fdopen(source, "rb") as encoded:
            try:
                with path.open("wb") as file:
                    shutil.copyfileobj(encoded, file)
            finally:
                ended.set()
                while encoded.read(1 << 16):  # Rerun hangs once one of its writes has failed.
                    pass

    with ThreadPoolExecutor(1) as thread:
        copying = thread.submit(copy)
        try:
            stream.stdout()
            yield ended
        finally:
            stream.disconnect()
            os.dup2(before, 1)
            os.close(before)
            copying.result()


def _open_window() -> str:
    """Start Rerun's viewer on loopback, unless it is running. Return its URL."""
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        raise ViewError("there is no screen here: give --view a .rrd file, and open that elsewhere")
    program = shutil.which("rerun", path=sysconfig.get_path("scripts"))  # The environment may not be activated.
    try:
        viewer = rerun.Viewer.spawn(hide_welcome_screen=True, executable_path=program, extra_args=["--bind=127.0.0.1"])
    except (OSError, RuntimeError) as error:
        raise ViewError(f"Rerun's window did not open ({error}). Without a screen, give a .rrd file") from None
    return viewer.url


def _check_reachable(url: str) -> str:
    """Return `url` if a viewer accepts connections there. Rerun itself would silently drop the data otherwise."""
    try:
        address = urlsplit(url)
        socket.create_connection((address.hostname or "", address.port or 9876), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise ViewError(f"no viewer answers at {url}: {error}") from None
    return url


def _messages(pipe: BinaryIO) -> Iterator[Any]:
    with suppress(EOFError, pickle.UnpicklingError):  # A sender that is killed leaves a truncated message.
        while True:
            yield pickle.load(pipe)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows has no sessions.
    # Rerun's window outlives this process, and must not inherit the pipes.
    rows, lines = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", encoding="utf-8")
    for descriptor in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    try:
        main(sys.argv[1], rows, partial(print, file=lines, flush=True))
    except Exception as error:  # Standard error is closed, so the parent process must report it.
        print(*str(error).split(), file=lines, flush=True)
        sys.exit(error.errno if isinstance(error, OSError) and error.errno else 1)
