"""The twins of the actuator and the trunk among fixed obstacles."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, DynamicBlocks, Lanes1D, Real, inlined
from softtwin.compiled.dynamic import dynamic, dynamic_block, workspace_of
from softtwin.errors import SolverError
from softtwin.physics.beam import contact as beams
from softtwin.physics.beam.contact import advance_among as advance_beam
from softtwin.physics.contact.obstacles import Obstacles
from softtwin.physics.contact.result import Contacts
from softtwin.physics.contact.solver import ContactSolver
from softtwin.physics.curves.legendre import grid
from softtwin.physics.trunk import contact as trunks
from softtwin.physics.trunk.contact import advance_among as advance_trunk
from softtwin.sim import bend, trunk
from softtwin.sim.randomization import Randomization
from softtwin.sim.trunk import TOO_SHARP, set_pressures
from softtwin.sim.twin import TwinRig

_MARGIN = 1.3
"""How much further than at rest a grid lets a body bend, as it does when it swings or strikes."""
_PROBES = 16
"""The number of pressures at which the shapes at rest are found, to choose the grid."""
_LOADED = np.arange(_PROBES) % 2
"""One for each of those shapes that carries a payload, and zero for the others."""


class TouchingRig(TwinRig):
    """A batch of simulated robots among fixed obstacles. Each episode starts at rest against them."""

    _solver: ContactSolver

    def __init__(self, twin: Any, size: int, randomization: Randomization | None, obstacles: Obstacles) -> None:
        self.obstacles = obstacles
        super().__init__(twin, size, randomization)  # type: ignore[call-arg, arg-type]

    def contacts(self) -> Contacts:
        """The true forces of the obstacles now, and where they act, for a batch of shape (B,)."""
        return self._solver.contacts(self._solver.now(self.body)[1][0])

    def _choose_solver(self, grids: Iterable[tuple[ContactSolver, float]], at_rest: Array, fewest: int) -> None:
        """Take the first grid with `fewest` nodes that resolves these modes (shapes, segments, terms, strains)."""
        for solver, tail in grids:
            self._solver = solver
            if solver.count >= fewest and solver.resolves(_MARGIN * at_rest[:, :, : solver.count], tail).all():
                break
        self._workspace = workspace_of(self._solver.workspace)
        self._seconds_each = self._solver.seconds_each, 10 * self._solver.seconds_each

    def _body_fields(self) -> dict[str, Any]:
        return self._solver.fields

    def _failure(self) -> Exception:
        return SolverError(f"{super()._failure()}, or the obstacles leave it no room")


@inlined
def _body(workspaces: DynamicBlocks[Any], bodies: tuple[Any, ...], index: int) -> tuple[Any, ...]:
    """A block of robots, their grid, the solver's workspace, the largest last mode of a trunk, and the scene."""
    return dynamic_block(bodies[0], index), bodies[1], dynamic_block(workspaces, 0), bodies[2], bodies[3]


@inlined
def _move_beam(body: tuple[Any, ...], pressures: Lanes1D, step: Real) -> bool:
    beam, unit, work, _, scene = body
    beam.pressure[0] = pressures[0]
    return advance_beam(unit, scene, beam, work, step)


@inlined
def _move_trunk(body: tuple[Any, ...], pressures: Lanes1D, step: Real) -> bool:
    record, rod, work, _, scene = body
    set_pressures(record, pressures)
    return advance_trunk(rod, scene, record, work, step)


class TouchingBendRig(TouchingRig, bend.BendRig):
    """A batch of simulated actuators among fixed obstacles."""

    _model = bend.MODEL._replace(body=_body, move=_move_beam)

    def _lay_out(self, twin: bend.BendTwin) -> np.dtype:
        beam, fewest = self.beam, bend.beam_nodes(self.beam, twin)
        pressures = np.linspace(twin.pneumatics.min_pressure, twin.usable_pressure, _PROBES)
        at_rest = beam.equilibrium(pressures, beam.mass * _LOADED, obstacles=self.obstacles).modes[:, None, :, None]
        self._choose_solver(beams.beam_grids(beam, self.obstacles, beams.MOTION_GRIDS), at_rest, fewest)
        self._grid = grid(self._solver.count)
        return self._solver.layout

    def _settle(self, body: Batch) -> tuple[Array, Array]:
        bends = self._solver.settle(body)[0][0, :, 0, 0]
        return self.beam.base_angle + bends, body["gain"][:, None] * bends

    def _bodies(self) -> Any:
        return dynamic(self.body), self._solver.grid, 0.0, self._solver.scene


class TouchingTrunkRig(TouchingRig, trunk.TrunkRig):
    """A batch of simulated trunks among fixed obstacles."""

    _model = trunk.MODEL._replace(body=_body, move=_move_trunk)

    def _lay_out(self, twin: trunk.TrunkTwin) -> np.dtype:
        limits = twin.pneumatics.min_pressure, twin.usable_pressure
        corners = np.random.default_rng(0).choice(limits, (_PROBES, self.chambers))
        at_rest = self.trunk.equilibrium(corners, self.trunk.mass / 2 * _LOADED, obstacles=self.obstacles).modes
        grids = trunks.trunk_grids(self.trunk, self.obstacles, trunks.MOTION_GRIDS)
        self._choose_solver(grids, at_rest, self.trunk.node_count(*limits))
        self._count, self._rod = self._solver.count, self._solver.grid
        return self._solver.layout

    def _settle(self, body: Batch) -> tuple[Array, Array]:
        self._solver.settle(body)
        return body["tip"], body["swept"]

    def _bodies(self) -> Any:
        return dynamic(self.body), self._rod, TOO_SHARP * trunks.MOTION_GRIDS[self._count], self._solver.scene
