"""The contact forces of one implicit Euler step, and the accelerations that go with them.

A body's step is A a = b + Jᵀ f, after which its contacts have moved by h J (v + h a). With A = L D Lᵀ and the rows
Y = L⁻¹ Jᵀ, that is h J v + h² Yᵀ z, where z = D⁻¹ (L⁻¹ b + Y f). Gauss-Seidel sweeps over the contacts, from the
forces of the last step, give each in turn the force that obeys `friction`'s law.

Gaps are linearised before they close. Every obstacle is convex, so that keeps a fast body out of it too.
"""

from softtwin.compiled import Lanes, Lanes1D, any_lane, inlined, maximum, minimum, sqrt, subroutine, where
from softtwin.compiled.linear import factorise_by_fours, solve_lower, solve_transposed
from softtwin.compiled.vectors import Vector, added, cross, inner, put, scaled, vector
from softtwin.physics.contact.detection import pair_in, survey, weights_at
from softtwin.physics.contact.friction import NN, T11, T22, contact_force, moved_by
from softtwin.physics.contact.scene import FRICTION, ORIGIN, ContactWorkspace, Scene, Touching

MARGIN = 4e-3
"""The gap, over the body's length, within which a pair counts even while the body is at rest."""

_GIVE, _SHEAR = 3e-8, 1e-6
"""How far a contact yields along its normal, and across it while it sticks, in units of the force times L³/EI.

The yield is elastic, so nothing creeps. It decides how contacts that hold the same motion share their load.
"""
_SWEEPS = 60


