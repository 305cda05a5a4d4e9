"""The arm in PyBullet, against the twin and against closed forms."""

import copy
import subprocess
import sys
from importlib.util import find_spec
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest

import softtwin
from softtwin.physics import Arm
from softtwin.rig import SimulatedRig
from softtwin.sim import ArmTwin, BendTwin, Randomization
from softtwin.sim.bullet_urdf import LINK_RADIUS, Solid, urdf

if not find_spec("pybullet"):
    pytest.skip("needs the [bullet] extra", allow_module_level=True)

from softtwin.sim.bullet import BulletRig
from tests.sim import test_rates

HANGING = ArmTwin().replace(arm={"gravity": (0, 0, 9.81)})
BALL = Solid(shape="sphere", position=(0.2, 0.0, 0.5), mass=0.05)
FITTED = {
    "gyration": 0.4,  # Less than any solid with this centre of mass has.
    "axial_gyration": 0.4,
    "gravity": (0, 3, 9),
    "rest_pose": (0.05, -0.1),
    "residual": {"lever": 1.0, "alpha": (0.1, 0, 0, 0.2, 0, 0)},
}


def held(rig, setpoints, steps):
    return [rig.step(np.broadcast_to(setpoints, (rig.spec.size, 3))) for _ in range(steps)][-1]


@pytest.mark.parametrize(
    ("arm", "top", "most_deg"),
    [({}, 30e3, 0.05), ({}, 90e3, 0.15), (FITTED, 30e3, 0.05), ({"stiffness": 300, "damping": 2}, 90e3, 0.005)],
    ids=["usual", "into the end stops", "fitted", "stiff"],
)
def test_without_contact_it_moves_as_the_twin_does(arm, top, most_deg):
    twin, random = ArmTwin().replace(arm=arm), np.random.default_rng(0)
    rigs = twin.rig(4, Randomization()), BulletRig(twin, 4, Randomization())
    setpoints, poses = random.uniform(0, top, (12, 4, 3)).repeat(12, axis=0), []
    for rig in rigs:
        assert isinstance(rig, SimulatedRig)
        rig.set_load(payload=[0, 0.02, 0.05, 0.1])
        rig.reset(0)
        poses.append([rig.step(each).true_pose for each in setpoints[:72]])
        rig.set_load(payload=0.03, tip_force=(1, -2, 0.5), mask=np.array([True, False, True, False]))
        poses[-1] += [rig.step(each).true_pose for each in setpoints[72:]]
    ours, theirs = np.degrees(poses)
    assert 0 < np.sqrt(np.mean((ours - theirs) ** 2)) < most_deg < ours.std() / 20


def test_a_seed_gives_the_twins_payload_reference_delay_and_pictures():
    settings = {"randomize": True, "pixels": True}
    envs = [gym.make("softtwin/ArmTrack-v0", rig=rig, **settings).unwrapped for rig in ("twin", "bullet")]
    results = []
    for env in envs:
        env.reset(seed=5)
        seen, *_, info = [env.step(np.float32([0.1, -0.2])) for _ in range(30)][-1]
        results.append((seen["pixels"], env.rig.true_state().payload, info["reference"], env.task_env.reading.pose_age))
    np.testing.assert_equal(results[0][1:], results[1][1:])
    assert abs(results[0][0] - results[1][0].astype(float)).mean() < 0.5 < results[0][0].std()


def test_a_wall_stops_the_arm_with_the_force_that_balances_its_torque():
    arm, pressures, wall = Arm(), (0, 30e3, 30e3), 0.05
    rig = BulletRig(arm, objects=[Solid(size=(0.1, 0.4, 0.2), position=(wall + 0.05, 0, 0.4), friction=0)])
    rig.reset(0)
    tip, force = arm.tip(held(rig, pressures, 100).true_pose[0]), rig.contact_force()[0]
    assert tip[0] == pytest.approx(wall - LINK_RADIUS * arm.length, abs=1e-4)
    assert force[0] < -3 and abs(force[1:]).max() < 1e-3
    balanced = arm.equilibrium(rig.true_state().pressures[0], tip_force=force)
    np.testing.assert_allclose(arm.tip(balanced), tip, atol=1e-3)


def test_sliding_a_block_takes_its_weight_times_the_friction():
    table = Solid(size=(1, 1, 0.02), position=(0, 0, 0.38), friction=0.4)
    block = Solid(size=(0.06, 0.2, 0.04), position=(0.045, 0, 0.35), mass=0.2, friction=0.1)
    rig = BulletRig(HANGING, objects=[table, block])
    rig.reset(0)
    forces = [(held(rig, (0, p, p), 1), rig.contact_force()[0])[1] for p in np.linspace(0, 10e3, 150)]
    along, _, down = -np.mean(forces[90:], axis=0)
    assert rig.true_bodies()[0, 0, 0] > 0.06
    assert along == pytest.approx(np.sqrt(0.4 * 0.1) * (0.2 * 9.81 + down), rel=0.05)


def test_a_falling_ball_is_seen_as_late_as_the_pose():
    rig = BulletRig(ArmTwin(pose_sensor={"delay": 0.05, "noise": 0}), objects=[BALL])
    np.testing.assert_array_equal(rig.reset(0).bodies, [[BALL.position]])
    reading = held(rig, 0, 25)
    fallen = 0.5 - np.array([rig.true_bodies()[0, 0, 2], reading.bodies[0, 0, 2]])
    np.testing.assert_allclose(np.sqrt(2 * fallen / 9.81), [0.5, 0.45], atol=3e-3)
    assert reading.bodies_age == 0.05


