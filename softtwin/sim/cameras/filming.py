"""Cameras on a simulated rig: frames at their own rate, which arrive late and are held between arrivals."""

from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled.batch import Indices
from softtwin.compiled.random import Keys, Seed, seeds_for
from softtwin.errors import InvalidValueError
from softtwin.parameters import Duration, Parameters
from softtwin.rig import Reading, RigSpec, TrueState
from softtwin.units import Unit

Images = NDArray[np.uint8]


class Timing(Parameters):
    """When frames are taken and when they arrive."""

    rate: Annotated[float, Unit("Hz"), Field(gt=0, le=1000)] = 30.0
    """Frames a second."""
    latency: Annotated[Duration, Field(le=1)] = 0.02
    """Time from exposure to arrival. Assumed."""


class Cameras(Protocol):
    """The synthetic cameras of a batch of robots."""

    def reset(self, seeds: Keys, mask: Mask) -> None:
        """Draw what differs between episodes, for the robots in `mask`. There is a seed for every robot."""

    def scene(self, rig: Any) -> Array:
        """All that the pictures depend on now, of shape (B, k). It is interpolated linearly in time."""

    def render(self, scenes: Array, robots: Indices, frames: Indices) -> Images:
        """Pictures of shape (n, cameras, height, width[, 3]). The noise depends on the frame's number."""

    def drawn(self) -> list[NDArray[Any]]:
        """The arrays that `reset` writes to, for a snapshot to copy and restore."""


class FilmedState(NamedTuple):
    """A snapshot of a `FilmedRig`, as `get_state` returns it. It can be pickled, and restored many times."""

    rig: Any
    timing: Timing
    arrays: tuple[NDArray[Any], ...]
    images: Images | None


class FilmedRig:
    """A simulated rig whose readings have `images`. `rig` is the `TwinRig`, or the plant, that it films."""

    def __init__(self, rig: Any, cameras: Cameras, timing: Timing) -> None:
        self.rig, self.cameras, self.timing = rig, cameras, timing
        self._ages, self._scenes = np.zeros(0), np.zeros(0)  # The recent scenes, newest first, and their ages in s.
        self._frames = np.full(rig.spec.size, -1)
        self._images: Images | None = None

    @property
    def spec(self) -> RigSpec:
        """What the rig is."""
        return self.rig.spec

    @spec.setter
    def spec(self, spec: RigSpec) -> None:
        self.rig.spec = spec

    def set_control_rate(self, control_rate: float) -> None:
        """Set the steps a second, from 10 to 200. A `reset` must follow. The cameras keep their own rate."""
        self.rig.set_control_rate(control_rate)

    def reset(self, seed: Seed | None = None, mask: Mask | None = None) -> Reading:
        """Reset the robots in `mask`, or all, and take their first frames at once."""
        seeds, mask = seeds_for(seed, self.spec.size), checks.mask(mask, self.spec.size)
        reading = self.rig.reset(seeds, mask)
        self.cameras.reset(seeds, mask)
        scene = self.cameras.scene(self.rig)
        if mask.all():
            self._ages, self._scenes = np.array([0.0, self._oldest_frame()]), np.array([scene, scene])
        self._scenes[:, mask] = scene[mask]
        self._frames[mask] = -1
        return self._filmed(reading)

    def step(self, setpoints: ArrayLike) -> Reading:
        """Step the rig, and take the frames that have arrived."""
        return self._filmed(self.rig.step(setpoints, self._keep_scene))

    def get_state(self) -> FilmedState:
        """Copy all that changes as the rig and its cameras run, so that `set_state` can return to this moment."""
        arrays = self._ages, self._scenes, self._frames, *self.cameras.drawn()
        return FilmedState(self.rig.get_state(), self.timing, tuple(array.copy() for array in arrays), self._images)

    def set_state(self, state: FilmedState) -> None:
        """Return to a state that `get_state` gave, on this rig or on one that was built in the same way."""
        if not (isinstance(state, FilmedState) and state.timing == self.timing):
            raise InvalidValueError("set_state takes what get_state returns on a rig with the same cameras")
        self.rig.set_state(state.rig)
        self._ages, self._scenes, self._frames = (array.copy() for array in state.arrays[:3])
        for array, saved in zip(self.cameras.drawn(), state.arrays[3:], strict=True):
            array[...] = saved
        self._images = state.images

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

    def _oldest_frame(self) -> float:
        """The greatest age that the newest frame can have, in s."""
        return self.timing.latency + 1 / self.timing.rate

    def _keep_scene(self, elapsed: float) -> None:
        ages = self._ages + elapsed
        kept = np.searchsorted(ages, self._oldest_frame()) + 1
        self._ages = np.append(0.0, ages[:kept])
        self._scenes = np.concatenate([self.cameras.scene(self.rig)[None], self._scenes[:kept]])

    def _filmed(self, reading: Reading) -> Reading:
        frames = np.maximum((reading.time - self.timing.latency) * self.timing.rate + 1e-9, 0).astype(np.intp)
        ages = np.maximum(reading.time - frames / self.timing.rate, 0)
        robots = np.flatnonzero(frames != self._frames)
        if len(robots):
            back = np.searchsorted(self._ages[1:-1], ages[robots], "right")
            share = (ages[robots] - self._ages[back]) / np.diff(self._ages)[back]
            newer, older = self._scenes[back, robots], self._scenes[back + 1, robots]
            images = self.cameras.render(newer + share[:, None] * (older - newer), robots, frames[robots])
            if self._images is None or len(robots) == self.spec.size:
                self._images = images
            else:
                self._images = self._images.copy()
                self._images[robots] = images
            self._frames = frames
        if self._images is not None:  # A held frame is handed out again, not copied, so nobody may change it.
            self._images.flags.writeable = False
        return reading._replace(images=self._images, images_age=ages)


def without_cameras(rig: Any) -> Any:
    """Return the rig that a `FilmedRig` films, or any other rig as it is."""
    return rig.rig if isinstance(rig, FilmedRig) else rig
