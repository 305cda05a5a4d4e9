"""Computing the position and direction of a robot's tip from marker positions."""

import re

import numpy as np

from softtwin.checks import Array
from softtwin.errors import InvalidValueError

_AXES = dict(zip("xyz", np.eye(3), strict=True))
_TERM = re.compile(r"([-+]?)(\d+\.?\d*|\.\d+)?([xyz])")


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
