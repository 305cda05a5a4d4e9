"""PI and PI with feedforward, tuned on a twin for the least error that keeps a stability margin.

The margin is stability at twice the gain, with 1.5 times the payload and the sensor's delay, over the randomisation.
All axes have the same gains C, so by the generalised Nyquist criterion the loop is stable at every gain up to twice its
own if no eigenvalue of C P(ω) lies on the real axis to the left of −1/2, for the frequency response P of any plant.
Differential evolution chooses the gains, and each candidate is scaled down until that holds. The best one then
faces a trial on the nonlinear twin. If it fails, the cheapest milder gains that pass take its place.
"""

import functools
from contextlib import closing
from typing import Any

import numpy as np

from softtwin.agents.control.controller import model_of, no_reference, task_of
from softtwin.agents.control.pi import PI, Feedforward, Gains
from softtwin.agents.control.plants import GAIN_MARGIN, LOAD_MARGIN, PERIOD, Plants
from softtwin.checks import Array
from softtwin.envs import TaskEnv, TrackingLayout, open_task
from softtwin.envs.observation import PREVIEW_TIMES
from softtwin.sim import Randomization

WIDE_SPREADS = Randomization(**dict(Randomization()))
"""The default spreads, each set explicitly so that a calibrated twin's narrow ones do not replace them."""

_BETWEEN_PLANTS = 1.1
"""A further factor on the gain, for the plants and the poses between those that were simulated."""
_PHASES, _PHASE_SLACK = 72, 2
"""The number of bins of phase, and how many on each side of the negative real axis count as being on it."""
_ATTEMPTS = 3
_GAIN_BOUNDS = [(-2.5, 5.0), (-2.0, 1.5), (-1.0, 6.0), (-2.5, 0.3)]
_FEEDFORWARD_BOUNDS = [(0.0, 0.3), (-1.7, -0.5), (-2.5, 0.2)]
"""The bounds of the optimiser's coordinates, which `_points` turns into a candidate."""
_VARIANCE, _SAG = 0.2, 0.1
"""The usual variance of a reference, and the usual offset that an unknown payload causes, in scales."""
_SETTLED, _SETTLING_TIME = 0.005, 8.0
"""Gains cost more if a step leaves more than this share of its height as error after this many seconds."""
_RINGING_TIME, _RINGING = 10.0, 0.015
"""A robot rings if it sways by more than this share of a step's height this many seconds later."""
_CHATTER = 0.01
"""The RMS action from the sensor's noise that costs as much as a tenth more error."""
_CAMERA_NOISE = 0.005
"""The noise of a pose that is estimated from pictures, in scales. It is assumed."""


def pi_for(env: Any) -> PI:
    """Make a PI controller for an env, tuned on the twin of its rig."""
    return _controller(task_of(env), feedforward=False)


def feedforward_for(env: Any) -> PI:
    """Make a PI controller with feedforward for an env, tuned on the twin of its rig."""
    return _controller(task_of(env), feedforward=True)


def tune_pi(task: str, rig: Any = "twin", **settings: Any) -> Gains:
    """Return the gains that `pi_for` would choose for a task on a twin."""
    with closing(open_task(task, 1, rig, **settings)) as opened:
        return pi_for(opened).gains


def _controller(task: TaskEnv, feedforward: bool) -> PI:
    if not isinstance(layout := task.layout, TrackingLayout):
        raise no_reference(task)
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
    plants = Plants(task.probe, envelope, layout, poses, spreads, delays, float(noise))
    gains, ahead = _tuned(plants, feedforward)
    if (ringing := _design_for(plants).ringing) > _RINGING:
        task.warn(
            f"The robot itself rings: {_RINGING_TIME:g} s after a step in pressure, it still sways by "
            f"{100 * ringing:.0f} % of the step. PI can damp only part of that, and MPC damps it better."
        )
    controller = PI(layout, gains, task.idle, plants.statics, ahead)
    controller(np.zeros(layout.size, np.float32))  # Load everything now, not while a rig waits.
    controller.reset()
    return controller


