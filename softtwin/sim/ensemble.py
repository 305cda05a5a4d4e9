"""Copies of a twin whose whole states are rows of numbers, for filters and planners to read and set."""

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import WIDTH, Batch
from softtwin.compiled.batch import Indices
from softtwin.errors import InvalidValueError
from softtwin.physics.air.flow import AIR_STATE, TICK_FIELDS
from softtwin.rig import CONTROL_RATE
from softtwin.sim.randomization import Randomization
from softtwin.sim.twin import Twin, TwinRig

_PRIVATE = ("generator", "averaged", "noise", "resolution", "per_resolution", "step", *TICK_FIELDS)
"""Fields that rows leave out, because they belong to a copy's own solver or sensors, or depend on its control rate."""


class Ensemble:
    """Copies of a twin, with perfect sensors. A row holds a copy's parameters, loads and state.

    A row that was read at one control rate can be written at any other. Solenoid valves are averaged, so that a small
    change of a row or a setpoint has a small effect.

    Attributes:
        names: the field that each column of a row belongs to.
    """

    def __init__(
        self, twin: Twin, size: int, randomization: Randomization | None = None, control_rate: float = CONTROL_RATE
    ) -> None:
        perfect = {"noise": 0.0, "resolution": 0.0}
        twin = twin.replace(
            pneumatics=twin.pneumatics.averaged().replace(sensor=perfect), pose_sensor=perfect | {"delay": 0.0}
        )
        self.rig = twin.rig(size, randomization and randomization.replace(extra_delay=0.0), control_rate)
        self.rig.reset(0)
        self._kept: list[Indices] = []
        self.names: list[str] = []
        self._is_state: list[bool] = []
        for batch, state in ((self.rig.body, self.rig.body_state), (self.rig.air, AIR_STATE)):
            names = [name for name in batch.names for _ in range(batch.blocks[name][0].size // WIDTH)]
            self._kept.append(np.flatnonzero(~np.isin(names, _PRIVATE)))
            self.names += [name for name in names if name not in _PRIVATE]
            self._is_state += [name in state for name in names if name not in _PRIVATE]

    def columns(self, *names: str) -> Indices:
        """The columns of a row that hold these fields."""
        return np.flatnonzero(np.isin(self.names, names))

    def state_columns(self) -> Indices:
        """The columns that hold the dynamic state of the mechanics and the air.

        With the parameters, the loads and the setpoints, they determine the next step. They are not a minimal set: the
        air's `swept` volumes follow from the pose, and a part that a twin lacks, such as a tube, keeps its columns.
        """
        return np.flatnonzero(self._is_state)

    def read(self, columns: Indices | None = None) -> Array:
        """One row for each copy, or only some of its columns, which are in rising order."""
        return np.hstack([batch.read_columns(kept) for batch, kept in self._parts(self.rig, columns)])

    def rows_of(self, rig: TwinRig) -> Array:
        """One row for each robot of another rig of the same twin."""
        if rig.body.blocks.dtype != self.rig.body.blocks.dtype:
            raise InvalidValueError("this rig's state does not fit the twin's, so it cannot be read")
        return np.hstack([batch.read_columns(kept) for batch, kept in self._parts(rig, None)])

    def write(self, rows: Array, columns: Indices | None = None) -> None:
        """Set each copy from its row, or all of them from one. The rows are those that `read(columns)` gives."""
        start = 0
        for batch, kept in self._parts(self.rig, columns):
            batch.write_columns(kept, rows[..., start : start + len(kept)])
            start += len(kept)

    def _parts(self, rig: TwinRig, columns: Indices | None) -> list[tuple[Batch, Indices]]:
        body, air = self._kept
        if columns is not None:
            split = np.searchsorted(columns, len(body))
            body, air = body[columns[:split]], air[columns[split:] - len(body)]
        return [(rig.body, body), (rig.air, air)]
