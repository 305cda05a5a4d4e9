"""What the single, vector and SB3 envs share, and the body that each task gets."""

from typing import Any

from softtwin import checks
from softtwin.envs.rendering import Viewer
from softtwin.envs.settings import ARM_PUSH, MAX_EPISODE_SECONDS, TASKS, TRUNK_REACH, find_task
from softtwin.envs.task import Body
from softtwin.envs.tracking import Tracking
from softtwin.errors import InvalidValueError
from softtwin.rig import STEP
from softtwin.robots.arm.pushing import Pushing
from softtwin.robots.trunk.reaching import Reaching

_BODIES: dict[str, type[Body]] = dict.fromkeys(TASKS, Tracking) | {ARM_PUSH.id: Pushing, TRUNK_REACH.id: Reaching}
_FIXED = {
    *("body", "rig", "estimator", "layout", "render_mode", "max_episode_steps", "num_envs", "tracking"),
    *("action_space", "observation_space", "single_action_space", "single_observation_space"),
}
"""Beside the task's settings, the names that are fixed once an env is made."""


def open_task(task: str, size: int = 1, **settings: Any) -> Body:
    """The body of any task, for `size` robots. It takes `gym.make`'s settings."""
    return _BODIES[find_task(task).id](task, size, **settings)


class Face:
    """Holds a task's `body`, and a viewer of it."""

    def _wear(
        self, task: str, size: int, render_mode: str | None, max_episode_steps: int | None, settings: dict[str, Any]
    ) -> None:
        self.body = open_task(task, size, **_limited(task, max_episode_steps, settings))
        self.rig = self.body.rig
        self.layout: Any = self.body.layout
        self.render_mode = render_mode
        self._viewer = Viewer(self.body, render_mode)

    @property
    def tracking(self) -> Tracking:
        """The body, for what needs a reference to track."""
        if not isinstance(self.body, Tracking):
            raise InvalidValueError(f"{self.body.task.id} has no reference to track")
        return self.body

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute that a subclass has added. A setting or a new name would have no effect, and is refused."""
        if name in _FIXED or name in type(self.body.settings).model_fields:
            raise InvalidValueError(f"{name!r} is fixed once the env is made: make a new env with the value you want")
        if not hasattr(self, name):
            raise InvalidValueError(f"the env has no attribute {name!r}, so setting it would have no effect")
        setattr(self, name, value)
        return True

    def _release(self) -> None:
        self.body.close()
        self._viewer.close()


def _limited(task: str, steps: int | None, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings with episodes of `max_episode_steps`. As in Gymnasium, −1 sets no limit."""
    if steps is None:
        return settings
    if steps == -1:
        return {"episode_seconds": MAX_EPISODE_SECONDS} | settings
    steps = checks.whole("max_episode_steps", steps, 1, round(MAX_EPISODE_SECONDS / STEP))
    if "episode_seconds" in settings:
        seconds = find_task(task).settings.replace(episode_seconds=settings["episode_seconds"]).episode_seconds
        if steps > round(seconds / STEP):
            raise InvalidValueError(
                f"max_episode_steps={steps} is never reached with episode_seconds={seconds:g}: give only one of them"
            )
    return settings | {"episode_seconds": steps * STEP}
