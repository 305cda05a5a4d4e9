"""How slow a regulator is, and how long the board must therefore wait for it.

The board vents a chamber whose pressure does not come nearer to a distant setpoint. That also limits how long a
chamber is filled after its sensor's tube has slipped off, so the wait must be no longer than the regulator needs.
"""

import numpy as np

from softtwin.hw.board.protocol import MAX_RESPONSE_TIME, RESPONSE_TIME
from softtwin.rig import STEP, Rig

PULSE = 0.15
"""The share of the maximum pressure at which a rig is examined."""

_LEAST, _ADVISED, _MOST = 3.0, 4.0, 6.0
"""Response times, in lags. A large step that is reversed midway takes several lags to turn around."""
_HOLD = 1.0
"""Seconds for which the pulse is held after it has half risen."""


def measure_lag(rig: Rig, chamber: int) -> float:
    """The seconds in which a chamber covers half of a small pulse, up or down, whichever is slower.

    It waits no longer than the longest response time. The rig is reset first, and left with zero setpoints.
    """
    pulse = PULSE * rig.spec.max_pressure * np.eye(rig.spec.chambers)[None, chamber]
    rig.reset(0)

    def time_to_half(start: float, rising: bool) -> float:
        half = (start + rising * pulse.max()) / 2
        begun = rig.step(pulse * rising).time[0] - STEP
        for _ in range(round(MAX_RESPONSE_TIME / STEP)):
            reading = rig.step(pulse * rising)
            if (reading.pressures[0, chamber] > half) == rising:
                return float(reading.time[0] - begun)
        return MAX_RESPONSE_TIME

    rise = time_to_half(0.0, rising=True)
    held = [rig.step(pulse) for _ in range(round(_HOLD / STEP))][-1]
    return max(rise, time_to_half(held.pressures[0, chamber], rising=False))


def suits(response_time: float, lag: float) -> bool:
    """Whether a response time is as long as a regulator with this lag needs or may have, and not needlessly long."""
    return min(_LEAST * lag, MAX_RESPONSE_TIME) <= response_time <= max(_MOST * lag, RESPONSE_TIME)


def advised_response_time(lag: float) -> float | None:
    """The `board.response_time` for a regulator with this lag, up to the board's limit. None if the default suits."""
    return None if suits(RESPONSE_TIME, lag) else round(min(_ADVISED * lag, MAX_RESPONSE_TIME), 1)
