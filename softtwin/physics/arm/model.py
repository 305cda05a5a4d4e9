"""The spherical arm: a rigid link on a soft joint, tilted by three bellows."""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled import Batch, on_arrays, run_blocks
from softtwin.errors import InvalidValueError, SolverError
from softtwin.parameters import Length, Mass, Parameters
from softtwin.physics.arm.motion import arm_layout, play, settle
from softtwin.physics.arm.poses import with_source
from softtwin.physics.material import Material, stiffening
from softtwin.physics.runs import Run, Source, State, flattened, tip_loads
from softtwin.units import Unit

BELLOWS = 3

_PHASE_PER_STEP = 0.01
"""The phase of the arm's own oscillation in one step of `simulate`, in rad. The phase error is 4e-6 of the phase."""
_FASTEST = 1e5
"""The highest natural frequency that can be simulated, in rad/s."""


Terms = Annotated[tuple[float, float, float, float, float, float], Unit("rad", "deg")]


class Residual(Parameters):
    """Corrections that calibration adds where a robot departs from the arm's model. The default adds nothing.

    With a, b and c the pressures divided by 100 kPa, each axis's rest pose moves by its six coefficients times
    a², ab, b², ac, bc and c².
    """

    lever: Annotated[float, Field(ge=0, le=1)] = 0.0
    """0 if a bellow's lever arm shrinks as the link tilts; 1 if it stays, as in a segment that curves."""
    alpha: Terms = (0.0,) * 6
    """Shift of the rest alpha for each of a², ab, b², ac, bc and c², with pressures in units of 100 kPa."""
    beta: Terms = (0.0,) * 6
    """Shift of the rest beta for each of those products of pressures."""


