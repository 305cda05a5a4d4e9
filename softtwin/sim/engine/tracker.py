"""Motion capture of the free objects in an engine's scene."""

from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, Blocks, block, kernel, load
from softtwin.compiled.batch import Indices
from softtwin.compiled.random import Keys, stream
from softtwin.physics.air.flow import AirRecord
from softtwin.physics.sensors import sensor_fields
from softtwin.sim.readout import FINE, PoseSensorRecord, deliver_reading, measure_rest, sample_pose, sensor_layout
from softtwin.sim.stepper import Clock


class Tracker:
    """A sensor of the positions of `count` objects for each of `size` robots.

    Attributes:
        positions: the measured and the true positions, of shape (size, 2, count, 3), in m.
    """

    def __init__(self, size: int, count: int, sensor: Any, length: float) -> None:
        """It has the noise of the robot's pose `sensor`, whose unit spans `length` metres at the tip."""
        self._sensors = Batch(sensor_layout(3 * count), size)
        self._fields = sensor_fields(sensor.replace(noise=sensor.noise * length, resolution=0.0))
        self.positions = np.zeros((size, 2, count, 3))

    def restart(self, robots: Indices, seeds: Keys, delays: Array, positions: Array) -> None:
        """Start again for some robots, whose objects rest at `positions` of shape (robots, count, 3)."""
        sensors = Batch(self._sensors.blocks.dtype, len(robots))
        sensors.write(**self._fields, delay=delays, generator=stream(seeds, "body noise"))
        sensors.write(true=positions.reshape(len(robots), -1), gain=1.0)
        measure_rest(0, len(sensors.blocks), sensors.blocks)
        self.positions[robots] = np.stack([sensors["measured"].reshape(positions.shape), positions], axis=1)
        self._sensors.insert(robots, sensors)

    def follow(self, air: Batch, clock: Clock, first: int, last: int, positions: Array) -> int:
        """Take the `positions` (size, 3 × count) after the ticks from `first` up to `last`. Return the status."""
        unused = 3 + 2 * air.blocks.dtype["pressure"].shape[0]
        report = np.empty((air.size, unused + self.positions[0].size))
        status = _track(air.blocks, self._sensors.blocks, clock, first, last, positions, report)
        if last == clock.ticks:
            self.positions = report[:, unused:].reshape(self.positions.shape)
        return status

    def arrays(self) -> list[Any]:
        """Views of all the memory that changes as it runs."""
        return [self._sensors.blocks.view(np.uint8), self.positions]


@kernel
def _track(
    airs: Blocks[AirRecord],
    trackers: Blocks[PoseSensorRecord],
    clock: Clock,
    first: int,
    last: int,
    positions: Array,
    out: Array,
) -> int:
    """Pass the objects' positions through a pose sensor. `out` ends with those measured, and then the true ones."""
    status = FINE
    for index in range(len(trackers)):
        tracker = block(trackers, index)
        for k in range(len(tracker.measured)):
            tracker.measured[k] = load(positions, index, k)
        sample_pose(tracker, tracker.measured, clock, first, last)
        if last == clock.ticks:
            status |= deliver_reading(block(airs, index), tracker, clock.rate, out, index)
    return status
