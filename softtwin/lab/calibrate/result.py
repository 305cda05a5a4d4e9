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
from softtwin.lab.calibrate import parameter_paths as paths
from softtwin.lab.calibrate.fitting import Estimate
from softtwin.lab.calibrate.parameter_paths import as_shown, value_at, with_values
from softtwin.physics.sensors import MAX_DELAY
from softtwin.sim import Randomization

_MIN_SPREAD = 0.05
"""The smallest relative range for domain randomisation. A robot drifts by more than a good fit's intervals."""
_RANDOMIZED = {
    "stiffness": "stiffness",
    "gain": r"per_pressure|\.gain\b",
    "damping": "damping",
    "creep": r"creep$",
    "hysteresis": r"hysteresis$",
    "volume": "volume",
    "conductance": "conductance",
    "leak": "leak",
}


@dataclass(frozen=True)
class Calibrated:
    """The result of a calibration: the fitted twin, and an estimate with an interval for each fitted parameter."""

    twin: Any
    estimates: dict[str, Estimate]
    rmse_deg: float | None
    """The RMS error of the pose on the fitted data. It does not measure how well the twin predicts."""
    pressure_rmse_kpa: float | None
    tip_rmse_mm: float | None = None
    """The RMS distance from the measured tip on the fitted data, for a robot whose pose has no angles."""

    @property
    def undetermined(self) -> list[str]:
        """The paths of the parameters that the data do not determine."""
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
            notes.setdefault(paths.key_of(name), []).append(note)
        for name, intervals in notes.items():
            item: Any = document
            for part in name.split("."):
                item = item[int(part) if part.isdigit() else part]
            if "residual" not in name:
                item.comment(f"Fitted; 95 %: {', '.join(intervals)}")
        title = "# Values that are not marked as fitted were assumed or given, or scaled to suit the fitted ones.\n"
        with atomic(path, overwrite) as draft:
            draft.write_text(title + tomlkit.dumps(document), encoding="utf-8")


def finalize(
    twin: Any, start: Any, estimates: Mapping[str, Estimate], trials: Sequence[Trial], error: float | None
) -> Any:
    """Record the calibration's sources and uncertainty in the twin, round its changed values, and validate it."""
    spreads = {}
    for name, pattern in _RANDOMIZED.items():
        fitted = [each for path, each in estimates.items() if re.search(pattern, path)]
        if fitted and all(each.determined and each.value for each in fitted):
            widest = max((each.high - each.low) / abs(2 * each.value) for each in fitted)
            spreads[name] = round(min(max(widest, _MIN_SPREAD), getattr(Randomization(), name)), 3)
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
    rounded, given = {}, {name: value_at(start, name) for name in paths.numbers_in(start)}
    for name in filter(lambda name: value_at(twin, name) != given.get(name), paths.numbers_in(twin)):
        unit, text = paths.unit_at(twin, name), as_shown(twin, name, value_at(twin, name), digits=6)
        rounded[name] = unit.parse(text) if unit else float(text)
    return paths.validated(with_values(twin, rounded))
