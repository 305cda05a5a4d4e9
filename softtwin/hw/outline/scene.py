"""Telling the body from its background, by comparing a picture with the sample from the setup.

A pixel's evidence is (b − f) / (b + f), from −1 to 1. Here f is the distance from its colour to the nearest of the
body's colours, and b the distance to what the sample shows at that place. So a clamp or a tube of the body's colour is
background for as long as it stays where it was. Colours are compared as logarithms, in which a change of exposure or
white balance is an offset, and brightness counts for less than hue, because of shadows.
"""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from softtwin.hw.outline.ribbon import MissingBodyError, Points, Raster, Ribbon, sample

_LOG = np.log(np.arange(256, dtype=np.float32) + 24)
"""The logarithm of each 8-bit level. The offset keeps noise in the dark from looking like colour."""
_AXES = np.array([[0.2, 0.2, 0.2], [0.7, -0.7, 0], [0.4, 0.4, -0.8]], np.float32)
"""Brightness, and two differences of colour."""
_LEVELS = 64
_NOISE = 0.02
"""The distance between two colours that says nothing."""
_PALETTE = 12
_SMALL_MOTION = 0.03
"""The most that the camera's motion may shift the body, as a share of its length. Less than this is corrected."""


class Frame(NamedTuple):
    """The part of a picture that the body can reach, and the small copy of it in which the search runs."""

    corner: tuple[int, int]
    """The first column and row of that part."""
    size: tuple[int, int]
    """The width and height of the small copy."""
    step: float
    """The picture's pixels for each pixel of the copy."""

    def to_picture(self, points: Any) -> Any:
        """Return the picture's pixels for points in the copy."""
        return complex(*self.corner) + (points + (0.5 + 0.5j)) * self.step - (0.5 + 0.5j)

    def from_picture(self, pixels: Any) -> Any:
        """Return the points in the copy for pixels of the picture."""
        return (pixels - complex(*self.corner) + (0.5 + 0.5j)) / self.step - (0.5 + 0.5j)


