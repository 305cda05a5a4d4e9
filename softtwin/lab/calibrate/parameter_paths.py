"""Reading and replacing a twin's parameters by dotted paths, such as "arm.material.creep" or "arm.rest_pose.0"."""

import re
from collections.abc import Iterator
from typing import Any

from softtwin.checks import Array
from softtwin.parameters import Parameters, unit_of
from softtwin.units import Unit


def value_at(group: Any, name: str) -> Any:
    """The value of the parameter at a dotted path."""
    for part in name.split("."):
        group = group[int(part)] if part.isdigit() else getattr(group, part)
    return group


def with_values(group: Any, values: dict[str, Any]) -> Any:
    """A copy of `group` with the parameters at the given paths replaced. It is not validated."""
    branches: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        head, _, rest = name.partition(".")
        branches.setdefault(head, {})[rest] = value
    changes = {
        head: rest[""] if "" in rest else with_values(value_at(group, head), rest) for head, rest in branches.items()
    }
    if isinstance(group, tuple):
        return tuple(changes.get(str(index), item) for index, item in enumerate(group))
    return group.model_copy(update=changes)


def as_parameter(values: Array) -> float | tuple[float, ...]:
    """Convert one value for each axis to the form that a twin holds: a float for one axis, and otherwise a tuple."""
    return tuple(values.tolist()) if len(values) > 1 else float(values[0])


def validated(twin: Any) -> Any:
    """A copy of the twin that has passed the validation that `with_values` skips."""
    return type(twin)().replace(**twin.model_dump())


def numbers_in(group: Any, prefix: str = "") -> Iterator[str]:
    """Yield the path of every float in a group of parameters."""
    for name, value in enumerate(group) if isinstance(group, tuple) else group:
        if isinstance(value, float):
            yield f"{prefix}{name}"
        elif isinstance(value, tuple | Parameters):
            yield from numbers_in(value, f"{prefix}{name}.")


def key_of(name: str) -> str:
    """The path of the TOML key that holds a number: its own path without any trailing indices."""
    return re.sub(r"(\.\d+)+$", "", name)


def unit_at(twin: Any, name: str) -> Unit | None:
    """The unit of the parameter at a dotted path, if it has one."""
    group, _, leaf = key_of(name).rpartition(".")
    return unit_of(type(value_at(twin, group)).model_fields[leaf])


def as_shown(twin: Any, name: str, value: float, digits: int = 4) -> str:
    """Format a value of the parameter at a dotted path, in the unit that files use for it."""
    if not (unit := unit_at(twin, name)):
        return f"{value:.{digits}g}"
    shown = unit.shown or unit.si
    return f"{value / unit.parse(f'1 {shown}'):.{digits}g} {shown}"
