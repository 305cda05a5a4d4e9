"""The torch networks that estimate the arm's pose from its cameras."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

from softtwin.agents.vision import HEIGHT, WIDTH
from softtwin.agents.vision.frames import CAMERAS
from softtwin.agents.vision.layers import LocalContrast
from softtwin.agents.vision.pooled import POOL, PooledConvolution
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

_POOLS = (POOL, 4, 2)
_EMBEDDING = 64
_MIN_BATCH = 24


@dataclass(frozen=True)
class Recipe:
    """The settings with which a network is trained."""

    epochs: int
    batch: int
    learning_rate: float
    weight_decay: float
    anneal: bool
    """Whether the learning rate falls to zero by the end."""
    max_samples: float = math.inf
    """The most samples to train on, over all epochs. Unlike a time limit, it keeps the run repeatable."""
    soap: bool = False
    """Whether the optimiser is SOAP, and not AdamW."""
    vary: bool = False
    """Whether each frame gets a random camera response, each time that it is used."""
    min_steps: int = 0
    """The number of steps that a short run tries to reach, by taking smaller batches."""

    def suited_to(self, rows: int) -> "Recipe":
        """Return the recipe with the batch that suits a data set of this many rows."""
        smaller = max(_MIN_BATCH, self.epochs * rows // self.min_steps) if self.min_steps else self.batch
        return replace(self, batch=min(self.batch, smaller))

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

    def views(self, features: Tensor) -> Tensor | None:
        """Return each camera's own pose (n, cameras, 2) divided by `POSE_SCALE`, unless the layers mix the cameras."""
        return None

    def shift(self, offset: Tensor) -> None:
        """Add `offset` times `POSE_SCALE` to every pose that the network gives."""
        self.out.bias.data += offset

    def forward(self, images: Tensor, pressures: Tensor | None = None) -> Tensor:
        """Return poses (n, 2) in rad, from uint8 frames (n, 3, height, width) and pressures (n, 3) in Pa gauge."""
        return POSE_SCALE * self.head(self.features(self.preprocess(images)), pressures)

    def loss(self, frames: Tensor, pressures: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss to minimise, and the mean squared error of the pose divided by `POSE_SCALE`."""
        error = functional.mse_loss(self.head(self.features(frames), pressures), poses / POSE_SCALE)
        return error, error

    def load_onnx(self, path: FilePath) -> None:
        """Load the layers' weights from a model file, to fine-tune them."""
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        stored = {tensor.name.removeprefix("network."): tensor for tensor in graph.initializer}
        # Files of 0.1.0 have underscores in the names, call the `embed` layer `code`, and lack each camera's own pose.
        stored |= {name.replace("_", ".").replace("code.", "embed."): tensor for name, tensor in stored.items()}
        for name, weights in self.state_dict().items():
            if name.startswith("alone") and name not in stored:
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
        maps, layers = frames, list(zip(self.convs, _POOLS, strict=True))
        if frames.dtype == torch.uint8 and frames.is_cpu:  # Only training gives such frames.
            first, _ = layers.pop(0)
            maps = (PooledConvolution.apply(frames, first.weight) + first.get_parameter("bias")[:, None, None]).relu()
        else:
            maps = frames.to(torch.float32, memory_format=torch.channels_last, copy=True).mul_(1 / 127.5).sub_(1)
        for conv, size in layers:
            maps = functional.max_pool2d(conv(maps), size).relu()
        return maps.contiguous().view(-1, 192)  # `flatten` exports to a slower graph.


class SharedEncoder(Network):
    """A network with one encoder that all cameras share, on halved frames, and a head that joins their embeddings.

    Sharing lets each sample train the encoder three times. Each embedding also gives a pose by itself, which makes the
    encoder learn sooner, and lets the guard see whether the cameras agree.
    """

    activation = staticmethod(functional.silu)

    def __init__(self, cameras: tuple[int, ...], lower_pressure: bool) -> None:
        super().__init__(cameras, lower_pressure)
        self.hidden, self.out = nn.Linear(_EMBEDDING * len(cameras) + lower_pressure, 128), nn.Linear(128, 2)
        self.alone = nn.Parameter(torch.zeros(len(cameras), _EMBEDDING, 2))
        self.alone_bias = nn.Parameter(torch.zeros(len(cameras), 2))

    def preprocess(self, images: Tensor) -> Tensor:
        """Return frames of half the size, of shape (n, cameras, 60, 80)."""
        return functional.avg_pool2d(super().preprocess(images), 2)

    def encode(self, frames: Tensor) -> Tensor:
        """Return the embedding of each of the frames (n, 60, 80)."""
        raise NotImplementedError

    def features(self, frames: Tensor) -> Tensor:
        """Return the cameras' embeddings, side by side."""
        return self.encode(frames.reshape(-1, HEIGHT // 2, WIDTH // 2)).reshape(-1, _EMBEDDING * len(self.cameras))

    def views(self, features: Tensor) -> Tensor:
        """Return a linear estimate from each camera alone, like `Network.views`."""
        embeddings = features.reshape(-1, len(self.cameras), _EMBEDDING).transpose(0, 1)
        return (embeddings @ self.alone).transpose(0, 1) + self.alone_bias

    def shift(self, offset: Tensor) -> None:
        """Add `offset` to the head's pose, and to each camera's."""
        super().shift(offset)
        self.alone_bias.data += offset

    def loss(self, frames: Tensor, pressures: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and the mean squared error, like `Network.loss`.

        The loss is the mean distance from the true pose, plus half that of each camera alone. Distances are not
        squared, so that a few badly spoilt frames do not outweigh the rest.
        """
        features, targets = self.features(frames), poses / POSE_SCALE
        errors, alone = self.head(features, pressures) - targets, self.views(features) - targets[:, None]
        return errors.norm(dim=-1).mean() + 0.5 * alone.norm(dim=-1).mean(), errors.square().mean()


class DefaultNetwork(SharedEncoder):
    """The default network: four convolutions on each frame's local contrast, the last of which spans the frame."""

    recipe = Recipe(
        epochs=80,
        batch=96,
        learning_rate=1e-2,
        weight_decay=0.03,
        anneal=True,
        max_samples=1.2e6,
        soap=True,
        vary=True,
        min_steps=600,
    )

    def __init__(self, cameras: tuple[int, ...] = (0, 1, 2), lower_pressure: bool = False) -> None:
        super().__init__(cameras, lower_pressure)
        self.contrast, self.fine = LocalContrast(HEIGHT // 2, WIDTH // 2), nn.Conv2d(1, 32, 8, stride=4)
        self.middle = _channels_last(nn.Conv2d(32, 32, 3, stride=2))
        self.coarse = _channels_last(nn.Conv2d(32, 64, 3, stride=2, padding=1))
        self.gather, self.embed = _channels_last(nn.Conv2d(64, 128, (3, 5))), nn.Linear(128, _EMBEDDING)

    def encode(self, frames: Tensor) -> Tensor:
        """Return the embedding of each frame."""
        maps = _first_convolution(self.contrast(frames), self.fine.weight, self.fine.bias)
        maps = functional.silu(self.coarse(functional.silu(self.middle(maps))))
        hidden = functional.linear(_flat(maps), _flat(self.gather.weight), self.gather.bias)  # It is twice as fast.
        return functional.silu(self.embed(functional.silu(hidden)))


class FirstNetwork(SharedEncoder):
    """The default network of softtwin 0.1.0, whose files can still be fine-tuned. It divides each frame by its mean."""

    recipe = Recipe(epochs=80, batch=32, learning_rate=3e-3, weight_decay=0.1, anneal=True, max_samples=1e6)

    def __init__(self, cameras: tuple[int, ...] = (0, 1, 2), lower_pressure: bool = False) -> None:
        super().__init__(cameras, lower_pressure)
        self.fine, self.coarse = nn.Conv2d(16, 32, 2), _channels_last(nn.Conv2d(32, 32, 3, stride=2))
        self.gather, self.embed = nn.Linear(32 * 6 * 9, 96), nn.Linear(96, _EMBEDDING)

    def encode(self, frames: Tensor) -> Tensor:
        """Return the embedding of each frame."""
        frames = frames.float()
        kernel = functional.pixel_shuffle(self.fine.weight, 4)  # It is stored as 2 × 2 patches of 4 × 4 pixels.
        maps = _first_convolution(frames / (frames.mean((1, 2), keepdim=True) + 1) - 1, kernel, self.fine.bias)
        return functional.silu(self.embed(functional.silu(self.gather(_flat(self.coarse(maps).relu_())))))


def _first_convolution(frames: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve frames (n, height, width) with a stride of 4, into the layout in which a CPU convolves fastest."""
    return functional.conv2d(frames[:, None], kernel.clone(memory_format=torch.channels_last), bias, stride=4).relu_()


def _flat(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1)


def _channels_last(conv: nn.Conv2d) -> nn.Conv2d:
    conv.weight.data = conv.weight.data.contiguous(memory_format=torch.channels_last)
    return conv


NETWORKS: dict[str, type[Network]] = {"default": DefaultNetwork, "paper": PaperNetwork}
