"""Grouping the frames that several cameras took at the same time, with checks on skew and rate."""

import threading
from collections import deque
from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from softtwin.errors import RigError
from softtwin.hw.board.driver import chamber_name
from softtwin.hw.config import Cameras
from softtwin.hw.drivers import Camera, Sample

SLOWEST = 0.7
"""The share of its set rate that a camera must reach."""
FLIPS = {"none": (), "left-right": (1,), "top-bottom": (0,), "both": (0, 1)}
"""The axes of a frame that each value of `cameras.flip` reverses."""

_RATE_WINDOW = 30
_QUEUE_LENGTH = 4


class FrameGroups:
    """A `Sensor` whose samples are one frame of each camera, of shape (cameras, height, width[, 3]).

    Attributes:
        skew: the time between the frames that were last compared, in s.
    """

    def __init__(self, settings: Cameras) -> None:
        self.settings, self.skew = settings, 0.0
        self._lock = threading.Lock()
        self._error: str | None = None
        self._newest: Sample | None = None
        self._waiting: list[deque[Sample]] = [deque(maxlen=_QUEUE_LENGTH) for _ in settings.sources]
        self._times: list[deque[float]] = [deque(maxlen=_RATE_WINDOW) for _ in settings.sources]
        self._rates: list[float | None] = [None] * len(settings.sources)

    def put(self, index: int, frame: Sample) -> None:
        """Take a camera's frame. Any thread may call this."""
        size = self.settings.size
        if size and frame.value.shape[1::-1] != size:
            frame = frame._replace(value=cv2.resize(frame.value, size, interpolation=cv2.INTER_AREA))
        if self.settings.flip:
            frame = frame._replace(value=np.flip(frame.value, FLIPS[self.settings.flip[index]]))
        with self._lock:
            self._times[index].append(frame.time)
            self._rates[index] = _rate(self._times[index])
            self._waiting[index].append(frame)
            if all(self._waiting):
                self._group()

    def read(self) -> Sample | None:
        """Return the newest group, stamped with the mean of its frames' times."""
        if self._error:
            raise RigError(self._error)
        for index, rate in enumerate(self.rates()):
            if rate is not None and rate < SLOWEST * self.settings.rate:
                raise RigError(
                    f"camera {chamber_name(index)} gives {rate:.1f} frames a second, not {self.settings.rate:g}: "
                    "give it a USB bus of its own, or lower its exposure, size or rate"
                )
        return self._newest

    def rates(self) -> list[float | None]:
        """Return each camera's measured frames a second, or None until it has given enough frames."""
        with self._lock:
            return list(self._rates)

    @property
    def trouble(self) -> str:
        """The reason why there is no newer group of frames."""
        with self._lock:
            last = [times[-1] if times else -np.inf for times in self._times]
        if self.skew > self.settings.skew_limit() and max(last) - min(last) < 2 / self.settings.rate:
            return (
                f"the cameras' frames are {1e3 * self.skew:.1f} ms apart and max_skew is "
                f"{1e3 * self.settings.skew_limit():.1f} ms: check the sync wire and the roles"
            )
        return f"camera {chamber_name(int(np.argmin(last)))} is frozen or unplugged"

    def forget(self) -> None:
        """Drop all frames and timings."""
        with self._lock:
            self._newest, self._rates = None, [None] * len(self._rates)
            for frames, times in zip(self._waiting, self._times, strict=True):
                frames.clear()
                times.clear()

    def close(self) -> None:
        """Do nothing, as this class holds no device."""

    def _group(self) -> None:
        moment = min(frames[-1].time for frames in self._waiting)
        chosen = [min(frames, key=lambda frame: abs(frame.time - moment)) for frames in self._waiting]
        times = [frame.time for frame in chosen]
        self.skew = max(times) - min(times)
        if self.skew > self.settings.skew_limit():
            return
        if len({frame.value.shape for frame in chosen}) > 1:
            self._error = "the cameras' frames differ in size: set cameras.size"
            return
        images = np.stack([frame.value for frame in chosen])
        images.flags.writeable = False  # It is handed out until the next group, and never copied.
        self._newest = Sample(sum(times) / len(times), images)
        for frames, time in zip(self._waiting, times, strict=True):
            while frames and frames[0].time <= time:
                frames.popleft()


class CameraGroup(FrameGroups):
    """`FrameGroups` that owns its cameras, and reads each in a thread so that no frame grows stale in a queue."""

    def __init__(self, settings: Cameras, cameras: Sequence[Camera]) -> None:
        super().__init__(settings)
        self._closed = threading.Event()
        self._threads = [
            threading.Thread(target=self._drain, args=item, name="softtwin-camera", daemon=True)
            for item in enumerate(cameras)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Release the cameras. One that is stuck in its driver is released when that returns."""
        self._closed.set()
        for thread in self._threads:
            thread.join(1.0)

    def _drain(self, index: int, camera: Camera) -> None:
        last = None
        try:
            while not self._closed.is_set():
                frame = camera.grab()
                if frame is None:
                    self._closed.wait(0.001)
                elif frame.value.dtype != np.uint8:
                    raise RigError(f"its frames must be uint8, got {frame.value.dtype}")
                # A live sensor has noise. The same pixels again are a frozen driver's last buffer.
                elif last is None or not np.array_equal(frame.value, last):
                    last = frame.value.copy()
                    self.put(index, frame._replace(value=last))
        except Exception as error:
            self._error = f"camera {chamber_name(index)} failed: {error}"
        finally:
            camera.close()


def _rate(times: deque[float]) -> float | None:
    """Return the frames a second. The two longest gaps are left out, so that a host's pause does not count."""
    gaps = sorted(later - earlier for earlier, later in pairwise(times))[:-2]
    return len(gaps) / sum(gaps) if len(times) == _RATE_WINDOW and any(gaps) else None
