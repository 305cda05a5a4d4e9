"""The `Controller` protocol, and the helpers that give a controller its env's task and twin."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from softtwin.envs import ObservationLayout, TaskEnv, Tracking
from softtwin.errors import InvalidValueError
from softtwin.sim import Twin, twin_of


@runtime_checkable
class Controller(Protocol):
    """Anything that turns observations into actions, for one env or for a batch along the first axis."""

    def reset(self) -> None:
        """Forget the past, at the start of an episode."""

    def __call__(self, observation: NDArray[np.float32]) -> NDArray[np.float32]:
        """The action for this step."""


class Idle:
    """A controller that always gives the action that pushes least. It is the baseline of a task that has no other."""

    def __init__(self, env: Any) -> None:
        task = task_of(env)
        self._action = np.full(task.layout.action_size, task.idle, np.float32)

    def reset(self) -> None:
        """Do nothing, as this controller has no state."""

    def __call__(self, observation: Any) -> NDArray[np.float32]:
        """The idle action, for an observation or for a batch of them."""
        vector = observation["state"] if isinstance(observation, dict) else observation
        return np.tile(self._action, (*vector.shape[:-1], 1))


def task_of(env: Any) -> TaskEnv:
    """The `TaskEnv` inside a single, vector or SB3 env, or a `TaskEnv` as it is."""
    return env if isinstance(env, TaskEnv) else env.unwrapped.task_env


def tracking_of(env: Any) -> Tracking:
    """The env's task, for a controller that follows a reference."""
    if not isinstance(task := task_of(env), Tracking):
        raise no_reference(task)
    return task


def no_reference(task: TaskEnv) -> InvalidValueError:
    """The error for a tracking controller that is given a task without a reference."""
    return InvalidValueError(f"{task.id} has no reference for this controller to track: train a policy for it")


def model_of(task: TaskEnv) -> Twin:
    """The twin that a controller takes its model and gains from: on hardware, the one that the rig's file names."""
    spec = task.rig.spec
    if spec.twin is None:
        raise InvalidValueError(
            "this controller needs a model, and the rig names no twin: calibrate one, and name it as `twin` in the "
            "rig's file or as `spec.twin`"
        )
    return twin_of(spec.twin).replace(pneumatics={"max_pressure": spec.max_pressure})


def check_observation(observation: Any, layout: ObservationLayout) -> None:
    """Refuse what is not an observation of this layout, or a batch of them."""
    if (shape := getattr(observation, "shape", None)) is None or shape[-1:] != (layout.size,):
        got = type(observation).__name__ if shape is None else f"shape {shape}"
        raise InvalidValueError(f"observation must have shape (..., {layout.size}), got {got}")
