"""Where a calibration starts when nobody gives a guess: a linear model of the data."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, signal

from softtwin.checks import Array
from softtwin.data.clocks import resample, usual_interval
from softtwin.data.trials import Trial, constant, main_axes

_MOST_SAMPLES = 12_000
_MOST_TRIALS = 40
_USUAL_FREQUENCY = 25.0
"""rad/s: what is assumed of a robot whose data show no motion of its own."""
_RINGING = 0.08
"""The damping ratio of a robot that rings."""


class Linear(NamedTuple):
    """pose = rest + gain · pressures + sag · payload, through a lag, an oscillator and a delay."""

    frequency: float
    damping_ratio: float
    lag: float
    delay: float
    rest: Array
    gain: Array
    """Of shape (chambers, axes); zero for a chamber whose pressure never changes."""
    sag: Array
    unexplained: float

    def timing(self) -> dict[str, float]:
        """The twin's parameters that the lag and the delay stand for."""
        return {"pose_sensor.delay": float(self.delay), "pneumatics.chamber.tube_lag": self.lag}


def fastest(trials: Sequence[Trial]) -> float:
    """The highest natural frequency worth trying on these samples, in rad/s."""
    interval = min((usual_interval(trial.time) for trial in trials if trial.time is not None), default=1.0)
    return float(np.clip(4 / interval, 3 * _USUAL_FREQUENCY, 1000.0))


def linear_models(trials: Sequence[Trial]) -> list[Linear]:
    """Of the main axes: the best model without a lag, then one with a lag, then one that rings behind a lag."""
    data = _Samples(trials[:: math.ceil(len(trials) / _MOST_TRIALS)])
    if all(trial.time is None for trial in trials):
        return [data.model(_USUAL_FREQUENCY, 0.4, 0.0, 0.0)]

    def best(*grid: Any) -> Linear:
        return min((data.model(*point) for point in product(*grid)), key=lambda each: each.unexplained)

    frequencies = np.geomspace(2.0, min(fastest(trials), max(2 / data.dt, _USUAL_FREQUENCY)), 22)
    delays = data.dt * np.unique(np.rint(np.array([-0.1, -0.03, 0, 0.02, 0.05, 0.1, 0.2, 0.4]) / data.dt))
    models = []
    for lags in ([0.0], [0.03, 0.1, 0.4]):
        found = best(frequencies[::2], [0.15, 0.8], lags, [0.0])
        found = best(
            [found.frequency, 2 * found.frequency], [found.damping_ratio], lags, delays if data.pushed else [0]
        )
        found = best(frequencies, [0.06, 0.25, 0.8], [found.lag], [found.delay])
        nearby = found.frequency * np.geomspace(0.87, 1.15, 7)
        models.append(best(nearby, [0.03, 0.1, 0.25, 0.5, 1], [found.lag], [found.delay]))
    if data.pushed:
        # A coarse model is best when it does not ring, since ringing out of phase counts double.
        frequency = data.ringing(np.geomspace(5.0, frequencies[-1], 60))
        models.append(best([frequency], [_RINGING], np.geomspace(0.01, 0.4, 9), delays))
    return models


