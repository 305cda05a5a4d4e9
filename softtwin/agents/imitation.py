"""Imitation of a teacher who sees what the robot cannot, for tasks that ask for the least effort that succeeds.

First, episodes at constant actions teach the teacher which constant each episode needs, from the task's hidden values
and the plant's. A recurrent policy then drives the robots, and learns to give a high quantile of that need from what it
has observed (DAgger with the pinball loss). So it pushes hard while it knows little, and eases off as it learns more.
Every step has a label, which takes far fewer episodes than a reward for success does.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, silu

from softtwin.agents.bptt import first_seed_of
from softtwin.checks import Array
from softtwin.envs import ObservationLayout

if TYPE_CHECKING:
    from softtwin.agents.policy_learning import Recipe

_PLANT = ("stiffness", "gain", "mass")
"""The randomised parameters that the teacher sees."""
_TEACHING = 0.2
"""The share of the steps that are spent on constant actions."""
_TEACHER_WIDTH, _TEACHER_FITS, _TEACHER_RATE, _TEACHER_DECAY = 16, 150, 0.02, 1e-4
_TRIAL_SPREAD = 0.15
"""The standard deviation of a trial's action about the teacher's estimate."""
_KEPT_ROUNDS, _BATCH = 16, 32
"""The rounds of episodes that the policy remembers, and the episodes in one of its updates."""
_SURE = 0.03
"""What is added to the teacher's estimate, at which only half of the episodes would succeed."""
_WIDEST = 0.5
"""The distance from the usual need beyond which the margin stops growing."""
_SLOW = 0.005
"""The observed velocity up to which the policy's input is linear. Slip is far slower than free motion."""


