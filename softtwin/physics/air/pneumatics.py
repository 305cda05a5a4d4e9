"""The parameters of a robot's air supply: chambers, valves, pump and pressure control. All defaults are assumed."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from softtwin.errors import InvalidValueError
from softtwin.parameters import Duration, Parameters, Pressure
from softtwin.physics.air.bench import BenchRecord
from softtwin.physics.air.flow import SEEPAGE, TICK, AirRecord
from softtwin.physics.sensors import PressureSensor, sensor_fields
from softtwin.units import ATMOSPHERE, Unit

Conductance = Annotated[float, Unit("m^3/(s*Pa)", "L/(s*bar)"), Field(ge=0)]

_VACUUM_MARGIN = 1.5
"""The pressure of the vacuum line, as a multiple of the lowest setpoint."""
_CROSSOVER = 150.0
"""The crossover frequency of the pressure loop under the default gains, in rad/s."""
_CORRECTION = 0.6
"""The share of its error that a fill valve's pulse removes under the default gain, beyond what the least pulse does."""
_TUBES = 3e-6
"""The volume of the tubes between a pump and the valves, in m³. Assumed."""


def _whole_milliseconds(seconds: float) -> float:
    if abs(1e3 * seconds - round(1e3 * seconds)) > 1e-6:
        raise InvalidValueError(f"must be a whole number of milliseconds, got {1e3 * seconds:g} ms")
    return seconds


_Milliseconds = Annotated[Duration, Field(ge=TICK, le=0.2), AfterValidator(_whole_milliseconds)]


class Chamber(Parameters):
    """The volume, leak and gas law of each chamber, with its tube."""

    volume: Annotated[float, Unit("m^3", "mL"), Field(gt=0)] = 3e-4
    """Volume at the rest pose."""
    leak: Conductance = 1e-11
    """Free air lost for each unit of gauge pressure."""
    polytropic_index: Annotated[float, Field(ge=1, le=1.67)] = 1.2
    """Exponent of the gas law: 1 is isothermal, 1.4 is adiabatic."""
    tube_lag: Duration = 0.0
    """Time constant with which the pressure that moves the robot follows the one that is measured."""


class _Valve(Parameters):
    conductance: Annotated[Conductance, Field(gt=0)] = 2.6e-8
    """Sonic conductance C of ISO 6358, fully open to the supply."""
    exhaust_ratio: Annotated[float, Field(gt=0)] = 1.0
    """Conductance to the exhaust, over that to the supply."""
    critical_ratio: Annotated[float, Field(ge=0, le=0.9)] = 0.4
    """Pressure ratio b of ISO 6358, below which the flow is choked."""


class _SpoolValve(_Valve):
    bandwidth: Annotated[float, Unit("Hz"), Field(gt=0)] = 95.0
    """Bandwidth of the spool."""
    dead_band: Annotated[float, Field(ge=0, le=0.9)] = 0.08
    """Share of the stroke, each way, in which little air flows."""


class ProportionalValve(_SpoolValve):
    """A spool valve that sets a flow; a `PressureLoop` drives it. The defaults follow a Festo MPYE-5-1/8-HF."""

    kind: Literal["proportional"] = "proportional"
    offset: Annotated[float, Field(ge=-0.5, le=0.5)] = 0.01
    """Command, as a share of the stroke, at the middle of the dead band."""


class Regulator(_SpoolValve):
    """A valve that regulates the pressure by itself, in proportion to its error."""

    kind: Literal["regulator"] = "regulator"
    conductance: Annotated[Conductance, Field(gt=0)] = 5e-10
    """Sonic conductance C of ISO 6358, fully open to the supply."""
    band: Annotated[Pressure, Field(gt=0)] = 15e3
    """Pressure error that opens the valve fully."""
    bias: Annotated[float, Unit("Pa", "kPa")] = 0.0
    """How far above its setpoint the pressure settles."""
    venting_lag: Duration = 0.0
    """How much longer than the spool's own lag its exhaust takes to open."""


