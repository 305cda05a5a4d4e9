"""The virtual rig's simulated hardware: the firmware's core wired to a plant, with faults that can be injected."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from softtwin import checks
from softtwin.errors import InvalidValueError, unknown
from softtwin.hw.board.settings import firmware_settings
from softtwin.hw.config import Setup
from softtwin.hw.drivers import Sample
from softtwin.hw.virtual.core import MAX_CHAMBERS, Core
from softtwin.hw.virtual.description import describe
from softtwin.hw.virtual.plant import plant_of
from softtwin.parameters import Parameters
from softtwin.physics.air.flow import TICK
from softtwin.physics.air.pneumatics import Regulator, Solenoid
from softtwin.rig import Reading
from softtwin.sim.cameras.filming import FilmedRig
from softtwin.sim.catalog import default_twin, twin_of
from softtwin.sim.randomization import Randomization
from softtwin.sim.twin import Twin
from softtwin.units import ATMOSPHERE

FAULTS = (
    *("port-gone", "corrupt-bytes", "board-reset", "emergency-stop", "sensor-wire", "sensor-offset", "slipped-tube"),
    *("stuck-open", "stuck-closed", "reversed-plumbing", "swapped-tubes", "leak"),
    *("body-lost", "camera-frozen", "camera-slow", "swapped-cameras", "camera-mirrored", "camera-upside-down"),
)

_DUMP_CONDUCTANCE = 1e-8
"""The conductance of each chamber's dump valve, in m³/(s Pa). Assumed."""
_DUMP_TICKS = 10
"""The milliseconds that the dump valves and the supply valve take to switch once their power is cut. Assumed."""
_LEAK_RATE = 4.0
"""The rate at which the "leak" fault empties a closed chamber, in 1/s."""
_CORRUPTION = 1e-3
_FLEX_STEPS = 1023


