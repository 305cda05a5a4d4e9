"""The host's checks on a rig's sensors: that their samples are fresh, finite and within the limits."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from softtwin import checks
from softtwin.checks import Array
from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.board.driver import chamber_name
from softtwin.hw.config import Setup
from softtwin.hw.drivers import POLL_INTERVAL, Clock, Sample, Sensor
from softtwin.rig import CONTROL_RATE, Reading
from softtwin.units import show_pose

_SENSOR_TIMEOUT, _CAMERA_TIMEOUT = 0.1, 0.2
_START_TIME = 5.0
"""The seconds that a sensor may take to give its first sample."""
_RATE_TEST_TIME = 0.5
"""The seconds for which the sensors' sample rates are measured."""
_STEPS_PER_SAMPLE = 3
"""The most control steps that may share one sample of the pressures or the pose, above the default rate. Assumed."""


class ControlRateError(RigError):
    """The rig's sensors, or the computer that reads them, are too slow for the control rate."""


class _Source(NamedTuple):
    sensor: Sensor
    name: str
    max_age: float


class SensorMonitor:
    """Reads a rig's sensors, and raises `RigError` for a sample that the rig must vent for.

    Args:
        idle_time: returns the seconds since the armed rig last sent setpoints or checked its sensors, else zero.
    """

    def __init__(
        self,
        setup: Setup,
        pressure: Sensor,
        pose: Sensor | None,
        cameras: Sensor | None,
        clock: Clock,
        idle_time: Callable[[], float],
    ) -> None:
        hardware = setup.hardware
        self._setup, self._clock, self._idle_time = setup, clock, idle_time
        pose_age = _SENSOR_TIMEOUT + hardware.pose.latency
        tag = hardware.pose.tag if hardware.pose.driver == "aruco" else None
        if tag or getattr(pose, "tracker", None):  # Tags and markers come no faster than frames.
            camera = tag.camera if tag else hardware.cameras
            pose_age = max(_SENSOR_TIMEOUT, 2 / camera.rate) + camera.latency
        frames_age = _CAMERA_TIMEOUT + hardware.cameras.latency
        self._pressure = _Source(pressure, "the pressures", _SENSOR_TIMEOUT)
        self._pose = _Source(pose, "the pose", pose_age) if pose else None
        self._cameras = _Source(cameras, "the camera frames", frames_age) if cameras else None

    def wait_for_samples(self) -> None:
        """Wait until every sensor has a fresh sample, or until the time that a sensor may take to start is up."""
        sources = [each for each in (self._pressure, self._pose, self._cameras) if each]
        # The polls are counted, not timed, because a driver's first read may compile for long.
        for _ in range(round(_START_TIME / POLL_INTERVAL)):
            samples = [(each, each.sensor.read()) for each in sources]
            if all(self._age(sample) < each.max_age - 2 * POLL_INTERVAL for each, sample in samples):
                return
            self._clock.wait_until(self._clock.now() + POLL_INTERVAL)

    def check_rate(self, control_rate: float) -> None:
        """Poll the sensors at this rate in Hz, and raise `ControlRateError` if they cannot serve it.

        Camera frames are not checked: they are held between arrivals at any rate, as on the twin.
        """
        self.wait_for_samples()
        clock, steps = self._clock, round(_RATE_TEST_TIME * control_rate)
        stamps: list[tuple[_Source, set[float]]] = [(each, set()) for each in (self._pressure, self._pose) if each]
        start, durations = clock.now(), []
        for _ in range(steps):
            begun = clock.now()
            self.reading(0.0, np.zeros(self._setup.chambers))
            durations.append(clock.now() - begun)
            for source, seen in stamps:
                seen.add(self._fresh(source).time)
            clock.wait_until(begun + 1 / control_rate)
        refusal = f"this rig cannot run at {control_rate:g} Hz"
        if (duration := np.median(durations)) > 1 / control_rate:
            raise ControlRateError(f"{refusal}: reading its sensors takes {1e3 * duration:.1f} ms, over a whole period")
        for source, seen in stamps:
            if _STEPS_PER_SAMPLE * len(seen) < steps:
                rate = len(seen) / (clock.now() - start)
                raise ControlRateError(
                    f"{refusal}: it measures {source.name} about {rate:.0f} times a second, and needs at least "
                    f"{control_rate / _STEPS_PER_SAMPLE:.0f}. Raise the sensor's rate, or lower control_rate to "
                    f"{max(CONTROL_RATE, (_STEPS_PER_SAMPLE - 0.5) * rate):.0f} Hz"
                )

    def pressures(self) -> Sample:
        """Return the newest pressures, checked, with a value of shape (1, chambers)."""
        sample = self._fresh(self._pressure)
        values = _finite_row("pressures", sample.value, self._setup.chambers)
        if values.max() > self._setup.pressure_limit:
            raise RigError(f"over-pressure in chamber {chamber_name(int(values.argmax()))}, so the rig vented")
        return sample._replace(value=values)

    def reading(self, start: float, setpoints: Array) -> Reading:
        """Return the newest samples of all sensors, checked, with the time counted from `start`.

        `setpoints` are reported unless the pressure driver tells which ones it really applied.
        """
        setup, air = self._setup, self.pressures()
        frames = self._cameras and self._fresh(self._cameras)
        pose = self._fresh(self._pose) if self._pose else Sample(-math.inf, np.zeros(setup.pose_size))
        values = _finite_row("pose", pose.value, setup.pose_size)
        if abs(bent := setup.twin.pose_sensor.to_body(values)).max() > setup.pose_limit:
            seen, limit = (show_pose(each, setup.robot.unit) for each in (bent, setup.pose_limit))
            raise RigError(f"the pose {seen} is out of range, beyond {limit}, so the rig vented")
        now = self._clock.now()
        pose_age = np.array([now - pose.time])
        return Reading(
            time=np.array([now - start]),
            setpoints=np.array([setpoints if air.detail is None else air.detail]),
            pressures=air.value,
            pressures_age=np.array([now - air.time]),
            pose=values,
            pose_age=pose_age,
            true_pose=values.copy() if self._pose and getattr(self._pose.sensor, "independent", True) else None,
            bodies=None if pose.detail is None else np.array([pose.detail]),
            bodies_age=None if pose.detail is None else pose_age,
            images=frames.value[None] if frames else None,
            images_age=np.array([now - frames.time]) if frames else None,
        )

    def _age(self, sample: Sample | None) -> float:
        return math.inf if sample is None else self._clock.now() - sample.time

    def _fresh(self, source: _Source) -> Sample:
        sample = source.sensor.read()
        if sample is None or not self._age(sample) <= source.max_age:
            state = "never came" if sample is None else f"stopped {1e3 * self._age(sample):.0f} ms ago"
            trouble = getattr(source.sensor, "trouble", "") or "the sensor is frozen or unplugged"
            if (pause := self._idle_time()) > 3 * POLL_INTERVAL:  # The threads that read it stood still too.
                trouble = f"the host was frozen or overloaded for {1e3 * pause:.0f} ms"
            raise RigError(f"{source.name} {state}, so the rig vented: {trouble}")
        if self._age(sample) < -POLL_INTERVAL:  # It would never grow stale.
            raise RigError(f"the driver stamps {source.name} in the future: it must use time.perf_counter()")
        return sample


def _finite_row(name: str, value: Array, count: int) -> Array:
    try:
        return checks.table(name, [value], 1, count)
    except InvalidValueError as error:
        raise RigError(f"the rig vented, because the measured {error}") from None
