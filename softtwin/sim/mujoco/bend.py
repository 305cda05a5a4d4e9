"""The bending actuator in MuJoCo."""

import mujoco
import numpy as np

from softtwin.physics.contact.obstacles import check_placement
from softtwin.physics.curves.spiral import Spiral
from softtwin.sim.bend import BendRig, BendTwin
from softtwin.sim.mujoco.chain_rig import ChainRig
from softtwin.sim.mujoco.chains import Chain, add_beam, links_for, refinement_for
from softtwin.sim.mujoco.scene import upright

_THINNEST = 2e-4
"""The radius of a beam that has none, as a share of its length."""


class MujocoBend(ChainRig, BendRig):
    """A batch of actuators in MuJoCo. Their plane is the world's x-z plane."""

    _dimensions = 2

    @staticmethod
    def build(base: mujoco.MjsBody, twin: BendTwin, links: int | None = None) -> list[Chain]:
        """Add the beam to `base`, which takes the beam's frame."""
        beam, highest = twin.beam, twin.usable_pressure
        base.quat = upright((0.0, -beam.gravity or -1.0, 0.0))
        if links is None:
            bend = abs(beam.equilibrium(np.linspace(0, highest, 5)).modes[:, 0]).max()
            links = links_for(bend, 1, refinement_for(beam))
        return [add_beam(base, beam, links=links)]

    def shape(self) -> Spiral:
        """The true shapes now, as a spiral of shape (B,)."""
        return Spiral.from_modes(self._chain_modes(0)[:, 0, :, 0], self.beam.length, self.beam.base_angle)

    def _as_built(self, twin: BendTwin) -> BendTwin:
        """Among obstacles, a beam with no radius is as thin as the twin's. Elsewhere it gets an assumed one."""
        beam = twin.beam
        check_placement(self.obstacles, beam.radius, (np.cos(beam.base_angle), np.sin(beam.base_angle)), beam.length)
        return twin.replace(beam={"radius": _THINNEST * beam.length}) if self.obstacles and not beam.radius else twin

    def _rest_shapes(self) -> list[Spiral]:
        return [BendRig.shape(self)]
