"""The interface that every controller has, and what they all need of their env."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from softtwin.envs import Body, Tracking
from softtwin.envs.observation import RobotLayout
from softtwin.errors import InvalidValueError
from softtwin.sim import Twin, twin_of


@runtime_checkable
class Controller(Protocol):
    """Turns observations into actions, for one env or for a batch along the first axis."""

    def reset(self) -> None:
        """Forget the past, at the start of an episode."""

    def __call__(self, observation: NDArray[np.float32]) -> NDArray[np.float32]:
        """The action for this step."""


def body_of(env: Any) -> Body:
    """The body of a single, vector or SB3 env, or a body as it is."""
    return env if isinstance(env, Body) else env.unwrapped.body


def tracking_of(env: Any) -> Tracking:
    """The same, for a controller that needs a reference."""
    if not isinstance(body := body_of(env), Tracking):
        raise InvalidValueError(f"{body.task.id} has no reference for this controller to track: train a policy for it")
    return body


def model_of(body: Body) -> Twin:
    """The twin that a controller takes its model and gains from: on hardware, the one that the rig's file names."""
    spec = body.rig.spec
    if spec.twin is None:
        raise InvalidValueError(
            "this controller needs a model, and the rig names no twin: calibrate one, and name it as `twin` in the "
            "rig's file or as `spec.twin`"
        )
    return twin_of(spec.twin).replace(pneumatics={"max_pressure": spec.max_pressure})


def check_observation(observation: Any, layout: RobotLayout) -> None:
    """Refuse what is not an observation of this layout, or a batch of them."""
    if (shape := getattr(observation, "shape", None)) is None or shape[-1:] != (layout.size,):
        got = type(observation).__name__ if shape is None else f"shape {shape}"
        raise InvalidValueError(f"observation must have shape (..., {layout.size}), got {got}")
