import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import lsq_linear

from softtwin.agents import MPC, controller_for
from softtwin.agents.control import mpc
from softtwin.agents.control.feedforward import InverseTwin, Tuning, with_feedforward
from softtwin.envs import open_task
from softtwin.envs.tracking import squared_errors
from softtwin.errors import InvalidValueError
from softtwin.lab.run import roll_out, run
from softtwin.physics import Arm
from softtwin.registry import find_task
from softtwin.sim import ArmTwin

TUNED = {
    task: Tuning(*find_task(task).env.tuned["pi-ff"]) for task in ("softtwin/BendTrack-v0", "softtwin/ArmTrack-v0")
}


@pytest.mark.parametrize("task", TUNED)
def test_mpc_and_feedforward_beat_pi_on_unknown_plants(task):
    pi, feedforward, planned = (run(task, name, randomize=True).rmse_deg for name in ("pi", "pi-ff", "mpc"))
    assert planned < 0.4 * pi
    assert planned < feedforward < 0.6 * pi


def test_mpc_leaves_no_offset_on_a_plant_that_its_model_cannot_be():
    plant = ArmTwin().replace(arm={"rest_pose": (0.08, -0.05), "bellow_angles": np.radians([12, 125, -110])})
    tracking = open_task("ArmTrack", rig=plant, reference="steps")
    (channels,) = roll_out(tracking, MPC(open_task("ArmTrack")), 500, seed=1)
    held = np.flatnonzero((channels["reference"][:-66] == channels["reference"][66:]).all(axis=(1, 2))) + 50
    assert np.degrees(np.sqrt(squared_errors(channels)[held].mean())) < 0.15


def test_mpc_keeps_to_a_pressure_limit_that_is_too_low_for_the_reference():
    weak = ArmTwin().replace(pneumatics={"max_pressure": 12e3})
    tracking = open_task("ArmTrack", rig=weak, reference="sines")
    (channels,) = roll_out(tracking, MPC(tracking), 500, seed=2)
    assert abs(channels["action"]).max() <= 1
    assert channels["setpoints"].max() == pytest.approx(12e3)
    assert np.degrees(np.sqrt(squared_errors(channels).mean())) > 5
    assert abs(np.diff(channels["action"], 2, axis=0)).mean() < 0.06


def test_the_bounded_step_is_near_scipys():
    random = np.random.default_rng(0)
    matrix, wanted = 0.05 * random.standard_normal((20, 8)), 0.3 * random.standard_normal(20)
    step = mpc._bounded_step(matrix.T @ matrix, -matrix.T @ wanted, np.eye(8), np.zeros(8), np.ones(8))
    expected = lsq_linear(matrix, wanted, (-1, 1))
    assert expected.active_mask.any()
    np.testing.assert_allclose(step, expected.x, atol=0.02)


def test_mpc_drives_a_gymnasium_env_and_refuses_a_batch():
    env = gym.make("softtwin/ArmTrack-v0", stiffness_action=True)
    controller, (observation, _) = MPC(env), env.reset(seed=0)
    assert controller(observation) in env.action_space
    with pytest.raises(InvalidValueError, match="one robot"):
        controller(np.tile(observation, (2, 1)))


@pytest.mark.parametrize("name", ["pi", "pi-ff", "mpc"])
def test_no_controller_assumes_a_twin_for_a_rig_that_names_none(name):
    rig = ArmTwin().rig()
    rig.spec = dataclasses.replace(rig.spec, twin=None)
    with pytest.raises(InvalidValueError, match="names no twin"):
        controller_for(name, open_task("ArmTrack", rig=rig))


def test_the_inverse_twin_gives_the_pressures_of_the_statics():
    arm = Arm(stiffness=4.0, bellow_angles=np.radians([20, 140, -100]))
    tracking, poses = open_task("ArmTrack", rig=arm), np.radians([[20, -10], [-15, 22], [0, 5]])
    actions = InverseTwin("ArmTrack", arm)(poses / tracking.layout.scale)
    reached = arm.equilibrium(tracking.setpoints(actions.astype(np.float32)))
    np.testing.assert_allclose(reached, poses, atol=np.radians(1))


@pytest.mark.parametrize("task", TUNED)
def test_the_stored_feedforward_tuning_is_near_its_optimum(task):
    factors = np.r_[np.ones((1, 4)), 1 + 0.6 * np.eye(4), 1 - 0.4 * np.eye(4)].repeat(48, axis=0)
    tracking, tuning = open_task(task, len(factors), randomize=True), TUNED[task]._make((TUNED[task] * factors).T)
    controller = with_feedforward(tracking.layout, tuning, InverseTwin(task, "twin"), np.eye(tracking.layout.pose_size))
    (channels,) = roll_out(tracking, controller, 500, np.tile(np.arange(48), 9))
    errors = np.sqrt(squared_errors(channels).reshape(500, 9, 48).mean(axis=(0, 2)))
    assert errors[0] < 1.04 * errors.min()
