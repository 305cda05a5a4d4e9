"""Fitting a twin's mechanics and its pose sensor to the motion in some trials."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from softtwin.data.trials import constant, durations_of, main_axes
from softtwin.errors import InvalidValueError, SolverError
from softtwin.lab.calibrate import unknowns
from softtwin.lab.calibrate.constraints import Constraints
from softtwin.lab.calibrate.estimation.comparison import motion_of
from softtwin.lab.calibrate.estimation.fitting import Fit, Unknown, best_of
from softtwin.lab.calibrate.estimation.intervals import Estimate, estimates_of
from softtwin.lab.calibrate.estimation.selection import Extension, extended, restricted
from softtwin.lab.calibrate.guesses import linear_models
from softtwin.lab.calibrate.parameter_paths import value_at, with_values
from softtwin.lab.calibrate.subject import Evidence, Subject
from softtwin.physics import Material

_LAG_ERROR_RATIO = 1.05
"""A linear model with a lag is tried as a start if its error is at most this multiple of the lag-free model's."""
_MARGIN, _LOADED_MARGIN = 1.1, 1.02
"""The factor by which a less likely start must lower the error. Loads tell mountings and signs apart more surely."""
_ASSUMED_MASS = 0.07
"""The relative error of a damping that was fitted with an assumed size, mounting and distribution of mass."""
_STEP, _BIAS, _TIMING = 4e-3, 0.004, 1.5e-4
"""A replay with steps of this length biases a fitted parameter by about this fraction, and the delay by this time."""
_POLISHING = 10
"""The most iterations that follow a flat valley of the loss to its end."""
_UNEXPLAINED = 0.5
"""The RMS error, as a fraction of the motion's standard deviation, above which a fit has failed."""


def check_motion(subject: Subject, evidence: Evidence) -> None:
    """Refuse data from which the robot's response to its inputs cannot be identified."""
    trials = evidence.trials
    source, layout, axes = trials[0].source, trials[0].layout, main_axes(trials)
    names = ", ".join(layout.output_columns[axis][0] for axis in axes)
    poses = np.vstack([trial.outputs[:, axes] for trial in trials])
    if (np.isfinite(poses).sum(axis=0) < 3).any():
        raise InvalidValueError(f"{source}: at least 3 samples of the pose ({names}) are needed")
    is_constant = constant(np.vstack([trial.pressures for trial in trials]))
    listed = ", ".join(name for name, flag in zip(layout.pressures, is_constant, strict=False) if flag)
    if is_constant.all() and not evidence.loaded and all(trial.release is None for trial in trials):
        raise InvalidValueError(
            f"{source}: the input ({listed}) is constant, so the robot's response to it cannot be identified. "
            "Record with `softtwin excite`, or start a ring-down at its release"
        )
    if not (np.nanmax(poses, axis=0) - np.nanmin(poses, axis=0)).any():
        raise InvalidValueError(f"{source}: the pose ({names}) is constant")
    if np.nanquantile(abs(poses - np.nanmedian(poses, axis=0)), 0.9) > subject.absurd_angle / 2:
        peak = f"{np.nanmax(abs(poses)):.3g} {layout.output_columns[axes[0]][1]}"
        raise InvalidValueError(f"{source}: the pose ({names}) reaches {peak}: check its unit")
    if listed and not is_constant.all():
        logging.getLogger("softtwin").warning("The input %s is constant, so its effect cannot be determined", listed)


