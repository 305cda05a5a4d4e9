"""Fitting a twin to recordings, plain tables or static poses."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tomlkit

from softtwin.data.screening import screened
from softtwin.data.trials import Trial, as_trials, constant, main_axes, payload_varies
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.lab.calibrate import unknowns
from softtwin.lab.calibrate.air import fit_air, refit_air, with_scaled_air
from softtwin.lab.calibrate.constraints import Bounds, Constraints
from softtwin.lab.calibrate.fitting import Estimate, Fit, best_of, comparison
from softtwin.lab.calibrate.guesses import linear_models
from softtwin.lab.calibrate.parameter_paths import with_values
from softtwin.lab.calibrate.result import Calibrated, finalize
from softtwin.lab.calibrate.subject import Subject, subject_of
from softtwin.lab.rivals import with_rivals
from softtwin.physics import Material
from softtwin.sim import Twin, load_twin
from softtwin.sim.calibration import Calibration
from softtwin.sim.replay import Replay

_REQUIRED_ERROR_RATIO = 0.93
"""The tube's lag and the residual term are kept only if they reduce the error to below this fraction."""
_LAG_ERROR_RATIO = 1.05
"""A linear model with a lag is tried as a start if its error is at most this multiple of the lag-free model's."""
_MECHANICS_BIAS, _AIR_BIAS = 0.003, 0.01
"""The relative bias of a fitted parameter due to the replay, which takes long steps and decouples air and mechanics."""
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
    """Fit a twin of the registered `robot` to data. The fit needs no initial guess, and is deterministic.

    Args:
        start: a twin that describes the robot's size, mass, mounting and air supply, which are then not fitted.
            The default is the twin stored in the first recording that has one.
        freeze: parameters or groups that keep the start's values, such as "material" or "damping".
        bounds: lower and upper bounds by parameter, in SI or as text with a unit.
        until: use only the samples before this time, in s.
        residual: whether a residual term and a tube's lag may be added to reduce systematic error.
    """
    subject = subject_of(robot)
    trials = _before(until, screened(as_trials(data, robot)))
    twin, described = _start(subject, start, trials)
    moved = [trial for trial in trials if trial.moves]
    driven = [trial for trial in trials if trial.setpoints is not None and not constant(trial.setpoints).all()]
    if not moved and not driven:
        raise InvalidValueError(f"{trials[0].source}: the pose is empty, and the setpoints are constant or absent")
    if moved and not described:
        _log.info("With no --start, the fitted values depend on the size and mass that the default twin assumes")
    constraints = Constraints(twin, freeze, bounds or {})

    estimates: dict[str, Estimate] = {}
    error = pressure_error = tip_error = None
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
        _log.info("Refitting the mechanics and the valves, with the pressure simulated between the samples")
        air = refit_air(subject, twin, driven, air)
        replay = partial(Replay, twin.replay_mechanics(), air=air.twin)
        fit = Fit(air.twin, fit.priors, *comparison(moved, replay)).solve()
        fit = _corrected(subject, fit, [], moved, constraints) if residual else fit
        twin = fit.twin
    if moved:
        estimates, error = fit.estimates(_MECHANICS_BIAS), fit.rms(moved[0].layout.outputs_in("rad"))
        if error is None and (each_axis := fit.rms()) is not None:
            tip_error = 1e3 * each_axis * math.sqrt(len(main_axes(moved)))
    if driven:
        estimates, pressure_error = estimates | air.estimates(_AIR_BIAS), air.rms()
    constraints.check_used()
    twin = with_rivals(finalize(twin, constraints.start, estimates, trials, error), trials)
    return Calibrated(
        twin, estimates, error and math.degrees(error), pressure_error and pressure_error / 1e3, tip_error
    )


def _before(until: float | None, trials: list[Trial]) -> list[Trial]:
    if until is None:
        return trials
    ends = [len(each) if each.time is None else int(np.searchsorted(each.time, until)) for each in trials]
    if max(ends) < 2:
        raise InvalidValueError(f"there are no samples to fit before {until:g} s")
    return [trial.rows(slice(end)) for trial, end in zip(trials, ends, strict=True) if end > 1]