class Arm(Parameters):
    """A spherical arm: a rigid link on a two-axis joint, which three bellows tilt.

    It follows Hofer et al., who publish no dimensions or constants, so every default is assumed.

    Its pose is (α, β), and the link points along (sin β cos α, −sin α, cos β cos α). A bellow pushes the
    link away from its own side. The default material is ideal.
    """

    length: Length = 0.35
    """Distance from the pivot to the tip."""
    mass: Annotated[Mass, Field(gt=0)] = 0.2
    """Mass of the moving link."""
    center_of_mass: Annotated[float, Field(ge=0, le=1)] = 0.5
    """Distance from the pivot to the centre of mass, as a fraction of the length."""
    gyration: Annotated[float, Field(gt=0, le=2)] = 0.577
    """Radius of gyration about the pivot, as a fraction of the length."""
    axial_gyration: Annotated[float, Field(gt=0, le=2)] = 0.1
    """Radius of gyration about the link's own axis, as a fraction of the length."""
    stiffness: Annotated[float, Unit("N*m/rad"), Field(gt=0)] = 3.0
    """Stiffness of each axis of the joint, when vented."""
    damping: Annotated[float, Unit("N*m*s/rad"), Field(ge=0)] = 0.09
    """Viscous damping of each axis of the joint."""
    torque_per_pressure: Annotated[tuple[float, float, float], Unit("N*m/Pa", "N*mm/kPa")] = (6e-5,) * 3
    """Torque for each unit of pressure in bellows A, B and C, with the link straight."""
    bellow_angles: Annotated[tuple[float, float, float], Unit("rad", "deg")] = (0.0, math.tau / 3, -math.tau / 3)
    """Directions of the bellows from the pivot, from +x towards +y."""
    droop: Annotated[float, Field(ge=-1, le=1)] = 0.4
    """Fraction of its torque that a bellow loses for each radian that it opens."""
    rest_pose: Annotated[tuple[float, float], Unit("rad", "deg")] = (0.0, 0.0)
    """Alpha and beta at which the joint is unstrained."""
    limit: Annotated[float, Unit("rad", "deg"), Field(gt=0, le=math.tau)] = math.pi / 4
    """Angle at which each axis meets its end stop."""
    gravity: Annotated[tuple[float, float, float], Unit("m/s^2")] = (0.0, 0.0, -9.81)
    """Gravity in the base's frame: along -z for an arm that stands, along +z for one that hangs."""
    material: Material = Material()
    residual: Residual = Residual()

    def tip(self, pose: ArrayLike) -> Array:
        """Return the tip's position in the base's frame, in m, for poses of shape (..., 2)."""
        alpha, beta = np.moveaxis(checks.vectors("pose", pose, 2), -1, 0)
        direction = np.sin(beta) * np.cos(alpha), -np.sin(alpha), np.cos(beta) * np.cos(alpha)
        return self.length * np.stack(direction, axis=-1)

    def equilibrium(
        self, pressure: ArrayLike, payload: ArrayLike = 0.0, tip_force: ArrayLike = (0.0, 0.0, 0.0)
    ) -> Array:
        """Return the stable pose (..., 2) that the arm settles into from rest. Arrays broadcast to a batch.

        Args:
            pressure: of bellows A, B and C, in Pa gauge, of shape (..., 3).
            payload: a point mass at the tip, in kg.
            tip_force: a push of fixed direction in the base's frame, in N, of shape (..., 3).
        """
        pressure = checks.vectors("pressure", pressure, BELLOWS)
        shape, loads = tip_loads(pressure.shape[:-1], payload, tip_force, 3)
        arms = self._batch(loads)
        settle_arms(arms, flattened(pressure, shape, BELLOWS).copy())
        return with_source(arms["pose"].reshape(*shape, 2), Source(self))

    def simulate(
        self,
        pressure: ArrayLike,
        dt: float,
        payload: ArrayLike = 0.0,
        tip_force: ArrayLike = (0.0, 0.0, 0.0),
        start: Array | None = None,
    ) -> Array:
        """Simulate the arm's motion, and return its poses after each `dt`, of shape (T, ..., 2).

        Args:
            pressure: in Pa gauge, of shape (T, ..., 3). Each is held for `dt`.
            dt: in s. It sets only the sampling; the solver chooses its own steps.
            payload, tip_force: constant in time, and broadcast over the batch.
            start: a result of this arm's `simulate` to continue, or of its `equilibrium` to start from at rest. If it
                is left out, the arm starts at rest in its rest pose.
        """
        pressure, dt = checks.vectors("pressure", pressure, BELLOWS), checks.positive("dt", dt)
        if pressure.ndim == 1:
            raise InvalidValueError(f"pressure must have shape (T, 3) or (T, B, 3), got shape {pressure.shape}")
        shape, loads = tip_loads(pressure.shape[1:-1], payload, tip_force, 3)
        run = Run.of(self, shape, pressure, dt, loads, start)
        return with_source(self._integrate(run).reshape(len(pressure), *run.shape, 2), Source(self, run))

    def fastest_rate(self, pressure: float, push: float = 0.0) -> float:
        """Estimate how fast the arm can oscillate or be damped, in rad/s, up to this pressure and push."""
        inertia = self.mass * (self.gyration * self.length) ** 2
        bellow = max(map(abs, self.torque_per_pressure)) * abs(self.material.effective(pressure))
        weight = self.mass * self.center_of_mass * math.hypot(*self.gravity)
        stiffness = self.stiffness * on_arrays(stiffening)(self.material) + bellow + (weight + push) * self.length
        rate = max(math.sqrt(stiffness / inertia), 0.1 * self.damping / inertia)
        if not rate <= _FASTEST:
            raise SolverError(
                f"the arm would move at {rate:.3g} rad/s and the limit is {_FASTEST:g}: its stiffness, damping "
                "or loads are too large for its mass and length"
            )
        return rate

    def fields(self) -> dict[str, Any]:
        """Return the parameters, and the state at rest, under their names in `ArmRecord`."""
        same = "length mass center_of_mass gyration axial_gyration stiffness damping droop limit gravity"
        return {
            **{name: getattr(self, name) for name in same.split()},
            **self.material.fields(),
            "gain": self.torque_per_pressure,
            "bellow_x": np.cos(self.bellow_angles),
            "bellow_y": np.sin(self.bellow_angles),
            "corrected": any((self.residual.lever, *self.residual.alpha, *self.residual.beta)),
            "lever": self.residual.lever,
            "residual": (self.residual.alpha, self.residual.beta),
            "rest": self.rest_pose,
            "pose": self.rest_pose,
        }

    def _batch(self, loads: dict[str, Array]) -> Batch:
        arms = Batch(arm_layout(BELLOWS), len(loads["payload"]))
        arms.write(**self.fields(), **loads)
        return arms

    def _integrate(self, run: Run) -> Array:
        """Return the poses of a run, of shape (T, B, 2)."""
        arms, samples = self._batch(run.loads), len(run.pressure)
        if run.start is not None:
            values = run.start.values
            past = values[:, 2:] - self.rest_pose
            arms.write(pose=values[:, 0], rate=values[:, 1], relaxed=past[:, 0], slipped=past[:, 1], memory=past[:, 2:])
        poses = checks.result((samples, arms.size, 2))
        fastest = self.fastest_rate(abs(run.pressure).max(initial=0), abs(run.loads["force"]).max(initial=0))
        substeps = math.ceil(run.dt * fastest / _PHASE_PER_STEP)
        run_blocks(play, arms.size, 8e-9 * samples * substeps, arms.blocks, run.pressure, run.dt, substeps, poses)
        if not np.isfinite(poses).all():
            raise SolverError("the arm's motion diverged: check pressure, payload and tip_force")
        run.ends.append((np.arange(arms.size), arms))
        return poses

    def _state(self, arms: Batch) -> State:
        rows = np.stack([arms[name] for name in ("pose", "rate", "relaxed", "slipped")], axis=1)
        values = np.hstack([rows, arms["memory"]])
        values[:, 2:] += self.rest_pose
        return State(values, 0.0, 0)

    def _at_rest(self, poses: Array) -> tuple[tuple[int, ...], Array]:
        return poses.shape[:-1], checks.vectors("start", poses, 2).reshape(-1, 2)


def settle_arms(arms: Batch, pressures: Array) -> None:
    """Put each arm at rest in its equilibrium under `pressures` of shape (arms, bellows)."""
    if run_blocks(settle, arms.size, 5e-6, arms.blocks, pressures):
        raise SolverError("the arm does not settle: its loads are at the edge of toppling it, or far too large")
