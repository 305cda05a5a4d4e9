"""Rendering the side camera's images of the bending actuator."""

import math
from typing import Any

import cv2
import numpy as np

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled.batch import Indices
from softtwin.compiled.random import Keys, draw
from softtwin.physics.beam.model import Beam
from softtwin.physics.curves.spiral import Spiral
from softtwin.sim.cameras.filming import Images
from softtwin.sim.cameras.side.parameters import SideCamera

_WALL, _RUBBER, _FIBRE, _METAL = (172, 170, 164), (226, 222, 212), (176, 172, 164), (72, 74, 78)
_HALF_WIDTH = 0.062
"""Half the width of the actuator's body, as a fraction of its length."""
_STATIONS = 33
_SHIFT = 4
"""The number of fractional bits in the pixel coordinates that are passed to OpenCV."""


class SidePictures:
    """The synthetic side cameras of a batch of actuators. A scene is the shape's modes followed by the payload."""

    def __init__(self, camera: SideCamera, beam: Beam, size: int = 1) -> None:
        self.camera, self.beam, self.lens = camera, beam, camera.lens(beam)
        self._seeds, self._exposures = np.zeros(size, np.uint64), np.ones(size)
        self._colours = camera.markers.rgb()
        random = np.random.default_rng(camera.backdrop)
        self._backdrop, self._light = self._paint_backdrop(random), self._shade(random)
        # Sampling new noise would take most of a frame's time, so each frame reads this table from a random offset.
        noise = random.standard_normal(2 * self._backdrop.size, np.float32)
        self._noise = np.clip(np.rint(camera.noise * noise), -127, 127).astype(np.int8)

    def reset(self, seeds: Keys, mask: Mask) -> None:
        """Sample a new exposure and noise seed for the robots in `mask`."""
        spread = self.camera.brightness_spread
        self._seeds[mask] = seeds[mask]
        self._exposures[mask] = draw(seeds[mask], "exposure", 1 - spread, 1 + spread)

    def drawn(self) -> list[Any]:
        """The arrays that `reset` writes to."""
        return [self._seeds, self._exposures]

    def scene(self, rig: Any) -> Array:
        """The current scenes of a `BendRig`."""
        return np.column_stack([rig.shape().modes, rig.true_state().payload])

    def shapes(self, scenes: Array) -> Spiral:
        """The actuator's shape in each scene."""
        return Spiral.from_modes(scenes[:, :-1], self.beam.length, self.beam.base_angle)

    def render(self, scenes: Array, robots: Indices, frames: Indices) -> Images:
        """Render RGB images of shape (n, 1, height, width, 3)."""
        checks.result_size((len(scenes), self._backdrop.size // 8))
        images = np.empty((len(scenes), 1, *self._backdrop.shape), np.uint8)
        shapes, arcs = self.shapes(scenes), np.linspace(0, self.beam.length, _STATIONS)
        middle, angles = shapes.position(arcs), shapes.angle(arcs)
        across = _HALF_WIDTH * self.beam.length * np.stack([-np.sin(angles), np.cos(angles)], axis=-1)
        edges = np.stack([middle + across, middle - across], axis=2)
        markers = self.camera.markers.on(shapes)
        for row, robot in enumerate(robots):
            random = np.random.default_rng([int(self._seeds[robot]), int(frames[row])])
            image = images[row, 0]
            image[:] = self._backdrop
            self._paint_actuator(image, edges[row], markers[row, -1], scenes[row, -1])
            if not self.camera.bare:
                self._paint_markers(image, markers[row], random)
            cv2.multiply(image, self._light, image, scale=self._exposures[robot] / 255)
            start = random.integers(image.size)
            cv2.add(image, self._noise[start : start + image.size].reshape(image.shape), image, dtype=cv2.CV_8U)
        return images

    def picture(self, scene: Array, frame: int = 0) -> Images:
        """Render one image of the first robot, of shape (height, width, 3)."""
        return self.render(scene[None], np.array([0]), np.array([frame]))[0, 0]

    def _paint_actuator(self, image: Any, edges: Array, last_marker: Array, payload: float) -> None:
        length, tip = self.beam.length, edges[-1].mean(axis=0)
        if payload > 0:
            self._line(image, [tip, tip - (0, 0.2 * length)], 0.004, _METAL)
            self._fill(image, tip + length * np.array([(-5, -20), (5, -20), (4, -30), (-4, -30)]) / 100, _METAL)
        if not self.camera.bare:
            self._line(image, [tip, last_marker], 1.5 * self.camera.markers.diameter, _RUBBER)
        self._fill(image, np.vstack([edges[:, 0], edges[::-1, 1]]), _RUBBER)
        cv2.polylines(image, list(self._fixed(edges)), False, _FIBRE, 1, cv2.LINE_AA, _SHIFT)

    def _paint_markers(self, image: Any, markers: Array, random: np.random.Generator) -> None:
        camera, length = self.camera, self.beam.length
        markers = markers + random.normal(0, camera.marker_noise * length, markers.shape)
        centres, radii = self.lens.to_pixels(markers), self.lens.scale(markers) * camera.markers.diameter * length / 2
        for centre, radius, colour in zip(centres, radii, self._colours, strict=True):
            _disc(image, centre, radius, colour)
        if random.random() < camera.occlusion:
            covered = random.integers(len(markers))
            direction = random.uniform(0, math.tau)
            offset = random.uniform(0, 2.4) * radii[covered] * np.array([math.cos(direction), math.sin(direction)])
            _disc(image, centres[covered] + offset, 1.6 * radii[covered], np.array(_METAL))

    def _paint_backdrop(self, random: np.random.Generator) -> Images:
        camera, length = self.camera, self.beam.length
        image: Any = np.full((camera.height, camera.width, 3), _WALL, np.uint8)
        radius = float(self.lens.scale([0, 0])) * camera.markers.diameter * length / 2
        for index in range(camera.clutter):
            centre = random.uniform(0, (camera.width, camera.height))
            like_a_marker = index % 3 == 0
            colour = random.choice(self._colours) if like_a_marker else random.uniform(40, 220, 3)
            if index % 2:
                _disc(image, centre, radius * random.uniform(0.5, 4), colour)
            else:
                box = cv2.boxPoints(
                    (centre.tolist(), (radius * random.uniform(1, 14, 2)).tolist(), random.uniform(0, 90))
                )
                cv2.fillPoly(image, [box.astype(np.int32)], colour.tolist(), cv2.LINE_AA)
        cosine, sine = math.cos(self.beam.base_angle), math.sin(self.beam.base_angle)
        clamp = np.array([(-0.25, -0.12), (0, -0.12), (0, 0.12), (-0.25, 0.12)]) @ [(cosine, sine), (-sine, cosine)]
        self._fill(image, length * clamp, _METAL)
        return np.asarray(cv2.GaussianBlur(image, (0, 0), 0.7), np.uint8)

    def _shade(self, random: np.random.Generator) -> Images:
        """The illumination at each pixel, out of 255, which falls off with the distance from a random point."""
        camera = self.camera
        x, y = random.uniform(0.2, 0.8, 2)
        squares = (np.linspace(0, 1, camera.width) - x) ** 2 + (np.linspace(0, 1, camera.height)[:, None] - y) ** 2
        light = np.rint(255 * (1 - camera.shading * squares / squares.max())).astype(np.uint8)
        return np.repeat(light[..., None], 3, axis=2)

    def _fill(self, image: Any, corners: Array, colour: tuple[int, ...]) -> None:
        cv2.fillPoly(image, [self._fixed(corners)], colour, cv2.LINE_AA, _SHIFT)

    def _line(self, image: Any, ends: list[Array], width: float, colour: tuple[int, ...]) -> None:
        thickness = max(1, round(width * self.camera.height / self.camera.view))
        cv2.polylines(image, [self._fixed(np.array(ends))], False, colour, thickness, cv2.LINE_AA, _SHIFT)

    def _fixed(self, points: Array) -> Any:
        return np.rint(self.lens.to_pixels(points) * (1 << _SHIFT)).astype(np.int32)


def _disc(image: Any, centre: Array, radius: float, colour: Array) -> None:
    """Draw an anti-aliased disc. `cv2.circle` would shift its centre by up to a tenth of a pixel."""
    left, top = (max(0, math.floor(value - radius - 1)) for value in centre)
    right, bottom = (max(0, math.ceil(value + radius + 2)) for value in centre)
    patch = image[top:bottom, left:right]
    rows, columns = np.arange(top, top + patch.shape[0]), np.arange(left, left + patch.shape[1])
    cover = np.clip(0.5 + (radius - np.hypot(columns - centre[0], rows[:, None] - centre[1])) / 1.5, 0, 1)
    patch[:] = patch + cover[..., None] * (colour - patch) + 0.5
