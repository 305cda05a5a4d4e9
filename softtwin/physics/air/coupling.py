"""Air and mechanics stepped together where their coupling is stiff.

The gas in a chamber is a spring of stiffness k = n P / V, and a regulator is a feedback loop whose gain also grows
with k. Whole ticks of the air between steps of the mechanics treat both explicitly, which is stable only while k is
small. `is_stiff` says when it may not be.

`stiff_tick` then divides each tick into steps that resolve the spring, and those into steps that resolve the
regulator. Each robot's steps follow from its own present k. The air sees the volume V + t dV/dt from the start of a
step, and the mechanics see the step's mean pressure. That is the Verlet method, which adds no energy to the spring.

To bound the work, gas that is stiffer than the shortest step resolves is given the dead volume that softens it to
that limit. This changes no equilibrium.

`stiff_tick` takes two functions of the stepper's `Model`:

- `move(body, pressures, step)` moves it on under constant pressures, and returns whether the accuracy was held;
- `sweep(body, volumes, rates)` writes the volumes that it has swept, and their rates.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import TypeVar

from softtwin.compiled import any_lane, clip, floor, inlined, maximum, minimum, on_arrays, scratch, sqrt, where
from softtwin.compiled.lanes import Lanes, Lanes1D, Real
from softtwin.physics.air.flow import (
    SMALLEST_VOLUME,
    TICK,
    AirRecord,
    regulate,
    spool_lag,
    through_tube,
    valve_opening,
)
from softtwin.physics.air.ticks import admit, control, feed_line, start_tick
from softtwin.physics.sensors import measure
from softtwin.units import ATMOSPHERE

Response = tuple[Lanes, Lanes, Lanes]
"""Upper bounds on how a body's swept volume responds to a pressure.

They are the volume for each Pa at rest, its rate for each Pa where viscosity limits that, and its acceleration for
each Pa where inertia does. One of the last two may be zero.
"""

Bounds = tuple[float, float, float]
"""The `Response` of one robot, in Python."""

Body = TypeVar("Body")
_Model = tuple[Callable[[Body, Lanes1D, Lanes], bool], Callable[[Body, Lanes1D, Lanes1D], None]]

_VISCOUS_STEP = 0.4
"""The longest step, as a share of the time in which the gas spring relaxes against viscosity. Stability ends at 1."""
_INERTIAL_STEP = 0.15
"""The phase, in rad, of the oscillation on the gas spring in one step. The limit of stability is 2."""
_REGULATOR_STEP = 0.02
"""The share of its error that a regulator removes in one step. The limit of stability is above 2."""
_SWELLING_STEP = 0.1
"""The share of its volume that a chamber may gain or lose in one step."""
_STIFFEST_GAS = 200.0, 1e6
"""Gas this many times stiffer than the body is softened: where viscosity sets the step, and where inertia does."""
_SHORTEST_STEPS = 1e-6, 25e-6
_SHORTEST_REGULATOR_STEP = 10e-6
_TINY = 1e-100


def is_stiff(air: SimpleNamespace, response: Bounds, interval: float, decay: float, margin: float = 1.0) -> bool:
    """Whether whole ticks, with the mechanics stepped every `interval`, could be unstable in a folded chamber.

    Args:
        air: the values of `Pneumatics.fields`.
        decay: the body's damping over its inertia, in 1/s, which must outweigh the energy that those steps add.
        margin: how many times stiffer randomisation can make the coupling.
    """
    per_volume = margin * air.polytropic_index / (SMALLEST_VOLUME * air.volume)
    stiffness = per_volume * (air.max_pressure + ATMOSPHERE)
    phase = interval * on_arrays(sqrt)(stiffness * response[2])
    return bool(
        interval * stiffness * response[1] > 0.8
        or phase > 0.5
        or phase**4 / interval > 0.5 * decay + 1e-3
        or TICK * per_volume * on_arrays(_regulator_gain)(air) * air.spool_lag > 0.5
    )


@inlined
def stiff_tick(model: _Model[Body], body: Body, air: AirRecord, response: Response, longest: float) -> bool:
    """Move the air and `body` on by one tick, in steps of at most `longest`. Return whether the accuracy was held."""
    move, sweep = model
    rates = scratch(air.swept)
    shortest = _shortest_step(response)
    least = least_volume(air, response, shortest)
    begin_tick(air)
    sweep(body, air.swept, rates)
    remaining = air.tick
    while any_lane(remaining > 0.0):
        step = _equal_step(remaining, minimum(maximum(_body_step(air, rates, response, least), shortest), longest))
        flow(air, rates, step, least)
        if not move(body, air.mean, step):
            return False
        sweep(body, air.swept, rates)
        compress(air, least)
        remaining = where(step < remaining, remaining - step, 0.0)
    end_tick(air)
    return True


@inlined
def begin_tick(air: AirRecord) -> None:
    """Run the board's pressure loop, whose command to each valve is held for the tick."""
    start_tick(air)
    for i in range(len(air.pressure)):
        air.demand[i] = control(air, i, air.bias)
    feed_line(air)


