"""Learning a twin's residual from the errors that its physics leaves, by ridge regression on radial basis functions."""

import logging
import warnings
from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2

from softtwin.checks import Array
from softtwin.data.trials import any_timed
from softtwin.lab.calibrate.estimation.fitting import Fit
from softtwin.lab.calibrate.estimation.selection import NEGLIGIBLE
from softtwin.lab.rivals.fitting import ridge_weights
from softtwin.physics.air.flow import LAGS
from softtwin.sim.learned import LearnedResidual, basis, squared_distances
from softtwin.sim.replay import Replay

_LAGS = (0.1, 1.0), (0.1, 4.0)
_WIDTHS = (1.0, 2.0, 4.0)
"""The widths of the basis functions that are tried, in standard deviations of the inputs."""
_RIDGES = 10.0 ** np.arange(-8, -1)
_MOST_CENTERS, _CENTERS_PER_INPUT, _SAMPLES_PER_CENTER = 256, 32, 6
_LEAST_REACH = 0.6
"""The least distance from a centre, in standard deviations of the inputs, at which the correction starts to fade."""
_REQUIRED = 0.93
"""The fraction of the error to which the residual must bring it, on samples that are left out."""


def learn_residual(fit: Fit) -> tuple[LearnedResidual, Array] | None:
    """The residual that best predicts the fit's errors on folds left out, with the errors that remain.

    It is None if no residual helps enough, and for ring-downs alone, whose pressures show nothing.
    """
    data, columns = fit.data, len(fit.data.trials[0].layout.output_columns)
    errors = fit.errors[:, :columns]
    used = np.isfinite(errors).any(axis=0)
    known = np.isfinite(errors[:, used]).all(axis=1)
    chambers, axes = data.trials[0].pressures.shape[1], len(data.trials[0].layout.outputs["pose"].columns)
    count = min(_MOST_CENTERS, _CENTERS_PER_INPUT * (LAGS * chambers + axes), known.sum() // _SAMPLES_PER_CENTER)
    if count < 4 or fit.error < NEGLIGIBLE * fit.motion or all(trial.release is not None for trial in data.trials):
        return None
    targets, folds = -errors[known][:, used], data.folds[known]
    limits = 4 * np.sqrt(np.mean(targets**2, axis=0))
    targets, groups = targets.clip(-limits, limits), data.groups[:columns][used]
    sizes = np.array([max(np.sqrt(np.mean(targets[:, groups == group] ** 2)), 1e-12) for group in groups])

    replays = cast(Sequence[Replay], data.replays)
    predicted, candidates = [replay([fit.twin])[:, 0] for replay in replays], []
    for lags in _LAGS[: 1 + any_timed(data.trials)]:
        parts = zip(replays, predicted, strict=True)
        inputs = np.vstack([replay.residual_inputs(fit.twin, lags, poses) for replay, poses in parts])
        scales = _scales(inputs[known], chambers)
        with warnings.catch_warnings(action="ignore", category=UserWarning), np.errstate(invalid="ignore"):
            # An empty cluster is harmless.
            centers = kmeans2(inputs[known] / scales, count, 5, minit="points", rng=0)[0]
        squares = squared_distances(inputs[known] / scales, centers)
        reach = max(1.2 * np.sqrt(np.quantile(squares.min(axis=1), 0.995)), _LEAST_REACH)
        for width in _WIDTHS:
            shape = _digits(width * scales), _digits(centers / width, 9), reach / width
            features = basis(inputs[known] / shape[0], *shape[1:])
            candidates.append((*_ridge(features, targets / sizes, folds), lags, shape, inputs))
    error, found, lags, (scales, centers, reach), inputs = min(candidates, key=lambda each: each[0])
    if error > _REQUIRED or (1 - error) * fit.error < NEGLIGIBLE * fit.motion:
        return None
    logging.getLogger("softtwin").info(
        "A learned residual lowers the error by %.0f %% on data left out", 100 - 100 * error
    )
    weights = np.zeros((count, columns))
    weights[:, used] = found * sizes
    learned = LearnedResidual(lags=lags, scales=scales, reach=reach, centers=centers, weights=_digits(weights, 9))
    return learned, errors + learned(inputs)


def _scales(inputs: Array, chambers: int) -> Array:
    """A scale for each input, such that each lag's pressures together, and the pose, have a variance of one."""
    groups = np.split(inputs.var(axis=0), [chambers, 2 * chambers])
    return np.concatenate([np.full(len(group), np.sqrt(group.sum()) or 1.0) for group in groups])


def _ridge(features: Array, targets: Array, folds: NDArray[np.int64]) -> tuple[float, Array]:
    """The least cross-validated error as a fraction of the targets' size, and the weights for that ridge."""
    gram, moments = features.T @ features, features.T @ targets
    ridges, losses = _RIDGES * len(features), np.zeros(len(_RIDGES))

    for fold in np.unique(folds):
        own, wanted = features[folds == fold], targets[folds == fold]
        weights = ridge_weights(gram - own.T @ own, moments - own.T @ wanted, ridges)
        losses += ((own @ weights.swapaxes(0, 1) - wanted) ** 2).sum(axis=(1, 2))
    return float(np.sqrt(losses.min() / (targets**2).sum())), ridge_weights(gram, moments, ridges)[:, losses.argmin()]


def _digits(values: Array, digits: int = 5) -> Array:
    """The values rounded to some significant digits, which keeps the twin's file short."""
    return np.vectorize(lambda value: float(f"{value:.{digits}g}"))(values)