class Solenoid(_Valve):
    """On/off valves that the board drives by PWM. The defaults are assumed, for a miniature valve."""

    kind: Literal["solenoid"] = "solenoid"
    layout: Literal["fill-and-vent", "three-way"] = "fill-and-vent"
    """Two valves for each chamber, which hold its air when both are off, or one that always either fills or vents."""
    conductance: Annotated[Conductance, Field(gt=0)] = 3e-10
    """Sonic conductance C of ISO 6358, fully open to the supply."""
    period: _Milliseconds = 0.02
    """Period of the PWM."""
    min_pulse: Annotated[Duration, Field(gt=0)] = 0.004
    """Shortest pulse that the board sends. It is rounded up to whole milliseconds."""
    opening_delay: Duration = 0.003
    """Time from power to flow. A shorter pulse does not open the valve."""
    closing_delay: Duration = 0.002
    """Time for which the flow goes on after the power."""
    averaged: bool = False
    """Whether to simulate the mean flow of the pulses, which is smooth and has no ripple, in place of each pulse."""

    @model_validator(mode="after")
    def _pulses_fit(self) -> Self:
        if 2 * self.least_pulse > round(1e3 * self.period):
            raise InvalidValueError(f"min_pulse ({self.least_pulse} ms) must be at most half of the period")
        return self

    @property
    def least_pulse(self) -> int:
        """`min_pulse` in whole milliseconds."""
        return max(math.ceil(1e3 * self.min_pulse - 1e-6), 1)

    @property
    def lag(self) -> float:
        """The time constant, in s, by which the averaged model's flow follows its law."""
        averaging = 0.25 * self.period * (self.layout == "three-way")  # Its loop acts on the last period's mean.
        return TICK + averaging + 0.5 * (self.opening_delay + self.closing_delay)


class Pump(Parameters):
    """A pump that all chambers share. It runs all the time, and a relief valve holds its line to `supply_pressure`.

    At x times its stall pressure it delivers free_flow (1 − x)(1 − curvature x). The defaults are assumed, for a small
    diaphragm pump.
    """

    free_flow: Annotated[float, Unit("m^3/s", "L/min"), Field(gt=0)] = 5e-5
    """Free air that it delivers against no pressure."""
    stall_pressure: Annotated[Pressure, Field(gt=0)] = 180e3
    """Pressure against which it delivers nothing."""
    curvature: Annotated[float, Field(ge=-1, le=1)] = 0.0
    """How far its pressure-flow curve sags below a straight line."""
    tank: Annotated[float, Unit("m^3", "mL"), Field(ge=0)] = 0.0
    """Volume of the tank between the pump and the valves; 0 for none. It is full after a reset."""


class PressureLoop(Parameters):
    """The board's PI pressure loop (Hofer et al., equations 11 to 13). A regulator uses only its slew limit.

    Gains that are left out are set from the chamber's volume and the valve's conductance.
    """

    kp: Annotated[float | None, Unit("1/Pa", "1/kPa"), Field(ge=0)] = None
    """Share of the valve's stroke, or of the PWM period, for each unit of pressure error."""
    integral_time: Annotated[Duration, Field(gt=0)] = 0.04
    """kp over the integral gain. If kp is left out, it is at least four times the lag of the valve and the sensor."""
    slew_rate: Annotated[float, Unit("Pa/s", "kPa/s"), Field(gt=0)] = 600e3
    """The fastest that a setpoint may move."""
    tick: _Milliseconds = TICK
    """Time between two runs of the loop. A rig sets it to that of its board."""
    tolerance: Annotated[float | None, Unit("Pa", "kPa"), Field(ge=0)] = None
    """Error within which a fill and a vent valve stay closed. If left out, it suits the least pulse and the noise."""


