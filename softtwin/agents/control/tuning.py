"""PI and PI with feedforward, tuned on a twin for the least error that keeps a stability margin.

The margin is stability at twice the gain, with 1.5 times the payload and the sensor's delay, over the randomisation.
All axes have the same gains C, so by the generalised Nyquist criterion the loop is stable at every gain up to twice its
own if no eigenvalue of C P(ω) lies on the real axis to the left of −1/2, for the frequency response P of any plant.
Differential evolution chooses the gains, and each candidate is scaled down until that holds.
"""

import functools
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from softtwin.agents.control.controller import model_of, task_of
from softtwin.agents.control.pi import PI, Feedforward, Gains
from softtwin.agents.control.responses import PERIOD, Responses, responses_of
from softtwin.agents.control.statics import statics_of
from softtwin.checks import Array
from softtwin.envs import Envelope, TaskEnv, TrackingLayout, open_task
from softtwin.envs.observation import PREVIEW_TIMES
from softtwin.envs.reach import Probe
from softtwin.errors import InvalidValueError
from softtwin.sim import Randomization

WIDE_SPREADS = Randomization(**dict(Randomization()))
"""The default spreads, each set explicitly so that a calibrated twin's narrow ones do not replace them."""
GAIN_MARGIN, LOAD_MARGIN = 2.0, 1.5
"""The factor on the gain, and that on the payload and the delay, under which the loop stays stable."""

_BETWEEN_PLANTS = 1.1
"""A further factor on the gain, for the plants and the poses between those that were simulated."""
_PHASES, _PHASE_SLACK = 72, 2
"""The number of bins of phase, and how many on each side of the negative real axis count as being on it."""
_SETTLED, _SETTLING_TIME = 0.005, 8.0
"""Gains cost more if a step leaves more than this share of its height as error after this many seconds."""
_CHATTER = 0.01
"""The RMS action from the sensor's noise that costs as much as a tenth more error."""
_CAMERA_NOISE = 0.005
"""The noise of a pose that is estimated from pictures, in scales. It is assumed."""


@dataclass(frozen=True)
class Loop:
    """All that tuning depends on. It is the key under which a result is kept."""

    probe: Probe
    envelope: Envelope
    poses: tuple[tuple[float, ...], ...]
    """Scaled poses that the task asks for."""
    spreads: Randomization
    rate: float
    delays: tuple[float, float]
    """The least and the greatest age of a pose, in s."""
    noise: float
    """The noise of a pose, in scales."""
    previewed: bool
    """Whether the controller sees a moving reference ahead. Otherwise it gets one goal."""


def pi_for(env: Any) -> PI:
    """A PI controller for an env, tuned on the twin of its rig."""
    return _controller(task_of(env), feedforward=False)


def feedforward_for(env: Any) -> PI:
    """PI with feedforward for an env, tuned on the twin of its rig."""
    return _controller(task_of(env), feedforward=True)


def tune_pi(task: str, rig: Any = "twin", **settings: Any) -> Gains:
    """The gains that `pi_for` finds for a task on a twin."""
    with closing(open_task(task, 1, rig, **settings)) as opened:
        return pi_for(opened).gains


def _controller(task: TaskEnv, feedforward: bool) -> PI:
    if not isinstance(layout := task.layout, TrackingLayout):
        raise InvalidValueError(f"{task.id} has no reference for this controller to track: train a policy for it")
    twin, envelope, given = model_of(task), task.envelope, task.settings.randomize
    spreads = Randomization(**dict(given)) if isinstance(given, Randomization) else WIDE_SPREADS
    if spreads.extra_payload is not None:
        envelope = envelope.replace(extra_payload=spreads.extra_payload)
    sensor = twin.pose_sensor
    delays, noise = (sensor.delay, sensor.delay + spreads.extra_delay), np.hypot(sensor.noise, sensor.resolution / 3)
    noise /= envelope.scale
    if task.has_estimator:
        timing = next(part.timing for _, part in twin if hasattr(part, "timing")) if task.robot.has_cameras else None
        delays = (delays[0], max(delays[1], timing.latency + 1 / timing.rate if timing else 0.0))
        noise = max(noise, _CAMERA_NOISE)
    poses = tuple(map(tuple, (task.usual_poses() - task.origin) / task.scale))  # type: ignore[attr-defined]
    previewed = layout.preview != layout.reference
    loop = Loop(task.probe, envelope, poses, spreads, task.settings.control_rate, delays, float(noise), previewed)
    gains, ahead = _tuned(loop, feedforward)
    controller = PI(layout, gains, task.idle, statics_of(loop.probe, envelope), ahead)
    controller(np.zeros(layout.size, np.float32))  # Load everything now, not while a rig waits.
    controller.reset()
    return controller


