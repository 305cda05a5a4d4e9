"""Motion capture, against its library's mock, which uses no network."""

import importlib.util
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from softtwin.errors import InvalidValueError
from softtwin.hw.config import Hardware, Setup
from softtwin.hw.mocap.driver import MocapPose, angles, fit_sphere, rotation
from softtwin.physics import Arm
from softtwin.registry import find_robot
from softtwin.sim import ArmTwin
from tests.hw.slow_time import eventually

needs_library = pytest.mark.skipif(not importlib.util.find_spec("motioncapture"), reason="needs motioncapture")

POSE, PIVOT = np.radians([20.0, -10.0]), np.array([1.0, 0.8, -2.0])


def setup_of(**pose):
    pose = {"driver": "mock", "pivot": tuple(PIVOT), "radius": 0.35, "axes": ("+x", "-z", "+y")} | pose
    return Setup.of(Hardware().replace(robot="arm", max_pressure=5e4, pose=pose), ArmTwin())


def streaming(position, **pose):
    body = "tip({},{},{},1,0,0,0)".format(*position)
    return closing(MocapPose(setup_of(**pose), rigid_bodies=body, frequency=200))


def y_up(tip):
    return PIVOT + np.array([tip[0], tip[2], -tip[1]])


def test_the_angles_undo_the_arms_kinematics():
    for pose in np.random.default_rng(0).uniform(-1.2, 1.2, (50, 2)):
        assert angles(Arm().tip(pose), 0.35) == pytest.approx(pose)


@needs_library
def test_a_body_in_a_y_up_frame_gives_the_pose():
    with streaming(y_up(Arm().tip(POSE))) as driver:
        assert eventually(driver.read)
        first = driver.read()
        assert first.value == pytest.approx(POSE, abs=1e-5)
        assert first.detail[0] == pytest.approx(Arm().tip(POSE), abs=1e-6)
        assert eventually(lambda: driver.read().time > first.time)


@needs_library
def test_a_pose_in_metres_is_the_position_from_the_base():
    setup = setup_of(radius=None)
    setup = replace(setup, robot=find_robot("trunk"))
    body = "tip({},{},{},1,0,0,0)".format(*y_up([0.1, -0.05, 0.2]))
    with closing(MocapPose(setup, rigid_bodies=body)) as driver:
        assert eventually(driver.read).value == pytest.approx([0.1, -0.05, 0.2], abs=1e-6)


@needs_library
@pytest.mark.parametrize(
    ("position", "pose", "cause"),
    [
        (y_up([0, 0, 0.35]), {"body": "wand"}, "'wand' is lost"),
        ([0, 0, 0], {}, "'tip' is lost"),
        (y_up([0, 0, 0.8]), {}, "800 mm from the pivot"),
        (y_up([0, 0, -0.35]), {}, "behind the pivot"),
    ],
)
def test_a_lost_or_wrong_body_gives_no_pose(position, pose, cause):
    with streaming(position, **pose) as driver:
        assert eventually(lambda: driver.read() is None and cause in driver.trouble)


def test_a_system_has_no_default_host():
    with pytest.raises(InvalidValueError, match=r"must set pose\.host"):
        MocapPose(setup_of(driver="vicon"))


@pytest.mark.parametrize("axes", [("+x", "+z", "+y"), ("+x", "-x", "+z")])
def test_axes_must_be_right_handed(axes):
    with pytest.raises(InvalidValueError, match="right-handed"):
        rotation(axes)


def sweep(poses):
    return PIVOT + Arm().tip(poses) + np.random.default_rng(1).normal(0, 3e-4, (len(poses), 3))


def test_the_pivot_and_radius_are_found():
    sphere = fit_sphere(sweep(np.random.default_rng(0).uniform(-0.4, 0.4, (1000, 2))))
    assert sphere.pivot == pytest.approx(PIVOT, abs=1.5e-3) and sphere.radius == pytest.approx(0.35, abs=1.5e-3)
    assert sphere.rms == pytest.approx(3e-4, rel=0.2)


TURN = np.linspace(0, 2 * np.pi, 500)


@pytest.mark.parametrize(
    "poses",
    [np.zeros((500, 2)), np.c_[0.5 * np.sin(TURN), 0 * TURN], 0.3 * np.c_[np.sin(TURN), np.cos(TURN)]],
    ids=["still", "one arc", "one ring"],
)
def test_motion_that_does_not_fix_the_sphere_is_refused(poses):
    with pytest.raises(InvalidValueError, match="moved too little"):
        fit_sphere(sweep(poses))
