"""The doctor's checks of the cameras inside the chambers: their order, and which way up they are.

A bellow's pattern looks the same upside down, but it does not move the same way. So each camera's optical flow during
the pulses is compared with that of the twin's camera. This needs no trained model.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from softtwin.checks import Array
from softtwin.hw.board.driver import chamber_name
from softtwin.hw.cameras.group import FLIPS
from softtwin.hw.config import Setup
from softtwin.lab.bringup.valves import Finding
from softtwin.rig import Reading
from softtwin.sim.cameras.bellow.raster import Floats

_SIZE = (80, 60)
_MIN_COSINE = 0.5
"""The cosine between a camera's flow and the twin's, over all pulses, from which they count as parallel."""
_MIN_FLOW = 0.1
"""The share of the twin's flow below which a camera's flow is taken for noise."""
_FAULTS = {(1,): "is mirrored left to right", (0,): "is upside down", (0, 1): "is turned by 180°"}


def examine_cameras(setup: Setup, pulses: Sequence[Sequence[Reading]], level: float) -> Iterator[Finding]:
    """Check the cameras, from the readings during a pulse of `level` Pa in each chamber."""
    order = [_order(chamber, readings[0], readings[-1]) for chamber, readings in enumerate(pulses)]
    yield from order
    if not (setup.robot.has_cameras and all(finding.passed for finding in order)):
        return
    twin = setup.twin.filmed()
    expected = [
        _flow([twin.reset(0), *(twin.step(setpoints[None]) for _ in readings[1:])])
        for setpoints, readings in zip(level * np.eye(len(pulses)), pulses, strict=True)
    ]
    seen, due = np.array(list(map(_flow, pulses))), np.array(expected)
    sizes, due_sizes = np.linalg.norm([seen, due], axis=1)
    cosines = (seen * due).sum(axis=0) / (np.maximum(sizes, _MIN_FLOW * due_sizes) * due_sizes + 1e-12)
    flips = setup.hardware.cameras.flip
    for camera, pair in enumerate(cosines):
        yield _orientation(camera, pair, flips[camera] if flips else "none")


def _order(chamber: int, before: Reading, after: Reading) -> Finding:
    """Check that this chamber's camera darkens most, as its bellow opens and moves its pattern away from the LEDs."""
    old, new = (_frames(reading).mean(axis=(1, 2)) + 1 for reading in (before, after))
    name, darkest = chamber_name(chamber), chamber_name(int(np.argmin(new / old)))
    return Finding(
        f"camera order {name}",
        name == darkest,
        f"bellow {name} opened in the view of camera {darkest}",
        f"Move the source of camera {darkest} to place {chamber + 1} of cameras.sources.",
    )


def _orientation(camera: int, cosines: Array, flip: str) -> Finding:
    """Judge a camera by the cosines between its flow and the twin's, down and across the frame."""
    check = f"camera orientation {chamber_name(camera)}"
    if reversed_axes := tuple(np.flatnonzero(cosines < -_MIN_COSINE).tolist()):
        right = next(name for name, axes in FLIPS.items() if {*axes} == {*FLIPS[flip]} ^ {*reversed_axes})
        remedy = f'Set place {camera + 1} of cameras.flip to "{right}".'
        return Finding(check, False, f"its picture {_FAULTS[reversed_axes]}, to judge by how it moves", remedy)
    if (cosines > _MIN_COSINE).all():
        return Finding(check, True, "its picture moves as the twin's does")
    return Finding(
        check, True, "its picture moves unlike the twin's. WARNING: train its estimator on this rig's frames"
    )


def _flow(readings: Sequence[Reading]) -> Array:
    """Return how far each camera's picture moves down and to the right, in pixels, of shape (cameras, 2).

    It sums the least-squares shifts between successive frames, so that no ring is mistaken for its neighbour.
    """
    frames = np.array([list(map(_edges, _frames(reading))) for reading in readings])
    slopes = np.stack(np.gradient((frames[1:] + frames[:-1]) / 2, axis=(2, 3)), axis=2)
    slopes = slopes.reshape(*slopes.shape[:3], -1)
    changes = np.diff(frames, axis=0).reshape(*slopes.shape[:2], -1, 1)
    return -np.linalg.solve(slopes @ slopes.mT + 1e-6 * np.eye(2), slopes @ changes).sum(axis=0)[..., 0]


def _edges(frame: Floats) -> Floats:
    """Band-pass the logarithm of a frame, which removes the changes of brightness."""
    level = np.log(frame + 10)
    return np.subtract(cv2.GaussianBlur(level, (0, 0), 1), cv2.GaussianBlur(level, (0, 0), 3))


def _frames(reading: Reading) -> Floats:
    """Return a reading's frames, small and grey."""
    assert reading.images is not None
    small = np.array(
        [cv2.resize(frame, _SIZE, interpolation=cv2.INTER_AREA) for frame in reading.images[0]], np.float32
    )
    return small if small.ndim == 3 else small.mean(axis=-1)
