"""A Stable-Baselines3 model, with the wrappers that it learnt through, as one ONNX file."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime

from softtwin.agents.model_file import ModelCard, export_module, save_model
from softtwin.agents.policy import KIND, interface_of
from softtwin.agents.policy_export.wrappers import overridden, refusal, unwrap
from softtwin.agents.policy_learning import Strides, torch
from softtwin.envs.observation import BOUND
from softtwin.files import FilePath, check_free

# isort: split
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from stable_baselines3.sac.policies import Actor, SACPolicy

from softtwin.agents.bptt.network import Memory
from softtwin.agents.imitation import Imitation

_ACTING = (
    *("predict", "_predict", "forward", "obs_to_tensor", "extract_features", "unscale_action"),
    *("get_distribution", "_get_action_dist_from_latent", "get_action_dist_params"),
)
"""The methods that SB3 turns an observation into an action with. The graph holds only SB3's own."""
_TOLERANCE = 1e-3
"""The most that the graph may differ from `predict`, as a share of the largest action. It allows for float32."""


def export_policy(model: Any, path: FilePath, overwrite: bool = False, notes: Mapping[str, Any] | None = None) -> None:
    """Write a PPO, A2C or SAC model that was trained on a softtwin env as one ONNX file.

    The file holds `VecNormalize` and `VecFrameStack`, and leaves out wrappers that change neither observations nor
    actions. Any other model is refused, and so is one whose graph does not give the actions of `model.predict`.
    """
    check_free(path, overwrite)
    if isinstance(model, Imitation):
        task, size = model.task, model.policy.history_size
        exported = _exported(copy.deepcopy(model.policy), task.layout)
    else:
        task, size, exported = _checked_graph(model)
    details = {**interface_of(task), "history_size": size, "steps": model.num_timesteps, **(notes or {})}
    card = ModelCard(KIND, task.robot_name, task.rig.spec.origin, details)
    save_model(path, exported, card, overwrite)


def _exported(graph: Any, layout: Any) -> Any:
    inputs = {"observation": layout.size, "history": graph.history_size}
    examples = {name: np.zeros((2, size), np.float32) for name, size in inputs.items()}
    return export_module(graph, examples, ("action", "next_history"))


def _checked_graph(model: Any) -> tuple[Any, int, Any]:
    """Return an SB3 model's task, the size of its history, and an ONNX graph that acts as the model does."""
    actor = _actor(model)
    task, wrappers = unwrap(model.get_env())
    graph = (
        _FilterGraph(actor, wrappers)
        if any(isinstance(each, Memory) for each in wrappers)
        else _Graph(actor, wrappers, task.layout)
    )
    try:
        exported = _exported(graph, task.layout)
    except torch.onnx.OnnxExporterError as error:
        raise refusal(model.policy, f"PyTorch cannot convert its network ({_own_parts(actor)}) to ONNX") from error
    if not _agrees(exported, model, wrappers, task.layout, graph.history_size):
        raise refusal(model.policy, f"the graph of its network ({_own_parts(actor)}) does not act as `predict` does")
    return task, graph.history_size, exported


def _actor(model: Any) -> torch.nn.Module:
    """Return a copy of the layers from an observation to the deterministic action."""
    policy = model.policy
    parts: list[tuple[Any, type]]
    if isinstance(policy, SACPolicy):
        parts = [(policy, SACPolicy), (policy.actor, Actor)]
        layers = [policy.actor.features_extractor, policy.actor.latent_pi, policy.actor.mu]
    elif isinstance(policy, ActorCriticPolicy):
        parts = [(policy, ActorCriticPolicy)]
        layers = [policy.pi_features_extractor, _ActorHalf(policy.mlp_extractor), policy.action_net]
    else:
        raise refusal(model, f"its policy is a {type(policy).__name__}, and not one of PPO, A2C or SAC")
    if hasattr(policy, "lstm_actor"):
        raise refusal(model, "the file cannot hold the state of its LSTM. Give a policy memory with VecFrameStack")
    for part, base in [*parts, (model, BaseAlgorithm)]:
        if methods := overridden(part, base, _ACTING):
            raise refusal(part, f"it overrides {', '.join(methods)}, and the file can hold only {base.__name__}'s")
    if not all(weights.isfinite().all() for layer in layers for weights in layer.parameters()):
        raise refusal(model, "its weights are not finite, so its training has diverged")
    bound = torch.nn.Tanh() if policy.squash_output else torch.nn.Hardtanh()
    return copy.deepcopy(torch.nn.Sequential(*layers, bound))


def _own_parts(actor: torch.nn.Module) -> str:
    kinds = dict.fromkeys(type(part) for part in actor.modules())
    return ", ".join(kind.__name__ for kind in kinds if not kind.__module__.startswith(("torch.", __name__)))


