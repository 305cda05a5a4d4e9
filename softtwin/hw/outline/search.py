"""Following the body from its base through a map of evidence, by beam search."""

import cv2
import numpy as np

from softtwin.hw.outline.ribbon import FRACTIONS, Ribbon
from softtwin.hw.tracking.pixels import Raster

LONGEST = 1.8
"""The most that the middle of a ballooning body may be stretched, as a ratio."""
_STEPS = 12
"""The steps in one length of the body."""
_TURNS = np.linspace(-0.9, 0.9, 13)
"""The turns in rad that a step may make."""
_COSTS = 0.3 * _TURNS**2 + 1.5 * (_TURNS[:, None] - _TURNS) ** 2
"""The cost of each turn after each other one, in units of the evidence from one step."""
_PATHS = 40


def follow(evidence: Raster, rest: Ribbon) -> Ribbon:
    """Return the smooth path from the base of `rest` that gathers the most evidence."""
    size = 2 * round(0.8 * float(rest.half_widths.mean())) + 1
    bridged = cv2.morphologyEx(evidence, cv2.MORPH_CLOSE, np.ones((size // 4 * 2 + 1,) * 2, np.uint8))
    scores = cv2.copyMakeBorder(cv2.blur(bridged + evidence, (size, size)), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=-2)
    height, width = scores.shape
    step, rotations = rest.length / _STEPS, np.exp(1j * _TURNS)
    ends, headings = np.array([rest.base + (1.5 + 1.5j)]), step * rest.tangents[:1]
    totals, costs = np.zeros(1), 1.5 * _TURNS[None] ** 2
    history, best, count = [], -np.inf, 0
    for index in range(round(LONGEST * _STEPS)):
        moves = headings[:, None] * rotations
        probes = ends[:, None] + np.multiply.outer((0.5, 1.0), moves)
        cells = probes.imag.clip(0, height - 1).astype(int) * width + probes.real.clip(0, width - 1).astype(int)
        gains = scores.take(cells)
        options = (totals[:, None] + 0.25 * (gains[0] + gains[1]) - costs).ravel()
        order = np.argsort(-options)[: 3 * _PATHS]
        # Paths that end in the same pixel would crowd out those that are really different.
        kept = order[np.sort(np.unique(cells[1].ravel()[order], return_index=True)[1])[:_PATHS]]
        parents, turns = np.divmod(kept, len(_TURNS))
        ends, headings, totals, costs = probes[1].ravel()[kept], moves.ravel()[kept], options[kept], _COSTS[turns]
        history.append((parents, turns))
        if totals[0] > best + 0.1:
            best, count = totals[0], index + 1
        elif index > count + 1:
            break
    path, chosen = 0, []
    for parents, turns in reversed(history[:count]):
        chosen.append(_TURNS[turns[path]])
        path = parents[path]
    angles = rest.angles[0] + np.cumsum(chosen[::-1])
    return rest._replace(length=count * step, angles=np.interp(FRACTIONS * count, np.arange(count) + 0.5, angles))
