"""The parameters that a calibration fits for every robot, and how much each is expected to vary."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softtwin.data.trials import Trial, any_timed, durations_of, main_axes
from softtwin.lab.calibrate import solenoids
from softtwin.lab.calibrate.estimation.fitting import Unknown
from softtwin.lab.calibrate.estimation.selection import DECISIVE, Extension
from softtwin.physics.air.pneumatics import Regulator, Solenoid
from softtwin.physics.material import REFERENCE_PRESSURE

DEGREE = math.pi / 180
LEAST_DAMPING_RATIO = 0.005
"""A twin with much less refuses to run as a rig."""
PENDULUM = 1.55
"""ω² L / g that hanging adds to a rod's first mode."""
REST_SPREAD = 0.05
"""The standard deviation, in rad, of a real robot's bend at rest from the one that it is assumed to have."""
_TIMING = 1e-4
"""The timing uncertainty of a replay that runs in ticks of 1 ms, in s."""


def material(path: str, trials: Sequence[Trial]) -> list[Unknown]:
    """The unknowns of the `Material` at `path`: its pressure law and, for timed data, creep and hysteresis."""
    share, width = pressure_share(trials), motion_std(trials)
    law = [
        Unknown(f"{path}.quadratic", 2 / share, size=0.05 / share, center=0.0),
        Unknown(f"{path}.cubic", 2 / share**2, size=0.05 / share**2, center=0.0),
    ]
    creep_and_hysteresis = [
        _share(f"{path}.creep"),
        Unknown(f"{path}.creep_time", 1.5, 0.01, 300.0, log=True),
        _share(f"{path}.hysteresis"),
        Unknown(f"{path}.hysteresis_width", 1.5, 1e-3 * width, 3 * width, log=True),
    ]
    return law + creep_and_hysteresis if any_timed(trials) else law


def material_extensions(path: str, trials: Sequence[Trial]) -> list[Extension]:
    """The further laws of the `Material` at `path`, which only some robots need."""
    width = motion_std(trials)
    change = stiffness_change(path, trials)
    if all(trial.release is not None for trial in trials):  # In a ring-down, it is hard to tell from damping.
        change = replace(change, worthwhile=DECISIVE)
    laws = [Extension("a steeper pressure law", [quartic(path, trials)]), change]
    if not (durations := durations_of(trials)):
        return laws
    creep, hysteresis = (_share(f"{path}.{name}") for name in ("slow_creep", "second_hysteresis"))
    longest = max(durations)
    return [
        *laws,
        _term("a slow creep", creep, f"{path}.slow_creep_time", min(longest / 2, 15.0), min(longest / 10, 0.5), 600.0),
        _term("a second hysteresis", hysteresis, f"{path}.second_hysteresis_width", width, 0.01 * width, 3 * width),
        Extension("friction", [Unknown(f"{path}.friction", 0.05 * width, 0.0, width, size=0.01 * width, center=0.0)]),
    ]


def quartic(path: str, trials: Sequence[Trial]) -> Unknown:
    """The highest term of the pressure law of the `Material` at `path`."""
    scale = pressure_share(trials) ** -3
    return Unknown(f"{path}.quartic", 2 * scale, size=0.05 * scale, center=0.0)


def stiffness_change(path: str, trials: Sequence[Trial], least: float = 0.15) -> Extension:
    """The law by which the stiffness of the `Material` at `path` changes with the bend.

    A plateau makes a twin give way under any load, so `least` keeps it from being fitted to a small pattern.
    """
    final, width = Unknown(f"{path}.final_stiffness", 2.0, least, 30.0, log=True), motion_std(trials)
    return _term(
        "a stiffness that changes with the bend", final, f"{path}.transition_strain", width, 0.05 * width, 20 * width
    )


def _term(name: str, size: Unknown, shape: str, start: float, low: float, high: float) -> Extension:
    return Extension(name, [size], [Unknown(shape, 1.0, low, high, log=True)], {shape: start})


def _share(path: str) -> Unknown:
    return Unknown(path, 0.7, 0.0, 10.0, size=0.05, center=0.0)


def delay(trials: Sequence[Trial]) -> list[Unknown]:
    """The pose sensor's delay as an unknown. It may be negative or large, since it also absorbs a clock offset."""
    unknown = Unknown("pose_sensor.delay", 0.05, -2.0, 2.0, size=0.01)
    return [unknown] if _shows_timing(trials) else []


def tube(trials: Sequence[Trial]) -> list[Unknown]:
    """The tube's lag, between the measured pressure and the chamber's, as an unknown."""
    lag = Unknown("pneumatics.chamber.tube_lag", 0.15, 0.0, 30.0, size=0.01, center=0.0)
    return [lag] if _shows_timing(trials) else []


def air(twin: Any, trials: Sequence[Trial]) -> list[Unknown]:
    """The unknowns of the valve and the chamber. The volume is identifiable only if the motion was measured."""
    switched = isinstance(twin.pneumatics.valve, Solenoid)  # Both its ports are then much alike.
    span = pressure_share(trials) * REFERENCE_PRESSURE
    unknowns = [
        Unknown("pneumatics.valve.conductance", 1.5, log=True),
        Unknown("pneumatics.valve.exhaust_ratio", 0.3 if switched else 1.0, log=True),
        *(solenoids.valve_unknowns(twin, trials) if switched else _spool(twin)),
        Unknown("pneumatics.chamber.leak", 2.0, log=True),
    ]
    if any(trial.moves for trial in trials):
        unknowns.append(Unknown("pneumatics.chamber.volume", 1.0, log=True))
    unknowns += solenoids.pump_unknowns(twin)
    if isinstance(twin.pneumatics.valve, Regulator):
        return [
            *unknowns,
            Unknown("pneumatics.valve.band", 1.5, log=True),
            Unknown("pneumatics.valve.bias", 0.1 * span, size=0.01 * span),
            Unknown("pneumatics.valve.venting_lag", 3.0, 0.0, 100.0, size=0.05),
        ]
    return unknowns  # A spool's offset is not identifiable, because the pressure loop's integrator cancels it.


def _spool(twin: Any) -> list[Unknown]:
    spool_rate = math.tau * twin.pneumatics.valve.bandwidth
    return [
        Unknown("pneumatics.valve.bandwidth", 1.5, 0.05, 500.0, log=True, systematic_error=_TIMING * spool_rate),
        Unknown("pneumatics.valve.dead_band", 0.1, 0.0, 0.9, size=0.05),
    ]


def pressure_share(trials: Sequence[Trial]) -> float:
    """The largest pressure in the trials, as a fraction of the pressure law's reference pressure."""
    return float(max(abs(trial.pressures).max() for trial in trials) / REFERENCE_PRESSURE) or 1.0


def motion_std(trials: Sequence[Trial]) -> float:
    """The standard deviation of the main axis that moves most, as an angle."""
    outputs = np.vstack([trial.outputs for trial in trials])[:, main_axes(trials)]
    size = float(np.nanstd(outputs, axis=0).max())
    if not any(trial.has("rad") for trial in trials):  # A tip moves by about half its distance for each radian.
        size = min(2 * size / max(float(np.nanmedian(np.linalg.norm(outputs, axis=1))), size), 1.0)
    return max(size, 1e-3)


def _shows_timing(trials: Sequence[Trial]) -> bool:
    """Whether delays are identifiable, which needs timed data other than ring-downs."""
    return any(trial.time is not None and trial.release is None for trial in trials)
