"""On/off solenoid valves under PWM: the board's law that chooses each pulse, and the valves that follow it late.

The law is that of `hw/firmware/control.c`. It runs once in each PWM period, and counts in whole milliseconds.

- A fill and a vent valve stay closed within `tolerance` of the target. Beyond it, one of them gets the least pulse,
  lengthened in proportion to the error.
- A three-way valve always either fills or vents. Its duty is the target's share of the supply pressure, plus PI on the
  mean error of the last period.

Pulses are discontinuous in the setpoint, so finite differences cannot see through them. The *averaged* model has the
same law in continuous time, with each valve open by the share of a period that its pulses would give. It has no ripple,
and the pulses' steps are replaced by the ramps that their dithering gives on average.
"""

from softtwin.compiled import Flags, Lanes, Lanes1D, Real, clip, floor, inlined, maximum, minimum, where
from softtwin.physics.air.flow import AirRecord

_ROUNDING = 1e-12


class SolenoidRecord(AirRecord):
    """The parameters and state of solenoid valves. `period`, `min_pulse` and `pulse` are in ms.

    `fill` and `vent` are the commands to the coils, 0 or 1. `filling` and `venting` are the shares of this tick for
    which each port is open. With `driven`, the commands are written from outside. With `manual`, the averaged model
    takes each setpoint as a duty, which is negative for the vent valve. Without `dead_zone`, that model goes on to
    close an error within the tolerance, so that every change of the setpoint has an effect.
    """

    solenoid = three_way = averaged = dead_zone = driven = manual = Lanes()
    period = min_pulse = feedforward = tolerance = opening_delay = closing_delay = Lanes()
    pulse = total = fill = vent = filling = venting = switchings = Lanes1D("chambers")
    fill_open = fill_wait = vent_closed = vent_wait = Lanes1D("chambers")


@inlined
def choose_pulse(air: SolenoidRecord, i: int, begins: Flags, mean: Lanes) -> None:
    """Choose a chamber's pulse where a period `begins`. `mean` is the mean measured pressure of the last period."""
    period, least, target = air.period, air.min_pulse, air.target[i]
    error = target - air.measured[i]
    length = floor(_pair_pulse(air, error) + 0.5)
    pair = where(abs(error) <= air.tolerance, 0.0, where(error > 0.0, length, -length))

    single = floor(_three_way_duty(air, i, target - mean, where(begins, 1e-3 * period, 0.0)) * period + 0.5)
    single = where(single < least, 0.0, where(single > period - least, period, single))

    pulse = where(air.three_way > 0.0, where(target > 0.0, single, 0.0), where(target > 0.0, pair, -period))
    air.pulse[i] = where(begins, pulse, air.pulse[i])


@inlined
def switch(air: SolenoidRecord, i: int, now: Lanes) -> None:
    """Run a chamber's valves for the tick that lies `now` whole milliseconds into the period."""
    pulse, driven, three_way = air.pulse[i], air.driven > 0.0, air.three_way > 0.0
    air.fill[i] = where(driven, air.fill[i], where(now < pulse, 1.0, 0.0))
    air.vent[i] = where(driven, air.vent[i], where(three_way, 1.0 - air.fill[i], where(now < -pulse, 1.0, 0.0)))

    fill_was, vent_was = air.fill_open[i], 1.0 - air.vent_closed[i]
    air.filling[i], fill_open, air.fill_wait[i] = _follow_coil(air, air.fill[i], fill_was, air.fill_wait[i])
    venting, vent_open, air.vent_wait[i] = _follow_coil(air, air.vent[i], vent_was, air.vent_wait[i])
    air.venting[i] = where(three_way, 1.0 - air.filling[i], venting)
    air.fill_open[i], air.vent_closed[i] = fill_open, 1.0 - vent_open
    air.switchings[i] += maximum(fill_open - fill_was, 0.0) + where(three_way, 0.0, maximum(vent_open - vent_was, 0.0))


