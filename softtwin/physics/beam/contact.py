"""The beam among obstacles. No size is compiled in here, so one compilation serves every grid and scene."""

import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, DynamicBlocks, Lanes, Lanes2D, Real, inlined, kernel, sincos, store, subroutine
from softtwin.compiled.dynamic import dynamic_block
from softtwin.compiled.linear import dot
from softtwin.physics.beam.motion import (
    ANGLE,
    BeamRecord,
    accelerate,
    equations,
    scales,
    state_size,
    uniform_moment,
    update_hysteresis,
    write_state,
)
from softtwin.physics.contact.obstacles import Obstacles
from softtwin.physics.contact.scene import ContactWorkspace, Piece, Scene, Touching, scene_of
from softtwin.physics.contact.solver import NUDGE, ContactSolver
from softtwin.physics.contact.stepping import Samples, load_pressures, steps_with_contact, store_contacts
from softtwin.physics.curves import legendre
from softtwin.physics.curves.legendre import Grid
from softtwin.physics.runs import State

if TYPE_CHECKING:
    from softtwin.physics.beam.model import Beam

STATIC_GRIDS = {20: 0.2, 32: 0.8, 48: 8.0}
"""For each node count, the size of the last two modes up to which a shape is right to about 0.01 % L."""
MOTION_GRIDS = {8: 0.5, 12: 0.8, 20: 2.5, 32: 6.0, 48: 20.0}
"""For each node count, the size of the last two modes up to which a motion is right to about 0.1 % L."""


class TouchingBeam(BeamRecord, Touching):
    """A beam's parameters, loads and state among obstacles."""


class BeamWorkspace(ContactWorkspace):
    """The temporary arrays of a beam's step with contact."""

    terms = Lanes2D(4, "unknowns")


class AnyGrid(NamedTuple):
    """A `legendre.Grid` whose size is read at run time."""

    nodes: Array
    weights: Array
    tip: Array
    slope: Array
    modes: Array
    stiffness: Array
    inertia: Array


@inlined
def _prepare(grid: Grid, beam: TouchingBeam, work: BeamWorkspace) -> tuple[Lanes, Lanes]:
    return scales(beam, uniform_moment(beam, beam.pressure[0]))


@inlined
def _set_tangent(work: BeamWorkspace, i: int, sine: Lanes, cosine: Lanes) -> None:
    work.tangents[4 * i], work.tangents[4 * i + 1] = cosine, sine
    work.tangents[4 * i + 2], work.tangents[4 * i + 3] = 0.0, 1.0


@subroutine
def _place(grid: Grid, beam: TouchingBeam, work: BeamWorkspace, state: Lanes2D) -> None:
    for i in range(len(grid.nodes)):
        sine, cosine = sincos(beam.base_angle + state[ANGLE, i])
        _set_tangent(work, i, sine, cosine)


@inlined
def _equations(grid: Grid, beam: TouchingBeam, work: BeamWorkspace, step: Lanes, state: Lanes2D) -> None:
    equations(grid, beam, uniform_moment(beam, beam.pressure[0]), step, state, (work.terms, work.matrix, work.torques))
    for i in range(len(grid.nodes)):
        _set_tangent(work, i, work.terms[0, i], work.terms[1, i])


@inlined
def _accelerate(grid: Grid, work: BeamWorkspace, step: Lanes, state: Lanes2D) -> None:
    accelerate(grid, work.torques, step, state)


@subroutine
def advance_among(grid: Grid, scene: Scene, beam: TouchingBeam, work: BeamWorkspace, duration: Real) -> bool:
    """Move `beam` on by `duration` under its `pressure`. Return whether the accuracy was held."""
    model = _prepare, _place, _equations, _accelerate, state_size, update_hysteresis
    return steps_with_contact(model, grid, scene, beam, work, duration)


@kernel
def _play(
    start: int,
    stop: int,
    workspaces: DynamicBlocks[BeamWorkspace],
    grid: Grid,
    scene: Scene,
    beams: DynamicBlocks[TouchingBeam],
    samples: Samples,
) -> int:
    work = dynamic_block(workspaces, 0)
    for index in range(start, stop):
        beam = dynamic_block(beams, index)
        for t in range(len(samples.modes)):
            if not advance_among(grid, scene, beam, work, load_pressures(beam, samples, t, index)):
                return 1
            for k in range(len(grid.nodes)):
                store(samples.modes[t], index, k, dot(grid.modes[k], beam.state[ANGLE]))
            _place(grid, beam, work, beam.state)
            store_contacts(scene, beam, work, samples, t, index)
    return 0


class BeamSolver(ContactSolver):
    """A beam among its obstacles, on a grid of `count` nodes, which is a multiple of four."""

    record, workspace_record, play_kernel = TouchingBeam, BeamWorkspace, _play
    loads = "pressure", "gravity", "force"

    def __init__(self, beam: "Beam", obstacles: Obstacles, count: int) -> None:
        unit, heading = legendre.grid(count), np.array([np.cos(beam.base_angle), np.sin(beam.base_angle)])
        grid = AnyGrid(*(np.array(unit[name][0]) for name in AnyGrid._fields))
        scene = scene_of([Piece(beam.length, count, beam.radius)], beam.bending_stiffness, heading, obstacles)
        fields, nudge = beam.fields(moving=False), ("rest_curvature", NUDGE / beam.length)
        super().__init__(grid, scene, obstacles, fields, (1, count, 1), nudge, unknowns=count, chambers=1)

    def rest_shapes(self, bodies: Batch) -> Array:
        """Return the angles of `bodies` under no load."""
        return np.outer(bodies["rest_curvature"] * bodies["length"], self.grid.nodes)

    def write_state(self, bodies: Batch, state: State) -> None:
        """Start `bodies` from a state that `Beam._state` has read."""
        write_state(bodies, self.count, state)


beam_solver = functools.lru_cache(32)(BeamSolver)


def beam_grids(beam: "Beam", obstacles: Obstacles, tails: Mapping[int, float]) -> Iterator[tuple[BeamSolver, float]]:
    """Yield a beam's solvers from the coarsest of these grids to the finest, each with its largest tail."""
    for count, tail in tails.items():
        yield beam_solver(beam, obstacles, count), tail
