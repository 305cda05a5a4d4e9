"""Collecting labelled camera frames of the arm, while PI control moves it over the paper's grid of set points."""

import copy
import math
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from softtwin import checks
from softtwin.agents import PI, pi_for
from softtwin.checks import Array
from softtwin.compiled.random import MAX_SEED, Keys, draw, mix, seeds_for, stream
from softtwin.data import Header
from softtwin.envs import open_rig, open_task
from softtwin.envs.batch import Channels
from softtwin.envs.rigs import CheckedRig, RigChoice
from softtwin.errors import InvalidValueError, RigError
from softtwin.files import FilePath, check_free, protects_inputs
from softtwin.lab.collecting import Collected, check_room, write_samples
from softtwin.lab.parallel.shards import Workers, folder_of, map_shards
from softtwin.lab.view import View
from softtwin.rig import CONTROL_RATE, STEP, Reading, Rig, RigSpec
from softtwin.robots.arm import TRACK
from softtwin.robots.arm.actions import LOWER_PRESSURE, ThreeBellows
from softtwin.sim import ArmRig, ArmTwin, Randomization
from softtwin.sim.cameras.filming import FilmedRig

GRID = np.radians(np.arange(-30, 31, 5.0))
"""The set points of each axis, in rad in the body's frame."""
RATE = 10
"""The sample rate, in Hz."""
MAX_SAMPLES = 2_000_000
UNITS = {"time": "s", "episode": "1", "images": "1", "pose": "rad", "pressures": "Pa", "setpoints": "Pa"}

_EVERY = round(1 / RATE / STEP)
_APPROACH, _HOLD = 100, 25
"""The control steps taken to reach the first set point, which are not recorded, and those spent at each later one."""
_EPISODE = 20
"""The number of samples from each arm of a batch. Short episodes let even a small data set cover the grid."""
_BATCH = 128
_SHARD = 4 * _BATCH
"""The number of samples in a shard. A batch's episodes make a whole number of shards."""
_STALE = 0.5
"""The time in s without a new frame after which a rig's cameras count as stopped."""


@protects_inputs
def collect(
    out: FilePath,
    samples: int,
    rig: RigChoice = "twin",
    seed: int = 0,
    overwrite: bool = False,
    *,
    randomize: bool = False,
    vary_lower_pressure: bool = False,
    push: float = 0.0,
    batched: bool = True,
    workers: Workers = None,
    view: FilePath | None = None,
) -> Collected:
    """Record `samples` image triples with their poses.

    Args:
        randomize: on a twin, give each episode its own plant, and each sample its own build of bellows and cameras.
        vary_lower_pressure: let p̄ rise by up to a third of the pressure limit.
        push: on a twin, the largest force on the tip along x and along y, in N.
        batched: on a twin, run many short episodes at once. Otherwise it makes one long walk, as any other rig does.
        workers: the processes that run those batches (see `shards`). After an interruption, the same call resumes.
        view: where to show the run, as for `View`.
    """
    samples, seed = checks.whole("samples", samples, 1, MAX_SAMPLES), checks.whole("seed", seed, 0, MAX_SEED)
    push = float(checks.finite("push", push, 0.0))
    check_free(out, overwrite)
    randomization = Randomization() if randomize else None
    with ExitStack() as stack:
        viewer = stack.enter_context(View(view, overwrite))
        opened = stack.enter_context(closing(open_rig(rig, "arm", 1, randomization, True, CONTROL_RATE)))
        spec = opened.spec
        if push and not hasattr(opened, "set_load"):
            raise InvalidValueError("only a simulated rig can be pushed by an option: push a real one by hand")
        walk = _Walk(*_controller(spec), vary_lower_pressure, push)
        if batched and opened is not rig and isinstance(opened, FilmedRig) and isinstance(opened.rig, ArmRig):
            assert isinstance(spec.twin, ArmTwin)
            shards = [range(first, min(first + _SHARD, samples)) for first in range(0, samples, _SHARD)]
            job, camera = _Batches(spec.twin, randomization, walk, seed), spec.twin.vision.camera
            blocks: Iterator[Channels] = map(viewer.add, stack.enter_context(map_shards(job, shards, workers, out)))
            kept = sum(file.stat().st_size for file in folder_of(out).glob("*"))
            check_room(out, 2 * samples * 3 * camera.height * camera.width - kept)  # The shards, and the file.
            viewer.follow(spec, predict=False)
        else:
            viewer.follow(spec)
            blocks = _from_rig(opened, walk, seed, viewer)
        notes = {"randomized": int(randomize), "vary_lower_pressure": int(vary_lower_pressure), "push": push}
        header = Header.of_rig(spec, seed, notes)
        return write_samples(out, overwrite, header, UNITS, blocks, samples, opened)


