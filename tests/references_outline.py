"""Pictures of bare actuators of many kinds, drawn without the side camera's code, with their true tip angles."""

import cv2
import numpy as np

from softtwin.hw.outline.setup import learn_outline

KINDS = "plain", "ribbed", "translucent", "dark", "shadow", "clutter", "same clamp", "cap", "stretch", "balloon", "thin"
LENGTH = 0.1
_FINE = 2


class Bench:
    """One random actuator on its bench. Points are complex pixels, and angles are counter-clockwise on the screen."""

    def __init__(self, kind, seed, width=640, height=480):
        self.kind, self.size, self.random = kind, (width, height), np.random.default_rng([seed, KINDS.index(kind)])
        random = self.random
        self.length = height * random.uniform(0.33, 0.42)
        self.half_width = self.length * (0.02 if kind == "thin" else random.uniform(0.04, 0.075))
        self.base_angle, self.sense = random.uniform(-np.pi, np.pi), random.choice([-1, 1])
        self.base = complex(width, height) / 2 - 0.1 * self.length * np.exp(-1j * self.base_angle)
        self.colour = random.uniform(15, 45, 3) if kind == "dark" else random.uniform(60, 240, 3)
        wall = self.colour
        while np.linalg.norm(wall - self.colour) < 90:
            wall = random.uniform(30, 220) * random.uniform(0.8, 1.1, 3)
        shape = _FINE * height, _FINE * width
        blotches = cv2.resize(random.normal(1, 0.06, (6, 8)), shape[::-1], interpolation=cv2.INTER_CUBIC)
        self.wall = (wall * blotches[..., None]).clip(0, 255).astype(np.uint8)
        for _ in range(60 if kind == "clutter" else 6):
            centre, sides = random.uniform(0, self.size), height * random.uniform(0.01, 0.2, 2)
            corners = cv2.boxPoints((centre.tolist(), sides.tolist(), random.uniform(0, 90))) @ (1, 1j)
            _fill(self.wall, corners, random.uniform(20, 235, 3))
        along = self.length * np.exp(-1j * self.base_angle)
        clamp = self.colour if kind == "same clamp" else (70, 72, 76)
        _fill(self.wall, self.base + along * np.array([-0.15j, 0.15j, -0.2 + 0.15j, -0.2 - 0.15j]), clamp)
        _fill(self.wall, self.base + along * np.array([-0.1, -0.1 + 0.04j, -2 + 0.9j, -2 + 0.86j]), clamp)

    def midline(self, bend, skew=0.0):
        """The midline's points and angles. `skew` moves the curvature towards the base or the tip."""
        s = np.linspace(0, 1, 241)
        u = np.minimum(s / 0.8, 1) if self.kind == "cap" else s
        angles = self.base_angle + self.sense * (bend * u + skew * u * (1 - u))
        length = self.length + abs(bend) * self.half_width * (self.kind in ("stretch", "balloon", "ribbed"))
        steps = np.exp(-0.5j * (angles[1:] + angles[:-1])) * length / 240
        return self.base + np.append(0, steps.cumsum()), angles

    def picture(self, bend, skew=0.0, shown=1.0):
        """An RGB picture, of the first share `shown` of the body, and the tip's angle."""
        (points, angles), random, kind = self.midline(bend, skew), self.random, self.kind
        s = np.linspace(0, 1, len(points))
        inward, outer = -1j * self.sense * np.exp(-1j * angles) * self.half_width, np.ones(len(s))
        if kind == "ribbed":
            outer = np.where(abs((s * 10) % 1 - 0.5) < 0.08 + 0.03 * abs(bend), -0.4, 1)
        if kind == "balloon":
            outer += 0.5 * abs(bend) * np.sin(np.pi * s) ** 0.5 * (0.85 + 0.15 * abs(np.sin(8 * np.pi * s)))

        def strip(low, high, part=s <= shown):
            ends = (points + inward * (1 - share * (1 + outer)) for share in (low, high))
            return np.concatenate([next(ends)[part], next(ends)[part][::-1]])

        image = self.wall.copy()
        if shown and kind == "shadow":
            shade = _fill(np.full(image.shape, 255, np.uint8), strip(0, 1) + self.half_width * (1 + 1.2j), (150,) * 3)
            image = cv2.multiply(image, cv2.blur(shade, (15, 15)), scale=1 / 255)
        if shown:
            behind = image.copy()
            for low in np.arange(0, 1, 0.125):
                _fill(image, strip(low, min(low + 0.2, 1)), self.colour * (1 - 0.8 * (low - 0.35) ** 2))
            if kind == "cap" and shown == 1:
                _fill(image, strip(0, 1, s >= 0.8), self.colour[::-1])
            if kind == "translucent":
                image = cv2.addWeighted(image, 0.55, behind, 0.45, 0)
        image = cv2.GaussianBlur(cv2.resize(image, self.size, interpolation=cv2.INTER_AREA), (0, 0), 0.7)
        exposure = random.uniform(0.85, 1.1) * random.uniform(0.96, 1.04, 3)
        image = cv2.add(cv2.transform(image, np.diag(exposure)), random.integers(-4, 5, image.shape, np.int8), dtype=0)
        return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1], 1), angles[-1]

    def with_tip_covered(self, image, bend, skew, random):
        """A copy of a picture with a disc of skin, black or white on its tip, about as wide as the body."""
        centre = self.midline(bend, skew)[0][-1] + self.half_width * random.uniform(0, 1.4) * np.exp(
            6.3j * random.random()
        )
        radius = round(self.half_width * random.uniform(0.5, 1.5))
        colour = [(200, 150, 120), (20, 20, 20), (240, 240, 240)][random.integers(3)]
        return cv2.circle(image.copy(), (round(centre.real), round(centre.imag)), radius, colour, cv2.FILLED)

    def learn(self, bend=0.1):
        """A tracker from three clicks, each off by up to a third of the half width."""
        clicks = self.midline(bend)[0][[0, -1, 120]]
        clicks = np.column_stack([clicks.real, clicks.imag]) + self.half_width * self.random.uniform(-0.3, 0.3, (3, 2))
        return learn_outline(self.picture(bend)[0], *clicks, LENGTH)


def _fill(image, corners, colour):
    fine = _FINE * np.column_stack([corners.real, corners.imag]) + (_FINE - 1) / 2
    return cv2.fillPoly(image, [np.rint(16 * fine).astype(np.int32)], np.asarray(colour, float).tolist(), 8, 4)
