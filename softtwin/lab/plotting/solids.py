"""The one solid that pictures are made of: a circle of changing radius, swept along a curve."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from softtwin.checks import Array

_AROUND = np.linspace(0, 2 * np.pi, 33)
_END = np.linspace(0, 1, 4)[:, None, None]
_QUARTER = np.linspace(0, np.pi / 2, 12)


@dataclass(frozen=True)
class Solid:
    """A round body with flat ends, in m. A planar one lies in z = 0."""

    points: Array
    """The centre line, of shape (n, 3)."""
    radii: ArrayLike
    """The radius at each point, or one for all. A planar solid with no radius is drawn as a line."""
    color: Any = None
    """A Matplotlib colour, or None for the colour of the body that it belongs to."""
    across: Array | None = None
    """A unit vector at each point that is normal to the centre line. Only a curve that is not planar needs it."""

    @classmethod
    def capsule(cls, start: Array, end: Array, radius: float, color: Any = None) -> Self:
        """Make a cylinder with round ends. If `start` and `end` are equal, it is a sphere."""
        axis = _unit(end - start) if (start != end).any() else np.array([0.0, 1.0, 0.0])
        reach, radii = radius * np.outer(np.cos(_QUARTER), axis), radius * np.sin(_QUARTER)
        # A long side gets rings of its own, so that its triangles are small enough to sort by depth.
        side = np.linspace(start, end, 2 + min(int(np.linalg.norm(end - start) / (radius or 1)), 40))[1:-1]
        points = np.vstack([start - reach, side, (end + reach)[::-1]])
        return cls(points, np.r_[radii, np.full(len(side), radius), radii[::-1]], color)

    def rounded(self) -> "Solid":
        """Return this solid with a half ball on its far end, as a body has where it touches obstacles."""
        radii, angles = self._radii()[:, 0], _QUARTER[1:]
        points = np.vstack([self.points, self.points[-1] + radii[-1] * np.outer(np.sin(angles), self._tangents()[-1])])
        across = None if self.across is None else np.pad(self.across, ((0, len(angles)), (0, 0)), "edge")
        return Solid(points, np.r_[radii, radii[-1] * np.cos(angles)], self.color, across)

    def outline(self) -> Array:
        """Return the polygon around a planar solid, of shape (2 n, 3)."""
        offsets = self._radii() * np.cross([0.0, 0.0, 1.0], self._tangents())
        return np.vstack([self.points + offsets, (self.points - offsets)[::-1]])

    def bounds(self) -> Array:
        """Return two opposite corners of the box around it."""
        reach = self._radii() * np.sqrt((1 - self._tangents() ** 2).clip(0))
        return np.array([(self.points - reach).min(axis=0), (self.points + reach).max(axis=0)])

    def triangles(self) -> tuple[Array, Array]:
        """Return the corners of its surface's triangles and the normals there, each of shape (triangles, 3, 3)."""
        tangents, radii = self._tangents(), self._radii()
        across = np.linalg.svd(tangents, full_matrices=len(tangents) < 3)[2][-1] if self.across is None else self.across
        second = _unit(np.cross(tangents, across))
        first = np.cross(second, tangents)
        radial = first[:, None] * np.cos(_AROUND)[:, None] + second[:, None] * np.sin(_AROUND)[:, None]
        advance = np.linalg.norm(np.gradient(self.points, axis=0), axis=1)[:, None, None]
        normals = _unit(radial * advance - (tangents * np.gradient(radii, axis=0))[:, None])
        rings = self.points[:, None] + radii[:, None] * radial
        # Each flat end is a few more rings, whose normal is the tangent.
        first_end, last_end = (self.points[k] + _END * radii[k] * radial[k] for k in (0, -1))
        backwards, forwards = (np.broadcast_to(each, first_end.shape) for each in (-tangents[0], tangents[-1]))
        rings, normals = np.vstack([first_end, rings, last_end[::-1]]), np.vstack([backwards, normals, forwards])
        return _triangulated(rings), _triangulated(normals)

    def _radii(self) -> Array:
        return np.broadcast_to(np.asarray(self.radii, float), len(self.points))[:, None]

    def _tangents(self) -> Array:
        return _unit(np.gradient(self.points, axis=0, edge_order=2 if len(self.points) > 2 else 1))


def in_space(points: ArrayLike) -> Array:
    """Return points of shape (..., 2) or (..., 3) with three components. Planar ones get z = 0."""
    points = np.asarray(points, float)
    return np.concatenate([points, np.zeros((*points.shape[:-1], 3 - points.shape[-1]))], axis=-1)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-300))


def _triangulated(grid: Array) -> Array:
    """Split each cell of a grid (rings, around, 3) in two triangles, which run counter-clockwise seen from outside."""
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return np.stack([a, b, c, a, c, d], axis=2).reshape(-1, 3, 3)