@functools.lru_cache(32)
def _tuned(loop: Loop, feedforward: bool) -> tuple[Gains, Feedforward | None]:
    from scipy.optimize import differential_evolution

    design = _design_for(loop)
    bounds = [(-2.0, 1.5), (-2.5, 5.0), (-1.0, 6.0), (-2.5, 0.3)] + feedforward * [
        (0.0, 0.3),
        (-1.7, -0.5),
        (-2.5, 0.2),
    ]
    options = {"maxiter": 30, "popsize": 7, "tol": 0, "atol": 0.003, "polish": False, "updating": "deferred"}
    best = differential_evolution(design.costs, bounds, rng=0, vectorized=True, **options).x[:, None]
    gains, ahead = design.candidates(best)
    per_pose = statics_of(loop.probe, loop.envelope).slope / loop.envelope.scale
    units = np.array([per_pose, per_pose, per_pose, 1.0])
    return Gains(*(units * np.ravel(gains)).tolist()), ahead and Feedforward(*np.ravel(ahead).tolist())


@functools.lru_cache(4)
def _design_for(loop: Loop) -> "_Design":
    statics, heaviest = statics_of(loop.probe, loop.envelope), LOAD_MARGIN * loop.envelope.heaviest
    return _Design(
        loop, responses_of(loop.probe, loop.envelope, statics, np.array(loop.poses), loop.spreads, loop.rate, heaviest)
    )


