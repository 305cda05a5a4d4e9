"""Sensors: noise, quantisation, delay, zero and gain."""

from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from softtwin.checks import Array
from softtwin.compiled import Lanes, Record, Words, inlined, nearest, where
from softtwin.compiled.random import noise
from softtwin.errors import InvalidValueError
from softtwin.parameters import Angle, Duration, Parameters
from softtwin.units import Unit

MAX_DELAY = 0.2

PerAxis = float | tuple[float, ...]


class PressureSensor(Parameters):
    """A pressure transmitter and its converter. The defaults are assumed: 12 bits over 250 kPa."""

    noise: Annotated[float, Unit("Pa"), Field(ge=0)] = 50.0
    """Standard deviation of one sample."""
    resolution: Annotated[float, Unit("Pa"), Field(ge=0)] = 61.0
    """Size of one step of the converter; 0 for none."""
    response_time: Duration = 0.001
    """Time constant of the sensor and its tube."""


class PoseSensor(Parameters):
    """The sensor that measures the pose, such as motion capture. The defaults are assumed.

    It reads `gain` times the pose in the body's frame, plus `offset`. Each is one value, or one for each axis.
    """

    noise: Annotated[Angle, Field(ge=0)] = 3e-4
    """Standard deviation of one sample."""
    resolution: Annotated[Angle, Field(ge=0)] = 1e-4
    """Size of one step of the output; 0 for none."""
    delay: Annotated[Duration, Field(le=MAX_DELAY)] = 0.01
    """Age of a pose when it arrives."""
    offset: Annotated[PerAxis, Unit("rad", "deg")] = 0.0
    """What the sensor reads where the pose in the body's frame is zero."""
    gain: PerAxis = 1.0
    """Change of the reading for each unit of motion; -1 for a sensor that counts the other way."""

    @model_validator(mode="after")
    def _responds(self) -> Self:
        if not np.all(self.gain):
            raise InvalidValueError("gain must not be zero")
        return self

    def per_axis(self, name: str, axes: int) -> Array:
        """Return the "offset" or the "gain" of each axis of a pose that has this many."""
        if np.shape(value := getattr(self, name)) not in ((), (axes,)):
            raise InvalidValueError(f"pose_sensor.{name} must be one value, or one for each of the pose's {axes} axes")
        return np.full(axes, value, float)

    def to_sensor(self, pose: ArrayLike) -> Array:
        """Convert poses of shape (..., axes) from the body's frame to the sensor's."""
        return np.multiply(self.gain, pose) + self.offset

    def to_body(self, pose: ArrayLike) -> Array:
        """Convert poses of shape (..., axes) from the sensor's frame to the body's."""
        return np.subtract(pose, self.offset) / self.gain


class PositionSensor(PoseSensor):
    """A pose sensor for a robot whose pose is a position. The defaults are assumed."""

    noise: Annotated[float, Unit("m", "mm"), Field(ge=0)] = 1e-4
    """Standard deviation of one sample."""
    resolution: Annotated[float, Unit("m", "mm"), Field(ge=0)] = 1e-5
    """Size of one step of the output; 0 for none."""
    offset: Annotated[PerAxis, Unit("m", "mm")] = 0.0
    """What the sensor reads where the position in the body's frame is zero."""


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
