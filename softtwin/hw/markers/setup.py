"""Making a tracker for a real camera: colours from a sample picture, and metres from a chessboard or the body."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares, minimize_scalar

from softtwin import checks
from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.hw.markers.blobs import Blob, Image, measure_blob
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.physics import Lens, MarkerLayout, fit_spiral

_MIN_CHROMA = 25
_MAX_BOARD_ERROR = 1.5
"""The mean reprojection error in pixels past which the corners cannot be those of a flat board."""


def learn_tracker(
    image: Image,
    near: ArrayLike,
    length: float,
    fractions: Sequence[float] | None = None,
    lens: Lens | None = None,
    base_angle: float | None = None,
) -> MarkerTracker:
    """Make a tracker from one RGB picture of the actuator, best taken nearly straight.

    Args:
        near: a pixel (column, row) inside each marker, base first.
        length: the body's length, in m.
        fractions: the markers' arc lengths as shares of the length. If left out, the default five.
        lens: the result of `calibrate_lens`. Without one, the camera is taken to face the plane squarely and not to
            distort, and the scale comes from `length`.
        base_angle: the direction of the clamp, in rad. If left out, it is read from the picture.
    """
    near, length = checks.vectors("near", near, 2).reshape(-1, 2), checks.positive("length", length)
    default = MarkerLayout()
    names = default.names if fractions is None else tuple(f"marker {index + 1}" for index in range(len(fractions)))
    if len(near) != len(names):
        raise InvalidValueError(f"give one pixel for each of the {len(names)} markers, base first; got {len(near)}")
    colours, blobs = zip(
        *(_marker_at(image, name, *pixel) for name, pixel in zip(names, near, strict=True)), strict=True
    )
    layout = MarkerLayout(names=names, fractions=tuple(fractions or default.fractions), colours=colours, diameter=1e-3)
    pixels, arcs = np.array([blob[:2] for blob in blobs]), np.multiply(layout.fractions, length)

    def through(points: Array) -> Any:
        return fit_spiral(points, arcs, min(len(arcs) - 3, 2), base_angle, noise=1.0, length=length)

    if lens is None:
        lens = Lens(width=image.shape[1], height=image.shape[0])
        points = lens.to_plane(pixels)
        rough = arcs[-1] / np.linalg.norm(np.diff(points, axis=0), axis=1).sum()
        scale = minimize_scalar(lambda s: through(s * points).residual, bounds=(0.7 * rough, 1.01 * rough)).x
        lens = _moved(lens, np.diag([1 / scale, 1 / scale, 1]))
    x, y = lens.to_plane(pixels[0])
    lens = _moved(lens, np.array([[1, 0, x], [0, 1, y], [0, 0, 1]]))
    points = lens.to_plane(pixels)
    diameter = np.median([blob.diameter for blob in blobs] / lens.scale(points)) / length
    tracker = MarkerTracker(
        length=length,
        base_angle=float(through(points).base_angle),
        roundness=round(0.93 * min(blob.roundness for blob in blobs), 2),
        markers=layout.replace(diameter=round(float(diameter), 4)),
        lens=lens,
    )
    found = tracker.locate(image)
    if lost := [name for name, error in zip(names, abs(found - pixels).max(axis=1), strict=True) if not error < 2]:
        raise InvalidValueError(
            f"the tracker does not find {', '.join(lost)} again in its own sample: check the order of the pixels, "
            "the fractions, and that the markers are of one size"
        )
    tracker.measure(image)
    return tracker


def calibrate_lens(image: Image, corners: tuple[int, int], square: float) -> Lens:
    """Calibrate a lens from a picture of a chessboard that lies in the bending plane and fills much of the view.

    `corners` counts its inner corners each way, and `square` is a square's side in m. The plane's y axis is
    the picture's up, at its centre.
    """
    columns, rows = (checks.whole("the board's inner corners", count, 3, 100) for count in corners)
    found, seen = cv2.findChessboardCornersSB(
        cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (columns, rows), flags=cv2.CALIB_CB_ACCURACY
    )
    if not found:
        raise InvalidValueError(f"no chessboard with {columns} by {rows} inner corners is wholly in the picture")
    pixels = seen.reshape(-1, 2).astype(float)
    board = checks.positive("square", square) * np.mgrid[:columns, :rows].T.reshape(-1, 2)
    plain = Lens(width=image.shape[1], height=image.shape[0], homography=tuple(np.eye(3).ravel()))

    def lens_of(values: Array) -> Lens:
        return plain.replace(homography=(*values[:8], 1.0), distortion=values[8])

    start = np.append(cv2.findHomography(board, plain.to_plane(pixels))[0].ravel()[:8], 0.0)
    bounds = [-np.inf] * 8 + [-0.5], [np.inf] * 8 + [0.2]
    fit = least_squares(lambda values: (lens_of(values).to_pixels(board) - pixels).ravel(), start, bounds=bounds)
    if (error := abs(fit.fun).mean()) > _MAX_BOARD_ERROR * max(1, plain.height / 480):
        raise InvalidValueError(f"the board's corners are {error:.1f} pixels from those of a flat board")
    lens = lens_of(fit.x)
    centre, right, above = lens.to_plane(np.array([plain.width, plain.height]) / 2 + [(0, 0), (1, 0), (0, -1)])
    up = (above - centre) / np.linalg.norm(above - centre)
    across = np.array([up[1], -up[0]])
    across *= np.sign(across @ (right - centre))
    return _moved(lens, np.vstack([np.column_stack([across, up, centre]), (0, 0, 1)]))


def _moved(lens: Lens, change: Array) -> Lens:
    """Return the lens for a new coordinate frame of the plane. `change` takes the new coordinates to the old."""
    matrix = lens.matrix @ change
    return lens.replace(homography=tuple((matrix / matrix[2, 2]).ravel()))


def _marker_at(image: Image, name: str, x: float, y: float) -> tuple[str, Blob]:
    """Return the colour and the patch of the marker that covers this pixel."""
    column, row = round(x), round(y)
    if not (0 <= column < image.shape[1] and 0 <= row < image.shape[0]):
        raise InvalidValueError(
            f"{name}: ({column}, {row}) is outside a picture of {image.shape[1]} by {image.shape[0]}"
        )
    chroma = image - image.mean(axis=2, keepdims=True, dtype=np.float32)
    size = float(np.linalg.norm(chroma[row, column]))
    if size < _MIN_CHROMA:
        raise InvalidValueError(f"{name}: the picture is grey at ({column}, {row}); give a pixel inside the marker")
    alike = np.linalg.norm(chroma - chroma[row, column], axis=2) < 0.45 * size
    _, pieces, boxes, centres = cv2.connectedComponentsWithStats(alike.view(np.uint8), connectivity=4)
    piece = pieces[row, column]
    colour = np.median(image[pieces == piece], axis=0)
    diameter = math.sqrt(4 * boxes[piece, cv2.CC_STAT_AREA] / math.pi)
    blob = measure_blob(image, centres[piece, 0], centres[piece, 1], diameter, np.float32(colour - colour.mean()))
    if blob is None or blob.roundness < 0.4:
        raise InvalidValueError(f"{name}: no round patch stands out from its surroundings at ({column}, {row})")
    return "#" + bytes(colour.astype(np.uint8)).hex(), blob
