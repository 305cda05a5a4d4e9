import pickle

import numpy as np
import pytest

from softtwin.errors import InvalidValueError
from softtwin.physics import Beam, Capsule, Material, Plane, Segment, Sphere, Trunk
from tests.contact_references import constrained_elastica, static_scenes
from tests.contact_scenes import crossings, deepest, radii, random_obstacles
from tests.references import beam_bvp
from tests.trunk_references import cosserat_bvp, trunk_like

BEAM, TRUNK = Beam(radius=0.005, damping_time=0.03), Trunk()
PEG, CURL = [Sphere((0.07, 0.04), 0.02, friction=0.4)], [80e3, 0, 0, 60e3, 0, 20e3]
POST = [Capsule((-0.05, -0.1, 0.18), (-0.05, 0.1, 0.16), 0.01, friction=0.3)]
STUB = Trunk(segments=(Segment(radius=1e-4),), gravity=(0, 0, 0))


@pytest.mark.parametrize("name", static_scenes())
def test_an_equilibrium_is_that_of_a_constrained_solver(name):
    beam, pressure, obstacles, loads = static_scenes()[name]
    points, forces, squeeze = constrained_elastica(beam, pressure, obstacles, **loads)
    shape = beam.equilibrium(pressure, loads.get("payload", 0), loads.get("force", (0, 0)), obstacles)
    found = shape.position(np.linspace(0, beam.length, len(points)))
    assert np.linalg.norm(found - points, axis=1).max() < 5e-4 * beam.length
    assert np.linalg.norm(shape.contacts.force_by_obstacle - forces) < 0.01 * np.linalg.norm(forces)
    assert shape.contacts.normal_force.sum() == pytest.approx(squeeze, rel=0.01)
    assert min(each.distance(found).min() for each in obstacles) > beam.radius - 2e-4 * beam.length


def test_a_trunk_wraps_a_post_as_the_constrained_beam_does():
    beam, pressure, (peg,), _ = static_scenes()["curled around a peg"]
    points, forces, _ = constrained_elastica(beam.replace(gravity=0), pressure, [peg])
    (x, y), trunk = peg.center, trunk_like(beam.replace(gravity=0), 2)
    trunk = trunk.replace(segments=[each.replace(radius=beam.radius) for each in trunk.segments])
    shape = trunk.equilibrium([pressure] * 2, obstacles=Capsule((y, -1, x), (y, 1, x), peg.radius))
    found = shape.position(np.linspace(0, beam.length, len(points)))[:, [2, 0]]
    assert np.linalg.norm(found - points, axis=1).max() < 1e-3 * beam.length
    assert np.linalg.norm(shape.contacts.total_force[[2, 0]] - forces[0]) < 0.02 * np.linalg.norm(forces)


def test_a_long_beam_lies_on_a_floor_from_where_the_closed_form_says():
    beam, drop = Beam(bending_stiffness=1e-3), 1e-3
    weight = beam.mass * beam.gravity / beam.length
    hanging = (72 * beam.bending_stiffness * drop / weight) ** 0.25
    contacts = beam.equilibrium(obstacles=Plane((0, -drop), (0, 1))).contacts
    assert contacts.total_force[1] == pytest.approx(weight * (beam.length - 2 / 3 * hanging), rel=2e-3)
    assert contacts.arc_length[0] == pytest.approx(hanging, abs=0.03 * beam.length)


def test_friction_acts_at_the_surface_and_balances_the_clamp():
    beam = BEAM.replace(gravity=0, radius=0.01)
    shape = beam.equilibrium(100e3, obstacles=PEG)
    (point,), (force,), (normal,) = shape.contacts.point, shape.contacts.force, shape.contacts.normal_force
    assert PEG[0].distance(point) == pytest.approx(0, abs=1e-6)
    assert np.sqrt(force @ force - normal**2) == pytest.approx(0.4 * normal, rel=1e-3)
    s = np.linspace(0, 0.6 * shape.contacts.arc_length[0], 50)
    levers = point - shape.position(s)
    moments = beam.moment_per_pressure * 100e3 + levers[:, 0] * force[1] - levers[:, 1] * force[0]
    turn = np.trapezoid(moments, s) / beam.bending_stiffness
    assert shape.angle(s[-1]) == pytest.approx(turn, abs=2e-3)


