"""Resampling a signal at other times, and estimating the delay between two signals on different clocks."""

import math

import numpy as np

from softtwin.checks import Array
from softtwin.errors import InvalidValueError

GAP = 10
"""An interval longer than this many median intervals is a gap in the data."""
_MAX_SAMPLES = 1 << 20
_SEARCH_STEPS = 8
"""The number of grid steps on each side of the best lag that the refinement searches. Each is a quarter sample."""
_MOST_PEAKS = 16
"""The number of the cross-correlation's highest peaks that are compared."""
_POOR = 0.25
"""Two signals do not match if a linear fit leaves more than this share of the variance, of levels and rates alike."""


def usual_interval(time: Array) -> float:
    """The median time between samples, in s."""
    stride = 1 + len(time) // _MAX_SAMPLES  # An even sample of a long log's intervals has the same median.
    steps = time[1::stride] - time[:-1:stride]
    steps = steps if (steps > 0).any() else np.diff(time)
    if not (steps > 0).any():
        raise InvalidValueError("time never advances")
    return float(np.median(steps[steps > 0]))


def resample(at: Array, time: Array, values: Array, bridge: bool = False) -> Array:
    """Interpolate `values` of shape (T, ...) linearly at the times `at`.

    The result is NaN inside gaps and beyond both ends. With `bridge`, gaps are interpolated and the ends are held.
    """
    count = math.prod(values.shape[1:])
    result = np.full((len(at), count), np.nan)
    for column, series in zip(result.T, values.reshape(len(values), count).T, strict=True):
        known = np.isfinite(series)
        if not known.any():
            continue
        times = time[known]
        column[:] = np.interp(at, times, series[known])
        if not bridge:
            before, after = np.searchsorted(times, at, "right") - 1, np.searchsorted(times, at)
            span = times[np.minimum(after, len(times) - 1)] - times[before]
            column[(before < 0) | (after == len(times)) | (span > GAP * usual_interval(time))] = np.nan
    return result.reshape(len(at), *values.shape[1:])


def bridged(values: Array) -> Array:
    """Fill the missing samples of `values` (T, ...) by straight lines from row to row, and hold both ends."""
    rows = np.arange(len(values), dtype=float)
    return resample(rows, rows, values, bridge=True)


def estimate_delay(time: Array, values: Array, other_time: Array, other: Array, cure: str) -> float:
    """Estimate the offset to subtract from `other_time` so that `other` lines up with `values`.

    Both signals have shape (T, N), and need only be related linearly. The offset is the lag at which the
    cross-correlation of their time derivatives is greatest. It is refused if the signals match poorly there, or about
    as well at another lag, and the error then ends with `cure`, which says how to give the offset.
    """
    from scipy import linalg, ndimage, signal

    coarse = max(usual_interval(time), usual_interval(other_time))
    step = max(coarse / 4, max(np.ptp(time), np.ptp(other_time)) / _MAX_SAMPLES)

    def prepared(clock: Array, series: Array) -> tuple[Array, list[Array]]:
        """The whitened rates, and the levels and the rates of the signal's main components."""
        uniform = resample(np.arange(clock[0], clock[-1], step), clock, series, bridge=True)
        moving = uniform[:, np.ptp(uniform, axis=0) > 0]
        if not moving.size:
            raise InvalidValueError(f"the delay between two logs cannot be found if one of them is constant. {cure}")
        rate = ndimage.gaussian_filter1d(moving, 1.5 * coarse / step, axis=0, order=1, mode="nearest")
        left, singular_values, right = np.linalg.svd(rate, full_matrices=False)
        main = singular_values > 0.02 * singular_values[0]
        return left[:, main], [moving @ right[main].T, rate @ right[main].T]

    (ours, our_forms), (theirs, their_forms) = prepared(time, values), prepared(other_time, other)
    match = np.asarray(sum(signal.correlate(b, a, method="fft") ** 2 for a in ours.T for b in theirs.T))
    best = int(np.argmax(match))
    every_lag, start = signal.correlation_lags(len(theirs), len(ours)), other_time[0] - time[0]
    lag = int(every_lag[best])
    # Cross-correlation favours lags with more overlap, so the refinement scores nearby lags on one fixed window.
    first, last = max(lag, 0) + 2 * _SEARCH_STEPS, min(len(theirs), len(ours) + lag) - 2 * _SEARCH_STEPS
    if match[best] < 0.1 or last - first < _SEARCH_STEPS:
        raise InvalidValueError(f"the two logs do not move together, so their delay cannot be found. {cure}")
    peaks = signal.find_peaks(match, height=0.5 * match[best], prominence=0.25 * match[best])[0]
    misfits = {
        int(each): min(_misfit(a, b, each) for a, b in zip(our_forms, their_forms, strict=True))
        for each in (lag, *every_lag[peaks[np.argsort(-match[peaks])][:_MOST_PEAKS]])
    }
    if min(misfits.values()) > _POOR:
        raise InvalidValueError(
            f"the two logs do not move together: at the best offset, {lag * step + start:.3f} s, one explains only "
            f"{1 - misfits[lag]:.0%} of the other's variance. Check that they are of the same run. {cure}"
        )
    if len(rivals := [each for each, misfit in misfits.items() if misfit < 1.3 * misfits[lag] + 0.02]) > 1:
        offsets = ", ".join(f"{each * step + start:.3f} s" for each in sorted(rivals))
        raise InvalidValueError(
            f"the two logs match about equally well at several offsets, as cyclic tests do: {offsets}. {cure}"
        )
    lags, fixed = np.arange(lag - _SEARCH_STEPS, lag + _SEARCH_STEPS + 1), linalg.orth(theirs[first:last])
    scores = [np.square(fixed.T @ linalg.orth(ours[first - each : last - each])).sum() for each in lags]
    best = int(np.argmax(scores[1:-1])) + 1
    left, middle, right = scores[best - 1 : best + 2]
    fraction = np.clip(0.5 * (left - right) / min(left - 2 * middle + right, -1e-12), -1, 1)
    return float((lags[best] + fraction) * step + start)


def _misfit(ours: Array, theirs: Array, lag: int) -> float:
    """The share of one signal's variance that a linear fit to the other leaves, where they overlap at this lag."""
    first, last = max(lag, 0), min(len(theirs), len(ours) + lag)
    rows = np.arange(first, last, 1 + (last - first) // 20_000)
    a, b = (each - each.mean(axis=0) for each in (ours[rows - lag], theirs[rows]))
    if not (a.any() and b.any()):
        return 1.0
    return float(
        min(np.square(y - x @ np.linalg.lstsq(x, y)[0]).sum() / np.square(y).sum() for x, y in ((a, b), (b, a)))
    )
