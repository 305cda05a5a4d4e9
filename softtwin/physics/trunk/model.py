"""The trunk: a row of soft segments that bend, twist and stretch in space."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled import Batch
from softtwin.compiled.batch import Indices, pieces
from softtwin.compiled.dynamic import dynamic, run_with_workspace
from softtwin.errors import InvalidValueError, SolverError
from softtwin.parameters import Duration, Parameters
from softtwin.physics.contact.obstacles import Obstacle, checked_obstacles, checked_planes
from softtwin.physics.contact.result import Contact, Contacts
from softtwin.physics.contact.solver import equilibrium_among, motion_among
from softtwin.physics.curves import legendre
from softtwin.physics.curves.backbone import MAX_SEGMENTS, Backbone
from softtwin.physics.material import Material
from softtwin.physics.runs import ROWS, Run, Source, State, flattened, starting_state
from softtwin.physics.solvers.grids import shapes_to_resolve, unresolved
from softtwin.physics.solvers.stepping import is_undamped
from softtwin.physics.trunk import contact as among
from softtwin.physics.trunk.motion import play
from softtwin.physics.trunk.rod import RATE, SHORTEST, TrunkRecord, workspace_layout
from softtwin.physics.trunk.segment import Segment, rod_of, segment_fields, total_mass, usable_grids, write_state
from softtwin.physics.trunk.statics import settle_trunks
from softtwin.units import Unit

STATIC_GRIDS = {7: 2e-3, 12: 5e-4, 22: 1e-2}
"""For each node count of a segment, the size of the last two modes up to which a shape is right to about 1e-6 L."""
MOTION_GRIDS = {3: 1.2, 4: 0.5, 6: 0.6, 9: 0.7, 14: 1.5}
"""For each node count of a segment, the size of the last two modes up to which a motion is right to about 0.1 % L."""


class Trunk(Parameters):
    """A continuum arm of one to six soft segments, clamped at the origin and pointing along +z.

    It is a rod that does not shear:

        EI (κ + τ dκ/dt) = the chambers' moment + the moment of the loads beyond s, inertia included,

    about each axis of the cross-section, and likewise in twist and extension. Chambers are numbered along the
    trunk. The default is assumed: two tapered segments with three chambers each, that hang.
    """

    segments: tuple[Segment, ...] = (
        Segment(taper=0.9, connector_length=0.01, connector_mass=0.01),
        Segment(
            radius=0.0144,
            taper=0.9,
            mass=0.055,
            bending_stiffness=0.0164,
            torsional_stiffness=0.011,
            axial_stiffness=320.0,
            moment_per_pressure=1.8e-6,
            force_per_pressure=2e-4,
            connector_length=0.01,
            connector_mass=0.01,
        ),
    )
    damping_time: Duration = 0.03
    """Damping time τ: the viscosity divided by the stiffness."""
    gravity: Annotated[tuple[float, float, float], Unit("m/s^2")] = (0.0, 0.0, 9.81)
    """Gravity in the base's frame: along +z for a trunk that hangs, along -z for one that stands."""
    material: Material = Material()

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        checks.whole("the number of segments", len(self.segments), 1, MAX_SEGMENTS)
        if not self.chambers:
            raise InvalidValueError("a trunk needs a chamber: give a segment some chamber_angles")
        return self

    @property
    def length(self) -> float:
        """The unstretched length with the connectors, in m."""
        return sum(each.length for each in self.segments) + sum(each.connector_length for each in self.segments)

    @property
    def mass(self) -> float:
        """The mass with the connectors, in kg."""
        return total_mass(self.segments)

    @property
    def chambers(self) -> int:
        """The number of chambers in all segments."""
        return sum(len(each.chamber_angles) for each in self.segments)

    def equilibrium(
        self,
        pressure: ArrayLike,
        payload: ArrayLike = 0.0,
        tip_force: ArrayLike = (0.0, 0.0, 0.0),
        segment_forces: ArrayLike | None = None,
        obstacles: Iterable[Obstacle] | None = None,
    ) -> Backbone:
        """Return the stable shape that the trunk settles into from straight. Arrays broadcast to a batch.

        Args:
            pressure: in Pa gauge, of shape (..., chambers).
            payload: a point mass at the tip, in kg.
            tip_force: a force of fixed direction in the base's frame, in N, of shape (..., 3).
            segment_forces: such a force at the end of each segment's connector, of shape (..., segments, 3).
            obstacles: fixed planes, spheres and capsules. The loads then rise slowly and together from zero, and the
                result's `contacts` has the forces.
        """
        pressure = checks.vectors("pressure", pressure, self.chambers)
        shape, loads = self._loads(pressure.shape[:-1], payload, tip_force, segment_forces)
        loads["pressure"] = flattened(pressure, shape, self.chambers)
        if scene := checked_obstacles(obstacles, 3):
            modes, contacts = equilibrium_among(among.trunk_grids(self, scene, among.STATIC_GRIDS), loads, shape)
            return self.backbone(_unsqueezed(modes), Source(self, contacts=contacts))

        def solve(count: int, trunks: Batch, _: Indices) -> Array:
            return settle_trunks(rod_of(self.segments, count), trunks)[None]

        slack = 1 if self.material.final_stiffness == 1 else 30  # That law is less smooth, so its series are longer.
        grids = {count: slack * tail for count, tail in STATIC_GRIDS.items()}
        failure = "no equilibrium was found: the loads are too large for the segments' stiffness"
        modes = self._refined(solve, grids, loads, 1, failure)
        return self.backbone(modes.reshape(*shape, *modes.shape[2:]), Source(self))

    def contact(
        self,
        pressure: ArrayLike,
        point: ArrayLike,
        normal: ArrayLike,
        payload: ArrayLike = 0.0,
        tip_force: ArrayLike = (0.0, 0.0, 0.0),
    ) -> Contact[Backbone]:
        """Return the equilibrium with a fixed, flat, frictionless obstacle that only the tip can touch.

        The tip is a point here, and each robot of a batch may have its own plane. `equilibrium` takes obstacles that
        the whole body touches.

        Args:
            point: any point of the obstacle's surface, in m, of shape (..., 3).
            normal: the direction from the surface into free space, of shape (..., 3).
        """
        pressure, planes = checks.vectors("pressure", pressure, self.chambers), checked_planes(point, normal, 3)
        shape = checks.common_shape(pressure=pressure.shape[:-1], obstacle=planes[0].shape[:-1])
        shape, loads = self._loads(shape, payload, tip_force, None)
        loads["pressure"] = flattened(pressure, shape, self.chambers)
        point, normal = (np.broadcast_to(each, (*shape, 3)) for each in planes)
        modes, force = among.held_at_tip(self, loads, point, normal)
        return Contact(self.backbone(_unsqueezed(modes), Source(self)), force)

    def blocked_force(self, pressure: ArrayLike, payload: ArrayLike = 0.0) -> Array:
        """Return the force in N, of shape (..., 3), of the tip on a ball joint that holds it where it rests vented.

        The pressures, in Pa gauge and of shape (..., chambers), rise slowly from zero. The body may bow or buckle.
        """
        pressure = checks.vectors("pressure", pressure, self.chambers)
        shape, loads = self._loads(pressure.shape[:-1], payload, (0.0, 0.0, 0.0), None)
        loads["pressure"] = flattened(pressure, shape, self.chambers)
        vented = self.equilibrium(np.zeros(self.chambers), loads["payload"].reshape(shape))
        tip = vented.transform(self.length)
        return -among.held_at_tip(self, loads, tip[..., :3, 3], -tip[..., :3, 2], starting_state(self, vented)[1])[1]

    def simulate(
        self,
        pressure: ArrayLike,
        dt: float,
        payload: ArrayLike = 0.0,
        tip_force: ArrayLike = (0.0, 0.0, 0.0),
        segment_forces: ArrayLike | None = None,
        start: Backbone | None = None,
        obstacles: Iterable[Obstacle] | None = None,
    ) -> Backbone:
        """Simulate the trunk's motion, and return its shapes after each `dt`, as a backbone of shape (T, ...).

        Args:
            pressure: in Pa gauge, of shape (T, ..., chambers). Each is held for `dt`.
            dt: in s. It sets only the sampling; the solver chooses its own steps.
            payload, tip_force, segment_forces: constant in time, and broadcast over the batch.
            start: a result of this trunk's `simulate` to continue, or of its `equilibrium` to start from at rest. If it
                is left out, the trunk starts straight and at rest.
            obstacles: fixed planes, spheres and capsules. The result's `contacts` has their forces at each sample.
        """
        pressure, dt = checks.vectors("pressure", pressure, self.chambers), checks.positive("dt", dt)
        if pressure.ndim == 1:
            raise InvalidValueError(
                f"pressure must have shape (T, {self.chambers}) or (T, B, {self.chambers}), got shape {pressure.shape}"
            )
        self.require_mass()
        shape, loads = self._loads(pressure.shape[1:-1], payload, tip_force, segment_forces)
        checks.result_size((len(pressure), *shape, len(self.segments), min(MOTION_GRIDS), 4))
        run = Run.of(self, shape, pressure, dt, loads, start, checked_obstacles(obstacles, 3))
        modes, contacts = self._integrate(run)
        return self.backbone(modes.reshape(len(modes), *run.shape, *modes.shape[-3:]), Source(self, run, (), contacts))

    def is_undamped(self) -> bool:
        """Return whether the trunk has almost no damping."""
        return is_undamped(self.damping_time, float(np.min(self.segments[0].bending_stiffness)), self.mass, self.length)

    def require_mass(self) -> None:
        """Refuse a trunk that cannot move."""
        if not all(each.mass for each in self.segments):
            raise InvalidValueError("each segment's mass must be above zero to move; equilibrium does not need it")

    def node_count(self, min_pressure: float, max_pressure: float) -> int:
        """Return the fewest nodes for motion that resolve it at rest, at these pressures and carrying half its mass."""
        corners = np.random.default_rng(0).choice([min_pressure, max_pressure], (32, self.chambers))
        modes, grids = self.equilibrium(corners, self.mass / 2).modes, usable_grids(self.segments, MOTION_GRIDS)
        return next((n for n, tail in grids.items() if not unresolved(modes[..., :n, :], tail).any()), max(grids))

    def layout(self, count: int) -> np.dtype:
        """Return the layout of a `TrunkRecord` with `count` nodes in each segment."""
        nodes = sum(count + (each.connector_length > 0) for each in self.segments)
        return TrunkRecord.layout(unknowns=4 * nodes, segments=len(self.segments), chambers=self.chambers)

    def fields(self, count: int) -> dict[str, Any]:
        """Return the parameters on `count` nodes in each segment, under their names in `TrunkRecord`."""
        own = {"damping": self.damping_time, "gravity": self.gravity, **self.material.fields()}
        return segment_fields(self.segments, count) | own

    def backbone(self, modes: Array, source: Source | None = None) -> Backbone:
        """Return the backbones of this trunk that have these `Backbone.modes`."""
        lengths, connectors = zip(*((each.length, each.connector_length) for each in self.segments), strict=True)
        return Backbone.unchecked(modes, lengths, connectors, source)

    def _loads(
        self, shape: tuple[int, ...], payload: ArrayLike, tip_force: ArrayLike, segment_forces: ArrayLike | None
    ) -> tuple[tuple[int, ...], dict[str, Array]]:
        """Return the batch shape, and the fields that hold the loads, with one row for each of its members."""
        payload, force = checks.finite("payload", payload, 0.0), checks.vectors("tip_force", tip_force, 3)
        loads = {"payload": (payload, ()), "force": (force, (3,))}
        shapes = {"pressure": shape, "payload": payload.shape, "tip_force": force.shape[:-1]}
        if segment_forces is not None:
            forces, each = checks.finite("segment_forces", segment_forces), (len(self.segments), 3)
            if forces.shape[-2:] != each:
                raise InvalidValueError(f"segment_forces must have shape (..., {each[0]}, 3), got shape {forces.shape}")
            loads["pull"] = np.flip(np.flip(forces, -2).cumsum(-2), -2), each
            shapes["segment_forces"] = forces.shape[:-2]
        shape = checks.common_shape(**shapes)
        checks.result_size((*shape, len(self.segments), min(STATIC_GRIDS), 4))
        return shape, {name: flattened(load, shape, *own) for name, (load, own) in loads.items()}

    def _integrate(self, run: Run) -> tuple[Array, Contacts | None]:
        """Return the modes and contacts of a run."""
        if run.obstacles:
            grids = among.trunk_grids(self, run.obstacles, among.MOTION_GRIDS)
            modes, contacts = motion_among(grids, run, self.is_undamped())
            return _unsqueezed(modes), contacts
        failure = "the trunk bends too sharply to follow: its loads are too large, or damping_time too small"
        solve, fewest = partial(self._integrate_on, run), 0 if run.start is None else run.start.nodes
        return self._refined(solve, MOTION_GRIDS, run.loads, len(run.pressure), failure, fewest), None

    def _integrate_on(self, run: Run, count: int, trunks: Batch, robots: Indices) -> Array:
        """Return the flat modes of some robots of a run, on a grid of `count` nodes in each segment."""
        rod, samples = rod_of(self.segments, count), len(run.pressure)
        if run.start is not None:
            write_state(rod, trunks, count, run.start.of(robots))
        nodes, modes = len(rod.nodes), checks.result((samples, trunks.size, 4 * len(self.segments) * count))
        arguments = rod, dynamic(trunks), run.pressure.take(robots, axis=1), run.dt, modes
        if run_with_workspace(play, workspace_layout(nodes), trunks.size, samples * 5e-9 * nodes**3, *arguments):
            raise SolverError(
                "the motion needs time steps under 1 µs: damping_time is too small for the segments' stiffness "
                "and mass, or the loads are far too large"
            )
        run.ends.append((robots, trunks))
        return modes

    def _state(self, trunks: Batch) -> State:
        """Read the state as series of shape (trunks, ROWS, segments, 4, count). A connector is rigid and has none."""
        count = next(n for n in MOTION_GRIDS if self.layout(n)["state"] == trunks.blocks.dtype["state"])
        rod = rod_of(self.segments, count)
        values = np.hstack([trunks["state"], trunks["slipped"][:, None], trunks["memory"]])
        values = values.reshape(trunks.size, ROWS, -1, 4).swapaxes(2, 3)
        values[:, RATE, :3] = legendre.transformed(rod.pairs["slope"], values[:, RATE, :3])
        values = values[..., rod.nodes["mode"] >= 0].reshape(trunks.size, ROWS, 4, -1, count).swapaxes(2, 3)
        return State(legendre.transformed(legendre.to_series(count), values), trunks["step"], count)

    def _at_rest(self, shapes: Backbone) -> tuple[tuple[int, ...], Array]:
        return shapes.shape, shapes.modes.reshape(-1, *shapes.modes.shape[-3:]).swapaxes(2, 3)

    def _refined(
        self,
        solve: Callable[[int, Batch, Indices], Array],
        grids: dict[int, float],
        loads: dict[str, Array],
        samples: int,
        failure: str,
        fewest: Array | int = 0,
    ) -> Array:
        """Solve each trunk on the coarsest of `grids` that resolves it and has its `fewest` nodes. Return the modes.

        `solve(count, trunks, robots)` returns the flat modes of a group of trunks, of shape (T, B, -1).
        """
        pending, segments = np.ones(len(loads["payload"]), bool), len(self.segments)
        modes, undamped = np.zeros((samples, len(pending), segments, 1, 4)), samples > 1 and self.is_undamped()
        for count, tail in usable_grids(self.segments, grids).items():
            if not pending.any():
                break
            coarse, modes = modes, checks.result((samples, len(pending), segments, count, 4))
            modes[..., : coarse.shape[3], :], modes[..., coarse.shape[3] :, :] = coarse, 0.0
            for robots in pieces(pending & (fewest <= count), 256):
                trunks = Batch(self.layout(count), len(robots))
                trunks.write(**self.fields(count), **{name: load[robots] for name, load in loads.items()})
                found = solve(count, trunks, robots)
                modes[:, robots] = found = found.reshape(samples, len(robots), segments, count, 4)
                pending[robots] = unresolved(shapes_to_resolve(found, undamped), tail).any(axis=0)
        if pending.any():
            raise SolverError(failure)
        return _unsqueezed(modes)


def _unsqueezed(modes: Array) -> Array:
    """Return `Backbone.modes`, unless a segment has no length left."""
    if not (modes[..., 0, 3] > SHORTEST - 1).all():
        raise SolverError("the loads squeeze a segment to nothing: they are too large for its axial_stiffness")
    return modes
