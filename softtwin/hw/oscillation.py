"""Finding an oscillation that the reference does not ask for, and the guard that vents a rig for one.

The tracking error is cut into *swings*, from one turning point to the next. An unstable loop gives swings of equal
duration that grow one after another, or that stay large while the controller keeps driving them. Ringing after a step
decays, random actions turn far more often than the error, and a reference that asks for an oscillation turns as often
as the error.
"""

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import kernel

VENTING_SWING = 0.25
"""The least swing that a rig vents for, from peak to peak, in the task's scales."""

_GROWING, _LASTING = 6, 10
"""The number of swings that make a growing oscillation, and a lasting one."""
_UNEVEN = 0.2
"""The share by which the durations of an oscillation's cycles may differ from their mean."""
_DRIVEN = 0.01
"""An action that moves by more than this within a swing takes part in it."""
_UNEXPLAINED = 0.15
"""The share of their variance that the error leaves unexplained in held actions that are not feedback."""
_REMEMBERED_SECONDS, _CHECK_SECONDS = 20.0, 0.1


def turning_points(signal: Array, least: float) -> NDArray[np.int64]:
    """The indices at which a signal turns, after and before it moves by at least `least`."""
    found = np.empty(len(signal), np.int64)
    return found[: _turn(np.ascontiguousarray(signal, float), float(least), found)]


def oscillation(errors: Array, references: Array, actions: Array, least: float) -> tuple[float, float] | None:
    """The swing and the period in samples of an unasked oscillation that grows or lasts, with swings over `least`.

    Errors and references are in scales. Each array has a row for each sample, and a column for each axis or
    action.
    """
    for signal in errors.T:
        turns = turning_points(signal, least / 5)
        swings = abs(np.diff(signal[turns]))
        for end in np.flatnonzero(swings >= least) + 1:
            for count, matches in ((_GROWING, _grows), (_LASTING, _lasts)):
                if end < count or not matches(swings[end - count : end], least):
                    continue
                at = turns[end - count : end + 1]
                cycles, asked = at[2:] - at[:-2], references[at[0] : at[-1] + 1]
                if abs(cycles - cycles.mean()).max() > _UNEVEN * cycles.mean() + 1:
                    continue
                # The reference's change over half a cycle turns with each of its jumps, corners and waves.
                span = np.arange(at[0], at[-1] + 1)
                changes = asked - references[np.maximum(span - round(cycles.mean() / 2), 0)]
                if 2 * max(len(turning_points(each, least / 12)) for each in changes.T) >= count:
                    continue
                pushes = actions[span, np.ptp(actions[span], axis=0).argmax()]
                if len(turning_points(pushes, 0.3 * np.ptp(pushes) + 1e-9)) > 1.5 * count:  # The actions are noise.
                    continue
                if _is_open_loop(pushes, signal[span]):
                    continue
                moves = np.maximum.reduceat(actions, at)[:-1] - np.minimum.reduceat(actions, at)[:-1]
                driven = moves.max(axis=1).min() > _DRIVEN * least / VENTING_SWING
                if count == _GROWING or (driven and swings[end - count : end].min() > np.ptp(asked, axis=0).max()):
                    return float(swings[end - 1]), float(cycles.mean())
    return None


def _is_open_loop(pushes: Array, errors: Array) -> bool:
    """Whether the actions are held steps that the error before each does not explain, as in random exploration."""
    changed = np.diff(pushes) != 0
    updates = np.flatnonzero(changed[1:]) + 2
    if len(updates) < 4 or np.mean(~changed & (abs(pushes[1:]) < 1)) < 0.3:
        return False
    seen, chosen = np.column_stack([np.ones(len(updates)), errors[updates - 1], errors[updates - 2]]), pushes[updates]
    return bool(np.var(chosen - seen @ np.linalg.lstsq(seen, chosen)[0]) > _UNEXPLAINED * np.var(chosen))


def _grows(swings: Array, least: float) -> bool:
    # A few small swings may grow by chance, and a jump of the reference makes one large swing.
    large = swings[-2:].min() >= max(least, VENTING_SWING) and (swings[2:] < 4 * swings[:-2]).all()
    return bool((swings[2:] > 1.03 * swings[:-2]).all() and swings[-2:].sum() > 1.3 * swings[:2].sum() and large)


def _lasts(swings: Array, least: float) -> bool:
    return bool(swings.min() > max(least, 0.7 * swings.max()) and swings[-4:].sum() > 0.98 * swings[:4].sum())


class OscillationGuard:
    """Watches one robot's scaled tracking error, step by step."""

    def __init__(self, axes: int, actions: int, dt: float) -> None:
        self._edges, self._dt = [axes, 2 * axes], dt
        self._rows = np.empty((2 * round(_REMEMBERED_SECONDS / dt), 2 * axes + actions))
        self._every, self._count = max(round(_CHECK_SECONDS / dt), 1), 0
        turning_points(np.zeros(1), 1.0)  # Compile now, not while a rig waits.

    def reset(self) -> None:
        """Forget the last episode."""
        self._count = 0

    def see(self, pose: Array, reference: Array, action: Array) -> tuple[float, float] | None:
        """Take one step's values. Return the swing and the frequency in Hz of an oscillation to vent for."""
        if self._count == len(self._rows):
            self._count //= 2
            self._rows[: self._count] = self._rows[self._count :]
        self._rows[self._count] = np.concatenate([reference - pose, reference, action])
        self._count += 1
        if self._count % self._every:
            return None
        errors, references, actions = np.split(self._rows[: self._count], self._edges, axis=1)
        # Only the newest swings are news, which bounds the time that a check takes.
        turns = [turning_points(each, VENTING_SWING / 5) for each in errors.T]
        for axis, at in enumerate(turns):
            first = max(at[-_LASTING - 3] - 1, 0) if len(at) > _LASTING + 2 else 0
            if found := oscillation(errors[first:, [axis]], references[first:], actions[first:], VENTING_SWING):
                return found[0], 1 / (found[1] * self._dt)
        return None


@kernel
def _turn(signal: Array, least: float, found: NDArray[np.int64]) -> int:
    """Write the turning points, and return their number. The signal's start is not one."""
    count, lowest, highest, heading = 0, 0, 0, 0
    for now in range(len(signal)):
        lowest = now if signal[now] < signal[lowest] else lowest
        highest = now if signal[now] > signal[highest] else highest
        if heading >= 0 and signal[highest] - signal[now] >= least:
            found[count] = highest
            count, heading, lowest = count + (heading != 0), -1, now
        elif heading <= 0 and signal[now] - signal[lowest] >= least:
            found[count] = lowest
            count, heading, highest = count + (heading != 0), 1, now
    return count
