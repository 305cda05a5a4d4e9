"""The torch networks that estimate the arm's pose from its cameras, and their export to ONNX."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from softtwin.agents.model_file import export_module
from softtwin.agents.vision import HEIGHT, WIDTH
from softtwin.agents.vision.frames import CAMERAS
from softtwin.errors import InvalidValueError, MissingExtraError
from softtwin.files import FilePath

try:
    import onnx
    import onnxscript  # noqa: F401  (Only the export needs it, but its absence must show before training.)
    import torch
    from torch import Tensor, nn
    from torch.nn import functional
except ImportError:
    raise MissingExtraError("training a vision estimator", "train") from None

POSE_SCALE = math.radians(20)
"""The pose in rad that a network's output of 1 stands for."""
PRESSURE_SCALE = 30e3
"""The lower pressure p̄ in Pa that a network's input of 1 stands for."""

_POOLS = (5, 4, 2)


@dataclass(frozen=True)
class Recipe:
    """The settings with which AdamW trains a network."""

    epochs: int
    batch: int
    learning_rate: float
    weight_decay: float
    anneal: bool
    """Whether the learning rate falls to zero by the end."""
    max_samples: float = math.inf
    """The most samples to train on, over all epochs. Unlike a time limit, it keeps the run repeatable."""

    def steps(self, rows: int) -> int:
        """Return the number of optimiser steps in a whole run on a data set of this many rows."""
        return int(min(self.epochs * max(1, rows // self.batch), self.max_samples / self.batch))


class Network(nn.Module):
    """A network that estimates the pose from the frames of some `cameras`, and optionally the lower pressure p̄.

    Its stages are `preprocess`, `features` and `head`. The first has no weights, so training applies it only once
    to a data set.
    """

    recipe: ClassVar[Recipe]
    activation: Callable[[Tensor], Tensor]
    hidden: nn.Linear
    out: nn.Linear

    def __init__(self, cameras: tuple[int, ...], lower_pressure: bool) -> None:
        super().__init__()
        self.cameras, self.lower_pressure = cameras, lower_pressure

    def preprocess(self, images: Tensor) -> Tensor:
        """Select the cameras from uint8 frames (n, 3, height, width), and resize them. The result is in grey levels."""
        if len(self.cameras) < CAMERAS:
            images = images.index_select(1, torch.tensor(self.cameras))
        if not torch.compiler.is_compiling() and images.shape[-2:] == (HEIGHT, WIDTH):
            return images.float()
        return functional.interpolate(images.float(), (HEIGHT, WIDTH), mode="bilinear")

    def features(self, frames: Tensor) -> Tensor:
        """Return the input of the last two layers, from preprocessed frames."""
        raise NotImplementedError

    def head(self, features: Tensor, pressures: Tensor | None) -> Tensor:
        """Return the pose divided by `POSE_SCALE`."""
        if self.lower_pressure and pressures is not None:
            features = torch.cat([features, pressures.amin(1, keepdim=True) / PRESSURE_SCALE], 1)
        return self.out(self.activation(self.hidden(features)))

    def forward(self, images: Tensor, pressures: Tensor | None = None) -> Tensor:
        """Return poses (n, 2) in rad, from uint8 frames (n, 3, height, width) and pressures (n, 3) in Pa gauge."""
        return POSE_SCALE * self.head(self.features(self.preprocess(images)), pressures)

    def loss(self, frames: Tensor, pressures: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss to minimise, and the mean squared error of the pose divided by `POSE_SCALE`."""
        error = functional.mse_loss(self.head(self.features(frames), pressures), poses / POSE_SCALE)
        return error, error

    def to_onnx(self) -> onnx.ModelProto:
        """Export `forward` as an ONNX model, which takes frames of any resolution."""
        examples = {"images": torch.zeros(2, CAMERAS, HEIGHT, WIDTH, dtype=torch.uint8)}
        if self.lower_pressure:
            examples["pressures"] = torch.zeros(2, CAMERAS)
        # The exporter's optimiser would fold and rename the weights that `load_onnx` looks for. ONNX Runtime
        # optimises the graph anyway. From opset 19 on, its AveragePool is several times slower.
        axes = {"images": {2: "height", 3: "width"}}
        return export_module(self, examples, ["pose"], axes, optimize=False, opset_version=18)

    def load_onnx(self, path: FilePath) -> None:
        """Load the layers' weights from a model file, to fine-tune them."""
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        # Older files have the weights' names with underscores, and call the `embed` layer `code`.
        stored = {tensor.name.replace("_", ".").replace("code.", "embed."): tensor for tensor in graph.initializer}
        for name, weights in self.state_dict().items():
            if "." not in name:  # A parameter outside the layers is used only by the loss.
                continue
            if name not in stored or tuple(stored[name].dims) != weights.shape:
                raise InvalidValueError(f"{path} has been changed since it was trained: it lacks the weights {name}")
            weights.copy_(torch.tensor(onnx.numpy_helper.to_array(stored[name])))


class PaperNetwork(Network):
    """The network of Hofer et al., with their recipe. With three cameras and no p̄ it has 9,378 parameters."""

    recipe = Recipe(epochs=100, batch=128, learning_rate=1e-3, weight_decay=0.01, anneal=False)
    activation = staticmethod(functional.relu)

    def __init__(self, cameras: tuple[int, ...] = (0, 1, 2), lower_pressure: bool = False) -> None:
        super().__init__(cameras, lower_pressure)
        self.convs = nn.ModuleList(nn.Conv2d(*pair, 3, padding=1) for pair in ((len(cameras), 4), (4, 8), (8, 16)))
        self.hidden, self.out = nn.Linear(192 + lower_pressure, 40), nn.Linear(40, 2)

    def features(self, frames: Tensor) -> Tensor:
        """Apply three rounds of convolution, ReLU and max pooling. The last two commute, so pooling goes first."""
        maps = frames.to(torch.float32, memory_format=torch.channels_last, copy=True).mul_(1 / 127.5).sub_(1)
        for conv, size in zip(self.convs, _POOLS, strict=True):
            maps = functional.max_pool2d(conv(maps), size).relu()
        return maps.contiguous().view(-1, 192)  # `flatten` exports to a slower graph.


class DefaultNetwork(Network):
    """A network with one encoder that all cameras share, and a head that joins their embeddings.

    Sharing lets each sample train the encoder three times. Each frame is halved in size and divided by its mean,
    which removes the LEDs' brightness.
    """

    recipe = Recipe(epochs=80, batch=32, learning_rate=3e-3, weight_decay=0.1, anneal=True, max_samples=1e6)
    activation = staticmethod(functional.silu)

    def __init__(self, cameras: tuple[int, ...] = (0, 1, 2), lower_pressure: bool = False) -> None:
        super().__init__(cameras, lower_pressure)
        self.fine, self.coarse = nn.Conv2d(16, 32, 2), nn.Conv2d(32, 32, 3, stride=2)
        self.gather, self.embed = nn.Linear(32 * 6 * 9, 96), nn.Linear(96, 64)
        self.hidden, self.out = nn.Linear(64 * len(cameras) + lower_pressure, 128), nn.Linear(128, 2)
        self.alone = nn.Parameter(torch.zeros(len(cameras), 64, 2))
        self.coarse.weight.data = self.coarse.weight.data.contiguous(memory_format=torch.channels_last)

    def preprocess(self, images: Tensor) -> Tensor:
        """Return frames of half the size, of shape (n, cameras, 60, 80)."""
        return functional.avg_pool2d(super().preprocess(images), 2)

    def features(self, frames: Tensor) -> Tensor:
        """Return the cameras' embeddings, side by side."""
        maps = frames.reshape(-1, 1, HEIGHT // 2, WIDTH // 2).to(torch.float32, copy=True)
        maps = maps.div_(maps.mean((1, 2, 3), keepdim=True) + 1).sub_(1)
        # `fine` is a 2 × 2 convolution over patches of 4 × 4 pixels. It runs faster as the equal 8 × 8 convolution.
        kernel = functional.pixel_shuffle(self.fine.weight, 4).clone(memory_format=torch.channels_last)
        maps = self.coarse(functional.conv2d(maps, kernel, self.fine.bias, stride=4).relu_()).relu_()
        hidden = functional.silu(self.gather(maps.permute(0, 2, 3, 1).flatten(1)))
        return functional.silu(self.embed(hidden)).reshape(-1, self.embed.out_features * len(self.cameras))

    def loss(self, frames: Tensor, pressures: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and the mean squared error, like `Network.loss`.

        The loss is the RMS error, plus half that of a linear estimate from each camera alone. The second term makes
        the encoder learn sooner.
        """
        features, targets = self.features(frames), poses / POSE_SCALE
        error = functional.mse_loss(self.head(features, pressures), targets)
        alone = features.unflatten(1, (-1, 64)).transpose(0, 1) @ self.alone
        return (error + 1e-12).sqrt() + 0.5 * ((alone - targets).square().mean() + 1e-12).sqrt(), error


NETWORKS: dict[str, type[Network]] = {"default": DefaultNetwork, "paper": PaperNetwork}
