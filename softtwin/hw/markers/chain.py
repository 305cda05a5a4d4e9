"""Choosing which patches are the markers, by following the body from its base.

Positions are complex numbers, in body lengths from the clamp. A beam search adds one marker at a time. Each step costs
what is unusual about it, in squared standard deviations: the patch's look, a stretch of the body, and a change of
curvature. Leaving a marker out has a fixed cost, so a patch that fits worse than that is never taken for it.
"""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softtwin.checks import Array
from softtwin.hw.tracking.pixels import Points

BASE_RANGE = 0.1
"""How far the marker of a clamped base may be from the origin."""
HIDDEN_COST = 14.0

_MAX_CURVATURE, _MAX_STRETCH = 13.0, 1.35
_MARGIN = 3.0
"""A marker counts as not found if another choice for it costs less than this much more."""
_WIDTH = 12
"""The number of partial chains that the search keeps."""


class Candidate(NamedTuple):
    """A patch that looks like a marker."""

    blob: int
    position: complex
    cost: float
    light: float
    """The logarithm of the patch's brightness over the marker's in the setup picture."""


class Body(NamedTuple):
    """Where the markers are along the body."""

    arcs: Sequence[float]
    kinks: Sequence[float]
    """For each marker, the angle from the centre line to the chord that arrives at it."""
    base_angle: float


class Chain(NamedTuple):
    """A choice of a candidate, or of None, for each marker from the base on."""

    cost: float
    picks: tuple[Candidate | None, ...]
    end: complex
    """The position of the last marker that is seen."""
    reached: float = 0.0
    """The arc length of the last marker that is seen."""
    heading: float | None = None
    """The direction of the last chord, in rad and not wrapped."""
    middle: float = 0.0
    """The arc length at which the body points along the last chord."""
    curvatures: tuple[float, ...] = ()
    stretch: float | None = None
    light: float | None = None
    mean_heading: float = 0.0


def measure_arcs(points: Points, base_angle: float | None = None) -> Array:
    """Return the arc length up to each point of a smooth curve. A chord is short of its arc by the curve's turn."""
    chords = np.diff(points)
    ends = np.append(0, np.cumsum(abs(chords))) / abs(chords).sum()
    along, directions = (ends[1:] + ends[:-1]) / 2, chords
    if base_angle is not None:
        along, directions = np.append(0, along), np.append(cmath.rect(1, base_angle), chords)
    headings = np.append(0, np.cumsum(np.angle(directions[1:] / directions[:-1])))
    terms = min(len(along), 4)
    angles = np.vander(ends, terms) @ np.linalg.lstsq(np.vander(along, terms), headings)[0]
    return np.append(0, np.cumsum(abs(chords) / np.sinc(np.diff(angles).clip(-3.5, 3.5) / math.tau)))


def follow(candidates: Sequence[Sequence[Candidate]], body: Body, clamped: bool) -> list[Candidate | None]:
    """Choose a candidate or None for each marker. A `clamped` body starts near the origin, along its base angle."""
    heading = body.base_angle if clamped else None
    chains = [Chain(HIDDEN_COST, (None,), 0j, heading=heading)] * clamped + [
        Chain(
            base.cost + clamped * _base_cost(base.position), (base,), base.position, heading=heading, light=base.light
        )
        for base in candidates[0]
        if not clamped or abs(base.position) < BASE_RANGE
    ]
    for options, arc, kink in zip(candidates[1:], body.arcs[1:], body.kinks[1:], strict=True):
        longer = [Chain(chain.cost + HIDDEN_COST, (*chain.picks, None), *chain[2:]) for chain in chains]
        for chain in chains:
            end, reach = chain.end, _MAX_STRETCH * (arc - chain.reached)
            near = (option for option in options if 0.3 * reach < abs(option.position - end) < reach)
            longer += filter(None, (_extended(chain, option, arc, kink) for option in near))
        longer.sort(key=lambda chain: chain.cost)
        limit = longer[0].cost + 1.5 * HIDDEN_COST if longer else 0.0
        chains = [chain for chain in longer[: _WIDTH if clamped else 4 * _WIDTH] if chain.cost < limit]
    if not clamped:  # Markers of one colour can be followed from either end, and this tells the two apart.
        chains = [chain._replace(cost=chain.cost + _reversal_cost(chain, body)) for chain in chains]
        chains.sort(key=lambda chain: chain.cost)
    rivals = [chain.picks for chain in chains if chain.cost < chains[0].cost + _MARGIN]
    return [picks[0] if len(set(picks)) == 1 else None for picks in zip(*rivals)] or [None] * len(candidates)  # noqa: B905


