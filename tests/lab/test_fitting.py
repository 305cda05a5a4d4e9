"""The intervals against a problem whose truth is known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from softtwin.lab.calibrate.fitting import Fit, Unknown
from softtwin.parameters import Parameters

X = np.linspace(0, 1, 1000)


class Wave(Parameters):
    size: float = 1.0
    gain: float = 1.0
    slope: float = 0.0


def predict(waves):
    return np.stack([wave.size * wave.gain * np.sin(20 * X) + wave.slope * X for wave in waves], axis=1)[..., None]


def fitted(noise, *unknowns):
    measured = predict([Wave(size=2.0, slope=0.5)])[:, 0] + noise[:, None]
    return Fit(Wave(), [Unknown("size", 2.0, log=True), Unknown("slope", 5.0), *unknowns], predict, measured).solve()


@pytest.mark.parametrize("memory", [0.0, 0.8])
def test_intervals_cover_their_share_also_when_errors_are_correlated(memory):
    random, hits = np.random.default_rng(0), []
    for _ in range(60):
        found = fitted(lfilter([0.02], [1, -memory], random.normal(size=len(X)))).estimates()
        hits += [found["size"].low < 2 < found["size"].high, found["slope"].low < 0.5 < found["slope"].high]
    assert 0.87 < np.mean(hits) < 1


def test_parameters_that_only_act_together_are_undetermined():
    found = fitted(np.random.default_rng(0).normal(0, 0.01, len(X)), Unknown("gain", 2.0, log=True)).estimates()
    assert [name for name, each in found.items() if not each.determined] == ["size", "gain"]
    assert found["size"].value * found["gain"].value == pytest.approx(2, rel=0.01)
