"""The further material laws agree with closed forms and with a plain ODE solver, in every robot."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

from softtwin.physics import Arm, Beam, Material, Segment, Trunk

SOFTENS = Material(final_stiffness=0.1, transition_strain=0.4)
HARDENS = Material(final_stiffness=3.0, transition_strain=0.8)
REMEMBERS = Material(
    slow_creep=0.3, slow_creep_time=2.0, second_hysteresis=0.2, second_hysteresis_width=0.2, friction=0.03
)


def load(material, bend):
    """The integral of the tangent stiffness that `Material` states."""
    final, transition = material.final_stiffness, material.transition_strain
    return final * bend + (1 - final) * transition * -np.expm1(-abs(bend) / transition) * np.sign(bend)


def planar_trunk(beam):
    """A trunk that is the same rod as a level `beam`, bent towards its +x."""
    segment = Segment(
        length=beam.length,
        radius=1e-4,
        mass=beam.mass,
        bending_stiffness=beam.bending_stiffness,
        axial_stiffness=1e7,
        chamber_angles=(np.pi,),
        moment_per_pressure=beam.moment_per_pressure,
        force_per_pressure=0.0,
    )
    gravity = -beam.gravity, 0.0, 0.0
    return Trunk(segments=(segment,), damping_time=beam.damping_time, gravity=gravity, material=beam.material)


@pytest.mark.parametrize("material", [SOFTENS, HARDENS])
def test_a_weightless_beam_bends_as_its_law_says(material):
    beam, pressures = Beam(gravity=0, rest_curvature=2.0, material=material), np.linspace(-20e3, 20e3, 7)
    bends = beam.equilibrium(pressures).angle(beam.length) - 2.0 * beam.length
    moments = beam.moment_per_pressure * pressures * beam.length / beam.bending_stiffness
    np.testing.assert_allclose(load(material, bends), moments, atol=1e-6)


@pytest.mark.parametrize("material", [SOFTENS, HARDENS])
def test_a_loaded_beam_agrees_with_shooting_and_with_the_trunk(material):
    beam, pressure, payload = Beam(mass=1e-9, material=material), 25e3, 0.005
    force, length, stiffness = payload * beam.gravity, beam.length, beam.bending_stiffness

    def shoot(base_moment):
        def slope(s, state):
            bend = brentq(lambda bend: load(material, bend) - state[1] * length / stiffness, -50, 50)
            return bend / length, force * np.cos(state[0])

        return solve_ivp(slope, (0, length), [0.0, base_moment], rtol=1e-8, atol=1e-11).y[:, -1]

    at_tip = beam.moment_per_pressure * pressure
    angle = shoot(brentq(lambda moment: shoot(moment)[1] - at_tip, at_tip - force * length, at_tip + force * length))[0]
    shape = beam.equilibrium(pressure, payload)
    assert shape.angle(length) == pytest.approx(angle, abs=1e-5)
    tip = planar_trunk(beam).equilibrium([pressure], payload).tip
    np.testing.assert_allclose(tip[[2, 0]], shape.position(length), atol=1e-6)


@pytest.mark.parametrize("material", [SOFTENS, HARDENS, REMEMBERS])
def test_the_arm_swings_as_an_ode_solver_says(material):
    arm = Arm(gravity=(0, 0, 0), droop=0.0, limit=2.0, material=material)
    inertia, push = arm.mass * (arm.gyration * arm.length) ** 2, 15e3 * arm.torque_per_pressure[0]
    grip, width = material.friction, material.second_hysteresis_width

    def slope(time, state):
        angle, rate, relaxed, wide, stuck = state
        stress = load(material, angle) + material.slow_creep * (angle - relaxed) + material.second_hysteresis * wide
        torque = push * np.cos(angle) - arm.stiffness * (stress + stuck) - arm.damping * rate
        slips = [abs(held) >= most and held * rate >= 0 for held, most in ((wide, width), (stuck, grip))]
        creeping = (angle - relaxed) / material.slow_creep_time
        return rate, torque / inertia, creeping, rate * (not slips[0]), 3 * rate * (not slips[1])

    times = 0.02 * np.arange(1, 76)
    expected = solve_ivp(slope, (0, 1.5), np.zeros(5), t_eval=times, max_step=5e-4).y[0]
    np.testing.assert_allclose(-arm.simulate(np.tile([15e3, 0, 0], (75, 1)), 0.02)[:, 1], expected, atol=2e-3)


@pytest.mark.parametrize("material", [SOFTENS, REMEMBERS])
def test_beam_and_trunk_move_alike_and_continue_from_a_sample(material):
    beam, pressures = Beam(damping_time=0.02, material=material), np.repeat([18e3, 5e3, 12e3], 25)
    motion = beam.simulate(pressures, 0.02)
    trunk = planar_trunk(beam)
    other = trunk.simulate(pressures[:, None], 0.02)
    np.testing.assert_allclose(other.tip[:, [2, 0]], motion.position(beam.length), atol=4e-3 * beam.length)
    resumed = beam.simulate(pressures[40:], 0.02, start=motion[:40])
    np.testing.assert_allclose(resumed.modes, motion[40:].modes, atol=1e-6)
    np.testing.assert_allclose(
        trunk.simulate(pressures[40:, None], 0.02, start=other[:40]).tip, other[40:].tip, atol=1e-6
    )


def test_a_slow_creep_follows_the_standard_linear_solid():
    beam = Beam(gravity=0, damping_time=0.02, material=Material(slow_creep=0.5, slow_creep_time=10.0))
    times, final = np.arange(1.0, 41.0), beam.equilibrium(20e3).angle(beam.length)
    expected = final * (1 - np.exp(-times / 15.0) / 3)
    np.testing.assert_allclose(beam.simulate(np.full(40, 20e3), 1.0).angle(beam.length), expected, rtol=3e-3)


def test_the_gain_stays_as_it_is_beyond_the_limit_of_the_pressure_law():
    beam = Beam(gravity=0, material=Material(cubic=-2.0, law_limit=30e3))
    at_limit, beyond = beam.equilibrium([30e3, 90e3]).angle(beam.length)
    assert beyond == pytest.approx(3 * at_limit)


def test_coupling_bends_a_segment_by_a_share_of_the_next_one():
    trunk = Trunk(segments=(Segment(coupling=0.25), Segment()), gravity=(0, 0, 0))
    first, second = trunk.equilibrium([0, 0, 0, 30e3, 0, 0]).strain([0.07, 0.21])[:, 1]
    assert first == pytest.approx(0.25 * second) and second < 0
