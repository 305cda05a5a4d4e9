"""The registry: one record for each robot and one for each task, found by name.

Every job reads what it must know of a robot from its record, so a new robot or task changes no other file. An
installed package adds its own by naming a module under the entry point group `softtwin.plugins`. That module is
imported when a name is first missed, and calls `register_robot` and `register_task`.
"""

from __future__ import annotations

import importlib
import logging
import math
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import gymnasium
import numpy as np

from softtwin.errors import InvalidValueError, unknown

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from softtwin.data.layouts import Layout
    from softtwin.envs import Allocation, TaskEnv
    from softtwin.envs.drawing import Drawing
    from softtwin.envs.sensing import Estimator
    from softtwin.files import FilePath
    from softtwin.lab.calibrate.subject import Subject
    from softtwin.lab.importing.footage import Footage
    from softtwin.sim import Twin

PLUGINS = "softtwin.plugins"
"""The entry point group."""

T = TypeVar("T")


class _Lazy(Generic[T]):
    """A record's field that holds an object, or its name as "package.module:object" to import on first use."""

    def __init__(self, default: T | str | None = None) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, record: object, value: T | str) -> None:
        vars(record)[self._name] = value

    def __get__(self, record: object, owner: type) -> T:
        value: Any = self._default if record is None else vars(record)[self._name]
        return pkgutil.resolve_name(value) if record is not None and isinstance(value, str) else value


