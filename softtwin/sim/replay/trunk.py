"""The trunk's part of a replay."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, Lanes1D, inlined, store
from softtwin.compiled.dynamic import dynamic, run_with_workspace
from softtwin.data.layouts import Layout, bend_angles
from softtwin.errors import InvalidValueError
from softtwin.physics import Trunk
from softtwin.physics.trunk.motion import fixed_step
from softtwin.physics.trunk.rod import RELAXED, STRAIN, Rod, update_outputs, workspace_layout
from softtwin.physics.trunk.segment import rod_of
from softtwin.sim.replay.mechanics import Drive, Mechanics, compile_replay, record_of, stacked, tubes
from softtwin.sim.trunk import MODEL, TrunkBody, natural_frequency, set_pressures, settle

_PHASE_PER_STEP = 0.4
"""The most of the trunk's own oscillation, in rad, that one step may cover. The steps are of second order."""
_MOST_SUBSTEPS = 4
"""The steps are implicit, so they need not resolve motion that the samples cannot show."""
_TIP, _HEADING = np.s_[..., :3], np.s_[..., 3:6]


class TrunkMechanics(Mechanics):
    """The replay of a trunk.

    A state is the tip's position and direction, the swept volumes, and the strains if the body has markers.
    All twins have the first one's geometry.
    """

    shortest_step = 0.01

    def settle(
        self, twins: Sequence[Any], pressures: Array, payload: Array, release: Array | None
    ) -> tuple[Batch, Array]:
        trunk = twins[0].trunk
        if trunk.chambers != pressures.shape[1]:
            raise InvalidValueError(f"the twin has {trunk.chambers} chambers, and the data have {pressures.shape[1]}")
        count, rod = _node_count(trunk), _rod(trunk)
        trunks = Batch(trunk.layout(count), len(twins) * len(payload))
        trunks.write(**stacked([twin.trunk.fields(count) for twin in twins], len(payload)))
        trunks.write(payload=np.repeat(payload, len(twins)), pressure=np.repeat(pressures, len(twins), axis=0))
        settle(rod, trunks)
        states = np.hstack([trunks["tip"], trunks["heading"], trunks["swept"]])
        if record_of(twins[0]).markers:
            states = np.hstack([states, trunks["state"][:, STRAIN]])
        if release is not None:  # Held by its tip.
            extra, nodes, state = release - bend_angles(states[_HEADING]), rod.nodes, trunks["state"]
            profile = (nodes["mode"] >= 0) * nodes["lever"] * nodes["span"]
            bends = np.einsum("n,ta->tna", profile / profile.sum() / nodes["weight"], np.pad(extra, ((0, 0), (0, 2))))
            state[:, STRAIN] = state[:, RELAXED] = state[:, STRAIN] + bends.reshape(len(state), -1)
            trunks.write(state=state, slipped=state[:, STRAIN], memory=state[:, None, STRAIN])
            still = Drive(
                np.zeros((len(twins), 1)), pressures[0], pressures[:0], payload[:0], 1.0, np.zeros(1, np.int64)
            )
            self.move(twins, trunks, still, states[None])
        return trunks, states

    def move(self, twins: Sequence[Any], bodies: Batch, drive: Drive, states: Array) -> None:
        twins[0].trunk.require_mass()
        rod, rate = _rod(twins[0].trunk), max(natural_frequency(twin.trunk) for twin in twins)
        substeps = min(math.ceil(drive.step * rate / _PHASE_PER_STEP), _MOST_SUBSTEPS)
        seconds = 1e-8 * len(rod.nodes) ** 3 * len(drive.slots) * substeps
        replay = compile_replay(MODEL.body, _move, _record)
        arguments = (dynamic(bodies), rod, 0.0), tubes(drive), drive, substeps, states
        run_with_workspace(replay, workspace_layout(len(rod.nodes)), len(twins), seconds, *arguments)

    def outputs(self, twins: Sequence[Any], states: Array, positions: bool) -> Array:
        beyond = np.array([record_of(twin).marker_offset[:1] for twin in twins])
        return np.concatenate([states[_TIP] + beyond * states[_HEADING], bend_angles(states[_HEADING])], axis=-1)

    def frame(self, twin: Any, layout: Layout) -> Array:
        frame = super().frame(twin, layout)
        frame[:, 3:] = np.sign(frame[0, [1, 0]]), record_of(twin).direction_offset
        return frame

    def markers(self, twins: Sequence[Any], states: Array) -> Array:
        trunk, rod, points = twins[0].trunk, _rod(twins[0].trunk), []
        strains = states[..., 6 + trunk.chambers :].reshape(*states.shape[:2], -1, 4)
        modes = rod.pairs["modes"][rod.nodes["mode"] >= 0] @ strains
        for index, twin in enumerate(twins):
            along, *across = np.transpose(record_of(twin).markers)
            on_body = along.clip(0.0, trunk.length)
            frames = trunk.backbone(modes[:, index].reshape(len(states), len(trunk.segments), -1, 4)).transform(on_body)
            offsets = np.column_stack([*across, along - on_body, np.ones(len(along))])
            points.append(twin.pose_sensor.to_sensor(np.einsum("tmij,mj->tmi", frames[..., :3, :], offsets)))
        return np.stack(points, axis=1)

    def swept(self, twin: Any, states: Array) -> Array:
        return states[..., 6 : 6 + twin.trunk.chambers]


def _node_count(trunk: Trunk) -> int:
    return 4 if len(trunk.segments) == 1 else 3


def _rod(trunk: Trunk) -> Rod:
    return rod_of(trunk.segments, _node_count(trunk))


@inlined
def _move(body: TrunkBody, pressures: Lanes1D, step: float) -> None:
    trunk, rod, workspace, _ = body
    set_pressures(trunk, pressures)
    fixed_step(rod, trunk, workspace, step)


@inlined
def _record(body: TrunkBody, out: Array, index: int) -> None:
    trunk, rod, workspace, _ = body
    update_outputs(rod, trunk, workspace)
    column = 0
    for part in (trunk.tip, trunk.heading, trunk.swept):
        for i in range(len(part)):
            store(out, index, column + i, part[i])
        column += len(part)
    for i in range(out.shape[1] - column):
        store(out, index, column + i, trunk.state[STRAIN, i])
