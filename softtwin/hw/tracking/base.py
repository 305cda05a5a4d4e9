"""What every tracker of the bending actuator gives, whether it follows markers or an outline."""

from abc import abstractmethod
from collections.abc import Mapping
from itertools import compress
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array
from softtwin.data.readers.images import Image
from softtwin.errors import InvalidValueError
from softtwin.parameters import Angle, Length, Parameters
from softtwin.physics.curves.markers import Lens, MarkerLayout
from softtwin.physics.curves.spiral_fit import FittedSpiral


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


class Tracker(Parameters):
    """The base class of the trackers, which measure points along one actuator through one fixed camera.

    Called with a batch of images, a tracker returns tip angles, so it is an `Estimator` for BendTrack.
    """

    robot: ClassVar[str] = "bend"
    in_body_frame: ClassVar[bool] = True

    length: Length = 0.15
    """Arc length from the base to the tip."""
    base_angle: Angle = 0.0
    """Direction of the clamp in the bending plane, where y is up."""
    markers: MarkerLayout = MarkerLayout()
    lens: Lens = Lens()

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

    @property
    def is_clamped(self) -> bool:
        """Whether the base stays in its place in the picture."""
        return True

    @property
    def _may_hide(self) -> int:
        """The most markers that may be hidden."""
        return 0

    @abstractmethod
    def locate(self, image: Image) -> Array:
        """Find the pixels (column, row) of the markers in an RGB image, of shape (M, 2). Those not found are NaN."""

    @abstractmethod
    def measure(self, image: Image) -> Detection:
        """Measure the markers and the shape in an RGB image. A picture that is refused raises `MissingMarkersError`."""

    @abstractmethod
    def fit(self, markers: ArrayLike, order: int | None = None) -> FittedSpiral:
        """Fit spirals of the tracker's length through markers (..., M, 2) in m."""

    def _picture(self, image: Image) -> Image:
        """Return the image as an array, if it is one that the tracker's camera could have taken."""
        image, shape = np.asarray(image), (self.lens.height, self.lens.width, 3)
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise InvalidValueError(
                f"the tracker is calibrated for colour images of type uint8, got shape {image.shape} and {image.dtype}"
            )
        if image.shape != shape:
            raise InvalidValueError(
                f"the tracker is calibrated for pictures of {shape[1]} by {shape[0]} pixels, but this one is "
                f"{image.shape[1]} by {image.shape[0]}: learn it from a picture of the same video or series"
            )
        return image

    def _count(self, missing: tuple[str, ...]) -> str:
        count = len(self.markers.names)
        return f"only {count - len(missing)} of {count} markers are seen. Missing: {', '.join(missing)}."

    def checked(self, markers: ArrayLike) -> Array:
        """Check markers (..., M, 2), and set hidden ones that come as zeros to NaN. Too few raise an error."""
        markers, count = checks.numbers("markers", markers, copy=True), len(self.markers.names)
        if markers.shape[-2:] != (count, 2) or np.isinf(markers).any():
            raise InvalidValueError(f"markers must be finite or NaN, of shape (..., {count}, 2); got {markers.shape}")
        hidden = np.isnan(markers).any(axis=-1)
        hidden[..., 1:] |= ~markers[..., 1:, :].any(axis=-1)  # Only the base can be at the origin.
        markers[hidden] = np.nan
        for row in hidden.reshape(-1, count)[hidden.sum(axis=-1).ravel() > self._may_hide]:
            names = tuple(compress(self.markers.names, row))
            raise MissingMarkersError(f"{self._count(names)} Check that nothing covers them", names)
        return markers

    def unstretched(self, markers: Array) -> Array:
        """Return markers (..., M, 2) as a body of the tracker's length would have them."""
        return markers

    def __call__(self, images: Any, pressures: Any = None) -> Array:
        """Return tip angles (n, 1) in rad, from the first camera of images (n, cameras, height, width, 3)."""
        shapes = (self.measure(views[0]).shape for views in images)
        return np.array([[shape.angle(shape.length)] for shape in shapes])
