"""The motion and the equilibrium of a batch of bodies among obstacles.

With friction, an equilibrium depends on the path that led to it. It is found by following one: the loads rise slowly
and together from zero, on a body that is too viscous for its inertia to count. So statics takes the same steps as
motion does, passes through nothing, and ends only where the body is stable.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled import Batch
from softtwin.compiled.batch import Indices, pieces
from softtwin.compiled.dynamic import dynamic, run_with_workspace
from softtwin.errors import InvalidValueError, SolverError
from softtwin.physics.contact.obstacles import Obstacles
from softtwin.physics.contact.result import ARC_LENGTH, COLUMNS, FORCE, OBSTACLE, Contacts
from softtwin.physics.contact.scene import ContactWorkspace, Scene, Touching, obstacle_rows
from softtwin.physics.contact.stepping import Samples
from softtwin.physics.runs import Run, State
from softtwin.physics.solvers.grids import shapes_to_resolve, unresolved

_MOST_SLOTS = 256
"""The most pairs that can be near at once, in all the robots of a block together."""
_CHUNK_BYTES = 1 << 25
"""The size of the table that takes the contacts of one call of a kernel."""
_START_OVERLAP = 5e-3
"""The overlap, over the body's length, up to which a motion may start. The body is eased out of it."""
_REST_OVERLAP = 1e-3
"""The most that an equilibrium may overlap an obstacle, over the body's length."""

_TANGENT_ERROR = 8e-4
"""How far the centre line that contact sees may be from the body's, over its length."""

_VISCOUS = 1e6
"""The damping time, in s, of a body on its way to an equilibrium."""
_IDEAL = ("creep", "slow_creep", "hysteresis", "hysteresis_width", "second_hysteresis_width", "friction")
"""The fields of the material that an equilibrium leaves out."""
_INCREMENTS, _INCREMENT_TIME, _REST_TIME, _RESTS = 24, 2.0, 6.0, 500
"""The loads rise in this many increments, and the body then rests again and again. The times are in damping times."""
_PATH_TOLERANCE, _AT_REST = 2e-3, 2e-5
"""The error allowed in a step of the path, and the change in rad over one rest at which it ends."""
NUDGE = 1e-4
"""A bend at rest, in rad, that takes a symmetric body off an unstable path while the loads rise."""

Solution = tuple[Array, Array]
"""The modes (samples, robots, segments, count, strains), and the table of contacts (samples, robots, most, columns)."""


