"""Whole ticks of the air, for either record: the usual one of `flow`, or that of `bench`.

The record's type chooses the code when a kernel is compiled. Where the air is too stiff for whole ticks, `coupling`
steps the same model.
"""

from softtwin.compiled import Lanes, any_lane, by_field, inlined, maximum, minimum
from softtwin.physics.air import bench, flow
from softtwin.physics.air.flow import SMALLEST_VOLUME, AirRecord, spool_lag, through_tube, valve_opening
from softtwin.physics.sensors import measure
from softtwin.units import ATMOSPHERE


@inlined
def _nothing(air: AirRecord) -> None:
    pass


start_tick = by_field("line", bench.start_tick, _nothing)
feed_line = by_field("line", bench.feed_line, _nothing)
control = by_field("line", bench.control, flow.control)
admit = by_field("line", bench.admit, flow.admit)


@inlined
def tick(air: AirRecord, count: int, ticks: int, age: float) -> None:
    """Run tick `count` of the `ticks` in one step of the mechanics. After the last, `mean` is that step's pressure.

    The volumes last given to `follow` are `age` ticks old at the first tick, and are extrapolated: late volumes would
    turn the air's stiffness into negative damping.
    """
    lead = (age + count + 1) * (1e3 * air.tick)
    start_tick(air)
    # One loop for each stage lets the processor overlap the chambers.
    if any_lane(air.imperfect > 0.0):
        for i in range(len(air.pressure)):
            way = control(air, i, air.bias) - air.spool[i]
            air.spool[i] += spool_lag(air.spool[i], way, air.spool_lag, air.venting_lag) * way
    else:
        for i in range(len(air.pressure)):
            air.spool[i] += air.spool_lag * (control(air, i, 0.0) - air.spool[i])
    feed_line(air)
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
def _fill(air: AirRecord, i: int, opening: Lanes, swept: Lanes) -> Lanes:
    """A chamber's next pressure, from V dP = n (P_atm Q dt − P dV) with Q the inflow as free air."""
    folded = (SMALLEST_VOLUME - 1.0) * air.volume
    swept = maximum(swept, folded)
    growth = swept - air.gas_swept[i]
    air.gas_swept[i] = swept
    # This denominator makes the compression exact to second order, and keeps the pressure above vacuum.
    index = air.polytropic_index
    stiffness = index / (air.volume + swept + 0.5 * (index - 1.0) * growth)
    filled = admit(air, i, opening, air.pressure[i], stiffness, stiffness * (ATMOSPHERE * air.tick))
    return filled - (filled + ATMOSPHERE) * minimum(stiffness * growth, 0.9)
