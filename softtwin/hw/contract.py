"""The tests that every `Rig` must pass. They need pytest, move the robot, and use up to 30 % of its maximum pressure.

For example:

    class TestMyRig(RigContract):
        def open(self):
            return open_rig("my-rig.toml", "arm")
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pytest

from softtwin.errors import RigError
from softtwin.hw.drivers import POLL_INTERVAL
from softtwin.hw.monitor import ControlRateError
from softtwin.rig import Reading, Rig

_LEVEL = 0.3
_MIN_MOTION = 3e-3
"""The least change of pose, in rad or m, that counts as motion."""


class RigContract(ABC):
    """The tests of a rig. Subclass this in a test module, under a name that starts with Test."""

    @abstractmethod
    def open(self) -> Rig:
        """Return a new rig of one robot."""

    @pytest.fixture
    def rig(self) -> Iterator[Rig]:
        """Open a rig for one test, and close it afterwards."""
        with closing(self.open()) as rig:
            yield rig

    def test_it_is_a_rig_of_one(self, rig: Rig) -> None:
        assert isinstance(rig, Rig)
        assert rig.spec.size == 1 and rig.spec.max_pressure > 0
        assert rig.spec.origin in ("simulated", "virtual", "real")

    def test_a_reading_has_the_shapes_of_the_spec(self, rig: Rig) -> None:
        spec = rig.spec
        columns = {"setpoints": spec.chambers, "pressures": spec.chambers, "pose": spec.pose_size}
        for reading in (rig.reset(0), _hold(rig, 0.1, 3)):
            for name, count in columns.items():
                values = getattr(reading, name)
                assert values.shape == (1, count) and np.isfinite(values).all(), name
            ages = [reading.pressures_age, *[reading.pose_age] * spec.senses_pose]
            if reading.images is not None:
                assert reading.images.dtype == np.uint8 and reading.images.ndim in (4, 5) and len(reading.images) == 1
                assert reading.images_age is not None
                ages.append(reading.images_age)
            assert all(age.shape == (1,) and 0 <= age[0] < 0.5 for age in ages)

    def test_a_reset_vents_and_restarts_the_clock(self, rig: Rig) -> None:
        rig.reset(0)
        _hold(rig, _LEVEL, _steps(rig, 0.3))
        reading = rig.reset(0)
        assert reading.time[0] < POLL_INTERVAL and not reading.setpoints.any()
        assert abs(reading.pressures).max() < 0.05 * rig.spec.max_pressure

    def test_steps_come_at_the_control_rate(self, rig: Rig) -> None:
        rig.reset(0)
        times = [_hold(rig, 0.0, 1).time[0] for _ in range(20)]
        assert np.median(np.diff(times)) == pytest.approx(rig.spec.dt, rel=0.1)

    @pytest.mark.parametrize("control_rate", [10, 30, 144, 200])
    def test_it_runs_at_another_control_rate(self, rig: Rig, control_rate: float) -> None:
        if not hasattr(rig, "set_control_rate"):
            pytest.skip("this rig has a fixed control rate")
        rig.reset(0)
        _hold(rig, 0.1, 2)
        rig.set_control_rate(control_rate)
        assert rig.spec.control_rate == control_rate
        with pytest.raises(RigError, match="reset"):
            _hold(rig, 0.0, 1)
        try:
            rig.reset(0)
        except ControlRateError as error:
            pytest.skip(str(error))
        level = _LEVEL * rig.spec.max_pressure
        setpoints = level * np.eye(rig.spec.chambers)[:1]
        readings = [rig.step(setpoints) for _ in range(_steps(rig, 1.0))]
        assert np.median(np.diff([each.time[0] for each in readings])) == pytest.approx(1 / control_rate, rel=0.1)
        assert readings[-1].pressures == pytest.approx(setpoints, abs=0.15 * level)

    def test_each_chamber_follows_its_own_setpoint(self, rig: Rig) -> None:
        level = _LEVEL * rig.spec.max_pressure
        for setpoints in level * np.eye(rig.spec.chambers):
            start = rig.reset(0)
            for _ in range(_steps(rig, 0.6)):
                reading = rig.step(setpoints[None])
            assert reading.setpoints[0] == pytest.approx(setpoints, abs=1.0)
            assert reading.pressures[0] == pytest.approx(setpoints, abs=0.15 * level)
            assert abs(reading.pose - start.pose).max() > _MIN_MOTION or not rig.spec.senses_pose

    def test_setpoints_stay_within_the_limits(self, rig: Rig) -> None:
        rig.reset(0)
        assert not _hold(rig, -1.0, 3).setpoints.any()
        assert 0 < _hold(rig, 1e6, _steps(rig, 0.02)).setpoints.max() <= rig.spec.max_pressure

    def test_a_reading_never_changes_afterwards(self, rig: Rig) -> None:
        rig.reset(0)
        kept = [values for values in _hold(rig, 0.1, 2) if values is not None]
        copies = [values.copy() for values in kept]
        _hold(rig, _LEVEL, 5)
        assert all(map(np.array_equal, kept, copies))

    @pytest.mark.parametrize("bad", [np.nan, np.inf])
    def test_a_setpoint_that_is_not_finite_is_refused(self, rig: Rig, bad: float) -> None:
        rig.reset(0)
        with pytest.raises(ValueError, match="finite"):
            _hold(rig, bad, 1)
        rig.reset(0)
        assert np.isfinite(_hold(rig, 0.1, 2).pressures).all()

    def test_setpoints_of_another_shape_are_refused(self, rig: Rig) -> None:
        rig.reset(0)
        with pytest.raises(ValueError, match="shape"):
            rig.step(np.zeros((1, rig.spec.chambers + 1)))

    def test_it_steps_only_between_reset_and_close(self, rig: Rig) -> None:
        with pytest.raises(RigError):
            _hold(rig, 0.0, 1)
        rig.reset(0)
        rig.close()
        rig.close()
        with pytest.raises(RigError):
            _hold(rig, 0.0, 1)


def _steps(rig: Rig, seconds: float) -> int:
    return math.ceil(seconds * rig.spec.control_rate)


def _hold(rig: Rig, share: float, steps: int) -> Reading:
    setpoints = np.full((1, rig.spec.chambers), share * rig.spec.max_pressure)
    return [rig.step(setpoints) for _ in range(steps)][-1]
