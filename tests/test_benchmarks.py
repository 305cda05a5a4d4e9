"""The benchmarks give their peers what the manual says they do."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from benchmarks.regression import Regression
from benchmarks.sweep import Setting, Tried, sweep, winners
from softtwin.physics import Arm


def test_a_sweep_passes_unstable_steps_and_reaches_the_wanted_error():
    def make(setting):
        return lambda: np.nan if setting.step > 0.01 else setting.step + 0.1 / setting.links**2

    tried = sweep(make, float, ["Euler"], [2, 4, 8], 0.02, 0.004, np.inf)
    assert max(each.setting.step for each in tried) == 0.01 and min(each.error for each in tried) <= 0.004


@pytest.mark.parametrize(
    ("errors", "ours", "links"),
    [((0.05, 0.009, 0.002, 0.001), 0.003, [2, 1]), ((0.05, 0.009, 0.002), 1e-4, [1]), ((0.2, 0.05, 0.03), 1e-4, [1])],
)
def test_a_peer_gets_its_quickest_setting_of_each_accuracy(errors, ours, links):
    tried = [Tried(Setting("Euler", index, 0.001), error, index, None) for index, error in enumerate(errors)]
    won = list(winners(tried, ours))
    assert [peer.setting.links for peer, _ in won] == links
    assert ("no setting was as accurate" in won[0][1]) == (min(errors) > ours)


def test_mujocos_arm_is_timed_at_one_step_a_period_which_is_as_accurate_as_claimed():
    mujoco = pytest.importorskip("mujoco", reason="needs the [bench] extra")
    from benchmarks import peers

    (peer, ours), arm = peers.arm_winner(), Arm()
    model, torque = peers.mujoco_arm(arm, peer.setting), 0.5
    poses = peers.joint_paths(model, mujoco.MjData(model), np.tile([torque, 0.0], (50, 1, 1)), 0.02)

    def pendulum(_, state):
        weight = arm.mass * 9.81 * arm.center_of_mass * arm.length * np.sin(state[0])
        moment = torque + weight - arm.stiffness * state[0] - arm.damping * state[1]
        return state[1], moment / (arm.mass * (arm.gyration * arm.length) ** 2)

    exact = solve_ivp(pendulum, (0, 1), (0, 0), t_eval=np.linspace(0.02, 1, 50), rtol=1e-10, atol=1e-12).y[0]
    assert np.sqrt(np.mean((poses[:, 0, 1] - exact) ** 2)) <= peers.ARM_ENOUGH
    assert max(peer.error, ours) <= peers.ARM_ENOUGH and peer.setting.step == 0.02


def test_the_regression_predicts_a_delayed_nonlinear_plant_on_inputs_that_it_has_not_seen():
    time, inputs = 0.02 * np.arange(600), np.random.default_rng(0).uniform(0, 1e5, (600, 1))
    outputs = 1 + inputs / 1e5 + np.interp(time - 0.06, time, inputs[:, 0] / 1e5)[:, None] ** 2
    model = Regression([(time[:400], inputs[:400], outputs[:400])])
    np.testing.assert_allclose(model(time, inputs)[400:], outputs[400:], atol=1e-6)
