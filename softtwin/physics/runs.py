"""How `simulate` starts from an earlier result, for every robot.

A result shows only poses or shapes. It also keeps a `Source`: the robot, the inputs, and the solver's whole state
after the last sample. The state at an earlier sample is found, when it is asked for, by simulating up to that sample
again. So a motion stores no velocities or material states along the way.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled import Batch
from softtwin.compiled.batch import Indices
from softtwin.errors import InvalidValueError
from softtwin.physics.contact.obstacles import Obstacles
from softtwin.physics.contact.result import Contacts
from softtwin.physics.material import MEMORIES

ROWS = 4 + MEMORIES
"""The number of rows in each robot's `State.values`."""


class State(NamedTuple):
    """The whole state of some robots, in a form that is the same on every grid. Each part has a row for each robot."""

    values: Array
    """The strains, their rates, and the states of creep and hysteresis, of shape (robots, ROWS, ..., terms).

    Along a body that bends, the last axis is a Legendre series.
    """
    step: Any
    """The solver's next time step in s, or zero to let it choose."""
    nodes: Any
    """The node count of the grid that each robot was solved on, or zero. It does not continue on a coarser one."""

    def of(self, robots: Indices) -> "State":
        """Return the state of some of the robots."""
        return State(*(part[robots] for part in self))


class Mechanics(Protocol):
    """The methods of a robot that let its `simulate` start from an earlier result."""

    def _integrate(self, run: "Run") -> Any:
        """Simulate `run`, and append the solver's batches to `run.ends`."""

    def _state(self, batch: Batch) -> State:
        """Read the state of one of those batches."""

    def _at_rest(self, result: Any) -> tuple[tuple[int, ...], Array]:
        """Return the batch shape of a result of `equilibrium`, and its strains as they stand in `State.values`."""


@dataclass
class Run:
    """The checked inputs of one call of `simulate`, with the batch flattened, and the solver's state at its end."""

    robot: Mechanics
    shape: tuple[int, ...]
    """The batch shape."""
    pressure: Array
    """The pressures, of shape (samples, robots, chambers)."""
    dt: float
    loads: dict[str, Array]
    """The values of the fields that hold the loads, with a row for each robot."""
    start: State | None
    obstacles: Obstacles = ()
    start_contacts: Array | None = None
    """The table of contacts at the start, with a row for each robot, so that what sticks stays stuck."""
    ends: list[tuple[Indices, Batch]] = field(default_factory=list)
    """Each batch that the solver ran, with the robots that it holds. A later one replaces an earlier one."""

    @classmethod
    def of(
        cls,
        robot: Mechanics,
        shape: tuple[int, ...],
        pressure: Array,
        dt: float,
        loads: dict[str, Array],
        start: Any,
        obstacles: Obstacles = (),
    ) -> Self:
        """Broadcast `pressure` (T, ..., chambers) and `loads`, which are flat over `shape`, with `start`."""
        state = stuck = None
        if start is not None:
            own, state = starting_state(robot, start)
            given, shape = shape, checks.common_shape(start=own, **{"pressure and loads": shape})
            loads = {name: load[broadcast_rows(given, shape)] for name, load in loads.items()}
            state, contacts = state.of(broadcast_rows(own, shape)), start._source.contacts
            if contacts and contacts.obstacles == obstacles:
                stuck = contacts.last_rows(own)[broadcast_rows(own, shape)]
        samples, chambers = len(pressure), pressure.shape[-1]
        checks.duration(samples, dt)
        histories = checks.result((samples, *shape, chambers))
        histories[...] = pressure.reshape(samples, *[1] * (histories.ndim - pressure.ndim), *pressure.shape[1:])
        loads = {name: load.copy() for name, load in loads.items()}  # The caller may reuse its arrays.
        return cls(
            robot, shape, histories.reshape(samples, math.prod(shape), chambers), dt, loads, state, obstacles, stuck
        )

    def loads_of(self, robots: Indices) -> dict[str, Array]:
        """Return the loads of some of the robots."""
        return {name: load[robots] for name, load in self.loads.items()}

    def state_after(self, sample: int, robots: Indices) -> State:
        """Return the state of some of the robots after one sample."""
        if sample < len(self.pressure) - 1 or not self.ends:
            pressure, start = self.pressure[: sample + 1].take(robots, axis=1), self.start and self.start.of(robots)
            stuck, loads = None if self.start_contacts is None else self.start_contacts[robots], self.loads_of(robots)
            shorter = Run(self.robot, robots.shape, pressure, self.dt, loads, start, self.obstacles, stuck)
            self.robot._integrate(shorter)
            return shorter.state_after(sample, np.arange(len(robots)))
        parts = [(held, self.robot._state(batch)) for held, batch in self.ends]
        return _merged(parts, self.pressure.shape[1]).of(robots)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the batches, which another kind of processor cannot read."""
        return vars(self) | {"ends": []}


class Source:
    """Where a result came from: a robot's `run`, or its `equilibrium` if there is no run, and then some indexing."""

    __slots__ = ("contacts", "indices", "robot", "run")

    def __init__(
        self, robot: Mechanics, run: Run | None = None, indices: tuple[Any, ...] = (), contacts: Contacts | None = None
    ) -> None:
        self.robot, self.run, self.indices, self.contacts = robot, run, indices, contacts

    def indexed(self, index: Any) -> "Source":
        """Return the source of `result[index]`, for an index into the axes of time and of the batch."""
        if self.run is None and self.contacts is None:
            return self
        kept = tuple(part.copy() if isinstance(part, list | np.ndarray) else part for part in np.index_exp[index])
        return Source(self.robot, self.run, (*self.indices, kept), self.contacts and self.contacts[index])


