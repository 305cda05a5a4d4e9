"""The check for a robot that is held by hand and then released. A twin knows no hand, so the hold is cut off."""

import functools
import logging
import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from softtwin.checks import Array
from softtwin.data.trials import Trial, constant

_LEAST = {"rad": math.radians(1.0), "m": 1e-3}
"""The smallest deflection that counts as a hold."""
_FEWEST_ROWS = 20
_FLAT_HOLD, _HOLD_AT_START, _HOLD_AFTER_PULL = 0.5, 1.3, 2.5
"""The shortest holds, in units of the fall's time scale. A free swing takes 0.9 from half its height to its top."""
_log = logging.getLogger("softtwin")


class _Hold(NamedTuple):
    pulled: int
    """The last row before the hand takes the robot."""
    released: int


def cut_at_releases(trial: Trial) -> list[Trial]:
    """Split a trial into the free motions that follow each hold. Holds are sought until an input first changes."""
    if trial.time is None or (steady := _steady_rows(trial)) < 2 * _FEWEST_ROWS:
        return [trial]
    axes = trial.layout.held_outputs
    pose = trial.outputs[:steady, axes]
    if not (measured := np.isfinite(pose).any(axis=0)).any():
        return [trial]
    rows = np.flatnonzero(np.isfinite(pose[:, measured]).all(axis=1))
    if len(rows) < 2 * _FEWEST_ROWS:
        return [trial]
    holds = _holds(trial.time[rows], pose[rows][:, measured], _LEAST[trial.layout.output_columns[axes[0]][1]])
    # A stated pressure may have been switched on and off within the log, which moves the robot as a hand does.
    is_stated = trial.pressures[:steady].any() and not np.ptp(trial.pressures[:steady], axis=0).any()
    if not holds or (is_stated and holds[0].pulled > 0):
        return [trial]
    starts = [int(rows[hold.released]) for hold in holds]
    if steady < len(trial) and trial.rows(slice(starts[-1], steady)).release is None:
        return [trial]
    ends = [*(int(rows[hold.pulled]) for hold in holds[1:]), len(trial)]
    parts = [trial.rows(slice(a, b)) for a, b in zip(starts, ends, strict=True) if b - a >= _FEWEST_ROWS]
    if not parts:
        return [trial]
    times = ", ".join(f"{np.asarray(part.time)[0]:g}" for part in parts)
    _log.warning("%s: the robot was held, and released at %s s. Only its free motion is used", trial.source, times)
    return parts


def _steady_rows(trial: Trial) -> int:
    """The number of rows before an input first changes."""
    changed = np.any([abs(values - values[0]) > 0 for values in trial.loads.values()], axis=0)
    rows = slice(None, None, 1 + len(trial) // 50_000)
    if not constant(trial.pressures[rows]).all():
        changed = changed | (abs(trial.pressures - trial.pressures[0]) > 1e3).any(axis=1)
    return int(changed.argmax()) if changed.any() else len(trial)


def _holds(time: Array, pose: Array, least: float) -> list[_Hold]:
    """Find the stretches in which the pose stays away from its final rest for much longer than it takes to fall."""
    tail = slice(-max(len(pose) // 10, 5), None)
    away = pose - pose[tail].mean(axis=0)
    distance = ndimage.median_filter(np.linalg.norm(away, axis=1), 3, mode="nearest")
    noise = float(np.median(np.linalg.norm(np.diff(pose[tail], 2, axis=0), axis=1))) / 2
    if distance.max() < max(least, 10 * noise, 3 * distance[tail].mean()):
        return []
    holds: list[_Hold] = []
    lobes = [each for (each,) in ndimage.find_objects(ndimage.label(distance > 0.25 * distance.max())[0])]
    fallen, quickest = 0, 0.0
    for lobe in lobes:
        peak = lobe.start + int(distance[lobe].argmax())
        if peak < fallen or time[lobe.stop - 1] - time[lobe.start] < quickest:
            continue
        share = away @ away[peak] / (away[peak] @ away[peak])
        level = ndimage.median_filter(share, 3, mode="nearest") if noise > 0.02 * distance[peak] else share
        if not (below := level[peak:] < 0.45).any():
            continue
        half = peak + int(below.argmax())
        high = peak + int(np.flatnonzero(np.append(True, level[peak + 1 : half] > 0.65))[-1])
        # The time that the whole fall would take at its speed halfway down.
        scale = (time[half] - time[high]) / max(level[high] - level[half], 0.1)
        released = _onset(time, share, half, scale)
        low = np.flatnonzero(level[:peak] < 0.45)
        taken = int(low[-1]) + 1 if low.size else 0
        shortest = (_HOLD_AFTER_PULL if taken else _FLAT_HOLD if level[0] > 0.9 else _HOLD_AT_START) * scale
        quickest = quickest or scale
        if released - taken >= 3 and time[released] - time[taken] > shortest:
            # The pull is taken to have begun twice as long before its halfway point as it took from a tenth.
            near = np.flatnonzero(level[:taken] < 0.1)
            holds.append(_Hold(max(2 * int(near[-1]) - taken, 1) if near.size else 0, released))
            fallen = half
    return holds


def _onset(time: Array, level: Array, half: int, scale: float) -> int:
    """The row at which a fall begins, from a fit of a drifting hold and then a free fall, up to the row `half`."""
    first = max(min(int(np.searchsorted(time, time[half] - 2 * scale)), half - 8), 0)
    rows = np.arange(half, first - 1, -1 - (half - first) // 150)[::-1]
    clock, best = (time[rows] - time[half]) / scale, (np.inf, first)
    for start, row in zip(clock[clock < 0], rows, strict=False):
        for phase, fallen in _falls():
            # The fall is stretched in time to pass through the last sample.
            reached = np.interp(1 - level[half] / max(level[row], 0.5), fallen, phase)
            fall = np.interp((1 - clock / start) * reached, phase, fallen)
            basis = np.column_stack([np.ones(len(rows)), np.minimum(clock, start), fall])
            errors = basis @ np.linalg.lstsq(basis, level[rows])[0] - level[rows]
            best = min(best, (float(errors @ errors), int(row)))
    return best[1]


@functools.cache
def _falls() -> list[tuple[Array, Array]]:
    """The share of its height that a linear oscillator has fallen against time, for light to very heavy damping."""
    falls = []
    for damping in (0.05, 0.3, 0.7, 1.3, 3.0, 30.0):
        phase = np.linspace(0, max(3.0, 6 * damping), 400)
        slow, fast = -damping + np.array([1, -1]) * np.emath.sqrt(damping**2 - 1)
        falls.append((phase, 1 - np.real((fast * np.exp(slow * phase) - slow * np.exp(fast * phase)) / (fast - slow))))
    return falls
