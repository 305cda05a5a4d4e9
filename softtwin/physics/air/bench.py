"""The air of a small bench: a board whose loop is slower than the air's tick, solenoid valves, or a pump.

These parts have a record of their own, so a twin with none of them compiles and runs none of this code.

A pump feeds one line, which is its tank and the tubes up to the valves. Each chamber in turn exchanges air with that
line, and never more than would make their pressures equal. That conserves the air, and is stable at any volume.
"""

from softtwin.compiled import Lanes, Lanes1D, Real, any_lane, clip, floor, inlined, maximum, minimum, where
from softtwin.physics.air.flow import leaked, move_target, proportional_integral, regulate, throat
from softtwin.physics.air.solenoids import SolenoidRecord, choose_pulse, mean_opening, switch
from softtwin.units import ATMOSPHERE


class BenchRecord(SolenoidRecord):
    """The parameters and state of such a bench's air. `loop_tick`, `phase` and `now` are in ms.

    `phase` is the time since the PWM period began, and `now` is the board's whole millisecond of it, counted from 1.
    `due` says whether the board's loop runs in this tick. `line` is the pressure that the pump has built up.
    """

    loop_tick = phase = now = due = samples = Lanes()
    pumped = pumping = pump_flow = stall_pressure = curvature = line_volume = line = Lanes()
    held = Lanes1D("chambers")


@inlined
def start_tick(air: BenchRecord) -> None:
    """Advance the board's clock and the pump by one tick."""
    length = 1e3 * air.tick
    wraps = air.phase + 0.5 * length >= air.period
    phase = air.phase - where(wraps, air.period, 0.0)
    now = maximum(floor(phase + 0.5 * length), 0.0)
    on_tick = now == air.loop_tick * floor((now + 0.5) / air.loop_tick)
    air.due = where(on_tick & (wraps | (now + 1.0 > air.now)), 1.0, 0.0)
    air.samples = where((air.now == 1.0) & (wraps | (now > 0.0)), 0.0, air.samples) + air.due
    air.phase, air.now = phase + length, now + 1.0

    load = clip(air.line / air.stall_pressure, 0.0, 1.0)
    delivered = air.pumping * air.pump_flow * (1.0 - load) * (1.0 - air.curvature * load) * air.tick
    rise = air.polytropic_index * ATMOSPHERE * delivered / air.line_volume
    air.line = minimum(air.line + rise, maximum(minimum(air.supply, air.stall_pressure), air.line))


@inlined
def control(air: BenchRecord, i: int, bias: Real) -> Lanes:
    """The command to a chamber's spool. Solenoid valves that are not averaged have none, and are switched here."""
    due, averaged, solenoid = air.due > 0.0, air.averaged > 0.0, air.solenoid > 0.0
    elapsed = where(averaged, air.tick, 1e-3 * air.loop_tick * air.due)
    move_target(air, i, elapsed)
    # The robots of a batch all have the same kind of valve.
    if not any_lane(solenoid):
        air.held[i] = where(due, proportional_integral(air, i, air.target[i] - air.measured[i], elapsed), air.held[i])
        return where(air.self_regulating > 0.0, regulate(air, i), air.held[i])
    if any_lane(averaged):
        return mean_opening(air, i)
    total, begins = air.total[i] + air.due * air.measured[i], due & (air.now == 1.0)
    if any_lane(begins):
        choose_pulse(air, i, begins, total / maximum(air.samples, 1.0))
    air.total[i] = where(begins, 0.0, total)
    switch(air, i, air.now - 1.0)
    return air.three_way * air.pulse[i] / air.period


@inlined
def admit(air: BenchRecord, i: int, opening: Lanes, before: Lanes, stiffness: Lanes, per_flow: Lanes) -> Lanes:
    """A chamber's pressure after a step of both ports' flows at the pressure `before`, and of the leak."""
    switched = air.solenoid > air.averaged
    filling = where(switched, air.filling[i], maximum(opening, 0.0))
    venting = where(switched, air.venting[i], maximum(air.three_way - opening, 0.0))
    line, pressure = where(air.pumped > 0.0, air.line, air.supply), air.pressure[i]
    drop = air.pumped * air.polytropic_index / (air.line_volume * stiffness)  # Of the line, for each Pa of rise.
    rise = _exchange(air, line, before, filling * per_flow, (line - pressure) / (1.0 + drop))
    air.line -= drop * rise
    pressure += rise
    pressure += _exchange(air, air.exhaust, before, air.exhaust_ratio * venting * per_flow, air.exhaust - pressure)
    return leaked(air, pressure, per_flow)


@inlined
def _exchange(air: BenchRecord, port: Lanes, before: Lanes, per_flow: Lanes, most: Lanes) -> Lanes:
    """The change of a chamber's pressure by the flow from a port, which ends at `most`, where the two are equal."""
    flow = air.conductance * throat(air, maximum(port, before) + ATMOSPHERE, minimum(port, before) + ATMOSPHERE)
    return clip(most, -per_flow * flow, per_flow * flow)
