"""The fixed, rigid obstacles that a soft body can touch: planes, spheres and capsules."""

import functools
import logging
import math
from abc import abstractmethod
from collections.abc import Iterable
from os import PathLike
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, field_validator, model_validator

from softtwin import checks
from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.parameters import Length, Parameters
from softtwin.units import Unit

MAX_OBSTACLES = 256
MAX_FRICTION = 10.0
_FAR = 10.0
"""The distance from the clamp, in lengths of the body, past which an obstacle was probably given in mm."""

Point = Annotated[tuple[float, ...], Unit("m", "mm")]


class Obstacle(Parameters):
    """The base class of `Plane`, `Sphere` and `Capsule`.

    Vectors are in the body's frame. They have two components for a `Beam`, and three for a `Trunk`.
    """

    kind: str
    friction: Annotated[float, Field(ge=0, le=MAX_FRICTION)] = 0.0
    """Coulomb's coefficient of friction against the body, the same at rest and in sliding."""

    @property
    def dimensions(self) -> int:
        """The number of components of its vectors."""
        return next(len(value) for _, value in self if isinstance(value, tuple))

    @abstractmethod
    def distance(self, points: ArrayLike) -> Array:
        """Return how far points of shape (..., dimensions) are from the surface, in m. Inside it is negative."""

    @model_validator(mode="after")
    def _vectors_agree(self) -> Self:
        sizes = {name: len(value) for name, value in self if isinstance(value, tuple)}
        if set(sizes.values()) not in ({2}, {3}):
            raise InvalidValueError(
                f"{' and '.join(sizes)} must have two components for a beam or three for a trunk, "
                f"got {' and '.join(map(str, sizes.values()))}"
            )
        return self


class Plane(Obstacle):
    """An endless flat surface, which is solid on the side that its `normal` points away from."""

    kind: Literal["plane"] = "plane"
    point: Point
    """Any point of the surface."""
    normal: tuple[float, ...]
    """Direction from the surface into free space. It is stored with a length of one."""

    def __init__(self, point: ArrayLike, normal: ArrayLike, friction: float = 0.0, **others: Any) -> None:
        Parameters.__init__(self, point=point, normal=normal, friction=friction, **others)

    def distance(self, points: ArrayLike) -> Array:
        """Return how far points of shape (..., dimensions) are from the surface, in m. Inside it is negative."""
        return np.asarray((checks.vectors("points", points, self.dimensions) - self.point) @ self.normal)

    @field_validator("normal")
    @classmethod
    def _of_unit_length(cls, normal: tuple[float, ...]) -> tuple[float, ...]:
        if not (size := math.hypot(*normal)):
            raise InvalidValueError("it must not be zero")
        return normal if abs(size - 1) < 1e-15 else tuple(part / size for part in normal)


class Sphere(Obstacle):
    """A solid ball. To a beam it is a disc: the cross-section of a round peg."""

    kind: Literal["sphere"] = "sphere"
    center: Point
    radius: Length

    def __init__(self, center: ArrayLike, radius: float | str, friction: float = 0.0, **others: Any) -> None:
        Parameters.__init__(self, center=center, radius=radius, friction=friction, **others)

    def distance(self, points: ArrayLike) -> Array:
        """Return how far points of shape (..., dimensions) are from the surface, in m. Inside it is negative."""
        away = checks.vectors("points", points, self.dimensions) - self.center
        return np.asarray(np.linalg.norm(away, axis=-1) - self.radius)


class Capsule(Obstacle):
    """A solid rod with round ends: every point within `radius` of the line from `start` to `end`."""

    kind: Literal["capsule"] = "capsule"
    start: Point
    end: Point
    radius: Length

    def __init__(
        self, start: ArrayLike, end: ArrayLike, radius: float | str, friction: float = 0.0, **others: Any
    ) -> None:
        Parameters.__init__(self, start=start, end=end, radius=radius, friction=friction, **others)

    def distance(self, points: ArrayLike) -> Array:
        """Return how far points of shape (..., dimensions) are from the surface, in m. Inside it is negative."""
        away, axis = checks.vectors("points", points, self.dimensions) - self.start, np.subtract(self.end, self.start)
        along = np.clip(away @ axis / (axis @ axis or 1.0), 0, 1)
        return np.asarray(np.linalg.norm(away - along[..., None] * axis, axis=-1) - self.radius)


