"""A health signal for each bellow and its camera.

Every score is divided by its limit, so 1 or more is a fault:

- dark: the frame has lost its contrast.
- frozen: the frame repeats pixel for pixel, which a live sensor's noise never allows.
- changed: the frame is unlike any that this bellow used to show. Its camera has moved, or it is creased.
- leak: the bellow looks to hold less pressure than it is given.

The last two need a `Baseline`, because they compare a build with its own past.
"""

import math
from itertools import compress
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.agents.vision import Doubts, VisionEstimator, checked_frames
from softtwin.agents.vision.frames import CAMERA_NAMES, CAMERAS
from softtwin.checks import Array
from softtwin.errors import InvalidValueError, RigError
from softtwin.sim.cameras.filming import Images

MIN_BASELINE = 600
"""The fewest samples in a baseline: a minute at 10 Hz."""

_CONTRAST = 8.0
"""The standard deviation of a thumbnail, in grey levels, below which it shows no pattern."""
_REPEATS = 2
_AVERAGED_FRAMES = 15
"""The number of frames over which the signals that need a baseline are averaged."""
_DOUBTED_FRAMES = 3
_LIKELY = 0.7
"""The score from which a doubt is named as the cause of a stop."""
_FOLDS = 5
_CHANGE_RATIO = 5.0
"""The limit of "changed": the ratio of a picture's change to that of the least changed of the others."""
_LEAK_MARGIN = 5.0
"""The limit of "leak", as a multiple of its RMS in the baseline."""
_THUMBNAIL = (20, 15)
_COMPONENTS = 100
_RIDGE = 1e-4


class Health(NamedTuple):
    """The health scores of bellows A, B and C. A score of 1 or more is a fault."""

    dark: Array
    frozen: Array
    changed: Array
    leak: Array

    @property
    def faults(self) -> list[str]:
        """The faults, such as "B dark"."""
        return [f"{CAMERA_NAMES[camera]} {self._fields[kind]}" for kind, camera in np.argwhere(np.array(self) >= 1)]


def thumbnails(images: Images) -> Array:
    """Downsample frames (..., height, width) to rows (..., 300) of grey levels."""
    frames = images.reshape(-1, *images.shape[-2:])
    small = [cv2.resize(frame.astype(np.float32), _THUMBNAIL, interpolation=cv2.INTER_AREA) for frame in frames]
    return np.array(small, float).reshape(*images.shape[:-2], -1)


class Baseline:
    """How one build looks while it is healthy, from frames in time order that cover its work. It needs no labels.

    A camera's healthy thumbnails span few principal components, so the residual outside those measures a change.
    A linear fit reads the pressure from them. In a pose that the baseline lacks, all three pictures change and
    that fit is poor. So a change is scored relative to the other bellows', and a lack of pressure
    relative to the change.

    Args:
        small: `thumbnails` of the frames, of shape (N, 3, 300).
        pressures: (N, 3), in Pa gauge.
    """

    def __init__(self, small: Array, pressures: Array) -> None:
        if len(small) < MIN_BASELINE:
            raise InvalidValueError(f"a baseline needs at least {MIN_BASELINE} samples, got {len(small)}")
        if (small.std(axis=-1) < _CONTRAST).any():
            raise InvalidValueError("a camera is dark in the baseline: record it while the arm is healthy")
        # The healthy levels are cross-validated, because later frames will not have been fitted either.
        held_out = []
        for fold in np.array_split(np.arange(len(small)), _FOLDS):
            self._fit(np.delete(small, fold, axis=0), np.delete(pressures, fold, axis=0))
            held_out.append(self._residuals(small[fold], pressures[fold]))
        change, deficit = np.concatenate(held_out, axis=1)
        self._usual_change, self._leak_limit = change.mean(axis=0), _LEAK_MARGIN * np.sqrt(np.mean(deficit**2)) + 1e-9
        self._fit(small, pressures)

    def scores(self, small: Array, pressures: Array) -> Array:
        """Return the signals "changed" and "leak" of each frame, before averaging, with shape (2, n, 3)."""
        change, deficit = self._residuals(small, pressures)
        change -= self._usual_change
        change -= np.minimum(np.roll(change, 1, axis=1), np.roll(change, 2, axis=1))
        return np.array([change / math.log(_CHANGE_RATIO), deficit / self._leak_limit])

    def _residuals(self, small: Array, pressures: Array) -> Array:
        """Return the log of each picture's change, and each bellow's apparent pressure deficit divided by it."""
        pictures = _relative(small) - self._picture
        change = np.linalg.norm(pictures @ self._residual_basis, axis=-1).T + 1e-6
        deficit = pressures - self._pressure - (pictures @ self._pressure_weights)[..., 0].T
        return np.array([np.log(change), deficit / change])

    def _fit(self, small: Array, pressures: Array) -> None:
        pictures = _relative(small)
        self._picture, self._pressure = pictures.mean(axis=1, keepdims=True), pressures.mean(axis=0)
        pictures -= self._picture
        scatter = pictures.mT @ pictures
        self._residual_basis = np.linalg.eigh(scatter).eigenvectors[..., :-_COMPONENTS]
        ridge = _RIDGE * len(small) * np.eye(scatter.shape[-1])
        self._pressure_weights = np.linalg.solve(
            scatter + ridge, pictures.mT @ (pressures - self._pressure).T[..., None]
        )


