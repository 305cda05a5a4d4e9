"""Finding ArUco tags in a picture, and where they are in the camera's frame.

A flat square has two poses that look almost alike, tilted to either side of the line of sight. They differ in their
orientation and hardly in their position. So a moving tag gives only its position, and an orientation is taken once,
from the mean of many pictures, and only if it is beyond doubt.
"""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from softtwin.checks import Array
from softtwin.errors import InvalidValueError, unknown
from softtwin.hw.config import Tag

_CORNER_ERROR = 0.1
"""The error in pixels of a corner's coordinate that averaging does not remove. Assumed."""
_MOST_DOUBT = math.radians(2)
"""The standard deviation of an orientation that is still accepted."""
_SQUARE = 0.5 * np.array([(-1, 1, 0), (1, 1, 0), (1, -1, 0), (-1, -1, 0)])
"""The corners of a tag of side 1, in its own frame: x is to the right, y is up, and z points out of the paper."""


class TagFinder:
    """The detector and the lens that a rig's `[pose.tag]` describes."""

    def __init__(self, tag: Tag) -> None:
        names = {name[5:].lower(): name for name in dir(cv2.aruco) if name.startswith("DICT_")}
        if tag.dictionary.lower() not in names:
            raise unknown("dictionary of tags", tag.dictionary, names)
        dictionary = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, names[tag.dictionary.lower()]))
        if max(tag.id, tag.base_id or 0) >= (count := len(dictionary.bytesList)):
            raise InvalidValueError(f"the dictionary {tag.dictionary} has only the ids 0 to {count - 1}")
        self._detector = cv2.aruco.ArucoDetector(dictionary)
        self._cells, self._resolution = dictionary.markerSize + 2, tag.resolution
        assert tag.focal_length and tag.resolution
        (fx, fy), (x, y) = tag.focal_length, tag.center or (np.array(tag.resolution) - 1) / 2
        self._lens = np.array([(fx, 0, x), (0, fy, y), (0, 0, 1)]), np.array(tag.distortion)

    def corners(self, image: NDArray[np.uint8], *wanted: int | None) -> dict[int, Array]:
        """Return the corners (4, 2) in pixels of those `wanted` tags that a grey image shows exactly once."""
        if image.shape[1::-1] != self._resolution:
            raise InvalidValueError(
                f"the tag's camera gives {image.shape[1]} by {image.shape[0]} pixels, and its lens was measured at "
                f"{list(self._resolution or ())}: set pose.tag.camera.capture, or run `softtwin rig lens` again"
            )
        found, ids, _ = self._detector.detectMarkers(image)
        seen = [] if ids is None else ids.ravel().tolist()
        once = [each for each in wanted if each is not None and seen.count(each) == 1]
        return {each: self._refined(image, found[seen.index(each)].reshape(4, 2).astype(float)) for each in once}

    def position(self, corners: Array, size: float) -> Array:
        """Return the position in m of a tag's middle."""
        return self._poses(corners, size)[0][2]

    def frame(self, corners: Array, size: float) -> tuple[Array, Array]:
        """Return a tag's rotation vector and position, or refuse a view that leaves its orientation in doubt."""
        (error, rotation, position), (other_error, other, _) = self._poses(corners, size)
        slopes = cv2.projectPoints(size * _SQUARE, rotation, position, *self._lens)[1][:, :6]
        noise = max(_CORNER_ERROR, math.sqrt(error / 2))  # Eight coordinates less six unknowns leave two errors.
        doubt = noise * np.sqrt(np.linalg.eigvalsh(np.linalg.inv(slopes.T @ slopes)[:3, :3]).max())
        apart = np.linalg.norm(cv2.Rodrigues(cv2.Rodrigues(rotation)[0].T @ cv2.Rodrigues(other)[0])[0])
        if doubt > _MOST_DOUBT or (apart > 2 * _MOST_DOUBT and other_error - error < (6 * noise) ** 2):
            raise InvalidValueError(
                "this view does not show which way the tag is tilted: look at it from 20 to 50 deg off its axis, "
                "and come nearer or print it larger"
            )
        return rotation, position

    def pixels(self, rotation: Array, position: Array, size: float) -> Array:
        """Return the corners (4, 2) at which a tag in this pose appears."""
        return np.asarray(cv2.projectPoints(size * _SQUARE, rotation, position, *self._lens)[0], float).reshape(4, 2)

    def _poses(self, corners: Array, size: float) -> list[tuple[float, Array, Array]]:
        """Both poses, the better first, each as its sum of squared errors in pixels, rotation vector and position."""
        points, poses = size * _SQUARE, []
        _, rotations, positions, _ = cv2.solvePnPGeneric(points, corners, *self._lens, flags=cv2.SOLVEPNP_IPPE)
        for rotation, position in zip(rotations, positions, strict=True):
            pose: Any = cv2.solvePnPRefineLM(points, corners, *self._lens, rotation.copy(), position.copy())
            rotation, position = (each.ravel() for each in pose)
            poses.append((float(np.sum((self.pixels(rotation, position, size) - corners) ** 2)), rotation, position))
        return sorted(poses, key=lambda pose: pose[0] if pose[0] < np.inf else np.inf)

    def _refined(self, image: NDArray[np.uint8], corners: Array) -> Array:
        """Move the corners to where the tag's four outer edges meet.

        Blur rounds a corner off, so OpenCV's own refinement shrinks the tag, which then seems further away. Blur does
        not move the middle of an edge.
        """
        for _ in range(2):
            ends, lines = np.roll(corners, -1, axis=0), []
            for start, end, beyond in zip(corners, ends, np.roll(corners, -2, axis=0), strict=True):
                outward = np.array([end[1] - start[1], start[0] - end[0]]) / np.linalg.norm(end - start)
                reach = np.clip(0.6 * abs((beyond - end) @ outward) / self._cells, 1.5, 6.0)
                along, across = start + np.linspace(0.12, 0.88, 24)[:, None] * (end - start), np.linspace(-1, 1, 17)
                x, y = np.moveaxis(along[:, None] + reach * across[:, None] * outward, -1, 0)
                profiles = map_coordinates(image, (y, x), output=float, order=1, mode="nearest")
                rises = np.maximum(np.diff(profiles), 0.0) ** 2 + 1e-9
                offsets = reach * (rises @ (across[1:] + across[:-1]) / 2) / rises.sum(axis=1)
                edge = (along + offsets[:, None] * outward).astype(np.float32)
                dx, dy, x0, y0 = cv2.fitLine(edge, cv2.DIST_HUBER, 0, 0.001, 0.001).ravel().astype(float)
                lines.append((dy, -dx, dx * y0 - dy * x0))
            crossings = np.cross(np.roll(lines, 1, axis=0), lines)
            corners = crossings[:, :2] / crossings[:, 2:]
        return corners
