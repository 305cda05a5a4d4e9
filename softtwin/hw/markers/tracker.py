"""Marker tracking: from a colour picture of the actuator to its markers and its shape."""

import math
from itertools import compress
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from softtwin.checks import Array
from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.hw.markers.appearance import Learned, Likeness, likeness
from softtwin.hw.markers.backdrop import camera_turn
from softtwin.hw.markers.blobs import find_blobs
from softtwin.hw.markers.chain import BASE_RANGE, Body, Candidate, follow, measure_arcs
from softtwin.hw.markers.colours import colour_table
from softtwin.hw.markers.explanation import expected_positions, explain
from softtwin.hw.tracking.base import Detection, MissingMarkersError, Tracker
from softtwin.hw.tracking.pixels import pairs
from softtwin.physics.curves.spiral_fit import FittedSpiral, fit_spiral
from softtwin.sim.bend import BendTwin

_IN_PLACE = 0.02
"""Within this share of the length from the origin, the base marker shows that the camera has not moved."""
_MAX_TURN = math.radians(1)
"""The largest turn of the camera that passes. The tip's angle is then off by nearly twice as much."""
_GROWTH_STEPS = 200
"""A grown body's length is rounded to one part in this many, so that the fit can reuse its quadrature."""
_SPOTS, _PIXELS_PER_SPOT, _THOROUGH = 120, 20_000, 3
"""They limit how many spots of a picture are examined."""
_MOST_EXPLAINED = 3


class Search(NamedTuple):
    """The patches of one picture, and the one that was taken for each marker."""

    likeness: Likeness
    picks: list[Candidate | None]
    shift: float = 0.0
    """Where the base marker is missing, how far from its place something is that may be it, in body lengths."""

    @property
    def pixels(self) -> Array:
        """The (column, row) of each marker, or NaN."""
        return np.array([self.likeness.blobs.pixels[pick.blob] if pick else (math.nan,) * 2 for pick in self.picks])


