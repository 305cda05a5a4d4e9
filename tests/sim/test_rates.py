"""The control rate changes when a rig is read, and not how the robot moves."""

import pickle

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.virtual.plant import plant_of
from softtwin.sim import ArmTwin, BendTwin, Randomization, TrunkTwin
from softtwin.sim.cameras.filming import FilmedRig, Timing
from softtwin.sim.ensemble import Ensemble
from softtwin.sim.stepper import clock_for, spans
from tests.sim.test_coupling import CASES

QUIET = {"noise": 0, "resolution": 0}
TWINS = {
    "arm": ArmTwin(),
    "bend": BendTwin(),
    "trunk": TrunkTwin(),
    "strong arm": CASES["strong arm, regulators"],
    "strong beam": CASES["strong beam"],
}
twins = pytest.mark.parametrize("name", TWINS)


def quiet(twin, **pose_sensor):
    return twin.replace(pneumatics={"sensor": QUIET}, pose_sensor=QUIET | pose_sensor)


def play(rig, changes=4):
    """The readings under setpoints that change twice a second."""
    levels = np.random.default_rng(0).uniform(0, 0.5 * rig.spec.max_pressure, (changes, 1, rig.spec.chambers))
    levels = np.repeat(np.repeat(levels, rig.spec.size, axis=1), round(rig.spec.control_rate / 2), axis=0)
    return [rig.reset(0), *map(rig.step, levels)]


def series(readings, name):
    return np.array([getattr(reading, name)[0] for reading in readings])


def difference(rig, reference):
    """The largest difference in pose from a run at 200 Hz, over the travel."""
    readings = play(rig)
    exact = CubicSpline(series(reference, "time"), series(reference, "true_pose"))(series(readings, "time"))
    return abs(series(readings, "true_pose") - exact).max() / np.ptp(exact, axis=0).max()


def test_every_rate_is_divided_without_a_remainder():
    for rate in np.r_[10:201, np.random.default_rng(0).uniform(10, 200, 100)]:
        for longest, equal in (2, False), (5, False), (4, True):
            clock = clock_for(rate, longest, 1e-3, equal)
            assert clock.ticks * clock.tick == pytest.approx(1 / rate, rel=1e-12) and 0.6e-3 < clock.tick <= 1.000001e-3
            edges = np.array(spans(clock))
            assert edges[0, 0] == 0 and edges[-1, 1] == clock.ticks and (edges[1:, 0] == edges[:-1, 1]).all()
            assert np.diff(edges).min() > 0 and np.diff(edges).max() <= 25
    assert all(clock_for(1000 / ticks, 4, np.inf).tick == 1e-3 for ticks in range(5, 101))


@twins
def test_the_motion_is_the_same_at_every_rate(name):
    twin = quiet(TWINS[name])
    reference = play(twin.rig(control_rate=200))
    assert max(difference(twin.rig(control_rate=rate), reference) for rate in (10, 30, 50, 60, 144, 198)) < 0.002


@pytest.mark.parametrize("rate", [10, 30, 144, 200])
@pytest.mark.parametrize("delay", [0.0, 0.007, 0.1, 0.2])
def test_time_and_delay_are_right_at_every_rate(rate, delay):
    twin = quiet(ArmTwin(), delay=delay)
    fine, readings = play(twin.rig(control_rate=200)), play(twin.rig(control_rate=rate))
    time = series(readings, "time")
    np.testing.assert_allclose(time, np.arange(2 * rate + 1) / rate, atol=1e-12)
    expected = CubicSpline(series(fine, "time"), series(fine, "true_pose"))(np.maximum(time - delay, 0))
    np.testing.assert_allclose(series(readings, "pose"), expected, atol=1e-3)


class PoseCameras:
    """Cameras whose picture is the pose itself."""

    def reset(self, seeds, mask):
        pass

    def scene(self, rig):
        return rig.true_state().pose

    def render(self, scenes, robots, frames):
        return scenes


@pytest.mark.parametrize("rate", [10, 24, 50, 144])
def test_a_frame_shows_the_moment_of_its_exposure(rate):
    twin = quiet(ArmTwin())
    rig = FilmedRig(twin.rig(), PoseCameras(), Timing(rate=27, latency=0.035))
    rig.set_control_rate(rate)
    fine, readings = play(twin.rig(control_rate=200)), play(rig)
    time, exposed = series(readings, "time"), series(readings, "time") - series(readings, "images_age")
    np.testing.assert_allclose(exposed, np.floor(np.maximum(time - 0.035, 0) * 27 + 1e-9) / 27, atol=1e-9)
    expected = CubicSpline(series(fine, "time"), series(fine, "true_pose"))(exposed)
    assert abs(series(readings, "images") - expected).max() < 0.015 * np.ptp(expected)


