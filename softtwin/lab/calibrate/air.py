"""Fitting a twin's valves and chambers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softtwin.data.trials import Trial
from softtwin.lab.calibrate import unknowns
from softtwin.lab.calibrate.constraints import Constraints
from softtwin.lab.calibrate.fitting import Fit, best_of, comparison
from softtwin.lab.calibrate.parameter_paths import value_at, with_values
from softtwin.lab.calibrate.subject import Subject
from softtwin.physics import Regulator
from softtwin.sim.catalog import default_twin
from softtwin.sim.replay import AirReplay
from softtwin.units import ATMOSPHERE

_VOLUME = "pneumatics.chamber.volume"
_STEP = 2e-3
"""The finite-difference step. It is coarse because a limit cycle about the dead band makes the loss rough."""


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


def fit_air(subject: Subject, twin: Any, trials: Sequence[Trial], described: bool, constraints: Constraints) -> Fit:
    """Fit the valve and the chamber. Unless the twin is `described`, the valve is modelled as a pressure regulator."""
    compared = comparison(
        trials, lambda trial, rows: AirReplay(twin.replay_mechanics(), trial, twin, rows), "pressures"
    )
    air = twin.pneumatics
    if described and not isinstance(air.valve, Regulator):
        twin = with_values(twin, {"pneumatics.loop.kp": air.gains()[0]})  # Hold the gain fixed as the plant changes.
    starts = [with_values(twin, {"pneumatics.chamber.leak": max(air.chamber.leak, 1e-4 * air.valve.conductance)})]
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
    return best_of([Fit(each, constraints.free(unknowns.air(each, trials)), *compared, _STEP) for each in starts])


def refit_air(subject: Subject, twin: Any, trials: Sequence[Trial], first: Fit) -> Fit:
    """Refine the `first` fit, using the fitted mechanics for the chambers' volumes between the samples.

    A chamber's volume shows only beside the volume that the mechanics sweep, which is itself an estimate. So the
    amount by which this refinement moves it counts as its systematic error.
    """
    compared = comparison(
        trials, lambda trial, rows: AirReplay(twin.replay_mechanics(), trial, twin, rows, True), "pressures"
    )
    fit = Fit(twin, first.priors, *compared, _STEP).solve()
    moved = abs(math.log(value_at(fit.twin, _VOLUME) / value_at(twin, _VOLUME)))
    fit.unknowns = [replace(each, systematic_error=moved) if each.name == _VOLUME else each for each in fit.unknowns]
    return fit
