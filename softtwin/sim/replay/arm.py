"""The arm's part of a replay."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, block, kernel, load, run_blocks, scratch, store
from softtwin.physics.air.flow import through_tube
from softtwin.physics.arm.model import BELLOWS, settle_arms
from softtwin.physics.arm.motion import advance, arm_layout, swept_volume
from softtwin.sim.replay.mechanics import PHASE_PER_STEP, Drive, Mechanics, stacked

_MOST_SUBSTEPS = 2000


class ArmMechanics(Mechanics):
    """A state is the pose."""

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
            arms.write(pose=release, relaxed=strain, slipped=strain)
        return arms, arms["pose"]

    def move(self, twins: Sequence[Any], bodies: Batch, drive: Drive, states: Array) -> None:
        rate = max(twin.arm.fastest_rate(abs(drive.pressures).max(initial=0)) for twin in twins)
        substeps = min(math.ceil(drive.step * rate / PHASE_PER_STEP), _MOST_SUBSTEPS)
        run_blocks(_move, len(twins), 1e-8 * len(drive.slots) * substeps, bodies.blocks, drive, substeps, states)

    def outputs(self, twins: Sequence[Any], states: Array, positions: bool) -> Array:
        return states

    def swept(self, twin: Any, states: Array) -> Array:
        arm = SimpleNamespace(**twin.arm.fields())
        return np.column_stack([swept_volume(arm, i, *states.T) for i in range(BELLOWS)])


@kernel
def _move(start: int, stop: int, arms: Any, drive: Drive, substeps: int, poses: Array) -> int:
    for index in range(start, stop):
        arm, lag = block(arms, index), load(drive.lags, index, 0)
        acting = scratch(arm.gain)
        for i in range(len(acting)):
            acting[i] = drive.first[i]
        for t in range(len(drive.pressures)):
            arm.payload = drive.payload[t]
            for i in range(len(acting)):
                acting[i] = through_tube(lag, acting[i], drive.pressures[t, i], drive.step)
            for _ in range(substeps):
                advance(arm, acting, drive.step / substeps)
            if drive.slots[t + 1] >= 0:
                for axis in range(2):
                    store(poses[drive.slots[t + 1]], index, axis, arm.pose[axis])
    return 0
