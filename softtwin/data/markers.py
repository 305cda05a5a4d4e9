"""Computing the position and direction of a robot's tip from marker positions."""

import json
import re
from typing import TYPE_CHECKING

import numpy as np

from softtwin.checks import Array
from softtwin.data.layouts import layout_of, layouts
from softtwin.data.readers.table import Table, key
from softtwin.errors import InvalidValueError, unknown
from softtwin.parameters import Parameters

if TYPE_CHECKING:
    from softtwin.data.mapping import Log, Source

_AXES = dict(zip("xyz", np.eye(3), strict=True))
_TERM = re.compile(r"([-+]?)(\d+\.?\d*|\.\d+)?([xyz])")


class Markers(Parameters):
    """The markers from which the pose is computed."""

    base: tuple[str, ...] = ()
    tip: tuple[str, ...] = ()
    axes: tuple[str, str] = ("x", "y")
    """The directions of the twin's x and y axes in the file's frame."""


def read_markers(log: "Log", table: Table, source: "Source") -> None:
    """Add the table's markers to `log`, and the pose that they give."""
    names, roles = table.markers(), source.markers
    if not names and not roles.tip:
        return
    indices = {key(name): index for index, name in enumerate(names)}
    for name in (*roles.base, *roles.tip):
        if key(name) not in indices:
            raise InvalidValueError(f"{table.source}: {unknown('marker', name, names)}")
    if not (source.length_unit or table[f"{names[0]} X"].unit):
        if log.robot and not roles.tip:  # The log has a pose of its own, so these columns are not needed.
            return
        raise InvalidValueError(f"{table.source} gives its markers no unit: state it, as in --length-unit mm")
    columns = [table.in_si(f"{name} {axis}", "m", source.length_unit) for name in names for axis in "XYZ"]
    if len(set(map(len, columns))) > 1:
        raise InvalidValueError(f"{table.source}: the markers differ in their number of frames")
    markers = np.column_stack(columns).reshape(-1, len(names), 3)
    markers[(markers == 0).all(axis=-1) | np.isnan(markers).any(axis=-1)] = np.nan  # A hidden marker is logged as 0.
    log.channels["markers"] = markers = markers @ frame_of(*roles.axes).T
    log.notes["marker_names"] = json.dumps(names)
    if roles.tip:
        if not log.robot:
            raise InvalidValueError(f"to get a pose from markers, say which robot it is: {', '.join(layouts())}")
        base, tip = (markers[:, [indices[key(name)] for name in group]] for group in (roles.base, roles.tip))
        log.channels |= layout_of(log.robot).from_markers(*tip_from_markers(base, tip))


def frame_of(x_axis: str, y_axis: str) -> Array:
    """The rotation from a file's frame to the twin's.

    Each axis is a direction in the file, such as "-z" or "z+0.1y".
    """
    x, y = map(_direction, (x_axis, y_axis))
    z = np.cross(x, y)
    if np.linalg.norm(z) <= 0.5 * np.linalg.norm(x) * np.linalg.norm(y):
        raise InvalidValueError(f'axes must be two different directions, such as "x" and "-z", got {[x_axis, y_axis]}')
    frame = np.array([x, np.cross(z, x), z])
    return np.asarray(frame / np.linalg.norm(frame, axis=1, keepdims=True))


def _direction(text: str) -> Array:
    """Parse a direction such as "z+0.1y". Text that is not a direction gives the zero vector."""
    text = text.lower().replace(" ", "")
    terms = [] if _TERM.sub("", text) else _TERM.findall(text)
    return sum((float(sign + (size or "1")) * _AXES[axis] for sign, size, axis in terms), np.zeros(3))


def tip_from_markers(base: Array, tip: Array) -> tuple[Array, Array | None]:
    """Compute the tip's position relative to the base, and its direction, from markers of shape (T, count, 3).

    The markers are in the twin's frame. Three or more form a rigid body, which tolerates hidden markers. If the base is
    a rigid body, its motion is removed. If the tip is one, its direction starts as the vector from base to tip in the
    first complete frame, and then rotates with it. Two tip markers give the direction from the first to the second.
    With one tip marker, the direction is None.
    """
    complete = np.flatnonzero(np.isfinite(np.hstack([base, tip])).all(axis=(1, 2)))
    if not len(complete):
        raise InvalidValueError("no frame shows all the base and tip markers at once")
    first = complete[0]
    if base.shape[1] >= 3:
        rotation, origin = _rigid_motion(base, base[first])
        tip = np.einsum("tji,tmj->tmi", rotation, tip - origin[:, None])
    elif base.shape[1]:
        tip = tip - base.mean(axis=1, keepdims=True)
    if tip.shape[1] >= 3:
        rotation, position = _rigid_motion(tip, tip[first])
        return position, rotation @ position[first]
    return tip[:, -1], tip[:, 1] - tip[:, 0] if tip.shape[1] == 2 else None


def _rigid_motion(markers: Array, reference: Array) -> tuple[Array, Array]:
    """Each frame's rotation from `reference` and its centre, by Kabsch's method.

    NaN with under three markers visible.
    """
    reference = reference - reference.mean(axis=0)
    extent = np.linalg.svd(reference, compute_uv=False)
    if extent[1] <= 0.02 * extent[0]:
        raise InvalidValueError("the markers of the base or the tip lie on one line: name only two of them")
    visible = np.isfinite(markers).all(axis=-1, keepdims=True)
    count, markers = visible.sum(axis=1), np.where(visible, markers, 0.0)
    centre, centroid = (part.sum(axis=1) / np.maximum(count, 1) for part in (markers, visible * reference))
    left, _, right = np.linalg.svd(np.einsum("tmi,tmj->tij", markers, visible * (reference - centroid[:, None])))
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    rotation = np.where(count[..., None] >= 3, left @ right, np.nan)
    return rotation, centre - np.einsum("tij,tj->ti", rotation, centroid)
