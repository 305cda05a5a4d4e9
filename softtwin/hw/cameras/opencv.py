"""USB cameras, video files and network streams, through OpenCV."""

import math
import sys
import time

import cv2

from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.config import Cameras, Setup
from softtwin.hw.drivers import Clock, Sample

_MJPG = cv2.VideoWriter.fourcc(*"MJPG")
_STREAM_TIMEOUTS = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 5000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 1000]
_BACKENDS = {"linux": cv2.CAP_V4L2, "win32": cv2.CAP_DSHOW, "darwin": cv2.CAP_AVFOUNDATION}
USB_BACKEND = _BACKENDS.get(sys.platform, cv2.CAP_ANY)


def can_set_exposure() -> bool:
    """Return whether OpenCV can set a USB camera's exposure on this system. On macOS it cannot."""
    return USB_BACKEND in (cv2.CAP_V4L2, cv2.CAP_DSHOW)


class OpenCVCamera:
    """A `Camera` whose source is an index, a path under /dev, a URL, or a video file, which plays at `rate`.

    Frames are RGB for a robot with coloured markers, and grey for any other.
    """

    def __init__(self, setup: Setup, index: int) -> None:
        self._settings = settings = setup.hardware.cameras
        self._source = source = settings.sources[index]
        if set(settings.roles) - {"free"}:
            raise InvalidValueError("OpenCV cannot make a camera a leader or a follower: leave cameras.roles out")
        self._colours = cv2.COLOR_BGR2RGB if setup.robot.has_markers else cv2.COLOR_BGR2GRAY
        self._due: float | None = None
        usb = isinstance(source, int) or source.startswith("/dev/")
        self._waits_in_retrieve = usb and USB_BACKEND == cv2.CAP_DSHOW
        if usb and settings.exposure and not can_set_exposure():
            raise InvalidValueError("OpenCV cannot set a camera's exposure on this system: leave cameras.exposure out")
        if usb:
            self._capture = cv2.VideoCapture(source, USB_BACKEND)
        elif "://" in str(source):
            self._capture = cv2.VideoCapture(source, cv2.CAP_FFMPEG, _STREAM_TIMEOUTS)
        else:
            self._capture, self._due = cv2.VideoCapture(str(setup.folder / str(source))), 0.0
        try:
            if not self._capture.isOpened():
                raise RigError(f"cannot open the camera {source!r}; `softtwin rig list` shows those there are")
            if usb:
                self._configure(settings)
        except BaseException:
            self.close()
            raise

    def grab(self) -> Sample | None:
        """Wait for the next frame, and stamp it when the wait ends."""
        if self._due is not None:
            self._due = max(self._due + 1 / self._settings.rate, time.perf_counter())
            Clock().wait_until(self._due)
        grabbed, arrival = self._capture.grab(), time.perf_counter()
        if not grabbed and self._due is not None:
            raise RigError(f"the video {self._source} has ended")
        decoded, image = self._capture.retrieve() if grabbed else (False, None)
        if self._waits_in_retrieve:  # DirectShow's `grab` returns at once, before the frame exists.
            arrival = time.perf_counter()
        if not decoded or image is None:
            return None
        return Sample(arrival - self._settings.latency, cv2.cvtColor(image, self._colours))

    def close(self) -> None:
        """Release the device."""
        self._capture.release()

    def _configure(self, settings: Cameras) -> None:
        self._capture.set(cv2.CAP_PROP_FOURCC, _MJPG)  # It saves bandwidth, and may allow larger sizes.
        if settings.capture:
            self._capture.set(cv2.CAP_PROP_FRAME_WIDTH, settings.capture[0])
            self._set_and_verify("capture", cv2.CAP_PROP_FRAME_HEIGHT, settings.capture[1])
            self._set_and_verify("capture", cv2.CAP_PROP_FRAME_WIDTH, settings.capture[0])
        self._capture.set(cv2.CAP_PROP_FPS, settings.rate)  # The rate is measured, not read back.
        self._capture.set(cv2.CAP_PROP_FOURCC, _MJPG)  # DirectShow restarts for a new size or rate, and may lose it.
        if settings.exposure:
            # V4L2 counts 100 µs, and has 1 for manual. DirectShow takes the log of the seconds, and has 0.
            v4l2 = USB_BACKEND == cv2.CAP_V4L2
            self._capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, int(v4l2))
            value = settings.exposure * 1e4 if v4l2 else math.log2(settings.exposure)
            self._set_and_verify("exposure", cv2.CAP_PROP_EXPOSURE, round(value))

    def _set_and_verify(self, key: str, setting: int, value: int) -> None:
        self._capture.set(setting, value)
        if (actual := self._capture.get(setting)) != value:
            raise RigError(f"the camera {self._source!r} refuses cameras.{key}: asked for {value}, it has {actual:g}")
