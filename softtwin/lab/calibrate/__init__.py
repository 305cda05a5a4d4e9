"""Fitting a twin to recordings, plain tables or static poses."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tomlkit

from softtwin.data.trials import Trial, as_trials, constant, main_axes
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.lab.calibrate import unknowns
from softtwin.lab.calibrate.air import fit_air, refit_air, with_scaled_air
from softtwin.lab.calibrate.constraints import Bounds, Constraints
from softtwin.lab.calibrate.fitting import Estimate, Fit, best_of, comparison
from softtwin.lab.calibrate.guesses import linear_models
from softtwin.lab.calibrate.parameter_paths import with_values
from softtwin.lab.calibrate.result import Calibrated, finished
from softtwin.lab.calibrate.subject import Subject, subject_of
from softtwin.physics import Material
from softtwin.sim import Twin, load_twin
from softtwin.sim.calibration import Calibration
from softtwin.sim.replay import Replay

_WORTHWHILE = 0.93
"""Corrections are kept if they bring the error below this share."""
_PROMISING = 1.05
"""A linear model with a lag gives a start if it leaves at most this much of what the one without leaves."""
_MECHANICS_ALLOWANCE, _AIR_ALLOWANCE = 0.003, 0.01
"""About how far a replay, with its long steps and its air apart from its mechanics, shifts a parameter."""
_log = logging.getLogger("softtwin")


def calibrate(
    robot: str,
    data: FilePath | Sequence[FilePath | Trial],
    start: FilePath | Twin | None = None,
    freeze: Sequence[str] = (),
    bounds: Bounds | None = None,
    until: float | None = None,
    residual: bool = True,
) -> Calibrated:
    """Fit the twin of `robot`. It needs no starting guess, and gives the same result every time.

    Args:
        start: a twin that describes the robot's size, mass, mounting and air supply, which are then not fitted.
            The default is the twin that a recording names.
        freeze: parameters or groups that keep the start's values, such as "material" or "arm.damping".
        bounds: the least and the greatest value of parameters, in SI or as text with a unit.
        until: use only the samples before this time, in s.
        residual: whether a residual term and a tube's lag may be added where the physics leaves a pattern.
    """
    subject = subject_of(robot)
    trials = _before(until, as_trials(data, robot))
    twin, described = _start(subject, start, trials)
    moved = [trial for trial in trials if trial.moves]
    driven = [trial for trial in trials if trial.setpoints is not None and not constant(trial.setpoints).all()]
    if not moved and not driven:
        raise InvalidValueError(f"{trials[0].source}: the pose is empty, and the setpoints are constant or absent")
    if moved and not described:
        _log.info("With no --start, stiffness, damping and gains are those of a robot of the assumed size and mass")
    constraints = Constraints(twin, freeze, bounds or {})

    estimates: dict[str, Estimate] = {}
    error = pressure_error = None
    if moved:
        _check_motion(subject, moved)
        _log.info("Fitting the mechanics to %s samples", f"{sum(map(len, moved)):,}")
        fit = _fit_mechanics(subject, twin, moved, described, constraints, residual and not driven)
        twin = fit.twin
    if not described:
        twin = constraints.restore(with_scaled_air(subject, twin, trials))
    if driven:
        _log.info("Fitting the valves")
        air = fit_air(subject, twin, driven, described, constraints)
        twin = air.twin
    if moved and driven:
        _log.info("Fitting both again, with the course of the pressure between the samples")
        air = refit_air(subject, twin, driven, air)
        replay = partial(Replay, twin.replay_mechanics(), air=air.twin)
        fit = Fit(air.twin, fit.priors, *comparison(moved, replay)).solve()
        fit = _corrected(subject, fit, [], moved, constraints) if residual else fit
        twin = fit.twin
    if moved:
        estimates, error = fit.estimates(_MECHANICS_ALLOWANCE), fit.rms(moved[0].layout.outputs_in("rad"))
    if driven:
        estimates, pressure_error = estimates | air.estimates(_AIR_ALLOWANCE), air.rms()
    constraints.check_used()
    twin = finished(twin, constraints.start, estimates, trials, error)
    return Calibrated(twin, estimates, error and math.degrees(error), pressure_error and pressure_error / 1e3)


def _before(until: float | None, trials: list[Trial]) -> list[Trial]:
    if until is None:
        return trials
    ends = [len(each) if each.time is None else int(np.searchsorted(each.time, until)) for each in trials]
    if max(ends) < 2:
        raise InvalidValueError(f"there are no samples to fit before {until:g} s")
    return [trial.rows(slice(end)) for trial, end in zip(trials, ends, strict=True) if end > 1]


def _start(subject: Subject, start: FilePath | Twin | None, trials: Sequence[Trial]) -> tuple[Any, bool]:
    """The twin that supplies whatever is not fitted, and whether it describes this robot."""
    twin = subject.blank(trials)
    named = next((trial for trial in trials if trial.parameters), None)
    if start is not None:
        twin = start if isinstance(start, Twin) else load_twin(start)
    elif named:
        twin = type(twin).from_table(tomlkit.parse(named.parameters).unwrap(), named.source)
    if twin.robot != subject.name:
        raise InvalidValueError(f"the start describes the {twin.robot!r} robot, not {subject.name!r}")
    return twin.replace(calibration=Calibration()), start is not None or named is not None


def _check_motion(subject: Subject, trials: Sequence[Trial]) -> None:
    """Refuse data that cannot say how the robot answers its inputs."""
    source, layout, axes = trials[0].source, trials[0].layout, main_axes(trials)
    names = ", ".join(layout.output_columns[axis][0] for axis in axes)
    poses = np.vstack([trial.outputs[:, axes] for trial in trials])
    if (np.isfinite(poses).sum(axis=0) < 3).any():
        raise InvalidValueError(f"{source}: at least 3 samples of the pose ({names}) are needed")
    still = constant(np.vstack([trial.pressures for trial in trials]))
    listed = ", ".join(name for name, flag in zip(layout.pressures, still, strict=False) if flag)
    loaded = np.ptp(np.concatenate([trial.payload for trial in trials])) > 0
    if still.all() and not loaded and all(trial.release is None for trial in trials):
        raise InvalidValueError(
            f"{source}: the input ({listed}) is constant, so the data say nothing of how the robot "
            "answers it. Record with `softtwin excite`, or start a ring-down at its release"
        )
    if not (np.nanmax(poses, axis=0) - np.nanmin(poses, axis=0)).any():
        raise InvalidValueError(f"{source}: the pose ({names}) is constant")
    if np.nanquantile(abs(poses), 0.9) > subject.absurd_angle:
        raise InvalidValueError(f"{source}: the pose ({names}) reaches {np.nanmax(abs(poses)):.3g} rad: check its unit")
    if listed and not still.all():
        _log.warning("The input %s is constant, so its effect cannot be determined", listed)


def _fit_mechanics(
    subject: Subject, twin: Any, trials: Sequence[Trial], described: bool, constraints: Constraints, residual: bool
) -> Fit:
    compared = comparison(trials, partial(Replay, twin.replay_mechanics()))
    durations = [float(np.ptp(trial.time)) for trial in trials if trial.time is not None]
    if durations:
        creep_time, width = min(1.0, max(durations) / 4), 0.2 * unknowns.swing(trials)
        usual = Material(creep=0.15, creep_time=creep_time, hysteresis=0.1, hysteresis_width=width)
        twin = with_values(twin, {f"{subject.body}.material": usual})

    def started(guess: Any) -> Fit:
        guess = constraints.restore(guess)
        own = [each for each in subject.unknowns(guess, trials, described) if durations or "damping" not in each.name]
        shared = unknowns.material(subject.body, trials) + unknowns.delay(trials)
        return Fit(guess, constraints.free(own + shared), *compared)

    plain, *lagging = linear_models(trials)
    starts = [started(guess) for guess in subject.guesses(twin, plain, trials, described)]
    fit = best_of(starts)
    if not residual:
        return fit
    # Of the guesses from each promising model, only the kind that has won is tried again.
    kind = next(index for index, each in enumerate(starts) if each is fit)
    models = [model for model in lagging if model.unexplained < _PROMISING * plain.unexplained]
    others = [started(subject.guesses(twin, model, trials, described)[: kind + 1][-1]) for model in models]
    return _corrected(subject, fit, others, trials, constraints)


def _corrected(
    subject: Subject, fit: Fit, others: Sequence[Fit], trials: Sequence[Trial], constraints: Constraints
) -> Fit:
    """The fit with the tube's lag and the residual term, if they are worth their parameters."""
    extra = constraints.free(unknowns.tube(trials) + subject.corrections(fit.twin, trials))
    samples = np.isfinite(fit.measured).sum()
    if not extra or samples < 3 * (len(fit.unknowns) + len(extra)):
        return fit
    _log.info("Trying a residual term")
    better = best_of([Fit(each.twin, [*each.unknowns, *extra], each.predict, each.measured) for each in (fit, *others)])
    return better if better.error < _WORTHWHILE * (1 - len(extra) / samples) * fit.error else fit