def test_a_masked_reset_and_a_copy_leave_the_others_alone():
    rig = BulletRig(size=2, objects=[BALL])
    rig.set_load(payload=0.05, tip_force=(0.5, 0, 0))
    rig.reset(0)
    held(rig, (20e3, 0, 0), 5)
    untouched, first = copy.deepcopy(rig), np.array([True, False])
    rig.place([[0.1, 0.2, 0.3]], first)
    rig.reset(1, first)
    np.testing.assert_array_equal(rig.true_bodies()[0], [[0.1, 0.2, 0.3]])
    for ours, theirs in zip(held(rig, 0, 5)[:8], held(untouched, 0, 5)[:8], strict=True):
        np.testing.assert_array_equal(ours[1], theirs[1])


def test_a_load_that_it_cannot_follow_is_an_error():
    rig = BulletRig()
    rig.reset(0)
    rig.set_load(tip_force=(1e6, 0, 0))
    with pytest.raises(softtwin.errors.SolverError):
        held(rig, 0, 10)


def test_servers_end_with_their_rig():
    import pybullet

    closed, dropped = BulletRig(), BulletRig()
    servers = [(rig.reset(0), rig.world._servers[0].id)[1] for rig in (closed, dropped)]
    closed.close()
    closed.close()
    del dropped
    assert not any(map(pybullet.isConnected, servers))
    closed.reset(0)
    assert held(closed, 0, 1).time == 0.02


def test_the_urdf_holds_the_parameters():
    robot = ElementTree.fromstring(urdf(Arm(length=0.5, mass=0.3, gyration=3**-0.5)))
    link = robot.find("link[@name='link']/inertial")
    assert (link.find("mass").get("value"), link.find("origin").get("xyz")) == ("0.3", "0 0 0.25")
    assert float(link.find("inertia").get("ixx")) == pytest.approx(0.3 * 0.5**2 / 12)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gym.make("softtwin/BendTrack-v0", rig="bullet"), "is the arm"),
        (lambda: BulletRig(BendTwin()), "arm only"),
        (lambda: BulletRig(size=1025), "1,024"),
        (lambda: BulletRig(longest_step=0), "longest_step"),
        (lambda: BulletRig(objects=BALL), "list of Solid"),
        (lambda: BulletRig(objects=[BALL]).place([np.nan, 0, 0]), "positions must be finite"),
        (lambda: BulletRig().picture(), "reset first"),
        (lambda: Solid(shape="cylinder", size=(1, 2, 3)), "must be equal"),
        (lambda: Solid(size=(1, 0, 1)), "above zero"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(softtwin.SofttwinError, match=words):
        call()


def test_it_names_its_extra_and_prints_nothing():
    script = """
import sys, gymnasium, softtwin
sys.modules["pybullet"] = None
try:
    gymnasium.make("softtwin/ArmPush-v0")
except softtwin.errors.MissingExtraError as error:
    print(error)
del sys.modules["pybullet"]
env = gymnasium.make("softtwin/ArmPush-v0", render_mode="rgb_array")
env.reset(), env.step(env.action_space.sample()), env.render()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    (line,) = done.stdout.splitlines()
    assert "[bullet]" in line and not done.stderr


@pytest.mark.parametrize("name", ["arm", "strong arm"])
@pytest.mark.parametrize("rate", [10, 60, 144])
def test_the_motion_is_the_twins_at_every_rate(name, rate):
    twin = test_rates.quiet(test_rates.TWINS[name])
    rig = BulletRig(twin)
    rig.set_control_rate(rate)
    assert test_rates.difference(rig, test_rates.play(twin.rig(control_rate=200))) < 0.01


def test_a_falling_object_is_tracked_with_its_delay_at_a_slow_rate():
    rig = BulletRig(ArmTwin(pose_sensor={"delay": 0.05, "noise": 0}), objects=[BALL])
    rig.set_control_rate(10)
    start = rig.reset(0).bodies[0, 0, 2]
    fallen = start - [rig.step(np.zeros((1, 3))) for _ in range(3)][-1].bodies[0, 0, 2]
    assert fallen == pytest.approx(0.5 * 9.81 * 0.25**2, abs=0.004)


def test_a_snapshot_is_exact_in_contact():
    table, block = Solid(size=(1, 1, 0.1), position=(0, 0, 0.42)), Solid(position=(-0.07, 0, 0.33), mass=0.1)
    wall = Solid(size=(0.1, 0.4, 0.1), position=(0.09, 0, 0.3))
    setpoints = np.array([[4e4, 0, 0], [0, 4e4, 4e4]])

    def make():
        return BulletRig(HANGING, 2, Randomization(), [table, block, wall]).filmed()

    test_rates.assert_restores(make, setpoints)
    rig = make().rig
    rig.reset(0)
    assert abs([rig.step(setpoints) for _ in range(15)][-1].bodies[0, 0, 0] + 0.07) > 0.01
    forces = rig.contact_force()
    rig.get_state()
    assert abs(forces).max() > 1 and (rig.contact_force() == forces).all()
