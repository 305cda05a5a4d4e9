import copy
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

import softtwin  # noqa: F401
from softtwin.cli import main
from softtwin.envs.settings import TaskSettings
from softtwin.errors import InvalidValueError
from softtwin.physics import Beam, Capsule, Material, Plane, Sphere
from softtwin.sim import BendTwin, TrunkTwin

PEG = [Sphere((0.08, 0.03), 0.015, friction=0.4), Plane((0, -0.01), (0, 1))]
POST = [Capsule((-0.05, -0.1, 0.2), (-0.05, 0.1, 0.2), 0.01, friction=0.4)]
TASKS = [("BendTrack", PEG, [1.0]), ("TrunkReach", POST, [1.0, -1, -1, 1, -1, -1])]


@pytest.mark.parametrize(
    ("twin", "body", "obstacles", "setpoints"),
    [
        (BendTwin(), "beam", PEG[0].replace(friction=0.0), [70e3]),
        (TrunkTwin(), "trunk", POST[0].replace(friction=0.0), [70e3, 0, 0] * 2),
    ],
)
def test_a_rig_comes_to_rest_in_the_equilibrium(twin, body, obstacles, setpoints):
    twin = twin.replace(**{body: {"material": Material()}})
    rig = twin.rig(obstacles=obstacles)
    rig.reset(0)
    for _ in range(200):
        rig.step([setpoints])
    mechanics = getattr(twin, body)
    expected = mechanics.equilibrium(rig.true_state().pressures[0].squeeze(), obstacles=obstacles)
    force = expected.contacts.total_force
    assert np.linalg.norm(rig.contacts().total_force[0] - force) < 0.02 * np.linalg.norm(force)
    tips = rig.shape()[0].position(mechanics.length), expected.position(mechanics.length)
    np.testing.assert_allclose(*tips, atol=2e-3 * mechanics.length)


@pytest.mark.parametrize(("task", "obstacles", "action"), TASKS)
def test_an_env_returns_to_a_state_in_contact(task, obstacles, action):
    env = gym.make(f"softtwin/{task}-v0", obstacles=obstacles, randomize=True, render_mode="rgb_array").unwrapped
    env.reset(seed=1)
    for _ in range(40):
        env.step(action)
    assert env.rig.contacts().touching.all()
    state, twins = env.get_state(), [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    actions = np.random.default_rng(0).uniform(-1, 1, (20, len(action)))
    first = [env.step(each)[0] for each in actions]
    env.set_state(state)
    for other in (env, *twins):
        np.testing.assert_array_equal([other.step(each)[0] for each in actions], first)

    free = gym.make(f"softtwin/{task}-v0", randomize=True, render_mode="rgb_array").unwrapped
    free.reset(seed=1)
    with pytest.raises(InvalidValueError, match="another task"):
        free.set_state(state)
    solid = [(each.render() == (190, 184, 172)).all(axis=-1).sum() for each in (env, free)]
    assert solid[0] > 500 > solid[1]


@pytest.mark.parametrize(("task", "obstacles", "action"), TASKS)
def test_a_robot_moves_alike_alone_and_in_a_vector_env(task, obstacles, action):
    settings = {"obstacles": obstacles, "randomize": True, "episode_seconds": 0.6}
    envs, env = gym.make_vec(f"softtwin/{task}-v0", 9, **settings), gym.make(f"softtwin/{task}-v0", **settings)
    np.testing.assert_array_equal(envs.reset(seed=3)[0][0], env.reset(seed=3)[0])
    others = np.random.default_rng(0).uniform(-1, 1, (8, len(action)))
    for _ in range(30):
        np.testing.assert_array_equal(envs.step(np.vstack([action, others]))[0][0], env.step(action)[0])
    assert env.unwrapped.rig.contacts().touching.all()
    assert np.isfinite(envs.step(np.vstack([action, others]))[0]).all()


def test_an_episode_starts_on_the_floor_that_the_beam_sags_onto():
    env = gym.make("softtwin/BendTrack-v0", obstacles=PEG, payload=0.05).unwrapped
    env.reset(seed=0)
    assert env.rig.shape().position(0.15)[0, 1] == pytest.approx(-0.01, abs=1e-5)
    assert env.rig.contacts().force_by_obstacle[0, 1, 1] > 0.4


def test_a_command_reads_obstacles_from_a_file(tmp_path):
    path = tmp_path / "scene.toml"
    path.write_text('[[obstacles]]\nkind = "plane"\npoint = ["0 mm", "1 mm"]\nnormal = [0, -1]\nfriction = 0.5\n')
    assert TaskSettings(obstacles=path).obstacles == (Plane((0, 0.001), (0, -1), 0.5),)
    run = ["run", "BendTrack", "--seconds", "4", "--json"]
    free, blocked = (
        json.loads(CliRunner().invoke(main, run + more).stdout) for more in ([], ["--obstacles", str(path)])
    )
    assert blocked["rmse_deg"] > free["rmse_deg"] + 1


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("BendTrack", {"rig": "virtual", "obstacles": PEG}, "cannot place obstacles"),
        ("BendTrack", {"rig": BendTwin().rig(), "obstacles": PEG}, "does not have the obstacles"),
        ("BendTrack", {"obstacles": POST}, "this robot needs 2"),
        ("BendTrack", {"obstacles": [3]}, "must be a Plane"),
        ("ArmTrack", {"obstacles": POST}, "cannot touch obstacles"),
    ],
)
def test_obstacles_that_cannot_be_placed_are_refused(task, settings, message):
    with pytest.raises(InvalidValueError, match=message):
        gym.make(f"softtwin/{task}-v0", **settings)


def test_statics_takes_a_file_of_obstacles(tmp_path):
    (tmp_path / "peg.toml").write_text('[[obstacles]]\nkind = "sphere"\ncenter = ["80 mm", "40 mm"]\nradius = "15 mm"')
    assert Beam().equilibrium(9e4, obstacles=tmp_path / "peg.toml").contacts.touching
