"""The data set of the bending actuator: markers seen at rest, under known pressures and payloads."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d

from softtwin import checks
from softtwin.agents.spiral_models.tables import read_markers
from softtwin.checks import Array
from softtwin.data import Header, Recording, write_recording
from softtwin.data.mapping import Log
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.hw.trackers import tracker_from_table
from softtwin.hw.tracking.base import Tracker
from softtwin.physics import Spiral, fit_spiral
from softtwin.rig import STEP, Origin

REFERENCE_FRACTIONS = np.array([1 / 3, 2 / 3, 1.0])
"""The arc lengths at which the paper scores a shape, as shares of the length."""

_MEASURED = {"pixels": "px", "pressure": "Pa", "payload": "kg"}
_TRUE = {"true_points": "m", "true_pressure": "Pa"}
_DERIVED = {"markers": "m", "coefficients": "1/m^(k+1)", "base_angle": "rad", "tip_angle": "rad"}


@dataclass(frozen=True)
class Samples:
    """N steady states of one actuator. The `true_` fields come only from a simulator, and serve only for scores."""

    tracker: Tracker
    origin: Origin
    pixels: Array
    """The markers' positions in the image, of shape (N, M, 2). A hidden marker is NaN, or zeros."""
    pressure: Array
    """The measured pressures, in Pa gauge, of shape (N,)."""
    payload: Array
    """The payloads, in kg, of shape (N,)."""
    true_points: Array | None = None
    """The true backbone's points at `REFERENCE_FRACTIONS`, in m, of shape (N, 3, 2)."""
    true_pressure: Array | None = None
    header: Header | None = field(default=None, repr=False)
    has_camera: bool = True
    """False for markers from a table. Their tracker then only says where they sit, and their pixels are nominal."""

    def __post_init__(self) -> None:
        pixels = checks.numbers("pixels", self.pixels, copy=True)
        pressure, payload = checks.finite("pressure", self.pressure), checks.finite("payload", self.payload, 0.0)
        shape = (pressure.size, len(self.tracker.markers.names), 2)
        if not pressure.size or (pixels.shape, pressure.shape, payload.shape) != (shape, shape[:1], shape[:1]):
            raise InvalidValueError(
                f"samples need pixels of shape (N, {shape[1]}, 2), and N pressures and payloads, with N above 0; "
                f"got shapes {pixels.shape}, {pressure.shape} and {payload.shape}"
            )
        pixels[~np.isfinite(pixels).all(axis=-1) | ~pixels.any(axis=-1)] = np.nan
        for name, value in zip(_MEASURED, (pixels, pressure, payload), strict=True):
            object.__setattr__(self, name, value)

    @property
    def markers(self) -> Array:
        """The markers' positions in the bending plane, in m, of shape (N, M, 2)."""
        return self.tracker.lens.to_plane(self.pixels)

    def reference_points(self) -> Array:
        """Return the true points if they are known, or else those of the curves through the markers."""
        if self.true_points is not None:
            return self.true_points
        return self.tracker.fit(self.markers).position(REFERENCE_FRACTIONS * self.tracker.length)

    def __len__(self) -> int:
        return len(self.pressure)

    def __getitem__(self, rows: Any) -> Self:
        changes: Any = {name: values[rows] for name, values in self._channels().items()}
        return replace(self, **changes)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Concatenate several data sets from one camera."""
        changes: Any = {name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._channels()}
        return replace(parts[-1], **changes)

    def save(self, path: FilePath, overwrite: bool = False, log: Log | None = None) -> None:
        """Write a recording. Beside the measurements it holds the paper's labels: the spiral of order 2.

        `log` holds further channels with a row for each sample, such as a video's time. A sample in which no
        marker is seen keeps its row, with NaN for its labels.
        """
        header, markers = self.header or Header("bend", self.origin), self.markers
        shape = hermite_fit(self.tracker, markers[self._is_seen], 2)
        derived = [markers]
        for label in (shape.coefficients, shape.base_angle, shape.angle(shape.length)):
            derived.append(np.full((len(self), *np.shape(label)[1:]), np.nan))
            derived[-1][self._is_seen] = label
        header = replace(header, notes={**header.notes, "tracker": self.tracker.to_toml()})
        if not self.has_camera:
            header = replace(header, notes={**header.notes, "has_camera": 0})
        further, units = ({}, {}) if log is None else (log.channels, log.units)
        with write_recording(path, header, units | _MEASURED | _DERIVED | _TRUE, overwrite, live=False) as writer:
            writer.append(further | self._channels() | dict(zip(_DERIVED, derived, strict=True)))

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` or `softtwin collect bend` wrote, or a table or recording with markers along the body.

        The frames of a video that the tracker refused are left out.
        """
        if h5py.is_hdf5(path) and Path(path).suffix.lower() != ".mat":
            with Recording(path) as recording:
                header = recording.header
                if header.robot != "bend" or not ("tracker" in header.notes or "body_markers" in recording):
                    raise InvalidValueError(
                        f"{path} is a recording of the {header.robot} robot with no markers in it: "
                        "make a data set with softtwin collect bend, or import the markers along an actuator"
                    )
                if "tracker" in header.notes:
                    names = [*_MEASURED, *filter(recording.__contains__, _TRUE)]
                    fields: Any = {name: recording[name][:] for name in names}
                    fields |= {"header": header, "has_camera": bool(header.notes.get("has_camera", 1))}
                    samples = cls(tracker_from(header.notes["tracker"], path), header.origin, **fields)
                    return samples[samples._is_seen]
        tracker, origin, markers, pressure, payload = read_markers(path)
        return cls(tracker, origin, tracker.lens.to_pixels(markers), pressure, payload, has_camera=False)

    @property
    def has_base_marker(self) -> bool:
        """Whether the first marker is measured. If it never changes, it only stands for the clamp."""
        base = self.pixels[:, 0]
        return self.has_camera or bool((base != base[0]).any())

    @property
    def _is_seen(self) -> checks.Mask:
        """A mask of the samples in which any marker is seen."""
        return np.asarray(np.isfinite(self.pixels).any(axis=(1, 2)))

    def _channels(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in _MEASURED | _TRUE if getattr(self, name) is not None}