def _start(subject: Subject, start: FilePath | Twin | None, trials: Sequence[Trial]) -> tuple[Any, bool]:
    """Return the twin that supplies the values that are not fitted, and whether it describes this very robot."""
    twin = subject.blank(trials)
    stored = next((trial for trial in trials if trial.parameters), None)
    if start is not None:
        twin = start if isinstance(start, Twin) else load_twin(start)
    elif stored:
        twin = type(twin).from_table(tomlkit.parse(stored.parameters).unwrap(), stored.source)
    if twin.robot != subject.robot.name:
        raise InvalidValueError(f"the start describes the {twin.robot!r} robot, not {subject.robot.name!r}")
    return twin.replace(calibration=Calibration()), start is not None or stored is not None


def _check_motion(subject: Subject, trials: Sequence[Trial]) -> None:
    """Refuse data from which the robot's response to its inputs cannot be identified."""
    source, layout, axes = trials[0].source, trials[0].layout, main_axes(trials)
    names = ", ".join(layout.output_columns[axis][0] for axis in axes)
    poses = np.vstack([trial.outputs[:, axes] for trial in trials])
    if (np.isfinite(poses).sum(axis=0) < 3).any():
        raise InvalidValueError(f"{source}: at least 3 samples of the pose ({names}) are needed")
    is_constant = constant(np.vstack([trial.pressures for trial in trials]))
    listed = ", ".join(name for name, flag in zip(layout.pressures, is_constant, strict=False) if flag)
    if is_constant.all() and not payload_varies(trials) and all(trial.release is None for trial in trials):
        raise InvalidValueError(
            f"{source}: the input ({listed}) is constant, so the robot's response to it cannot be identified. "
            "Record with `softtwin excite`, or start a ring-down at its release"
        )
    if not (np.nanmax(poses, axis=0) - np.nanmin(poses, axis=0)).any():
        raise InvalidValueError(f"{source}: the pose ({names}) is constant")
    if np.nanquantile(abs(poses), 0.9) > subject.absurd_angle:
        peak = f"{np.nanmax(abs(poses)):.3g} {layout.output_columns[axes[0]][1]}"
        raise InvalidValueError(f"{source}: the pose ({names}) reaches {peak}: check its unit")
    if listed and not is_constant.all():
        _log.warning("The input %s is constant, so its effect cannot be determined", listed)


def _fit_mechanics(
    subject: Subject, twin: Any, trials: Sequence[Trial], described: bool, constraints: Constraints, residual: bool
) -> Fit:
    compared = comparison(trials, partial(Replay, twin.replay_mechanics()))
    durations = [float(np.ptp(trial.time)) for trial in trials if trial.time is not None]
    if durations and subject.material:
        creep_time, width = min(1.0, max(durations) / 4), 0.2 * unknowns.motion_std(trials)
        usual = Material(creep=0.15, creep_time=creep_time, hysteresis=0.1, hysteresis_width=width)
        twin = with_values(twin, {subject.material: usual})

    def fit_from(guess: Any) -> Fit:
        guess = constraints.restore(guess)
        own = [each for each in subject.unknowns(guess, trials, described) if durations or "damping" not in each.name]
        shared = (unknowns.material(subject.material, trials) if subject.material else []) + unknowns.delay(trials)
        return Fit(guess, constraints.free(own + shared), *compared)

    lag_free, *lagging = linear_models(trials)
    starts = [fit_from(guess) for guess in subject.guesses(twin, lag_free, trials, described)]
    fit = best_of(starts)
    if not residual:
        return fit
    # Each model gives several guesses. For the models with a lag, try only the guess at the index that won above.
    winner = next(index for index, each in enumerate(starts) if each is fit)
    models = [model for model in lagging if model.unexplained < _LAG_ERROR_RATIO * lag_free.unexplained]
    others = [fit_from(subject.guesses(twin, model, trials, described)[: winner + 1][-1]) for model in models]
    return _corrected(subject, fit, others, trials, constraints)


def _corrected(
    subject: Subject, fit: Fit, others: Sequence[Fit], trials: Sequence[Trial], constraints: Constraints
) -> Fit:
    """Refit with the tube's lag and the residual term, and keep them if the error falls enough to justify them."""
    extra = constraints.free(unknowns.tube(trials) + subject.corrections(fit.twin, trials))
    samples = np.isfinite(fit.measured).sum()
    if not extra or samples < 3 * (len(fit.unknowns) + len(extra)):
        return fit
    _log.info("Trying a residual term")
    better = best_of([Fit(each.twin, [*each.unknowns, *extra], each.predict, each.measured) for each in (fit, *others)])
    return better if better.error < _REQUIRED_ERROR_RATIO * (1 - len(extra) / samples) * fit.error else fit
