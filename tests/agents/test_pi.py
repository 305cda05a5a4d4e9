import gymnasium as gym
import numpy as np
import pytest

from softtwin.agents import PI, Gains, pi_for, tune_pi
from softtwin.agents.control.tuning import action_axes
from softtwin.envs import TrackingLayout, open_task
from softtwin.envs.tracking import squared_errors
from softtwin.lab.run import roll_out, run
from softtwin.physics import Arm, Beam
from softtwin.registry import find_task

TUNED = {task: Gains(*find_task(task).env.tuned["pi"]) for task in ("softtwin/BendTrack-v0", "softtwin/ArmTrack-v0")}


def rmse(task, gains):
    tracking = open_task(task, 240, randomize=True)
    (channels,) = roll_out(tracking, PI(tracking.layout, gains, tracking.idle), 500, seed=0)
    return np.sqrt(squared_errors(channels).mean())


def test_the_control_law_and_its_anti_windup():
    layout = TrackingLayout(pose_size=2, chambers=3, action_size=3, scale=0.5, dt=0.02, task_size=0)
    controller, observation = PI(layout, Gains(kp=2.0, ki=5.0)), np.zeros(layout.size, np.float32)
    observation[layout.reference] = [0.2, -0.4]
    np.testing.assert_allclose(controller(observation), [0.21, -0.42, -1], rtol=1e-6)
    for _ in range(1000):
        controller(observation)
    np.testing.assert_allclose(controller(-observation), [0.79, -0.58, -1], rtol=1e-6)


@pytest.mark.parametrize("task", TUNED)
def test_pi_settles_on_each_step(task):
    envs = gym.make_vec(task, 60, reference="steps")
    controller, (observations, _) = pi_for(envs), envs.reset(seed=0)
    infos = []
    for _ in range(500):
        observations, _, _, _, info = envs.step(controller(observations))
        infos.append(info)
    reference, pose = (np.array([info[name] for info in infos]) for name in ("reference", "true_pose"))
    held = (reference[75:] == reference[:-75]).all(axis=-1)
    assert np.degrees(np.sqrt(((pose - reference)[75:][held] ** 2).mean())) < 1.0


@pytest.mark.parametrize("task", TUNED)
def test_the_stored_gains_are_as_good_as_the_optimisers(task):
    stored = rmse(task, TUNED[task])
    assert stored == pytest.approx(rmse(task, tune_pi(task, seed=1)), rel=0.04)
    assert all(stored < rmse(task, Gains(TUNED[task].kp, factor * TUNED[task].ki)) for factor in (0.6, 1.6))


def test_another_twin_gets_gains_of_its_own():
    strong = Arm(torque_per_pressure=(3e-4,) * 3)
    borrowed = PI(open_task("ArmTrack").layout, TUNED["softtwin/ArmTrack-v0"])
    assert run("ArmTrack", rig=strong).rmse_deg < 0.6 * run("ArmTrack", borrowed, strong).rmse_deg


def test_pi_follows_the_twins_own_directions():
    swapped = Arm(bellow_angles=np.radians([100, -20, -140]))
    assert run("ArmTrack", rig=swapped).rmse_deg < 5
    np.testing.assert_allclose(action_axes("BendTrack", Beam(moment_per_pressure=-1e-6)), [[-1]])
