"""The wrappers between a Stable-Baselines3 model and its env, and whether an exported policy can do without each.

A wrapper of unknown kind is tried out. A copy of it drives a simulated stand-in for the env, with random actions and
partly random observations, and must pass all of them on unchanged. The user's own env and rig are never stepped.
"""

import copy
from typing import Any

import gymnasium
import numpy as np

from softtwin.agents.policy_learning import SB3VecEnv, Strides, Wobble
from softtwin.envs import TaskEnv
from softtwin.envs.adapters.single import SingleEnv
from softtwin.envs.observation import BOUND
from softtwin.errors import InvalidValueError

# isort: split
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecVideoRecorder,
)

from softtwin.agents.bptt.network import Memory

_TRIAL_STEPS = 1000
_STEPPING = ("reset", "step", "step_async", "step_wait", "normalize_obs", "_normalize_obs")
_IN_GRAPH = (VecNormalize, VecFrameStack, Strides, Memory)
_LEFT_OUT = (
    *(gymnasium.Wrapper, gymnasium.RewardWrapper, Monitor, VecMonitor, VecCheckNan, VecVideoRecorder),
    *(gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.PassiveEnvChecker, gymnasium.wrappers.TimeLimit),
    *(gymnasium.wrappers.RecordVideo, gymnasium.wrappers.RenderCollection, gymnasium.wrappers.HumanRendering),
    gymnasium.wrappers.RecordEpisodeStatistics,
    Wobble,  # It imitates a disturbance of the robot, which the policy is meant to do without.
)
"""Wrappers that a policy does not need, as long as they step and reset as these classes do."""


def refusal(part: Any, reason: str) -> InvalidValueError:
    """Return the error for a part of a model that cannot be exported."""
    return InvalidValueError(f"{type(part).__name__} cannot be exported: {reason}")


def overridden(part: Any, base: type, methods: tuple[str, ...]) -> list[str]:
    """Return those of the methods of `base` that `part` has replaced, in its class or on itself."""
    return [
        name
        for name in methods
        if hasattr(base, name) and getattr(getattr(part, name), "__func__", None) is not getattr(base, name)
    ]


def unwrap(envs: VecEnv | None) -> tuple[TaskEnv, list[Any]]:
    """Return the task, and the wrappers that the graph must hold, innermost first. Refuse any that it cannot."""
    if envs is None:
        raise InvalidValueError("the model has no env: load it with the env and the wrappers that it was trained on")
    base, wrappers = _layers(envs)
    if not _is(base, SB3VecEnv, DummyVecEnv):
        raise refusal(base, "give the model an SB3VecEnv, or a DummyVecEnv of softtwin envs, with no changed methods")
    singles = [_layers(env) for env in base.envs] if isinstance(base, DummyVecEnv) else []
    for env, _ in singles:
        if not _is(env, SingleEnv):
            raise refusal(env, "the model must learn on a softtwin env whose step and reset are unchanged")
    task, *others = [env.task_env for env, _ in singles] or [base.task_env]
    if task.settings.pixels:
        raise InvalidValueError("a policy over pixels cannot be exported: train on the pose, and run with an estimator")
    if any((other.layout, other.setpoints) != (task.layout, task.setpoints) for other in others):
        raise refusal(base, "its envs differ in their task, their scale or their range of pressures")
    for env, inner in singles:
        _check(env, inner)
    _check(base, wrappers)
    return task, [wrapper for wrapper in wrappers if _is(wrapper, *_IN_GRAPH)]


def _is(part: Any, *kinds: type) -> bool:
    return any(isinstance(part, kind) and not overridden(part, kind, _STEPPING) for kind in kinds)


def _inner(wrapper: Any) -> Any:
    return wrapper.venv if isinstance(wrapper, VecEnvWrapper) else wrapper.env


def _layers(env: Any) -> tuple[Any, list[Any]]:
    """Return the innermost env and its wrappers, innermost first."""
    wrappers: list[Any] = []
    while isinstance(env, VecEnvWrapper | gymnasium.Wrapper):
        wrappers.insert(0, env)
        env = _inner(env)
    return env, wrappers


