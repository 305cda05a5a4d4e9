"""Finding the plane in which an actuator bends, from the motion of its markers."""

import math
from collections.abc import Sequence

import numpy as np

from softtwin.checks import Array

PLAIN_TILT = math.radians(10)
"""A motion whose plane is tilted by this much plainly leaves the given one. Projecting it loses up to 1.5 %."""
_SQUARE = math.sin(math.radians(2))
"""A plane that is this near to one of the file's axes is taken to contain it."""
_LEAST_MOTION = 3e-4
"""The RMS motion in m below which the markers are taken to stand still."""
_CLEAR = 3.0
"""A direction of the motion is clear if the markers move this many times further along it than along the next."""


def normal_of(paths: Sequence[Array], reach: Array | None) -> Array | None:
    """The unit normal of the plane in which some points move, or None if their motion shows no plane.

    Args:
        paths: the positions (T, 3) of each point, with NaN where it is hidden.
        reach: a direction along the actuator. It completes the plane of a motion that is too small to be curved.
    """
    scatter = np.zeros((3, 3))
    for path in paths:
        if len(seen := path[np.isfinite(path).all(axis=1)]) > 2:
            scatter += np.cov(seen.T)
    variances, directions = np.linalg.eigh(scatter)
    across, second, first = np.sqrt(np.maximum(variances, 1e-14))
    if first < _LEAST_MOTION:
        return None
    if second > _CLEAR * across:
        return np.asarray(directions[:, 0])
    if reach is None or first < _CLEAR * second:
        return None
    normal = np.cross(directions[:, 2], reach)
    if np.linalg.norm(normal) <= 0.5 * np.linalg.norm(reach):
        return None
    normal /= np.linalg.norm(normal)
    # The markers may sit a little beside the actuator, so this is evidence only of a large tilt.
    nearest = np.eye(3)[abs(normal).argmax()]
    return nearest if abs(normal @ nearest) > math.cos(PLAIN_TILT) else np.asarray(normal)


def lever_of(position: Array, rotation: Array) -> Array | None:
    """The direction in which an actuator points at first, from how its tip moves (T, 3) as it turns (T, 3, 3).

    The tip swings about a point on the straight actuator. The result is None if the motion shows no such point.
    """
    seen = np.flatnonzero(np.isfinite(position).all(axis=1) & (np.trace(rotation, axis1=1, axis2=2) > 2))  # Up to 60°.
    seen = seen[:: 1 + len(seen) // 5000]
    turn, travel = (each[seen] - each[seen].mean(axis=0) for each in (rotation, position))
    lever = np.linalg.lstsq(turn.reshape(-1, 3), travel.ravel(), rcond=0.2)[0]
    moved, unexplained = (np.linalg.norm(each) / math.sqrt(len(seen)) for each in (travel, travel - turn @ lever))
    return lever if moved > max(_LEAST_MOTION, _CLEAR * unexplained) else None


def axes_of(normal: Array, up: Array, reach: Array | None) -> tuple[str, str]:
    """The twin's x and y in the plane with this normal, written as `--axes` takes them.

    The y axis is the nearest to `up`. The x axis is level, and on the side to which the actuator points by `reach`.
    """
    normal = np.where(abs(normal) < _SQUARE, 0.0, normal)
    normal /= np.linalg.norm(normal)
    x = np.cross(up, normal)
    x /= np.linalg.norm(x)
    y = np.cross(normal, x)
    if reach is not None and abs(reach @ x) > 0.5 * np.linalg.norm(reach):
        x *= np.sign(reach @ x)
    else:  # It hangs or stands, so it is seen from the side to which the file's nearest axis points.
        x *= np.sign(x @ [1.0, 0.01, -0.01])
    return _written(x), _written(y)


def upward(normal: Array, usual: Array) -> Array:
    """The direction that is up: the `usual` one, unless the file's y or z lies clearly nearer to the plane."""
    nearest = np.eye(3)[1 + abs(normal[1:]).argmin()]
    return nearest if abs(normal @ nearest) < abs(normal @ usual) - 0.05 else usual


def _written(direction: Array) -> str:
    terms = (f"{size:+g}{axis}" for size, axis in zip(direction.round(3), "xyz", strict=True) if size)
    return "".join(terms).replace("+1", "+").replace("-1", "-").removeprefix("+")
