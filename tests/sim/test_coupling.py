"""Air and mechanics stay stable together, whatever the ratio of the gas's stiffness to the body's."""

import numpy as np
import pytest

from softtwin.hw.virtual.plant import plant_of
from softtwin.physics import Arm, Beam, Segment, Trunk
from softtwin.sim import ArmTwin, BendTwin, Randomization, TrunkTwin
from softtwin.sim.replay.air import run_air
from tests.air_references import ArmBody, BeamBody, LightTrunkBody, transient

QUIET = {"noise": 0, "resolution": 0}
FLOW_VALVE = ArmTwin().pneumatics.valve
REGULATOR = BendTwin().pneumatics.valve.replace(conductance=5e-9)


def with_air(twin, volume, valve=None):
    air = twin.pneumatics.replace(chamber={"volume": volume, "leak": 0}, sensor=QUIET)
    return twin.model_copy(update={"pneumatics": air.model_copy(update={"valve": valve or air.valve})})


def bend(strength=100.0, volume=25e-6, valve=None, **beam):
    beam = Beam(bending_stiffness=5e-3 * strength, moment_per_pressure=1.047e-6 * strength, **beam)
    return with_air(BendTwin(beam=beam), volume, valve)


def arm(strength=1.0, volume=3e-4, valve=None, **link):
    link = Arm(stiffness=6 * strength, torque_per_pressure=(6e-5 * strength,) * 3, gravity=(0, 0, 0), **link)
    return with_air(ArmTwin(arm=link), volume, valve)


def trunk(strength=1.0, volume=40e-6, valve=None, damping_time=0.01, **segment):
    names = "bending_stiffness torsional_stiffness axial_stiffness moment_per_pressure force_per_pressure"
    part = Segment(**{name: strength * getattr(Segment(), name) for name in names.split()}, **segment)
    return with_air(
        TrunkTwin(trunk=Trunk(segments=(part,), gravity=(0, 0, 0), damping_time=damping_time)), volume, valve
    )


def run(rig, setpoints):
    rig.reset(0)
    states = []
    for setpoint in setpoints:
        rig.step(np.tile(setpoint, (rig.spec.size, 1)))
        states.append(rig.true_state())
    return np.array([state.pose[0] for state in states]), np.array([state.pressures[0] for state in states])


def statics(twin, pressures):
    if twin.robot == "bend":
        return np.atleast_1d(twin.beam.base_angle + twin.beam.equilibrium(pressures[0]).modes[0])
    if twin.robot == "arm":
        return twin.arm.equilibrium(pressures)
    return twin.trunk.equilibrium(pressures).transform(twin.trunk.length)[:3, 3]


def steps(chambers):
    """Up, and then partly down."""
    return np.repeat([[50e3, 20e3, 5e3], [15e3, 30e3, 10e3]], 8, axis=0)[:, :chambers]


def test_a_strong_actuator_on_a_small_chamber_settles_where_statics_says():
    twin = BendTwin().replace(beam={"bending_stiffness": 0.5, "moment_per_pressure": 1.047e-4, "damping_time": 0.01})
    poses, pressures = run(twin.rig(), [[50e3]] * 400)
    assert np.degrees(poses[-1, 0]) == pytest.approx(92, abs=0.5)
    assert pressures.max() < 51e3


CASES = {
    "strong beam": bend(),
    "strong beam, tiny chamber": bend(volume=1e-8, valve=REGULATOR),
    "strong beam, little damping": bend(valve=REGULATOR, damping_time=5e-4),
    "strong beam, flow valve": bend(valve=FLOW_VALVE),
    "quick regulator": bend(1, 3e-7, gravity=0),
    "strong arm": arm(100),
    "strong arm, regulators": arm(30, 1e-4, REGULATOR),
    "undamped arm": arm(100, damping=0),
    "arm, tiny bellows": arm(1, 1e-6, REGULATOR),
    "strong trunk": trunk(30, valve=REGULATOR, mass=0.01),
    "strong trunk, flow valves": trunk(30, 2e-4, FLOW_VALVE, mass=0.01),
}


def errors(twin, rig):
    """The largest errors of the pose over its travel, and of the pressures over the largest setpoint."""
    body = {"bend": BeamBody, "arm": ArmBody, "trunk": LightTrunkBody}[twin.robot]
    body = body(getattr(twin, "beam" if twin.robot == "bend" else twin.robot))
    setpoints = steps(body.chambers)
    (poses, pressures), (true_poses, true_pressures) = run(rig, setpoints), transient(body, twin.pneumatics, setpoints)
    travel = abs(true_poses - body.pose(np.zeros(body.size))).max()
    return abs(poses - true_poses).max() / travel, abs(pressures - true_pressures).max() / setpoints.max()


@pytest.mark.parametrize("name", CASES)
def test_the_transient_agrees_with_a_stiff_solver(name):
    assert max(errors(CASES[name], CASES[name].rig())) < 0.02


