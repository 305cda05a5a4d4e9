"""The bending actuator: a large-deflection Euler-Bernoulli beam."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled import Batch, run_blocks
from softtwin.compiled.batch import Indices
from softtwin.errors import InvalidValueError, SolverError
from softtwin.parameters import Angle, Duration, Length, Mass, Parameters
from softtwin.physics.beam.contact import MOTION_GRIDS, STATIC_GRIDS, beam_grids
from softtwin.physics.beam.motion import NODE_COUNTS, RELAXED, beam_layout, play, unresolved, write_state
from softtwin.physics.beam.statics import LINEAR, NORMAL_X, REACTION, scaled_loads, solve_statics
from softtwin.physics.contact.obstacles import Obstacle, checked_obstacles, checked_planes
from softtwin.physics.contact.result import Contact, Contacts
from softtwin.physics.contact.solver import equilibrium_among, motion_among
from softtwin.physics.curves import legendre
from softtwin.physics.curves.spiral import Spiral
from softtwin.physics.design.base import Design, checked_design, joined
from softtwin.physics.material import Material
from softtwin.physics.runs import Run, Source, State, flattened, resized, tip_loads
from softtwin.physics.solvers.grids import shapes_to_resolve
from softtwin.physics.solvers.stepping import is_undamped
from softtwin.units import Unit


class Beam(Parameters):
    """An inextensible beam, clamped at the origin with y up, that pressure curls counter-clockwise.

        EI (κ + τ dκ/dt) = c P + the moment of the loads beyond s, inertia included.

    The default length and mass are those of the actuator of Mei et al. They give no stiffness, gain or
    mounting: ours are inferred from their curvature statistics, and the damping is assumed. The default
    material is ideal.
    """

    length: Length = 0.15
    radius: Annotated[float, Unit("m", "mm"), Field(ge=0)] = 0.0
    """Distance from the centre line to the surface that touches obstacles. The tip is rounded by as much."""
    mass: Mass = 0.02586
    """Mass of the beam, spread evenly along it."""
    bending_stiffness: Annotated[float, Unit("N*m^2"), Field(gt=0)] = 5e-3
    """Bending stiffness EI."""
    moment_per_pressure: Annotated[float, Unit("N*m/Pa", "N*mm/kPa")] = 1.047e-6
    """Bending moment c for each unit of pressure."""
    damping_time: Duration = 0.01
    """Damping time τ: the viscosity divided by the stiffness."""
    base_angle: Angle = 0.0
    """Direction of the clamp: 0 is level, 90 deg is upright."""
    rest_curvature: Annotated[float, Unit("1/m")] = 0.0
    """Curvature of the beam when nothing loads it."""
    gravity: Annotated[float, Unit("m/s^2")] = 9.81
    """Acceleration of gravity, which acts along -y."""
    material: Material = Material()

    @classmethod
    def from_design(cls, design: Design, length: float | str, **others: Any) -> Self:
        """Make a first guess of a beam from its cross-section and material: a `Tube`, a `HalfRound` or a `PneuNet`.

        The design gives the radius, mass, stiffness and gain. `others` are further fields, or replace those.
        """
        return cls(**joined(checked_design(design).beam_fields(length), others))

    def equilibrium(
        self,
        pressure: ArrayLike = 0.0,
        payload: ArrayLike = 0.0,
        tip_force: ArrayLike = (0.0, 0.0),
        obstacles: Iterable[Obstacle] | None = None,
    ) -> Spiral:
        """Return the stable shape that the beam settles into from straight. Arrays broadcast to a batch.

        Args:
            pressure: in Pa gauge.
            payload: a point mass at the tip, in kg.
            tip_force: a force of fixed direction, in N, of shape (..., 2).
            obstacles: fixed planes, spheres and capsules. The loads then rise slowly and together from zero, and the
                result's `contacts` has the forces.
        """
        if obstacles is not None and (scene := checked_obstacles(obstacles, 2)):
            pressure = checks.finite("pressure", pressure)
            shape, loads = self._tip_loads(pressure.shape, payload, tip_force)
            loads["pressure"] = flattened(pressure[..., None], shape, 1)
            modes, contacts = equilibrium_among(beam_grids(self, scene, STATIC_GRIDS), loads, shape)
            return self._spiral(modes[..., 0, :, 0], shape, None, contacts)
        if _plain(pressure, payload, tip_force):
            modes = solve_statics(np.array([self._loads(pressure, payload, *tip_force)]), self._laws(1))  # type: ignore[misc]
            return Spiral.from_modes(modes[0], self.length, self.base_angle, (0.0, 0.0), Source(self))
        shape, table = self._table(pressure, payload, tip_force)
        return self._spiral(solve_statics(table, self._laws(len(table))), shape)

    def contact(
        self,
        pressure: ArrayLike,
        point: ArrayLike,
        normal: ArrayLike,
        payload: ArrayLike = 0.0,
        tip_force: ArrayLike = (0.0, 0.0),
    ) -> Contact[Spiral]:
        """Return the equilibrium with a fixed, flat, frictionless obstacle that only the tip can touch.

        The tip is a point here, and each robot of a batch may have its own plane. `equilibrium` takes obstacles that
        the whole body touches.

        Args:
            point: any point of the obstacle's surface, in m, of shape (..., 2).
            normal: the direction from the surface into free space, of shape (..., 2).
        """
        point, normal = checked_planes(point, normal, 2)
        offset = (normal * point).sum(-1) / self.length
        if (offset >= 1).any():
            raise InvalidValueError("the tip cannot reach the free side of the obstacle: check point and normal")
        shape, table = self._table(pressure, payload, tip_force, normal[..., 0], normal[..., 1], offset, 0.0)
        modes = solve_statics(table, self._laws(len(table)))
        force = table[:, [REACTION]] * table[:, NORMAL_X : NORMAL_X + 2] * self.bending_stiffness / self.length**2
        return Contact(self._spiral(modes, shape), force.reshape(*shape, 2))

    def blocked_force(self, pressure: ArrayLike, payload: ArrayLike = 0.0) -> Array:
        """Return the force in N, of shape (..., 2), of the tip on a smooth plate that keeps it from curling.

        The plate lies along the tip where it rests vented, as a load cell's does. The tip may slide back along it.
        """
        pressure, vented = checks.finite("pressure", pressure), self.equilibrium(0.0, payload)
        angle, side = vented.angle(self.length), np.where(pressure * self.moment_per_pressure < 0, -1.0, 1.0)
        checks.common_shape(pressure=pressure.shape, payload=vented.shape)
        normal = side[..., None] * np.stack([np.sin(angle), -np.cos(angle)], axis=-1)
        return -self.contact(pressure, vented.position(self.length), normal, payload).force

    def simulate(
        self,
        pressure: ArrayLike,
        dt: float,
        payload: ArrayLike = 0.0,
        tip_force: ArrayLike = (0.0, 0.0),
        start: Spiral | None = None,
        obstacles: Iterable[Obstacle] | None = None,
    ) -> Spiral:
        """Simulate the beam's motion, and return its shapes after each `dt`, as a spiral of shape (T, ...).

        Args:
            pressure: the chamber's, in Pa gauge, of shape (T, ...). Each is held for `dt`.
            dt: in s. It sets only the sampling; the solver chooses its own steps.
            payload, tip_force: constant in time, and broadcast over the batch.
            start: a result of this beam's `simulate` to continue, or of its `equilibrium` to start from at rest. If it
                is left out, the beam starts straight and at rest.
            obstacles: fixed planes, spheres and capsules. The result's `contacts` has their forces at each sample.
        """
        pressure, dt = checks.finite("pressure", pressure), checks.positive("dt", dt)
        if pressure.ndim == 0:
            raise InvalidValueError("pressure must have shape (T,) or (T, B), got one number")
        shape, loads = self._tip_loads(pressure.shape[1:], payload, tip_force, len(pressure))
        run = Run.of(self, shape, pressure[..., None], dt, loads, start, checked_obstacles(obstacles, 2))
        modes, contacts = self._integrate(run)
        return self._spiral(modes, (len(pressure), *run.shape), run, contacts)

    def fields(self, moving: bool = True) -> dict[str, float]:
        """Return the parameters under their names in `BeamRecord`. A beam that is `moving` needs a mass."""
        if moving:
            self.require_mass()
        return {
            "length": self.length,
            "mass": self.mass,
            "stiffness": self.bending_stiffness,
            "gain": self.moment_per_pressure,
            "damping": self.damping_time,
            "base_angle": self.base_angle,
            "rest_curvature": self.rest_curvature,
            "gravity": self.gravity,
            **self.material.fields(),
        }

    def is_undamped(self) -> bool:
        """Return whether the beam has almost no damping."""
        return is_undamped(self.damping_time, self.bending_stiffness, self.mass, self.length)

    def require_mass(self) -> None:
        """Refuse a beam that cannot move."""
        if self.mass == 0:
            raise InvalidValueError("mass must be above zero for a beam to move; equilibrium does not need it")

    def node_count(self, max_pressure: float) -> int:
        """Return the fewest nodes that resolve the beam at rest up to this pressure, with a payload of its own mass."""
        modes = self.equilibrium(np.linspace(0, max_pressure, 9), self.mass).modes
        modes = np.pad(modes, ((0, 0), (0, NODE_COUNTS[-1])))
        return next((n for n in NODE_COUNTS if not unresolved(modes[:, :n]).any()), NODE_COUNTS[-1])

    def _tip_loads(
        self, shape: tuple[int, ...], payload: ArrayLike, tip_force: ArrayLike, samples: int = 1
    ) -> tuple[tuple[int, ...], dict[str, Array]]:
        """Return the batch shape, and the fields that hold the loads, with one row for each of its members."""
        shape, loads = tip_loads(shape, payload, tip_force, 2)
        checks.result_size((samples, *shape, NODE_COUNTS[0]))
        return shape, loads

    def _integrate(self, run: Run) -> tuple[Array, Contacts | None]:
        """Return the modes and contacts of a run. A beam that a grid cannot resolve goes to a finer one."""
        if run.obstacles:
            self.require_mass()
            modes, contacts = motion_among(beam_grids(self, run.obstacles, MOTION_GRIDS), run, self.is_undamped())
            return modes[..., 0, :, 0], contacts
        samples, size, _ = run.pressure.shape
        modes, pending = np.zeros((samples, size, 0)), np.ones(size, bool)
        for count in NODE_COUNTS:
            fewest = 0 if run.start is None else np.minimum(run.start.nodes, NODE_COUNTS[-1])
            robots = np.flatnonzero(pending & (fewest <= count))
            found = self._integrate_on(count, run, robots)
            if len(robots) == size:
                modes = found
            else:
                modes = resized(modes, count)
                modes[:, robots] = found
            pending[robots] = unresolved(shapes_to_resolve(found, self.is_undamped())).any(axis=0)
            if not pending.any():
                return modes, None
        raise SolverError("the beam bends too sharply to follow: its loads are too large, or damping_time too small")

    def _integrate_on(self, count: int, run: Run, robots: Indices) -> Array:
        """Return the modes of some robots of a run, on a grid of `count` nodes."""
        modes, grid = checks.result((len(run.pressure), len(robots), count)), legendre.grid(count)
        beams = Batch(beam_layout(count), len(robots))
        beams.write(**self.fields(), **run.loads_of(robots))
        if run.start is not None:
            write_state(beams, count, run.start.of(robots))
        seconds = len(modes) * (1e-8 + run.dt * 1e-6) * count**2
        if run_blocks(play, beams.size, seconds, grid, beams.blocks, run.pressure.take(robots, axis=1), run.dt, modes):
            raise SolverError(
                "the motion needs time steps under 1 µs: damping_time is too small for this bending_stiffness, length "
                "and mass, or the loads are far too large"
            )
        run.ends.append((robots, beams))
        return modes

    def _state(self, beams: Batch) -> State:
        state, count = beams["state"], beams["slipped"].shape[1]
        angles = legendre.transformed(legendre.grid(count)[0].modes, state[:, :RELAXED])
        past = np.hstack([state[:, RELAXED:], beams["slipped"][:, None], beams["memory"]])
        strains = legendre.transformed(legendre.to_series(count), past)
        return State(np.hstack([angles, strains]), beams["step"], count)

    def _at_rest(self, shapes: Spiral) -> tuple[tuple[int, ...], Array]:
        return shapes.shape, shapes.modes.reshape(-1, shapes.order + 1)

    def _loads(self, pressure: Any, payload: Any, force_x: Any, force_y: Any) -> tuple[Any, ...]:
        """Return the dimensionless columns that `solve_statics` takes."""
        moment = self.moment_per_pressure * self.material.effective(pressure)
        moment = moment + self.bending_stiffness * self.rest_curvature
        weight, lift = self.mass * self.gravity, force_y - payload * self.gravity
        return *scaled_loads(self.length, self.bending_stiffness, moment, weight, force_x, lift), self.base_angle

    def _laws(self, rows: int) -> Array:
        """Return the `laws` that `solve_statics` takes, for this many rows of loads."""
        if (material := self.material).final_stiffness == 1:
            return LINEAR
        law = material.final_stiffness, material.transition_strain, self.rest_curvature * self.length
        return np.tile(law, (rows, 1))

    def _table(
        self, pressure: ArrayLike, payload: ArrayLike, tip_force: ArrayLike, *wall: ArrayLike
    ) -> tuple[tuple[int, ...], Array]:
        """Return the batch shape, and one row of loads for each of its members."""
        pressure, payload = checks.finite("pressure", pressure), checks.finite("payload", payload, 0.0)
        force = checks.vectors("tip_force", tip_force, 2)
        shapes = {"obstacle": np.shape(wall[2])} if wall else {}
        shape = checks.common_shape(
            pressure=pressure.shape, payload=payload.shape, tip_force=force.shape[:-1], **shapes
        )
        columns = (*self._loads(pressure, payload, force[..., 0], force[..., 1]), *wall)
        table = checks.result((*shape, len(columns)))
        for index, column in enumerate(columns):
            table[..., index] = column
        return shape, table.reshape(-1, len(columns))

    def _spiral(
        self, modes: Array, shape: tuple[int, ...], run: Run | None = None, contacts: Contacts | None = None
    ) -> Spiral:
        modes = modes.reshape(*shape, modes.shape[-1])
        return Spiral.from_modes(modes, self.length, self.base_angle, source=Source(self, run, (), contacts))


def _plain(pressure: Any, payload: Any, tip_force: Any) -> bool:
    """Return whether these are valid plain numbers, which need none of NumPy's slower checks."""
    if type(tip_force) is not tuple or len(tip_force) != 2:
        return False
    for value in (pressure, payload, *tip_force):
        if not (isinstance(value, (float, int)) and math.isfinite(value)):
            return False
    return bool(payload >= 0)
