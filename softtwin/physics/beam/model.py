"""The bending actuator: a large-deflection Euler-Bernoulli beam."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled import Batch, run_blocks
from softtwin.errors import InvalidValueError, SolverError
from softtwin.parameters import Angle, Duration, Length, Mass, Parameters
from softtwin.physics.beam.motion import NODE_COUNTS, beam_layout, play, unresolved
from softtwin.physics.beam.statics import NORMAL_X, REACTION, scaled_loads, solve_statics
from softtwin.physics.curves.legendre import grid
from softtwin.physics.curves.spiral import Spiral
from softtwin.physics.material import Material, effective_pressure
from softtwin.physics.solvers.stepping import rings
from softtwin.units import Unit


class Contact(NamedTuple):
    """A beam against an obstacle."""

    shape: Spiral
    force: Array
    """What the obstacle exerts on the tip, in N, of shape (..., 2). Zero where they do not touch."""


class Beam(Parameters):
    """An inextensible beam, clamped at the origin with y up, that pressure curls counter-clockwise.

        EI (κ + τ dκ/dt) = c P + the moment of the loads beyond s, inertia included.

    The default length and mass are those of the actuator of Mei et al. They give no stiffness, gain or
    mounting: ours are inferred from their curvature statistics, and the damping is assumed. The default
    material is ideal.
    """

    length: Length = 0.15
    mass: Mass = 0.02586
    """Spread evenly along the beam."""
    bending_stiffness: Annotated[float, Unit("N*m^2"), Field(gt=0)] = 5e-3
    """EI."""
    moment_per_pressure: Annotated[float, Unit("N*m/Pa", "N*mm/kPa")] = 1.047e-6
    """c: the bending moment of one unit of pressure."""
    damping_time: Duration = 0.01
    """τ: viscosity over stiffness."""
    base_angle: Angle = 0.0
    """Direction of the clamp: 0 is level, 90 deg is upright."""
    rest_curvature: Annotated[float, Unit("1/m")] = 0.0
    """Of the beam when nothing loads it."""
    gravity: Annotated[float, Unit("m/s^2")] = 9.81
    """Acts along -y."""
    material: Material = Material()

    def equilibrium(
        self, pressure: ArrayLike = 0.0, payload: ArrayLike = 0.0, tip_force: ArrayLike = (0.0, 0.0)
    ) -> Spiral:
        """The stable shape that the beam settles into from straight. Arrays broadcast to a batch.

        Args:
            pressure: in Pa gauge.
            payload: a point mass at the tip, in kg.
            tip_force: a force of fixed direction, in N, of shape (..., 2).
        """
        if _plain(pressure, payload, tip_force):
            modes = solve_statics(np.array([self._loads(pressure, payload, *tip_force)]))  # type: ignore[misc]
            return Spiral.from_modes(modes[0], self.length, self.base_angle)
        shape, table = self._table(pressure, payload, tip_force)
        return self._spiral(solve_statics(table), shape)

    def contact(
        self,
        pressure: ArrayLike,
        point: ArrayLike,
        normal: ArrayLike,
        payload: ArrayLike = 0.0,
        tip_force: ArrayLike = (0.0, 0.0),
    ) -> Contact:
        """The equilibrium with a fixed, flat, frictionless obstacle that only the tip can touch.

        Args:
            point: any point of the obstacle's surface, in m, of shape (..., 2).
            normal: the direction from the surface into free space, of shape (..., 2).
        """
        point, normal = checks.vectors("point", point, 2), checks.vectors("normal", normal, 2)
        size = np.linalg.norm(normal, axis=-1, keepdims=True)
        if not size.all():
            raise InvalidValueError("normal must not be zero")
        checks.common_shape(point=point.shape[:-1], normal=normal.shape[:-1])
        normal = normal / size
        offset = (normal * point).sum(-1) / self.length
        if (offset >= 1).any():
            raise InvalidValueError("the tip cannot reach the free side of the obstacle: check point and normal")
        shape, table = self._table(pressure, payload, tip_force, normal[..., 0], normal[..., 1], offset, 0.0)
        modes = solve_statics(table)
        force = table[:, [REACTION]] * table[:, NORMAL_X : NORMAL_X + 2] * self.bending_stiffness / self.length**2
        return Contact(self._spiral(modes, shape), force.reshape(*shape, 2))

    def simulate(
        self, pressure: ArrayLike, dt: float, payload: ArrayLike = 0.0, tip_force: ArrayLike = (0.0, 0.0)
    ) -> Spiral:
        """The motion from straight and at rest: a spiral of shape (T, ...), the state after each `dt`.

        Args:
            pressure: the chamber's, in Pa gauge, of shape (T, ...). Each is held for `dt`.
            dt: in s. It sets only the sampling; the solver chooses its own steps.
            payload, tip_force: constant in time, and broadcast over the batch.
        """
        pressure, dt = checks.finite("pressure", pressure), checks.positive("dt", dt)
        payload, tip_force = checks.finite("payload", payload, 0.0), checks.vectors("tip_force", tip_force, 2)
        if pressure.ndim == 0:
            raise InvalidValueError("pressure must have shape (T,) or (T, B), got one number")
        checks.duration(len(pressure), dt)
        shape = checks.common_shape(pressure=pressure.shape[1:], payload=payload.shape, tip_force=tip_force.shape[:-1])
        size = math.prod(shape)
        checks.room((len(pressure), *shape, NODE_COUNTS[0]))
        histories = np.broadcast_to(np.moveaxis(pressure, 0, -1), (*shape, len(pressure)))
        modes = self._move(
            np.require(histories.reshape(size, len(pressure)), requirements=("C", "W")),
            dt,
            np.broadcast_to(payload, shape).ravel(),
            np.broadcast_to(tip_force, (*shape, 2)).reshape(size, 2),
        )
        return self._spiral(modes, (len(pressure), *shape))

    def fields(self) -> dict[str, float]:
        """The parameters under their names in `beam_layout`."""
        if self.mass == 0:
            raise InvalidValueError("mass must be above zero for a beam to move; equilibrium does not need it")
        return {
            "length": self.length,
            "mass": self.mass,
            "stiffness": self.bending_stiffness,
            "gain": self.moment_per_pressure,
            "damping": self.damping_time,
            "base_angle": self.base_angle,
            "rest_curvature": self.rest_curvature,
            "gravity": self.gravity,
            **dict(self.material),
        }

    def rings(self) -> bool:
        """Whether the beam is all but undamped."""
        return rings(self.damping_time, self.bending_stiffness, self.mass, self.length)

    def node_count(self, max_pressure: float) -> int:
        """The coarsest grid that resolves the beam at rest up to this pressure, carrying its own mass again."""
        modes = self.equilibrium(np.linspace(0, max_pressure, 9), self.mass).modes
        modes = np.pad(modes, ((0, 0), (0, NODE_COUNTS[-1])))
        return next((n for n in NODE_COUNTS if not unresolved(modes[:, :n]).any()), NODE_COUNTS[-1])

    def _move(self, pressure: Array, dt: float, payload: Array, force: Array, level: int = 0) -> Array:
        """Modes of shape (T, B, count). Beams that the grid cannot resolve are solved again on a finer one."""
        count, (size, samples) = NODE_COUNTS[level], pressure.shape
        modes = checks.result((samples, size, count))
        beams = Batch(beam_layout(count), size)
        beams.write(**self.fields(), payload=payload, force=force)
        seconds = samples * (1e-8 + dt * 1e-6) * count**2
        if run_blocks(play, size, seconds, grid(count), beams.blocks, pressure, dt, modes):
            raise SolverError(
                "the motion needs time steps under 1 µs: damping_time is too small for this bending_stiffness, length "
                "and mass, or the loads are far too large"
            )
        # Without damping the shortest waves ring on any grid, so only the mean shape can be resolved.
        rough = unresolved(modes.mean(axis=0, keepdims=True) if self.rings() and samples else modes).any(axis=0)
        if not rough.any():
            return modes
        if count == NODE_COUNTS[-1]:
            raise SolverError(
                "the beam bends too sharply to follow: its loads are too large, or damping_time too small"
            )
        finer = self._move(pressure[rough], dt, payload[rough], force[rough], level + 1)
        modes = np.pad(modes, ((0, 0), (0, 0), (0, finer.shape[-1] - count)))
        modes[:, rough] = finer
        return modes

    def _loads(self, pressure: Any, payload: Any, force_x: Any, force_y: Any) -> tuple[Any, ...]:
        """The dimensionless columns that `solve_statics` takes."""
        moment = self.moment_per_pressure * effective_pressure(self.material, pressure)
        moment = moment + self.bending_stiffness * self.rest_curvature
        weight, lift = self.mass * self.gravity, force_y - payload * self.gravity
        return *scaled_loads(self.length, self.bending_stiffness, moment, weight, force_x, lift), self.base_angle

    def _table(
        self, pressure: ArrayLike, payload: ArrayLike, tip_force: ArrayLike, *wall: ArrayLike
    ) -> tuple[tuple[int, ...], Array]:
        """The batch shape, and one row of loads for each of its members."""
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

    def _spiral(self, modes: Array, shape: tuple[int, ...]) -> Spiral:
        return Spiral.from_modes(modes.reshape(*shape, modes.shape[-1]), self.length, self.base_angle)


def _plain(pressure: Any, payload: Any, tip_force: Any) -> bool:
    """Whether these are valid plain numbers, which need none of NumPy's slower checks."""
    if type(tip_force) is not tuple or len(tip_force) != 2:
        return False
    for value in (pressure, payload, *tip_force):
        if not (isinstance(value, (float, int)) and math.isfinite(value)):
            return False
    return bool(payload >= 0)
