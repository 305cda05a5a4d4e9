"""The robots that a policy trains on: the task's own, and some with more payload and delay, which give it a margin."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from softtwin.envs import open_task
from softtwin.envs.observation import PREVIEW_TIMES, RATE_TIME
from softtwin.sim import Randomization

MARGIN = 1.6
"""The factor on the greatest payload and the greatest delay, among the stressed robots."""
_LEAST = 0.6
"""The least payload and delay of a stressed robot, as a share of the greatest."""
_MOST_EXTRA_DELAY = 0.1


class Robots:
    """The robots of `task`, followed by `stressed` more. All their episodes start together.

    Half of the stressed robots come to a reference that stays still, on which nothing hides a sway.

    Attributes:
        observations: what the policy sees of each robot.
        outputs: the true pose and pressures, in the units of the observations.
        plants: each robot's randomised parameters.
        sensing: for each robot, the matrix from its last true poses, oldest first, to its observed pose and velocity.
    """

    def __init__(self, task: Any, stressed: int, extra_delay: float) -> None:
        twin, envelope = task.twin, task.envelope
        spreads = task.settings.randomization or Randomization(**dict.fromkeys(Randomization.model_fields, 0.0))
        longest = MARGIN * (twin.pose_sensor.delay + max(extra_delay, spreads.extra_delay))
        shortest = max(_LEAST * longest, longest - _MOST_EXTRA_DELAY)
        settings: dict[str, Any] = dict(task.settings) | {
            "rig": twin.replace(pose_sensor={"delay": shortest}),
            "randomize": spreads.replace(extra_delay=min(longest - shortest, _MOST_EXTRA_DELAY), extra_payload=0.0),
            "payload": (_LEAST * MARGIN * envelope.heaviest, MARGIN * envelope.heaviest),
            "envelope": envelope,
            "reference": task.own_reference or task.settings.reference,
        }
        self.tasks = [task, open_task(task.id, stressed, **settings)]
        self.size, self.usual, self.layout = task.size + stressed, task.size, task.layout
        self.lags = int(longest / task.layout.dt) + 3
        known = task.rig.body.names + task.rig.air.names
        self._parameters = [name for name in ("payload", *Randomization.model_fields) if name in known]
        self.reset(0)

    @property
    def steps_left(self) -> int:
        """The steps until the episodes end."""
        return int(self.tasks[0].episode_steps - self.tasks[0].steps[0])

    def reset(self, seed: int) -> None:
        """Start new episodes, on new plants."""
        steps = self.tasks[0].episode_steps
        self._stills = np.random.default_rng(seed).integers(1, steps + 1, self.size - self.usual) // 2 + 1
        self._stills[::2] = steps + 1
        self._held = np.zeros((len(self._stills), self.layout.pose_size), np.float32)
        self._read([task.reset(seed + index * self.usual)[0] for index, task in enumerate(self.tasks)])
        self.plants = _tensor(np.column_stack([self._plant(name).reshape(self.size, -1) for name in self._parameters]))
        ages = np.arange(self.lags)[::-1] - self._plant("delay")[:, None] / self.layout.dt
        now, before = np.maximum(1 - abs(ages), 0), np.maximum(1 - abs(ages - 1), 0)
        weights = np.stack([now, (now - before) * RATE_TIME / self.layout.dt], axis=2)
        self.sensing = _tensor(np.kron(weights, np.eye(self.layout.pose_size)))

    def step(self, actions: Any) -> float:
        """Apply the actions, and return the mean reward of the task's own robots."""
        parts = np.split(actions.copy(), [self.usual])
        results = [task.advance(part) for task, part in zip(self.tasks, parts, strict=True)]
        self._read([each[0] for each in results])
        return float(results[0][1].mean())

    def _read(self, observations: list[Any]) -> None:
        task, previews = self.tasks[0], observations[1][:, self.layout.preview]
        moving = self._stills > task.steps[0]
        self._held[moving] = previews[moving, -self.layout.pose_size :]
        previews[~moving] = np.tile(self._held[~moving], len(PREVIEW_TIMES))
        poses = (np.concatenate([each.reading.true_pose for each in self.tasks]) - task.origin) / task.scale
        self.outputs = _tensor(np.hstack([poses, self._plant("pressure") * (2 / task.pressure_scale) - 1]))
        self.observations = torch.from_numpy(np.concatenate(observations))

    def _plant(self, name: str) -> Any:
        return np.concatenate([task.rig.plant(name) for task in self.tasks])


def _tensor(values: Any) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))
