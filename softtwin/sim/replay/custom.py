"""The replay of a user's own robot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, inlined, run_blocks, store
from softtwin.errors import InvalidValueError, SolverError
from softtwin.sim.custom import body_fields
from softtwin.sim.custom.functions import POSE, VOLUMES, Functions, parameter_row
from softtwin.sim.custom.motion import MODEL, CustomBody, body_layout
from softtwin.sim.custom.statics import position_jacobian, settle, survey
from softtwin.sim.replay.mechanics import Drive, Mechanics, compile_replay, stacked, tubes
from softtwin.sim.stepper import parts

_RELEASE_ITERATIONS = 8


class CustomMechanics(Mechanics):
    """The replay of a `CustomTwin`. A state is the position."""

    shortest_step = 2e-3

    def settle(
        self, twins: Sequence[Any], pressures: Array, payload: Array, release: Array | None
    ) -> tuple[Batch, Array]:
        functions, fields = Functions(twins[0]), [body_fields(twin) for twin in twins]
        if functions.chambers != pressures.shape[1]:
            raise InvalidValueError(
                f"the twin has {functions.chambers} chambers, and the data have {pressures.shape[1]}"
            )
        inputs = np.repeat(pressures, len(twins), axis=0), np.repeat(payload, len(twins))
        table = functions.table(np.tile(_parameters(twins), (len(payload), 1)), *inputs)
        position = settle(functions, table)
        if release is not None:  # Gauss-Newton steps to the nearest position that has this pose.
            for _ in range(_RELEASE_ITERATIONS):
                error = (release - functions(POSE, table))[..., None]
                position += (np.linalg.pinv(position_jacobian(functions, POSE, table)) @ error)[..., 0]
        robots = Batch(body_layout(functions, fields[0]), len(table))
        robots.write(**stacked(fields, len(payload)), payload=inputs[1], position=position)
        return robots, position

    def move(self, twins: Sequence[Any], bodies: Batch, drive: Drive, states: Array) -> None:
        functions, parameters = Functions(twins[0]), _parameters(twins)
        low, high = drive.pressures.min(initial=0), drive.pressures.max(initial=0)
        found = survey(functions, parameters, low, high, drive.payload.min() if len(drive.payload) else 0.0)
        robots = bodies.blocks, functions.pointer, functions.edges, found.travel, found.response
        substeps, replay = parts(drive.step, found.step), compile_replay(MODEL.body, MODEL.move, _record)
        arguments = functions.table(parameters), robots, tubes(drive), drive, substeps, states
        run_blocks(replay, len(twins), 5e-7 * len(drive.slots) * substeps, *arguments)
        if np.isnan(bodies["position"][:, 0]).all():
            raise SolverError(f"{functions.name}.acceleration is NaN or changes far too sharply under these pressures")

    def outputs(self, twins: Sequence[Any], states: Array, positions: bool) -> Array:
        return _applied(POSE, twins, states)

    def swept(self, twin: Any, states: Array) -> Array:
        return _applied(VOLUMES, [twin], states[:, None])[:, 0]


def _parameters(twins: Sequence[Any]) -> Array:
    return np.array([parameter_row(twin.body) for twin in twins])


def _applied(which: int, twins: Sequence[Any], states: Array) -> Array:
    """A function of the position, applied to `states` (rows, twins, coordinates)."""
    functions = Functions(twins[0])
    table = functions.table(np.tile(_parameters(twins), (len(states), 1)))
    results = functions(which, table, states.reshape(len(table), states.shape[2]))
    return results.reshape(*states.shape[:2], results.shape[1])


@inlined
def _record(body: CustomBody, out: Array, index: int) -> None:
    for k in range(len(body[0].position)):
        store(out, index, k, body[0].position[k])
