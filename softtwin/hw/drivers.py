"""What a driver must do. A lab names its own in the rig's file, and keeps all of the host's safety.

A pressure or pose driver is made as `Class(setup, **options)`, and a camera as `Class(setup, index, **options)`.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.errors import RigError
from softtwin.plugins import load_named


class LinkTimeoutError(RigError):
    """The rig vented because no setpoints came. Unlike other faults, a reset that directly follows passes over it."""


class Sample(NamedTuple):
    """One measurement."""

    time: float
    """When it was taken, by `time.perf_counter()`."""
    value: NDArray[Any]
    """Pressures in Pa gauge, a pose in rad or m, or an image."""
    detail: Array | None = None
    """With pressures, the setpoints really applied. With a pose, the positions of tracked bodies (bodies, 3) in m."""


class Sensor(Protocol):
    """A pose driver, and half of a pressure driver. It may explain a silence in a text attribute `trouble`.

    A pose driver may also have a method `prepare()`. Each reset calls it, so that it can restart a dead reader.
    """

    def read(self) -> Sample | None:
        """The newest sample, however old, or None before the first. It must not wait."""

    def close(self) -> None:
        """Release the device."""


class PressureDriver(Sensor, Protocol):
    """Valves and pressure sensors. It starts vented. It counts as real unless its attribute `origin` is "virtual"."""

    def prepare(self) -> None:
        """Vent, and clear a latched fault. One that has not been raised yet must be raised instead."""

    def send(self, setpoints: Array) -> None:
        """Apply setpoints of shape (chambers,), which are finite and within the limits."""

    def vent(self) -> None:
        """Let the air out now."""


class Camera(Protocol):
    """One camera. A thread of its own calls `grab` again and again."""

    def grab(self) -> Sample | None:
        """Wait for the next frame: uint8 of shape (height, width), or (height, width, 3) in RGB. None if none came."""

    def close(self) -> None:
        """Release the device."""


class Clock:
    """Real time. The lock-step virtual rig has a clock of its own, in which waiting runs the plant."""

    real = True

    def now(self) -> float:
        """In seconds."""
        return time.perf_counter()

    def wait_until(self, moment: float) -> None:
        """Return at `moment`, or at once if it has passed."""
        time.sleep(max(moment - self.now(), 0.0))


def find_driver(name: str, built_in: Mapping[str, str]) -> Callable[..., Any]:
    """The class that a rig's file names, as a key of `built_in` or as "package.module:Class"."""
    return load_named("driver", built_in.get(name, name), built_in)
