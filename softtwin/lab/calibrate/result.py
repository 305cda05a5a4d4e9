"""The result of a calibration, and its file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from softtwin.data.trials import Trial
from softtwin.files import FilePath, atomic
from softtwin.lab.calibrate.fitting import Estimate
from softtwin.lab.calibrate.parameter_paths import (
    as_shown,
    key_of,
    numbers_in,
    unit_at,
    validated,
    value_at,
    with_values,
)
from softtwin.physics.sensors import MAX_DELAY
from softtwin.sim import Randomization

_LEAST_SPREAD = 0.05
"""Of randomisation. A robot drifts by more than a good fit's intervals."""
_RANDOMIZED = {
    "stiffness": "stiffness",
    "gain": "per_pressure",
    "damping": "damping",
    "creep": r"creep$",
    "hysteresis": r"hysteresis$",
    "volume": "volume",
    "conductance": "conductance",
    "leak": "leak",
}


@dataclass(frozen=True)
class Calibrated:
    """A fitted twin, and what is known of each fitted parameter."""

    twin: Any
    estimates: dict[str, Estimate]
    rmse_deg: float | None
    """On the data that were fitted, so no measure of how well it predicts."""
    pressure_rmse_kpa: float | None

    @property
    def undetermined(self) -> list[str]:
        """The parameters that the data do not settle."""
        return [name for name, estimate in self.estimates.items() if not estimate.determined]

    def describe(self, name: str) -> tuple[str, str]:
        """A fitted parameter's value and its interval, as text."""
        estimate = self.estimates[name]
        low, high = (as_shown(self.twin, name, number).split()[0] for number in (estimate.low, estimate.high))
        return as_shown(self.twin, name, estimate.value), f"{low} to {high}"

    def save(self, path: FilePath, overwrite: bool = False) -> None:
        """Write the twin's TOML, with each fitted value's interval beside it."""
        document, notes = tomlkit.parse(self.twin.to_toml()), dict[str, list[str]]()
        for name, estimate in self.estimates.items():
            note = self.describe(name)[1] + ("" if estimate.determined else " (undetermined)")
            notes.setdefault(key_of(name), []).append(note)
        for name, intervals in notes.items():
            item: Any = document
            for part in name.split("."):
                item = item[int(part) if part.isdigit() else part]
            if "residual" not in name:
                item.comment(f"Fitted; 95 %: {', '.join(intervals)}")
        title = "# Values that are not marked as fitted were assumed or given, or scaled to suit the fitted ones.\n"
        with atomic(path, overwrite) as draft:
            draft.write_text(title + tomlkit.dumps(document), encoding="utf-8")


def finished(
    twin: Any, start: Any, estimates: Mapping[str, Estimate], trials: Sequence[Trial], error: float | None
) -> Any:
    """A valid twin, rounded for reading where it differs from `start`, that records how it was made."""
    spreads = {}
    for name, pattern in _RANDOMIZED.items():
        fitted = [each for place, each in estimates.items() if re.search(pattern, place)]
        if fitted and all(each.determined and each.value for each in fitted):
            widest = max((each.high - each.low) / abs(2 * each.value) for each in fitted)
            spreads[name] = round(min(max(widest, _LEAST_SPREAD), getattr(Randomization(), name)), 3)
    delay = float(np.clip(twin.pose_sensor.delay, 0.0, MAX_DELAY))
    twin = with_values(
        twin,
        {
            "pose_sensor.delay": delay,
            "calibration.clock_offset": twin.pose_sensor.delay - delay,
            "calibration.sources": tuple(dict.fromkeys(Path(trial.source).name for trial in trials)),
            "calibration.origin": trials[0].origin,
            "calibration.error": error,
            "calibration.undetermined": tuple(name for name, each in estimates.items() if not each.determined),
            "calibration.uncertainty": Randomization(**spreads),
        },
    )
    rounded, given = {}, {name: value_at(start, name) for name in numbers_in(start)}
    for name in filter(lambda name: value_at(twin, name) != given.get(name), numbers_in(twin)):
        unit, text = unit_at(twin, name), as_shown(twin, name, value_at(twin, name), digits=6)
        rounded[name] = unit.parse(text) if unit else float(text)
    return validated(with_values(twin, rounded))
