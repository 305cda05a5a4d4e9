"""The twin of the trunk."""

from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from softtwin.checks import Array
from softtwin.compiled import Batch, Lanes, block, inlined, kernel
from softtwin.compiled.dynamic import dynamic, dynamic_block, run_with_workspace
from softtwin.errors import InvalidValueError, SolverError
from softtwin.physics.air.flow import TICK, follow, tick
from softtwin.physics.air.pneumatics import Chamber, Pneumatics, Regulator
from softtwin.physics.curves.backbone import Backbone
from softtwin.physics.material import Material
from softtwin.physics.sensors import PositionSensor
from softtwin.physics.trunk.inverse import Reach, inverse_statics
from softtwin.physics.trunk.model import MOTION_GRIDS, Trunk
from softtwin.physics.trunk.motion import advance, response
from softtwin.physics.trunk.rod import (
    RATE,
    STRAIN,
    Rod,
    strain_rates,
    swept_by,
    too_sharp,
    update_outputs,
    workspace_layout,
)
from softtwin.physics.trunk.segment import rod_of
from softtwin.physics.trunk.statics import settle_trunks
from softtwin.sim.randomization import Randomization
from softtwin.sim.readout import DIVERGED, FINE, STEP_TICKS, begin, finish, stiff_ticks, watch
from softtwin.sim.twin import Twin, TwinRig

_TICKS = 5
"""Ticks of the air in one interval of the mechanics."""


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

    def rig(self, size: int = 1, randomization: Randomization | None = None) -> "TrunkRig":
        """A batch of `size` simulated trunks."""
        return TrunkRig(self, size, randomization)

    def reach(self, goal: ArrayLike, payload: ArrayLike = 0.0) -> Reach:
        """`inverse_statics`, within this twin's pressures."""
        return inverse_statics(self.trunk, goal, self.pneumatics.max_pressure, payload, self.pneumatics.min_pressure)


class TrunkRig(TwinRig):
    """A batch of simulated trunks. A pose is the tip's position in m, and a tip force has three components."""

    pose_size, force_size = 3, 3

    def __init__(self, twin: TrunkTwin, size: int = 1, randomization: Randomization | None = None) -> None:
        self.trunk, self.chambers = twin.trunk, twin.trunk.chambers
        self.trunk.require_mass()
        if self.trunk.is_undamped():
            raise InvalidValueError(
                f"damping_time = {self.trunk.damping_time:g} s is too small for a twin: with a damping ratio "
                "under 0.2 % the trunk and its air would ring for ever. Trunk.simulate can do without damping"
            )
        self._count = self.trunk.node_count(twin.pneumatics.min_pressure, twin.pneumatics.max_pressure)
        super().__init__(twin, self.trunk.layout(self._count), size, randomization)
        self._rod = rod_of(self.trunk.segments, self._count)
        rod, fields = self._rod._replace(nodes=self._rod.nodes.view(np.recarray)), self._body_fields()
        self._stiff = self._is_stiff(response(rod, SimpleNamespace(**fields), self.spec.max_pressure), _TICKS * TICK)

    def shape(self) -> Backbone:
        """The true shapes now, as a backbone of shape (B,)."""
        strains = self._body["state"][:, STRAIN]
        to_modes = self._rod.pairs["modes"][self._rod.nodes["mode"] >= 0]
        modes = to_modes @ strains.reshape(len(strains), -1, 4)
        return self.trunk.backbone(modes.reshape(len(strains), -1, self._count, 4))

    def _body_fields(self) -> dict[str, Any]:
        return self.trunk.fields(self._count)

    def _settle(self, body: Batch) -> tuple[Array, Array]:
        if np.isnan(settle_trunks(self._rod, body)).any():
            raise SolverError("the trunk does not settle: its loads are far too large for its stiffness")
        return body["tip"], body["swept"]

    def _whole_ticks(self, setpoints: Array, out: Array) -> int:
        return self._run_ticks(0, STEP_TICKS, setpoints, out)

    def _run_ticks(self, first: int, last: int, setpoints: Array, out: Array) -> int:
        """Run a step, or some of its ticks. Only a whole step takes its `setpoints`."""
        return self._run(_step, first, last, setpoints, out)

    def _stiff_ticks(self, first: int, last: int, setpoints: Array, out: Array) -> int:
        return self._run(_stiff_step, (first, last, setpoints, out))

    def _run(self, function: Any, *arguments: Any) -> int:
        nodes, limit = len(self._rod.nodes), 6 * MOTION_GRIDS[self._count]
        parts = self._rod, limit, dynamic(self._body), self._air.blocks, self._sensor.blocks
        return run_with_workspace(
            function, workspace_layout(nodes), self.spec.size, 4e-8 * nodes**3, *parts, *arguments
        )

    def _velocity(self) -> Array:
        state, nodes = self._body["state"].reshape(self.spec.size, 3, -1, 4), self._rod.nodes
        tangents = self.shape().transform(self.trunk.length - nodes["lever"])[..., :3, 2]
        swing = (1 + state[:, STRAIN, :, 3:]) * np.cross(state[:, RATE, :, :3], tangents)
        return np.asarray(nodes["span"] @ (swing + state[:, RATE, :, 3:] * tangents))


