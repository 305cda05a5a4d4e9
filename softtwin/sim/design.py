"""Filling a twin from designs: in Python, or from the `[design]` table of its file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from softtwin.errors import InvalidValueError, unknown
from softtwin.physics.beam.model import Beam
from softtwin.physics.design.base import Design, checked_design, checked_length, joined, mean_area
from softtwin.physics.design.half_round import HalfRound
from softtwin.physics.design.pneunet import PneuNet
from softtwin.physics.design.tube import Tube
from softtwin.physics.gripper import Gripper
from softtwin.physics.trunk.model import Trunk
from softtwin.physics.trunk.segment import Segment

Body = tuple[Design, float]
"""A design, and the length that is cast of it in m."""

_KINDS: dict[str, type[Design]] = {"tube": Tube, "half-round": HalfRound, "pneunet": PneuNet}
_MEASURABLE = {"mass", "radius"}
"""The fields that a design gives, and that a measured value may replace."""


def bodies_of(designs: Any, lengths: Any) -> list[Body]:
    """Pair one design or several with one length or several."""
    designs = [checked_design(each) for each in (designs if isinstance(designs, list | tuple) else [designs])]
    lengths = [checked_length(each) for each in (lengths if np.ndim(lengths) else [lengths])]
    if len(designs) == 1:
        designs *= len(lengths)
    elif len(lengths) == 1:
        lengths *= len(designs)
    elif len(designs) != len(lengths):
        raise InvalidValueError(f"give one length, or one for each of the {len(designs)} designs; got {len(lengths)}")
    return list(zip(designs, lengths, strict=True))


def bodies_in(tables: Any, twin: Any) -> list[Body]:
    """Read the `[design]` table, or the `[[design]]` tables, of a file for this kind of twin."""
    name, part = _mechanics(twin)
    place = f"[{name}.finger]" if isinstance(part, Gripper) else f"[{name}]"
    place, body = (f"[[{name}.segments]]", Segment) if isinstance(part, Trunk) else (place, Beam)
    bodies, tables = [], tables if isinstance(tables, list) else [tables]
    for number, table in enumerate(tables, start=1):
        try:
            if not isinstance(table, Mapping) or "kind" not in table:
                raise InvalidValueError(f"it must be a table with a kind: {', '.join(_KINDS)}")
            values = dict(table)
            if (kind := str(values.pop("kind"))) not in _KINDS:
                raise unknown("kind", kind, _KINDS)
            if "length" not in values:
                raise InvalidValueError("length is missing")
            length = checked_length(values.pop("length"))
            # A radius here is more likely a misnamed dimension, for which the design suggests its own keys.
            if misplaced := [key for key in values if key in body.model_fields and key != "radius"]:
                raise InvalidValueError(f"{misplaced[0]} belongs under {place}")
            bodies.append((_KINDS[kind](**values), length))
        except InvalidValueError as error:
            raise InvalidValueError(f"design{f' {number}' if len(tables) > 1 else ''}: {error}") from None
    return bodies


def designed(default: Any, bodies: Sequence[Body], changes: Mapping[str, Any]) -> Any:
    """Return the twin `default` with these bodies' mechanics, chamber volume and pressure limit, and `changes`."""
    name, part = _mechanics(default)
    if not bodies or (len(bodies) > 1 and not isinstance(part, Trunk)):
        raise InvalidValueError(f"give one design, or one for each segment of a trunk; got {len(bodies)}")
    own, tapers = _group(changes, name), [1.0]
    if isinstance(part, Trunk):
        given = own.get("segments", [{}] * len(bodies))
        if (
            not isinstance(given, Sequence)
            or len(given) != len(bodies)
            or not all(isinstance(each, Mapping) for each in given)
        ):
            raise InvalidValueError(f"{name}.segments must have one table for each of the {len(bodies)} designs")
        tapers = [each.get("taper", 1.0) for each in given]
        fields = [design.segment_fields(length, taper) for (design, length), taper in zip(bodies, tapers, strict=True)]
        own["segments"] = [_joined(*pair, f"{name}.segments") for pair in zip(fields, given, strict=True)]
    elif isinstance(part, Gripper):
        own["finger"] = _joined(bodies[0][0].beam_fields(bodies[0][1]), _group(own, "finger"), f"{name}.finger")
    else:
        own = _joined(bodies[0][0].beam_fields(bodies[0][1]), own, name)
    twin = default.replace(**{name: own})

    mechanics, air = getattr(twin, name), twin.pneumatics
    volumes = [
        design.chamber_volume(length) * mean_area(taper) for (design, length), taper in zip(bodies, tapers, strict=True)
    ]
    volume = np.mean(volumes) * (mechanics.fingers // mechanics.lines if isinstance(mechanics, Gripper) else 1)
    highest = min(air.max_pressure, *(design.highest_pressure(length) for design, length in bodies))
    twin = twin.replace(pneumatics={"max_pressure": float(f"{highest:.3g}"), "chamber": {"volume": volume}})
    return twin.replace(**{key: value for key, value in changes.items() if key != name})


def _mechanics(twin: Any) -> tuple[str, Beam | Gripper | Trunk]:
    for name, part in twin:
        if isinstance(part, Beam | Gripper | Trunk):
            return name, part
    raise InvalidValueError(f"the {twin.robot} robot is not made of beams or segments, so it takes no design")


def _group(changes: Mapping[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(group := changes.get(name, {}), Mapping):
        raise InvalidValueError(f"beside a design, {name} must be a table of changes, got a {type(group).__name__}")
    return dict(group)


def _joined(fields: dict[str, Any], given: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Refuse values that would silently cancel the design, as those of a whole twin's file would."""
    if (both := [key for key in fields if key in given]) and not set(both) <= _MEASURABLE:
        raise InvalidValueError(
            f"the design gives {', '.join(both)}: delete {'them' if both[1:] else 'it'} from {name}"
        )
    return joined(fields, given)
