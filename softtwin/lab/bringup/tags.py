"""Setting up an ArUco tag: the webcam's lens, and the frame that positions are measured in."""

from contextlib import closing
from typing import Any

import cv2
import numpy as np

from softtwin import checks
from softtwin.checks import Array
from softtwin.data.readers.images import read_images
from softtwin.errors import InvalidValueError, RigError
from softtwin.files import FilePath
from softtwin.hw.config import Setup
from softtwin.hw.drivers import POLL_INTERVAL, Clock
from softtwin.hw.tags.driver import TagCamera

_FEWEST_VIEWS, _MOST_VIEWS = 5, 40
_MOST_FOCAL_DOUBT = 0.01
"""The standard deviation of the focal length, as a share of it, that is still accepted."""
_FRAMES, _PATIENCE = 30, 10.0
"""The number of frames that are averaged, and the seconds to wait for them."""
_MOST_JITTER = 0.7
"""The standard deviation in pixels past which a tag's corners are not at rest."""


def measure_lens(source: FilePath, corners: tuple[int, int] = (9, 6)) -> tuple[dict[str, list[float]], float]:
    """Calibrate a camera from a folder of photos, or a video, of a chessboard with this many inner corners each way.

    Return the keys for `[pose.tag]`, and the RMS error of the board's corners in pixels.
    """
    columns, rows = (checks.whole("the board's inner corners", count, 3, 100) for count in corners)
    views, sizes = [], set()
    for _, image in read_images(source):
        sizes.add(image.shape[1::-1])
        found, seen = cv2.findChessboardCornersSB(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (columns, rows))
        views += [seen.reshape(-1, 2)] * found
    if len(sizes) > 1:
        raise InvalidValueError(f"the pictures in {source} differ in size")
    if len(views) < _FEWEST_VIEWS:
        raise InvalidValueError(
            f"{len(views)} pictures show a whole chessboard with {columns} by {rows} inner corners, "
            f"and at least {_FEWEST_VIEWS} must"
        )
    views, size = views[:: -(-len(views) // _MOST_VIEWS)], sizes.pop()
    board = np.mgrid[:columns, :rows, :1].T.reshape(-1, 3).astype(np.float32)
    unknown: Any = None
    fit = cv2.calibrateCameraExtended([board] * len(views), views, size, unknown, unknown, flags=cv2.CALIB_FIX_K3)
    error, matrix, distortion, doubt = fit[0], fit[1], fit[2], fit[5].ravel()[0]
    if not doubt < _MOST_FOCAL_DOUBT * matrix[0, 0]:
        raise InvalidValueError("these pictures leave the focal length in doubt: tilt the board about 30 deg each way")
    return {
        "resolution": list(size),
        "focal_length": matrix.diagonal()[:2].round(1).tolist(),
        "center": matrix[:2, 2].round(1).tolist(),
        "distortion": distortion.ravel()[:5].round(5).tolist(),
    }, float(error)


def measure_frame(path: FilePath) -> tuple[Array, Array]:
    """Watch the base tag, or else the tip tag of the vented robot. Return its rotation vector and its position."""
    clock, views = Clock(), list[Array]()
    with closing(TagCamera(Setup.load(path))) as camera:
        (wanted, size), give_up = camera.tag.reference, clock.now() + _PATIENCE
        while len(views) < _FRAMES:
            if clock.now() > give_up:
                raise RigError(f"the camera saw the tag {wanted} in only {len(views)} frames: check its dictionary")
            clock.wait_until(clock.now() + POLL_INTERVAL / 2)
            if (view := camera.look()) and wanted in view[1]:
                views.append(view[1][wanted])
    if np.std(views, axis=0).max() > _MOST_JITTER:
        raise RigError(f"the tag {wanted} moved: fix the camera, and let the robot come to rest")
    return camera.finder.frame(np.mean(views, axis=0), size)
