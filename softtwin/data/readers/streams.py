"""Columns that were sampled on clocks of their own, and the columns of markers and rigid bodies."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.data.clocks import resample, usual_interval
from softtwin.data.readers.table import Column, Table, key

QUATERNION = ("QX", "QY", "QZ", "QW")
"""The endings of the four columns that hold a rigid body's orientation."""
ALWAYS = np.array([-np.inf])
"""The clock of a single value that holds at all times."""

_MAX_SPARE_VALUES = 2_000_000
"""The most values that are interpolated for columns that nobody asked for."""
_log = logging.getLogger("softtwin")


@dataclass(frozen=True)
class Wanted:
    """The names of the columns and markers that a mapping asks for, so that a reader can pass over the rest."""

    names: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    """Those of the names that are commands. A command stays in force until the next, and is not interpolated."""

    def under(self, prefix: str) -> list[str]:
        """The wanted names that are `prefix` or one of its parts, as "run.p.0" is a part of "run"."""
        return [name for name in self.names if f"{key(name)}.".startswith(f"{key(prefix)}.")]


def unique(names: Iterable[str], source: str) -> list[str]:
    """Tell repeated names apart as "a", "a#2" and so on, and say so."""
    counts: Counter[str] = Counter()
    result, renamed = [], []
    for name in names:
        counts[key(name)] += 1
        result.append(name if counts[key(name)] == 1 else f"{name}#{counts[key(name)]}")
        renamed += result[-1:] * (counts[key(name)] > 1)
    if renamed:
        _log.warning("%s repeats some names, so the later ones are called %s", source, listed(renamed))
    return result


def listed(names: Sequence[str], most: int = 8) -> str:
    """Join names for a message, and count those beyond the first few."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def marker_named(name: str, names: Sequence[str]) -> str | None:
    """Find a marker by its name, or by the part after its subject's name if no other marker shares that part."""
    exact = [each for each in names if key(each) == key(name)]
    short = [each for each in names if key(each.rpartition(":")[2]) == key(name.rpartition(":")[2])]
    same_subject = len(short) == 1 and (":" not in name or key(name).endswith(key(short[0])))
    return exact[0] if exact else short[0] if same_subject else None


def pose_columns(
    name: str, position: Array, unit: str | None, quaternion: Array | None = None, time: Array | None = None
) -> list[Column]:
    """The columns of a marker, or of a rigid body if it has quaternions (T, 4) with the scalar last.

    Trackers write zeros for what they do not see, and these become NaN, in `position` itself. A body is really at the
    origin if it has turned there, never leaves it, or moves there without a jump.
    """
    hidden = (position == 0).all(axis=1)
    columns = []
    if quaternion is not None:
        norm = np.linalg.norm(quaternion, axis=1)
        if hidden.any():
            away = np.linalg.norm(position[~hidden], axis=1)
            away = away[np.isfinite(away)]
            jumps = len(away) > 0 and away.min() > 2 * abs(np.diff(away)).max(initial=0)
            hidden &= (quaternion[:, :3] == 0).all(axis=1) & jumps
        hidden |= ~(abs(norm - 1) < 0.1) | np.isnan(position).any(axis=1)
        quaternion = quaternion / np.where(hidden, np.nan, norm)[:, None]
        # q and -q are one rotation, but only neighbours of like sign can be interpolated.
        seen = np.flatnonzero(~hidden)
        flips = np.einsum("ti,ti->t", quaternion[seen[1:]], quaternion[seen[:-1]]) < 0
        quaternion[seen[1:][np.cumsum(flips) % 2 == 1]] *= -1
        columns = [
            Column(f"{name} {end}", cells, "1", time) for end, cells in zip(QUATERNION, quaternion.T, strict=True)
        ]
    position[hidden] = np.nan
    return [
        Column(f"{name} {axis}", cells, unit, time) for axis, cells in zip("XYZ", position.T, strict=True)
    ] + columns