@dataclass(eq=False, repr=False, kw_only=True)
class Robot:
    """A robot's record, which holds all that softtwin knows of one kind of robot. The first five fields are required.

    A class or a function may be given by its name, as "package.module:object", so that registering loads nothing.
    """

    name: str
    """What files and commands call it, in lower case. It is also the `robot` of its twins."""
    twin: _Lazy[type[Twin]] = _Lazy()
    """The class of its twins. Made with no arguments, it gives the default twin."""
    axes: tuple[str, ...]
    """The names of the pose's components, which are also their columns in a log."""
    chambers: tuple[str, ...] | None
    """The names of the pressures. None means that each twin has its own number, named p_a, p_b and so on."""
    scale: float | Callable[[Any], float]
    """The usual size of its motion in the pose's unit, or a function of the twin. Observations are divided by it."""
    fewest_axes: int | None = None
    """Where twins differ in the size of their pose, the least. Each then has the first few of `axes`."""
    unit: Literal["rad", "m"] = "rad"
    """The unit of the pose. A pose in m is the position of the tip, measured from the base."""
    origin: Callable[[Any], ArrayLike] = lambda twin: 0.0
    """The pose that observations and the built-in references count from, as a function of the twin."""
    pose_limit: Callable[[Any], float] | None = None
    """The size of a pose's component past which a rig vents, as a function of the twin.

    The default is three scales more than the origin's largest component.
    """
    extra_payload: Callable[[Any], float] = lambda twin: 0.0
    """The most that randomisation adds to a task's payload in kg, as a function of the twin."""
    actions: _Lazy[type[Allocation]] = _Lazy("softtwin.envs:Allocation")
    """How actions become pressure setpoints. By default each chamber has an action of its own."""
    unknowns: tuple[str, ...] = ()
    """The parameters of the mechanics that calibration fits, as paths in the twin such as "hinge.stiffness"."""
    calibration: _Lazy[type[Subject]] = _Lazy("softtwin.lab.calibrate.subject:Subject")
    """Chooses a calibration's unknowns and starting values. The default fits `unknowns`, starting from the twin."""
    logs: _Lazy[type[Layout]] = _Lazy("softtwin.data.layouts:Layout")
    """The columns of its logs. The default has those that `axes` and `chambers` name."""
    drawing: _Lazy[Drawing | None] = _Lazy()
    """Draws it for `render` and for reports. The default is a gauge for each axis."""
    rig_template: str = "softtwin.hw:templates/pose.toml"
    """The pose and camera sections of a new hardware file, as "package:file"."""
    engines: Mapping[str, str] = field(default_factory=dict)
    """The other simulators that `rig=` can name, each with the name of its rig's class."""
    has_cameras: bool = False
    """Whether its twin has synthetic cameras."""
    has_markers: bool = False
    """Whether a real one's pose comes from coloured markers in a camera's view, not from motion capture."""
    footage: _Lazy[Footage | None] = _Lazy()
    """How photos and videos of it are imported."""
    load_estimator: _Lazy[Callable[[FilePath], Estimator] | None] = _Lazy()
    """Opens one of its model files as a pose estimator."""
    evaluate: _Lazy[Callable[[FilePath, FilePath], dict[str, Any]] | None] = _Lazy()
    """Scores one of its model files on a data set."""

    def default_twin(self) -> Twin:
        """The twin that `rig="twin"` runs."""
        twin = self.twin()  # type: ignore[call-arg]
        if twin.robot != self.name:
            raise InvalidValueError(f'the twin of the robot {self.name!r} must have the field robot = "{self.name}"')
        return twin

    def chamber_names(self, count: int) -> tuple[str, ...]:
        """The names of the pressures on a rig that has `count` chambers."""
        return self.chambers or tuple(f"p_{ascii_lowercase[i] if i < 26 else i + 1}" for i in range(count))

    def axis_names(self, count: int) -> tuple[str, ...]:
        """The names of the pose's components on a rig that reports `count` of them."""
        return self.axes[: max(count, self.fewest_axes or len(self.axes))]

    def scale_of(self, twin: Twin) -> float:
        """The usual size of this twin's motion."""
        return self.scale(twin) if callable(self.scale) else self.scale

    def limit_of(self, twin: Twin) -> float:
        """The size of a pose's component past which a rig with this twin vents."""
        if self.pose_limit:
            return self.pose_limit(twin)
        return float(np.max(np.abs(self.origin(twin)))) + 3 * self.scale_of(twin)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker process learns of a robot that a script registered when it receives the record."""
        vars(self).update(state)
        _robots.setdefault(self.name, self)


@dataclass(eq=False, repr=False)
class Task:
    """A task's record: its Gymnasium id, the name of its robot, and the `TaskEnv` subclass that defines it."""

    id: str
    robot: str
    env: _Lazy[type[TaskEnv]] = _Lazy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker process learns of a task that a script registered when it receives the record."""
        vars(self).update(state)
        _tasks.setdefault(self.id, self)


_robots: dict[str, Robot] = {}
_tasks: dict[str, Task] = {}
_plugins_loaded = False


def register_robot(name: str, **fields: Any) -> Robot:
    """Add a robot to the registry, and return its record. `Robot` describes the fields."""
    for key in fields.keys() - Robot.__dataclass_fields__.keys():
        raise unknown("field of a robot", key, Robot.__dataclass_fields__)
    if missing := [key for key in ("twin", "axes", "chambers", "scale") if key not in fields]:
        raise InvalidValueError(f"the robot {name!r} needs {', '.join(missing)}")
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise InvalidValueError(f"a robot's name must be one word in lower case, got {name!r}")
    robot = Robot(name=name, **fields)
    if isinstance(robot.axes, str) or isinstance(robot.chambers, str):
        raise InvalidValueError('axes and chambers must be tuples of names, such as ("angle",)')
    if robot.unit not in ("rad", "m"):
        raise unknown("unit of a pose", robot.unit, ("rad", "m"))
    if not (callable(robot.scale) or 0 < robot.scale < math.inf):
        raise InvalidValueError(f"scale must be above zero, got {robot.scale!r}")
    if name in _robots:
        _check_same_source(f"robot {name!r}", vars(_robots[name])["twin"], fields["twin"])
    _robots[name] = robot
    return robot


def register_task(id: str, env: type[TaskEnv] | str, robot: str) -> Task:
    """Add a task to the registry and to Gymnasium's, and return its record.

    Args:
        id: a Gymnasium id, such as "mylab/Point-v0". Commands also take its short form, "Point".
        env: a subclass of `softtwin.envs.TaskEnv`, or its name as "package.module:Class".
        robot: the name of the robot that does the task.
    """
    if not (isinstance(id, str) and re.fullmatch(r"([\w-]+/)?[\w.-]+", id)):
        raise InvalidValueError(f'a task\'s id must look like "mylab/Point-v0", got {id!r}')
    if not isinstance(env, str) and not (isinstance(env, type) and hasattr(env, "observe")):
        raise InvalidValueError(f"a task must be a subclass of softtwin.envs.TaskEnv, got {env!r}")
    if id in _tasks:
        _check_same_source(f"task {id!r}", vars(_tasks[id])["env"], env)
    else:
        adapters = "softtwin.envs.adapters.single:SingleEnv", "softtwin.envs.adapters.vector:VectorEnv"
        gymnasium.register(id, entry_point=adapters[0], vector_entry_point=adapters[1], kwargs={"task": id})
    _tasks[id] = Task(id, robot, env)
    return _tasks[id]


def robots() -> dict[str, Robot]:
    """Every robot by its name, including those of installed packages."""
    _load_plugins()
    return dict(_robots)


def tasks() -> dict[str, Task]:
    """Every task by its id, including those of installed packages."""
    _load_plugins()
    return dict(_tasks)


def is_robot(name: str) -> bool:
    """Whether a robot of this name is registered, or installed."""
    return name in _robots or name in robots()


def find_robot(name: str) -> Robot:
    """Return the record of the robot with this name."""
    if not is_robot(name):
        raise unknown("robot", name, _robots)
    return _robots[name]


def find_task(name: str) -> Task:
    """Return the record of the task with this id. The namespace, the version and the letter case may be left out.

    As in Gymnasium, "package.module:Point" first imports the module that registers the task.
    """
    module, _, name = name.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            hint = ". For a file in this folder, run `python -m softtwin`" if error.name == module else ""
            raise InvalidValueError(f"cannot import {module!r} to register the task: {error}{hint}") from None
    if name in _tasks:
        return _tasks[name]
    found = _tasks_named(name, _tasks) or _tasks_named(name, tasks())
    if len(found) > 1:
        raise InvalidValueError(f"{name!r} could mean {' or '.join(found)}: give the whole id")
    if not found:
        raise unknown("environment", name, _tasks)
    return _tasks[found[0]]


def _tasks_named(name: str, among: Mapping[str, Task]) -> list[str]:
    pattern = re.compile(rf"([\w-]+/)?{re.escape(name)}(-v\d+)?", re.IGNORECASE)
    return list(filter(pattern.fullmatch, among))


def _check_same_source(what: str, old: Any, new: Any) -> None:
    """Allow a notebook's cell to run again, but not one package to take over the name of another."""
    first, second = (each.partition(":")[0] if isinstance(each, str) else each.__module__ for each in (old, new))
    if first != second and "__main__" not in (first, second):
        raise InvalidValueError(f"the {what} is already registered by {first}: choose another name")
    if first != second and first.startswith("softtwin."):
        raise InvalidValueError(f"the {what} is one of softtwin's own: choose another name")


def _load_plugins() -> None:
    global _plugins_loaded
    if _plugins_loaded:
        return
    _plugins_loaded = True  # A plug-in may look a name up while it loads.
    for plugin in metadata.entry_points(group=PLUGINS):
        try:
            plugin.load()
        except Exception as error:  # One broken package must not stop the work on other robots.
            logging.getLogger("softtwin").warning("The plug-in %s cannot be loaded: %r", plugin.value, error)
