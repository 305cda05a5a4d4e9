"""The results of contact: the forces of obstacles on a body, and where they act."""

import math
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.physics.contact.obstacles import Obstacles

OBSTACLE, WEIGHT, ARC_LENGTH, NORMAL_FORCE, POINT, FORCE, COLUMNS = 0, 1, 2, 3, 4, 7, 10
"""The columns of a table of contacts. The weight is the size of the force, and is zero in a row that is unused."""
_PLACES = 401
"""The number of points on a centre line among which the nearest to a contact is sought."""

Shape = TypeVar("Shape")


class Contact(NamedTuple, Generic[Shape]):
    """The equilibrium of a body whose tip is against a plane."""

    shape: Shape
    force: Array
    """The force of the plane on the tip, in N, of shape (..., 2 or 3). It is zero where they do not touch."""


class Contacts:
    """The contacts of a batch of bodies, in order from the base to the tip. Index it like an array of its batch shape.

    Each array has the batch shape, then an axis with room for the most contacts that any of the bodies has. A body with
    fewer has zeros there, and an `obstacle` of −1. A line contact appears as a row of point contacts.

    Attributes:
        obstacles: the obstacles that the bodies were among.
    """

    __slots__ = ("_dimensions", "_table", "obstacles")

    def __init__(self, table: Array, dimensions: int, obstacles: Obstacles = ()) -> None:
        self._table, self._dimensions, self.obstacles = table, dimensions, obstacles

    @classmethod
    def none(cls, shape: tuple[int, ...], dimensions: int) -> "Contacts":
        """Return the contacts of bodies that touch nothing."""
        return cls(np.zeros((*shape, 0, COLUMNS)), dimensions)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape."""
        return self._table.shape[:-2]

    @property
    def force(self) -> Array:
        """Each contact's force on the body in N, friction included, of shape (..., contacts, 2 or 3)."""
        return self._table[..., FORCE : FORCE + self._dimensions].copy()

    @property
    def normal_force(self) -> Array:
        """The part of each force that is along the obstacle's normal, in N, of shape (..., contacts)."""
        return self._table[..., NORMAL_FORCE].copy()

    @property
    def point(self) -> Array:
        """Where each force acts on the body's surface, in m, of shape (..., contacts, 2 or 3)."""
        return self._table[..., POINT : POINT + self._dimensions].copy()

    @property
    def arc_length(self) -> Array:
        """How far along the body each force acts, in m, of shape (..., contacts)."""
        return self._table[..., ARC_LENGTH].copy()

    @property
    def obstacle(self) -> NDArray[np.intp]:
        """The index in `obstacles` that each contact is with, or −1, of shape (..., contacts)."""
        return np.where(self._table[..., WEIGHT] > 0, self._table[..., OBSTACLE], -1).astype(np.intp)

    @property
    def touching(self) -> NDArray[np.bool_]:
        """Whether each body touches anything, of the batch shape."""
        return np.asarray((self._table[..., WEIGHT] > 0).any(axis=-1))

    @property
    def total_force(self) -> Array:
        """The sum of the forces on each body, in N, of shape (..., 2 or 3)."""
        return np.asarray(self.force.sum(axis=-2))

    @property
    def force_by_obstacle(self) -> Array:
        """The sum of each obstacle's forces on the body, in N, of shape (..., obstacles, 2 or 3)."""
        return np.asarray((self.obstacle[..., None, :] == np.arange(len(self.obstacles))[:, None]) @ self.force)

    def last_rows(self, shape: tuple[int, ...]) -> Array:
        """Return the table (bodies, most, columns) of a batch of this shape, at the last sample if this is a motion."""
        table = self._table[-1] if len(self.shape) > len(shape) else self._table
        return table.reshape(math.prod(shape), *table.shape[-2:])

    def __getitem__(self, index: Any) -> "Contacts":
        table = self._table[*np.index_exp[index], :, :]
        used = (table[..., WEIGHT] > 0).sum(axis=-1).max(initial=0)
        return Contacts(table[..., :used, :], self._dimensions, self.obstacles)

    def __repr__(self) -> str:
        return f"Contacts(shape={self.shape}, most={self._table.shape[-2]}, obstacles={len(self.obstacles)})"


def contacts_on(body: Any, obstacles: Obstacles, points: Array, forces: Array, normal_forces: Array) -> Contacts:
    """Return the `Contacts` of a batch of shapes, given `points` and `forces` of shape (bodies, most, 2 or 3).

    Each belongs to the nearest obstacle and the nearest place on the centre line. One with no force is left out.
    """
    dimensions, s = points.shape[-1], np.linspace(0, body.length, _PLACES)
    used = np.s_[:, : np.flatnonzero((normal_forces > 0).any(axis=0)).max(initial=-1) + 1]
    points, forces, normal_forces, line = points[used], forces[used], normal_forces[used], body.position(s)
    table = np.zeros((*normal_forces.shape, COLUMNS))
    table[..., OBSTACLE] = np.argmin([abs(each.distance(points)) for each in obstacles], axis=0)
    table[..., ARC_LENGTH] = s[((line**2).sum(axis=-1)[:, None] - 2 * points @ line.swapaxes(1, 2)).argmin(axis=-1)]
    table[..., WEIGHT], table[..., NORMAL_FORCE] = np.linalg.norm(forces, axis=-1), normal_forces
    table[..., POINT : POINT + dimensions], table[..., FORCE : FORCE + dimensions] = points, forces
    table[normal_forces <= 0] = 0.0
    order = np.where(normal_forces > 0, table[..., ARC_LENGTH], np.inf).argsort(axis=1)
    return Contacts(np.take_along_axis(table, order[..., None], axis=1), dimensions, obstacles)[:]