@dataclass(frozen=True)
class _Walk:
    """A random walk that covers the grid uniformly: each arm crosses it in straight runs and rebounds at its edges."""

    controller: PI = field(repr=False)  # Shards are named after their job's repr, and the twin settles this.
    origin: Array = field(repr=False)
    vary_lower_pressure: bool
    push: float

    def readings(self, rig: Any, keys: Keys, viewer: View | None = None) -> Iterator[Reading]:
        """Yield the reading of every step, from the arrival at the first set point on."""
        spec = rig.spec
        controller, layout = copy.deepcopy(self.controller), self.controller.layout
        observations, actions = np.zeros((spec.size, layout.size), np.float32), np.empty((spec.size, 3), np.float32)
        allocation = ThreeBellows(spec.chambers, LOWER_PRESSURE, min(spec.max_pressure, spec.twin.fitted_pressure))
        # An index runs up the grid and down again.
        levels = np.concatenate([GRID, GRID[::-1]])
        index = draw(keys, "start", 0, len(levels), 2).astype(int)
        driven = rig if isinstance(rig, ArmRig) else CheckedRig(rig)
        if self.push:
            rig.set_load(tip_force=0.0)
        reading = driven.reset(keys)
        for move in count():
            if move % 4 == 0:
                run = mix(keys + np.uint64(move))
                stride = np.floor(draw(run, "stride", -2, 3, 2)).astype(int)
                level = draw(run, "lower pressure", -1.0, 1.0) if self.vary_lower_pressure else -1.0
                if self.push:
                    rig.set_load(tip_force=draw(run, "push", -self.push, self.push, 3) * [1, 1, 0])
            index = (index + stride) % len(levels)
            for step in range(_HOLD if move else _APPROACH):
                eased = 1.0 if move else min(1.0, 2 * step / _APPROACH)
                reference = spec.twin.pose_sensor.to_sensor(eased * levels[index])
                observations[:, layout.reference] = (reference - self.origin) / layout.scale
                observations[:, layout.pose] = (reading.pose - self.origin) / layout.scale
                actions[:, :2], actions[:, 2] = controller(observations), eased * (level + 1) - 1
                reading = driven.step(allocation(actions))
                if viewer:
                    viewer.see(reading, reference=reference)
                if move:
                    yield reading


def _controller(spec: RigSpec) -> tuple[PI, Array]:
    """Tune PI on the rig's twin. Also return the pose that its observations count from.

    The twin's cameras and damage are left out, so that they do not call for new gains.
    """
    if not isinstance(spec.twin, ArmTwin):
        raise InvalidValueError(
            "this rig names no twin to tune the PI controller on: run softtwin excite and softtwin calibrate, and "
            "set `twin` in the rig's file (or spec.twin)"
        )
    usual = ArmTwin()
    plant = spec.twin.replace(vision=usual.vision, damage=usual.damage, pneumatics={"max_pressure": spec.max_pressure})
    task = open_task(TRACK.id, 1, plant)
    return pi_for(task), task.origin


