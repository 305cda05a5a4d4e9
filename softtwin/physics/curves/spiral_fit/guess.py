"""The first guess of a fit. It is linear, because a chord points along the mean angle of its arc."""

import math

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Lanes, Lanes1D, Lanes2D, inlined, load, maximum, scratch, subroutine, where
from softtwin.compiled.linear import factorise, solve
from softtwin.physics.curves.spiral_fit import plan
from softtwin.physics.curves.spiral_fit.plan import Sizes


@subroutine
def prepare(
    points: Array, angles: Array, weights: Array, markers: Array, length: float, curl: float, work: Array, out: Array
) -> int:
    """Fill one row of the workspace: points from the first that is seen, and their chords' unwrapped angles.

    The unwrapping expects the curve to turn through `curl`, unless both angles say how far it does.
    """
    count, (base, tip) = len(points), (angles[0], angles[1])
    has_base, has_tip = not math.isnan(base), not math.isnan(tip)
    if math.isinf(base) or math.isinf(tip):
        return plan.INFINITE
    direction, middle, rate = base, 0.0, tip - base if has_base and has_tip else curl
    seen, last = 0, 0
    for m in range(count):
        at = plan.PER_ROW + plan.PER_MARKER * m
        for column in range(plan.PER_MARKER):
            work[at + column] = 0.0
        x, y = points[m, 0], points[m, 1]
        if math.isinf(x) or math.isinf(y):
            return plan.INFINITE
        if math.isnan(x + y) or (x == 0 and y == 0 and count > 2 and (m > 0 or _far(points, markers, length))):
            continue
        if seen == 0:
            out[plan.ORIGIN], out[plan.ORIGIN + 1] = x, y
            work[plan.PINNED] = math.isinf(weights[m])
        else:
            dx, dy, arc = x - points[last, 0], y - points[last, 1], markers[m, 0] - markers[last, 0]
            chord, here = math.atan2(dy, dx), markers[m, 0] - arc / 2
            if not math.isnan(direction):
                chord += math.tau * np.rint((direction + rate * (here - middle) - chord) / math.tau)
                rate = rate if has_base and has_tip else (chord - direction) / (here - middle)
            direction, middle = chord, here
            # The chord of an arc that nearly closes says little about the arc's angle.
            work[at + plan.CHORD] = chord
            work[at + plan.TRUST] = arc * max(min(math.sqrt(dx * dx + dy * dy) / (arc * length), 1.0) - 0.25, 0.0) ** 2
        work[at + plan.X], work[at + plan.Y] = (x - out[plan.ORIGIN]) / length, (y - out[plan.ORIGIN + 1]) / length
        work[at + plan.WEIGHT] = 1.0 if math.isinf(weights[m]) else weights[m]
        seen, last = seen + 1, m
    unknowns = len(out) - plan.BASE_ANGLE - has_base - has_tip
    spare = 2 * (seen - 1) - unknowns
    if seen < 2 or (spare < 0 and not (has_base and has_tip)):
        return plan.TOO_FEW
    if has_tip and not has_base:
        turns = math.tau * np.rint((tip - direction - rate * (1.0 - middle)) / math.tau)
        for m in range(count):
            work[plan.PER_ROW + plan.PER_MARKER * m + plan.CHORD] += turns
    # With fewer chords than unknowns, some bow is fixed only by how it shortens them, and its sign is open.
    work[plan.BASE], work[plan.SPARE], work[plan.MIRRORED] = base, spare, seen - 1 < unknowns
    work[plan.TIP], work[plan.TIP_WEIGHT] = (tip, weights[count]) if has_tip else (0.0, 0.0)
    return plan.FINE


@inlined
def _far(points: Array, markers: Array, length: float) -> bool:
    """Return whether most markers are far out of reach of (0, 0), so that a base there must be a hidden one."""
    votes = 0
    for m in range(1, len(points)):
        distance = math.sqrt(points[m, 0] ** 2 + points[m, 1] ** 2)
        if distance > 0:
            votes += 1 if distance > (1.2 * markers[m, 0] + 0.05) * length else -1
    return votes > 0


@inlined
def first_guess(like: Sizes, markers: Array, work: Array, index: int, guess: Lanes1D) -> None:
    """Write to `guess` the smoothest curve that follows the chords and the given angles."""
    size, base = len(guess), load(work, index, plan.BASE)
    matrix, row, before = scratch(like.matrix), scratch(guess), scratch(guess)
    for i in range(size):
        guess[i] = before[i] = 0.0
        for j in range(i):
            matrix[i, j] = 0.0
        matrix[i, i] = 1e-9 + 1e-6 * max(i - 1, 0) ** 4
    for m in range(len(markers)):
        at = plan.PER_ROW + plan.PER_MARKER * m
        seen, trust = load(work, index, at + plan.WEIGHT) > 0.0, load(work, index, at + plan.TRUST)
        arc = maximum(markers[m, 1] - before[0], 1e-12)
        chord = load(work, index, at + plan.CHORD)
        for i in range(size):
            row[i] = (markers[m, 1 + i] - before[i]) / arc
            before[i] = where(seen, markers[m, 1 + i], before[i])
            guess[i] += trust * row[i] * chord
            for j in range(i + 1):
                matrix[i, j] += trust * row[i] * row[j]
    held, tipped = where(base == base, 1e3, 0.0), where(load(work, index, plan.TIP_WEIGHT) > 0.0, 1.0, 0.0)
    add_tip(matrix, guess, tipped, load(work, index, plan.TIP))
    matrix[0, 0] += held
    guess[0] += where(base == base, held * base, 0.0)
    factorise(matrix, row, 1e-30)
    solve(matrix, guess)
    guess[0] = where(base == base, base, guess[0])


@inlined
def add_tip(matrix: Lanes2D, vector: Lanes1D, weight: Lanes, angle: Lanes) -> None:
    """Add to the normal equations that base angle + first mode = `angle`."""
    for i in range(2):
        vector[i] += weight * angle
        for j in range(i + 1):
            matrix[i, j] += weight
