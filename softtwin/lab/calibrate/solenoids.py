"""Where a fit of solenoid valves and a pump starts, and what it fits. The replay averages the valves' pulses."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softtwin.data.trials import Trial
from softtwin.lab.calibrate.estimation.fitting import Fit, Unknown
from softtwin.lab.calibrate.parameter_paths import with_values
from softtwin.physics import Pump, Solenoid
from softtwin.sim.replay import AirReplay
from softtwin.sim.replay.air import recorded_solenoids

_SPEEDS = 2e-6, 1e-5, 5e-5
"""The conductances that a fit without a description starts from, for each m³ of the chamber."""
_STEP_QUANTILE = 0.9
"""The quantile of the pressure's changes from sample to sample that stands for a pulse's step, and not for noise."""
_DELAY_ERROR = 3e-4
"""The standard error, in s, of a delay that is found from those steps."""
_SMALLEST_TANK = 1e-6
"""The volume in m³ that stands for no tank, since the fit takes its logarithm."""


def starts(twin: Any, trials: Sequence[Trial], described: bool) -> list[Any]:
    """The twins that a fit of solenoid valves starts from, simplest first. There are none for other valves."""
    air, highest = twin.pneumatics, max(trial.pressures.max() for trial in trials)
    recorded = next(filter(None, map(recorded_solenoids, trials)), None)
    duties = [trial.duties for trial in trials if trial.duties is not None]
    if described and isinstance(air.valve, Solenoid):
        values: dict[str, Any] = {}
        if _gains_are_unknown(trials):
            kp, ki = air.gains()
            values = {"loop.kp": kp, "loop.tolerance": air.tolerance()} | (
                {"loop.integral_time": kp / ki} if ki else {}
            )
        choices = [values]
    elif recorded:
        values = {name: getattr(recorded, name) for name in ("valve", "pump", "loop")}
        choices = [values | {"supply_pressure": max(recorded.supply_pressure, air.max_pressure)}]
    elif duties:
        layout = "fill-and-vent" if any((each < 0).any() for each in duties) else "three-way"
        valves = [Solenoid(layout=layout, conductance=speed * air.chamber.volume) for speed in _SPEEDS]
        choices = [{"valve": valve, "min_pressure": 0.0} for valve in valves]
        choices += [
            each | {"pump": Pump(free_flow=each["valve"].conductance * highest, stall_pressure=2 * highest)}
            for each in choices
        ]
    else:
        return []
    return [with_values(twin, {f"pneumatics.{name}": value for name, value in each.items()}) for each in choices]


def valve_unknowns(twin: Any, trials: Sequence[Trial]) -> list[Unknown]:
    """The unknowns that solenoid valves have beside those of any valve."""
    air, by_duties = twin.pneumatics, all(trial.duties is not None for trial in trials)
    # Under a pressure loop only the difference of the two delays shows, and a three-way valve's integral hides that.
    delays = ["opening_delay", "closing_delay"][: 2 if by_duties else int(air.valve.layout == "fill-and-vent")]
    unknowns = [Unknown(f"pneumatics.valve.{name}", 3e-3, 0.0, air.valve.period / 2, size=2e-3) for name in delays]
    unknowns.append(Unknown("calibration.command_offset", 0.01, -0.02, 0.02, size=0.02, center=0.0))
    if not air.pump:
        unknowns.append(Unknown("pneumatics.supply_pressure", 0.5, air.max_pressure, log=True))
    if _gains_are_unknown(trials):
        unknowns.append(Unknown("pneumatics.loop.kp", 1.5, log=True))
    return unknowns


def with_pulses_matched(fit: Fit) -> Fit:
    """Find the opening delay of a fill and a vent valve under a pressure loop from the size of their pulses' steps.

    The averaged model says little of the least pulse, but the log shows its steps. They are compared by their size
    alone, which does not depend on their phase. The other parameters are then fitted again.
    """
    trial, name = max(fit.data.trials, key=len), "pneumatics.valve.opening_delay"
    for _ in range(2):
        twin, valve = fit.twin, fit.twin.pneumatics.valve
        unknown = next((each for each in fit.priors if each.name == name), None)
        # A delay beyond the least pulse leaves a dead zone, which the averaged model does show.
        if not unknown or trial.duties is not None or valve.opening_delay > 1e-3 * valve.least_pulse:
            break
        replay, delays = AirReplay(twin.replay_mechanics(), trial, twin), np.linspace(0, 1e-3 * valve.least_pulse, 16)
        pulsed = replay([with_values(twin, {name: float(each)}) for each in delays], pulsed=True)
        ripples = np.concatenate([trial.pressures[:, None], pulsed], axis=1) - replay([twin])
        measured, *steps = np.quantile(abs(np.diff(ripples, axis=0)), _STEP_QUANTILE, axis=(0, 2))
        delay = float(np.interp(-measured, -np.minimum.accumulate(steps), delays))
        narrow = replace(unknown, spread=_DELAY_ERROR / 3, center=delay, systematic_error=_DELAY_ERROR)
        unknowns = [narrow if each.name == name else each for each in fit.priors]
        fit = Fit(with_values(twin, {name: delay}), unknowns, fit.data, fit.step).solve()
    return fit


def with_usable_pulses(twin: Any, trials: Sequence[Trial]) -> Any:
    """Lengthen a least pulse that the fit has shown to be too short to open the valves."""
    valve = twin.pneumatics.valve
    if not isinstance(valve, Solenoid) or valve.opening_delay <= 1e-3 * valve.least_pulse or _gains_are_unknown(trials):
        return twin
    pulse = min(math.ceil(1e3 * valve.opening_delay + 0.5), round(1e3 * valve.period) // 2)
    return with_values(twin, {"pneumatics.valve.min_pulse": 1e-3 * pulse})


def pump_unknowns(twin: Any) -> list[Unknown]:
    """The unknowns of the pump, if there is one."""
    if not twin.pneumatics.pump:
        return []
    return [
        Unknown("pneumatics.pump.free_flow", 1.0, log=True),
        Unknown("pneumatics.pump.stall_pressure", 0.5, twin.pneumatics.max_pressure, log=True),
        Unknown("pneumatics.pump.tank", 3.0, _SMALLEST_TANK, 0.1, log=True, size=1e-5, center=1e-5),
        Unknown("pneumatics.pump.curvature", 0.3, -1.0, 1.0, size=0.5),
    ]


def _gains_are_unknown(trials: Sequence[Trial]) -> bool:
    """Whether some setpoints went to a loop whose gains the log does not hold, such as a lab's own."""
    return any(trial.duties is None and not recorded_solenoids(trial) for trial in trials)
