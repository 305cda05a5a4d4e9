"""`export_policy` writes a model exactly, or refuses it by name."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import TQC, RecurrentPPO
from stable_baselines3 import A2C, PPO, SAC, TD3
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, MaxAndSkipEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecFrameStack, VecMonitor, VecNormalize

from softtwin.agents import Policy
from softtwin.agents.policy_export import export_policy
from softtwin.agents.policy_learning import Strides
from softtwin.envs.sb3 import SB3VecEnv
from softtwin.errors import InvalidValueError

ARM = "softtwin/ArmTrack-v0"


class Effort(gym.Wrapper):
    """Charges for actions and for speed, which it reads from the rig."""

    def __init__(self, env):
        super().__init__(env)
        self.rig, self.steps = env.unwrapped.rig, 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.steps += 1
        return observation, reward - np.square(action).sum() - abs(self.rig.true_state().velocity).sum(), *rest


class VecEffort(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_async(self, actions):
        self.costs = np.square(actions).sum(axis=1)
        self.venv.step_async(actions)

    def step_wait(self):
        observations, rewards, *rest = self.venv.step_wait()
        return observations, rewards - self.costs, *rest


class VecHalved(VecEffort):
    def step_async(self, actions):
        super().step_async(actions / 2)


class ClipsRareValues(gym.RewardWrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        return np.clip(observation, -8, 8, out=observation), *rest


class Sticky(gym.Wrapper):
    """Repeats the last action in one step out of a hundred."""

    steps = 0

    def step(self, action):
        self.steps += 1
        self.action = action if self.steps % 100 else self.action
        return self.env.step(self.action)


class BlindAtFirst(gym.Wrapper):
    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return 0 * observation, info


class Uncopyable(Effort):
    def __init__(self, env):
        super().__init__(env)
        self.weights = (weight for weight in range(9))


class Doubled(VecNormalize):
    def normalize_obs(self, observations):
        return 2 * super().normalize_obs(observations)


class Mirrored(SB3VecEnv):
    def step_async(self, actions):
        super().step_async(-actions)


def named(base):
    """A subclass that has the name of a harmless wrapper, and turns the actions round."""
    return type(base.__name__, (base,), {"step": lambda self, action: base.step(self, -action)})


def single():
    return gym.make(ARM)


def batch():
    return SB3VecEnv(ARM, 2)


def assert_refused(model, cause, folder):
    with pytest.raises(InvalidValueError, match=cause):
        export_policy(model, folder / "policy.onnx")
    assert not list(folder.iterdir())


def assert_exact(model, folder):
    export_policy(model, folder / "policy.onnx")
    policy = Policy(folder / "policy.onnx", single())
    observations = np.random.default_rng(5).uniform(-1, 1, (20, *model.observation_space.shape)).astype(np.float32)
    np.testing.assert_allclose(policy(observations), model.predict(observations, deterministic=True)[0], atol=1e-6)


@pytest.mark.parametrize("width", [gym.make(ARM).observation_space.shape[0], 16])
def test_a_recurrent_policy_is_refused(width, tmp_path):
    model = RecurrentPPO("MlpLstmPolicy", batch(), policy_kwargs={"lstm_hidden_size": width}, device="cpu")
    assert_refused(model, "RecurrentPPO.*LSTM", tmp_path)


@pytest.mark.parametrize("algorithm", [TD3, TQC])
def test_another_algorithm_is_refused(algorithm, tmp_path):
    assert_refused(algorithm("MlpPolicy", batch(), buffer_size=10, device="cpu"), algorithm.__name__, tmp_path)


@pytest.mark.parametrize("method", ["forward", "_predict", "get_distribution", "extract_features"])
def test_a_policy_that_overrides_the_forward_pass_is_refused(method, tmp_path):
    def negated(self, observations, *arguments, **options):
        return getattr(ActorCriticPolicy, method)(self, -observations, *arguments, **options)

    model = PPO(type("Negated", (ActorCriticPolicy,), {method: negated}), batch(), device="cpu")
    assert_refused(model, f"Negated.*overrides {method}", tmp_path)


class Remembering(FlattenExtractor):
    calls = 0

    def forward(self, observations):
        self.calls += 1
        return observations * self.calls


class Branching(FlattenExtractor):
    def forward(self, observations):
        return observations * float(observations.numpy().max() > 1)


@pytest.mark.parametrize("extractor", [Remembering, Branching])
def test_a_network_that_the_graph_cannot_hold_is_refused(extractor, tmp_path):
    model = PPO("MlpPolicy", batch(), policy_kwargs={"features_extractor_class": extractor}, device="cpu")
    assert_refused(model, extractor.__name__, tmp_path)


def test_a_diverged_model_and_one_with_no_env_are_refused(tmp_path):
    model = PPO("MlpPolicy", batch(), device="cpu")
    model.env = None
    assert_refused(model, "no env", tmp_path)
    model.policy.action_net.bias.data[0] = torch.nan
    assert_refused(model, "not finite", tmp_path)


REFUSED = {
    "FrameStackObservation": lambda: gym.wrappers.FrameStackObservation(single(), 2),
    "NormalizeObservation": lambda: gym.wrappers.NormalizeObservation(single()),
    "TransformAction": lambda: gym.wrappers.TransformAction(single(), np.negative, None),
    "Sticky.*actions": lambda: Sticky(single()),
    "MaxAndSkipEnv.*actions": lambda: MaxAndSkipEnv(single()),
    "ClipsRareValues.*observations": lambda: Effort(ClipsRareValues(single())),
    "BlindAtFirst.*observations": lambda: DummyVecEnv([single, lambda: BlindAtFirst(single())]),
    "Monitor.*actions": lambda: named(Monitor)(single()),
    "Uncopyable.*could not be tried": lambda: Uncopyable(single()),
    "VecHalved.*actions": lambda: VecHalved(batch()),
    "Doubled.*observations": lambda: Doubled(batch()),
    "Mirrored": lambda: Mirrored(ARM, 2),
    "VecFrameStack.*one stack": lambda: VecFrameStack(VecFrameStack(batch(), 2), 2),
    "Strides": lambda: Strides(VecNormalize(batch()), 0.1, 0.0),
    "DummyVecEnv.*differ": lambda: DummyVecEnv([single, lambda: gym.make(ARM, lower_pressure=5e3)]),
    "PendulumEnv": lambda: gym.make("Pendulum-v1"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_env_that_changes_observations_or_actions_is_refused(cause, tmp_path):
    assert_refused(PPO("MlpPolicy", REFUSED[cause](), device="cpu"), cause, tmp_path)


def test_wrappers_that_change_only_the_reward_are_left_out_and_undisturbed(tmp_path):
    def wrapped():
        env = gym.wrappers.TransformReward(Monitor(single(), str(tmp_path / "log")), lambda reward: 2 * reward)
        return Effort(ClipRewardEnv(gym.wrappers.NormalizeReward(gym.wrappers.ClipReward(env, -1, 1))))

    envs = VecEffort(VecNormalize(DummyVecEnv([wrapped]), norm_obs=False))
    model = A2C("MlpPolicy", envs, device="cpu").learn(10)
    env, log = envs.unwrapped.envs[0], (tmp_path / "log.monitor.csv").read_text()
    reading, count = env.unwrapped.task_env.reading, envs.venv.ret_rms.count
    assert_exact(model, tmp_path)
    assert (env.steps, envs.venv.ret_rms.count, (tmp_path / "log.monitor.csv").read_text()) == (10, count, log)
    assert env.unwrapped.task_env.reading is reading
    envs.close()


def test_a_reward_wrapper_may_lie_among_those_that_the_file_holds(tmp_path):
    envs = VecEffort(VecNormalize(VecFrameStack(VecEffort(VecMonitor(batch())), 2)))
    model = PPO("MlpPolicy", envs, n_steps=32, device="cpu", seed=0).learn(64)
    export_policy(model, tmp_path / "policy.onnx")
    observation = single().reset(seed=0)[0]
    expected = model.predict(envs.venv.normalize_obs(np.r_[0 * observation, observation]), deterministic=True)[0]
    np.testing.assert_allclose(Policy(tmp_path / "policy.onnx", single())(observation), expected, atol=1e-5)


def test_a_custom_network_is_exported_whole(tmp_path):
    class Squared(MlpExtractor):
        def forward_actor(self, features):
            return self.policy_net(features) ** 2

    class Custom(ActorCriticPolicy):
        def _build_mlp_extractor(self):
            self.mlp_extractor = Squared(self.features_dim, [8], torch.nn.Tanh, "cpu")

    assert_exact(PPO(Custom, batch(), device="cpu"), tmp_path)


def test_state_dependent_exploration_is_exported(tmp_path):
    assert_exact(SAC("MlpPolicy", batch(), buffer_size=10, use_sde=True, device="cpu", seed=0), tmp_path)
