"""The compiled half of `fit_spiral`: Levenberg-Marquardt on the base angle and the curvature's modes.

Lengths are in units of L. The origin is not an unknown: for any curve the best one is a weighted mean, which is
taken out of the normal equations.
"""

import math

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import WIDTH, inlined, kernel, load, scratch, store
from softtwin.compiled.lanes import Flags, Lanes, Lanes1D, Lanes2D, Table
from softtwin.compiled.linear import dot, factorise, solve
from softtwin.compiled.maths import any_lane, maximum, minimum, sincos, sqrt, where
from softtwin.physics.curves.spiral_fit import plan
from softtwin.physics.curves.spiral_fit.guess import add_tip, first_guess, prepare
from softtwin.physics.curves.spiral_fit.plan import Sizes

_ITERATIONS = 150
_EXACT, _POOR = 1e-11**2, 0.02**2

_BEND, _SLOPE, _BOW, _TOP, _TURNS, _CURL = range(6)
_PERTURBATIONS = [(_TOP, 0.01), (_TOP, 0.3), (_TOP, 3)]
_OTHERS = [(_TURNS, 1), (_SLOPE, 2), (_SLOPE, 5), (_BOW, 4), (_BOW, 12)]
_OTHERS += [(_BEND, bend) for bend in (3, 6, 8, 11)] + [(_CURL, curl) for curl in (5, 10, 15)]
_RESTARTS = np.array([(kind, sign * size) for kind, size in _PERTURBATIONS + _OTHERS for sign in (1, -1)], float)
"""The changes that restart a fit, each a kind and a size.

A change is to one of the guess's first three modes or its highest, to the whole turns in the tip's angle, or to the
curl that the chords are unwrapped for.
"""


@kernel
def solve_fits(
    start: int,
    stop: int,
    sizes: Table[Sizes],
    nodes: Array,
    ends: NDArray[np.intp],
    markers: Array,
    points: Array,
    given: Array,
    weights: Array,
    length: float,
    turning: float,
    resume: bool,
    work: Array,
    out: Array,
) -> int:
    """Fit each row of `points` (B, M, 2), and return the worst status.

    `given` holds the base's angle and the tip's, or NaN. `weights` holds each marker's, then the tip
    angle's; an infinite weight pins the base. Either may have one row for all. With `resume`, the descent starts
    from the curves in `out`, and no other start is tried.
    """
    like, order = sizes[0], out.shape[1] - plan.MODES - 1
    guess, best, trial = scratch(like.vector), scratch(like.vector), scratch(like.vector)
    status = plan.FINE
    for index in range(start, stop):
        lowest = x = y = misfit = 0.0 * load(out, index, plan.RESIDUAL)
        for attempt in range(1 if resume else len(_RESTARTS) + 1):
            kind, size = (_RESTARTS[attempt - 1, 0], _RESTARTS[attempt - 1, 1]) if attempt else (_CURL, 0.0)
            wanted = _worth_trying(kind, order, work, index, lowest, best) if attempt else lowest == lowest
            if not any_lane(wanted):
                continue
            if kind == _CURL:
                for row in range(index * WIDTH, min((index + 1) * WIDTH, len(points))):
                    angles, weight = given[min(row, len(given) - 1)], weights[min(row, len(weights) - 1)]
                    failure = prepare(points[row], angles, weight, markers, length, size, work[row], out[row])
                    out[row, plan.RESIDUAL] = -failure
                    status = max(status, failure)
                if status > plan.ROUGH:
                    return status
                first_guess(like, markers, work, index, guess)
                if resume:
                    for k in range(order + 2):
                        guess[k] = load(out, index, plan.BASE_ANGLE + k)
            turns = size * math.tau if kind == _TURNS else 0.0
            for k in range(len(trial)):
                changed = k - 1 == (order if kind == _TOP else kind if kind < _TOP else -2)
                trial[k] = guess[k] + (size if changed else turns if k == 1 else 0.0)
            tip = load(work, index, plan.TIP) + turns
            cost, shift_x, shift_y, squares = _descend(like, nodes, ends, work, index, tip, wanted, trial)
            if attempt:
                # Noise alone must not choose a wavier curve, or overrule the tip's angle.
                doubtful = (load(work, index, plan.SPARE) > 0.0) & (lowest < _POOR)
                wanted &= cost < lowest * where(doubtful, 1e-3, 0.01 if turns else 0.5)
            for k in range(len(trial)):
                best[k] = where(wanted, trial[k], best[k])
            lowest, misfit = where(wanted, cost, lowest), where(wanted, squares, misfit)
            x, y = where(wanted, shift_x, x), where(wanted, shift_y, y)

        store(out, index, plan.ORIGIN, load(out, index, plan.ORIGIN) - length * x)
        store(out, index, plan.ORIGIN + 1, load(out, index, plan.ORIGIN + 1) - length * y)
        store(out, index, plan.COST, lowest)
        store(out, index, plan.OPEN, load(work, index, plan.MIRRORED))
        total = 0.0 * lowest
        for k in range(order + 2):
            store(out, index, plan.BASE_ANGLE + k, best[k])
            total += abs(best[k]) * min(k, 1)
        rough = ~(total <= turning)
        store(out, index, plan.RESIDUAL, where(rough, -1.0 * plan.ROUGH, length * sqrt(misfit)))
        status = max(status, plan.ROUGH * any_lane(rough))
    return status


