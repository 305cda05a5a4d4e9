"""The planar curve whose curvature is a polynomial of its arc length (Mei et al., equations 1 to 4)."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled import WIDTH, Real, kernel, lane_sum, load, run_blocks, sincos
from softtwin.errors import InvalidValueError
from softtwin.physics.contact.result import Contacts
from softtwin.physics.curves import legendre
from softtwin.physics.runs import Source

MAX_TURNING = 1e5
"""The most that a curve may turn, in rad. It bounds the work of finding one position."""

_NODES = 8
_QUADRATURE = np.column_stack(legendre.gauss(_NODES))


class Spiral:
    """The shape of an actuator: a batch of planar curves of one length, each with curvature κ(s) = Σ κₖ sᵏ.

    Order 0 is a circular arc and order 1 is an Euler spiral. The angle is θ₀ + ∫ κ ds, counter-clockwise
    from +x and never wrapped. Index a spiral like an array of its batch shape.

    Args:
        coefficients: κ₀ … κ_N in 1/m^(k+1), of shape (..., N + 1).
        length: in m.
        base_angle: θ₀ in rad, of shape (...).
        origin: the base's position in m, of shape (..., 2).
    """

    __slots__ = ("_base_angle", "_length", "_modes", "_origin", "_source")

    def __init__(
        self, coefficients: ArrayLike, length: float, base_angle: ArrayLike = 0.0, origin: ArrayLike = (0, 0)
    ) -> None:
        powers = np.atleast_1d(checks.finite("coefficients", coefficients))
        count = powers.shape[-1]
        if count == 0:
            raise InvalidValueError("coefficients must hold at least κ₀")
        self._length = checks.positive("length", length)
        self._base_angle: Any = checks.finite("base_angle", base_angle).copy()
        self._origin: Any = checks.vectors("origin", origin, 2).copy()
        shape = checks.common_shape(
            coefficients=powers.shape[:-1], base_angle=self._base_angle.shape, origin=self._origin.shape[:-1]
        )
        modes = powers * self._length ** np.arange(1, count + 1) @ legendre.from_powers(count)
        self._modes = np.broadcast_to(modes, (*shape, count))
        self._source: Source | None = None

    @classmethod
    def from_modes(
        cls, modes: Array, length: float, base_angle: Any = 0.0, origin: Any = (0.0, 0.0), source: Source | None = None
    ) -> Self:
        """Make a spiral from its `modes`. This is for solvers: it neither checks nor copies."""
        spiral = object.__new__(cls)
        spiral._modes, spiral._length, spiral._base_angle, spiral._origin = modes, length, base_angle, origin
        spiral._source = source
        return spiral

    @property
    def modes(self) -> Array:
        """The length times the curvature, as a Legendre series over the curve, which is well conditioned."""
        return np.broadcast_to(self._modes, self._modes.shape)

    @property
    def coefficients(self) -> Array:
        """The curvature's coefficients κ₀ … κ_N, of shape (..., N + 1)."""
        count = self.order + 1
        return self._modes @ legendre.to_powers(count) / self._length ** np.arange(1, count + 1)

    @property
    def length(self) -> float:
        """The arc length in m."""
        return self._length

    @property
    def base_angle(self) -> Array:
        """The base's angle θ₀ in rad, of the batch shape."""
        return np.broadcast_to(self._base_angle, self.shape)

    @property
    def origin(self) -> Array:
        """The base's position in m, of shape (..., 2)."""
        return np.broadcast_to(self._origin, (*self.shape, 2))

    @property
    def order(self) -> int:
        """The degree N of the curvature's polynomial."""
        return self._modes.shape[-1] - 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape."""
        return self._modes.shape[:-1]

    @property
    def tip(self) -> Array:
        """The far end's position in m, of shape (..., 2)."""
        return self.position(self.length)

    @property
    def contacts(self) -> Contacts:
        """The forces of the obstacles that `equilibrium` or `simulate` was given, and where they act."""
        return (self._source and self._source.contacts) or Contacts.none(self.shape, 2)

    def curvature(self, s: ArrayLike) -> Array:
        """Return the curvature κ in 1/m at arc lengths `s`, of the batch shape + s's shape."""
        return self._series(legendre.values(self._fraction(s), self.order + 1) / self._length)

    def angle(self, s: ArrayLike) -> Array:
        """Return the tangent's angle θ in rad at arc lengths `s`, of the batch shape + s's shape."""
        fraction = self._fraction(s)
        base_angle = self.base_angle.reshape(self.shape + (1,) * fraction.ndim)
        return self._series(legendre.integrals(fraction, self.order + 1)) + base_angle

    def position(self, s: ArrayLike) -> Array:
        """Return the position (x, y) in m at arc lengths `s`, of the batch shape + s's shape + (2,)."""
        fraction = self._fraction(s)
        curves = math.prod(self.shape)
        points = checks.result((curves, fraction.size, 2))
        modes = np.require(self._modes.reshape(curves, self.order + 1), requirements=("C", "W"))
        bases = np.empty((*self.shape, 3))
        bases[..., :2], bases[..., 2] = self._origin, self._base_angle
        arguments = modes, bases.reshape(curves, 3), self._length, fraction.ravel(), points
        if run_blocks(_trace, curves, 60e-9 * fraction.size, *arguments):
            raise InvalidValueError(f"a curve's curvature times its length is past the limit of {MAX_TURNING:g}")
        return points.reshape(*self.shape, *fraction.shape, 2)

    def transform(self, s: ArrayLike) -> Array:
        """Return the 4×4 pose of the frame at `s`: x along the tangent, y along the normal."""
        angle = self.angle(s)
        pose = np.tile(np.eye(4), (*angle.shape, 1, 1))
        pose[..., 0, 0] = pose[..., 1, 1] = np.cos(angle)
        pose[..., 1, 0] = np.sin(angle)
        pose[..., 0, 1] = -pose[..., 1, 0]
        pose[..., :2, 3] = self.position(s)
        return pose

    def __getitem__(self, index: Any) -> "Spiral":
        rows = (*np.index_exp[index], slice(None))
        source = self._source and self._source.indexed(index)
        return self.from_modes(self._modes[rows], self._length, self.base_angle[index], self.origin[rows], source)

    def __len__(self) -> int:
        return len(self.base_angle)

    def __repr__(self) -> str:
        return f"Spiral(shape={self.shape}, order={self.order}, length={self._length})"

    def _fraction(self, s: ArrayLike) -> Array:
        fraction = np.asarray(checks.numbers("s", s) / self._length)
        inside = abs(fraction - 0.5) <= 0.5 + 1e-6
        if not inside.all():
            outside = fraction[~inside][0] * self._length
            raise InvalidValueError(f"s must be from 0 to the length, {self._length} m, got {outside:g}")
        return fraction

    def _series(self, basis: Array) -> Array:
        count = self.order + 1
        out = checks.result((math.prod(self.shape), basis.size // count))
        np.matmul(self._modes.reshape(-1, count), basis.reshape(-1, count).T, out=out)
        return out.reshape(self.shape + basis.shape[:-1])[()]


@kernel
def _trace(start: int, stop: int, modes: Array, bases: Array, length: float, at: Array, points: Array) -> int:
    """Integrate the tangent over short panels. Here the lanes are a panel's Gauss nodes."""
    zero = 0.0 * load(_QUADRATURE, 0, 0)
    count = modes.shape[1]
    for curve in range(start * WIDTH, min(stop * WIDTH, len(modes))):
        turning = 0.0
        for k in range(count):
            turning += abs(modes[curve, k])
        if not turning <= MAX_TURNING:
            return 1
        # Each point continues from the one before it, and panels may run backwards.
        reached, x, y = 0.0, zero, zero
        for point in range(len(at)):
            panels = 1 + int(abs(at[point] - reached) * (turning / 2 + count / 6))
            width = (at[point] - reached) / panels
            for piece in range(panels * (_NODES // WIDTH)):
                panel, part = divmod(piece, _NODES // WIDTH)
                nodes, weights = load(_QUADRATURE, part, 0), load(_QUADRATURE, part, 1)
                u = 2.0 * (reached + width * (panel + nodes)) - 1.0
                angle = bases[curve, 2] + modes[curve, 0] * 0.5 * (u + 1.0)
                before: Real = 1.0
                current = u
                for k in range(1, count):
                    after = (2 * k + 1) / (k + 1) * u * current - k / (k + 1) * before
                    angle += modes[curve, k] / (4 * k + 2) * (after - before)
                    before, current = current, after
                sine, cosine = sincos(angle)
                x += width * weights * cosine
                y += width * weights * sine
            reached = at[point]
            points[curve, point, 0] = bases[curve, 0] + length * lane_sum(x)
            points[curve, point, 1] = bases[curve, 1] + length * lane_sum(y)
    return 0
