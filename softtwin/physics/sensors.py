"""Sensors: noise, quantisation and delay."""

from typing import Annotated

from pydantic import Field

from softtwin.compiled import Lanes, Record, Words, inlined, nearest, where
from softtwin.compiled.random import noise
from softtwin.parameters import Angle, Duration, Parameters
from softtwin.units import Unit

MAX_DELAY = 0.2


class PressureSensor(Parameters):
    """A pressure transmitter and its converter. The defaults are assumed: 12 bits over 250 kPa."""

    noise: Annotated[float, Unit("Pa"), Field(ge=0)] = 50.0
    """Standard deviation of one sample."""
    resolution: Annotated[float, Unit("Pa"), Field(ge=0)] = 61.0
    """Size of one step of the converter; 0 for none."""
    response_time: Duration = 0.001
    """Time constant of the sensor and its tube."""


class PoseSensor(Parameters):
    """The sensor that measures the pose, such as motion capture. The defaults are assumed."""

    noise: Annotated[Angle, Field(ge=0)] = 3e-4
    """Standard deviation of one sample."""
    resolution: Annotated[Angle, Field(ge=0)] = 1e-4
    """Size of one step of the output; 0 for none."""
    delay: Annotated[Duration, Field(le=MAX_DELAY)] = 0.01
    """Age of a pose when it arrives."""


class PositionSensor(PoseSensor):
    """A pose sensor for a robot whose pose is a position. The defaults are assumed."""

    noise: Annotated[float, Unit("m", "mm"), Field(ge=0)] = 1e-4
    """Standard deviation of one sample."""
    resolution: Annotated[float, Unit("m", "mm"), Field(ge=0)] = 1e-5
    """Size of one step of the output; 0 for none."""


class SensorRecord(Record):
    """The fields that `measure` needs: a sensor's parameters, and the state of its noise generator."""

    noise = resolution = per_resolution = Lanes()
    generator = Words()


def sensor_fields(sensor: PressureSensor | PoseSensor) -> dict[str, float]:
    """Return a sensor's parameters under their names in `SensorRecord`."""
    per_resolution = 1 / sensor.resolution if sensor.resolution else 0.0
    return {"noise": sensor.noise, "resolution": sensor.resolution, "per_resolution": per_resolution}


@inlined
def measure(sensor: SensorRecord, value: Lanes) -> Lanes:
    """Return a measurement of `value`: noise is added, and the sum is quantised."""
    sensor.generator, sample = noise(sensor.generator)
    noisy = value + sensor.noise * sample
    return where(sensor.resolution > 0.0, sensor.resolution * nearest(noisy * sensor.per_resolution), noisy)
