import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid
from scipy.spatial.transform import Rotation

from softtwin.errors import InvalidValueError
from softtwin.physics import Beam, Material, Segment, Trunk
from tests.trunk_references import drives, section, trunk_like

STEP = np.tile([50e3, 20e3, 0, 0, 10e3, 40e3], (15, 1))


def test_in_a_plane_it_moves_as_the_beam():
    beam = Beam(material=Material(quadratic=0.1, creep=0.2, creep_time=0.3, hysteresis=0.1, hysteresis_width=0.05))
    pressure = np.repeat([60e3, 10e3, 90e3], 20)
    tips = trunk_like(beam).simulate(pressure[:, None], 0.02, 0.02).tip
    assert abs(tips[:, [2, 0]] - beam.simulate(pressure, 0.02, 0.02).position(beam.length)).max() < 2e-3 * beam.length


def test_in_space_it_loses_only_the_energy_that_its_damping_takes(monkeypatch):
    """The energy is summed here from the frames along the curve, with velocities by differences."""
    monkeypatch.setattr("softtwin.physics.trunk.model.MOTION_GRIDS", {6: 1.0})
    wound = Trunk().segments[0].replace(twist_per_pressure=(1e-6, 0, 0), connector_length=0.0, connector_mass=0.0)
    trunk = Trunk(segments=(wound, wound), gravity=(6.0, 0.0, 7.8), damping_time=0.003)
    pressure, dt, payload = STEP[0], 2e-4, 0.03
    motion = trunk.simulate(np.tile(pressure, (2000, 1)), dt, payload)
    u, weights = np.polynomial.legendre.leggauss(8)
    u, weights = (u + 1) / 2, weights / 2 * wound.length
    stiffness, leverage, density, radius = section(wound, u)
    s, instants = np.array([u, 1 + u]) * wound.length, np.arange(200, 1999)
    before, now, after = (motion[instants + shift] for shift in (-1, 0, 1))
    poses, strain = [each.transform(s) for each in (before, now, after)], now.strain(s)
    speed = (poses[2] - poses[0])[..., :3, 3] / (2 * dt)
    turn = (poses[0].swapaxes(-1, -2)[..., :3, :3] @ poses[2][..., :3, :3]).reshape(-1, 3, 3)
    spin = Rotation.from_matrix(turn).as_rotvec().reshape(speed.shape) / (2 * dt)
    kinetic = (density / 2 * ((speed**2).sum(-1) + radius**2 / 4 * (spin**2 @ [1, 1, 2])) @ weights).sum(-1)
    kinetic += payload / 2 * (((after.tip - before.tip) / (2 * dt)) ** 2).sum(-1)
    elastic = (strain * (stiffness * strain / 2 - np.array(drives(trunk, pressure))[:, None] * leverage)).sum(-1)
    potential = ((elastic - density * (poses[1][..., :3, 3] @ trunk.gravity)) @ weights).sum(-1)
    potential -= payload * now.tip @ trunk.gravity
    rate = (after.strain(s) - before.strain(s)) / (2 * dt)
    lost = cumulative_trapezoid(
        (trunk.damping_time * (stiffness * rate**2).sum(-1) @ weights).sum(-1), dx=dt, initial=0
    )
    assert np.ptp(kinetic + potential + lost) < 5e-4 * np.ptp(kinetic)


def test_it_settles_into_its_equilibrium():
    trunk = Trunk(damping_time=0.1)
    loads = 0.03, (0.3, 0.0, -0.2), [(0.0, 0.5, 0.0), (0.0, 0.0, 0.0)]
    end = trunk.simulate(STEP[:8], 0.5, *loads)[-1]
    np.testing.assert_allclose(end.tip, trunk.equilibrium(STEP[0], *loads).tip, atol=1e-4 * trunk.length)


def test_the_sampling_does_not_change_the_motion():
    coarse, fine = Trunk().simulate(STEP[:5], 0.1).tip, Trunk().simulate(STEP[[0] * 250], 0.002).tip
    assert abs(coarse - fine[49::50]).max() < 1e-3 * Trunk().length


def test_a_batch_gives_the_bits_of_its_members():
    pressure = np.random.default_rng(0).uniform(0, 60e3, (6, 9, 6))
    assert (Trunk().simulate(pressure, 0.02)[:, 8].modes == Trunk().simulate(pressure[:, 8], 0.02).modes).all()


def test_six_segments_move():
    trunk = Trunk(segments=[Segment(length=0.05, mass=0.02, connector_length=0.005)] * 6)
    whole = Trunk(segments=[Segment(length=0.15, mass=0.06)] * 2)
    split = trunk.replace(segments=[each.replace(connector_length=0.0) for each in trunk.segments])
    pressure = np.repeat(STEP.reshape(-1, 2, 1, 3), 3, axis=2).reshape(-1, 18)
    np.testing.assert_allclose(split.simulate(pressure, 0.02).tip, whole.simulate(STEP, 0.02).tip, atol=3e-4)
    assert trunk.simulate(np.zeros((2, 18)), 0.02).tip[-1, 2] == pytest.approx(0.33, abs=2e-3)


def test_pyelastica_converges_towards_it():
    pytest.importorskip("elastica", reason="needs the [bench] extra")
    from benchmarks.elastica_trunk import TRUNK, elastica_tips

    ours = TRUNK.simulate(STEP, 0.02, 0.02).tip / TRUNK.length
    errors = [abs(elastica_tips(STEP, 0.02, 0.02, elements) - ours).max() for elements in (3, 6, 12)]
    assert errors[0] > 2.5 * errors[1] > 2.5**2 * errors[2] and errors[2] < 2e-3


def test_a_mujoco_chain_converges_towards_it_with_extension_and_connectors():
    pytest.importorskip("mujoco", reason="needs the [bench] extra")
    from benchmarks.mujoco_trunk import MujocoTrunk

    ours = Trunk().simulate(STEP, 0.02, 0.03).tip / Trunk().length
    chains = [MujocoTrunk(Trunk(), 0.03, links, step) for links, step in ((4, 1e-3), (12, 1e-4))]
    coarse, fine = (abs(chain.tips(STEP[:, None], 0.02)[:, 0] - ours).max() for chain in chains)
    assert fine < min(coarse / 4, 1e-3)


def test_motion_needs_mass_and_a_time_axis():
    with pytest.raises(InvalidValueError, match="mass must be above zero"):
        Trunk(segments=[Segment(mass=0.0)]).simulate(np.zeros((2, 3)), 0.02)
    with pytest.raises(InvalidValueError, match=r"\(T, 6\)"):
        Trunk().simulate(np.zeros(6), 0.02)
