"""A twin's parameters by their dotted places, such as "arm.material.creep" or "arm.rest_pose.0"."""

import re
from collections.abc import Iterator
from typing import Any

from softtwin.parameters import Parameters
from softtwin.units import Unit


def value_at(group: Any, name: str) -> Any:
    """The parameter at a dotted place."""
    for part in name.split("."):
        group = group[int(part)] if part.isdigit() else getattr(group, part)
    return group


def with_values(group: Any, values: dict[str, Any]) -> Any:
    """A copy with the parameters at dotted places replaced. It is not validated."""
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


def validated(twin: Any) -> Any:
    """The twin, once it has passed the checks that `with_values` skips."""
    return type(twin)().replace(**twin.model_dump())


def numbers_in(group: Any, prefix: str = "") -> Iterator[str]:
    """The places of all numbers."""
    for name, value in enumerate(group) if isinstance(group, tuple) else group:
        if isinstance(value, float):
            yield f"{prefix}{name}"
        elif isinstance(value, tuple | Parameters):
            yield from numbers_in(value, f"{prefix}{name}.")


def key_of(name: str) -> str:
    """The place of the file's key that holds a number, perhaps among others."""
    return re.sub(r"(\.\d+)+$", "", name)


def unit_at(twin: Any, name: str) -> Unit | None:
    """The unit of the parameter at a place."""
    group, _, leaf = key_of(name).rpartition(".")
    metadata = type(value_at(twin, group)).model_fields[leaf].metadata
    return next((each for each in metadata if isinstance(each, Unit)), None)


def as_shown(twin: Any, name: str, value: float, digits: int = 4) -> str:
    """A value for the parameter at a place, in the unit that files show it in."""
    if not (unit := unit_at(twin, name)):
        return f"{value:.{digits}g}"
    shown = unit.shown or unit.si
    return f"{value / unit.parse(f'1 {shown}'):.{digits}g} {shown}"
