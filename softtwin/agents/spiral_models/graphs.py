"""What the actuator's models compute. Each function runs on NumPy arrays, and on torch tensors for export.

`xp` is the array library and `known` holds a model's constants. All are float64, and inputs are in SI units.
A table holds the coefficients of a bicubic B-spline over the pressure and the payload, both scaled to run from −1 to 1.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from softtwin.agents.model_file import export_module
from softtwin.checks import Array
from softtwin.errors import MissingExtraError

Constants = Mapping[str, Any]

SIGNATURES = {
    "shape": ({"pressure": "Pa", "payload": "kg"}, {"shape": "origin x and y in m, base angle and modes in rad"}),
    "payload": ({"pressure": "Pa", "shape": "see features"}, {"payload": "kg", "margin": "kg", "novelty": "1"}),
}
"""The inputs and the outputs of each kind of model, with their units."""


@dataclass(frozen=True)
class Graph:
    """A trained model that is not in a file yet. It is called like a `ModelFile`."""

    kind: str
    function: Callable[..., tuple[Any, ...]]
    known: Mapping[str, Array]
    features: int = 0
    """The width of a payload model's `shape` input."""

    def __call__(self, **inputs: Array) -> list[Array]:
        """The outputs, in the order of the kind's signature."""
        return list(self.function(np, self.known, *(inputs[name] for name in SIGNATURES[self.kind][0])))

    def to_onnx(self) -> Any:
        """The same as an ONNX model."""
        torch, graph = import_torch("Writing a model file"), self

        class Module(torch.nn.Module):  # type: ignore[name-defined]
            def __init__(self) -> None:
                super().__init__()
                for name, value in graph.known.items():
                    self.register_buffer(f"known_{name}", torch.tensor(np.array(value, float)))

            def forward(self, first: Any, second: Any) -> tuple[Any, ...]:
                known = {name: getattr(self, f"known_{name}") for name in graph.known}
                return graph.function(torch, known, first, second)

        inputs, outputs = SIGNATURES[self.kind]
        examples = {name: np.zeros((3, self.features) if name == "shape" else 3) for name in inputs}
        return export_module(Module(), examples, list(outputs))


def import_torch(feature: str) -> Any:
    """torch, if the whole [train] extra is there."""
    try:
        import onnxscript  # noqa: F401
        import torch
    except ImportError:
        raise MissingExtraError(feature, "train") from None
    return torch


def table_shape(xp: Any, known: Constants, pressure: Any, payload: Any) -> tuple[Any, ...]:
    """The shape, from a table."""
    pressures, _ = splines(xp, known["pressure_knots"], _scaled(known, 0, pressure))
    payloads, _ = splines(xp, known["payload_knots"], _scaled(known, 1, payload))
    return (_at_payload(payloads, _at_pressure(pressures, known["table"])),)


def table_payload(xp: Any, known: Constants, pressure: Any, markers: Any) -> tuple[Any, ...]:
    """The most likely payload, given noise in the markers and in the pressure. Hidden markers are NaN.

    The table gives the markers in units of their noise. The search starts at the best of a row of payloads,
    and takes Gauss-Newton steps. A pressure error moves the markers along `drift`, so that direction counts less.
    The table `doubt` is the log of how much the model's own uncertainty widens the interval.
    """
    hidden = xp.isnan(markers)
    seen = xp.where(hidden, xp.zeros_like(markers), xp.ones_like(markers))
    markers = xp.where(hidden, xp.zeros_like(markers), markers) / known["noise"]
    pressures, by_pressure = splines(xp, known["pressure_knots"], _scaled(known, 0, pressure))
    places = _at_pressure(pressures, known["table"]) * seen[:, None]
    drifts = _at_pressure(by_pressure * known["pressure_noise"], known["table"]) * seen[:, None]
    misses = places[:, 1:-1] - markers[:, None]
    payload = known["payload_knots"][1:-1][(misses * misses).sum(-1).argmin(-1)]
    for _ in range(3):
        payload = xp.clip(payload, -1.0, 1.0)
        payloads, by_payload = splines(xp, known["payload_knots"], payload)
        miss = markers - _at_payload(payloads, places)
        slope, drift = _at_payload(by_payload, places), _at_payload(payloads, drifts)
        information, pull = _product(slope, slope, drift) + 1e-9, _product(slope, miss, drift)
        payload = payload + pull / information
    squares = (_product(miss, miss, drift) - pull * pull / information) / (seen.sum(-1) - 1.0)
    middle, half = known["middle"][1], known["half"][1]
    reach = known["coverage"] * xp.exp(_at_payload(payloads, _at_pressure(pressures, known["doubt"]))[:, 0])
    return middle + half * payload, half * reach / xp.sqrt(information), xp.sqrt(abs(squares)) / (1.5 * reach)


def splines(xp: Any, knots: Any, at: Any) -> tuple[Any, Any]:
    """The cubic B-splines on evenly spaced `knots`, and their slopes, each of shape (B, knots)."""
    spacing = knots[1] - knots[0]
    away = (xp.clip(at, -1.0, 1.0)[:, None] - knots) / spacing
    outer, inner = _positive(2.0 - abs(away)), _positive(1.0 - abs(away))
    values = (outer * outer * outer - 4.0 * inner * inner * inner) / 6.0
    return values, xp.sign(away) * (4.0 * inner * inner - outer * outer) / (2.0 * spacing)


def network_shape(xp: Any, known: Constants, pressure: Any, payload: Any) -> tuple[Any, ...]:
    """The paper's forward model."""
    return (_network(xp, known, xp.stack([pressure, payload], -1)),)


def network_payload(xp: Any, known: Constants, pressure: Any, shape: Any) -> tuple[Any, ...]:
    """The paper's inverse model. It has no interval. A novelty of 1 is at the edge of the shapes that it has seen."""
    payload = _network(xp, known, xp.concatenate([shape, pressure[:, None]], -1))[:, 0]
    return payload, payload * known["no_margin"], xp.amax(abs(shape - known["middle"]) / known["half"], -1)


def _network(xp: Any, known: Constants, inputs: Any) -> Any:
    values = (inputs - known["input_mean"]) / known["input_scale"]
    for layer in range(sum(name.startswith("weight") for name in known)):
        values = (_positive(values) if layer else values) @ known[f"weight{layer}"] + known[f"bias{layer}"]
    return values * known["output_scale"] + known["output_mean"]


def _positive(values: Any) -> Any:
    return (values + abs(values)) / 2.0


def _scaled(known: Constants, axis: int, values: Any) -> Any:
    return (values - known["middle"][axis]) / known["half"][axis]


def _at_pressure(weights: Any, table: Any) -> Any:
    """Tables over the payload alone, of shape (B, knots, outputs)."""
    return (weights @ table.reshape(len(table), -1)).reshape(-1, *table.shape[1:])


def _at_payload(weights: Any, tables: Any) -> Any:
    return (weights[:, None] @ tables)[:, 0]


def _product(a: Any, b: Any, drift: Any) -> Any:
    """aᵀ (I + drift driftᵀ)⁻¹ b."""
    return (a * b).sum(-1) - (a * drift).sum(-1) * (b * drift).sum(-1) / (1.0 + (drift * drift).sum(-1))
