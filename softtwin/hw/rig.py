"""The `Rig` over hardware drivers. It paces them at the control rate, and vents on any error or hung controller.

Safety does not depend on the control rate. A period longer than `POLL_INTERVAL` is cut into equal slots, and `step`
sends setpoints at the start of each slot and checks the sensors at its end.
"""

import atexit
import dataclasses
import gc
import logging
import math
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.errors import InvalidValueError, RigError
from softtwin.hw import approval
from softtwin.hw.board.protocol import LINK_TIMEOUT
from softtwin.hw.config import Setup
from softtwin.hw.drivers import POLL_INTERVAL, Clock, LinkTimeoutError, PressureDriver, Sensor
from softtwin.hw.monitor import SensorMonitor
from softtwin.rig import CONTROL_RATE, Reading, RigSpec, checked_control_rate

MAX_HOLD = 600.0
RAMP_TIME = 0.5
"""The seconds in which a reset or a normal exit ramps down from the maximum pressure."""

_ROUNDING = 1e-6
"""The share of a period or a slot by which a time may fall short of its end, and still count as the end."""


class HardwareRig:
    """One robot behind its drivers, which it owns and closes.

    `reset` leaves it vented, and the first `step` arms it, so all that compiles or loads on first use does so
    with no air in the robot. From then on a pause of 100 ms vents it, at any control rate, unless it is inside `hold`.
    After any error it is vented until the next `reset`.

    Attributes:
        missed_deadlines: the control periods that have passed, while armed, with no `step`.
        tracker: the `Tracker`, on a rig whose pose comes from markers or an outline.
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
            notes={"hardware": hardware.to_toml(), "air": setup.twin.pneumatics.to_toml()},
            tracks_markers=hasattr(pose, "tracker"),
        )
        if self.spec.origin == "real" and self._needs_approval:
            approval.require(setup)
        self.missed_deadlines, self.tracker = 0, getattr(pose, "tracker", None)
        self._monitor = SensorMonitor(setup, pressure, pose, cameras, self.clock, self._idle_time)
        self._fastest_checked = CONTROL_RATE
        self._setpoints = np.zeros(setup.chambers)
        self._ready = self._armed = False
        self._start = self._deadline = self._sent_at = self._checked_at = 0.0
        self._held_until: float | None = None
        self._pending_error: BaseException | None = None
        self._lock, self._closed = threading.RLock(), threading.Event()
        if self.clock.real:
            threading.Thread(target=self._run_watchdog, name="softtwin-watchdog", daemon=True).start()
            atexit.register(self.close)

    def __getstate__(self) -> NoReturn:
        raise RigError(
            "a hardware or virtual rig cannot be copied or pickled, because it owns its board and its sensors: "
            "use a twin, or pass the rig's name or file and open it where it is needed"
        )

    def set_control_rate(self, control_rate: float) -> None:
        """Change the steps a second, to any rate from 10 to 200 Hz. The rig ramps down, vents and needs a `reset`."""
        with self._safely():
            control_rate = checked_control_rate(control_rate)
            self._disarm()
            self.spec = dataclasses.replace(self.spec, control_rate=control_rate)

    def reset(self, seed: Any = None, mask: Mask | None = None) -> Reading:
        """Ramp down, vent, clear the faults that have been raised, and wait for the robot to come to rest.

        Raises:
            RigError: for an emergency stop or a fault that has not been raised yet, other than a link timeout.
                The next reset clears it, if its cause is gone.
            ControlRateError: if the control rate is above 50 Hz, and the sensors are too slow for it.
        """
        with self._safely():
            if not checks.mask(mask, 1).any():
                return self.observe()
            self._disarm()
            self.pressure.prepare()
            for sensor in (self.cameras, self.pose):  # Marker tracking reads the cameras, so they come first.
                _call_optional(sensor, "prepare")
            if self.spec.control_rate > self._fastest_checked:
                self._monitor.check_rate(self.spec.control_rate)
                self._fastest_checked = self.spec.control_rate
            self._come_to_rest(seed)
            self._monitor.wait_for_samples()
            self._start, self._ready = self.clock.now(), True
            return self._reading()

    def step(self, setpoints: ArrayLike) -> Reading:
        """Send setpoints of shape (1, chambers) at once, and return the reading at the end of the current period."""
        with self._safely():
            self._check_ready()
            wanted = checks.table("setpoints", setpoints, 1, self.spec.chambers)[0]
            if not self._armed:
                self._monitor.wait_for_samples()
                self._reading()
                self._deadline = self.clock.now()
            missed = int((self.clock.now() - self._deadline) / self.spec.dt + _ROUNDING)
            self.missed_deadlines += missed
            self._deadline += (missed + 1) * self.spec.dt
            return self._finish_period(wanted)

    def observe(self) -> Reading:
        """Return the newest reading, with all its checks. This does not wait, arm, or reset the link timeout."""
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
            # A slow controller may think for most of the link timeout just before the block, and just after it.
            if self._slots > 1:
                self.watch()
            yield
            if self._slots > 1:
                self.watch()
        except BaseException:
            self.vent()
            raise
        finally:
            self._held_until = None
            self._deadline = self.clock.now()
        with self._lock:
            self._raise_pending()

    def vent(self) -> None:
        """Let the air out now. The rig then needs a `reset`."""
        self._ready = False  # A slow step in another thread then ends with its slot, and releases the lock.
        with self._lock:
            self._ready = False
            with suppress(Exception):  # A driver that fails here must not hide the first cause.
                self._stop()

    def close(self) -> None:
        """Ramp down, or vent at once if an exception is being raised. Then release the drivers."""
        with self._lock, ExitStack() as stack:
            if self._closed.is_set():
                return
            for driver in filter(None, (self.cameras, self.pose, self.pressure)):
                stack.callback(driver.close)
            stack.callback(self._release)
            crashed = hasattr(sys, "last_value") and not threading.main_thread().is_alive()
            if sys.exception() is None and not crashed:
                try:
                    self._ramp_down()
                except RigError as error:
                    self._pending_error = error
            if self._pending_error and not isinstance(self._pending_error, LinkTimeoutError):
                _call_optional(self.pressure, "withdraw_error")
                logging.getLogger("softtwin").warning(
                    "The rig vented before it could ramp down: %s", self._pending_error
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def watch(self) -> None:
        """Do one round of the watchdog's work between steps. In real time a thread calls this every 20 ms.

        It resends the setpoints during a hold, and otherwise vents if the controller has hung. During a hold, and at
        rates below 50 Hz, it also checks the sensors. The next call of the rig raises any error that it found.
        """
        with self._lock:
            try:
                self._check_link()
                until = self._held_until
                if self._armed and until is not None:
                    if self.clock.now() >= until:
                        raise RigError("the hold reached its time limit, so the rig vented")
                    self._send(self._setpoints, 0.0)
                if self._armed and (until is not None or self._slots > 1):
                    self._reading()
            except Exception as error:
                self._pending_error = error
                self.vent()

    @property
    def _slots(self) -> int:
        """The number of equal slots, each no longer than `POLL_INTERVAL`, in one control period."""
        return math.ceil(self.spec.dt / POLL_INTERVAL - _ROUNDING)

    def _finish_period(self, wanted: Array) -> Reading:
        """Send setpoints and check the sensors in each slot that is left before the deadline."""
        slots, done = self._slots, 0
        slot, start = self.spec.dt / slots, self._deadline - self.spec.dt
        while done < slots:
            self._check_ready()
            current = min(max(int((self.clock.now() - start) / slot + _ROUNDING), done), slots - 1)
            # The slew of the slots that have passed is made up only where the driver turns that jump into a ramp.
            passed = current - done if getattr(self.pressure, "limits_slew", False) else 0
            self._send(wanted, (passed + 1) * slot)
            done = current + 1
            self.clock.wait_until(self._deadline - (slots - done) * slot)
            reading = self._reading()
        if slots > 1:  # This leaves the controller the whole link timeout, which at 10 Hz is just one period.
            self._send(self._setpoints, 0.0)
        return reading

    def _run_watchdog(self) -> None:
        while True:
            asleep = self.clock.now()
            if self._closed.wait(POLL_INTERVAL):
                return
            # If the controller kept this thread from running, the sensors' threads have not caught up yet either.
            punctual = self.clock.now() - asleep < 2 * POLL_INTERVAL
            if not (self._held_until is not None or self._link_timed_out() or (self._slots > 1 and punctual)):
                continue
            if self._lock.acquire(timeout=POLL_INTERVAL):
                self.watch()
                self._lock.release()
            elif self._link_timed_out():  # A driver is stuck inside `step`, which raises if it ever returns.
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

    def _raise_pending(self) -> None:
        error, self._pending_error = self._pending_error, None
        if error:
            raise error

    def _check_ready(self) -> None:
        self._raise_pending()
        if not self._ready:
            raise RigError("call reset before step")

    def _idle_time(self) -> float:
        return self.clock.now() - max(self._sent_at, self._checked_at) if self._armed else 0.0

    def _link_timed_out(self) -> bool:
        return self._armed and self.clock.now() - self._sent_at > LINK_TIMEOUT

    def _check_link(self) -> None:
        if self._link_timed_out():
            raise LinkTimeoutError(
                "the link was silent for over 100 ms, so the rig vented: the controller hung, or the host was "
                "frozen. Put a planned pause inside `with softtwin.rig.hold(rig, seconds):`"
            )

    def _send(self, wanted: Array, seconds: float) -> None:
        """Send setpoints that have moved toward `wanted` as far as the slew limit allows in `seconds`."""
        self._check_link()
        most = self.setup.twin.pneumatics.loop.slew_rate * seconds
        bounded = wanted.clip(0.0, self.spec.max_pressure)
        self._setpoints = bounded.clip(self._setpoints - most, self._setpoints + most)
        self._sent_at, self._armed = self.clock.now(), True
        self.pressure.send(self._setpoints.copy())

    def _disarm(self) -> None:
        """Ramp down and vent. Raise the watchdog's error, unless that is a link timeout."""
        self._ready = False
        with suppress(LinkTimeoutError):
            self._raise_pending()
            self._ramp_down()
        self._stop()

    def _stop(self) -> None:
        self._armed, self._setpoints = False, np.zeros(self.spec.chambers)
        self.pressure.vent()

    def _ramp_down(self) -> None:
        while self._armed and self._setpoints.any():
            self._send(self._setpoints - self.spec.max_pressure * POLL_INTERVAL / RAMP_TIME, POLL_INTERVAL)
            self.clock.wait_until(self._sent_at + POLL_INTERVAL)
            self._monitor.pressures()

    def _come_to_rest(self, seed: Any) -> None:
        rested = self.clock.now() + self.setup.hardware.settle_time
        # A full garbage collection in a large program outlasts the link timeout. Frozen objects are left out of it.
        gc.unfreeze()
        gc.collect()
        gc.freeze()
        self.clock.wait_until(rested)

    def _reading(self) -> Reading:
        reading = self._monitor.reading(self._start, self._setpoints)
        self._checked_at = self.clock.now()
        return reading


def _call_optional(driver: object, method: str) -> None:
    """Call a method that a driver need not have."""
    if hasattr(driver, method):
        getattr(driver, method)()
