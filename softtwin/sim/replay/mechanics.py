"""The interface through which a replay moves a robot's mechanics, and the kernel that all robots share."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import Batch, DynamicBlocks, Lanes, Lanes1D, Record, inlined
from softtwin.compiled.dynamic import dynamic, dynamic_block
from softtwin.data.layouts import Layout
from softtwin.errors import InvalidValueError
from softtwin.physics.air.flow import through_tube
from softtwin.sim.calibration import Calibration
from softtwin.sim.stepper import kernel_for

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
    """The mean pressures of each step, of shape (steps, chambers)."""
    payload: Array
    step: float
    slots: Slots
    """The row to which the state at each edge of a step is written, or -1 if it is not wanted."""


class _Tubes(Record):
    lag = Lanes()
    acting = Lanes1D("chambers")


class Mechanics(ABC):
    """Moves many twins of one robot at once. A state is whatever numbers `outputs` and `swept` need.

    Steps are fixed, so that the motion is smooth in the parameters.
    """

    shortest_step: ClassVar[float]
    """The shortest step of the inputs, in s. Samples that are closer are averaged."""

    @abstractmethod
    def settle(
        self, twins: Sequence[Any], pressures: Array, payload: Array, release: Array | None
    ) -> tuple[Batch, Array]:
        """Every twin at rest under each row of inputs, and their states (rows × twins, size).

        With `release`, each twin is held at its row of those values of the layout's `held_outputs` instead.
        """

    @abstractmethod
    def move(self, twins: Sequence[Any], bodies: Batch, drive: Drive, states: Array) -> None:
        """Run the settled `bodies`, and write `states` (slots, twins, size)."""

    @abstractmethod
    def outputs(self, twins: Sequence[Any], states: Array, positions: bool) -> Array:
        """The layout's outputs (rows, twins, outputs) in the body's frame. Those in m may be NaN unless `positions`."""

    def frame(self, twin: Any, layout: Layout) -> Array:
        """The gain and the offset that take each output from the body's frame to its sensor's, as two rows."""
        frame, axes = np.outer([1.0, 0.0], np.ones(len(layout.output_columns))), len(layout.outputs["pose"].columns)
        for name, row in zip(("gain", "offset"), frame, strict=True):
            row[:axes] = twin.pose_sensor.per_axis(name, axes)
        return frame

    def markers(self, twins: Sequence[Any], states: Array) -> Array:
        """Where the logs show each twin's `calibration.markers`, of shape (rows, twins, count, 3)."""
        raise InvalidValueError("this robot has no markers along its body")

    def mounted(self, twin: Any, angle: float) -> Any:
        """The twin with its base at the angle that a log gives."""
        raise InvalidValueError("this robot's logs have no base_angle")

    @abstractmethod
    def swept(self, twin: Any, states: Array) -> Array:
        """The volume that each chamber has gained (rows, chambers), for one twin's states (rows, size)."""


@functools.cache
def compile_replay(body_of: Callable[..., Any], move: Callable[..., Any], record: Callable[..., None]) -> Any:
    """Build the kernel that runs a robot's mechanics on a `Drive`, and writes `states` (slots, twins, size).

    `body_of` and `move` are as in a stepper's `Model`, but `move` must be smooth in the parameters.
    `record(body, out, index)` stores the states of block `index` in `out`.
    """

    def replay(
        start: int,
        stop: int,
        workspace: Any,
        bodies: Any,
        lines: DynamicBlocks[_Tubes],
        drive: Drive,
        substeps: int,
        states: Array,
    ) -> int:
        for index in range(start, stop):
            body, tube = body_of(workspace, bodies, index), dynamic_block(lines, index)
            for t in range(len(drive.pressures) + 1):
                if t:
                    _apply_inputs(body[0], tube, drive, t - 1)
                    for _ in range(substeps):
                        move(body, tube.acting, drive.step / substeps)
                if drive.slots[t] >= 0:
                    record(body, states[drive.slots[t]], index)
        return 0

    return kernel_for(replay, record)


@inlined
def _apply_inputs(robot: Any, tube: _Tubes, drive: Drive, t: int) -> None:
    robot.payload = drive.payload[t]
    for i in range(len(tube.acting)):
        tube.acting[i] = through_tube(tube.lag, tube.acting[i], drive.pressures[t, i], drive.step)


def tubes(drive: Drive) -> DynamicBlocks[_Tubes]:
    """Each twin's tube lag and the pressures behind its tubes, as the kernel of a replay takes them."""
    batch = Batch(_Tubes.layout(chambers=len(drive.first)), len(drive.lags))
    batch.write(lag=drive.lags[:, 0], acting=drive.first)
    return dynamic(batch)


def stacked(fields: Sequence[dict[str, Any]], copies: int = 1) -> dict[str, Array]:
    """The fields of several robots as those of one batch, which holds all of them `copies` times over."""
    return {name: np.concatenate([np.array([each[name] for each in fields], float)] * copies) for name in fields[0]}


def record_of(twin: Any) -> Calibration:
    """How the twin's logs were measured."""
    return twin.calibration or _UNCALIBRATED
