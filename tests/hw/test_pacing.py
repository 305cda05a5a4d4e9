"""`HardwareRig` at other control rates, with a lab's own drivers and a clock that only waiting advances."""

import copy
import pickle
import threading

import numpy as np
import pytest

from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.config import Hardware, Setup
from softtwin.hw.drivers import Clock, Sample
from softtwin.hw.monitor import ControlRateError
from softtwin.hw.rig import HardwareRig
from softtwin.sim import ArmTwin
from tests.hw.slow_time import eventually

RATES = [10, 12.5, 20, 30, 49, 50, 60, 144, 200]
FULL = [[60e3, 0, 0]]
SLEW_RATE = 400e3


class FakeClock(Clock):
    real, time = False, 0.0

    def now(self):
        return self.time

    def wait_until(self, moment):
        self.time = max(self.time, moment)


class Valves:
    origin, error = "virtual", 0.0

    def __init__(self, clock):
        self.clock, self.sent, self.vented = clock, [], True

    def send(self, setpoints):
        self.sent.append((self.clock.now(), setpoints[0]))
        self.vented = False

    def vent(self):
        self.vented = True

    prepare = close = vent

    def read(self):
        return Sample(self.clock.now(), np.zeros(3) + self.error)


class Encoder:
    rate, duration = 1000, 0.0

    def __init__(self, clock):
        self.clock = clock

    def read(self):
        self.clock.wait_until(self.clock.now() + self.duration)
        return Sample(int(self.clock.now() * self.rate) / self.rate, np.zeros(2))

    def close(self):
        pass


def open_at(rate, clock=None):
    clock = clock or FakeClock()
    setup = Setup.of(Hardware().replace(robot="arm", max_pressure=60e3, settle_time=0.0), ArmTwin())
    rig = HardwareRig(setup, Valves(clock), Encoder(clock), None, clock)
    rig.set_control_rate(rate)
    return rig


def started(rate, clock=None):
    rig = open_at(rate, clock)
    rig.reset()
    return rig


@pytest.mark.parametrize("rate", RATES)
def test_time_does_not_drift_and_setpoints_are_sent_at_least_every_20_ms(rate):
    rig = started(rate)
    times = [rig.step(FULL).time[0] for _ in range(500)]
    assert times == pytest.approx(np.arange(1, 501) / rate, abs=1e-9) and rig.missed_deadlines == 0
    assert np.diff([time for time, _ in rig.pressure.sent]).max() < 0.02 + 1e-9


@pytest.mark.parametrize("rate", RATES)
def test_the_slew_limit_is_the_same_in_pascals_a_second(rate):
    rig = started(rate)
    for _ in range(int(0.1 * rate)):
        reading = rig.step(FULL)
        assert reading.setpoints[0, 0] == pytest.approx(SLEW_RATE * reading.time[0])


@pytest.mark.parametrize(("limits_slew", "jumps"), [(False, [8e3, 8e3, 8e3, 0]), (True, [24e3, 8e3, 8e3, 0])])
def test_a_late_step_jumps_further_only_for_a_driver_that_ramps_by_itself(limits_slew, jumps):
    rig = started(10)
    rig.pressure.limits_slew = limits_slew
    rig.step([[0, 0, 0]])
    rig.clock.time += 0.05
    del rig.pressure.sent[:-1]
    assert rig.step(FULL).time[0] == pytest.approx(0.2)
    assert np.diff([value for _, value in rig.pressure.sent]) == pytest.approx(jumps)


def test_a_stall_inside_a_slow_step_is_not_followed_by_a_burst():
    rig = started(10)
    wait, stalls = rig.clock.wait_until, [0.05]
    rig.clock.wait_until = lambda moment: wait(moment + (stalls.pop() if stalls and moment > rig.clock.now() else 0))
    assert rig.step(FULL).setpoints[0, 0] == pytest.approx(3 * 8e3)


@pytest.mark.parametrize(("rate", "pause", "missed"), [(10, 0.099, 0), (20, 0.06, 1), (144, 0.03, 4), (200, 0.06, 12)])
def test_missed_periods_are_counted_at_the_rigs_rate(rate, pause, missed):
    rig = started(rate)
    rig.step(FULL)
    rig.clock.time += pause
    assert rig.step(FULL).time[0] == pytest.approx((2 + missed) / rate) and rig.missed_deadlines == missed


@pytest.mark.parametrize("rate", RATES)
def test_nothing_is_sent_between_steps(rate):
    rig = started(rate)
    rig.step(FULL)
    count = len(rig.pressure.sent)
    for _ in range(4):
        rig.clock.time += 0.02
        rig.watch(), rig.observe()
    assert not rig.pressure.vented
    rig.clock.time += 0.021
    rig.watch()
    assert rig.pressure.vented and len(rig.pressure.sent) == count


@pytest.mark.parametrize("rate", RATES)
def test_over_pressure_is_noticed_within_20_ms(rate):
    rig = started(rate)
    rig.step(FULL)
    start, rig.pressure.error = rig.clock.now(), 1e5
    with pytest.raises(RigError, match="over-pressure"):
        rig.step(FULL)
    assert rig.pressure.vented and rig.clock.now() - start < 0.02 + 1e-9


@pytest.mark.parametrize("rate", [9.9, 201, np.nan, "fast"])
def test_a_rate_out_of_range_is_refused(rate):
    with pytest.raises(InvalidValueError, match=r"control.rate"):
        open_at(rate)


@pytest.mark.parametrize(("sensor_rate", "rate"), [(100, 200), (30, 60), (15, 50)])
def test_a_pose_may_be_held_for_a_few_steps(sensor_rate, rate):
    rig = open_at(rate)
    rig.pose.rate = sensor_rate
    rig.reset()
    assert max(rig.step(FULL).pose_age[0] for _ in range(20)) > 0.9 / rate


def test_a_slow_pose_sensor_is_refused_with_a_rate_that_works():
    rig = open_at(200)
    rig.pose.rate = 30
    for _ in range(2):
        with pytest.raises(ControlRateError, match=r"200 Hz.*the pose about 3[02] times.*to (75|80) Hz"):
            rig.reset()
    assert not rig.pressure.sent
    rig.set_control_rate(80)
    rig.reset()


def test_a_driver_that_is_slow_to_read_is_refused():
    rig = open_at(200)
    rig.pose.duration = 0.007
    with pytest.raises(ControlRateError, match=r"reading its sensors takes 7\.0 ms"):
        rig.reset()


def test_a_vent_from_another_thread_does_not_wait_for_the_end_of_a_slow_step():
    rig = started(10)
    wait, other = rig.clock.wait_until, threading.Thread(target=rig.vent)

    def wait_and_vent(moment):
        if rig.pressure.sent and other.ident is None:
            other.start()
            assert eventually(lambda: not rig._ready)
        wait(moment)

    rig.clock.wait_until = wait_and_vent
    with pytest.raises(RigError, match="reset"):
        rig.step(FULL)
    other.join()
    assert rig.pressure.vented and rig.clock.now() == pytest.approx(0.02)


def test_in_real_time_the_watchdog_checks_the_sensors_while_a_slow_controller_computes(slow_time):
    with started(10, Clock()) as rig:
        rig.step(FULL)
        rig.pressure.error = 1e5
        assert eventually(lambda: rig.pressure.vented)
        with pytest.raises(RigError, match="over-pressure"):
            rig.step(FULL)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_rig_cannot_be_copied(virtual_rig, clone):
    for rig in (open_at(50), virtual_rig()):
        with pytest.raises(RigError, match="cannot be copied or pickled"):
            clone(rig)
