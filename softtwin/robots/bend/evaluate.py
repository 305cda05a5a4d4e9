"""Scoring the actuator's models on a data set."""

from dataclasses import replace
from typing import Any

import numpy as np

from softtwin.agents.spiral_models import PayloadModel, ShapeModel, load_model
from softtwin.agents.spiral_models.samples import REFERENCE_FRACTIONS, Samples
from softtwin.checks import Array
from softtwin.files import FilePath

SHAPE_SCORES = "one_third_error_pct", "two_thirds_error_pct", "tip_error_pct"


def evaluate(model_path: FilePath, data_path: FilePath) -> dict[str, Any]:
    """Score a shape or payload model file on a data set."""
    return score(load_model(model_path), Samples.load(data_path))


def score(model: ShapeModel | PayloadModel, samples: Samples) -> dict[str, Any]:
    """Return a model's mean absolute errors, in percent of the length or of the model's payload range.

    `estimated` says that the data have no true shapes, so that the markers stood in. `outside` counts the
    samples that the model flags; they are scored too.
    """
    model.check(samples.tracker)
    if not samples.has_camera:  # A table does not say which marker is the tip, and the model does.
        samples = replace(samples, tracker=model.trained_tracker.replace(lens=samples.tracker.lens))
    result: dict[str, Any] = {"kind": model.kind, "method": model.method, "samples": len(samples)}
    result |= {"origin": samples.origin, "model_origin": model.card.origin}
    if isinstance(model, ShapeModel):
        result |= dict(zip(SHAPE_SCORES, shape_errors(model, samples).mean(axis=0).tolist(), strict=True))
        outside = model.predict(samples.pressure, samples.payload).outside
        return result | {"estimated": samples.true_points is None, "outside": int(outside.sum())}
    _, low, high, outside = model.predict(samples.markers, samples.pressure)
    result["payload_error_pct"] = float(payload_errors(model, samples).mean())
    if low is not None and high is not None:
        result["coverage_pct"] = 100 * float(np.mean((low <= samples.payload) & (samples.payload <= high)))
    return result | {"estimated": False, "outside": int(outside.sum())}


def shape_errors(model: ShapeModel, samples: Samples) -> Array:
    """Return the errors at the three reference points, in percent of the length, of shape (N, 3)."""
    shape = model.predict(samples.pressure, samples.payload).shape
    length = min(shape.length, samples.tracker.length)  # A model from a table counts a pointer as part of the body.
    errors = shape.position(REFERENCE_FRACTIONS * length) - samples.reference_points()
    return np.asarray(100 * np.linalg.norm(errors, axis=-1) / length)


def payload_errors(model: PayloadModel, samples: Samples) -> Array:
    """Return the absolute errors, in percent of the model's payload range, of shape (N,)."""
    low, high = model.range["payload"]
    return 100 * abs(model.predict(samples.markers, samples.pressure).payload - samples.payload) / (high - low)
