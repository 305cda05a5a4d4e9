"""Rendering the cameras inside the arm's bellows, by computing each layer's pose from the arm's state.

In a bellow's frame, x points outwards from the pivot and z along the straight link. The layer at the fraction s of the
stack is rotated about −y by (s − ½) of the rest angle, and then by the fraction s of the link's rotation. That one rule
gives both extension and sideways deformation. Pressure pulls the fabric taut: the stack bows outwards, the openings
widen, the rings curl out of sight and the wrinkles flatten.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled.batch import Indices
from softtwin.compiled.random import Keys, draw, mix, stream
from softtwin.physics.arm.model import BELLOWS
from softtwin.sim.cameras.bellow.parameters import Damage, Vision
from softtwin.sim.cameras.bellow.raster import LAYER, Floats, Raster
from softtwin.sim.cameras.filming import Images

_EXPOSURE = 4.0
"""The exposure. White paint facing the camera saturates it at a distance of √_EXPOSURE opening radii."""
_FABRIC = 0.03
"""The albedo of the black fabric, relative to the white paint."""
_WIDENING, _CURLING, _FLATTENING = 0.03, 0.2, 0.6
"""The fractions by which a fully taut bellow's openings widen, its rings narrow and its wrinkles flatten."""
_WRINKLES_ACROSS = 1.5
"""The number of wrinkles per opening radius."""


