import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softtwin.envs import open_task
from softtwin.errors import RigError
from softtwin.physics import Arm, Beam
from softtwin.rig import Reading, RigSpec
from softtwin.robots.arm.actions import ThreeBellows
from softtwin.sim import ArmTwin

ARM, BEND = "softtwin/ArmTrack-v0", "softtwin/BendTrack-v0"


def allocate(*action):
    return ThreeBellows(3, 700.0, 90e3)(np.array([action], np.float32))[0]


@given(*[st.floats(-1, 1, width=32)] * 3)
def test_allocation_follows_the_paper(u_alpha, u_beta, stiffness):
    a, b, c = pressures = allocate(u_alpha, u_beta, stiffness)
    level = 700 + (90e3 - 700) / 6 * (stiffness + 1)
    assert pressures.min() == pytest.approx(level) and pressures.max() <= 90e3 + 1e-6
    wanted = (90e3 - level) * np.array([-u_alpha / 3**0.5 - u_beta, 2 * u_alpha / 3**0.5])
    shrink = max(1, abs(np.r_[wanted, wanted.sum()]).max() / (90e3 - level))
    np.testing.assert_allclose([a - b, b - c], wanted / shrink, atol=1e-6)


def test_each_action_turns_its_own_axis():
    poses = Arm().equilibrium([allocate(0.02, 0), allocate(0, 0.02)])
    np.testing.assert_allclose(poses / poses[0, 0], np.eye(2), atol=0.02)
    assert poses[0, 0] > 0


@pytest.mark.parametrize(("task", "low", "high"), [(ARM, -25, 25), (BEND, 0, 90)])
def test_references_are_equal_shares_of_three_kinds(task, low, high):
    tracking = open_task(task, 300)
    first, _ = tracking.reset(0)
    steps = [tracking.step(np.zeros((300, tracking.layout.action_size))) for _ in range(500)]
    references = np.array([info["reference"] for _, _, info in steps])
    assert low - 1e-9 <= np.degrees(references.min()) < low + 1 and high - 1 < np.degrees(references.max()) <= high

    signal = references[..., -1]
    flat, straight = ((abs(np.diff(signal, n, axis=0)) < 1e-12).mean(axis=0) > 0.9 for n in (1, 2))
    assert (flat.sum(), (straight & ~flat).sum(), (~straight).sum()) == (100, 100, 100)
    slope = np.diff(signal[:, ~straight], axis=0)
    hertz = np.sqrt(-(np.diff(slope, 2, axis=0) * slope[1:-1]).sum(0) / (slope[1:-1] ** 2).sum(0)) / 0.02 / (2 * np.pi)
    assert hertz.min() > 0.099 and 0.48 < hertz.max() <= 0.5

    preview = first[:, tracking.layout.preview].reshape(300, 6, -1).swapaxes(0, 1) * tracking.layout.scale
    np.testing.assert_allclose(preview, np.r_[0 * references[:1], references[2:15:3]], atol=1e-6)


def test_the_observation_is_measured_and_the_reward_is_true():
    env = gym.make(ARM, rig=ArmTwin().replace(pose_sensor={"noise": 0.1})).unwrapped
    env.reset(seed=1)
    before = env.step([0.1, 0.2])[4]["pose"]
    observation, reward, _, _, info = env.step([0.1, 5.0])
    layout, reading = env.layout, env.task_env.reading
    np.testing.assert_allclose(observation[layout.pose] * layout.scale, info["pose"], atol=1e-6)
    np.testing.assert_allclose(observation[layout.velocity] * layout.scale, 5 * (info["pose"] - before), atol=1e-6)
    np.testing.assert_allclose((observation[layout.pressures] + 1) * 45e3, reading.pressures[0], atol=0.01)
    np.testing.assert_allclose(observation[layout.last_action], [0.1, 1.0])
    error = env.rig.true_state().pose[0] - info["reference"]
    assert reward == pytest.approx(-np.sqrt((error**2).mean()) / layout.scale)


def test_a_seed_gives_the_same_payload_reference_and_delay_on_any_twin_with_the_same_envelope():
    def episode(rig, **settings):
        tracking = open_task(BEND, 200, rig, **settings)
        observations, _ = tracking.reset(4)
        return tracking.rig.true_state().payload, observations[:, tracking.layout.preview], tracking.rig.plant("delay")

    other = episode(Beam(length=0.1), randomize=True, envelope="declared")
    np.testing.assert_equal(episode("twin", randomize=True), other)
    np.testing.assert_equal(episode("twin")[:2], episode("twin", randomize=True)[:2])
    payloads = episode("twin")[0]
    assert 3.61e-3 <= payloads.min() < 5e-3 and 28e-3 < payloads.max() <= 29.05e-3


class OwnRig:
    """The least that a lab's own rig is: a pose that follows the pressure, with no ground truth."""

    spec = RigSpec("bend", chambers=1, pose_size=1, max_pressure=50e3, origin="real")
    gain, closed = 2e-5, False

    def reset(self, seed=None, mask=None):
        return self.step([[0.0]])

    def step(self, setpoints):
        pressure, zero = float(setpoints[0][0]), np.zeros(1)
        return Reading(zero, [[pressure]], [[pressure]], zero, np.float32([[self.gain * pressure]]), zero)

    def close(self):
        self.closed = True


def test_any_object_that_is_a_rig_runs_and_a_bad_reading_closes_it():
    env = gym.make(BEND, rig=OwnRig(), render_mode="rgb_array")
    env.reset(seed=0)
    info = env.step(np.float32([0]))[4]
    assert info["pose"] == pytest.approx([0.5]) and "true_pose" not in info and env.render().std() > 0
    env.unwrapped.rig.gain = np.nan
    with pytest.raises(RigError, match="pose must be finite"):
        env.step(np.float32([0]))
    assert env.unwrapped.rig.closed


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rig": OwnRig()}, "'bend'"),
        ({"rig": Beam()}, "'bend'"),
        ({"rig": object()}, "lacks spec"),
        ({"rig": ArmTwin().rig(), "randomize": True}, "randomize"),
        ({"lower_pressure": 102e3}, "lower_pressure"),
    ],
)
def test_a_rig_that_does_not_fit_is_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        gym.make(ARM, **settings)


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, softtwin.cli; print({'numba', 'scipy', 'torch', 'cv2', 'h5py', 'pint'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
