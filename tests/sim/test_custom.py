"""A user's own robot, checked against closed forms and SciPy."""

import math
import pickle
from typing import Literal

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

from softtwin.errors import InvalidValueError, SolverError
from softtwin.hw.virtual.plant import plant_of
from softtwin.parameters import Parameters
from softtwin.physics import Chamber, Pneumatics, Regulator
from softtwin.sim import CustomTwin, Randomization
from softtwin.sim.ensemble import Ensemble
from softtwin.sim.replay.mechanics import Drive
from tests.air_references import transient

AIR = Pneumatics(chamber=Chamber(volume=1e-4, leak=0), valve=Regulator(conductance=3e-9)).replace(
    sensor={"noise": 0, "resolution": 0}
)


class Piston(Parameters):
    stiffness: float = 400.0
    damping: float = 2.0
    mass: float = 0.5
    gain: float = 2e-4
    stop: float = 1.0
    volume: float = 0.0  # A name that the air has too.


class PistonTwin(CustomTwin):
    robot: Literal["piston"] = "piston"
    piston: Piston = Piston()
    pneumatics: Pneumatics = AIR

    @staticmethod
    def acceleration(piston, position, velocity, pressures, payload, tip_force):
        force = piston.gain * pressures[0] - piston.stiffness * position[0] - piston.damping * velocity[0]
        if position[0] > piston.stop:
            force -= 1e7 * (position[0] - piston.stop)
        return np.array([(force + tip_force[0] - 9.81 * payload) / (piston.mass + payload)])

    @staticmethod
    def swept_volumes(piston, position):
        return piston.gain * position


class Rod(Parameters):
    length: float = 0.2


class Joints(Parameters):
    stiffness: tuple[float, float] = (1.5, 0.8)
    gain: tuple[float, float] = (1.5e-5, 1e-5)
    damping: float = 0.02
    mass: float = 0.1
    rod: Rod = Rod()
    label: str = "two links"


class PendulumTwin(CustomTwin):
    """A hanging double pendulum in absolute angles, with a spring and a chamber at each joint."""

    robot: Literal["pendulum"] = "pendulum"
    joints: Joints = Joints()
    pneumatics: Pneumatics = AIR
    initial_position = (0.0, 0.0)

    @staticmethod
    def acceleration(joints, position, velocity, pressures, payload, tip_force):
        bend, length, tip = position[1] - position[0], joints.rod.length, joints.mass + payload
        shoulder = joints.gain[0] * pressures[0] - joints.stiffness[0] * position[0] - joints.damping * velocity[0]
        elbow = (
            joints.gain[1] * pressures[1] - joints.stiffness[1] * bend - joints.damping * (velocity[1] - velocity[0])
        )
        a, b, c = (joints.mass + tip) * length**2, tip * length**2 * math.cos(bend), tip * length**2
        whirl = c * math.sin(bend)
        first = shoulder - elbow + whirl * velocity[1] ** 2 - 9.81 * a / length * math.sin(position[0])
        second = elbow - whirl * velocity[0] ** 2 - 9.81 * c / length * math.sin(position[1])
        return (c * first - b * second) / (a * c - b * b), (a * second - b * first) / (a * c - b * b)

    @staticmethod
    def swept_volumes(joints, position):
        return np.array([joints.gain[0] * position[0], joints.gain[1] * (position[1] - position[0])])

    @staticmethod
    def pose(joints, position):
        return np.array([joints.rod.length * (math.sin(position[0]) + math.sin(position[1])), position[1]])


def poses(rig, setpoints):
    return np.array([rig.step(np.tile(each, (rig.spec.size, 1))).true_pose for each in setpoints])


@pytest.mark.parametrize("damping", [0.0, 2.0, 3000.0])
def test_a_pushed_piston_follows_the_closed_form(damping):
    rig = PistonTwin(piston=Piston(gain=1e-12, damping=damping)).rig(control_rate=60)
    rig.set_load(payload=0.3)
    start = rig.reset(0).true_pose[0, 0]
    assert start == pytest.approx(-0.3 * 9.81 / 400)
    rig.set_load(tip_force=[4.0])
    a, b = np.roots([0.8, damping, 400]).astype(complex)
    time = np.arange(1, 121) / 60
    expected = start + 0.01 * (1 + (b * np.exp(a * time) - a * np.exp(b * time)) / (a - b)).real
    np.testing.assert_allclose(poses(rig, np.zeros((120, 1)))[:, 0, 0], expected, atol=1e-7)
    speed = 0.01 * (a * b * (np.exp(2 * a) - np.exp(2 * b)) / (a - b)).real
    assert rig.true_state().velocity[0, 0] == pytest.approx(speed, abs=1e-6)