class BellowCameras:
    """The synthetic cameras of a batch of arms. With `randomize`, each reset samples new builds from the seeds.

    A scene is the vector (α, β, p_A, p_B, p_C, F_x, F_y), where F is the external force on the tip.
    """

    def __init__(
        self, vision: Vision, bellow_angles: ArrayLike, damage: Damage, size: int = 1, randomize: bool = False
    ) -> None:
        self.vision, self._damage, self._randomize = vision, damage, randomize
        self._frames = rotation(2, np.asarray(bellow_angles))
        self._share = np.arange(1, vision.bellow.cushions + 1) / vision.bellow.cushions
        self._fan = rotation(1, (0.5 - self._share) * vision.bellow.rest_angle)
        self._raster = Raster(vision.camera.width, vision.camera.height, vision.camera.pixel)
        self._seeds = np.zeros(size, np.uint64)
        self._builds = self._build(np.full(size if randomize else 1, vision.build, np.uint64))

    def reset(self, seeds: Keys, mask: Mask) -> None:
        """Seed the noise of the robots in `mask`, and their builds if those are randomised."""
        self._seeds[mask] = stream(seeds[mask], "pixel noise")
        if self._randomize:
            for name, values in self._build(stream(seeds[mask], "build")).items():
                self._builds[name][mask] = values

    def drawn(self) -> list[Any]:
        """The arrays that `reset` writes to."""
        return [self._seeds, *(self._builds.values() if self._randomize else ())]

    def scene(self, rig: Any) -> Array:
        """The current scenes of an `ArmRig`, of shape (B, 7)."""
        state = rig.true_state()
        return np.hstack([rig.spec.twin.pose_sensor.to_body(state.pose), state.pressures, rig.plant("force")[:, :2]])

    def render(self, scenes: Array, robots: Indices, frames: Indices) -> Images:
        """Render `scenes` with the builds of `robots`, as (n, 3, height, width).

        The `frames` numbers seed the noise.
        """
        scenes, camera = checks.table("scenes", scenes, len(robots), 4 + BELLOWS), self.vision.camera
        build = {name: values[robots] if self._randomize else values for name, values in self._builds.items()}
        layers = self._layers(scenes, build)
        sensors = np.broadcast_to(build["sensor"], (len(scenes), BELLOWS, 3)).astype(np.float32, order="C")
        keys = mix(mix(self._seeds[robots] + frames.astype(np.uint64))[:, None] + np.arange(BELLOWS, dtype=np.uint64))
        images = self._raster(layers.reshape(-1, *layers.shape[2:]), sensors.reshape(-1, 3), keys.ravel())
        return images.reshape(len(scenes), BELLOWS, camera.height, camera.width)

    def _layers(self, scenes: Array, build: dict[str, Array]) -> Floats:
        """The layer parameters for `Raster`, of shape (n, bellows, layers, 6, 3)."""
        bellow, fraction = self.vision.bellow, self._share
        link = rotation(1, scenes[:, 1]) @ rotation(0, scenes[:, 0])
        axes = _partial_rotations(self._frames.mT @ link[:, None] @ self._frames, fraction) @ self._fan
        pressure = np.maximum(scenes[:, 2:5, None], 0) * (1 - np.array(self._damage.leak)[:, None])
        taut = pressure / (pressure + bellow.taut_pressure)

        # Each camera's position in each layer's frame, relative to the centre of its opening.
        shift = bellow.shear * (scenes[:, 5:] @ self._frames[:, :2]).swapaxes(0, 1)
        eye = build["eye"][:, :, None] - fraction[:, None] * shift[:, :, None]
        eye = np.einsum("...ji,...j->...i", axes, eye) - build["middle"]
        eye[..., 0] -= bellow.bulge * taut * 4 * fraction * (1 - fraction)
        radius = bellow.opening / 2 * (1 + _WIDENING * taut * (fraction < 1))
        eye /= radius[..., None]
        height = np.maximum(-eye[..., 2], 1e-3)

        layers = np.empty((*height.shape, len(LAYER), 3), np.float32)
        camera_in_layer = axes.mT @ build["camera"][:, :, None]
        layers[..., 2, :] = normal = camera_in_layer[..., 2, :] / height[..., None]
        layers[..., :2, :] = camera_in_layer[..., :2, :] + eye[..., :2, None] * normal[..., None, :]
        layers[..., 3, :] = build["wave"]
        layers[..., 4, 0] = build["white"] * height  # Lambert's cosine over the distance squared.
        layers[..., 4, 1] = build["sharpness"]
        layers[..., 4, 2] = build["wrinkles"] * (1 - _FLATTENING * taut)
        layers[..., 5, 0] = np.where(fraction < 1, 1 + build["ring"] * (1 - _CURLING * taut), build["dot"]) ** 2
        layers[..., 5, 1:] = bellow.opening / 2 / bellow.dot_pitch, _FABRIC
        return layers

    def _build(self, keys: Keys) -> dict[str, Array]:
        """Sample the fixed properties of the builds with these keys. Each array's first axes are build and bellow."""
        bellow, camera, damage = self.vision.bellow, self.vision.camera, self._damage
        spread = self.vision.spread
        count, radius = bellow.cushions, bellow.opening / 2

        def uniform(name: str, size: int) -> Array:
            return draw(keys, name, -1.0, 1.0, BELLOWS * size).reshape(-1, BELLOWS, size)

        def scatter(name: str, limit: float, size: int = 1) -> Array:
            return limit * uniform(name, size) * (keys != 0)[:, None, None]

        misalignment, base = scatter("mounting", spread.mounting, 3), rotation(1, np.array(bellow.rest_angle / 2))
        tilt = camera.tilt + np.array(damage.moved) + misalignment[..., 1]
        middle = np.zeros((len(keys), BELLOWS, count, 3))
        middle[..., :2] = scatter("seams", spread.seams, 2 * count).reshape(-1, BELLOWS, count, 2)
        middle[..., -1, :2] = scatter("grid", bellow.dot_pitch / 2 * (spread.pattern > 0), 2)
        middle[..., :2] -= np.outer(damage.crease, np.exp(-(((self._share - 0.5) / 0.15) ** 2)))[..., None] / 2**0.5
        middle[..., 0] += bellow.radius
        heading = math.pi * uniform("wrinkle heading", count)
        wave = _WRINKLES_ACROSS * np.cos(heading), _WRINKLES_ACROSS * np.sin(heading), uniform("wrinkle phase", count)
        light = _EXPOSURE * camera.light * (1 + scatter("light", spread.light))
        noise = camera.noise * (1 + scatter("noise", spread.noise))
        return {
            "camera": base @ rotation(1, -tilt) @ rotation(0, misalignment[..., 0]) @ rotation(2, misalignment[..., 2]),
            "eye": (scatter("position", spread.position, 3) + np.array([bellow.radius + camera.offset, 0, 0])) @ base.T,
            "middle": middle,
            "wave": np.stack(wave, axis=-1),
            # The raster works on the radius squared, which changes twice as fast, and its folds span ±¼.
            "wrinkles": 8 * bellow.wrinkles / radius * (1 + scatter("wrinkles", spread.wrinkles, count)),
            "sharpness": 0.5 / np.hypot(1.5 * camera.pixel, camera.blur * (1 + scatter("blur", spread.blur))),
            "white": light * (1 + scatter("paint", spread.pattern, count)),
            "ring": bellow.ring_width / radius * (1 + scatter("rings", spread.pattern, count)),
            "dot": bellow.dot_diameter / 2 / radius * (1 + scatter("dots", spread.pattern)),
            "sensor": np.concatenate([scatter("uneven light", spread.light / 2, 2), noise], axis=-1),
        }


def rotation(axis: int, angle: Array) -> Array:
    """Rotation matrices (..., 3, 3) for `angle` about axis 0 (x), 1 (y) or 2 (z)."""
    matrix, first, second = np.zeros((*angle.shape, 3, 3)), (axis + 1) % 3, (axis + 2) % 3
    matrix[..., axis, axis] = 1
    matrix[..., first, first] = matrix[..., second, second] = np.cos(angle)
    matrix[..., second, first] = np.sin(angle)
    matrix[..., first, second] = -matrix[..., second, first]
    return matrix


def _partial_rotations(rotations: Array, fractions: Array) -> Array:
    """Scale each rotation's angle by each fraction, by Rodrigues' formula. The shape is (..., fractions, 3, 3)."""
    angle = np.arccos(np.clip((np.trace(rotations, axis1=-2, axis2=-1) - 1) / 2, -1, 1 - 1e-15))[..., None, None]
    cross = (rotations - rotations.mT) / (2 * np.sin(angle))
    part = angle[..., None] * fractions[:, None, None]
    return np.eye(3) + np.sin(part) * cross[..., None, :, :] + (1 - np.cos(part)) * (cross @ cross)[..., None, :, :]
