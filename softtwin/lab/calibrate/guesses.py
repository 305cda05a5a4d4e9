"""Initial guesses for a calibration, from linear models that are fitted to the data by grid search."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, signal

from softtwin.checks import Array
from softtwin.data.clocks import resample, usual_interval
from softtwin.data.trials import Trial, any_timed, constant, main_axes, payload_varies
from softtwin.errors import SolverError
from softtwin.lab.calibrate.parameter_paths import as_parameter, with_values
from softtwin.sim.replay import Replay

_MAX_SAMPLES = 12_000
_MAX_TRIALS = 40
_STATIC_ROWS = 120
"""The number of samples on which a guess is compared with the data."""
_OPPOSITE = -0.8
"""The correlation between a twin's gains and the measured ones below which a sensor counts the other way."""
_TYPICAL_FREQUENCY = 25.0
"""The natural frequency in rad/s that is assumed if the data show no dynamics."""
_LIGHT_DAMPING = 0.08
"""The damping ratio that is assumed for a lightly damped robot."""


class Linear(NamedTuple):
    """A linear model of a robot: pose = rest + gain · pressures + sag · payload in the steady state.

    Its dynamics are a first-order lag, a second-order oscillator and a delay in series.
    """

    frequency: float
    damping_ratio: float
    lag: float
    delay: float
    rest: Array
    gain: Array
    """The static gain, of shape (chambers, axes). It is zero for a chamber whose pressure never changes."""
    sag: Array
    unexplained: float
    """The mean squared error, with a small penalty on unusual dynamics."""

    def timing(self) -> dict[str, float]:
        """The lag and the delay as parameters of a twin, by their paths."""
        return {"pose_sensor.delay": float(self.delay), "pneumatics.chamber.tube_lag": self.lag}


def highest_frequency(trials: Sequence[Trial]) -> float:
    """The highest natural frequency worth trying on these samples, in rad/s."""
    return float(np.clip(4 / _shortest_interval(trials), 3 * _TYPICAL_FREQUENCY, 1000.0))


def _shortest_interval(trials: Sequence[Trial]) -> float:
    return min((usual_interval(trial.time) for trial in trials if trial.time is not None), default=1.0)


def linear_models(trials: Sequence[Trial]) -> list[Linear]:
    """Fit up to three models to the main axes: without a lag, with a lag, and lightly damped with a lag."""
    data = _Samples(trials[:: math.ceil(len(trials) / _MAX_TRIALS)])
    if not any_timed(trials):
        return [data.model(_TYPICAL_FREQUENCY, 0.4, 0.0, 0.0)]

    def best(*grid: Any) -> Linear:
        return min((data.model(*point) for point in product(*grid)), key=lambda each: each.unexplained)

    frequencies = np.geomspace(2.0, min(highest_frequency(trials), max(2 / data.dt, _TYPICAL_FREQUENCY)), 22)
    delays = data.dt * np.unique(np.rint(np.array([-0.1, -0.03, 0, 0.02, 0.05, 0.1, 0.2, 0.4]) / data.dt))
    delays = delays if data.driven else np.zeros(1)
    models = []
    for lags in ([0.0], [0.03, 0.1, 0.4]):
        found = best(frequencies[::2], [0.15, 0.8], lags, [0.0])
        found = best([found.frequency, 2 * found.frequency], [found.damping_ratio], lags, delays)
        found = best(frequencies, [0.06, 0.25, 0.8], [found.lag], [found.delay])
        nearby = found.frequency * np.geomspace(0.87, 1.15, 7)
        models.append(best(nearby, [0.03, 0.1, 0.25, 0.5, 1], [found.lag], [found.delay]))
    if data.driven:
        # A coarse grid favours heavy damping, since ringing out of phase costs more than no ringing at all.
        frequency = data.resonance(np.geomspace(5.0, frequencies[-1], 60))
        models.append(best([frequency], [_LIGHT_DAMPING], np.geomspace(0.01, 0.4, 9), delays))
    return models