@subroutine
def solve_with_contact(
    scene: Scene, body: Touching, work: ContactWorkspace, rates: Lanes1D, step: Lanes, limits: tuple[Lanes, Lanes]
) -> Lanes:
    """Replace `work.torques` by the accelerations, and `work.trial_forces` by the forces of this step.

    `limits` are the share of an overlap that the step removes, and the error in m that is allowed in a gap. Return the
    highest speed at which a contact has closed.
    """
    stride, speed = len(rates) // len(scene.spans), 0.0 * step
    for i in range(len(rates)):
        speed += scene.spans[i // stride] * rates[i] * rates[i]
    travel = step * sqrt(scene.length * speed)
    found, count = min(survey(scene, body, work, MARGIN * scene.length + travel), len(work.pair)), 0
    for slot in range(found):
        count += _constrain(scene, body, work, rates, (slot, count), step, (limits[0], travel))
    factorise_by_fours(work.matrix, work.pivots, 0.0)

    solve_lower(work.matrix, work.torques)
    for slot in range(count):
        _eliminate(work, slot)
        _push(work, slot, vector(work.load[slot], 0))
    _sweep(scene, body, work, count, limits[1] / (step * step))
    solve_transposed(work.matrix, work.torques)

    zero = impact = 0.0 * step
    for pair in range(len(work.trial_forces)):
        put(work.trial_forces[pair], 0, (zero, zero, zero))
    for slot in range(count):
        force = (zero, zero, zero)
        for k in range(3):
            force = added(force, work.load[slot, k], vector(work.frame[slot], 3 * k))
        put(work.trial_forces[pair_in(scene, work, slot)[0]], 0, force)
        impact = where(work.load[slot, 0] > 0.0, maximum(impact, work.closing[slot]), impact)
    return impact


@inlined
def _constrain(
    scene: Scene,
    body: Touching,
    work: ContactWorkspace,
    rates: Lanes1D,
    slots: tuple[int, int],
    step: Lanes,
    limits: tuple[Lanes, Lanes],
) -> bool:
    """Turn a surveyed slot into a constraint in an earlier slot. Return False if no lane can close it in this step."""
    (surveyed, slot), (recovery, travel) = slots, limits
    pair, j, k = pair_in(scene, work, surveyed)
    interval, u, gap = scene.intervals[j], work.along[surveyed], work.gap[surveyed]
    near, normal, pinned = work.near[surveyed] > 0.0, vector(work.frame[surveyed], 0), scene.targets[k].pinned
    if j == len(scene.intervals) - 2:
        near &= u < 0.5  # The tip has an interval of its own.
    if not any_lane(near):
        return False

    zero, last = 0.0 * u, vector(work.trial_forces[pair], 0)
    level = abs(normal[2]) < 0.9
    across = cross((where(level, 0.0, 1.0), zero, where(level, 1.0, 0.0)), normal)
    across = scaled(1.0 / sqrt(inner(across, across)), across)
    frame = normal, across, cross(normal, across)
    velocity = _jacobian(scene, work, rates, (j, slot), u, frame)
    pressed = inner(last, normal)
    near &= (pressed > 0.0) | (gap + 1.5 * step * minimum(velocity[0], 0.0) < MARGIN * scene.length + 0.2 * travel)
    if not any_lane(near):
        return False

    rolling = where(near & (pressed > 0.0), pressed / work.bluntness[surveyed], 0.0)
    if any_lane(rolling > 1e-200):
        _add_rolling(work, rates, where(rolling > 1e-200, rolling * (1.0 / interval.span**2), 0.0), step)
    recovery = where((gap < 0.0) | pinned, recovery, 1.0)
    per_square = 1.0 / (step * step)
    give, shear = recovery * (_GIVE * scene.compliance), _SHEAR * scene.compliance
    offset = added(vector(work.point[surveyed], 0), -1.0, vector(body.obstacles[k], ORIGIN))
    work.pair[slot], work.near[slot] = pair, where(near, 1.0, 0.0)
    work.closing[slot] = where(pressed > 0.0, 0.0, -velocity[0])
    for axis in range(3):
        put(work.frame[slot], 3 * axis, frame[axis])
        force = work.load[slot, axis] = where(near, inner(last, frame[axis]), 0.0)
        behind = recovery * inner(offset, frame[axis]) if pinned else recovery * gap if axis == 0 else -shear * force
        work.slack[slot, axis] = (behind + step * velocity[axis]) * per_square
    work.give[slot, 0], work.give[slot, 1] = give * per_square, (give if pinned else shear + zero) * per_square
    return True


@inlined
def _jacobian(
    scene: Scene,
    work: ContactWorkspace,
    rates: Lanes1D,
    indices: tuple[int, int],
    u: Lanes,
    frame: tuple[Vector, Vector, Vector],
) -> Vector:
    """Write a slot's `rows` for the point of the surface that touches, and return that point's velocity in the frame.

    `work.spare` gets the row of the gap's slope dgap/du. A node's unknowns are its rotation about z in a beam, and its
    three rotations and its extension in a trunk.
    """
    (j, slot), rows, zero = indices, work.rows, 0.0 * u
    interval, planar = scene.intervals[j], len(rates) == len(scene.spans)
    lever = (interval.radius + interval.flare * u) * (1.0 / interval.span)
    turns = (zero, zero, zero), scaled(-lever, frame[2]), scaled(lever, frame[1])
    for i in range(len(scene.spans)):
        (weight, slope), tangent = weights_at(scene, j, i, u), vector(work.tangents, 4 * i)
        if planar:
            swing = tangent[0] * frame[0][1] - tangent[1] * frame[0][0]
            slide = tangent[0] * frame[1][1] - tangent[1] * frame[1][0]
            rows[slot, i, 0], rows[slot, i, 1] = weight * swing, weight * slide + slope * turns[1][2]
            rows[slot, i, 2], work.spare[i] = zero, slope * swing
            continue
        for axis in range(3):
            swings, stretch = cross(tangent, frame[axis]), work.tangents[4 * i + 3] * inner(tangent, frame[axis])
            for k in range(3):
                rows[slot, 4 * i + k, axis] = weight * swings[k] + slope * turns[axis][k]
            rows[slot, 4 * i + 3, axis] = weight * stretch
            if axis == 0:
                put(work.spare, 4 * i, scaled(slope, swings))
                work.spare[4 * i + 3] = slope * stretch
    velocity = (zero, zero, zero)
    for i in range(len(rates)):
        velocity = added(velocity, rates[i], _row(work, slot, i))
    return velocity


@inlined
def _add_rolling(work: ContactWorkspace, rates: Lanes1D, stiffness: Lanes, step: Lanes) -> None:
    """Make a contact's stiffness against rocking implicit.

    As the body tilts, its contact runs along it and the force turns it back. Near a line contact that is very stiff.
    """
    row, tilting = work.spare, 0.0 * step
    for i in range(len(row)):
        tilting += row[i] * rates[i]
    for i in range(len(row)):
        share = step * stiffness * row[i]
        work.torques[i] -= share * tilting
        share *= step
        for j in range(i + 1):
            work.matrix[i, j] += share * row[j]


@inlined
def _eliminate(work: ContactWorkspace, slot: int) -> None:
    """Replace a slot's rows by L⁻¹ times them, and set its `mobility`."""
    matrix, zero = work.matrix, 0.0 * work.pivots[0]
    normal = across = (zero, zero, zero)
    for i in range(len(work.pivots)):
        row = _row(work, slot, i)
        for j in range(i):
            row = added(row, -matrix[i, j], _row(work, slot, j))
        work.rows[slot, i, 0], work.rows[slot, i, 1], work.rows[slot, i, 2] = row
        a, b, c = scaled(matrix[i, i], row)
        normal = added(normal, a, row)
        across = across[0] + b * row[1], across[1] + b * row[2], across[2] + c * row[2]
    w = work.mobility[slot]
    put(w, NN, (normal[0] + work.give[slot, 0], normal[1], normal[2]))
    put(w, T11, (across[0] + work.give[slot, 1], across[1], across[2] + work.give[slot, 1]))


@inlined
def _sweep(scene: Scene, body: Touching, work: ContactWorkspace, count: int, allowed: Lanes) -> None:
    """Sweep over the contacts until no force changes by more than moves its own contact by `allowed`."""
    busy, planar = allowed >= 0.0, len(work.torques) == len(scene.spans)
    for _ in range(_SWEEPS):
        change = 0.0 * allowed
        for slot in range(count):
            active = busy & (work.near[slot] > 0.0)
            if not any_lane(active):
                continue
            k, w, old = pair_in(scene, work, slot)[2], work.mobility[slot], vector(work.load[slot], 0)
            give, shear = work.give[slot, 0], work.give[slot, 1]
            moved = added(vector(work.slack[slot], 0), 1.0, (give * old[0], shear * old[1], shear * old[2]))
            for i in range(len(work.torques)):
                moved = added(moved, work.torques[i], _row(work, slot, i))
            free = added(moved, -1.0, moved_by(w, old))
            new = contact_force(w, free, body.obstacles[k, FRICTION], old[0] > 0.0, scene.targets[k].pinned, planar)
            new = where(active, new[0], old[0]), where(active, new[1], old[1]), where(active, new[2], old[2])
            step = added(new, -1.0, old)
            size = where(active, abs(step[0]) * w[NN] + abs(step[1]) * w[T11] + abs(step[2]) * w[T22], 0.0)
            if any_lane(size > 0.0):
                put(work.load[slot], 0, new)
                _push(work, slot, step)
                change += size
        busy &= change > allowed
        if not any_lane(busy):
            break


@inlined
def _push(work: ContactWorkspace, slot: int, force: Vector) -> None:
    """Add the effect of a force at a slot to z, which `work.torques` holds."""
    for i in range(len(work.torques)):
        work.torques[i] += work.matrix[i, i] * inner(_row(work, slot, i), force)


@inlined
def _row(work: ContactWorkspace, slot: int, i: int) -> Vector:
    return work.rows[slot, i, 0], work.rows[slot, i, 1], work.rows[slot, i, 2]
