"""Scoring a twin against measurements. It runs open loop on the recorded inputs, and never sees the measured pose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.data.layouts import Layout
from softtwin.data.screening import screened
from softtwin.data.screening.wraps import on_turn_of
from softtwin.data.trials import Trial, as_trials, rms
from softtwin.errors import InvalidValueError, SolverError
from softtwin.files import FilePath
from softtwin.lab import rivals
from softtwin.sim import Twin, load_twin
from softtwin.sim.calibration import Calibration, Rival
from softtwin.sim.replay import AirReplay, Replay
from softtwin.sim.replay.air import commands_of

_KEPT_INFLATED = 40e3
"""A twin that was fitted only above this many Pa is of a robot that is kept inflated, and not of an absolute sensor."""


@dataclass(frozen=True)
class Scores:
    """The errors of a twin's predictions. A score is None where the data cannot give it."""

    robot: str
    origin: str
    """Where the data come from, such as "real" or "simulated"."""
    samples: int
    rmse_deg: float | None = None
    tip_rmse_mm: float | None = None
    """The RMS distance between the predicted and the measured tip."""
    pressure_rmse_kpa: float | None = None
    """The RMS error of the pressures that the twin predicts from the setpoints."""
    rival: str | None = None
    """The black-box model with the least error on the scored samples. The next three scores are its errors."""
    rival_rmse_deg: float | None = None
    rival_tip_rmse_mm: float | None = None
    rival_pressure_rmse_kpa: float | None = None
    rival_fitted_on: str | None = None
    """Either "the calibration's data" or "the earlier samples"."""
    linear_rmse_deg: float | None = None
    """The RMS error of the simplest rival: a static linear fit to the pressures and the payload."""
    linear_tip_rmse_mm: float | None = None
    linear_held_out: bool = False
    """Whether there are rivals, and the scored samples are not known to be among those that they were fitted on."""
    calibration_rmse_deg: float | None = None
    """The twin's RMS error on the data that it was calibrated on."""
    calibration_tip_rmse_mm: float | None = None
    offset_deg: float | None = None
    """The size of the mean error, which shows a drift of the rest pose."""
    offset_mm: float | None = None
    gain_ratio: float | None = None
    """The regression slope of the robot's motion on the twin's, which shows a drift of the gain."""
    outside_range: tuple[str, ...] = ()
    """A sentence for each way in which the scored samples leave the range that the twin was fitted on."""
    notes: tuple[str, ...] = ()
    """Further caveats on these scores, each as a sentence."""


class Prediction(NamedTuple):
    """One rival's predictions at every row, and its errors under the names that `Scores` uses for the twin's."""

    kind: str
    name: str
    outputs: Array
    errors: dict[str, float | None]


@dataclass(frozen=True)
class Validation:
    """The scores, and the series that they come from. Each array has a row for each sample of each trial.

    `measured` and `predicted` have the columns of the trials' outputs. `air` is the predicted pressures. `rivals` has
    the best first.
    """

    twin: Any
    trials: Sequence[Trial]
    scores: Scores
    scored: Mask
    measured: Array
    predicted: Array
    air: Array
    rivals: Sequence[Prediction]


def validate(
    twin: FilePath | Twin, data: FilePath | Sequence[FilePath | Trial], since: float | None = None, gauge: bool = False
) -> Validation:
    """Score a twin against measurements, beside black-box models that were fitted to the same data.

    All run open loop from the start of each trial. Only the samples from the time `since` on are scored.

    Args:
        gauge: take the pressures for gauge pressures, even if they look like absolute ones.
    """
    model: Any = twin if isinstance(twin, Twin) else load_twin(twin)
    record = model.calibration or Calibration()
    fitted_pressures = record.range and record.range.pressure
    gauge = gauge or bool(fitted_pressures and fitted_pressures[0] > _KEPT_INFLATED)
    trials = screened(as_trials(data, model.robot), gauge)
    if since is not None and any(trial.time is None for trial in trials):
        raise InvalidValueError("since needs a time column, and these are static poses")
    masks = [np.ones(len(trial), bool) if since is None else np.asarray(trial.time) >= since for trial in trials]
    scored, layout = np.concatenate(masks), trials[0].layout
    predicted, air = _replayed(model, trials)
    if turned := on_turn_of(trials, predicted):  # The twin starts from the first pose, so it must run again.
        trials, (predicted, air) = turned, _replayed(model, turned)
    measured, pressures = np.vstack([t.outputs for t in trials]), np.vstack([t.pressures for t in trials])
    if not np.isfinite(predicted[np.isfinite(measured)]).all():
        raise SolverError("the twin diverges on these inputs: they are far outside those that it was fitted to")

    def errors_of(outputs: Array, air: Array) -> dict[str, float | None]:
        return _errors(layout, (outputs - measured)[scored], (air - pressures)[scored])

    values: dict[str, Any] = errors_of(predicted, air)
    if (key := main_error(values)) is None:
        last = max((trial.time[-1] for trial in trials if trial.time is not None), default=0.0)
        late = f" from {since:g} s on: the data end at {last:g} s" if since is not None else ""
        raise InvalidValueError(f"there are no measured samples to score{late}")

    earlier = [
        trial.rows(slice(count)) for trial, mask in zip(trials, masks, strict=True) if (count := (~mask).sum()) > 1
    ]
    ranked = []
    for rival in record.rivals or rivals.fit_rivals(earlier):
        outputs, own_air = _run_rival(rival, trials)
        if (errors := errors_of(outputs, own_air))[key] is not None:
            ranked.append(Prediction(rival.kind, rivals.describe(rival), outputs, errors))
    ranked.sort(key=lambda each: each.errors[key] or 0.0)
    seen_before = since is None and {Path(trial.source).name for trial in trials} & set(record.sources)
    if ranked:
        linear = next((each.errors for each in ranked if each.kind == "linear"), {})
        values |= {f"rival_{name}": error for name, error in ranked[0].errors.items()}
        values |= {f"linear_{name}": linear.get(name) for name in ("rmse_deg", "tip_rmse_mm")}
        values["rival"], values["linear_held_out"] = ranked[0].name, not (seen_before and record.rivals)
        values["rival_fitted_on"] = "the calibration's data" if record.rivals else "the earlier samples"

    payload = np.concatenate([trial.payload for trial in trials])[scored]
    notes = [] if ranked else [_why_no_rival(record, since)]
    if payload.any() and not record.predicts_payload:
        notes.append(
            f"This twin cannot predict a payload, and these data have one of up to {1e3 * payload.max():.3g} g. Its "
            "size and mass were assumed: give them with calibrate --start, or calibrate with a known weight."
        )
    if seen_before:
        names = ", ".join(sorted(seen_before))
        notes.append(f"The twin was fitted on a file named {names}. If this is that file, the errors flatter it.")
    if record.range is not None:
        axes = layout.outputs_in("rad" if record.range.angles else "m")
        poses = measured[scored][:, axes] if len(axes) == len(record.range.angles or record.range.positions) else None
        values["outside_range"] = tuple(record.range.exceeded_by(pressures[scored], payload, poses))
    tested = scored & np.isfinite(measured).any(axis=1)
    values |= _drift(record, layout, measured[tested], predicted[tested])
    samples = int((tested if tested.any() else scored).sum())
    scores = Scores(model.robot, trials[0].origin, samples, notes=tuple(notes), **values)
    return Validation(model, trials, scores, scored, measured, predicted, air, ranked)


