"""An ensemble Kalman filter that keeps a twin in step with its robot.

Each member is a copy of the twin with its own payload, stiffness, gain, damping, valve and sensor delay, and an
unknown force on its tip. Whatever the twin gets wrong ends up in those, so its prediction has no lasting offset.
"""

import numpy as np

from softtwin.checks import Array
from softtwin.envs import Tracking
from softtwin.rig import STEP
from softtwin.sim import Randomization, Twin
from softtwin.sim.ensemble import Ensemble

_MEMBERS = 128
_SPREADS = Randomization(
    stiffness=0.3, gain=0.3, damping=0.45, conductance=0.3, imbalance=0.05,
    mass=0, creep=0, hysteresis=0, volume=0, leak=0,
)  # fmt: skip
_UNKNOWN = ("payload", "stiffness", "gain", "damping", "conductance")
_MORE_PAYLOAD, _MORE_DELAY = 1.6, 0.1
"""How far the members reach beyond the task's greatest payload (a factor) and the twin's delay (s)."""

_POSE_NOISE = 0.006
"""Over the task's scale. It covers an estimator's error and the jitter of its frames."""
_PRESSURE_NOISE, _PRESSURE_WANDER = 0.01, 0.003
"""Over the pressure limit: the doubt in a measurement, and what the twin's air may miss in a step."""
_PARAMETER_WANDER = 0.01
"""In a step, over the width of the parameter's range."""
_FORCE_WANDER = 0.004
"""In a step, as the deflection that it causes over the task's scale."""


class Observer:
    """Estimates the state and the parameters of one robot from the observations of `task`."""

    def __init__(self, task: Tracking, twin: Twin) -> None:
        self._layout, self._setpoints, self._pressure_scale = task.layout, task.setpoints, task.pressure_scale
        self._ensemble = Ensemble(twin, _MEMBERS, _SPREADS)
        low, high = task.settings.payload_range
        self._payloads = low, _MORE_PAYLOAD * (high + task.task.extra_payload(twin))
        self._longest_delay = (twin.pose_sensor.delay + _MORE_DELAY) / STEP
        self._unknown = self._ensemble.columns(*_UNKNOWN)
        self._force, self._pressure = self._ensemble.columns("force"), self._ensemble.columns("pressure")
        self._force_wander = _FORCE_WANDER * task.layout.scale * _force_per_radian(twin)
        layout, pose_noise = task.layout, np.hypot(_POSE_NOISE, twin.pose_sensor.noise / task.layout.scale)
        self._noise = np.diag(np.repeat([pose_noise, 2 * _PRESSURE_NOISE], [layout.pose_size, layout.chambers]) ** 2)
        self.reset()

    def reset(self) -> None:
        """Forget everything: the robot is vented and at rest."""
        self._random, rig = np.random.default_rng(0), self._ensemble.rig
        rig.set_load(payload=self._random.uniform(*self._payloads, _MEMBERS), tip_force=0.0)
        poses = rig.reset(0).pose
        self._past = np.repeat(poses[:, None], int(self._longest_delay) + 2, axis=1)
        self._delays = self._random.triangular(0, 0, self._longest_delay, _MEMBERS)
        unknown = self._ensemble.read()[:, self._unknown]
        self._low, self._high = unknown.min(axis=0), unknown.max(axis=0)
        self._started = False

    def update(self, observation: Array) -> Array:
        """Take one observation. Return the robot's likeliest row now, as an `Ensemble` writes it."""
        layout = self._layout
        if self._started:
            setpoints = self._setpoints(observation[None, layout.last_action].astype(np.float32))
            poses = self._ensemble.rig.step(np.repeat(setpoints, _MEMBERS, axis=0)).pose
            self._past = np.concatenate([poses[:, None], self._past[:, :-1]], axis=1)
        self._started = True
        rows = self._ensemble.read()

        weights = np.maximum(1 - abs(np.arange(self._past.shape[1]) - self._delays[:, None]), 0)
        poses = np.einsum("mk,mka->ma", weights, self._past) / layout.scale
        expected = np.hstack([poses, rows[:, self._pressure] * (2 / self._pressure_scale) - 1])
        members = np.hstack([rows, self._past.reshape(_MEMBERS, -1), self._delays[:, None]])
        members = self._corrected(members, expected, np.r_[observation[layout.pose], observation[layout.pressures]])
        rows, past, delays = members[:, : rows.shape[1]], members[:, rows.shape[1] : -1], members[:, -1]

        wander = self._random.standard_normal
        unknown = rows[:, self._unknown]
        unknown += _PARAMETER_WANDER * (self._high - self._low) * _centred(wander(unknown.shape))
        rows[:, self._unknown] = np.clip(unknown, self._low, self._high)
        rows[:, self._force] += self._force_wander * _centred(wander((_MEMBERS, len(self._force))))
        pressure_wander = _PRESSURE_WANDER * self._pressure_scale
        rows[:, self._pressure] += pressure_wander * _centred(wander((_MEMBERS, len(self._pressure))))
        delays = delays + _PARAMETER_WANDER * self._longest_delay * _centred(wander(_MEMBERS))
        self._past, self._delays = past.reshape(self._past.shape), np.clip(delays, 0, self._longest_delay)
        self._ensemble.write(rows)
        return np.asarray(rows.mean(axis=0))

    def _corrected(self, members: Array, expected: Array, measured: Array) -> Array:
        """The deterministic update of Sakov and Oke: the mean moves by the Kalman gain, and the spread by half."""
        deviations = _centred(expected)
        covariance = deviations.T @ deviations / (_MEMBERS - 1) + self._noise
        gain = np.linalg.solve(covariance, deviations.T @ (members - members[0]) / (_MEMBERS - 1))
        return np.asarray(members + (measured - expected.mean(axis=0) - 0.5 * deviations) @ gain)


def _centred(samples: Array) -> Array:
    return np.asarray(samples - samples.mean(axis=0))


def _force_per_radian(twin: Twin) -> float:
    """The twin's stiffness at its tip, in its softest direction."""
    probe, rig = 1e-3, twin.rig(4)
    rig.set_load(tip_force=probe * np.eye(4, rig.force_size, k=-1))
    rig.reset(0)
    poses = rig.true_state().pose
    return float(probe / abs(poses[1:] - poses[0]).max())
