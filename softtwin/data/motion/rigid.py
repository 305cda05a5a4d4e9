"""The motion of rigid bodies, from their markers or from their tracked poses."""

import re
import warnings
from itertools import combinations
from typing import NamedTuple

import numpy as np

from softtwin.checks import Array
from softtwin.errors import InvalidValueError

_AXES = dict(zip("xyz", np.eye(3), strict=True))
_TERM = re.compile(r"([-+]?)(\d+\.?\d*|\.\d+)?([xyz])")
_LEAST_SLIP = 3e-4
"""The least movement of a marker on its body that is reported, in m. Trackers drift by less."""
_MOST_HIDDEN_SLIP = 5e-3
"""A marker that moves further than this without changing its distances to the others has not slipped, in m."""


class Motion(NamedTuple):
    """A rigid body's rotation (T, 3, 3) from its reference pose, and the position (T, 3) of its centre."""

    rotation: Array
    position: Array

    def local(self, points: Array) -> Array:
        """Express points (T, count, 3) relative to this body, so that its motion is taken out of theirs."""
        return np.asarray((points - self.position[:, None]) @ self.rotation)

    def turned(self, frame: Array) -> "Motion":
        """Express this motion in the frame whose axes are the rows of `frame`."""
        return Motion(frame @ self.rotation @ frame.T, self.position @ frame.T)


class Slip(NamedTuple):
    """The markers, by index, of which one has moved on its body, and by how much in m."""

    suspects: list[int]
    distance: float
    corrected: bool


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


def matrices(quaternions: Array) -> Array:
    """The rotation matrices of quaternions (T, 4), with NaN where these are missing."""
    from scipy.spatial.transform import Rotation

    result = np.full((len(quaternions), 3, 3), np.nan)
    if (known := np.linalg.norm(quaternions, axis=1) > 0).any():
        result[known] = Rotation.from_quat(quaternions[known]).as_matrix()
    return result


def rigid_motion(markers: Array, reference: Array) -> Motion:
    """Fit the motion of markers (T, count, 3) from `reference` by Kabsch's method. It is NaN with under three seen."""
    reference = reference - reference.mean(axis=0)
    if _on_a_line(reference):
        raise InvalidValueError("the markers of the base or the tip lie on one line: name only two of them")
    visible = np.isfinite(markers).all(axis=-1, keepdims=True)
    count, markers = visible.sum(axis=1), np.where(visible, markers, 0.0)
    centre, centroid = (part.sum(axis=1) / np.maximum(count, 1) for part in (markers, visible * reference))
    left, _, right = np.linalg.svd(np.einsum("tmi,tmj->tij", markers, visible * (reference - centroid[:, None])))
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    rotation = np.where(count[..., None] >= 3, left @ right, np.nan)
    return Motion(rotation, centre - np.einsum("tij,tj->ti", rotation, centroid))


def _on_a_line(points: Array) -> bool:
    extent = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return bool(extent[1] <= 0.02 * extent[0])


def remove_slip(markers: Array, first: int) -> Slip | None:
    """Find a marker that moves on its rigid body, and correct `markers` (T, count, 3) in place where that is possible.

    There are two signs. Either its distances to the others change while theirs do not, or it alone moves while they
    stand still. The second is needed because a slip across the plane of three markers looks just like a rotation.
    All markers are seen in the frame `first`.
    """
    count = markers.shape[1]
    pairs = np.array(list(combinations(range(count), 2)))
    size = int(np.clip((len(markers) - first) // 20, 1, 25))
    blocks = markers[first:][: (len(markers) - first) // size * size].reshape(-1, size, count, 3)
    with warnings.catch_warnings(action="ignore"):  # A marker may be hidden for a whole block.
        smooth = np.nanmedian(blocks, axis=1)
        moved = np.nanmax(np.linalg.norm(smooth - smooth[0], axis=-1), axis=0)
        lengths = np.column_stack(
            [np.nanmedian(np.linalg.norm(blocks[:, :, a] - blocks[:, :, b], axis=-1), axis=1) for a, b in pairs]
        )
    stretch = np.nanmax(abs(lengths - lengths[0]), axis=0)
    touches = (pairs[..., None] == np.arange(count)).any(axis=1).T
    own, rest = (np.where(mask, stretch, 0.0).max(axis=1) for mask in (touches, ~touches))
    suspects = [int(index) for index in np.flatnonzero((own > _LEAST_SLIP) & (own > 4 * rest))]

    mover = int(moved.argmax())
    alone = moved[mover] > max(_LEAST_SLIP, 4 * np.delete(moved, mover).max())
    if alone and (moved[mover] < _MOST_HIDDEN_SLIP or mover in suspects):
        others = np.delete(markers - markers[first], mover, axis=1)
        seen = np.isfinite(others)
        markers[:, mover] = markers[first, mover] + np.nansum(others, axis=1) / np.maximum(seen.sum(axis=1), 1)
        return Slip([mover], float(moved[mover]), True)
    if not suspects:
        return None
    corrected = len(suspects) == 1 and count > 3 and not _on_a_line(np.delete(markers[first], suspects, axis=0))
    if corrected:
        markers[:, suspects] = np.nan
    return Slip(suspects, float(own[suspects].max()), corrected)
