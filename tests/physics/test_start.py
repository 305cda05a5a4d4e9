"""`simulate` starts from an earlier result."""

import copy
import pickle

import numpy as np
import pytest

from softtwin.errors import InvalidValueError
from softtwin.physics import Arm, Beam, Material, Segment, Spiral, Trunk

MATERIAL = Material(creep=0.5, creep_time=0.3, hysteresis=0.3, hysteresis_width=0.1)
BEAM = Beam(material=MATERIAL, rest_curvature=1.0)
ARM = Arm(material=MATERIAL, rest_pose=(0.05, -0.1))
TRUNK = Trunk(material=MATERIAL)
DT = 0.02

every_robot = pytest.mark.parametrize("robot", [BEAM, ARM, TRUNK], ids=["beam", "arm", "trunk"])


def pressures(robot, *shape):
    chambers = {Beam: (), Arm: (3,), Trunk: (getattr(robot, "chambers", 0),)}[type(robot)]
    return np.random.default_rng(0).uniform(0, 40e3, (*shape, *chambers))


def tips(robot, result):
    """The tip's position, in lengths."""
    return (robot.tip(result) if isinstance(robot, Arm) else result.position(robot.length)) / robot.length


@every_robot
@pytest.mark.parametrize("batch", [(), (1,), (5,), (2, 3)])
def test_runs_in_a_row_are_one_long_run(robot, batch):
    pressure, payload = pressures(robot, 18, *batch), np.linspace(0, 0.02, np.prod(batch, dtype=int)).reshape(batch)
    whole, motion = robot.simulate(pressure, DT, payload), None
    for part in (np.s_[:7], np.s_[7:8], np.s_[8:]):
        motion = robot.simulate(pressure[part], DT, payload, start=motion)
        np.testing.assert_allclose(tips(robot, motion), tips(robot, whole[part]), atol=2e-5)


@every_robot
def test_any_sample_of_any_robot_can_be_continued(robot):
    pressure = pressures(robot, 16, 4)
    first = robot.simulate(pressure[:4], DT)
    motion, whole = robot.simulate(pressure[4:], DT, start=first), tips(robot, robot.simulate(pressure, DT))
    everyone = np.s_[:]
    for start, robots in [
        (motion[5], everyone),
        (motion[np.array(5)], everyone),
        (list(motion)[5], everyone),
        (motion[:6], everyone),
        (motion[2:][3], everyone),
        (motion[:6, 2], 2),
        (motion[-7, [3, 1]], [3, 1]),
        (motion[[5, 5], [3, 1]], [3, 1]),
    ]:
        rest = robot.simulate(pressure[10:, robots], DT, start=start)
        np.testing.assert_allclose(tips(robot, rest), whole[10:, robots], atol=2e-5)


@every_robot
def test_one_start_branches_into_a_batch_and_a_batch_shares_one_pressure(robot):
    pressure = pressures(robot, 10, 3)
    branching, joining = pressure.copy(), pressure.copy()
    branching[:5], joining[5:] = pressure[:5, :1], pressure[5:, :1]
    for first, second, whole in [(pressure[:5, 0], pressure[5:], branching), (pressure[:5], pressure[5:, 0], joining)]:
        rest = robot.simulate(second, DT, start=robot.simulate(first, DT))
        np.testing.assert_allclose(tips(robot, rest), tips(robot, robot.simulate(whole, DT)[5:]), atol=2e-5)


@every_robot
def test_a_robot_stays_at_rest_in_its_equilibrium(robot):
    pressure = pressures(robot, 3)
    resting = robot.equilibrium(pressure, 0.02)
    for start, held in [(resting, pressure), (resting[1], pressure[1])]:
        motion = robot.simulate([held] * 50, DT, 0.02, start=start)
        assert abs(tips(robot, motion) - tips(robot, start)).max() < 1e-3


def test_a_beam_released_from_a_small_sag_swings_at_its_first_frequency():
    beam = Beam(gravity=0.0, damping_time=1e-4)
    start = beam.equilibrium(tip_force=(0.0, 1e-3))
    swing = beam.simulate(np.zeros(4000), 5e-4, start=start).position(beam.length)[:, 1]
    crossings = np.flatnonzero(np.diff(np.sign(swing)))
    frequency = 1.8751**2 * np.sqrt(beam.bending_stiffness / (beam.mass * beam.length**3))
    assert np.pi / (5e-4 * np.diff(crossings).mean()) == pytest.approx(frequency, rel=3e-3)


