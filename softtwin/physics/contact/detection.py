"""Where a body is near its obstacles, and whether a step has taken it into or through one."""

from softtwin.compiled import Flags, Lanes, Lanes1D, any_lane, clip, inlined, maximum, sqrt, subroutine, where
from softtwin.compiled.maths import lane
from softtwin.compiled.vectors import Vector, added, inner, put, scaled, vector
from softtwin.physics.contact.scene import AXIS, EXTENT, ORIGIN, RADIUS, ContactWorkspace, Interval, Scene, Touching

Cubic = tuple[Vector, Vector, Vector, Vector]

_CENTRING = 0.1
"""A curvature, times the body's length, that draws each contact to the middle of its interval.

Where the body lies along a surface, the nearest point of an interval would otherwise jump from end to end.
"""
_SEARCH_STEPS = 2


@subroutine
def survey(scene: Scene, body: Touching, work: ContactWorkspace, reach: Lanes) -> int:
    """Fill a slot for each pair whose gap is under `reach` in some lane, from `work.tangents`.

    Return the number of slots that are needed, which may be more than there are.
    """
    count, zero = 0, 0.0 * reach
    shrink = zero + 1.0
    for i in range(len(scene.spans)):
        shrink = where(work.tangents[4 * i + 3] < shrink, work.tangents[4 * i + 3], shrink)
    half_span = 0.52 / shrink
    for j in range(len(scene.intervals)):
        interval, middle, known = scene.intervals[j], (zero, zero, zero), False
        for i in range(interval.nodes):
            middle = added(middle, scene.basis[j, i, 0], vector(work.tangents, 4 * i))
        cubic = middle, middle, middle, middle
        bound = reach + (interval.radius + 0.5 * abs(interval.flare)) + half_span * interval.span
        for k in range(len(scene.targets)):
            obstacle, is_plane = body.obstacles[k], scene.targets[k].is_plane
            away, _ = _away(obstacle, is_plane, middle)
            clear = bound + obstacle[RADIUS]
            close = inner(away, vector(obstacle, AXIS)) < clear if is_plane else inner(away, away) < clear * clear
            if j < scene.targets[k].first or not any_lane(close):
                continue
            if not known:
                cubic, known = _cubic(scene, work, j, middle), True
            u, point, normal, distance, bluntness = _nearest(
                interval, cubic, obstacle, is_plane, _CENTRING / scene.length
            )
            gap = distance - obstacle[RADIUS] - (interval.radius + interval.flare * u)
            near = close & (gap < reach)
            if not any_lane(near):
                continue
            if count < len(work.pair):
                work.pair[count], work.near[count] = j * len(scene.targets) + k, where(near, 1.0, 0.0)
                work.along[count], work.gap[count], work.bluntness[count] = u, gap, bluntness
                put(work.point[count], 0, point)
                put(work.frame[count], 0, normal)
            count += 1
    return count


@inlined
def pair_in(scene: Scene, work: ContactWorkspace, slot: int) -> tuple[int, int, int]:
    """Return the index of a slot's pair, of its interval and of its obstacle."""
    pair = int(lane(work.pair[slot], 0))
    return pair, pair // len(scene.targets), pair % len(scene.targets)


@inlined
def weights_at(scene: Scene, j: int, i: int, u: Lanes) -> tuple[Lanes, Lanes]:
    """Return node i's Bᵢ at this point of interval j, and dBᵢ/du."""
    a, b, c, d = scene.basis[j, i, 0], scene.basis[j, i, 1], scene.basis[j, i, 2], scene.basis[j, i, 3]
    return a + u * (b + u * (c + u * d)), b + u * (2.0 * c + u * (3.0 * d))


