"""The twin's own scales of time, motion and force, from which MPC takes its horizon and its weights."""

from typing import NamedTuple

import numpy as np

from softtwin.checks import Array
from softtwin.envs import Tracking
from softtwin.errors import InvalidValueError
from softtwin.sim import Twin
from softtwin.sim.ensemble import Ensemble

_RATE, _STRETCH, _LONGEST = 100.0, 1.0, 12.0
"""The rate in Hz at which a step response is sampled, and the least and the most seconds for which it is."""
_STEP = 0.5
"""The size of the step of an action."""


class Scales(NamedTuple):
    """How fast and how far a robot moves."""

    time: float
    """The seconds that its slowest step response takes to cover 90 % of its way, under the heaviest payload."""
    motion: float
    """The most that one unit of action moves the pose, in rad or m."""
    force: float
    """The force on the tip that moves the pose as far, in N. It is zero for a twin that ignores that force."""
    slew: float
    """The change of an action in a second at the setpoints' slew limit."""
    payload: float
    """The heaviest payload that the task gives, in kg."""


def scales_of(task: Tracking, twin: Twin) -> Scales:
    """Measure a twin's scales, by stepping each action in turn from rest."""
    count, payload = task.setpoints.size, heaviest_payload(task, twin)
    rig = Ensemble(twin, count + 1, control_rate=_RATE).rig
    rig.set_load(payload=payload)
    rig.reset(0)
    setpoints = setpoints_for(task, task.idle + _STEP * np.eye(count + 1, count, k=-1))
    poses: list[Array] = []
    while True:
        poses += [rig.step(setpoints).pose for _ in range(max(len(poses), round(_STRETCH * _RATE)))]
        responses = np.array(poses)[:, 1:] - np.array(poses)[:, :1]
        final = responses[len(poses) // 2 :].mean(axis=0)
        sizes = (final**2).sum(axis=1)
        if not sizes.max() > 0:
            raise InvalidValueError("no action moves this twin's pose, so MPC cannot control it")
        covered = (responses * final).sum(axis=2) >= 0.9 * sizes
        time = (covered.argmax(axis=0)[sizes > 0.01 * sizes.max()].max() + 1) / _RATE
        if 5 * time < len(poses) / _RATE or len(poses) > _LONGEST * _RATE:
            break
    motion = float(np.linalg.norm(final, 2)) / _STEP
    slew = _STEP * twin.pneumatics.loop.slew_rate / abs(setpoints - setpoints[0]).max()
    compliance = _compliance(twin)
    return Scales(float(time), motion, motion / compliance if compliance else 0.0, float(slew), payload)


def heaviest_payload(task: Tracking, twin: Twin) -> float:
    """The most that the task's episodes carry, if they are randomised."""
    return task.settings.payload_range[1] + task.robot.extra_payload(twin)


def setpoints_for(task: Tracking, actions: Array) -> Array:
    """The setpoints for actions of shape (..., the allocation's size). Any further action is at its least."""
    whole = np.full((actions[..., 0].size, task.layout.action_size), -1.0, np.float32)
    whole[:, : actions.shape[-1]] = actions.reshape(len(whole), -1)
    return task.setpoints(whole).reshape(*actions.shape[:-1], -1)


def _compliance(twin: Twin) -> float:
    """The motion of the pose for each newton on the tip, in the softest direction."""
    probe, rig = 1e-5, twin.rig(4)
    rig.set_load(tip_force=probe * np.eye(4, rig.force_size, k=-1))
    rig.reset(0)
    poses = rig.true_state().pose
    return float(abs(poses[1:] - poses[0]).max() / probe)
