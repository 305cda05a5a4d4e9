"""The rules of a mapping, each of which computes one softtwin column from a file, as in `imu - 90 [deg]`."""

import logging
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from softtwin.checks import Array
from softtwin.data.readers.cells import NUMBER, as_float
from softtwin.data.readers.table import Table, scale_of, split_unit
from softtwin.errors import InvalidValueError
from softtwin.units import Unit, converts, pressure_reference, usual_spelling

_N = NUMBER.pattern
_UNIT = r"(?:[^\W\d]|°)[^\s*+]*"
_WINDOW = re.compile(r"(.+?)(?: from ([-\d.].*?))?(?: to ([-\d.].*))?")
_CONSTANT = re.compile(rf"({_N}) ?(?![eE][-+]?\d)({_UNIT}(?: \w+)?)")
_BRACKETS = re.compile(r"\s*\[(?!\d+\])([^\[\]]*)\]")
_NOT_A_NAME = re.compile(r"\s[-+/]\s|\*|^[-+(]|[\[(]\D.*[\])]$")


@dataclass(frozen=True)
class Rule:
    """A linear function of one column or constant: gain × value + offset, in the rule's unit."""

    operand: str
    """A column's name or number, or a constant such as "20 g"."""
    constant: bool = False
    gain: float = 1.0
    offsets: tuple[tuple[float, str | None], ...] = ()
    """The numbers that are added, each with its own unit if it has one."""
    unit: str | None = None
    window: tuple[float, float] | None = None
    """The span of time outside which the value is zero, in s."""

    def times(self, factor: float) -> "Rule":
        """The rule multiplied by a number."""
        offsets = tuple((factor * value, unit) for value, unit in self.offsets)
        return replace(self, gain=factor * self.gain, offsets=offsets)

    def plus(self, value: float, unit: str | None = None) -> "Rule":
        """The rule with a number added."""
        return replace(self, offsets=(*self.offsets, (value, unit)))

    def values(self, table: Table, si: str, absolute: bool, atmosphere: float) -> Array:
        """Evaluate the rule in SI. A constant gives one value.

        Args:
            absolute: whether a pressure is absolute if its unit does not say, as "psia" and "kPa(g)" do.
            atmosphere: the pressure that is taken off an absolute one, in Pa.
        """
        if self.constant:
            number, unit = match.groups() if (match := _CONSTANT.fullmatch(self.operand)) else ("0", si)
            values, own, scale = np.array([as_float(number)]), None, scale_of(unit, si)
        else:
            unit, own = self.unit, table.unit(self.operand, si)
            scale = table.scale(self.operand, si, unit)
            values = table.numbers(self.operand)
            if unit and own and self._contradicts(unit, own, scale, si):
                warning = (
                    "%s: the file gives %r in %s, but its numbers are read as %s, as the rule says. To convert from "
                    "%s, leave the unit out of the rule"
                )
                logging.getLogger("softtwin").warning(warning, table.source, self.operand, own, unit, own)
                own = None
        values *= self.gain * scale
        values += sum(value * (scale_of(each, si) if each else scale) for value, each in self.offsets)
        if si != "Pa":
            return values
        stated, inherited = (pressure_reference(each or "") for each in (unit, own))
        if not stated and inherited == "absolute" and self.offsets:
            plain = usual_spelling(unit or own or si)
            raise InvalidValueError(
                f"{table.source}: {self.operand!r} is an absolute pressure, and its rule has an offset. End the "
                f"rule in [{plain}(g)] if the offset takes off the atmosphere, or else in [{plain}(a)]"
            )
        if (stated or inherited or ("absolute" if absolute else "gauge")) == "absolute" and values.any():
            values -= atmosphere
        return values

    def _contradicts(self, unit: str, own: str, scale: float, si: str) -> bool:
        """Whether the rule's unit differs from the file's `own`, with no factor or offset that accounts for it."""
        if si == "1" or abs(self.gain) != 1 or not converts(own, si):
            return False
        opposed = {pressure_reference(unit), pressure_reference(own)} == {"gauge", "absolute"} and not self.offsets
        return opposed or not math.isclose(scale, scale_of(own, si))


def parse_rule(text: str, si: str = "", table: Table | None = None) -> Rule:
    """Parse a rule for a quantity in the unit `si`.

    A column of `table` wins over arithmetic, so that "Sensor - 1" may be a name. Without a table, blanks around an
    operator make it arithmetic.
    """
    if not (match := _WINDOW.fullmatch(text.strip())):
        raise InvalidValueError(f"{text!r} does not name a column")
    body, start, end = match.groups()
    readings = [(body, None), split_unit(body)]
    if bracket := _BRACKETS.search(body):
        readings.insert(1, (_BRACKETS.sub("", body, count=1), bracket[1].strip()))
    tests: list[Callable[[str], bool]] = [lambda name: not _NOT_A_NAME.search(name) and not _CONSTANT.fullmatch(name)]
    tests[:0] = [] if table is None else [table.__contains__]
    found = (
        replace(rule, unit=unit)
        for is_column in tests
        for formula, unit in readings
        if (rule := _linear(formula, is_column)) and not (rule.constant and unit)
    )
    name, unit = split_unit(body)
    rule = Rule("0", constant=True) if body == "0" and si != "s" else next(found, Rule(name, unit=unit))
    window = (Unit("s").parse(start) if start else -np.inf, Unit("s").parse(end) if end else np.inf)
    return replace(rule, window=window if start or end else None)


def _linear(text: str, is_column: Callable[[str], bool]) -> Rule | None:
    """Peel the arithmetic off a formula, starting with the operators that bind least."""
    text = text.strip()
    if text and is_column(text):
        return Rule(text)
    if _CONSTANT.fullmatch(text):
        return Rule(text, constant=True)
    steps: list[tuple[str, Callable[[Rule, re.Match[str]], Rule]]] = [
        (
            rf"(?P<rest>.+?) *(?P<sign>[-+−]) *(?P<n>{_N}) ?(?P<unit>{_UNIT})?",
            lambda rule, m: rule.plus(as_float(m["sign"] + "1") * as_float(m["n"]), m["unit"]),
        ),
        (rf"(?P<n>{_N}) *(?P<rest>[-+−].+)", lambda rule, m: rule.plus(as_float(m["n"]))),
        (rf"(?P<n>{_N}) *\*(?P<rest>.+)", lambda rule, m: rule.times(as_float(m["n"]))),
        (rf"(?P<rest>.+)\* *(?P<n>{_N})", lambda rule, m: rule.times(as_float(m["n"]))),
        (rf"(?P<rest>.+)/ *(?![-+]?[0.,]*$)(?P<n>{_N})", lambda rule, m: rule.times(1 / as_float(m["n"]))),
        (r"(?P<sign>[-+−])(?P<rest>.+)", lambda rule, m: rule.times(as_float(m["sign"] + "1"))),
        (r"\((?P<rest>.+)\)", lambda rule, m: rule),
    ]
    for pattern, apply in steps:
        if (match := re.fullmatch(pattern, text)) and (inner := _linear(match["rest"], is_column)):
            return apply(inner, match)
    return None
