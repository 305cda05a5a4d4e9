"""Estimating the arm's pose from the cameras in its bellows with a trained model. This needs no torch."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.agents.model_file import ModelFile
from softtwin.agents.vision.frames import CAMERA_NAMES, CAMERAS
from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.sim.cameras.filming import Images

KIND = "vision"
HEIGHT, WIDTH = 120, 160
"""The size in pixels to which every model first resamples its frames."""

_BATCH = 16
"""The most samples in one run of the model. A small batch stays in the CPU's cache."""


class Doubts(NamedTuple):
    """A model's scores for its frames, each of shape ([n,] 3) for cameras A, B and C. A score of 1 or more is a fault.

    A camera that the model ignores scores 0, and so do all in a model of softtwin 0.1.0, which has no such scores.
    """

    flipped: Array
    """The frame is much more like the training frames once it is mirrored or turned upside down."""
    unfamiliar: Array
    """The frame is unlike the training frames."""
    inconsistent: Array
    """The pose from this camera alone is far from the joint one. The paper's network has no such pose."""


class VisionEstimator:
    """A model from `softtwin train vision`, which an env takes as `estimator=`.

    Attributes:
        robot: "arm".
        origin: the origin of the data that it was last trained on.
        details: how it was made, with the `cameras` that it looks at and the `aspect` of its frames.
        needs_pressures: whether p̄ is one of its inputs.
    """

    def __init__(self, path: FilePath) -> None:
        self._model = ModelFile(path, KIND)
        card = self._model.card
        if card.robot != "arm":
            raise InvalidValueError(f"{path} is a model for the {card.robot} robot; this needs one for the arm")
        self.robot, self.origin, self.details = card.robot, card.origin, card.details
        self.needs_pressures: bool = card.details["lower_pressure"]
        self._cameras = sorted(map(CAMERA_NAMES.index, card.details.get("cameras", CAMERA_NAMES).upper()))

    def __call__(self, images: Any, pressures: ArrayLike | None = None) -> Array:
        """Return poses (n, 2) in rad, from grey uint8 frames (n, 3, height, width) and pressures (n, 3) in Pa gauge.

        The frames are those of cameras A, B and C, of any resolution. Without the first axis, it gives one pose.
        """
        return self.with_doubts(images, pressures)[0]

    def with_doubts(self, images: Any, pressures: ArrayLike | None = None) -> tuple[Array, Doubts]:
        """Return the poses as a call does, and the scores that say whether the frames can be trusted."""
        frames = checked_frames(images)
        check_aspect(frames.shape, self.details["aspect"])
        inputs: dict[str, Any] = {"images": frames.reshape(-1, *frames.shape[-3:])}
        size = len(inputs["images"])
        if self.needs_pressures:
            if pressures is None:
                raise InvalidValueError("this model takes the lower pressure as an input: pass the pressures")
            table = checks.table("pressures", np.atleast_2d(checks.numbers("pressures", pressures)), size, CAMERAS)
            inputs["pressures"] = table.astype(np.float32)
        poses, doubts = np.empty((size, 2)), np.zeros((size, len(Doubts._fields), CAMERAS))
        for first in range(0, size, _BATCH):
            rows = slice(first, first + _BATCH)
            poses[rows], *scores = self._model(**{name: values[rows] for name, values in inputs.items()})
            if scores:
                doubts[rows, :, self._cameras] = scores[0]
        return (poses, Doubts(*doubts.swapaxes(0, 1))) if frames.ndim == 4 else (poses[0], Doubts(*doubts[0]))


def checked_frames(images: Any) -> Images:
    """Check `images`, and return them as a uint8 array of shape ([n,] 3, height, width)."""
    try:
        frames = np.asarray(images)
    except ValueError:
        raise InvalidValueError("the cameras' frames must all have the same size") from None
    if frames.dtype != np.uint8:
        raise InvalidValueError(f"frames must be uint8, from 0 to 255 as cameras give them, got {frames.dtype}")
    if frames.ndim not in (3, 4) or frames.shape[-3] != CAMERAS or min(frames.shape[-2:]) <= 4:
        raise InvalidValueError(
            f"expected grey frames from {CAMERAS} cameras, of shape ([n,] {CAMERAS}, height, width), "
            f"got shape {frames.shape}"
        )
    return frames


def check_aspect(shape: tuple[int, ...], aspect: float) -> None:
    """Refuse frames that are cropped or turned, compared with those that a model learnt from."""
    if not math.isclose(shape[-1] / shape[-2], aspect, rel_tol=0.02):
        raise InvalidValueError(
            f"the model was trained on frames {aspect:.2f} times as wide as high, and these are "
            f"{shape[-1]} wide and {shape[-2]} high"
        )
