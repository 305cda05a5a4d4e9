"""The twin as the firmware's plant: its air, mechanics and sensors, tick by tick, with the valves driven outside."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from softtwin.checks import Array, Mask
from softtwin.compiled.random import Seed
from softtwin.errors import InvalidValueError
from softtwin.physics.air.flow import TICK
from softtwin.rig import Reading, checked_control_rate
from softtwin.sim.randomization import Randomization
from softtwin.sim.twin import Twin, TwinRig


class Plant:
    """A twin's rig of one robot, with its own pressure loop turned off. What is not defined here is the rig's.

    Attributes:
        before_tick: is called before each tick of 1 ms, to read the sensors and drive the valves through `air`.
    """

    before_tick: Callable[[], None]

    def __init__(self, rig: TwinRig) -> None:
        self.rig = rig

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "rig"), name)

    def air(self, name: str) -> Array:
        """A field of `Pneumatics.layout`, to read and write between ticks. Its last axis repeats the robot."""
        return self.rig.air.blocks[name][0]

    def set_control_rate(self, control_rate: float) -> None:
        """Set the steps a second, whose period must be a whole number of ticks. A `reset` must follow."""
        ticks = 1 / (checked_control_rate(control_rate) * TICK)
        if abs(ticks - round(ticks)) > 1e-9:
            raise InvalidValueError(f"a plant steps by whole milliseconds, and {control_rate:g} Hz takes {ticks:g}")
        self.rig.set_control_rate(1000 / round(ticks))

    def reset(self, seed: Seed | None = None, mask: Mask | None = None) -> Reading:
        """Put the robot vented and at rest under its loads."""
        reading, air = self.rig.reset(seed, mask), self.rig.air
        # A regulator then goes straight for `setpoint`. With no gains, a spool valve's command is `integral`.
        air.write(slew_rate=1e15, ki=0.0, kp=air["kp"] * air["self_regulating"])
        if "driven" in air.names:  # Solenoid valves then follow `fill` and `vent`, and the board keeps its own time.
            air.write(driven=1.0, averaged=0.0, loop_tick=1.0)
        return reading

    def step(self, setpoints: ArrayLike | None = None, during: Callable[[float], None] | None = None) -> Reading:
        """Run one control step. The setpoints are ignored, and `during` is that of `TwinRig.step`."""
        return self.rig.step_by_ticks(self.before_tick, during)


def plant_of(twin: Twin, randomization: Randomization | None) -> Plant:
    """The plant of a twin."""
    return Plant(twin.rig(1, randomization))
