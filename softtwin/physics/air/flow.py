"""A robot's air, in ticks of 1 ms: the pressure loop, the valve, and the gas in each chamber.

This knows nothing of the mechanics but the volume that they sweep, so any simulator can drive it. Where the air
is too stiff for whole ticks, `coupling` steps the same model.
"""

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import (
    Batch,
    Lanes,
    Lanes1D,
    Lanes2D,
    Real,
    any_lane,
    clip,
    inlined,
    maximum,
    minimum,
    sqrt,
    where,
)
from softtwin.physics.sensors import SensorRecord, measure
from softtwin.units import ATMOSPHERE

TICK = 1e-3
"""The period of the pressure loop, in s. A twin shortens its `tick` if whole ones do not fill its control period."""

SEEPAGE = 0.1
"""The slope of a valve's opening inside its dead band."""
SMALLEST_VOLUME = 0.2
"""The share of its volume that a chamber keeps when folded flat."""

LAGS = 2
"""The number of low-pass filtered copies of each pressure, which are the memory of a learned residual."""

TICK_FIELDS = ("tick", "spool_lag", "venting_lag", "sensor_lag")
"""The fields that depend on the length of a tick, and so on the control rate."""
AIR_STATE = (
    *("target", "integral", "spool", "pressure", "sensed", "measured", "acting"),
    *("swept", "swept_rate", "gas_swept", "lagged"),
)
"""The fields that carry the air's state from one control step to the next."""


class AirRecord(SensorRecord):
    """The parameters and state of a robot's air. Pressures are gauge."""

    min_pressure = max_pressure = supply = exhaust = volume = leak = polytropic_index = Lanes()
    conductance = exhaust_ratio = critical_ratio = dead_band = offset = Lanes()
    self_regulating = kp = ki = slew_rate = opening_slope = subsonic_slope = tube_lag = imperfect = bias = Lanes()
    spool_rate = venting_rate = sensor_rate = tick = spool_lag = venting_lag = sensor_lag = Lanes()
    setpoint = mean = demand = target = integral = spool = pressure = sensed = measured = acting = Lanes1D("chambers")
    swept = swept_rate = gas_swept = Lanes1D("chambers")
    lagged = Lanes2D(LAGS, "chambers")


def air_layout(chambers: int) -> np.dtype:
    """Return the layout of an `AirRecord` with this many chambers."""
    return AirRecord.layout(chambers=chambers)


def start_at(airs: Batch, swept: Array) -> None:
    """Give the air the volumes (robots, chambers) that mechanics at rest have swept, without compressing it."""
    airs.write(swept=swept, gas_swept=np.maximum(swept, (SMALLEST_VOLUME - 1.0) * airs["volume"][:, None]))


@inlined
def follow(air: AirRecord, swept: Lanes1D, elapsed: float) -> None:
    """Take the volumes that the mechanics have swept, `elapsed` seconds after those that it last took."""
    for i in range(len(air.swept)):
        air.swept_rate[i] = (swept[i] - air.swept[i]) * (1 / (1e3 * elapsed))  # In m³ for each ms.
        air.swept[i] = swept[i]


@inlined
def command(air: AirRecord, chamber: int, setpoint: Lanes) -> None:
    """Give a chamber its setpoint, which must be finite."""
    air.setpoint[chamber] = clip(setpoint, air.min_pressure, air.max_pressure)


@inlined
def tick(air: AirRecord, count: int, ticks: int, age: float) -> None:
    """Run tick `count` of the `ticks` in one step of the mechanics. After the last, `mean` is that step's pressure.

    The volumes last given to `follow` are `age` ticks old at the first tick, and are extrapolated: late volumes would
    turn the air's stiffness into negative damping.
    """
    lead = (age + count + 1) * (1e3 * air.tick)
    # One loop for each stage lets the processor overlap the chambers.
    if any_lane(air.imperfect > 0.0):
        for i in range(len(air.pressure)):
            way = control(air, i, air.bias) - air.spool[i]
            air.spool[i] += spool_lag(air.spool[i], way, air.spool_lag, air.venting_lag) * way
    else:
        for i in range(len(air.pressure)):
            air.spool[i] += air.spool_lag * (control(air, i, 0.0) - air.spool[i])
    for i in range(len(air.pressure)):
        pressure = _fill(air, i, valve_opening(air, air.spool[i]), air.swept[i] + lead * air.swept_rate[i])
        air.mean[i] = (count > 0) * air.mean[i] + 0.5 / ticks * (air.pressure[i] + pressure)
        air.pressure[i] = pressure
    for i in range(len(air.pressure)):
        air.sensed[i] += air.sensor_lag * (air.pressure[i] - air.sensed[i])
        air.measured[i] = measure(air, air.sensed[i])
    if count == ticks - 1 and any_lane(air.tube_lag > 0.0):
        for i in range(len(air.pressure)):
            air.mean[i] = air.acting[i] = through_tube(air.tube_lag, air.acting[i], air.mean[i], ticks * air.tick)


