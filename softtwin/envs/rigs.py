"""What `rig=` means: from a name, a file, parameters or an object to a `Rig`."""

import functools
import pkgutil
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Mask
from softtwin.errors import InvalidValueError, RigError
from softtwin.files import FilePath
from softtwin.hw.config import Setup, is_hardware
from softtwin.parameters import Parameters
from softtwin.physics.contact.obstacles import Obstacles
from softtwin.registry import find_robot, robots
from softtwin.rig import Reading, Rig, RigSpec
from softtwin.sim import Randomization, Twin, load_twin, twin_of


class TwinInEngine(NamedTuple):
    """A twin that is to run in an outside engine or on the virtual rig, as "mujoco:robot.toml" asks."""

    engine: str
    twin: Twin


RigChoice = FilePath | Parameters | TwinInEngine | Rig
AnyRig = TypeVar("AnyRig", bound=Rig)


def open_rig(
    choice: RigChoice,
    robot: str,
    size: int = 1,
    randomization: Randomization | None = None,
    cameras: bool = False,
    control_rate: float | None = None,
    obstacles: Obstacles = (),
) -> Rig:
    """Open a rig of `size` robots from a name, a twin's or a rig's TOML file, parameters, or a `Rig`.

    An engine's name, a colon and a twin's file, as in "mujoco:robot.toml", runs that twin in that engine.
    "virtual:robot.toml" puts it on the virtual rig.

    Without a `control_rate` in Hz, a rig that is already built keeps its own, and any other runs at 50 Hz.
    """
    record, choice = find_robot(robot), twin_in(choice)
    if isinstance(choice, str) and choice in (*record.engines, "virtual"):
        choice = TwinInEngine(choice, record.default_twin())
    if isinstance(choice, TwinInEngine) and choice.engine != "virtual":
        engines = find_robot(choice.twin.robot).engines
        if choice.engine not in engines:
            raise InvalidValueError(f'the rig "{choice.engine}" does not run the {choice.twin.robot!r} robot')
        build = pkgutil.resolve_name(engines[choice.engine])
        if obstacles:
            if not getattr(build, "takes_obstacles", False):
                raise InvalidValueError(f'the rig "{choice.engine}" cannot place obstacles around the {robot} robot')
            build = functools.partial(build, obstacles=obstacles)
        engine = build(choice.twin, size, randomization)
        rig: Rig = engine.filmed() if cameras else engine
    elif isinstance(choice, Parameters) or (isinstance(choice, str) and choice == "twin"):
        twin = twin_of(choice) if isinstance(choice, Parameters) else record.default_twin()
        rig = twin.rig(size, randomization, obstacles=obstacles)
        rig = twin.film(rig, randomization is not None) if cameras else rig
    elif isinstance(choice, str | PathLike | TwinInEngine):
        rig = _open_single(choice, robot, size, randomization, cameras, obstacles)
    elif not isinstance(choice, Rig):
        missing = ", ".join(name for name in ("spec", "reset", "step", "close") if not hasattr(choice, name))
        raise InvalidValueError(f"rig must be a name, a file, parameters or a Rig; {choice!r} lacks {missing}")
    elif randomization:
        raise InvalidValueError("randomize needs a twin or its parameters as the rig, not a rig already built")
    else:
        rig = choice
    if rig.spec.robot != robot:
        raise InvalidValueError(f"this task needs the {robot!r} robot, and the rig is of {rig.spec.robot!r}")
    if rig.spec.size != size:
        raise InvalidValueError(f"this task needs a rig of {size} robot(s), and got one of {rig.spec.size}")
    try:
        return at_rate(rig, control_rate)
    except BaseException:
        if rig is not choice:  # It may hold a serial port.
            rig.close()
        raise


def at_rate(rig: AnyRig, control_rate: float | None) -> AnyRig:
    """The rig, set to this control rate if one is given."""
    if control_rate is not None and control_rate != rig.spec.control_rate:
        if not hasattr(rig, "set_control_rate"):
            raise InvalidValueError(
                f"this rig runs at {rig.spec.control_rate:g} Hz, not {control_rate:g} Hz: set control_rate in its spec"
            )
        rig.set_control_rate(control_rate)
    return rig


def obstacles_of(rig: Any) -> Obstacles:
    """The obstacles that a simulated rig, with or without cameras, has placed around its robots."""
    return getattr(getattr(rig, "rig", rig), "obstacles", ())


def is_toml(choice: Any) -> bool:
    """Whether `choice` is the path of a twin's file or of a hardware file."""
    return isinstance(choice, str | PathLike) and Path(choice).suffix.lower() == ".toml"


