"""Adding a table's markers and rigid bodies to a log, with the pose and the shape of the robot that they give."""

import json
import logging
import re
from typing import TYPE_CHECKING

import numpy as np

from softtwin.checks import Array
from softtwin.data.layouts import Layout, layout_of, layouts
from softtwin.data.readers.streams import QUATERNION, listed, marker_named
from softtwin.data.readers.table import Table, key
from softtwin.data.rigid import Motion, frame_of, matrices, remove_slip, rigid_motion
from softtwin.errors import InvalidValueError, unknown
from softtwin.parameters import Parameters

if TYPE_CHECKING:
    from softtwin.data.mapping import Log, Source

MARKER_CHANNELS = {"markers": "m", "orientations": "1", "body_markers": "m"}
"""The units of the channels that hold markers.

- `markers` (rows, count, 3) holds every marker and rigid body of the file, in the twin's axes.
- `orientations` (rows, bodies, 4) holds the rigid bodies' quaternions in those axes, with the scalar last.
- `body_markers` (rows, count, 3) holds the markers along the robot from base to tip, relative to the base.
"""

_PLAIN = re.compile(r"(?i:marker)[ _]?(\d+)(?:[_-][xyzXYZ]| [xyz])")
"""The name of a plain table's column for a marker along the body. A tracker's own "Marker1 X" is not one."""
_RAW_POSE = re.compile(
    r"(\.R[XYZW]|\.(roll|pitch|yaw)|(position|orientation|translation|rotation|point)\.[XYZW])$", re.I
)
"""The ending of a column that repeats part of a marker's or a body's pose, as the file wrote it."""
_SHORTEST_REACH = 5e-3
"""A tip whose centre is nearer than this to the base's, in m, is tracked at its pivot and shows no direction."""
_log = logging.getLogger("softtwin")


class Markers(Parameters):
    """The markers or rigid bodies from which the pose is computed."""

    base: tuple[str, ...] = ()
    tip: tuple[str, ...] = ()
    along: tuple[str, ...] | None = None
    """The markers along the body, from base to tip. By default they are those that move with it."""
    axes: tuple[str, str] | None = None
    """The directions of the twin's x and y axes in the file's frame. By default they are x and y."""

    @property
    def names(self) -> tuple[str, ...]:
        """All the markers that are named."""
        return (*self.base, *self.tip, *(self.along or ()))


def read_markers(log: "Log", table: Table, source: "Source") -> None:
    """Add the table's markers and rigid bodies to `log`, with the pose and the markers along the body."""
    roles = source.markers
    plain = [] if roles.names else _read_plain(log, table, source.length_unit)
    names = [name for name in table.markers() if f"{key(name)}_x" not in plain]
    for name in roles.names:
        if marker_named(name, names) is None:
            raise InvalidValueError(f"{table.source}: {unknown('marker', name, names)}")
    base, tip, along = (
        [str(marker_named(name, names)) for name in group] for group in (roles.base, roles.tip, roles.along or ())
    )
    if roles.tip and not log.robot:
        raise InvalidValueError(f"to get a pose from markers, say which robot it is: {', '.join(layouts())}")
    names = _usable(table, names, [*base, *tip, *along], source.length_unit, needed=not log.robot and not plain)
    if not names:
        return

    axes = roles.axes or ("x", "y")
    turns = {
        name: np.column_stack([table.numbers(f"{name} {end}") for end in QUATERNION])
        for name in names
        if all(f"{name} {end}" in table for end in QUATERNION)
    }
    if not roles.axes and len(tip) == 1 and tip[0] in turns and _is_planar(layout_of(log.robot)):
        axes = _plane_of(turns[tip[0]], turns.get(base[0]) if base else None, table.source)
    frame = frame_of(*axes)
    markers = np.empty((len(table[f"{names[0]} X"].cells), len(names), 3))
    for index, name in enumerate(names):
        path = np.column_stack([table.in_si(f"{name} {axis}", "m", source.length_unit) for axis in "XYZ"])
        path[np.isnan(path).any(axis=1) | (path == 0).all(axis=1) & (name not in turns)] = np.nan  # Hidden is 0.
        markers[:, index] = path @ frame.T
    log.channels["markers"], log.notes["marker_names"] = markers, json.dumps(names)
    table.used.update(
        index
        for index, each in enumerate(table.columns)
        if _RAW_POSE.search(each.name) and each.name.startswith((*names,))
    )
    for turn in turns.values():
        turn[:, :3] = turn[:, :3] @ frame.T
    if turns:
        log.channels["orientations"] = np.stack(list(turns.values()), axis=1)
        log.notes["body_names"] = json.dumps(list(turns))
    if tip or along:
        scene = _Scene(table.source, dict(zip(names, markers.swapaxes(0, 1), strict=True)), turns, base, tip)
        if tip:
            log.channels |= scene.outputs(layout_of(log.robot))
        if base and tip and roles.along is None and (along := scene.moving_with_the_body()):
            _log.info(
                "%s: these markers move with the body, and are kept as its shape: %s", table.source, ", ".join(along)
            )
        if along:
            log.channels["body_markers"] = shape = np.empty((len(markers), len(along), 3))
            for index, name in enumerate(along):  # One at a time, since a copy of them all may not fit.
                shape[:, index : index + 1] = scene.base.local(scene.paths([name]))
            log.notes["body_marker_names"] = json.dumps(along)


