"""What MPC knows of its robot: the twin, the task's units, and the twin's own scales of time, motion and force."""

from typing import NamedTuple

import numpy as np

from softtwin.agents.control.controller import model_of
from softtwin.checks import Array
from softtwin.envs import Tracking
from softtwin.errors import InvalidValueError
from softtwin.sim import Randomization
from softtwin.sim.ensemble import Ensemble

UNKNOWN = ("payload", "stiffness", "gain", "damping", "conductance")
"""The fields of a twin that MPC estimates."""
_SPREADS = Randomization(
    stiffness=0.22, gain=0.22, damping=0.6, conductance=0.5, imbalance=0.05,
    mass=0, creep=0, hysteresis=0, volume=0, leak=0,
)  # fmt: skip
_RATE, _SHORTEST, _LONGEST = 100.0, 1.0, 8.0
"""The rate in Hz at which a step response is sampled, and the least and the most seconds for which it is."""
_STEP = 0.5
"""The size of the step of an action."""


class Estimate(NamedTuple):
    """All that a planner needs to know of each robot."""

    rows: Array
    """The twin's parameters, loads and state, as an `Ensemble` writes them."""
    offset: Array
    """How far the pose, and then each pressure, is from the twin's."""


class Model:
    """A task's twin with its scales, which are measured by stepping each action in turn from rest.

    Attributes:
        rise: the seconds that the slowest step response takes to cover 90 % of its way, under the heaviest payload.
        lag: the seconds that it takes to cover half of its way.
        motion: the most that one unit of action moves the pose, in rad or m.
        force: the force on the tip that moves the pose as far, in N. It is zero for a twin that ignores that force.
        slew: the change of an action in a second at the setpoints' slew limit.
    """

    def __init__(self, task: Tracking) -> None:
        self.twin, self.layout, self.allocation = model_of(task), task.layout, task.setpoints
        self.origin, self.pressure_scale = task.origin, task.pressure_scale
        self.lightest, self.heaviest = task.envelope.payload[0], task.envelope.heaviest
        count = self.allocation.size
        setpoints = self.setpoints(task.idle + _STEP * np.eye(count + 1, count, k=-1))
        self.slew = _STEP * self.twin.pneumatics.loop.slew_rate / float(abs(setpoints - setpoints[0]).max())
        self.lag, self.rise, self.motion = self._step_responses(setpoints)
        compliance = self._compliance()
        self.force = self.motion / compliance if compliance else 0.0

    def copies(self, size: int, control_rate: float) -> Ensemble:
        """Copies of the twin, whose `UNKNOWN` parameters are drawn from the ranges that MPC allows for."""
        return Ensemble(self.twin, size, _SPREADS, control_rate)

    def setpoints(self, actions: Array) -> Array:
        """The setpoints for actions of shape (..., the allocation's size). Any further action is at its least."""
        whole = np.full((actions[..., 0].size, self.layout.action_size), -1.0, np.float32)
        whole[:, : actions.shape[-1]] = actions.reshape(len(whole), -1)
        return self.allocation(whole).reshape(*actions.shape[:-1], -1)

    def _step_responses(self, setpoints: Array) -> tuple[float, float, float]:
        """`lag`, `rise` and `motion`, from the responses to rows of setpoints. The first row is the idle one."""
        rig = Ensemble(self.twin, len(setpoints), control_rate=_RATE).rig
        rig.set_load(payload=self.heaviest)
        rig.reset(0)
        poses: list[Array] = []
        while True:
            poses += [rig.step(setpoints).pose for _ in range(len(poses) or round(_SHORTEST * _RATE))]
            responses = np.array(poses)[:, 1:] - np.array(poses)[:, :1]
            final = responses[len(poses) // 2 :].mean(axis=0)
            squares = (final**2).sum(axis=1)
            if not squares.max() > 0:
                raise InvalidValueError("no action moves this twin's pose, so MPC cannot control it")
            moving = squares > 0.01 * squares.max()
            covered = (responses * final).sum(axis=2)[:, moving] / squares[moving]
            lag, rise = (int((covered >= share).argmax(axis=0).max()) + 1 for share in (0.5, 0.9))
            if 4 * rise < len(poses) or len(poses) >= _LONGEST * _RATE:
                return lag / _RATE, rise / _RATE, float(np.linalg.norm(final, 2)) / _STEP

    def _compliance(self) -> float:
        """The motion of the pose at rest for each newton on the tip, in the softest direction."""
        probe, rig = 1e-5, self.twin.rig(4)
        rig.set_load(tip_force=probe * np.eye(4, rig.force_size, k=-1))
        rig.reset(0)
        poses = rig.true_state().pose
        return float(abs(poses[1:] - poses[0]).max() / probe)