def engine_in(choice: Any) -> str:
    """The engine that a rig such as "mujoco:robot.toml" names, or an empty string for any other rig."""
    engine, colon, _ = str(choice).partition(":") if isinstance(choice, str | PathLike) else ("", "", "")
    known = engine == "virtual" or any(engine in robot.engines for robot in robots().values())
    return engine if colon and known else ""


def twin_in(choice: Any) -> Any:
    """The twin that `choice` holds if it is a twin's file, with any engine that it names. Otherwise it is `choice`."""
    if engine := engine_in(choice):
        if not is_toml(path := str(choice).partition(":")[2]):
            raise InvalidValueError(f'give a twin\'s file after the colon, as in "{engine}:twin.toml", not {path!r}')
        return TwinInEngine(engine, stand_in(path))
    return load_twin(choice) if is_toml(choice) and not is_hardware(choice) else choice


def stand_in(choice: Any) -> Any:
    """The rig to train on. For a hardware file that is the twin which it names, within the hardware's limits."""
    if not is_toml(choice := twin_in(choice)):
        return choice
    setup = Setup.load(choice)
    if not setup.hardware.twin:
        raise InvalidValueError(f"{choice} names no twin to train on: calibrate one, and set `twin` to its file")
    return setup.twin


def _open_single(
    choice: FilePath | TwinInEngine,
    robot: str,
    size: int,
    randomization: Randomization | None,
    cameras: bool,
    obstacles: Obstacles,
) -> Rig:
    """The virtual rig or real hardware. Their drivers are loaded only here, to keep the twin's start quick."""
    name = choice.engine if isinstance(choice, TwinInEngine) else str(choice)
    if name != "virtual" and not is_toml(choice):
        if able := [name for name, each in robots().items() if choice in each.engines]:
            raise InvalidValueError(
                f'the rig "{choice}" is the {" or ".join(able)}, and this task needs the {robot!r} robot'
            )
        names = ", ".join(f'"{name}"' for name in ("twin", *find_robot(robot).engines, "virtual"))
        raise InvalidValueError(f"unknown rig {str(choice)!r}: give {names} or a .toml file")
    from softtwin.hw.opening import open_hardware
    from softtwin.hw.virtual import VirtualRig

    if obstacles:
        raise InvalidValueError(f"the rig {name!r} cannot place obstacles: only a twin or a simulator can")
    if size != 1:
        raise InvalidValueError(f"the rig {name!r} is one robot, and cannot run a batch of {size}")
    if isinstance(choice, TwinInEngine):
        return VirtualRig(choice.twin, cameras=cameras, randomization=randomization)
    if randomization:
        raise InvalidValueError("randomize needs a twin or the virtual rig, not hardware")
    if (actual := Setup.load(choice).hardware.robot) != robot:
        raise InvalidValueError(f"this task needs the {robot!r} robot, and {choice} describes {actual!r}")
    return open_hardware(choice, cameras)


class CheckedRig:
    """A wrapper that checks a rig's readings, because the compiled code that takes them trusts their shapes."""

    def __init__(self, rig: Rig) -> None:
        self.spec: RigSpec = rig.spec
        self.close = rig.close
        self._rig = rig
        self.missed_steps: int | None = None
        """The periods that the last step skipped, on a rig that counts them."""

    def reset(self, seed: Any = None, mask: Mask | None = None) -> Reading:
        """The rig's own `reset`, checked."""
        return self._checked(self._rig.reset(seed=seed, mask=mask))

    def step(self, setpoints: ArrayLike) -> Reading:
        """The rig's own `step`, checked."""
        before = getattr(self._rig, "missed_deadlines", None)
        reading = self._checked(self._rig.step(setpoints))
        if before is not None:
            self.missed_steps = self._rig.missed_deadlines - before  # type: ignore[attr-defined]
        return reading

    def _checked(self, reading: Reading) -> Reading:
        spec = self.spec
        columns = dict.fromkeys(("setpoints", "pressures"), spec.chambers) | {"pose": spec.pose_size}
        if reading.true_pose is not None:
            columns["true_pose"] = spec.pose_size
        try:
            arrays = {
                name: np.array(checks.table(name, getattr(reading, name), spec.size, count))
                for name, count in columns.items()
            }
        except InvalidValueError as error:
            self.close()
            raise RigError(f"the rig was closed, because in its reading {error}") from None
        return reading._replace(**arrays)  # type: ignore[arg-type]
