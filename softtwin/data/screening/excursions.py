"""Finding the stretches of a signal that it enters and leaves by a jump, as no physical quantity does."""

import math
from typing import NamedTuple

import numpy as np

from softtwin.checks import Array

_ABRUPT = 3.5
"""A jump is this many times the steps beside it. A resonance or a ring-down has steps of like size beside each."""
_NEIGHBOURS = 10
_SHORT_ROWS, _SHORT_TIME = 10, 0.2
"""A burst is short if it lasts no more than either this many rows or this many seconds."""
_EDGE_ROWS = 3
_RANGE_SHARE, _NOISES = 0.04, 8
"""A jump is more than this share of the signal's range, and more than this many times its median step."""


class Excursion(NamedTuple):
    """The rows from `start` up to `end`, in which a signal is away from its course."""

    start: int
    end: int
    short: bool
    zero: bool
    """Whether it is exactly zero throughout, in a signal that otherwise varies."""
    wild: bool
    """Whether it is far outside the range of a signal that otherwise varies."""
    unmatched: bool
    """Whether its jumps are clearly larger than every step of the signal outside the excursions."""


def excursions(time: Array, signal: Array, interval: float, least: float, is_angle: bool = False) -> list[Excursion]:
    """Find the short bursts in a signal, and the runs of any length at zero or at one wild value.

    Args:
        interval: the usual time between rows.
        least: the smallest jump that counts.
        is_angle: whether a jump by a whole turn is no jump.
    """
    rows = np.flatnonzero(np.isfinite(signal))
    if len(rows) < 2 * _NEIGHBOURS:
        return []
    raw = np.diff(signal[rows])
    if abs(raw).max() <= least:
        return []
    # A repeated value counts once. So a slow sensor in a fast log has no jumps, and a dropout is a single value.
    changes = np.flatnonzero(raw)
    firsts, lasts = rows[np.append(0, changes + 1)], rows[np.append(changes, -1)]
    values, steps = signal[firsts], raw[changes]
    if is_angle:
        steps = np.where(abs(abs(steps) - math.tau) < math.pi, steps - np.copysign(math.tau, steps), steps)
    sizes = abs(steps)
    cadence = max(interval, float(np.median(np.diff(time[rows[:1000]]))))
    rates = sizes / np.maximum((time[firsts[1:]] - time[lasts[:-1]]) / cadence, 1.0)
    course = values[0] + np.append(0.0, np.cumsum(steps)) if is_angle else values
    noise = 0.0
    if varies := len(sizes) >= 2 * _NEIGHBOURS:
        sample = slice(None, None, 1 + len(sizes) // 50_000)
        noise = float(np.quantile(sizes[sample], 0.25))
        least = max(least, _RANGE_SHARE * np.ptp(np.quantile(course[sample], [0.1, 0.9])), _NOISES * noise)

    jumps = np.flatnonzero(sizes > least)
    padded, beside = np.pad(rates, _NEIGHBOURS), np.arange(1, _NEIGHBOURS + 1)
    before, after = (_usual(padded[_NEIGHBOURS + jumps[:, None] + side * beside]) for side in (-1, 1))
    entries, exits = jumps[rates[jumps] > _ABRUPT * before], jumps[rates[jumps] > _ABRUPT * after]
    longest = max(_SHORT_ROWS * cadence, _SHORT_TIME)

    def is_short(first: int, last: int) -> bool:
        return bool(time[lasts[last]] - time[firsts[first]] < longest)

    def returns(entry: int, leave: int) -> bool:
        net = values[leave + 1] - values[entry]
        drift = (lasts[leave] - lasts[entry] + 1) * max(
            padded[_NEIGHBOURS + entry - 1], padded[_NEIGHBOURS + leave + 1]
        )
        smaller = min(sizes[entry], sizes[leave])
        return bool(abs(math.remainder(net, math.tau) if is_angle else net) < min(0.3 * smaller + drift, 0.7 * smaller))

    # Each span is the index of its first and of its last value, and whether the signal returns to its course.
    spans: list[tuple[int, int, bool]] = []
    if exits.size and lasts[exits[0]] - rows[0] < _EDGE_ROWS and exits[0] == 0:
        spans.append((0, 0, False))
    for entry in entries:
        if spans and entry <= spans[-1][1] and spans[-1][0]:
            continue
        later = exits[np.searchsorted(exits, entry, "right") :][:_NEIGHBOURS]
        leave = next((each for each in later if is_short(entry + 1, each) and returns(entry, each)), None)
        turns_back = later.size and later[0] == entry + 1 and steps[entry] * steps[entry + 1] < 0
        ends_log = entry == len(steps) - 1 and rows[-1] - firsts[-1] < _EDGE_ROWS
        if leave is not None:
            spans.append((entry + 1, leave, True))
        elif turns_back or ends_log:
            spans.append((entry + 1, entry + 1, False))
    if not spans:
        return []

    sound = np.ones(len(values), bool)
    for first, last, _ in spans:
        sound[first : last + 1] = False
    if not sound.any():
        return []
    low, high = np.quantile(values[sound], [0.002, 0.998])
    fastest = sizes[sound[1:] & sound[:-1]].max(initial=0.0)
    varies = varies and high - low > 20 * noise
    found = []
    for first, last, closes in spans:
        inside = values[first : last + 1]
        zero, beyond = not inside.any(), max(inside.max() - high, low - inside.min()) > high - low
        if closes or (varies and zero) or beyond:
            unmatched = sizes[max(first - 1, 0) : last + 1].max() > 1.3 * fastest
            flags = is_short(first, last), zero and varies, beyond and varies, unmatched
            found.append(Excursion(int(firsts[first]), int(lasts[last]) + 1, *map(bool, flags)))
    return found


def _usual(neighbours: Array) -> Array:
    """The size of the steps beside each jump, nearest first. Two of the farther ones may belong to another glitch."""
    return np.asarray(np.maximum(neighbours[:, 0], np.partition(neighbours, -3, axis=1)[:, -3]))
