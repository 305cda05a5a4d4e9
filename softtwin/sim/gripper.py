"""The twin of the gripper.

Its record has a beam's fields, once where the fingers share them and once for each finger where they differ. To move a
finger, the kernel copies it into a plain `BeamRecord`, runs the beam's own solver, and copies its state back.
"""

import math
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.compiled import WIDTH, Batch, Blocks, Lanes, Lanes1D, Real, Record, Table, block, expanded, inlined
from softtwin.compiled.batch import Indices
from softtwin.compiled.jit import on_arrays
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.physics.air.coupling import Response
from softtwin.physics.air.pneumatics import Pneumatics
from softtwin.physics.beam.model import Beam
from softtwin.physics.beam.motion import ANGLE, RATE, BeamRecord, beam_layout, response, settle_beams
from softtwin.physics.curves.legendre import Grid, grid
from softtwin.physics.gripper import Gripper, GripperShape
from softtwin.sim.bend import MODEL as BEAM
from softtwin.sim.bend import BendTwin, beam_nodes
from softtwin.sim.calibration import Calibration, FittedRange
from softtwin.sim.catalog import load_twin, twin_of
from softtwin.sim.randomization import Randomization
from softtwin.sim.stepper import Model
from softtwin.sim.twin import Twin, TwinRig

_STATE = ("state", "slipped", "memory", "step")
_OWN = ("gain", "base_angle", "gravity", *_STATE)
"""The fields of a beam that each finger has for itself."""
_beam_move, _beam_resolved = BEAM.move, BEAM.resolved


def _line_of(actuator: BendTwin, gripper: Gripper) -> Pneumatics:
    """The actuator's air, with the volume and the leak of all the fingers on one line."""
    air, fingers = actuator.pneumatics, gripper.fingers // gripper.lines
    return air.replace(chamber={"volume": fingers * air.chamber.volume, "leak": fingers * air.chamber.leak})


class GripperTwin(Twin):
    """A gripper with a bend sensor in each finger. By default it is three of the default actuator, on one air line."""

    robot: Literal["gripper"] = "gripper"
    gripper: Gripper = Gripper(finger=BendTwin().beam)
    pneumatics: Pneumatics = _line_of(BendTwin(), gripper)
    """Each air line. Its chamber is that of all the fingers which the line feeds."""
    _replay: ClassVar[str] = "softtwin.sim.replay.gripper:GripperMechanics"

    @classmethod
    def from_actuator(cls, actuator: BendTwin | Beam | FilePath, **layout: Any) -> Self:
        """Build a gripper whose fingers are copies of one actuator, on its valve and with its sensor's noise and delay.

        A calibration's pressure range and uncertainty carry over. Its learned residual, its sensor's zero and gain, and
        the gravity in its plane do not, because they hold only for the mounting on which they were fitted.

        Args:
            actuator: its twin, the twin's file, or a `Beam`.
            layout: the other fields of `Gripper`, such as `fingers=4` or `shared_line=False`.
        """
        twin = twin_of(actuator) if isinstance(actuator, Twin | Beam) else load_twin(actuator)
        if not isinstance(twin, BendTwin):
            raise InvalidValueError(f"a gripper's finger must be the robot 'bend', got {twin.robot!r}")
        beam, sign = twin.beam, math.copysign(1.0, twin.beam.moment_per_pressure)
        mirrored = {name: sign * getattr(beam, name) for name in ("moment_per_pressure", "rest_curvature")}
        gripper = Gripper(finger=beam.replace(base_angle=0.0, gravity=Beam().gravity, **mirrored), **layout)
        fit = twin.calibration and Calibration(
            **twin.calibration.model_dump(include={"sources", "origin", "undetermined", "predicts_payload"}),
            uncertainty=twin.calibration.uncertainty,
            range=twin.calibration.range and FittedRange(pressure=twin.calibration.range.pressure),
        )
        sensor = twin.pose_sensor.replace(offset=0.0, gain=1.0)
        return cls(gripper=gripper, pneumatics=_line_of(twin, gripper), pose_sensor=sensor, calibration=fit)

    def _rig(self, size: int, randomization: Randomization | None) -> "GripperRig":
        return GripperRig(self, size, randomization)


