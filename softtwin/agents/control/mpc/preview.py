"""The reference over a plan's horizon, from the few samples of it that the observations show."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array, Mask
from softtwin.envs.observation import PREVIEW_TIMES


class Preview:
    """Gives each robot's reference at `times` from now.

    Between the samples of one preview it uses those of earlier previews, which place a step to within one control
    period. Past the last sample, the reference goes on at a slope that fades, unless that slope belongs to a step.
    """

    def __init__(self, times: Array, dt: float, size: int, axes: int) -> None:
        end, spacing = PREVIEW_TIMES[-1], PREVIEW_TIMES[-1] - PREVIEW_TIMES[-2]
        self._remembers = dt < spacing
        known = end - dt * np.arange(np.ceil(end / dt - 1e-9), -1, -1) if self._remembers else PREVIEW_TIMES
        self._filled, self._sampled = interpolation(known, PREVIEW_TIMES), interpolation(times, known)
        self._beyond = -end * np.expm1(-np.maximum(times - end, 0)[:, None] / end) / spacing
        self._known, self._fresh = np.zeros((size, len(known), axes)), np.ones(size, bool)

    def reset(self, mask: Mask) -> None:
        """Forget the earlier previews of the robots in `mask`."""
        self._fresh |= mask

    def __call__(self, previews: Array) -> Array:
        """The references (robots, times, axes), from this step's previews (robots, samples, axes)."""
        self._known = np.concatenate([self._known[:, 1:], previews[:, -1:]], axis=1)
        self._known[self._fresh] = self._filled @ previews[self._fresh]
        self._fresh[:] = not self._remembers
        earlier, later = previews[:, -2] - previews[:, -3], previews[:, -1] - previews[:, -2]
        slope = np.clip(later, np.minimum(2 * earlier, 0), np.maximum(2 * earlier, 0))
        return np.asarray(self._sampled @ self._known + self._beyond * slope[:, None])


def interpolation(wanted: NDArray[Any], given: Array) -> Array:
    """The matrix that interpolates linearly from values at the `given` times to the `wanted` ones."""
    return np.column_stack([np.interp(wanted, given, row) for row in np.eye(len(given))])
