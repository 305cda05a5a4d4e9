"""Random camera responses: how real cameras would differ in their pictures of one scene.

A frame passes through the stages of a camera in their order: the lens's distortion, spots on it, its focus, the
light's falloff, the tone curve and the noise. Each frame draws its own effects and their strengths. All ranges are
assumed, and lengths are in pixels of a frame that is 160 wide.
"""

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import WIDTH, inlined, kernel, run_blocks
from softtwin.compiled.pipeline import PerThread
from softtwin.sim.cameras.bellow.raster import Floats, f32, noise_table
from softtwin.sim.cameras.filming import Images

_MAX_CHANCE = 0.3
"""The highest chance of each effect. Each sample draws its own, so that some stay clean and others get many effects."""
_REACH = 7
"""The radius of the point spread function."""
_GLINTS, _SPECKS = 2, 4


def vary_response(images: Images, rng: np.random.Generator) -> Images:
    """Return frames (n, cameras, height, width) as random cameras would show them, with another camera for each."""
    samples, cameras, height, width = images.shape
    draws, scale = _Draws(rng, np.repeat(rng.uniform(0, _MAX_CHANCE, samples), cameras)), width / 160
    spots, spread = _spots(draws, height / scale), _point_spread(draws, scale)
    spots[..., :4] *= scale
    falloff = draws.effect(-0.3, 0.3, 2), draws.effect(0, 0.3, 1)
    sensors = np.hstack([*falloff, draws.effect(0, 10 * scale, 1, rarity=2)]).astype(f32)
    noise = noise_table()
    offsets = rng.integers(len(noise) - width, size=(draws.count, height))

    frames, reach = np.ascontiguousarray(images).reshape(-1, height, width), spread.shape[1] // 2
    scratch = PerThread(lambda: np.empty((2, height + 2 * reach + 1, width + 2 * reach), f32))
    varied = np.empty_like(frames)
    stages = (
        draws.effect(-0.15, 0.15, rarity=2).ravel().astype(f32),
        spots,
        spread,
        sensors,
        _tone_curves(draws),
        noise,
        offsets,
    )
    run_blocks(_respond, len(frames), 3e-9 * height * width, scratch, frames, *stages, varied)
    return varied.reshape(images.shape)


class _Draws:
    """Random numbers for `count` cameras, each of which has its own chance of an effect."""

    def __init__(self, rng: np.random.Generator, chances: Array) -> None:
        self.count, self._rng, self._chances = len(chances), rng, chances[:, None]

    def uniform(self, low: float, high: float, size: int = 1) -> Array:
        return self._rng.uniform(low, high, (self.count, size))

    def effect(self, low: float, high: float, size: int = 1, rarity: float = 1) -> Array:
        """Draw strengths of shape (count, size), which are zero for the cameras that lack this effect."""
        return self.uniform(low, high, size) * (self.uniform(0, rarity) < self._chances)


def _spots(draws: _Draws, height: float) -> Floats:
    """Draw dirt and glints. Each has its x, y, two radii, edge sharpness, opacity and grey level."""
    size = _SPECKS + _GLINTS
    radius, stretch = draws.uniform(2, 20, size), np.exp(draws.uniform(-0.4, 0.4, size))
    dirt, glints = draws.effect(-0.5, 1.3, _SPECKS, rarity=2), draws.effect(-0.5, 3, _GLINTS, rarity=0.7)
    place = draws.uniform(0, 160, size), draws.uniform(0, height, size)
    grey = np.hstack([draws.uniform(0, 60, _SPECKS), draws.uniform(255, 330, _GLINTS)])
    look = 1 / draws.uniform(0.1, 1.3, size), np.hstack([dirt, glints]).clip(0, 1), grey
    return np.stack([*place, radius * stretch, radius / stretch, *look], axis=-1, dtype=f32)


def _point_spread(draws: _Draws, scale: float) -> Floats:
    """Draw the filters that defocus a frame, smear it along a direction, or sharpen it."""
    reach = max(1, int(_REACH * scale))
    x, y = (grid.ravel() / scale for grid in np.meshgrid(*2 * [np.arange(-reach, reach + 1)]))

    def gaussian(along: Array, across: Array, heading: Array | float = 0.0) -> Array:
        cos, sin = np.cos(heading), np.sin(heading)
        distance = ((cos * x + sin * y) / along) ** 2 + ((cos * y - sin * x) / across) ** 2
        weights = np.exp(-np.minimum(distance, 40) / 2)
        return weights / weights.sum(axis=1, keepdims=True)

    focus, motion = draws.effect(0.5, 2.8) + 0.01, draws.effect(0.5, 3.2, rarity=2)
    across = np.maximum(focus, 0.2 * motion)
    blur = gaussian(np.hypot(focus, motion), across, draws.uniform(0, np.pi))
    halo = np.hypot(focus, draws.uniform(1, 2.5))
    spread = blur + draws.effect(0, 2, rarity=2) * (blur - gaussian(np.hypot(halo, motion), halo))
    return spread.reshape(-1, 2 * reach + 1, 2 * reach + 1).astype(f32)


