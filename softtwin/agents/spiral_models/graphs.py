"""The functions that the actuator's models compute. Each runs on NumPy arrays, and on torch tensors for export.

`xp` is the array library and `constants` holds a model's constants. All are float64, and inputs are in SI units.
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
    constants: Mapping[str, Array]
    features: int = 0
    """The width of a payload model's `shape` input."""

    def __call__(self, **inputs: Array) -> list[Array]:
        """Run the model, and return its outputs in the order of `SIGNATURES`."""
        return list(self.function(np, self.constants, *(inputs[name] for name in SIGNATURES[self.kind][0])))

    def to_onnx(self) -> Any:
        """Export the function and its constants as an ONNX model."""
        torch, graph = import_torch("Writing a model file"), self

        class Module(torch.nn.Module):  # type: ignore[name-defined]
            def __init__(self) -> None:
                super().__init__()
                for name, value in graph.constants.items():
                    self.register_buffer(f"constant_{name}", torch.tensor(np.array(value, float)))

            def forward(self, first: Any, second: Any) -> tuple[Any, ...]:
                constants = {name: getattr(self, f"constant_{name}") for name in graph.constants}
                return graph.function(torch, constants, first, second)

        inputs, outputs = SIGNATURES[self.kind]
        examples = {name: np.zeros((3, self.features) if name == "shape" else 3) for name in inputs}
        return export_module(Module(), examples, list(outputs))


def import_torch(feature: str) -> Any:
    """Import and return torch, or raise an error that names `feature` if the [train] extra is incomplete."""
    try:
        import onnxscript  # noqa: F401
        import torch
    except ImportError:
        raise MissingExtraError(feature, "train") from None
    return torch


def table_shape(xp: Any, constants: Constants, pressure: Any, payload: Any) -> tuple[Any, ...]:
    """Return the shape at a pressure and a payload, by interpolation in a table."""
    pressures, _ = splines(xp, constants["pressure_knots"], _scaled(constants, 0, pressure))
    payloads, _ = splines(xp, constants["payload_knots"], _scaled(constants, 1, payload))
    return (_at_payload(payloads, _at_pressure(pressures, constants["table"])),)


def table_payload(xp: Any, constants: Constants, pressure: Any, markers: Any) -> tuple[Any, ...]:
    """Return the most likely payload, given noise in the markers and in the pressure. Hidden markers are NaN.

    The table gives the markers in units of their noise. The search starts at the best of a row of payloads,
    and takes Gauss-Newton steps. A pressure error moves the markers along `drift`, so that direction counts less.
    The table `widening` is the log of how much the model's own uncertainty widens the interval.
    """
    hidden = xp.isnan(markers)
    seen = xp.where(hidden, xp.zeros_like(markers), xp.ones_like(markers))
    markers = xp.where(hidden, xp.zeros_like(markers), markers) / constants["noise"]
    pressures, by_pressure = splines(xp, constants["pressure_knots"], _scaled(constants, 0, pressure))
    positions = _at_pressure(pressures, constants["table"]) * seen[:, None]
    drifts = _at_pressure(by_pressure * constants["pressure_noise"], constants["table"]) * seen[:, None]
    residuals = positions[:, 1:-1] - markers[:, None]
    payload = constants["payload_knots"][1:-1][(residuals * residuals).sum(-1).argmin(-1)]
    for _ in range(3):
        payload = xp.clip(payload, -1.0, 1.0)
        payloads, by_payload = splines(xp, constants["payload_knots"], payload)
        residual = markers - _at_payload(payloads, positions)
        slope, drift = _at_payload(by_payload, positions), _at_payload(payloads, drifts)
        information, gradient = _product(slope, slope, drift) + 1e-9, _product(slope, residual, drift)
        payload = payload + gradient / information
    squares = (_product(residual, residual, drift) - gradient * gradient / information) / (seen.sum(-1) - 1.0)
    middle, half = constants["middle"][1], constants["half"][1]
    z = constants["coverage"] * xp.exp(_at_payload(payloads, _at_pressure(pressures, constants["widening"]))[:, 0])
    return middle + half * payload, half * z / xp.sqrt(information), xp.sqrt(abs(squares)) / (1.5 * z)


def splines(xp: Any, knots: Any, at: Any) -> tuple[Any, Any]:
    """Evaluate the cubic B-splines on evenly spaced `knots`, and their slopes, each of shape (B, knots)."""
    spacing = knots[1] - knots[0]
    offset = (xp.clip(at, -1.0, 1.0)[:, None] - knots) / spacing
    outer, inner = _positive(2.0 - abs(offset)), _positive(1.0 - abs(offset))
    values = (outer * outer * outer - 4.0 * inner * inner * inner) / 6.0
    return values, xp.sign(offset) * (4.0 * inner * inner - outer * outer) / (2.0 * spacing)


def network_shape(xp: Any, constants: Constants, pressure: Any, payload: Any) -> tuple[Any, ...]:
    """Run the paper's forward network, from pressure and payload to shape."""
    return (_network(xp, constants, xp.stack([pressure, payload], -1)),)


def network_payload(xp: Any, constants: Constants, pressure: Any, shape: Any) -> tuple[Any, ...]:
    """Run the paper's inverse network, which gives no interval. A novelty of 1 is at the edge of its training data."""
    payload = _network(xp, constants, xp.concatenate([shape, pressure[:, None]], -1))[:, 0]
    return payload, payload * constants["no_margin"], xp.amax(abs(shape - constants["middle"]) / constants["half"], -1)


def _network(xp: Any, constants: Constants, inputs: Any) -> Any:
    values = (inputs - constants["input_mean"]) / constants["input_scale"]
    for layer in range(sum(name.startswith("weight") for name in constants)):
        values = (_positive(values) if layer else values) @ constants[f"weight{layer}"] + constants[f"bias{layer}"]
    return values * constants["output_scale"] + constants["output_mean"]


def _positive(values: Any) -> Any:
    return (values + abs(values)) / 2.0


def _scaled(constants: Constants, axis: int, values: Any) -> Any:
    return (values - constants["middle"][axis]) / constants["half"][axis]


def _at_pressure(weights: Any, table: Any) -> Any:
    """Interpolate in the pressure. The result is a table over the payload alone, of shape (B, knots, outputs)."""
    return (weights @ table.reshape(len(table), -1)).reshape(-1, *table.shape[1:])


def _at_payload(weights: Any, tables: Any) -> Any:
    return (weights[:, None] @ tables)[:, 0]


def _product(a: Any, b: Any, drift: Any) -> Any:
    """Return the inner product aᵀ (I + drift driftᵀ)⁻¹ b."""
    return (a * b).sum(-1) - (a * drift).sum(-1) * (b * drift).sum(-1) / (1.0 + (drift * drift).sum(-1))
