"""Marker geometry: where the markers sit on the actuator, and where a camera sees its bending plane."""

from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.parameters import Parameters
from softtwin.physics.curves.spiral import Spiral

Pixels = Annotated[int, Field(ge=32, le=16_384)]


class MarkerLayout(Parameters):
    """Round, coloured markers along the actuator, base first. Colours may repeat."""

    names: tuple[str, ...] = ("base", "one third", "two thirds", "tip", "pointer")
    fractions: Annotated[tuple[float, ...], Field(min_length=3, max_length=16)] = (0.0, 1 / 3, 2 / 3, 1.0, 17 / 15)
    """Arc lengths as fractions of the actuator's length. One above 1 is on a stiff pointer along the tip's tangent."""
    colours: tuple[Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")], ...] = (
        "#22a846",
        "#2450d8",
        "#2450d8",
        "#d82428",
        "#e6c81e",
    )
    diameter: Annotated[float, Field(gt=0, le=0.3)] = 0.05
    """Diameter of a marker, as a fraction of the actuator's length."""

    @model_validator(mode="after")
    def _is_a_chain(self) -> Self:
        if not len(self.names) == len(self.fractions) == len(self.colours):
            raise InvalidValueError(
                f"every marker needs a name, a fraction and a colour; got {len(self.names)}, "
                f"{len(self.fractions)} and {len(self.colours)}"
            )
        if self.fractions[0] != 0 or min(np.diff(self.fractions)) < self.diameter or not 1 <= self.fractions[-1] <= 2:
            raise InvalidValueError(
                f"fractions must rise from 0 to between 1 and 2, a diameter or more apart, got {self.fractions}"
            )
        return self

    def rgb(self) -> Array:
        """Return the colours from 0 to 255, of shape (M, 3)."""
        return np.array([list(bytes.fromhex(colour[1:])) for colour in self.colours], float)

    def on(self, shape: Spiral) -> Array:
        """Return the markers' positions on these curves, in m, of shape (..., M, 2)."""
        arcs = np.multiply(self.fractions, shape.length)
        angle = shape.angle([shape.length])
        beyond = np.maximum(arcs - shape.length, 0)[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=-1)
        return shape.position(np.minimum(arcs, shape.length)) + beyond


class Lens(Parameters):
    """The map between the bending plane and a picture: a homography, then radial distortion.

    Image coordinates here run from the picture's centre in units of half its diagonal, with y down. A point
    that appears at d would appear at d / (1 + distortion |d|²) through a perfect lens.
    """

    width: Pixels = 640
    height: Pixels = 480
    homography: Annotated[tuple[float, ...], Field(min_length=9, max_length=9)] = (4, 0, 0, 0, -4, 0, 0, 0, 1)
    """Homography by rows, from the plane in m to a perfect lens's image."""
    distortion: Annotated[float, Field(ge=-0.5, le=0.2)] = 0.0
    """Coefficient of radial distortion; negative for barrel distortion."""

    @model_validator(mode="after")
    def _is_invertible(self) -> Self:
        if np.linalg.matrix_rank(self.matrix) < 3:
            raise InvalidValueError("homography must be invertible")
        return self

    @property
    def matrix(self) -> Array:
        """The homography, of shape (3, 3)."""
        return np.array(self.homography).reshape(3, 3)

    def to_pixels(self, points: ArrayLike) -> Array:
        """Return the pixels (column, row) of points (..., 2) in m. The middle of the first pixel is (0, 0)."""
        ideal = _project(self.matrix, np.asarray(points, float))
        root = np.sqrt(np.maximum(1 - 4 * self.distortion * (ideal * ideal).sum(-1, keepdims=True), 0))
        centre, radius = self._frame()
        return centre + radius * 2 * ideal / (1 + root)

    def to_plane(self, pixels: ArrayLike) -> Array:
        """Return the points of the bending plane, in m, that these pixels (..., 2) show."""
        centre, radius = self._frame()
        seen = (np.asarray(pixels, float) - centre) / radius
        ideal = seen / (1 + self.distortion * (seen * seen).sum(-1, keepdims=True))
        return _project(np.asarray(np.linalg.inv(self.matrix), float), ideal)

    def scale(self, points: ArrayLike) -> Array:
        """Return the picture's scale in pixels per metre, around points (..., 2)."""
        step = 1e-6
        around = self.to_pixels(np.asarray(points)[..., None, :] + [(0, 0), (step, 0), (0, step)])
        return np.asarray(np.sqrt(abs(np.linalg.det(around[..., 1:, :] - around[..., :1, :]))) / step)

    def moved(self, change: Array) -> Self:
        """Return the lens for a new coordinate frame of the plane. `change` takes the new coordinates to the old."""
        matrix = self.matrix @ change
        return self.replace(homography=tuple((matrix / matrix[2, 2]).ravel()))

    def _frame(self) -> tuple[Array, float]:
        return np.array([self.width - 1, self.height - 1]) / 2, (self.width**2 + self.height**2) ** 0.5 / 2


def _project(matrix: Array, points: Array) -> Array:
    mapped = points @ matrix[:, :2].T + matrix[:, 2]
    return mapped[..., :2] / mapped[..., 2:]