class HealthMonitor:
    """A monitor that scores the health of one arm's frames as they arrive."""

    def __init__(self, baseline: Baseline | None = None) -> None:
        self._baseline = baseline
        self._last: Any = None
        self._repeats, self._averages = np.zeros(CAMERAS), np.zeros((2, CAMERAS))

    def __call__(self, images: Any, pressures: ArrayLike | None = None) -> Health:
        """Return the health after a new frame (3, height, width). A baseline also needs the pressures (3,)."""
        frames = checked_frames(images)
        if frames.ndim != 3:
            raise InvalidValueError(f"a monitor takes one arm's frames at a time, got shape {frames.shape}")
        if self._last is not None:
            self._repeats = (self._repeats + 1) * list(map(np.array_equal, frames, self._last))
        self._last, small = frames.copy(), thumbnails(frames)
        if self._baseline:
            if pressures is None:
                raise InvalidValueError("a monitor with a baseline needs the pressures of each frame")
            given = checks.table("pressures", np.atleast_2d(pressures), 1, CAMERAS)
            self._averages += (self._baseline.scores(small[None], given)[:, 0] - self._averages) / _AVERAGED_FRAMES
        dark = _CONTRAST / np.maximum(small.std(axis=1), 0.1)
        return Health(dark, self._repeats / _REPEATS, *np.maximum(self._averages, 0))


class Guarded:
    """An estimator for one arm that raises `RigError`, and so ends the run, once its frames cannot be trusted.

    That is when a camera is dark or frozen, or when one of the model's `Doubts` reaches 1 as an average over about
    three frames. Cameras that the model does not look at are ignored.
    """

    def __init__(self, estimator: VisionEstimator) -> None:
        self._estimator, self.robot, self.origin = estimator, estimator.robot, estimator.origin
        self.reset()

    def reset(self) -> None:
        """Forget the last frames. A simulated arm that starts again from the same seed repeats its first."""
        self._monitor, self._doubts = HealthMonitor(), np.zeros((len(Doubts._fields), CAMERAS))

    def __call__(self, images: Any, pressures: Array) -> Array:
        """Return the estimator's pose (1, 2), from frames (1, 3, height, width)."""
        poses, doubts = self._estimator.with_doubts(images, pressures)
        if poses.shape != (1, 2):
            raise InvalidValueError(f"Guarded watches a batch of one arm, got frames of shape {np.shape(images)}")
        used = self._estimator.details["cameras"].upper()
        if faults := [fault for fault in self._monitor(images[0]).faults if fault[0] in used]:
            raise RigError(f"the pose cannot be trusted: camera {', '.join(faults)}")
        self._doubts += (np.concatenate(doubts) - self._doubts) / _DOUBTED_FRAMES
        if self._doubts.max() >= 1:
            raise RigError(f"the pose cannot be trusted: {_explanation(Doubts(*self._doubts))}")
        return poses


def _explanation(doubts: Doubts) -> str:
    """Name the most specific cause among the scores. One that is only on its way to the limit may explain another."""
    flipped, unfamiliar = (", ".join(compress(CAMERA_NAMES, scores >= _LIKELY)) for scores in doubts[:2])
    if flipped:
        return f"camera {flipped} shows a picture that is mirrored or upside down. Run `softtwin rig doctor`"
    if unfamiliar:
        return (
            f"camera {unfamiliar} shows a picture unlike the model's training data. Check the camera, or fine-tune "
            "the model on this build and these poses"
        )
    return (
        "the cameras disagree about it, so one may be flipped, in the wrong bellow, or unlike those that the model "
        "was trained on. Run `softtwin rig doctor` to check them"
    )


def _relative(small: Array) -> Array:
    """Divide out the LEDs' brightness, which drifts as they warm. The result has shape (3, n, 300)."""
    return (small / (small.mean(axis=-1, keepdims=True) + 1)).swapaxes(0, 1)
