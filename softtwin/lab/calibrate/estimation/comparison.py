"""The measurements that a fit must match, and the replay that predicts them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.data.trials import Trial, any_timed
from softtwin.sim.replay import AirReplay, Replay

_MAX_ROWS = 8000
"""The largest number of samples in the loss. A longer log is subsampled, but the twin still runs on all its inputs."""
_STRETCHES = 8
"""The number of parts into which the samples are divided, to be left out one at a time."""


@dataclass(frozen=True)
class Comparison:
    """Evenly spaced rows of some trials, and the means to predict them."""

    trials: Sequence[Trial]
    rows: Sequence[NDArray[np.int64]]
    """The rows that are taken from each trial."""
    replays: Sequence[Callable[[Sequence[Any]], Array]]
    measured: Array
    """The measurements, of shape (samples, columns). They are NaN where missing."""
    groups: NDArray[np.int64]
    """The group of each column. Columns that one sensor measures in one unit share a group, and so a weight."""

    def predict(self, twins: Sequence[Any]) -> Array:
        """Simulate a batch of twins, and return their predictions, of shape (samples, twins, columns)."""
        return np.concatenate([each(twins) for each in self.replays])

    @property
    def stretches(self) -> NDArray[np.int64]:
        """The part that each sample belongs to: its run if there are enough runs, or else a stretch of its run."""
        sizes = [len(rows) for rows in self.rows]
        count = np.arange(sum(sizes))
        if not any_timed(self.trials):  # Tables are sorted, so each part takes from all over.
            return count % _STRETCHES
        if len(sizes) >= 3 and max(sizes) <= sum(sizes) / 2:
            return np.repeat(np.arange(len(sizes)) % _STRETCHES, sizes)
        return count * _STRETCHES // len(count)

    @property
    def folds(self) -> NDArray[np.int64]:
        """The fold of each sample in a cross-validation. A fold has four short stretches from all over the data.

        Leaving out one long stretch would mostly test how a model extrapolates to the motion of that stretch.
        """
        count = np.arange(len(self.measured))
        return (count * 4 * _STRETCHES // len(count) if any_timed(self.trials) else count) % _STRETCHES


def motion_of(twin: Any, trials: Sequence[Trial], air: Any = None, rough: bool = False) -> Comparison:
    """Compare the poses and the markers. `air` and `rough` are as for a `Replay`."""
    mechanics, rows, count = twin.replay_mechanics(), _rows(trials), len(twin.calibration.markers)
    replays = [Replay(mechanics, *each, air, count, rough) for each in zip(trials, rows, strict=True)]
    parts = []
    for trial, chosen in zip(trials, rows, strict=True):
        markers = np.full((len(chosen), count, 3), np.nan)
        if count and trial.markers is not None:
            axes = len(twin.calibration.markers[0])
            markers[..., :axes] = trial.markers[chosen, :, :axes]
        parts.append(np.hstack([trial.outputs[chosen], markers.reshape(len(chosen), -1)]))
    sizes = [len(channel.columns) for channel in trials[0].layout.outputs.values()] + [3 * count]
    return Comparison(trials, rows, replays, np.vstack(parts), np.repeat(np.arange(len(sizes)), sizes))


def pressures_of(twin: Any, trials: Sequence[Trial], own_air: bool = False) -> Comparison:
    """Compare the pressures that follow from the setpoints. `own_air` is as for an `AirReplay`."""
    rows = _rows(trials)
    pairs = list(zip(trials, rows, strict=True))
    replays = [AirReplay(twin.replay_mechanics(), trial, twin, chosen, own_air) for trial, chosen in pairs]
    measured = np.vstack([trial.pressures[chosen] for trial, chosen in pairs])
    return Comparison(trials, rows, replays, measured, np.arange(measured.shape[1]))


def _rows(trials: Sequence[Trial]) -> list[NDArray[np.int64]]:
    fraction = min(_MAX_ROWS / sum(map(len, trials)), 1.0)
    return [np.linspace(0, len(trial) - 1, math.ceil(fraction * len(trial))).round().astype(int) for trial in trials]