class Bench:
    """A virtual board, valves, robot and sensors. `read`, `write` and `close` are the host's end of its serial line.

    Attributes:
        setup: the hardware file that describes it, for a host that knows only `twin`.
        ticks: the milliseconds that it has run.
        lag: the seconds by which a lock-step host is ahead of `time`. What it writes arrives that much later.
        vented_at: the tick at which the firmware last went from armed to venting.
        peak_pressure: the highest true pressure since the last `inject`, in Pa.
        on_tick: called before each tick.
        switches: the number of times that the board has powered a solenoid valve.
    """

    def __init__(
        self,
        twin: str | Parameters,
        plant: Parameters | None = None,
        cameras: bool = False,
        randomization: Randomization | None = None,
        flex: bool = False,
    ) -> None:
        twin = default_twin(twin) if isinstance(twin, str) else twin_of(twin)
        truth = twin_of(plant) if plant else twin
        if truth.robot != twin.robot:
            raise InvalidValueError(f"the twin is of the {twin.robot!r} robot, and the plant of {truth.robot!r}")
        self.plant = plant_of(truth, randomization)
        if self.plant.chambers > MAX_CHAMBERS:
            raise InvalidValueError(f"the virtual rig takes up to {MAX_CHAMBERS} chambers, got {self.plant.chambers}")
        self.plant.before_tick = self._tick
        self._robot: Any = self.plant
        if cameras:
            filmed = truth.filmed(1, randomization)
            self._robot = FilmedRig(self.plant, filmed.cameras, filmed.timing)
        self.ticks, self.vented_at, self.peak_pressure = 0, 0, 0.0
        self.lag, self.switches = 0.0, 0
        self._in_transit: deque[tuple[int, bytes]] = deque()
        self.on_tick: Callable[[], None] = lambda: None
        self._faults: dict[str, int] = {}
        self._random = np.random.default_rng(0)
        valve, self._pumped = truth.pneumatics.valve, truth.pneumatics.pump is not None
        self._regulated, self._layout = isinstance(valve, Regulator), isinstance(valve, Solenoid) and valve.layout
        self._powered = [False] * (2 * self.plant.chambers)
        self._command = self.plant.air("setpoint" if self._regulated else "integral")
        self._measured, self._true = self.plant.air("measured")[:, 0], self.plant.air("pressure")[:, 0]
        self._setpoints = np.zeros((1, self.plant.chambers))
        self._inbox, self._frame_count = b"", 0
        self.reset(0)
        self.setup = self._describe(twin, truth, flex, randomization.extra_delay if randomization else 0.0)
        self._settings, self.core = firmware_settings(self.setup), self._firmware()

    @property
    def time(self) -> float:
        """The seconds that the bench has run."""
        return self.ticks * TICK

    @property
    def frame_rate(self) -> float:
        """The frames a second that a bench with cameras delivers, which is at most one in each step."""
        return min(self._robot.timing.rate, self.plant.spec.control_rate)

    @property
    def venting(self) -> bool:
        """Whether the firmware holds the dump valves open, and has every valve set to vent."""
        pins, count = self.core.pins, self.plant.chambers
        return not (pins.pressurize or any(pins.valve[:count]) or any(self.core.coils(count)[0]))

    def inject(self, fault: str, chamber: int = 0) -> None:
        """Begin one of `FAULTS`, at this chamber or camera where it has one. All but a reset last until `repair`."""
        check_fault(fault)
        self.peak_pressure = 0.0
        if fault == "board-reset":
            self.core.restart()
        else:
            self._faults[fault] = checks.whole("chamber", chamber, 0, self.plant.chambers - 1)

    def repair(self) -> None:
        """End all faults."""
        self._faults.clear()

    def set_sample_rate(self, rate: float) -> None:
        """Set the steps a second, each of which gives one pose, and put the robot at rest."""
        self._robot.set_control_rate(rate)
        self.reset(0)

    def reset(self, seed: Any) -> None:
        """Put the robot at rest at once, as a twin's reset does."""
        self.reading: Reading = self._robot.reset(seed)
        self._supply, self._leak = self.plant.air("supply")[0], self.plant.air("leak")[0]
        self._air_state: tuple[bool, bool] | None = None
        self._pressurized, self._unpowered, self._exposure = False, _DUMP_TICKS, -1.0

    def step(self) -> None:
        """Run the firmware and the plant, tick by tick, up to the next sample of the pose."""
        self.reading = self._robot.step(self._setpoints)

    def pose(self, now: float) -> Sample | None:
        """Return the pose sensor's sample after a step that ends at `now`."""
        reading = self.reading
        return None if "body-lost" in self._faults else Sample(now - reading.pose_age[0], reading.pose[0])

    def frames(self, now: float) -> dict[int, Sample]:
        """Return the frames that are new after a step that ends at `now`, by camera."""
        reading, faults = self.reading, self._faults
        if reading.images is None or reading.images_age is None:
            return {}
        age = reading.images_age[0]
        if reading.time[0] - age < self._exposure + 1e-6:
            return {}
        self._exposure, self._frame_count = reading.time[0] - age, self._frame_count + 1
        if "camera-slow" in faults and self._frame_count % 2:
            return {}
        images = _swapped(list(reading.images[0]), faults.get("swapped-cameras"))
        for fault, flip in (("camera-mirrored", np.fliplr), ("camera-upside-down", np.flipud)):
            images = [flip(image) if i == faults.get(fault) else image for i, image in enumerate(images)]
        return {i: Sample(now - age, image) for i, image in enumerate(images) if i != faults.get("camera-frozen")}

    def write(self, data: bytes) -> None:
        """Send bytes to the board."""
        if self.lag:
            self._in_transit.append((self.ticks + int(self.lag / TICK + 1e-6), self._transmitted(data)))
        else:
            self.core.receive(self._transmitted(data))

    def read(self, size: int) -> bytes:
        """Return up to `size` of the bytes that the board has sent."""
        data, self._inbox = self._inbox[:size], self._inbox[size:]
        return self._transmitted(data)

    def close(self) -> None:
        """Do nothing: the board runs on after its port is closed, as a real one does."""

    def _transmitted(self, data: bytes) -> bytes:
        if "port-gone" in self._faults:
            raise OSError("the device is disconnected")
        if "corrupt-bytes" not in self._faults:
            return data
        flips = self._random.integers(1, 256, len(data), np.uint8) * (self._random.random(len(data)) < _CORRUPTION)
        return (np.frombuffer(data, np.uint8) ^ flips).tobytes()

    def _tick(self) -> None:
        while self._in_transit and self._in_transit[0][0] <= self.ticks:
            self.core.receive(self._in_transit.popleft()[1])
        self.on_tick()
        pins, settings, faults, count = self.core.pins, self._settings, self._faults, len(self._true)
        offset, gain = settings.sensor_offsets[0], settings.sensor_gain
        signals = [(p - offset) / gain for p in self._measured.tolist()]
        if faults:
            signals = self._faulty_signals(signals)
        pins.signal[:count], pins.stop = signals, "emergency-stop" in faults
        if self.setup.hardware.pose.zero:
            self._sense_flex()
        self.core.tick()
        self.ticks += 1
        if data := self.core.transmit():
            self._inbox = (self._inbox + data)[-(1 << 16) :]

        if self._layout:
            self._switch_solenoids()
        else:
            valves = self._faulty_valves(pins.valve[:count]) if faults else pins.valve[:count]
            for i, valve in enumerate(valves):
                self._command[i] = valve * settings.full_pressure if self._regulated else 2 * valve - 1
        if self._pressurized and not pins.pressurize:
            self.vented_at = self.ticks
        self._pressurized = bool(pins.pressurize)
        self._unpowered = 0 if self._pressurized else self._unpowered + 1
        self._set_air(dumping=self._unpowered > _DUMP_TICKS, leaking="leak" in faults)
        self.peak_pressure = max(self.peak_pressure, *self._true.tolist())

    def _sense_flex(self) -> None:
        hardware = self.setup.hardware
        volts = self.reading.pose[0] / hardware.pose.gain + hardware.pose.zero
        signals = np.round((volts / hardware.board.full_scale).clip(0, 1) * _FLEX_STEPS) / _FLEX_STEPS
        self.core.pins.analog[: len(signals)] = np.maximum(signals, "body-lost" in self._faults).tolist()

    def _switch_solenoids(self) -> None:
        (fill, vent), faults = self.core.coils(len(self._true)), self._faults
        powered = fill + vent * (self._layout == "fill-and-vent")
        self.switches += sum(now > before for now, before in zip(powered, self._powered, strict=False))
        self._powered = powered
        if self._layout == "three-way":
            vent = [not each for each in fill]
        if (i := faults.get("reversed-plumbing")) is not None:
            fill[i], vent[i] = vent[i], fill[i]
        if "stuck-open" in faults:
            fill[faults["stuck-open"]] = True
        if "stuck-closed" in faults:
            fill[faults["stuck-closed"]] = False
        self.plant.air("fill")[:], self.plant.air("vent")[:] = np.array([fill, vent])[..., None]

    def _faulty_signals(self, signals: list[float]) -> list[float]:
        faults = self._faults
        if "sensor-wire" in faults:
            signals[faults["sensor-wire"]] = 0.0
        if "slipped-tube" in faults:
            signals[faults["slipped-tube"]] = -self._settings.sensor_offsets[0] / self._settings.sensor_gain
        if "sensor-offset" in faults:
            signals[faults["sensor-offset"]] += 0.05 * self.setup.max_pressure / self._settings.sensor_gain
        return _swapped(signals, faults.get("swapped-tubes"))

    def _faulty_valves(self, valves: list[float]) -> list[float]:
        faults = self._faults
        if "reversed-plumbing" in faults:
            valves[faults["reversed-plumbing"]] = 1 - valves[faults["reversed-plumbing"]]
        if "stuck-open" in faults:
            valves[faults["stuck-open"]] = 1.0
        if "stuck-closed" in faults:
            i = faults["stuck-closed"]
            valves[i] = self._true[i] / self._settings.full_pressure if self._regulated else 0.5
        return valves

    def _set_air(self, dumping: bool, leaking: bool) -> None:
        if self._air_state != (dumping, leaking):
            self._air_state = dumping, leaking
            hole = leaking * _LEAK_RATE * self.plant.air("volume")[0] / ATMOSPHERE
            if self._pumped:
                self.plant.air("pumping")[:] = not dumping
            else:
                self.plant.air("supply")[:] = 0.0 if dumping else self._supply
            self.plant.air("leak")[:] = self._leak + hole + dumping * _DUMP_CONDUCTANCE

    def _describe(self, twin: Twin, truth: Twin, flex: bool, extra_delay: float) -> Setup:
        """Return the set-up of the host. A subclass may change it to that of another board."""
        hardware = describe(twin, truth, flex, extra_delay)
        if self.reading.images is not None:
            sources, latency = tuple(range(self.reading.images.shape[1])), self._robot.timing.latency
            cameras = {"driver": "virtual", "sources": sources, "rate": self.frame_rate, "latency": latency}
            hardware = hardware.replace(cameras=cameras)
        return Setup.of(hardware, twin.replace(pneumatics={"loop": {"tick": truth.pneumatics.loop.tick}}))

    def _firmware(self) -> Core:
        """Return the board. A subclass may put an emulated one in its place."""
        return Core(round(1e3 * self.setup.twin.pneumatics.loop.tick), len(self.setup.hardware.pose.zero))


def check_fault(name: str) -> None:
    """Refuse a name that is not in `FAULTS`."""
    if name not in FAULTS:
        raise unknown("fault", name, FAULTS)


def _swapped(items: list[Any], first: int | None) -> list[Any]:
    """Swap the item at index `first` with the next one, unless `first` is None, and return the list."""
    if first is not None:
        first, second = first % len(items), (first + 1) % len(items)
        items[first], items[second] = items[second], items[first]
    return items