def _check(base: Any, wrappers: list[Any]) -> None:
    for depth, wrapper in enumerate(wrappers):
        if _is(wrapper, *_IN_GRAPH):
            continue
        inner = _inner(wrapper)
        if isinstance(wrapper, gymnasium.ObservationWrapper) or wrapper.observation_space != inner.observation_space:
            raise refusal(wrapper, "it changes the observations")
        if isinstance(wrapper, gymnasium.ActionWrapper) or wrapper.action_space != inner.action_space:
            raise refusal(wrapper, "it changes the actions")
        if _is(wrapper, *_LEFT_OUT):
            continue
        try:
            changed = _trial(base, wrappers[:depth], wrapper)
        except Exception as error:  # The wrapper is the user's code, and may raise anything.
            raise refusal(wrapper, f"a copy of it could not be tried on a simulated env ({error!r})") from error
        if changed:
            raise refusal(wrapper, f"it changes the {changed}")


def _trial(base: Any, beneath: list[Any], wrapper: Any) -> str | None:
    """Return what the wrapper changes, if that is the actions or the observations."""
    batched, memo, random = isinstance(base, VecEnv), dict[int, Any](), np.random.default_rng(0)
    inner = _stand_in(base, beneath, memo)
    tap = _VecTap(inner) if batched else _Tap(inner)
    env = _copied(wrapper, tap, memo)
    shape = (base.num_envs, *base.action_space.shape) if batched else base.action_space.shape
    try:
        ended = True
        for _ in range(_TRIAL_STEPS):
            if ended:
                observation, ended = env.reset() if batched else env.reset()[0], False
            else:
                action, tap.actions = random.uniform(-1.2, 1.2, shape).clip(-1, 1).astype(np.float32), []
                observation, _, *ends, _ = env.step(action.copy())
                ended = not batched and any(ends)
                if not np.array_equal(tap.actions, [action]):
                    return "actions"
            if not np.array_equal(observation, tap.observation):
                return "observations"
    finally:
        inner.unwrapped.close()
    return None


def _stand_in(base: Any, wrappers: list[Any], memo: dict[int, Any]) -> Any:
    """Return a simulated env like `base`, under copies of the wrappers. `memo` maps the originals' ids to them."""
    env: Any
    if isinstance(base, DummyVecEnv):
        singles = [_stand_in(*_layers(single), memo) for single in base.envs]
        env = DummyVecEnv([lambda single=single: single for single in singles])  # type: ignore[misc]
    else:
        task = base.task_env
        settings = dict(task.settings) | {"rig": task.rig.spec.twin}
        if isinstance(base, SB3VecEnv):
            env = SB3VecEnv(task.id, task.size, 0, **settings)
        else:
            env = SingleEnv(task.id, **settings)
            env.reset(seed=0)
        memo |= {id(task): env.task_env, id(task.rig): env.rig}
    memo[id(base)] = env
    for wrapper in wrappers:
        # Those that are left out may write logs and videos, and a copy of one would write to the same files.
        memo[id(wrapper)] = env = env if _is(wrapper, *_LEFT_OUT) else _copied(wrapper, env, memo)
    return env


def _copied(wrapper: Any, inner: Any, memo: dict[int, Any]) -> Any:
    """Return a copy of a wrapper around another env. `copy.deepcopy` cannot rebuild SB3's wrappers by itself."""
    memo[id(_inner(wrapper))] = inner
    clone = memo[id(wrapper)] = object.__new__(type(wrapper))
    for name, value in vars(wrapper).items():
        vars(clone)[name] = value if name == "class_attributes" else copy.deepcopy(value, memo)
    return clone


class _Recorder:
    """Notes what passes between a wrapper and its env."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self.actions: list[Any] = []
        self._random = np.random.default_rng(1)

    def _shown(self, observation: Any) -> Any:
        """Replace half of the observations by random ones, which reveal a wrapper that changes only rare values."""
        if self._random.random() < 0.5:
            observation = self._random.uniform(-BOUND, BOUND, observation.shape).astype(np.float32)
        self.observation = observation.copy()
        return observation


class _Tap(_Recorder, gymnasium.Wrapper):
    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        return self._shown(observation), info

    def step(self, action: Any) -> Any:
        self.actions.append(np.array(action))
        observation, *rest = self.env.step(action)
        return self._shown(observation), *rest


class _VecTap(_Recorder, VecEnvWrapper):
    def reset(self) -> Any:
        return self._shown(self.venv.reset())

    def step_async(self, actions: Any) -> None:
        self.actions.append(np.array(actions))
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        observations, *rest = self.venv.step_wait()
        return self._shown(observations), *rest
