"""The randomised twins that PI is tuned on: their small-signal responses, and a trial of the margin in closed loop.

For the responses, each plant is ramped to a pose among the references. One copy then holds its actions, and one for
each axis takes a step along the direction in which PI would correct that axis. The differences are a matrix of step
responses, which is near the identity at rest. They are simulated, so they hold the valves' dead bands, the stiffer
response under hysteresis just after a reversal, and all else that the twin's rig does.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from softtwin.agents.control.pi import PI, Feedforward, Gains
from softtwin.agents.control.statics import Statics, scaled, statics_of
from softtwin.checks import Array, Mask
from softtwin.compiled.batch import Indices
from softtwin.envs import Envelope, TrackingLayout
from softtwin.envs.observation import RATE_TIME
from softtwin.envs.reach import Probe, seeds_near
from softtwin.errors import SolverError
from softtwin.sim import Randomization, TwinRig

GAIN_MARGIN, LOAD_MARGIN = 2.0, 1.5
"""The factor on the gain, and that on the payload and the delay, under which the loop stays stable."""
PERIOD = 40.96
"""The seconds that a response covers. What is left of a slow decay is extrapolated to that length."""

_VARIED = ("stiffness", "gain", "damping", "mass", "creep", "conductance", "volume")
_EXTREME = [(stiff, 1, -1, heavy, -1, quick, -quick) for stiff, heavy, quick in product((-1, 1), (1, -1), (-1, 1))]
_USUAL = [
    (0, 0, 0, 0, 0, 0, 0),
    (0.6, -0.6, 0, 0.5, 0, 0, 0),
    (-0.5, 0.5, -0.5, 0.5, 0, 0, 0),
    (0, 0, 0, -0.6, 0, 0, 0),
]
_WEAK = [(stiff, -1, -1, 1, -1, quick, -quick) for stiff, quick in product((-1, 0), (-1, 1))]
"""Plants as shares of the spreads in `_VARIED`. The payload goes with the mass. The weak ones saturate soonest."""
_AMPLITUDES = (0.04, 0.15, 0.08, 0.04, 0.12)
"""The sizes of the test steps, in scales. The plants take them in turn."""
_SLOWEST_DECAY = 0.08
"""The least rate in 1/s at which an extrapolated ringing decays."""
_STILL, _DECAYING = (0.015, 0.008), 0.85
"""A trial passes if its last sway is below a share of the span, or has decayed to a share of the sway before.

