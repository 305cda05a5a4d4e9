"""An ensemble Kalman filter that keeps a twin in step with each robot of a batch.

Each member is a copy of the twin with its own payload, parameters and sensor delay, and with disturbances: a force on
its tip, and offsets of its pose and its pressures. Whatever the twin gets wrong ends up in those.

The first member is the estimate itself, and the others only give its covariance. So the model that the planner uses is
the one that has no lasting offset.
"""

import math

import numpy as np

from softtwin.agents.control.mpc.model import UNKNOWN, Estimate, Model
from softtwin.checks import Array, Mask
from softtwin.rig import STEP
from softtwin.sim.ensemble import Ensemble

_MEMBERS = 64
_EXCESS, _EXTRA_DELAY = 1.6, 0.1
"""The factor by which members may exceed the heaviest payload and the twin's delay, and a further delay in s."""

_POSE_NOISE, _PRESSURE_NOISE = 0.001, 0.005
"""The least noise of the pose and of a pressure, as shares of `Model.motion` and of the pressure limit."""
_NOISE_TIME, _NOISE_FACTOR, _FIRST_NOISE = 1.0, 2.5, 0.004
"""Further noise is measured from the jitter of the innovations: its memory in s, its factor, and its first share.

So a camera is trusted less than motion capture, and one wild reading moves the estimate little.
"""
_PARAMETER_DRIFT = 0.02
"""A parameter's process noise in 20 ms, as a share of its first deviation."""
_FORCE_DRIFT, _OFFSET_DRIFT = 0.005, 0.002
"""The process noise of the force and the offset in 20 ms, as shares of `Model.force` and `Model.motion`."""
_PRESSURE_DRIFT, _PRESSURE_OFFSET_DRIFT = 0.003, 0.001
"""The process noise of a pressure and of its offset in 20 ms, as shares of the pressure limit."""
_DRAWS = 251
"""The steps after which the process noise repeats. All robots share it, so that none depends on its batch."""


