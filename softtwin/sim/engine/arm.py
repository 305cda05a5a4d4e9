"""The arm in an outside engine: a rigid link on two hinges, with our torques of its bellows and its soft joint."""

import math
from typing import Any

from numpy.typing import ArrayLike

from softtwin.checks import Array, Mask
from softtwin.compiled import Batch, Blocks, Lanes1D, Record, any_lane, block, expanded, inlined
from softtwin.compiled.batch import Indices
from softtwin.compiled.random import Keys
from softtwin.physics.air.flow import SMALLEST_VOLUME
from softtwin.physics.arm.motion import STOP_DAMPING, ArmRecord, applied, joint
from softtwin.sim.arm import MODEL, ArmRig, ArmTwin
from softtwin.sim.engine.exchange import Exchange, Joints, drive_joint, read_joint
from softtwin.sim.engine.rig import EngineRig
from softtwin.sim.randomization import Randomization

_DAMPING_PER_STEP = 0.5
"""The most of the arm's rate that damping may take in one step, at an end stop. At 1 it is unstable."""


class _Earlier(Record):
    """The rates of the joints α and β one step ago."""

    rate = Lanes1D(2)


ArmBody = tuple[ArmRecord, _Earlier]


@expanded
def _body(workspace: None, bodies: tuple[Blocks[ArmRecord], Blocks[_Earlier]], index: int) -> ArmBody:
    return block(bodies[0], index), block(bodies[1], index)


@inlined
def _take(body: ArmBody, joints: Joints, step: float) -> bool:
    arm, sensible = body[0], True
    for axis in range(2):
        arm.rate[axis], ahead = read_joint(joints, axis)
        arm.pose[axis] = ahead - 0.5 * step * arm.rate[axis]
        sensible &= not any_lane(abs(arm.pose[axis]) > arm.limit + math.pi)  # Bullet caps rates: nothing overflows.
    return sensible


@inlined
def _give(body: ArmBody, pressures: Lanes1D, joints: Joints, step: float) -> None:
    arm, earlier = body
    alpha, beta = read_joint(joints, 0)[1], read_joint(joints, 1)[1]
    torque_alpha, torque_beta, sine, cosine = applied(arm, pressures, alpha, beta)
    midway = 1.5 * arm.rate[0] - 0.5 * earlier.rate[0], 1.5 * arm.rate[1] - 0.5 * earlier.rate[1]
    # The engine takes its gyroscopic torques from the rates at the start of the step. This moves them to its middle.
    excess = arm.mass * (arm.gyration * arm.gyration - arm.axial_gyration * arm.axial_gyration) + arm.payload
    coupling = excess * arm.length * arm.length * sine * cosine
    torques = (
        torque_alpha - coupling * (midway[1] * midway[1] - arm.rate[1] * arm.rate[1]),
        torque_beta + 2.0 * coupling * (midway[0] * midway[1] - arm.rate[0] * arm.rate[1]),
    )
    for axis, (spring, damping) in enumerate(joint(arm, alpha, beta, step)):
        drive_joint(joints, axis, torques[axis] - spring - damping * midway[axis])
        earlier.rate[axis] = arm.rate[axis]


class EngineArm(EngineRig, ArmRig):
    """A batch of arms in an engine whose joints are α and β, in that order."""

    _exchange = Exchange(_body, MODEL.observe, MODEL.sweep, MODEL.response, _take, _give)
    _phase_per_step = 0.16
    """The most of the arm's own oscillation, in rad, that one of the engine's steps may cover."""

    def __init__(self, twin: ArmTwin, size: int, randomization: Randomization | None) -> None:
        super().__init__(twin, size, randomization)
        self._soft = Batch(self.body.blocks.dtype, size)  # The arms without gravity and pushes.
        self._earlier = Batch(_Earlier.layout(), size)

    def set_load(
        self, payload: ArrayLike | None = None, tip_force: ArrayLike | None = None, mask: Mask | None = None
    ) -> None:
        """Change the payload (B,) in kg, or the force on the tip (B, 3) in N, until it is set again."""
        super().set_load(payload, tip_force, mask)
        self._soft.write(payload=self.body["payload"])

    def _resolving_step(self) -> float:
        swing = self.arm.fastest_rate(self._twin.pneumatics.max_pressure) / self._phase_per_step
        damping = (1 + STOP_DAMPING) * self._decay / _DAMPING_PER_STEP
        return min(1 / max(swing, damping), self._gas_step(self._response, SMALLEST_VOLUME))

    def _own_batches(self) -> list[Batch]:
        return [self._soft, self._earlier]

    def _bodies(self) -> Any:
        return self._soft.blocks, self._earlier.blocks

    def _restart(self, robots: Indices, seeds: Keys) -> None:
        super()._restart(robots, seeds)
        arms = Batch(self.body.blocks.dtype, len(robots))
        arms.write(**{name: self.body.read(name, robots) for name in arms.names if name not in ("gravity", "force")})
        self._soft.insert(robots, arms)
        self._earlier.insert(robots, Batch(_Earlier.layout(), len(robots)))

    def _velocity(self) -> Array:
        return self._soft["rate"]
