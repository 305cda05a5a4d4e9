"""Measuring a regulator's lag, and choosing how long the board must wait for the regulator.

The board vents a chamber whose pressure does not come nearer to a distant setpoint. That also limits how long a
chamber is filled after its sensor's tube has slipped off, so the wait must be no longer than the regulator needs.
"""

import numpy as np

from softtwin.hw.board.protocol import MAX_RESPONSE_TIME, RESPONSE_TIME
from softtwin.rig import Rig

PULSE = 0.15
"""The share of the maximum pressure at which a rig is examined."""

_SHORTEST, _ADVISED, _LONGEST = 3.0, 4.0, 6.0
"""Response times as multiples of the lag. A large step that is reversed midway takes several lags to turn around."""
_HOLD = 1.0
"""The seconds for which the pulse is held after it has half risen."""


def measure_lag(rig: Rig, chamber: int) -> float:
    """Measure the seconds in which a chamber covers half of a small pulse, up or down, whichever is slower.

    It waits no longer than the longest response time. The rig is reset first, and left with zero setpoints.
    """
    pulse = PULSE * rig.spec.max_pressure * np.eye(rig.spec.chambers)[None, chamber]
    rig.reset(0)

    def time_to_half(start: float, rising: bool) -> float:
        half = (start + rising * pulse.max()) / 2
        begun = rig.step(pulse * rising).time[0] - rig.spec.dt
        for _ in range(round(MAX_RESPONSE_TIME / rig.spec.dt)):
            reading = rig.step(pulse * rising)
            if (reading.pressures[0, chamber] > half) == rising:
                return float(reading.time[0] - begun)
        return MAX_RESPONSE_TIME

    rise = time_to_half(0.0, rising=True)
    held = [rig.step(pulse) for _ in range(round(_HOLD / rig.spec.dt))][-1]
    return max(rise, time_to_half(held.pressures[0, chamber], rising=False))


def is_suitable(response_time: float, lag: float) -> bool:
    """Return whether a response time is long enough for this lag, or at the board's limit, and not needlessly long."""
    return min(_SHORTEST * lag, MAX_RESPONSE_TIME) <= response_time <= max(_LONGEST * lag, RESPONSE_TIME)


def advised_response_time(lag: float) -> float | None:
    """Return the `board.response_time` for this lag, up to the board's limit, or None if the default is suitable."""
    return None if is_suitable(RESPONSE_TIME, lag) else round(min(_ADVISED * lag, MAX_RESPONSE_TIME), 1)