class MarkerTracker(Tracker):
    """A tracker that measures one actuator's markers and shape through one fixed camera."""

    roundness: Annotated[float, Field(ge=0, le=1)] = 0.92
    """Usual ratio of a marker's short axis to its long one. A patch far below it is not taken for a marker."""
    tolerance: Annotated[float, Field(gt=0, le=0.2)] = 0.015
    """Largest RMS distance of the markers from a smooth curve, as a share of the length."""
    most_hidden: Annotated[int, Field(ge=0, le=3)] = 1
    """Most markers that may be hidden before a picture is refused. Three must always be seen."""
    clamped: bool = True
    """Whether the base stays in its place in the picture. If not, its direction is fitted to each picture."""
    learned: Learned = Learned()

    @model_validator(mode="after")
    def _describes_every_marker(self) -> Self:
        for name, values in self.learned:
            if name not in ("decoys", "backdrop") and len(values) not in (0, len(self.markers.names)):
                raise InvalidValueError(f"learned.{name} needs one value for each of {len(self.markers.names)} markers")
        if (np.diff(self.learned.spacing) <= 0).any():
            raise InvalidValueError(f"learned.spacing must rise, got {self.learned.spacing}")
        return self

    @classmethod
    def of_twin(cls, twin: BendTwin | None = None) -> Self:
        """Return the tracker for a twin's synthetic camera, with its exact calibration."""
        twin = twin or BendTwin()
        beam, camera = twin.beam, twin.camera
        return cls(
            length=beam.length,
            base_angle=beam.base_angle,
            tolerance=0.004 + 4 * camera.marker_noise,
            markers=camera.markers,
            lens=camera.lens(beam),
        )

    @property
    def is_clamped(self) -> bool:
        """Whether the base stays in its place in the picture."""
        return self.clamped

    @property
    def _may_hide(self) -> int:
        return min(self.most_hidden, len(self.markers.names) - 3)

    def locate(self, image: Image) -> Array:
        """Find the pixels (column, row) of the markers in an RGB image, of shape (M, 2). Hidden ones are NaN."""
        return self.search(image).pixels

    def search(self, image: Image, is_thorough: bool = False) -> Search:
        """Find the patches of an RGB image that look like markers, and follow the body through them.

        The likeliest patches are examined first. The rest follow if a marker is missing, or if `is_thorough`.
        """
        lens, layout, learned, image = self.lens, self.markers, self.learned, self._picture(image)
        body = Body(learned.spacing or layout.fractions, learned.kinks or (0.0,) * len(layout.names), self.base_angle)
        span = float(lens.scale((0.0, 0.0))) * self.length
        reach = complex(*lens.to_pixels((0.0, 0.0))), 1.3 * span * body.arcs[-1]
        most = max(_SPOTS, lens.width * lens.height // _PIXELS_PER_SPOT)
        counts = [most // 10 + 2 * len(layout.names), most * (_THOROUGH if is_thorough else 1)]
        for blobs in find_blobs(image, span * layout.diameter, colour_table(layout.colours), counts, reach):
            like = likeness(blobs, layout, learned, lens, self.length, self.roundness)
            candidates = like.candidates()
            if all(picks := follow(candidates, body, self.clamped)) and not is_thorough:
                break
        base = picks[0]
        if not self.clamped or all(picks) or (base and abs(base.position) < _IN_PLACE):
            return Search(like, picks)
        # If the camera has moved, the base is missing and some markers may pass for others.
        beyond = [[pick] for pick in picks[1:] if pick] if all(picks[1:]) else candidates[1:]
        first, *others = follow([candidates[0], *beyond], body, clamped=False)
        if first and all(others) and abs(first.position) >= BASE_RANGE:
            return Search(like, [None, *others], abs(first.position))
        shifts = [abs(each.position) for each in candidates[0] if abs(each.position) < BASE_RANGE and not base]
        return Search(like, picks, min(shifts, default=0.0))

    def measure(self, image: Image) -> Detection:
        """Measure the markers and the shape in an RGB image. If the body has grown, the shape is longer than `length`.

        Raises:
            MissingMarkersError: too few markers are seen, no body passes through them, or the camera has moved.
        """
        search = self.search(image)
        pixels = search.pixels
        markers = self.lens.to_plane(pixels)
        missing = tuple(compress(self.markers.names, np.isnan(pixels[:, 0])))
        backdrop = self.learned.backdrop
        if self.clamped and backdrop and (turn := camera_turn(backdrop, self._picture(image))) > _MAX_TURN:
            raise MissingMarkersError(
                f"the camera has turned by {math.degrees(turn):.1f} deg since the setup: learn the tracker again",
                missing,
            )
        if search.shift:
            raise MissingMarkersError(
                f"the base marker is not in its place, but a spot like it is {1e3 * self.length * search.shift:.0f} mm "
                "away. If the camera has moved, learn the tracker again; if the base moves, use --moving-base",
                missing,
            )
        # On a real body, a tip angle that is extrapolated from the markers before the tip is ten degrees off.
        has_tip = not self.learned.spacing or any(compress(search.picks, (s >= 1 for s in self.markers.fractions)))
        has_base = self.clamped or search.picks[0]
        if len(missing) > self._may_hide or not (has_base and has_tip):
            raise MissingMarkersError(f"{self._count(missing)} {self.diagnosis(image, search)}", missing)
        shape = self._spiral(*self._respaced(markers), None)
        if shape.residual > self.tolerance * self.length:
            raise MissingMarkersError(
                f"the markers found are {1e3 * shape.residual:.1f} mm from any smooth curve of {1e3 * self.length:g} "
                f"mm, and the tolerance is {1e3 * self.tolerance * self.length:.1f} mm: something else has a marker's "
                "colour, or the tracker's length or calibration is wrong"
                + f". Missing: {', '.join(missing)}"
                * bool(missing),
                missing,
            )
        return Detection(pixels, markers, shape)

    def diagnosis(self, image: Image, search: Search) -> str:
        """Say what the image shows where the first missing markers should be."""
        layout, taken = self.markers, {pick.blob for pick in search.picks if pick}
        found = np.array([pick.position if pick else np.nan for pick in search.picks], complex)
        expected = expected_positions(found, layout.fractions, self.base_angle) * self.length
        sentences = []
        for marker in np.flatnonzero(np.isnan(found) & ~np.isnan(expected))[:_MOST_EXPLAINED].tolist():
            point = expected[marker].real, expected[marker].imag
            gap = layout.fractions[marker] - layout.fractions[marker - 1] if marker else 2 * BASE_RANGE
            radius = max(gap / 2, layout.diameter) * self.length * float(self.lens.scale(point))
            where = self.lens.to_pixels(point), radius
            seen = explain(np.asarray(image), search.likeness, marker, layout.rgb()[marker], *where, taken)
            sentences.append(f'"{layout.names[marker]}" {seen}')
        return "; ".join(sentences)

    def fit(self, markers: ArrayLike, order: int | None = None) -> FittedSpiral:
        """Fit spirals of the tracker's length through markers (..., M, 2) in m, with the body's stretch taken out.

        The order is the highest that the markers fix, up to 4, or up to 3 for a learned tracker.
        """
        return self._spiral(self.unstretched(np.array(markers, float)), 1.0, order)

    def unstretched(self, markers: Array) -> Array:
        """Return markers (..., M, 2) with the spacing that they had in the setup picture, if there was one."""
        if not self.learned.spacing:
            return markers
        respaced = (self._respaced(each, may_grow=False)[0] for each in markers.reshape(-1, *markers.shape[-2:]))
        return np.reshape(list(respaced), markers.shape)

    @property
    def _spacing(self) -> Array:
        """The markers' arc lengths as shares of the length: as measured in the setup picture, or else as given."""
        spacing = np.array(self.learned.spacing or self.markers.fractions)
        return spacing / np.interp(1.0, self.markers.fractions, spacing)

    def _respaced(self, markers: Array, may_grow: bool = True) -> tuple[Array, float]:
        """Return markers (M, 2) with the proportions that they had in the setup picture, and the body's growth.

        A curve of fixed length would wiggle to take up the difference, and turn its tip by tens of degrees. So each
        chord keeps its direction, and is scaled to its share of the body's length. That length grows with the
        markers' distances. It does not shrink with them: they do so on the inside of a bend, where the body does not.
        """
        if not self.learned.spacing:
            return markers, 1.0
        points = markers @ (1, 1j)
        points[0] = np.nan_to_num(points[0])
        seen = np.union1d(0, np.flatnonzero(abs(points) > 0))  # A hidden marker is NaN or zero.
        if len(seen) < 2:
            return markers, 1.0
        measured = np.diff(measure_arcs(points[seen], self.base_angle if self.clamped else None))
        gaps = np.diff(self._spacing[seen]) * self.length
        growth = round(max(measured.sum() / gaps.sum(), 1.0) * _GROWTH_STEPS) / _GROWTH_STEPS if may_grow else 1.0
        points[seen[1:]] = points[0] + np.cumsum(np.diff(points[seen]) * gaps * growth / measured)
        return pairs(points), growth

    def _spiral(self, markers: Array, growth: float, order: int | None) -> FittedSpiral:
        markers, length = markers.copy(), self.length * growth
        base = markers[..., 0, :]
        base[np.isnan(base)] = 0.0  # The clamp does not move.
        if order is None:
            seen = np.isfinite(markers[..., 0]).sum(axis=-1).min(initial=len(self.markers.names))
            # Real markers are placed by hand, and a high order would follow the errors in their placing.
            most = (3 if seen > 5 else 2) if self.learned.spacing else 4
            order = int(min(max(seen - 2, 1) - (not self.clamped), most))
        base_angle = self.base_angle if self.clamped else None
        return fit_spiral(markers, self._spacing * length, order, base_angle, length=length)
