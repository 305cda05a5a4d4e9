"""`rig="virtual"`: the real host code and the real firmware core in lock-step, with a twin as the plant."""

from typing import Any

from numpy.typing import ArrayLike

from softtwin.checks import Mask
from softtwin.hw.board.driver import SerialBoard
from softtwin.hw.cameras.group import FrameGroups
from softtwin.hw.drivers import Clock, Sample
from softtwin.hw.rig import HardwareRig
from softtwin.hw.virtual.bench import Bench
from softtwin.parameters import Parameters
from softtwin.physics.air.flow import TICK
from softtwin.rig import STEP, Reading, TrueState
from softtwin.sim.randomization import Randomization


class LockStep(Clock):
    """Time that passes only while the host waits. It is also the pose driver, and feeds `frames`."""

    real = False
    trouble = "the body is lost"

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.frames = FrameGroups(bench.setup.hardware.cameras)
        self._pose: Sample | None = None

    def now(self) -> float:
        """The bench's time."""
        return self.bench.ticks * TICK

    def wait_until(self, moment: float) -> None:
        """Run the bench, in whole steps."""
        while self.now() < moment - TICK / 2:
            self.bench.step()
            self.deliver()

    def deliver(self) -> None:
        """Pass on what the bench's sensors have now."""
        self._pose = self.bench.pose(self.now()) or self._pose
        for index, frame in self.bench.frames(self.now()).items():
            self.frames.put(index, frame)

    def read(self) -> Sample | None:
        """The newest pose."""
        return self._pose

    def close(self) -> None:
        """There is nothing to release."""


class VirtualRig(HardwareRig):
    """A `HardwareRig` that is also a `SimulatedRig`, and repeats exactly for a seed.

    Args:
        twin: a robot's name or its parameters: all that the host knows. The board's gains come from it.
        plant: the true parameters, if they are to differ and stay hidden.

    Attributes:
        bench: the far side of the cables. `bench.inject("sensor-wire")` begins a fault.
    """

    def __init__(
        self,
        twin: str | Parameters,
        plant: Parameters | None = None,
        cameras: bool = False,
        randomization: Randomization | None = None,
    ) -> None:
        self.bench = Bench(twin, plant, cameras, randomization)
        self._time = time = LockStep(self.bench)
        board = SerialBoard(self.bench.setup, self.bench, time)
        super().__init__(self.bench.setup, board, time, time.frames if cameras else None, time)

    def wait(self, seconds: float, frozen: bool = False) -> None:
        """Let time pass with no `step`, as when the controller is busy, or when the whole host is `frozen`."""
        for _ in range(round(seconds / STEP)):
            self.clock.wait_until(self.clock.now() + STEP)
            if not frozen:
                self.watch()

    def set_load(
        self, payload: ArrayLike | None = None, tip_force: ArrayLike | None = None, mask: Mask | None = None
    ) -> None:
        """Change the plant's payload in kg, or the force on its tip in N."""
        self.bench.plant.set_load(payload, tip_force, mask)

    def true_state(self) -> TrueState:
        """The plant's state now, with no noise or delay."""
        return self.bench.plant.true_state()

    def _come_to_rest(self, seed: Any) -> None:
        # Twice: the board needs a step to report the empty chambers, and the episode must start from the seed.
        self.bench.reset(seed)
        self.clock.wait_until(self.clock.now() + STEP)
        self.bench.reset(seed)
        self._time.frames.forget()
        self._time.deliver()

    def _reading(self) -> Reading:
        return super()._reading()._replace(true_pose=self.bench.reading.true_pose)