def test_an_end_stop_that_no_equilibrium_touches_is_resolved():
    rig = PistonTwin(piston=Piston(gain=1e-12, damping=0, stop=0.01)).rig()
    rig.set_load(tip_force=[-8.0])
    rig.reset(0)
    rig.set_load(tip_force=0)
    assert poses(rig, np.zeros((50, 1))).max() < 0.0102
    state = rig.true_state()
    energy = 200 * state.pose**2 + 0.25 * state.velocity**2 + 5e6 * np.maximum(state.pose - 0.01, 0) ** 2
    assert energy[0, 0] == pytest.approx(200 * 0.02**2, rel=0.05)


class Body:
    """A custom twin's plain Python functions, as the reference solver of the air takes a body."""

    def __init__(self, twin):
        self.twin, self.count = twin, len(twin.initial_position)
        self.size, self.chambers = 2 * self.count, self.count
        self.gains = np.array([twin.swept_volumes(twin.body, each) for each in np.eye(self.count)]).T

    def swept(self, state):
        return self.gains @ state[: self.count], self.gains @ state[self.count :]

    def slope(self, state, pressures):
        position, velocity = np.split(state, 2)
        return np.r_[velocity, self.twin.acceleration(self.twin.body, position, velocity, pressures, 0.0, [0.0])]

    def pose(self, state):
        return self.twin.pose(self.twin.body, state[: self.count])


STRONG = {"stiffness": 4e4, "gain": 4e-3}
CASES = {
    "piston": (PistonTwin(), False),
    "pendulum": (PendulumTwin(), False),
    "strong piston": (PistonTwin().replace(piston=STRONG), True),
    "undamped strong piston": (PistonTwin().replace(piston=STRONG | {"damping": 0}), True),
    "pendulum, tiny chambers": (PendulumTwin().replace(pneumatics={"chamber": {"volume": 3e-6}}), True),
}


@pytest.mark.parametrize("name", CASES)
def test_the_motion_with_its_air_agrees_with_scipy(name):
    twin, stiff = CASES[name]
    rig, body = twin.rig(), Body(twin)
    setpoints = np.repeat([[50e3, 20e3], [15e3, 40e3]], 12, axis=0)[:, : rig.chambers]
    rig.reset(0)
    expected = transient(body, twin.pneumatics, setpoints)[0]
    error = abs(poses(rig, setpoints)[:, 0] - expected).max(axis=0) / abs(expected).max(axis=0)
    print(name, rig._stiff, error)
    assert error.max() < 0.01 and rig._stiff == stiff


def replayed(twins, pressures):
    mechanics = twins[0].replay_mechanics()
    bodies, first = mechanics.settle(twins, np.zeros((1, 2)), np.full(1, 0.05), None)
    steps = len(pressures)
    drive = Drive(np.zeros((len(twins), 1)), np.zeros(2), pressures, np.full(steps, 0.05), 0.01, np.arange(steps + 1))
    states = np.zeros((steps + 1, *first.shape))
    mechanics.move(twins, bodies, drive, states)
    return mechanics.outputs(twins, states, True)


def test_a_replay_agrees_with_scipy_and_is_smooth_in_the_parameters():
    twins = [PendulumTwin().replace(joints={"mass": 0.1 + 1e-6 * k}) for k in range(11)]
    twin, pressures = twins[0], np.array([60e3, 30e3])
    found = replayed(twins, np.tile(pressures, (200, 1)))

    def rates(_, state):
        return np.r_[state[2:], twin.acceleration(twin.body, state[:2], state[2:], pressures, 0.05, None)]

    path = solve_ivp(rates, (0, 2), np.zeros(4), "DOP853", 0.01 * np.arange(201), rtol=1e-10, atol=1e-12).y.T
    np.testing.assert_allclose(found[:, 0], [twin.pose(twin.body, state[:2]) for state in path], atol=1e-5)
    assert abs(np.diff(found, 2, axis=1)).max() < 1e-3 * abs(np.diff(found, axis=1)).max()


