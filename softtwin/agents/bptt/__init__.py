"""Backpropagation through time, as a Stable-Baselines3 algorithm for the tracking tasks.

The policy drives randomised twins for a short window, and the tracking error is differentiated with respect to its
weights through the whole closed loop. Every value comes from the twins. They have no derivatives, so those come from a
surrogate network, which is fitted to the same steps as they are taken.
"""

import math
from typing import TYPE_CHECKING, Any

import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor

from softtwin.agents.bptt.network import Memory, ScheduledGains
from softtwin.agents.bptt.robots import Robots
from softtwin.agents.bptt.surrogate import LAGS, Surrogate
from softtwin.agents.soap import Soap
from softtwin.envs.observation import RATE_TIME
from softtwin.rig import STEP

if TYPE_CHECKING:
    from softtwin.agents.policy_learning import Recipe

FIRST_SEED = 1 << 41
"""The first seed of any training. It is far from those that people choose, so that no scored episode was trained on."""

_POWER = 0.65
"""A robot's cost is its mean square to this power. Below 1, a small lasting sway counts beside the error of a step."""
_STRESSED_WEIGHT = 0.7
_FLOOR, _EXCESS, _POSTURE = 2e-6, 3e-3, 3e-4
"""The least mean square, and the weights on actions past their limits and on spare actions far from their middle."""
_NOISE = 0.15
"""The most noise on a stressed robot's pose, as a share of the recipe's `exploration`."""
_WARM_UP, _CLIP = 30, 3.0
"""The updates over which the learning rate rises, and the factor on the usual gradient at which one is clipped."""
_SURROGATE_RATE, _SURROGATE_BATCH = 4e-3, 512
_FIRST_STEPS, _FIRST_FITS = 150, 300


def first_seed_of(seed: int) -> int:
    """Return the seed of the first episode of the training that has this `seed`."""
    return FIRST_SEED + (seed % 2**20 << 34)


