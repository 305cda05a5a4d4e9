"""The bending actuator's shape and payload models: training, saving, loading and predicting."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.agents.model_file import ModelCard, ModelFile, save_model
from softtwin.agents.spiral_models.graphs import SIGNATURES, Graph
from softtwin.agents.spiral_models.samples import Samples, hermite_fit, tracker_from
from softtwin.checks import Array, Mask
from softtwin.errors import InvalidValueError, unknown
from softtwin.files import FilePath
from softtwin.hw.markers.blobs import Image
from softtwin.hw.tracking.base import Tracker
from softtwin.physics import FittedSpiral, Spiral

METHODS = ("beam", "paper")
FEWEST_SAMPLES = 10

_TOLERANCE = 0.03
"""How far past the training range an input may be without a flag, as a share of that range."""
_ROWS_AT_ONCE = 2048


class ShapePrediction(NamedTuple):
    """The prediction of a shape model."""

    shape: Spiral
    outside: Mask
    """True where the pressure or the payload is outside the training range."""


class PayloadPrediction(NamedTuple):
    """The prediction of a payload model, in kg."""

    payload: Array
    low: Array | None
    """The lower end of the 95 % interval. The paper's network gives none."""
    high: Array | None
    """The upper end of the 95 % interval. The paper's network gives none."""
    outside: Mask
    """True where the pressure, the payload or the shape is unlike those of the training data."""


class Estimate(NamedTuple):
    """The shape and the payload estimated from one image and one pressure. `PayloadPrediction` explains the fields."""

    shape: FittedSpiral
    payload: float
    low: float | None
    high: float | None
    outside: bool
    pixels: Array
    """The markers' positions in the image, of shape (M, 2)."""


class _Model:
    """The base class of both models. A model holds a marker tracker, which makes it an `Estimator` for BendTrack."""

    kind: ClassVar[str]
    robot = "bend"
    in_body_frame = True

    def __init__(self, run: Callable[..., list[Any]], card: ModelCard, source: object = "the model") -> None:
        self._run, self.card, self.origin = run, card, card.origin
        self._has_camera: bool = card.details.get("has_camera", True)
        try:
            self.tracker: Tracker = tracker_from(card.details["tracker"], source)
            self.method: str = card.details["method"]
            self.range: dict[str, list[float]] = card.details["range"]
        except KeyError as error:
            raise InvalidValueError(f"{source} is not a whole {self.kind} model: it lacks {error}") from None
        self.trained_tracker = self.tracker
        """The tracker of the training data, whose length and mounting the model's shapes have."""

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Open a model file. It runs without torch."""
        file = ModelFile(path, cls.kind)
        return cls(file, file.card, path)

    @classmethod
    def train(cls, samples: Samples, method: str = "beam", order: int = 2, seed: int = 0) -> Self:
        """Train by the default method, or by the paper's recipe on spirals of this `order`."""
        from softtwin.agents.spiral_models.networks import train_forward, train_inverse
        from softtwin.agents.spiral_models.posterior import Posterior

        if method not in METHODS:
            raise unknown("method", method, METHODS)
        if len(samples) < FEWEST_SAMPLES or np.ptp(samples.payload) == 0:
            raise InvalidValueError(
                f"training needs at least {FEWEST_SAMPLES} samples with two different payloads; got {len(samples)} "
                f"with {len(set(samples.payload.tolist()))}"
            )
        details: dict[str, Any] = {"method": method, "samples": len(samples), "seed": seed}
        if method == "paper":
            details |= {"order": checks.whole("order", order, 0, 10), "features": "the Hermite fit's modes in rad"}
            graph = (train_forward if cls.kind == "shape" else train_inverse)(samples, order, seed)
        else:
            posterior = Posterior.fit(samples, seed)
            details |= {**posterior.facts(), "features": "x and y of each marker in m"}
            graph = posterior.shape_graph() if cls.kind == "shape" else posterior.payload_graph()
        loads = {"pressure": samples.pressure, "payload": samples.payload}
        details["range"] = {name: [float(values.min()), float(values.max())] for name, values in loads.items()}
        details["inputs"], details["outputs"] = SIGNATURES[cls.kind]
        details["tracker"] = samples.tracker.to_toml()
        if not samples.has_camera:
            details |= {"has_camera": False, "has_base_marker": samples.has_base_marker}
        return cls(graph, ModelCard(cls.kind, "bend", samples.origin, details))

    def save(self, path: FilePath, overwrite: bool = False) -> None:
        """Write one ONNX file. This needs the [train] extra."""
        if not isinstance(self._run, Graph):
            raise InvalidValueError("this model came from a file: copy that")
        save_model(path, self._run.to_onnx(), self.card, overwrite)

    def check(self, tracker: Tracker) -> None:
        """Refuse a tracker whose markers are not where this model's are."""
        ours, theirs = self.tracker.arc_lengths, tracker.arc_lengths
        if ours.shape != theirs.shape or abs(ours - theirs).max() > 0.02 * ours[-1]:
            raise InvalidValueError(
                f"the model is of an actuator with markers at {np.round(1e3 * ours, 1).tolist()} mm, not at "
                f"{np.round(1e3 * theirs, 1).tolist()} mm"
            )

    def use(self, tracker: Tracker) -> None:
        """Switch to the tracker of another camera that sees the same actuator."""
        self.check(tracker)
        self.tracker, self._has_camera = tracker, True

    def __call__(self, images: Any, pressures: Array) -> Array:
        """Return tip angles (n, 1) in rad, from images (n, cameras, height, width, 3)."""
        return self._camera()(images)

    def _camera(self) -> Tracker:
        if not self._has_camera:
            raise InvalidValueError(
                "this model was trained on a table of markers, so it knows no camera: make a tracker with softtwin "
                "markers learn, and give it with --tracker or to `use`"
            )
        return self.tracker

    def _outputs(self, batch: tuple[int, ...], **inputs: Array) -> list[Array]:
        """Run the graph on flat inputs, and return its outputs in the batch shape."""
        starts = range(0, max(len(inputs["pressure"]), 1), _ROWS_AT_ONCE)
        parts = [self._run(**{name: x[at : at + _ROWS_AT_ONCE] for name, x in inputs.items()}) for at in starts]
        return [np.concatenate(each).reshape(batch + each[0].shape[1:]) for each in zip(*parts, strict=True)]

    def _outside(self, name: str, values: Array) -> Mask:
        low, high = self.range[name]
        return abs(values - (low + high) / 2) > (0.5 + _TOLERANCE) * (high - low)