@inlined
def end_tick(air: AirRecord) -> None:
    """Sample the pressure sensors."""
    for i in range(len(air.pressure)):
        air.measured[i] = measure(air, air.sensed[i])


@inlined
def flow(air: AirRecord, rates: Lanes1D, duration: Lanes, least: Lanes) -> None:
    """Move the air on by `duration`, while the volumes grow from `air.swept` at `rates`. This sets `air.mean`."""
    gain = air.polytropic_index * _regulator_gain(air) + _TINY
    for i in range(len(air.pressure)):
        remaining, area = duration, 0.0 * duration
        while any_lane(remaining > 0.0):
            loop_time = _REGULATOR_STEP * _volume(air, air.gas_swept[i], least) / gain
            step = _equal_step(remaining, maximum(loop_time, sqrt(loop_time / air.spool_rate)))
            remaining = where(step < remaining, remaining - step, 0.0)

            before, acted = air.pressure[i], where(air.tube_lag > 0.0, air.acting[i], air.pressure[i])
            way = where(air.self_regulating > 0.0, regulate(air, i), air.demand[i]) - air.spool[i]
            way *= spool_lag(air.spool[i], way, _lag(step * air.spool_rate), _lag(step * air.venting_rate))
            opening = valve_opening(air, air.spool[i] + way)
            air.spool[i] += way
            swept = where(step > 0.0, air.swept[i] + (duration - remaining) * rates[i], air.gas_swept[i])
            stiffness = _squeeze(air, i, swept, least)
            air.pressure[i] = admit(air, i, opening, before, stiffness, stiffness * ATMOSPHERE * step)

            acting = through_tube(air.tube_lag, air.acting[i], air.pressure[i], step)
            air.acting[i] = where(step > 0.0, acting, air.acting[i])
            air.sensed[i] += _lag(step * air.sensor_rate) * (air.pressure[i] - air.sensed[i])
            area += 0.5 * step * (acted + air.acting[i])
        air.mean[i] = where(duration > 0.0, area / duration, air.mean[i])


@inlined
def compress(air: AirRecord, least: Lanes) -> None:
    """Bring the gas from the volumes that were predicted to those that the body has reached, `air.swept`."""
    for i in range(len(air.pressure)):
        _squeeze(air, i, air.swept[i], least)


@inlined
def spring_step(stiffness: Lanes, response: Response) -> Lanes:
    """The longest step, in s, that resolves a gas spring of this stiffness in Pa/m³."""
    return 1.0 / (stiffness * response[1] / _VISCOUS_STEP + sqrt(stiffness * response[2]) / _INERTIAL_STEP + _TINY)


