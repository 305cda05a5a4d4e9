"""The memory and the network of a policy that tracks a reference."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor
from torch.nn.functional import silu

from softtwin.envs.observation import BOUND, TrackingLayout

_RATES = 0.04, 0.12, 0.35, 1.0, 1.0, 1.0, 1.0
"""The filters' rates for a step of 20 ms. Together they remember about a second."""
_GAIN, _LEVELS = 0.2, 0.1
"""The scale of the feedback, and the further factor on the pose, the pressures and the last action themselves."""


class Filters(torch.nn.Module):
    """A chain of low-pass filters of the observations, slowest first.

    At each step, every filter covers the share of the way to the next one that its rate gives, and the last one follows
    the observation. A rate of 1 is a plain delay.
    """

    def __init__(self, layout: TrackingLayout, idle: float, pace: float) -> None:
        super().__init__()
        self.size, self.count, rates = layout.size, len(_RATES), 1 - (1 - np.array(_RATES)) ** pace
        self.rates = torch.nn.Buffer(torch.tensor(rates, dtype=torch.float32).repeat_interleave(layout.size))
        self.idle = torch.nn.Buffer(torch.zeros(layout.size))
        self.idle[layout.last_action] = idle
        self.last_action = slice(layout.last_action.start - layout.size, layout.last_action.stop - layout.size)

    def first(self, observations: Tensor) -> Tensor:
        """The filters of robots that have long been idle."""
        return (observations + self.idle).repeat(1, self.count)

    def later(self, history: Tensor, observations: Tensor) -> Tensor:
        """The filters after one more observation."""
        return torch.lerp(history, torch.cat([history[:, self.size :], observations], 1), self.rates)

    def forward(self, history: Tensor, observations: Tensor) -> Tensor:
        """The next filters, where a history of zeros starts an episode."""
        started = history.abs().amax(1, keepdim=True) > 0
        return torch.where(started, self.later(history, observations), self.first(observations))


class Memory(VecEnvWrapper):
    """Shows the `filters` in place of the observations, and takes the change of each action in place of the action."""

    def __init__(self, envs: Any, pace: float) -> None:
        self.filters = Filters(envs.layout, envs.task_env.idle, pace)
        super().__init__(envs, spaces.Box(-BOUND, BOUND, self.filters.rates.shape, np.float32))

    def reset(self) -> Any:
        """Start a new episode in every env."""
        self._history = self.filters.first(torch.as_tensor(self.venv.reset()))
        return self._history.numpy()

    def step_async(self, actions: Any) -> None:
        """Add the changes to the last actions."""
        self.venv.step_async(self._history[:, self.filters.last_action].numpy() + actions)

    def step_wait(self) -> VecEnvStepReturn:
        """Step, and update the filters."""
        observations, rewards, ended, infos = self.venv.step_wait()
        for env in np.flatnonzero(ended):
            last = torch.as_tensor(infos[env]["terminal_observation"][None])
            infos[env]["terminal_observation"] = self.filters.later(self._history[env : env + 1], last)[0].numpy()
        self._history = self.filters(self._history * torch.as_tensor(~ended[:, None]), torch.as_tensor(observations))
        return self._history.numpy(), rewards, ended, infos


class ScheduledGains(BaseFeaturesExtractor):
    """Linear feedback of the error and of the differences between the filters, with gains that a network schedules.

    Those signals vanish when the robot rests on its reference. So the network's own errors change the gains, but
    leave hardly any offset.
    """

    def __init__(self, space: Any, layout: TrackingLayout, width: int, magnify: float, pace: float) -> None:
        super().__init__(space, width)
        filters = np.eye(space.shape[0]).reshape(-1, layout.size, space.shape[0])
        newest, changes = filters[-1], np.diff(filters, axis=0)
        preview = newest[layout.preview].reshape(-1, layout.pose_size, space.shape[0])
        changes[:, layout.velocity] = changes[:-2, layout.reference.stop :] = 0.0
        changes[:-3] *= 0.5
        changes[:, layout.pressures.start : layout.last_action.stop] *= 0.5
        levels = np.vstack([newest[layout.pose], newest[layout.pressures], newest[layout.last_action]])
        error = preview[0] - newest[layout.pose]
        signals = magnify * np.vstack([2 * error, *np.diff(preview, axis=0), *changes])
        signals = signals[signals.any(axis=1)]
        self.inputs = torch.nn.Buffer(torch.tensor(np.vstack([levels, signals]).T, dtype=torch.float32))
        self.shares = torch.nn.Buffer(
            _GAIN * min(pace, 1) * torch.tensor([_LEVELS] * len(levels) + [1.0] * len(signals))
        )
        self.first, self.second = torch.nn.Linear(len(self.shares), width), torch.nn.Linear(width, width)
        self.feedback = torch.nn.Linear(len(self.shares), width, bias=False)

    def folded(self) -> Callable[[Tensor], Tensor]:
        """`forward` for the present weights. It is quicker where it is called many times."""
        matrix = self.inputs @ torch.cat([self.first.weight, self.shares * self.feedback.weight]).T
        shift = torch.cat([self.first.bias, torch.zeros_like(self.first.bias)])
        second, bias = self.second.weight.T, self.second.bias

        def features(history: Tensor) -> Tensor:
            hidden, feedback = torch.addmm(shift, history, matrix).chunk(2, 1)
            return feedback * torch.addmm(bias, silu(hidden), second).sigmoid()

        return features

    def forward(self, history: Tensor) -> Tensor:
        """The features, which the policy's last layer adds up to the changes of the actions."""
        return self.folded()(history)
