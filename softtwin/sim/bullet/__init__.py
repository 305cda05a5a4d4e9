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
from softtwin.compiled import Batch, Record, any_lane, block, inlined, kernel, load, scratch, store
from softtwin.compiled.batch import Indices
from softtwin.compiled.random import Keys, stream
from softtwin.errors import InvalidValueError, RigError
from softtwin.physics.air.coupling import begin_tick, compress, end_tick, flow, least_volume, spring_step
from softtwin.physics.air.flow import SMALLEST_VOLUME, TICK, follow, tick
from softtwin.physics.arm.model import BELLOWS, Arm
from softtwin.physics.arm.motion import STOP_DAMPING, applied, joint, response, sweep
from softtwin.physics.material import relaxation
from softtwin.physics.sensors import sensor_fields
from softtwin.rig import STEP, Reading
from softtwin.sim.arm import ArmRig, ArmTwin
from softtwin.sim.bullet.view import Studio
from softtwin.sim.bullet.world import World
from softtwin.sim.bullet_urdf import Solid
from softtwin.sim.cameras.bellow.pictures import BellowCameras
from softtwin.sim.cameras.filming import FilmedRig, Images
from softtwin.sim.catalog import twin_of
from softtwin.sim.randomization import Randomization
from softtwin.sim.readout import DIVERGED, FINE, STEP_TICKS, begin, finish, measure_rest, sensor_layout, watch
from softtwin.units import ATMOSPHERE

__all__ = ["BulletRig", "Solid"]

MAX_SIZE = 1024

_TICKS = 4
"""Ticks of the air in one interval of the mechanics."""
_INTERVALS = round(STEP / TICK / _TICKS)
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
        super().__init__(whole, checks.whole("the number of arms in PyBullet", size, 1, MAX_SIZE), randomization)
        self.objects = tuple(objects)
        arm = self.arm
        damping = (1 + STOP_DAMPING) * self._decay
        rate = max(arm.fastest_rate(self.spec.max_pressure) / _PHASE_PER_STEP, damping / _DAMPING_PER_STEP)
        rate = max(rate, 1 / float(checks.finite("longest_step", longest_step, _SHORTEST_STEP)))
        self._substeps = math.ceil(_TICKS * TICK * rate)
        self._stiff = self._is_stiff(self._response, _TICKS * TICK, self._decay)
        if self._stiff:  # PyBullet's step is fixed, so it must resolve the gas in a folded bellow.
            air = whole.pneumatics
            gas = air.chamber.polytropic_index * (air.supply_pressure + ATMOSPHERE) / air.chamber.volume
            step = max(spring_step(gas / SMALLEST_VOLUME, self._response), _SHORTEST_STEP)
            self._substeps = _TICKS * math.ceil(TICK * max(rate, 1 / step))
        self._world: World | None = None
        self._studio: Studio | None = None

        self._soft = Batch(self._body.blocks.dtype, size)  # The arms without their weight and their loads.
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
        twin: Any = self._twin
        built = self._randomization is not None
        cameras = BellowCameras(twin.vision, self.arm.bellow_angles, twin.damage, self.spec.size, built)
        return FilmedRig(self, cameras, twin.vision.timing)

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
        return self._studio.picture(self._sensor["true"][index], solids, placements, size)

    def set_load(
        self, payload: ArrayLike | None = None, tip_force: ArrayLike | None = None, mask: Mask | None = None
    ) -> None:
        """Change the payload (B,) in kg, or the force on the tip (B, 3) in N, until it is set again."""
        super().set_load(payload, tip_force, mask)
        if self._world:
            self._hand_over_loads(np.flatnonzero(checks.mask(mask, self.spec.size)))

    def close(self) -> None:
        """End PyBullet's servers. A reset starts them again."""
        super().close()
        for part in self._world, self._studio:
            if part:
                part.close()
        self._world = self._studio = None

    def _restart(self, robots: Indices, seeds: Keys) -> None:
        super()._restart(robots, seeds)
        step = _TICKS * TICK / self._substeps
        self._world = self._world or World(self.arm, self.objects, self.spec.size, step)
        self._soft.insert(robots, self._unloaded(robots))
        poses, masses = self._body.read("pose", robots), self._body.read("mass", robots)
        self._joints[robots], self._earlier_rates[robots] = 0.0, 0.0
        self._joints[robots, ::2] = poses

        factors = np.ones((len(robots), len(self.objects), 2))
        for index in range(len(self.objects)):
            drawn = self._drawn({"mass": 1.0, "damping": 1.0}, stream(seeds, f"object {index}"))
            factors[:, index, 0], factors[:, index, 1] = drawn["mass"], drawn["damping"]
        for robot, pose, mass, factor in zip(robots, poses, masses, factors, strict=True):
            self._world.restart(robot, pose, mass, self._starts[robot], factor)
        self._hand_over_loads(robots)
        if self._tracker:
            self._tracker.insert(robots, self._tracker_at_rest(robots, seeds, self._tracker.blocks.dtype))

    def _unloaded(self, robots: Indices) -> Batch:
        arms = Batch(self._body.blocks.dtype, len(robots))
        arms.write(**{name: self._body.read(name, robots) for name in arms.names if name not in ("gravity", "force")})
        return arms

    def _tracker_at_rest(self, robots: Indices, seeds: Keys, fields: np.dtype) -> Batch:
        tracker, sensor, length = Batch(fields, len(robots)), self._twin.pose_sensor, self.arm.length
        starts = self._starts[robots]
        flat = starts.reshape(len(robots), -1)
        tracker.write(**sensor_fields(sensor.replace(noise=sensor.noise * length, resolution=0.0)))
        tracker.write(delay=self._sensor.read("delay", robots), generator=stream(seeds, "body noise"))
        tracker.write(true=flat, history=flat[:, None])
        measure_rest(0, len(tracker.blocks), tracker.blocks)
        self._tracked[robots] = np.stack([tracker["measured"].reshape(starts.shape), starts], axis=1)
        return tracker

    def _hand_over_loads(self, robots: Indices) -> None:
        payloads, pushes = self._body.read("payload", robots), self._body.read("force", robots)
        for robot, payload, push in zip(robots, payloads, pushes, strict=True):
            self.world.load(robot, payload, push)

    def _advance(self, setpoints: Array, out: Array) -> int:
        world, joints, torques, substeps = self.world, self._joints, self._torques, self._substeps
        parts = self._soft.blocks, self._air.blocks, self._sensor.blocks
        arrays = setpoints, joints, self._earlier_rates, torques, out
        steps = _INTERVALS * substeps
        between = _between_stiff_steps if self._stiff else _between_steps
        status = FINE
        for done in range(steps):
            status |= between(*parts, done, substeps, *arrays)
            world.step(torques, joints)
        status |= between(*parts, steps, substeps, *arrays)
        if self._tracker:
            report = np.empty((self.spec.size, 3 + 2 * BELLOWS + self._tracked[0].size))
            status |= _track(self._air.blocks, self._tracker.blocks, world.positions(), report)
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
    arms: Any,
    airs: Any,
    sensors: Any,
    done: int,
    substeps: int,
    setpoints: Array,
    joints: Array,
    earlier_rates: Array,
    torques: Array,
    out: Array,
) -> int:
    """Take in `joints` after `done` of PyBullet's steps. Write the next step's `torques`, or after the last, `out`."""
    status, half = FINE, 0.5 * _TICKS * TICK / substeps
    interval, within = divmod(done, substeps)
    for index in range(len(arms)):
        arm, air, sensor = block(arms, index), block(airs, index), block(sensors, index)
        status |= _take_joints(arm, joints, index, half)
        if done == 0:
            begin(air, setpoints, index)
        elif within == 0:
            follow(air, arm.swept)
            watch(sensor, arm.pose, interval - 1, _INTERVALS)
        if interval == _INTERVALS:
            status |= finish(air, sensor, out, index)
            continue
        if within == 0:
            for count in range(_TICKS):
                tick(air, count, _TICKS, 0.5 / substeps)
        _give_torques(arm, air, joints, earlier_rates, torques, index, half)
    return status


