"""Cameras on a simulated rig: frames at their own rate, which arrive late and are held between arrivals."""

import math
from collections import deque
from typing import Annotated, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled.batch import Indices
from softtwin.compiled.random import Keys, Seed, seeds_for
from softtwin.parameters import Duration, Parameters
from softtwin.rig import STEP, Reading, SimulatedRig, TrueState
from softtwin.units import Unit

Images = NDArray[np.uint8]


class Timing(Parameters):
    """When frames are taken and when they arrive."""

    rate: Annotated[float, Unit("Hz"), Field(gt=0, le=1000)] = 30.0
    """Frames a second."""
    latency: Annotated[Duration, Field(le=1)] = 0.02
    """From exposure to arrival. Assumed."""


class Cameras(Protocol):
    """The synthetic cameras of a batch of robots."""

    def reset(self, seeds: Keys, mask: Mask) -> None:
        """Draw what differs between episodes, for the robots in `mask`. There is a seed for every robot."""

    def scene(self, rig: Any) -> Array:
        """All that the pictures depend on now, of shape (B, k). It is interpolated linearly in time."""

    def render(self, scenes: Array, robots: Indices, frames: Indices) -> Images:
        """Pictures of shape (n, cameras, height, width[, 3]). The noise depends on the frame's number."""


class FilmedRig:
    """A simulated rig whose readings have `images`. `rig` is the rig that it films."""

    def __init__(self, rig: SimulatedRig, cameras: Cameras, timing: Timing) -> None:
        self.rig, self.cameras, self.timing, self.spec = rig, cameras, timing, rig.spec
        self._scenes: deque[Array] = deque(maxlen=math.ceil((timing.latency + 1 / timing.rate) / STEP) + 2)
        self._frames = np.full(rig.spec.size, -1)
        self._images: Images | None = None

    def reset(self, seed: Seed | None = None, mask: Mask | None = None) -> Reading:
        """Reset the robots in `mask`, or all, and take their first frames at once."""
        seeds, mask = seeds_for(seed, self.spec.size), checks.mask(mask, self.spec.size)
        reading = self.rig.reset(seeds, mask)
        self.cameras.reset(seeds, mask)
        scene = self.cameras.scene(self.rig)
        while len(self._scenes) < (self._scenes.maxlen or 0):
            self._scenes.append(scene.copy())
        for past in self._scenes:
            past[mask] = scene[mask]
        self._frames[mask] = -1
        return self._filmed(reading)

    def step(self, setpoints: ArrayLike) -> Reading:
        """Step the rig, and take the frames that have arrived."""
        reading = self.rig.step(setpoints)
        self._scenes.appendleft(np.array(self.cameras.scene(self.rig)))
        return self._filmed(reading)

    def close(self) -> None:
        """Close the rig."""
        self.rig.close()

    def set_load(
        self, payload: ArrayLike | None = None, tip_force: ArrayLike | None = None, mask: Mask | None = None
    ) -> None:
        """Set the rig's loads."""
        self.rig.set_load(payload, tip_force, mask)

    def true_state(self) -> TrueState:
        """The rig's true state."""
        return self.rig.true_state()

    def _filmed(self, reading: Reading) -> Reading:
        frames = np.maximum((reading.time - self.timing.latency) * self.timing.rate + 1e-9, 0).astype(np.intp)
        ages = np.maximum(reading.time - frames / self.timing.rate, 0)
        robots = np.flatnonzero(frames != self._frames)
        if len(robots):
            steps, share = np.divmod(ages[robots] / STEP, 1)
            history, back = np.array(self._scenes), steps.astype(int)
            newer, older = history[back, robots], history[back + 1, robots]
            images = self.cameras.render(newer + share[:, None] * (older - newer), robots, frames[robots])
            if self._images is None or len(robots) == self.spec.size:
                self._images = images
            else:
                self._images = self._images.copy()
                self._images[robots] = images
            # A held frame is handed out again, not copied, so nobody may change it.
            self._images.flags.writeable = False
            self._frames = frames
        return reading._replace(images=self._images, images_age=ages)
