"""The check for absolute pressures that were read as gauge pressures.

A vented chamber reads zero on a gauge sensor, and the atmosphere's pressure on an absolute one. A robot that is kept
inflated gives the same numbers, so this fault is never mended.
"""

from collections.abc import Sequence

import numpy as np

from softtwin.data.trials import Trial
from softtwin.errors import InvalidValueError

_ANY_ALTITUDE, _LOWLAND = (52e3, 108e3), (94e3, 106e3)
"""The atmosphere's pressure up to 5,000 m, and up to about 500 m, in Pa."""
_SAME = 2e3
"""Readings within this many Pa are at the same level."""
_VENTED = 5e3
"""A log that goes below this many Pa is in gauge pressure. A vacuum actuator in absolute pressure stays above it."""


def refuse_absolute_pressure(trials: Sequence[Trial]) -> None:
    """Raise an error if a file's pressures rest at an atmosphere's pressure, and never come near zero."""
    reach = max((trial.pressures.max() for trial in trials if trial.pressures.min() < _VENTED), default=None)
    for source in dict.fromkeys(trial.source for trial in trials):
        own = [trial for trial in trials if trial.source == source and not trial.parameters]  # A rig records gauge.
        if own and (level := _atmosphere(own, reach)) is not None:
            raise InvalidValueError(
                f"{source}: this looks like absolute pressure: it rests at {level / 1e3:.1f} kPa, as the atmosphere "
                f'does, and never comes near zero. Import it with a mapping that has pressure = "absolute" and '
                f'atmosphere = "{level / 1e3:.1f} kPa". If it is gauge pressure, of a robot that is kept inflated, '
                "add --gauge"
            )


def _atmosphere(trials: Sequence[Trial], reach: float | None) -> float | None:
    """The atmosphere's pressure according to one file's trials, or None if they are in gauge pressure.

    `reach` is the highest pressure of all the trials that are plainly in gauge pressure, if there are any.
    """
    pressures, timed = np.vstack([trial.pressures for trial in trials]), trials[0].time is not None
    if not (used := pressures.any(axis=0)).any():  # An unused chamber is mapped to 0.
        return None
    empty = ~pressures.any(axis=1)
    pressures = pressures[~empty if timed and empty.sum() <= 2 < len(pressures) / 10 else slice(None)][:, used]
    if (lowest := pressures.min()) < _VENTED:
        return None
    at_floor = pressures < lowest + _SAME
    floor, first, last = float(np.quantile(pressures[pressures < lowest + _SAME / 4], 0.2)), pressures[0], pressures[-1]

    # A table of chosen levels, or one file of a series, may begin at a round number. An atmosphere rarely does.
    is_round = any(abs(lowest / unit - round(lowest / unit)) < 1e-4 for unit in (5e3, 6894.757))
    if is_round and (reach is not None or (not timed and round(lowest) != 100e3)):
        return None
    if _within(floor, _LOWLAND):
        return floor
    if errors := [(trial.pressures - trial.setpoints)[:, used] for trial in trials if trial.setpoints is not None]:
        excess = float(np.median(np.vstack(errors)))
        if not _within(excess, _ANY_ALTITUDE):
            return None
        return floor if abs(floor - excess) < _SAME else excess
    if reach is not None and (reach > floor or at_floor.all()):  # The file is one of a series of levels.
        return None
    vents = at_floor[0].all() or at_floor[-1].all() or at_floor.mean() > 0.1
    if _within(floor, _ANY_ALTITUDE) and vents:
        return floor

    # A vacuum actuator goes below the atmosphere's pressure, but it starts there.
    start = float(first.mean())
    waits = not timed or np.ptp(pressures[:5]) < _SAME / 2
    returns = abs(last - start).max() < _SAME and pressures.max() < start + _SAME
    band = _ANY_ALTITUDE if returns else _LOWLAND
    is_top = timed or pressures.max() < start + _SAME
    return start if waits and is_top and np.ptp(first) < _SAME and _within(start, band) else None


def _within(pressure: float, band: tuple[float, float]) -> bool:
    return bool(band[0] <= pressure <= band[1])
