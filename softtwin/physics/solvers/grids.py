"""Judging whether a grid of nodes resolves a body's shapes, which are then solved again on a finer one if not."""

import numpy as np

from softtwin.checks import Array, Mask


def unresolved(modes: Array, tail: float) -> Mask:
    """Return where a segment's last two modes are larger than `tail`, for modes (..., segments, count, strains)."""
    return np.asarray(~(abs(modes[..., -2:, :]).sum(axis=(-1, -2)) <= tail).all(axis=-1))


def shapes_to_resolve(modes: Array, undamped: bool) -> Array:
    """Return the samples of a motion that a grid must resolve, along the first axis.

    Without damping the shortest waves persist on any grid, so only the mean shape can be resolved.
    """
    return modes.mean(axis=0, keepdims=True) if undamped and len(modes) else modes