@inlined
def through_tube(lag: Lanes, acting: Lanes, pressure: Real, step: Real) -> Lanes:
    """The pressure beyond a narrow tube after `step`, from what it was and the pressure before the tube."""
    return pressure + (acting - pressure) * lag / (lag + step)


@inlined
def control(air: AirRecord, i: int, bias: Real) -> Lanes:
    """The valve's command from -1 (vent) to 1 (fill): PI on a slew-limited setpoint."""
    slew = air.slew_rate * air.tick
    air.target[i] += clip(air.setpoint[i] - air.target[i], -slew, slew)
    error = air.target[i] - where(air.self_regulating > 0.0, air.pressure[i] - bias, air.measured[i])
    demand = air.kp * error + air.integral[i]
    # The integral has only the dead band and the leak to make up. Held to that, it cannot wind up.
    limit = 0.1 + air.dead_band + abs(air.offset)
    integral = clip(air.integral[i] + air.ki * air.tick * error, -limit, limit)
    air.integral[i] = where(abs(demand) < 1.0, integral, air.integral[i])
    return clip(demand, -1.0, 1.0)


@inlined
def regulate(air: AirRecord, i: int) -> Lanes:
    """A regulator's command to its spool between two ticks. Unlike the board's loop, it acts continuously."""
    return clip(air.kp * (air.target[i] - air.pressure[i] + air.bias) + air.integral[i], -1.0, 1.0)


@inlined
def spool_lag(spool: Lanes, way: Lanes, usual: Lanes, venting: Lanes) -> Lanes:
    """The share of its remaining `way` that a spool travels in a step: `venting` while it opens to the exhaust."""
    return where((way < 0.0) & (spool < 0.0), venting, usual)


@inlined
def valve_opening(air: AirRecord, spool: Lanes) -> Lanes:
    """The share of its conductance that a valve offers: positive to the supply, negative to the exhaust."""
    travel = spool - air.offset
    return (travel - (1.0 - SEEPAGE) * clip(travel, -air.dead_band, air.dead_band)) * air.opening_slope


@inlined
def _fill(air: AirRecord, i: int, opening: Lanes, swept: Lanes) -> Lanes:
    """A chamber's next pressure, from V dP = n (P_atm Q dt − P dV) with Q the inflow as free air."""
    folded = (SMALLEST_VOLUME - 1.0) * air.volume
    swept = maximum(swept, folded)
    growth = swept - air.gas_swept[i]
    air.gas_swept[i] = swept
    # This denominator makes the compression exact to second order, and keeps the pressure above vacuum.
    index = air.polytropic_index
    stiffness = index / (air.volume + swept + 0.5 * (index - 1.0) * growth)
    filled = admit(air, opening, air.pressure[i], air.pressure[i], stiffness * (ATMOSPHERE * air.tick))
    return filled - (filled + ATMOSPHERE) * minimum(stiffness * growth, 0.9)


@inlined
def admit(air: AirRecord, opening: Lanes, before: Lanes, pressure: Lanes, per_flow: Lanes) -> Lanes:
    """`pressure` after a step of the valve's flow at the pressure `before`, and of the leak.

    `per_flow` is the rise in pressure over the step for each unit of flow.
    """
    port = where(opening > 0.0, air.supply, air.exhaust)
    conductance = air.conductance * where(opening > 0.0, opening, -air.exhaust_ratio * opening)
    inflow = conductance * throat(air, maximum(port, before) + ATMOSPHERE, minimum(port, before) + ATMOSPHERE)
    # However small the chamber, air never flows past the pressure of the place that it flows to.
    filled = pressure + clip(port - pressure, -per_flow * inflow, per_flow * inflow)
    return filled - filled * minimum(per_flow * air.leak, 1.0)


@inlined
def throat(air: AirRecord, upstream: Lanes, downstream: Lanes) -> Lanes:
    """ISO 6358: the flow of free air over the sonic conductance, between two absolute pressures."""
    subsonic = maximum(downstream - air.critical_ratio * upstream, 0.0) * air.subsonic_slope
    return sqrt(maximum(upstream * upstream - subsonic * subsonic, 0.0))
