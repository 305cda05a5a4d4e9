import json
import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize

from softtwin.agents import Policy
from softtwin.agents.policy_export import export_policy
from softtwin.agents.policy_learning import learner, recipe_for, usual_algorithm
from softtwin.cli import main
from softtwin.envs.sb3 import SB3VecEnv
from softtwin.errors import FileError, InvalidValueError
from softtwin.hw.virtual import VirtualRig
from softtwin.lab import train_policy
from softtwin.lab.run import run
from softtwin.physics import Arm
from softtwin.sim import ArmTwin

ARM = "softtwin/ArmTrack-v0"
SMALL = replace(recipe_for(ARM), envs=32, rollout_seconds=1.0)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train_policy.train(ARM, tmp_path_factory.mktemp("policy") / "policy.onnx", steps=600_000, seed=1)


def test_learning_improves_a_policy_past_pi_with_feedforward(trained):
    assert trained.first_reward < 2 * trained.reward < 0
    assert run(ARM, trained.out, randomize=True).rmse_deg < run(ARM, "pi-ff", randomize=True).rmse_deg
    assert sorted(path.name for path in trained.out.parent.iterdir()) == ["policy.onnx", "policy.reward.png"]


def test_a_policy_runs_on_the_virtual_rig_without_torch(trained):
    arguments = ["run", "ArmTrack", "--controller", str(trained.out), "--rig", "virtual", "--seconds", "4", "--json"]
    code = f"import sys; sys.modules['torch'] = None; from softtwin.cli import main; main({arguments})"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert json.loads(result.stdout)["rmse_deg"] == pytest.approx(run(ARM, trained.out, seconds=4).rmse_deg, abs=0.2)


@pytest.mark.parametrize(
    ("task", "settings", "cause"),
    [
        ("BendTrack", {}, "trained for softtwin/ArmTrack-v0"),
        ("ArmTrack", {"stiffness_action": True}, "3 actions"),
        ("ArmTrack", {"lower_pressure": 5e3}, "pressure scaling"),
        ("ArmTrack", {"rig": ArmTwin().replace(pneumatics={"max_pressure": 60e3})}, "0.7 to 90 kPa.*0.7 to 60 kPa"),
        ("ArmTrack", {"rig": Arm(bellow_angles=np.radians([0, -120, 120]))}, r"chamber order.*\[2, 3\]"),
    ],
)
def test_a_mismatch_is_refused(trained, task, settings, cause):
    with pytest.raises(InvalidValueError, match=cause):
        run(task, trained.out, **settings)


def test_the_refusal_comes_before_any_valve_moves(trained):
    rig = VirtualRig(ArmTwin().replace(pneumatics={"max_pressure": 60e3}))
    rig.pressure.send = lambda setpoints: pytest.fail("a setpoint was sent")
    with pytest.raises(InvalidValueError, match="pressure scaling"):
        run(ARM, trained.out, rig)


