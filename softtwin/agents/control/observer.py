"""An ensemble Kalman filter that keeps a twin in step with its robot.

Each member is a copy of the twin with its own payload, stiffness, gain, damping, valve and sensor delay, and an
unknown force on its tip. Whatever the twin gets wrong ends up in those, so its prediction has no lasting offset.
"""

import math

import numpy as np

from softtwin.checks import Array
from softtwin.envs import Tracking
from softtwin.errors import InvalidValueError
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
"""The pose's noise as a share of the task's scale. It covers an estimator's error and the jitter of its frames."""
_PRESSURE_NOISE, _PRESSURE_DRIFT = 0.01, 0.003
"""The pressure's measurement noise, and its process noise in 20 ms, as shares of the pressure limit."""
_PARAMETER_DRIFT = 0.01
"""A parameter's process noise in 20 ms, as a share of the width of its range."""
_FORCE_DRIFT = 0.004
"""The tip force's process noise in 20 ms, as the share of the task's scale by which it deflects the robot."""


class Observer:
    """Estimates the state and the parameters of one robot from the observations of `task`."""

    def __init__(self, task: Tracking, twin: Twin) -> None:
        self._layout, self._setpoints, self._pressure_scale = task.layout, task.setpoints, task.pressure_scale
        self._origin, self._substeps = task.origin, max(round(task.layout.dt / STEP), 1)
        rate = self._substeps / task.layout.dt  # A slow controller's step is divided, to resolve the sensor's delay.
        self._ensemble = Ensemble(twin, _MEMBERS, _SPREADS, rate)
        self._drift = math.sqrt(task.layout.dt / STEP)
        low, high = task.settings.payload_range
        self._payloads = low, _MORE_PAYLOAD * (high + task.robot.extra_payload(twin))
        self._longest_delay = (twin.pose_sensor.delay + _MORE_DELAY) * rate
        self._unknown = self._ensemble.columns(*_UNKNOWN)
        self._force, self._pressure = self._ensemble.columns("force"), self._ensemble.columns("pressure")
        self._force_drift = _FORCE_DRIFT * task.layout.scale * _force_per_radian(twin)
        layout, pose_noise = task.layout, np.hypot(_POSE_NOISE, twin.pose_sensor.noise / task.layout.scale)
        self._noise = np.diag(np.repeat([pose_noise, 2 * _PRESSURE_NOISE], [layout.pose_size, layout.chambers]) ** 2)
        self._noise /= min(self._drift, 1.0) ** 2  # Errors of the model do not average out over more samples.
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
            for _ in range(self._substeps):
                poses = self._ensemble.rig.step(np.repeat(setpoints, _MEMBERS, axis=0)).pose
                self._past = np.concatenate([poses[:, None], self._past[:, :-1]], axis=1)
        self._started = True
        rows = self._ensemble.read()

        weights = np.maximum(1 - abs(np.arange(self._past.shape[1]) - self._delays[:, None]), 0)
        poses = (np.einsum("mk,mka->ma", weights, self._past) - self._origin) / layout.scale
        expected = np.hstack([poses, rows[:, self._pressure] * (2 / self._pressure_scale) - 1])
        members = np.hstack([rows, self._past.reshape(_MEMBERS, -1), self._delays[:, None]])
        members = self._corrected(members, expected, np.r_[observation[layout.pose], observation[layout.pressures]])
        rows, past, delays = members[:, : rows.shape[1]], members[:, rows.shape[1] : -1], members[:, -1]

        unknown = rows[:, self._unknown]
        unknown += _PARAMETER_DRIFT * (self._high - self._low) * self._walk(*unknown.shape)
        rows[:, self._unknown] = np.clip(unknown, self._low, self._high)
        rows[:, self._force] += self._force_drift * self._walk(_MEMBERS, len(self._force))
        pressure_drift = _PRESSURE_DRIFT * self._pressure_scale
        rows[:, self._pressure] += pressure_drift * self._walk(_MEMBERS, len(self._pressure))
        delays = delays + _PARAMETER_DRIFT * self._longest_delay * self._walk(_MEMBERS)
        self._past, self._delays = past.reshape(self._past.shape), np.clip(delays, 0, self._longest_delay)
        self._ensemble.write(rows)
        return np.asarray(rows.mean(axis=0))

    def _walk(self, *shape: int) -> Array:
        """One step of a random walk that has no mean over the members, and a deviation of 1 in 20 ms."""
        return self._drift * _centred(self._random.standard_normal(shape))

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
    if not (deflection := abs(poses[1:] - poses[0]).max()):
        raise InvalidValueError("MPC estimates a force on the tip, so the twin's `acceleration` must use `tip_force`")
    return float(probe / deflection)
