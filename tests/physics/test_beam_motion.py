import numpy as np
import pytest

from softtwin.errors import SolverError
from softtwin.physics import Beam
from softtwin.physics.curves.legendre import gauss
from tests.references import converged_tip

BEAM = Beam()
LENGTH = BEAM.length


def tip(beam, *arguments):
    return beam.simulate(*arguments).position(beam.length) / beam.length


@pytest.mark.parametrize(
    ("beam", "pressure", "payload"),
    [
        (BEAM, np.full(50, 60e3), 0.02),
        (BEAM, np.full(50, 100e3), 0.0),
        (BEAM, np.random.default_rng(7).uniform(0, 100e3, 15), 0.015),
        (BEAM, np.repeat([100e3, 0, 100e3, 0], 8), 0.01),
        (Beam(bending_stiffness=2.5e-3), np.full(40, 100e3), 0.02),
        (Beam(damping_time=0.002, base_angle=-np.pi / 2), np.full(50, 80e3), 0.05),
        (Beam(material={"creep": 0.5, "creep_time": 0.2}), np.full(50, 60e3), 0.02),
    ],
)
def test_motion_matches_a_converged_chain(beam, pressure, payload):
    error = np.linalg.norm(tip(beam, pressure, 0.02, payload) - converged_tip(beam, pressure, 0.02, payload), axis=1)
    assert error.max() < 5e-4


def test_the_first_natural_frequency():
    beam = Beam(damping_time=0, gravity=1e-3)
    height = tip(beam, np.zeros(3000), 1e-3)[:, 1] - beam.equilibrium().position(LENGTH)[1] / LENGTH
    before = np.flatnonzero((height[:-1] < 0) & (height[1:] >= 0))
    crossings = 1e-3 * (before + height[before] / (height[before] - height[before + 1]))
    expected = 1.875104**2 * np.sqrt(beam.bending_stiffness / (beam.mass * LENGTH**3))
    assert 2 * np.pi / np.polyfit(range(len(crossings)), crossings, 1)[0] == pytest.approx(expected, rel=2e-4)


@pytest.mark.parametrize("payload", [0.0, 0.02])
def test_energy_is_kept_without_damping(payload):
    beam, dt, (nodes, weights) = Beam(damping_time=0), 5e-4, gauss(16)
    motion = beam.simulate(np.zeros(20_000), dt, payload)
    points, masses = motion.position(LENGTH * np.r_[nodes, 1]), np.r_[beam.mass * weights, payload]
    velocities = (8 * (points[3:-1] - points[1:-3]) - points[4:] + points[:-4]) / (12 * dt)
    kinetic = 0.5 * (velocities**2).sum(-1) @ masses
    elastic = 0.5 * beam.bending_stiffness * LENGTH * motion.curvature(LENGTH * nodes) ** 2 @ weights
    energy = kinetic + (elastic + beam.gravity * points[..., 1] @ masses)[2:-2]
    assert abs(energy).max() < 0.003 * kinetic.max()


@pytest.mark.parametrize("split", [4, 100])
def test_the_same_pressure_at_two_time_steps(split):
    pressure = np.random.default_rng(1).uniform(20e3, 70e3, 10)
    fine = tip(BEAM, np.repeat(pressure, split), 0.1 / split, 0.02)[split - 1 :: split]
    assert np.linalg.norm(tip(BEAM, pressure, 0.1, 0.02) - fine, axis=1).max() < 1e-3


@pytest.mark.parametrize(
    ("beam", "dt", "loads"),
    [
        (BEAM, 50.0, (0.02, (0.1, 0.0))),
        (Beam(bending_stiffness=1e3), 0.1, (0.02, (0, 0))),
        (Beam(length=0.005), 0.1, (0.02, (0, 0))),
        (Beam(mass=1e-8), 2.0, (0.02, (0, 0))),
        (Beam(damping_time=0.05), 20.0, (0.0, (0.0, -10.0))),
    ],
    ids=["long step", "stiff", "stubby", "feather", "sudden load"],
)
def test_hard_cases_end_in_the_equilibrium(beam, dt, loads):
    expected = beam.equilibrium(60e3, *loads).position(beam.length) / beam.length
    np.testing.assert_allclose(tip(beam, np.full(10, 60e3), dt, *loads)[-1], expected, rtol=1e-3, atol=1e-9)


def test_a_motion_that_cannot_be_followed_is_an_error():
    with pytest.raises(SolverError, match="damping_time"):
        Beam(length=0.005, bending_stiffness=100, damping_time=0).simulate(np.full(100, 60e3), 0.02)


def test_a_batch_equals_single_calls():
    pressure, payloads = np.random.default_rng(2).uniform(0, 100e3, (20, 11)), np.linspace(0, 0.3, 11)
    singles = [tip(BEAM, pressure[:, i], 0.02, payloads[i]) for i in range(11)]
    np.testing.assert_allclose(tip(BEAM, pressure, 0.02, payloads).swapaxes(0, 1), singles, atol=1e-12)
    assert BEAM.simulate(pressure[:, 0], 0.02, payloads).shape == (20, 11)
    assert BEAM.simulate([], 0.02).shape == (0,)


def test_hysteresis_opens_a_loop_of_the_stated_width():
    beam = Beam(gravity=0, damping_time=0.05, material={"hysteresis": 0.2, "hysteresis_width": 0.1})
    ramp = np.linspace(0, 60e3, 301)
    bends = beam.simulate(np.r_[ramp, ramp[::-1]], 1.0).angle(LENGTH)
    middle = beam.equilibrium(30e3).angle(LENGTH)
    assert (bends[150] - middle, bends[-151] - middle) == pytest.approx((-0.02, 0.02), abs=5e-4)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: BEAM.simulate([0, np.nan], 0.02), "pressure"),
        (lambda: BEAM.simulate(1e3, 0.02), r"pressure must have shape \(T,\)"),
        (lambda: BEAM.simulate([0], 0), "dt"),
        (lambda: BEAM.simulate([0], 1e9), "limit"),
        (lambda: BEAM.simulate(np.zeros((5, 2)), 0.02, np.zeros(3)), "payload"),
        (lambda: Beam(mass=0).simulate([0], 0.02), "mass"),
        (lambda: BEAM.simulate(np.zeros(10**6), 0.02, np.zeros(10**5)), "GiB"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()
