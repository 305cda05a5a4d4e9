"""Outline tracking: from a picture of a bare actuator to its edges and its shape."""

import functools
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from softtwin.checks import Array
from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.hw.outline.edges import SIDES
from softtwin.hw.outline.midline import trace
from softtwin.hw.outline.refusals import check_whole
from softtwin.hw.outline.ribbon import STATIONS, MissingBodyError, Ribbon
from softtwin.hw.outline.scene import Scene
from softtwin.hw.outline.search import follow
from softtwin.hw.outline.view import Frame, View
from softtwin.hw.tracking.base import Detection, Tracker
from softtwin.hw.tracking.pixels import DAMAGED, LARGEST_COPY, Points, packed, pairs, unpacked
from softtwin.parameters import Parameters
from softtwin.physics import FittedSpiral, fit_spiral

_Profile = Annotated[tuple[float, ...], Field(min_length=STATIONS, max_length=STATIONS)]


class Sample(Parameters):
    """The picture from the setup, cropped and shrunk, and the body's place in it. Lengths are in its pixels."""

    corner: tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]] = (0, 0)
    """First column and row of the camera's picture that the sample shows."""
    step: Annotated[float, Field(ge=1, le=1000)] = 1.0
    """Pixels of the camera's picture for each pixel of the sample."""
    base: tuple[float, float] = (0.0, 0.0)
    length: Annotated[float, Field(ge=10, le=2 * LARGEST_COPY)] = 100.0
    angles: _Profile = (0.0,) * STATIONS
    half_widths: _Profile = (5.0,) * STATIONS
    square_tip: bool = False
    """Whether the end face is square to the body, so that it helps to measure the tip's angle."""
    picture: str = Field("", repr=False)
    """A JPEG file in base 64."""

    @classmethod
    def of(cls, view: View, body: Ribbon, square_tip: bool) -> Self:
        """Return the sample for a view and the body in it."""
        return cls(
            corner=view.frame.corner,
            step=view.frame.step,
            base=(body.base.real, body.base.imag),
            length=body.length,
            angles=body.angles.round(5),
            half_widths=body.half_widths.round(3),
            square_tip=square_tip,
            picture=packed(view.small),
        )


class Outline(NamedTuple):
    """The body's outline in one picture."""

    edges: Array
    """The pixels (column, row) of both edges from base to tip, of shape (2, N, 2). A hidden part is NaN."""
    detection: Detection


