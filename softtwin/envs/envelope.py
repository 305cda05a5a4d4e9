"""`Envelope`: the scale, origin, references and payloads of one task on one robot."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, PositiveFloat

from softtwin.checks import Array
from softtwin.parameters import Mass, Parameters
from softtwin.units import Unit

Pose = tuple[float, ...]

SURFACE_POWERS = np.array([each for each in np.ndindex(5, 5) if sum(each) <= 4])
"""The powers of u and v in each term of `Envelope.surface`."""


class Envelope(Parameters):
    """What a task asks of its robot. Poses are in rad or m, in the pose sensor's frame."""

    scale: PositiveFloat
    """An observed pose is (pose − origin) / scale."""
    origin: Pose
    """The pose that observations count from, and at which the built-in references start."""
    low: Pose = ()
    """The lowest level of a reference on each axis, counted from the origin. Above zero, references rise to it."""
    high: Pose = ()
    """The highest level of a reference on each axis, counted from the origin. Below zero, references fall to it."""
    rounded: bool = False
    """Whether the references stay inside the ellipse through `low` and `high`, and so out of the corners."""
    together: bool = False
    """Whether all axes go from `low` to `high` in step, as they must where one action moves them all."""
    surface: tuple[Pose, ...] = ()
    """For references that lie on a surface, its polynomial over the unit disc, counted from the origin."""
    slowdown: Annotated[float, Field(ge=1)] = 1.0
    """The factor by which the built-in references are slower than on a quick robot."""
    payload: Annotated[tuple[float, float], Unit("kg", "g")] = (0.0, 0.0)
    """The range that each episode draws its payload from."""
    extra_payload: Mass = 0.0
    """The most that randomisation adds to the payload."""

    @property
    def heaviest(self) -> float:
        """The greatest payload of a randomised episode, in kg."""
        return self.payload[1] + self.extra_payload

    @property
    def extent(self) -> Array:
        """The least and the greatest reference (2, axes), counted from the origin, with their start included."""
        return np.array([np.minimum(self.low, 0.0), np.maximum(self.high, 0.0)])

    @property
    def span(self) -> float:
        """The widest range of the built-in references along an axis, with their start included."""
        return float(np.ptp(self.extent, axis=0).max(initial=0.0))

    @property
    def dimensions(self) -> int:
        """The number of coordinates that `poses` takes."""
        return 2 if self.surface else 1 if self.together else len(self.origin)

    def poses(self, coordinates: ArrayLike) -> Array:
        """The references (..., axes) at coordinates (..., dimensions) from −1 to 1, which cover the whole envelope."""
        at = np.asarray(coordinates, float)
        if self.surface:
            return np.asarray(self.origin + surface_terms(_in_disc(at)) @ np.array(self.surface))
        offsets = self.low + (at + 1) / 2 * np.subtract(self.high, self.low)
        if self.rounded:
            extent = np.maximum(np.where(offsets > 0, self.high, np.negative(self.low)), 1e-300)
            offsets = extent * _in_disc(offsets / extent)
        return np.asarray(self.origin + offsets)


def surface_terms(coordinates: Array) -> Array:
    """The terms of a surface's polynomial, for coordinates of shape (..., 2)."""
    powers = np.vander(coordinates.ravel(), 5, increasing=True).reshape(*coordinates.shape, 5)
    return np.asarray(powers[..., 0, SURFACE_POWERS[:, 0]] * powers[..., 1, SURFACE_POWERS[:, 1]])


def _in_disc(points: Array) -> Array:
    return np.asarray(points / np.maximum(np.linalg.norm(points, axis=-1, keepdims=True), 1.0))
