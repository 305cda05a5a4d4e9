"""Vectors in space and unit quaternions (w, x, y, z), as tuples of lanes."""

from softtwin.compiled.jit import inlined
from softtwin.compiled.lanes import Lanes, Lanes1D, Lanes2D, Real
from softtwin.compiled.maths import sincos, sqrt

Vector = tuple[Lanes, Lanes, Lanes]
Quaternion = tuple[Lanes, Lanes, Lanes, Lanes]


@inlined
def vector(row: Lanes1D, at: int) -> Vector:
    """Read three consecutive entries of an array as a vector."""
    return row[at], row[at + 1], row[at + 2]


@inlined
def put(row: Lanes1D, at: int, a: Vector) -> None:
    """Write a vector to three consecutive entries of an array."""
    row[at], row[at + 1], row[at + 2] = a


@inlined
def scaled(factor: Real, a: Vector) -> Vector:
    """Return the vector `a` times a factor."""
    return factor * a[0], factor * a[1], factor * a[2]


@inlined
def added(a: Vector, factor: Real, b: Vector) -> Vector:
    """Return the vector a + factor b."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inlined
def inner(a: Vector, b: Vector) -> Lanes:
    """Return the scalar product a · b."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    """Return the cross product a × b."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def add_outer(matrix: Lanes2D, row: int, column: int, diagonal: Lanes, a: Vector, b: Vector) -> None:
    """Add diagonal I + a bᵀ to the 3×3 block of `matrix` that starts at this row and column."""
    for i in range(3):
        matrix[row + i, column + i] += diagonal
        put(matrix[row + i], column, added(vector(matrix[row + i], column), a[i], b))


@inlined
def exponential(rotation: Vector) -> Quaternion:
    """Return the quaternion of a rotation vector, which turns about its direction by its length."""
    angle = sqrt(inner(rotation, rotation) + 1e-60)
    sine, cosine = sincos(0.5 * angle)
    x, y, z = scaled(sine / angle, rotation)
    return cosine, x, y, z


@inlined
def product(p: Quaternion, q: Quaternion) -> Quaternion:
    """Return the quaternion product: the frame `p`, rotated by `q` about its own axes."""
    a, b = (p[1], p[2], p[3]), (q[1], q[2], q[3])
    x, y, z = added(added(cross(a, b), p[0], b), q[0], a)
    return p[0] * q[0] - inner(a, b), x, y, z


@inlined
def axes(q: Quaternion) -> tuple[Vector, Vector, Vector]:
    """Return the x, y and z axes of a rotated frame."""
    w, x, y, z = q
    x2, y2, z2 = x + x, y + y, z + z
    return (
        (1.0 - y * y2 - z * z2, x * y2 + w * z2, x * z2 - w * y2),
        (x * y2 - w * z2, 1.0 - x * x2 - z * z2, y * z2 + w * x2),
        (x * z2 + w * y2, y * z2 - w * x2, 1.0 - x * x2 - y * y2),
    )
