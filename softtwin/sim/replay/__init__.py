"""Twins run freely on a trial's inputs, many at once: the mechanics on measured pressures, the air on setpoints."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft, ndimage, signal

from softtwin.checks import Array
from softtwin.compiled import Batch
from softtwin.data.clocks import resample, usual_interval
from softtwin.data.trials import Trial
from softtwin.physics.air.flow import TICK
from softtwin.sim.replay.air import commands_of, recorded_solenoids, run_air
from softtwin.sim.replay.mechanics import Drive, Mechanics, record_of

_REST_TOLERANCE = {"rad": math.radians(1.5), "m": 1e-3}
"""A robot that starts this near to a twin's equilibrium is taken to be in it."""
_FILTER_STEP = 5e-3


class Replay:
    """Runs the mechanics of many twins of one robot on a trial's measured pressures.

    A twin starts at rest in its equilibrium under the trial's first inputs. If the robot was plainly somewhere else
    then, as in a ring-down, the twin is released from there. It sees nothing more of the measured pose.

    Args:
        rows: the samples to predict. The default is all.
        air: a twin whose air gives the course of the pressure between samples, in place of straight lines.
        markers: the number of markers along the body whose positions follow the outputs.
        rough: whether to take steps three times as long, for the early iterations of a fit.
    """

    def __init__(
        self,
        mechanics: Mechanics,
        trial: Trial,
        rows: Any = slice(None),
        air: Any = None,
        markers: int = 0,
        rough: bool = False,
    ) -> None:
        self.mechanics, self.trial, self.rows, self._markers = mechanics, trial, rows, markers
        self._positions, self._layout, self._released = trial.has("m"), trial.layout, trial.release is not None
        if trial.time is None:
            return
        poses = trial.outputs[:, trial.layout.held_outputs]
        self._first_poses = poses[:2]
        least, known = _REST_TOLERANCE["rad" if trial.layout.outputs_in("rad") else "m"], poses[np.isfinite(poses)]
        self._rest_tolerance = max(least, 0.05 * np.ptp(known)) if known.size else least
        self._time = time = trial.time - trial.time[0]
        self._step = max(mechanics.shortest_step, usual_interval(time) / 5, time[-1] / len(time) / 5)
        self._step *= 3 if rough else 1
        edges = self._step * np.arange(math.ceil(time[-1] / self._step) + 1)
        measured_at = time - trial.pressures_age
        self._pressures = _means(edges, measured_at, trial.pressures)
        self._payload = trial.payload[np.searchsorted(time, edges[1:] - self._step / 2, "right").clip(1) - 1]
        if air is not None and trial.setpoints is not None:
            valves = AirReplay(mechanics, trial, air)
            sensor = air.pneumatics.sensor
            residuals = _denoised(trial.pressures - valves([air])[:, 0], sensor.noise**2 + sensor.resolution**2 / 12)
            self._pressures = _means(edges, *valves.course(air)) + _means(edges, measured_at, residuals)

    def __call__(self, twins: Sequence[Any]) -> Array:
        """What each twin's sensors would show, without noise, of shape (rows, twins, outputs)."""
        trial = self.trial
        if trial.time is not None:
            twins, delays = self.mounted(twins, 0), np.array([self._delay(twin) for twin in twins])
            outputs = self._sensed(twins, self.states(twins, self._time[self.rows], delays))
        else:
            rows = np.arange(len(trial))[self.rows]
            mountings = np.zeros(len(rows)) if trial.base_angle is None else trial.base_angle[rows]
            groups, parts = [np.flatnonzero(mountings == each) for each in np.unique(mountings)], []
            for chosen in (rows[group] for group in groups):
                mounted = self.mounted(twins, chosen[0])
                states = self.mechanics.settle(mounted, trial.pressures[chosen], trial.payload[chosen], None)[1]
                parts.append(self._sensed(mounted, states.reshape(len(chosen), len(twins), -1)))
            outputs = np.concatenate(parts)[np.argsort(np.concatenate(groups))]
        for index, twin in enumerate(twins):
            if twin.learned:
                corrections = twin.learned(self.residual_inputs(twin, twin.learned.lags, outputs[:, index]))
                outputs[:, index, : corrections.shape[1]] += corrections
        return outputs

    def residual_inputs(self, twin: Any, lags: tuple[float, ...], outputs: Array) -> Array:
        """The inputs of a learned residual at the replay's rows, given the `outputs` of the twin's physics there."""
        pressures = _lagged(self.trial.time, self.trial.pressures, lags, self._delay(twin))
        return np.hstack([pressures[self.rows], outputs[:, : len(self._layout.outputs["pose"].columns)]])

    def mounted(self, twins: Sequence[Any], row: int) -> Sequence[Any]:
        """The twins, mounted as the robot was at this row."""
        angles = self.trial.base_angle
        return twins if angles is None else [self.mechanics.mounted(twin, float(angles[row])) for twin in twins]

    def _delay(self, twin: Any) -> float:
        """How much later than the motion the logged poses are, in s. A ring-down starts when its release is seen."""
        return 0.0 if self._released else float(twin.pose_sensor.delay + record_of(twin).clock_offset)

    def _sensed(self, twins: Sequence[Any], states: Array, positions: bool = True) -> Array:
        """The outputs in the sensors' frames, followed by the markers' positions."""
        gains, offsets = self._frames(twins)
        outputs = gains * self.mechanics.outputs(twins, states, positions and self._positions) + offsets
        if not (positions and self._markers):
            return outputs
        return np.dstack([outputs, self.mechanics.markers(twins, states).reshape(*states.shape[:2], -1)])

    def _frames(self, twins: Sequence[Any]) -> Array:
        """The gains and the offsets from the body's frame to the sensors', each of shape (twins, outputs)."""
        return np.stack([self.mechanics.frame(twin, self._layout) for twin in twins], axis=1)

    def states(self, twins: Sequence[Any], times: Array, delays: Array) -> Array:
        """The states (times, twins, size) that each twin had its delay before `times`, which count from the start."""
        steps = len(self._pressures)
        indices = {delay: np.clip((times - delay) / self._step, 0, steps) for delay in set(delays)}
        wanted = np.zeros(steps + 2, bool)
        for index in indices.values():
            wanted[index.astype(int)] = wanted[index.astype(int) + 1] = True
        wanted[0] = True
        slots = np.where(wanted, np.cumsum(wanted) - 1, -1)

        bodies, first = self._start(twins)
        states = np.zeros((slots.max() + 1, *first.shape))
        states[0] = first
        lags = np.array([[twin.pneumatics.chamber.tube_lag] for twin in twins], float)
        drive = Drive(lags, self.trial.pressures[0].copy(), self._pressures, self._payload, float(self._step), slots)
        self.mechanics.move(twins, bodies, drive, states)

        result = np.empty((len(times), *first.shape))
        for delay, fractional in indices.items():
            index, share = np.divmod(fractional, 1.0)
            chosen = states[:, delays == delay]
            before, after = (chosen[slots[index.astype(int) + k]] for k in range(2))
            result[:, delays == delay] = before + share[:, None, None] * (after - before)
        return result

    def _start(self, twins: Sequence[Any]) -> tuple[Batch, Array]:
        inputs = twins, self.trial.pressures[:1], self.trial.payload[:1]
        bodies, states = self.mechanics.settle(*inputs, None)
        held = self._layout.held_outputs
        settled, (gains, offsets) = self._sensed(twins, states[None], False)[0][:, held], self._frames(twins)[..., held]
        # Two samples must agree, since one may be an outlier. The change is gradual, for the sake of a fit.
        away = np.linalg.norm(self._first_poses[:, None] - settled, axis=-1).min(axis=0)
        share = np.ones(len(twins)) if self._released else np.clip(away / self._rest_tolerance - 1, 0, 1)
        if not (share > 0).any():
            return bodies, states
        start = settled + np.nan_to_num(share[:, None] * (self._first_poses[0] - settled))
        return self.mechanics.settle(*inputs, (start - offsets) / gains)