class _Samples:
    """The trials, sampled every `dt`."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._timed = [trial.time is not None for trial in trials]
        self._released = [trial.release is not None for trial in trials]
        self.pushed = not all(self._released)
        """Whether the inputs cause any of the motion."""
        self.dt = max(min((usual_interval(trial.time) for trial in trials if trial.time is not None), default=1), 2e-3)
        axes, most = main_axes(trials), max(_MOST_SAMPLES // len(trials), 500)
        inputs, self._poses = zip(*(_even(trial, axes, self.dt, most) for trial in trials), strict=True)
        self._scale = np.maximum(abs(np.vstack(inputs)).max(axis=0), 1e-12)
        varies = ~constant(np.vstack([trial.pressures for trial in trials]))
        loaded = np.ptp(np.concatenate([trial.payload for trial in trials])) > 0
        moving = np.concatenate([varies, [loaded], varies])
        self._inputs = [np.hstack([each / self._scale, (each / self._scale)[:, :-1] ** 2]) * moving for each in inputs]
        pose = np.vstack(self._poses)
        self._known = np.isfinite(pose).all(axis=1)
        low, high = np.nanquantile(pose, [0.02, 0.98], axis=0)
        self._pose = pose.clip(1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low)[self._known]

    def model(self, frequency: float, damping_ratio: float, lag: float, delay: float) -> Linear:
        """The best gains for these dynamics."""
        poles = self._poles(frequency, damping_ratio, lag)
        free = [np.zeros(pose.shape) for pose in self._poses]
        for motion, pose, released in zip(free, self._poses, self._released, strict=True):
            if released:
                fading = 1 - signal.lfilter([poles.sum()], poles, np.ones((len(pose), 1)), axis=0)
                motion += fading * (pose[0] - np.nanmean(pose[-len(pose) // 4 :], axis=0))
        target, count = self._pose - np.vstack(free)[self._known], len(self._scale)
        design = np.column_stack([np.ones(len(target)), self._filtered(self._inputs, poles, delay)])
        ridge = 1e-7 * len(design) * np.diag(np.repeat([1e-3, 1, 100], [1, count, count - 1]))
        fitted = design @ np.linalg.solve(design.T @ design + ridge, design.T @ target)
        # Where the data do not care, the usual robot wins.
        odd = math.log(frequency / _USUAL_FREQUENCY) ** 2 + math.log(damping_ratio / 0.4) ** 2 + (delay / 0.03) ** 2
        unexplained = (np.mean((fitted - target) ** 2) + 1e-12) * (1 + 0.004 * min(odd, 20))
        # The chord of the parabola: a gain of the right sign and size, whatever the curve does near zero.
        chord = np.linalg.lstsq(design[:, : 1 + count], fitted)[0]
        gain = chord[1:] / self._scale[:, None]
        return Linear(frequency, damping_ratio, lag, delay, chord[0], gain[:-1], gain[-1], float(unexplained))

    def ringing(self, frequencies: Array) -> float:
        """The frequency of the oscillator that, in any phase, best explains what smooth lags leave."""
        inputs = [np.hstack([each, each[:, len(self._scale) :] ** 2]) for each in self._inputs]
        lags = [self._filtered(inputs, np.array([1, -math.exp(-self.dt / lag)])) for lag in (1e-3, 0.03, 0.1, 0.3, 1)]
        smooth = linalg.orth(np.column_stack([np.ones(len(self._pose)), *lags]), 1e-6)
        left = self._pose - smooth @ (smooth.T @ self._pose)
        plain = [each[:, : len(self._scale)] for each in self._inputs]

        def explained(frequency: float) -> float:
            poles, quarter = self._poles(frequency, _RINGING, 0.0), max(0.5 * math.pi / frequency, self.dt)
            waves = np.hstack([self._filtered(plain, poles, delay) for delay in (0.0, quarter)])
            return float(np.square(linalg.orth(waves - smooth @ (smooth.T @ waves), 1e-6).T @ left).sum())

        return float(max(frequencies, key=explained))

    def _poles(self, frequency: float, damping_ratio: float, lag: float) -> Array:
        """The denominator of an oscillator behind a lag."""
        roots = frequency * (np.sqrt(complex(damping_ratio**2 - 1)) * np.array([1, -1]) - damping_ratio)
        return np.asarray(np.poly(np.exp(self.dt * np.append(roots, -1 / (lag + 1e-9)))).real)

    def _filtered(self, inputs: Sequence[Array], poles: Array, delay: float = 0.0) -> Array:
        """Each trial's inputs through a filter that starts settled, at the samples whose pose is known."""
        parts = []
        for part, timed in zip(inputs, self._timed, strict=True):
            if timed:
                change = signal.lfilter([poles.sum()], poles, part - part[0], axis=0)
                part = part[0] + change[(np.arange(len(part)) - round(delay / self.dt)).clip(0, len(part) - 1)]
            parts.append(part)
        return np.vstack(parts)[self._known]


def _even(trial: Trial, axes: list[int], dt: float, most: int) -> tuple[Array, Array]:
    """A trial's inputs and pose every `dt`. Of more than `most` rows, the stretch in which the pressures vary most."""
    table, chambers = (
        np.column_stack([trial.pressures, trial.payload, trial.outputs[:, axes]]),
        trial.pressures.shape[1],
    )
    if trial.time is not None:
        times = np.arange(trial.time[0], trial.time[-1] + dt / 2, dt).clip(max=trial.time[-1])
        table = resample(times, trial.time, table, bridge=True)
    stretches = np.array_split(table, math.ceil(len(table) / most))
    variety = [np.linalg.slogdet(np.cov(part[:, :chambers].T) + np.eye(chambers))[1] for part in stretches]
    table = stretches[0 if trial.release is not None else np.argmax(variety)]
    return table[:, : chambers + 1], table[:, chambers + 1 :]
