"""Resampling a signal at other times, and estimating the delay between two signals on different clocks."""

import numpy as np

from softtwin.checks import Array
from softtwin.errors import InvalidValueError

GAP = 10
"""An interval longer than this many median intervals is a gap in the data."""
_MAX_SAMPLES = 1 << 20
_SEARCH_STEPS = 8
"""The number of grid steps on each side of the best lag that the refinement searches. Each is a quarter sample."""


def usual_interval(time: Array) -> float:
    """The median time between samples, in s."""
    stride = 1 + len(time) // _MAX_SAMPLES  # An even sample of a long log's intervals has the same median.
    steps = time[1::stride] - time[:-1:stride]
    steps = steps if (steps > 0).any() else np.diff(time)
    if not (steps > 0).any():
        raise InvalidValueError("time never advances")
    return float(np.median(steps[steps > 0]))


def resample(at: Array, time: Array, values: Array, bridge: bool = False) -> Array:
    """Interpolate `values` of shape (T, N) linearly at the times `at`.

    The result is NaN inside gaps and beyond both ends. With `bridge`, gaps are interpolated and the ends are held.
    """
    result = np.full((len(at), values.shape[1]), np.nan)
    for column, series in zip(result.T, values.T, strict=True):
        known = np.isfinite(series)
        if not known.any():
            continue
        times = time[known]
        column[:] = np.interp(at, times, series[known])
        if not bridge:
            before, after = np.searchsorted(times, at, "right") - 1, np.searchsorted(times, at)
            span = times[np.minimum(after, len(times) - 1)] - times[before]
            column[(before < 0) | (after == len(times)) | (span > GAP * usual_interval(time))] = np.nan
    return result


def estimate_delay(time: Array, values: Array, other_time: Array, other: Array) -> float:
    """Estimate the offset to subtract from `other_time` so that `other` lines up with `values`.

    Both signals have shape (T, N), and need only be related linearly. The offset is the lag at which the
    cross-correlation of their time derivatives is greatest.
    """
    from scipy import linalg, ndimage, signal

    coarse = max(usual_interval(time), usual_interval(other_time))
    step = max(coarse / 4, max(np.ptp(time), np.ptp(other_time)) / _MAX_SAMPLES)

    def rates(clock: Array, series: Array) -> Array:
        uniform = resample(np.arange(clock[0], clock[-1], step), clock, series, bridge=True)
        moving = uniform[:, np.ptp(uniform, axis=0) > 0]
        if not moving.size:
            raise InvalidValueError("the delay between two logs cannot be found if one of them is constant")
        rate = ndimage.gaussian_filter1d(moving, 1.5 * coarse / step, axis=0, order=1, mode="nearest")
        left, singular_values, _ = np.linalg.svd(rate, full_matrices=False)
        return np.asarray(left[:, singular_values > 0.02 * singular_values[0]])

    ours, theirs = rates(time, values), rates(other_time, other)
    match = np.asarray(sum(signal.correlate(b, a, method="fft") ** 2 for a in ours.T for b in theirs.T))
    best = int(np.argmax(match))
    lag = int(signal.correlation_lags(len(theirs), len(ours))[best])
    # Cross-correlation favours lags with more overlap, so the refinement scores nearby lags on one fixed window.
    first, last = max(lag, 0) + 2 * _SEARCH_STEPS, min(len(theirs), len(ours) + lag) - 2 * _SEARCH_STEPS
    if match[best] < 0.1 or last - first < _SEARCH_STEPS:
        raise InvalidValueError("the two logs do not move together, so their delay cannot be found: give it yourself")
    lags, fixed = np.arange(lag - _SEARCH_STEPS, lag + _SEARCH_STEPS + 1), linalg.orth(theirs[first:last])
    scores = [np.square(fixed.T @ linalg.orth(ours[first - each : last - each])).sum() for each in lags]
    best = int(np.argmax(scores[1:-1])) + 1
    left, middle, right = scores[best - 1 : best + 2]
    fraction = np.clip(0.5 * (left - right) / min(left - 2 * middle + right, -1e-12), -1, 1)
    return float((lags[best] + fraction) * step + other_time[0] - time[0])
