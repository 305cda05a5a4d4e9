"""The arm in PyBullet, with objects and contact. Importing this needs the [bullet] extra.

The air, the material laws and the sensors are the twin's. Inertia, gravity, the payload, pushes and contact
are PyBullet's alone, so the two simulators check each other.

PyBullet integrates by semi-implicit Euler. That is the leapfrog method if its angles are read as half a step
ahead of its rates, and so they are here. Only its gyroscopic terms then stay of first order.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled import Batch, Blocks, any_lane, block, inlined, kernel, load, on_arrays, scratch, store
from softtwin.compiled.batch import Indices
from softtwin.compiled.random import Keys, stream
from softtwin.errors import InvalidValueError, RigError
from softtwin.physics.air.coupling import least_volume, spring_step
from softtwin.physics.air.flow import SMALLEST_VOLUME, AirRecord
from softtwin.physics.arm.model import BELLOWS, Arm
from softtwin.physics.arm.motion import STOP_DAMPING, ArmRecord, applied, joint, response, sweep
from softtwin.physics.sensors import sensor_fields
from softtwin.rig import Reading
from softtwin.sim.arm import ArmRig, ArmTwin
from softtwin.sim.bullet.view import Studio
from softtwin.sim.bullet.world import World
from softtwin.sim.bullet_urdf import Solid
from softtwin.sim.cameras.filming import FilmedRig, Images
from softtwin.sim.catalog import twin_of
from softtwin.sim.randomization import Randomization
from softtwin.sim.readout import (
    DIVERGED,
    FINE,
    PoseSensorRecord,
    apply_setpoints,
    deliver_reading,
    measure_rest,
    sample_pose,
    sensor_layout,
)
from softtwin.sim.stepper import Clock, after_engine_step, before_engine_step, clock_for
from softtwin.sim.twin import RigState
from softtwin.units import ATMOSPHERE

__all__ = ["BulletRig", "Solid"]

MAX_SIZE = 1024

_SHORTEST_STEP = 1e-5
_PHASE_PER_STEP = 0.16
"""The most of the arm's own oscillation, in rad, that one of PyBullet's steps may cover."""
_DAMPING_PER_STEP = 0.5
"""The most of the arm's rate that damping may take in one step, at an end stop. At 1 it is unstable."""