@pytest.mark.parametrize("name", ["strong arm", "strong arm, regulators"])
def test_the_transient_in_pybullet_agrees_with_a_stiff_solver(name):
    pytest.importorskip("pybullet")
    from softtwin.sim.bullet import BulletRig

    rig = BulletRig(CASES[name])
    assert max(errors(CASES[name], rig)) < 0.02
    rig.close()


def drawn(seed):
    """A robot whose volume, stiffness, gain, damping and size each span decades, on regulators that can fill it."""
    random = np.random.default_rng(seed)
    strength, volume, size, gain, damping = 10 ** random.uniform([-1, -8, -0.7, -1, -2.7], [3, -3, 0.3, 0, -1.3])
    valve = REGULATOR.replace(conductance=max(2e-5 * volume, 1e-10 * strength) * 10 ** random.uniform(0, 1))
    if seed % 3 == 0:
        twin = bend(strength, volume, valve, length=0.15 * size, mass=0.026 * size**2, gravity=0)
        frequency = 3.5 * np.sqrt(twin.beam.bending_stiffness / twin.beam.mass / twin.beam.length**3)
        twin = twin.replace(beam={"damping_time": max(damping, 0.8 / frequency)})
        return twin.replace(beam={"moment_per_pressure": gain * twin.beam.moment_per_pressure / size})
    valve = valve.replace(conductance=10 * valve.conductance)
    if seed % 3 == 1:
        inertia = 0.2 * size**2 * (0.577 * 0.35 * size) ** 2
        link = {
            "length": 0.35 * size,
            "mass": 0.2 * size**2,
            "damping": (0.4 + 20 * damping) * np.sqrt(6 * strength * inertia),
        }
        return arm(strength, volume, valve, **link).replace(arm={"torque_per_pressure": (6e-5 * strength * gain,) * 3})
    return trunk(strength, volume, valve, damping, length=0.07 * size, mass=0.02 * size**2)


def settles(seed, count):
    twin = drawn(seed)
    rig = twin.rig()
    setpoint = steps(rig.chambers)[0]
    poses, pressures = run(rig, [setpoint] * count)
    expected = statics(twin, setpoint)
    travel = abs(expected - statics(twin, 0 * setpoint)).max()
    assert abs(poses[-5:] - expected).max() < 0.01 * travel
    assert abs(pressures[-5:] - setpoint).max() < 500
    assert pressures.max() < twin.pneumatics.supply_pressure


@pytest.mark.parametrize("seed", range(12))
def test_random_robots_settle_where_statics_says(seed):
    settles(seed, 250)


@pytest.mark.parametrize("name", ["strong beam", "strong arm, regulators", "strong trunk"])
def test_a_stiff_robot_does_not_depend_on_its_batch(name):
    twin = CASES[name]
    alone, among = (run(twin.rig(size, Randomization()), steps(twin.rig().chambers)[:4]) for size in (1, 3))
    np.testing.assert_allclose(alone[0], among[0], rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ["strong beam, little damping", "strong arm, regulators"])
def test_a_tube_does_not_make_stiff_air_flutter(name):
    twin = CASES[name].replace(pneumatics={"chamber": {"tube_lag": 0.01}})
    setpoint = steps(twin.rig().chambers)[0]
    poses = run(twin.rig(), [setpoint] * 600)[0]
    assert abs(poses[-20:] - statics(twin, setpoint)).max() < 2e-3


def test_the_virtual_rigs_plant_holds_a_strong_actuator():
    twin = CASES["strong beam"]
    plant = plant_of(twin, None)
    plant.before_tick = lambda: plant.air("setpoint").fill(50e3)
    poses, pressures = run(plant, [[0.0]] * 400)
    assert poses[-1] == pytest.approx(statics(twin, [50e3]), rel=0.005)
    assert pressures.max() < 51e3


def test_the_default_robots_keep_their_whole_ticks():
    assert not any(twin.rig(1, Randomization())._stiff for twin in (BendTwin(), ArmTwin(), TrunkTwin()))


def test_a_chamber_that_starts_folded_starts_vented():
    twin = bend(1, 1e-7).replace(pneumatics={"valve": {"conductance": 1e-13}})
    assert abs(run(twin.rig(), [[0.0]] * 3)[1]).max() < 100


def test_the_default_gains_hold_a_slow_flow_valve():
    twin = ArmTwin().replace(pneumatics={"valve": {"bandwidth": 2.0}})
    assert abs(run(twin.rig(), [[40e3] * 3] * 750)[1][-100:] - 40e3).max() < 1e3


def test_a_replay_of_the_air_holds_a_quick_regulator():
    twin = bend(1, 3e-8)
    setpoints, swept = np.full((300, 1), 50e3), np.zeros((301, 1))
    pressures = run_air([twin], np.zeros(1), setpoints, swept, np.arange(301), sensed=False)
    np.testing.assert_allclose(pressures[200:], 50e3, atol=20)