@pytest.mark.parametrize("rate", [9.9, 201, np.nan, "50", None])
def test_a_rate_out_of_range_is_refused(rate):
    with pytest.raises(InvalidValueError, match="control_rate must be a number from 10 to 200"):
        ArmTwin().rig(control_rate=rate)


def test_a_new_rate_needs_a_reset():
    rig = ArmTwin().filmed()
    rig.reset(0)
    rig.set_control_rate(20)
    assert rig.spec.dt == 0.05
    with pytest.raises(RigError, match="reset"):
        rig.step(np.zeros((1, 3)))


@pytest.mark.parametrize("name", ["bend", "strong beam"])
@pytest.mark.parametrize("ticks", [5, 7, 33, 100])
def test_a_plant_runs_whole_milliseconds_as_the_twin_does(name, ticks):
    twin = TWINS[name].replace(pneumatics={"loop": {"slew_rate": 1e15}})
    plant, rig, calls = plant_of(twin, None), twin.rig(control_rate=1000 / ticks), []
    plant.set_control_rate(1000 / ticks)
    plant.before_tick = lambda: calls.append(plant.air("setpoint").fill(3e4))
    plant.reset(0), rig.reset(0)
    for _ in range(6):
        np.testing.assert_array_equal(plant.step(None).pose, rig.step([[3e4]]).pose)
    assert len(calls) == 6 * ticks and (plant.air("tick") == 1e-3).all()
    with pytest.raises(InvalidValueError, match="whole milliseconds"):
        plant.set_control_rate(60)


def advanced(ensemble, seconds):
    setpoints = np.tile(np.resize([4e4, 1e4, 0], ensemble.rig.chambers), (8, 1))
    return [ensemble.rig.step(setpoints).true_pose for _ in range(round(seconds / ensemble.rig.spec.dt))][-1]


@twins
@pytest.mark.parametrize("rates", [(100, 50), (120, 60), (150, 10)])
def test_an_ensembles_row_continues_at_another_rate(name, rates):
    source, target = (Ensemble(TWINS[name], 8, None, rate) for rate in rates)
    np.testing.assert_array_equal(source.read(), target.read())
    start = advanced(source, 0.1)
    target.write(source.read())
    end = advanced(source, 0.1)
    assert abs(advanced(target, 0.1) - end).max() < 0.01 * abs(end - start).max()


@twins
def test_the_state_columns_determine_the_motion(name):
    twin = TWINS[name].replace(pneumatics={"chamber": {"tube_lag": 0.005}})
    source, target = Ensemble(twin, 8), Ensemble(twin, 8)
    advanced(source, 0.1)
    rows, state = target.read(), source.state_columns()
    rows[:, state] = source.read()[:, state]
    target.write(rows)
    np.testing.assert_allclose(advanced(target, 0.1), advanced(source, 0.1), atol=1e-4)
    assert not set(state) & set(source.columns("stiffness", "payload", "volume", "setpoint", "mean"))


def assert_restores(make, setpoints):
    """A snapshot gives the same readings twice on its own rig, and on another that is in use or new."""

    def rest_of(rig):
        readings = [rig.step(setpoints[::-1]) for _ in range(10)] + [rig.reset(7, np.arange(len(setpoints)) == 0)]
        return np.concatenate([np.ravel(each) for reading in readings for each in reading if each is not None])

    rig, used, new = make(), make(), make()
    rig.reset(0), used.reset(99)
    rig.set_load(payload=0.01)
    for _ in range(15):
        rig.step(setpoints)
    state, expected = rig.get_state(), rest_of(rig)
    for each, saved in (rig, state), (rig, state), (used, state), (new, pickle.loads(pickle.dumps(state))):
        each.set_state(saved)
        np.testing.assert_array_equal(rest_of(each), expected)


@pytest.mark.parametrize(("name", "kind"), [("arm", "filmed"), ("bend", "filmed"), ("trunk", "rig")])
def test_a_snapshot_is_exact(name, kind):
    setpoints = np.linspace(0, 5e4, 2 * TWINS[name].rig().chambers).reshape(2, -1)
    assert_restores(lambda: getattr(TWINS[name], kind)(2, Randomization(), 60), setpoints)


def test_a_snapshot_of_another_rig_is_refused():
    state = ArmTwin().rig().get_state()
    heavy = ArmTwin().replace(arm={"mass": 0.3})
    for rig in ArmTwin().rig(2), ArmTwin().rig(control_rate=20), heavy.rig(), BendTwin().rig(), ArmTwin().filmed():
        with pytest.raises(InvalidValueError, match="state"):
            rig.set_state(state)