class Pneumatics(Parameters):
    """The air system between a pressure setpoint and a chamber. All chambers of a robot are alike."""

    max_pressure: Annotated[Pressure, Field(gt=0)] = 90e3
    """Highest setpoint."""
    min_pressure: Annotated[float, Unit("Pa", "kPa"), Field(ge=-ATMOSPHERE, le=0)] = 0.0
    """Lowest setpoint. Below zero, the valves exhaust into a vacuum line."""
    supply_pressure: Pressure = 150e3
    chamber: Chamber = Chamber()
    valve: Annotated[ProportionalValve | Regulator | Solenoid, Field(discriminator="kind")] = ProportionalValve()
    loop: PressureLoop = PressureLoop()
    sensor: PressureSensor = PressureSensor()
    pump: Pump | None = None
    """The pump, if the supply is not a line of constant pressure."""

    @model_validator(mode="after")
    def _supply_is_enough(self) -> Self:
        if self.supply_pressure < self.max_pressure:
            raise InvalidValueError(
                f"supply_pressure ({self.supply_pressure:g} Pa) is below max_pressure ({self.max_pressure:g} Pa)"
            )
        return self

    @model_validator(mode="after")
    def _solenoids_suit_the_loop(self) -> Self:
        if isinstance(self.valve, Solenoid):
            period, tick = round(1e3 * self.valve.period), round(1e3 * self.loop.tick)
            if period % tick:
                raise InvalidValueError(f"valve.period ({period} ms) must be a multiple of loop.tick ({tick} ms)")
            if self.min_pressure:
                raise InvalidValueError("solenoid valves have no vacuum line, so min_pressure must be 0")
        return self

    @property
    def full_pressure(self) -> float:
        """The pressure before the valves while no air flows, in Pa."""
        return min(self.supply_pressure, self.pump.stall_pressure) if self.pump else self.supply_pressure

    def averaged(self) -> Self:
        """This air with its solenoid valves averaged, if it has any."""
        if not isinstance(self.valve, Solenoid):
            return self
        return self.replace(valve={"averaged": True}, loop={"tolerance": self.tolerance()})

    def tolerance(self) -> float:
        """The error in Pa within which a fill and a vent valve stay closed."""
        if self.loop.tolerance is not None:
            return self.loop.tolerance
        # A narrower band would let one least pulse jump across it, or let noise leave it, and the valves would chatter.
        return max(0.75 * self._least_step(), 3 * self.sensor.noise + self.sensor.resolution)

    def gains(self) -> tuple[float, float]:
        """The proportional gain in 1/Pa and the integral gain in 1/(Pa s) that move the valve."""
        if isinstance(self.valve, Regulator):
            return 1 / self.valve.band, 0.0
        kp, integral_time = self.loop.kp, self.loop.integral_time
        if isinstance(self.valve, Solenoid):
            period = self.valve.period
            if self.valve.layout == "fill-and-vent":
                return _CORRECTION / (period * self._fastest_change()) if kp is None else kp, 0.0
            if kp is None:  # The duty moves both the inflow and the outflow, and the mean error is half a period old.
                lag = period + self.valve.opening_delay + self.sensor.response_time
                kp, integral_time = 0.4 / (lag * self._fastest_change()), max(integral_time, 6 * lag)
        elif kp is None:
            flow = self.valve.conductance * (self.supply_pressure + ATMOSPHERE)
            lag = self.loop.tick + self.sensor.response_time + 1 / (math.tau * self.valve.bandwidth)
            crossover = min(_CROSSOVER, 0.6 / lag)
            kp = crossover * self.chamber.volume / (self.chamber.polytropic_index * ATMOSPHERE * flow)
            # A chamber integrates the flow, so the loop is unstable if its integral is quicker than its lag.
            integral_time = max(integral_time, 4 * lag)
        return kp, kp / integral_time

    def layout(self, chambers: int) -> np.dtype:
        """The layout of the record that holds this air's parameters and state, for this many chambers."""
        return (BenchRecord if self._is_bench else AirRecord).layout(chambers=chambers)

    def fields(self, tick: float = TICK) -> dict[str, Any]:
        """The parameters under their names in `layout`, for ticks of this length in s."""
        valve, sensor = self.valve, self.sensor
        kp, ki = self.gains()
        bias, venting_lag = (valve.bias, valve.venting_lag) if isinstance(valve, Regulator) else (0.0, 0.0)
        if isinstance(valve, Solenoid):
            spool_rate, dead_band = 1 / valve.lag, 0.0
        else:
            spool_rate, dead_band = math.tau * valve.bandwidth, valve.dead_band
        return {
            "max_pressure": self.max_pressure,
            "min_pressure": self.min_pressure,
            "supply": self.supply_pressure,
            "exhaust": max(_VACUUM_MARGIN * self.min_pressure, -0.99 * ATMOSPHERE),
            **dict(self.chamber),
            "tick": tick,
            "imperfect": bool(bias or venting_lag),
            "bias": bias,
            "conductance": valve.conductance,
            "exhaust_ratio": valve.exhaust_ratio,
            "critical_ratio": valve.critical_ratio,
            "spool_lag": _lag(tick, 1 / spool_rate),
            "venting_lag": _lag(tick, 1 / spool_rate + venting_lag),
            "spool_rate": spool_rate,
            "venting_rate": 1 / (1 / spool_rate + venting_lag),
            "sensor_rate": 1 / max(sensor.response_time, 1e-12),
            "dead_band": dead_band,
            "opening_slope": 1 / (1 - (1 - SEEPAGE) * dead_band),
            "subsonic_slope": 1 / (1 - valve.critical_ratio),
            "offset": valve.offset if isinstance(valve, ProportionalValve) else 0.0,
            "self_regulating": isinstance(valve, Regulator),
            "kp": kp,
            "ki": ki,
            "slew_rate": self.loop.slew_rate,
            **sensor_fields(sensor),
            "sensor_lag": _lag(tick, sensor.response_time),
            **(self._bench_fields() if self._is_bench else {}),
        }

    @property
    def _is_bench(self) -> bool:
        return isinstance(self.valve, Solenoid) or self.pump is not None or round(self.loop.tick / TICK) > 1

    def _bench_fields(self) -> dict[str, Any]:
        valve, pump, loop_tick = self.valve, self.pump or Pump(), round(1e3 * self.loop.tick)
        fields = {
            "loop_tick": loop_tick,
            "period": loop_tick,
            **dict.fromkeys(("pumped", "pumping"), self.pump is not None),
            "pump_flow": pump.free_flow,
            "stall_pressure": pump.stall_pressure,
            "curvature": pump.curvature,
            "line_volume": pump.tank + _TUBES,
            "line": self.full_pressure,
        }
        if not isinstance(valve, Solenoid):
            return fields
        return fields | {
            "solenoid": True,
            "three_way": valve.layout == "three-way",
            "averaged": valve.averaged,
            "period": round(1e3 * valve.period),
            "min_pulse": valve.least_pulse,
            "opening_delay": valve.opening_delay,
            "closing_delay": valve.closing_delay,
            "feedforward": 1 / self.supply_pressure,
            "tolerance": self.tolerance(),
        }

    def _fastest_change(self) -> float:
        """The most Pa/s by which an open solenoid valve fills or vents a chamber at rest."""
        filling = self.full_pressure + ATMOSPHERE
        venting = self.valve.exhaust_ratio * (self.max_pressure + ATMOSPHERE)
        per_flow = self.chamber.polytropic_index * ATMOSPHERE / self.chamber.volume
        return per_flow * self.valve.conductance * max(filling, venting)

    def _least_step(self) -> float:
        """The most Pa by which a solenoid valve's least pulse changes the pressure."""
        if not isinstance(valve := self.valve, Solenoid):
            return 0.0
        return self._fastest_change() * max(1e-3 * valve.least_pulse - valve.opening_delay + valve.closing_delay, 0.0)


def _lag(tick: float, time_constant: float) -> float:
    """The share of its error that a first-order lag makes up in one tick."""
    return -math.expm1(-tick / time_constant) if time_constant else 1.0