The share of the span is the first for even trials, and the second for odd ones.
"""


@dataclass(frozen=True)
class Plants:
    """All that the tuning of a task depends on. It is the key under which a result is kept."""

    probe: Probe
    envelope: Envelope
    layout: TrackingLayout
    poses: tuple[tuple[float, ...], ...]
    """Scaled poses that the task asks for."""
    spreads: Randomization
    delays: tuple[float, float]
    """The least and the greatest age of a pose, in s."""
    noise: float
    """The noise of a pose, in scales."""

    @property
    def statics(self) -> Statics:
        """The statics of the nominal twin."""
        return statics_of(self.probe, self.envelope)

    def responses(self) -> tuple[Array, Mask]:
        """The true pose's step responses (plants, time, axes, axes), and which plants are usual, not extreme."""
        axes, statics, rate = self.layout.pose_size, self.statics, 1 / self.layout.dt
        # A robot with many chambers is slow to simulate, and gets half of the extreme plants.
        extremes = _EXTREME if self.probe.chambers <= 9 else [_EXTREME[each] for each in (0, 1, 2, 7)]
        plants = np.array({1: 4, 2: 3}.get(axes, 1) * [*extremes, *_USUAL])
        usual = np.arange(len(plants)) % (len(extremes) + len(_USUAL)) >= len(extremes)
        loads = np.where(usual, 1.0, LOAD_MARGIN)
        actions = self._holding(self._rig(plants, loads), np.resize(self.poses, (len(plants), axes)))
        rig = self._rig(plants.repeat(1 + axes, axis=0), loads.repeat(1 + axes))

        def poses_under(setpoints: Array) -> Array:
            return scaled(self.envelope, rig.step(setpoints).true_pose).reshape(len(plants), 1 + axes, axes)

        held = self.probe.setpoints(actions.repeat(1 + axes, axis=0).astype(np.float32))
        for share in np.minimum(np.linspace(0, 1.15, round(2 * self._pace() * rate)), 1):
            reached = poses_under(share**3 * (10 - 15 * share + 6 * share**2) * held)[:, 0]
        slopes = statics.locate(reached, self._actions_for(reached))[1]
        directions = statics.directions(slopes, np.zeros_like(actions), np.zeros_like(reached))

        # Each step goes the way in which it has more room, and shrinks to fit within the limits.
        along = np.sign(directions) * actions[:, None]
        ahead, behind = (((1 - sign * along) / (abs(directions) + 1e-12)).min(axis=2) for sign in (1, -1))
        sizes = np.clip(np.maximum(ahead, behind), 0.01, np.resize(_AMPLITUDES, (len(plants), 1)))
        sizes *= np.where(ahead > behind, 1, -1)
        stepped = actions[:, None] + np.pad(sizes[..., None] * directions, ((0, 0), (1, 0), (0, 0)))
        held = self.probe.setpoints(stepped.reshape(-1, statics.size).astype(np.float32))
        moves = np.array([poses_under(held) for _ in range(round((2.5 + 1.2 * self._pace()) * rate))]).swapaxes(0, 1)
        steps = np.pad((moves[:, :, 1:] - moves[:, :, :1]) / sizes[:, None, :, None], ((0, 0), (1, 0), (0, 0), (0, 0)))
        return np.array([_extended(each, rate) for each in steps]), usual

    @property
    def trials(self) -> int:
        """The number of trials that `unsettled` has."""
        return 8 if self.layout.pose_size > 2 else 168

    def unsettled(self, trials: Indices, gains: Gains, feedforward: Feedforward | None) -> Mask:
        """Which of these trials keep oscillating after a large step. Each gain has one value, or one for each trial.

        Even trials have twice the gain, and odd ones the greater payload and delay. Valves at their full flow or in
        their dead band, and a swing into poses where the robot is softer, sustain oscillations that a linear model
        lacks.
        """
        layout, axes, setpoints = self.layout, self.layout.pose_size, self.probe.setpoints
        loads, kinds = np.where(trials % 2, LOAD_MARGIN, 1.0), np.array([*_EXTREME, *_WEAK])
        rig = self._rig(kinds[trials // 2 % len(kinds)], loads)
        kp, ki, kd = (np.where(trials % 2, 1.0, GAIN_MARGIN) * each for each in gains[:3])
        controller = PI(layout, Gains(kp, ki, kd, gains.filter_time), setpoints.idle, self.statics, feedforward)
        targets = np.array(self.poses)[trials // 2 % len(self.poses)]
        seen = np.zeros((len(trials), layout.size), np.float32)
        seen[:, layout.preview] = np.tile(targets, seen[:, layout.preview].shape[1] // axes)

        whole, part = np.divmod(loads * self.delays[1] / layout.dt, 1.0)
        window, first, lanes = round((1.5 + self._pace()) / layout.dt), int(whole.max()) + 2, np.arange(len(trials))
        history = np.tile(scaled(self.envelope, rig.true_state().pose), (first + 4 * window, 1, 1))
        seen[:, layout.pose] = history[0]
        try:
            for now in range(first, len(history)):
                history[now] = scaled(self.envelope, rig.step(setpoints(controller(seen))).true_pose)
                newer, older = history[now - whole.astype(int) - [[0], [1]], lanes]
                pose = newer + part[:, None] * (older - newer)
                seen[:, layout.velocity] = (pose - seen[:, layout.pose]) * (RATE_TIME / layout.dt)
                seen[:, layout.pose] = pose
        except SolverError:
            return np.ones(len(trials), bool)
        before, last = np.linalg.norm(np.ptp(history[-2 * window :].reshape(2, window, -1, axes), axis=1), axis=2) / 2
        still = np.take(_STILL, trials % 2) * max(self.envelope.span / self.envelope.scale, 1)
        return np.asarray(last > np.maximum(still, _DECAYING * before))

    def _rig(self, plants: Array, loads: Array) -> TwinRig:
        """These plants at rest. The heaviest carry `loads` times the task's greatest payload."""
        quiet = self.probe.twin.replace(pneumatics={"sensor": {"noise": 0.0, "resolution": 0.0}})
        rig, lightest = quiet.rig(len(plants), self.spreads, 1 / self.layout.dt), self.envelope.payload[0]
        shares = (plants[:, _VARIED.index("mass")] + 1) / 2
        rig.set_load(payload=lightest + shares * (loads * self.envelope.heaviest - lightest))
        rig.reset(seeds_near(self.spreads, _VARIED, plants))
        return rig

    def _holding(self, rig: TwinRig, poses: Array) -> Array:
        """The actions that bring each plant nearest to its pose, on a slow ramp through those of the nominal twin."""
        idle, count = self.probe.setpoints.idle, round(4 * self._pace() / self.layout.dt)
        ramp = np.clip(idle + np.linspace(0, 2, count)[:, None, None] * (self._actions_for(poses) - idle), -0.97, 0.97)
        reached = np.array([rig.step(self.probe.setpoints(each.astype(np.float32))).true_pose for each in ramp])
        nearest = np.linalg.norm(scaled(self.envelope, reached) - poses, axis=2).argmin(axis=0)
        return np.asarray(ramp[(0.9 * nearest).astype(int), np.arange(len(poses))])  # The pose lags behind the ramp.

    def _pace(self) -> float:
        """The factor on the settling times. It is below a large slowdown, since small steps need less air flow."""
        return min(self.envelope.slowdown, 2 + self.envelope.slowdown / 4)

    def _actions_for(self, poses: Array) -> Array:
        statics = self.statics
        actions = np.full((len(poses), statics.size), self.probe.setpoints.idle)
        for _ in range(40):
            actions = statics.locate(poses, actions)[0]
        return actions


def _extended(step: Array, rate: float) -> Array:
    """A step response continued to PERIOD by the damped sines that fit its end, as the matrix pencil finds them."""
    count, total = len(step), round(PERIOD * rate)
    late = step[count // 3 :].reshape(count - count // 3, -1)
    if np.ptp(late[len(late) // 2 :], axis=0).max() < 0.01:
        return np.pad(step, ((0, total - count), (0, 0), (0, 0)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(late[3:] - late[:-3], min(len(late) // 2, 100), axis=0)
    rows = windows.reshape(-1, windows.shape[-1])
    powers, vectors = np.linalg.eigh(rows.T @ rows)
    modes = vectors[:, powers > 1e-3 * powers[-1]][:, -6:]
    poles = np.linalg.eigvals(np.linalg.lstsq(modes[:-1], modes[1:])[0]).astype(complex)
    poles *= np.minimum(np.exp(-_SLOWEST_DECAY / rate) / np.maximum(abs(poles), 1e-12), 1.0)
    terms = np.r_[1.0, poles] ** np.arange(total - count // 3)[:, None]
    tail = (terms[len(late) - 1 :] @ np.linalg.lstsq(terms[: len(late)], late, 1e-4)[0]).real
    return np.concatenate([step, step[-1] + (tail[1:] - tail[0]).reshape(-1, *step.shape[1:])])
