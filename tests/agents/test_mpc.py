import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import lsq_linear

from benchmarks.mpc import level_circle, squares
from benchmarks.random_robots import random_twin
from benchmarks.stability import measure
from softtwin.agents import MPC, controller_for
from softtwin.agents.control.mpc.model import Model
from softtwin.agents.control.mpc.planner import bounded_step
from softtwin.agents.control.mpc.preview import Preview
from softtwin.envs import open_task
from softtwin.envs.observation import PREVIEW_TIMES
from softtwin.envs.tracking import squared_errors
from softtwin.errors import InvalidValueError
from softtwin.lab.compare import compare
from softtwin.lab.run import roll_out, run
from softtwin.sim import ArmTwin, BendTwin, Randomization


def step_to(pose):
    return lambda times: (times[..., None] > 0.5) * np.array(pose)


def last_second(task, controller):
    """The sway and the mean error of the worst robot, in degrees."""
    (channels,) = roll_out(task, controller, 250, seed=1)
    errors = np.degrees(channels["true_pose"] - channels["reference"])[-50:]
    return np.ptp(errors, axis=0).max() / 2, abs(errors.mean(axis=0)).max()


@pytest.mark.parametrize("task", ["ArmTrack", "BendTrack"])
def test_mpc_beats_pi_with_feedforward_on_unknown_plants(task):
    feedforward, planned = (run(task, name, seconds=10, envs=6, randomize=True).rmse_deg for name in ("pi-ff", "mpc"))
    assert planned < 0.8 * feedforward


@pytest.mark.parametrize("seed", [1011, 1015], ids=["actuator", "arm"])
def test_mpc_settles_on_a_robot_drawn_at_random(seed):
    assert not measure(random_twin(seed), "mpc", 1).missed.any()


def test_mpc_damps_a_robot_that_rings():
    twin = ArmTwin().replace(
        arm={"damping": 0.002, "mass": 1.5, "gravity": (0, 0, 9.81), "material": {"creep": 0.0, "hysteresis": 0.0}}
    )
    task = open_task("ArmTrack", rig=twin, reference=step_to([0.2, 0.0]))
    assert last_second(task, MPC(task))[0] < 0.3
    held, _ = task.actions.copy(), task.reset(1)
    open_loop = [task.step(held)[2]["true_pose"] for _ in range(250)]
    assert np.degrees(np.ptp(open_loop[-50:], axis=0).max() / 2) > 1


def test_the_trunk_follows_a_circle_under_an_unknown_payload():
    task = open_task("TrunkTrack", reference=level_circle, payload=(0.0, 0.048), episode_seconds=3.0)
    controller = MPC(task)
    task = open_task("TrunkTrack", reference=level_circle, payload=0.048, episode_seconds=3.0, envelope=task.envelope)
    assert np.sqrt(3 * squares(task, controller, 0)[100:].mean()) < 0.01 * task.trunk.length


def test_mpc_leaves_no_offset_on_a_plant_that_its_model_cannot_be():
    plant = ArmTwin().replace(arm={"rest_pose": (0.08, -0.05), "bellow_angles": np.radians([12, 125, -110])})
    task = open_task("ArmTrack", rig=plant, reference=step_to([0.3, -0.2]), envelope="declared")
    assert last_second(task, MPC(open_task("ArmTrack")))[1] < 0.1


def test_mpc_crosses_a_dead_zone_that_its_twin_has():
    twin = BendTwin().replace(pneumatics={"valve": {"bias": -5e3}})
    task = open_task("BendTrack", rig=twin, reference=step_to([0.5]))
    assert last_second(task, MPC(task))[1] < 0.1


@pytest.mark.parametrize(
    ("twin", "name", "payload", "delay", "pose"),
    [(ArmTwin(), "ArmTrack", 0.15, 0.075, [0.3, -0.2]), (BendTwin(), "BendTrack", 0.044, 0.06, [0.6])],
)
def test_mpc_is_stable_with_half_as_much_payload_and_delay_again(twin, name, payload, delay, pose):
    settings = {"payload": payload, "randomize": Randomization(extra_payload=0.0, extra_delay=0.0)}
    late = twin.replace(pose_sensor={"delay": delay})
    task = open_task(name, 4, late, reference=step_to(pose), envelope="declared", **settings)
    assert max(last_second(task, MPC(open_task(name)))) < 0.3


def test_mpc_works_in_the_frame_of_a_sensor_that_counts_backwards_from_elsewhere():
    twin = BendTwin().replace(pose_sensor={"gain": -1.0, "offset": 2.0})
    task = open_task("BendTrack", rig=twin, reference=lambda times: 2.0 - 0.6 * (times > 0.5))
    assert max(last_second(task, MPC(task))) < 0.2


def test_mpc_keeps_to_a_pressure_limit_that_is_too_low_for_the_reference():
    weak = ArmTwin().replace(pneumatics={"max_pressure": 12e3})
    tracking = open_task("ArmTrack", rig=weak, reference="sines", envelope="declared")
    (channels,) = roll_out(tracking, MPC(tracking), 500, seed=2)
    assert abs(channels["action"]).max() <= 1
    assert channels["setpoints"].max() == pytest.approx(12e3)
    assert np.degrees(np.sqrt(squared_errors(channels).mean())) > 5
    assert abs(np.diff(channels["action"], 2, axis=0)).mean() < 0.09  # Without the extra damping it is over 0.15.


def test_mpc_does_not_let_a_slow_regulator_overshoot_into_the_vent(virtual_rig):
    rig = virtual_rig(BendTwin().replace(pneumatics={"valve": {"bandwidth": 0.32}}))
    run("BendTrack", "mpc", rig, 4, reference=step_to([4.0]))
    assert 0.95 < rig.bench.peak_pressure / rig.spec.max_pressure < 1.15