class View:
    """One picture, in the coordinates of a frame's small copy.

    Attributes:
        turn: with `shift`, the camera's motion: what the sample shows at z, this picture shows at turn · z + shift.
    """

    def __init__(self, image: Raster, frame: Frame) -> None:
        self.frame, self.turn, self.shift = frame, 1 + 0j, 0j
        (left, top), (width, height) = frame.corner, frame.size
        part = image[top : top + math.ceil(height * frame.step), left : left + math.ceil(width * frame.step)]
        # OpenCV averages whole blocks of pixels many times faster than it resizes by any other factor.
        block = max(1, math.ceil(frame.step / 2))
        part = part[: len(part) // block * block, : part.shape[1] // block * block]
        self._fine = cv2.resize(part, None, None, 1 / block, 1 / block, cv2.INTER_AREA) if block > 1 else part
        self._zoom = frame.step / block
        self._smooth = cv2.GaussianBlur(self._fine, (3, 3), 0)
        self.small = self._shrink()

    def move(self, turn: complex, shift: complex) -> None:
        """Undo a motion of the camera."""
        self.turn, self.shift = turn, shift
        self.small = self._shrink()

    def colours(self, points: Points) -> Raster:
        """Return the colours at a 2D array of points, at up to twice the copy's resolution."""
        return sample(self._smooth, self._in_fine(points)).astype(np.float32)

    def pixels(self, points: Any) -> Any:
        """Return the picture's own pixels that show these points."""
        return self.frame.to_picture(self.turn * points + self.shift)

    def shows(self, points: Points) -> bool:
        """Whether all these points are in the picture."""
        (width, height), moved = self.frame.size, self.turn * points + self.shift
        return bool(min(moved.real.min(), moved.imag.min()) > -0.5) and bool(
            moved.real.max() < width - 0.5 and moved.imag.max() < height - 0.5
        )

    def _in_fine(self, points: Any) -> Any:
        return (self.turn * points + self.shift + (0.5 + 0.5j)) * self._zoom - (0.5 + 0.5j)

    def _shrink(self) -> Raster:
        start, along = self._in_fine(0j), self.turn * self._zoom
        matrix = np.array([[along.real, -along.imag, start.real], [along.imag, along.real, start.imag]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self._smooth, matrix, self.frame.size, None, flags, cv2.BORDER_REPLICATE)


class Evidence(NamedTuple):
    """What each pixel of a view looks like."""

    body: Raster
    """From −1 for background to 1 for the body."""
    foreign: Raster
    """Above 1 where a pixel is like neither, as on a hand."""


class Scene:
    """The background and the body's colours, from the sample's small copy and the body's place in it."""

    def __init__(self, picture: Raster, body: Ribbon) -> None:
        self._body = body
        margin = 2 + 0.25 * float(body.half_widths.mean())
        covered = body.with_length(body.length + margin).mask(picture.shape, margin)
        background = cv2.inpaint(picture, covered, 3, cv2.INPAINT_TELEA)
        self._levels = cv2.LUT(background[::6, ::6], _LOG)
        self._background = cv2.transform(cv2.LUT(background, _LOG), _AXES)

        inside = body.mask(picture.shape, -min(1.5, 0.4 * float(body.half_widths.min()))) > 0
        colours = _LOG[picture[inside]] @ _AXES.T
        palette = _palette(colours)
        levels = np.linspace(_LOG[0], _LOG[-1], _LEVELS, dtype=np.float32)
        cube = np.stack(np.meshgrid(levels, levels, levels, indexing="ij"), axis=-1).reshape(-1, 3) @ _AXES.T
        squares = ((palette**2).sum(axis=1)[:, None] - 2 * palette @ cube.T).min(axis=0) + (cube**2).sum(axis=1)
        self._from_body = np.sqrt(np.maximum(squares, 0))
        self.contrast = float(np.median(np.linalg.norm(colours - self._background[inside], axis=1)))
        """The usual distance between the body's colour and that of its background."""

        self._grey = _grey(picture)
        still = 1 - cv2.dilate(covered, np.ones((13, 13), np.uint8))
        still[cv2.cornerMinEigenVal(self._grey, 5) < 1e-3] = 0
        self._corners = cv2.goodFeaturesToTrack(self._grey, 24, 0.02, body.length / 10, mask=still, blockSize=5)

    def align(self, view: View) -> None:
        """Correct a slight motion of the camera, and refuse a larger one. A background with no corners shows none."""
        if self._corners is None or len(self._corners) < 4:
            return
        grey = _grey(view.small)
        grey = cv2.convertScaleAbs(grey, alpha=cv2.mean(self._grey)[0] / max(cv2.mean(grey)[0], 1))
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03
        found, seen, _ = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
            self._grey, grey, self._corners, None, winSize=(11, 11), maxLevel=2, criteria=criteria
        )
        before, after = (each[seen.ravel() > 0].reshape(-1, 2) for each in (self._corners, found))
        enough = max(3, len(self._corners) // 3)
        if (np.hypot(*(after - before).T) < 0.25).sum() >= enough:
            return
        matrix, agree = (None, 0) if len(before) < enough else cv2.estimateAffinePartial2D(before, after, None, cv2.RANSAC, 0.7, 200)  # fmt: skip
        if matrix is None or np.sum(agree) < enough:
            raise MissingBodyError(
                "the background is not that of the setup's picture: the camera has moved, or something covers the view"
            )
        turn, shift = complex(*matrix[:, 0]), complex(*matrix[:, 2])
        motion = abs((turn - 1) * self._body.base + shift) / self._body.length + abs(turn - 1)
        if motion > _SMALL_MOTION:
            raise MissingBodyError(
                f"the camera has moved by {100 * motion:.0f} % of the body's length since the setup: learn the outline "
                "again"
            )
        view.move(turn, shift)

    def evidence(self, view: View) -> Evidence:
        """Score each pixel of a view, after correcting its exposure and white balance."""
        change = (_LOG[view.small[::6, ::6]] - self._levels).reshape(-1, 3)
        levels = _LOG[:, None] - np.partition(change, len(change) // 2, axis=0)[len(change) // 2]
        apart = cv2.transform(cv2.LUT(view.small, levels[None]), _AXES) - self._background
        from_background = cv2.sqrt(cv2.transform(apart * apart, np.ones((1, 3))))
        bins = np.rint((levels - _LOG[0]) * ((_LEVELS - 1) / (_LOG[-1] - _LOG[0]))).clip(0, _LEVELS - 1)
        index = cv2.transform(cv2.LUT(view.small, bins[None]), np.array([[_LEVELS**2, _LEVELS, 1.0]]))
        from_body = self._from_body.take(index.astype(np.int32))
        # Without this limit, a hand would be the body wherever it is a little less like the background.
        limit = max(0.8 * self.contrast, 4 * _NOISE)
        nearer = np.minimum(from_background, limit)
        body = (nearer - from_body) / (nearer + from_body + _NOISE)
        return Evidence(body, np.minimum(from_background, from_body) / limit)


def _palette(colours: Raster) -> Raster:
    """Return the few colours that stand for these, without the rare ones."""
    cv2.setRNGSeed(0)
    criteria = cv2.TERM_CRITERIA_MAX_ITER, 20, 0
    _, labels, centres = cv2.kmeans(colours, _PALETTE, None, criteria, 1, cv2.KMEANS_PP_CENTERS)  # type: ignore[call-overload]
    return np.asarray(centres[np.bincount(labels.ravel(), minlength=_PALETTE) > 0.015 * len(colours)])


def _grey(picture: Raster) -> Raster:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