def _read_plain(log: "Log", table: Table, unit: str | None) -> list[str]:
    """Read a plain table's columns marker1_x, marker1_y, … as `body_markers`. Return the keys of those columns."""
    found = {
        (int(match[1]), name[-1].lower()): name
        for name in (column.name for column in table.columns)
        if (match := _PLAIN.fullmatch(name))
    }
    numbers = sorted({number for number, _ in found})
    if not found or (log.robot and not unit and not any(table[name].unit for name in found.values())):
        if found:
            _log.warning("%s: the columns %s have no unit, and are left out", table.source, listed([*found.values()]))
        return [key(name) for name in found.values()]
    markers = np.zeros((len(table[next(iter(found.values()))].cells), len(numbers), 3))
    for index, number in enumerate(numbers):
        for k, axis in enumerate("xyz"):
            if axis != "z" or (number, axis) in found:
                markers[:, index, k] = table.in_si(found.get((number, axis), f"marker{number}_{axis}"), "m", unit)
    markers[np.isnan(markers).any(axis=-1)] = np.nan
    log.channels["body_markers"] = markers
    return [key(name) for name in found.values()]


def _usable(table: Table, names: list[str], named: list[str], unit: str | None, needed: bool) -> list[str]:
    """The markers that have a unit and share their frames with the named ones. The others are reported."""
    columns = {name: table[f"{name} X"] for name in names}
    names = [name for name in names if columns[name].time is None]
    with_unit = [name for name in names if unit or columns[name].unit]
    if set(named) - set(with_unit) or (needed and names and not with_unit):
        raise InvalidValueError(f"{table.source} gives its markers no unit: state it, as in --length-unit mm")
    if not with_unit:
        return []
    lengths = {len(columns[name].cells) for name in named} or {max(len(columns[name].cells) for name in with_unit)}
    if len(lengths) > 1:
        raise InvalidValueError(f"{table.source}: the markers differ in their number of frames")
    usable = [name for name in with_unit if len(columns[name].cells) in lengths]
    if others := [name for name in names if name not in usable]:
        _log.warning(
            "%s: these markers have other frames or no unit, and are left out: %s", table.source, listed(others)
        )
    return usable


def _is_planar(layout: Layout) -> bool:
    """Whether the robot moves in its x-y plane, and so points along x at rest. Any other robot points along z."""
    return len(layout.outputs_in("m")) == 2


def _plane_of(tip: Array, base: Array | None, source: str) -> tuple[str, str]:
    """The axes of the plane in which a rigid body turns, if that is one of the file's. Otherwise, they are x and y."""
    rotation = _from_the_start(matrices(tip) if base is None else matrices(base).swapaxes(1, 2) @ matrices(tip))
    if base is not None and np.isfinite(rotation).any():
        start = matrices(base)[np.isfinite(rotation).all(axis=(1, 2)).argmax()]
        rotation = start @ rotation @ start.T
    sines = np.nan_to_num(rotation - rotation.swapaxes(1, 2))[:, [2, 0, 1], [1, 2, 0]] / 2
    turning = np.sqrt(np.mean(sines**2, axis=0))
    axis = int(turning.argmax())
    if axis == 2 or turning[axis] < max(0.01, 0.95 * np.linalg.norm(turning)):
        return "x", "y"
    axes = (("-z", "y"), ("x", "z"))[axis]
    _log.warning(
        "%s: the tip turns about the file's %s, so the twin's x is taken as %s, and up as %s. If not, give --axes",
        *(source, "xy"[axis], *axes),
    )
    return axes


def _from_the_start(rotation: Array, first: int | None = None) -> Array:
    """Each rotation (T, 3, 3) relative to that of the frame `first`, which by default is the first that is known."""
    first = int(np.isfinite(rotation).all(axis=(1, 2)).argmax()) if first is None else first
    return np.asarray(rotation @ rotation[first].T)