def test_the_scales_are_those_of_a_pendulum():
    stiffness, gain = 3.0, 2e-5
    arm = {"stiffness": stiffness, "mass": 2.0, "gravity": (0, 0, 0), "torque_per_pressure": (gain,) * 3}
    twin = ArmTwin().replace(arm=arm | {"material": {"quadratic": 0.0, "creep": 0.0, "hysteresis": 0.0}})
    model = Model(open_task("ArmTrack", rig=twin, envelope="declared"))
    inertia = (2.0 * twin.arm.gyration**2 + model.heaviest) * twin.arm.length**2
    assert model.rise == pytest.approx(np.arccos(0.1) * np.sqrt(inertia / stiffness), rel=0.25)
    assert model.force == pytest.approx(model.motion * stiffness / twin.arm.length, rel=0.01)


def test_smoothing_saves_air_and_chatter_for_some_error():
    usual, smooth = compare("ArmTrack", ["mpc", "mpc:smoothing=10"], episodes=3, randomize=True, episode_seconds=4)
    assert smooth.scores["air_l_per_min"] < 0.7 * usual.scores["air_l_per_min"]
    assert smooth.scores["chatter_kpa"] < 0.3 * usual.scores["chatter_kpa"]
    assert 1 < smooth.scores["rmse_deg"] / usual.scores["rmse_deg"] < 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mpc:smoothing=0", "smoothing"),
        ("mpc:smoothing=nan", "smoothing"),
        ("mpc:smoothing=50", "from 0.1 to 30"),
        ("mpc:smoothing=much", "must be a number"),
        ("pi:smoothing=2", "no setting 'smoothing'"),
    ],
)
def test_a_bad_setting_is_refused(name, message):
    with pytest.raises(InvalidValueError, match=message):
        controller_for(name, open_task("ArmTrack"))


def test_a_robot_of_a_batch_is_driven_as_it_is_alone():
    together = compare("ArmTrack", ["mpc"], episodes=3, randomize=True, episode_seconds=1)
    alone = compare("ArmTrack", [lambda env: MPC(env)], episodes=3, randomize=True, episode_seconds=1)
    assert together[0].scores["rmse_deg"] == pytest.approx(alone[0].scores["rmse_deg"], rel=0.01)


@pytest.mark.parametrize("true_state", [False, True])
def test_some_robots_of_a_batch_can_start_again(true_state):
    task = open_task("ArmTrack", 3, randomize=True, reference="sines")
    controller, mask = MPC(task, true_state=true_state), np.array([False, True, False])

    def play(observations):
        for _ in range(10):
            observations = task.step(controller(observations))[0]
        return task.actions

    first = play(task.reset(5)[0])
    controller.reset(mask)
    second = play(task.reset(5, mask)[0])
    np.testing.assert_allclose(second[1], first[1], atol=1e-4)
    assert abs(second - first)[~mask].max() > 0.01


def test_the_true_state_gives_less_error_than_the_filter():
    task = open_task("ArmTrack", 4, randomize=True, reference="ramps", episode_seconds=3)
    filtered, known = (squares(task, MPC(task, true_state=each), 0).mean() ** 0.5 for each in (False, True))
    assert known < 0.6 * filtered
    with pytest.raises(InvalidValueError, match="rig is a twin"):
        MPC(open_task("ArmTrack", rig="virtual"), true_state=True)


def test_the_preview_is_continued_along_a_ramp_and_not_along_a_step():
    times = np.array([0.1, 0.3, 0.32, 5.0])
    previews = np.array([PREVIEW_TIMES, PREVIEW_TIMES > 0.29])[..., None]
    ramp, step = Preview(times, 0.02, 2, 1)(previews)[..., 0]
    np.testing.assert_allclose(ramp, [0.1, 0.3, 0.32, 0.6], atol=1e-3)
    np.testing.assert_allclose(step, [0, 1, 1, 1], atol=1e-9)


def test_the_bounded_step_is_near_scipys():
    random = np.random.default_rng(0)
    matrices, wanted = 0.05 * random.standard_normal((3, 20, 8)), 0.3 * random.standard_normal((3, 20, 1))
    slopes = -(matrices.mT @ wanted)[..., 0]
    steps = bounded_step(matrices.mT @ matrices, slopes, np.eye(4), np.zeros((3, 2, 4)), np.ones(4))
    for step, matrix, target in zip(steps, matrices, wanted, strict=True):
        expected = lsq_linear(matrix, target[:, 0], (-1, 1))
        assert expected.active_mask.any()
        np.testing.assert_allclose(step.ravel(), expected.x, atol=0.02)


def test_mpc_drives_a_gymnasium_env_and_refuses_bad_observations():
    env = gym.make("softtwin/ArmTrack-v0", stiffness_action=True)
    controller, (observation, _) = MPC(env), env.reset(seed=0)
    assert controller(observation) in env.action_space
    with pytest.raises(InvalidValueError, match="drives 1 robot"):
        controller(np.tile(observation, (2, 1)))
    with pytest.raises(InvalidValueError, match="observation"):
        controller(np.nan * observation)


@pytest.mark.parametrize("name", ["pi", "pi-ff", "mpc"])
def test_no_controller_assumes_a_twin_for_a_rig_that_names_none(name):
    rig = ArmTwin().rig()
    rig.spec = dataclasses.replace(rig.spec, twin=None)
    with pytest.raises(InvalidValueError, match="names no twin"):
        controller_for(name, open_task("ArmTrack", rig=rig))
