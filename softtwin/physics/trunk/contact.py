"""The trunk among obstacles, and with its tip held."""

import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, DynamicBlocks, Lanes, Lanes2D, Real, inlined, kernel, subroutine
from softtwin.compiled.dynamic import dynamic_block
from softtwin.compiled.vectors import put, scaled, vector
from softtwin.physics.contact.obstacles import Obstacles, Plane
from softtwin.physics.contact.scene import AXIS, COLUMNS, ORIGIN, ContactWorkspace, Piece, Scene, Touching, scene_of
from softtwin.physics.contact.solver import NUDGE, ContactSolver, equilibrium_among
from softtwin.physics.contact.stepping import Samples, load_pressures, steps_with_contact, store_contacts
from softtwin.physics.runs import State
from softtwin.physics.trunk.motion import accelerate, equations, prepare, state_size, update_hysteresis
from softtwin.physics.trunk.rod import (
    STRAIN,
    Rod,
    TrunkRecord,
    Workspace,
    forward_kinematics,
    store_modes,
    update_outputs,
)
from softtwin.physics.trunk.segment import pieces_of, rod_of, usable_grids, write_state

if TYPE_CHECKING:
    from softtwin.physics.trunk.model import Trunk

STATIC_GRIDS = {7: 0.08, 12: 0.3, 18: 3.0}
"""For each node count of a segment, the size of the last two modes up to which a shape is right to about 0.02 % L."""
MOTION_GRIDS = {3: 1.2, 4: 0.8, 6: 1.0, 9: 1.5, 14: 6.0}
"""For each node count of a segment, the size of the last two modes up to which a motion is right to about 0.1 % L."""

Tip = Literal["slides", "pinned"] | None


class TouchingTrunk(TrunkRecord, Touching):
    """A trunk's parameters, loads and state among obstacles."""


class TrunkWorkspace(Workspace, ContactWorkspace):
    """The temporary arrays of a trunk's step with contact."""


@inlined
def _set_tangents(work: TrunkWorkspace, state: Lanes2D) -> None:
    for at in range(0, len(work.tangents), 4):
        stretch = 1.0 + state[STRAIN, at + 3]
        put(work.tangents, at, scaled(stretch, vector(work.axes[2], at)))
        work.tangents[at + 3] = 1.0 / stretch


@subroutine
def _place(rod: Rod, trunk: TouchingTrunk, work: TrunkWorkspace, state: Lanes2D) -> None:
    forward_kinematics(rod, work, state[STRAIN])
    _set_tangents(work, state)


@inlined
def _equations(rod: Rod, trunk: TouchingTrunk, work: TrunkWorkspace, step: Lanes, state: Lanes2D) -> None:
    equations(rod, trunk, work, step, state)
    _set_tangents(work, state)


@subroutine
def advance_among(rod: Rod, scene: Scene, trunk: TouchingTrunk, work: TrunkWorkspace, duration: Real) -> bool:
    """Move `trunk` on by `duration` under its `pressure`. Return whether the accuracy was held."""
    model = prepare, _place, _equations, accelerate, state_size, update_hysteresis
    return steps_with_contact(model, rod, scene, trunk, work, duration)


@kernel
def _play(
    start: int,
    stop: int,
    workspaces: DynamicBlocks[TrunkWorkspace],
    rod: Rod,
    scene: Scene,
    trunks: DynamicBlocks[TouchingTrunk],
    samples: Samples,
) -> int:
    work = dynamic_block(workspaces, 0)
    for index in range(start, stop):
        trunk = dynamic_block(trunks, index)
        for t in range(len(samples.modes)):
            if not advance_among(rod, scene, trunk, work, load_pressures(trunk, samples, t, index)):
                return 1
            store_modes(rod, trunk.state[STRAIN], samples.modes[t], index)
            update_outputs(rod, trunk, work)
            _set_tangents(work, trunk.state)
            store_contacts(scene, trunk, work, samples, t, index)
    return 0


class TrunkSolver(ContactSolver):
    """A trunk among its obstacles, on a grid of `count` nodes in each segment.

    With `tip`, its one obstacle is a plane that acts on the tip's centre alone. The tip "slides" on it, or is "pinned"
    to its point.
    """

    record, workspace_record, play_kernel = TouchingTrunk, TrunkWorkspace, _play
    loads = "pressure", "gravity", "force", "pull"

    def __init__(self, trunk: "Trunk", obstacles: Obstacles, count: int, tip: Tip = None) -> None:
        rod, segments = rod_of(trunk.segments, count), len(trunk.segments)
        pieces = [
            Piece(each.length, each.size, 0.0 if tip else each.radius, each.taper)
            for each in pieces_of(trunk.segments, count)
        ]
        stiffness = float(np.max(trunk.segments[0].bending_stiffness))
        scene = scene_of(pieces, stiffness, np.array([0.0, 0.0, 1.0]), obstacles)
        if tip:
            scene.targets["first"][0], scene.targets["pinned"][0] = len(scene.intervals) - 1, tip == "pinned"
        sizes = {"unknowns": 4 * len(rod.nodes), "segments": segments, "chambers": trunk.chambers}
        nudge = "rest", NUDGE * np.outer(rod.nodes["mode"] >= 0, [-0.6, 0.8, 0, 0]).ravel()
        super().__init__(rod, scene, obstacles, trunk.fields(count), (segments, count, 4), nudge, **sizes)

    def rest_shapes(self, bodies: Batch) -> Array:
        """Return the strains of `bodies` under no load."""
        return bodies["rest"]

    def write_state(self, bodies: Batch, state: State) -> None:
        """Start `bodies` from a state that `Trunk._state` has read."""
        write_state(self.grid, bodies, self.count, state)


trunk_solver = functools.lru_cache(32)(TrunkSolver)


def trunk_grids(
    trunk: "Trunk", obstacles: Obstacles, tails: Mapping[int, float], tip: Tip = None
) -> Iterator[tuple[TrunkSolver, float]]:
    """Yield a trunk's solvers from the coarsest of these grids to the finest, each with its largest tail."""
    for count, tail in usable_grids(trunk.segments, tails).items():
        yield trunk_solver(trunk, obstacles, count, tip), tail


def held_at_tip(
    trunk: "Trunk", loads: Mapping[str, Array], point: Array, normal: Array, vented: State | None = None
) -> tuple[Array, Array]:
    """Return the modes at rest, and the force on the tip, of trunks whose tips each have a plane of their own.

    `point` and `normal` have the batch's shape. The tips of trunks that start `vented` are pinned to the points.
    """
    planes = np.zeros((point.size // 3, 1, COLUMNS))
    planes[:, 0, ORIGIN : ORIGIN + 3], planes[:, 0, AXIS : AXIS + 3] = point.reshape(-1, 3), normal.reshape(-1, 3)
    any_plane = (Plane((0, 0, 0), (0, 0, 1)),)
    grids = trunk_grids(trunk, any_plane, STATIC_GRIDS, "slides" if vented is None else "pinned")
    modes, contacts = equilibrium_among(grids, {**loads, "obstacles": planes}, point.shape[:-1], vented)
    return modes, contacts.total_force
