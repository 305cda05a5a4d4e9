"""Telling the body from its background, by comparing a picture with the sample from the setup.

A pixel's evidence is (b − f) / (b + f), from −1 to 1. Here f is the distance from its colour to the nearest of the
body's colours, and b the distance to what the sample shows at that place. So a clamp or a tube of the body's colour is
background for as long as it stays where it was. Colours are compared as logarithms, in which a change of exposure or
white balance is an offset, and brightness counts for less than hue, because of shadows.
"""

from typing import NamedTuple

import cv2
import numpy as np

from softtwin.errors import InvalidValueError
from softtwin.hw.outline.alignment import Landmarks
from softtwin.hw.outline.ribbon import Ribbon
from softtwin.hw.outline.view import View
from softtwin.hw.tracking.pixels import Raster

_DARK = 24
"""Added to each 8-bit level, so that noise in the dark does not look like colour."""
_LOG = np.log(np.arange(256, dtype=np.float32) + _DARK)
_AXES = np.array([[0.2, 0.2, 0.2], [0.7, -0.7, 0], [0.4, 0.4, -0.8]], np.float32)
"""Brightness, and two differences of colour."""
_SHADE = 0.4
"""The weight of brightness where hue alone tells two things apart."""
_LEVELS = 64
_STRIDES = np.array([[_LEVELS**2, _LEVELS, 1.0]])
_TRANSLUCENCY = 0.4
"""The share of the background's colour that is taken to show through a translucent body."""
_NOISE = 0.02
"""The distance between two colours that says nothing."""
_SHADOW = 0.3
"""The distance between the background's colour and that of a shadow on it."""
_PALETTE = 12
_SURE = 0.45
"""The evidence above which a pixel is the body, whatever surrounds it."""


class Evidence(NamedTuple):
    """What each pixel of a view looks like."""

    body: Raster
    """From −1 for background to 1 for the body."""
    change: Raster
    """Above 1 where something covers the background, whether it is the body or a hand."""


class Scene:
    """The background and the body's colours, from the sample's small copy and the body's place in it."""

    def __init__(self, picture: Raster, body: Ribbon) -> None:
        margin = 2 + 0.25 * float(body.half_widths.mean())
        covered = body.with_length(body.length + margin).mask(picture.shape, margin)
        inside = body.mask(picture.shape, -min(1.5, 0.4 * float(body.half_widths.min()))) > 0
        background: Raster = cv2.inpaint(picture, covered, 3, cv2.INPAINT_TELEA)
        self.landmarks = Landmarks(picture, body, covered)
        self._window = (2 * round(2 * float(body.half_widths.mean())) + 1,) * 2
        self._levels = _LOG[background[::6, ::6]]
        # The more the body differs from its background in hue, the less need shade and lamps matter.
        hues = np.linalg.norm((_LOG[picture[inside]] - _LOG[background[inside]]) @ _AXES[1:].T, axis=1)
        self._axes = _AXES.copy()
        self._axes[0] *= np.interp(np.quantile(hues, 0.25), (0.1, 0.3), (1, _SHADE))
        self._background = _LOG[background] @ self._axes.T
        self._tint = np.rint(_TRANSLUCENCY * (background[inside].mean(axis=0) - background)).astype(np.int8)

        colours = _LOG[picture[inside]] @ self._axes.T
        palette, levels = _palette(colours), np.linspace(_LOG[0], _LOG[-1], _LEVELS, dtype=np.float32)
        cube = np.stack(np.meshgrid(levels, levels, levels, indexing="ij"), axis=-1).reshape(-1, 3) @ self._axes.T
        self._from_body = _distances(cube, palette)
        contrast = float(np.median(np.linalg.norm(colours - self._background[inside], axis=1)))
        if contrast < 3.5 * _NOISE:
            raise InvalidValueError(
                "the body hardly differs from its background: check the clicks, or change the backdrop"
            )
        self._limit = contrast

        # What lies behind the body in the sample is unknown. It may have any colour that borders on the body.
        self._unknown = np.flatnonzero(covered)
        around = _palette(self._background[cv2.dilate(covered, np.ones((7, 7), np.uint8)) > covered])
        self._around = around[_distances(around, palette) >= min(self._limit / 2, _distances(around, palette).max())]

    def evidence(self, view: View) -> Evidence:
        """Score each pixel of a view, after correcting its exposure and white balance."""
        change = (_LOG[view.small[::6, ::6]] - self._levels).reshape(-1, 3)
        levels = _LOG[:, None] - np.partition(change, len(change) // 2, axis=0)[len(change) // 2]
        colours = cv2.transform(cv2.LUT(view.small, levels[None]), self._axes)
        from_background = cv2.sqrt(cv2.transform((colours - self._background) ** 2, np.ones((1, 3))))
        behind = _distances(colours.reshape(-1, 3)[self._unknown], self._around)
        from_background.put(self._unknown, np.minimum(from_background.take(self._unknown), behind))

        bins = np.rint((levels - _LOG[0]) * ((_LEVELS - 1) / (_LOG[-1] - _LOG[0]))).clip(0, _LEVELS - 1)
        opaque, translucent = (
            self._from_body.take(cv2.transform(cv2.LUT(each, bins[None]), _STRIDES).astype(np.int32))
            for each in (view.small, cv2.add(view.small, self._tint, dtype=cv2.CV_8U))
        )
        from_body = np.minimum(opaque, translucent)
        # Without this limit, a hand would be the body wherever it is a little less like the background.
        nearer = np.minimum(from_background, self._limit)
        body = (nearer - from_body) / (nearer + from_body + _NOISE)
        body -= self._threshold(body) * (from_background < self._limit)
        return Evidence(body, from_background / max(self._limit, _SHADOW))

    def _threshold(self, body: Raster) -> Raster:
        """Return the evidence that a pixel needs. It is higher where a lamp makes the background more like the body."""
        unsure = (body < _SURE).astype(np.float32)
        level = cv2.blur(body * unsure, self._window) / (cv2.blur(unsure, self._window) + 1e-3)
        return np.asarray((0.5 * level + 0.3).clip(0, 0.8 * _SURE))


def difference(one: Raster, other: Raster) -> Raster:
    """Return the distance between RGB colours (..., 3), in which a shadow's change of brightness counts for little."""
    return np.asarray(np.linalg.norm(np.log((one + _DARK) / (other + _DARK)) @ _AXES.T * (_SHADE, 1, 1), axis=-1))


def _distances(colours: Raster, palette: Raster) -> Raster:
    """Return the distance from each colour to the nearest in a palette."""
    squares = ((palette**2).sum(axis=1)[:, None] - 2 * palette @ colours.T).min(axis=0)
    return np.asarray(np.sqrt(np.maximum(squares + np.einsum("ij,ij->i", colours, colours), 0)))


def _palette(colours: Raster) -> Raster:
    """Return the few colours that stand for these, without the rare ones."""
    cv2.setRNGSeed(0)
    criteria = cv2.TERM_CRITERIA_MAX_ITER, 20, 0
    _, labels, centres = cv2.kmeans(colours, _PALETTE, None, criteria, 1, cv2.KMEANS_PP_CENTERS)
    return np.asarray(centres[np.bincount(labels.ravel(), minlength=_PALETTE) > 0.015 * len(colours)])
