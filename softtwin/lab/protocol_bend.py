"""The paper's protocol for a data set: a sweep of pressures under each of many payloads."""

import math
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.parameters import Duration, Mass, Parameters, Pressure

_MAX_PRESSURES = 9


class Sweep(NamedTuple):
    """One payload in kg, and the rising setpoints in Pa that it is seen at."""

    payload: float
    setpoints: Array


class Protocol(Parameters):
    """The pressures and payloads to measure. The defaults are Mei et al.'s: 9 pressures from 20 kPa by 100 payloads."""

    samples: Annotated[int, Field(ge=1, le=1_000_000)] = 900
    lowest_pressure: Pressure | None = None
    """Lowest setpoint. If left out, a fifth of the highest."""
    highest_pressure: Pressure | None = None
    """Highest setpoint. If left out, the rig's limit, or the highest pressure that its twin was fitted on."""
    lightest: Mass = 3.61e-3
    heaviest: Mass = 29.05e-3
    settle: Annotated[Duration, Field(le=600)] = 3.0
    """The least time at each pressure before its picture. The wait goes on while the actuator still moves."""
    smoothing: Annotated[Duration, Field(le=10)] = 0.1
    """σ of the Gaussian average of the pressure around the picture. 0 takes one reading."""

    @model_validator(mode="after")
    def _payloads_rise(self) -> Self:
        if self.lightest > self.heaviest:
            raise InvalidValueError(f"lightest ({self.lightest:g} kg) is above heaviest ({self.heaviest:g} kg)")
        return self

    def sweeps(self, limit: float, jitter: np.random.Generator | None = None, fitted: float = math.inf) -> list[Sweep]:
        """Plan exactly `samples` points on a grid. `jitter` moves each by up to half a step, within the ranges."""
        high = min(limit, fitted) if self.highest_pressure is None else self.highest_pressure
        low = high / 5 if self.lowest_pressure is None else self.lowest_pressure
        if not low <= high <= limit:
            raise InvalidValueError(
                f"the pressures must rise, and stay within the rig's limit of {limit / 1e3:g} kPa; "
                f"got {low / 1e3:g} to {high / 1e3:g} kPa"
            )
        count = math.ceil(self.samples / min(math.isqrt(self.samples), _MAX_PRESSURES))
        shares = _levels(count, jitter)
        if count > 1:
            shares[[0, -1]] = 0, 1  # Payload errors are in percent of this range, so it stays whole.
        sizes = np.diff(np.arange(count + 1) * self.samples // count)
        return [
            Sweep(self.lightest + share * (self.heaviest - self.lightest), low + (high - low) * _levels(size, jitter))
            for share, size in zip(shares.tolist(), sizes.tolist(), strict=True)
        ]


def _levels(count: int, jitter: np.random.Generator | None) -> Array:
    """Return even steps from 0 to 1. Jitter that would leave that range is mirrored into it."""
    levels = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    if jitter is not None:
        levels += jitter.uniform(-0.5, 0.5, count) / max(count - 1, 1)
    return 1 - abs(1 - abs(levels))