@pytest.mark.parametrize(
    "robot", [BEAM, TRUNK, Trunk(segments=[Segment(twist_per_pressure=1e-6)])], ids=["beam", "trunk", "twisting"]
)
def test_a_motion_continues_on_a_finer_grid(robot, monkeypatch):
    pressure = pressures(robot, 12, 2)
    whole, first = robot.simulate(pressure, DT), robot.simulate(pressure[:4], DT)
    monkeypatch.setattr("softtwin.physics.beam.model.NODE_COUNTS", (12,))
    monkeypatch.setattr("softtwin.physics.trunk.model.MOTION_GRIDS", dict.fromkeys((3, 4, 6), -1.0) | {9: 0.7})
    second = robot.simulate(pressure[4:8], DT, start=first)
    assert second.modes.size > first.modes.size
    np.testing.assert_allclose(tips(robot, second), tips(robot, whole[4:8]), atol=1e-3)


@pytest.mark.parametrize("robot", [BEAM, TRUNK], ids=["beam", "trunk"])
def test_robots_on_different_grids_continue_together(robot):
    """The second robot is pulled so hard that it needs more nodes than the first."""
    pressure, force = pressures(robot, 12, 2), np.zeros((2, 2 if robot is BEAM else 3))
    force[1, 1] = -8.0
    first = robot.simulate(pressure[:6], DT, tip_force=force)
    assert first[:, 0].modes.size > robot.simulate(pressure[:6, 0], DT).modes.size
    second = robot.simulate(pressure[6:], DT, tip_force=force, start=first)
    whole = robot.simulate(pressure, DT, tip_force=force)
    np.testing.assert_allclose(tips(robot, second), tips(robot, whole[6:]), atol=2e-5)
    alone = robot.simulate(pressure[6:, 1], DT, tip_force=force[1], start=first[:, 1])
    np.testing.assert_array_equal(alone.modes, second[:, 1].modes)


@every_robot
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda result: pickle.loads(pickle.dumps(result))])
def test_a_result_outlives_its_inputs_and_can_be_copied(robot, clone):
    pressure, payload = pressures(robot, 6, 2), np.array([0.0, 0.01])
    motion = robot.simulate(pressure, DT, payload)
    expected = [tips(robot, robot.simulate(pressure, DT, start=motion[k])) for k in (2, -1)]
    pressure[:], payload[:] = 0.0, 0.0
    for k, each in zip((2, -1), expected, strict=True):
        found = robot.simulate(pressures(robot, 6, 2), DT, start=clone(motion)[k])
        np.testing.assert_array_equal(tips(robot, found), each)


def test_the_arms_poses_act_as_a_plain_array():
    poses = ARM.simulate(pressures(ARM, 4, 2), DT)
    assert repr(poses) == repr(np.array(poses)) and isinstance(poses.max(), float)
    assert {type(each) for each in (poses + 1, np.degrees(poses), poses[..., 0], poses.mean(axis=0))} == {np.ndarray}
    for start in (poses[-1, :, :], poses[..., 0, :], poses[-1, ...], poses.copy()):
        assert ARM.simulate(np.zeros((1, 3)), DT, start=start).shape[-1] == 2
    for start in (poses[..., ::-1], poses[-1, :, 0], 2 * poses, np.array(poses), poses.reshape(-1, 2)):
        with pytest.raises(InvalidValueError, match="start must be a result of this Arm"):
            ARM.simulate(np.zeros((1, 3)), DT, start=start)


@every_robot
def test_a_start_that_does_not_fit_is_refused(robot):
    pressure = pressures(robot, 2, 3)
    motion, other = robot.simulate(pressure, DT), ARM if robot is BEAM else BEAM
    for start, message in [
        (robot.replace(material=Material()).equilibrium(pressure[0]), "another robot .* parameters differ"),
        (other.simulate(pressures(other, 2), DT), f"another robot .* type is {type(other).__name__}"),
        (Spiral([1.0], robot.length), "start must be a result"),
        (motion[:, :2], r"do not broadcast together: start \(2,\), pressure and loads \(3,\)"),
        (motion[:0], "start is empty"),
    ]:
        with pytest.raises(InvalidValueError, match=message):
            robot.simulate(pressure, DT, start=start)


@pytest.mark.parametrize("material", [Material(), Material(creep=0.2, hysteresis=0.2, hysteresis_width=0.05)])
def test_a_body_alone_moves_exactly_as_it_does_in_a_batch(material):
    pressures = np.random.default_rng(0).uniform(0, 100e3, (20, 3, 6))
    for body, drive in ((Beam(material=material), pressures[..., 0]), (Trunk(material=material), pressures)):
        alone, among = body.simulate(drive[:, 1], 0.02, 0.02).modes, body.simulate(drive, 0.02, 0.02).modes[:, 1]
        np.testing.assert_array_equal(alone, among[tuple(map(slice, alone.shape))])
