"""The Gymnasium adapter of a task, for a batch of robots in one compiled step."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from softtwin.checks import Array, Mask
from softtwin.compiled.random import Seed
from softtwin.envs.adapters import EnvAdapter
from softtwin.envs.adapters.rendering import METADATA
from softtwin.envs.batch import Info
from softtwin.errors import unknown


class VectorEnv(EnvAdapter, gymnasium.vector.VectorEnv):
    """What `gym.make_vec` returns. Env i with seed s equals a single env with seed s + i.

    The step that ends an episode returns its final observation. The next step ignores that env's
    action, and returns its new episode's first observation with a reward of zero.
    """

    metadata = METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        task: str,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        **settings: Any,
    ) -> None:
        self._open(task, num_envs, render_mode, max_episode_steps, settings)
        self.num_envs = num_envs
        self._all = np.ones(num_envs, bool)
        self.single_action_space = self.task_env.action_space
        self.single_observation_space = self.task_env.observation_space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def reset(self, *, seed: Seed | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        """Start new episodes: of all envs, or of those in `options["reset_mask"]`."""
        options = dict(options or {})
        mask = options.pop("reset_mask", None)
        for name in options:
            raise unknown("reset option", name, ["reset_mask"])
        observations, info = self.task_env.reset(seed, mask)
        super().reset(seed=seed if isinstance(seed, int) else None)
        self._viewer.show()
        return self.task_env.shown(observations), self._marked(info)

    def step(self, actions: Any) -> tuple[Any, Array, Mask, Mask, Info]:
        """Apply actions of shape (num_envs, action size) for one control step."""
        env = self.task_env
        ended = env.ended() if env.any_ended else None
        if ended is not None and ended.all():
            rewards = np.zeros(self.num_envs)
        else:
            observations, rewards, info = env.step(actions)
        if ended is not None:
            observations, info = env.reset(mask=ended)
            rewards[ended] = 0.0
        self._viewer.show()
        terminated = env.terminated.copy()
        truncated = env.ended() & ~terminated if env.any_ended else np.zeros(self.num_envs, bool)
        return env.shown(observations), np.ascontiguousarray(rewards), terminated, truncated, self._marked(info)

    def render(self) -> Any:
        """Draw a picture of each env in "rgb_array" mode. In "human" mode each step draws the first env."""
        return tuple(map(self._viewer.frame, range(self.num_envs))) if self.render_mode == "rgb_array" else None

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute that a subclass has added. The env's settings are fixed, and are refused."""
        self.set_wrapper_attr(name, values)

    def close_extras(self, **kwargs: Any) -> None:
        """Close the rig and the window."""
        self._release()

    def _marked(self, info: Info) -> Info:
        """Gymnasium's wrappers expect a mask `_name` beside each entry."""
        return info | {f"_{name}": self._all.copy() for name in info}
