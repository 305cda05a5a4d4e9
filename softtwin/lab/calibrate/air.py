"""Fitting a twin's valves and chambers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softtwin.data.trials import Trial
from softtwin.lab.calibrate import unknowns
from softtwin.lab.calibrate.constraints import Constraints
from softtwin.lab.calibrate.fitting import Fit, best_of, comparison
from softtwin.lab.calibrate.parameter_paths import with_values
from softtwin.lab.calibrate.subject import Subject
from softtwin.physics import Regulator
from softtwin.sim.catalog import default_twin
from softtwin.sim.replay import AirReplay
from softtwin.units import ATMOSPHERE

_STEP = 2e-3
"""Of the finite differences. A loop that hunts about its dead band is rough on a finer scale."""


def with_scaled_air(subject: Subject, twin: Any, trials: Sequence[Trial]) -> Any:
    """The default air, scaled to the pressures in the data and the volume that the robot sweeps."""
    usual: Any = default_twin(twin.robot)
    air = usual.pneumatics
    seen = np.vstack([each for trial in trials for each in (trial.pressures, trial.setpoints) if each is not None])
    span = float(abs(seen).max())
    if span < 100:
        return twin
    # The pressure law holds only where it was fitted. A little below zero is a sensor's offset, not a vacuum.
    highest = float(f"{max(seen.max(), 0.02 * span):.3g}")
    lowest = float(f"{max(seen.min(), -0.95 * ATMOSPHERE):.3g}") if seen.min() < -0.1 * span else 0.0
    ratio = span / air.max_pressure
    size = subject.displacement(twin) / subject.displacement(usual)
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
    """Fit the valve. Nothing is known of another lab's controller, so there it is taken for a regulator."""
    compared = comparison(
        trials, lambda trial, rows: AirReplay(twin.replay_mechanics(), trial, twin, rows), "pressures"
    )
    air = twin.pneumatics
    if described and not isinstance(air.valve, Regulator):
        twin = with_values(twin, {"pneumatics.loop.kp": air.gains()[0]})  # The board's gains do not follow the plant.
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
    """Improve the `first` fit, now that the twin shows how the chambers swelled between the samples."""
    compared = comparison(
        trials, lambda trial, rows: AirReplay(twin.replay_mechanics(), trial, twin, rows, True), "pressures"
    )
    return Fit(twin, first.priors, *compared, _STEP).solve()