class AirReplay:
    """Runs the air of many twins on a trial's setpoints or duties. The chambers swell as those of `twin` do.

    Args:
        own_air: whether `twin`'s air is fitted already, and so can say how it moved between the samples.
    """

    def __init__(
        self, mechanics: Mechanics, trial: Trial, twin: Any, rows: Any = slice(None), own_air: bool = False
    ) -> None:
        assert trial.time is not None
        self._trial, self._board = trial, recorded_solenoids(trial)
        self._first, time = trial.pressures[0], trial.time - trial.time[0]
        self._edges = edges = TICK * np.arange(math.ceil(time[-1] / TICK - 1e-6) + 1)
        replaced_at = np.maximum(time, np.append(time[1:] - trial.setpoints_age, 0.0))
        self._in_force = np.searchsorted(replaced_at, edges[1:] - TICK / 2).clip(0, len(time) - 1)
        self._samples = np.rint((time[rows] - trial.pressures_age) / TICK).astype(int).clip(0, len(edges) - 1)
        self._swept = np.zeros((len(edges), len(self._first)))
        if trial.moves:
            motion = Replay(mechanics, trial, air=twin if own_air else None)
            swept = mechanics.swept(twin, motion.states(motion.mounted([twin], 0), edges, np.zeros(1))[:, 0])
            self._swept = np.ascontiguousarray(swept)

    def __call__(self, twins: Sequence[Any], pulsed: bool = False) -> Array:
        """What each twin's pressure sensors would show, without noise, of shape (rows, twins, chambers)."""
        wanted, indices = np.unique(self._samples, return_inverse=True)
        slots = np.full(len(self._edges), -1)
        slots[wanted] = np.arange(len(wanted))
        return self._run(twins, slots, sensed=True, pulsed=pulsed)[indices]

    def course(self, twin: Any) -> tuple[Array, Array]:
        """The time of each tick, and a twin's true pressures at those times."""
        slots = np.arange(len(self._edges))
        return self._edges, self._run([twin], slots, sensed=False)[:, 0]

    def _run(self, twins: Sequence[Any], slots: Any, sensed: bool, pulsed: bool = False) -> Array:
        commands = commands_of(self._trial, twins[0])
        assert commands is not None
        manual, in_force = commands is self._trial.duties, commands[self._in_force]
        return run_air(twins, self._first, in_force, self._swept, slots, sensed, manual, self._board, pulsed)


