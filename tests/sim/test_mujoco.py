"""The robots in MuJoCo agree with their twins, touch a scene as statics says, and export as plain models."""

import copy
import json
import pickle
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

import softtwin
from softtwin.cli import main
from softtwin.errors import FileError, InvalidValueError, RigError, SolverError
from softtwin.physics import Arm, Beam, Capsule, Material, Plane, Segment, Sphere, Trunk
from softtwin.sim import ArmTwin, BendTwin, GripperTwin, Randomization, TrunkTwin, load_twin, twin_of

mujoco = pytest.importorskip("mujoco", reason="needs the [mujoco] extra")

from benchmarks.mujoco_rig import ROBOTS, disagreement, tips  # noqa: E402
from softtwin.sim.mujoco import MujocoRig, export_mjcf  # noqa: E402

EVERY_LAW = Material(
    quadratic=0.2,
    creep=0.5,
    creep_time=0.2,
    hysteresis=0.4,
    hysteresis_width=0.1,
    slow_creep=0.3,
    slow_creep_time=2.0,
    second_hysteresis=0.2,
    second_hysteresis_width=0.4,
    friction=0.03,
    final_stiffness=0.7,
)
ODD_TRUNK = Trunk(
    segments=[
        Segment(taper=0.8, coupling=0.3, twist_per_pressure=(5e-7, 0, 0), connector_length=0.02, connector_mass=0.02),
        Segment(bending_stiffness=(0.02, 0.03), rest_curvature=(1.0, -2.0), rest_extension=0.05),
    ],
    gravity=(4.0, 0.0, 9.0),
)
ODD_BEAM = Beam(base_angle=0.5, rest_curvature=-3.0, damping_time=0.03)
ODD_ARM = Arm(rest_pose=(0.1, -0.05), gravity=(2.0, 0.0, 9.0))
BALL = '<body name="ball" pos="0.1 0 0.04"><freejoint/><geom size="0.01" mass="0.005"/></body>'


def scene(bodies, rest=""):
    return mujoco.MjSpec.from_string(f"<mujoco><worldbody>{bodies}</worldbody>{rest}</mujoco>")


def held(rig, pressure, steps):
    return [rig.step(np.full((rig.spec.size, rig.chambers), pressure)) for _ in range(steps)][-1]


@pytest.mark.parametrize(
    "twin",
    [
        BendTwin(),
        ArmTwin(),
        TrunkTwin(),
        GripperTwin(),
        *(load_twin(ROBOTS / f"{name}.toml") for name in ("bend-floppy", "bend-tiny-soft", "arm-heavy")),
        *(twin_of(each.replace(material=EVERY_LAW)) for each in (ODD_BEAM, ODD_ARM, ODD_TRUNK)),
    ],
    ids=lambda twin: twin.robot,
)
def test_without_contact_it_agrees_with_the_twin_on_randomised_robots(twin):
    assert disagreement(twin, Randomization(), 1.2) < 0.5


def test_a_tapered_trunk_that_whips_its_payload_about_agrees_too():
    assert disagreement(twin_of(Trunk(segments=[Segment(length=0.25, taper=0.5)])), seconds=1.2) < 0.5


@pytest.mark.parametrize(
    ("robot", "obstacles"),
    [
        (Beam(damping_time=0.03), [Sphere((0.09, 0.04), 0.001, friction=0.3), Plane((0, -0.01), (0, 1))]),
        (Trunk(), [Capsule((-0.05, -1, 0.2), (-0.05, 1, 0.2), 0.01, friction=0.3)]),
    ],
    ids=["beam", "trunk"],
)
def test_a_task_among_obstacles_moves_as_on_the_twin(robot, obstacles, tmp_path):
    twin_of(robot).save(tmp_path / "twin.toml")
    task = "softtwin/BendTrack-v0" if isinstance(robot, Beam) else "softtwin/TrunkTrack-v0"
    paths = []
    for engine, given in (("", obstacles), ("mujoco:", obstacles), ("", [])):
        rig = gym.make(task, rig=f"{engine}{tmp_path}/twin.toml", obstacles=given, envelope="declared").unwrapped.rig
        rig.reset(0)
        paths.append([(rig.step(6e4 * np.eye(rig.chambers)[:1]), tips(rig))[1] for _ in range(40)])
    near, free = np.linalg.norm(np.subtract(paths[1:], paths[0]), axis=-1).max(axis=(1, 2))
    assert near < 0.01 and free > 0.1