def _tone_curves(draws: _Draws) -> Floats:
    """Draw the tables from a grey level to the camera's own, through haze, exposure, gamma, contrast and clipping."""

    def effect(low: float, high: float, rarity: float = 1) -> Floats:
        return draws.effect(low, high, rarity=rarity).astype(f32)

    level = np.linspace(1e-4, 1, 256, dtype=f32)
    level = level + effect(0, 0.5, rarity=2) * (0.7 - level)
    level = np.minimum(level * 2 ** effect(-1.3, 1.3), 1) ** (2 ** effect(-1, 1))
    level += effect(-1, 1, rarity=2) * level * (1 - level) * (2 * level - 1)
    return np.clip(255 * level + effect(-25, 40), 0, 255 - effect(0, 100, rarity=2))


@kernel
def _respond(
    start: int,
    stop: int,
    scratch: Floats,
    frames: Images,
    distortions: Floats,
    spots: Floats,
    spread: Floats,
    sensors: Floats,
    tones: Floats,
    noise: Floats,
    offsets: NDArray[np.int64],
    varied: Images,
) -> int:
    (_, height, width), reach = frames.shape, spread.shape[1] // 2
    scene, focused = scratch[0], scratch[1]
    for image in range(start * WIDTH, min(stop * WIDTH, len(frames))):
        frame = frames[image]
        if distortions[image]:
            _distort(frame, distortions[image], varied[image])
            frame = varied[image]
        _pad(frame, reach, scene)
        for spot in range(spots.shape[1]):
            _paint(spots[image, spot], reach, scene)
        _convolve(scene, spread[image], height, focused)
        slope_x, slope_y, vignette, deviation = (
            sensors[image, 0],
            sensors[image, 1],
            sensors[image, 2],
            sensors[image, 3],
        )
        tone, step = tones[image], f32(2 / width)
        for row in range(height):
            light, pixels, samples = focused[row], varied[image, row], noise[offsets[image, row] :]
            y = step * f32(row - height / 2)
            for i in range(width):
                x = step * f32(i) - f32(1)
                pixels[i] = _byte(light[i] * (f32(1) + x * (slope_x - vignette * x) + y * (slope_y - vignette * y)))
            for i in range(width):
                light[i] = tone[pixels[i]]
            for i in range(width):
                pixels[i] = _byte(light[i] + deviation * samples[i])
    return 0


@inlined
def _distort(frame: Images, distortion: f32, distorted: Images) -> None:
    """Resample a frame bilinearly, with a radial distortion that is this fraction in the corners."""
    height, width = frame.shape
    middle_x, middle_y = f32((width - 1) / 2), f32((height - 1) / 2)
    radial = distortion / (middle_x * middle_x + middle_y * middle_y)
    for row in range(height):
        for i in range(width):
            x, y = f32(i) - middle_x, f32(row) - middle_y
            stretch = f32(1) + radial * (x * x + y * y)
            x = min(max(middle_x + stretch * x, f32(0)), f32(width - 1.001))
            y = min(max(middle_y + stretch * y, f32(0)), f32(height - 1.001))
            left, top, one = np.uint32(x), np.uint32(y), np.uint32(1)
            right, lower = x - f32(left), y - f32(top)
            above = (f32(1) - right) * frame[top, left] + right * frame[top, left + one]
            below = (f32(1) - right) * frame[top + one, left] + right * frame[top + one, left + one]
            distorted[row, i] = np.int32(above + lower * (below - above) + f32(0.5))


@inlined
def _pad(frame: Images, reach: int, scene: Floats) -> None:
    """Copy a frame into the middle of `scene`, and repeat its edges around it."""
    height, width = frame.shape
    for row in range(len(scene)):
        source, middle = frame[min(max(row - reach, 0), height - 1)], scene[row, reach:]
        for i in range(width):
            middle[i] = source[i]
        for i in range(reach):
            scene[row, i], middle[width + i] = source[0], source[width - 1]


@inlined
def _paint(spot: Floats, reach: int, scene: Floats) -> None:
    """Blend an ellipse with a soft edge into the scene."""
    x, y, wide, high = spot[0] + f32(reach), spot[1] + f32(reach), spot[2], spot[3]
    sharpness, opacity, grey = spot[4], spot[5], spot[6]
    if opacity > 0:
        for row in range(max(int(y - high), 0), min(int(y + high) + 1, len(scene))):
            line, down = scene[row], (f32(row) - y) / high
            for i in range(len(line)):
                across = (f32(i) - x) / wide
                cover = min(max(sharpness * (f32(1) - across * across - down * down), f32(0)), f32(1))
                line[i] += opacity * cover * cover * (grey - line[i])


@inlined
def _convolve(scene: Floats, spread: Floats, height: int, focused: Floats) -> None:
    """Filter the scene as one long row, a weight at a time. The result starts in the corner of `focused`."""
    stride, source, target = scene.shape[1], scene.reshape(-1), focused.reshape(-1)
    for i in range(height * stride):
        target[i] = 0
    for row in range(len(spread)):
        for column in range(len(spread)):
            weight, shifted = spread[row, column], source[row * stride + column :]
            if abs(weight) > 2e-3:
                for i in range(height * stride):
                    target[i] += weight * shifted[i]


@inlined
def _byte(grey: f32) -> np.int32:
    return np.int32(min(max(grey + f32(0.5), f32(0)), f32(255)))
