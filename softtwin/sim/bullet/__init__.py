"""The arm in PyBullet, with objects and contact. Importing this needs the [bullet] extra."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled.batch import Indices
from softtwin.compiled.random import Keys, stream
from softtwin.errors import InvalidValueError, RigError
from softtwin.physics.arm.model import Arm
from softtwin.sim.arm import ArmTwin
from softtwin.sim.bullet.view import Studio
from softtwin.sim.bullet.world import World
from softtwin.sim.bullet_urdf import Solid
from softtwin.sim.cameras.filming import Images
from softtwin.sim.catalog import twin_of
from softtwin.sim.engine.arm import EngineArm
from softtwin.sim.engine.rig import SHORTEST_STEP
from softtwin.sim.engine.tracker import Tracker
from softtwin.sim.randomization import Randomization

__all__ = ["BulletRig", "Solid"]

MAX_SIZE = 1024


class BulletRig(EngineArm):
    """A batch of arms in PyBullet, each with its own copy of `objects`. The world's frame is the base's.

    The objects that have a mass are the reading's `bodies`. They are tracked with the pose sensor's delay, and
    with its noise at the tip. Randomisation spreads their mass as the arm's, and friction as its damping.
    `longest_step` bounds PyBullet's time step, in s: 0.004 is the quickest, and suits gentle motion.

    `get_state` clears PyBullet's cache of contact points, so a run in contact differs a little from one without it.
    """

    _interval_ticks = 4

    def __init__(
        self,
        twin: ArmTwin | Arm = ArmTwin(),  # noqa: B008  It is immutable.
        size: int = 1,
        randomization: Randomization | None = None,
        objects: Sequence[Solid] = (),
        longest_step: float = 0.002,
    ) -> None:
        whole = twin_of(twin) if isinstance(twin, Arm) else twin
        if not isinstance(whole, ArmTwin):
            raise InvalidValueError(f"PyBullet runs the arm only: give an ArmTwin or an Arm, not {type(twin).__name__}")
        if not (isinstance(objects, Sequence) and all(isinstance(solid, Solid) for solid in objects)):
            raise InvalidValueError(f"objects must be a list of Solid, got {objects!r}")
        self.objects = tuple(objects)
        self._step_limit = float(checks.finite("longest_step", longest_step, SHORTEST_STEP))
        self._studio: Studio | None = None
        super().__init__(whole, checks.whole("the number of arms in PyBullet", size, 1, MAX_SIZE), randomization)

        starts = np.reshape([solid.position for solid in objects if solid.mass], (-1, 3))
        self._starts = np.tile(starts, (size, 1, 1))
        if starts.size:
            self._tracker = Tracker(size, len(starts), whole.pose_sensor, self.arm.length)

    @property
    def world(self) -> World:
        """PyBullet's side of the rig, from the first reset until `close`."""
        if self._engine is None:
            raise RigError("call reset first")
        world: World = self._engine
        return world

    def place(self, positions: ArrayLike, mask: Mask | None = None) -> None:
        """Set where the moving objects start from the next reset on: (B, objects, 3), in m."""
        positions = checks.shaped("positions", checks.vectors("positions", positions, 3), self._starts.shape)
        chosen = checks.mask(mask, self.spec.size)
        self._starts[chosen] = positions[chosen]

    def contact_force(self) -> Array:
        """The force (B, 3) of the objects on each arm, in N."""
        return self.world.contact_forces()

    def picture(self, index: int = 0, marks: Sequence[tuple[Solid, ArrayLike]] = (), size: int = 400) -> Images:
        """A 3D view (size, size, 3) of one arm and its objects. `marks` are more solids, with their positions."""
        index, size = checks.whole("index", index, 0, self.spec.size - 1), checks.whole("size", size, 1, 4096)
        placements = self.world.placements(index) + [(position, (0, 0, 0, 1)) for _, position in marks]
        solids = [*self.objects, *(solid for solid, _ in marks)]
        self._studio = self._studio or Studio(self.arm)
        pose = self._twin.pose_sensor.to_body(self._sensor["true"][index])
        return self._studio.picture(pose, solids, placements, size)

    def set_control_rate(self, control_rate: float) -> None:
        """Set the steps a second, from 10 to 200. A `reset` of the whole batch must follow."""
        super().set_control_rate(control_rate)
        self.close()  # PyBullet's time step changes.

    def close(self) -> None:
        """End PyBullet's servers. A reset starts them again."""
        super().close()
        for part in self._engine, self._studio:
            if part:
                part.close()
        self._engine = self._studio = None

    def _identity(self) -> tuple[Any, ...]:
        return *super()._identity(), self.objects

    def _arrays(self) -> list[Any]:
        return [*super()._arrays(), self._starts]

    def _open_engine(self) -> World:
        self._engine = self._engine or World(self.arm, self.objects, self.spec.size, self.time_step)
        return self.world

    def _restart(self, robots: Indices, seeds: Keys) -> None:
        super()._restart(robots, seeds)
        world = self._open_engine()
        poses, masses = self.body.read("pose", robots), self.body.read("mass", robots)
        factors = np.ones((len(robots), len(self.objects), 2))
        for index in range(len(self.objects)):
            drawn = self._drawn({"mass": 1.0, "damping": 1.0}, stream(seeds, f"object {index}"))
            factors[:, index, 0], factors[:, index, 1] = drawn["mass"], drawn["damping"]
        for robot, pose, mass, factor in zip(robots, poses, masses, factors, strict=True):
            world.restart(robot, pose, mass, self._starts[robot], factor)
        self._hand_over_loads(robots)
        if self._tracker:
            self._tracker.restart(robots, seeds, self._sensor.read("delay", robots), self._starts[robots])

    def _hand_over_loads(self, robots: Indices) -> None:
        payloads, pushes = self.body.read("payload", robots), self.body.read("force", robots)
        for robot, payload, push in zip(robots, payloads, pushes, strict=True):
            self.world.load(robot, payload, push)