@pytest.mark.parametrize(
    "beam",
    [Beam(base_angle=-np.pi / 2), Beam(base_angle=np.pi / 2), Beam(bending_stiffness=0.05)],
    ids=["hanging", "upright", "stiff"],
)
def test_a_finger_rests_on_a_rough_peg_with_the_twins_force_and_neither_hops_nor_creeps(beam):
    twin = BendTwin().replace(beam=beam.replace(damping_time=0.03))
    free = beam.equilibrium(20e3)
    inward = np.array([-np.sin(free.angle(0.12)), np.cos(free.angle(0.12))])
    pegs = [Plane((0.3, 0), (-1, 0)), Sphere(free.position(0.12) + 0.015 * inward, 0.015, friction=0.4)]
    rigs = twin.rig(obstacles=pegs), MujocoRig(twin, obstacles=pegs)
    poses = [(rig.reset(0), held(rig, 60e3, 150).true_pose)[1] for rig in rigs]
    expected, found = (rig.contacts() for rig in rigs)
    size = np.linalg.norm(expected.total_force)
    assert size > 0.3 and poses[1] == pytest.approx(poses[0], abs=0.004)
    np.testing.assert_allclose(found.force_by_obstacle, expected.force_by_obstacle, atol=0.05 * size)
    np.testing.assert_allclose(found.total_force, rigs[1].contact_force()[:, :2], atol=1e-9)
    assert found.arc_length[0, 0] == pytest.approx(expected.arc_length[0, 0], abs=0.004)


def test_the_contacts_of_a_trunk_on_a_turned_mount_are_in_its_own_frame():
    wall, flange = Plane((-0.04, -0.02, 0), (1, 0.3, 0), friction=0.5), '<site name="f" pos="1 2 3" euler="0 0 70"/>'
    rig = MujocoRig(Trunk(), 2, scene=scene(flange), mount="f", links=6, obstacles=wall)
    rig.reset(0)
    assert not rig.contacts().touching.any()
    for _ in range(60):
        rig.step([[8e4, 0, 0, 6e4, 0, 0], [0] * 6])
    found = rig.contacts()
    assert found.touching.tolist() == [True, False] and abs(wall.distance(found[0].point)).max() < 1e-4
    np.testing.assert_allclose(found.total_force, rig.contact_force(), atol=1e-9)
    np.testing.assert_allclose(found.force @ wall.normal, found.normal_force, atol=1e-9)


def test_a_coarser_chain_is_further_from_the_twin_by_the_square_of_its_elements():
    coarse, fine = (disagreement(BendTwin(), seconds=0.8, links=links) for links in (4, 8))
    assert 3 < coarse / fine < 5


@pytest.mark.parametrize("robot", [ODD_BEAM, ODD_ARM, ODD_TRUNK], ids=type)
def test_loads_that_change_in_a_run_act_as_on_the_twin(robot):
    rigs = twin_of(robot).rig(2), MujocoRig(robot, 2)
    for rig in rigs:
        rig.reset(0)
        rig.set_load(robot.mass, np.array([1.0, -0.5, 0.5])[: rig.force_size] * 5 * robot.mass, np.array([False, True]))
        held(rig, 0.0, 8)
    assert np.linalg.norm(tips(rigs[0])[1] - tips(rigs[0])[0]) > 0.05
    np.testing.assert_allclose(tips(rigs[1]), tips(rigs[0]), atol=0.004)
    twin, ours = (rig.true_state().velocity[1] for rig in rigs)
    assert np.linalg.norm(ours - twin) < 0.1 * np.linalg.norm(twin)