class _Design:
    """The margin and the cost of candidates, in the frequency domain. Gains are in scales of motion for each scale."""

    def __init__(self, loop: Loop, responses: Responses) -> None:
        self._loop, self._dt = loop, 1 / loop.rate
        impulses, count = np.diff(responses.steps, axis=1, prepend=0.0), responses.steps.shape[1]
        self._find_peaks(impulses)

        # For the cost, each of the axes that the references move most along is a loop of its own.
        usual = impulses[~responses.extreme]
        axes = np.sort(np.argsort(-np.ptp(loop.poses, axis=0))[:2])
        plants = usual[:, :, axes, axes].swapaxes(1, 2).reshape(-1, count)
        plants = plants[np.linspace(0, len(plants) - 1, 8).round().astype(int)]
        self._rates = 2 * np.pi * np.fft.rfftfreq(count, self._dt)[1:1025]
        self._plants = np.fft.rfft(plants)[:, 1:1025].astype(np.complex64)
        self._delayed = self._plants * np.exp(-1j * self._rates * np.mean(loop.delays)).astype(np.complex64)
        self._power = _reference_power(self._rates, loop)

    def candidates(self, points: Array) -> tuple[Gains, Feedforward | None]:
        """The gains, scaled down to the margin, and any feedforward, for the optimiser's points (parameters, n)."""
        kp, ki, kd = 0.05 * np.sinh(points[1]), 10 ** points[0], 0.003 * np.sinh(points[2].clip(0))
        gains = Gains(kp, ki, kd, 10 ** points[3] - 10**-2.5)
        feedback = self._feedback(gains, self._fine_rates)[0]
        bins = np.round((np.pi - np.angle(feedback)) * (_PHASES / (2 * np.pi))).astype(int) % _PHASES
        worst = (abs(feedback) * self._peaks[np.arange(len(self._peaks)), bins]).max(axis=1)
        factor = 1 / np.maximum(GAIN_MARGIN * _BETWEEN_PLANTS * worst, 1.0)
        ahead = Feedforward(points[4], 10 ** points[5], 10 ** points[6] - 10**-2.5) if len(points) > 4 else None
        return Gains(factor * kp, factor * ki, factor * kd, gains.filter_time), ahead

    def costs(self, points: Array) -> Array:
        """The logarithm of the RMS error, with penalties for slow settling and for chatter."""
        from scipy import fft

        gains, ahead = self.candidates(points)
        feedback, forward = self._feedback(gains, self._rates)
        if ahead:
            shifts = np.exp(1j * np.outer(PREVIEW_TIMES * self._loop.previewed, self._rates))
            forward = forward + ahead.weights() @ shifts * self._low_pass(ahead.smoothing, self._rates) ** 2
        sensitivity = 1 / (1 + feedback.astype(np.complex64)[:, None] * self._delayed)
        errors = 1 - forward.astype(np.complex64)[:, None] * self._plants * sensitivity
        # The payload is a step at the start of each episode, which feedforward knows nothing of.
        squares = (abs(errors) ** 2).mean(axis=1) @ self._power
        squares += 0.01 * (abs(sensitivity) ** 2).mean(axis=1) @ (self._rates**-2.0 * 2 / PERIOD / 10)

        # The error after a step, up to a constant, has the spectrum of the errors over iω.
        after = fft.irfft(np.pad(errors / (1j * self._rates).astype(np.complex64), ((0, 0), (0, 0), (1, 0))))
        count = after.shape[-1]
        after = (after - after[..., -count // 8 : -count // 20].mean(axis=-1, keepdims=True)) * (count / PERIOD)
        first = round(count * _SETTLING_TIME / PERIOD)
        left = np.sqrt(np.square(abs(after[..., first : first + count // 12]).max(axis=2)).mean(axis=1))
        slope = statics_of(self._loop.probe, self._loop.envelope).slope
        band = np.linspace(0, np.pi / self._dt, 33)[1:]
        chatter = slope * self._loop.noise * np.sqrt((abs(self._feedback(gains, band)[0]) ** 2).mean(axis=1))
        return np.asarray(
            0.5 * np.log(squares) + 0.15 * np.log1p((left / _SETTLED) ** 4) + 0.1 * (chatter / _CHATTER) ** 2
        )

    def _find_peaks(self, impulses: Array) -> None:
        """Tabulate the largest eigenvalue of any plant under any delay, by frequency and by phase."""
        padded = 4 * impulses.shape[1]
        chosen = np.unique(np.geomspace(2, padded // 2, 800).round().astype(int))
        self._fine_rates = rates = 2 * np.pi * chosen / (padded * self._dt)
        loci = np.linalg.eigvals(np.fft.rfft(impulses, padded, axis=1)[:, chosen])
        peaks, rows = np.zeros((len(rates), _PHASES)), np.broadcast_to(np.arange(len(rates))[:, None], loci.shape)
        least, most = self._loop.delays[0], LOAD_MARGIN * self._loop.delays[1]
        for delay in np.linspace(least, most, 2 + round((most - least) / 0.004)):
            bins = np.round((np.angle(loci) - (rates * delay)[:, None]) * (_PHASES / (2 * np.pi))).astype(int) % _PHASES
            np.maximum.at(peaks, (rows, bins), abs(loci))
        self._peaks = np.max(
            [np.roll(peaks, shift, axis=1) for shift in range(-_PHASE_SLACK, _PHASE_SLACK + 1)], axis=0
        )

    def _feedback(self, gains: Gains, rates: Array) -> tuple[Array, Array]:
        """The controller's responses to the measured pose and to the reference, as `PI` computes them."""
        difference = (1 - np.exp(-1j * rates * self._dt)) / self._dt
        kp, ki, kd = (np.reshape(each, (-1, 1)) for each in gains[:3])
        low_pass = self._low_pass(gains.filter_time, rates)
        forward = ki / difference + kp * low_pass
        return forward + kd * difference * low_pass, forward

    def _low_pass(self, times: Any, rates: Array) -> Array:
        return np.asarray(1 / (1 + np.outer(times, (1 - np.exp(-1j * rates * self._dt)) / self._dt)))


def _reference_power(rates: Array, loop: Loop) -> Array:
    """The share of the built-in references' variance at each frequency, times that variance in scales squared."""
    slowed = rates * loop.envelope.slowdown
    jumps, smooth = 1 / (1 + slowed**2), 1 / (1 + (slowed / 2.5) ** 6)
    share = 1.0 if not loop.previewed else 0.02 if loop.envelope.surface else 1 / 3
    return np.asarray(0.2 * (share * jumps / jumps.sum() + (1 - share) * smooth / smooth.sum()))