def _agrees(exported: Any, model: Any, wrappers: list[Any], layout: Any, history_size: int) -> bool:
    """Return whether ONNX Runtime acts as SB3 does, on sequences of random observations from small to the largest."""
    session = onnxruntime.InferenceSession(exported.SerializeToString(), providers=["CPUExecutionProvider"])
    random, sizes = np.random.default_rng(0), np.geomspace(0.01, BOUND, 64)[:, None]
    history = np.zeros((len(sizes), history_size), np.float32)
    stack, state, errors, largest = history, None, [], 1e-3
    for _ in range(history_size // layout.size + 8):
        observations = (sizes * random.uniform(-1, 1, (len(sizes), layout.size))).astype(np.float32)
        seen: Any = observations
        for wrapper in wrappers:
            if isinstance(wrapper, VecNormalize):
                seen = wrapper.normalize_obs(seen)
            elif isinstance(wrapper, VecFrameStack):
                seen = stack = np.hstack([stack[:, layout.size :], seen])
            elif isinstance(wrapper, Memory):
                seen = stack = wrapper.filters(torch.as_tensor(stack), torch.as_tensor(seen)).numpy()
        expected, state = model.predict(seen, state, deterministic=True)
        largest = max(largest, abs(expected).max())
        if wrappers and isinstance(wrappers[0], Strides) and wrappers[0].stride:
            expected = np.clip(observations[:, layout.last_action] + wrappers[0].stride * expected, -1, 1)
        if wrappers and isinstance(wrappers[-1], Memory):
            expected = np.clip(stack[:, wrappers[-1].filters.last_action] + expected, -1, 1)
        actions, history = session.run(None, {"observation": observations, "history": history})
        errors.append(abs(actions - expected))
    return bool(np.max(errors) <= _TOLERANCE * largest)


class _ActorHalf(torch.nn.Module):
    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.extractor = extractor

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.extractor.forward_actor(features)


class _Graph(torch.nn.Module):
    """The exported function, from an observation and a history that starts as zeros to the action and new history."""

    def __init__(self, actor: torch.nn.Module, wrappers: list[Any], layout: Any) -> None:
        super().__init__()
        self.actor, self.before, self.after = actor, torch.nn.Sequential(), torch.nn.Sequential()
        self.frames, self.stride, self.last_action = 1, 0.0, layout.last_action
        stacked = False
        for wrapper in wrappers:
            if isinstance(wrapper, VecNormalize):
                if wrapper.norm_obs:
                    (self.after if stacked else self.before).append(_Normalize(wrapper))
            elif isinstance(wrapper, VecFrameStack):
                if stacked:
                    raise refusal(wrapper, "the file can hold only one stack of frames")
                self.frames, stacked = wrapper.stacked_obs.n_stack, True
            elif wrapper is wrappers[0]:
                self.stride = wrapper.stride
            else:
                raise refusal(wrapper, "it must get the env's own observations, with no other wrapper changing them")
        self.history_size = self.frames * layout.size

    def forward(self, observation: torch.Tensor, history: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        history = torch.cat([history[:, observation.shape[1] :], self.before(observation)], 1)
        action = self.actor(self.after(history))
        if self.stride:
            action = torch.clamp(observation[:, self.last_action] + self.stride * action, -1.0, 1.0)
        return action, history


class _FilterGraph(torch.nn.Module):
    """The exported function of a policy under `Memory`, whose history is the state of its filters."""

    def __init__(self, actor: torch.nn.Module, wrappers: list[Any]) -> None:
        super().__init__()
        if [type(each) for each in wrappers] != [Strides, Memory] or wrappers[0].stride:
            raise refusal(wrappers[-1], "the file can hold Memory only as `train policy` uses it")
        self.actor, self.filters = actor, wrappers[1].filters
        self.history_size = len(self.filters.rates)

    def forward(self, observation: torch.Tensor, history: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        history = self.filters(history, observation)
        return torch.clamp(history[:, self.filters.last_action] + self.actor(history), -1.0, 1.0), history


class _Normalize(torch.nn.Module):
    def __init__(self, wrapper: Any) -> None:
        super().__init__()
        moments, self.bound = wrapper.obs_rms, float(wrapper.clip_obs)
        self.mean = torch.nn.Buffer(torch.tensor(moments.mean, dtype=torch.float32))
        self.deviation = torch.nn.Buffer(torch.tensor(np.sqrt(moments.var + wrapper.epsilon), dtype=torch.float32))

    def forward(self, observation: torch.Tensor) -> torch.Tensor:
        return torch.clamp((observation - self.mean) / self.deviation, -self.bound, self.bound)