@dataclass
class _Batches:
    """The job of making a range of samples, episode after episode. Each frame is drawn at the instant of its label.

    Randomised cameras get a new build for every sample. With one for each episode, networks learn the builds by heart.
    """

    twin: ArmTwin
    randomization: Randomization | None
    walk: _Walk
    seed: int
    _batch = -1

    def __call__(self, shard: range) -> Channels:
        batch, first = divmod(shard.start, _BATCH * _EPISODE)
        if batch != self._batch:
            self._run(batch)
        samples, cameras, images = np.array(shard), self._filmed.cameras, []
        scenes, poses, pressures, setpoints = (part[first : first + len(shard)] for part in self._rows)
        for start in range(0, len(shard), _BATCH):
            cameras.reset(mix(self._keys + np.uint64((first + start) // _BATCH)), np.ones(_BATCH, bool))
            rows = slice(start, start + _BATCH)
            images.append(cameras.render(scenes[rows], np.arange(len(samples[rows])), samples[rows]))
        labels = {"pose": poses, "pressures": pressures, "setpoints": setpoints}
        return {"time": samples / RATE, "episode": samples // _EPISODE, "images": np.concatenate(images), **labels}

    def _run(self, batch: int) -> None:
        """Walk one batch of arms, and keep its rows in the order of the samples."""
        if self._batch < 0:
            self._filmed = self.twin.filmed(_BATCH, self.randomization)
        rig, episodes = self._filmed.rig, batch * _BATCH + np.arange(_BATCH, dtype=np.uint64)
        self._keys = mix(stream(seeds_for(self.seed, 1), "arm data") + episodes)
        rows = [
            (self._filmed.cameras.scene(rig), reading.true_pose, reading.pressures, reading.setpoints)
            for step, reading in zip(range(_EPISODE * _EVERY), self.walk.readings(rig, self._keys), strict=False)
            if step % _EVERY == 0
        ]
        self._rows = [np.stack(part, axis=1).reshape(_BATCH * _EPISODE, -1) for part in zip(*rows, strict=True)]
        self._batch = batch


def _from_rig(rig: Rig, walk: _Walk, seed: int, viewer: View) -> Iterator[Channels]:
    """Yield a rig's samples one at a time. Each frame waits for the poses on both sides of its exposure."""
    depth = math.ceil(2 / STEP)
    history: dict[str, deque[Array]] = {name: deque(maxlen=depth) for name in ("pose", "pressures", "setpoints")}
    waiting: deque[tuple[float, Any]] = deque()
    due = -math.inf
    for reading in walk.readings(rig, stream(seeds_for(seed, 1), "arm data"), viewer):
        if reading.images is None or reading.images_age is None:
            raise RigError("this rig has no cameras, so there is nothing to collect")
        now, age = reading.time[0], float(np.mean(reading.images_age))
        if age > _STALE:
            raise RigError(f"the cameras have stopped: their newest frame is {age:.2f} s old")
        for name, old in (("pose", reading.pose_age[0]), ("pressures", reading.pressures_age[0]), ("setpoints", 0)):
            history[name].append(np.array([now - old, *getattr(reading, name)[0]]))
        # The margin lets cameras whose rate is a multiple of RATE keep it, in spite of jitter.
        if now - age >= max(due - STEP / 4, *(rows[0][0] for rows in history.values())):
            waiting.append((now - age, reading.images))
            due = max(due, now - age - STEP) + 1 / RATE
        while waiting and waiting[0][0] <= min(rows[-1][0] for rows in history.values()):
            exposure, images = waiting.popleft()
            labels = {name: _interpolate(exposure, np.array(rows)) for name, rows in history.items()}
            yield {"time": np.array([exposure]), "episode": np.zeros(1, int), "images": images, **labels}
        if waiting and now - waiting[0][0] > 2 * _STALE:
            raise RigError("the pose or the pressures have stopped arriving, so the frames cannot be labelled")


def _interpolate(time: float, rows: Array) -> Array:
    """Interpolate at `time` in rows that each hold a time and its values."""
    return np.array([[np.interp(time, rows[:, 0], column) for column in rows.T[1:]]])