def tracker_from(text: object, source: object) -> Tracker:
    """Parse the tracker that a data set or a model holds as TOML."""
    try:
        return tracker_from_table(tomllib.loads(str(text)), source)
    except tomllib.TOMLDecodeError as error:
        raise InvalidValueError(f"{source} has a damaged tracker: {error}") from None


def hermite_fit(tracker: Tracker, markers: Array, order: int) -> Spiral:
    """Fit the paper's label: the spiral that is fixed by the base, the tip and their two directions.

    The curve through all markers only counts whole turns, stands in for a tip or a pointer that is not seen, and
    chooses between the two mirrored spirals of order 2. Above that order the ends leave a whole family of spirals,
    and the label is a smooth one.
    """
    markers = tracker.unstretched(markers)
    whole, fractions = tracker.fit(markers), tracker.markers.fractions
    tip, angle = whole.position(tracker.length), whole.angle(tracker.length)
    if 1.0 in fractions:
        seen = markers[..., fractions.index(1.0), :]
        tip = np.where(np.isnan(seen), tip, seen)
        if fractions[-1] > 1:
            turn = np.angle((markers[..., -1, :] - seen) @ (1, 1j) * np.exp(-1j * angle))
            angle = angle + np.nan_to_num(turn)
    ends = np.stack([np.zeros_like(tip), tip], axis=-2)
    fit = fit_spiral(ends, (0.0, tracker.length), order, tracker.base_angle, angle)
    if order != 2:
        return fit
    between, other = REFERENCE_FRACTIONS[:-1] * tracker.length, fit.other
    first, second = (((each.position(between) - whole.position(between)) ** 2).sum((-1, -2)) for each in (fit, other))
    modes = np.where(np.expand_dims(second < first, -1), other.modes, fit.modes)
    return Spiral.from_modes(modes, fit.length, fit.base_angle, fit.origin)


def smooth_pressure(pressure: ArrayLike, width: float = 0.1, dt: float = STEP) -> Array:
    """Apply the paper's Gaussian moving average along the first axis. `width` is its σ in s, and may be 0."""
    pressure = checks.finite("pressure", pressure)
    sigma = checks.finite("width", width, 0.0) / checks.positive("dt", dt)
    if pressure.ndim == 0 or sigma == 0:
        return pressure
    return np.asarray(gaussian_filter1d(pressure, float(sigma), axis=0, mode="reflect", truncate=3.0))
