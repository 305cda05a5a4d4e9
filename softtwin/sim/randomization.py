"""Domain randomisation: each robot of a batch gets its own parameters, drawn from its seed at each reset."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from softtwin.checks import Array
from softtwin.compiled.random import Keys, draw
from softtwin.parameters import Duration, Mass, Parameters

Spread = Annotated[float, Field(ge=0, le=0.9)]

_SCALED = (
    *("stiffness", "gain", "damping", "mass", "creep", "hysteresis"),
    *("volume", "conductance", "leak", "opening_delay", "pump_flow"),
)


class Randomization(Parameters):
    """The spreads of domain randomisation. A spread x scales its parameter by a uniform factor from 1 − x to 1 + x."""

    stiffness: Spread = 0.2
    gain: Spread = 0.2
    """Spread of the moment or torque per pressure, of all chambers together."""
    imbalance: Spread = 0.05
    """Further spread of each chamber's gain, in a robot that has several."""
    damping: Spread = 0.3
    mass: Spread = 0.1
    creep: Spread = 0.5
    hysteresis: Spread = 0.5
    volume: Spread = 0.2
    conductance: Spread = 0.2
    leak: Spread = 0.9
    opening_delay: Spread = 0.3
    """Spread of the time that solenoid valves take to open."""
    pump_flow: Spread = 0.2
    extra_delay: Annotated[Duration, Field(le=0.1)] = 0.02
    """The most that is added to the pose sensor's delay."""
    extra_payload: Mass | None = None
    """The most that is added to the task's payload. If left out, the task chooses."""

    def apply(self, fields: dict[str, Any], seeds: Keys) -> dict[str, Any]:
        """Return `fields` with each randomised parameter replaced by one value for each seed."""
        scaled = dict(fields)
        for name in filter(fields.__contains__, _SCALED):
            scaled[name] = np.multiply.outer(self._factors(name, seeds), fields[name])
        if np.ndim(fields.get("gain", 0)):
            scaled["gain"] *= self._factors("imbalance", seeds, len(fields["gain"]))
        if "delay" in fields:
            scaled["delay"] = fields["delay"] + draw(seeds, "delay", 0.0, self.extra_delay)
        return scaled

    def stiffening(self) -> float:
        """The greatest factor on the air's stiffness, relative to the robot's damping or a regulator's speed."""
        gain = ((1 + self.gain) * (1 + self.imbalance)) ** 2
        body = gain / min((1 - self.stiffness) * (1 - self.damping), 1 - self.mass)
        return max(body, 1 + self.conductance) / (1 - self.volume)

    def _factors(self, name: str, seeds: Keys, count: int | None = None) -> Array:
        spread = getattr(self, name)
        return draw(seeds, name, 1 - spread, 1 + spread, count)
