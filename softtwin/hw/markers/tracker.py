"""Marker tracking: from a colour picture of the actuator to its markers and its shape."""

import cmath
import math
import statistics
from collections.abc import Mapping
from itertools import compress
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from softtwin import checks
from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.hw.markers.blobs import Image, find_blobs, palette
from softtwin.parameters import Angle, Length, Parameters
from softtwin.physics.curves.markers import Lens, MarkerLayout
from softtwin.physics.curves.spiral_fit import FittedSpiral, fit_spiral
from softtwin.sim.bend import BendTwin

_BASE_RANGE = 0.1
"""How far the base marker may be from the origin, as a share of the length."""
_MAX_CURVATURE = 9.0
"""The greatest curvature, times the length, that is looked for."""
_COMPRESSION = 0.12
"""The roundness that JPEG and video can take from every marker of a picture."""
_HIDDEN_COST = 12.0
_CHAINS = 8
"""The number of partial chains that the search keeps at each marker."""


class MissingMarkersError(InvalidValueError):
    """A picture shows too few markers. `missing` holds the names of those that it lacks."""

    def __init__(self, message: str, missing: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.missing = missing


class Detection(NamedTuple):
    """The markers and the shape that were measured in one picture. A hidden marker is NaN."""

    pixels: Array
    """The (column, row) of each marker, of shape (M, 2)."""
    markers: Array
    """The markers' positions in the bending plane, in m."""
    shape: FittedSpiral


class MarkerTracker(Parameters):
    """A tracker that measures one actuator's markers and shape through one fixed camera.

    Called with a batch of images, it returns tip angles, so it is an `Estimator` for BendTrack.
    """

    robot: ClassVar[str] = "bend"
    in_body_frame: ClassVar[bool] = True

    length: Length = 0.15
    """Arc length from the base marker to the tip."""
    base_angle: Angle = 0.0
    """Direction of the clamp in the bending plane, where y is up."""
    roundness: Annotated[float, Field(ge=0, le=1)] = 0.92
    """Lowest ratio of a marker's axes. Below it, and far below the others' ratios, a marker is partly covered."""
    tolerance: Annotated[float, Field(gt=0, le=0.2)] = 0.015
    """Largest distance of the markers from a smooth curve, as a share of the length."""
    most_hidden: Annotated[int, Field(ge=0, le=3)] = 1
    """Most markers that may be hidden before a picture is refused. Three must always be seen."""
    markers: MarkerLayout = MarkerLayout()
    lens: Lens = Lens()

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

    @classmethod
    def from_table(cls, table: Mapping[str, Any], source: object) -> Self:
        """Make a tracker from parsed TOML. No default can stand in for a camera's calibration."""
        tracker = super().from_table(table, source)
        if "homography" not in table.get("lens", ()):
            raise InvalidValueError(f"{source} has no lens.homography: make a tracker with softtwin markers learn")
        return tracker

    @property
    def arc_lengths(self) -> Array:
        """The markers' arc lengths from the base, in m."""
        return np.multiply(self.markers.fractions, self.length)

    def locate(self, image: Image) -> Array:
        """Find the pixels (column, row) of the markers in an RGB image, of shape (M, 2). Hidden ones are NaN."""
        lens, image = self.lens, np.asarray(image)
        if image.dtype != np.uint8 or image.shape != (lens.height, lens.width, 3):
            raise InvalidValueError(
                f"the tracker is calibrated for colour images of shape {(lens.height, lens.width, 3)} and type uint8, "
                f"got {image.shape} and {image.dtype}"
            )
        colours = palette(self.markers.colours)
        diameter = float(lens.scale((0.0, 0.0))) * self.markers.diameter * self.length
        seen = [
            (kind, blob)
            for kind, blobs in find_blobs(image, colours, diameter).items()
            for blob in blobs
            if blob.roundness >= self.roundness - _COMPRESSION and 0.7 < blob.diameter / diameter < 1.4
        ]
        positions = lens.to_plane(np.reshape([blob[:2] for _, blob in seen], (-1, 2))) @ (1, 1j) / self.length
        by_position = dict(zip(positions.tolist(), seen, strict=True))
        candidates = [[at for at in by_position if by_position[at][0] == kind] for kind in colours.kinds]
        chain = _best_chain(candidates, self.markers.fractions, self.base_angle)
        blobs = [None if position is None else by_position[position][1] for position in chain]
        usual = statistics.median([blob.roundness for blob in blobs if blob] or [1.0])
        least = min(self.roundness, 1 - 3 * (1 - usual))
        return np.array([blob[:2] if blob and blob.roundness >= least else (math.nan, math.nan) for blob in blobs])

    def measure(self, image: Image) -> Detection:
        """Measure the markers and the shape in an RGB image. Too few markers raise `MissingMarkersError`."""
        pixels = self.locate(image)
        markers = self.checked(self.lens.to_plane(pixels))
        shape = self.fit(markers)
        if shape.residual > self.tolerance * self.length:
            names = tuple(compress(self.markers.names, np.isnan(pixels[:, 0])))
            raise MissingMarkersError(
                f"the markers found are {1e3 * shape.residual:.1f} mm from any smooth curve of {1e3 * self.length:g} "
                f"mm, and the tolerance is {1e3 * self.tolerance * self.length:.1f} mm: something else has a marker's "
                "colour, or the tracker's length or calibration is wrong"
                + f". Missing: {', '.join(names)}"
                * bool(names),
                names,
            )
        return Detection(pixels, markers, shape)

    def checked(self, markers: ArrayLike) -> Array:
        """Check markers (..., M, 2), and set hidden ones that come as zeros to NaN. Too few raise an error."""
        markers, count = checks.numbers("markers", markers, copy=True), len(self.markers.names)
        if markers.shape[-2:] != (count, 2) or np.isinf(markers).any():
            raise InvalidValueError(f"markers must be finite or NaN, of shape (..., {count}, 2); got {markers.shape}")
        hidden = np.isnan(markers).any(axis=-1)
        hidden[..., 1:] |= ~markers[..., 1:, :].any(axis=-1)  # Only the base can be at the origin.
        markers[hidden] = np.nan
        for row in hidden.reshape(-1, count)[hidden.sum(axis=-1).ravel() > min(self.most_hidden, count - 3)]:
            names = tuple(compress(self.markers.names, row))
            raise MissingMarkersError(
                f"only {count - len(names)} of {count} markers are seen. Missing: {', '.join(names)}. "
                "Check that nothing covers them, and that the light and the camera are as they were",
                names,
            )
        return markers

    def unstretched(self, markers: Array) -> Array:
        """Return markers (..., M, 2) as a body of the tracker's length would have them. Real ones stay as they are."""
        return markers

    def fit(self, markers: ArrayLike, order: int | None = None) -> FittedSpiral:
        """Fit spirals through markers (..., M, 2) in m. The order is the highest that they fix, up to 4."""
        markers = np.array(markers, float)
        base = markers[..., 0, :]
        base[np.isnan(base)] = 0.0  # The clamp does not move.
        if order is None:
            seen = np.isfinite(markers[..., 0]).sum(axis=-1).min(initial=len(self.markers.names))
            order = int(min(max(seen - 2, 1), 4))
        return fit_spiral(markers, self.arc_lengths, order, self.base_angle, length=self.length)

    def __call__(self, images: Any, pressures: Any = None) -> Array:
        """Return tip angles (n, 1) in rad, from the first camera of images (n, cameras, height, width, 3)."""
        shapes = (self.measure(views[0]).shape for views in images)
        return np.array([self.base_angle + shape.modes[:1] for shape in shapes])


class _Chain(NamedTuple):
    """A partial assignment of blobs to markers, from the base on. Positions are complex, as shares of the length."""

    cost: float
    positions: list[complex | None]
    end: complex
    """The position of the last marker that is seen."""
    reached: float
    """The arc length of the last marker that is seen."""
    direction: complex
    """The last chord between two markers."""
    middle: float
    """The arc length at which the body points along the last chord."""
    curvature: float | None = None


def _best_chain(candidates: list[list[complex]], fractions: tuple[float, ...], base_angle: float) -> list[Any]:
    """Choose a candidate or None for each marker, by beam search for a smooth curve of length 1 from the origin."""
    clamp = _Chain(_HIDDEN_COST, [None], 0j, 0.0, cmath.rect(1, base_angle), 0.0)
    bases = (position for position in candidates[0] if abs(position) < _BASE_RANGE)
    chains = [clamp, *(clamp._replace(cost=3 * abs(base) / _BASE_RANGE, positions=[base], end=base) for base in bases)]
    for options, fraction in zip(candidates[1:], fractions[1:], strict=True):
        longer = [_Chain(chain.cost + _HIDDEN_COST, [*chain.positions, None], *chain[2:]) for chain in chains]
        longer += filter(None, (_extended(chain, position, fraction) for chain in chains for position in options))
        chains = sorted(longer, key=lambda chain: chain.cost)[:_CHAINS]
    return chains[0].positions


def _extended(chain: _Chain, position: complex, fraction: float) -> _Chain | None:
    """Return the chain with one more marker, or None if the body cannot reach it."""
    chord, arc = position - chain.end, fraction - chain.reached
    if position in chain.positions or not 0 < abs(chord) < 1.1 * arc + 0.02:
        return None
    middle = fraction - arc / 2
    curvature = cmath.phase(chord / chain.direction) / (middle - chain.middle)
    if abs(curvature) > _MAX_CURVATURE:
        return None
    # The turn between two chords says how much shorter than its arc a chord should be.
    half_turn = abs(curvature) * arc / 2 + 1e-9
    residual = (abs(chord) - arc * math.sin(half_turn) / half_turn) / (0.01 + arc * (0.03 + 0.25 * arc**2))
    change = 0.0 if chain.curvature is None else curvature - chain.curvature
    cost = chain.cost + residual**2 + (curvature / 8) ** 2 + (change / 2) ** 2
    return _Chain(cost, [*chain.positions, position], position, fraction, chord, middle, curvature)
