"""The twin of the trunk."""

import math
from types import SimpleNamespace
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled import Batch, DynamicBlocks, Lanes, Lanes1D, Real, inlined, on_arrays
from softtwin.compiled.dynamic import dynamic, dynamic_block, workspace_of
from softtwin.errors import SolverError
from softtwin.physics.air.coupling import Response
from softtwin.physics.air.pneumatics import Chamber, Pneumatics, Regulator
from softtwin.physics.contact.obstacles import Obstacles
from softtwin.physics.curves.backbone import Backbone
from softtwin.physics.material import Material
from softtwin.physics.sensors import PositionSensor
from softtwin.physics.solvers.stepping import MOVING_MASS
from softtwin.physics.trunk.inverse import Reach, inverse_statics
from softtwin.physics.trunk.model import MOTION_GRIDS, Trunk
from softtwin.physics.trunk.motion import advance, response
from softtwin.physics.trunk.rod import (
    RATE,
    STRAIN,
    Rod,
    TrunkRecord,
    Workspace,
    strain_rates,
    swept_by,
    too_sharp,
    update_outputs,
    workspace_layout,
)
from softtwin.physics.trunk.segment import rod_of
from softtwin.physics.trunk.statics import settle_trunks
from softtwin.sim.randomization import Randomization
from softtwin.sim.stepper import Model
from softtwin.sim.twin import Twin, TwinRig, require_damping

TOO_SHARP = 6.0
"""The multiple of what a trunk's grid resolves at which its pose means nothing."""
_SLOW = 12.0
"""The natural frequency in rad/s below which intervals of 10 ms keep a trunk's motion right to 0.1 % of its length."""


class TrunkTwin(Twin):
    """A trunk on pressure regulators, with its tip under motion capture. Everything about it is assumed."""

    robot: Literal["trunk"] = "trunk"
    trunk: Trunk = Trunk(
        material=Material(quadratic=0.05, creep=0.08, creep_time=0.5, hysteresis=0.05, hysteresis_width=0.05)
    )
    pneumatics: Pneumatics = Pneumatics(
        max_pressure=100e3,
        chamber=Chamber(volume=40e-6, leak=1e-12),
        valve=Regulator(conductance=1e-9, exhaust_ratio=0.8, dead_band=0.005),
    )
    pose_sensor: PositionSensor = PositionSensor()
    _replay: ClassVar[str] = "softtwin.sim.replay.trunk:TrunkMechanics"

    def reach(self, goal: ArrayLike, payload: ArrayLike = 0.0) -> Reach:
        """Find the pressures that hold the tip at `goal`, or as near as the limits and the fitted pressure allow.

        The goal is in the pose sensor's frame. The result's shape and distance are in the body's.
        """
        goal = self.pose_sensor.to_body(checks.vectors("goal", goal, 3))
        return inverse_statics(self.trunk, goal, self.usable_pressure, payload, self.pneumatics.min_pressure)

    def _rig(self, size: int, randomization: Randomization | None) -> "TrunkRig":
        return TrunkRig(self, size, randomization)

    def _rig_among(self, obstacles: Obstacles, size: int, randomization: Randomization | None) -> "TrunkRig":
        from softtwin.sim.contact import TouchingTrunkRig

        return TouchingTrunkRig(self, size, randomization, obstacles)


