"""The buckling load of a slender column, which limits the payloads of actuators and trunks."""

import numpy as np
from numpy.typing import ArrayLike

from softtwin.envs.reach import GRAVITY, HEAVIEST, SOFTEST


def buckling_load(lengths: ArrayLike, stiffnesses: ArrayLike, masses: ArrayLike, compression: float) -> float:
    """The tip mass in kg that would buckle the softest randomised copy of a clamped column, if it stood upright.

    Args:
        lengths, stiffnesses, masses: of the column's short pieces, from the clamp to the tip. A stiffness is EI.
        compression: the gravity in m/s² that pushes along the column towards its clamp, as it is mounted. Where that
            is positive, its own weight uses up part of the load.
    """
    lengths, masses = np.asarray(lengths), HEAVIEST * np.asarray(masses)
    compliances = lengths / (2 * SOFTEST * np.asarray(stiffnesses))
    # The unknowns are the pieces' slopes. A spring joins each piece to the one before it.
    changes = np.eye(len(lengths)) - np.eye(len(lengths), k=-1)
    bending = changes.T @ (changes / (compliances + np.r_[0.0, compliances[:-1]])[:, None])
    weights = max(compression, 0.0) * (masses[::-1].cumsum()[::-1] - masses / 2)
    force = np.linalg.eigvalsh(bending / np.sqrt(np.outer(lengths, lengths)) - np.diag(weights))[0]
    return max(float(force), 0.0) / max(GRAVITY, compression)
