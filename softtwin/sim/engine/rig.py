"""The base class of the rigs whose mechanics an outside engine moves."""

from abc import abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from softtwin import checks
from softtwin.checks import Array, Mask
from softtwin.compiled import Batch, on_arrays
from softtwin.compiled.batch import Indices
from softtwin.errors import RigError
from softtwin.physics.air.coupling import Bounds, spring_step
from softtwin.rig import Reading
from softtwin.sim.cameras.filming import FilmedRig
from softtwin.sim.engine.exchange import Exchange, compile_exchange
from softtwin.sim.engine.tracker import Tracker
from softtwin.sim.stepper import Clock, clock_for
from softtwin.sim.twin import RigState, TwinRig
from softtwin.units import ATMOSPHERE

SHORTEST_STEP = 1e-5


class Engine(Protocol):
    """An engine's side of a rig: a batch of robots, each in its own copy of a scene."""

    table: Array
    """The joints' positions, rates and torques, with a row for each robot."""
    columns: NDArray[np.intp]
    """Where in a row each joint has those three, of shape (joints, 3)."""

    def step(self) -> None:
        """Take one step under the torques in `table`, and write the joints there."""

    def positions(self) -> Array:
        """The positions of the moving objects in the base's frame, of shape (B, 3 × objects)."""

    def get_state(self) -> Any:
        """Copy the state."""

    def set_state(self, state: Any) -> None:
        """Return to a state that `get_state` gave."""


class EngineRig(TwinRig):
    """A twin's rig with its mechanics replaced by an engine's. It goes before that rig among a class's bases."""

    copies_robots = False

    _exchange: ClassVar[Exchange]
    _step_limit = np.inf
    """The longest step that the user allows, in s."""
    _tracker: Tracker | None = None
    _engine: Any = None
    """The `Engine`, while it is open."""

    def filmed(self) -> FilmedRig:
        """This rig, with its robot's cameras."""
        return self._twin.film(self, self._randomization is not None)

    def true_bodies(self) -> Array:
        """Where the moving objects are now, with no noise or delay: (B, objects, 3), in m."""
        return self._tracker.positions[:, 1].copy() if self._tracker else np.zeros((self.spec.size, 0, 3))

    def set_load(
        self, payload: ArrayLike | None = None, tip_force: ArrayLike | None = None, mask: Mask | None = None
    ) -> None:
        """Change the payload (B,) in kg, or the force on the tip (B, 2 or 3) in N, until it is set again."""
        super().set_load(payload, tip_force, mask)
        if self._engine:
            self._hand_over_loads(np.flatnonzero(checks.mask(mask, self.spec.size)))

    def step_by_ticks(self, *_: Any, **__: Any) -> Reading:
        """An engine cannot stop at every tick of the air."""
        raise RigError("a rig in an outside engine cannot step by ticks: use its twin")

    def get_state(self) -> RigState:
        """Copy all that changes as the rig runs, so that `set_state` can return to this moment exactly."""
        return super().get_state()._replace(engine=self._engine and self._engine.get_state())

    def set_state(self, state: RigState) -> None:
        """Return to a state that `get_state` gave, on this rig or on one that was built in the same way."""
        super().set_state(state)
        if state.engine:
            self._open_engine().set_state(state.engine)

    @property
    def time_step(self) -> float:
        """The engine's time step, in s."""
        return self.spec.dt / (self._clock.intervals * self._clock.substeps)

    @abstractmethod
    def _open_engine(self) -> Engine:
        """Return the engine, which is started if need be."""

    @abstractmethod
    def _hand_over_loads(self, robots: Indices) -> None:
        """Give the engine the payloads and the tip forces of these robots."""

    @abstractmethod
    def _own_batches(self) -> list[Batch]:
        """The state that the exchange keeps beside the twin's."""

    @abstractmethod
    def _resolving_step(self) -> float:
        """The longest step that resolves the robot's motion, in s."""

    def _gas_step(self, response: Bounds, share: float) -> float:
        """The longest step that resolves the gas in a chamber that has shrunk to this share of its volume, in s."""
        if not self._stiff:
            return np.inf
        air = self._twin.pneumatics
        gas = air.chamber.polytropic_index * (air.supply_pressure + ATMOSPHERE) / (share * air.chamber.volume)
        return max(float(on_arrays(spring_step)(gas, response)), SHORTEST_STEP)

    def _clock_for(self, rate: float) -> Clock:
        longest = min(self._step_limit, self._resolving_step())
        return clock_for(rate, 1 if self._stiff else self._interval_ticks, float(longest), equal=True)

    def _identity(self) -> tuple[Any, ...]:
        return *super()._identity(), self._clock

    def _arrays(self) -> list[Any]:
        own = [part.blocks.view(np.uint8) for part in self._own_batches()]
        return [*super()._arrays(), *own, *(self._tracker.arrays() if self._tracker else ())]

    def _advance(self, first: int, last: int, setpoints: Array, out: Array) -> int:
        engine, clock, between_steps = self._engine, self._clock, compile_exchange(self._exchange, self._stiff)
        begin, end = (tick * clock.intervals * clock.substeps // clock.ticks for tick in (first, last))
        ours = self._bodies(), self.air.blocks, self._sensor.blocks, self._timing
        arguments = *ours, engine.table, engine.columns, setpoints, out
        for count in range(begin, end):
            if status := between_steps(*arguments, count, count > begin, True):
                return status
            engine.step()
        status = between_steps(*arguments, end, True, False)
        if self._tracker:
            status |= self._tracker.follow(self.air, clock, first, last, engine.positions())
        return status

    def reading_in(self, out: Array) -> Reading:
        reading = super().reading_in(out)
        if not self._tracker:
            return reading
        return reading._replace(bodies=self._tracker.positions[:, 0].copy(), bodies_age=reading.pose_age)
