"""The Stable-Baselines3 adapter of a task, for a batch of robots in one compiled step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softtwin.compiled.random import Seed
from softtwin.envs.adapters import EnvAdapter
from softtwin.envs.adapters.rendering import METADATA
from softtwin.envs.batch import Info, row
from softtwin.errors import InvalidValueError, MissingExtraError, unknown

try:
    from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn
except ImportError as error:
    raise MissingExtraError("The Stable-Baselines3 environment", "train") from error


class SB3VecEnv(EnvAdapter, VecEnv):
    """A task as a Stable-Baselines3 vector env, which resets in the step that ends an episode.

    It takes the settings of `gym.make`.
    """

    metadata = METADATA

    def __init__(
        self,
        task: str,
        num_envs: int = 1,
        seed: int | None = None,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        **settings: Any,
    ) -> None:
        self._open(task, num_envs, render_mode, max_episode_steps, settings)
        self._next_seed: Seed | None = seed
        metadata = self.metadata
        super().__init__(num_envs, self.task_env.observation_space, self.task_env.action_space)
        self.metadata = metadata  # SB3's constructor replaces it.

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Set the seed of the next reset. Env i gets `seed + i`."""
        seeds = super().seed(seed)
        self._next_seed = seeds[0]
        return seeds

    def set_options(self, options: list[dict[str, Any]] | dict[str, Any] | None = None) -> None:
        """Refuse any option for the next reset, because the tasks have none."""
        for each in [options] if isinstance(options, dict) else options or ():
            for name in each or ():
                raise unknown("reset option", name, ["none"])

    def reset(self) -> Any:
        """Start a new episode in every env."""
        observations, info = self.task_env.reset(self._next_seed)
        self._next_seed = None
        self.reset_infos = _by_env(info)
        return self.task_env.shown(observations)

    def step_async(self, actions: np.ndarray) -> None:
        """Hold the actions for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Apply the actions for one control step."""
        observations, rewards, info = self.task_env.step(self._actions)
        infos, ended = _by_env(info), self.task_env.ended()
        if self.task_env.any_ended:
            final, terminated = self.task_env.shown(observations), self.task_env.terminated
            observations, info = self.task_env.reset(mask=ended)
            for env in np.flatnonzero(ended).tolist():
                infos[env] |= {"terminal_observation": row(final, env), "TimeLimit.truncated": not terminated[env]}
                self.reset_infos[env] = row(info, env)
        self._viewer.show()
        return self.task_env.shown(observations), rewards.astype(np.float32), ended, infos

    def close(self) -> None:
        """Close the rig and the window."""
        self._release()

    def get_images(self) -> Sequence[np.ndarray]:
        """Draw a picture of each env."""
        return [self._viewer.frame(env) for env in range(self.num_envs)]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return an attribute, which all envs share."""
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute that a subclass has added, which all envs share. The settings are fixed, and are refused."""
        self._require_all(indices)
        self.set_wrapper_attr(attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        """Render some envs, or call another method once for the whole batch and repeat its result for each env."""
        if method_name == "render":  # In "human" mode each step has drawn itself.
            pictures = self.render_mode == "rgb_array"
            return [self._viewer.frame(env) if pictures else None for env in self._get_indices(indices)]
        if method_name in ("reset", "step"):
            raise InvalidValueError(f"env_method cannot {method_name} single envs of a batch: call {method_name}()")
        self._require_all(indices)
        return [getattr(self, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        """Return False for each env. There are no single envs inside, so use `VecMonitor` and other vector wrappers."""
        return [False for _ in self._get_indices(indices)]

    def _require_all(self, indices: VecEnvIndices) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise InvalidValueError("the envs are one batch, so indices must be all of them or None")


def _by_env(info: Info) -> list[Info]:
    infos: list[Info] = [{"TimeLimit.truncated": False} for _ in range(len(info["pose"]))]
    for name, values in info.items():
        for entry, value in zip(infos, values, strict=True):
            entry[name] = value
    return infos
