"""The search for a second curve that fits the same markers as well as the first.

Where a fit has more unknowns than chords, some bow of the curve is fixed only by how much it shortens them. A bow to
the other side shortens them as much. The search bows the fitted curve through each mode in turn, and descends again.
"""

import itertools
from collections.abc import Callable

import numpy as np

from softtwin.checks import Array
from softtwin.compiled.batch import Indices
from softtwin.physics.curves.spiral_fit.plan import BASE_ANGLE, COST, MODES, OPEN, RESIDUAL

_BOWS = (1.0, -1.0, 5.0, -5.0, 15.0, -15.0)
"""The amounts that the search adds to a mode, in rad."""
_CHI_SQUARED = 9.0
"""The least difference in the sum of squares, in variances, at which markers tell two curves apart."""
_DISTINCT = 5e-5
"""The least difference in modes, in rad, at which curves are distinct. It moves a curve by about 1e-6 L."""


def second_curves(first: Array, noise: Array, descend: Callable[[Indices, Array], Array]) -> Array:
    """Return, for each row of results, that of another curve that fits as well, or the same row if none is found.

    Args:
        first: the kernel's results.
        noise: the standard deviation, in units of L, of a marker of weight 1, for each row.
        descend: a function from some rows' indices and their starting curves to the kernel's results.
    """
    second, rows = first.copy(), np.flatnonzero(first[:, OPEN])
    modes = range(first.shape[1] - 1, MODES - 1, -1)
    for mode, bow in [(-1, None), *itertools.product(modes, _BOWS)]:
        if not len(rows):
            break
        known, start = first[rows], first[rows]
        if bow is None:
            # At order 2 and near straight, the chord is longest where the last mode is 3.5 times the first.
            start[:, -1] = 7 * start[:, MODES] * (first.shape[1] == MODES + 3) - start[:, -1]
        else:
            start[:, mode] += bow
        found = descend(rows, start)
        fits = (found[:, RESIDUAL] >= 0) & (found[:, COST] <= known[:, COST] + _CHI_SQUARED * noise[rows] ** 2)
        # Two descents to one curve end further apart, the more that curve misses its markers.
        apart = abs(found - known)[:, BASE_ANGLE:].max(axis=1) > _DISTINCT + 10 * np.sqrt(known[:, COST])
        second[rows[fits & apart]] = found[fits & apart]
        rows = rows[~(fits & apart)]
    return second