class BPTT(OnPolicyAlgorithm):
    """Trains the actor of an `ActorCriticPolicy` on a tracking task. It has no use for the critic.

    Args:
        n_steps: the steps of a window, which gives one update.
        pace: the length of a step over 20 ms, in the robot's own time.
    """

    policy: Any
    _state: tuple[Tensor, Tensor, Tensor, Tensor] | None = None

    def __init__(self, envs: Any, recipe: "Recipe", n_steps: int, pace: float, seed: int) -> None:
        task, memory = envs.task_env, Memory(envs, pace)
        layout = self._layout = task.layout
        sizes = {"layout": layout, "width": recipe.width, "magnify": recipe.magnify, "pace": pace}
        network = {"features_extractor_class": ScheduledGains, "features_extractor_kwargs": sizes, "net_arch": []}
        network |= {"ortho_init": False, "optimizer_class": Soap, "optimizer_kwargs": {}}
        unused: dict[str, Any] = dict.fromkeys(("gamma", "gae_lambda", "ent_coef", "vf_coef", "sde_sample_freq"), 0)
        super().__init__(
            ActorCriticPolicy, memory, recipe.learning_rate, n_steps, max_grad_norm=1.0, use_sde=False,
            policy_kwargs=network, seed=seed, device="cpu", **unused,
        )  # fmt: skip
        for weights in self.policy.action_net.parameters():
            torch.nn.init.zeros_(weights)
        self._recipe, self._filters, self._rewards, self._middle = recipe, memory.filters, envs.rewards, task.idle / 2
        robots = self._robots = Robots(task, math.ceil(task.size / 3), recipe.extra_delay)
        self._stressed, self._first_seed = torch.arange(robots.size) >= task.size, first_seed_of(seed)
        self.surrogate = Surrogate(robots.outputs.shape[1], layout.action_size, robots.plants.shape[1])
        self.surrogate_optimizer = Soap(self.surrogate.parameters(), _SURROGATE_RATE)

    def collect_rollouts(self, env: Any, callback: Any, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Drive the robots for one window, and keep the graph of all that follows from the actions."""
        if not self.num_timesteps:
            self._explore()
        robots, layout, policy = self._robots, self._layout, self.policy
        history, past, poses, outputs = self._state if self._state and robots.steps_left else self._reset()
        features, gains = policy.features_extractor.folded(), policy.action_net.weight.T
        slopes, axes = self.surrogate.frozen(robots.plants), layout.pose_size
        steps, self._left = min(n_rollout_steps, robots.steps_left), 1 - self.num_timesteps / self._total_timesteps
        dither = self._left * self._dither * torch.randn(steps, robots.size, layout.action_size)
        noise = self._noise * torch.randn(steps + 1, robots.size, axes)
        noise = torch.cat([noise[1:], noise.diff(dim=0) * (RATE_TIME / layout.dt)], 2)
        trace = []
        for step in range(steps):
            wanted = torch.addmm(history[:, self._filters.last_action], features(history), gains)
            action = (wanted + dither[step]).clamp(-1, 1)
            past = _shifted(past, outputs, action)
            self._rewards.append(robots.step(action.detach().numpy()))
            # Writing to `data` puts the twins' values in place of the surrogate's, and keeps its derivatives.
            outputs = slopes(past)
            outputs.data.copy_(robots.outputs)
            pose, pressures = outputs.split([axes, layout.chambers], 1)
            poses = torch.cat([poses[:, axes:], pose], 1)
            sensed = (poses[:, :, None] * robots.sensing).sum(1)
            seen = torch.cat([sensed, pressures, action, robots.observations[:, layout.preview]], 1)
            seen.data.copy_(robots.observations)[:, : 2 * axes] += noise[step]
            history = self._filters.later(history, seen)
            trace.append((pose, wanted, robots.observations[:, layout.reference], past.detach(), robots.outputs))
        self._state = history.detach(), past.detach(), poses.detach(), outputs.detach()
        self._trace = [torch.stack(each) for each in zip(*trace, strict=True)]
        self.num_timesteps += steps * robots.size
        return bool(callback.on_step())

    def train(self) -> None:
        """Take one step down the gradient of the last window's cost, and fit the surrogate to that window."""
        (poses, wanted, references, pasts, outputs), layout = self._trace, self._layout
        chatter = wanted.diff(n=2, dim=0).square().mean(2).sum(0) / len(wanted) * (STEP / layout.dt) ** 2
        limits = _EXCESS * (wanted.abs() - 1).relu().square()
        posture = _POSTURE * (layout.action_size > layout.pose_size) * (wanted - self._middle).square()
        squares = (poses - references).square().mean((0, 2)) + (limits + posture).mean((0, 2))
        costs = (squares + self._recipe.chatter * chatter + _FLOOR) ** _POWER
        optimizer, updates = self.policy.optimizer, self.num_timesteps / (self.n_steps * self._robots.size)
        optimizer.zero_grad()
        torch.where(self._stressed, _STRESSED_WEIGHT * costs, costs).mean().backward()
        norm = float(torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm))
        if math.isfinite(norm):
            self.max_grad_norm += 0.05 * (_CLIP * min(norm, self.max_grad_norm) - self.max_grad_norm)
            optimizer.param_groups[0]["lr"] = self._recipe.learning_rate * min(updates / _WARM_UP, 1.5 * self._left, 1)
            optimizer.step()
        self.surrogate_optimizer.param_groups[0]["lr"] = _SURROGATE_RATE * self._left
        self._fit(pasts, outputs, 1)
        self.logger.record_mean("train/cost", costs.mean().item())

    def _reset(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Start new episodes. Return the policy's filters, the surrogate's past, the last poses and the outputs."""
        robots, layout, exploration = self._robots, self._layout, self._recipe.exploration
        robots.reset(self._first_seed + self.num_timesteps)
        self._dither = exploration * torch.rand(robots.size, 1) ** 3
        self._noise = _NOISE * exploration * torch.rand(robots.size, 1) * self._stressed[:, None]
        resting = torch.cat([robots.outputs, torch.full((robots.size, layout.action_size), 2 * self._middle)], 1)
        poses = robots.outputs[:, layout.pose].repeat(1, robots.lags)
        return self._filters.first(robots.observations), resting.repeat(1, LAGS), poses, robots.outputs

    def _explore(self) -> None:
        """Fit the surrogate to random actions, so that the first gradients point the right way."""
        robots, past, trace = self._robots, self._reset()[1], []
        sizes, drift = 0.5 * torch.rand(robots.size, 1), torch.zeros(robots.size, self._layout.action_size)
        kept = math.exp(-1.5 / self.n_steps)
        for _ in range(_FIRST_STEPS):
            drift = kept * drift + math.sqrt(1 - kept**2) * torch.randn_like(drift)
            action = (self._middle + sizes * drift + self._dither * torch.randn_like(drift)).clamp(-1, 1)
            past = _shifted(past, robots.outputs, action)
            robots.step(action.numpy())
            trace.append((past, robots.outputs))
        pasts, outputs = (torch.stack(each) for each in zip(*trace, strict=True))
        self.surrogate.fit_linear(pasts.flatten(0, 1), robots.plants, outputs.flatten(0, 1))
        self._fit(pasts, outputs, _FIRST_FITS)

    def _fit(self, pasts: Tensor, outputs: Tensor, count: int) -> None:
        for _ in range(count):
            steps, robots = (torch.randint(size, (_SURROGATE_BATCH,)) for size in pasts.shape[:2])
            self.surrogate_optimizer.zero_grad()
            loss = self.surrogate.loss(pasts[steps, robots], self._robots.plants[robots], outputs[steps, robots])
            loss.backward()
            self.surrogate_optimizer.step()
        self.logger.record_mean("train/surrogate_loss", loss.item())

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "surrogate", "surrogate_optimizer"], []


def _shifted(past: Tensor, outputs: Tensor, action: Tensor) -> Tensor:
    return torch.cat([past[:, past.shape[1] // LAGS :], outputs, action], 1)
