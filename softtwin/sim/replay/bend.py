"""The bending actuator's part of a replay."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, Lanes1D, inlined, run_blocks, store
from softtwin.physics.beam.motion import ANGLE, RELAXED, BeamRecord, beam_layout, fixed_step, settle_beams
from softtwin.physics.curves.legendre import Grid, grid, integrals, to_series
from softtwin.sim.bend import MODEL
from softtwin.sim.replay.mechanics import PHASE_PER_STEP, Drive, Mechanics, compile_replay, record_of, stacked, tubes

_NODES = 5
"""This many nodes give the tip's angle to 0.1 % under a payload that folds the beam to a right angle."""
_MOST_SUBSTEPS = 4
"""The steps are implicit, so they need not resolve motion that the samples cannot show."""


class BendMechanics(Mechanics):
    """The replay of a bending actuator. A state is the angles at the nodes, less the base's."""

    shortest_step = 4e-3

    def settle(
        self, twins: Sequence[Any], pressures: Array, payload: Array, release: Array | None
    ) -> tuple[Batch, Array]:
        beams = Batch(beam_layout(_NODES), len(twins) * len(payload))
        beams.write(**stacked([twin.beam.fields() for twin in twins], len(payload)))
        beams.write(payload=np.repeat(payload, len(twins)))
        bend = settle_beams(beams, np.repeat(pressures[:, 0], len(twins)))
        unit, state = grid(_NODES)[0], beams["state"]
        if release is not None:  # Held by its tip.
            extra = release[:, 0] - beams["base_angle"] - bend
            state[:, ANGLE] += extra[:, None] * unit.nodes * (2 - unit.nodes)
            state[:, RELAXED] = strain = state[:, ANGLE] @ unit.slope.T
            beams.write(state=state, slipped=strain, memory=strain[:, None])
        return beams, state[:, ANGLE]

    def move(self, twins: Sequence[Any], bodies: Batch, drive: Drive, states: Array) -> None:
        rate = 3.5 * np.sqrt(bodies["stiffness"] / bodies["mass"] / bodies["length"] ** 3).max()
        substeps = min(math.ceil(drive.step * rate / PHASE_PER_STEP), _MOST_SUBSTEPS)
        seconds = 1e-7 * len(drive.slots) * substeps
        arguments = None, (bodies.blocks, grid(_NODES)), tubes(drive), drive, substeps, states
        run_blocks(compile_replay(MODEL.body, _move, _record), len(twins), seconds, *arguments)

    def outputs(self, twins: Sequence[Any], states: Array, positions: bool) -> Array:
        unit = grid(_NODES)[0]
        base, length = np.array([(twin.beam.base_angle, twin.beam.length) for twin in twins]).T
        angle = base + self.bends(states)
        tip = np.full(angle.shape, complex(np.nan, np.nan))
        if positions:
            tip = length * (np.exp(1j * (base[:, None] + states)) @ unit.weights)
            offsets = np.array([record_of(twin).marker_offset for twin in twins]) @ [1, 1j]
            tip = _in_log_frame(twins, (tip + offsets * np.exp(1j * angle))[..., None])[..., 0]
        return np.stack([angle, tip.real, tip.imag], axis=-1)

    def markers(self, twins: Sequence[Any], states: Array) -> Array:
        base, length = np.array([(twin.beam.base_angle, twin.beam.length) for twin in twins]).T[..., None]
        along, across = np.array([record_of(twin).markers for twin in twins]).transpose(2, 0, 1)
        fractions = np.minimum(along / length, 1.0)
        reach = integrals(fractions, _NODES)
        points = length * np.einsum("tbn,bmn->tbm", np.exp(1j * (base + states)), reach @ to_series(_NODES))
        angles = base + np.einsum("tbn,bmn->tbm", states, reach @ grid(_NODES)[0].modes)
        points = _in_log_frame(twins, points + (along - fractions * length + 1j * across) * np.exp(1j * angles))
        return np.stack([points.real, points.imag, np.zeros(points.shape)], axis=-1)

    def mounted(self, twin: Any, angle: float) -> Any:
        return twin.model_copy(update={"beam": twin.beam.model_copy(update={"base_angle": angle})})

    def swept(self, twin: Any, states: Array) -> Array:
        return np.asarray(twin.beam.moment_per_pressure * self.bends(states)[:, None])

    def bends(self, states: Array) -> Array:
        """The angle from the base to the tip, for states of shape (..., size)."""
        return np.asarray(states @ grid(_NODES)[0].tip)


def _in_log_frame(twins: Sequence[Any], points: Any) -> Any:
    """Take complex points of shape (rows, twins, count) from the beams' frames to those of the logs' positions."""
    records = [record_of(twin) for twin in twins]
    mirrored = np.array([[each.frame_mirrored] for each in records])
    turns = np.exp(1j * np.array([[each.frame_angle] for each in records]))
    return np.where(mirrored, points.conj(), points) * turns + np.array([[complex(*e.base_position)] for e in records])


@inlined
def _move(body: tuple[BeamRecord, Grid], pressures: Lanes1D, step: float) -> None:
    fixed_step(body[1], body[0], pressures[0], step)


@inlined
def _record(body: tuple[BeamRecord, Grid], out: Array, index: int) -> None:
    for i in range(len(body[0].slipped)):
        store(out, index, i, body[0].state[ANGLE, i])