class Student(torch.nn.Module):
    """A recurrent policy that gives all actions one value. Its `forward` is the graph of a policy's file.

    Its network estimates the need. The action is further from the usual need by the share `margin`, because a failure
    cannot be undone, and a large need is the least certain.
    """

    def __init__(self, layout: ObservationLayout, width: int, margin: float) -> None:
        super().__init__()
        self.margin, self.usual_need = margin, torch.nn.Buffer(torch.zeros(1))
        self.velocity, self.actions, self.history_size = layout.velocity, layout.action_size, 2 * width
        self.first = torch.nn.Linear(layout.size + layout.pose_size, width)
        self.memory = torch.nn.LSTM(width, width)  # On a CPU it trains several times faster than a GRU.
        self.last = torch.nn.Linear(width, 1)
        torch.nn.init.zeros_(self.last.weight)
        # The forget gates start with memories of 1 to 100 steps.
        gates = torch.linspace(0, 4.6, width)
        self.memory.get_parameter("bias_hh_l0").data[: 2 * width] = torch.cat([-gates, gates])

    def sequence(self, observations: Tensor) -> Tensor:
        """The estimated needs (steps, robots) for whole episodes of observations."""
        return torch.as_tensor(self.last(self.memory(self._inputs(observations))[0])[..., 0])

    def forward(self, observation: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        """The actions for one observation of each robot, and the next history."""
        needs, history = self.estimate(observation, history)
        return self.action_for(needs), history

    def estimate(self, observation: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        """The estimated need of each action, and the next history."""
        output, cell = torch.lstm_cell(self._inputs(observation), history.chunk(2, 1), *self.memory.parameters())
        return self.last(output).clamp(-1, 1).repeat(1, self.actions), torch.cat([output, cell], 1)

    def action_for(self, need: Tensor) -> Tensor:
        """The action for an estimated need."""
        return (need + self.margin * (need - self.usual_need).clamp(max=_WIDEST)).clamp(-1, 1)

    def _inputs(self, observations: Tensor) -> Tensor:
        velocity = observations[..., self.velocity]
        return silu(
            self.first(2 * torch.cat([observations, velocity.sign() * (1 + velocity.abs() / _SLOW).log() / 2], -1))
        )


class Teacher(torch.nn.Module):
    """A logistic model of whether a constant action succeeds. Its `forward` gives the action with even odds."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        layers = torch.nn.Linear(hidden, _TEACHER_WIDTH), torch.nn.SiLU(), torch.nn.Linear(_TEACHER_WIDTH, 1)
        self.need, self.log_slope = torch.nn.Sequential(*layers), torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, hidden: Tensor) -> Tensor:
        """The action that each row of hidden values needs."""
        return torch.as_tensor(self.need(hidden)[:, 0])

    def fit(self, hidden: Tensor, actions: Tensor, successes: Tensor) -> None:
        """Improve the model on all trials so far."""
        optimizer = torch.optim.Adam(self.parameters(), _TEACHER_RATE, weight_decay=_TEACHER_DECAY)
        for step in range(_TEACHER_FITS):
            optimizer.param_groups[0]["lr"] = _TEACHER_RATE * (1 - step / _TEACHER_FITS)
            optimizer.zero_grad()
            odds = self.log_slope.exp() * (actions - self(hidden))
            binary_cross_entropy_with_logits(odds, successes).backward()
            optimizer.step()


class Imitation(BaseAlgorithm):
    """Trains a `Student` on a task whose `episode` has "hidden" values from 0 to 1, and whose info has "is_success".

    It runs in rounds of one whole episode for each robot.
    """

    policy: Any

    def __init__(self, envs: Any, recipe: "Recipe", seed: int) -> None:
        super().__init__(Student, envs, recipe.learning_rate, seed=seed, device="cpu", support_multi_env=True)  # type: ignore[arg-type]
        self.task, self._recipe, self._rewards = envs.task_env, recipe, envs.rewards
        self._setup_model()

    def learn(self, total_timesteps: int, callback: Any = None, *_: Any, **__: Any) -> Self:
        """Take about this many more steps. `callback` is called after each round."""
        total = self.num_timesteps + total_timesteps
        trials: list[tuple[Tensor, Tensor, Tensor]] = []
        rounds: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_KEPT_ROUNDS)
        while self.num_timesteps < total or not rounds:
            left = max(1 - self.num_timesteps / total, 0.0) / (1 - _TEACHING)
            if left > 1:
                trials.append(self._try_constants(len(trials)))
                self.teacher.fit(*(torch.cat(each) for each in zip(*trials, strict=True)))
            else:
                rounds.append(self._drive(self._recipe.exploration * left))
                self._imitate(left, *(torch.cat(each, 1) for each in zip(*rounds, strict=True)))
            if callback:
                callback()
        return self

    def _setup_model(self) -> None:
        torch.manual_seed(self.seed)
        (nominal := self.task.twin.rig()).reset(0)
        self._usual = _plants(nominal)
        self.policy, self.teacher = (
            Student(self.task.layout, self._recipe.width, self._recipe.margin),
            Teacher(self._start()[1].shape[1]),
        )
        self.optimizer = torch.optim.AdamW(self.policy.parameters(), betas=(0.9, 0.98))

    def _start(self) -> tuple[Tensor, Tensor]:
        """Start new episodes. Return the observations, and what only the teacher sees, both of about ±1."""
        observations, _ = self.task.reset(first_seed_of(self.seed or 0) + self.num_timesteps)
        hidden = np.hstack([2 * self.task.episode["hidden"] - 1, 4 * (_plants(self.task.rig) / self._usual - 1)])
        return torch.as_tensor(observations), torch.tensor(hidden, dtype=torch.float32)

    def _run(self, first: Tensor, act: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Run the episodes. Return the observations that were acted on, which of them count, and the successes."""
        task, seen, running = self.task, [first], []
        for _ in range(task.episode_steps):
            running.append(~task.ended())
            observations, rewards, info = task.step(act(seen[-1]).numpy())
            seen.append(torch.as_tensor(observations))
            self._rewards.append(float(np.mean(rewards * running[-1])))
        self.num_timesteps += task.size * task.episode_steps
        return torch.stack(seen[:-1]), torch.tensor(np.array(running)), torch.tensor(info["is_success"] & running[-1])

    @torch.no_grad()
    def _try_constants(self, earlier: int) -> tuple[Tensor, Tensor, Tensor]:
        """A round at constant actions, which close in on the teacher's estimates. Return what the teacher fits."""
        first, hidden = self._start()
        spread = max(0.6 / (1 + earlier), _TRIAL_SPREAD)
        actions = (self.teacher(hidden) + spread * torch.randn(len(hidden))).clamp(-1, 1)
        successes = self._run(first, lambda _: actions[:, None].repeat(1, self.policy.actions))[2]
        return hidden, actions, successes.float()

    @torch.no_grad()
    def _drive(self, noise: float) -> tuple[Tensor, Tensor, Tensor]:
        """A round at the estimated needs, with noise and no margin. Return the observations, masks and labels."""
        first, hidden = self._start()
        history, offsets = torch.zeros(len(first), self.policy.history_size), noise * torch.randn(len(first), 1)

        def act(observations: Tensor) -> Tensor:
            actions, history[:] = self.policy.estimate(observations, history)
            return torch.clamp(actions + offsets, -1, 1)

        observations, running, successes = self._run(first, act)
        self.logger.record("rollout/success_rate", successes.float().mean().item())
        return observations, running, self.teacher(hidden).clamp(-1, 1)[None] + _SURE

    def _imitate(self, left: float, observations: Tensor, running: Tensor, needs: Tensor) -> None:
        """Improve the policy on whole episodes, with this share of its training left."""
        recipe = self._recipe
        self.optimizer.param_groups[0]["lr"] = recipe.learning_rate * min(2 * left + 0.02, 1)
        self.policy.usual_need[:] = needs.median()
        for _ in range(math.ceil(recipe.epochs * self.task.size / _BATCH)):
            chosen = torch.randint(needs.shape[1], (_BATCH,))
            short = needs[:, chosen] - self.policy.sequence(observations[:, chosen])
            loss = (torch.maximum(recipe.quantile * short, (recipe.quantile - 1) * short) * running[:, chosen]).mean()
            self.optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.policy.parameters(), 0.1)
            self.optimizer.step()
        self.logger.record("train/loss", loss.item())

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "teacher", "optimizer"], []


def _plants(rig: Any) -> Array:
    """Each robot's values of `_PLANT`."""
    return np.column_stack([rig.plant(name).reshape(rig.spec.size, -1).mean(axis=1) for name in _PLANT])
