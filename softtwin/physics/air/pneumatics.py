"""The parameters of a robot's air supply: chambers, valves and pressure control. All defaults are assumed."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from softtwin.errors import InvalidValueError
from softtwin.parameters import Duration, Parameters, Pressure
from softtwin.physics.air.flow import SEEPAGE, TICK
from softtwin.physics.sensors import PressureSensor, sensor_fields
from softtwin.units import ATMOSPHERE, Unit

Conductance = Annotated[float, Unit("m^3/(s*Pa)", "L/(s*bar)"), Field(ge=0)]

_VACUUM_MARGIN = 1.5
"""The pressure of the vacuum line, as a multiple of the lowest setpoint."""
_CROSSOVER = 150.0
"""The crossover frequency of the pressure loop under the default gains, in rad/s."""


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
    bandwidth: Annotated[float, Unit("Hz"), Field(gt=0)] = 95.0
    """Bandwidth of the spool."""
    dead_band: Annotated[float, Field(ge=0, le=0.9)] = 0.08
    """Share of the stroke, each way, in which little air flows."""


class ProportionalValve(_Valve):
    """A spool valve that sets a flow; a `PressureLoop` drives it. The defaults follow a Festo MPYE-5-1/8-HF."""

    kind: Literal["proportional"] = "proportional"
    offset: Annotated[float, Field(ge=-0.5, le=0.5)] = 0.01
    """Command, as a share of the stroke, at the middle of the dead band."""


class Regulator(_Valve):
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


class PressureLoop(Parameters):
    """The 1 kHz loop on the board (Hofer et al., equations 11 to 13). A regulator uses only the slew limit.

    Gains that are left out are set from the chamber's volume and the valve's conductance.
    """

    kp: Annotated[float | None, Unit("1/Pa", "1/kPa"), Field(ge=0)] = None
    """Share of the valve's stroke for each unit of pressure error."""
    integral_time: Annotated[Duration, Field(gt=0)] = 0.04
    """kp over the integral gain. If kp is left out, it is at least four times the lag of the valve and the sensor."""
    slew_rate: Annotated[float, Unit("Pa/s", "kPa/s"), Field(gt=0)] = 600e3
    """The fastest that a setpoint may move."""


class Pneumatics(Parameters):
    """Everything between a pressure setpoint and a chamber. All chambers of a robot are alike."""

    max_pressure: Annotated[Pressure, Field(gt=0)] = 90e3
    """Highest setpoint."""
    min_pressure: Annotated[float, Unit("Pa", "kPa"), Field(ge=-ATMOSPHERE, le=0)] = 0.0
    """Lowest setpoint. Below zero, the valves exhaust into a vacuum line."""
    supply_pressure: Pressure = 150e3
    chamber: Chamber = Chamber()
    valve: Annotated[ProportionalValve | Regulator, Field(discriminator="kind")] = ProportionalValve()
    loop: PressureLoop = PressureLoop()
    sensor: PressureSensor = PressureSensor()

    @model_validator(mode="after")
    def _supply_is_enough(self) -> Self:
        if self.supply_pressure < self.max_pressure:
            raise InvalidValueError(
                f"supply_pressure ({self.supply_pressure:g} Pa) is below max_pressure ({self.max_pressure:g} Pa)"
            )
        return self

    def gains(self) -> tuple[float, float]:
        """The proportional gain in 1/Pa and the integral gain in 1/(Pa s) that move the spool."""
        if isinstance(self.valve, Regulator):
            return 1 / self.valve.band, 0.0
        kp, integral_time = self.loop.kp, self.loop.integral_time
        if kp is None:
            flow = self.valve.conductance * (self.supply_pressure + ATMOSPHERE)
            lag = TICK + self.sensor.response_time + 1 / (math.tau * self.valve.bandwidth)
            crossover = min(_CROSSOVER, 0.6 / lag)
            kp = crossover * self.chamber.volume / (self.chamber.polytropic_index * ATMOSPHERE * flow)
            # A chamber integrates the flow, so the loop is unstable if its integral is quicker than its lag.
            integral_time = max(integral_time, 4 * lag)
        return kp, kp / integral_time

    def fields(self, tick: float = TICK) -> dict[str, Any]:
        """The parameters under their names in `air_layout`, for ticks of this length in s."""
        valve, sensor = self.valve, self.sensor
        kp, ki = self.gains()
        bias, venting_lag = (valve.bias, valve.venting_lag) if isinstance(valve, Regulator) else (0.0, 0.0)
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
            "spool_lag": _lag(tick, 1 / (math.tau * valve.bandwidth)),
            "venting_lag": _lag(tick, 1 / (math.tau * valve.bandwidth) + venting_lag),
            "spool_rate": math.tau * valve.bandwidth,
            "venting_rate": 1 / (1 / (math.tau * valve.bandwidth) + venting_lag),
            "sensor_rate": 1 / max(sensor.response_time, 1e-12),
            "dead_band": valve.dead_band,
            "opening_slope": 1 / (1 - (1 - SEEPAGE) * valve.dead_band),
            "subsonic_slope": 1 / (1 - valve.critical_ratio),
            "offset": valve.offset if isinstance(valve, ProportionalValve) else 0.0,
            "self_regulating": isinstance(valve, Regulator),
            "kp": kp,
            "ki": ki,
            "slew_rate": self.loop.slew_rate,
            **sensor_fields(sensor),
            "sensor_lag": _lag(tick, sensor.response_time),
        }


def _lag(tick: float, time_constant: float) -> float:
    """The share of its error that a first-order lag makes up in one tick."""
    return -math.expm1(-tick / time_constant) if time_constant else 1.0
