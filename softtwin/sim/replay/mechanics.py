"""What a replay asks of a robot's mechanics."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import Batch
from softtwin.sim.calibration import Calibration

Slots = NDArray[np.int64]

PHASE_PER_STEP = 0.25
"""Radians of a robot's own oscillation that one step of a replay may cover."""
_UNCALIBRATED = Calibration()


class Drive(NamedTuple):
    """The inputs of a replay, in equal steps."""

    lags: Array
    """Each twin's `tube_lag`, of shape (twins, 1)."""
    first: Array
    """The pressures at the start, of shape (chambers,)."""
    pressures: Array
    """The mean of each step, of shape (steps, chambers)."""
    payload: Array
    step: float
    slots: Slots
    """For each edge of a step, where to write the state, or -1 if it is not wanted."""


class Mechanics(ABC):
    """Moves many twins of one robot at once. A state is whatever numbers `outputs` and `swept` need.

    Steps are fixed, so that the motion is smooth in the parameters.
    """

    shortest_step: ClassVar[float]
    """Of the inputs, in s. Samples that are closer are averaged."""

    @abstractmethod
    def settle(
        self, twins: Sequence[Any], pressures: Array, payload: Array, release: Array | None
    ) -> tuple[Batch, Array]:
        """Every twin at rest under each row of inputs, and their states (rows × twins, size).

        With `release` (twins, angles), each is held at its angles instead.
        """

    @abstractmethod
    def move(self, twins: Sequence[Any], bodies: Batch, drive: Drive, states: Array) -> None:
        """Run the settled `bodies`, and write `states` (slots, twins, size)."""

    @abstractmethod
    def outputs(self, twins: Sequence[Any], states: Array, positions: bool) -> Array:
        """The layout's outputs (rows, twins, outputs). Those in m may be NaN unless `positions`."""

    @abstractmethod
    def swept(self, twin: Any, states: Array) -> Array:
        """The volume that each chamber has gained (rows, chambers), for one twin's states (rows, size)."""


def stacked(fields: Sequence[dict[str, Any]], copies: int = 1) -> dict[str, Array]:
    """The fields of several robots as those of one batch, which holds all of them `copies` times over."""
    return {name: np.concatenate([np.array([each[name] for each in fields], float)] * copies) for name in fields[0]}


def record_of(twin: Any) -> Calibration:
    """How the twin's logs were measured."""
    return twin.calibration or _UNCALIBRATED
