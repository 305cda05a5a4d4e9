"""What `controller=` means: from a name, a file, a class or an object to a `Controller`."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from softtwin.agents.control.controller import Controller, body_of
from softtwin.agents.control.feedforward import feedforward_for
from softtwin.agents.control.mpc import MPC
from softtwin.agents.control.tuning import pi_for
from softtwin.agents.policy import Policy
from softtwin.envs.settings import TRUNK_REACH
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.plugins import load_named
from softtwin.robots.trunk.controller import StaticsController

Maker = Callable[[Any], Controller]
ControllerChoice = FilePath | Controller | Maker

CONTROLLERS: dict[str, Maker] = {"pi": pi_for, "pi-ff": feedforward_for, "mpc": MPC}
_OF_TASK: dict[str, dict[str, Maker]] = {TRUNK_REACH.id: dict.fromkeys(("pi", "pi-ff"), StaticsController)}
"""What some of those names mean for a task that they do not fit as they are."""


def controller_for(choice: ControllerChoice, env: Any) -> Controller:
    """The controller for an env.

    `choice` is a key of CONTROLLERS, a policy's file, a controller, or what makes one from the env's body: a class or
    a function, itself or named as "package.module:Class".
    """
    if isinstance(choice, str | PathLike):
        if Path(choice).suffix.lower() == ".onnx":
            return Policy(choice, env)
        choice = _maker(str(choice), CONTROLLERS | _OF_TASK.get(body_of(env).task.id, {}))
    made = choice if isinstance(choice, Controller) and not isinstance(choice, type) else None
    if made is None and callable(choice):
        made = choice(body_of(env))  # type: ignore[arg-type, assignment]
    if not isinstance(made, Controller):
        raise InvalidValueError(f"a controller needs reset() and __call__(observation), and {choice!r} gives none")
    return made


def name_of(choice: ControllerChoice) -> str:
    """What a recording or a report calls it."""
    return (
        Path(choice).name if isinstance(choice, str | PathLike) else getattr(choice, "__name__", type(choice).__name__)
    )


def _maker(name: str, makers: dict[str, Maker]) -> Maker:
    return makers.get(name.lower()) or load_named("controller", name, [*CONTROLLERS, "POLICY.onnx"])