@pytest.mark.parametrize("friction", [0.2, 1.0])
@pytest.mark.parametrize("sense", [-1, 1])
def test_a_beams_tip_starts_to_slide_at_the_friction_angle(friction, sense):
    beam = Beam(gravity=0, rest_curvature=10.0, damping_time=0.1)
    tip, angles = beam.equilibrium().position(beam.length), np.arctan(friction) + np.radians([-0.2, 0.2])
    forces, ceiling = 0.3 * np.column_stack([sense * np.sin(angles), np.cos(angles)]), Plane(tip, (0, -1), friction)
    start = beam.equilibrium(tip_force=(0, 0.3), obstacles=ceiling)
    end = beam.simulate(np.zeros(10), 0.5, tip_force=forces, start=start, obstacles=ceiling)[-1]
    stuck, slid = sense * (end.position(beam.length) - start.position(beam.length))[:, 0] / beam.length
    assert abs(stuck) < 5e-6 and slid > 3e-5
    np.testing.assert_allclose(end.contacts.total_force[0], -forces[0], atol=1e-3)


@pytest.mark.parametrize("bearing", [0.0, 0.8, 2.5])
def test_a_trunks_cone_of_friction_is_round(bearing):
    sideways, floor = np.array([np.cos(bearing), np.sin(bearing), 0]), Plane((0, 0, 0.1401), (0, 0, -1), 0.5)
    forces = np.outer([0.495, 0.505], sideways) + np.array([0, 0, 1.0])
    shape = STUB.equilibrium([0, 0, 0], tip_force=forces, obstacles=floor)
    np.testing.assert_allclose(shape.tip[0], (0, 0, 0.14), atol=1e-6)
    np.testing.assert_allclose(shape.contacts.total_force[1], -0.5 * sideways - [0, 0, 1], atol=5e-3)
    np.testing.assert_allclose(shape.tip[1, :2], 0.005 * 0.14**3 / (3 * 0.025) * sideways[:2], atol=2e-5)


def test_a_stuck_tip_stays_put_while_the_beam_is_shaken():
    beam, ceiling = Beam(damping_time=0.03), Plane((0, 0.06), (0, -1), friction=3.0)
    start = beam.equilibrium(70e3, obstacles=ceiling)
    motion = beam.simulate(70e3 + 5e3 * np.sin(0.6 * np.arange(3000)), 0.02, start=start, obstacles=ceiling)
    assert motion.contacts.touching.all() and np.ptp(motion.angle(beam.length)) > 0.02
    drift = np.ptp(motion[200:].position(beam.length)[:, 0]) / 56  # It rightly slips in the first cycles.
    assert drift < 1e-5 * beam.length


def test_a_tip_force_from_the_plane_gives_the_same_shape_without_it():
    ceiling = Plane((0, 0.05), (0.3, -1), friction=0.3)
    shape = Beam().equilibrium(80e3, 0.01, obstacles=ceiling)
    free = beam_bvp(Beam(), 80e3, 0.01, shape.contacts.total_force)
    np.testing.assert_allclose(0.15 * free(1.0)[2:], shape.position(0.15), atol=1e-5)


def test_a_trunk_against_a_plane_is_a_cosserat_rod_under_that_force():
    shape, force = TRUNK.contact(CURL, [(-0.06, 0, 0), (-1, 0, 0)], (1, 0.2, 0))
    assert (shape.tip[0] - (-0.06, 0, 0)) @ (1, 0.2, 0) == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(np.cross(force[0], (1, 0.2, 0)), 0, atol=1e-9)
    np.testing.assert_allclose(shape.tip[0], cosserat_bvp(TRUNK, np.array(CURL), force=force[0])[-1], atol=2e-5)
    assert force[0, 0] > 0.3 and not force[1].any()


def test_the_blocked_force_is_that_of_a_propped_cantilever_and_then_of_a_buckled_column():
    (segment,), pressures = STUB.segments, [[100.0, 0, 0], [0, 0, 0], [4e3] * 3, [50e3] * 3]
    light, none, column, buckled = STUB.blocked_force(pressures)
    np.testing.assert_allclose(light, (-1.5 * 100 * segment.moment_per_pressure / 0.14, 0, 0.025), atol=3e-5)
    np.testing.assert_allclose([none, column], [(0, 0, 0), (0, 0, 3.0)], atol=2e-3)
    assert buckled[2] == pytest.approx(20.19 * 0.025 / 0.14**2, rel=0.06) and buckled[2] < 0.8 * 37.5


