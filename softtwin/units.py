"""Converting between quantities as people write them ("150 mm") and the SI floats that the code uses."""

import functools
import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softtwin.errors import InvalidValueError

ATMOSPHERE = 101_325.0
"""Atmospheric pressure in Pa. Every other pressure in softtwin is a gauge pressure, relative to this one."""

SHOWN = {"Pa": ("kPa", 1e-3), "rad": ("deg", 180 / math.pi), "m": ("mm", 1e3), "kg": ("g", 1e3)}
"""For each SI unit, the unit that reports display and the factor that converts to it."""

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(.*?)\s*")
_UNIT = re.compile(r"(?:[^\W\d]|[°%·*/() ]|(?:\^|\*\*)-?\d(?![\d^]|\*\*)|1(?=/)){1,60}")


@dataclass(frozen=True)
class Unit:
    """The SI unit of a value in Python, and the unit that files show it in."""

    si: str
    shown: str = ""

    def parse(self, text: str) -> float:
        """Parse text such as "150 mm", and return its value in SI."""
        match = _QUANTITY.fullmatch(text)
        if not match or not _UNIT.fullmatch(match[2]):
            example = f"1.5 {self.shown or self.si}"
            raise InvalidValueError(f'{text!r} is not a number with its unit, such as "{example}"')
        return float(Decimal(match[1]) * factor(match[2], self.si))

    def format(self, value: float) -> str:
        """Format an SI value with a unit, such that `parse` returns exactly `value`."""
        if self.shown and abs(value) < 1e100:
            text = f"{value / float(factor(self.shown, self.si)):.12g} {self.shown}"
            if self.parse(text) == value:
                return text
        return f"{value!r} {self.si}"


@functools.cache
def factor(unit: str, si: str) -> Decimal:
    """The factor that converts `unit` to `si`. Radians count as a dimension, so that rad/s is not mistaken for Hz."""
    if unit == si:
        return Decimal(1)
    registry = _registry()
    try:
        scale, root = registry.get_root_units(unit)
    except Exception:  # Pint's parser raises half a dozen unrelated types.
        raise InvalidValueError(f"{unit!r} is not a known unit; use one like {si}") from None
    si_scale, si_root = registry.get_root_units(si)
    if root != si_root:
        raise InvalidValueError(f"{unit!r} cannot be converted to {si}")
    return Decimal(scale) / Decimal(si_scale)


@functools.cache
def _registry() -> Any:
    import pint  # It takes half a second, and most programs never parse a unit.

    return pint.UnitRegistry(non_int_type=Decimal)


def show_pose(pose: ArrayLike, si: str) -> str:
    """Format a pose in rad or m, or one of its components, in degrees or mm."""
    unit, factor = SHOWN[si]
    return f"{', '.join(f'{factor * value:z.1f}' for value in np.ravel(pose))} {unit}"
