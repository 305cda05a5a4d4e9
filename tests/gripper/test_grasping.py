"""The gripper in MuJoCo: the task Grasp, its learner, and the test of what a gripper holds."""

import dataclasses
import json
import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

import softtwin
from benchmarks.grasp import sliding_grip
from softtwin.agents.policy import Policy
from softtwin.cli import main
from softtwin.envs import open_task
from softtwin.errors import InvalidValueError
from softtwin.physics import Material
from softtwin.robots.gripper.grasping.objects import Objects, objects_for
from softtwin.sim import ArmTwin, BendTwin, GripperTwin

pytest.importorskip("mujoco.batch", reason="needs the [mujoco] extra")

ROBOTS = Path(__file__).parents[1] / "robots"


def outcomes(task, shares):
    """The last info of one episode, in which the same objects are tried at each share of the pressure range."""
    count = task.size // len(shares)
    task.reset(np.tile(np.arange(count, dtype=np.uint64), len(shares)))
    actions = np.repeat(2 * np.array(shares) - 1, count)[:, None] * np.ones(task.layout.action_size)
    infos = [task.step(actions)[2] for _ in range(task.episode_steps)]
    return {name: values.reshape(len(shares), count, -1)[..., 0] for name, values in infos[-1].items()}


def test_without_an_object_mujoco_agrees_with_the_twin():
    from softtwin.sim.mujoco import MujocoRig

    twin = GripperTwin().replace(gripper={"tilt": 1.0})
    rigs = twin.rig(), MujocoRig(twin)
    for rig in rigs:
        rig.set_load(payload=0.005, tip_force=(0.02, 0.0))
        rig.reset(0)
    for _ in range(25):
        ours, theirs = (rig.step([[60e3]]).true_pose for rig in rigs)
        np.testing.assert_allclose(theirs, ours, atol=0.01)
    np.testing.assert_allclose(*(rig.shape().points() for rig in rigs), atol=0.005 * twin.gripper.finger.length)


def test_the_pull_out_force_of_a_cylinder_is_that_of_sliding_fingertips():
    twin = GripperTwin().replace(gripper={"finger": {"material": Material()}})
    pressures, frictions = np.array([30e3, 60e3, 100e3]), np.array([1.0, 0.3, 0.9])
    found = softtwin.grasp(twin, pressures, 0.07, 0.01, frictions, "cylinder")
    normals = [sliding_grip(twin.gripper, p, 0.035, mu) for p, mu in zip(pressures, frictions, strict=True)]
    np.testing.assert_allclose(found.pull_out_force, 3 * frictions * normals, rtol=0.02)


def test_an_object_is_held_if_it_is_well_below_its_pull_out_force_and_not_above_it():
    found = softtwin.grasp(GripperTwin(), 50e3, [0.075, 0.11, 0.2])
    loads = found.mass * 9.81 / np.maximum(found.pull_out_force, 1e-9)
    assert found.held.shape == (3, 7) and found.fits[:, 0].tolist() == [True, True, False]
    assert found.held[loads < 0.5].all() and not found.held[loads > 1].any() and 0 < found.held[:2].mean() < 1
    assert softtwin.plot(found.closed[0, 0]).axes


def test_the_command_prints_a_table_of_objects():
    options = ["--pressure", "50 kPa", "--diameter", "80 mm", "--mass", "10 g", "--mass", "1 kg", "--json"]
    result = json.loads(CliRunner().invoke(main, ["grasp", *options]).stdout)
    assert result["held"] == [[True, False]] and 0.1 < result["pull_out_forces_n"][0] < 9.81


@pytest.mark.parametrize("rig", ["mujoco", ROBOTS / "bend-floppy.toml", ROBOTS / "bend-stiff.toml"])
def test_more_pressure_holds_more_objects_and_squeezes_them_harder(rig):
    info = outcomes(open_task("Grasp", 24, rig), [0.0, 0.6, 1.0])
    held, squeeze = info["is_success"], info["mean_squeeze"]
    assert 0 == held[0].sum() < held[1].sum() < held[2].sum()
    assert (squeeze[2] - squeeze[1])[held[1] & held[2]].mean() > 0


