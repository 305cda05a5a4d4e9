"""What is particular to ArmPush. test_faces.py holds the contract of every env."""

import json
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

import softtwin
from softtwin.cli import twin
from softtwin.data import Recording
from softtwin.envs import open_task
from softtwin.lab.run import run
from softtwin.physics import Arm
from softtwin.robots.arm.pushing import PUCK_RADIUS, SCALE, TOLERANCE
from softtwin.sim import ArmTwin, BendTwin

pytestmark = pytest.mark.skipif(not find_spec("pybullet"), reason="needs the [bullet] extra")

PUSH = "softtwin/ArmPush-v0"


class Scripted:
    """Creeps to the place behind the puck, and on through it."""

    def __init__(self, body):
        self.layout = body.layout

    def reset(self):
        pass

    def __call__(self, seen):
        to_goal, to_puck = seen[:, self.layout.to_goal], seen[:, self.layout.to_puck]
        distance = np.linalg.norm(to_goal, axis=1, keepdims=True)
        along = to_goal / distance
        across = to_puck - along * np.sum(to_puck * along, axis=1, keepdims=True)
        move = (3 * across + along * np.minimum(distance, 0.8)) * (distance > 0.16)
        return np.float32(seen[:, self.layout.last_action] + 0.0075 * move[:, ::-1] * (-1, 1))


class Tracked:
    """A lab's own rig: it has only what a `Rig` must have."""

    def __init__(self, rig, **changes):
        self.spec, self.close = rig.spec, rig.close
        self.reset = lambda seed=None, mask=None: rig.reset(seed, mask)._replace(**changes)
        self.step = lambda setpoints: rig.step(setpoints)._replace(**changes)


def episode(body, controller, seed=0):
    observations, info = body.reset(seed)
    for _ in range(body.episode_steps):
        observations, rewards, info = body.step(controller(observations))
    return observations, rewards, info


@pytest.mark.parametrize("arm", [Arm(), Arm(length=0.2, rest_pose=(0.1, -0.05))])
def test_an_episode_starts_unsolved_and_stays_so_if_left_alone(arm):
    body = open_task(PUSH, 8, rig=arm, episode_seconds=0.5)
    _, info = body.reset(0)
    start, tip = body.puck, arm.tip(info["true_pose"])[:, :2]
    assert (np.linalg.norm(start - tip, axis=1) > 1.8 * PUCK_RADIUS * arm.length).all()
    assert (info["distance"] > 2.9 * TOLERANCE * arm.length).all()
    _, rewards, info = episode(body, lambda seen: np.zeros((8, 2)))
    assert abs(body.puck - start).max() < 5e-4 and (rewards < -0.1).all() and not info["is_success"].any()


def test_pushing_on_purpose_succeeds_and_flailing_does_not():
    body, random = open_task(PUSH, 12), np.random.default_rng(0)
    _, rewards, info = episode(body, Scripted(body))
    assert info["is_success"].mean() >= 0.5
    np.testing.assert_array_equal(info["is_success"], rewards > 0)
    np.testing.assert_allclose(
        info["distance"], np.linalg.norm(body.rig.true_bodies()[:, 0, :2] - info["goal"], axis=1)
    )
    seen, _, info = episode(body, lambda seen: random.choice([-1, 1], (12, 2)))
    assert info["is_success"].sum() <= 1 and abs(seen).max() <= 10


def test_observations_come_from_the_reading_alone():
    body = open_task(PUSH, 2, rig=ArmTwin(pose_sensor={"delay": 0.1, "noise": 0.01}), episode_seconds=0.8)
    episode(body, Scripted(body))
    before = body.reading
    seen, _, _ = body.step(np.float32([[0.1, 2], [-0.3, 0]]))
    now, layout, unit = body.reading, body.layout, SCALE * 0.35
    puck, tip = now.bodies[:, 0, :2], Arm().tip(now.pose)[:, :2]
    way = body.goal - puck
    expected = {
        "pose": now.pose / np.radians(25),
        "velocity": 5 * (now.pose - before.pose) / np.radians(25),
        "pressures": now.pressures / 15e3 - 1,
        "last_action": [[0.1, 1], [-0.3, 0]],
        "puck": puck / unit,
        "puck_velocity": 5 * (puck - before.bodies[:, 0, :2]) / unit,
        "to_goal": way / unit,
        "to_puck": (puck - tip) / unit,
        "to_stance": (puck - 0.042 * way / np.linalg.norm(way, axis=1, keepdims=True) - tip) / unit,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(seen[:, getattr(layout, name)], values, atol=1e-5, err_msg=name)
    assert abs(puck - body.puck).max() > 1e-3


def test_pixels_replace_all_that_comes_from_the_pose_sensor():
    env = gym.make(PUSH, pixels=True)
    seen, _ = env.reset(seed=0)
    assert seen in env.observation_space and seen["state"].shape == (11,)


def test_it_runs_on_any_rig_that_tracks_a_puck():
    body = open_task(PUSH)
    body.reset(1)
    own = Tracked(body.rig)
    assert run(PUSH, Scripted, rig=own, seconds=4).estimated
    env = gym.make(PUSH, rig=own, render_mode="rgb_array")
    env.reset(seed=0)
    assert env.render()[50:340].std() > 10
    for bodies in (None, np.full((1, 1, 3), np.nan), np.zeros((1, 0, 3))):
        with pytest.raises(softtwin.SofttwinError, match="needs the puck"):
            gym.make(PUSH, rig=Tracked(body.rig, bodies=bodies)).reset()


def test_run_scores_whole_episodes_as_the_env_does(tmp_path):
    options = ["ArmPush", "--controller", f"{__name__}:Scripted", "--seconds", "14", "--json"]
    result = json.loads(CliRunner().invoke(twin.run, [*options, "--out", str(tmp_path / "run.h5")]).stdout)
    body = open_task(PUSH)
    successes = [episode(body, Scripted(body), seed)[2]["is_success"] for seed in (0, None, None)]
    assert (result["success_rate"], result["episodes"]) == (np.mean(successes), 3) and any(successes)
    with Recording(tmp_path / "run.h5") as recording:
        assert recording["puck"].shape == recording["goal"].shape == (700, 2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gym.make(PUSH, rig="twin"), "no puck"),
        (lambda: gym.make(PUSH, rig="virtual"), "no puck"),
        (lambda: gym.make(PUSH, rig=BendTwin()), "twin of an arm"),
        (lambda: gym.make(PUSH, reference="sines"), "reference"),
        (lambda: gym.make(PUSH, upper_pressure=30), "upper_pressure must be above"),
        (lambda: run(PUSH, Scripted, seconds=3), "one episode"),
        *[(lambda name=name: run(PUSH, name), "no reference") for name in ("pi", "pi-ff", "mpc")],
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(softtwin.SofttwinError, match=words):
        call()
