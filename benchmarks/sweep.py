"""Finds a peer's quickest setting for a given accuracy, by trying its integrators, links and steps."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.timing import race

ENOUGH = 0.01
"""A tip error, over the length, that is enough for most work. It is twice a calibrated twin's error on real data."""

_SUBSTEPS = sorted({round(2 ** (power / 2)) for power in range(27)})
_SETTLED = 0.02
"""A shorter step that changes the error by less than this share is the last that is tried with those links."""


class Setting(NamedTuple):
    """How a peer is discretised. `links` is None for a robot that is rigid."""

    integrator: str
    links: int | None
    step: float

    def __str__(self):
        return ", ".join([self.integrator, *[f"{self.links} links"] * bool(self.links), f"{1e3 * self.step:.2g} ms"])


class Tried(NamedTuple):
    """A setting with its error, its CPU time in s, and the function that runs it."""

    setting: Setting
    error: float
    seconds: float
    run: Callable


def sweep(make, error_of, integrators, links, dt, wanted, limit):
    """Try settings from coarse to fine, and return those that are stable.

    Args:
        make: from a `Setting` to a function that simulates with it. Only that function is timed.
        error_of: from that function's result to its error against a converged reference.
        integrators, links: those to try, with the links rising. The steps are whole fractions of `dt`.
        wanted: our own error. Nothing slower than a setting that reaches it is tried.
        limit: the CPU time of one run, in s, past which nothing finer is tried.
    """
    stable = []
    for integrator in integrators:
        first = 0
        _try(make, error_of, Setting(integrator, links[0], dt))  # The first run may compile.
        for count in links:
            ladder = []
            for index in range(first, len(_SUBSTEPS)):
                tried = _try(make, error_of, Setting(integrator, count, dt / _SUBSTEPS[index]))
                if tried.error < 1:
                    ladder.append(tried)
                else:
                    first = index + 1  # More links are no more stable.
                if tried.error <= wanted:
                    limit = min(limit, tried.seconds)
                settled = len(ladder) > 1 and abs(tried.error / ladder[-2].error - 1) < _SETTLED
                if settled or tried.seconds >= limit:
                    break
            stable += ladder
            if not ladder or ladder[0].seconds >= limit:
                break
    return stable


def _try(make, error_of, setting):
    run = make(setting)
    with np.errstate(all="ignore"):
        start = time.process_time()
        result = run()
        seconds = time.process_time() - start
        error = float(error_of(result))
    if error < 1 and seconds < 0.01:
        (seconds,) = race(run, rounds=2)
    return Tried(setting, error if math.isfinite(error) else math.inf, seconds, run)


def quickest(tried, error):
    """The quickest of the settings whose error is at most this, or None."""
    return min((each for each in tried if each.error <= error), key=lambda each: each.seconds, default=None)


def winners(tried, ours):
    """The settings to time the peer at, each with the text that gives both tip errors.

    One is the quickest that is as accurate as we are, if there is one. The other is the quickest that is within
    `ENOUGH`, or within twice the peer's least error if it never gets that near.
    """
    least = min(each.error for each in tried)
    equal, rough = quickest(tried, ours), quickest(tried, max(ours, ENOUGH if least <= ENOUGH else 2 * least))
    note = "" if equal else f"; no setting was as accurate, the best had {_percent(least)}"
    for each in [equal] * (equal not in (None, rough)) + [rough]:
        yield each, f"{_percent(ours)}, {_percent(each.error)}{note}"


def tip_error(exact):
    """The function from a tip's path to its greatest distance from the path `exact`."""
    return lambda path: np.linalg.norm(path - exact, axis=-1).max()


def _percent(error):
    return f"{100 * error:.2g} % L"
