"""What the twins of all robots share: their parameters' outline, and the rig that steps them."""

from abc import ABC, abstractmethod
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled import Batch, run_blocks
from softtwin.compiled.batch import Indices, pieces
from softtwin.compiled.random import Keys, Seed, seeds_for, stream
from softtwin.errors import InvalidValueError, RigError, SolverError, unknown
from softtwin.parameters import Parameters
from softtwin.physics.air.coupling import Response, is_stiff
from softtwin.physics.air.flow import SMALLEST_VOLUME, air_layout, start_at
from softtwin.physics.air.pneumatics import Pneumatics
from softtwin.physics.sensors import PoseSensor, sensor_fields
from softtwin.rig import Reading, RigSpec, TrueState
from softtwin.sim.calibration import Calibration
from softtwin.sim.cameras.filming import FilmedRig
from softtwin.sim.randomization import Randomization
from softtwin.sim.readout import STEP_TICKS, measure_rest, report, sensor_layout

MAX_SIZE = 1_000_000


class Twin(Parameters):
    """The whole description of one robot: mechanics, air and sensors."""

    robot: str
    pneumatics: Pneumatics
    pose_sensor: PoseSensor = PoseSensor()
    calibration: Calibration | None = None

    @abstractmethod
    def rig(self, size: int = 1, randomization: Randomization | None = None) -> "TwinRig":
        """A batch of `size` simulated robots."""

    def filmed(self, size: int = 1, randomization: Randomization | None = None) -> FilmedRig:
        """The same, with the robot's cameras."""
        raise InvalidValueError(f"the twin of the {self.robot} robot has no cameras")


