"""A rasteriser for a stack of flat layers, lit from the camera's position.

A pixel's ray r = (x, y, 1) meets a layer at the depth t = 1 / (N · r), at the point (u, v) = (U · r, V · r) t
of that layer, measured from the middle of its opening in units of the opening's radius. Every edge is a ramp as
wide as the blur, which also keeps it from aliasing.

Each tile of the image composites the layers from near to far. It skips a layer if it lies wholly inside that layer's
opening, and stops once it is opaque, so it draws only about a quarter of the layers.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from softtwin.compiled import WIDTH, inlined, kernel, run_blocks
from softtwin.compiled.pipeline import PerThread
from softtwin.compiled.random import Keys, mix

Floats = NDArray[np.float32]

LAYER = ("u", "v", "n", "wave", "look", "marks")
"""A layer is a row of three numbers for each of these:

u, v, n: U, V and N.
wave: the wrinkles' cycles per unit of u and of v, and their phase.
look: the light that white paint at a depth of 1 returns, the edges' sharpness there, and the wrinkles' depth.
marks: the ring's outer radius squared, or a dot's, the dots per unit length, and the fabric's albedo.
"""

_SIDE = 8
"""The side of a tile in pixels, chosen so that one row of a tile is a 64-bit word."""
_TILE = _SIDE * _SIDE
_NOISE_SAMPLES = 1 << 16

f32 = np.float32


class Raster:
    """Draws images of one size with a pinhole camera. `pixel` is the width of a pixel divided by the focal length."""

    def __init__(self, width: int, height: int, pixel: float) -> None:
        self._width, self._height = width, height
        spans = (pixel * (np.arange(size + -size % _SIDE) - (size - 1) / 2) for size in (width, height))
        x, y = np.meshgrid(*spans)
        # Three cosines come from the distance and the incidence along a slanted ray, and one from the LEDs' beam.
        rays = np.array([x, y, (1 + x * x + y * y) ** -2], f32)
        self._tiles = len(x) // _SIDE, len(x[0]) // _SIDE
        self._rays = rays.reshape(3, self._tiles[0], _SIDE, -1, _SIDE).transpose(1, 3, 0, 2, 4).reshape(-1, 3, _TILE)

    def __call__(self, layers: Floats, sensors: Floats, keys: Keys) -> NDArray[np.uint8]:
        """Draw images of shape (n, height, width).

        Args:
            layers: (n, layers, 6, 3), the nearest first. The last has dots and no opening.
            sensors: (n, 3): the light's slope along x and y, and the noise in grey levels.
            keys: (n,), the random keys of the noise.
        """
        count, (down, across) = len(layers), self._tiles
        tiles = np.empty((count, down * across, _TILE), np.uint8)
        scratch = PerThread(lambda: np.empty((2, _TILE), f32))
        run_blocks(_draw, count, 2e-7 * down * across, scratch, layers, sensors, keys, self._rays, noise_table(), tiles)
        rows = tiles.view(np.uint64).reshape(count, down, across, _SIDE).swapaxes(2, 3).copy().view(np.uint8)
        return np.ascontiguousarray(rows.reshape(count, down * _SIDE, across * _SIDE)[:, : self._height, : self._width])


@functools.cache
def noise_table() -> Floats:
    """A table of Gaussian noise, which each tile reads from a random offset."""
    return np.random.default_rng(0).standard_normal(_NOISE_SAMPLES + _TILE, f32)


@kernel
def _draw(
    start: int,
    stop: int,
    scratch: Floats,
    layers: Floats,
    sensors: Floats,
    keys: Keys,
    rays: Floats,
    gaussians: Floats,
    tiles: NDArray[np.uint8],
) -> int:
    light, uncovered = scratch[0], scratch[1]
    for image in range(start * WIDTH, min(stop * WIDTH, len(tiles))):
        stack, (slope_x, slope_y, noise) = layers[image], _row(sensors, image)
        for tile in range(len(rays)):
            xs, ys, falloff = rays[tile, 0], rays[tile, 1], rays[tile, 2]
            for i in range(len(xs)):
                light[i], uncovered[i] = 0, 1
            for index in range(len(stack) - 1):
                if not _clear_of(stack[index], xs, ys) and not _ring(stack[index], xs, ys, light, uncovered):
                    break
            else:
                _dots(stack[-1], xs, ys, light, uncovered)
            samples = gaussians[np.intp(mix(keys[image] + np.uint64(tile)) % np.uint64(_NOISE_SAMPLES)) :]
            pixels = tiles[image, tile]
            for i in range(len(xs)):
                exposure = light[i] * falloff[i] * max(f32(1) + slope_x * xs[i] + slope_y * ys[i], f32(0))
                grey = f32(255) * np.sqrt(exposure) + noise * samples[i]  # The sensor's gamma is ½.
                pixels[i] = np.int32(min(max(grey + f32(0.5), f32(0)), f32(255)))
    return 0


@inlined
def _clear_of(layer: Floats, xs: Floats, ys: Floats) -> bool:
    """Whether a tile certainly lies inside a cushion's opening, allowing for the deepest wrinkle and the blur."""
    x, y, half = (xs[0] + xs[-1]) / f32(2), (ys[0] + ys[-1]) / f32(2), (xs[-1] - xs[0]) / f32(2)
    along_u, along_v, along_n, (_, sharpness, depth) = _row(layer, 0), _row(layer, 1), _row(layer, 2), _row(layer, 4)
    u = abs(_dot(along_u, x, y)) + half * (abs(along_u[0]) + abs(along_u[1]))
    v = abs(_dot(along_v, x, y)) + half * (abs(along_v[0]) + abs(along_v[1]))
    inv_depth = _dot(along_n, x, y) - half * (abs(along_n[0]) + abs(along_n[1]))
    margin = inv_depth * (f32(1) - depth / f32(4)) - f32(0.5) / sharpness
    return inv_depth > f32(1e-3) and u * u + v * v < inv_depth * margin


