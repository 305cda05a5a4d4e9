"""The references that a task tracks: the built-in steps, ramps and sines, or a user's function or table.

A built-in reference is a pure function of a seed and the time, and starts from zero. Steps and ramps go to a new
random level every 1 to 3 s. Sines are of 0.1 to 0.5 Hz, and where their range leaves out zero, they rise into it during
their first half period. A slow robot gets them slowed down.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled import Lanes, Lanes1D, Record, Words, floor, inlined, sincos, where
from softtwin.compiled.random import Keys, draw, stream, uniform
from softtwin.envs.envelope import Envelope
from softtwin.errors import InvalidValueError, unknown
from softtwin.files import FilePath
from softtwin.registry import Robot

KINDS = ("steps", "ramps", "sines")
PATH_KINDS = ("circles", "eights", "paths")
"""The built-in references of a task whose pose moves on a surface."""

Reference = Callable[[Array], ArrayLike]
"""A function from times of shape (...) in s since the reset, to poses of shape (..., axes) in rad or m."""

_FIRST_STEP = 0.5
"""The seconds before the first step."""


class ReferenceRecord(Record):
    """The fields that `reference_at` needs, which `draw_references` gives."""

    kind = apart = Lanes()
    key = Words()
    low = span = rate = lead = middle = amplitude = nearest = Lanes1D("axes")


def draw_references(seeds: Keys, kinds: Any, envelope: Envelope) -> dict[str, Any]:
    """The fields of one reference for each seed, within the envelope and counted from its origin."""
    low, high, axes = np.array(envelope.low), np.array(envelope.high), 1 if envelope.together else len(envelope.low)
    steps, sines = (np.reshape(kinds == KINDS.index(kind), (-1, 1)) for kind in ("steps", "sines"))
    hold = draw(seeds, "hold", 1.0, 3.0)[:, None]
    nearest = np.clip(0.0, low, high)
    trough = (low - nearest) * draw(seeds, "trough", 0.3, 1.0, axes)
    crest = (high - nearest) * draw(seeds, "crest", 0.3, 1.0, axes)
    middle, amplitude = (crest + trough) / 2, (crest - trough) / 2
    phase = np.arcsin(np.clip(-middle / np.maximum(amplitude, 1e-300), -1, 1))
    phase = np.where(draw(seeds, "direction", count=axes) < 0.5, phase, np.pi - phase)
    return {
        "key": stream(seeds, "levels"),
        "kind": kinds,
        "apart": not envelope.together,
        "low": low,
        "span": high - low,
        "rate": np.where(sines, math.tau * draw(seeds, "frequency", 0.1, 0.5, axes), 1 / hold) / envelope.slowdown,
        "lead": np.where(sines, phase, np.where(steps, 1 - _FIRST_STEP / (hold * envelope.slowdown), 0.0)),
        "middle": middle,
        "amplitude": amplitude,
        "nearest": nearest,
    }


@inlined
def reference_at(reference: ReferenceRecord, axis: int, time: Lanes) -> Lanes:
    """One axis of a built-in reference at `time`."""
    progress = reference.lead[axis] + reference.rate[axis] * time
    segment, low, span = floor(progress), reference.low[axis], reference.span[axis]
    index = segment * len(reference.rate) + reference.apart * axis
    level = where(segment > 0.0, low + span * uniform(reference.key, index), 0.0)
    following = low + span * uniform(reference.key, index + len(reference.rate))
    ramp = level + (progress - segment) * (following - level)
    sine = reference.middle[axis] + reference.amplitude[axis] * sincos(progress)[0]
    risen = reference.rate[axis] * time * (1 / math.pi)
    sine += reference.nearest[axis] * where(risen < 1.0, risen * risen * (3.0 - 2.0 * risen), 1.0)
    return where(reference.kind == 0.0, level, where(reference.kind == 1.0, ramp, sine))


@dataclass(frozen=True)
class TableReference:
    """A reference that is linear between the rows of a table. It holds the first pose before, and the last after."""

    name: str
    times: Array
    poses: Array

    @classmethod
    def load(cls, path: FilePath, robot: Robot) -> "TableReference":
        """Read a table with a time column and one for each of the robot's axes, each with its unit."""
        from softtwin.data.readers import read_table  # It loads pandas.

        table = read_table(path)
        names = robot.axis_names(sum(name in table for name in robot.axes))
        wanted = {"time": "s", **dict.fromkeys(names, robot.unit)}
        if missing := [name for name in wanted if name not in table]:
            columns = ", ".join(f"{name} [{unit}]" for name, unit in wanted.items())
            raise InvalidValueError(f"{path} has no column {missing[0]!r}: a reference needs {columns}")
        times, *axes = values = np.array([table.in_si(name, unit) for name, unit in wanted.items()])
        if (empty := ~np.isfinite(values).all(axis=0)).any():
            raise InvalidValueError(f"{path}, {table.place(int(empty.argmax()))}: a value is missing")
        if (backwards := np.diff(times) < 0).any():
            raise InvalidValueError(f"{path}, {table.place(int(backwards.argmax()) + 1)}: time runs backwards")
        if len(times) < 2 or times[-1] <= 0:
            raise InvalidValueError(f"{path} needs at least two rows, and a last time above zero")
        if times[0] > times[-1] - times[0]:
            raise InvalidValueError(f"{path} starts at {times[0]:.12g} s: count its times from the start of the run")
        return cls(Path(path).name, times, np.column_stack(axes))

    def __call__(self, times: Array) -> Array:
        return np.stack([np.interp(times, self.times, axis) for axis in self.poses.T], axis=-1)


def is_own(choice: Any) -> bool:
    """Whether `reference=` asks for something other than the built-in kinds."""
    return not (choice is None or (isinstance(choice, str) and choice in KINDS + PATH_KINDS))


def own_reference(choice: Any, robot: Robot, kinds: tuple[str, ...] = KINDS) -> Reference | None:
    """The function that `reference=` stands for, or None if it asks for the built-in kinds."""
    if callable(choice):
        return choice
    if not is_own(choice):
        return None
    if isinstance(choice, str | PathLike) and Path(choice).suffix:
        return TableReference.load(choice, robot)
    raise unknown("reference", choice, [*kinds, "a function of time", "a table's path"])


def poses_at(reference: Reference, times: Array, axes: int) -> Array:
    """A user's reference at `times`, checked. For a robot with one axis it may leave out the last dimension."""
    try:
        poses = checks.numbers("the reference", reference(times))
    except (TypeError, ValueError) as error:
        error.add_note("A reference is called with an array of times: use np.sin and np.where, not math.sin and if.")
        raise
    poses = poses[..., None] if axes == 1 and poses.shape == times.shape else poses
    if poses.shape != (*times.shape, axes):
        raise InvalidValueError(
            f"for times of shape {times.shape} the reference must give poses of shape {(*times.shape, axes)}, "
            f"got shape {poses.shape}: stack the axes with np.stack([...], axis=-1)"
        )
    if not checks.all_finite(poses):
        time = times[~np.isfinite(poses).all(axis=-1)].min()
        raise InvalidValueError(f"the reference is not finite at {time:g} s")
    return poses
