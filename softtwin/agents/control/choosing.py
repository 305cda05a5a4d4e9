"""Making a `Controller` from what `controller=` takes: a name, a file, a class or an object."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from softtwin.agents.control.controller import Controller, task_of
from softtwin.agents.policy import Policy, trained_settings
from softtwin.envs import TaskEnv, Tracking
from softtwin.envs.rigs import engine_in
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.plugins import load_named
from softtwin.registry import find_task

Maker = Callable[[Any], Controller]
ControllerChoice = FilePath | Controller | Maker

BUILT_IN = {**Tracking.controllers, **TaskEnv.controllers}
"""The controllers that any command can name. A task's own `controllers` come first."""


def controller_for(choice: ControllerChoice, env: Any) -> Controller:
    """Make a controller for an env, from its name, its file or its class.

    `choice` is a name such as "mpc", a policy's file, or a controller. It may also be a class or a function that
    makes one from the env's `TaskEnv`, given as it is or as "package.module:Class". A name may end in a setting, as
    "mpc:smoothing=3" does.
    """
    if isinstance(choice, str | PathLike):
        if is_policy_file(choice):
            return Policy(choice, env)
        named = BUILT_IN | dict(task_of(env).controllers)
        name, settings = split_setting(str(choice))
        maker = load_named("controller", named.get(name.lower(), name), [*named, "POLICY.onnx"])
        for setting in settings.keys() - list(inspect.signature(maker).parameters)[1:] if settings else ():
            raise InvalidValueError(f"the controller {name!r} has no setting {setting!r}")
        choice = functools.partial(maker, **settings) if settings else maker
    made = choice if isinstance(choice, Controller) and not isinstance(choice, type) else None
    if made is None and callable(choice):
        made = choice(task_of(env))  # type: ignore[arg-type, assignment]
    if not isinstance(made, Controller):
        raise InvalidValueError(f"a controller needs reset() and __call__(observation), and {choice!r} gives none")
    return made


def split_setting(choice: str) -> tuple[str, dict[str, float]]:
    """The name and the setting in "mpc:smoothing=3". A plain name has no setting."""
    if not (found := re.fullmatch(r"(.+):(\w+)=(.*)", choice)):
        return choice, {}
    try:
        return found[1], {found[2]: float(found[3])}
    except ValueError:
        raise InvalidValueError(f"in {choice!r}, {found[2]} must be a number") from None


def with_trained_settings(task: str, choices: Iterable[Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """An env's settings, with those of the first policy's training in place of any that are left out."""
    policy = next(filter(is_policy_file, choices), None)
    trained = {} if policy is None else trained_settings(policy, find_task(task).id)
    return {**settings, **{name: value for name, value in trained.items() if settings.get(name) is None}}


def is_policy_file(choice: Any) -> bool:
    """Whether `choice` is the path of a policy's file."""
    return isinstance(choice, str | PathLike) and Path(choice).suffix.lower() == ".onnx"


def name_of(choice: ControllerChoice) -> str:
    """The name of a controller or a rig in a recording or a report."""
    if not isinstance(choice, str | PathLike):
        return getattr(choice, "__name__", type(choice).__name__)
    engine = engine_in(choice)
    return f"{engine}:{Path(str(choice).partition(':')[2]).name}" if engine else Path(choice).name
