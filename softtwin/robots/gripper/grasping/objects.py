"""The objects that a gripper grasps, and the ranges of them that suit a given gripper."""

import functools
from os import PathLike
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import field_validator, model_validator

from softtwin.checks import Array
from softtwin.envs.reach import GRAVITY
from softtwin.envs.rigs import TwinInEngine, twin_in
from softtwin.errors import InvalidValueError
from softtwin.parameters import Parameters
from softtwin.physics import Beam, Gripper
from softtwin.rig import STEP
from softtwin.sim import BendTwin, GripperTwin, twin_of
from softtwin.units import Unit

Shape = Literal["sphere", "cylinder", "bar", "cube"]

DEPTH = 0.9
"""The distance from the palm to an object's centre, in finger lengths."""
LINKS, TIME_STEP = 10, 0.004
"""The elements in each finger, and MuJoCo's longest step in s."""

_CLEARANCE = 0.1
"""The share of their travel after which the fingers touch the largest object."""
_SMALLEST, _CLOSING = 0.55, 0.6
"""The smallest is this share of the largest, or else what the fingers reach with this share of their pressure."""
_WEIGHTS = 0.035, 0.7
"""The lightest and the heaviest object's weight, as shares of `grip_force`."""
_QUICK_CLOSING, _SLOWEST = 0.5, 30.0
"""Fingers that close within the first of these seconds get the shortest trial. The second is the longest wait."""


class Objects(Parameters):
    """The ranges that Grasp draws its objects from. Each is uniform, the mass's in its logarithm, or is one value."""

    shape: Shape = "sphere"
    diameter: Annotated[tuple[float, float], Unit("m", "mm")] = (0.06, 0.12)
    mass: Annotated[tuple[float, float], Unit("kg", "g")] = (0.01, 0.1)
    friction: tuple[float, float] = (0.3, 1.0)
    """The coefficient of friction against the fingers."""

    @field_validator("diameter", "mass", "friction", mode="before")
    @classmethod
    def _as_range(cls, given: Any) -> Any:
        return (given, given) if np.isscalar(given) else given

    @model_validator(mode="after")
    def _ranges_rise(self) -> Self:
        for name in ("diameter", "mass", "friction"):
            low, high = getattr(self, name)
            if not 0 < low <= high:
                raise InvalidValueError(f"{name} must be a rising range above zero, got {low:g} to {high:g}")
        return self

    def at(self, shares: Array) -> tuple[Array, Array, Array]:
        """The diameters, masses and frictions at these shares (..., 3) of their ranges."""
        ranges = np.array([self.diameter, np.log(self.mass), self.friction])
        diameter, mass, friction = np.moveaxis(ranges[:, 0] + shares * np.ptp(ranges, axis=1), -1, 0)
        return diameter, np.exp(mass), friction


def gripper_in(rig: Any) -> GripperTwin:
    """The gripper that `rig` describes. An actuator stands for the usual gripper of three copies of it."""
    described = GripperTwin() if isinstance(rig, str) and rig == "mujoco" else twin_in(rig)
    if isinstance(described, TwinInEngine) and described.engine == "mujoco":
        described = described.twin
    if isinstance(described, BendTwin | Beam):
        return GripperTwin.from_actuator(described)
    if isinstance(described, Gripper):
        return GripperTwin.from_actuator(
            BendTwin(), fingers=described.fingers, shared_line=described.shared_line
        ).replace(gripper=described)
    if not isinstance(described, Parameters):
        name = repr(str(rig)) if isinstance(rig, str | PathLike) else type(rig).__name__
        raise InvalidValueError(
            f'the rig {name} has no free object to grasp. Give "mujoco", which needs the [mujoco] extra, or the twin '
            "of a gripper or of an actuator, which then runs in MuJoCo"
        )
    if not isinstance(twin := twin_of(described), GripperTwin):
        raise InvalidValueError(
            f"grasping needs a gripper or an actuator, and this twin is of the {twin.robot!r} robot"
        )
    return twin


def usual_shape(gripper: Gripper) -> Shape:
    """A sphere, or a bar for two fingers, from between which a sphere rolls out sideways."""
    return "sphere" if gripper.fingers > 2 else "bar"


def grip_force(twin: GripperTwin) -> float:
    """The rough size of the summed force in N with which the fingers can press: their moment over their length."""
    finger = twin.gripper.finger
    moment = finger.moment_per_pressure * float(finger.material.effective(twin.usable_pressure))
    return twin.gripper.fingers * moment / finger.length


@functools.lru_cache(16)
def objects_for(twin: GripperTwin) -> Objects:
    """The objects that suit a gripper's size and strength."""
    gripper, pressure = twin.gripper, twin.usable_pressure
    opened = min(_gap(gripper, 0.0), DEPTH * gripper.finger.length)
    closed = max(_gap(gripper, _CLOSING * pressure), 0.0)
    largest = opened - _CLEARANCE * (opened - closed)
    smallest = max(_SMALLEST * largest, closed)
    if largest < gripper.finger_radius:
        raise InvalidValueError("the open fingers leave no room for an object: give a larger splay or palm_radius")
    masses = np.multiply(_WEIGHTS, grip_force(twin) / GRAVITY)
    return Objects(shape=usual_shape(gripper), diameter=_rounded(2 * smallest, 2 * largest), mass=_rounded(*masses))


@functools.lru_cache(16)
def pace_of(twin: GripperTwin) -> float:
    """The seconds that a trial allows for closing, which are at least 1."""
    gripper, rig, pressure = twin.gripper, twin.rig(), twin.usable_pressure
    rest = twin.pose_sensor.to_body(rig.reset(0).true_pose)  # type: ignore[arg-type]
    closed = np.minimum(rest + 0.8 * (gripper.equilibrium(pressure).bends - rest), gripper.meeting_bend())
    seconds, setpoints = 0.0, np.full((1, gripper.lines), pressure)
    while seconds < _SLOWEST and (twin.pose_sensor.to_body(rig.step(setpoints).true_pose) < closed).any():  # type: ignore[arg-type]
        seconds += STEP
    return max(round(seconds / _QUICK_CLOSING, 1), 1.0)


def _gap(gripper: Gripper, pressure: float) -> float:
    """How near to an object's centre any free finger comes, up to this pressure."""
    points = gripper.equilibrium(np.linspace(0, pressure, 12)[:, None] * np.ones(gripper.lines)).points()
    distances = np.linalg.norm(points - DEPTH * gripper.finger.length * gripper.axis, axis=-1)
    return float(distances.min() - gripper.finger_radius)


def _rounded(*values: Any) -> tuple[float, ...]:
    return tuple(float(f"{value:.3g}") for value in values)
