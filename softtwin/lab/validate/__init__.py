"""Scoring a twin against measurements. It runs freely on their inputs, and never sees the measured pose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.data.trials import Trial, as_trials
from softtwin.errors import InvalidValueError, SolverError
from softtwin.files import FilePath
from softtwin.sim import Twin, load_twin
from softtwin.sim.replay import AirReplay, Replay


@dataclass(frozen=True)
class Scores:
    """How well a twin predicts. A score is None where the data cannot give it."""

    robot: str
    origin: str
    """Of the data."""
    samples: int
    rmse_deg: float | None = None
    linear_rmse_deg: float | None = None
    """Of a plain linear fit to the pressures and the payload."""
    linear_held_out: bool = False
    """Whether that fit was made before `since`, and not on the scored samples themselves."""
    calibration_rmse_deg: float | None = None
    """What the twin had on the data that it was fitted to."""
    offset_deg: float | None = None
    """Drift: the size of the mean error."""
    gain_ratio: float | None = None
    """Drift: how far the robot moves when the twin moves by one."""
    tip_rmse_mm: float | None = None
    """Of the distance between the predicted and the measured tip."""
    linear_tip_rmse_mm: float | None = None
    pressure_rmse_kpa: float | None = None
    """Of the twin's air, run on the setpoints."""


@dataclass(frozen=True)
class Validation:
    """The scores, and the series that they come from. Each array has a row for each sample of each trial.

    `measured`, `predicted` and `linear` have the columns of the trials' outputs. `air` is the predicted pressures.
    """

    twin: Any
    trials: Sequence[Trial]
    scores: Scores
    scored: Mask
    measured: Array
    predicted: Array
    linear: Array
    air: Array


def validate(
    twin: FilePath | Twin, data: FilePath | Sequence[FilePath | Trial], since: float | None = None
) -> Validation:
    """Run the twin from the start of each trial, and score the samples from the time `since` on."""
    model: Any = twin if isinstance(twin, Twin) else load_twin(twin)
    mechanics, trials = model.replay_mechanics(), as_trials(data, model.robot)
    if since is not None and any(trial.time is None for trial in trials):
        raise InvalidValueError("since needs a time column, and these are static poses")
    scored = np.concatenate([np.ones(len(t), bool) if since is None else np.asarray(t.time) >= since for t in trials])
    measured, pressures = np.vstack([t.outputs for t in trials]), np.vstack([t.pressures for t in trials])
    predicted, air = np.full(measured.shape, np.nan), np.full(pressures.shape, np.nan)
    row = 0
    for trial in trials:
        rows, row = slice(row, row + len(trial)), row + len(trial)
        if trial.moves:
            predicted[rows] = Replay(mechanics, trial, air=model)([model])[:, 0]
        if trial.setpoints is not None:
            air[rows] = AirReplay(mechanics, trial, model, own_air=True)([model])[:, 0]
    if not np.isfinite(predicted[np.isfinite(measured)]).all():
        raise SolverError("the twin diverges on these inputs: they are far outside those that it was fitted to")

    seen = np.isfinite(measured).any(axis=1)
    now, before = seen & scored, seen & ~scored
    facts: dict[str, Any] = {"pressure_rmse_kpa": _rms((air - pressures)[scored], 1e-3)}
    if not now.any() and facts["pressure_rmse_kpa"] is None:
        last = max((trial.time[-1] for trial in trials if trial.time is not None), default=0.0)
        late = f" from {since:g} s on: the data end at {last:g} s" if since is not None else ""
        raise InvalidValueError(f"there are no measured samples to score{late}")
    held_out = bool(before.sum() >= max(0.2 * now.sum(), 10))
    inputs = np.column_stack([np.ones(len(measured)), pressures / 1e5, np.concatenate([t.payload for t in trials])])
    linear = np.column_stack([_linear(inputs, column, before if held_out else now) for column in measured.T])
    if now.any():
        angles, positions = map(trials[0].layout.outputs_in, ("rad", "m"))
        for prefix, errors in (("", (predicted - measured)[now]), ("linear_", (linear - measured)[now])):
            facts[f"{prefix}rmse_deg"] = _rms(errors[:, angles], math.degrees(1))
            if positions:
                facts[f"{prefix}tip_rmse_mm"] = _rms(np.linalg.norm(errors[:, positions], axis=1), 1e3)
        facts["linear_held_out"] = held_out
        if facts["rmse_deg"] is not None:
            facts |= _drift(model, measured[now][:, angles], predicted[now][:, angles])
    scores = Scores(model.robot, trials[0].origin, int((now if now.any() else scored).sum()), **facts)
    return Validation(model, trials, scores, scored, measured, predicted, linear, air)


def _linear(inputs: Array, measured: Array, fitted: Mask) -> Array:
    """The least-squares line through the rows `fitted` of one output, at every row."""
    fitted = fitted & np.isfinite(measured)
    if not fitted.any():
        return np.full(len(measured), np.nan)
    return np.asarray(inputs @ np.linalg.lstsq(inputs[fitted], measured[fitted])[0])


def _drift(twin: Any, measured: Array, predicted: Array) -> dict[str, float | None]:
    """How the robot's angles differ from the twin's, beside the error that its calibration left."""
    known = twin.calibration.error if twin.calibration else None
    robot, model = (np.ma.masked_array(each, np.isnan(measured)) for each in (measured, predicted))
    swing = model - model.mean(axis=0)
    return {
        "calibration_rmse_deg": known and math.degrees(known),
        "offset_deg": _rms((model - robot).mean(axis=0).compressed(), math.degrees(1)),
        "gain_ratio": float((robot * swing).sum() / (swing**2).sum()) if swing.std() > 1e-6 else None,
    }


def _rms(errors: Array, scale: float) -> float | None:
    known = errors[np.isfinite(errors)]
    return scale * float(np.sqrt(np.mean(known**2))) if known.size else None
