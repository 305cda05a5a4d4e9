"""The Gymnasium adapter of a task, for one robot."""

import inspect
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from softtwin import checks
from softtwin.envs.adapters import EnvAdapter
from softtwin.envs.adapters.rendering import METADATA
from softtwin.envs.batch import Info, row
from softtwin.errors import InvalidValueError, unknown


class SingleEnv(EnvAdapter, gymnasium.Env):
    """What `gym.make` returns. The task's class describes its actions, observations, reward and settings."""

    metadata = METADATA

    def __init__(
        self, task: str, render_mode: str | None = None, max_episode_steps: int | None = None, **settings: Any
    ) -> None:
        steps = _time_limit_of(self) if max_episode_steps is None else max_episode_steps
        self._open(task, 1, render_mode, steps, settings)
        self.action_space = self.task_env.action_space
        self.observation_space = self.task_env.observation_space
        self._action_shape = (self.layout.action_size,)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        """Start an episode. Without a seed it is the next one of the last seed."""
        for name in options or ():
            raise unknown("reset option", name, ["none"])
        observations, info = self.task_env.reset(seed)
        super().reset(seed=None if seed is None else int(seed))
        self._viewer.show()
        return row(self.task_env.shown(observations), 0), row(info, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        """Apply one action for one control step."""
        action = checks.numbers("action", action, np.float32, copy=True)
        if action.shape != self._action_shape:
            raise InvalidValueError(f"action must have shape {self._action_shape}, got shape {action.shape}")
        env = self.task_env
        observation, reward, info = env.advance_one(action)
        if self.render_mode:
            self._viewer.show()
        ended = env.any_ended
        terminated = ended and bool(env.terminated[0])
        return observation, reward, terminated, ended and not terminated, info

    def render(self) -> NDArray[np.uint8] | None:
        """A picture in "rgb_array" mode. In "human" mode each step draws itself."""
        return self._viewer.frame(0) if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        """Close the rig and the window."""
        self._release()


def _time_limit_of(env: SingleEnv) -> int | None:
    """Return the `max_episode_steps` of the `gym.make` call that is constructing `env`, if there is one.

    Gymnasium gives that argument only to its `TimeLimit` wrapper, which can shorten an episode but not lengthen it.
    A registered wrapper could pass it on, but `gym.make_vec` would then refuse the env. So it is read from the caller.
    """
    frame = inspect.currentframe()
    frame = frame and frame.f_back
    while frame and frame.f_locals.get("self") is env:
        frame = frame.f_back
    if frame is None or frame.f_code is not gymnasium.envs.registration.make.__code__:
        return None
    given = frame.f_locals["max_episode_steps"]
    return frame.f_locals["env_spec"].max_episode_steps if given is None else given
