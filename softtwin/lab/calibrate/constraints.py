"""The parameters that a user has frozen, and the bounds on others."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from softtwin.errors import InvalidValueError, unknown
from softtwin.lab.calibrate.estimation.fitting import Unknown
from softtwin.lab.calibrate.estimation.selection import Extension
from softtwin.lab.calibrate.parameter_paths import key_of, numbers_in, unit_at, validated, value_at, with_values

Bounds = Mapping[str, tuple[float | str, float | str]]


class Constraints:
    """The frozen parameters and the bounds of a calibration.

    Each is named by a pattern, which matches consecutive parts of a parameter path: "arm.damping", "material" or
    "delay".
    """

    def __init__(self, start: Any, freeze: Sequence[str], bounds: Bounds) -> None:
        self.start, self._freeze, self._bounds = start, [freeze] if isinstance(freeze, str) else freeze, bounds
        self._paths = list(numbers_in(start))
        for pattern in (*self._freeze, *bounds):
            if not any(_matches(pattern, name) for name in self._paths):
                raise unknown("parameter", pattern, dict.fromkeys(map(key_of, self._paths)))
        self._unused = set(bounds)

    def free(self, candidates: Sequence[Unknown]) -> list[Unknown]:
        """Return the candidates that are not frozen, with the user's bounds applied."""
        chosen = []
        for each in candidates:
            for pattern in filter(lambda pattern: _matches(pattern, each.name), self._bounds):
                low, high = (self._number(each.name, end) for end in self._bounds[pattern])
                if not low < high:
                    raise InvalidValueError(f"the bounds of {pattern} must rise, got {self._bounds[pattern]}")
                for end in filter(math.isfinite, (low, high)):
                    if not (each.log and end == 0):
                        validated(with_values(self.start, {each.name: end}))
                each = replace(each, low=low, high=high)
                self._unused.discard(pattern)
            if not self.frozen(each.name):
                chosen.append(each)
        return chosen

    def allowed(self, extensions: Sequence[Extension]) -> list[Extension]:
        """Return the extensions without their frozen parameters, and with the user's bounds applied."""
        return [
            replace(
                each,
                unknowns=self.free(each.unknowns),
                shapes=self.free(each.shapes),
                values={name: value for name, value in each.values.items() if not self.frozen(name)},
            )
            for each in extensions
        ]

    def restore(self, twin: Any) -> Any:
        """Return `twin` with every frozen parameter reset to its starting value."""
        return with_values(twin, {name: value_at(self.start, name) for name in filter(self.frozen, self._paths)})

    def check_used(self) -> None:
        """Warn of each bound that matched no fitted parameter."""
        for pattern in self._unused:
            logging.getLogger("softtwin").warning("%s is not fitted to these data, so its bounds did nothing", pattern)

    def frozen(self, name: str) -> bool:
        """Whether the parameter at this path keeps the start's value."""
        return any(_matches(pattern, name) for pattern in self._freeze)

    def _number(self, name: str, end: float | str) -> float:
        unit = unit_at(self.start, name)
        try:
            return unit.parse(end) if unit and isinstance(end, str) else float(end)
        except ValueError as error:
            raise InvalidValueError(f"the bounds of {name}: {error}") from None


def _matches(pattern: str, name: str) -> bool:
    return f".{pattern}." in f".{name}."
