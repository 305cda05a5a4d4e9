"""A twin's linear model, against statics, a closed form and the twin's own motion."""

import numpy as np
import pytest

from softtwin.errors import InvalidValueError
from softtwin.sim import ArmTwin, BendTwin, TrunkTwin

ARM, BEND, TRUNK = ArmTwin(), BendTwin(), TrunkTwin()
STATICS = {
    "arm": ARM.arm.equilibrium,
    "bend": lambda level, payload: np.atleast_1d(BEND.beam.equilibrium(level[0], payload).angle(BEND.beam.length)),
    "trunk": lambda level, payload: TRUNK.trunk.equilibrium(level, payload).tip,
}


@pytest.mark.parametrize("rate", [10, 144])
@pytest.mark.parametrize(("twin", "chambers"), [(ARM, 3), (BEND, 1), (TRUNK, 6)], ids=list(STATICS))
def test_it_settles_as_statics_says(twin, chambers, rate):
    level, statics = np.random.default_rng(1).uniform(15e3, 35e3, chambers), STATICS[twin.robot]
    model = twin.linearize(level, payload=0.02, control_rate=rate)
    slopes = [(statics(level + step, 0.02) - statics(level - step, 0.02)) / 1e3 for step in 500 * np.eye(chambers)]
    gain = model.C @ np.linalg.solve(np.eye(len(model.A)) - model.A, model.B)
    np.testing.assert_allclose(gain, np.transpose(slopes), atol=0.015 * abs(gain).max())
    np.testing.assert_allclose(model.pose, statics(level, 0.02), atol=2e-3)
    assert model.dt == 1 / rate and abs(np.linalg.eigvals(model.A)).max() < 1


def test_the_poles_of_an_ideal_arm_are_those_of_its_spring_and_damper():
    twin = ARM.replace(arm={"material": {"creep": 0, "quadratic": 0}, "droop": 0, "gravity": (0, 0, 0)})
    twin = twin.replace(pneumatics={"chamber": {"volume": 3e-3}, "valve": {"conductance": 3e-7, "dead_band": 0}})
    arm, model = twin.arm, twin.linearize([20e3] * 3)
    poles = np.log(np.linalg.eigvals(model.A).astype(complex)) / model.dt
    expected = np.roots([arm.mass * (arm.gyration * arm.length) ** 2, arm.damping, arm.stiffness])[0]
    assert abs(poles - expected).min() < 0.03 * abs(expected)


@pytest.mark.parametrize("twin", [ARM, BEND, BEND.replace(pneumatics={"valve": {"bandwidth": 2.0}})])
def test_it_predicts_a_step_that_it_was_not_fitted_to(twin):
    body = "arm" if twin.robot == "arm" else "beam"
    twin = twin.replace(**{body: {"material": {"hysteresis": 0}}})
    rig = twin.rig()
    level = np.full(rig.spec.chambers, 30e3)
    model = twin.linearize(level)
    rig.reset(0)
    for _ in range(500):
        rig.step([level])
    state, poses, pressures = np.zeros(len(model.A)), [], []
    for change in np.tile(np.array([1e3, -700, 400])[: len(level)], (100, 1)):
        state, reading = model.A @ state + model.B @ change, rig.step([level + change])
        poses.append([model.C @ state, reading.true_pose[0] - model.pose])
        pressures.append([model.C_pressures @ state, rig.true_state().pressures[0] - level])
    for pairs, share in ((np.array(poses), 0.08), (np.array(pressures), 0.1)):
        assert np.linalg.norm(pairs[:, 0] - pairs[:, 1]) < share * np.linalg.norm(pairs[:, 1])


def test_a_vented_robot_has_the_model_of_its_first_rise():
    model = BEND.linearize(0.0)
    gain = model.C @ np.linalg.solve(np.eye(len(model.A)) - model.A, model.B)
    assert gain.item() == pytest.approx(BEND.beam.moment_per_pressure * BEND.beam.length / 5e-3, rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([[1e4] * 2], r"shape \(3,\)"),
        ([[1e6] * 3], "from 0 to 90000"),
        ([[np.nan] * 3], "finite"),
        ([[0] * 3, -1], "payload"),
    ],
)
def test_bad_input_is_refused(arguments, cause):
    with pytest.raises(InvalidValueError, match=cause):
        ARM.linearize(*arguments)