@pytest.mark.parametrize(("robot", "pressure", "far"), [(BEAM, 90e3, (0, -1)), (TRUNK, CURL, (1, 0, 0))])
def test_obstacles_out_of_reach_change_nothing(robot, pressure, far):
    robot = robot.replace(material=Material(creep=0.2, hysteresis=0.1, hysteresis_width=0.05, final_stiffness=0.8))
    length, steps = robot.length, np.multiply.outer(np.repeat([1.0, 0.3], 20), pressure)
    for solve, limit in (
        (lambda **o: robot.equilibrium(pressure, 0.01, **o), 1e-4),
        (lambda **o: robot.simulate(steps, 0.02, 0.01, **o), 6e-3),
    ):
        among, free = solve(obstacles=Sphere(far, 0.1)), solve(obstacles=[])
        assert np.linalg.norm(among.position(length) - free.position(length), axis=-1).max() < limit * length
        assert not among.contacts.touching.any() and free.contacts.force.shape == (*free.shape, 0, len(far))


@pytest.mark.parametrize(("robot", "obstacles", "pressure"), [(BEAM, PEG, 90e3), (TRUNK, POST, CURL)])
def test_a_robot_gives_the_same_bits_alone_and_in_a_batch(robot, obstacles, pressure):
    pressures = np.multiply.outer(np.linspace(0.1, 1, 11), pressure)
    steps = np.multiply.outer(np.repeat([1.0, 0.3], 15), pressures)
    for batch, alone in (
        (robot.equilibrium(pressures, obstacles=obstacles)[6], robot.equilibrium(pressures[6], obstacles=obstacles)),
        (
            robot.simulate(steps, 0.02, obstacles=obstacles)[:, 6],
            robot.simulate(steps[:, 6], 0.02, obstacles=obstacles),
        ),
    ):
        assert alone.contacts.touching.any()
        np.testing.assert_array_equal(batch.contacts.force, alone.contacts.force)
        np.testing.assert_allclose(batch.position(robot.length), alone.position(robot.length), atol=1e-9)


@pytest.mark.parametrize(("robot", "obstacles", "pressure"), [(BEAM, PEG, 90e3), (TRUNK, POST, CURL)])
def test_a_motion_continues_from_any_sample_and_rests_in_its_equilibrium(robot, obstacles, pressure):
    steps, length = np.multiply.outer(np.repeat([1.0, 0.6], 15), pressure), robot.length
    whole = pickle.loads(pickle.dumps(robot.simulate(steps, 0.02, obstacles=obstacles)))
    rest = robot.simulate(steps[12:], 0.02, start=whole[11], obstacles=obstacles)
    np.testing.assert_allclose(rest.position(length), whole[12:].position(length), atol=5e-4 * length)
    released = robot.simulate(steps[:15], 0.02, start=whole[14])
    assert min(each.distance(released.position(radii(robot)[0])).min() for each in obstacles) < 0

    held = robot.equilibrium(pressure, obstacles=obstacles)
    still = robot.simulate(steps[:15], 0.02, start=held, obstacles=obstacles)
    assert abs(still.position(length) - held.position(length)).max() < 3e-3 * length


@pytest.mark.parametrize("thickness", [1e-6, 3e-4])
def test_nothing_passes_through_a_needle_at_any_speed(thickness):
    beam, needle = Beam(damping_time=0.003), [Sphere((0.061, 0.021), thickness)]
    pressures = np.tile([20e3, 100e3, 200e3], (150, 1))
    s, motion = radii(beam)[0], beam.simulate(pressures, 0.002, obstacles=needle)
    assert not crossings(needle, motion.position(s)).any() and motion.contacts.touching[:, 1:].any(axis=0).all()
    assert crossings(needle, beam.simulate(pressures, 0.002).position(s))[:, 1:].any(axis=0).all()
    slowly = beam.equilibrium(np.linspace(0, 100e3, 8), obstacles=needle)
    assert not crossings(needle, slowly.position(s)).any() and slowly.contacts.touching[-1]


@pytest.mark.parametrize("scale", [1e-2, 30.0])
def test_a_robot_of_another_size_takes_the_same_shape(scale):
    def tip(k):
        beam = Beam(
            length=0.15 * k, radius=0.005 * k, bending_stiffness=5e-3 * k**4, moment_per_pressure=1e-6 * k**3, gravity=0
        )
        shape = beam.equilibrium(90e3, obstacles=Sphere((0.07 * k, 0.04 * k), 0.02 * k, 0.4))
        return np.r_[shape.position(beam.length) / k, shape.contacts.total_force / k**2]

    np.testing.assert_allclose(tip(scale), tip(1.0), rtol=1e-4)