class BulletRig(ArmRig):
    """A batch of arms in PyBullet, each with its own copy of `objects`. The world's frame is the base's.

    The objects that have a mass are the reading's `bodies`. They are tracked with the pose sensor's delay, and
    with its noise at the tip. Randomisation spreads their mass as the arm's, and friction as its damping.
    `longest_step` bounds PyBullet's time step, in s: 0.004 is the quickest, and suits gentle motion.
    """

    copies_robots = False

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
        self._step_limit = float(checks.finite("longest_step", longest_step, _SHORTEST_STEP))
        self._world: World | None = None
        self._studio: Studio | None = None
        super().__init__(whole, checks.whole("the number of arms in PyBullet", size, 1, MAX_SIZE), randomization)

        self._soft = Batch(self.body.blocks.dtype, size)  # The arms without their weight and their loads.
        self._joints, self._torques = np.zeros((size, 4)), np.zeros((size, 2))
        self._earlier_rates = np.zeros((size, 2))
        starts = np.reshape([solid.position for solid in objects if solid.mass], (-1, 3))
        self._starts = np.tile(starts, (size, 1, 1))
        self._tracker = Batch(sensor_layout(starts.size), size) if starts.size else None
        self._tracked = np.zeros((size, 2, *starts.shape))

    @property
    def world(self) -> World:
        """PyBullet's side of the rig, from the first reset until `close`."""
        if self._world is None:
            raise RigError("call reset first")
        return self._world

    def filmed(self) -> FilmedRig:
        """This rig, with the cameras in its bellows."""
        return self._twin.film(self, self._randomization is not None)

    def place(self, positions: ArrayLike, mask: Mask | None = None) -> None:
        """Set where the moving objects start from the next reset on: (B, objects, 3), in m."""
        positions = checks.shaped("positions", checks.vectors("positions", positions, 3), self._starts.shape)
        chosen = checks.mask(mask, self.spec.size)
        self._starts[chosen] = positions[chosen]

    def true_bodies(self) -> Array:
        """Where the moving objects are now, with no noise or delay: (B, objects, 3), in m."""
        return self._tracked[:, 1].copy()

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

    def set_load(
        self, payload: ArrayLike | None = None, tip_force: ArrayLike | None = None, mask: Mask | None = None
    ) -> None:
        """Change the payload (B,) in kg, or the force on the tip (B, 3) in N, until it is set again."""
        super().set_load(payload, tip_force, mask)
        if self._world:
            self._hand_over_loads(np.flatnonzero(checks.mask(mask, self.spec.size)))

    def set_control_rate(self, control_rate: float) -> None:
        """Set the steps a second, from 10 to 200. A `reset` of the whole batch must follow."""
        super().set_control_rate(control_rate)
        self.close()  # PyBullet's time step changes.

    def get_state(self) -> RigState:
        """Copy all that changes as the rig runs, so that `set_state` can return to this moment exactly.

        It clears PyBullet's cache of contact points, so a run in contact differs a little from one with no snapshot.
        """
        return super().get_state()._replace(engine=self._world and self._world.get_state())

    def set_state(self, state: RigState) -> None:
        """Return to a state that `get_state` gave, on this rig or on one that was built in the same way."""
        super().set_state(state)
        if state.engine:
            self._open_world().set_state(state.engine)

    def close(self) -> None:
        """End PyBullet's servers. A reset starts them again."""
        super().close()
        for part in self._world, self._studio:
            if part:
                part.close()
        self._world = self._studio = None

    def _clock_for(self, rate: float) -> Clock:
        air, damping = self._twin.pneumatics, (1 + STOP_DAMPING) * self._decay
        fastest = max(self.arm.fastest_rate(air.max_pressure) / _PHASE_PER_STEP, damping / _DAMPING_PER_STEP)
        longest = min(self._step_limit, 1 / fastest)
        if self._stiff:  # PyBullet's step is fixed, so it must resolve the gas in a folded bellow.
            gas = air.chamber.polytropic_index * (air.supply_pressure + ATMOSPHERE) / air.chamber.volume
            longest = min(longest, max(on_arrays(spring_step)(gas / SMALLEST_VOLUME, self._response), _SHORTEST_STEP))
        return clock_for(rate, 1 if self._stiff else self._interval_ticks, float(longest), equal=True)

    def _identity(self) -> tuple[Any, ...]:
        return *super()._identity(), self.objects, self._clock

    def _arrays(self) -> list[Any]:
        batches = [part.blocks.view(np.uint8) for part in (self._soft, self._tracker) if part]
        return [*super()._arrays(), *batches, self._joints, self._earlier_rates, self._starts, self._tracked]

    def _open_world(self) -> World:
        step = self.spec.dt / (self._clock.intervals * self._clock.substeps)
        self._world = self._world or World(self.arm, self.objects, self.spec.size, step)
        return self._world

    def _restart(self, robots: Indices, seeds: Keys) -> None:
        super()._restart(robots, seeds)
        world = self._open_world()
        self._soft.insert(robots, self._unloaded(robots))
        poses, masses = self.body.read("pose", robots), self.body.read("mass", robots)
        self._joints[robots], self._earlier_rates[robots] = 0.0, 0.0
        self._joints[robots, ::2] = poses

        factors = np.ones((len(robots), len(self.objects), 2))
        for index in range(len(self.objects)):
            drawn = self._drawn({"mass": 1.0, "damping": 1.0}, stream(seeds, f"object {index}"))
            factors[:, index, 0], factors[:, index, 1] = drawn["mass"], drawn["damping"]
        for robot, pose, mass, factor in zip(robots, poses, masses, factors, strict=True):
            world.restart(robot, pose, mass, self._starts[robot], factor)
        self._hand_over_loads(robots)
        if self._tracker:
            self._tracker.insert(robots, self._tracker_at_rest(robots, seeds, self._tracker.blocks.dtype))

    def _unloaded(self, robots: Indices) -> Batch:
        arms = Batch(self.body.blocks.dtype, len(robots))
        arms.write(**{name: self.body.read(name, robots) for name in arms.names if name not in ("gravity", "force")})
        return arms

    def _tracker_at_rest(self, robots: Indices, seeds: Keys, fields: np.dtype) -> Batch:
        tracker, sensor, length = Batch(fields, len(robots)), self._twin.pose_sensor, self.arm.length
        starts = self._starts[robots]
        flat = starts.reshape(len(robots), -1)
        tracker.write(**sensor_fields(sensor.replace(noise=sensor.noise * length, resolution=0.0)))
        tracker.write(delay=self._sensor.read("delay", robots), generator=stream(seeds, "body noise"))
        tracker.write(true=flat, gain=1.0)
        measure_rest(0, len(tracker.blocks), tracker.blocks)
        self._tracked[robots] = np.stack([tracker["measured"].reshape(starts.shape), starts], axis=1)
        return tracker

    def _hand_over_loads(self, robots: Indices) -> None:
        payloads, pushes = self.body.read("payload", robots), self.body.read("force", robots)
        for robot, payload, push in zip(robots, payloads, pushes, strict=True):
            self.world.load(robot, payload, push)

    def _advance(self, first: int, last: int, setpoints: Array, out: Array) -> int:
        world, joints, torques, clock = self.world, self._joints, self._torques, self._clock
        begin, end = (tick * clock.intervals * clock.substeps // clock.ticks for tick in (first, last))
        fixed = self._soft.blocks, self.air.blocks, self._sensor.blocks, self._timing, self._stiff or None
        arrays = setpoints, joints, self._earlier_rates, torques, out
        status = FINE
        for count in range(begin, end):
            status |= _between_steps(*fixed, count, count > begin, True, *arrays)
            world.step(torques, joints)
        status |= _between_steps(*fixed, end, True, False, *arrays)
        if self._tracker:
            report = np.empty((self.spec.size, 3 + 2 * BELLOWS + self._tracked[0].size))
            status |= _track(self.air.blocks, self._tracker.blocks, clock, first, last, world.positions(), report)
            if last == clock.ticks:
                self._tracked = report[:, 3 + 2 * BELLOWS :].reshape(self._tracked.shape)
        return status

    def _velocity(self) -> Array:
        return self._joints[:, 1::2].copy()

    def _reading(self, out: Array) -> Reading:
        reading = super()._reading(out)
        if not self._tracker:
            return reading
        return reading._replace(bodies=self._tracked[:, 0].copy(), bodies_age=reading.pose_age)


@kernel
def _between_steps(
    arms: Blocks[ArmRecord],
    airs: Blocks[AirRecord],
    sensors: Blocks[PoseSensorRecord],
    timing: tuple[Any, ...],
    stiff: bool | None,
    count: int,
    after: bool,
    before: bool,
    setpoints: Array,
    joints: Array,
    earlier_rates: Array,
    torques: Array,
    out: Array,
) -> int:
    """Take in the `joints` that come `after` PyBullet's step `count` − 1, and write the `torques` `before` the next.

    `stiff` is True or None. With None, the code for stiff air is not compiled.
    """
    clock = Clock(*timing)
    steps = clock.intervals * clock.substeps
    status, step = FINE, 1 / (clock.rate * steps)
    for index in range(len(arms)):
        arm, air, sensor = block(arms, index), block(airs, index), block(sensors, index)
        status |= _take_joints(arm, joints, index, 0.5 * step)
        rates = scratch(air.swept)
        if stiff is None:
            least = None
        else:
            least = least_volume(air, response(arm, air.max_pressure), step)
            sweep(arm, arm.swept, rates)
        if after:
            after_engine_step(air, sensor, clock, count - 1, arm.swept, arm.pose, least)
        if count == 0:
            apply_setpoints(air, setpoints, index)
        if before:
            before_engine_step(air, clock, count, rates, least)
            _give_torques(arm, air, joints, earlier_rates, torques, index, 0.5 * step)
        if count == steps:
            status |= deliver_reading(air, sensor, clock.rate, out, index)
    return status


@inlined
def _take_joints(arm: ArmRecord, joints: Array, index: int, half: float) -> int:
    """Set the arm's pose and rate from PyBullet's joints, which are `half` a step ahead. Return FINE or DIVERGED."""
    status = FINE
    for axis in range(2):
        arm.rate[axis] = load(joints, index, 2 * axis + 1)
        arm.pose[axis] = load(joints, index, 2 * axis) - half * arm.rate[axis]
        if any_lane(abs(arm.pose[axis]) > arm.limit + math.pi):  # Bullet caps rates, so nothing overflows.
            status = DIVERGED
    return status


@inlined
def _give_torques(
    arm: ArmRecord, air: AirRecord, joints: Array, earlier_rates: Array, torques: Array, index: int, half: float
) -> None:
    """Write the torques of the bellows and the joint for PyBullet's next step."""
    angles = load(joints, index, 0), load(joints, index, 2)
    bellows = applied(arm, air.mean, angles[0], angles[1])
    for axis, (spring, damping) in enumerate(joint(arm, angles[0], angles[1], 2.0 * half)):
        midway_rate = 1.5 * arm.rate[axis] - 0.5 * load(earlier_rates, index, axis)
        store(torques, index, axis, bellows[axis] - spring - damping * midway_rate)
        store(earlier_rates, index, axis, arm.rate[axis])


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