class _Words(Record):
    """Any record, as the plain row of its numbers. A gripper's first is the number of fingers on each line."""

    values = Lanes1D("words")


_Bodies = tuple[Blocks[_Words], Blocks[_Words], Blocks[BeamRecord], Table[Grid], NDArray[np.intp], int, int]
_Body = tuple[_Words, _Words, BeamRecord, Grid, NDArray[np.intp], int, int]


@expanded
def _body(workspace: None, bodies: _Bodies, index: int) -> _Body:
    """A block of grippers, and a spare beam both as numbers and as a record.

    Then come the grid, the table of `_offsets`, and the columns of that table at which `state` and `gain` start.
    """
    grippers, words, beams, grids, offsets, state, gain = bodies
    return block(grippers, index), block(words, index), block(beams, index), grids[0], offsets, state, gain


@inlined
def _take(body: _Body, finger: int) -> None:
    """Copy a finger into the spare beam."""
    gripper, beam, _, _, offsets, _, _ = body
    for word in range(len(beam.values)):
        beam.values[word] = gripper.values[offsets[finger, word]]


@inlined
def _move(body: _Body, pressures: Lanes1D, step: Real) -> bool:
    gripper, words, beam, unit, offsets, _, _ = body
    for finger in range(len(offsets)):
        _take(body, finger)
        line = finger % len(pressures)
        if not _beam_move((beam, unit), pressures[line : line + 1], step):
            return False
        for word in range(len(words.values)):
            gripper.values[offsets[finger, word]] = words.values[word]
    return True


@inlined
def _bend(body: _Body, finger: int, row: int) -> Lanes:
    """A finger's bend for the row ANGLE, or its rate for the row RATE."""
    gripper, _, _, unit, offsets, state, _ = body
    first = offsets[finger, state + row * len(unit.tip)]
    bend = unit.tip[0] * gripper.values[first]
    for i in range(1, len(unit.tip)):
        bend += unit.tip[i] * gripper.values[first + i]
    return bend


@inlined
def _swept(body: _Body, row: int, out: Lanes1D) -> None:
    """Write the volume that each line has gained for the row ANGLE, or its rate for the row RATE."""
    gripper, _, _, _, offsets, _, gain = body
    for line in range(len(out)):
        out[line] = 0.0
    for finger in range(len(offsets)):
        out[finger % len(out)] += gripper.values[offsets[finger, gain]] * _bend(body, finger, row)


@inlined
def _observe(body: _Body, volumes: Lanes1D, pose: Lanes1D) -> None:
    _swept(body, ANGLE, volumes)
    for finger in range(len(pose)):
        pose[finger] = _bend(body, finger, ANGLE)


@inlined
def _resolved(body: _Body) -> bool:
    for finger in range(len(body[4])):
        _take(body, finger)
        if not _beam_resolved((body[2], body[3])):
            return False
    return True


@inlined
def _sweep(body: _Body, volumes: Lanes1D, rates: Lanes1D) -> None:
    _swept(body, ANGLE, volumes)
    _swept(body, RATE, rates)


@inlined
def _response(body: _Body, pressure: Lanes) -> Response:
    _take(body, 0)
    compliance, rate, acceleration = response(body[2], pressure)
    fingers = body[0].values[0]
    return fingers * compliance, fingers * rate, fingers * acceleration


MODEL = Model(_body, _move, _observe, _resolved, _sweep, _response)