def test_the_blocked_force_on_a_scene_is_that_of_statics():
    beam = Beam(radius=0.005, damping_time=0.03)
    rig = MujocoRig(
        beam, scene=scene('<geom type="plane" size="1 1 1" pos="0 0 0.035" zaxis="0 0 -1" condim="1" priority="1"/>')
    )
    rig.reset(0)
    held(rig, 30e3, 100)
    expected = beam.contact(rig.true_state().pressures[0, 0], (0.0, 0.03), (0.0, -1.0)).force
    assert expected[1] < -0.05
    np.testing.assert_allclose(rig.contact_force()[0], [*expected, 0.0], atol=0.03 * abs(expected[1]))


def test_a_robot_starts_at_rest_on_what_is_in_its_way_and_leaves_the_others_alone():
    table = scene('<geom type="plane" size="1 1 1" pos="0 0 -0.012"/>' + BALL.replace("0.1 0 ", "0.1 0.1 "))
    rig = MujocoRig(BendTwin(), 2, scene=table)
    start = rig.reset(0)
    assert not start.time.any() and tips(rig)[0, 1] * 0.15 == pytest.approx(-0.012 + 0.0075, abs=2e-4)
    np.testing.assert_allclose(rig.true_bodies()[0], [[0.1, 0.04, -0.1]], atol=1e-12)
    np.testing.assert_allclose(held(rig, 0.0, 10).true_pose, start.true_pose, atol=2e-3)
    undisturbed = copy.deepcopy(rig)
    rig.reset(5, np.array([True, False]))
    assert (held(rig, 4e4, 5).pose[1] == held(undisturbed, 4e4, 5).pose[1]).all()


def test_a_mount_that_turns_the_robot_gives_the_twin_of_that_mounting():
    rig = MujocoRig(
        Beam(damping_time=0.03), scene=scene('<site name="wall" pos="1 2 3" euler="0 -45 0"/>'), mount="wall"
    )
    expected = Beam(base_angle=np.pi / 4).equilibrium().angle(0.15) - np.pi / 4
    assert rig.reset(0).true_pose[0, 0] == pytest.approx(expected, rel=0.01)


def test_another_robot_carries_ours_and_starts_at_its_keyframe():
    lift = '<body name="lift"><joint name="z" type="slide"/><geom type="box" size=".02 .02 .02" pos="-.02 0 0"/></body>'
    motor = '<actuator><position joint="z" kp="2000" dampratio="1"/></actuator>'
    motor += '<keyframe><key qpos="0.3" ctrl="0.3"/></keyframe>'
    rig = MujocoRig(BendTwin(), scene=scene(lift, '<option integrator="implicitfast"/>' + motor), mount="lift")
    rest = rig.reset(0).true_pose
    assert rig.world.joint("z").qpos[0, 0] == 0.3 and not rig.contact_force().any()
    rig.world.ctrl[:] = 0.32
    assert held(rig, 0.0, 1).true_pose < rest - 0.05  # The actuator lags behind the lift.
    assert held(rig, 0.0, 50).true_pose == pytest.approx(rest, abs=0.02)
    assert rig.world.joint("z").qpos[0, 0] == pytest.approx(0.32, abs=1e-3)


def test_the_defaults_and_options_of_a_scene_do_not_change_the_robot():
    options = """<compiler angle="radian" fusestatic="true" inertiafromgeom="true"/>
    <option integrator="discrete"><flag sensor="disable" sleep="enable"/></option>
    <default><joint damping="5" armature="1" frictionloss="1" range="0 0.01"/><geom density="9000"/></default>"""
    assert disagreement(twin_of(ODD_TRUNK), seconds=0.4, scene=scene("", options)) < 0.5