def flattened(array: Any, shape: tuple[int, ...], *each: int) -> Any:
    """Broadcast `array` over a batch of this shape, and return one row of shape `each` for each of its members."""
    return np.broadcast_to(array, shape + each).reshape(-1, *each)


def tip_loads(
    shape: tuple[int, ...], payload: ArrayLike, tip_force: ArrayLike, dimensions: int
) -> tuple[tuple[int, ...], dict[str, Array]]:
    """Check the loads, and broadcast them with the pressures' batch `shape`. Return that, and a row for each robot."""
    payload, force = checks.finite("payload", payload, 0.0), checks.vectors("tip_force", tip_force, dimensions)
    shape = checks.common_shape(pressure=shape, payload=payload.shape, tip_force=force.shape[:-1])
    return shape, {"payload": flattened(payload, shape), "force": flattened(force, shape, dimensions)}


def broadcast_rows(own: tuple[int, ...], shape: tuple[int, ...]) -> Indices:
    """Return the row of a flattened batch of shape `own` that each member of the broadcast `shape` takes."""
    return flattened(np.arange(math.prod(own)).reshape(own), shape)


def resized(series: Array, terms: int) -> Array:
    """Return Legendre series, along the last axis, cut or padded with zeros to this many terms."""
    out = checks.result((*series.shape[:-1], terms))
    out[..., : series.shape[-1]], out[..., series.shape[-1] :] = series[..., :terms], 0.0
    return out


def starting_state(robot: Mechanics, start: Any) -> tuple[tuple[int, ...], State]:
    """Return the batch shape of `start`, and the state of each of its robots."""
    source, kind = getattr(start, "_source", None), type(robot).__name__
    if not isinstance(source, Source):
        raise InvalidValueError(
            f"start must be a result of this {kind}'s simulate or equilibrium, whole or indexed in time and batch. "
            f"This {type(start).__name__} was made in another way, so it holds no velocities"
        )
    if source.robot != robot:
        other = type(source.robot).__name__
        difference = "its parameters differ" if other == kind else f"its type is {other}"
        raise InvalidValueError(f"start is a result of another robot than this {kind}: {difference}")
    if 0 in start.shape:
        raise InvalidValueError("start is empty: it holds no sample to start from")
    if source.run is not None:
        samples, robots = _last_samples(source.run, source.indices)
        parts = []
        for sample in np.unique(samples):
            rows = np.flatnonzero(samples == sample)
            parts.append((rows, source.run.state_after(sample, robots.ravel()[rows])))
        return robots.shape, _merged(parts, robots.size)
    shape, strains = robot._at_rest(start)
    values = np.stack([strains, 0 * strains, *[strains] * (ROWS - 2)], axis=1)
    return shape, State(values, *np.zeros((2, len(strains))))


def _last_samples(run: Run, indices: tuple[Any, ...]) -> tuple[Any, Any]:
    """Return the sample and the robot of `run` that each member of an indexed result ends with."""
    grids = np.ogrid[: len(run.pressure), : run.pressure.shape[1]]
    samples, robots = np.broadcast_arrays(grids[0].reshape(-1, *[1] * len(run.shape)), grids[1].reshape(run.shape))
    has_time = True
    for index in indices:
        samples, robots = np.asarray(samples[index]), np.asarray(robots[index])
        first = np.asarray(index[0] if index else ...)
        has_time &= samples.ndim > 0 and not (first.ndim == 0 and first.dtype.kind in "iu")
    # An index that pairs samples with robots leaves a batch of states, not a motion.
    return (samples[-1, ...], robots[-1, ...]) if has_time and (robots == robots[0]).all() else (samples, robots)


def _merged(parts: list[tuple[Indices, State]], size: int) -> State:
    """Join the states of groups of robots, which may have been solved on different grids."""
    longest = max((part.values.shape[1:] for _, part in parts), key=lambda shape: shape[-1])
    state = State(np.zeros((size, *longest)), np.zeros(size), np.zeros(size))
    for rows, part in parts:
        state.values[rows] = resized(part.values, longest[-1])
        state.step[rows], state.nodes[rows] = part.step, part.nodes
    return state
