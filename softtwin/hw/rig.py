"""The `Rig` over drivers: it paces them at 50 Hz, and holds the host's half of the safety."""

import atexit
import gc
import logging
import math
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.errors import InvalidValueError, RigError
from softtwin.hw import approval
from softtwin.hw.board.driver import chamber_name
from softtwin.hw.board.protocol import LINK_TIMEOUT
from softtwin.hw.config import Setup
from softtwin.hw.drivers import Clock, LinkTimeoutError, PressureDriver, Sample, Sensor
from softtwin.rig import STEP, Reading, RigSpec
from softtwin.units import show_pose

MAX_HOLD = 600.0
RAMP_TIME = 0.5
"""Seconds in which a reset or a normal exit comes down from the maximum pressure."""

_SENSOR_SILENCE, _CAMERA_SILENCE = 0.1, 0.2
_START_TIME = 5.0
"""Seconds that a sensor may take to give its first sample."""


class _Watched(NamedTuple):
    sensor: Sensor
    name: str
    max_age: float


class HardwareRig:
    """One robot behind its drivers, which it owns and closes.

    `reset` leaves it vented, and the first `step` arms it, so all that compiles or loads on first use does so
    with no air in the robot. From then on a pause of 100 ms vents it, unless it is inside `hold`.
    After any error it is vented until the next `reset`.

    Attributes:
        missed_deadlines: the periods of 20 ms that have passed, while armed, with no setpoints.
        tracker: the `MarkerTracker`, on a rig whose pose comes from markers.
    """

    _needs_approval = True

    def __init__(
        self,
        setup: Setup,
        pressure: PressureDriver,
        pose: Sensor | None = None,
        cameras: Sensor | None = None,
        clock: Clock | None = None,
    ) -> None:
        hardware = setup.hardware
        self.setup, self.pressure, self.pose, self.cameras = setup, pressure, pose, cameras
        self.clock = clock or Clock()
        self.spec = RigSpec(
            *(hardware.robot, setup.chambers, setup.pose_size, setup.max_pressure),
            origin="virtual" if getattr(pressure, "origin", None) == "virtual" else "real",
            twin=setup.twin if hardware.twin else None,  # No controller may take the default twin for this robot.
            senses_pose=pose is not None,
            trusts_synthetic=hardware.trust_synthetic,
            notes={"hardware": hardware.to_toml()},
        )
        if self.spec.origin == "real" and self._needs_approval:
            approval.require(setup)
        self.missed_deadlines, self.tracker = 0, getattr(pose, "tracker", None)
        pose_age = _SENSOR_SILENCE + hardware.pose.latency
        if self.tracker:  # Markers come no faster than frames.
            pose_age = max(_SENSOR_SILENCE, 2 / hardware.cameras.rate) + hardware.cameras.latency
        self._watched = (
            _Watched(pressure, "the pressures", _SENSOR_SILENCE),
            _Watched(pose, "the pose", pose_age) if pose else None,
            _Watched(cameras, "the camera frames", _CAMERA_SILENCE + hardware.cameras.latency) if cameras else None,
        )
        self._setpoints = np.zeros(setup.chambers)
        self._ready = self._armed = False
        self._start = self._deadline = self._fed = 0.0
        self._held_until: float | None = None
        self._unreported: BaseException | None = None
        self._lock, self._closed = threading.RLock(), threading.Event()
        if self.clock.real:
            threading.Thread(target=self._keep_watch, name="softtwin-guard", daemon=True).start()
            atexit.register(self.close)

    def reset(self, seed: Any = None, mask: Mask | None = None) -> Reading:
        """Ramp down, vent, clear the faults that have been raised, and wait for the robot to come to rest.

        Raises:
            RigError: for an emergency stop or a fault that has not been raised yet, other than a link timeout.
                The next reset clears it, if its cause is gone.
        """
        with self._safely():
            if not checks.mask(mask, 1).any():
                return self.observe()
            self._ready = False
            with suppress(LinkTimeoutError):
                self._report()
                self._ramp_down()
            self._stop()
            self.pressure.prepare()
            for sensor in (self.cameras, self.pose):  # Marker tracking reads the cameras, so they come first.
                _call_optional(sensor, "prepare")
            self._come_to_rest(seed)
            self._await_sensors()
            self._start, self._ready = self.clock.now(), True
            return self._reading()

    def step(self, setpoints: ArrayLike) -> Reading:
        """Send setpoints of shape (1, chambers) at once, and return the reading at the next multiple of 20 ms."""
        with self._safely():
            self._check_ready()
            wanted = checks.table("setpoints", setpoints, 1, self.spec.chambers)[0]
            if not self._armed:
                self._await_sensors()
                self._reading()
                self._deadline = self.clock.now()
            missed = int((self.clock.now() - self._deadline) / STEP + 1e-6)
            self.missed_deadlines += missed
            self._deadline += (missed + 1) * STEP
            self._feed(wanted)
            self.clock.wait_until(self._deadline)
            return self._reading()

    def observe(self) -> Reading:
        """The newest reading, with all its checks. It neither waits, nor arms, nor feeds the link."""
        with self._safely():
            self._check_ready()
            return self._reading()

    @contextmanager
    def hold(self, seconds: float) -> Iterator[None]:
        """Keep the last setpoints while the block runs, such as a learner's update. After `seconds` the rig vents."""
        if checks.positive("seconds", seconds) > MAX_HOLD:
            raise InvalidValueError(f"a hold may last up to {MAX_HOLD:g} s, got {seconds:g}")
        self._held_until = self.clock.now() + seconds
        try:
            yield
        except BaseException:
            self.vent()
            raise
        finally:
            self._held_until = None
            self._deadline = self.clock.now()
        with self._lock:
            self._report()

    def vent(self) -> None:
        """Let the air out now. The rig then needs a `reset`."""
        with self._lock:
            self._ready = False
            with suppress(Exception):  # A driver that fails here must not hide the first cause.
                self._stop()

    def close(self) -> None:
        """Ramp down, or vent at once if an exception is on its way. Then release the drivers."""
        with self._lock, ExitStack() as stack:
            if self._closed.is_set():
                return
            for watched in filter(None, reversed(self._watched)):
                stack.callback(watched.sensor.close)
            stack.callback(self._release)
            crashed = hasattr(sys, "last_value") and not threading.main_thread().is_alive()
            if sys.exception() is None and not crashed:
                try:
                    self._ramp_down()
                except RigError as error:
                    self._unreported = error
            if self._unreported and not isinstance(self._unreported, LinkTimeoutError):
                _call_optional(self.pressure, "withdraw_error")
                logging.getLogger("softtwin").warning("The rig vented before it could ramp down: %s", self._unreported)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def watch(self) -> None:
        """Between steps: feed a hold, or vent for a controller that has hung. In real time a thread calls this."""
        with self._lock:
            try:
                now, until = self.clock.now(), self._held_until
                if self._armed and until is not None:
                    if now >= until:
                        raise RigError("the hold reached its time limit, so the rig vented")
                    self._feed(self._setpoints)
                    self._reading()
                self._check_fed()
            except Exception as error:
                self._unreported = error
                self.vent()

    def _keep_watch(self) -> None:
        while not self._closed.wait(STEP):
            if self._held_until is None and not self._starved():
                continue
            if self._lock.acquire(timeout=STEP):
                self.watch()
                self._lock.release()
            elif self._starved():  # A driver is stuck inside `step`, which raises if it ever returns.
                with suppress(Exception):
                    self.pressure.vent()

    def _release(self) -> None:
        self.vent()
        self._closed.set()
        if self.clock.real:
            atexit.unregister(self.close)
            gc.unfreeze()

    @contextmanager
    def _safely(self) -> Iterator[None]:
        with self._lock:
            if self._closed.is_set():
                raise RigError("the rig is closed")
            try:
                yield
            except BaseException:
                self.vent()
                raise

    def _report(self) -> None:
        error, self._unreported = self._unreported, None
        if error:
            raise error

    def _check_ready(self) -> None:
        self._report()
        if not self._ready:
            raise RigError("call reset before step")

    def _starved(self) -> bool:
        return self._armed and self.clock.now() - self._fed > LINK_TIMEOUT

    def _check_fed(self) -> None:
        if self._starved():
            raise LinkTimeoutError(
                "the link was silent for over 100 ms, so the rig vented: the controller hung, or the host was "
                "frozen. Put a planned pause inside `with softtwin.rig.hold(rig, seconds):`"
            )

    def _feed(self, wanted: Array) -> None:
        self._check_fed()
        most = self.setup.twin.pneumatics.loop.slew_rate * STEP
        bounded = wanted.clip(0.0, self.spec.max_pressure)
        self._setpoints = bounded.clip(self._setpoints - most, self._setpoints + most)
        self._armed, self._fed = True, self.clock.now()
        self.pressure.send(self._setpoints.copy())

    def _stop(self) -> None:
        self._armed, self._setpoints = False, np.zeros(self.spec.chambers)
        self.pressure.vent()

    def _ramp_down(self) -> None:
        while self._armed and self._setpoints.any():
            self._feed(self._setpoints - self.spec.max_pressure * STEP / RAMP_TIME)
            self.clock.wait_until(self._fed + STEP)
            self._pressures()

    def _come_to_rest(self, seed: Any) -> None:
        rested = self.clock.now() + self.setup.hardware.settle_time
        # A full collection in a large program outlasts the link's timeout. Frozen objects are left out of it.
        gc.unfreeze()
        gc.collect()
        gc.freeze()
        self.clock.wait_until(rested)

    def _await_sensors(self) -> None:
        for _ in range(round(_START_TIME / STEP)):  # Not by the clock: a driver's first read may compile for long.
            samples = [(each, each.sensor.read()) for each in self._watched if each]
            if all(self._age(sample) < each.max_age - 2 * STEP for each, sample in samples):
                return
            self.clock.wait_until(self.clock.now() + STEP)

    def _age(self, sample: Sample | None) -> float:
        return math.inf if sample is None else self.clock.now() - sample.time

    def _fresh(self, watched: _Watched) -> Sample:
        sample = watched.sensor.read()
        if sample is None or not self._age(sample) <= watched.max_age:
            state = "never came" if sample is None else f"stopped {1e3 * self._age(sample):.0f} ms ago"
            trouble = getattr(watched.sensor, "trouble", "") or "the sensor is frozen or unplugged"
            if self._armed and (pause := self.clock.now() - self._fed) > 3 * STEP:  # Its readers stood still too.
                trouble = f"the host was frozen or overloaded for {1e3 * pause:.0f} ms"
            raise RigError(f"{watched.name} {state}, so the rig vented: {trouble}")
        if self._age(sample) < -STEP:  # It would never grow stale.
            raise RigError(f"the driver stamps {watched.name} in the future: it must use time.perf_counter()")
        return sample

    def _pressures(self) -> Sample:
        sample = self._fresh(self._watched[0])
        values = _numbers("pressures", sample.value, self.spec.chambers)
        if values.max() > self.setup.pressure_limit:
            raise RigError(f"over-pressure in chamber {chamber_name(int(values.argmax()))}, so the rig vented")
        return sample._replace(value=values)

    def _reading(self) -> Reading:
        air, (_, pose_sensor, cameras) = self._pressures(), self._watched
        frames = cameras and self._fresh(cameras)
        pose = self._fresh(pose_sensor) if pose_sensor else Sample(-math.inf, np.zeros(self.spec.pose_size))
        values = _numbers("pose", pose.value, self.spec.pose_size)
        if abs(values).max() > self.setup.pose_limit:
            seen, limit = (show_pose(each, self.setup.robot.unit) for each in (values, self.setup.pose_limit))
            raise RigError(f"the pose {seen} is out of range, beyond {limit}, so the rig vented")
        now = self.clock.now()
        pose_age = np.array([now - pose.time])
        return Reading(
            time=np.array([now - self._start]),
            setpoints=np.array([self._setpoints if air.detail is None else air.detail]),
            pressures=air.value,
            pressures_age=np.array([now - air.time]),
            pose=values,
            pose_age=pose_age,
            true_pose=values.copy() if self.pose and getattr(self.pose, "independent", True) else None,
            bodies=None if pose.detail is None else np.array([pose.detail]),
            bodies_age=None if pose.detail is None else pose_age,
            images=frames.value[None] if frames else None,
            images_age=np.array([now - frames.time]) if frames else None,
        )


def _call_optional(driver: object, method: str) -> None:
    """Call a method that a driver need not have."""
    if hasattr(driver, method):
        getattr(driver, method)()


def _numbers(name: str, value: Array, count: int) -> Array:
    try:
        return checks.table(name, [value], 1, count)
    except InvalidValueError as error:
        raise RigError(f"the rig vented, because the measured {error}") from None