class ShapeModel(_Model):
    """The forward model: from pressure and payload to shape."""

    kind = "shape"

    def predict(self, pressure: ArrayLike, payload: ArrayLike) -> ShapePrediction:
        """Predict the shapes at these pressures in Pa gauge and payloads in kg, which broadcast to a batch."""
        pressure, payload = checks.finite("pressure", pressure), checks.finite("payload", payload, 0.0)
        batch = checks.common_shape(pressure=pressure.shape, payload=payload.shape)
        pressure, payload = np.broadcast_arrays(pressure, payload)
        (vector,) = self._outputs(batch, pressure=pressure.flatten(), payload=payload.flatten())
        shape = Spiral.from_modes(vector[..., 3:], self.trained_tracker.length, vector[..., 2], vector[..., :2])
        return ShapePrediction(shape, self._outside("pressure", pressure) | self._outside("payload", payload))


class PayloadModel(_Model):
    """The inverse model: from shape and pressure to payload."""

    kind = "payload"

    def predict(self, markers: ArrayLike, pressure: ArrayLike) -> PayloadPrediction:
        """Predict payloads from markers (..., M, 2) in m, NaN where hidden, and pressures (...) in Pa gauge.

        Markers count from the base. If the training table had no marker on the base, these need none either.
        """
        markers, measures_base = checks.numbers("markers", markers), self.card.details.get("has_base_marker", True)
        if not measures_base and markers.shape[-2:] == (len(self.tracker.arc_lengths) - 1, 2):
            markers = np.insert(markers, 0, 0.0, axis=-2)
        markers, pressure = self.tracker.checked(markers), checks.finite("pressure", pressure)
        batch = checks.common_shape(markers=markers.shape[:-2], pressure=pressure.shape)
        pressure = np.broadcast_to(pressure, batch)
        markers = np.broadcast_to(markers, batch + markers.shape[-2:]).reshape(-1, *markers.shape[-2:])
        if self.method == "paper":
            features = hermite_fit(self.trained_tracker, markers, self.card.details["order"]).modes.copy()
        else:
            features = markers.reshape(len(markers), 2 * markers.shape[1]).copy()
            if not measures_base:
                features[:, :2] = np.nan
        payload, margin, novelty = self._outputs(batch, pressure=pressure.flatten(), shape=features)
        outside = self._outside("pressure", pressure) | self._outside("payload", payload) | (novelty > 1)
        if self.method == "paper":
            return PayloadPrediction(payload[()], None, None, outside)
        return PayloadPrediction(payload[()], payload - margin, payload + margin, outside)

    def estimate(self, image: Image, pressure: float) -> Estimate:
        """Estimate the shape and the payload from an RGB image and the pressure in Pa gauge.

        Raises:
            MissingMarkersError: the image shows too few markers.
        """
        if np.ndim(pressure):
            raise InvalidValueError(f"pressure must be one number for one image, got shape {np.shape(pressure)}")
        detection = self._camera().measure(image)
        payload, *interval, outside = self.predict(detection.markers, pressure)
        low, high = (None if mass is None else float(mass) for mass in interval)
        return Estimate(detection.shape, float(payload), low, high, bool(outside), detection.pixels)


def load_model(path: FilePath) -> ShapeModel | PayloadModel:
    """Open a shape model or a payload model."""
    file = ModelFile(path, ShapeModel.kind, PayloadModel.kind)
    return (ShapeModel if file.card.kind == ShapeModel.kind else PayloadModel)(file, file.card, path)