@kernel
def _step(
    start: int,
    stop: int,
    workspaces: Any,
    rod: Rod,
    limit: float,
    trunks: Any,
    airs: Any,
    sensors: Any,
    first: int,
    last: int,
    setpoints: Array,
    out: Array,
) -> int:
    workspace, status = dynamic_block(workspaces, 0), FINE
    for index in range(start, stop):
        trunk, air, sensor = dynamic_block(trunks, index), block(airs, index), block(sensors, index)
        if last - first == STEP_TICKS:
            begin(air, setpoints, index)
        for count in range(first, last):
            tick(air, count % _TICKS, _TICKS, 0.0)
            if (count + 1) % _TICKS == 0:
                for chamber in range(len(air.mean)):
                    trunk.pressure[chamber] = air.mean[chamber]
                if not advance(rod, trunk, workspace, _TICKS * TICK):
                    return DIVERGED
                update_outputs(rod, trunk, workspace)
                follow(air, trunk.swept)
                watch(sensor, trunk.tip, count // _TICKS, STEP_TICKS // _TICKS)
        if last == STEP_TICKS:
            status |= DIVERGED if too_sharp(rod, trunk.state[STRAIN], limit) else finish(air, sensor, out, index)
    return status


@kernel
def _stiff_step(
    start: int, stop: int, workspaces: Any, rod: Rod, limit: float, trunks: Any, airs: Any, sensors: Any, ticks: Any
) -> int:
    workspace, status = dynamic_block(workspaces, 0), FINE
    for index in range(start, stop):
        trunk, air, sensor = dynamic_block(trunks, index), block(airs, index), block(sensors, index)
        body, bounds = (rod, trunk, workspace, limit), response(rod, trunk, air.max_pressure)
        status |= stiff_ticks((_move, _sweep, _locate), body, air, sensor, bounds, TICK, ticks, index)
    return status


@inlined
def _move(body: Any, pressures: Any, step: Lanes) -> bool:
    rod, trunk, workspace, _ = body
    for chamber in range(len(pressures)):
        trunk.pressure[chamber] = pressures[chamber]
    return advance(rod, trunk, workspace, step)


@inlined
def _sweep(body: Any, volumes: Any, rates: Any) -> None:
    rod, trunk, workspace, _ = body
    update_outputs(rod, trunk, workspace)
    strain_rates(rod, workspace, trunk.state[RATE])
    swept_by(rod, trunk, workspace.flow, rates)
    for chamber in range(len(volumes)):
        volumes[chamber] = trunk.swept[chamber]


@inlined
def _locate(body: Any, pose: Any) -> bool:
    rod, trunk, _, limit = body
    for k in range(3):
        pose[k] = trunk.tip[k]
    return not too_sharp(rod, trunk.state[STRAIN], limit)
