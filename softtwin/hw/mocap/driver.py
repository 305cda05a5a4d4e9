"""A pose from Vicon, OptiTrack, Qualisys or VRPN, and the calibration of the arm's pivot and radius."""

import importlib.util
import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares

from softtwin import checks
from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.hw.config import Setup
from softtwin.hw.drivers import Sample
from softtwin.hw.mocap import reader as mocap_reader
from softtwin.hw.wheels import missing_library

_OFF_SPHERE = 0.2
"""The share of the radius by which a body may miss the sphere before it is taken for another."""
_SILENCE = 0.05
_OFF_SPHERE_TIME = 0.1
"""The seconds for which a position off the sphere explains a missing pose. After that the stream itself has stopped."""
_STUCK = 3.0
"""The seconds without a line from the reader, after which `prepare` replaces it."""


class BodyTracker:
    """A `Sensor` of one rigid body's position, in m in the motion capture's own frame."""

    def __init__(self, setup: Setup, **options: Any) -> None:
        self._pose = pose = setup.hardware.pose
        if pose.driver != "mock":
            setup.hardware.require("pose.host")
        if pose.driver != "optitrack" and not importlib.util.find_spec("motioncapture"):
            raise missing_library(f"motion capture by {pose.driver}", "motioncapture")
        settings = {
            name: str(value).lower() if isinstance(value, bool) else str(value)  # The library reads "True" as false.
            for name, value in {"hostname": pose.host, **options}.items()
        }
        self._arguments = [pose.driver, json.dumps(settings), pose.body]
        self._newest: Sample | None = None
        self._start()

    @property
    def trouble(self) -> str:
        """The reason why there is no newer position."""
        pose = self._pose
        if self._crash:
            return f"the process that reads {pose.driver} crashed ({self._crash}); a reset starts it again"
        if self._lost and time.perf_counter() - self._heard < _SILENCE:
            return f"the body {pose.body!r} is lost: {self._lost}"
        return f"no frames come from {pose.driver} at {pose.host!r}: {self._silent or 'check that it is streaming'}"

    def prepare(self) -> None:
        """Start the reader again if it has ended, or is stuck in its library."""
        if self._process.poll() is not None or time.perf_counter() - self._heard > _STUCK:
            self.close()
            self._start()

    def read(self) -> Sample | None:
        """Return the position at which the body was last seen."""
        return self._newest

    def close(self) -> None:
        """End the process that holds the connection."""
        with self._process:
            self._process.kill()
            self._thread.join()

    def _start(self) -> None:
        self._heard = time.perf_counter()
        self._lost = self._silent = self._crash = ""
        log = tempfile.TemporaryFile()  # noqa: SIM115 (`_listen` closes it)
        self._process = subprocess.Popen(
            [sys.executable, "-P", mocap_reader.__file__, *self._arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._thread = threading.Thread(target=self._listen, args=(log,), name="softtwin-mocap", daemon=True)
        self._thread.start()

    def _listen(self, log: IO[bytes]) -> None:
        assert self._process.stdout
        with log:
            while (line := self._process.stdout.readline()).endswith(b"\n"):
                moment, position, reason = json.loads(line)
                self._heard = time.perf_counter()
                self._lost, self._silent = ("", reason) if moment is None else (reason, "")
                if position:
                    self._newest = Sample(moment - self._pose.latency, np.array(position))
            status = self._process.wait()
            log.seek(0)
            printed = log.read().decode(errors="replace").strip()
        if mocap_reader.GAVE_UP not in printed:
            ending = f"signal {-status}" if status < 0 else f"exit status {status}"
            self._crash = ", ".join([ending, *printed.splitlines()[-1:]])


class TipPose:
    """A pose driver that tracks one body at the tip. It gives the position in the robot's frame, or α and β.

    Args:
        open_body: opens the `Sensor` of that body's position, which also has `trouble` and `prepare`.
    """

    def __init__(self, setup: Setup, open_body: Callable[[], Any]) -> None:
        if setup.robot.has_markers:
            raise InvalidValueError(f'the {setup.hardware.robot!r} robot needs driver = "markers", not motion capture')
        self._on_sphere = setup.robot.unit == "rad"
        setup.hardware.require("pose.pivot", *["pose.radius"] * self._on_sphere)
        pose = setup.hardware.pose
        self._rotation, self._pivot, self._radius = rotation(pose.axes), np.array(pose.pivot), pose.radius or 0.0
        self._latency = pose.tag.camera.latency if pose.tag else pose.latency
        self._body, self._rejection = open_body(), ""
        self._newest: Sample | None = None

    @property
    def trouble(self) -> str:
        """The reason why there is no newer pose."""
        seen = self._body.read()
        arriving = seen and time.perf_counter() - seen.time - self._latency < _OFF_SPHERE_TIME
        return self._rejection if self._rejection and arriving else self._body.trouble

    def prepare(self) -> None:
        """Connect again if the connection has ended. The rig calls this at each reset."""
        self._body.prepare()

    def read(self) -> Sample | None:
        """Return the newest pose."""
        if seen := self._body.read():
            tip = self._rotation @ (seen.value - self._pivot)
            distance, self._rejection = math.hypot(*tip), ""
            if not self._on_sphere:
                self._newest = Sample(seen.time, tip, tip[None])
            elif abs(distance / self._radius - 1) > _OFF_SPHERE:
                self._rejection = f"the body is {1e3 * distance:.0f} mm from the pivot, which is not pose.radius"
            elif tip[2] <= 0:
                self._rejection = "the body is behind the pivot: the last of pose.axes must point along the link"
            else:
                self._newest = Sample(seen.time, angles(tip, self._radius), tip[None])
        return self._newest

    def close(self) -> None:
        """Close the connection."""
        self._body.close()


class MocapPose(TipPose):
    """A pose driver that tracks a rigid body by motion capture."""

    def __init__(self, setup: Setup, **options: Any) -> None:
        super().__init__(setup, lambda: BodyTracker(setup, **options))


def rotation(axes: Sequence[str]) -> Array:
    """Return the rotation from the motion capture's frame to the robot's, whose axes are `axes`, such as "-z"."""
    matrix = np.array([float(axis[0] + "1") * np.eye(3)["xyz".index(axis[1])] for axis in axes])
    if round(np.linalg.det(matrix)) != 1:
        raise InvalidValueError(f"pose.axes must be three different axes that are right-handed, got {list(axes)}")
    return matrix


def angles(tip: Array, radius: float) -> Array:
    """Return (α, β) of a point given relative to the pivot, by equations 1 and 2 of Hofer et al."""
    alpha = math.asin(min(max(-tip[1] / radius, -1.0), 1.0))
    return np.array([alpha, math.asin(min(max(tip[0] / (radius * math.cos(alpha)), -1.0), 1.0))])


class Sphere(NamedTuple):
    """The sphere that the tracked body moves on. All values are in m."""

    pivot: Array
    radius: float
    rms: float
    """The root mean square of the measured points' distances from the sphere."""


def fit_sphere(points: ArrayLike) -> Sphere:
    """Fit the pivot and the radius to positions (N, 3) of the body while the link is moved about."""
    points = checks.vectors("points", points, 3).reshape(-1, 3)
    narrow = InvalidValueError("the link moved too little to find its pivot: tilt it at least 20 deg in all directions")
    if len(points) < 20:
        raise narrow
    middle = points.mean(axis=0)
    near = points - middle
    centre = np.linalg.lstsq(np.c_[2 * near, np.ones(len(near))], (near**2).sum(axis=1))[0][:3]
    # That algebraic fit shrinks a noisy cap, so it only starts the geometric one.
    start = [*centre, np.linalg.norm(near - centre, axis=1).mean()]
    fit = least_squares(lambda x: np.linalg.norm(near - x[:3], axis=1) - x[3], start, loss="soft_l1", f_scale=2e-3)
    radius, rms = float(fit.x[3]), float(np.sqrt(np.mean(fit.fun**2)))
    # The points must span a cap: a spot, an arc or a ring lies on many spheres.
    spreads = np.linalg.svd(near, compute_uv=False) / math.sqrt(len(near))
    if not (spreads[1] > 0.08 * radius and spreads[2] > max(0.003 * radius, 2 * rms)):
        raise narrow
    return Sphere(middle + fit.x[:3], radius, rms)