def test_a_truncated_policy_and_an_existing_file_are_refused(trained, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(trained.out.read_bytes()[:5000])
    with pytest.raises(InvalidValueError, match="not a whole ONNX model"):
        run(ARM, tmp_path / "cut.onnx")
    with pytest.raises(FileError, match="exists"):
        train_policy.train(ARM, trained.out)


def actions_of_both(model, envs, path):
    """What SB3 sends through its wrappers, and what the file gives for the env's own observations."""
    export_policy(model, path)
    body, seen, sent = envs.task_env, [], []
    shown, step = body.shown, body.step
    body.shown = lambda observations: seen.append(observations.copy()) or shown(observations)
    body.step = lambda actions: sent.append(np.clip(actions, -1, 1)) or step(actions)
    observations = model.get_env().reset()
    for _ in range(20):
        observations, *_ = model.get_env().step(model.predict(observations, deterministic=True)[0])
    policy = Policy(path, envs)
    return np.array(sent), np.array([policy(each) for each in seen[:-1]])


def test_the_file_holds_normalising_stacking_and_clipping(tmp_path):
    envs = SB3VecEnv(ARM, 8)
    normalized = VecNormalize(VecMonitor(envs), clip_obs=2.0)
    model = PPO("MlpPolicy", VecFrameStack(normalized, 3), n_steps=32, device="cpu", seed=0).learn(256)
    normalized.training = False
    model.policy.action_net.weight.data *= 200
    theirs, ours = actions_of_both(model, envs, tmp_path / "policy.onnx")
    assert 0.05 < (abs(theirs) == 1).mean() < 0.95
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert [path.name for path in tmp_path.iterdir()] == ["policy.onnx"]


def test_a_sac_policy_exports_with_its_strides(tmp_path):
    model = learner("softtwin/BendTrack-v0", "sac", replace(SMALL, wobble=0.0), seed=0)
    model.learn(model.learning_starts + 160)
    theirs, ours = actions_of_both(model, model.get_env().unwrapped, tmp_path / "policy.onnx")
    assert np.ptp(theirs) > 0.02
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_wrapper_that_the_file_cannot_hold_is_refused(tmp_path):
    env = gym.wrappers.TransformObservation(gym.make(ARM), lambda observation: -observation, None)
    with pytest.raises(InvalidValueError, match="TransformObservation"):
        export_policy(PPO("MlpPolicy", env, device="cpu"), tmp_path / "policy.onnx")


@pytest.mark.parametrize(("algorithm", "steps"), [("bptt", 16_000), ("ppo", 16_000), ("sac", 5_600)])
def test_training_repeats_and_resumes(algorithm, steps, tmp_path, monkeypatch, caplog):
    models = []
    monkeypatch.setattr(train_policy, "export_policy", lambda model, *_: models.append(model))

    recipe = replace(recipe_for(ARM, algorithm), envs=32, rollout_seconds=1.0)

    def train():
        return train_policy.train(ARM, tmp_path / "p.onnx", steps=steps, recipe=recipe)

    assert train().reward == train().reward
    check = train_policy._Run._check

    def interrupted(self):
        check(self)
        if self._model.num_timesteps > 0.92 * steps - 1600 * (algorithm != "sac") * 2:
            models.append(self._model)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(train_policy._Run, "_check", interrupted)
        train()
    with monkeypatch.context() as patch, caplog.at_level("INFO", "softtwin"):
        patch.setattr(train_policy._Run, "learn", lambda self: None)
        assert train().steps == models[2].num_timesteps < steps
    assert "Resuming" in caplog.text
    for stopped, resumed in zip(models[2].policy.parameters(), models[3].policy.parameters(), strict=True):
        assert stopped.equal(resumed)


def test_a_foreign_checkpoint_runs_no_code(tmp_path, monkeypatch):
    monkeypatch.setattr(train_policy, "export_policy", lambda *_: None)
    (tmp_path / "p.onnx.checkpoint").write_bytes(f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode())
    assert train_policy.train(ARM, tmp_path / "p.onnx", steps=1600, recipe=SMALL).steps == 1600
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("change", [{"width": 10**8}, {"envs": 900_000}, {"frames": 1000}])
def test_a_recipe_that_cannot_fit_in_memory_is_refused(change):
    with pytest.raises(InvalidValueError, match=f"{next(iter(change))}.* from 1 to"):
        learner(ARM, "ppo", replace(SMALL, **change), seed=0)


def test_the_command_names_a_bad_request(tmp_path):
    for arguments, cause in ((["ArmTrak"], "ArmTrack"), (["ArmTrack", "--steps", "0"], "steps")):
        result = CliRunner().invoke(main, ["train", "policy", *arguments, "--out", str(tmp_path / "p.onnx")])
        assert result.exit_code == 1
        assert cause in result.stderr


@pytest.mark.parametrize(("algorithm", "steps"), [("bptt", 100), ("ppo", 2000), ("sac", 400)])
def test_a_training_shorter_than_a_rollout_still_learns(algorithm, steps, tmp_path, monkeypatch):
    models = []
    monkeypatch.setattr(train_policy, "export_policy", lambda model, *_: models.append(model))
    untrained = learner(ARM, algorithm, recipe_for(ARM, algorithm), seed=0).policy.state_dict()
    train_policy.train(ARM, tmp_path / "p.onnx", algorithm=algorithm, steps=steps)
    assert any(not weights.equal(untrained[name]) for name, weights in models[0].policy.state_dict().items())


def test_training_logs_its_curve_to_tensorboard(tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    monkeypatch.setattr(train_policy, "export_policy", lambda *_: None)
    result = train_policy.train(ARM, tmp_path / "p.onnx", steps=3200, recipe=SMALL, tensorboard=tmp_path / "logs")
    points = events.EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("rollout/step_reward")
    assert [points[0].value, points[-1].value] == pytest.approx([result.first_reward, result.reward])


def test_bptt_is_the_default_only_where_the_reward_is_the_tracking_error():
    assert {usual_algorithm(task) for task in ("ArmTrack", "BendTrack", "TrunkTrack")} == {"bptt"}
    assert usual_algorithm("TrunkReach") == usual_algorithm(ARM, rig="bullet") == "ppo"
    with pytest.raises(InvalidValueError, match="bptt needs a tracking task"):
        learner("TrunkReach", "bptt", recipe_for("TrunkReach", "bptt"), seed=0)


def test_a_bptt_policy_exports_with_its_filters(tmp_path):
    model = learner("BendTrack", "bptt", replace(recipe_for("BendTrack", "bptt"), envs=8), seed=0)
    model.policy.action_net.weight.data.normal_(0, 0.3)
    theirs, ours = actions_of_both(model, model.get_env().unwrapped, tmp_path / "policy.onnx")
    assert np.ptp(theirs) > 0.02
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