@kernel
def _between_stiff_steps(
    arms: Any,
    airs: Any,
    sensors: Any,
    done: int,
    substeps: int,
    setpoints: Array,
    joints: Array,
    earlier_rates: Array,
    torques: Array,
    out: Array,
) -> int:
    """`_between_steps` for stiff air, which meets the mechanics at each of PyBullet's steps."""
    status, step = FINE, _TICKS * TICK / substeps
    count, within = divmod(done, substeps // _TICKS)
    for index in range(len(arms)):
        arm, air, sensor = block(arms, index), block(airs, index), block(sensors, index)
        status |= _take_joints(arm, joints, index, 0.5 * step)
        rates, least = scratch(air.swept), least_volume(air, response(arm, air.max_pressure), step)
        sweep(arm, air.swept, rates)
        compress(air, least)
        if done == 0:
            begin(air, setpoints, index)
        elif within == 0:
            end_tick(air)
            watch(sensor, arm.pose, count - 1, STEP_TICKS)
        if count == STEP_TICKS:
            status |= finish(air, sensor, out, index)
            continue
        if within == 0:
            begin_tick(air)
        flow(air, rates, 0.0 * least + step, least)
        _give_torques(arm, air, joints, earlier_rates, torques, index, 0.5 * step)
    return status


@inlined
def _take_joints(arm: Record, joints: Array, index: int, half: float) -> int:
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
    arm: Record, air: Record, joints: Array, earlier_rates: Array, torques: Array, index: int, half: float
) -> None:
    """Write the torques of the bellows and the joint for PyBullet's next step."""
    angles = load(joints, index, 0), load(joints, index, 2)
    bellows = applied(arm, air.mean, angles[0], angles[1])
    for axis in range(2):
        spring, damping = joint(arm, axis, angles[axis], relaxation(arm, half))
        midway_rate = 1.5 * arm.rate[axis] - 0.5 * load(earlier_rates, index, axis)
        store(torques, index, axis, bellows[axis] - spring - damping * midway_rate)
        store(earlier_rates, index, axis, arm.rate[axis])


@kernel
def _track(airs: Any, trackers: Any, positions: Array, out: Array) -> int:
    """Pass the objects' positions through a pose sensor. `out` ends with those measured, and then the true ones."""
    status = FINE
    for index in range(len(trackers)):
        tracker = block(trackers, index)
        for k in range(len(tracker.measured)):
            tracker.measured[k] = load(positions, index, k)
        watch(tracker, tracker.measured, 0, 1)
        status |= finish(block(airs, index), tracker, out, index)
    return status