class _Scene:
    """The markers of a robot in the twin's axes, and the motion of its base and its tip.

    A rigid body is one tracked body, or three or more markers. Its rotation is counted from the first frame in which
    the whole base and the whole tip are seen.
    """

    def __init__(
        self, source: str, markers: dict[str, Array], turns: dict[str, Array], base: list[str], tip: list[str]
    ) -> None:
        self.source, self.markers, self.turns, self.base_names, self.tip_names = source, markers, turns, base, tip
        rows = len(next(iter(markers.values())))
        complete = np.ones(rows, bool)
        for name in (*base, *tip):
            complete &= np.isfinite(np.hstack([markers[name], turns.get(name, markers[name])])).all(axis=1)
        if not complete.any():
            raise InvalidValueError("no frame shows all the base and tip markers at once")
        self.first = int(complete.argmax())
        centre = self.paths(base).mean(axis=1) if base else np.zeros((rows, 3))
        self.base = self._body(base) or Motion(np.broadcast_to(np.eye(3), (rows, 3, 3)), centre)

    def paths(self, names: list[str]) -> Array:
        """The positions (T, count, 3) of some markers."""
        return np.stack([self.markers[name] for name in names], axis=1)

    def _body(self, names: list[str]) -> Motion | None:
        if len(names) == 1 and names[0] in self.turns:
            return Motion(_from_the_start(matrices(self.turns[names[0]]), self.first), self.markers[names[0]])
        if len(names) < 3:
            return None
        paths = self.paths(names)
        reference = paths[self.first].copy()
        if slip := remove_slip(paths, self.first):
            suspects = " or ".join(names[index] for index in slip.suspects)
            result = (
                "The others give the body's pose"
                if slip.corrected
                else "That shifts the pose: fix the marker, or add one"
            )
            _log.warning(
                "%s: the marker %s slips by %.1f mm on its rigid body. %s",
                self.source,
                suspects,
                1e3 * slip.distance,
                result,
            )
        return rigid_motion(paths, reference)

    def outputs(self, layout: Layout) -> dict[str, Array]:
        """The robot's pose, from the position and the direction of its tip relative to its base.

        A rigid tip starts out pointing away from the base. It starts along the robot's axis if it is one tracked body
        with no base, or is tracked at its pivot. Two markers give the direction from the first to the second, and one
        marker gives none.
        """
        body, direction = self._body(self.tip_names), None
        if body is None:
            ends = self.base.local(self.paths(self.tip_names))
            position = ends[:, -1]
            direction = ends[:, 1] - ends[:, 0] if len(self.tip_names) == 2 else None
        else:
            position = self.base.local(body.position[:, None])[:, 0]
            rotation = self.base.rotation.swapaxes(1, 2) @ body.rotation
            alone = not self.base_names and len(self.tip_names) == 1
            on_the_axis = alone or np.linalg.norm(position[self.first]) < _SHORTEST_REACH
            direction = rotation @ (np.eye(3)[0 if _is_planar(layout) else 2] if on_the_axis else position[self.first])
        self.position, self.direction = position, direction
        if body is None or direction is None or not alone:
            return layout.from_markers(position, direction)

        # An arc's tip travels about half its length for each radian that it turns, and a link's tip its whole length.
        travel, turn = (np.linalg.norm(np.nanstd(each, axis=0)) for each in (position, direction))
        far = np.linalg.norm(position[self.first]) * turn > 3 * travel
        outputs = layout.from_markers(position, direction)
        lengths = [name for name in outputs if layout.outputs[name].unit == "m"]
        note = "With no base, the robot is taken to be straight when the tip is first seen"
        if far and lengths and "pose" not in lengths:
            outputs = {name: each for name, each in outputs.items() if name not in lengths}
            note += ". The file's origin is not at its base, so the tip's position is left out"
        elif lengths:
            note += ", and to have its base at the file's origin" + ", which does not fit the tip's motion" * bool(far)
        _log.warning("%s: %s", self.source, note)
        return outputs

    def moving_with_the_body(self) -> list[str]:
        """The other markers that lie between base and tip and whose motion follows the tip's, from base to tip."""
        motion = (
            self.position
            if self.direction is None
            else np.hstack([self.position, self.direction / np.linalg.norm(self.direction[self.first])])
        )
        ends = tuple(f"{key(name)}:" for name in (*self.base_names, *self.tip_names))
        reach = np.linalg.norm(self.position, axis=1)
        distances = {}
        for name, path in self.markers.items():
            path = self.base.local(path[:, None])[:, 0]
            seen = np.isfinite(np.hstack([path, motion])).all(axis=1)
            if (
                name in (*self.base_names, *self.tip_names)
                or key(name).startswith(ends)
                or seen.sum() < max(8, 0.2 * len(path))
            ):
                continue
            path, tip, signals = path[seen], self.position[seen], motion[seen] - motion[seen].mean(axis=0)
            change = path - path.mean(axis=0)
            fit, _, rank, _ = np.linalg.lstsq(signals, change, rcond=1e-3)
            unexplained = np.sum((change - signals @ fit) ** 2) / (len(path) - rank - 1)
            spread = np.sum(change**2) / (len(path) - 1)
            straightest = reach[seen].argmax()
            out, back = (np.linalg.norm(each[straightest]) for each in (path, tip - path))
            between = out + back < 1.35 * reach[seen].max() and max(out, back) < 1.05 * reach[seen].max()
            if between and unexplained < 0.3 * spread and spread > max(2e-4**2, 1e-4 * tip.var(axis=0).sum()):
                distances[name] = out
        return sorted(distances, key=distances.__getitem__)