def test_a_mesh_in_a_file_is_thrown_and_tracked(tmp_path):
    (tmp_path / "wedge.obj").write_text("v 0 0 0\nv 2 0 0\nv 0 2 0\nv 0 0 2\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")
    body = '<body pos="0.1 -0.004 0.0"><freejoint/><geom type="mesh" mesh="wedge"/></body>'
    asset = '<asset><mesh name="wedge" file="wedge.obj" scale="0.01 0.01 0.01"/></asset>'
    (tmp_path / "scene.xml").write_text(f"<mujoco>{asset}<worldbody>{body}</worldbody></mujoco>")
    rig = MujocoRig(BendTwin(), scene=tmp_path / "scene.xml")
    rig.reset(0)
    reading = held(rig, 8e4, 6)
    assert rig.true_bodies()[0, 0, 1] > 0.005  # In free fall it would be at -0.07.
    assert 0 < np.linalg.norm(reading.bodies - rig.true_bodies()) < 0.02


@pytest.mark.parametrize("twin", [BendTwin(), ArmTwin(), TrunkTwin()], ids=lambda twin: twin.robot)
def test_a_state_and_a_copy_continue_exactly_in_contact(twin):
    def build():
        return MujocoRig(twin, 2, Randomization(), scene(BALL.replace("0.1 0 0.04", "0.1 0 0.01")), links=6)

    def run(rig):
        reading = held(rig, 3e4, 8)
        return np.r_[reading.pose.ravel(), reading.pressures.ravel(), reading.bodies.ravel()]

    rig, other = build(), build()
    rig.reset(0)
    held(rig, 1e4, 3)
    state, clone = pickle.loads(pickle.dumps(rig.get_state())), pickle.loads(pickle.dumps(rig))
    expected = run(rig)
    rig.set_load(payload=0.02)
    rig.world.expand("opt.gravity")[:] = 1.0
    for each in rig, other:
        each.set_state(state)
    assert all((run(each) == expected).all() for each in (rig, other, clone))
    with pytest.raises(InvalidValueError, match="this state is of a rig with another"):
        MujocoRig(twin, 2, Randomization(), scene(BALL), links=6).set_state(state)


def test_a_robot_does_not_depend_on_its_batch():
    alone, among = (MujocoRig(BendTwin(), size, Randomization()) for size in (1, 11))
    alone.reset(9), among.reset(0)
    assert held(alone, 5e4, 5).true_pose[0] == pytest.approx(held(among, 5e4, 5).true_pose[9], abs=1e-12)


