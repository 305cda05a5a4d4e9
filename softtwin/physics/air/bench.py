"""The air of a small bench: a board whose loop is slower than the air's tick, solenoid valves, or a pump.

These parts have a record of their own, so a twin with none of them compiles and runs none of this code.

A pump feeds one line, which is its tank and the tubes up to the valves. Without a tank, the line's pressure settles
within a tick, so it is found by an implicit step: the pump and each open valve act as conductances, the secants of
their curves, and the line takes the weighted mean of the pressures behind them. The line then loses exactly the air
that the chambers gain.
"""

import numpy as np

from softtwin.compiled import Lanes, Lanes1D, Real, any_lane, clip, floor, inlined, maximum, minimum, where
from softtwin.physics.air.flow import leaked, move_target, proportional_integral, regulate, throat, valve_opening
from softtwin.physics.air.solenoids import SolenoidRecord, choose_pulse, mean_opening, switch
from softtwin.units import ATMOSPHERE

_PASSES = 2
"""The number of times that the secants are renewed in a tick."""
_LEAST_GAP = 1.0
"""The smallest difference of pressure, in Pa, over which a valve's secant is taken."""


class BenchRecord(SolenoidRecord):
    """The parameters and state of such a bench's air. `loop_tick`, `phase` and `now` are in ms.

    `phase` is the time since the PWM period began, and `now` is the board's whole millisecond of it, counted from 1.
    `due` says whether the board's loop runs in this tick. `line` is the pressure that the pump has built up.
    """

    loop_tick = phase = now = due = samples = Lanes()
    pumped = pumping = pump_flow = stall_pressure = curvature = line_volume = line = port = Lanes()
    held = Lanes1D("chambers")


@inlined
def start_tick(air: BenchRecord) -> None:
    """Advance the board's clock by one tick."""
    length = 1e3 * air.tick
    wraps = air.phase + 0.5 * length >= air.period
    phase = air.phase - where(wraps, air.period, 0.0)
    now = maximum(floor(phase + 0.5 * length), 0.0)
    on_tick = now == air.loop_tick * floor((now + 0.5) / air.loop_tick)
    air.due = where(on_tick & (wraps | (now + 1.0 > air.now)), 1.0, 0.0)
    air.samples = where((air.now == 1.0) & (wraps | (now > 0.0)), 0.0, air.samples) + air.due
    air.phase, air.now = phase + length, now + 1.0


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
        pressure, rises = air.pressure[i], air.target[i] > air.measured[i]
        port = where(rises, where(air.pumped > 0.0, air.line, air.supply), air.exhaust)
        flow = where(rises, 1.0, air.exhaust_ratio) * _flow(air, minimum(port, pressure), abs(port - pressure))
        return mean_opening(air, i, air.polytropic_index * ATMOSPHERE * flow / (air.volume + air.gas_swept[i]))
    total, begins = air.total[i] + air.due * air.measured[i], due & (air.now == 1.0)
    if any_lane(begins):
        choose_pulse(air, i, begins, total / maximum(air.samples, 1.0))
    air.total[i] = where(begins, 0.0, total)
    switch(air, i, air.now - 1.0)
    return air.three_way * air.pulse[i] / air.period


@inlined
def feed_line(air: BenchRecord) -> None:
    """Find the `port` pressure that the valves see in this tick, and add the pump's air to the line."""
    air.port = air.supply
    if not any_lane(air.pumped > 0.0):
        return
    per_volume = air.polytropic_index * ATMOSPHERE * air.tick
    per_flow, highest, port = per_volume / air.line_volume, minimum(air.supply, air.stall_pressure), air.line
    for _ in range(_PASSES):
        load = clip(port / air.stall_pressure, 0.0, 1.0)
        pump = per_flow * air.pumping * air.pump_flow * (1.0 - air.curvature * load) / air.stall_pressure
        valves, pressures = 0.0 * port, 0.0 * port
        for i in range(len(air.pressure)):
            pressure = air.pressure[i]
            gap = maximum(abs(port - pressure), _LEAST_GAP)
            flow = _openings(air, i, valve_opening(air, air.spool[i]))[0] * _flow(air, minimum(port, pressure), gap)
            weight = per_flow * minimum(flow / gap, (air.volume + air.gas_swept[i]) / per_volume)
            valves, pressures = valves + weight, pressures + weight * pressure
        port = minimum((air.line + pump * air.stall_pressure + pressures) / (1.0 + pump + valves), highest)
    # The chambers then take their shares, which leaves the line at about the port's pressure.
    air.port, air.line = port, port + valves * port - pressures


@inlined
def admit(air: BenchRecord, i: int, opening: Lanes, before: Lanes, stiffness: Lanes, per_flow: Lanes) -> Lanes:
    """A chamber's pressure after a step of both ports' flows at the pressure `before`, and of the leak."""
    (filling, venting), pressure = _openings(air, i, opening), air.pressure[i]
    drop = air.pumped * air.polytropic_index / (air.line_volume * stiffness)  # Of the line, for each Pa of rise.
    left = where(air.pumped > 0.0, maximum(air.line - pressure, 0.0) / (1.0 + drop), np.inf)
    rise = minimum(_exchange(air, air.port, before, pressure, filling * per_flow), left)
    air.line -= drop * rise
    pressure += rise
    pressure += _exchange(air, air.exhaust, before, pressure, air.exhaust_ratio * venting * per_flow)
    return leaked(air, pressure, per_flow)


@inlined
def _openings(air: BenchRecord, i: int, opening: Lanes) -> tuple[Lanes, Lanes]:
    """The shares of the conductance that are open to the supply and to the exhaust, given the spool's `opening`."""
    switched = air.solenoid > air.averaged
    filling = where(switched, air.filling[i], maximum(opening, 0.0))
    return filling, where(switched, air.venting[i], maximum(air.three_way - opening, 0.0))


@inlined
def _exchange(air: BenchRecord, port: Lanes, before: Lanes, pressure: Lanes, per_flow: Lanes) -> Lanes:
    """The change of a chamber's `pressure` by the flow from a port at the pressure `before`. It never overshoots."""
    most = per_flow * _flow(air, minimum(port, before), abs(port - before))
    return clip(port - pressure, -most, most)


@inlined
def _flow(air: BenchRecord, lower: Lanes, gap: Lanes) -> Lanes:
    """The free air that an open valve passes to the pressure `lower`, from one that is higher by `gap`."""
    return air.conductance * throat(air, lower + gap + ATMOSPHERE, lower + ATMOSPHERE)
