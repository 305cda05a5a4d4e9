"""The gripper's part of a replay, which replays each finger as an actuator."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.data.layouts import Layout
from softtwin.errors import InvalidValueError
from softtwin.sim.replay.bend import BendMechanics
from softtwin.sim.replay.mechanics import Drive, Mechanics

_FINGER = BendMechanics()


class GripperMechanics(Mechanics):
    """The replay of a gripper that touches nothing. A state is that of each finger in turn."""

    shortest_step = _FINGER.shortest_step

    def settle(
        self, twins: Sequence[Any], pressures: Array, payload: Array, release: Array | None
    ) -> tuple[Any, Array]:
        if (lines := twins[0].gripper.lines) != pressures.shape[1]:
            raise InvalidValueError(f"the twin has {lines} air line(s), and the data have {pressures.shape[1]}")
        settled = []
        for i, actuators in enumerate(_actuators(twins)):
            held = None if release is None else release[:, [i]] + actuators[0].beam.base_angle
            settled.append(_FINGER.settle(actuators, pressures[:, [i % lines]], payload, held))
        bodies, states = zip(*settled, strict=True)
        return bodies, np.hstack(states)

    def move(self, twins: Sequence[Any], bodies: Any, drive: Drive, states: Array) -> None:
        for i, part in enumerate(np.split(states, len(bodies), axis=2)):
            line, moved = [i % len(drive.first)], part.copy()
            own = drive._replace(first=drive.first[line], pressures=drive.pressures.take(line, axis=1))
            _FINGER.move(twins, bodies[i], own, moved)
            part[...] = moved

    def outputs(self, twins: Sequence[Any], states: Array, positions: bool) -> Array:
        return _FINGER.bends(states.reshape(*states.shape[:2], twins[0].gripper.fingers, -1))

    def frame(self, twin: Any, layout: Layout) -> Array:
        if (fingers := twin.gripper.fingers) != (bends := len(layout.output_columns)):
            raise InvalidValueError(f"the twin has {fingers} fingers, and the data have the bends of {bends}")
        return super().frame(twin, layout)

    def swept(self, twin: Any, states: Array) -> Array:
        bends = self.outputs([twin], states[:, None], False).reshape(len(states), twin.gripper.lines, -1)
        return np.asarray(twin.gripper.finger.moment_per_pressure * bends.sum(axis=2))


def _actuators(twins: Sequence[Any]) -> list[list[Any]]:
    """For each finger, that finger of every twin, with as much of an actuator's twin as its replay reads."""
    fingers = zip(*(twin.gripper.beams() for twin in twins), strict=True)
    return [[SimpleNamespace(beam=beam) for beam in beams] for beams in fingers]