def _base_cost(position: complex) -> float:
    """Return the cost of a clamped base that is seen here. It levels off, because a camera may have been nudged."""
    return min((abs(position) / 0.015) ** 2, 7.0 * (1 + abs(position)))


def _reversal_cost(chain: Chain, body: Body) -> float:
    """Return the cost of a body that has left its place and points the other way."""
    base = chain.picks[0]
    if base is None or not chain.reached:
        return 0.0
    return min(12 * (1 - math.cos(chain.mean_heading - body.base_angle)), 12.0, (abs(base.position) / 0.07) ** 2)


def _extended(chain: Chain, option: Candidate, reached: float, kink: float) -> Chain | None:
    """Return the chain with one more marker, or None if the body cannot pass through it."""
    if any(pick and pick.blob == option.blob for pick in chain.picks):
        return None
    chord, arc = option.position - chain.end, reached - chain.reached
    bent = min(reached, 1.0) - min(chain.reached, 1.0)  # Beyond the tip, a pointer is straight.
    middle = min(reached, 1.0) - bent**2 / arc / 2
    heading, curvature, curvatures, cost = cmath.phase(chord) - kink, 0.0, chain.curvatures, option.cost
    if chain.heading is not None:
        turn, span = math.remainder(heading - chain.heading, math.tau), max(middle - chain.middle, 0.03)
        heading, curvature = chain.heading + turn, turn / span
        if abs(curvature) > _MAX_CURVATURE:
            return None
        cost += _bending_cost(curvatures, curvature, span)
        curvatures = (*curvatures, curvature)
    half_turn = min(abs(curvature) * bent / 2, 2.0) + 1e-9
    stretch = abs(chord) / (arc * math.sin(half_turn) / half_turn) - 1
    # Markers beside the neutral axis come closer or move apart as the body bends, and some bodies grow longer.
    spread = 0.03 + 0.003 / arc + 0.1 * arc**2 + 0.04 * half_turn
    if chain.heading is None:  # Without a clamp, nothing says yet how much the bend shortens this chord.
        cost += (stretch / (0.2 if stretch < 0 else 0.08)) ** 2
    elif chain.stretch is None:
        cost += stretch**2 / (spread**2 + 0.08**2)
    else:
        cost += ((stretch - 0.7 * chain.stretch * bent / arc) / spread) ** 2 + (stretch / 0.25) ** 2
    if chain.light is not None:
        cost += min(((option.light - chain.light) / 0.3) ** 2, 4.0)
    if cost > HIDDEN_COST + _MARGIN:
        return None
    mean = (chain.mean_heading * chain.reached + heading * arc) / reached
    known = None if chain.heading is None else stretch
    state = option.position, reached, heading, middle, curvatures, known, option.light, mean
    return Chain(chain.cost + cost, (*chain.picks, option), *state)


def _bending_cost(earlier: tuple[float, ...], curvature: float, span: float) -> float:
    """Return the cost of a curvature over this span of arc length, after the `earlier` ones."""
    if not earlier:
        return (curvature / 7) ** 2
    last = earlier[-1]
    trend = last - earlier[-2] if len(earlier) > 1 else 0.0
    spread = (0.8 if len(earlier) > 1 else 1.6) + 0.12 * abs(last) + 0.4 * abs(trend) + 0.005 / span**2
    return ((curvature - last - 0.3 * trend) / spread) ** 2
