"""The first layer of the paper's network as one step, with which it trains twice as fast on a CPU.

A 3×3 convolution of whole frames is followed by max pooling over 5×5 pixels. So only one output in 25 is kept, and
only that one needs a gradient.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.agents.vision.layers import Tensor, torch
from softtwin.compiled import WIDTH, inlined, kernel, run_blocks
from softtwin.sim.cameras.bellow.raster import Floats, f32
from softtwin.sim.cameras.filming import Images

POOL = 5


class PooledConvolution(torch.autograd.Function):
    """Scales uint8 frames to ±1, convolves them with zero padding and no bias, and max-pools the result."""

    @staticmethod
    def forward(context: Any, frames: Tensor, weights: Tensor) -> Tensor:
        """Return the pooled maps, and remember the pixel at which each had its maximum."""
        samples, cameras, height, width = frames.shape
        pooled = np.empty((samples, height // POOL, width // POOL, len(weights)), f32)
        context.frames, context.pixels = frames.contiguous().numpy(), np.empty((*pooled.shape, 2), np.uint8)
        blocks, stride = samples // WIDTH + 1, width + 2
        scratch = np.zeros((blocks, cameras, (height + 3) * stride), f32), np.empty((blocks, 2, POOL * stride), f32)
        run_blocks(_forward, samples, 1e-4, context.frames, weights.detach().numpy(), *scratch, pooled, context.pixels)
        return torch.from_numpy(pooled).permute(0, 3, 1, 2)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        """Return the gradient of the weights."""
        pooled = gradients[0].flatten(2).mT.contiguous().numpy()
        each = np.zeros((len(pooled), pooled.shape[-1], context.frames.shape[1], 3, 3), f32)
        run_blocks(_backward, len(pooled), 3e-5, context.frames, context.pixels.reshape(*pooled.shape, 2), pooled, each)
        return None, torch.from_numpy(each.sum(axis=0))


@kernel
def _forward(
    start: int,
    stop: int,
    frames: Images,
    weights: Floats,
    padded: Floats,
    lines: Floats,
    pooled: Floats,
    pixels: NDArray[np.uint8],
) -> int:
    (samples, cameras, height, width), scaled = frames.shape, padded[start]
    band, best, stride = lines[start, 0], lines[start, 1], width + 2
    for sample in range(start * WIDTH, min(stop * WIDTH, samples)):
        for camera in range(cameras):
            for row in range(height):
                source, target = frames[sample, camera, row], scaled[camera, (row + 1) * stride + 1 :]
                for i in range(width):
                    target[i] = _scaled(source[i])
        for down in range(height // POOL):
            for channel in range(len(weights)):
                _convolve(scaled, POOL * down * stride, stride, weights[channel], band)
                for i in range(width):
                    best[i] = band[i]
                for row in range(1, POOL):
                    line = band[row * stride :]
                    for i in range(width):
                        best[i] = max(best[i], line[i])
                for across in range(width // POOL):
                    column, row = _argmax(best[POOL * across :], 1) + POOL * across, POOL * down
                    pooled[sample, down, across, channel] = best[column]
                    pixels[sample, down, across, channel, 0] = row + _argmax(band[column:], stride)
                    pixels[sample, down, across, channel, 1] = column
    return 0


@inlined
def _convolve(scaled: Floats, first: int, stride: int, weights: Floats, band: Floats) -> None:
    """Convolve a band of rows as one long row, which starts at the index `first` of the flattened frames."""
    for i in range(len(band)):
        band[i] = 0
    for camera in range(len(scaled)):
        for down in range(3):
            source, taps = scaled[camera, first + down * stride :], weights[camera, down]
            left, middle, right = taps[0], taps[1], taps[2]
            for i in range(len(band)):
                band[i] += left * source[i] + middle * source[i + 1] + right * source[i + 2]


@inlined
def _argmax(values: Floats, stride: int) -> int:
    """Return which is the largest of `POOL` values that lie `stride` apart."""
    index, highest = 0, values[0]
    for i in range(1, POOL):
        value = values[np.uintp(i * stride)]
        index, highest = index + (value > highest) * (i - index), max(value, highest)
    return index


@kernel
def _backward(start: int, stop: int, frames: Images, pixels: NDArray[np.uint8], pooled: Floats, each: Floats) -> int:
    for sample in range(start * WIDTH, min(stop * WIDTH, len(frames))):
        for cell in range(pooled.shape[1]):
            for channel in range(pooled.shape[2]):
                gradient, pixel = pooled[sample, cell, channel], pixels[sample, cell, channel]
                if gradient != 0:
                    _add_patch(
                        frames[sample], int(np.intp(pixel[0])), int(np.intp(pixel[1])), gradient, each[sample, channel]
                    )
    return 0


@inlined
def _add_patch(frames: Images, row: int, column: int, weight: f32, sums: Floats) -> None:
    """Add the 3×3 pixels around a position, times `weight`, to `sums`."""
    cameras, height, width = frames.shape
    for y in range(max(row - 1, 0), min(row + 2, height)):
        for x in range(max(column - 1, 0), min(column + 2, width)):
            for camera in range(cameras):
                sums[camera, y - row + 1, x - column + 1] += weight * _scaled(frames[camera, y, x])


@inlined
def _scaled(grey: np.uint8) -> f32:
    return f32(grey) * f32(1 / 127.5) - f32(1)
