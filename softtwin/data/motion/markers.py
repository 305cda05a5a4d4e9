"""Adding a table's markers and rigid bodies to a log, with the pose and the shape of the robot that they give."""

import json
import logging
import math
import re
from typing import TYPE_CHECKING

import numpy as np

from softtwin.checks import Array
from softtwin.data.layouts import layout_of, layouts
from softtwin.data.motion.plane import PLAIN_TILT, axes_of, upward
from softtwin.data.motion.rigid import frame_of
from softtwin.data.motion.scene import Scene, is_planar
from softtwin.data.readers.streams import QUATERNION, listed, marker_named
from softtwin.data.readers.table import Table, key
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
_log = logging.getLogger("softtwin")


class Markers(Parameters):
    """The markers or rigid bodies from which the pose is computed."""

    base: tuple[str, ...] = ()
    tip: tuple[str, ...] = ()
    along: tuple[str, ...] | None = None
    """The markers along the body, from base to tip. By default they are those that move with it."""
    axes: tuple[str, str] | None = None
    """The directions of the twin's x and y axes in the file's frame. By default they are x and y, or for an
    actuator those of the plane in which it moves."""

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

    turns = {
        name: np.column_stack([table.numbers(f"{name} {end}") for end in QUATERNION])
        for name in names
        if all(f"{name} {end}" in table for end in QUATERNION)
    }
    markers = np.empty((len(table[f"{names[0]} X"].cells), len(names), 3))
    for index, name in enumerate(names):
        path = np.column_stack([table.in_si(f"{name} {axis}", "m", source.length_unit) for axis in "XYZ"])
        path[np.isnan(path).any(axis=1) | (path == 0).all(axis=1) & (name not in turns)] = np.nan  # Hidden is 0.
        markers[:, index] = path
    scene, departure, frame = None, "", frame_of(*roles.axes or ("x", "y"))
    if tip or along:
        scene = Scene(table.source, dict(zip(names, markers.swapaxes(0, 1), strict=True)), turns, base, tip)
        if log.robot and is_planar(layout_of(log.robot)):
            if roles.axes:
                departure = _departure(scene, along, frame)
            else:
                frame = frame_of(*_plane_of(scene, along, table.up))
        scene.turn(frame)
    for index in range(len(names)):
        markers[:, index] = markers[:, index] @ frame.T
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
    if scene:
        try:
            log.channels |= scene.outputs(layout_of(log.robot)) if tip else {}
        except InvalidValueError as error:
            raise InvalidValueError(departure or str(error)) from None
        if departure:
            _log.warning("%s", departure)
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


def _plane_of(scene: Scene, along: list[str], up: str) -> tuple[str, str]:
    """The axes of the plane in which an actuator bends. They are x and y unless its motion shows otherwise."""
    if (normal := scene.normal(along)) is None:
        return "x", "y"
    axes = axes_of(normal, upward(normal, np.eye(3)["xyz".index(up)]), scene.reach())
    if axes == ("x", "y"):
        return axes
    if axes == ("-x", "y") and not scene.alone:  # Markers give a true angle whichever way they point.
        warning = "%s: the actuator points along -x, where its angle is 180 deg. For 0 deg, give --axes -x,y"
        _log.warning(warning, scene.source)
        return "x", "y"
    warning = "%s: by the tip's motion, the twin's x is taken as the file's %s, and up as %s. If not, give --axes"
    _log.warning(warning, scene.source, *axes)
    return axes


def _departure(scene: Scene, along: list[str], frame: Array) -> str:
    """Say by how much an actuator plainly leaves the x-y plane of `frame`, or return "" if it does not."""
    normal = scene.normal(along)
    if normal is None or (tilt := math.acos(min(abs(normal @ frame[2]), 1.0))) < PLAIN_TILT:
        return ""
    axes = axes_of(normal, frame[1] if abs(normal @ frame[1]) < 0.7 else upward(normal, frame[1]), scene.reach())
    return (
        f"{scene.source}: the tip moves {math.degrees(tilt):.0f} deg out of the twin's x-y plane. The plane of its "
        f"motion is --axes {','.join(axes)}"
    )
