"""The doctor finds each fault of a virtual rig, gently."""

import dataclasses

import pytest

from softtwin.hw.virtual import VirtualRig
from softtwin.lab.bringup.doctor import examine
from softtwin.sim import ArmTwin, BendTwin

pytestmark = pytest.mark.slow


def failures(robot="arm", fault=None, **options):
    rig = VirtualRig(robot, cameras=fault is None or "camera" in fault, **options)
    if fault:
        rig.bench.inject(fault)
    findings = list(examine(rig.setup, rig.pressure, rig.pose, rig.cameras, rig.clock))
    rig.wait(0.5)
    assert rig.bench.venting and findings
    # A valve that is wide open goes on filling for the 10 ms that the supply valve takes to drop.
    share = 0.75 if fault in ("stuck-open", "reversed-plumbing") else 0.2
    assert rig.bench.peak_pressure < share * rig.spec.max_pressure
    return {finding.check: f"{finding.detail} {finding.remedy}" for finding in findings if not finding.passed}


@pytest.mark.parametrize("robot", ["arm", "bend"])
def test_a_sound_rig_passes(robot):
    assert failures(robot) == {}


def test_a_rig_that_differs_from_its_twin_passes():
    air = {"chamber": {"volume": 4.5e-4, "leak": 4e-11}, "valve": {"dead_band": 0.1, "offset": -0.01}}
    assert failures(plant=ArmTwin().replace(arm={"stiffness": 5.0, "mass": 0.3}, pneumatics=air)) == {}


@pytest.mark.parametrize(
    ("robot", "fault", "check", "advice"),
    [
        ("arm", "sensor-offset", "sensor zero", 'zero = ["4.5 kPa", "0.0 kPa", "0.0 kPa"]'),
        ("arm", "sensor-wire", "at rest", "check its wire"),
        ("arm", "reversed-plumbing", "valve direction A", "board.polarity"),
        ("arm", "stuck-closed", "valve direction A", "no sensor answers"),
        ("arm", "stuck-open", "valves", "over-pressure in chamber A"),
        ("arm", "swapped-tubes", "sensor order A", "on input B to input A"),
        ("arm", "leak", "leak A", "soapy water"),
        ("arm", "body-lost", "at rest", "body is lost"),
        ("arm", "camera-slow", "camera rate", "USB bus"),
        ("arm", "swapped-cameras", "camera order A", "camera B to place 1"),
        ("arm", "camera-mirrored", "camera orientation A", '"left-right"'),
        ("arm", "camera-upside-down", "camera orientation A", '"top-bottom"'),
        ("bend", "reversed-plumbing", "pressure loops", "board.polarity"),
    ],
)
def test_a_fault_is_found_with_its_remedy(robot, fault, check, advice):
    found = failures(robot, fault)
    assert next(iter(found)) == check and advice in found[check]


def test_bellows_in_the_wrong_places_are_found():
    a, b, c = ArmTwin().arm.bellow_angles
    found = failures(fault="corrupt-bytes", plant=ArmTwin().replace(arm={"bellow_angles": (a, c, b)}))
    assert list(found) == ["motion B", "motion C"]


@pytest.mark.parametrize("twin", ["twin.toml", ""])
def test_a_robot_that_moves_seven_times_too_far_fails_or_with_no_twin_is_warned_of(twin):
    rig = VirtualRig("bend", plant=BendTwin().replace(pose_sensor={"gain": 7.0}))
    setup = dataclasses.replace(rig.setup, hardware=rig.setup.hardware.replace(twin=twin))
    motion = next(each for each in examine(setup, rig.pressure, rig.pose, None, rig.clock) if "motion" in each.check)
    assert motion.passed == (not twin)
    assert "against a gauge" in (motion.remedy if twin else motion.detail)


def orientations(rig):
    findings = examine(rig.setup, rig.pressure, rig.pose, rig.cameras, rig.clock)
    return [finding for finding in findings if "orientation" in finding.check]


def test_flipped_cameras_are_named_and_the_remedy_puts_them_right():
    rig = VirtualRig("arm", cameras=True, plant=ArmTwin().replace(vision={"build": 4}))
    rig.bench.inject("camera-mirrored", 0)
    rig.bench.inject("camera-upside-down", 0)
    found = orientations(rig)
    assert [each.passed for each in found] == [False, True, True]
    assert "turned by 180°" in found[0].detail and 'place 1 of cameras.flip to "both"' in found[0].remedy

    rig = VirtualRig("arm", cameras=True)
    rig.bench.inject("camera-mirrored", 0)
    rig.cameras.settings = rig.cameras.settings.replace(flip=("left-right", "none", "none"))
    assert [each.detail for each in orientations(rig)] == 3 * ["its picture moves as the twin's does"]


def test_cameras_that_are_all_upside_down_are_found():
    rig = VirtualRig("arm", cameras=True)
    rig.cameras.settings = rig.cameras.settings.replace(flip=3 * ("top-bottom",))
    assert [(each.passed, "upside down" in each.detail) for each in orientations(rig)] == 3 * [(False, True)]
