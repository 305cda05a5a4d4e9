"""Fitting a twin to recordings, plain tables or static poses."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from softtwin.data.screening import screened
from softtwin.data.trials import Trial, as_trials
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.lab.calibrate.air import air_estimates, fit_air, refit_air, with_scaled_air
from softtwin.lab.calibrate.constraints import Bounds, Constraints
from softtwin.lab.calibrate.estimation.comparison import motion_of
from softtwin.lab.calibrate.estimation.fitting import Fit
from softtwin.lab.calibrate.estimation.intervals import Estimate
from softtwin.lab.calibrate.estimation.selection import restricted
from softtwin.lab.calibrate.mechanics import check_explained, check_motion, final_fit, first_fit
from softtwin.lab.calibrate.parameter_paths import as_parameter, with_values
from softtwin.lab.calibrate.result import Calibrated, finalize
from softtwin.lab.calibrate.solenoids import with_usable_pulses
from softtwin.lab.calibrate.subject import Evidence, Subject, subject_of
from softtwin.sim import Twin, load_twin
from softtwin.sim.calibration import Calibration
from softtwin.sim.catalog import twin_from_text

_log = logging.getLogger("softtwin")


def calibrate(
    robot: str,
    data: FilePath | Sequence[FilePath | Trial],
    start: FilePath | Twin | None = None,
    freeze: Sequence[str] = (),
    bounds: Bounds | None = None,
    until: float | None = None,
    residual: bool = True,
    since: float | None = None,
    gauge: bool = False,
) -> Calibrated:
    """Fit a twin of the registered `robot` to data. The fit needs no initial guess, and is deterministic.

    Args:
        data: the paths of one or more recordings or plain tables.
        start: a twin that describes the robot's size, mass, mounting and air supply, which are then not fitted.
            The default is the twin stored in the first recording that has one.
        freeze: parameters or groups that keep the start's values, such as "material" or "damping".
        bounds: lower and upper bounds by parameter, in SI or as text with a unit.
        until: use only the samples before this time, in s.
        residual: whether further material laws, a tube's lag and a learned residual may be added where they help.
        since: use only the samples from this time on, in s.
        gauge: take the pressures for gauge pressures, even if they look like absolute ones.
    """
    subject = subject_of(robot)
    trials = _between(since, until, screened(as_trials(data, robot), gauge))
    twin, described = _start(subject, start, trials)
    moved = [trial for trial in trials if trial.moves]
    driven = [trial for trial in trials if trial.is_driven]
    if not moved and not driven:
        raise InvalidValueError(f"{trials[0].source}: the pose is empty, and the setpoints are constant or absent")
    constraints = Constraints(twin, freeze, bounds or {})
    evidence = Evidence(moved, described, constraints.frozen("pose_sensor.offset"))

    estimates: dict[str, Estimate] = {}
    if moved:
        check_motion(subject, evidence)
        _log.info("Fitting the mechanics to %s samples", f"{sum(map(len, moved)):,}")
        twin = with_values(twin, {"learned": None, "calibration": Calibration()})
        motion = first_fit(subject, twin, evidence, constraints, lags=residual and not driven)
        twin = motion.twin
    if not described:
        twin = constraints.restore(with_scaled_air(subject, twin, trials))
    if driven:
        _log.info("Fitting the valves")
        air = fit_air(twin, driven, described, constraints)
        twin = first = air.twin
        air, held_air = restricted(refit_air(twin, driven, air) if moved else air, constraints.start)
        check_explained(air, "pressure", "that each setpoint belongs to its pressure, and their units")
        twin = with_usable_pulses(air.twin, driven)
    if moved:
        _log.info("Refining the fit")
        motion = Fit(twin, motion.priors, motion_of(twin, moved, twin if driven else None))
        motion, estimates = final_fit(subject, motion, evidence, constraints, residual)
        twin = with_values(motion.twin, {"calibration.predicts_payload": subject.predicts_payload(evidence)})
    if driven:
        estimates |= air_estimates(air, held_air, first, estimates, described)
    constraints.check_used()
    return finalize(
        subject,
        twin,
        constraints.start,
        estimates,
        trials,
        motion if moved else None,
        air if driven else None,
        residual,
    )


def _between(since: float | None, until: float | None, trials: list[Trial]) -> list[Trial]:
    if since is None and until is None:
        return trials
    window = [-math.inf if since is None else since, math.inf if until is None else until]
    parts = [each if each.time is None else each.rows(slice(*np.searchsorted(each.time, window))) for each in trials]
    if max(map(len, parts)) < 2:
        limits = [f"{word} {time:g} s" for word, time in (("from", since), ("before", until)) if time is not None]
        times = np.concatenate([[], *(each.time for each in trials if each.time is not None)])
        span = f": the data run from {times.min():g} to {times.max():g} s" if len(times) else ""
        raise InvalidValueError(f"there are no samples to fit {' and '.join(limits)}{span}")
    return [part for part in parts if len(part) > 1]


def _start(subject: Subject, start: FilePath | Twin | None, trials: Sequence[Trial]) -> tuple[Any, bool]:
    """Return the twin that supplies the values that are not fitted, and whether it describes this very robot."""
    twin = subject.blank(trials)
    stored = next((trial for trial in trials if trial.parameters), None)
    if start is not None:
        twin = start if isinstance(start, Twin) else load_twin(start)
    elif stored:
        twin = twin_from_text(stored.parameters, stored.source) or twin
    if twin.robot != subject.robot.name:
        raise InvalidValueError(f"the start describes the {twin.robot!r} robot, not {subject.robot.name!r}")
    described = start is not None or stored is not None
    if twin.calibration and not twin.calibration.predicts_payload:
        _log.info("The start's size and mass were assumed. If you have corrected them, delete its [calibration] table")
        described = False
    axes = len(trials[0].layout.outputs["pose"].columns)
    sensor = {name: as_parameter(twin.pose_sensor.per_axis(name, axes)) for name in ("offset", "gain")}
    return twin.replace(pose_sensor=sensor, calibration=twin.calibration or Calibration()), described
