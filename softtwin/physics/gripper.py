"""A gripper: identical bending fingers, spaced evenly around a palm."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from softtwin import checks
from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.parameters import Angle, Parameters
from softtwin.physics.beam.model import Beam
from softtwin.physics.curves.spiral import Spiral
from softtwin.physics.runs import resized
from softtwin.units import Unit

FEWEST_FINGERS, MOST_FINGERS = 2, 6
_PALM_RADIUS, _FINGER_RADIUS = 0.25, 0.05
"""The radii that are assumed where none is given, as shares of a finger's length."""
_WIDEST_PALM = 20.0
"""The largest radius of a palm, in finger lengths."""


class Mounts(NamedTuple):
    """Where each finger is clamped. Each array has shape (fingers, 3), in the world's frame."""

    base: Array
    along: Array
    """The direction in which a straight finger points."""
    inward: Array
    """The direction in which it starts to curl."""


class Gripper(Parameters):
    """Two to six identical fingers around a palm. Pressure curls each towards the palm's axis, in a plane of its own.

    The world's frame has its origin at the middle of the palm, and z up. Without a tilt the fingers hang down, and the
    first is on the side of +x. A finger is rigid across its plane, so it feels only the gravity that lies in it.
    """

    finger: Beam = Beam()
    """Every finger. The palm sets its direction, so its base_angle is not used."""
    fingers: Annotated[int, Field(ge=FEWEST_FINGERS, le=MOST_FINGERS)] = 3
    """Number of fingers."""
    shared_line: bool = True
    """Whether one air line feeds all fingers. If not, each has its own."""
    palm_radius: Annotated[float | None, Unit("m", "mm"), Field(gt=0)] = None
    """Distance from the palm's axis to each finger's centre line. If left out, a quarter of a finger's length."""
    splay: Annotated[Angle, Field(ge=-math.pi / 4, le=math.pi / 2)] = math.radians(20)
    """Angle by which each finger points outwards from the palm's axis."""
    tilt: Angle = 0.0
    """Direction of the palm's axis: 0 is down, 90 deg is level along +x, and 180 deg is up."""

    @model_validator(mode="after")
    def _can_close(self) -> Self:
        if self.finger.moment_per_pressure <= 0:
            raise InvalidValueError(
                "finger.moment_per_pressure must be above zero, so that pressure closes the gripper"
            )
        if self.base_radius > _WIDEST_PALM * self.finger.length:
            raise InvalidValueError(
                f"palm_radius is {self.base_radius:g} m, and a finger is only {self.finger.length:g} m long: give it "
                'in m, or with its unit as in "30 mm"'
            )
        if self.base_radius * math.sin(math.pi / self.fingers) < self.finger_radius:
            raise InvalidValueError(
                f"{self.fingers} fingers of radius {1e3 * self.finger_radius:g} mm overlap on a palm of radius "
                f"{1e3 * self.base_radius:g} mm: give a larger palm_radius"
            )
        return self

    @property
    def lines(self) -> int:
        """The number of air lines."""
        return 1 if self.shared_line else self.fingers

    @property
    def base_radius(self) -> float:
        """The palm's radius in m: `palm_radius`, or the value that is assumed in its place."""
        return self.palm_radius or _PALM_RADIUS * self.finger.length

    @property
    def finger_radius(self) -> float:
        """A finger's radius in m. If the beam has none, it is assumed to be a twentieth of the length."""
        return self.finger.radius or _FINGER_RADIUS * self.finger.length

    @property
    def axis(self) -> Array:
        """The direction in which the palm faces."""
        return np.array([math.sin(self.tilt), 0.0, -math.cos(self.tilt)])

    def meeting_bend(self) -> float:
        """Return the bend in rad at which neighbouring fingers would touch if they were circular arcs, or else π."""
        bends = np.radians(np.arange(1.0, 181.0))
        tips = self.base_radius + self.finger.length * (np.cos(bends - self.splay) - math.cos(self.splay)) / bends
        return float(bends[tips * math.sin(math.pi / self.fingers) <= self.finger_radius].min(initial=math.pi))

    def mounts(self) -> Mounts:
        """Return each finger's clamp in the world's frame."""
        turns = math.tau * np.arange(self.fingers) / self.fingers
        first = math.cos(self.tilt), 0.0, math.sin(self.tilt)
        outward = np.outer(np.cos(turns), first) + np.outer(np.sin(turns), (0.0, 1.0, 0.0))
        cos, sin = math.cos(self.splay), math.sin(self.splay)
        return Mounts(self.base_radius * outward, cos * self.axis + sin * outward, sin * self.axis - cos * outward)

    def beams(self) -> tuple[Beam, ...]:
        """Return each finger as a beam in its own plane, with the base angle and the gravity that it has there."""
        _, along, inward = self.mounts()
        rises = np.column_stack([along[:, 2], inward[:, 2]]).round(12)
        finger = self.finger.replace(radius=self.finger_radius)
        return tuple(
            finger.replace(base_angle=math.atan2(*rise), gravity=finger.gravity * math.hypot(*rise)) for rise in rises
        )

    def equilibrium(self, pressure: ArrayLike = 0.0, payload: ArrayLike = 0.0) -> "GripperShape":
        """Return the shape that the gripper settles into when its fingers touch nothing, not even one another.

        Args:
            pressure: in Pa gauge: one number for all fingers, or an array of shape (..., lines).
            payload: a point mass at each tip, in kg.
        """
        pressure = checks.finite("pressure", pressure)
        pressure = checks.vectors("pressure", pressure, self.lines) if pressure.ndim else pressure[None]
        fingers = enumerate(self.beams())
        modes = [beam.equilibrium(pressure[..., i % pressure.shape[-1]], payload).modes for i, beam in fingers]
        terms = max(each.shape[-1] for each in modes)
        return self.shape(np.stack([resized(each, terms) for each in modes], axis=-2))

    def shape(self, modes: ArrayLike) -> "GripperShape":
        """Return the shape whose fingers have these `Spiral.modes`, of shape (..., fingers, count)."""
        return GripperShape(self, Spiral.from_modes(np.asarray(modes, float), self.finger.length, 0.0))


@dataclass(frozen=True)
class GripperShape:
    """The shape of a gripper, or a batch of shapes."""

    gripper: Gripper
    fingers: Spiral
    """Each finger in its own plane, with x along its clamp and y inwards. The batch has shape (..., fingers)."""

    def __getitem__(self, index: Any) -> "GripperShape":
        """Index the batch, whose axes come before the fingers'."""
        return self.gripper.shape(self.fingers.modes[(*np.index_exp[index], slice(None), slice(None))])

    @property
    def bends(self) -> Array:
        """The angle from each finger's base to its tip, of shape (..., fingers)."""
        return np.asarray(self.fingers.modes[..., 0])

    def points(self, count: int = 40) -> Array:
        """Return points along each finger's centre line, of shape (..., fingers, count, 3), in the world's frame."""
        base, along, inward = (each[:, None] for each in self.gripper.mounts())
        planar = self.fingers.position(np.linspace(0, self.gripper.finger.length, count))
        return np.asarray(base + planar[..., :1] * along + planar[..., 1:] * inward)
