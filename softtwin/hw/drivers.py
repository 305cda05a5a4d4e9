"""The interfaces of drivers. A lab can name its own driver in the rig's file, and all the host's safety checks apply.

A pressure or pose driver is made as `Class(setup, **options)`, and a camera as `Class(setup, index, **options)`.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.errors import InvalidValueError, RigError
from softtwin.plugins import load_named

POLL_INTERVAL = 0.02
"""The longest time, in s, between two checks of the sensors or two sends of the setpoints, at any control rate."""


class LinkTimeoutError(RigError):
    """The rig vented because no setpoints came. Unlike other faults, a reset right after it does not raise it."""


class Sample(NamedTuple):
    """One measurement."""

    time: float
    """The time at which the measurement was taken, by `time.perf_counter()`."""
    value: NDArray[Any]
    """The measured pressures in Pa gauge, a pose in rad or m, or an image."""
    detail: Array | None = None
    """The setpoints really applied, with pressures. The tracked positions (bodies, 3) in m, with a pose."""


class Sensor(Protocol):
    """A source of samples, such as a pose driver. Its optional text attribute `trouble` says why none arrive.

    A pose driver may also have a method `prepare()`. Each reset calls it, so that it can restart a dead reader.
    """

    def read(self) -> Sample | None:
        """Return the newest sample, however old, or None before the first. It must not wait."""

    def close(self) -> None:
        """Release the device."""


class PressureDriver(Sensor, Protocol):
    """The driver of the valves and the pressure sensors. It starts vented.

    It counts as real unless its attribute `origin` is "virtual". It may set `limits_slew` to true if it ramps to each
    setpoint at the twin's `slew_rate` by itself. If it measures the pose too, it has a method `read_pose()` that
    works like `read`, and the rig's file sets `pose.driver = "board"`.
    """

    def prepare(self) -> None:
        """Vent, and clear a latched fault. One that has not been raised yet must be raised instead."""

    def send(self, setpoints: Array) -> None:
        """Apply setpoints of shape (chambers,), which are finite and within the limits."""

    def vent(self) -> None:
        """Let the air out now."""


class BoardPose:
    """The pose that a pressure driver measures over its own connection, as a `Sensor`."""

    def __init__(self, pressure: Any) -> None:
        if not hasattr(pressure, "read_pose"):
            raise InvalidValueError(f'pose.driver = "board" needs a method read_pose() in {type(pressure).__name__}')
        self._pressure = pressure

    def read(self) -> Sample | None:
        """Return the newest pose."""
        return self._pressure.read_pose()

    def close(self) -> None:
        """Do nothing: the rig closes the pressure driver."""


class Camera(Protocol):
    """The driver of one camera. A thread of its own calls `grab` again and again."""

    def grab(self) -> Sample | None:
        """Wait for the next frame: uint8 of shape (height, width), or (height, width, 3) in RGB. None if none came."""

    def close(self) -> None:
        """Release the device."""


class Clock:
    """The real-time clock. The lock-step virtual rig has a clock of its own, in which waiting runs the plant."""

    real = True

    def now(self) -> float:
        """Return the time in seconds."""
        return time.perf_counter()

    def wait_until(self, moment: float) -> None:
        """Return at `moment`, or at once if it has passed."""
        time.sleep(max(moment - self.now(), 0.0))


def find_driver(name: str, built_in: Mapping[str, str]) -> Callable[..., Any]:
    """Return the class that a rig's file names, as a key of `built_in` or as "package.module:Class"."""
    return load_named("driver", built_in.get(name, name), built_in)
