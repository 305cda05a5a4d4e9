"""The adapters that show a `TaskEnv` as a Gymnasium env, a Gymnasium vector env or an SB3 env."""

from contextlib import AbstractContextManager
from typing import Any

from softtwin import checks
from softtwin.envs.adapters.rendering import Viewer
from softtwin.envs.batch import EnvState
from softtwin.envs.settings import MAX_EPISODE_SECONDS
from softtwin.envs.task import TaskEnv, open_task
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.registry import find_task

_FIXED = {
    *("task_env", "rig", "estimator", "layout", "render_mode", "max_episode_steps", "num_envs"),
    *("action_space", "observation_space", "single_action_space", "single_observation_space"),
}
"""Beside the task's settings, the names that are fixed once an env is made."""


class EnvAdapter:
    """What the single, vector and SB3 envs share.

    Attributes:
        task_env: the task, which does all the work.
        rig: the rig that it drives.
        layout: where each part of an observation is.
    """

    def _open(
        self, task: str, size: int, render_mode: str | None, max_episode_steps: int | None, settings: dict[str, Any]
    ) -> None:
        self.task_env: TaskEnv = open_task(task, size, **_limited(task, max_episode_steps, settings))
        self.rig = self.task_env.rig
        self.layout: Any = self.task_env.layout
        self.render_mode = render_mode
        self.metadata: dict[str, Any] = self.metadata | {"render_fps": round(self.rig.spec.control_rate)}
        self._viewer = Viewer(self.task_env, render_mode)

    def get_state(self) -> EnvState:
        """Copy all that changes as a simulated env runs, so that `set_state` can return to this moment exactly."""
        return self.task_env.get_state()

    def set_state(self, state: EnvState) -> None:
        """Return to a state that `get_state` gave, on this env or on one with the same settings."""
        self.task_env.set_state(state)

    def record(self, path: FilePath, overwrite: bool = False) -> AbstractContextManager[None]:
        """A block in which every step is written to `path`, as a data set for offline learning."""
        return self.task_env.record(path, overwrite)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute that a subclass has added. A setting or a new name would have no effect, and is refused."""
        if name in _FIXED or name in type(self.task_env.settings).model_fields:
            raise InvalidValueError(f"{name!r} is fixed once the env is made: make a new env with the value you want")
        if not hasattr(self, name):
            raise InvalidValueError(f"the env has no attribute {name!r}, so setting it would have no effect")
        setattr(self, name, value)
        return True

    def _release(self) -> None:
        self.task_env.close()
        self._viewer.close()


def _limited(task: str, steps: int | None, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings with episodes of `max_episode_steps`. As in Gymnasium, −1 sets no limit."""
    if steps is None:
        return settings
    if steps == -1:
        return {"episode_seconds": MAX_EPISODE_SECONDS} | settings
    given = find_task(task).env.settings_for(**settings)
    rate, seconds = given.control_rate, given.episode_seconds
    steps = checks.whole("max_episode_steps", steps, 1, round(MAX_EPISODE_SECONDS * rate))
    if "episode_seconds" in settings and steps > round(seconds * rate):
        raise InvalidValueError(
            f"max_episode_steps={steps} is never reached with episode_seconds={seconds:g}: give only one of them"
        )
    return settings | {"episode_seconds": steps / rate}
