"""The trunk in MuJoCo."""

import mujoco
import numpy as np

from softtwin.physics.contact.obstacles import check_placement
from softtwin.physics.curves.backbone import Backbone
from softtwin.sim.mujoco.chain_rig import ChainRig
from softtwin.sim.mujoco.chains import Chain, add_trunk, links_for, refinement_for
from softtwin.sim.mujoco.scene import upright
from softtwin.sim.trunk import TrunkRig, TrunkTwin


class MujocoTrunk(ChainRig, TrunkRig):
    """A batch of trunks in MuJoCo."""

    @staticmethod
    def build(base: mujoco.MjsBody, twin: TrunkTwin, links: int | None = None) -> list[Chain]:
        """Add the trunk to `base`, which takes the trunk's frame."""
        trunk, air = twin.trunk, twin.pneumatics
        base.quat = upright(trunk.gravity)
        if links is None:
            limits = air.min_pressure, twin.usable_pressure
            modes = trunk.equilibrium(np.random.default_rng(0).choice(limits, (16, trunk.chambers))).modes
            bend = np.linalg.norm(modes[:, :, 0, :3], axis=-1).max(axis=0).sum()
            links = links_for(bend, len(trunk.segments), refinement_for(trunk))
        return [add_trunk(base, trunk, links=links)]

    def shape(self) -> Backbone:
        """The true shapes now, as a backbone of shape (B,)."""
        return self.trunk.backbone(self._chain_modes(0))

    def _as_built(self, twin: TrunkTwin) -> TrunkTwin:
        check_placement(self.obstacles, twin.trunk.segments[0].radius, (0.0, 0.0, 1.0), twin.trunk.length)
        return twin

    def _rest_shapes(self) -> list[Backbone]:
        return [TrunkRig.shape(self)]
