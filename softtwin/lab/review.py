"""Checking a run for oscillation, for saturation, and for leaving the range that its twin was fitted on."""

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.data.recording import joined
from softtwin.envs import TaskEnv, TrackingLayout
from softtwin.envs.batch import Channels
from softtwin.hw.oscillation import oscillation, turning_points
from softtwin.units import show_pose

_TOLERANCE = 0.01
"""The sway, and half of the error, that count as none, as a share of the references' span."""
_JUDGED_ROBOTS = 256
_PART_SECONDS, _HELD_SECONDS = 20.0, 3.0
"""The longest part of an episode that is judged at once, and how long a reference is held before rest is expected."""
_SATURATED_SHARE = 0.1
_RANGE_SAMPLES = 2000
"""The samples of each part that are kept to compare with the fitted range."""


class Review:
    """Takes the stretches of a run, and judges its first 256 robots."""

    def __init__(self, task: TaskEnv) -> None:
        self._task, self._dt, envelope = task, task.layout.dt, task.envelope
        self._least = 2 * _TOLERANCE * (envelope.span or 2 * envelope.scale)
        self._stretches: list[Channels] = []
        self._ranged: list[tuple[Array, ...]] = []
        self._sway = self._drift = self._stuck_steps = self._steps = 0.0
        self._ended_stuck = False

    def add(self, channels: Channels) -> None:
        """Take the next stretch from `roll_out`."""
        if self._stretches and channels["episode"][0, 0] != self._stretches[0]["episode"][0, 0]:
            self.finish()
        elif sum(len(each["step"]) for each in self._stretches) * self._dt >= _PART_SECONDS:
            self._judge(ended=False)
        wanted = ("step", "episode", "running", "action", "reference", "pose", "true_pose", "pressures", "payload")
        self._stretches.append({name: channels[name][:, :_JUDGED_ROBOTS].copy() for name in wanted if name in channels})

    def finish(self) -> None:
        """Judge the episode that has just ended."""
        self._judge(ended=True)

    @property
    def oscillating(self) -> bool:
        """Whether a robot kept up an oscillation that the reference did not ask for, or ended an episode in one."""
        return self._sway > 0

    @property
    def saturated(self) -> bool:
        """Whether an action stayed at its limit while an error remained, for long or to the end of an episode."""
        return self._ended_stuck or self._stuck_steps > _SATURATED_SHARE * self._steps

    @property
    def settled(self) -> bool:
        """Whether every robot came to rest wherever the reference did, and none oscillated or was saturated."""
        return not (self.oscillating or self.saturated or self._drift)

    def warnings(self) -> list[str]:
        """Each finding as a sentence."""
        unit, found = self._task.robot.unit, []
        if self.oscillating:
            found.append(f"The robot is still oscillating, by up to ±{show_pose(self._sway, unit)}.")
        elif self._drift:
            found.append(f"The robot was still moving at the end, by up to {show_pose(self._drift, unit)} a second.")
        if self.saturated:
            share = 100 * self._stuck_steps / self._steps
            found.append(
                f"The controller is saturated: for {share:.0f} % of the run, an error remained at a pressure limit."
            )
        if self._ranged:
            pressures, poses, *payloads = (np.concatenate(each) for each in zip(*self._ranged, strict=True))
            record = self._task.twin.calibration
            found += record.range.exceeded_by(pressures, payloads[0] if payloads else None, poses)
            if payloads and payloads[0].any() and not record.predicts_payload:
                found.append("This twin's size and mass were assumed, so it cannot predict this run's payload.")
        return found

    def _judge(self, ended: bool) -> None:
        stretches, self._stretches, task = self._stretches, [], self._task
        if not stretches:
            return
        part = joined(stretches)
        poses, running = part.get("true_pose", part["pose"]), part["running"]
        if task.twin.calibration and task.twin.calibration.range:
            kept = [part["pressures"], poses, *([part["payload"]] if "payload" in part else [])]
            self._ranged.append(tuple(each[running][:: 1 + running.sum() // _RANGE_SAMPLES] for each in kept))
        if not isinstance(task.layout, TrackingLayout):
            return
        # An episode that the end of the run cuts short says nothing about a task that scores only whole ones.
        held, whole = (
            round(_HELD_SECONDS / self._dt),
            task.least_steps == 1 or part["step"][-1, 0] >= task.episode_steps,
        )
        for robot, count in enumerate(running.sum(axis=0)):
            if count:
                actions = part["action"][:count, robot, : task.setpoints.size]
                self._judge_robot(
                    poses[:count, robot], part["reference"][:count, robot], actions, ended and count >= held and whole
                )
        if not ended:  # The next part starts with the end of this one, so that it is never too short to judge.
            self._stretches = [{name: values[-2 * held :] for name, values in part.items()}]

    def _judge_robot(self, poses: Array, references: Array, actions: Array, ended: bool) -> None:
        errors, least, second = references - poses, self._least, round(1 / self._dt)
        scale = self._task.scale
        if found := oscillation(errors / scale, references / scale, actions, 2 * least / scale):
            self._sway = max(self._sway, scale * found[0] / 2)
        pinned = _lasting(abs(actions) > 0.98, round(min(self._task.envelope.slowdown, 3.0) * second)).sum(axis=1)
        off = np.linalg.norm(errors, axis=1) > least
        self._stuck_steps += np.sum(off & (pinned > max(actions.shape[1] - errors.shape[1], 0)))
        self._steps += len(errors)
        if not ended or np.ptp(references[-round(_HELD_SECONDS * second) :], axis=0).max() > 0.1 * least:
            return
        late, moved = poses[-round(_HELD_SECONDS * second) :], float(np.ptp(poses[-second:], axis=0).max())
        for signal in late.T:
            turns = turning_points(signal, least)
            if len(turns) > 1 and len(late) - turns[-1] < 2 * (turns[-1] - turns[-2]) + 0.2 * second:
                self._sway = max(self._sway, abs(signal[turns[-1]] - signal[turns[-2]]) / 2)
        if moved > least:
            self._drift = max(self._drift, moved)
        elif off[-1] and pinned[-1]:
            self._ended_stuck = True
            self._stuck_steps += np.sum(off & (pinned > 0) & (pinned <= actions.shape[1] - errors.shape[1]))


def _lasting(flags: Mask, count: int) -> Mask:
    """Where each column has been true for the last `count` rows."""
    sums = np.pad(flags.cumsum(axis=0), ((count, 0), (0, 0)))
    return np.asarray(sums[count:] - sums[:-count] == count)
