"""The types of options whose values are quantities or lists of numbers."""

from typing import Any

import click

from softtwin.errors import InvalidValueError
from softtwin.units import Unit


class Quantity(click.ParamType):
    """An option's type that converts a number with its unit to an SI float."""

    def __init__(self, name: str, si: str, shown: str) -> None:
        self.name, self._unit = name, Unit(si, shown)

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        try:
            return self._unit.parse(value)
        except InvalidValueError as error:
            self.fail(str(error), param, ctx)


class Numbers(click.ParamType):
    """An option's type for numbers separated by commas. Each may be a fraction, such as 1/3."""

    def __init__(self, name: str, count: int | None = None) -> None:
        self.name, self._count = name, count

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[float, ...]:
        try:
            parts = [part.partition("/") for part in value.split(",")]
            numbers = tuple(float(above) / float(below or 1) for above, _, below in parts)
        except (ValueError, ZeroDivisionError):
            numbers = ()
        if not numbers or len(numbers) != (self._count or len(numbers)):
            self.fail(f"{value!r} is not of the form {self.name.upper()}", param, ctx)
        return numbers


PRESSURE, MASS = Quantity("pressure", "Pa", "kPa"), Quantity("mass", "kg", "g")
LENGTH, TIME, ANGLE = Quantity("length", "m", "mm"), Quantity("time", "s", "s"), Quantity("angle", "rad", "deg")
