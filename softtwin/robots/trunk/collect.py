"""Collecting labelled motion of the trunk, while its pressures wander smoothly over their whole range."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from softtwin import checks
from softtwin.compiled.random import MAX_SEED, Keys, draw, mix, seeds_for, stream
from softtwin.envs.batch import Channels
from softtwin.envs.recorder import header_of, units_of
from softtwin.envs.rigs import RigChoice
from softtwin.files import FilePath, check_free, protects_inputs
from softtwin.lab.collecting import Collected, write_samples
from softtwin.lab.parallel.shards import Workers, map_shards
from softtwin.lab.run import roll_out
from softtwin.lab.view import View
from softtwin.rig import CONTROL_RATE, STEP
from softtwin.robots.trunk import REACH
from softtwin.robots.trunk.reaching import TrunkReach
from softtwin.sim import TrunkRig, TrunkTwin

MAX_SAMPLES = 10_000_000
POINTS = 13
"""The number of points in the `backbone` channel, evenly spaced from the base to the tip."""

_EPISODE, _MOVE = 300, 50
"""The control steps from one reset to the next, and from one set of pressures to the next."""
_BATCH = 32
"""The number of episodes that a twin runs at once."""
_LEFT_OUT = ("step", "reward", "return", "terminated", "truncated", "running")
"""The task's channels, which mean nothing while the pressures wander."""


@protects_inputs
def collect(
    out: FilePath,
    samples: int,
    rig: RigChoice = "twin",
    seed: int = 0,
    overwrite: bool = False,
    *,
    randomize: bool = False,
    workers: Workers = None,
    view: FilePath | None = None,
) -> Collected:
    """Record `samples` steps of pressures and tip positions; in simulation also the payload and the true backbone.

    Args:
        randomize: on a simulated rig, give each episode its own plant.
        workers: the processes that run a twin's batches (see `shards`). After an interruption, the same call resumes.
        view: where to show the run, as for `View`.
    """
    samples, seed = checks.whole("samples", samples, 1, MAX_SAMPLES), checks.whole("seed", seed, 0, MAX_SEED)
    check_free(out, overwrite)
    episodes = math.ceil(samples / _EPISODE)
    with ExitStack() as stack:
        viewer = stack.enter_context(View(view, overwrite))
        task = stack.enter_context(closing(_Labelled.open(1, rig, randomize)))
        spec = task.rig.spec
        viewer.follow(spec)
        if type(task.rig) is TrunkRig and task.rig is not rig and isinstance(spec.twin, TrunkTwin):
            shards = [range(first, min(first + _BATCH, episodes)) for first in range(0, episodes, _BATCH)]
            blocks = stack.enter_context(map_shards(_Batches(spec.twin, randomize, seed), shards, workers, out))
        else:
            blocks = (block for i in range(episodes) for block in _episodes(task, seed, range(i, i + 1)))
        header, units = header_of(task, seed, {"controller": "wander"}), units_of(task)
        return write_samples(out, overwrite, header, units, blocks, samples, task.rig, viewer.add)


class _Labelled(TrunkReach):
    """The reaching task, changed to record the trunk's shape in place of its goal."""

    units: ClassVar[Mapping[str, str]] = {"backbone": "m"}

    @classmethod
    def open(cls, size: int, rig: RigChoice, randomize: bool) -> "_Labelled":
        return cls(REACH, size, rig, randomize=randomize, control_rate=CONTROL_RATE, episode_seconds=_EPISODE * STEP)

    def recorded(self) -> Channels:
        if not isinstance(self.rig, TrunkRig):
            return {}
        return {"backbone": self.rig.shape().position(np.linspace(0, self.trunk.length, POINTS))}


class _Wander:
    """A controller that eases from one random action to the next."""

    def __init__(self, task: TrunkReach, keys: Keys) -> None:
        self._keys, self._idle = keys, np.full((len(keys), task.layout.action_size), task.idle)

    def reset(self) -> None:
        self._steps, self._next = 0, self._idle

    def __call__(self, observation: Any) -> NDArray[np.float32]:
        move, step = divmod(self._steps, _MOVE)
        if step == 0:
            levels = draw(mix(self._keys + np.uint64(move)), "levels", -1.0, 1.0, self._idle.shape[1])
            self._last, self._next = self._next, levels
        self._steps += 1
        share = 0.5 - 0.5 * math.cos(math.pi * (step + 1) / _MOVE)
        return np.asarray(self._last + share * (self._next - self._last), np.float32)


def _episodes(task: TrunkReach, seed: int, episodes: range) -> Iterator[Channels]:
    """Run these episodes side by side. Yield their rows, one episode after another."""
    keys: Any = mix(stream(seeds_for(seed, 1), "trunk data") + np.array(episodes, np.uint64))
    for channels in roll_out(task, _Wander(task, keys), _EPISODE, keys):
        channels["episode"] = channels["episode"] + np.array(episodes)
        channels["time"] = channels["time"] + channels["episode"] * _EPISODE * STEP
        yield {
            name: np.concatenate(values.swapaxes(0, 1)) for name, values in channels.items() if name not in _LEFT_OUT
        }


@dataclass(frozen=True)
class _Batches:
    """The job of running some episodes on a twin."""

    twin: TrunkTwin
    randomize: bool
    seed: int

    def __call__(self, episodes: range) -> Channels:
        (rows,) = _episodes(_Labelled.open(len(episodes), self.twin, self.randomize), self.seed, episodes)
        return rows
