from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.random_robots import random_twin
from benchmarks.stability import measure
from softtwin.agents import PI, Gains, controller_for, tune_pi
from softtwin.agents.control.statics import Polynomial
from softtwin.envs import TrackingLayout, open_task
from softtwin.envs.tracking import squared_errors
from softtwin.lab.run import roll_out, run
from softtwin.physics import Arm, Beam
from softtwin.sim import Randomization

TASKS = ("BendTrack", "ArmTrack")


def scaled(controller, factor):
    kp, ki, kd, filter_time = controller.gains
    gains = Gains(factor * kp, factor * ki, factor * kd, filter_time)
    return PI(controller.layout, gains, controller.idle, controller.statics, controller.feedforward)


def sways(task, controller, coordinate, twin="twin", **settings):
    """How far each of 256 randomised plants sways 10 s after a step, as a share of the span."""
    envelope = open_task(task).envelope
    target = envelope.poses(np.full(envelope.dimensions, coordinate))
    held = {"reference": lambda times: 0 * times[..., None] + target, "episode_seconds": 13, "envelope": envelope}
    tracking = open_task(task, 256, twin, **{"randomize": True} | held | settings)
    poses = np.concatenate([each["true_pose"] for each in roll_out(tracking, controller, 650, seed=0)])
    return np.ptp(poses[500:], axis=0).max(axis=1) / 2 / envelope.span


def test_the_control_law_and_its_anti_windup():
    layout = TrackingLayout(pose_size=2, chambers=3, action_size=3, scale=0.5, dt=0.02, task_size=0)
    controller, observation = PI(layout, Gains(kp=2.0, ki=5.0)), np.zeros(layout.size, np.float32)
    observation[layout.reference] = [0.2, -0.4]
    np.testing.assert_allclose(controller(observation), [0.21, -0.42, -1], rtol=1e-6)
    for _ in range(1000):
        controller(observation)
    np.testing.assert_allclose(controller(-observation), [0.79, -0.58, -1], rtol=1e-6)
    observation[layout.velocity] = [0.1, 0.0]  # 0.5 rad/s, of which the filter passes half in the first step.
    np.testing.assert_allclose(PI(layout, Gains(0, 0, 0.4, 0.02))(observation), [-0.1, 0, -1], rtol=1e-6)


def test_setpoint_weighting_makes_half_of_a_move_without_an_error():
    """The robot's pose equals its action. It is put at the reference here, so feedback alone would never act."""
    identity = SimpleNamespace(slope=1.0, size=2, locate=lambda poses, _: (poses, poses), drift=lambda *_: 0.0)
    identity.directions = lambda *_: np.eye(2)
    layout = TrackingLayout(pose_size=2, chambers=3, action_size=2, scale=0.5, dt=0.02, task_size=0)
    controller, observation = PI(layout, Gains(kp=1.0, ki=5.0), statics=identity), np.zeros(layout.size, np.float32)
    assert not controller(observation).any()
    observation[layout.pose] = observation[layout.reference] = [0.4, -0.2]
    actions = [controller(observation) for _ in range(200)]
    np.testing.assert_allclose([actions[0], actions[-1]], [[0.02, -0.01], [0.2, -0.1]], rtol=1e-5)


def test_a_polynomial_gives_its_slopes():
    x, y = (points := np.random.default_rng(0).uniform(-1, 1, (50, 2))).T
    values, slopes = Polynomial(points, (x**2 * y + 3 * y)[:, None], 3)(points)
    np.testing.assert_allclose(values[:, 0], x**2 * y + 3 * y, atol=1e-5)
    np.testing.assert_allclose(slopes[..., 0], np.column_stack([2 * x * y, x**2 + 3]), atol=1e-5)


def test_randomised_arms_that_are_told_to_hold_still_do():
    assert sways("ArmTrack", controller_for("pi", open_task("ArmTrack")), 0.0).max() < 0.005
    assert not run("ArmTrack", randomize=True, seed=87).oscillating


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", ["pi", "pi-ff"])
def test_the_margin_holds_and_is_not_far_wider(task, name):
    usual = open_task(task)
    controller, twin = controller_for(name, usual), usual.twin
    assert sways(task, scaled(controller, 2), 0.8).max() < 0.02
    late = twin.replace(pose_sensor={"delay": 1.5 * (twin.pose_sensor.delay + 0.02)})
    loaded = {"payload": 1.5 * usual.envelope.heaviest, "randomize": Randomization(extra_delay=0, extra_payload=0)}
    assert sways(task, controller, 0.8, late, **loaded).max() < 0.01
    assert sways(task, scaled(controller, 5), 0.8, late, **loaded).max() > 0.1


@pytest.mark.parametrize("task", TASKS)
def test_lower_gains_and_another_lead_track_worse(task):
    def rmse(controller):
        (channels,) = roll_out(tracking, controller, 500, seed=0)
        return np.sqrt(squared_errors(channels).mean())

    tracking = open_task(task, 120, randomize=True)
    plain, ahead = (controller_for(name, tracking) for name in ("pi", "pi-ff"))
    assert (best := rmse(ahead)) < 0.4 * rmse(plain) and best < rmse(scaled(ahead, 0.5))
    for change in (-0.08, 0.08):
        other = ahead.feedforward._replace(lead=ahead.feedforward.lead + change)
        assert best < rmse(PI(ahead.layout, ahead.gains, ahead.idle, ahead.statics, other))


@pytest.mark.parametrize("seed", [1000, 1002, 1016])
def test_a_random_robot_settles(seed):
    assert not measure(random_twin(seed), "pi-ff", 2).missed.any()


def test_another_twin_gets_gains_of_its_own():
    assert tune_pi("ArmTrack", Arm(torque_per_pressure=(3e-4,) * 3)).ki < 0.4 * tune_pi("ArmTrack").ki


def test_pi_follows_the_twins_own_directions():
    assert run("ArmTrack", "pi-ff", Arm(bellow_angles=np.radians([100, -20, -140]))).rmse_deg < 3
    assert run("BendTrack", "pi-ff", Beam(moment_per_pressure=-1e-6, damping_time=0.03)).rmse_deg < 6