class GripperRig(TwinRig):
    """A batch of simulated grippers, whose fingers touch nothing. A pose is each finger's bend from base to tip.

    The payload and the tip force act on every finger. The force has two components, in the frame that
    `Gripper.beams` gives that finger: on a hanging gripper, inwards and up.
    """

    force_size = 2
    body_state: tuple[str, ...] = ("state", "slipped")
    _model, _interval_ticks = MODEL, 4

    def __init__(self, twin: GripperTwin, size: int = 1, randomization: Randomization | None = None) -> None:
        self.gripper, finger = twin.gripper, twin.gripper.finger
        self.chambers, self.pose_size = self.gripper.lines, self.gripper.fingers
        self.body_state += ("memory",) * finger.material.remembers
        self._seconds_each = 1e-6 * self.pose_size, 1e-5 * self.pose_size
        self._beams = self.gripper.beams()
        count = max(beam_nodes(beam, twin) for beam in set(self._beams))
        self._grid, beam = grid(count), beam_layout(count)
        alone = on_arrays(response)(SimpleNamespace(**finger.fields()), twin.pneumatics.max_pressure)
        bounds = tuple(self.pose_size // self.chambers * each for each in alone)
        super().__init__(twin, _layout(beam, self.pose_size), size, randomization, bounds)
        self._spare = Batch(beam, self.spec.size)

    def shape(self) -> GripperShape:
        """The true shapes now, with a batch axis in front of the fingers'."""
        return self.gripper.shape(self.body["state"][:, :, ANGLE] @ self._grid["modes"][0].T)

    def _body_fields(self) -> dict[str, Any]:
        fields = [beam.fields() for beam in self._beams]
        own = {name: np.array([each[name] for each in fields]) for name in fields[0] if name in _OWN}
        return fields[0] | own | {"fingers_on_line": self.pose_size // self.chambers}

    def _settle(self, body: Batch) -> tuple[Array, Array]:
        beams = Batch(self._spare.blocks.dtype, body.size * self.pose_size)
        beams.write(**{name: self._by_finger(body, name) for name in beams.names})
        bends = settle_beams(beams).reshape(body.size, -1)
        body.write(**{name: beams[name].reshape(body[name].shape) for name in _STATE})
        return bends, (body["gain"] * bends).reshape(body.size, self.chambers, -1).sum(axis=2)

    def _by_finger(self, body: Batch, name: str) -> Array:
        """A field with one row for each finger of each gripper."""
        values = body[name]
        return values.reshape(-1, *values.shape[2:]) if name in _OWN else values.repeat(self.pose_size, axis=0)

    def _bodies(self) -> Any:
        beam = self._spare.blocks.dtype
        offsets = _offsets(self.body.blocks.dtype, beam, self.pose_size)
        words = (
            each.blocks.view(_Words.layout(words=each.blocks.itemsize // _WORD)) for each in (self.body, self._spare)
        )
        return *words, self._spare.blocks, self._grid, offsets, _first_word(beam, "state"), _first_word(beam, "gain")

    def _velocity(self) -> Array:
        return np.asarray(self.body["state"][:, :, RATE] @ self._grid["tip"][0])


_WORD = 8 * WIDTH
"""The bytes of one number in a block."""


def _layout(beam: Any, fingers: int) -> np.dtype:
    """The layout of a gripper's record, from that of a beam."""
    shapes = {name: (fingers,) * (name in _OWN) + beam[name].shape[:-1] for name in beam.names}
    return Record.layout({"fingers_on_line": (), **shapes})


def _first_word(layout: Any, name: str) -> int:
    return int(layout.fields[name][1] // _WORD)


def _offsets(gripper: Any, beam: Any, fingers: int) -> Indices:
    """Where in a gripper's record each number of each finger's beam is, of shape (fingers, numbers)."""
    columns = []
    for name in beam.names:
        words = _first_word(gripper, name) + np.arange(gripper[name].itemsize // _WORD)
        columns.append(words.reshape(fingers, -1) if name in _OWN else np.tile(words, (fingers, 1)))
    return np.hstack(columns)
