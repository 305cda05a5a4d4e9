"""Finding the stretches of a signal that it enters and leaves by a jump, as no physical quantity does."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array

_ABRUPT = 3.5
"""A jump is this many times the steps beside it. A resonance or a ring-down has steps of like size beside each."""
_NEIGHBOURS = 10
_SHORT_ROWS, _SHORT_TIME = 10, 0.2
"""A burst is short if it lasts no more than either this many rows or this many seconds."""
_BLIP_ROWS = 3
"""The most rows of a glitch that has less evidence: at either end of a log, or in a staircase of commands."""
_RANGE_SHARE, _NOISES = 0.04, 8
"""A jump is more than this share of the signal's range, and more than this many times its small steps."""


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


class _Span(NamedTuple):
    """The indices of an excursion's first and last value, and whether the signal returns to where it was."""

    first: int
    last: int
    returns: bool


def excursions(time: Array, signal: Array, interval: float, least: float, is_angle: bool = False) -> list[Excursion]:
    """Find the short bursts in a signal, and the runs of any length at zero or at one wild value.

    Args:
        interval: the usual time between rows.
        least: the smallest jump that counts.
        is_angle: whether a jump by a whole turn is no jump.
    """
    known = signal[np.isfinite(signal)]
    if len(known) < 2 * _NEIGHBOURS or abs(np.diff(known)).max() <= least:
        return []
    runs = _Runs(time, signal, interval, least, is_angle)
    spans = runs.spans()
    sound = np.ones(len(runs.values), bool)
    for span in spans:
        sound[span.first : span.last + 1] = False
    blips = [each for each in runs.blips() if sound[each.first]]
    sound[[each.first for each in blips]] = False
    spans += blips
    if not spans or not sound.any():
        return []
    low, high = np.quantile(runs.values[sound], [0.002, 0.998])
    fastest = runs.sizes[sound[1:] & sound[:-1]].max(initial=0.0)
    varies = len(runs.sizes) >= 2 * _NEIGHBOURS and high - low > max(20 * runs.noise, least)
    found = []
    for first, last, returns in spans:
        inside = runs.values[first : last + 1]
        zero, beyond = not inside.any(), max(inside.max() - high, low - inside.min()) > high - low
        if returns or (varies and zero) or beyond:
            unmatched = runs.sizes[max(first - 1, 0) : last + 1].max() > 1.3 * fastest
            flags = runs.is_short(first, last), zero and varies, beyond and varies, unmatched
            found.append(Excursion(int(runs.firsts[first]), int(runs.lasts[last]) + 1, *map(bool, flags)))
    return found


class _Runs:
    """A signal in which each run of a repeated value counts once. Step `k` leads from value `k` to the next.

    So a slow sensor in a fast log has no jumps, and a dropout of any length is a single value.
    """

    def __init__(self, time: Array, signal: Array, interval: float, least: float, is_angle: bool) -> None:
        rows = np.flatnonzero(np.isfinite(signal))
        raw = np.diff(signal[rows])
        changes = np.flatnonzero(raw)
        self.firsts, self.lasts = rows[np.append(0, changes + 1)], rows[np.append(changes, -1)]
        self.values, steps = signal[self.firsts], raw[changes]
        if is_angle:
            steps = np.where(abs(abs(steps) - math.tau) < math.pi, steps - np.copysign(math.tau, steps), steps)
        self._time, self._is_angle, self._steps, self.sizes = time, is_angle, steps, abs(steps)
        cadence = max(interval, float(np.median(np.diff(time[rows[:1000]]))))
        self._longest = max(_SHORT_ROWS * cadence, _SHORT_TIME)
        # A step across a gap in the log had more time.
        rates = self.sizes / np.maximum((time[self.firsts[1:]] - time[self.lasts[:-1]]) / cadence, 1.0)
        self._rates = np.append(rates, np.zeros(_NEIGHBOURS))  # The zeros stand before the start too.
        self.noise, self._least, self._floor = 0.0, least, least
        if len(steps) >= 2 * _NEIGHBOURS:
            sample = slice(None, None, 1 + len(steps) // 50_000)
            self.noise = float(np.quantile(self.sizes[sample], 0.25))
            span = float(np.ptp(np.quantile(np.cumsum(steps)[sample], [0.1, 0.9])))
            self._floor = max(least, _RANGE_SHARE * span)
            self._least = max(self._floor, _NOISES * self.noise)

    def is_short(self, first: int, last: int) -> bool:
        return bool(self._time[self.lasts[last]] - self._time[self.firsts[first]] < self._longest)

    def spans(self) -> list[_Span]:
        """Pair each jump away from a steady stretch with the jump back to one."""
        jumps = np.flatnonzero(self.sizes > self._least)
        entries, exits = (jumps[self._rates[jumps] > _ABRUPT * self._beside(jumps, side)] for side in (-1, 1))
        lengths, spans, done = self.lasts - self.firsts + 1, [], -1
        if exits.size and exits[0] == 0 and lengths[0] <= _BLIP_ROWS:
            spans.append(_Span(0, 0, False))
        for entry in entries:
            if entry <= done:
                continue
            later = exits[np.searchsorted(exits, entry, "right") :][:_NEIGHBOURS]
            offsets = {each: self._offset(entry, each) for each in later if self.is_short(entry + 1, each)}
            closest = min(offsets.values(), default=np.inf)
            turns_back = later.size and later[0] == entry + 1 and self._steps[entry] * self._steps[entry + 1] < 0
            ends_log = entry == len(self._steps) - 1 and lengths[-1] <= _BLIP_ROWS
            if closest < np.inf:
                done = next(each for each, offset in offsets.items() if offset <= 2 * closest + self._floor)
                spans.append(_Span(entry + 1, done, True))
            elif turns_back or ends_log:
                spans.append(_Span(entry + 1, done := entry + 1, False))
        return spans

    def blips(self) -> list[_Span]:
        """Find the rare, brief breaks in the long levels of a staircase. Pulse-width modulation has many."""
        lengths = self.lasts - self.firsts + 1
        brief, long = lengths <= _BLIP_ROWS, lengths >= 4 * _BLIP_ROWS
        if brief.sum() > max(long.sum() / 2, 1):
            return []
        breaks = brief[1:-1] & (self.values[2:] == self.values[:-2]) & (self.sizes[1:] > self._floor)
        return [_Span(index, index, True) for index in (np.flatnonzero(breaks) + 1).tolist()]

    def _beside(self, jumps: NDArray[np.intp], side: int) -> Array:
        """The size of the steps on one side of each jump. Two of the farther ones may belong to another glitch."""
        neighbours = self._rates[jumps[:, None] + side * np.arange(1, _NEIGHBOURS + 1)]
        return np.asarray(np.maximum(neighbours[:, 0], np.partition(neighbours, -3, axis=1)[:, -3]))

    def _offset(self, entry: int, leave: int) -> float:
        """How far the signal is, after the step `leave`, from where it was. It is infinite if that is no return."""
        net = self.values[leave + 1] - self.values[entry]
        offset = abs(math.remainder(net, math.tau) if self._is_angle else net)
        drift = (self.lasts[leave] - self.lasts[entry] + 1) * max(self._rates[entry - 1], self._rates[leave + 1])
        smaller = min(self.sizes[entry], self.sizes[leave])
        return float(offset) if offset < min(0.3 * smaller + drift, 0.7 * smaller) else np.inf
