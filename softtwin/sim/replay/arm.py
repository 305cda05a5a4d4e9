"""The arm's part of a replay."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, inlined, on_arrays, run_blocks, store
from softtwin.physics.arm.model import BELLOWS, settle_arms
from softtwin.physics.arm.motion import ArmRecord, arm_layout, swept_volume
from softtwin.sim.arm import MODEL
from softtwin.sim.replay.mechanics import PHASE_PER_STEP, Drive, Mechanics, compile_replay, stacked, tubes

_MOST_SUBSTEPS = 2000


class ArmMechanics(Mechanics):
    """The replay of an arm. A state is the pose."""

    shortest_step = 2e-3

    def settle(
        self, twins: Sequence[Any], pressures: Array, payload: Array, release: Array | None
    ) -> tuple[Batch, Array]:
        arms = Batch(arm_layout(BELLOWS), len(twins) * len(payload))
        arms.write(**stacked([twin.arm.fields() for twin in twins], len(payload)))
        arms.write(payload=np.repeat(payload, len(twins)))
        settle_arms(arms, np.repeat(pressures, len(twins), axis=0))
        if release is not None:
            strain = release - arms["rest"]
            arms.write(pose=release, relaxed=strain, slipped=strain, memory=strain[:, None])
        return arms, arms["pose"]

    def move(self, twins: Sequence[Any], bodies: Batch, drive: Drive, states: Array) -> None:
        rate = max(twin.arm.fastest_rate(abs(drive.pressures).max(initial=0)) for twin in twins)
        substeps = min(math.ceil(drive.step * rate / PHASE_PER_STEP), _MOST_SUBSTEPS)
        replay, seconds = compile_replay(MODEL.body, MODEL.move, _record), 1e-8 * len(drive.slots) * substeps
        run_blocks(replay, len(twins), seconds, None, bodies.blocks, tubes(drive), drive, substeps, states)

    def outputs(self, twins: Sequence[Any], states: Array, positions: bool) -> Array:
        return states

    def swept(self, twin: Any, states: Array) -> Array:
        arm = SimpleNamespace(**twin.arm.fields())
        return np.column_stack([on_arrays(swept_volume)(arm, i, *states.T) for i in range(BELLOWS)])


@inlined
def _record(body: tuple[ArmRecord], out: Array, index: int) -> None:
    for axis in range(2):
        store(out, index, axis, body[0].pose[axis])