Obstacles = tuple[Annotated[Plane | Sphere | Capsule, Field(discriminator="kind")], ...]
"""The type of a field of `Parameters` that holds obstacles. A file tells them apart by their `kind`."""


class _File(Parameters):
    obstacles: Obstacles = ()


def load_obstacles(path: FilePath) -> Obstacles:
    """Read the `[[obstacles]]` of a TOML file. Each has a `kind`, which is "plane", "sphere" or "capsule"."""
    if not (found := _File.load(path).obstacles):
        raise InvalidValueError(f"{path} has no [[obstacles]]")
    return found


def checked_obstacles(
    obstacles: Iterable[Obstacle] | Obstacle | FilePath | None, dimensions: int | None = None
) -> Obstacles:
    """Return one obstacle, several, or those of a file as a tuple, once each is known to have vectors of this size."""
    if obstacles is None:
        return ()
    if isinstance(obstacles, str | PathLike):
        obstacles = load_obstacles(obstacles)
    found: Any = (obstacles,) if isinstance(obstacles, Obstacle) or not np.iterable(obstacles) else tuple(obstacles)
    if len(found) > MAX_OBSTACLES:
        raise InvalidValueError(f"{len(found):,} obstacles are past the limit of {MAX_OBSTACLES}")
    for index, each in enumerate(found):
        if not isinstance(each, Plane | Sphere | Capsule):
            raise InvalidValueError(f"obstacles[{index}] must be a Plane, a Sphere or a Capsule, got {each!r}")
        if dimensions not in (None, each.dimensions):
            raise InvalidValueError(
                f"obstacles[{index}] has vectors of {each.dimensions} components, and this robot needs {dimensions}: "
                + ("x along the level and y up" if dimensions == 2 else "x, y, and z along the straight trunk")
            )
    return found


@functools.lru_cache(32)  # So one scene is warned of once.
def check_placement(obstacles: Obstacles, radius: float, heading: tuple[float, ...], length: float) -> tuple[bool, ...]:
    """Refuse obstacles in the clamp of a body that leaves it along `heading`. Return which ones it is mounted on."""
    mounted, rounding = [], 1e-7 * length
    distances = [each.distance(np.outer([0, 2 * radius], heading)) for each in obstacles]
    for index, (each, (at_base, ahead)) in enumerate(zip(obstacles, distances, strict=True)):
        mounted.append(bool(at_base < radius - rounding))
        if mounted[-1] and (at_base < -rounding or ahead < at_base + radius):
            if at_base < -rounding and isinstance(each, Plane):
                hint = "The clamp is on the plane's solid side: its normal must point into free space"
            elif -at_base > _FAR * length:
                hint = "Sizes are in m, unless they have a unit"
            else:
                hint = f"The origin is on the centre line, and the body's radius there is {1e3 * radius:.3g} mm"
            raise InvalidValueError(
                f"obstacles[{index}] overlaps the clamp at the origin by {1e3 * (radius - at_base):.5g} mm, and the "
                f"clamp cannot give way. {hint}"
            )
    if far := [index for index, (at_base, _) in enumerate(distances) if at_base > _FAR * length]:
        logging.getLogger("softtwin").warning(
            "obstacles[%d] is %.3g m from a body that is %.3g m long. Positions are in m, unless they have a unit",
            far[0],
            distances[far[0]][0],
            length,
        )
    return tuple(mounted)


def checked_planes(point: ArrayLike, normal: ArrayLike, dimensions: int) -> tuple[Array, Array]:
    """Return the points and the unit normals of a batch of planes, broadcast together."""
    point, normal = checks.vectors("point", point, dimensions), checks.vectors("normal", normal, dimensions)
    size = np.linalg.norm(normal, axis=-1, keepdims=True)
    if not size.all():
        raise InvalidValueError("normal must not be zero")
    checks.common_shape(point=point.shape[:-1], normal=normal.shape[:-1])
    point, normal = np.broadcast_arrays(point, normal / size)
    return point, normal
