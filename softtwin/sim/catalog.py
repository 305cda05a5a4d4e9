"""Finding a twin: by its robot's name, in a file, or around a robot's mechanics."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from typing import Any

from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.parameters import Parameters, read_toml
from softtwin.physics.sensors import PoseSensor
from softtwin.registry import find_robot, is_robot, robots
from softtwin.sim.twin import Twin


def default_twin(robot: str) -> Twin:
    """The default twin of a robot."""
    return find_robot(robot).default_twin()


def load_twin(path: FilePath) -> Twin:
    """Read a twin from a TOML file. A key that the file leaves out keeps its default."""
    return twin_from_table(read_toml(path), path)


def twin_from_table(table: Mapping[str, Any], source: object) -> Twin:
    """The twin that parsed TOML describes. Errors name `source`."""
    if not is_robot(robot := str(table.get("robot")).lower()):
        choices = " or ".join(f'robot = "{name}"' for name in robots())
        found = f", not {table['robot']!r}, or install the package of that robot" if "robot" in table else ""
        raise InvalidValueError(f"{source} must say which robot it describes: start it with {choices}{found}")
    return find_robot(robot).twin.from_table({**table, "robot": robot}, source)


def twin_from_text(text: str, source: object) -> Twin | None:
    """The twin whose TOML text a recording holds, or None if it holds none. Errors name `source`."""
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InvalidValueError(f"{source} has a damaged twin: {error}") from None
    return twin_from_table(table, source) if table else None


def twin_of(parameters: Parameters) -> Twin:
    """Wrap a robot's mechanics, such as a `Beam`, in a twin with default air and sensors. A twin stays as it is."""
    if isinstance(parameters, Twin):
        return parameters
    for twin in map(default_twin, robots()):
        for name, part in twin:
            if name not in Twin.model_fields and type(part) is type(parameters):
                return twin.replace(**{name: parameters})
    raise InvalidValueError(
        f"a {type(parameters).__name__} does not describe a robot: give a twin, a Beam, an Arm or a Trunk"
    )


def twin_from(given: Parameters | FilePath) -> Twin:
    """The twin that is given as itself, as its file, or as a robot's mechanics."""
    if isinstance(given, Parameters):
        return twin_of(given)
    if isinstance(given, str | PathLike):
        return load_twin(given)
    raise InvalidValueError(f"give a twin, its file, a Beam, an Arm or a Trunk, not a {type(given).__name__}")


def sensor_of(twin: object) -> PoseSensor:
    """The pose sensor of a rig's twin. A rig without a whole twin is taken to measure in the body's frame."""
    return twin.pose_sensor if isinstance(twin, Twin) else PoseSensor()
