"""The settings that `gym.make` takes for every task. A task adds its own in a subclass."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from softtwin.envs.envelope import Envelope
from softtwin.errors import InvalidValueError
from softtwin.parameters import Duration, Parameters, Pressure
from softtwin.physics.contact.obstacles import Obstacles, checked_obstacles
from softtwin.rig import CONTROL_RATE, MAX_CONTROL_RATE, MIN_CONTROL_RATE
from softtwin.sim.randomization import Randomization
from softtwin.units import Unit

MAX_EPISODE_SECONDS = 1e6


class TaskSettings(Parameters):
    """The keyword arguments of every task, beside `rig`, `estimator` and `render_mode`."""

    control_rate: Annotated[float, Unit("Hz"), Field(ge=MIN_CONTROL_RATE, le=MAX_CONTROL_RATE)] = CONTROL_RATE
    """The number of steps a second."""
    episode_seconds: Annotated[Duration, Field(ge=1 / MAX_CONTROL_RATE, le=MAX_EPISODE_SECONDS)] = 10.0
    """An episode is truncated after this time."""
    payload: Annotated[float | tuple[float, float], Unit("kg", "g")] = 0.0
    """The mass at the tip of a simulated robot, or the range that each episode draws it from."""
    randomize: bool | Randomization = False
    """Whether each episode draws a new plant."""
    pixels: bool = False
    """Whether the cameras' images are observed in place of the pose and its velocity."""
    lower_pressure: Pressure = 0.0
    """The least that a chamber is set to, above the twin's `min_pressure`."""
    envelope: Envelope | Literal["declared"] | None = None
    """The scale, origin, references and payloads. By default they follow the twin, and with "declared" they do not."""
    obstacles: Obstacles = ()
    """Fixed planes, spheres and capsules around a simulated actuator or trunk, or the path of a TOML file of them."""

    @property
    def payload_range(self) -> tuple[float, float]:
        """The least and the greatest payload, in kg."""
        return self.payload if isinstance(self.payload, tuple) else (self.payload or 0.0,) * 2

    @property
    def randomization(self) -> Randomization | None:
        """The spreads of the plant's parameters, or None if randomisation is off."""
        return Randomization() if self.randomize is True else self.randomize or None

    @property
    def extra_actions(self) -> int:
        """The number of actions beyond those that the robot's allocation always takes."""
        return 0

    def pressure_limit(self, max_pressure: float) -> float:
        """The highest pressure that an action asks for, on a rig with this limit."""
        return max_pressure

    @field_validator("obstacles", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        is_table = isinstance(given, list | tuple) and all(isinstance(each, Mapping) for each in given)
        return given if is_table else checked_obstacles(given)

    @model_validator(mode="after")
    def _payload_is_a_mass(self) -> Self:
        if not 0 <= self.payload_range[0] <= self.payload_range[1]:
            raise InvalidValueError(f"payload must be at least 0, and a range must rise, got {self.payload}")
        return self
