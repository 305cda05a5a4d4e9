"""The guard that is stored with every vision model: it scores how far a frame can be trusted.

Its three scores are those of `Doubts`. The first two measure the share of a thumbnail's variance that lies outside
the principal components of the training frames. The third compares the poses that the cameras give by themselves.
Only that one can see that a symmetric pattern is upside down: its sideways motion then contradicts the other cameras.
"""

import math

import numpy as np

from softtwin.agents.model_file import export_module
from softtwin.agents.vision import HEIGHT, WIDTH
from softtwin.agents.vision.frames import CAMERAS, Rows
from softtwin.agents.vision.layers import LocalContrast
from softtwin.agents.vision.networks import POSE_SCALE, Network, Tensor, functional, nn, onnx, torch
from softtwin.agents.vision.training import Samples

_THUMBNAIL = (30, 40)
_COMPONENTS = 160
_FITTED_ROWS, _CALIBRATED_ROWS = 2048, 512
_MIN_UNEXPLAINED = 0.65
"""The least limit on the share of a thumbnail that the components leave unexplained. Noise leaves about 0.9."""
_FLIP_RATIO = 2.5
"""How many times better a flipped thumbnail must be explained, for its camera to count as flipped."""
_MIN_DISAGREEMENT, _DISAGREEMENT_MARGIN = math.radians(8), 6.5
"""The least limit on the cameras' disagreement, and the limit as a multiple of its median on held-out samples."""


class Guard(nn.Module):
    """A network together with its guard, as a model file holds them."""

    components: Tensor
    limits: Tensor

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.contrast = network, LocalContrast(*_THUMBNAIL)
        self.register_buffer("components", torch.zeros(math.prod(_THUMBNAIL), _COMPONENTS))
        self.register_buffer("limits", torch.tensor([[_FLIP_RATIO], [_MIN_UNEXPLAINED], [_MIN_DISAGREEMENT]]))

    def forward(self, images: Tensor, pressures: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the poses (n, 2) in rad, and the scores (n, 3, cameras) divided by their limits."""
        poses, scores = self._scored(self.network.preprocess(images), pressures)
        return poses, scores / self.limits

    @torch.no_grad()
    def fit(self, samples: Samples, training: Rows, validation: Rows) -> None:
        """Find the components of the rows `training`, and widen the limits to suit the rows `validation`."""
        rng = np.random.default_rng(0)

        def batches(rows: Rows, count: int) -> list[Rows]:
            chosen = rows[:: math.ceil(len(rows) / count)]
            return np.array_split(chosen, math.ceil(len(chosen) / 64))

        small = torch.cat([self._thumbnails(samples.batch(rows, rng)[0]) for rows in batches(training, _FITTED_ROWS)])
        components = torch.svd_lowrank(small.flatten(1), min(_COMPONENTS, len(small)), niter=3)[2]
        self.components[:, : components.shape[1]] = components
        scores = [self._scored(*samples.batch(rows, rng)[:2])[1] for rows in batches(validation, _CALIBRATED_ROWS)]
        _, unexplained, disagreement = torch.cat(scores).amax(2).T
        self.limits[1].clamp_(min=(1 + unexplained.quantile(0.95)) / 2)
        self.limits[2].clamp_(min=_DISAGREEMENT_MARGIN * disagreement.median())

    def to_onnx(self) -> onnx.ModelProto:
        """Export `forward` as an ONNX model, which takes frames of any resolution."""
        examples = {"images": torch.zeros(2, CAMERAS, HEIGHT, WIDTH, dtype=torch.uint8)}
        if self.network.lower_pressure:
            examples["pressures"] = torch.zeros(2, CAMERAS)
        # The exporter's optimiser would fold and rename the weights that `load_onnx` looks for. ONNX Runtime
        # optimises the graph anyway. From opset 19 on, its AveragePool is several times slower.
        axes = {"images": {2: "height", 3: "width"}}
        return export_module(self, examples, ["pose", "doubts"], axes, optimize=False, opset_version=18)

    def _scored(self, frames: Tensor, pressures: Tensor | None) -> tuple[Tensor, Tensor]:
        network, cameras = self.network, len(self.network.cameras)
        features = network.features(frames)
        poses, views = network.head(features, pressures), network.views(features)

        small = self._thumbnails(frames)
        flips = torch.stack([small, small.flip(1), small.flip(2), small.flip(1, 2)], 1).flatten(2)
        explained = (flips @ self.components).square().sum(2) / (small.square().sum((1, 2))[:, None] + 1e-6)
        unexplained = (1.001 - explained).reshape(-1, cameras, 4)
        upright, flipped = unexplained[..., 0], unexplained[..., 1:].amin(2)
        disagreement = 0 * upright if views is None else POSE_SCALE * (views - poses[:, None]).square().sum(2).sqrt()
        return POSE_SCALE * poses, torch.stack([upright / flipped, upright, disagreement], 1)

    def _thumbnails(self, frames: Tensor) -> Tensor:
        small = functional.avg_pool2d(frames.float(), frames.shape[-1] // _THUMBNAIL[1])
        return self.contrast(small.reshape(-1, *_THUMBNAIL))
