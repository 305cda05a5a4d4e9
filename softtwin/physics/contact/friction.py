"""The law of one contact: it does not overlap or pull, and its friction is Coulomb's.

In the contact's frame, with the normal first, a force f leaves the gap and the slip u = q + W f at the end of a step.
The law holds if one of these does:

- it is open: f = 0 and uₙ ≥ 0;
- it sticks: u = 0 and |fₜ| ≤ μ fₙ;
- it slides: uₙ = 0, |fₜ| = μ fₙ, and fₜ opposes uₜ.

A slender body is far stiffer along its length than across it, so W is nearly singular, and the law is solved exactly
and not by projection.
"""

from softtwin.compiled import Flags, Lanes, Lanes1D, any_lane, inlined, maximum, minimum, sqrt, where
from softtwin.compiled.vectors import Vector

NN, N1, N2, T11, T12, T22 = range(6)
"""The entries of the symmetric W."""

_TURNS = 3
"""The number of Newton steps that find the direction of sliding. In a plane it is known at once."""
_TINY = 1e-200


@inlined
def moved_by(w: Lanes1D, f: Vector) -> Vector:
    """Return W f."""
    return (
        w[NN] * f[0] + w[N1] * f[1] + w[N2] * f[2],
        w[N1] * f[0] + w[T11] * f[1] + w[T12] * f[2],
        w[N2] * f[0] + w[T12] * f[1] + w[T22] * f[2],
    )


@inlined
def contact_force(w: Lanes1D, q: Vector, friction: Lanes, closed: Flags, pinned: bool, planar: bool) -> Vector:
    """Return the force that obeys the law.

    Friction can wedge a contact that could also be open. It stays wedged if it was `closed`. A `pinned` one always
    sticks.
    """
    per_normal = 1.0 / w[NN]
    smooth, zero = -q[0] * per_normal, 0.0 * per_normal
    if not (pinned or any_lane((friction > 0.0) & (closed | (smooth > 0.0)))):
        return maximum(smooth, 0.0), zero, zero
    # With the gap held shut, fₙ = smooth − a · fₜ and uₜ = r + S fₜ.
    a, r = (w[N1] * per_normal, w[N2] * per_normal), (q[1] + w[N1] * smooth, q[2] + w[N2] * smooth)
    s = w[T11] - a[0] * w[N1], w[T12] - a[0] * w[N2], w[T22] - a[1] * w[N2]
    x, y = _divided(s, zero, (-r[0], -r[1]))
    if not pinned:
        size = sqrt(x * x + y * y + _TINY)
        sticks = (size <= friction * (smooth - a[0] * x - a[1] * y)) & (closed | (smooth > 0.0))
        smooth = where(sticks, smooth, maximum(smooth, 0.0))
        slides, drag = ~sticks & (friction * smooth > 0.0), zero
        # While it slides, uₜ = −drag fₜ. Newton's method finds the drag that puts fₜ on the cone.
        for _ in range(_TURNS if any_lane(slides) and not planar else 0):
            p = _divided(s, drag, (x, y))
            excess = size / _limit(a, (x, y), size, friction, smooth) - 1.0
            drag = where(slides, maximum(drag + excess * size * size / (x * p[0] + y * p[1]), 0.0), 0.0)
            x, y = _divided(s, drag, (-r[0], -r[1]))
            size = sqrt(x * x + y * y + _TINY)
        share = where(slides, minimum(_limit(a, (x, y), size, friction, smooth) / size, 1.0), where(sticks, 1.0, 0.0))
        x, y = share * x, share * y
    return smooth - a[0] * x - a[1] * y, x, y


@inlined
def _divided(s: Vector, shift: Lanes, b: tuple[Lanes, Lanes]) -> tuple[Lanes, Lanes]:
    """Return (S + shift I)⁻¹ b, for the three entries of a symmetric S."""
    first, second = s[0] + shift, s[2] + shift
    inverse = 1.0 / (first * second - s[1] * s[1])
    return (second * b[0] - s[1] * b[1]) * inverse, (first * b[1] - s[1] * b[0]) * inverse


@inlined
def _limit(a: tuple[Lanes, Lanes], f: tuple[Lanes, Lanes], size: Lanes, friction: Lanes, smooth: Lanes) -> Lanes:
    """Return the largest friction force in the direction of `f`. It is endless where friction wedges the contact."""
    return friction * smooth * size / maximum(size + friction * (a[0] * f[0] + a[1] * f[1]), 1e-12 * size)
