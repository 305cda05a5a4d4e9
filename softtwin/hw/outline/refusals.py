"""The checks that a traced curve runs along one whole body, from its base to a tip that is in plain view."""

import math

import numpy as np

from softtwin.hw.outline.edges import Edges, find_tip
from softtwin.hw.outline.midline import middle_offsets
from softtwin.hw.outline.ribbon import FRACTIONS, MissingBodyError, Ribbon, sample
from softtwin.hw.outline.scene import Evidence
from softtwin.hw.outline.view import View

_SHORTEST, _LONGEST = 0.93, 1.08
"""The length of a whole body that is bent as in the setup, as a share of its length there."""
_LONGEST_GAP = 0.15
"""The longest part of the body that may be hidden, as a share of its length."""
_TIP = FRACTIONS > 0.88
_SKEW = math.radians(20)
"""An end face that was square in the setup, and is now this far from it, has a corner covered."""


def check_whole(view: View, evidence: Evidence, curve: Ribbon, rest: Ribbon, edges: Edges, square_tip: bool) -> None:
    """Raise `MissingBodyError` unless `curve` and its `edges` are those of the whole body `rest`."""
    points, tangent, half_width = curve.points, curve.tangents[-1], float(rest.half_widths.mean())
    beyond = points[-1] + tangent * np.add.outer((2.0, 3.0), 1j * curve.half_widths[-4] * np.linspace(-0.7, 0.7, 5))
    if not view.shows(np.concatenate([points[4:], beyond[0] - tangent])):
        raise MissingBodyError("the body leaves the picture")

    # The midline lies half a width from a layer that cannot stretch, so it grows by that much for each radian of bend.
    share, growth = curve.length / rest.length, 1.6 * half_width / rest.length
    if share < _SHORTEST - growth * max(np.ptp(rest.angles) - np.ptp(curve.angles), 0):
        raise MissingBodyError(f"only {100 * share:.0f} % of the body's length is seen")
    if share > _LONGEST + growth * abs(np.diff(curve.angles)).sum():
        raise MissingBodyError(f"something like the body touches it: together they have {share:.0%} of its length")

    widths = edges.offsets.mean(axis=0) / curve.half_widths
    swollen = np.sort(widths[_TIP])[-3] > 1.25 * np.sort(widths)[-16] + 0.5 / half_width
    near = edges.seen & (abs(middle_offsets(curve, edges)[0]) < 1 + 0.25 * half_width)
    fitting = near[0] | near[1]
    skewed = square_tip and abs(find_tip(evidence.body, curve).angle - curve.angles[-1]) > _SKEW
    if swollen or skewed or fitting[_TIP].mean() < 0.5 or np.sort(sample(evidence.change, beyond), axis=None)[4] > 1:
        raise MissingBodyError("something hides the body's tip or touches it, or the background there has its colour")
    if np.diff(FRACTIONS[fitting], prepend=0, append=1).max() > _LONGEST_GAP or fitting.mean() < 0.7:
        raise MissingBodyError(
            f"the body's edges are not seen along {100 * (1 - fitting.mean()):.0f} % of its length: something hides "
            "it, or it does not stand out from its background"
        )