def test_nothing_of_the_object_is_observed_before_it_is_touched_and_a_fall_ends_the_episode():
    sizes = Objects(diameter=(0.07, 0.07)), Objects(diameter=(0.1, 0.1), mass=(1.0, 1.0))
    envs = [gym.make("softtwin/Grasp-v0", objects=objects) for objects in sizes]
    assert envs[0].observation_space.shape == (3 + 3 + 1 + 1,)
    np.testing.assert_array_equal(*(env.reset(seed=0)[0] for env in envs))
    for _ in range(105):
        results = [env.step(np.array([-0.9], np.float32)) for env in envs]
        np.testing.assert_allclose(results[0][0], results[1][0], atol=1e-6)
        if results[0][2]:
            break
    assert (
        results[0][2]
        and envs[0].unwrapped.task_env.steps[0] > 50
        and results[0][1] == 0
        and not results[0][4]["is_success"]
    )


def test_the_objects_scale_with_the_gripper():
    usual = GripperTwin()
    finger = usual.gripper.finger
    # Twice the length under the same relative weight, with eight times the force.
    scaled = {"length": 0.3, "mass": 8 * finger.mass, "bending_stiffness": 32 * finger.bending_stiffness}
    large = usual.replace(gripper={"finger": scaled | {"moment_per_pressure": 16 * finger.moment_per_pressure}})
    np.testing.assert_allclose(objects_for(large).diameter, 2 * np.array(objects_for(usual).diameter), rtol=0.01)
    np.testing.assert_allclose(objects_for(large).mass, 8 * np.array(objects_for(usual).mass), rtol=0.01)


@pytest.mark.parametrize("mass", [0.1, "10 kg"])
def test_an_object_of_any_mass_rests_on_its_support_until_that_sinks(mass):
    env = gym.make("softtwin/Grasp-v0", objects={"mass": mass, "diameter": "80 mm", "friction": 0.6})
    start = env.reset(seed=0)[1]
    end = [env.step([-1.0]) for _ in range(25)][-1][4]
    assert start["diameter"] == 0.08 and end["object"] == pytest.approx(start["object"], abs=1e-4)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: gym.make("softtwin/Grasp-v0", rig="twin"), "'twin' has no free object to grasp"),
        (lambda: gym.make("softtwin/Grasp-v0", rig=GripperTwin().rig()), "GripperRig has no free object"),
        (lambda: gym.make("softtwin/Grasp-v0", rig=ArmTwin()), "needs a gripper or an actuator"),
        (lambda: gym.make("softtwin/Grasp-v0", objects=Objects(diameter=(0.1, 0.2))), "200 mm does not fit"),
        (lambda: Objects(mass=(0.0, 1.0)), "rising range above zero"),
        (lambda: softtwin.grasp(BendTwin(), 2e5), "pressure must be at most 100000 Pa"),
        (lambda: softtwin.grasp(BendTwin(), 5e4, diameter=80), "diameter must be at most"),
        (lambda: softtwin.grasp(BendTwin(), 5e4, mass=math.nan), "mass"),
        (lambda: softtwin.grasp(BendTwin(), 5e4, shape="cone"), "unknown shape"),
    ],
)
def test_a_mistake_is_named(attempt, cause):
    with pytest.raises(InvalidValueError, match=cause):
        attempt()


@pytest.mark.slow
def test_a_policy_trains_and_its_file_acts_as_it_did_in_training(tmp_path):
    torch = pytest.importorskip("torch")
    from softtwin.agents.policy_export import export_policy
    from softtwin.agents.policy_learning import learner, recipe_for

    recipe = dataclasses.replace(recipe_for("Grasp", "imitation"), envs=24, epochs=40, width=16)
    model = learner("Grasp", "imitation", recipe, 0)
    model.set_logger(pytest.importorskip("stable_baselines3.common.logger").Logger(None, []))
    model.learn(3 * 24 * 200)
    light_and_rough, heavy_and_smooth = model.teacher(torch.tensor([[0, -1.0, 1, 0, 0, 0], [0, 1, -1, 0, 0, 0]]))
    assert light_and_rough < heavy_and_smooth
    export_policy(model, tmp_path / "grasp.onnx")
    policy, seen = Policy(tmp_path / "grasp.onnx", model.task), 0.3 * torch.randn(20, 2, 8)
    expected = model.policy.action_for(model.policy.sequence(seen).clamp(-1, 1)).detach()
    np.testing.assert_allclose([policy(each.numpy())[:, 0] for each in seen], expected, atol=1e-4)


def test_a_run_counts_only_whole_episodes_without_their_support():
    assert softtwin.run("Grasp", "constant:share=0.3", seconds=7, envs=4).scores["episodes"] == 4
    assert softtwin.run("Grasp", "idle", seconds=0.5, episode_seconds=0.5).scores["success_rate"] == 0
