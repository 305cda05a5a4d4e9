"""The calibrated twin's rival: a ridge regression from past inputs to the outputs, with no physics in it."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

_RIDGES = 10.0 ** np.arange(-10, 1)
_FOLDS, _BLOCKS = 4, 16


class Form(NamedTuple):
    """The regression's features: powers of the inputs up to `degree`, over the last `memory` seconds.

    The past enters as `taps` evenly spaced samples or, if `smooth`, through that many first-order lags.
    """

    degree: int
    memory: float
    taps: int
    smooth: bool

    def __str__(self):
        return f"degree {self.degree}, {self.taps} {'lags' if self.smooth else 'samples'} over {self.memory:g} s"

    def features(self, time, inputs):
        """One row for each time. Before the log began, the inputs were at their first values."""
        chambers = range(inputs.shape[1])
        terms = (t for n in range(1, self.degree + 1) for t in itertools.combinations_with_replacement(chambers, n))
        powers = np.column_stack([inputs[:, term].prod(axis=1) for term in terms])
        if self.smooth:
            keeps = np.exp(-np.diff(time).mean() / np.geomspace(self.memory / 100, self.memory, self.taps))
            past = [powers[0] + lfilter([1 - keep], [1, -keep], powers - powers[0], axis=0) for keep in keeps]
        else:
            delays = self.memory * np.arange(1, self.taps + 1) / self.taps
            past = [np.interp(time - delay, time, power) for delay in delays for power in powers.T]
        return np.column_stack([powers, *past])


FORMS = [
    Form(degree, memory, taps, smooth)
    for degree in (1, 2, 3, 4, 5)
    for memory in (0.1, 0.3, 1.0, 3.0, 10.0)
    for taps, smooth in ((3, True), (8, True), (16, True), (5, False), (20, False), (100, False))
]


class Regression:
    """The regression whose form and ridge have the least cross-validated error on the logs that it is fitted to.

    Each log is its times (T,), inputs (T, chambers) and outputs (T, axes). Several logs are left out one at a time,
    and a single log in four interleaved sets of blocks.
    """

    def __init__(self, logs, most_features=400):
        self.scale = max(abs(inputs).max() for _, inputs, _ in logs)
        outputs = np.vstack([log[2] for log in logs])
        folds = np.concatenate([np.full(len(log[0]), index) for index, log in enumerate(logs)])
        folds = folds if len(logs) > 1 else np.arange(len(folds)) * _BLOCKS // len(folds) % _FOLDS
        seen = np.isfinite(outputs).all(axis=1)
        outputs, folds, least = outputs[seen], folds[seen], np.inf
        for form in FORMS:
            if form.features(logs[0][0][:2], logs[0][1][:2]).shape[1] > most_features:
                continue
            features = np.vstack([form.features(time, inputs / self.scale) for time, inputs, _ in logs])[seen]
            errors = np.zeros(len(_RIDGES))
            for left_out in (folds == fold for fold in np.unique(folds)):
                for index, (weights, offset) in enumerate(_ridge_fits(features[~left_out], outputs[~left_out])):
                    errors[index] += np.sum((features[left_out] @ weights + offset - outputs[left_out]) ** 2)
            if errors.min() < least:
                least, self.form = errors.min(), form
                self.weights, self.offset = _ridge_fits(features, outputs)[errors.argmin()]

    def __call__(self, time, inputs):
        """The outputs (T, axes) that it predicts from the inputs alone."""
        return self.form.features(time, inputs / self.scale) @ self.weights + self.offset


def _ridge_fits(features, outputs):
    """The weights and the offset for each ridge."""
    middle, mean = features.mean(axis=0), outputs.mean(axis=0)
    centred = features - middle
    values, vectors = np.linalg.eigh(centred.T @ centred)
    projected = vectors.T @ (centred.T @ (outputs - mean))
    fits = (vectors @ (projected / (values + ridge * len(features))[:, None]) for ridge in _RIDGES)
    return [(weights, mean - middle @ weights) for weights in fits]
