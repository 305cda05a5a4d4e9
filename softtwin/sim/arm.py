"""The twin of the spherical arm."""

import math
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, Lanes, Record, block, inlined, kernel, run_blocks, where
from softtwin.physics.air.flow import TICK, follow, tick
from softtwin.physics.air.pneumatics import Pneumatics
from softtwin.physics.arm.model import BELLOWS, Arm, settle_arms
from softtwin.physics.arm.motion import advance, arm_layout, response, sweep
from softtwin.physics.material import Material
from softtwin.rig import STEP
from softtwin.sim.cameras.bellow.parameters import Damage, Vision
from softtwin.sim.cameras.bellow.pictures import BellowCameras
from softtwin.sim.cameras.filming import FilmedRig
from softtwin.sim.randomization import Randomization
from softtwin.sim.readout import FINE, begin, finish, stiff_ticks, watch
from softtwin.sim.twin import Twin, TwinRig

_TICKS = 2
"""Ticks of the air in one interval of the mechanics."""
_INTERVALS = round(STEP / TICK / _TICKS)
_TILE = 4
"""Blocks that step together. One alone would leave the processor waiting on its own results."""
_PHASE_PER_STEP = 0.08
"""The most of the arm's own oscillation, in rad, that one step of its mechanics may cover."""


class ArmTwin(Twin):
    """The spherical arm, with proportional valves, motion capture and a camera in each bellow."""

    robot: Literal["arm"] = "arm"
    arm: Arm = Arm(material=Material(quadratic=0.1, creep=0.15, creep_time=1.0, hysteresis=0.15, hysteresis_width=0.05))
    pneumatics: Pneumatics = Pneumatics()
    vision: Vision = Vision()
    damage: Damage = Damage()

    def rig(self, size: int = 1, randomization: Randomization | None = None) -> "ArmRig":
        """A batch of `size` simulated arms."""
        return ArmRig(self, size, randomization)

    def filmed(self, size: int = 1, randomization: Randomization | None = None) -> FilmedRig:
        """The same, with the cameras. Randomisation also draws a build for each episode, within `vision.spread`."""
        rig = self.rig(size, randomization)
        cameras = BellowCameras(self.vision, self.arm.bellow_angles, self.damage, size, randomization is not None)
        return FilmedRig(rig, cameras, self.vision.timing)


class ArmRig(TwinRig):
    """A batch of simulated arms. A pose is (α, β), and a tip force has three components."""

    chambers, pose_size, force_size = BELLOWS, 2, 3

    def __init__(self, twin: ArmTwin, size: int = 1, randomization: Randomization | None = None) -> None:
        super().__init__(twin, arm_layout(BELLOWS), size, randomization)
        self.arm, self._leak = twin.arm, np.array(twin.damage.leak)
        self._substeps = math.ceil(_TICKS * TICK * self.arm.fastest_rate(self.spec.max_pressure) / _PHASE_PER_STEP)
        self._response = response(SimpleNamespace(**self.arm.fields()), self.spec.max_pressure)
        self._decay = self.arm.damping / (self.arm.mass * (self.arm.gyration * self.arm.length) ** 2)
        self._stiff = self._is_stiff(self._response, _TICKS * TICK, self._decay)

    def _body_fields(self) -> dict[str, Any]:
        return self.arm.fields() | {"gain": (1 - self._leak) * self.arm.torque_per_pressure}

    def _settle(self, body: Batch) -> tuple[Array, Array]:
        settle_arms(body, np.zeros((body.size, BELLOWS)))
        return body["pose"], body["swept"]

    def _whole_ticks(self, setpoints: Array, out: Array) -> int:
        parts = self._body.blocks, self._air.blocks, self._sensor.blocks
        return run_blocks(_step, self.spec.size, 1.5e-7, *parts, self._substeps, setpoints, out)

    def _stiff_ticks(self, first: int, last: int, setpoints: Array, out: Array) -> int:
        parts, longest = (self._body.blocks, self._air.blocks, self._sensor.blocks), _TICKS * TICK / self._substeps
        return run_blocks(_stiff_step, self.spec.size, 5e-6, *parts, longest, (first, last, setpoints, out))

    def _velocity(self) -> Array:
        return self._body["rate"]


@kernel
def _step(
    start: int, stop: int, arms: Any, airs: Any, sensors: Any, substeps: int, setpoints: Array, out: Array
) -> int:
    status = FINE
    for first in range(start, stop, _TILE):
        tile = range(first, min(first + _TILE, stop))
        for index in tile:
            begin(block(airs, index), setpoints, index)
        for interval in range(_INTERVALS):
            for count in range(_TICKS):
                for index in tile:
                    tick(block(airs, index), count, _TICKS, 0.5 / substeps)  # The volumes are from mid-step.
            for _ in range(substeps):
                for index in tile:
                    advance(block(arms, index), block(airs, index).mean, _TICKS * TICK / substeps)
            for index in tile:
                follow(block(airs, index), block(arms, index).swept)
                watch(block(sensors, index), block(arms, index).pose, interval, _INTERVALS)
        for index in tile:
            status |= finish(block(airs, index), block(sensors, index), out, index)
    return status


@kernel
def _stiff_step(start: int, stop: int, arms: Any, airs: Any, sensors: Any, longest: float, ticks: Any) -> int:
    status = FINE
    for index in range(start, stop):
        arm, air, sensor = block(arms, index), block(airs, index), block(sensors, index)
        bounds = response(arm, air.max_pressure)
        status |= stiff_ticks((_move, sweep, _locate), arm, air, sensor, bounds, longest, ticks, index)
    return status


@inlined
def _move(arm: Record, pressures: Any, step: Lanes) -> bool:
    """`advance`, leaving an arm whose step is zero exactly as it was, so that it does not depend on its batch."""
    rates, slipped = (arm.rate[0], arm.rate[1]), (arm.slipped[0], arm.slipped[1])
    advance(arm, pressures, step)
    for axis in range(2):
        arm.rate[axis] = where(step > 0.0, arm.rate[axis], rates[axis])
        arm.slipped[axis] = where(step > 0.0, arm.slipped[axis], slipped[axis])
    return True


@inlined
def _locate(arm: Record, pose: Any) -> bool:
    pose[0], pose[1] = arm.pose[0], arm.pose[1]
    return True
