"""A recording of the arm's camera frames with their poses, checked once and then read from disk as it is needed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from softtwin import checks
from softtwin.checks import Array
from softtwin.data.recording import Recording
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath

Rows = NDArray[np.intp]

CAMERA_NAMES = "ABC"
CAMERAS = len(CAMERA_NAMES)
MIN_SAMPLES = 20
"""The fewest samples that can be split into a training and a validation set."""

_STRETCH = 50
"""The most consecutive rows that are held out together."""
_GAP = 5
"""The number of unused rows on each side of a held-out stretch: half a second at 10 Hz."""
_BLOCK_BYTES = 8 << 20


class FrameSet(Recording):
    """A recording of the arm's `images` (N, 3, height, width), with optional `pose`, `pressures` and `episode`."""

    def __init__(self, path: FilePath) -> None:
        super().__init__(path)
        try:
            if self.header.robot != "arm":
                raise InvalidValueError(f"{path} is a recording of the {self.header.robot} robot, not of the arm")
            self.images = self["images"]
            if self.images.dtype != np.uint8 or self.images.ndim != 4 or self.images.shape[1] != CAMERAS:
                raise InvalidValueError(
                    f"the images in {path} must be grey uint8 of shape (samples, {CAMERAS}, height, width), "
                    f"got {self.images.dtype} of shape {self.images.shape}"
                )
            if not len(self):
                raise InvalidValueError(f"{path} has no samples")
        except BaseException:
            self.close()
            raise

    def table(self, name: str, columns: int) -> Array:
        """Read a whole channel, such as the poses, and check that it is finite."""
        return checks.table(f"{name} in {self.path}", self[name][: len(self)], len(self), columns)

    def poses(self) -> Array:
        """Read the pose labels (N, 2), in rad in the sensor's frame."""
        poses = self.table("pose", 2)
        if abs(poses).max() > 2 * np.pi:
            raise InvalidValueError(f"the poses in {self.path} reach {abs(poses).max():.3g}, so they are not in rad")
        return poses

    def blocks(self, task: str, rows: Rows | None = None) -> Iterator[tuple[slice, Any]]:
        """Yield the images of `rows`, or all, in blocks of a few megabytes with their slices. Show a progress bar."""
        rows = np.arange(len(self)) if rows is None else rows
        size = max(1, _BLOCK_BYTES // self.images[0].nbytes)
        with tqdm(total=len(rows), desc=task, unit="sample", delay=1, leave=False, disable=None) as progress:
            for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
                for first in range(run[0], run[-1] + 1, size):
                    block = slice(first, min(first + size, run[-1] + 1))
                    yield block, self.images[block]
                    progress.update(block.stop - first)

    def split(self, share: float = 0.1) -> tuple[Rows, Rows]:
        """Split the rows for training and validation. The latter gets about `share`, in evenly spread stretches.

        A stretch is a short episode, or a piece of a long one. Rows of the same episode that lie within half
        a second of a held-out stretch go to neither side.
        """
        size = len(self)
        if size < MIN_SAMPLES:
            raise InvalidValueError(f"{self.path} has {size} samples, and training needs at least {MIN_SAMPLES}")
        rows = np.arange(size)
        episode = self["episode"][:size] if "episode" in self else np.zeros(size)
        first = np.maximum.accumulate(np.where(np.diff(episode, prepend=np.nan) != 0, rows, 0))
        stretch = np.cumsum((rows - first) % min(_STRETCH, max(size // 40, 2)) == 0) - 1
        period = min(round(1 / share), stretch[-1] + 1)
        held = stretch % period == period // 2
        near = held.copy()
        for shift in range(1, min(_GAP, size // MIN_SAMPLES) + 1):
            same = first[shift:] == first[:-shift]
            near[shift:] |= held[:-shift] & same
            near[:-shift] |= held[shift:] & same
        return rows[~near], rows[held]
