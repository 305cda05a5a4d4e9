"""The result of a calibration, and its file."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from softtwin.checks import Array
from softtwin.data.trials import Trial, constant, rms
from softtwin.files import FilePath, atomic
from softtwin.lab.calibrate import parameter_paths as paths
from softtwin.lab.calibrate.advice import open_questions
from softtwin.lab.calibrate.estimation.fitting import Fit
from softtwin.lab.calibrate.estimation.intervals import Estimate
from softtwin.lab.calibrate.learning import learn_residual
from softtwin.lab.calibrate.parameter_paths import as_shown, value_at, with_values
from softtwin.lab.calibrate.subject import Subject
from softtwin.lab.rivals import with_rivals
from softtwin.physics import Material
from softtwin.physics.sensors import MAX_DELAY
from softtwin.sim import Randomization
from softtwin.sim.calibration import FittedRange

_MIN_SPREAD = 0.05
"""The smallest relative range for domain randomisation. A robot drifts by more than a good fit's intervals."""
_LAW_REACH = 1.25
"""The multiple of the highest fitted pressure up to which the pressure law is extrapolated."""
_RANDOMIZED = {
    "stiffness": r"(?<!final_)stiffness",
    "gain": r"per_pressure|(?<!sensor)\.gain\b",
    "damping": "damping",
    "creep": r"\.creep$",
    "hysteresis": r"\.hysteresis$",
    "volume": "volume",
    "conductance": "conductance",
    "leak": "leak",
    "opening_delay": "opening_delay",
    "pump_flow": "free_flow",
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
    """The RMS distance from the measured tip on the fitted data."""

    @property
    def undetermined(self) -> list[str]:
        """The paths of the parameters that the data do not determine."""
        return [name for name, estimate in self.estimates.items() if not estimate.determined]

    @property
    def open_questions(self) -> list[str]:
        """What the data leave open, in plain words, with the measurements that would settle it."""
        fitted = self.twin.calibration.range
        return open_questions(self.estimates, bool(fitted and np.ptp(fitted.payload)))

    def describe(self, name: str) -> tuple[str, str]:
        """A fitted parameter's value and its interval, as text."""
        estimate = self.estimates[name]
        low, high = (as_shown(self.twin, name, number).split()[0] for number in (estimate.low, estimate.high))
        return as_shown(self.twin, name, estimate.value), f"{low} to {high}"

    def save(self, path: FilePath, overwrite: bool = False) -> None:
        """Write the twin's TOML, with each fitted value's interval beside it."""
        document, notes = tomlkit.parse(self.twin.to_toml()), dict[str, list[str]]()
        held = set()
        for name, estimate in self.estimates.items():
            value, interval = self.describe(name)
            note = " ".join([interval, *value.split()[1:]]) + ("" if estimate.determined else " (undetermined)")
            if estimate.held:
                held.add(paths.key_of(name))
            notes.setdefault(paths.key_of(name), []).append(note)
        for name, intervals in notes.items():
            item: Any = document
            for part in name.split("."):
                item = item[int(part) if part.isdigit() else part]
            if "residual" not in name:
                item.comment(
                    f"{'Held' if name in held and len(intervals) == 1 else 'Fitted'}; 95 %: {', '.join(intervals)}"
                )
        for bulky in filter(document.__contains__, ("calibration", "learned")):
            document.add(bulky, document.pop(bulky))
        title = "# Values that are not marked as fitted were assumed or given, or scaled to suit the fitted ones.\n"
        with atomic(path, overwrite) as draft:
            draft.write_text(title + tomlkit.dumps(document), encoding="utf-8")


def finalize(
    subject: Subject,
    twin: Any,
    start: Any,
    estimates: dict[str, Estimate],
    trials: Sequence[Trial],
    motion: Fit | None,
    air: Fit | None,
    residual: bool,
) -> Calibrated:
    """Record the calibration in the twin, learn its residual, round its changed values, and validate it."""
    delay, record = float(np.clip(twin.pose_sensor.delay, 0.0, MAX_DELAY)), twin.calibration
    if motion and all(trial.is_filmed for trial in motion.data.trials):
        # A video was lined up with its log by the motion itself, so what is left between them is no sensor's delay.
        delay = start.pose_sensor.delay
        estimates = {name: each for name, each in estimates.items() if name != "pose_sensor.delay"}
    values: dict[str, Any] = {
        "pose_sensor.delay": delay,
        "calibration.clock_offset": record.clock_offset + twin.pose_sensor.delay - delay,
        "calibration.sources": tuple(dict.fromkeys(Path(trial.source).name for trial in trials)),
        "calibration.origin": trials[0].origin,
        "calibration.uncertainty": _uncertainty(estimates),
    }
    if motion:
        fitted = _range(motion.data.trials, start.calibration.range)
        values["calibration.range"] = fitted
        if subject.material and f"{subject.material}.quadratic" in estimates and fitted.pressure:
            values[f"{subject.material}.law_limit"] = _law_limit(value_at(twin, subject.material), fitted.pressure)
    twin, estimates = subject.finished(with_values(twin, values), estimates)
    values = {"calibration.undetermined": tuple(name for name, each in estimates.items() if not each.determined)}
    error = tip_error = None
    if motion:
        layout, errors = trials[0].layout, motion.errors
        if residual and (found := learn_residual(motion)):
            values["learned"], errors = found
        error, tip = _rounded_rms(errors[:, layout.outputs_in("rad")]), layout.outputs_in("m")
        tip_error = _rounded_rms(np.linalg.norm(errors[:, tip], axis=1)) if tip else None
        values |= {"calibration.error": error, "calibration.tip_error": tip_error}
    twin = with_rivals(paths.validated(with_values(_rounded(twin, start), values)), trials)
    pressure_error = _rounded_rms(air.errors) if air else None
    return Calibrated(
        twin,
        estimates,
        error and math.degrees(error),
        pressure_error and pressure_error / 1e3,
        tip_error and 1e3 * tip_error,
    )


def _rounded_rms(errors: Array) -> float | None:
    error = rms(errors)
    return error and float(f"{error:.6g}")


def _uncertainty(estimates: Mapping[str, Estimate]) -> Randomization:
    spreads = {}
    for name, pattern in _RANDOMIZED.items():
        fitted = [each for path, each in estimates.items() if re.search(pattern, path)]
        if fitted and all(each.determined and each.value for each in fitted):
            widest = max((each.high - each.low) / abs(2 * each.value) for each in fitted)
            spreads[name] = round(min(max(widest, _MIN_SPREAD), getattr(Randomization(), name)), 3)
    return Randomization(**spreads)


def _range(trials: Sequence[Trial], earlier: FittedRange | None) -> FittedRange:
    """The range of the trials. If their pressure never changed, the `earlier` range of pressures stays."""
    pressures, layout = np.vstack([trial.pressures for trial in trials]), trials[0].layout
    pose = layout.outputs["pose"]
    poses = np.vstack([trial.outputs[:, : len(pose.columns)] for trial in trials])
    values: dict[str, Any] = {"pressure": earlier and earlier.pressure}
    if not constant(pressures).all():
        # A pressure that overshoots its setpoint for a moment shows little of the robot.
        highest = max(min(each.max() for each in (t.pressures, t.setpoints) if each is not None) for t in trials)
        lowest = pressures.min() if abs(pressures.min()) > 0.02 * np.ptp(pressures) else 0.0
        values["pressure"] = tuple(float(f"{end:.3g}") for end in (lowest, highest))
    if np.isfinite(poses).any(axis=0).all():
        values["angles" if pose.unit == "rad" else "positions"] = np.transpose(
            [np.nanmin(poses, 0), np.nanmax(poses, 0)]
        )
    payloads = np.concatenate([trial.payload for trial in trials])
    return FittedRange(payload=(payloads.min(), payloads.max()), **values)


def _law_limit(material: Material, pressures: tuple[float, float]) -> float:
    """The pressure up to which the fitted polynomial is used: a little past the data, but only while it rises."""
    levels = max(pressures, key=abs) * np.linspace(1.0, _LAW_REACH, 26)
    rises = np.diff(material.effective(levels)) * np.sign(levels[0]) > 0
    return float(abs(levels[np.append(rises, False).argmin()]))


def _rounded(twin: Any, start: Any) -> Any:
    """The twin with each value that differs from the start's rounded to six digits, in the unit that files show."""
    rounded, given = {}, {name: value_at(start, name) for name in paths.numbers_in(start)}
    for name in filter(lambda name: value_at(twin, name) != given.get(name), paths.numbers_in(twin)):
        unit, text = paths.unit_at(twin, name), as_shown(twin, name, value_at(twin, name), digits=6)
        rounded[name] = unit.parse(text) if unit else float(text)
    return with_values(twin, rounded)
