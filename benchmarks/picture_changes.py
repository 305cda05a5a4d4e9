"""Changes of picture for scoring the bellow estimators. They use OpenCV on whole frames, and none of training's code.

Each takes one grey frame of 160×120 as floats, and a random generator.
"""

import cv2
import numpy as np

Y, X = np.mgrid[:120, :160].astype(np.float32)
RADIUS_SQUARED = ((X - 79.5) ** 2 + (Y - 59.5) ** 2) / 100**2
"""It is 1 in the corners."""


def glint(frame, rng):
    x, y = rng.uniform((20, 20), (140, 100))
    return frame + 400 * np.exp(-((X - x) ** 2 + (Y - y) ** 2) / (2 * 6**2))


def jpeg(frame, rng):
    return cv2.imdecode(cv2.imencode(".jpg", frame.astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 30])[1], 0)


def barrel(frame, rng):
    stretch = 1 + 0.1 * RADIUS_SQUARED
    source = 79.5 + (X - 79.5) * stretch, 59.5 + (Y - 59.5) * stretch
    return cv2.remap(frame, *source, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def motion_blur(frame, rng):
    line = np.zeros((7, 7), np.float32)
    line[3] = 1
    line = cv2.warpAffine(line, cv2.getRotationMatrix2D((3, 3), rng.uniform(0, 180), 1), (7, 7))
    return cv2.filter2D(frame, -1, line / line.sum())


def dirt(frame, rng):
    shadow = np.ones_like(frame)
    for x, y, radius in rng.integers((0, 0, 3), (160, 120, 9), (5, 3)).tolist():
        cv2.circle(shadow, (x, y), radius, 0.2, cv2.FILLED)
    return frame * cv2.blur(shadow, (3, 3))


def flicker(frame, rng):
    """The bands that dimmed LEDs leave under a rolling shutter."""
    return frame * (1 + 0.25 * np.sin(2 * np.pi * (Y / rng.uniform(12, 40) + rng.random())))


def stuck_pixels(frame, rng):
    """One pixel in a hundred, and one whole column, are black or white."""
    stuck = frame.copy()
    stuck.flat[rng.integers(frame.size, size=frame.size // 100)] = rng.choice([0, 255], frame.size // 100)
    stuck[:, rng.integers(160)] = rng.choice([0, 255])
    return stuck


TRAINED = {
    "Clean": lambda frame, rng: frame,
    "Gamma 0.6": lambda frame, rng: 255 * (frame / 255) ** 0.6,
    "Gamma 1.6": lambda frame, rng: 255 * (frame / 255) ** 1.6,
    "Black level +20": lambda frame, rng: frame + 20,
    "Twice the exposure": lambda frame, rng: 2 * frame,
    "Blur, σ = 2 pixels": lambda frame, rng: cv2.GaussianBlur(frame, (0, 0), 2),
    "A glint": glint,
    "Vignetting of 50 %": lambda frame, rng: frame * (1 - 0.5 * RADIUS_SQUARED),
    "Sharpening": lambda frame, rng: 2.5 * frame - 1.5 * cv2.GaussianBlur(frame, (0, 0), 1.5),
    "Haze of 30 %": lambda frame, rng: 0.7 * frame + 0.3 * cv2.blur(frame, (61, 61)) + 15,
    "Motion blur of 7 pixels": motion_blur,
    "Five specks of dirt": dirt,
}
"""Kinds of change that training also draws."""
UNTRAINED = {"JPEG at quality 30": jpeg, "Barrel distortion of 10 %": barrel}
HELD_OUT = {"LED flicker of ±25 %": flicker, "Stuck pixels": stuck_pixels}
"""Kinds that played no part in training, or in choosing the network and the guard's limits."""
CHANGES = TRAINED | UNTRAINED | HELD_OUT


def changed(images, change, rng):
    """Apply a change to each of the uint8 frames (..., 120, 160)."""
    frames = [change(frame.astype(np.float32), rng) for frame in images.reshape(-1, 120, 160)]
    return np.rint(np.clip(frames, 0, 255)).astype(np.uint8).reshape(images.shape)