@inlined
def _shortest_step(response: Response) -> Lanes:
    """The shortest step that a body takes for the sake of its air, in s."""
    stiffest = where(response[1] > 0.0, _STIFFEST_GAS[0], _STIFFEST_GAS[1]) / (response[0] + _TINY)
    return clip(spring_step(stiffest, response), _SHORTEST_STEPS[0], _SHORTEST_STEPS[1])


@inlined
def least_volume(air: AirRecord, response: Response, step: Real) -> Lanes:
    """The smallest volume of gas whose spring this `step` resolves, and whose regulator can be resolved too."""
    turn = step / _INERTIAL_STEP
    spring = (air.supply + ATMOSPHERE) * (step * response[1] / _VISCOUS_STEP + turn * turn * response[2])
    loop = _SHORTEST_REGULATOR_STEP * minimum(_SHORTEST_REGULATOR_STEP * air.spool_rate, 1.0) / _REGULATOR_STEP
    return air.polytropic_index * maximum(spring, loop * _regulator_gain(air))


@inlined
def _body_step(air: AirRecord, rates: Lanes1D, response: Response, least: Lanes) -> Lanes:
    """The longest step that resolves every chamber now."""
    step = 0.0 * air.volume + TICK
    for i in range(len(air.pressure)):
        volume = _volume(air, air.swept[i], least)
        stiffness = air.polytropic_index * (maximum(air.pressure[i], air.target[i]) + ATMOSPHERE) / volume
        # A chamber that is folded flat is no spring, until it opens again.
        gap = (SMALLEST_VOLUME - 1.0) * air.volume - air.swept[i]
        stays_folded = gap > 4.0 * TICK * abs(rates[i]) + 0.05 * (air.supply + ATMOSPHERE) * response[0]
        own = minimum(spring_step(stiffness, response), _SWELLING_STEP * volume / (abs(rates[i]) + _TINY))
        step = where(stays_folded, step, minimum(step, own))
    return step


@inlined
def _equal_step(remaining: Lanes, longest: Lanes) -> Lanes:
    """The first of the fewest equal steps that cross `remaining`."""
    return remaining / maximum(-floor(1e-9 - remaining / longest), 1.0)


@inlined
def _regulator_gain(air: AirRecord) -> Lanes:
    """The most that a regulator's error changes P V in a second, for each Pa and at a polytropic index of 1."""
    choked = air.conductance * maximum(air.exhaust_ratio, 1.0) * (air.supply + ATMOSPHERE)
    return air.self_regulating * air.kp * air.opening_slope * ATMOSPHERE * choked


@inlined
def _volume(air: AirRecord, swept: Lanes, least: Lanes) -> Lanes:
    return maximum(air.volume + swept, maximum(SMALLEST_VOLUME * air.volume, least))


@inlined
def _squeeze(air: AirRecord, i: int, swept: Lanes, least: Lanes) -> Lanes:
    """Change a closed chamber's volume, to second order and never to a vacuum. Return n / V at the middle."""
    folded = (SMALLEST_VOLUME - 1.0) * air.volume
    swept = maximum(swept, folded)
    growth = swept - air.gas_swept[i]
    stiffness = 2.0 * air.polytropic_index / (_volume(air, swept, least) + _volume(air, air.gas_swept[i], least))
    air.gas_swept[i] = swept
    strain = clip(stiffness * growth, -1.0, 1.0)
    loss = strain / (1.0 + 0.5 * strain)
    air.pressure[i] -= (air.pressure[i] + ATMOSPHERE) * loss
    # The body compresses its gas directly. Behind the tube's lag, a stiff spring would be negative damping.
    air.acting[i] -= (air.acting[i] + ATMOSPHERE) * loss
    return stiffness


@inlined
def _lag(x: Lanes) -> Lanes:
    """1 − exp(−x) to third order, and never above 1."""
    return 1.0 - 1.0 / (1.0 + x * (1.0 + x * (0.5 + x * (1 / 6))))
