"""The trunk: a row of soft segments that bend, twist and stretch in space."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled import Batch
from softtwin.compiled.batch import Indices, pieces
from softtwin.compiled.loose import loose, run_with_room
from softtwin.errors import InvalidValueError, SolverError
from softtwin.parameters import Duration, Parameters
from softtwin.physics.curves.backbone import MAX_SEGMENTS, Backbone
from softtwin.physics.material import Material
from softtwin.physics.solvers.stepping import rings
from softtwin.physics.trunk.motion import play
from softtwin.physics.trunk.rod import SHORTEST, Rod, room_layout, trunk_layout
from softtwin.physics.trunk.segment import Segment, rod_of, segment_fields, total_mass
from softtwin.physics.trunk.statics import settle_trunks
from softtwin.units import Unit

STATIC_GRIDS = {7: 2e-3, 12: 5e-4, 22: 1e-2}
"""Nodes in a segment, and the size of the last two modes up to which a shape on them is right to about 1e-6 L."""
MOTION_GRIDS = {3: 1.2, 4: 0.5, 6: 0.6, 9: 0.7, 14: 1.5}
"""The same for a motion, whose tip is then right to about 0.1 % L."""
_FEWEST_NODES = 6
"""In all the segments together."""


class Trunk(Parameters):
    """One to six `Segment`s, clamped at the origin and pointing along +z. It is a rod that does not shear:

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
    """τ: viscosity over stiffness."""
    gravity: Annotated[tuple[float, float, float], Unit("m/s^2")] = (0.0, 0.0, 9.81)
    """In the base's frame: along +z for a trunk that hangs, along -z for one that stands."""
    material: Material = Material()

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        checks.whole("the number of segments", len(self.segments), 1, MAX_SEGMENTS)
        if not self.chambers:
            raise InvalidValueError("a trunk needs a chamber: give a segment some chamber_angles")
        return self

    @property
    def length(self) -> float:
        """Unstretched and with the connectors, in m."""
        return sum(each.length for each in self.segments) + sum(each.connector_length for each in self.segments)

    @property
    def mass(self) -> float:
        """With the connectors, in kg."""
        return total_mass(self.segments)

    @property
    def chambers(self) -> int:
        """How many there are in all."""
        return sum(len(each.chamber_angles) for each in self.segments)

    def equilibrium(
        self,
        pressure: ArrayLike,
        payload: ArrayLike = 0.0,
        tip_force: ArrayLike = (0.0, 0.0, 0.0),
        segment_forces: ArrayLike | None = None,
    ) -> Backbone:
        """The stable shape that the trunk settles into from straight. Arrays broadcast to a batch.

        Args:
            pressure: in Pa gauge, of shape (..., chambers).
            payload: a point mass at the tip, in kg.
            tip_force: a force of fixed direction in the base's frame, in N, of shape (..., 3).
            segment_forces: the same at the end of each segment's connector, of shape (..., segments, 3).
        """
        pressure = checks.vectors("pressure", pressure, self.chambers)
        shape, loads = self._loads(pressure.shape[:-1], payload, tip_force, segment_forces)
        loads["pressure"] = np.broadcast_to(pressure, (*shape, self.chambers)).reshape(-1, self.chambers)

        def solve(rod: Rod, trunks: Batch, _: Indices) -> Array:
            return settle_trunks(rod, trunks)[None]

        failure = "no equilibrium was found: the loads are too large for the segments' stiffness"
        return self._refined(solve, STATIC_GRIDS, loads, shape, failure)

    def simulate(
        self,
        pressure: ArrayLike,
        dt: float,
        payload: ArrayLike = 0.0,
        tip_force: ArrayLike = (0.0, 0.0, 0.0),
        segment_forces: ArrayLike | None = None,
    ) -> Backbone:
        """The motion from straight and at rest: a backbone of shape (T, ...), the state after each `dt`.

        Args:
            pressure: in Pa gauge, of shape (T, ..., chambers). Each is held for `dt`.
            dt: in s. It sets only the sampling; the solver chooses its own steps.
            payload, tip_force, segment_forces: constant in time, and broadcast over the batch.
        """
        pressure, dt = checks.vectors("pressure", pressure, self.chambers), checks.positive("dt", dt)
        if pressure.ndim == 1:
            raise InvalidValueError(
                f"pressure must have shape (T, {self.chambers}) or (T, B, {self.chambers}), got shape {pressure.shape}"
            )
        self.require_mass()
        samples = len(pressure)
        checks.duration(samples, dt)
        shape, loads = self._loads(pressure.shape[1:-1], payload, tip_force, segment_forces)
        checks.room((samples, *shape, len(self.segments), min(MOTION_GRIDS), 4))
        histories = np.broadcast_to(np.moveaxis(pressure, 0, -2), (*shape, samples, self.chambers))
        histories = histories.reshape(math.prod(shape), samples, self.chambers)

        def solve(rod: Rod, trunks: Batch, robots: Indices) -> Array:
            count = len(rod.nodes)
            modes = checks.result((samples, trunks.size, 4 * (rod.nodes["mode"].max() + 1)))
            arguments = rod, loose(trunks), np.ascontiguousarray(histories[robots].swapaxes(0, 1)), dt, modes
            if run_with_room(play, room_layout(count), trunks.size, samples * 5e-9 * count**3, *arguments):
                raise SolverError(
                    "the motion needs time steps under 1 µs: damping_time is too small for the segments' stiffness "
                    "and mass, or the loads are far too large"
                )
            return modes

        failure = "the trunk bends too sharply to follow: its loads are too large, or damping_time too small"
        return self._refined(solve, MOTION_GRIDS, loads, (samples, *shape), failure)

    def rings(self) -> bool:
        """Whether the trunk is all but undamped."""
        return rings(self.damping_time, float(np.min(self.segments[0].bending_stiffness)), self.mass, self.length)

    def require_mass(self) -> None:
        """Refuse a trunk that cannot move."""
        if not all(each.mass for each in self.segments):
            raise InvalidValueError("each segment's mass must be above zero to move; equilibrium does not need it")

    def node_count(self, min_pressure: float, max_pressure: float) -> int:
        """The coarsest grid for motion that resolves it at rest, at these pressures and carrying half its mass."""
        corners = np.random.default_rng(0).choice([min_pressure, max_pressure], (32, self.chambers))
        modes, grids = self.equilibrium(corners, self.mass / 2).modes, self._usable(MOTION_GRIDS)
        return next((n for n, tail in grids.items() if not _unresolved(modes[..., :n, :], tail).any()), max(grids))

    def layout(self, count: int) -> np.dtype:
        """The `trunk_layout` for `count` nodes in each segment."""
        nodes = sum(count + (each.connector_length > 0) for each in self.segments)
        return trunk_layout(nodes, len(self.segments), self.chambers)

    def fields(self, count: int) -> dict[str, Any]:
        """The parameters under their names in that layout."""
        own = {"damping": self.damping_time, "gravity": self.gravity, **dict(self.material)}
        return segment_fields(self.segments, count) | own

    def backbone(self, modes: Array) -> Backbone:
        """The backbones of this trunk that have these `Backbone.modes`."""
        lengths, connectors = zip(*((each.length, each.connector_length) for each in self.segments), strict=True)
        return Backbone.unchecked(modes, lengths, connectors)

    def _loads(
        self, shape: tuple[int, ...], payload: ArrayLike, tip_force: ArrayLike, segment_forces: ArrayLike | None
    ) -> tuple[tuple[int, ...], dict[str, Array]]:
        """The batch shape, and the fields that hold the loads, with one row for each of its members."""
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
        checks.room((*shape, len(self.segments), min(STATIC_GRIDS), 4))
        return shape, {
            name: np.broadcast_to(load, shape + own).reshape(-1, *own) for name, (load, own) in loads.items()
        }

    def _usable(self, grids: dict[int, float]) -> dict[int, float]:
        return {count: tail for count, tail in grids.items() if count * len(self.segments) >= _FEWEST_NODES}

    def _refined(
        self,
        solve: Callable[[Rod, Batch, Indices], Array],
        grids: dict[int, float],
        loads: dict[str, Array],
        shape: tuple[int, ...],
        failure: str,
    ) -> Backbone:
        """Solve each trunk on the coarsest of `grids` that resolves it. `solve` returns flat modes (T, B, -1)."""
        rough, segments = np.ones(len(loads["payload"]), bool), len(self.segments)
        samples = math.prod(shape) // len(rough) if len(rough) else 0
        modes = np.zeros((samples, len(rough), segments, 1, 4))
        for count, tail in self._usable(grids).items():
            if not rough.any():
                break
            coarse, modes = modes, checks.result((samples, len(rough), segments, count, 4))
            modes[..., : coarse.shape[3], :], modes[..., coarse.shape[3] :, :] = coarse, 0.0
            for robots in pieces(rough, 256):
                trunks = Batch(self.layout(count), len(robots))
                trunks.write(**self.fields(count), **{name: load[robots] for name, load in loads.items()})
                found = solve(rod_of(self.segments, count), trunks, robots)
                modes[:, robots] = found = found.reshape(samples, len(robots), segments, count, 4)
                # Without damping the shortest waves ring on any grid, so only the mean shape can be resolved.
                judged = found.mean(axis=0, keepdims=True) if samples > 1 and self.rings() else found
                rough[robots] = _unresolved(judged, tail).any(axis=0)
        if rough.any():
            raise SolverError(failure)
        if not (modes[..., 0, 3] > SHORTEST - 1).all():
            raise SolverError("the loads squeeze a segment to nothing: they are too large for its axial_stiffness")
        return self.backbone(modes.reshape(*shape, *modes.shape[2:]))


def _unresolved(modes: Array, tail: float) -> Mask:
    """Where `Backbone.modes` are NaN, or the last two of a segment are larger than `tail`."""
    return np.asarray(~(abs(modes[..., -2:, :]).sum(axis=(-1, -2)) <= tail).all(axis=-1))