def _lagged(time: Array | None, pressures: Array, lags: tuple[float, ...], delay: float) -> Array:
    """A log's pressures behind each lag, side by side, as they were `delay` before each sample."""
    if time is None:
        return np.tile(pressures, len(lags))
    grid = np.arange(time[0], time[-1] + _FILTER_STEP, _FILTER_STEP)
    even, columns = np.column_stack([np.interp(grid, time, column) for column in pressures.T]), []
    for kept in np.exp(-_FILTER_STEP / np.array(lags)):
        filtered = even[0] + signal.lfilter([1 - kept], [1, -kept], even - even[0], axis=0)
        columns += [np.interp(time - delay, grid, column) for column in filtered.T]
    return np.column_stack(columns)


def _denoised(values: Array, variance: float) -> Array:
    """Wiener's filter against white noise of at most this variance. Noise in an input would bias a fit."""
    spectrum = fft.dct(values, axis=0, norm="ortho")
    power = ndimage.gaussian_filter1d(spectrum**2, 30.0, axis=0) + 1e-12
    noise = np.minimum(variance, np.median(power, axis=0))
    return np.asarray(fft.idct(spectrum * np.maximum(1 - noise / power, 0.0), axis=0, norm="ortho"))


def _means(edges: Array, time: Array, values: Array) -> Array:
    """The mean between each two edges of a signal that is linear between its samples."""
    knots = np.union1d(edges, time)
    heights = resample(knots, time, values, bridge=True)
    areas = np.cumsum(np.diff(knots)[:, None] * (heights[1:] + heights[:-1]) / 2, axis=0)
    areas = np.insert(areas, 0, 0.0, axis=0)[np.searchsorted(knots, edges)]
    return np.ascontiguousarray(np.diff(areas, axis=0) / np.diff(edges)[:, None])
