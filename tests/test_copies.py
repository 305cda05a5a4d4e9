"""A deep copy or a pickle continues exactly as the original does, and independently of it."""

import copy
import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from softtwin.agents.control.choosing import BUILT_IN, controller_for
from softtwin.envs.sb3 import SB3VecEnv
from softtwin.lab.models import load_estimator
from softtwin.sim import ArmTwin, BendTwin, Randomization, TrunkTwin

RELEASED = Path(__file__).parent / "released" / "00c8ca6"
NEEDS_BULLET = pytest.mark.skipif(not find_spec("pybullet"), reason="needs the [bullet] extra")


def copies_of(original):
    return [copy.deepcopy(original), *(pickle.loads(pickle.dumps(original, protocol)) for protocol in (4, 5))]


def assert_copies_continue(original, advance):
    """All are copied first and then run one after another, so any state that they share makes them differ."""
    advance(original)
    first, *others = copies_of(original)
    results = [advance(each) for each in (first, original, *others)]
    for result in results[1:]:
        np.testing.assert_equal(result, results[0])


CASES = [(task, name) for task in ("BendTrack", "ArmTrack") for name in BUILT_IN if name != "idle"]
CASES += [("TrunkReach", "pi"), pytest.param("ArmTrack", RELEASED / "arm-policy.onnx", id="ArmTrack-policy")]


@pytest.mark.parametrize(("task", "name"), CASES)
def test_a_controller(task, name):
    env = gym.make(f"softtwin/{task}-v0")
    controller = controller_for(name, env)
    observations, actions = [env.reset(seed=0)[0]], []
    for step in range(30):
        if step == 10:
            copies = copies_of(controller)
        actions.append(controller(observations[-1]))
        observations.append(env.step(actions[-1])[0])
    assert np.ptp(actions[10:], axis=0).all()
    for each in copies:
        np.testing.assert_array_equal([each(observation) for observation in observations[10:30]], actions[10:])
        each.reset()
        np.testing.assert_array_equal([each(observation) for observation in observations[:10]], actions[:10])


@pytest.mark.parametrize(("task", "name"), CASES)
def test_a_controller_is_copied_without_its_rig(task, name):
    env = gym.make(f"softtwin/{task}-v0")
    env.unwrapped.rig.port = (byte for byte in b"")  # Like a serial port, a generator cannot be copied.
    controller = controller_for(name, env)
    observation, _ = env.reset(seed=0)
    assert_copies_continue(controller, lambda each: each(observation))


@pytest.mark.parametrize(
    ("twin", "kind"),
    [(BendTwin, "rig"), (ArmTwin, "rig"), (TrunkTwin, "rig"), (BendTwin, "filmed"), (ArmTwin, "filmed")],
)
def test_a_twins_rig(twin, kind):
    rig = getattr(twin(), kind)(3, Randomization())
    rig.reset(0)
    setpoints = np.random.default_rng(0).uniform(0, 0.5 * rig.spec.max_pressure, (5, 3, rig.spec.chambers))

    def advance(each):
        return [*map(each.step, setpoints), each.reset(4, np.array([False, True, False])), each.step(setpoints[0])]

    assert_copies_continue(rig, advance)


@pytest.mark.parametrize(
    "make", [gym.make, lambda name, **settings: gym.make_vec(name, 3, **settings), SB3VecEnv], ids=["one", "vec", "sb3"]
)
@pytest.mark.parametrize("task", ["BendTrack", "ArmTrack", "TrunkReach"])
def test_an_env(task, make):
    env = make(f"softtwin/{task}-v0", randomize=True, episode_seconds=0.14)
    env.reset()
    shape = (1,) * (make is SB3VecEnv) + env.action_space.shape
    actions = np.random.default_rng(0).uniform(-1, 1, (10, *shape))
    assert_copies_continue(env, lambda each: [*map(each.step, actions), each.reset(), each.step(actions[0])])


@NEEDS_BULLET
def test_an_env_in_pybullet_differs_only_by_the_memory_of_contacts():
    """PyBullet cannot hand over the contact points under the puck. A reset clears them."""
    env = gym.make("softtwin/ArmPush-v0", randomize=True)
    env.reset(seed=0)
    actions = np.random.default_rng(0).uniform(-0.3, 0.3, (10, 2))
    env.step(actions[0])
    first, *others = copies_of(env)
    runs = [[each.step(action)[0] for action in actions] for each in (first, env, *others)]
    np.testing.assert_allclose(runs[0], runs[1], atol=0.01)
    np.testing.assert_array_equal(runs[2:], [runs[0]] * 2)
    np.testing.assert_equal(*([each.reset(), *map(each.step, actions)] for each in (first, env)))


def test_an_env_with_an_estimator():
    env = gym.make("softtwin/ArmTrack-v0", estimator=load_estimator(RELEASED / "arm-vision.onnx"))
    env.reset(seed=0)
    assert_copies_continue(env, lambda each: [each.step(np.full(2, 0.3)) for _ in range(5)])


def test_an_env_and_its_controller_continue_in_another_process():
    env = gym.make("softtwin/ArmTrack-v0")
    controller, observation = controller_for("mpc", env), env.reset(seed=0)[0]
    for _ in range(5):
        observation = env.step(controller(observation))[0]
    script = """
import pickle, sys
env, controller, observation = pickle.load(sys.stdin.buffer)
pickle.dump(env.step(controller(observation)), sys.stdout.buffer)
"""
    theirs = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps((env, controller, observation)))
    np.testing.assert_equal(pickle.loads(theirs), env.step(controller(observation)))