def quaternions(kind: str, values: Array) -> Array:
    """Convert rotations to quaternions, with NaN where a row is not a rotation.

    `kind` is "helical" for rotation vectors, "matrix", or the order of intrinsic Euler angles, as in "XYZ".
    """
    from scipy.spatial.transform import Rotation

    result = np.full((len(values), 4), np.nan)
    valid = np.asarray(np.isfinite(values).all(axis=tuple(range(1, values.ndim))))
    if kind == "matrix":
        valid[valid] = abs(np.linalg.det(values[valid]) - 1) < 0.1
    if valid.any():
        convert = {"helical": Rotation.from_rotvec, "matrix": Rotation.from_matrix}.get(kind)
        result[valid] = (convert(values[valid]) if convert else Rotation.from_euler(kind, values[valid])).as_quat()
    return result


def interpolated(at: Array, time: Array, cells: Array, held: bool = False) -> Array:
    """A column's values at the times `at`. They are NaN in its gaps, beside its missing samples and beyond its ends."""
    if held or time is ALWAYS:
        latest = np.searchsorted(time, at, "right") - 1
        return np.where(latest < 0, np.nan, cells[latest])
    return np.where(_covers(time, at), np.interp(at, time, cells), np.nan)


def _covers(time: Array, at: Array) -> Mask:
    """Whether each of the times `at` lies within a clock's span and outside its gaps."""
    return np.isfinite(resample(at, time, time)) if np.ptp(time) else np.isin(at, time)


def on_one_clock(table: Table, wanted: Wanted) -> Table:
    """Bring the columns that have clocks of their own onto one, which becomes the column "time".

    It is the fastest clock among the wanted measurements, continued by the slower ones wherever it has no samples.
    A column that is left out keeps its own `time`.
    """
    timed = [column for column in table.columns if column.time is not None]
    if not timed:
        return table
    markers = table.markers()
    held = {id(table[name]) for name in wanted.held if name in table}
    asked = {id(table[name]) for name in wanted.names if name in table}
    bodies = {key(marker_named(name, markers) or "") for name in wanted.names}
    asked |= {id(column) for column in timed if key(re.sub(r" Q?[XYZW]$", "", column.name)) in bodies}
    if asked and not any(id(column) in asked for column in timed):
        return table
    choices = (
        [column for column in timed if id(column) in asked - held],
        [column for column in timed if id(column) in asked],
        [column for column in timed if column.name.removesuffix(" X") in markers],
        timed,
    )
    time = next(filter(len, map(_time_base, choices)), np.zeros(1))
    spare = [column for column in timed if id(column) not in asked and len(column.cells) < len(time)]
    left_out = {id(column) for column in spare} if len(spare) * len(time) > _MAX_SPARE_VALUES else set()
    if names := [column.name[:-2] for column in spare if left_out and column.name.removesuffix(" X") in markers]:
        _log.warning("%s: these markers are left out, since they have a slower rate: %s", table.source, listed(names))

    def moved(column: Column) -> Column:
        if column.time is None or id(column) in left_out:
            return column
        if column.time is time:
            return replace(column, time=None)
        return replace(column, cells=interpolated(time, column.time, column.cells, id(column) in held), time=None)

    columns = [moved(column) for column in table.columns]
    if "time" not in table or not (table["time"].unit or wanted.under("time")):
        columns = [*(column for column in columns if key(column.name) != "time"), Column("time", time, "s")]
    rate = round(1 / usual_interval(time), 6) if table.rate and np.ptp(time) else None
    return replace(table, columns=columns, rate=rate, lines=None)


def _time_base(columns: Sequence[Column]) -> Array:
    clocks = {id(each.time): each.time for each in columns if each.time is not None and each.time is not ALWAYS}
    ordered = sorted(clocks.values(), key=lambda clock: usual_interval(clock) if np.ptp(clock) else np.inf)
    time = ordered[0] if ordered else np.empty(0)
    for clock in ordered[1:]:
        if len(beyond := clock[~_covers(time, clock)]):
            time = np.union1d(time, beyond)
    return time
