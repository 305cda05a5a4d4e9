"""The twin of the bending actuator."""

from types import SimpleNamespace
from typing import Any, ClassVar, Literal

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch, Blocks, Lanes, Lanes1D, Real, Table, block, expanded, inlined, on_arrays
from softtwin.compiled.linear import dot
from softtwin.errors import InvalidValueError
from softtwin.physics.air.coupling import Response
from softtwin.physics.air.pneumatics import Chamber, Pneumatics, Regulator
from softtwin.physics.beam.model import Beam
from softtwin.physics.beam.motion import (
    ANGLE,
    RATE,
    BeamRecord,
    advance,
    beam_layout,
    response,
    settle_beams,
    too_sharp,
)
from softtwin.physics.contact.obstacles import Obstacles
from softtwin.physics.curves.legendre import Grid, grid
from softtwin.physics.curves.spiral import Spiral
from softtwin.physics.material import Material
from softtwin.sim.cameras.filming import FilmedRig, Images
from softtwin.sim.cameras.side.parameters import SideCamera
from softtwin.sim.randomization import Randomization
from softtwin.sim.stepper import Model
from softtwin.sim.twin import Twin, TwinRig, require_damping


class BendTwin(Twin):
    """The twin of a bending actuator, which by default is that of Mei et al. on a pressure regulator.

    Its material, air, sensors and camera are assumed.
    """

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
    _replay: ClassVar[str] = "softtwin.sim.replay.bend:BendMechanics"

    def film(self, rig: Any, randomize: bool = False) -> FilmedRig:
        """Put the side camera on a simulated rig."""
        from softtwin.sim.cameras.side.pictures import SidePictures  # It loads OpenCV.

        return FilmedRig(rig, SidePictures(self.camera, self.beam, rig.spec.size), self.camera.timing)

    def photograph(self, pressure: float, payload: float = 0.0) -> Images:
        """The side camera's RGB picture of the beam at equilibrium, with nothing in the way."""
        from softtwin.sim.cameras.side.pictures import SidePictures

        shape = self.beam.equilibrium(pressure, payload)
        if shape.shape:
            raise InvalidValueError(f"a photograph is of one pressure and one payload, got a batch of {shape.shape}")
        return SidePictures(self.camera.replace(occlusion=0), self.beam).picture(np.append(shape.modes, payload))

    def _rig(self, size: int, randomization: Randomization | None) -> "BendRig":
        return BendRig(self, size, randomization)

    def _rig_among(self, obstacles: Obstacles, size: int, randomization: Randomization | None) -> "BendRig":
        from softtwin.sim.contact import TouchingBendRig

        return TouchingBendRig(self, size, randomization, obstacles)


@expanded
def _body(workspace: None, beams: tuple[Blocks[BeamRecord], Table[Grid]], index: int) -> tuple[BeamRecord, Grid]:
    """A block of beams, and their grid."""
    return block(beams[0], index), beams[1][0]


@inlined
def _move(body: tuple[BeamRecord, Grid], pressures: Lanes1D, step: Real) -> bool:
    return advance(body[1], body[0], pressures[0], step)


@inlined
def _observe(body: tuple[BeamRecord, Grid], volumes: Lanes1D, pose: Lanes1D) -> None:
    beam, unit = body[0], body[1]
    bend = dot(unit.tip, beam.state[ANGLE])
    volumes[0], pose[0] = beam.gain * bend, beam.base_angle + bend


@inlined
def _resolved(body: tuple[BeamRecord, Grid]) -> bool:
    return not too_sharp(body[1], body[0])


@inlined
def _sweep(body: tuple[BeamRecord, Grid], volumes: Lanes1D, rates: Lanes1D) -> None:
    beam, unit = body[0], body[1]
    volumes[0], rates[0] = beam.gain * dot(unit.tip, beam.state[ANGLE]), beam.gain * dot(unit.tip, beam.state[RATE])


@inlined
def _response(body: tuple[BeamRecord, Grid], pressure: Lanes) -> Response:
    return response(body[0], pressure)


MODEL = Model(_body, _move, _observe, _resolved, _sweep, _response)


def beam_nodes(beam: Beam, twin: Twin) -> int:
    """The number of nodes on which a twin simulates one of its beams. An undamped beam is refused."""
    require_damping(beam)
    return beam.node_count(twin.usable_pressure)


class BendRig(TwinRig):
    """A batch of simulated actuators. A pose is the tip's angle from +x, and a tip force has two components."""

    chambers, pose_size, force_size = 1, 1, 2
    body_state: tuple[str, ...] = ("state", "slipped")
    _model, _interval_ticks, _seconds_each = MODEL, 4, (1e-6, 1e-5)

    def __init__(self, twin: BendTwin, size: int = 1, randomization: Randomization | None = None) -> None:
        self.beam = twin.beam
        self.body_state += ("memory",) * self.beam.material.remembers
        layout = self._lay_out(twin)
        bounds = on_arrays(response)(SimpleNamespace(**self.beam.fields()), twin.pneumatics.max_pressure)
        super().__init__(twin, layout, size, randomization, bounds)

    def shape(self) -> Spiral:
        """The true shapes now, as a spiral of shape (B,)."""
        modes = self.body["state"][:, ANGLE] @ self._grid["modes"][0].T
        return Spiral.from_modes(modes, self.beam.length, self.beam.base_angle)

    def _lay_out(self, twin: BendTwin) -> np.dtype:
        """Choose the grid, and return the layout of the mechanics on it."""
        count = beam_nodes(self.beam, twin)
        self._grid = grid(count)
        return beam_layout(count)

    def _body_fields(self) -> dict[str, Any]:
        return self.beam.fields()

    def _settle(self, body: Batch) -> tuple[Array, Array]:
        bend = settle_beams(body)[:, None]
        return self.beam.base_angle + bend, body["gain"][:, None] * bend

    def _bodies(self) -> Any:
        return self.body.blocks, self._grid

    def _velocity(self) -> Array:
        return self.body["state"][:, RATE] @ self._grid["tip"].T