@inlined
def mean_opening(air: SolenoidRecord, i: int, speed: Lanes) -> Lanes:
    """The averaged model's share of time for which a chamber fills. It is negative while a vent valve opens.

    `speed` is the Pa/s at which an open valve would move the pressure toward the target.
    """
    period, least, target = air.period, air.min_pulse, air.target[i]
    error = target - air.measured[i]
    pair = _mean_pair_share(air, abs(error), 0.5e-3 * period * speed)
    pair = where(error > 0.0, pair, -pair)

    wanted = period * _three_way_duty(air, i, error, air.tick)
    possible = clip(wanted, least, period - least)
    single = _open_share(air, possible) * minimum(wanted / possible, 1.0)
    single = 1.0 - (1.0 - single) * minimum((period - wanted) / (period - possible), 1.0)

    looped = where(air.three_way > 0.0, where(target > 0.0, single, 0.0), where(target > 0.0, pair, -1.0))
    given = _open_share(air, period * abs(air.setpoint[i]))
    return where(air.manual > 0.0, where(air.setpoint[i] < 0.0, (air.three_way - 1.0) * given, given), looped)


@inlined
def _mean_pair_share(air: SolenoidRecord, error: Lanes, half_swing: Lanes) -> Lanes:
    """The share of time for which a fill or a vent valve is open, given the error's mean over a period.

    The board samples just before each pulse, where the error is larger than its mean by half of the pulse's step.
    `half_swing` is half of the step of a pulse that lasts for the whole period.
    """
    removed = half_swing * air.kp * (1.0 - air.min_pulse / air.period)
    sampled = (error + half_swing * _open_share(air, air.min_pulse)) / maximum(1.0 - removed, 0.5)
    share = _open_share(air, _pair_pulse(air, sampled))
    # Above `full`, every period has a pulse. Over the `width` below it, ever fewer do.
    half_step = half_swing * _open_share(air, _pair_pulse(air, air.tolerance)) + 1.0
    full = maximum(air.tolerance, half_step)
    width = where(air.dead_zone > 0.0, half_step, full)
    return share * clip(1.0 + (error - full) / width, 0.0, 1.0)


@inlined
def _pair_pulse(air: SolenoidRecord, error: Lanes) -> Lanes:
    """The length in ms, before rounding, of a fill or a vent valve's pulse."""
    return air.min_pulse + minimum(air.kp * abs(error), 1.0) * (air.period - air.min_pulse)


@inlined
def _three_way_duty(air: SolenoidRecord, i: int, error: Lanes, elapsed: Lanes) -> Lanes:
    """A three-way valve's duty. The integral grows for `elapsed` seconds, unless that would deepen a saturation."""
    duty = air.feedforward * air.target[i] + air.kp * error + air.integral[i]
    free = where(error < 0.0, duty, 1.0 - duty) > 0.0
    integral = where(free, clip(air.integral[i] + air.ki * elapsed * error, -1.0, 1.0), air.integral[i])
    air.integral[i] = where((air.target[i] <= 0.0) & (elapsed > 0.0), 0.0, integral)
    return clip(duty, 0.0, 1.0)


@inlined
def _follow_coil(air: SolenoidRecord, coil: Lanes, is_open: Lanes, waited: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Move a valve on by one tick. It follows a command that has lasted for its delay, and ignores a shorter one.

    Return the share of the tick for which it is open, whether it is open afterwards, and how long it has waited.
    """
    left = where(is_open > 0.0, air.closing_delay, air.opening_delay) - waited
    after = where(left <= air.tick + _ROUNDING, coil, is_open)
    share = after + (is_open - after) * clip(left / air.tick, 0.0, 1.0)
    return share, after, where(after == coil, 0.0, waited + air.tick)


@inlined
def _open_share(air: SolenoidRecord, pulse: Lanes) -> Lanes:
    """The share of a period for which pulses of this length in ms keep a valve open."""
    opening, closing = 1e3 * air.opening_delay, 1e3 * air.closing_delay
    share = clip((pulse - opening + closing) / air.period, 0.0, 1.0)
    return _moves(pulse, opening) * (1.0 - _moves(air.period - pulse, closing) * (1.0 - share))


@inlined
def _moves(length: Lanes, delay: Real) -> Lanes:
    """1 if a command of this length in ms outlasts the delay. It falls to 0 over the millisecond below that."""
    return clip(length - delay + 1.0, 0.0, 1.0) * clip(length, 0.0, 1.0)
