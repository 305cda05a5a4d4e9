"""The virtual rig: the real host code and the real firmware core in lock-step, with a twin as the plant.

At 50 Hz the bench takes one step in each control period. At any other rate, or with flex sensors, it takes steps of
5 ms, and the host's periods may end between them. The host's clock stays exact, and its bytes reach the
board in the millisecond in which they were sent.
"""

from typing import Any

from numpy.typing import ArrayLike

from softtwin.checks import Mask
from softtwin.hw.board.driver import SerialBoard
from softtwin.hw.cameras.group import FrameGroups
from softtwin.hw.drivers import POLL_INTERVAL, BoardPose, Clock, Sample
from softtwin.hw.rig import HardwareRig
from softtwin.hw.virtual.bench import Bench
from softtwin.parameters import Parameters
from softtwin.rig import CONTROL_RATE, MAX_CONTROL_RATE, Reading, TrueState
from softtwin.sim.randomization import Randomization

_ROUNDING = 1e-7
"""Two times that differ by fewer seconds than this are taken to be equal."""


class LockStep(Clock):
    """A clock whose time passes only while the host waits. It is also the pose driver, and fills `frames`."""

    real = False
    trouble = "the body is lost"

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.frames = FrameGroups(bench.setup.hardware.cameras)
        self._pose: Sample | None = None

    def now(self) -> float:
        """Return the host's time in seconds, which is less than one of the bench's steps ahead of the bench."""
        return self.bench.time + self.bench.lag

    def wait_until(self, moment: float) -> None:
        """Run the bench for all its steps that end by `moment`."""
        bench, moment, dt = self.bench, max(moment, self.now()), self.bench.plant.spec.dt
        bench.lag = 0.0
        while bench.time + dt < moment + _ROUNDING:
            bench.step()
            self.deliver()
        if moment - bench.time > _ROUNDING:
            bench.lag = moment - bench.time

    def deliver(self) -> None:
        """Pass the bench's newest pose and frames on to the host."""
        self._pose = self.bench.pose(self.bench.time) or self._pose
        for index, frame in self.bench.frames(self.bench.time).items():
            self.frames.put(index, frame)

    def read(self) -> Sample | None:
        """Return the newest pose."""
        return self._pose

    def close(self) -> None:
        """Do nothing, as there is no device to release."""


class VirtualRig(HardwareRig):
    """A `HardwareRig` that is also a `SimulatedRig`, and repeats exactly for a seed.

    Args:
        twin: a robot's name or its parameters: all that the host knows. The board's gains come from it.
        plant: the true parameters, if they are to differ and stay hidden.
        flex: whether the pose comes from flex sensors, through the board's converter of 10 bits and its telemetry.

    Attributes:
        bench: the simulated board, valves, robot and sensors. `bench.inject("sensor-wire")` begins a fault.
    """

    cameras: FrameGroups | None
    _bench_type = Bench

    def __init__(
        self,
        twin: str | Parameters,
        plant: Parameters | None = None,
        cameras: bool = False,
        randomization: Randomization | None = None,
        flex: bool = False,
    ) -> None:
        self.bench, self._flex = self._bench_type(twin, plant, cameras, randomization, flex), flex
        if flex:
            self.bench.set_sample_rate(MAX_CONTROL_RATE)
        self._time = time = LockStep(self.bench)
        board = SerialBoard(self.bench.setup, self.bench, time)
        super().__init__(
            self.bench.setup, board, BoardPose(board) if flex else time, time.frames if cameras else None, time
        )

    def set_control_rate(self, control_rate: float) -> None:
        """Change the steps a second, to any rate from 10 to 200 Hz. The rig ramps down, vents and needs a `reset`."""
        super().set_control_rate(control_rate)
        self.clock.wait_until(self.bench.time + POLL_INTERVAL)  # The board vents, and the bench catches up.
        self.bench.set_sample_rate(
            CONTROL_RATE if control_rate == CONTROL_RATE and not self._flex else MAX_CONTROL_RATE
        )

    def wait(self, seconds: float, frozen: bool = False) -> None:
        """Let time pass with no `step`, as when the controller is busy, or when the whole host is `frozen`.

        At 50 Hz the time is rounded to whole periods.
        """
        if self.spec.control_rate == CONTROL_RATE:
            seconds = round(seconds / self.spec.dt) * self.spec.dt
        end = self.clock.now() + seconds
        while self.clock.now() < end - _ROUNDING:
            self.clock.wait_until(min(self.clock.now() + POLL_INTERVAL, end))
            if not frozen:
                self.watch()

    def set_load(
        self, payload: ArrayLike | None = None, tip_force: ArrayLike | None = None, mask: Mask | None = None
    ) -> None:
        """Change the plant's payload in kg, or the force on its tip in N."""
        self.bench.plant.set_load(payload, tip_force, mask)

    def true_state(self) -> TrueState:
        """Return the plant's state, with no noise or delay. Between the bench's steps the pose is extrapolated."""
        state = self.bench.plant.true_state()
        return state._replace(pose=state.pose + self.bench.lag * state.velocity) if self.bench.lag else state

    def _come_to_rest(self, seed: Any) -> None:
        # Twice: the board needs a step to report the empty chambers, and the episode must start from the seed.
        self.bench.reset(seed)
        self.clock.wait_until(self.bench.time + POLL_INTERVAL)
        self.bench.reset(seed)
        self._time.frames.forget()
        self._time.deliver()

    def _reading(self) -> Reading:
        true_pose = self.true_state().pose if self.bench.lag else self.bench.reading.true_pose
        return super()._reading()._replace(true_pose=true_pose)