@functools.lru_cache(32)
def _tuned(plants: Plants, feedforward: bool) -> tuple[Gains, Feedforward | None]:
    """The cheapest gains within the linear margin, or else the cheapest milder ones that pass the trials."""
    design, trials = _design_for(plants), np.arange(plants.trials)
    points = design.cheapest_first(feedforward)
    for _ in range(_ATTEMPTS):
        failed = trials[plants.unsettled(trials, *design.tuning(points[:, :1]))]
        if not len(failed) or points.shape[1] == 1:
            break
        # The other candidates face only a few of the trials that this one failed.
        failed, others = failed[:: -(-len(failed) // (1 + plants.trials // 32))], points[:, 1:]
        others = others if plants.trials > 32 else others[:, ::3]
        failures = plants.unsettled(
            np.tile(failed, others.shape[1]), *design.tuning(others.repeat(len(failed), axis=1))
        )
        counts = failures.reshape(-1, len(failed)).sum(axis=1)
        if counts.min() == len(failed):  # The robot itself rings, and lower gains do not change that.
            break
        points = others[:, counts == counts.min()]
    gains, ahead = design.tuning(points[:, :1])
    return Gains(*np.array(gains).ravel().tolist()), ahead and Feedforward(*np.array(ahead).ravel().tolist())


@functools.lru_cache(32)
def _design_for(plants: Plants) -> "_Design":
    return _Design(plants)


class _Design:
    """The margin and the cost of candidates, in the frequency domain.

    A candidate is a column of `points`: kp, ki and kd in scales of motion for each scale, the filter's time, and any
    fields of `Feedforward`.
    """

    def __init__(self, plants: Plants) -> None:
        self._plants, self._dt = plants, plants.layout.dt
        self._previewed = plants.layout.preview != plants.layout.reference
        steps, usual = plants.responses()
        impulses, padded = np.diff(steps, axis=1, prepend=0.0), 4 * steps.shape[1]
        chosen = np.unique(np.geomspace(2, padded // 2, 800).round().astype(int))
        self._fine_rates = 2 * np.pi * chosen / (padded * self._dt)
        self._peaks = self._largest(np.linalg.eigvals(np.fft.rfft(impulses, padded, axis=1)[:, chosen]))

        # For the cost, each of the axes that the references move most along is a loop of its own.
        axes = np.sort(np.argsort(-np.ptp(plants.poses, axis=0))[:2])
        loops = impulses[usual][:, :, axes, axes].swapaxes(1, 2).reshape(-1, steps.shape[1])
        late = loops.cumsum(axis=1)[:, round(_RINGING_TIME / self._dt) :]
        rises, falls = ((each - np.minimum.accumulate(each, axis=1)).max(axis=1) for each in (late, -late))
        self.ringing = float(np.minimum(rises, falls).mean() / 2)
        """The sway that is left of a step in open loop after _RINGING_TIME, as a share of its height."""
        loops = loops[np.linspace(0, len(loops) - 1, 8).round().astype(int)]
        self._rates = 2 * np.pi * np.fft.rfftfreq(loops.shape[1], self._dt)[1:1025]
        self._loops = np.fft.rfft(loops)[:, 1:1025].astype(np.complex64)
        self._delayed = self._loops * np.exp(-1j * self._rates * np.mean(plants.delays)).astype(np.complex64)

        # The built-in references' variance at each frequency: that of jumps, and that of smooth motion.
        slowed, share = self._rates * plants.envelope.slowdown, 0.02 if plants.envelope.surface else 1 / 3
        jumps, smooth, share = 1 / (1 + slowed**2), 1 / (1 + (slowed / 2.5) ** 6), share if self._previewed else 1.0
        self._power = _VARIANCE * (share * jumps / jumps.sum() + (1 - share) * smooth / smooth.sum())

    def cheapest_first(self, feedforward: bool) -> Array:
        """The cheapest candidate within the margin, followed by milder ones in the order of their cost."""
        from scipy.optimize import differential_evolution

        bounds = _GAIN_BOUNDS + feedforward * _FEEDFORWARD_BOUNDS
        options = {"maxiter": 36, "popsize": 7, "tol": 0, "atol": 0.002, "polish": False, "updating": "deferred"}
        found = differential_evolution(lambda x: self._costs(_points(x)), bounds, rng=0, vectorized=True, **options)
        best = self._within_margin(_points(found.x[:, None]))
        integral, power, added = np.reshape(np.meshgrid(0.87 ** np.arange(1, 9), [0, 0.5, 1], [0, 0.12]), (3, -1))
        milder = best.repeat(len(integral), axis=1)
        milder[:3] = milder[0] * integral**power + added, milder[1] * integral, milder[2] * integral**power
        return np.hstack([best, self._within_margin(milder)[:, self._costs(milder).argsort()]])

    def tuning(self, points: Array) -> tuple[Gains, Feedforward | None]:
        """Candidates as the arguments of `PI`."""
        per_pose = self._plants.statics.slope / self._plants.envelope.scale
        kp, ki, kd = per_pose * points[:3]
        return Gains(kp, ki, kd, points[3]), Feedforward(*points[4:]) if len(points) > 4 else None

    def _within_margin(self, points: Array) -> Array:
        """The candidates, with their gains scaled down as far as the margin needs."""
        feedback = self._feedback(points, self._fine_rates)[0]
        facing = self._peaks[np.arange(len(self._peaks)), _bins(np.pi - np.angle(feedback))]
        worst = (abs(feedback) * facing).max(axis=1)
        return np.vstack([points[:3] / np.maximum(GAIN_MARGIN * _BETWEEN_PLANTS * worst, 1.0), points[3:]])

    def _costs(self, points: Array) -> Array:
        """The logarithm of the RMS error within the margin, with penalties for slow settling and for chatter."""
        from scipy import fft

        points = self._within_margin(points)
        ahead = self.tuning(points)[1]
        feedback, forward = self._feedback(points, self._rates)
        if ahead:
            shifts = np.exp(1j * np.outer(PREVIEW_TIMES * self._previewed, self._rates))
            forward = forward + ahead.weights() @ shifts * self._low_pass(ahead.smoothing, self._rates) ** 2
        sensitivity = 1 / (1 + feedback.astype(np.complex64)[:, None] * self._delayed)
        errors = 1 - forward.astype(np.complex64)[:, None] * self._loops * sensitivity
        # The payload is a step at the start of each episode, which feedforward knows nothing of.
        squares = (abs(errors) ** 2).mean(axis=1) @ self._power
        squares += _SAG**2 * (abs(sensitivity) ** 2).mean(axis=1) @ (self._rates**-2.0 * 2 / PERIOD / 10)

        # The error after a step, up to a constant, has the spectrum of the errors over iω.
        after = fft.irfft(np.pad(errors / (1j * self._rates).astype(np.complex64), ((0, 0), (0, 0), (1, 0))))
        count = after.shape[-1]
        after = (after - after[..., -count // 8 : -count // 20].mean(axis=-1, keepdims=True)) * (count / PERIOD)
        first = round(count * _SETTLING_TIME / PERIOD)
        left = np.sqrt(np.square(abs(after[..., first : first + count // 12]).max(axis=2)).mean(axis=1))
        band = np.linspace(0, np.pi / self._dt, 33)[1:]
        amplification = np.sqrt((abs(self._feedback(points, band)[0]) ** 2).mean(axis=1))
        chatter = self._plants.statics.slope * self._plants.noise * amplification
        penalties = 0.15 * np.log1p((left / _SETTLED) ** 4) + 0.1 * (chatter / _CHATTER) ** 2
        return np.asarray(0.5 * np.log(squares) + penalties)

    def _largest(self, loci: Any) -> Array:
        """The largest eigenvalue of any plant by frequency and phase, under any delay."""
        rates, sizes, phases = self._fine_rates, abs(loci), np.angle(loci)
        peaks, rows = np.zeros((len(rates), _PHASES)), np.broadcast_to(np.arange(len(rates))[:, None], loci.shape)
        least, most = self._plants.delays[0], LOAD_MARGIN * self._plants.delays[1]
        for delay in np.linspace(least, most, 2 + round((most - least) / 0.004)):
            np.maximum.at(peaks, (rows, _bins(phases - (rates * delay)[:, None])), sizes)
        return np.asarray(np.max([np.roll(peaks, each, 1) for each in range(-_PHASE_SLACK, _PHASE_SLACK + 1)], axis=0))

    def _feedback(self, points: Array, rates: Array) -> tuple[Array, Array]:
        """The controller's responses to the measured pose and to the reference, as `PI` computes them."""
        difference = (1 - np.exp(-1j * rates * self._dt)) / self._dt
        kp, ki, kd = points[:3, :, None]
        low_pass = self._low_pass(points[3], rates)
        forward = ki / difference + kp * low_pass
        return forward + kd * difference * low_pass, forward

    def _low_pass(self, times: Any, rates: Array) -> Array:
        return np.asarray(1 / (1 + np.outer(times, (1 - np.exp(-1j * rates * self._dt)) / self._dt)))


def _points(coordinates: Array) -> Array:
    """Candidates from the optimiser's coordinates, which are about logarithmic but reach zero."""
    kp, ki, kd, filter_time, *rest = coordinates
    rows = [0.05 * np.sinh(kp), 10**ki, 0.003 * np.sinh(kd.clip(0)), 10**filter_time - 10**-2.5]
    return np.array(rows + ([rest[0], 10 ** rest[1], 10 ** rest[2] - 10**-2.5] if rest else []))


def _bins(phases: Array) -> Any:
    return np.round(phases * (_PHASES / (2 * np.pi))).astype(int) % _PHASES