class ContactSolver(ABC):
    """One body among its obstacles, on one grid. A subclass supplies the mechanics.

    Attributes:
        layout: the layout of the body's record, which has the fields of `Touching`.
        fields: the values of that record's parameters.
        workspace: the layout of the kernels' workspace.
        modes_shape: the shape (segments, count, strains) of one body's modes.
    """

    record: ClassVar[type[Touching]]
    workspace_record: ClassVar[type[ContactWorkspace]]
    loads: ClassVar[tuple[str, ...]]
    """The fields that rise from zero on the way to an equilibrium."""
    play_kernel: ClassVar[Callable[..., int]]
    """The kernel that moves the bodies. It takes a workspace, the grid, the scene, the bodies and the `Samples`."""

    def __init__(
        self,
        grid: Any,
        scene: Scene,
        obstacles: Obstacles,
        fields: Mapping[str, Any],
        modes: tuple[int, int, int],
        nudge: tuple[str, Any],
        **sizes: int,
    ) -> None:
        """`modes` is the shape of one body's modes, and `sizes` are its record's. `nudge` adds NUDGE to a field."""
        self.grid, self.scene, self.obstacles = grid, scene, obstacles
        self.fields = {**fields, "obstacles": obstacle_rows(obstacles, scene)}
        self.modes_shape, self._nudge, self.count = modes, nudge, modes[1]
        unknowns, pairs = sizes["unknowns"], len(scene.intervals) * len(obstacles)
        self.layout = self.record.layout(obstacles=len(obstacles), pairs=pairs, **sizes)
        self._slots = min(pairs, _MOST_SLOTS)
        self.workspace = self.workspace_record.layout(
            unknowns=unknowns, columns=unknowns + 1, tangents=4 * len(scene.spans), pairs=pairs, slots=self._slots
        )
        self.seconds_each = 2e-8 * unknowns**2
        """About how long one robot takes to simulate for 20 ms."""

    @abstractmethod
    def write_state(self, bodies: Batch, state: State) -> None:
        """Start `bodies` from a state that the robot's `_state` has read."""

    @abstractmethod
    def rest_shapes(self, bodies: Batch) -> Array:
        """Return the first row of the `state` of `bodies` under no load."""

    def batch(self, size: int, **loads: Array) -> Batch:
        """Return bodies that are straight and at rest, under these loads."""
        bodies = Batch(self.layout, size)
        bodies.write(**self.fields | loads)
        return bodies

    def resolves(self, modes: Array, tail: float) -> Mask:
        """Return which shapes (..., segments, count, strains) this grid represents, given the largest `tail`.

        Contact sees the polynomial through the nodes' tangents, which misses a segment that turns too far.
        """
        count, turns = self.count, np.linalg.norm(modes[..., 0, :2], axis=-1).max(axis=-1)
        error = 0.18 / (count * modes.shape[-3]) * (turns / 2) ** count / math.prod(np.arange(1.0, 2 * count, 2))
        return np.asarray(~unresolved(modes, tail) & (error < _TANGENT_ERROR))

    def now(self, bodies: Batch) -> Solution:
        """Return the bodies' modes and contacts as one sample, and bring their `overlap` up to date."""
        return self._play(bodies, bodies["pressure"][None], 0.0)

    def contacts(self, table: Array) -> Contacts:
        """Return the `Contacts` in a table of this solver's."""
        return Contacts(table, self.obstacles[0].dimensions, self.obstacles)

    def forces_by_pair(self, table: Array) -> Array:
        """Return the `contact_forces` for a table of contacts (robots, most, columns), which may be of another grid."""
        intervals, s = self.scene.intervals, table[..., ARC_LENGTH]
        ends = (intervals["middle"] + intervals["span"] / 2)[:-1]
        pairs = np.searchsorted(ends, s + 1e-9 * self.scene.length) * len(self.obstacles) + table[..., OBSTACLE]
        forces = np.zeros((len(table), len(intervals) * len(self.obstacles), 3))
        np.add.at(forces, (np.arange(len(table))[:, None], pairs.astype(int)), table[..., FORCE : FORCE + 3])
        return forces

    def play(self, bodies: Batch, pressures: Array, dt: float) -> Solution:
        """Hold each of `pressures` (samples, robots, chambers) for `dt`."""
        self.now(bodies)
        if (overlap := bodies["overlap"].max()) > _START_OVERLAP * self.scene.length:
            raise InvalidValueError(
                f"the body starts {1e3 * overlap:.3g} mm inside an obstacle: move the obstacle, or give as `start` a "
                "result of `equilibrium` among the same obstacles"
            )
        modes, tables = checks.result((len(pressures), bodies.size, *self.modes_shape)), []
        chunk = max(_CHUNK_BYTES // (8 * COLUMNS * self._slots * bodies.size), 1)
        for first in range(0, len(pressures), chunk):
            own = np.s_[first : first + chunk]
            modes[own], table = self._play(bodies, pressures[own], dt)
            tables.append(((own,), table))
        return modes, _joined(tables, modes.shape[:2])

    def settle(self, bodies: Batch, rising: Iterable[str] | None = None) -> Solution:
        """Put the bodies at rest in their equilibrium, as all loads rise from zero on their rest shapes.

        With `rising`, they start as they are, and only those loads rise.
        """
        if rising is None:
            bodies.write(state=self.rest_shapes(bodies)[:, None] * np.array([1, 0, 1])[:, None])
        nudged, nudge = self._nudge
        kept = {name: bodies[name] for name in ("damping", "tolerance", "paused", nudged, *_IDEAL)}
        loads = {name: bodies[name] for name in rising or self.loads}
        bodies.write(damping=_VISCOUS, step=0.0, tolerance=_PATH_TOLERANCE, **dict.fromkeys(_IDEAL, 0.0))
        bodies.write(**{nudged: kept[nudged] + nudge})
        self.now(bodies)
        easing = bodies["overlap"] > _REST_OVERLAP * self.scene.length
        for increment in range(0 if easing.any() else 1, _INCREMENTS + 1):
            risen = {name: increment / _INCREMENTS * load for name, load in loads.items()}
            bodies.write(**risen, paused=~easing if increment == 0 else 0.0)
            modes, _ = self._play(bodies, risen["pressure"][None], _INCREMENT_TIME * _VISCOUS)
        bodies.write(**{nudged: kept[nudged]})
        for _ in range(_RESTS):
            before, (modes, table) = modes, self._play(bodies, loads["pressure"][None], _REST_TIME * _VISCOUS)
            if (change := abs(modes - before).max(axis=(0, 2, 3, 4))).max() < _AT_REST:
                break
            # Large forces make long steps unstable, which only a tolerance below the remaining motion can see.
            tolerance = np.minimum(np.maximum(0.05 * change, 0.05 * _AT_REST), bodies["tolerance"])
            bodies.write(paused=change < _AT_REST, tolerance=tolerance)
        else:
            raise SolverError("no equilibrium was found: the body keeps slipping or rocking among the obstacles")
        if (overlap := bodies["overlap"].max()) > _REST_OVERLAP * self.scene.length:
            raise SolverError(
                f"no equilibrium was found: the body stays {1e3 * overlap:.3g} mm inside an obstacle, because the "
                "obstacles leave it no room or its loads are far too large"
            )
        state = bodies["state"]
        state[:, 1] = 0.0
        bodies.write(**kept, state=state, step=0.0)
        return modes, table

    def _play(self, bodies: Batch, pressures: Array, dt: float) -> Solution:
        shape = pressures.shape[:2]
        modes, table = np.empty((*shape, *self.modes_shape)), np.zeros((self._slots, *shape, COLUMNS))
        samples = Samples(pressures, dt, modes.reshape(*shape, -1), np.zeros(shape, np.int64), table)
        arguments = self.grid, self.scene, dynamic(bodies), samples
        seconds = len(pressures) * self.seconds_each
        if run_with_workspace(type(self).play_kernel, self.workspace, bodies.size, seconds, *arguments):
            raise SolverError(
                "the solver cannot follow the body among the obstacles: they leave it no room, or its loads are far "
                "too large for its stiffness, damping and mass"
            )
        return modes, np.moveaxis(table[: samples.counts.max(initial=0)], 0, 2).copy()


Grids = Iterable[tuple[ContactSolver, float]]
"""Solvers on ever finer grids, each with the size of the last two modes up to which it resolves a shape."""


def equilibrium_among(
    grids: Grids, loads: Mapping[str, Array], shape: tuple[int, ...], vented: State | None = None
) -> tuple[Array, Contacts]:
    """Return the modes and contacts of a batch of this shape at rest. Each of `loads` has a row for each body.

    The bodies start unloaded, or else in their `vented` equilibrium, from which only the pressures rise.
    """

    def solve(solver: ContactSolver, robots: Indices) -> Solution:
        bodies = solver.batch(len(robots), **{name: load[robots] for name, load in loads.items()})
        if vented is None:
            return solver.settle(bodies)
        solver.write_state(bodies, vented.of(robots))
        return solver.settle(bodies, ["pressure"])

    modes, contacts = _refined(grids, solve, (1, *shape))
    return modes[0], contacts[0]


def motion_among(grids: Grids, run: Run, undamped: bool) -> tuple[Array, Contacts]:
    """Return the modes and contacts of a run."""

    def solve(solver: ContactSolver, robots: Indices) -> Solution:
        bodies = solver.batch(len(robots), **run.loads_of(robots))
        if run.start is not None:
            solver.write_state(bodies, run.start.of(robots))
        if run.start_contacts is not None:
            bodies.write(contact_forces=solver.forces_by_pair(run.start_contacts[robots]))
        run.ends.append((robots, bodies))
        return solver.play(bodies, run.pressure.take(robots, axis=1), run.dt)

    fewest = 0 if run.start is None else run.start.nodes
    return _refined(grids, solve, (len(run.pressure), *run.shape), fewest, undamped)


def _refined(
    grids: Grids,
    solve: Callable[[ContactSolver, Indices], Solution],
    shape: tuple[int, ...],
    fewest: Array | int = 0,
    undamped: bool = False,
) -> tuple[Array, Contacts]:
    """Solve each body on the first grid that resolves it and has its `fewest` nodes. `shape` is (samples, ...)."""
    pending, found = np.ones(math.prod(shape[1:]), bool), []
    for solver, tail in grids:
        for robots in pieces(pending & (fewest <= solver.count), 256):
            modes, table = solve(solver, robots)
            done = solver.resolves(shapes_to_resolve(modes, undamped), tail).all(axis=0)
            pending[robots] = ~done
            found.append(((slice(None), robots[done]), modes[:, done], table[:, done]))
        if not pending.any():
            break
    else:
        raise SolverError("the body bends too sharply around the obstacles to follow: its loads are too large")
    modes = checks.result((shape[0], len(pending), *solver.modes_shape))
    modes.fill(0.0)
    for index, part, _ in found:
        modes[*index, :, : part.shape[3]] = part
    table = _joined([(index, part) for index, _, part in found], modes.shape[:2])
    return modes.reshape(shape + modes.shape[2:]), solver.contacts(table.reshape(shape + table.shape[2:]))


def _joined(parts: list[tuple[tuple[Any, ...], Array]], shape: tuple[int, ...]) -> Array:
    """Put tables of contacts, each with its index into (samples, robots), into one that is wide enough for all."""
    whole = checks.result((*shape, max((table.shape[2] for _, table in parts), default=0), COLUMNS))
    whole.fill(0.0)
    for index, table in parts:
        whole[*index, ..., : table.shape[2], :] = table
    return whole