@subroutine
def inspect_step(scene: Scene, body: Touching, work: ContactWorkspace) -> tuple[Lanes, Flags]:
    """Return the deepest overlap at the end of a step, and whether the body has crossed an obstacle's middle.

    The step led from `work.first_tangents` to `work.tangents`.
    """
    zero = travel = deepest = 0.0 * work.tangents[0]
    for i in range(len(scene.spans)):
        change = added(vector(work.tangents, 4 * i), -1.0, vector(work.first_tangents, 4 * i))
        put(work.first_tangents, 4 * i, change)
        travel += scene.spans[i] * inner(change, change)
    # A body that has crossed an obstacle has travelled its gap, and the thickness of both twice over.
    count = survey(scene, body, work, maximum(sqrt(scene.length * travel) - 2.0 * _thinnest(scene, body), 0.0))
    crossed = (zero > 0.0) | (count > len(work.pair))
    for slot in range(min(count, len(work.pair))):
        _, j, k = pair_in(scene, work, slot)
        interval, near, u = scene.intervals[j], work.near[slot] > 0.0, work.along[slot]
        deepest = where(near, maximum(deepest, -work.gap[slot]), deepest)
        if not scene.targets[k].is_plane:
            moved, normal = zero, vector(work.frame[slot], 0)
            sideways = zero
            for i in range(interval.nodes):
                weight, slope = weights_at(scene, j, i, u)
                moved += weight * inner(normal, vector(work.first_tangents, 4 * i))
                sideways += slope * inner(normal, vector(work.tangents, 4 * i))
            distance = work.gap[slot] + body.obstacles[k, RADIUS] + interval.radius + interval.flare * u
            crossed |= near & (moved > distance) & (abs(sideways) < 0.5 * interval.span)
    return deepest, crossed


@inlined
def _thinnest(scene: Scene, body: Touching) -> Lanes:
    """Return a lower bound on the distance from the centre line to a sphere's centre or a capsule's axis."""
    obstacle, own = body.overlap * 0.0 + scene.length, scene.length
    for k in range(len(scene.targets)):
        if not scene.targets[k].is_plane:
            obstacle = where(body.obstacles[k, RADIUS] < obstacle, body.obstacles[k, RADIUS], obstacle)
    for j in range(len(scene.intervals)):
        own = min(own, scene.intervals[j].radius)
    return 0.5 * (obstacle + own)


@inlined
def _cubic(scene: Scene, work: ContactWorkspace, j: int, middle: Vector) -> Cubic:
    """Return the centre line in interval j, as the coefficients of a cubic in u."""
    first = second = third = scaled(0.0, middle)
    for i in range(scene.intervals[j].nodes):
        tangent = vector(work.tangents, 4 * i)
        first = added(first, scene.basis[j, i, 1], tangent)
        second = added(second, scene.basis[j, i, 2], tangent)
        third = added(third, scene.basis[j, i, 3], tangent)
    return middle, first, second, third


@inlined
def _away(obstacle: Lanes1D, is_plane: bool, point: Vector) -> tuple[Vector, Flags]:
    """Return the vector to `point` from a plane's point, or from the nearest point of a capsule's axis.

    The flags say where the point is beside that axis, and not beyond its ends.
    """
    away, axis = added(point, -1.0, vector(obstacle, ORIGIN)), vector(obstacle, AXIS)
    along = inner(away, axis)
    beside = (along > 0.0) & (along < obstacle[EXTENT])
    return (away if is_plane else added(away, -clip(along, 0.0, obstacle[EXTENT]), axis)), beside


@inlined
def _nearest(
    interval: Interval, cubic: Cubic, obstacle: Lanes1D, is_plane: bool, centring: float
) -> tuple[Lanes, Vector, Vector, Lanes, Lanes]:
    """Find the point of an interval that is nearest to an obstacle, by Newton's method.

    Return its u, its position, the obstacle's normal, the distance from the plane or axis, and the curvature with
    which that distance grows along the body. The last is infinite if the contact cannot roll, as at the tip.
    """
    axis, square = vector(obstacle, AXIS), interval.span * interval.span
    u = target = distance = curving = 0.0 * cubic[0][0] + max(interval.lowest, 0.0)
    point = normal = axis
    for _ in range(1 + (_SEARCH_STEPS if interval.lowest < 0.0 else 0)):
        u = clip(target, interval.lowest, 0.5)
        point = added(cubic[0], u, added(cubic[1], u, added(cubic[2], u, cubic[3])))
        tangent = added(cubic[1], u, added(scaled(2.0, cubic[2]), 3.0 * u, cubic[3]))
        away, beside = _away(obstacle, is_plane, point)
        if is_plane:
            distance, curving = inner(away, axis), 0.0 * u
        else:
            distance = sqrt(inner(away, away) + 1e-30 * square)
            inverse, parallel = 1.0 / distance, where(beside, inner(tangent, axis), 0.0)
            normal, curving = scaled(inverse, away), (inner(tangent, tangent) - parallel * parallel) * inverse
        curving = maximum(curving + inner(normal, added(scaled(2.0, cubic[2]), 6.0 * u, cubic[3])), 0.0)
        curving += centring * square
        target = u - (inner(normal, tangent) - interval.flare + centring * square * u) / curving
    rolls = (abs(target) < 0.75) & (interval.lowest < 0.0)
    return u, point, normal, distance, where(rolls, curving * (1.0 / square), 1e300)