def main_error(scores: dict[str, Any]) -> str | None:
    """Return the name of the error that a twin is judged by: that of the angles, or else the tip, or else the air."""
    return next((name for name in ("rmse_deg", "tip_rmse_mm", "pressure_rmse_kpa") if scores[name] is not None), None)


def _replayed(twin: Any, trials: Sequence[Trial]) -> tuple[Array, Array]:
    """The twin's outputs and its pressures at every row. They are NaN where a trial has no such measurement."""
    mechanics, outputs, air = twin.replay_mechanics(), [], []
    for trial in trials:
        outputs.append(Replay(mechanics, trial, air=twin)([twin])[:, 0] if trial.moves else trial.outputs)
        if commands_of(trial, twin) is None:
            air.append(np.full(trial.pressures.shape, np.nan))
        else:
            air.append(AirReplay(mechanics, trial, twin, own_air=True)([twin])[:, 0])
    return np.vstack(outputs), np.vstack(air)


def _run_rival(rival: Rival, trials: Sequence[Trial]) -> tuple[Array, Array]:
    """A rival's outputs and its pressures at every row. What it cannot predict in every trial is NaN."""
    runs, layout = [rivals.predict(rival, trial) for trial in trials], trials[0].layout
    missing = np.full(sum(map(len, trials)), np.nan)

    def stacked(names: Sequence[str]) -> Array:
        known = rival.outputs if all(runs) else ()
        return np.column_stack([np.concatenate([run[n] for run in runs]) if n in known else missing for n in names])

    chambers = trials[0].pressures.shape[1]
    return stacked([name for name, _ in layout.output_columns]), stacked(layout.pressures[:chambers])


def _why_no_rival(record: Calibration, since: float | None) -> str:
    if record.rivals:
        return "There is no rival: those in the twin's file were fitted to other signals than these data have."
    if since is not None:
        return "There is no rival: the twin's file has none, and the samples before --since are too few or too steady."
    return "There is no rival: the twin's file has none. Calibrate it, or give --since to fit one on earlier samples."


def _errors(layout: Layout, outputs: Array, air: Array) -> dict[str, float | None]:
    """The RMS errors, from the differences between predicted and measured outputs and pressures."""
    tip = outputs[:, layout.outputs_in("m")]
    tip = tip[:, np.isfinite(tip).any(axis=0)]
    return {
        "rmse_deg": rms(outputs[:, layout.outputs_in("rad")], math.degrees(1)),
        "tip_rmse_mm": rms(np.linalg.norm(tip, axis=1), 1e3) if tip.size else None,
        "pressure_rmse_kpa": rms(air, 1e-3),
    }


def _drift(record: Calibration, layout: Layout, measured: Array, predicted: Array) -> dict[str, float | None]:
    """The offsets and the gain between the robot's motion and the twin's, and the errors at calibration."""
    if not len(measured):
        return {}
    robot, model = (np.ma.masked_array(each, np.isnan(measured)) for each in (measured, predicted))
    offsets = _errors(layout, (model - robot).mean(axis=0).filled(np.nan)[None], np.empty(0))
    axes = layout.outputs_in("m" if offsets["rmse_deg"] is None else "rad")
    centered = (model - model.mean(axis=0))[:, axes]
    moves = bool(axes) and centered.count() and centered.std() > 1e-6
    return {
        "calibration_rmse_deg": record.error and math.degrees(record.error),
        "calibration_tip_rmse_mm": record.tip_error and 1e3 * record.tip_error,
        "offset_deg": offsets["rmse_deg"],
        "offset_mm": offsets["tip_rmse_mm"],
        "gain_ratio": float((robot[:, axes] * centered).sum() / (centered**2).sum()) if moves else None,
    }