def test_divergence_is_an_error_and_a_reset_recovers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log.
    rig = MujocoRig(BendTwin(), 2, scene=scene(BALL))
    rig.reset(0)
    rig.world.qvel[1, 0] = 1e12
    with pytest.raises(SolverError, match=r"robot 1, a .* has diverged"):
        held(rig, 0.0, 1)
    with pytest.raises(RigError, match="call reset"):
        held(rig, 0.0, 1)
    rig.reset(0)
    held(rig, 0.0, 2)
    rig.set_load(tip_force=(1e5, 1e5))
    with pytest.raises(SolverError, match="MuJoCo cannot follow"):
        held(rig, 0.0, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mount": "flang", "scene": scene('<site name="flange"/>')}, "Did you mean 'flange'"),
        ({"scene": scene("", '<option integrator="RK4"/>')}, "must not be RK4"),
        ({"scene": scene('<body name="softtwin"/>')}, "softtwin"),
        ({"scene": "missing.xml"}, "is not a file"),
        ({"scene": scene('<geom type="box" size="1 1 1"/>')}, "deep in the scene"),
        ({"links": 1}, "links"),
        ({"longest_step": 0.0}, "longest_step"),
        ({"twin": 3}, "give a twin"),
        ({"scene": scene('<geom type="plane" size="1 1 1"/>')}, "7.5 mm deep in the scene at its clamp"),
        ({"obstacles": Plane((0, 0.03), (0, 1))}, "its normal must point into free space"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((InvalidValueError, FileError), match=message):
        MujocoRig(**{"twin": BendTwin()} | options).reset(0)


def test_envs_and_jobs_run_a_twins_file_in_mujoco_as_on_the_twin():
    path = ROBOTS / "bend-stiff.toml"
    envs = [
        gym.make_vec("softtwin/BendTrack-v0", 3, rig=rig, randomize=True, control_rate=30)
        for rig in (path, f"mujoco:{path}")
    ]
    assert isinstance(envs[1].unwrapped.rig, MujocoRig)
    for env in envs:
        env.reset(seed=0)
    poses = [[env.step(np.full((3, 1), 0.5))[4]["true_pose"] for _ in range(15)] for env in envs]
    np.testing.assert_allclose(*poses, atol=0.005)
    twin, ours = softtwin.compare("BendTrack", ["pi"], [path, f"mujoco:{path}"], episodes=1, episode_seconds=2.0)
    assert ours.rig == "mujoco:bend-stiff.toml"
    assert ours.scores["rmse_deg"] == pytest.approx(twin.scores["rmse_deg"], rel=0.02)
    with pytest.raises(InvalidValueError, match="does not run the 'bend' robot"):
        gym.make("softtwin/BendTrack-v0", rig=f"bullet:{path}")


@pytest.mark.parametrize(
    "robot",
    [ODD_BEAM, ODD_ARM, ODD_TRUNK, load_twin(ROBOTS / "bend-tiny-soft.toml").beam.replace(material=Material())],
    ids=type,
)
def test_the_plain_model_of_an_ideal_material_rests_where_statics_says(robot, tmp_path):
    exported = export_mjcf(robot, tmp_path / "robot.xml")
    assert not any(word in " ".join(exported.left_out) for word in ("creep", "hysteresis", "nonlinear", "residual"))
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml"))
    data = mujoco.MjData(model)
    data.ctrl = model.actuator_ctrlrange[:, 1] * np.resize([0.4, 0.1, 0.25, 0.0], model.nu)
    mujoco.mj_step(model, data, 3000)
    tip = data.site(f"{type(robot).__name__.lower()}/tip").xpos @ data.body("base").xmat.reshape(3, 3)
    rest = robot.equilibrium(data.ctrl.squeeze())
    expected = robot.tip(rest) if isinstance(robot, Arm) else rest.position(robot.length)
    assert np.linalg.norm(tip[: len(expected)] - expected) < 0.003 * robot.length


def test_the_command_says_what_the_model_leaves_out_and_guards_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ArmTwin().replace(arm={"residual": {"lever": 0.5}}).save("arm.toml")
    result = json.loads(CliRunner().invoke(main, "export arm.toml --out arm.xml --json").stdout)
    assert result["controls"] == ["p_a", "p_b", "p_c"]
    assert {"creep", "hysteresis", "the calibration's residual terms"} < set(result["left_out"])
    assert all(each in Path("arm.xml").read_text() for each in result["left_out"])
    for words, message in {
        "arm.toml --out arm.xml": "exists",
        "arm.toml --out a.csv": ".xml",
        "a.h5 --out a.xml": "TOML",
    }.items():
        refused = CliRunner().invoke(main, f"export {words}")
        assert refused.exit_code and message in refused.output


def test_the_exported_gripper_lifts_a_can_on_a_wrist_in_plain_mujoco(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example = Path(__file__).parents[2] / "examples" / "wrist.py"
    for words in ("twin gripper --out gripper.toml", "export gripper.toml --out gripper.xml"):
        assert f"softtwin {words}" in example.read_text() and CliRunner().invoke(main, words).exit_code == 0
    runpy.run_path(str(example))
    carried, lifted = (float(word) for word in capsys.readouterr().out.split() if word.lstrip("-").isdigit())
    assert carried == pytest.approx(200, abs=10) and lifted > 130
    assert "import softtwin" not in example.read_text()
