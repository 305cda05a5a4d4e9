"""Fitting a twin's valves and chambers."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softtwin.data.trials import Trial
from softtwin.lab.calibrate import solenoids, unknowns
from softtwin.lab.calibrate.constraints import Constraints
from softtwin.lab.calibrate.estimation.comparison import pressures_of
from softtwin.lab.calibrate.estimation.fitting import Fit, Unknown, best_of
from softtwin.lab.calibrate.estimation.intervals import Estimate, estimates_of
from softtwin.lab.calibrate.parameter_paths import value_at, with_values
from softtwin.lab.calibrate.subject import Subject
from softtwin.physics import ProportionalValve, Regulator
from softtwin.sim.catalog import default_twin, twin_from_text
from softtwin.units import ATMOSPHERE

_VOLUME = "pneumatics.chamber.volume"
_SCALED = (
    _VOLUME,
    *(f"pneumatics.{each}" for each in ("valve.conductance", "chamber.leak", "pump.free_flow", "pump.tank")),
)
_GAIN = re.compile(r"(moment|torque)_per_pressure")
_SWEPT_BIAS = 0.025
"""The relative error of the volume and the flows that is left when the mechanics are exact."""
_VAGUE = 0.1
"""The relative error of the swept volume above which it spoils every estimate of the air."""
_BIAS = 0.01
"""The relative bias of a fitted parameter due to the replay, which decouples the air from the mechanics."""
_STEP = 2e-3
"""The finite-difference step. It is coarse because a limit cycle about the dead band makes the loss rough."""
_PUMP_MARGIN = 1.15
"""The factor by which a pump that nobody has described must lower the error, to be kept."""


def with_scaled_air(subject: Subject, twin: Any, trials: Sequence[Trial]) -> Any:
    """Give the twin the default pneumatics, scaled to the pressures in the data and to the robot's displacement."""
    default: Any = default_twin(twin.robot)
    air = default.pneumatics
    pressures = np.vstack([each for trial in trials for each in (trial.pressures, trial.setpoints) if each is not None])
    span = float(abs(pressures).max())
    if span < 100:
        return twin
    # The pressure law is valid only over the fitted range. Slightly negative values are sensor offset, not a vacuum.
    highest = float(f"{max(pressures.max(), 0.02 * span):.3g}")
    lowest = float(f"{max(pressures.min(), -0.95 * ATMOSPHERE):.3g}") if pressures.min() < -0.1 * span else 0.0
    ratio = span / air.max_pressure
    size = subject.displacement(twin) / subject.displacement(default)
    values = {
        "max_pressure": highest,
        "min_pressure": lowest,
        "supply_pressure": max(air.supply_pressure, 1.5 * highest),
        "chamber.volume": air.chamber.volume * size,
        "chamber.leak": air.chamber.leak * size,
        "valve.conductance": air.valve.conductance * size,
        "loop.slew_rate": air.loop.slew_rate * max(ratio, 1.0),
        "sensor.noise": air.sensor.noise * min(ratio, 1.0),
        "sensor.resolution": air.sensor.resolution * min(ratio, 1.0),
    }
    return with_values(twin, {f"pneumatics.{name}": value for name, value in values.items()})


def fit_air(twin: Any, trials: Sequence[Trial], described: bool, constraints: Constraints) -> Fit:
    """Fit the valve and the chamber.

    Unless the twin is `described`, or the trials show solenoid valves, the valve is modelled as a pressure regulator.
    """
    data = pressures_of(twin, trials)
    air = twin.pneumatics
    if described and isinstance(air.valve, ProportionalValve):
        # The loop's gain is fixed as the plant changes. It is the one that the rig ran with, if its recording says so.
        stored = (twin_from_text(trial.parameters, trial.source) for trial in trials)
        ran = next(filter(None, stored), twin).pneumatics
        loop = ran if air.loop.kp is None and isinstance(ran.valve, ProportionalValve) else air
        kp, ki = loop.gains()
        twin = with_values(twin, {"pneumatics.loop.kp": kp, "pneumatics.loop.integral_time": kp / ki})
    starts = [with_values(twin, {"pneumatics.chamber.leak": max(air.chamber.leak, 1e-4 * air.valve.conductance)})]
    if switched := solenoids.starts(starts[0], trials, described):
        fits = [Fit(each, constraints.free(unknowns.air(each, trials)), data, _STEP) for each in switched]
        return solenoids.with_pulses_matched(best_of(fits, _PUMP_MARGIN))
    if not described:
        valves = [
            Regulator(
                conductance=air.chamber.volume * speed,
                band=share * air.max_pressure,
                bandwidth=bandwidth,
                dead_band=0.02,
            )
            for speed in (1e-6, 1e-5, 1e-4)
            for share, bandwidth in ((0.15, 20.0), (0.5, 1.0))
        ]
        starts = [with_values(starts[0], {"pneumatics.valve": valve}) for valve in valves]
    return best_of([Fit(each, constraints.free(unknowns.air(each, trials)), data, _STEP) for each in starts])


def refit_air(twin: Any, trials: Sequence[Trial], first: Fit) -> Fit:
    """Refine the `first` fit, using the fitted mechanics for the chambers' volumes between the samples."""
    return Fit(twin, first.priors, pressures_of(twin, trials, own_air=True), _STEP).solve()


def air_estimates(
    fit: Fit, held: Sequence[Unknown], first: Any, mechanics: dict[str, Estimate], described: bool
) -> dict[str, Estimate]:
    """The estimates of the air, given the twin of the `first` fit and the estimates of the `mechanics`.

    A chamber's volume and its flows show only beside the volume that the mechanics sweep. So they are as uncertain as
    the mechanics' gains, and the amount by which the refit has moved the volume counts as a further error.
    Unless the twin is `described`, the kind of valve and the supply are assumed, so nothing is called determined.
    Nor is anything if that error is large.
    """
    gains = [each for name, each in mechanics.items() if _GAIN.search(name) and each.low * each.high > 0]
    widths = [abs(math.log(each.high / each.low)) / 4 for each in gains]
    moved = abs(math.log(value_at(fit.twin, _VOLUME) / value_at(first, _VOLUME)))
    error = math.hypot(moved, _SWEPT_BIAS, float(np.median(widths)) if widths else 0.0)
    unknowns = [replace(each, systematic_error=error) if each.name in _SCALED else each for each in fit.priors]
    estimates = estimates_of(Fit(fit.twin, unknowns, fit.data, _STEP), held, _BIAS)
    known = described and error < _VAGUE
    estimates = {name: replace(each, determined=each.determined and known) for name, each in estimates.items()}
    causes = tuple(dict.fromkeys(name for each in gains for name in each.depends_on))
    return {
        name: replace(each, depends_on=causes) if causes and name in _SCALED and not each.determined else each
        for name, each in estimates.items()
    }
