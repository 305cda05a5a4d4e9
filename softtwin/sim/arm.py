"""The twin of the spherical arm."""

import math
from types import SimpleNamespace
from typing import Any, ClassVar, Literal

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, Blocks, Lanes, Lanes1D, Real, block, expanded, inlined, on_arrays, where
from softtwin.physics.air.coupling import Response
from softtwin.physics.air.flow import TICK
from softtwin.physics.air.pneumatics import Pneumatics
from softtwin.physics.arm.model import BELLOWS, Arm, settle_arms
from softtwin.physics.arm.motion import ArmRecord, advance, arm_layout, response, sweep
from softtwin.physics.material import Material
from softtwin.sim.cameras.bellow.parameters import Damage, Vision
from softtwin.sim.cameras.bellow.pictures import BellowCameras
from softtwin.sim.cameras.filming import FilmedRig
from softtwin.sim.randomization import Randomization
from softtwin.sim.stepper import Model, always_resolved
from softtwin.sim.twin import Twin, TwinRig

_PHASE_PER_STEP = 0.08
"""The most of the arm's own oscillation, in rad, that one step of its mechanics may cover."""


class ArmTwin(Twin):
    """The spherical arm, with proportional valves, motion capture and a camera in each bellow."""

    robot: Literal["arm"] = "arm"
    arm: Arm = Arm(material=Material(quadratic=0.1, creep=0.15, creep_time=1.0, hysteresis=0.15, hysteresis_width=0.05))
    pneumatics: Pneumatics = Pneumatics()
    vision: Vision = Vision()
    damage: Damage = Damage()
    _replay: ClassVar[str] = "softtwin.sim.replay.arm:ArmMechanics"

    def film(self, rig: Any, randomize: bool = False) -> FilmedRig:
        """Put the bellows' cameras on a rig. With `randomize`, each episode draws a build within `vision.spread`."""
        cameras = BellowCameras(self.vision, self.arm.bellow_angles, self.damage, rig.spec.size, randomize)
        return FilmedRig(rig, cameras, self.vision.timing)

    def _rig(self, size: int, randomization: Randomization | None) -> "ArmRig":
        return ArmRig(self, size, randomization)


@expanded
def _body(workspace: None, arms: Blocks[ArmRecord], index: int) -> tuple[ArmRecord]:
    return (block(arms, index),)


@inlined
def _move(body: tuple[ArmRecord], pressures: Lanes1D, step: Real) -> bool:
    """Advance the arms. One whose step is zero stays exactly as it was, so that it does not depend on its batch."""
    arm = body[0]
    rates, slipped = (arm.rate[0], arm.rate[1]), (arm.slipped[0], arm.slipped[1])
    advance(arm, pressures, step)
    for axis in range(2):
        arm.rate[axis] = where(step > 0.0, arm.rate[axis], rates[axis])
        arm.slipped[axis] = where(step > 0.0, arm.slipped[axis], slipped[axis])
    return True


@inlined
def _observe(body: tuple[ArmRecord], volumes: Lanes1D, pose: Lanes1D) -> None:
    for i in range(len(volumes)):
        volumes[i] = body[0].swept[i]
    pose[0], pose[1] = body[0].pose[0], body[0].pose[1]


@inlined
def _sweep(body: tuple[ArmRecord], volumes: Lanes1D, rates: Lanes1D) -> None:
    sweep(body[0], volumes, rates)


@inlined
def _response(body: tuple[ArmRecord], pressure: Lanes) -> Response:
    return response(body[0], pressure)


MODEL = Model(_body, _move, _observe, always_resolved, _sweep, _response, volume_lag=0.5, tile=4)


class ArmRig(TwinRig):
    """A batch of simulated arms. A pose is (α, β), and a tip force has three components."""

    chambers, pose_size, force_size = BELLOWS, 2, 3
    body_state: tuple[str, ...] = ("pose", "rate", "relaxed", "slipped")
    _model, _interval_ticks, _seconds_each = MODEL, 2, (1.5e-7, 5e-6)

    def __init__(self, twin: ArmTwin, size: int = 1, randomization: Randomization | None = None) -> None:
        self.arm, self._leak = twin.arm, np.array(twin.damage.leak)
        self.body_state += ("memory",) * self.arm.material.remembers
        arm, limit, interval = self.arm, twin.pneumatics.max_pressure, self._interval_ticks * TICK
        self._longest_step = interval / math.ceil(interval * arm.fastest_rate(limit) / _PHASE_PER_STEP)
        self._response = on_arrays(response)(SimpleNamespace(**arm.fields()), limit)
        self._decay = arm.damping / (arm.mass * (arm.gyration * arm.length) ** 2)
        super().__init__(twin, arm_layout(BELLOWS), size, randomization, self._response, self._decay)

    def _body_fields(self) -> dict[str, Any]:
        return self.arm.fields() | {"gain": (1 - self._leak) * self.arm.torque_per_pressure}

    def _settle(self, body: Batch) -> tuple[Array, Array]:
        settle_arms(body, np.zeros((body.size, BELLOWS)))
        return body["pose"], body["swept"]

    def _velocity(self) -> Array:
        return self.body["rate"]
