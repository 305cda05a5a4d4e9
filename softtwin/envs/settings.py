"""The tasks, and the settings that `gym.make` takes for them.

`pushing` and `reaching` describe their own. Every tracking task has this outline, and docs/envs.md gives the numbers.

- Actions: float32 in [−1, 1]; values outside are clipped. See `allocation`.
- Observations: the measured pose, its velocity, the measured pressures, the last action, and a preview of
  the reference. See `ObservationLayout`.
- Reward: minus the tracking error, as the root mean square over the axes, over the task's scale.
- Start: vented and at rest under the payload, with the reference at zero.
- End: truncated after `episode_seconds`; never terminated.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from softtwin.envs import actions as allocation
from softtwin.errors import InvalidValueError, unknown
from softtwin.parameters import Duration, Parameters, Pressure
from softtwin.rig import STEP
from softtwin.sim.randomization import Randomization
from softtwin.units import Unit

MAX_EPISODE_SECONDS = 1e6


class TaskSettings(Parameters):
    """The keyword arguments of every task, beside `rig` and `render_mode`."""

    episode_seconds: Annotated[Duration, Field(ge=STEP, le=MAX_EPISODE_SECONDS)] = 10.0
    payload: Annotated[float | tuple[float, float], Unit("kg", "g")] = 0.0
    """On a simulated rig: one mass, or the range that each episode draws from."""
    randomize: bool | Randomization = False
    """Draw a new plant for each episode."""
    pixels: bool = False
    """Observe the cameras' images in place of the pose and its velocity."""
    lower_pressure: Pressure = 0.0
    """The least that a chamber is set to, above the twin's `min_pressure`."""

    @property
    def payload_range(self) -> tuple[float, float]:
        """The least and the greatest payload."""
        return self.payload if isinstance(self.payload, tuple) else (self.payload or 0.0,) * 2

    @property
    def randomization(self) -> Randomization | None:
        """The spreads, if randomisation is on."""
        return Randomization() if self.randomize is True else self.randomize or None

    @property
    def extra_actions(self) -> int:
        """Actions beyond one for each axis of the pose."""
        return 0

    def pressure_limit(self, max_pressure: float) -> float:
        """The most that an action asks for, on a rig with this limit."""
        return max_pressure

    @model_validator(mode="after")
    def _payload_is_a_mass(self) -> Self:
        if not 0 <= self.payload_range[0] <= self.payload_range[1]:
            raise InvalidValueError(f"payload must be at least 0, and a range must rise, got {self.payload}")
        return self


class TrackSettings(TaskSettings):
    """The keyword arguments of every tracking task."""

    reference: Literal["steps", "ramps", "sines"] | None = None
    """One kind only. If left out, the three take turns."""


class ArmTrackSettings(TrackSettings):
    """ArmTrack's keyword arguments."""

    lower_pressure: Pressure = 700.0
    """The paper's lower pressure level p̄: 1.02 bar absolute."""
    stiffness_action: bool = False
    """Add a third action that raises p̄, by up to a third of the pressure limit."""

    @property
    def extra_actions(self) -> int:
        """One, if p̄ is an action."""
        return int(self.stiffness_action)


class ArmPushSettings(TaskSettings):
    """ArmPush's keyword arguments."""

    upper_pressure: Pressure = 30e3
    """The most that a bellow is set to. This much swings the default arm over the whole table."""

    def pressure_limit(self, max_pressure: float) -> float:
        """`upper_pressure`, within the rig's limit."""
        return min(self.upper_pressure, max_pressure)

    @model_validator(mode="after")
    def _pressures_rise(self) -> Self:
        if self.upper_pressure <= self.lower_pressure:
            raise InvalidValueError(f"upper_pressure must be above lower_pressure, {self.lower_pressure:g} Pa")
        return self


class TrunkReachSettings(TaskSettings):
    """TrunkReach's keyword arguments."""

    payload: Annotated[float | tuple[float, float] | None, Unit("kg", "g")] = None  # type: ignore[assignment]
    """On a simulated rig: one mass, or a range. If left out, it is up to a third of the trunk's own."""
    goal: Annotated[tuple[float, float, float] | None, Unit("m", "mm")] = None
    """In the base's frame. If left out, each episode draws one."""


@dataclass(frozen=True)
class Task:
    """What sets one task apart from the others."""

    id: str
    robot: str
    axes: tuple[str, ...]
    """The names of the pose's parts."""
    chambers: tuple[str, ...] | None
    """The names of the pressures. None means any number of them, each with an action of its own."""
    low: float
    high: float
    """The range of the reference, in rad. `high` is also the scale of observations and rewards."""
    allocate: Callable[..., bool]
    idle: Callable[[float, float], float]
    """The action that pushes least, from the lowest and the highest pressure."""
    settings: TaskSettings
    extra_payload: Callable[[Any], float]
    """The most that randomisation adds to the payload of a twin, in kg."""
    rig: str = "twin"
    """What it runs on unless told."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and pickle a task by its id, so that another process uses its own cached kernels."""
        return find_task, (self.id,)

    def chamber_names(self, count: int) -> tuple[str, ...]:
        """On a rig with `count` chambers."""
        return self.chambers or tuple(f"p_{ascii_lowercase[i] if i < 26 else i + 1}" for i in range(count))


BEND_TRACK = Task(
    id="softtwin/BendTrack-v0",
    robot="bend",
    axes=("tip_angle",),
    chambers=("pressure",),
    low=0.0,
    high=math.radians(90),
    allocate=allocation.direct,
    idle=lambda lower, limit: max((lower + limit) / (lower - limit), -1.0),
    settings=TrackSettings(payload=(3.61e-3, 29.05e-3)),
    extra_payload=lambda twin: 0.0,
)

ARM_TRACK = Task(
    id="softtwin/ArmTrack-v0",
    robot="arm",
    axes=("alpha", "beta"),
    chambers=("p_a", "p_b", "p_c"),
    low=-math.radians(25),
    high=math.radians(25),
    allocate=allocation.three_bellows,
    idle=lambda lower, limit: 0.0,
    settings=ArmTrackSettings(),
    extra_payload=lambda twin: twin.arm.mass / 2,
)

ARM_PUSH = replace(
    ARM_TRACK,
    id="softtwin/ArmPush-v0",
    settings=ArmPushSettings(episode_seconds=4.0, lower_pressure=ArmTrackSettings().lower_pressure),
    rig="bullet",
)

TRUNK_REACH = replace(
    BEND_TRACK,
    id="softtwin/TrunkReach-v0",
    robot="trunk",
    axes=("tip_x", "tip_y", "tip_z"),
    chambers=None,
    settings=TrunkReachSettings(episode_seconds=4.0),
)

TASKS = {task.id: task for task in (BEND_TRACK, ARM_TRACK)}
"""Those that track a reference."""
ALL_TASKS = TASKS | {task.id: task for task in (ARM_PUSH, TRUNK_REACH)}


def find_task(name: str) -> Task:
    """The task with this id. The namespace, the version and the letter case may be left out."""
    for task in ALL_TASKS.values():
        if name.lower().removeprefix("softtwin/") in (task.id.lower()[9:], task.id.lower()[9:-3]):
            return task
    raise unknown("environment", name, ALL_TASKS)
