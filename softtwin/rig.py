"""The interface between tasks and robots: anything that is a `Rig` runs every env, controller and command."""

import numbers
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from softtwin.checks import Array, Mask
from softtwin.errors import InvalidValueError
from softtwin.parameters import Parameters

CONTROL_RATE = 50.0
"""The default number of steps a second."""
MIN_CONTROL_RATE, MAX_CONTROL_RATE = 10.0, 200.0
STEP = 1 / CONTROL_RATE
"""The seconds between readings at the default rate."""

Origin = Literal["simulated", "virtual", "real"]


def checked_control_rate(control_rate: float) -> float:
    """Return a control rate in Hz as a float, or refuse one that is not a number from 10 to 200."""
    if not (isinstance(control_rate, numbers.Real) and MIN_CONTROL_RATE <= control_rate <= MAX_CONTROL_RATE):
        raise InvalidValueError(
            f"control_rate must be a number from {MIN_CONTROL_RATE:g} to {MAX_CONTROL_RATE:g} Hz, got {control_rate!r}"
        )
    return float(control_rate)


@dataclass(frozen=True)
class RigSpec:
    """The description of a rig: its robot, sizes, limits and control rate."""

    robot: str
    """The kind of robot, such as "bend" or "arm"."""
    chambers: int
    pose_size: int
    max_pressure: float
    """The highest setpoint, in Pa gauge."""
    origin: Origin
    size: int = 1
    """The length of the batch axis. Hardware is a batch of one."""
    twin: Parameters | None = None
    """The rig's parameters, or its calibrated twin's, for the controllers that need a model."""
    senses_pose: bool = True
    """Whether it measures the pose. If not, `pose` is zero and infinitely old, so it needs an estimator."""
    trusts_synthetic: bool = False
    """Whether an estimator that has seen only synthetic images may control this rig, if it is real."""
    notes: Mapping[str, str] = field(default_factory=dict, hash=False)
    """What a recording should say about the set-up."""
    control_rate: float = CONTROL_RATE
    """The steps a second. The built-in rigs change it with `set_control_rate`, and then need a `reset`."""
    tracks_markers: bool = False
    """Whether its pose sensor is a marker tracker."""

    @property
    def dt(self) -> float:
        """The seconds that one `step` takes."""
        return 1 / self.control_rate


class Reading(NamedTuple):
    """The measurements that a rig reports after a step or a reset.

    Arrays have the batch as their first axis, and never change afterwards. Ages are in s.
    """

    time: Array
    """Seconds since the reset, of shape (B,)."""
    setpoints: Array
    """The setpoints really applied, after the limits on pressure and slew, in Pa gauge, of shape (B, chambers)."""
    pressures: Array
    """The measured pressures, in Pa gauge, of shape (B, chambers)."""
    pressures_age: Array
    pose: Array
    """The measured pose, of shape (B, pose_size): the tip angle or (α, β) in rad, or the tip's position in m."""
    pose_age: Array
    true_pose: Array | None = None
    """The ground truth, for scores alone: the simulated pose, an independent measurement on hardware, or None."""
    bodies: Array | None = None
    """Positions of tracked bodies in m, of shape (B, bodies, 3), on a rig that tracks any."""
    bodies_age: Array | None = None
    images: NDArray[np.uint8] | None = None
    """The cameras' frames, of shape (B, cameras, height, width[, 3]), on a rig with cameras."""
    images_age: Array | None = None


class TrueState(NamedTuple):
    """The exact state of a simulated rig. Every array has the batch as its first axis."""

    pose: Array
    velocity: Array
    pressures: Array
    payload: Array


@runtime_checkable
class Rig(Protocol):
    """The interface of a batch of robots with their valves and sensors, whether simulated or real."""

    @property
    def spec(self) -> RigSpec:
        """The description of this rig."""

    def reset(self, seed: Any = None, mask: Mask | None = None) -> Reading:
        """Bring the robots in `mask`, or all, to rest and vented.

        `seed` is one integer for each robot, or a single one that counts up along the batch.
        """

    def step(self, setpoints: ArrayLike) -> Reading:
        """Apply pressure setpoints of shape (B, chambers), in Pa gauge, for `spec.dt` seconds."""

    def close(self) -> None:
        """Vent and release everything. Closing twice is harmless."""


@runtime_checkable
class SimulatedRig(Rig, Protocol):
    """A rig whose loads can be set and whose true state can be read."""

    def set_load(
        self, payload: ArrayLike | None = None, tip_force: ArrayLike | None = None, mask: Mask | None = None
    ) -> None:
        """Change the payload in kg, or the force on the tip in N. Each holds until it is set again."""

    def true_state(self) -> TrueState:
        """The state now, with no noise or delay."""


def hold(rig: Rig, seconds: float) -> AbstractContextManager[None]:
    """Return a context in which hardware keeps its last setpoints for up to `seconds`, as during a learner's update.

    A rig whose time stands still between steps needs nothing, so the same code runs on all.
    """
    return rig.hold(seconds) if hasattr(rig, "hold") else nullcontext()