def test_a_replay_can_start_from_a_held_pose():
    twin, held = PendulumTwin(), np.array([[0.1, 0.4]])
    position = twin.replay_mechanics().settle([twin], np.zeros((1, 2)), np.zeros(1), held)[1]
    np.testing.assert_allclose(twin.pose(twin.body, position[0]), held[0], atol=1e-9)


def test_randomisation_scales_the_four_named_parameters_whatever_the_batch():
    twin = PistonTwin().replace(piston={"volume": 2.0})
    many, one = twin.rig(300, Randomization()), twin.rig(1, Randomization())
    many.set_load(payload=0.2)
    one.set_load(payload=0.2)
    np.testing.assert_allclose(many.reset(0).true_pose[:, 0], -0.2 * 9.81 / many.plant("stiffness"), rtol=1e-7)
    for name in "stiffness", "gain", "damping", "mass":
        spread = np.ptp(many.plant(name)) / getattr(twin.piston, name)
        assert spread == pytest.approx(2 * getattr(Randomization(), name), rel=0.05)
    assert (many.plant("body.volume") == 2).all()
    one.reset(299)
    np.testing.assert_array_equal(poses(many, [[4e4]] * 9)[:, -1], poses(one, [[4e4]] * 9)[:, 0])


def test_a_copy_a_snapshot_and_an_ensembles_row_all_continue_the_motion():
    rig, setpoints = PendulumTwin().rig(8), [[4e4, 1e4]] * 5
    source, target = Ensemble(PendulumTwin(), 8), Ensemble(PendulumTwin(), 8, Randomization())
    rig.reset(0)
    poses(rig, setpoints), poses(source.rig, setpoints)
    target.write(source.read())
    copy, state, expected = pickle.loads(pickle.dumps(rig)), rig.get_state(), poses(rig, setpoints)
    rig.set_state(state)
    for each in copy, rig, target.rig:
        np.testing.assert_array_equal(poses(each, setpoints), expected)


def test_it_is_the_plant_of_a_virtual_rig():
    plant = plant_of(PistonTwin().replace(piston={"damping": 20}), None)
    plant.before_tick = lambda: plant.air("setpoint").fill(50e3)
    plant.reset(0)
    assert poses(plant, [[0.0]] * 100)[-1] == pytest.approx(50e3 * 2e-4 / 400, rel=0.005)


def with_acceleration(function):
    return type("Mine", (PistonTwin,), {"acceleration": staticmethod(function), "__module__": __name__})()


def test_an_inverted_pendulum_falls_over_at_a_reset():
    twin = with_acceleration(lambda piston, x, v, p, payload, f: 60 * np.sin(x) - 40 * x - v + 1e-4 * p)
    assert twin.rig().reset(0).true_pose[0, 0] == pytest.approx(brentq(lambda x: 60 * math.sin(x) - 40 * x, 1, 2))


def helper(x):
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda piston, x, v, p, payload, f: -x[0], r"Mine.acceleration must return a flat array"),
        (lambda piston, x, v, p, payload, f: np.zeros(2), r"returns 2 value\(s\), and initial_position has 1"),
        (lambda piston, x, v, p, payload, f: x / x, r"Mine.acceleration returns \[nan\]"),
        (lambda piston, x, v, p, payload, f: piston.stifness * x, "fails at rest.*stifness"),
        (lambda piston, x, v, p, payload, f: p[1] * x, "fails at rest.*IndexError"),
        (lambda x, v: x, "fails at rest.*positional arguments"),
        (lambda piston, x, v, p, payload, f: helper(-x), r"(?s)cannot compile Mine.acceleration.*helper"),
    ],
)
def test_a_faulty_function_is_named(function, message):
    with pytest.raises(InvalidValueError, match=message):
        with_acceleration(function).rig()


def test_a_robot_with_no_equilibrium_is_an_error():
    with pytest.raises(SolverError, match="does not come to rest"):
        with_acceleration(lambda piston, x, v, p, payload, f: (-9.81,)).rig().reset(0)


def test_a_nan_on_the_way_is_an_error():
    def acceleration(piston, x, v, p, payload, f):
        return (1e-4 * p[0] * math.sqrt(1 - x[0] / 0.01) - 400 * x[0] - v[0] + f[0],)

    rig = with_acceleration(acceleration).rig()
    rig.reset(0)
    rig.set_load(tip_force=[50.0])
    with pytest.raises(SolverError, match=r"a function of Mine returned NaN.*near the pose \[0\.00"):
        poses(rig, [[2e4]] * 50)