@inlined
def _worth_trying(kind: float, order: int, work: Array, index: int, lowest: Lanes, best: Lanes1D) -> Flags:
    """Return the lanes in which this kind of restart may find a better curve than `best`."""
    inexact = lowest > (np.inf if order < kind < _TOP else _EXACT)
    if kind == _TOP:
        return inexact & (load(work, index, plan.MIRRORED) > 0.0)
    wanted = inexact & ((lowest > _POOR) | (abs(best[1]) + abs(best[2]) > 5.0))
    return wanted & (load(work, index, plan.TIP_WEIGHT) > 0.0) if kind == _TURNS else wanted


@inlined
def _descend(
    like: Sizes, nodes: Array, ends: NDArray[np.intp], work: Array, index: int, tip: Lanes, busy: Flags, best: Lanes1D
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Improve `best` in the `busy` lanes. Return the results of `_linearise` for it."""
    size, base = len(best), load(work, index, plan.BASE)
    matrix, kept_matrix = scratch(like.matrix), scratch(like.matrix)
    step, downhill, trial, pivots = scratch(best), scratch(best), scratch(best), scratch(best)
    for i in range(size):
        trial[i] = best[i]
    x = y = misfit = predicted = 0.0 * tip
    lowest, damping = x + np.inf, x + 1e-5
    for iteration in range(_ITERATIONS):
        cost, shift_x, shift_y, squares = _linearise(nodes, ends, work, index, tip, trial, matrix, step)
        better = (busy & (cost < lowest)) | (lowest == np.inf)
        if iteration:
            gain = (lowest - cost) / predicted
            damping *= where(gain > 0.75, 0.02, where(gain > 0.25, 1.0, where(better, 3.0, 10.0)))
            damping = maximum(damping, 1e-15)
        lowest, misfit = where(better, cost, lowest), where(better, squares, misfit)
        x, y = where(better, shift_x, x), where(better, shift_y, y)
        for i in range(size):
            best[i] = where(better, trial[i], best[i])
            downhill[i] = step[i] = where(better, step[i], downhill[i])
            for j in range(i + 1):
                kept_matrix[i, j] = matrix[i, j] = where(better, matrix[i, j], kept_matrix[i, j])
            # High modes are damped most, so of two curves that fit, the smoother is reached first.
            matrix[i, i] += damping * max(i - 1, 1) ** 4
        matrix[0, 0] += where(base == base, 1e30, 0.0)
        factorise(matrix, pivots, 1e-30)
        solve(matrix, step)
        longest = abs(step[0])
        for i in range(1, size):
            longest = maximum(longest, abs(step[i]) * (1 / i))
        scale = minimum(1.0 / longest, 1.0)
        predicted = dot(step, downhill) * scale * (2.0 - scale)
        for i in range(size):
            trial[i] = best[i] + scale * step[i]
        trial[0] = where(base == base, base, trial[0])
        # Near straight the damping masks a weakly determined direction, until it has fallen.
        busy &= (lowest > 1e-26) & ((predicted > 1e-8 * lowest) | (better & (damping > 1e-14) & (lowest < 1e-10)))
        if not any_lane(busy):
            break
    return lowest, x, y, misfit


@inlined
def _linearise(
    nodes: Array,
    ends: NDArray[np.intp],
    work: Array,
    index: int,
    tip: Lanes,
    unknowns: Lanes1D,
    matrix: Lanes2D,
    downhill: Lanes1D,
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Fill in the normal equations. Return the cost, the curve's offset, and the markers' mean squared error."""
    size = len(unknowns)
    slope_x, slope_y, sum_x, sum_y = scratch(unknowns), scratch(unknowns), scratch(unknowns), scratch(unknowns)
    for i in range(size):
        slope_x[i] = slope_y[i] = sum_x[i] = sum_y[i] = downhill[i] = 0.0
        for j in range(i + 1):
            matrix[i, j] = 0.0
    x = y = cost = total = mean_x = mean_y = count = plain = plain_x = plain_y = 0.0 * tip
    for m in range(len(ends)):
        for node in range(ends[m - 1] if m else 0, ends[m]):
            sine, cosine = sincos(dot(nodes[node, 1:], unknowns))
            sine, cosine = nodes[node, 0] * sine, nodes[node, 0] * cosine
            x, y = x + cosine, y + sine
            for i in range(size):
                slope_x[i] -= nodes[node, 1 + i] * sine
                slope_y[i] += nodes[node, 1 + i] * cosine
        at = plan.PER_ROW + plan.PER_MARKER * m
        weight = load(work, index, at + plan.WEIGHT)
        seen = where(weight > 0.0, 1.0, 0.0)
        error_x, error_y = seen * (x - load(work, index, at + plan.X)), seen * (y - load(work, index, at + plan.Y))
        square = error_x * error_x + error_y * error_y
        cost, total = cost + weight * square, total + weight
        mean_x, mean_y = mean_x + weight * error_x, mean_y + weight * error_y
        count, plain, plain_x, plain_y = count + seen, plain + square, plain_x + error_x, plain_y + error_y
        for i in range(size):
            along_x, along_y = weight * slope_x[i], weight * slope_y[i]
            sum_x[i] += along_x
            sum_y[i] += along_y
            downhill[i] -= along_x * error_x + along_y * error_y
            for j in range(i + 1):
                matrix[i, j] += along_x * slope_x[j] + along_y * slope_y[j]

    pinned = load(work, index, plan.PINNED)
    share = (1.0 - pinned) / total
    mean_x, mean_y = share * mean_x, share * mean_y
    offset = mean_x * mean_x + mean_y * mean_y
    for i in range(size):
        downhill[i] += sum_x[i] * mean_x + sum_y[i] * mean_y
        for j in range(i + 1):
            matrix[i, j] -= share * (sum_x[i] * sum_x[j] + sum_y[i] * sum_y[j])
    weight, error = load(work, index, plan.TIP_WEIGHT), tip - unknowns[0] - unknowns[1]
    add_tip(matrix, downhill, weight, error)
    squares = (plain - 2.0 * (mean_x * plain_x + mean_y * plain_y) + count * offset) / (count - pinned)
    return abs(cost - total * offset) + weight * error * error, mean_x, mean_y, maximum(squares, 0.0)
