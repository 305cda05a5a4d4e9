"""Recording an env's steps as a data set, with the rows of each episode together."""

from collections.abc import Mapping
from contextlib import ExitStack
from operator import itemgetter
from typing import Any

import numpy as np

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.data import Header, write_recording
from softtwin.envs.batch import Channels
from softtwin.envs.observation import Observations
from softtwin.envs.task import TaskEnv
from softtwin.files import FilePath
from softtwin.rig import SimulatedRig

_UNITS = {"time": "s", "setpoints": "Pa", "pressures": "Pa", "pressures_age": "s", "pose_age": "s", "payload": "kg"}
_SIMULATED_ROWS, _LIVE_ROWS = 500, 20
"""The rows of a single robot that are held before they are written."""


class _Units(dict[str, str]):
    def __missing__(self, name: str) -> str:
        return "1"


def units_of(env: TaskEnv) -> dict[str, str]:
    """The unit of each channel that a task records. Any channel that it does not list is a plain number."""
    return _Units(_UNITS | dict.fromkeys(("pose", "true_pose", "reference"), env.robot.unit) | dict(env.units))


def header_of(env: TaskEnv, seed: int | None, notes: Mapping[str, str]) -> Header:
    """The header of a recording of this task, with what is needed to make it again."""
    return Header.of_rig(env.rig.spec, seed, {**env.notes, **notes})


def stack_rows(rows: list[Channels]) -> Channels:
    """Stack the channels of several steps along a new first axis."""
    return {name: np.array([*map(itemgetter(name), rows)]) for name in rows[0]}


class Recorder:
    """Writes each step of an env to a live recording, which survives an error or a kill.

    A single robot's rows are written as they come. Those of a batch wait in memory until their episode ends. An
    episode that is cut short by a reset, or by the end of the recording, is marked as truncated.
    """

    last_row: Channels
    """The env's `channels` of the last step."""

    def __init__(self, env: Any, path: FilePath, overwrite: bool, seed: int | None, notes: Mapping[str, str]) -> None:
        self._env: TaskEnv = env
        live = env.rig.spec.origin != "simulated"
        self._capacity = env.episode_steps if env.size > 1 else _LIVE_ROWS if live else _SIMULATED_ROWS
        checks.result_size((self._capacity, env.size, 2 * env.layout.size))
        self._pending: list[Channels] = []
        self._held: Channels = {}
        self._counts, self._running = np.zeros(env.size, int), np.zeros(env.size, bool)
        self._observations = np.zeros((env.size, env.layout.size), np.float32)
        self._loads: Channels = {}
        self._episodes, self._elapsed, self._last_time = 0, 0.0, 0.0
        self._stack = ExitStack()
        recording = write_recording(path, header_of(env, seed, notes), units_of(env), overwrite, live=True)
        self._writer = self._stack.enter_context(recording)

    def start(self, chosen: Mask, observations: Observations) -> None:
        """Begin new episodes for the `chosen` robots, from their first observations."""
        self._finish(chosen)
        self._running = self._running | chosen
        self._observations = np.where(chosen[:, None], observations, self._observations)
        if isinstance(self._env.rig, SimulatedRig):
            self._loads = {"payload": self._env.rig.true_state().payload}

    def add(self, observations: Observations, rewards: Array) -> None:
        """Add the step that led to these observations."""
        env = self._env
        if env.size == 1 and self._counts[0] + len(self._pending) == self._capacity:
            self._hold()
            self._write(0)
        before, self._observations = self._observations, observations.copy()
        seen = {"observation": before, "next_observation": self._observations}
        self.last_row = env.channels(rewards)
        self._pending.append(self.last_row | seen | self._loads)
        if env.size > 1 and (env.any_ended or len(self._pending) == _LIVE_ROWS):
            self._hold()
            self._running = self._running & ~env.ended()  # A vector env may step an ended episode, and ignore it.

    def close(self) -> None:
        """Write what is held, and finish the file."""
        with self._stack:
            self._finish(np.ones(self._env.size, bool))

    def _hold(self) -> None:
        """Move the pending rows to the end of each running robot's episode."""
        rows, self._pending, robots = self._pending, [], np.flatnonzero(self._running)
        places = self._counts[robots] + np.arange(len(rows))[:, None]
        for name, values in stack_rows(rows).items() if rows else ():
            if name not in self._held:
                self._held[name] = np.empty((self._capacity, *values.shape[1:]), values.dtype)
            self._held[name][places, robots] = values[:, robots]
        self._counts[robots] += len(rows)

    def _finish(self, chosen: Mask) -> None:
        self._hold()
        for robot in np.flatnonzero(chosen & (self._counts > 0)).tolist():
            last = self._counts[robot] - 1
            self._held["truncated"][last, robot] = not self._held["terminated"][last, robot]
            self._write(robot)
            self._episodes, self._elapsed = self._episodes + 1, self._last_time

    def _write(self, robot: int) -> None:
        """Write one robot's rows. A rig's clock restarts at a reset, so each episode counts on from the last."""
        count, self._counts[robot] = self._counts[robot], 0
        rows = {name: values[:count, robot] for name, values in self._held.items()}
        rows |= {"time": self._elapsed + rows["time"], "episode": np.full(count, self._episodes)}
        self._last_time = float(rows["time"][-1])
        self._writer.append(rows)
