import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from softtwin.errors import RigError, SolverError
from softtwin.physics import Beam
from softtwin.rig import SimulatedRig
from softtwin.sim import ArmTwin, BendTwin, Randomization, twin_of
from softtwin.units import ATMOSPHERE

twins = pytest.mark.parametrize("twin", [ArmTwin(), BendTwin()], ids=["arm", "bend"])


def drive(rig, steps, amplitude=25e3):
    phases = np.arange(steps)[:, None] * 0.1 + 2 * np.arange(rig.chambers)
    return [rig.step(np.tile(row, (rig.spec.size, 1))) for row in amplitude * (1 - np.cos(phases))]


@twins
@pytest.mark.parametrize(("stiff", "lead"), [(False, 0.5), (True, 0.0)])
def test_the_coupled_motion_equals_the_mechanics_under_the_same_pressures(twin, stiff, lead):
    """A vast chamber, and a regulator that fills it in one tick, make the pressure follow the slew limit.

    Whole ticks reach each new target at their end. Short steps resolve the regulator, which lags by one tick.
    """
    band = 1.2 * ATMOSPHERE * 1e-3 * 1e-3 * (1e6 + ATMOSPHERE)
    valve = {"kind": "regulator", "conductance": 1e-3, "band": band, "bandwidth": 1e6, "dead_band": 0}
    air = {"valve": valve, "supply_pressure": 1e6, "chamber": {"volume": 1.0}}
    mechanics = twin.arm if twin.robot == "arm" else twin.beam.replace(gravity=0)
    rig = twin_of(mechanics).replace(pneumatics=air).rig()
    rig._stiff = stiff
    rig.set_control_rate(50)
    rig.set_load(payload=0.02)
    rig.reset(0)
    setpoints = 30e3 * np.eye(rig.chambers)[:1]
    poses = np.array([rig.step(setpoints).true_pose[0] for _ in range(50)])
    held = np.minimum(600 * (np.arange(1000)[:, None] + lead), setpoints)
    if twin.robot == "arm":
        expected = mechanics.simulate(held, 1e-3, 0.02)
    else:
        expected = mechanics.simulate(held, 1e-3, 0.02).angle(mechanics.length)
    assert np.degrees(abs(poses - expected[19::20]).max()) < 0.05


@twins
def test_a_reset_is_at_rest_under_the_load(twin):
    rig = twin.rig()
    rig.set_load(payload=0.025, tip_force=0.05 * np.ones(rig.force_size))
    start = rig.reset(0).true_pose
    assert isinstance(rig, SimulatedRig) and abs(start).min() > 5e-3
    np.testing.assert_allclose(drive(rig, 50, 0)[-1].true_pose, start, atol=1e-3)


@twins
@pytest.mark.parametrize("delay", [0.0, 0.004, 0.02, 0.05, 0.2])
def test_the_pose_is_as_old_as_it_says(twin, delay):
    rig = twin.replace(pose_sensor={"noise": 0, "resolution": 0, "delay": delay}).rig()
    readings = [rig.reset(0), *drive(rig, 80, 10e3)]
    time, true, measured = (np.array([getattr(r, name)[0] for r in readings]) for name in ("time", "true_pose", "pose"))
    assert readings[-1].pose_age == delay and np.ptp(true) > 0.3
    np.testing.assert_allclose(measured[20:], CubicSpline(time, true)(time[20:] - delay), atol=2e-4)


def test_sensors_have_their_noise_and_resolution():
    rig = ArmTwin().replace(pose_sensor={"noise": 0.01, "resolution": 0.001}).rig(4000)
    rig.reset(0)
    reading = drive(rig, 1, 0)[0]
    assert (reading.pose.std(), reading.pressures.std()) == pytest.approx((0.01, np.hypot(50, 61 / 12**0.5)), rel=0.04)
    for values, resolution in ((reading.pose, 0.001), (reading.pressures, 61)):
        np.testing.assert_allclose(values / resolution, np.rint(values / resolution), atol=1e-9)
    assert abs(np.corrcoef(np.c_[reading.pose, reading.pressures].T) - np.eye(5)).max() < 0.06


@twins
def test_randomisation_is_off_unless_asked_for_and_then_spans_a_fifth(twin):
    plain, varied = twin.rig(2000), twin.rig(2000, Randomization())
    plain.reset(0)
    varied.reset(0)
    for name in ("stiffness", "gain"):
        assert np.ptp(plain.plant(name)) == 0
        factors = varied.plant(name) / plain.plant(name)
        assert 0.75 < factors.min() < 0.801 and 1.199 < factors.max() < 1.27
    assert np.ptp(varied.plant("delay")) == pytest.approx(0.02, rel=0.01)


@twins
def test_a_masked_reset_leaves_the_others_alone(twin):
    mask = np.arange(11) % 3 == 1
    interrupted, left, fresh = (twin.rig(11, Randomization()) for _ in range(3))
    for rig in (interrupted, left):
        rig.reset(0)
        drive(rig, 10)
    interrupted.reset(50, mask)
    fresh.reset(50)
    mixed, old, new = (drive(rig, 10)[-1] for rig in (interrupted, left, fresh))
    for name in ("time", "pose", "pressures"):
        np.testing.assert_array_equal(getattr(mixed, name)[mask], getattr(new, name)[mask])
        np.testing.assert_array_equal(getattr(mixed, name)[~mask], getattr(old, name)[~mask])


def test_misuse_is_named_and_changes_nothing():
    rig = ArmTwin().rig(2)
    with pytest.raises(RigError, match="reset"):
        rig.step(np.zeros((2, 3)))
    rig.reset(0)
    with pytest.raises(ValueError, match=r"setpoints must be finite, got NaN at index \[1, 2\]"):
        rig.step([[0, 0, 0], [0, 0, np.nan]])
    with pytest.raises(ValueError, match=r"shape \(2, 3\)"):
        rig.step(np.zeros(3))
    with pytest.raises(ValueError, match="mask"):
        rig.reset(0, [0, 1])
    assert rig.step(np.zeros((2, 3))).time.tolist() == [0.02, 0.02]


@twins
def test_an_absurd_push_is_an_error(twin):
    rig = twin.rig()
    rig.reset(0)
    rig.set_load(tip_force=np.full(rig.force_size, 1e7))
    with pytest.raises(SolverError, match="loads"):
        drive(rig, 50)


def test_an_undamped_twin_is_refused():
    with pytest.raises(ValueError, match="damping_time"):
        twin_of(Beam(damping_time=0)).rig()
