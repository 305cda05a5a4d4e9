"""Converting between quantities as people write them ("150 mm") and the SI floats that the code uses."""

import functools
import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from softtwin.errors import InvalidValueError

ATMOSPHERE = 101_325.0
"""Atmospheric pressure in Pa. Every other pressure in softtwin is a gauge pressure, relative to this one."""

SHOWN = {"Pa": ("kPa", 1e-3), "rad": ("deg", 180 / math.pi), "m": ("mm", 1e3), "kg": ("g", 1e3)}
"""For each SI unit, the unit that reports display and the factor that converts to it."""

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(.*?)\s*")
_UNIT = re.compile(r"(?:[^\W\d]|[°%·*/() ]|(?:\^|\*\*)-?\d(?![\d^]|\*\*)|1(?=/)){1,60}")

_PRESSURE = "[hkM]?Pa|m?bar|psi"
_REFERENCE = r"[ _-]?(?:(?:gauge|abs(?:olute)?|[gad])|\((?:gauge|abs(?:olute)?|[ga])\))"
_REFERRED = re.compile(rf"({_PRESSURE})({_REFERENCE})", re.IGNORECASE)
_PLAIN = (
    "s ms us µs ns min second seconds milliseconds microseconds Pa hPa kPa MPa mbar bar psi mmHg atm deg rad mrad "
    "degree degrees radians g kg grams mm cm m meters millimeters centimeters N V mV Volts Hz"
)
_SPELLINGS = {unit.lower(): unit for unit in _PLAIN.split()} | {"°": "deg", "º": "deg", "degs": "deg", "μs": "us"}
_SPELLINGS |= {"sec": "s", "secs": "s", "msec": "ms", "usec": "us"}
USUAL_UNIT = rf"(?i:(?:{_PRESSURE}){_REFERENCE}|{'|'.join(sorted(_SPELLINGS, key=len, reverse=True))}|°C|%)"
"""A regular expression for the units that logs usually have, in any letter case."""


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
    if pressure_reference(unit) == "gauge":
        return factor(usual_spelling(unit), si)
    registry = _registry()
    try:
        scale, root = registry.get_root_units(unit)
    except Exception:  # Pint's parser raises half a dozen unrelated types.
        raise InvalidValueError(f"{unit!r} is not a known unit; use one like {si}") from None
    si_scale, si_root = registry.get_root_units(si)
    if root != si_root:
        raise InvalidValueError(f"{unit!r} cannot be converted to {si}")
    return Decimal(scale) / Decimal(si_scale)


def usual_spelling(unit: str) -> str:
    """The proper spelling of a unit from a log, such as "kPa" for "KPA". Of "psig" or "bar(a)", the plain unit."""
    plain = match[1] if (match := _REFERRED.fullmatch(unit)) else unit
    return _SPELLINGS.get(plain.lower(), plain)


def pressure_reference(unit: str) -> Literal["gauge", "absolute"] | None:
    """Whether a unit such as "psig" or "kPa(a)" says that a pressure is gauge or absolute."""
    if not (match := _REFERRED.fullmatch(unit)):
        return None
    return "absolute" if match[2].lower().strip(" _-(").startswith("a") else "gauge"


def converts(unit: str, si: str) -> bool:
    """Whether a unit from a log can be converted to `si`."""
    try:
        return bool(factor(usual_spelling(unit), si))
    except InvalidValueError:
        return False


@functools.cache
def _registry() -> Any:
    import pint  # It takes half a second, and most programs never parse a unit.

    return pint.UnitRegistry(non_int_type=Decimal)


def show_pose(pose: ArrayLike, si: str) -> str:
    """Format a pose in rad or m, or one of its components, in degrees or mm."""
    unit, factor = SHOWN[si]
    return f"{', '.join(f'{factor * value:z.1f}' for value in np.ravel(pose))} {unit}"