class TwinRig(ABC):
    """A `SimulatedRig` on the compiled physics. A subclass supplies the mechanics."""

    chambers: int
    pose_size: ClassVar[int]
    force_size: ClassVar[int]
    _stiff: bool
    """Whether the air needs the short steps of `coupling`."""

    def __init__(self, twin: Twin, body: np.dtype, size: int, randomization: Randomization | None) -> None:
        size = checks.whole("the number of robots", size, 1, MAX_SIZE)
        limit = twin.pneumatics.max_pressure
        self.spec = RigSpec(twin.robot, self.chambers, self.pose_size, limit, "simulated", size, twin)
        if randomization and twin.calibration:
            chosen = {name: getattr(randomization, name) for name in randomization.model_fields_set}
            randomization = twin.calibration.uncertainty.replace(**chosen)
        self._twin, self._randomization = twin, randomization
        self._body = Batch(body, size)
        self._air = Batch(air_layout(self.chambers), size)
        self._sensor = Batch(sensor_layout(self.pose_size), size)
        self._ready = False
        edges = np.cumsum([3, self.chambers, self.chambers, self.pose_size, self.pose_size]).tolist()
        self._columns = [np.s_[:, first:last] for first, last in pairwise(edges)]
        self._shape = (size, edges[-1])

    def reset(self, seed: Seed | None = None, mask: Mask | None = None) -> Reading:
        """Put the robots in `mask`, or all, vented and at rest under their loads."""
        seeds, mask = seeds_for(seed, self.spec.size), checks.mask(mask, self.spec.size)
        if not (self._ready or mask.all()):
            raise RigError("the first reset must be of the whole batch")
        for robots in pieces(mask):
            self._restart(robots, seeds[robots])
        self._ready = True
        out = np.empty(self._shape)
        run_blocks(report, self.spec.size, 1e-8, self._air.blocks, self._sensor.blocks, out)
        return self._reading(out)

    def step(self, setpoints: ArrayLike) -> Reading:
        """Apply setpoints of shape (B, chambers), in Pa gauge, for one step."""
        if not self._ready:
            raise RigError("call reset before step")
        setpoints = checks.table("setpoints", setpoints, self.spec.size, self.chambers)
        out = np.empty(self._shape)
        if self._advance(setpoints, out):
            self._ready = False
            raise SolverError(
                "the twin cannot follow this motion: its loads or pressures are far too large for its "
                "stiffness, damping and mass"
            )
        return self._reading(out)

    def close(self) -> None:
        """A twin holds nothing that needs releasing."""
        self._ready = False

    def set_load(
        self, payload: ArrayLike | None = None, tip_force: ArrayLike | None = None, mask: Mask | None = None
    ) -> None:
        """Change the payload (B,) in kg, or the force on the tip (B, 2 or 3) in N, until it is set again.

        A force of 0 takes the force away.
        """
        size, loads = self.spec.size, {}
        if payload is not None:
            loads["payload"] = checks.shaped("payload", checks.finite("payload", payload, 0.0), (size,))
        if tip_force is not None:
            force = checks.finite("tip_force", tip_force)
            force = force if force.ndim == 0 and force == 0 else checks.vectors("tip_force", force, self.force_size)
            loads["force"] = checks.shaped("tip_force", force, (size, self.force_size))
        self._body.write(checks.mask(mask, size), **loads)

    def true_state(self) -> TrueState:
        """The state now, with no noise or delay."""
        return TrueState(self._sensor["true"], self._velocity(), self._air["pressure"], self._body["payload"])

    def plant(self, name: str) -> Array:
        """Each robot's value of a randomised parameter, such as "stiffness", "gain" or "delay"."""
        for part in (self._body, self._air, self._sensor):
            if name in part.names:
                return part[name]
        raise unknown("parameter", name, self._body.names + self._air.names + self._sensor.names)

    @abstractmethod
    def _body_fields(self) -> dict[str, Any]:
        """The mechanics' parameters, as fields of their layout."""

    @abstractmethod
    def _settle(self, body: Batch) -> tuple[Array, Array]:
        """Put `body` at rest with no pressure. Return its poses, and the volumes that it has swept."""

    def _advance(self, setpoints: Array, out: Array) -> int:
        """Run one step, and return its status."""
        return self._stiff_ticks(0, STEP_TICKS, setpoints, out) if self._stiff else self._whole_ticks(setpoints, out)

    @abstractmethod
    def _whole_ticks(self, setpoints: Array, out: Array) -> int:
        """Run one step with several ticks of the air to each step of the mechanics."""

    @abstractmethod
    def _stiff_ticks(self, first: int, last: int, setpoints: Array, out: Array) -> int:
        """Run these ticks of a step with `stiff_ticks`."""

    def _is_stiff(self, response: Response, interval: float, decay: float = 0.0) -> bool:
        """`is_stiff` for this twin. A folded chamber already leaves a margin for the usual randomisation."""
        margin = max(SMALLEST_VOLUME * self._randomization.stiffening(), 1.0) if self._randomization else 1.0
        return is_stiff(SimpleNamespace(**self._twin.pneumatics.fields()), response, interval, decay, margin)

    @abstractmethod
    def _velocity(self) -> Array:
        """The rate of the pose."""

    def _restart(self, robots: Indices, seeds: Keys) -> None:
        body = Batch(self._body.blocks.dtype, len(seeds))
        loads = {name: self._body.read(name, robots) for name in ("payload", "force")}
        body.write(**self._drawn(self._body_fields(), seeds), **loads)
        pose, swept = self._settle(body)
        self._body.insert(robots, body)

        air = Batch(self._air.blocks.dtype, len(seeds))
        air.write(**self._drawn(self._twin.pneumatics.fields(), seeds), generator=stream(seeds, "pressure noise"))
        start_at(air, swept)
        self._air.insert(robots, air)

        sensor, given = Batch(self._sensor.blocks.dtype, len(seeds)), self._twin.pose_sensor
        sensor.write(**self._drawn({**sensor_fields(given), "delay": given.delay}, seeds))
        sensor.write(generator=stream(seeds, "pose noise"), true=pose, history=pose[:, None])
        run_blocks(measure_rest, sensor.size, 1e-8, sensor.blocks)
        self._sensor.insert(robots, sensor)

    def _drawn(self, fields: dict[str, Any], seeds: Keys) -> dict[str, Any]:
        return self._randomization.apply(fields, seeds) if self._randomization else fields

    def _reading(self, out: Array) -> Reading:
        setpoints, pressures, pose, true_pose = self._columns
        return Reading(out[:, 0], out[setpoints], out[pressures], out[:, 1], out[pose], out[:, 2], out[true_pose])
