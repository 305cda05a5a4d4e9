"""A robot's air: the pressure loop, the valve, and the gas in each chamber. `ticks` and `coupling` step it.

This knows nothing of the mechanics but the volume that they sweep, so any simulator can drive it.
"""

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, Lanes, Lanes1D, Lanes2D, Real, clip, inlined, maximum, minimum, sqrt, where
from softtwin.physics.sensors import SensorRecord
from softtwin.units import ATMOSPHERE

TICK = 1e-3
"""The time step of the air, in s. A twin shortens its `tick` if whole ones do not fill its control period."""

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
    *("phase", "now", "held", "line"),
)
"""The fields that carry the air's state from one control step to the next, if solenoid valves are averaged."""


class AirRecord(SensorRecord):
    """The parameters and state of a robot's air. Pressures are gauge."""

    min_pressure = max_pressure = supply = exhaust = volume = leak = polytropic_index = Lanes()
    conductance = exhaust_ratio = critical_ratio = dead_band = offset = Lanes()
    self_regulating = kp = ki = slew_rate = opening_slope = subsonic_slope = tube_lag = imperfect = bias = Lanes()
    spool_rate = venting_rate = sensor_rate = tick = spool_lag = venting_lag = sensor_lag = Lanes()
    setpoint = mean = demand = target = integral = spool = pressure = sensed = measured = acting = Lanes1D("chambers")
    swept = swept_rate = gas_swept = Lanes1D("chambers")
    lagged = Lanes2D(LAGS, "chambers")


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
def through_tube(lag: Lanes, acting: Lanes, pressure: Real, step: Real) -> Lanes:
    """The pressure beyond a narrow tube after `step`, from what it was and the pressure before the tube."""
    return pressure + (acting - pressure) * lag / (lag + step)


@inlined
def control(air: AirRecord, i: int, bias: Real) -> Lanes:
    """The valve's command from -1 (vent) to 1 (fill): PI on a slew-limited setpoint."""
    move_target(air, i, air.tick)
    error = air.target[i] - where(air.self_regulating > 0.0, air.pressure[i] - bias, air.measured[i])
    return proportional_integral(air, i, error, air.tick)


@inlined
def move_target(air: AirRecord, i: int, elapsed: Lanes) -> None:
    """Move a chamber's target toward its setpoint, as far as the slew limit allows in `elapsed` seconds."""
    slew = air.slew_rate * elapsed
    air.target[i] += clip(air.setpoint[i] - air.target[i], -slew, slew)


@inlined
def proportional_integral(air: AirRecord, i: int, error: Lanes, elapsed: Lanes) -> Lanes:
    """A spool's command from PI on `error`. The integral then grows for `elapsed` seconds."""
    demand = air.kp * error + air.integral[i]
    # The integral has only the dead band and the leak to make up. Held to that, it cannot wind up.
    limit = 0.1 + air.dead_band + abs(air.offset)
    integral = clip(air.integral[i] + air.ki * elapsed * error, -limit, limit)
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
def admit(air: AirRecord, i: int, opening: Lanes, before: Lanes, stiffness: Lanes, per_flow: Lanes) -> Lanes:
    """A chamber's pressure after a step of the valve's flow at the pressure `before`, and of the leak.

    `stiffness` is the chamber's n / V, and `per_flow` is the rise in pressure over the step for each unit of flow.
    """
    pressure, port = air.pressure[i], where(opening > 0.0, air.supply, air.exhaust)
    conductance = air.conductance * where(opening > 0.0, opening, -air.exhaust_ratio * opening)
    inflow = conductance * throat(air, maximum(port, before) + ATMOSPHERE, minimum(port, before) + ATMOSPHERE)
    # However small the chamber, air never flows past the pressure of the place that it flows to.
    return leaked(air, pressure + clip(port - pressure, -per_flow * inflow, per_flow * inflow), per_flow)


@inlined
def leaked(air: AirRecord, pressure: Lanes, per_flow: Lanes) -> Lanes:
    """`pressure` after a step of the leak."""
    return pressure - pressure * minimum(per_flow * air.leak, 1.0)


@inlined
def throat(air: AirRecord, upstream: Lanes, downstream: Lanes) -> Lanes:
    """ISO 6358: the flow of free air over the sonic conductance, between two absolute pressures."""
    subsonic = maximum(downstream - air.critical_ratio * upstream, 0.0) * air.subsonic_slope
    return sqrt(maximum(upstream * upstream - subsonic * subsonic, 0.0))
