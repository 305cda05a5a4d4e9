"""The intervals against a problem whose truth is known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.signal import lfilter

from softtwin.lab.calibrate.estimation.comparison import Comparison
from softtwin.lab.calibrate.estimation.fitting import Fit, Unknown
from softtwin.lab.calibrate.estimation.intervals import estimates_of
from softtwin.lab.calibrate.estimation.selection import Extension, extended, restricted
from softtwin.parameters import Parameters

X = np.linspace(0, 1, 1000)


class Wave(Parameters):
    size: float = 1.0
    gain: float = 1.0
    slope: float = 0.0
    bow: float = 0.0
    ripple: float = 0.0


def predict(waves):
    return np.stack(
        [
            wave.size * wave.gain * np.sin(20 * X) + wave.slope * X + wave.bow * X**2 + wave.ripple * np.cos(90 * X)
            for wave in waves
        ],
        axis=1,
    )[..., None]


def fitted(noise, *unknowns):
    measured = predict([Wave(size=2.0, slope=0.5)])[:, 0] + noise[:, None]
    data = Comparison([SimpleNamespace(time=X)], [X], [predict], measured, np.zeros(1, int))
    return Fit(Wave(), [Unknown("size", 2.0, log=True), Unknown("slope", 5.0), *unknowns], data).solve()


@pytest.mark.parametrize("memory", [0.0, 0.8])
def test_intervals_cover_their_share_also_when_errors_are_correlated(memory):
    random, hits = np.random.default_rng(0), []
    for _ in range(60):
        found = estimates_of(fitted(lfilter([0.02], [1, -memory], random.normal(size=len(X)))), [], 0.0)
        hits += [found["size"].low < 2 < found["size"].high, found["slope"].low < 0.5 < found["slope"].high]
    assert np.mean(hits) > 0.9 and (memory or np.mean(hits) < 1)


def test_of_two_parameters_that_only_act_together_one_is_held_and_the_other_is_undetermined():
    fit = fitted(np.random.default_rng(0).normal(0, 0.01, len(X)), Unknown("gain", 2.0, log=True))
    found = estimates_of(*restricted(fit, Wave()), 0.0)
    assert found["gain"].held and found["gain"].value == 1 and found["size"].value == pytest.approx(2, rel=0.01)
    assert found["size"].depends_on == ("gain",) and not found["size"].determined and found["slope"].determined


def test_only_the_term_that_the_data_have_is_added():
    fit = fitted(0.3 * X**2 + np.random.default_rng(0).normal(0, 0.01, len(X)))
    better = extended(fit, [Extension(name, [Unknown(name, 1.0)]) for name in ("ripple", "bow")])
    assert better.twin.bow == pytest.approx(0.3, rel=0.05) and better.twin.ripple == 0


def test_a_parameter_that_drifts_between_stretches_gets_an_interval_that_spans_them():
    found = estimates_of(fitted(0.4 * (X - 0.5) * np.sin(20 * X)), [], 0.0)["size"]
    assert found.low < 1.92 and found.high > 2.08


def test_a_value_that_its_bound_sets_is_not_determined():
    fit = fitted(0.3 * X**2 + np.random.default_rng(0).normal(0, 1e-4, len(X)), Unknown("bow", 1.0, high=0.29))
    assert fit.twin.bow == pytest.approx(0.29) and not estimates_of(fit, [], 0.0)["bow"].determined
