"""What the setup picture showed of the markers, and how like each marker a patch of another picture is."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from softtwin.checks import Array
from softtwin.hw.markers import colours
from softtwin.hw.markers.blobs import MIN_SUPPORT, Blobs
from softtwin.hw.markers.chain import Candidate
from softtwin.parameters import Angle, Parameters
from softtwin.physics.curves.markers import Lens, MarkerLayout

MAX_DECOYS = 1000
SIZE_RATIO = 1.5
"""How much larger or smaller than in the setup picture a marker may look."""

_BETWEEN, _LAST = 0.7, 2.0
"""The weight of a marker's surroundings. It is higher for the last, which has only one neighbour to vouch for it."""
_COMPRESSION = 0.18
"""The roundness that JPEG and video can take from a marker."""


class Learned(Parameters):
    """What `markers learn` measured in its picture. Each list may be empty."""

    spacing: tuple[Annotated[float, Field(ge=0, le=3)], ...] = ()
    """The markers' measured arc lengths, as shares of the length."""
    kinks: tuple[Angle, ...] = ()
    """The angle from the centre line to the chord that arrives at each marker."""
    sizes: tuple[Annotated[float, Field(ge=0.25, le=4)], ...] = ()
    """Each marker's diameter over the usual one."""
    surroundings: tuple[Annotated[str, Field(pattern="^(#[0-9a-fA-F]{6})?$")], ...] = ()
    """The body's colour around each marker, or "" for a marker that is seen against the background."""
    decoys: Annotated[tuple[tuple[float, float], ...], Field(max_length=MAX_DECOYS)] = ()
    """The pixels of other things that look like a marker. They are never taken for one."""
    backdrop: str = Field("", repr=False)
    """A small copy of the picture, which shows whether the camera has turned. It is a JPEG file in base 64."""


class Likeness(NamedTuple):
    """How each patch of a picture compares with each marker. The arrays have the shape (patches, markers)."""

    blobs: Blobs
    positions: list[complex]
    """The patches' centres in the bending plane, in body lengths."""
    size: Array
    """The patch's diameter over the marker's."""
    colour_cost: Array
    surroundings_cost: Array
    light: Array
    faults: dict[str, Array]
    """Masks of the patches that cannot be the marker, by the reason."""

    def candidates(self) -> list[list[Candidate]]:
        """List the patches that may be each marker."""
        shape_cost = ((1 - self.blobs.support) / 0.25) ** 2 + ((1 - self.blobs.roundness) / 0.3) ** 2
        around = self.surroundings_cost * np.append(np.full(self.size.shape[1] - 1, _BETWEEN), _LAST)
        cost = self.colour_cost + around + (np.log(self.size) / 0.15) ** 2 + shape_cost[:, None]
        is_ruled_out = np.zeros(cost.shape, bool)
        for mask in self.faults.values():
            is_ruled_out |= mask
        result: list[list[Candidate]] = [[] for _ in cost.T]
        costs, lights = cost.tolist(), self.light.tolist()
        for blob, marker in np.argwhere(~is_ruled_out).tolist():
            result[marker].append(Candidate(blob, self.positions[blob], costs[blob][marker], lights[blob][marker]))
        return result


def likeness(
    blobs: Blobs, layout: MarkerLayout, learned: Learned, lens: Lens, length: float, roundness: float
) -> Likeness:
    """Compare the patches of a picture with the markers of a tracker."""
    points = lens.to_plane(blobs.pixels)
    with np.errstate(all="ignore"):  # A patch may lie beyond the plane's horizon.
        usual = np.nan_to_num(lens.scale(points), nan=1.0, posinf=1.0).clip(1e-9) * layout.diameter * length
    size = (blobs.diameter / usual)[:, None] / (learned.sizes or np.ones(len(layout.names)))
    own, around, light = colours.compare(blobs.colour, blobs.ring, layout.colours, learned.surroundings)
    apart = abs((blobs.pixels @ (1, 1j))[:, None] - np.reshape(learned.decoys, (-1, 2)) @ (1, 1j))
    faults = {
        "colour": own > colours.MAX_COST,
        "size": abs(np.log(size)) > np.log(SIZE_RATIO),
        "shape": ((blobs.support < MIN_SUPPORT) | (blobs.roundness < roundness - _COMPRESSION))[:, None],
        "decoy": (apart < 0.3 * blobs.diameter[:, None]).any(axis=1, keepdims=True),
    }
    return Likeness(blobs, (points @ (1, 1j) / length).tolist(), size, own, around, light, faults)