class OutlineTracker(Tracker):
    """A tracker that measures a bare actuator's shape through one fixed camera. `learn_outline` makes one.

    Its markers are points on the body's midline, at fixed shares of the length that the body has in each picture, and
    a pointer along the tip's tangent.
    """

    kind: Literal["outline"] = "outline"
    sample: Sample = Sample()

    @classmethod
    def from_table(cls, table: Mapping[str, Any], source: object) -> Self:
        """Make a tracker from parsed TOML, and check that its sample is whole."""
        tracker = super().from_table(table, source)
        try:
            if tracker.markers != cls().markers:
                raise InvalidValueError("an outline's [markers] cannot be changed")
            _prepared(tracker.sample)
        except InvalidValueError as error:
            raise InvalidValueError(f"{source}: {error}") from None
        return tracker

    @property
    def learned_edges(self) -> Array:
        """The pixels (column, row) of both edges in the picture of the setup, of shape (2, N, 2)."""
        frame, rest, _ = _prepared(self.sample)
        return pairs(frame.to_picture(rest.points + 1j * rest.tangents * SIDES * rest.half_widths))

    def outline(self, image: Image) -> Outline:
        """Find the body's edges and shape in an RGB image.

        Raises:
            MissingBodyError: the body is absent, hidden or out of the picture, or the camera has moved.
        """
        frame, rest, scene = _prepared(self.sample)
        view = View(self._picture(image), frame)
        scene.landmarks.align(view)
        evidence = scene.evidence(view)
        rough = follow(evidence.body, rest)
        if rough.length < 0.25 * rest.length:
            raise MissingBodyError("nothing of the body's colour starts at its base")
        curve, edges = trace(evidence.body, view, rough, rest, square_tip=self.sample.square_tip)
        check_whole(view, evidence, curve, rest, edges, self.sample.square_tip)

        markers, length, tip_angle = self._markers(frame, curve)
        shape = self._fit(markers, length, tip_angle)
        sides = pairs(view.pixels(np.where(edges.seen, edges.points(curve), np.nan)))
        return Outline(sides, Detection(self.lens.to_pixels(markers), markers, shape))

    def measure(self, image: Image) -> Detection:
        """Measure the markers and the shape in an RGB image. The shape has the length that the body has in it."""
        return self.outline(image).detection

    def locate(self, image: Image) -> Array:
        """Find the pixels (column, row) of the markers in an RGB image. All are NaN if the picture is refused."""
        try:
            return self.measure(image).pixels
        except MissingBodyError:
            return np.full((len(self.markers.names), 2), np.nan)

    def _markers(self, frame: Frame, curve: Ribbon) -> tuple[Array, float, float]:
        """Return the markers in m, the body's length in m, and the tip's angle in rad."""
        points = curve.points
        points = np.append(points, points[-1] + 0.01 * curve.tangents[-1])
        plane = self.lens.to_plane(pairs(frame.to_picture(points))) @ (1, 1j)
        chords = np.diff(plane)
        arcs = np.concatenate([[0], abs(chords[:-1]).cumsum()])
        at = np.multiply(self.markers.fractions, arcs[-1])
        markers = np.interp(at, arcs, plane[:-1]) + np.maximum(at - arcs[-1], 0) * chords[-1] / abs(chords[-1])
        return pairs(markers), float(arcs[-1]), float(self._last_angle(chords))

    def _last_angle(self, chords: Points) -> Any:
        """Return the direction of the last of some chords (..., N) from the base, with its whole turns."""
        first = np.angle(chords[..., 0] * np.exp(-1j * self.base_angle))
        return self.base_angle + first + np.angle(chords[..., 1:] * chords[..., :-1].conj()).sum(axis=-1)

    def _fit(self, markers: Array, length: float, tip_angle: Any, order: int = 3) -> FittedSpiral:
        arcs = np.multiply(self.markers.fractions, length)
        return fit_spiral(markers, arcs, order, self.base_angle, tip_angle, angle_noise=1e-4, length=length)

    def fit(self, markers: ArrayLike, order: int | None = None) -> FittedSpiral:
        """Fit spirals of the tracker's length through markers (..., M, 2) in m, with the body's stretch taken out."""
        markers = self.unstretched(np.array(markers, float))
        chords = np.diff(markers @ (1, 1j), axis=-1)
        return self._fit(markers, self.length, self._last_angle(chords), 3 if order is None else order)

    def unstretched(self, markers: Array) -> Array:
        """Return markers (..., M, 2) scaled about the base, so that the body has the tracker's length."""
        pointer = np.linalg.norm(markers[..., -1, :] - markers[..., -2, :], axis=-1)
        return markers * np.nan_to_num(np.diff(self.arc_lengths)[-1] / pointer, nan=1.0)[..., None, None]


@functools.lru_cache(maxsize=4)
def _prepared(sample: Sample) -> tuple[Frame, Ribbon, Scene]:
    """Return the frame, the body and the scene of a sample."""
    picture = unpacked(sample.picture, "RGB")
    rest = Ribbon(complex(*sample.base), sample.length, np.array(sample.angles), np.array(sample.half_widths))
    if rest.half_widths.min() < 1 or rest.half_widths.max() > rest.length or rest.mask(picture.shape).sum() < 40:
        raise InvalidValueError(DAMAGED)
    return Frame(sample.corner, picture.shape[1::-1], sample.step), rest, Scene(picture, rest)
