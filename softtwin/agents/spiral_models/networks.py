"""The two networks of Mei et al., trained by their recipe (section 5.1).

They give no batch size or scaling. Batches are Keras's default, and inputs and outputs are standardised.
The curvature goes in as Legendre modes, which are far less correlated than its powers.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from tqdm import trange

from softtwin.agents.spiral_models.graphs import Graph, import_torch, network_payload, network_shape
from softtwin.agents.spiral_models.samples import Samples, hermite_fit
from softtwin.checks import Array
from softtwin.physics import Spiral

FORWARD_LAYERS, INVERSE_LAYERS = (64, 32, 16), (16, 8)
EPOCHS, BATCH, LEARNING_RATE, DECAY = 200, 32, 1e-3, 5e-6


def as_vector(shape: Spiral) -> Array:
    """Pack a spiral's origin, base angle and modes into a vector of shape (..., order + 4)."""
    return np.concatenate([shape.origin, shape.base_angle[..., None], shape.modes], axis=-1)


def train_forward(samples: Samples, order: int, seed: int) -> Graph:
    """Train the network that predicts a spiral of this order from the pressure and the payload."""
    shapes = as_vector(hermite_fit(samples.tracker, samples.markers, order))
    constants = _train(np.column_stack([samples.pressure, samples.payload]), shapes, FORWARD_LAYERS, seed)
    return Graph("shape", network_shape, constants)


def train_inverse(samples: Samples, order: int, seed: int) -> Graph:
    """Train the network that predicts the payload from a spiral of this order and the pressure."""
    modes = hermite_fit(samples.tracker, samples.markers, order).modes
    constants = _train(np.column_stack([modes, samples.pressure]), samples.payload[:, None], INVERSE_LAYERS, seed)
    low, high = modes.min(axis=0), modes.max(axis=0)
    constants |= {"middle": (low + high) / 2, "half": 0.6 * (high - low) + 1e-9, "no_margin": np.array(np.nan)}
    return Graph("payload", network_payload, constants, order + 1)


def _train(inputs: Array, targets: Array, layers: Sequence[int], seed: int) -> dict[str, Array]:
    """Train ReLU layers from He-uniform weights, by Adam on the mean absolute error. Return the graph's constants."""
    torch = import_torch("Training the paper's networks")
    constants = {
        "input_mean": inputs.mean(axis=0),
        "input_scale": np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), 1.0),
        "output_mean": targets.mean(axis=0),
        "output_scale": targets.std(axis=0),
    }
    varies = constants["output_scale"] > 1e-12  # The base is fixed: there is nothing to learn of it.
    x = torch.tensor((inputs - constants["input_mean"]) / constants["input_scale"]).float()
    y = torch.tensor((targets - constants["output_mean"])[:, varies] / constants["output_scale"][varies]).float()

    generator = torch.Generator().manual_seed(seed)
    sizes = list(pairwise([x.shape[1], *layers, y.shape[1]]))
    weights = [torch.nn.init.kaiming_uniform_(torch.empty(size[::-1]), generator=generator) for size in sizes]
    biases = [torch.zeros(size[1]) for size in sizes]
    optimiser = torch.optim.Adam([each.requires_grad_() for each in weights + biases], LEARNING_RATE, fused=True)
    steps = 0
    for _ in trange(EPOCHS, desc="Training", unit="epoch", delay=1, leave=False, disable=None):
        for rows in torch.randperm(len(x), generator=generator).split(BATCH):
            values = x[rows]
            for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
                values = torch.nn.functional.linear(values.relu() if layer else values, weight, bias)
            optimiser.param_groups[0]["lr"] = LEARNING_RATE / (1 + DECAY * steps)
            optimiser.zero_grad()
            torch.nn.functional.l1_loss(values, y[rows]).backward()
            optimiser.step()
            steps += 1

    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        outputs = np.eye(len(varies))[varies] if layer == len(layers) else np.eye(len(bias))
        constants[f"weight{layer}"] = weight.detach().numpy().T @ outputs
        constants[f"bias{layer}"] = bias.detach().numpy() @ outputs
    return constants