def first_fit(subject: Subject, twin: Any, evidence: Evidence, constraints: Constraints, lags: bool) -> Fit:
    """Fit the usual parameters from several starts, with a rough replay. With `lags`, a tube's lag is tried too."""
    trials, path = evidence.trials, subject.material
    durations = durations_of(trials)
    if path and durations:
        creep_time, width = min(1.0, max(durations) / 6), 0.2 * unknowns.motion_std(trials)
        twin = with_values(
            twin, {path: Material(creep=0.15, creep_time=creep_time, hysteresis=0.1, hysteresis_width=width)}
        )
    elif path:
        twin = with_values(twin, {f"{path}.law_limit": None})
    lag_free, *lagging = linear_models(subject.for_guessing(twin, evidence))
    guesses = subject.guesses(twin, lag_free, evidence)
    data = motion_of(guesses[0], trials, rough=True)

    delay = [replace(each, systematic_error=_TIMING * _coarseness(twin)) for each in unknowns.delay(trials)]
    unseen = {} if delay else {name: value_at(twin, name) for name in lag_free.timing()}

    def fit_from(guess: Any, more: list[Unknown]) -> Fit:
        guess = with_values(constraints.restore(guess), unseen)
        own = [each for each in subject.unknowns(guess, evidence) if durations or "damping" not in each.name]
        if path and not evidence.described:
            own = [replace(each, systematic_error=_ASSUMED_MASS) if "damping" in each.name else each for each in own]
        laws = unknowns.material(path, trials) if path else []
        if path and value_at(guess, path).final_stiffness != 1:
            laws += unknowns.stiffness_change(path, trials, least=1e-3).parameters
        return Fit(guess, constraints.free(own + laws + delay + subject.zero(guess, evidence) + more), data)

    starts, margin = [fit_from(guess, []) for guess in guesses], _LOADED_MARGIN if evidence.loaded else _MARGIN
    fit = best_of(starts, margin if path else 1.0)
    models = [model for model in lagging if model.unexplained < _LAG_ERROR_RATIO * lag_free.unexplained]
    if not (lags and models and constraints.free(unknowns.tube(trials))):
        return fit
    # Each model gives several guesses. For the models with a lag, try only the guess at the index that won above.
    winner = next(index for index, each in enumerate(starts) if each is fit)
    others = [
        fit_from(subject.guesses(twin, model, evidence)[: winner + 1][-1], unknowns.tube(trials)) for model in models
    ]
    return best_of([fit, *others])


def final_fit(
    subject: Subject, fit: Fit, evidence: Evidence, constraints: Constraints, extend: bool
) -> tuple[Fit, dict[str, Estimate]]:
    """Add the terms that the data call for, and hold what they leave open. Return the fit and its estimates."""
    trials, extensions = evidence.trials, subject.extensions(fit.twin, evidence)
    if extend:
        extensions += [Extension("a tube's lag", unknowns.tube(trials))]
        extensions += unknowns.material_extensions(subject.material, trials) if subject.material else []
    fit = extended(fit.solve(), constraints.allowed(extensions))
    check_explained(fit, "motion", "the pose's columns and units, the mounting, and that both files share one clock")
    fit, held = restricted(fit.solve(_POLISHING, 0.0), constraints.start)
    taken = {each.name for each in (*fit.unknowns, *held)}
    assumed = [each for each in subject.assumptions(fit.twin, evidence) if each.name not in taken]
    # The lower terms of the pressure law depend on where its series is cut.
    higher = [unknowns.quartic(subject.material, trials)] if subject.material else []
    omitted = constraints.free([each for each in higher if each.name not in taken])
    return fit, estimates_of(
        fit,
        held + [each for each in assumed if not constraints.frozen(each.name)],
        _BIAS * _coarseness(fit.twin),
        omitted,
        evidence.described,
    )


def _coarseness(twin: Any) -> float:
    """The factor by which this robot's replay takes longer steps than `_STEP`, and so has more bias."""
    return float(max(twin.replay_mechanics().shortest_step / _STEP, 1.0))


def check_explained(fit: Fit, what: str, causes: str) -> None:
    """Refuse a fit that explains little of what was measured."""
    if (left := fit.error / fit.motion) > _UNEXPLAINED:
        raise SolverError(
            f"the calibration failed: the best twin explains only {max(100 * (1 - left**2), 0):.0f} % of the {what}'s "
            f"variance in {fit.data.trials[0].source}. Check {causes}"
        )
