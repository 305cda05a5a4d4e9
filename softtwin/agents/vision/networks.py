"""The networks that estimate the arm's pose from its cameras, in torch and as ONNX graphs.

Each graph is written out beside its module. That keeps the weights' names in the file, so a model can be
fine-tuned from its ONNX file alone.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

from softtwin.agents.vision import HEIGHT, WIDTH
from softtwin.data.frames import CAMERAS
from softtwin.errors import InvalidValueError, MissingExtraError
from softtwin.files import FilePath

try:
    import onnx
    import torch
    from torch import Tensor, nn
    from torch.nn import functional
except ImportError:
    raise MissingExtraError("training a vision estimator", "train") from None

POSE_SCALE = math.radians(20)
PRESSURE_SCALE = 30e3
"""What makes a network's outputs and its input p̄ about 1."""

_POOLS = (5, 4, 2)


@dataclass(frozen=True)
class Recipe:
    """How AdamW trains a network."""

    epochs: int
    batch: int
    learning_rate: float
    weight_decay: float
    anneal: bool
    """Whether the learning rate falls to zero by the end."""
    max_samples: float = math.inf
    """Over all epochs. It bounds the time that a large data set takes, and keeps the run repeatable."""

    def steps(self, rows: int) -> int:
        """Of a whole run on a data set of this many rows."""
        return int(min(self.epochs * max(1, rows // self.batch), self.max_samples / self.batch))


class Network(nn.Module):
    """From the frames of some `cameras`, and perhaps the lower pressure p̄, to the pose.

    `shrink` has no weights, so training applies it once to a data set. `forward` takes its result.
    """

    recipe: ClassVar[Recipe]
    nodes: ClassVar[str]
    """ONNX text from `frames` (n, cameras, 120, 160) to `features`."""
    activation: ClassVar[str]
    hidden: nn.Linear
    out: nn.Linear

    def __init__(self, cameras: tuple[int, ...], lower_pressure: bool) -> None:
        super().__init__()
        self.cameras, self.lower_pressure = cameras, lower_pressure

    def shrink(self, images: Tensor) -> Tensor:
        """From uint8 frames (n, 3, height, width) to what the weights see, in grey levels."""
        frames = images[:, list(self.cameras)].float()
        same = frames.shape[-2:] == (HEIGHT, WIDTH)
        return frames if same else functional.interpolate(frames, (HEIGHT, WIDTH), mode="bilinear")

    def features(self, shrunk: Tensor) -> Tensor:
        """What the last two layers take."""
        raise NotImplementedError

    def head(self, features: Tensor, pressures: Tensor) -> Tensor:
        """The pose over `POSE_SCALE`."""
        if self.lower_pressure:
            features = torch.cat([features, pressures.amin(1, keepdim=True) / PRESSURE_SCALE], 1)
        return self.out(getattr(functional, self.activation)(self.hidden(features)))

    def forward(self, shrunk: Tensor, pressures: Tensor) -> Tensor:
        """The pose in rad."""
        return POSE_SCALE * self.head(self.features(shrunk), pressures)

    def loss(self, shrunk: Tensor, pressures: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        """What training minimises, and the mean squared error over `POSE_SCALE` squared."""
        error = functional.mse_loss(self.head(self.features(shrunk), pressures), poses / POSE_SCALE)
        return error, error

    def to_onnx(self) -> onnx.ModelProto:
        """The whole way from `images`, and `pressures` if it uses them, to `pose`."""
        choose = f"cameras = Constant<value_ints={list(self.cameras)}>() chosen = Gather<axis=1>(images, cameras)"
        join = f"""
            last_axis = Constant<value_ints=[1]>()
            pressure_scale = Constant<value_float={PRESSURE_SCALE}>()
            lowest = ReduceMin(pressures, last_axis)
            level = Div(lowest, pressure_scale)
            joined = Concat<axis=1>(features, level)"""
        activate = {"relu": "active = Relu(sums)", "silu": "gate = Sigmoid(sums) active = Mul(sums, gate)"}
        # From opset 19 on, ONNX Runtime's AveragePool is several times slower.
        model = onnx.parser.parse_model(f"""
            <ir_version: 8, opset_import: ["": 18]>
            vision (uint8[n, 3, height, width] images {", float[n, 3] pressures" * self.lower_pressure})
                => (float[n, 2] pose)
            {{
                size = Constant<value_ints=[{HEIGHT}, {WIDTH}]>()
                pose_scale = Constant<value_float={POSE_SCALE}>()
                {choose if len(self.cameras) < CAMERAS else "chosen = Identity(images)"}
                grey = Cast<to=1>(chosen)
                leading = Shape<end=2>(grey)
                sizes = Concat<axis=0>(leading, size)
                frames = Resize<mode="linear">(grey, , , sizes)
                {self.nodes}
                {join if self.lower_pressure else "joined = Identity(features)"}
                sums = Gemm<transB=1>(joined, hidden_weight, hidden_bias)
                {activate[self.activation]}
                scaled = Gemm<transB=1>(active, out_weight, out_bias)
                pose = Mul(scaled, pose_scale)
            }}""")
        for name, weights in self._exported().items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights.cpu().numpy(), name))
        return model

    def load_onnx(self, path: FilePath) -> None:
        """Take the weights of a file that `to_onnx` made."""
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for name, weights in self._exported().items():
            if name not in stored or stored[name].shape != weights.shape:
                raise InvalidValueError(f"{path} has been changed since it was trained: it lacks the weights {name}")
            weights.copy_(torch.tensor(stored[name]))

    def _exported(self) -> dict[str, Tensor]:
        """The layers' weights. A bare parameter serves training alone."""
        return {name.replace(".", "_"): weights for name, weights in self.state_dict().items() if "." in name}


class PaperNetwork(Network):
    """The network of Hofer et al., with their recipe. With three cameras and no p̄ it has 9,378 parameters."""

    recipe = Recipe(epochs=100, batch=128, learning_rate=1e-3, weight_decay=0.01, anneal=False)
    activation = "relu"
    nodes = """
        half = Constant<value_float=127.5>()
        unit = Constant<value_float=1.0>()
        doubled = Div(frames, half)
        pool0 = Sub(doubled, unit)
        """ + "".join(
        f"""
        conv{i} = Conv<pads=[1, 1, 1, 1]>(pool{i}, convs_{i}_weight, convs_{i}_bias)
        relu{i} = Relu(conv{i})
        pool{i + 1} = MaxPool<kernel_shape=[{size}, {size}], strides=[{size}, {size}]>(relu{i})
        """
        for i, size in enumerate(_POOLS)
    ) + "features = Flatten(pool3)"  # fmt: skip

    def __init__(self, cameras: tuple[int, ...] = (0, 1, 2), lower_pressure: bool = False) -> None:
        super().__init__(cameras, lower_pressure)
        self.convs = nn.ModuleList(nn.Conv2d(*pair, 3, padding=1) for pair in ((len(cameras), 4), (4, 8), (8, 16)))
        self.hidden, self.out = nn.Linear(192 + lower_pressure, 40), nn.Linear(40, 2)

    def features(self, shrunk: Tensor) -> Tensor:
        """Three times a convolution, ReLU and max pooling. The last two commute, and this order is quicker."""
        maps = shrunk.to(torch.float32, memory_format=torch.channels_last, copy=True).div_(127.5).sub_(1)
        for conv, size in zip(self.convs, _POOLS, strict=True):
            maps = functional.max_pool2d(conv(maps), size).relu()
        return maps.flatten(1)


class DefaultNetwork(Network):
    """One encoder that all cameras share, so that each sample teaches it three times, and a head that joins them.

    Each frame is halved and divided by its mean, which removes the LEDs' brightness. Cut into patches of 4 × 4
    pixels, it has enough channels to keep a CPU's vector units busy from the first layer on.
    """

    recipe = Recipe(epochs=80, batch=32, learning_rate=3e-3, weight_decay=0.1, anneal=True, max_samples=1e6)
    activation = "silu"
    nodes = """
        each = Constant<value_ints=[-1, 1, 60, 80]>()
        unit = Constant<value_float=1.0>()
        halved = AveragePool<kernel_shape=[2, 2], strides=[2, 2]>(frames)
        single = Reshape(halved, each)
        mean = GlobalAveragePool(single)
        divisor = Add(mean, unit)
        relative = Div(single, divisor)
        centred = Sub(relative, unit)
        patches = SpaceToDepth<blocksize=4>(centred)
        conv0 = Conv(patches, fine_weight, fine_bias)
        relu0 = Relu(conv0)
        conv1 = Conv<strides=[2, 2]>(relu0, coarse_weight, coarse_bias)
        relu1 = Relu(conv1)
        last = Transpose<perm=[0, 2, 3, 1]>(relu1)
        flat = Flatten(last)
        sums0 = Gemm<transB=1>(flat, gather_weight, gather_bias)
        gate0 = Sigmoid(sums0)
        active0 = Mul(sums0, gate0)
        sums1 = Gemm<transB=1>(active0, code_weight, code_bias)
        gate1 = Sigmoid(sums1)
        active1 = Mul(sums1, gate1)
        rest = Constant<value_ints=[-1]>()
        by_camera = Concat<axis=0>(leading, rest)
        codes = Reshape(active1, by_camera)
        features = Flatten(codes)
        """

    def __init__(self, cameras: tuple[int, ...] = (0, 1, 2), lower_pressure: bool = False) -> None:
        super().__init__(cameras, lower_pressure)
        self.fine, self.coarse = nn.Conv2d(16, 32, 2), nn.Conv2d(32, 32, 3, stride=2)
        self.gather, self.code = nn.Linear(32 * 6 * 9, 96), nn.Linear(96, 64)
        self.hidden, self.out = nn.Linear(64 * len(cameras) + lower_pressure, 128), nn.Linear(128, 2)
        self.alone = nn.Parameter(torch.zeros(len(cameras), 64, 2))
        for conv in (self.fine, self.coarse):
            conv.weight.data = conv.weight.data.contiguous(memory_format=torch.channels_last)

    def shrink(self, images: Tensor) -> Tensor:
        """Patches of shape (n, cameras, 15, 20, 16)."""
        halved = functional.avg_pool2d(super().shrink(images), 2)
        return halved.unflatten(3, (-1, 4)).unflatten(2, (-1, 4)).transpose(3, 4).flatten(4)

    def features(self, shrunk: Tensor) -> Tensor:
        """Each camera's code, side by side."""
        patches = shrunk.flatten(0, 1).to(torch.float32, copy=True)
        maps = patches.div_(patches.mean((1, 2, 3), keepdim=True) + 1).sub_(1).permute(0, 3, 1, 2)
        sums = self.gather(self.coarse(self.fine(maps).relu_()).relu_().permute(0, 2, 3, 1).flatten(1))
        return functional.silu(self.code(functional.silu(sums))).reshape(len(shrunk), -1)

    def loss(self, shrunk: Tensor, pressures: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        """The RMS error, and a share of that of each camera `alone`, which makes the encoder learn sooner."""
        features, targets = self.features(shrunk), poses / POSE_SCALE
        error = functional.mse_loss(self.head(features, pressures), targets)
        alone = features.unflatten(1, (-1, 64)).transpose(0, 1) @ self.alone
        return (error + 1e-12).sqrt() + 0.5 * ((alone - targets).square().mean() + 1e-12).sqrt(), error


NETWORKS: dict[str, type[Network]] = {"default": DefaultNetwork, "paper": PaperNetwork}
