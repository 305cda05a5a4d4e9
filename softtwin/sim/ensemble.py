"""Copies of a twin whose whole states are rows of numbers, for filters and planners to read and set."""

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import WIDTH, Batch
from softtwin.compiled.batch import Indices
from softtwin.rig import CONTROL_RATE
from softtwin.sim.randomization import Randomization
from softtwin.sim.twin import Twin

_PRIVATE = ("generator", "step")
"""Fields that belong to a copy's own solver."""


class Ensemble:
    """A multiple of WIDTH copies of a twin, with perfect sensors. A row holds a copy's parameters, loads and state."""

    def __init__(
        self, twin: Twin, size: int, randomization: Randomization | None = None, control_rate: float = CONTROL_RATE
    ) -> None:
        perfect = {"noise": 0.0, "resolution": 0.0}
        twin = twin.replace(pneumatics={"sensor": perfect}, pose_sensor=perfect | {"delay": 0.0})
        self.rig = twin.rig(size, randomization and randomization.replace(extra_delay=0.0))
        if control_rate != CONTROL_RATE:
            self.rig.set_control_rate(control_rate)
        self.rig.reset(0)
        self._parts: list[tuple[Batch, Indices]] = []
        self._names: list[str] = []
        for batch in (self.rig._body, self.rig._air):
            names = [name for name in batch.names for _ in range(batch.blocks[name][0].size // WIDTH)]
            self._parts.append((batch, np.flatnonzero(~np.isin(names, _PRIVATE))))
            self._names += [name for name in names if name not in _PRIVATE]

    def columns(self, *names: str) -> Indices:
        """Where these fields are in a row."""
        return np.flatnonzero(np.isin(self._names, names))

    def read(self) -> Array:
        """One row for each copy."""
        return np.hstack([batch.read_columns(kept) for batch, kept in self._parts])

    def write(self, rows: Array) -> None:
        """Set each copy from its row, or all of them from one."""
        start = 0
        for batch, kept in self._parts:
            batch.write_columns(kept, rows[..., start : start + len(kept)])
            start += len(kept)
