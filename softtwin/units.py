"""Quantities as people write them ("150 mm"), to and from the SI floats that the code uses."""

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
"""Pa. Every other pressure in softtwin is gauge: measured from this one."""

SHOWN = {"Pa": ("kPa", 1e-3), "rad": ("deg", 180 / math.pi), "m": ("mm", 1e3), "kg": ("g", 1e3)}
"""The unit that people read in place of each SI unit, and the factor to it."""

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(.*?)\s*")
_UNIT = re.compile(r"(?:[^\W\d]|[°%·*/() ]|(?:\^|\*\*)-?\d(?![\d^]|\*\*)|1(?=/)){1,60}")


@dataclass(frozen=True)
class Unit:
    """The SI unit of a value in Python, and the unit that files show it in."""

    si: str
    shown: str = ""

    def parse(self, text: str) -> float:
        """The SI value of a number with its unit."""
        match = _QUANTITY.fullmatch(text)
        if not match or not _UNIT.fullmatch(match[2]):
            example = f"1.5 {self.shown or self.si}"
            raise InvalidValueError(f'{text!r} is not a number with its unit, such as "{example}"')
        return float(Decimal(match[1]) * factor(match[2], self.si))

    def format(self, value: float) -> str:
        """Text that `parse` turns back into exactly `value`."""
        if self.shown and abs(value) < 1e100:
            text = f"{value / float(factor(self.shown, self.si)):.12g} {self.shown}"
            if self.parse(text) == value:
                return text
        return f"{value!r} {self.si}"


@functools.cache
def factor(unit: str, si: str) -> Decimal:
    """How many `si` make one `unit`. Radians count as a dimension, so rad/s is not taken for Hz."""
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
    """A pose in rad or m, or one of its components, as people read it."""
    unit, factor = SHOWN[si]
    return f"{', '.join(f'{factor * value:z.1f}' for value in np.ravel(pose))} {unit}"
