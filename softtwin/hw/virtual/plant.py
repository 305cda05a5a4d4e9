"""The twin as the firmware's plant: its air, mechanics and sensors, tick by tick, with the valves driven outside."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from softtwin.checks import Array
from softtwin.compiled import block, kernel, scratch
from softtwin.compiled.batch import Indices
from softtwin.compiled.linear import dot
from softtwin.compiled.random import Keys
from softtwin.physics.air.flow import TICK, follow, tick
from softtwin.physics.arm.motion import advance as advance_arm
from softtwin.physics.beam.motion import ANGLE, too_sharp
from softtwin.physics.beam.motion import advance as advance_beam
from softtwin.rig import STEP
from softtwin.sim.arm import _TICKS as _ARM_TICKS
from softtwin.sim.arm import ArmRig
from softtwin.sim.bend import _TICKS as _BEAM_TICKS
from softtwin.sim.bend import BendRig
from softtwin.sim.readout import DIVERGED, FINE, finish, watch
from softtwin.sim.trunk import TrunkRig
from softtwin.sim.twin import TwinRig

TICKS = round(STEP / TICK)


class Plant(TwinRig):
    """One robot whose own pressure loop is off. `step` ignores its setpoints, and calls `before_tick` 20 times."""

    before_tick: Callable[[], None]

    def air(self, name: str) -> Array:
        """A field of `air_layout`, to read and write between ticks. Its last axis repeats the robot."""
        return self._air.blocks[name][0]

    def _restart(self, robots: Indices, seeds: Keys) -> None:
        super()._restart(robots, seeds)
        # A regulator then goes straight for `setpoint`. With no gains, a spool valve's command is `integral`.
        self._air.write(slew_rate=1e15, ki=0.0, kp=self._air["kp"] * self._air["self_regulating"])

    def _advance(self, setpoints: Array, out: Array) -> int:
        for count in range(TICKS):
            self.before_tick()
            if self._stiff_ticks(count, count + 1, out, out) if self._stiff else self._tick(count, out):
                return DIVERGED
        return FINE

    @abstractmethod
    def _tick(self, count: int, out: Array) -> int:
        """Run tick `count` of a step, as the twin's own step would."""


class ArmPlant(Plant, ArmRig):
    """The arm."""

    def _tick(self, count: int, out: Array) -> int:
        return _arm_tick(self._body.blocks, self._air.blocks, self._sensor.blocks, self._substeps, count, out)


class BendPlant(Plant, BendRig):
    """The bending actuator."""

    def _tick(self, count: int, out: Array) -> int:
        return _bend_tick(self._grid, self._body.blocks, self._air.blocks, self._sensor.blocks, count, out)


class TrunkPlant(Plant, TrunkRig):
    """The trunk."""

    def _tick(self, count: int, out: Array) -> int:
        return self._run_ticks(count, count + 1, out, out)


@kernel
def _arm_tick(arms: Any, airs: Any, sensors: Any, substeps: int, count: int, out: Array) -> int:
    arm, air, sensor = block(arms, 0), block(airs, 0), block(sensors, 0)
    tick(air, count % _ARM_TICKS, _ARM_TICKS, 0.5 / substeps)
    if (count + 1) % _ARM_TICKS == 0:
        for _ in range(substeps):
            advance_arm(arm, air.mean, _ARM_TICKS * TICK / substeps)
        follow(air, arm.swept)
        watch(sensor, arm.pose, count // _ARM_TICKS, TICKS // _ARM_TICKS)
    return finish(air, sensor, out, 0) if count == TICKS - 1 else FINE


@kernel
def _bend_tick(grids: Any, beams: Any, airs: Any, sensors: Any, count: int, out: Array) -> int:
    beam, air, sensor = block(beams, 0), block(airs, 0), block(sensors, 0)
    swept, pose = scratch(air.swept), scratch(sensor.true)
    tick(air, count % _BEAM_TICKS, _BEAM_TICKS, 0.0)
    if (count + 1) % _BEAM_TICKS == 0:
        if not advance_beam(grids[0], beam, air.mean[0], _BEAM_TICKS * TICK):
            return DIVERGED
        bend = dot(grids[0].tip, beam.state[ANGLE])
        swept[0], pose[0] = beam.gain * bend, beam.base_angle + bend
        follow(air, swept)
        watch(sensor, pose, count // _BEAM_TICKS, TICKS // _BEAM_TICKS)
    if count < TICKS - 1:
        return FINE
    return DIVERGED if too_sharp(grids[0], beam) else finish(air, sensor, out, 0)


def plant_of(twin: Any, randomization: Any) -> Plant:
    """The plant of a twin."""
    kind: Any = next(each for each in Plant.__subclasses__() if issubclass(each, type(twin.rig())))
    return kind(twin, 1, randomization)
