"""Rigid bodies in MuJoCo: a batch of robots, each in its own copy of a scene. The air and materials are not here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS, Batch, SimulationError
from numpy.typing import ArrayLike

from softtwin.checks import Array
from softtwin.compiled.batch import Indices
from softtwin.compiled.pipeline import thread_limit
from softtwin.errors import SolverError

_JOINTS_PER_THREAD = 200
"""The fewest degrees of freedom, in all its robots, whose step is worth waking a thread for."""
_IMMOVABLE = 1e9
"""The armature of a joint that is held, in kg or kg m²."""
_COMPONENTS = mujoco.mjtState.mjSTATE_QPOS, mujoco.mjtState.mjSTATE_QVEL, mujoco.mjtState.mjSTATE_QFRC_APPLIED
_WARNINGS = {
    mujoco.mjtWarning.mjWARN_INERTIA: "an inertia is singular",
    mujoco.mjtWarning.mjWARN_CONTACTFULL: "it has too little memory for the contacts: raise `memory` in <size>",
    mujoco.mjtWarning.mjWARN_CNSTRFULL: "it has too little memory for the constraints: raise `memory` in <size>",
    mujoco.mjtWarning.mjWARN_BADQPOS: "a position has diverged",
    mujoco.mjtWarning.mjWARN_BADQVEL: "a velocity has diverged",
    mujoco.mjtWarning.mjWARN_BADQACC: "an acceleration has diverged",
    mujoco.mjtWarning.mjWARN_BADCTRL: "a control of the scene is not finite",
}


class World:
    """The `Engine` of `size` simulations of one model, in which we drive the named `joints`.

    `tracked` are the columns of the sensors' data that hold the positions of the moving objects.

    Attributes:
        reactions: the constraints' forces on all degrees of freedom in the last step.
    """

    def __init__(self, model: mujoco.MjModel, size: int, joints: Sequence[str], tracked: Indices) -> None:
        self._arguments = model, size, joints, tracked
        self.model, self._tracked = model, tracked
        self.moving: Indices | None = None  # The robots that a step moves, or None for all.
        threads = max(min(thread_limit(), size, size * model.nv // _JOINTS_PER_THREAD), 1)
        self.batch = Batch(model, size, threads, persistent=bool(model.flex_ipc.any()))  # IPC contact needs that.
        self.table: Array = self.batch.state
        self.sensors: Array = self.batch.bind("sensordata")
        self.reactions, self._reactions = np.zeros((size, model.nv)), self.batch.bind("qfrc_constraint")
        self.dofs = np.array([model.joint(name).dofadr[0] for name in joints])
        self._places = np.array([model.joint(name).qposadr[0] for name in joints])
        starts = [mujoco.mj_stateSize(model, int(part) - 1) for part in _COMPONENTS]
        self.columns = (np.column_stack([self._places, self.dofs, self.dofs]) + starts).astype(np.intp)

    def step(self) -> None:
        """Take one step under the torques in `table`."""
        try:
            self.batch.step(self.moving)
        except SimulationError as error:
            raise SolverError(str(error)) from None
        np.copyto(self.reactions, self._reactions)

    def restart(self, robots: Indices, positions: Array) -> None:
        """Put these robots at rest with their joints at `positions`, and their scenes at the first keyframe."""
        self.batch.reset(robots, 0 if self.model.nkey else -1, mujoco.mjtStage.mjSTAGE_NONE)
        self.table[robots[:, None], self.columns[:, 0]] = positions
        self.reactions[robots] = 0.0
        self.stop(robots)
        self.batch.forward(robots)

    def speeds(self) -> Array:
        """The sum of the sizes of each robot's joint rates."""
        return np.asarray(abs(self.table[:, self.columns[:, 1]]).sum(axis=1))

    def stop(self, robots: Indices) -> None:
        """Take the speed out of these robots' joints."""
        self.table[robots[:, None], self.columns[:, 1]] = 0.0

    def shapes_on_the_way(self, robots: Indices, count: int) -> Iterator[None]:
        """Show the sensors `count` shapes of these robots, from the unloaded one to the present one."""
        places = robots[:, None], self.columns[:, 0]
        present, unloaded = self.table[places], self.model.qpos_spring[self._places]
        for share in np.linspace(1, 0, count):
            self.table[places] = present + share * (unloaded - present)
            self.batch.forward(robots, mujoco.mjtStage.mjSTAGE_POS if share else mujoco.mjtStage.mjSTAGE_ACC)
            yield

    @contextmanager
    def holding(self, robots: Indices) -> Iterator[None]:
        """A block in which only these robots move. All else in their scenes is held, and ends as it began."""
        armature, before, self.moving = self.batch.expand("dof_armature"), self.table.copy(), robots
        reactions, own = self.reactions.copy(), armature[robots]
        others = np.setdiff1d(np.arange(self.model.nv), self.dofs)
        armature[robots[:, None], others] = _IMMOVABLE
        self.batch.bind("qvel")[robots] = 0.0
        try:
            yield
        finally:
            armature[robots], self.moving = own, None
            places = robots[:, None], self.columns[:, 0]
            before[places] = self.table[places]
            self.table[...], self.reactions[...] = before, reactions
        self.batch.forward(robots)

    def vary(self, robots: Indices, **fields: tuple[Any, ArrayLike]) -> None:
        """Give these robots their own values of some model fields, each given as its rows and their values.

        A field that all robots share is not copied at each step, so it stays shared for as long as it can.
        """
        changed = False
        for name, (rows, values) in fields.items():
            own, chosen = self.batch.expanded(name), (robots[:, None], rows)
            if (values != (getattr(self.model, name)[rows] if own is None else own[chosen])).any():
                self.batch.expand(name)[chosen], changed = values, True
        if changed:
            self.batch.set_const(robots)

    def positions(self) -> Array:
        """The positions of the moving objects in the base's frame, of shape (B, 3 × objects)."""
        return self.sensors.take(self._tracked, axis=1)

    def trouble(self) -> str:
        """What MuJoCo has warned of since the resets, or an empty string."""
        counts = self.batch.warning[..., 1]
        if not counts.any():
            return ""
        robot, kind = np.argwhere(counts)[0]
        return f"in the scene of robot {robot}, {_WARNINGS.get(mujoco.mjtWarning(kind), 'MuJoCo gave a warning')}"

    def get_state(self) -> Any:
        """Copy the state, and the model fields that differ between robots."""
        fields = {name: self.batch.expanded(name) for name in MODEL_FIELDS}
        own = {name: values.copy() for name, values in fields.items() if values is not None}
        return self.table.copy(), self.reactions.copy(), own

    def set_state(self, state: Any) -> None:
        """Return to a state that `get_state` gave."""
        table, self.reactions[...], fields = state
        for name in MODEL_FIELDS:
            if name in fields:
                self.batch.expand(name)[...] = fields[name]
            elif self.batch.expanded(name) is not None:
                shared = getattr(self.model.opt, name[4:]) if name.startswith("opt.") else getattr(self.model, name)
                own = self.batch.expand(name)
                own[...] = shared[: own.shape[1]] if np.ndim(shared) else shared
        self.batch.warning[...] = 0
        self.table[...] = table
        self.batch.forward()
        self.table[...] = table

    def __getstate__(self) -> Any:
        """A copy gets simulations of its own."""
        return self._arguments, self.get_state()

    def __setstate__(self, state: Any) -> None:
        World.__init__(self, *state[0])
        self.set_state(state[1])