def at_equilibrium(twin: Any, trials: Sequence[Trial]) -> tuple[Array, Array]:
    """The outputs of a twin at rest under the inputs of some samples, and the measured ones. A failure gives NaN."""
    chosen = trials[:: math.ceil(len(trials) / _MAX_TRIALS)]
    parts = [
        replace(trial, time=None).rows(slice(None, None, 1 + len(trial) * len(chosen) // _STATIC_ROWS))
        for trial in chosen
    ]
    measured = np.vstack([part.outputs for part in parts])
    try:
        return np.vstack([Replay(twin.replay_mechanics(), part)([twin])[:, 0] for part in parts]), measured
    except SolverError:
        return np.full(measured.shape, np.nan), measured


def zeroed(twin: Any, trials: Sequence[Trial], slack: float = 0.0) -> Any:
    """The twin with its sensor's zero moved so that its poses match the data's in the median.

    A zero that is off by less than `slack` stays, because the guess may be the cause.
    """
    axes = np.size(twin.pose_sensor.offset)
    errors = np.subtract(*at_equilibrium(twin, trials))[:, :axes]
    known = errors[np.isfinite(errors).all(axis=1)]
    shift = np.median(known, axis=0) if len(known) else np.zeros(axes)
    offset = twin.pose_sensor.offset - np.where(abs(shift) > slack, shift, 0.0)
    return with_values(twin, {"pose_sensor.offset": as_parameter(offset)})


def signs_of(twin: Any, model: Linear, trials: Sequence[Trial]) -> Any:
    """The twin with its sensor's gain reversed on each axis that the chambers plainly move the other way."""
    chambers, axes = model.gain.shape
    level = 0.3 * max(abs(trial.pressures).max() for trial in trials)
    probe = Trial(
        "",
        twin.robot,
        None,
        level * np.eye(chambers + 1, chambers, k=-1),
        np.zeros(chambers + 1),
        np.zeros((chambers + 1, trials[0].outputs.shape[1])),
    )
    poses = at_equilibrium(twin, [probe])[0][:, main_axes(trials)]
    own, gain = poses[1:] - poses[0], np.array(twin.pose_sensor.gain, ndmin=1)
    least = _OPPOSITE * np.linalg.norm(own, axis=0) * np.linalg.norm(model.gain, axis=0)
    reverse = (own * model.gain).sum(axis=0) < least
    gain[:axes] *= np.where(reverse, -1, 1)[: len(gain)]
    return with_values(twin, {"pose_sensor.gain": as_parameter(gain)})


class _Samples:
    """The trials resampled at a uniform interval `dt`, for fitting linear models."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._timed = [trial.time is not None for trial in trials]
        self._released = [trial.release is not None for trial in trials]
        self.driven = not all(self._released)
        """Whether any trial is driven by its inputs, and so is not a ring-down."""
        self.dt = max(_shortest_interval(trials), 2e-3)
        axes, max_rows = main_axes(trials), max(_MAX_SAMPLES // len(trials), 500)
        inputs, self._poses = zip(*(_resampled(trial, axes, self.dt, max_rows) for trial in trials), strict=True)
        self._scale = np.maximum(abs(np.vstack(inputs)).max(axis=0), 1e-12)
        varies = ~constant(np.vstack([trial.pressures for trial in trials]))
        moving = np.concatenate([varies, [payload_varies(trials)], varies])
        self._inputs = [np.hstack([each / self._scale, (each / self._scale)[:, :-1] ** 2]) * moving for each in inputs]
        pose = np.vstack(self._poses)
        self._known = np.isfinite(pose).all(axis=1)
        low, high = np.nanquantile(pose, [0.02, 0.98], axis=0)
        self._pose = pose.clip(1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low)[self._known]

    def model(self, frequency: float, damping_ratio: float, lag: float, delay: float) -> Linear:
        """Fit the static gains by ridge regression, for the given dynamics."""
        poles = self._poles(frequency, damping_ratio, lag)
        free = [np.zeros(pose.shape) for pose in self._poses]
        for motion, pose, released in zip(free, self._poses, self._released, strict=True):
            if released:
                decay = 1 - signal.lfilter([poles.sum()], poles, np.ones((len(pose), 1)), axis=0)
                motion += decay * (pose[0] - np.nanmean(pose[-len(pose) // 4 :], axis=0))
        target, count = self._pose - np.vstack(free)[self._known], len(self._scale)
        design = np.column_stack([np.ones(len(target)), self._filtered(self._inputs, poles, delay)])
        ridge = 1e-7 * len(design) * np.diag(np.repeat([1e-3, 1, 100], [1, count, count - 1]))
        fitted = design @ np.linalg.solve(design.T @ design + ridge, design.T @ target)
        # Break near-ties in favour of typical dynamics.
        prior = math.log(frequency / _TYPICAL_FREQUENCY) ** 2 + math.log(damping_ratio / 0.4) ** 2 + (delay / 0.03) ** 2
        unexplained = (np.mean((fitted - target) ** 2) + 1e-12) * (1 + 0.004 * min(prior, 20))
        # Use the secant of the fitted parabola as the gain. The tangent at zero may have the wrong sign or size.
        secant = np.linalg.lstsq(design[:, : 1 + count], fitted)[0]
        gain = secant[1:] / self._scale[:, None]
        return Linear(frequency, damping_ratio, lag, delay, secant[0], gain[:-1], gain[-1], float(unexplained))

    def resonance(self, frequencies: Array) -> float:
        """Find the resonant frequency that, at any phase, best explains the residual of a fit with first-order lags."""
        inputs = [np.hstack([each, each[:, len(self._scale) :] ** 2]) for each in self._inputs]
        lags = [self._filtered(inputs, np.array([1, -math.exp(-self.dt / lag)])) for lag in (1e-3, 0.03, 0.1, 0.3, 1)]
        smooth = linalg.orth(np.column_stack([np.ones(len(self._pose)), *lags]), 1e-6)
        residual = self._pose - smooth @ (smooth.T @ self._pose)
        linear_inputs = [each[:, : len(self._scale)] for each in self._inputs]

        def explained(frequency: float) -> float:
            poles, quarter = self._poles(frequency, _LIGHT_DAMPING, 0.0), max(0.5 * math.pi / frequency, self.dt)
            waves = np.hstack([self._filtered(linear_inputs, poles, delay) for delay in (0.0, quarter)])
            return float(np.square(linalg.orth(waves - smooth @ (smooth.T @ waves), 1e-6).T @ residual).sum())

        return float(max(frequencies, key=explained))

    def _poles(self, frequency: float, damping_ratio: float, lag: float) -> Array:
        """The denominator of the discrete transfer function of an oscillator in series with a lag."""
        roots = frequency * (np.sqrt(complex(damping_ratio**2 - 1)) * np.array([1, -1]) - damping_ratio)
        return np.asarray(np.poly(np.exp(self.dt * np.append(roots, -1 / (lag + 1e-9)))).real)

    def _filtered(self, inputs: Sequence[Array], poles: Array, delay: float = 0.0) -> Array:
        """Filter each trial's inputs from a steady state, and keep the samples at which the pose is known."""
        parts = []
        for part, timed in zip(inputs, self._timed, strict=True):
            if timed:
                change = signal.lfilter([poles.sum()], poles, part - part[0], axis=0)
                part = part[0] + change[(np.arange(len(part)) - round(delay / self.dt)).clip(0, len(part) - 1)]
            parts.append(part)
        return np.vstack(parts)[self._known]


def _resampled(trial: Trial, axes: list[int], dt: float, max_rows: int) -> tuple[Array, Array]:
    """Resample a trial's inputs and pose every `dt`. Of a long trial, keep the segment whose pressures vary most."""
    table = np.column_stack([trial.pressures, trial.payload, trial.outputs[:, axes]])
    chambers = trial.pressures.shape[1]
    if trial.time is not None:
        times = np.arange(trial.time[0], trial.time[-1] + dt / 2, dt).clip(max=trial.time[-1])
        table = resample(times, trial.time, table, bridge=True)
    segments = np.array_split(table, math.ceil(len(table) / max_rows))
    excitation = [np.linalg.slogdet(np.cov(part[:, :chambers].T) + np.eye(chambers))[1] for part in segments]
    table = segments[0 if trial.release is not None else np.argmax(excitation)]
    return table[:, : chambers + 1], table[:, chambers + 1 :]