class TrunkRig(TwinRig):
    """A batch of simulated trunks. A pose is the tip's position in m, and a tip force has three components."""

    pose_size, force_size = 3, 3
    body_state: tuple[str, ...] = ("state", "slipped")
    _interval_ticks = 5

    def __init__(self, twin: TrunkTwin, size: int = 1, randomization: Randomization | None = None) -> None:
        self.trunk, self.chambers = twin.trunk, twin.trunk.chambers
        self.body_state += ("memory",) * self.trunk.material.remembers
        self.trunk.require_mass()
        require_damping(self.trunk)
        layout = self._lay_out(twin)
        bounds = on_arrays(response)(self._rod, SimpleNamespace(**self._body_fields()), twin.pneumatics.max_pressure)
        super().__init__(twin, layout, size, randomization, bounds)

    def shape(self) -> Backbone:
        """The true shapes now, as a backbone of shape (B,)."""
        strains = self.body["state"][:, STRAIN]
        to_modes = self._rod.pairs["modes"][self._rod.nodes["mode"] >= 0]
        modes = to_modes @ strains.reshape(len(strains), -1, 4)
        return self.trunk.backbone(modes.reshape(len(strains), -1, self._count, 4))

    def _lay_out(self, twin: TrunkTwin) -> np.dtype:
        """Choose the grid, and return the layout of the mechanics on it."""
        self._count = self.trunk.node_count(twin.pneumatics.min_pressure, twin.usable_pressure)
        self._rod = rod_of(self.trunk.segments, self._count)
        nodes = len(self._rod.nodes)
        self._model, self._workspace = MODEL, workspace_of(workspace_layout(nodes))
        self._seconds_each = 2e-8 * nodes**3, 1e-7 * nodes**3
        stands = self.trunk.gravity[2] < 0  # Its weight then amplifies every error.
        self._may_double_interval = natural_frequency(self.trunk) < _SLOW and not stands
        return self.trunk.layout(self._count)

    def _body_fields(self) -> dict[str, Any]:
        return self.trunk.fields(self._count)

    def _settle(self, body: Batch) -> tuple[Array, Array]:
        settle(self._rod, body)
        return body["tip"], body["swept"]

    def _bodies(self) -> Any:
        return dynamic(self.body), self._rod, TOO_SHARP * MOTION_GRIDS[self._count]

    def _velocity(self) -> Array:
        state, nodes = self.body["state"].reshape(self.spec.size, 3, -1, 4), self._rod.nodes
        tangents = self.shape().transform(self.trunk.length - nodes["lever"])[..., :3, 2]
        swing = (1 + state[:, STRAIN, :, 3:]) * np.cross(state[:, RATE, :, :3], tangents)
        return np.asarray(nodes["span"] @ (swing + state[:, RATE, :, 3:] * tangents))


def settle(rod: Rod, trunks: Batch) -> None:
    """Put each trunk at rest in its equilibrium, or raise an error if one has none."""
    if np.isnan(settle_trunks(rod, trunks)).any():
        raise SolverError("the trunk does not settle: its loads are far too large for its stiffness")


def natural_frequency(trunk: Trunk, payload: float = 0.0) -> float:
    """An estimate of a trunk's lowest natural frequency without gravity, in rad/s."""
    first = trunk.segments[0]
    stiffness = np.mean(first.bending_stiffness) * first.taper
    return math.sqrt(3 * stiffness / (trunk.length**3 * (MOVING_MASS * trunk.mass + payload)))


TrunkBody = tuple[TrunkRecord, Rod, Workspace, float]


@inlined
def _body(
    workspaces: DynamicBlocks[Workspace], trunks: tuple[DynamicBlocks[TrunkRecord], Rod, float], index: int
) -> TrunkBody:
    """A block of trunks, their rod, the solver's workspace, and the largest last mode that the grid resolves."""
    return dynamic_block(trunks[0], index), trunks[1], dynamic_block(workspaces, 0), trunks[2]


@inlined
def set_pressures(trunk: TrunkRecord, pressures: Lanes1D) -> None:
    """Give a block of trunks the pressures for their next step."""
    for chamber in range(len(pressures)):
        trunk.pressure[chamber] = pressures[chamber]


@inlined
def _move(body: TrunkBody, pressures: Lanes1D, step: Real) -> bool:
    trunk, rod, workspace, _ = body
    set_pressures(trunk, pressures)
    return advance(rod, trunk, workspace, step)


@inlined
def _observe(body: TrunkBody, volumes: Lanes1D, pose: Lanes1D) -> None:
    trunk, rod, workspace = body[0], body[1], body[2]
    update_outputs(rod, trunk, workspace)
    for chamber in range(len(volumes)):
        volumes[chamber] = trunk.swept[chamber]
    for k in range(3):
        pose[k] = trunk.tip[k]


@inlined
def _resolved(body: TrunkBody) -> bool:
    return not too_sharp(body[1], body[0].state[STRAIN], body[3])


@inlined
def _sweep(body: TrunkBody, volumes: Lanes1D, rates: Lanes1D) -> None:
    trunk, rod, workspace = body[0], body[1], body[2]
    update_outputs(rod, trunk, workspace)
    strain_rates(rod, workspace, trunk.state[RATE])
    swept_by(rod, trunk, workspace.flow, rates)
    for chamber in range(len(volumes)):
        volumes[chamber] = trunk.swept[chamber]


@inlined
def _response(body: TrunkBody, pressure: Lanes) -> Response:
    return response(body[1], body[0], pressure)


MODEL = Model(_body, _move, _observe, _resolved, _sweep, _response)