@pytest.mark.parametrize("robot", [BEAM, Beam(damping_time=0.01, base_angle=1.0), TRUNK])
@pytest.mark.parametrize("seed", [1000, 1001])
def test_random_pressures_among_random_obstacles_pass_through_nothing(robot, seed):
    obstacles, chambers = random_obstacles(robot, 100e3, seed), getattr(robot, "chambers", None)
    levels = np.random.default_rng(seed).uniform(-50e3, 150e3, (4, 8, *[chambers] * bool(chambers))).clip(0, 100e3)
    motion = robot.simulate(np.repeat(levels, 50, axis=0), 0.005, obstacles=obstacles)
    points, contacts = motion.position(radii(robot)[0]), motion.contacts
    assert (
        contacts.touching.any() and deepest(robot, obstacles, points) < 1e-3 and not crossings(obstacles, points).any()
    )
    friction = np.array([each.friction for each in obstacles])[contacts.obstacle]
    assert (np.linalg.norm(contacts.force, axis=-1) <= (np.hypot(1, friction) + 0.15) * contacts.normal_force).all()


def test_an_equilibrium_is_pushed_out_of_an_obstacle_and_a_motion_refuses_to_start_in_one():
    wall, beam = Plane((0.1, 0), (-1, 0.5)), Beam(mass=0.0)
    shape = beam.equilibrium(10e3, obstacles=wall)
    np.testing.assert_allclose(shape.contacts.total_force, beam.contact(10e3, wall.point, wall.normal).force, rtol=1e-3)
    with pytest.raises(InvalidValueError, match=r"starts 44\.7 mm inside an obstacle"):
        Beam().simulate([0.0], 0.02, obstacles=wall)
    assert Beam().simulate([0.0], 0.02, start=Beam().equilibrium(obstacles=wall), obstacles=wall).contacts.touching


def test_a_curved_beam_does_not_meet_a_peg_that_only_a_straight_one_would():
    shape = Beam(rest_curvature=10.0, gravity=0).equilibrium(obstacles=Sphere((0.1, 0.002), 0.01))
    assert shape.angle(0.15) == pytest.approx(1.5, abs=1e-4) and not shape.contacts.touching


def test_a_body_may_be_mounted_on_a_plane_but_not_clamped_inside_an_obstacle():
    mounted = TRUNK.equilibrium(CURL, obstacles=Plane((0, 0, 0), (0, 0, 1)))
    np.testing.assert_allclose(mounted.tip, TRUNK.equilibrium(CURL).tip, atol=1e-5)
    with pytest.raises(InvalidValueError, match="overlaps the clamp at the origin by 3 mm"):
        BEAM.equilibrium(obstacles=Plane((0, -0.002), (0, 1)))


def test_an_obstacle_in_mm_is_pointed_out_once(caplog):
    for _ in range(2):
        BEAM.equilibrium(50e3, obstacles=[*PEG, Sphere((60, 40), 20)])
    assert caplog.text.count("obstacles[1] is 52.1 m from a body that is 0.15 m long") == 1
    with pytest.raises(InvalidValueError, match="Sizes are in m"):
        BEAM.equilibrium(obstacles=Sphere((0.06, 0.04), 20))


def test_the_blocked_force_of_a_beam_is_that_of_a_propped_cantilever():
    beam, pressures = Beam(gravity=0.0, base_angle=np.pi / 2), np.array([-2e3, 0.0, 2e3])
    propped = 1.5 * beam.moment_per_pressure * pressures / beam.length
    np.testing.assert_allclose(beam.blocked_force(pressures), np.outer(propped, [-1, 0]), rtol=1e-3, atol=1e-9)
    sagging = Beam().blocked_force([[0.0], [30e3]], payload=[0.0, 0.02])
    assert abs(sagging[0]).max() < 1e-6 and (sagging[1, :, 1] > 0.1).all()


def test_empty_batches_and_motions_have_empty_contacts():
    assert BEAM.equilibrium(np.zeros(0), obstacles=PEG).contacts.total_force.shape == (0, 2)
    assert BEAM.simulate(np.zeros((0, 3)), 0.02, obstacles=PEG).contacts.total_force.shape == (0, 3, 2)
