"""Checks of a log before a twin is fitted to it or scored on it.

A fault with only one explanation is mended, and the "softtwin" logger says so. Any other fault raises an error that
names the cause and the cure. A sound trial is returned as the same object.
"""

from collections.abc import Sequence

from softtwin.data.screening.absolute import refuse_absolute_pressure
from softtwin.data.screening.glitches import without_glitches
from softtwin.data.screening.releases import cut_at_releases
from softtwin.data.screening.stamps import with_distinct_times
from softtwin.data.screening.wraps import unwrapped
from softtwin.data.trials import Trial


def screened(trials: Sequence[Trial], gauge: bool = False) -> list[Trial]:
    """Check trials for coarse times, glitches, absolute pressure, wrapped angles, and a hand that holds the robot.

    Args:
        gauge: whether the pressures are known to be gauge pressures, however much they look like absolute ones.
    """
    # A brief wrap looks like a glitch, and a glitch can hide a wrap. So wraps are sought before and after glitches.
    mended = unwrapped([with_distinct_times(trial) for trial in trials], only_plain=True)
    mended = [without_glitches(trial) for trial in mended]
    if not gauge:
        refuse_absolute_pressure(mended)
    return [part for trial in unwrapped(mended) for part in cut_at_releases(trial)]
