"""The twin of the bending actuator."""

from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, Lanes, Record, block, inlined, kernel, run_blocks, scratch
from softtwin.compiled.linear import dot
from softtwin.errors import InvalidValueError
from softtwin.physics.air.flow import TICK, follow, tick
from softtwin.physics.air.pneumatics import Chamber, Pneumatics, Regulator
from softtwin.physics.beam.model import Beam
from softtwin.physics.beam.motion import ANGLE, RATE, advance, beam_layout, response, settle_beams, too_sharp
from softtwin.physics.curves.legendre import grid
from softtwin.physics.curves.spiral import Spiral
from softtwin.physics.material import Material
from softtwin.rig import STEP
from softtwin.sim.cameras.filming import FilmedRig, Images
from softtwin.sim.cameras.side.parameters import SideCamera
from softtwin.sim.randomization import Randomization
from softtwin.sim.readout import DIVERGED, FINE, begin, finish, stiff_ticks, watch
from softtwin.sim.twin import Twin, TwinRig

_TICKS = 4
"""Ticks of the air in one interval of the mechanics."""
_INTERVALS = round(STEP / TICK / _TICKS)


class BendTwin(Twin):
    """The actuator of Mei et al., on a pressure regulator. Its material, air, sensors and camera are assumed."""

    robot: Literal["bend"] = "bend"
    beam: Beam = Beam(
        damping_time=0.03,
        material=Material(quadratic=0.05, creep=0.08, creep_time=0.5, hysteresis=0.05, hysteresis_width=0.05),
    )
    pneumatics: Pneumatics = Pneumatics(
        max_pressure=100e3,
        chamber=Chamber(volume=25e-6, leak=1e-12),
        valve=Regulator(exhaust_ratio=0.8, dead_band=0.005),
    )
    camera: SideCamera = SideCamera()

    def rig(self, size: int = 1, randomization: Randomization | None = None) -> "BendRig":
        """A batch of `size` simulated actuators."""
        return BendRig(self, size, randomization)

    def filmed(self, size: int = 1, randomization: Randomization | None = None) -> FilmedRig:
        """The same, with the side camera."""
        from softtwin.sim.cameras.side.pictures import SidePictures  # It loads OpenCV.

        return FilmedRig(self.rig(size, randomization), SidePictures(self.camera, self.beam, size), self.camera.timing)

    def photograph(self, pressure: float, payload: float = 0.0) -> Images:
        """The side camera's RGB picture of the beam at equilibrium, with nothing in the way."""
        from softtwin.sim.cameras.side.pictures import SidePictures

        shape = self.beam.equilibrium(pressure, payload)
        if shape.shape:
            raise InvalidValueError(f"a photograph is of one pressure and one payload, got a batch of {shape.shape}")
        return SidePictures(self.camera.replace(occlusion=0), self.beam).picture(np.append(shape.modes, payload))


class BendRig(TwinRig):
    """A batch of simulated actuators. A pose is the tip's angle from +x, and a tip force has two components."""

    chambers, pose_size, force_size = 1, 1, 2

    def __init__(self, twin: BendTwin, size: int = 1, randomization: Randomization | None = None) -> None:
        self.beam = twin.beam
        if self.beam.is_undamped():
            raise InvalidValueError(
                f"damping_time = {self.beam.damping_time:g} s is too small for a twin: with a damping ratio "
                "under 0.2 % the beam and its air would ring for ever. Beam.simulate can do without damping"
            )
        count = self.beam.node_count(twin.pneumatics.max_pressure)
        super().__init__(twin, beam_layout(count), size, randomization)
        self._grid = grid(count)
        bounds = response(SimpleNamespace(**self.beam.fields()), self.spec.max_pressure)
        self._stiff = self._is_stiff(bounds, _TICKS * TICK)

    def shape(self) -> Spiral:
        """The true shapes now, as a spiral of shape (B,)."""
        modes = self._body["state"][:, ANGLE] @ self._grid["modes"][0].T
        return Spiral.from_modes(modes, self.beam.length, self.beam.base_angle)

    def _body_fields(self) -> dict[str, Any]:
        return self.beam.fields()

    def _settle(self, body: Batch) -> tuple[Array, Array]:
        bend = settle_beams(body)[:, None]
        return self.beam.base_angle + bend, body["gain"][:, None] * bend

    def _whole_ticks(self, setpoints: Array, out: Array) -> int:
        parts = self._body.blocks, self._air.blocks, self._sensor.blocks
        return run_blocks(_step, self.spec.size, 1e-6, self._grid, *parts, setpoints, out)

    def _stiff_ticks(self, first: int, last: int, setpoints: Array, out: Array) -> int:
        parts = self._body.blocks, self._air.blocks, self._sensor.blocks
        return run_blocks(_stiff_step, self.spec.size, 1e-5, self._grid, *parts, (first, last, setpoints, out))

    def _velocity(self) -> Array:
        return self._body["state"][:, RATE] @ self._grid["tip"].T


@kernel
def _step(start: int, stop: int, grids: Any, beams: Any, airs: Any, sensors: Any, setpoints: Array, out: Array) -> int:
    status = FINE
    for index in range(start, stop):
        beam, air, sensor = block(beams, index), block(airs, index), block(sensors, index)
        swept, pose = scratch(air.swept), scratch(sensor.true)
        begin(air, setpoints, index)
        for interval in range(_INTERVALS):
            for count in range(_TICKS):
                tick(air, count, _TICKS, 0.0)
            if not advance(grids[0], beam, air.mean[0], _TICKS * TICK):
                return DIVERGED
            bend = dot(grids[0].tip, beam.state[ANGLE])
            swept[0], pose[0] = beam.gain * bend, beam.base_angle + bend
            follow(air, swept)
            watch(sensor, pose, interval, _INTERVALS)
        if too_sharp(grids[0], beam):
            return DIVERGED
        status |= finish(air, sensor, out, index)
    return status


@kernel
def _stiff_step(start: int, stop: int, grids: Any, beams: Any, airs: Any, sensors: Any, ticks: Any) -> int:
    status = FINE
    for index in range(start, stop):
        beam, air, sensor = block(beams, index), block(airs, index), block(sensors, index)
        bounds = response(beam, air.max_pressure)
        status |= stiff_ticks((_move, _sweep, _locate), (grids[0], beam), air, sensor, bounds, TICK, ticks, index)
    return status


@inlined
def _move(body: tuple[Record, Record], pressures: Any, step: Lanes) -> bool:
    return advance(body[0], body[1], pressures[0], step)


@inlined
def _sweep(body: tuple[Record, Record], volumes: Any, rates: Any) -> None:
    unit, beam = body
    volumes[0], rates[0] = beam.gain * dot(unit.tip, beam.state[ANGLE]), beam.gain * dot(unit.tip, beam.state[RATE])


@inlined
def _locate(body: tuple[Record, Record], pose: Any) -> bool:
    unit, beam = body
    pose[0] = beam.base_angle + dot(unit.tip, beam.state[ANGLE])
    return not too_sharp(unit, beam)