@inlined
def _ring(layer: Floats, xs: Floats, ys: Floats, light: Floats, uncovered: Floats) -> bool:
    """Composite a cushion and its ring behind what is drawn. Return whether any pixel is still transparent."""
    plane, wave = (_row(layer, 0), _row(layer, 1), _row(layer, 2)), _row(layer, 3)
    (white, sharpness, depth), (outer, _, fabric) = _row(layer, 4), _row(layer, 5)
    more = False
    for i in range(len(xs)):
        u, v, inv_depth = _intersect(plane, xs[i], ys[i])
        fold = abs(_wrapped(_dot(wave, u, v))) - f32(0.25)
        square, sharp = u * u + v * v + depth * fold, sharpness * inv_depth
        seen, paint = uncovered[i] * _edge(square - f32(1), sharp), _edge(outer - square, sharp)
        remaining = uncovered[i] - seen
        light[i] += seen * white * inv_depth * inv_depth * inv_depth * (fabric * (f32(1) + fold) + paint)
        uncovered[i] = remaining
        more |= remaining > f32(0)
    return more


@inlined
def _dots(layer: Floats, xs: Floats, ys: Floats, light: Floats, uncovered: Floats) -> None:
    """Composite the dotted top layer behind what is drawn."""
    plane = _row(layer, 0), _row(layer, 1), _row(layer, 2)
    (white, sharpness, _), (size, density, fabric) = _row(layer, 4), _row(layer, 5)
    radius, pitch = np.sqrt(size), f32(1) / density
    for i in range(len(xs)):
        u, v, inv_depth = _intersect(plane, xs[i], ys[i])
        across, along = _wrapped(u * density), _wrapped(v * density)
        paint = _edge(f32(2) * (radius - pitch * np.sqrt(across * across + along * along)), sharpness * inv_depth)
        light[i] += uncovered[i] * white * inv_depth * inv_depth * inv_depth * (fabric + paint)


@inlined
def _intersect(plane: tuple, x: f32, y: f32) -> tuple[f32, f32, f32]:
    """Intersect a ray with a layer, and return u, v and 1 / t. A ray that misses is treated as hitting far away."""
    inv_depth = max(_dot(plane[2], x, y), f32(1e-3))
    depth = f32(1) / inv_depth
    return _dot(plane[0], x, y) * depth, _dot(plane[1], x, y) * depth, inv_depth


@inlined
def _row(layer: Floats, index: int) -> tuple[f32, f32, f32]:
    return layer[index, 0], layer[index, 1], layer[index, 2]


@inlined
def _dot(row: tuple, x: f32, y: f32) -> f32:
    return row[0] * x + row[1] * y + row[2]


@inlined
def _wrapped(cycles: f32) -> f32:
    return cycles - np.rint(cycles)


@inlined
def _edge(inside: f32, sharpness: f32) -> f32:
    return min(max(f32(0.5) + inside * sharpness, f32(0)), f32(1))