class Observer:
    """Estimates the state and the parameters of `size` robots from their observations."""

    def __init__(self, model: Model, size: int) -> None:
        layout = self._layout = model.layout
        self._setpoints, self._pressure_scale, self._origin = model.allocation, model.pressure_scale, model.origin
        self._size, self._substeps = size, max(round(layout.dt / STEP), 1)
        rate = self._substeps / layout.dt  # A slow controller's step is divided, to resolve the sensor's delay.
        self._ensemble = model.copies(size * _MEMBERS, rate)
        self._draw_members(model, rate)
        units = np.repeat([model.motion, model.pressure_scale], [layout.pose_size, layout.chambers])
        least = units * np.repeat([_POSE_NOISE, _PRESSURE_NOISE], [layout.pose_size, layout.chambers])
        least[: layout.pose_size] = np.hypot(least[: layout.pose_size], model.twin.pose_sensor.noise)
        self._least_noise, self._first_noise = least**2, (_FIRST_NOISE * units) ** 2

        self._members = np.empty((size, *self._first.shape))
        self._rows = np.tile(self._first_rows[0], (size, 1))
        self._innovation, self._jitter = np.zeros((2, size, len(units)))
        self._steps = np.zeros(size, int)
        self._ensemble.write(np.tile(self._first_rows, (size, 1)))
        self._unused = self._ensemble.rig.get_state()
        self.reset(np.ones(size, bool))

    def reset(self, mask: Mask) -> None:
        """Forget all about the robots in `mask`: they are vented and at rest."""
        if mask.all():
            self._ensemble.rig.set_state(self._unused)
        self._members[mask], self._steps[mask] = self._first, 0
        self._innovation[mask], self._jitter[mask] = 0.0, self._first_noise

    def update(self, observations: Array) -> Estimate:
        """Take one observation of each robot, and return what the robots are most likely doing now."""
        layout, members = self._layout, self._members
        if self._steps.any():
            self._predict(self._setpoints(observations[:, layout.last_action].astype(np.float32)))
            members[self._steps == 0] = self._first
        pose = observations[:, layout.pose] * layout.scale + self._origin
        self._correct(np.hstack([pose, (observations[:, layout.pressures] + 1) * (self._pressure_scale / 2)]))
        members[..., self._drifting] += self._walks[self._steps % _DRAWS]
        members[..., self._drifting] = np.clip(members[..., self._drifting], self._low, self._high)
        self._steps += 1
        self._rows[:, self._columns] = members[:, 0, : len(self._columns)]
        return Estimate(self._rows, members[:, 0, self._offset])

    def _draw_members(self, model: Model, rate: float) -> None:
        """Draw the members that every episode starts from, with their bounds and their process noise."""
        axes, chambers, random = self._layout.pose_size, self._layout.chambers, np.random.default_rng(0)
        lightest, usual_delay = model.lightest, model.twin.pose_sensor.delay * rate
        longest_delay = _EXCESS * usual_delay + _EXTRA_DELAY * rate
        drawn, nominal = model.copies(_MEMBERS, rate), Ensemble(model.twin, 1, control_rate=rate)
        drawn.rig.set_load(payload=random.permutation(np.linspace(lightest, _EXCESS * model.heaviest, _MEMBERS)))
        nominal.rig.set_load(payload=(lightest + model.heaviest) / 2)
        poses = np.r_[nominal.rig.reset(0).pose, drawn.rig.reset(0).pose[1:]]
        rows = self._first_rows = np.r_[nominal.read(), drawn.read()[1:]]
        delays = np.r_[usual_delay + 0.01 * rate, random.triangular(0, usual_delay, longest_delay, _MEMBERS - 1)]

        columns = self._columns = np.union1d(drawn.state_columns(), drawn.columns(*UNKNOWN, "force"))
        names = np.array(drawn.names)[columns]
        self._offset = slice(len(columns), len(columns) + axes + chambers)
        self._delay, self._past = self._offset.stop, slice(self._offset.stop + 1, None)
        self._pressure = np.flatnonzero(names == "pressure")
        past = np.tile(poses, int(longest_delay) + 2)
        first = self._first = np.c_[rows[:, columns], np.zeros((_MEMBERS, axes + chambers)), delays, past]

        unknown, noise = np.r_[np.flatnonzero(np.isin(names, UNKNOWN)), self._delay], np.zeros(first.shape[1])
        noise[np.flatnonzero(names == "force")] = _FORCE_DRIFT * model.force
        drifts = [_OFFSET_DRIFT * model.motion, _PRESSURE_OFFSET_DRIFT * model.pressure_scale]
        noise[self._offset] = np.repeat(drifts, [axes, chambers])
        noise[self._pressure] = _PRESSURE_DRIFT * self._pressure_scale
        low, high = np.full(len(noise), -np.inf), np.full(len(noise), np.inf)
        low[unknown], high[unknown] = first[:, unknown].min(axis=0), first[:, unknown].max(axis=0)
        self._drifting = np.union1d(unknown, np.flatnonzero(noise))
        self._low, self._high = low[self._drifting], high[self._drifting]

        # Shuffled copies of the first deviations keep the parameters of one member, such as a taper, consistent.
        walks = np.zeros((_DRAWS, _MEMBERS, len(noise)))
        walks[..., noise > 0] = noise[noise > 0] * random.standard_normal((_DRAWS, _MEMBERS, np.count_nonzero(noise)))
        order = random.permuted(np.tile(np.arange(_MEMBERS), (_DRAWS, 1)), axis=1)
        walks[..., unknown] = _PARAMETER_DRIFT * (first[:, unknown] - first[0, unknown])[order]
        self._walks = math.sqrt(self._layout.dt / STEP) * _deviations(walks[..., self._drifting])

    def _predict(self, setpoints: Array) -> None:
        """Advance every member by one control step."""
        members, axes = self._members.reshape(self._size * _MEMBERS, -1), self._layout.pose_size
        rows, past = members[:, : len(self._columns)], members[:, self._past]
        self._ensemble.write(rows, self._columns)
        setpoints = setpoints.repeat(_MEMBERS, axis=0)
        for _ in range(self._substeps):
            past[:, axes:] = past[:, :-axes]
            past[:, :axes] = self._ensemble.rig.step(setpoints).pose
        rows[:] = self._ensemble.read(self._columns)

    def _correct(self, measured: Array) -> None:
        """The deterministic update of Sakov and Oke: the estimate moves by the Kalman gain, and the spread by half."""
        members, dt = self._members, self._layout.dt
        past = members[..., self._past].reshape(self._size, _MEMBERS, -1, self._layout.pose_size)
        weights = np.maximum(1 - abs(np.arange(past.shape[2]) - members[..., self._delay, None]), 0)
        poses = np.einsum("rmk,rmka->rma", weights, past)
        expected = np.concatenate([poses, members[..., self._pressure]], axis=2) + members[..., self._offset]

        innovation = measured - expected[:, 0]
        jitter = np.where(self._steps[:, None] > 1, 0.5 * (innovation - self._innovation) ** 2, self._jitter)
        self._jitter += (jitter - self._jitter) * (dt / _NOISE_TIME)
        self._innovation = innovation
        # Errors of the model do not average out over more samples, and over a long step they add to the jitter.
        noise = self._least_noise * max(STEP / dt, 1.0) + _NOISE_FACTOR**2 * self._jitter * (STEP / dt)

        spread = _deviations(expected)
        covariance = spread.mT @ spread + (_MEMBERS - 2) * noise[:, None] * np.eye(noise.shape[1])
        estimate = members[:, :1].copy()
        members -= estimate
        gain = np.linalg.solve(covariance, spread.mT) @ members
        shift = estimate - (np.ones((1, _MEMBERS)) @ members) / (_MEMBERS - 1)
        members += (innovation[:, None] - 0.5 * spread) @ gain
        members[:, 1:] += shift
        members[:, :1] += estimate


def _deviations(samples: Array) -> Array:
    """The members' deviations from their mean, along the second axis. That of the estimate is zero."""
    deviations = samples - samples[:, 1:].mean(axis=1, keepdims=True)
    deviations[:, 0] = 0.0
    return deviations
