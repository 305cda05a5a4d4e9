"""How a policy learns: each task's recipe, the network's inputs, and the Stable-Baselines3 model around them."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin import checks
from softtwin.checks import Array
from softtwin.envs import Tracking, open_task
from softtwin.envs.observation import RATE_TIME, ObservationLayout, TrackingLayout
from softtwin.envs.references import is_own
from softtwin.envs.sb3 import SB3VecEnv
from softtwin.errors import InvalidValueError, unknown
from softtwin.registry import find_task
from softtwin.rig import STEP
from softtwin.sim import Twin

# isort: split
# The import above names the extra to install if these are missing.
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from softtwin.agents.bptt import BPTT
from softtwin.agents.imitation import Imitation

ALGORITHMS = ("bptt", "imitation", "ppo", "sac")
ONLY_BPTT = ("magnify",)
NOT_BPTT = ("sac_steps", "epochs", "frames", "stride", "wobble", "discount")
"""The fields of a recipe that only BPTT reads, and those that it does not."""

_MAGNIFY = 4.0
"""The factor on the differences among the network's inputs, which are small."""
_SAC_ENVS = 16
_MAX_WIDTH, _MAX_FRAMES, _MAX_ROLLOUT = 4096, 64, 20_000_000
_WOBBLE_HZ = 1.2, 6.0
_LEAST_UPDATES = 5
"""A training that is shorter than this many of PPO's rollouts gets shorter ones."""
_MOST_SLOWDOWN = 4.0
_BPTT = {
    "steps": 5_000_000,
    "envs": 96,
    "rollout_seconds": 0.6,
    "chatter": 0.03,
    "learning_rate": 7e-3,
    "exploration": 0.04,
    "extra_delay": 0.025,
    "settings": {"episode_seconds": 4.8},
}


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of training. `stride` and `discount` are for a step of 20 ms, and are scaled to others."""

    algorithm: str = "ppo"
    steps: int = 2_000_000
    """The steps of all envs together, for PPO and BPTT."""
    sac_steps: int = 400_000
    envs: int = 128
    rollout_seconds: float = 4.0
    """The time that each env runs between two updates of PPO or BPTT."""
    epochs: int = 3
    """The number of PPO's passes over each rollout. More are worthwhile if the env is slow."""
    frames: int = 4
    """The number of observations that the policy remembers."""
    stride: float = 0.25
    """The most that an action changes in a step. The network gives that change, so it can integrate an error.

    With 0 it gives the action itself, and pays no penalty.
    """
    chatter: float = 0.05
    """The penalty on the square of a full stride, in units of the env's reward.

    BPTT puts it on the square of the action's second difference, in units of the squared error.
    """
    wobble: float = 0.0
    """The greatest amplitude of the sine that training adds to the measured pose, over the task's scale."""
    discount: float = 0.92
    learning_rate: float = 1.5e-3
    exploration: float = 0.25
    """The first standard deviation of PPO's actions, or the most that BPTT dithers them by."""
    width: int = 64
    magnify: float = 3.0
    """BPTT's factor on the errors and differences that the network sees. It is larger where those stay small."""
    quantile: float = 0.9
    """For imitation, the chance with which the policy means to give at least the action that an episode needs."""
    margin: float = 0.0
    """For imitation, the share by which the action is further from the usual need than the estimated need is."""
    extra_delay: float = 0.05
    """The most that randomisation adds to the sensor's delay: enough for a camera."""
    settings: dict[str, Any] = field(default_factory=lambda: {"episode_seconds": 4.0})
    """The env's settings while it trains."""


def recipe_for(task: str, algorithm: str = "ppo") -> Recipe:
    """Return the recipe that a task trains with by default, under this algorithm."""
    given = {"settings": {}, **find_task(task).env.recipe}
    bptt, imitation = given.pop("bptt", {}), given.pop("imitation", {})
    return Recipe(algorithm, **{"bptt": _BPTT | bptt, "imitation": given | imitation}.get(algorithm, given))


def usual_algorithm(task: str, **settings: Any) -> str:
    """Return a task's default algorithm: "imitation" or "bptt" if its recipe and these settings allow, else "ppo"."""
    if "imitation" in find_task(task).env.recipe:
        return "imitation"
    return "bptt" if "bptt" in find_task(task).env.recipe and _suits_bptt(task, settings) else "ppo"


def _suits_bptt(task: str, settings: dict[str, Any]) -> bool:
    """Whether the task only tracks a reference, on a twin and by its pose sensor."""
    env, rig = find_task(task).env, settings.get("rig")
    plain = all(getattr(env, name) is getattr(Tracking, name) for name in ("reward", "observe", "update", "terminate"))
    on_twin = isinstance(rig, Twin) or (rig or env.default_rig) == "twin"
    return plain and on_twin and not (settings.get("estimator") or settings.get("pixels") or settings.get("obstacles"))


class Strides(VecEnvWrapper):
    """A wrapper that takes the change of each action in place of the action, and penalises that change.

    Attributes:
        rewards: the mean of the env's own rewards at each step, for whoever draws a learning curve to take.
    """

    def __init__(self, envs: SB3VecEnv, stride: float, chatter: float) -> None:
        super().__init__(envs)
        self.stride, self._chatter, self._last_action = stride, chatter, envs.layout.last_action
        self.rewards: list[float] = []

    def reset(self) -> Any:
        """Start a new episode in every env."""
        self._observations: Any = self.venv.reset()
        return self._observations

    def step_async(self, actions: NDArray[Any]) -> None:
        """Add the changes to the last actions."""
        self._costs = self._chatter * np.square(actions).mean(axis=1) if self.stride else 0.0
        changed = self._observations[:, self._last_action] + self.stride * actions
        self.venv.step_async(changed if self.stride else actions)

    def step_wait(self) -> VecEnvStepReturn:
        """Step, and take the penalty off the rewards."""
        self._observations, rewards, ended, infos = self.venv.step_wait()
        self.rewards.append(float(rewards.mean()))
        return self._observations, rewards - self._costs, ended, infos


class Wobble(VecEnvWrapper):
    """A wrapper that adds a sine near the robot's resonance to the pose, so that a policy learns a low gain there.

    That is what keeps it stable under a payload or a delay that it has never met.
    """

    _phasors: NDArray[Any]
    _turns: NDArray[Any]

    def __init__(self, envs: VecEnv, layout: ObservationLayout, amplitude: float, seed: int) -> None:
        super().__init__(envs)
        self._layout, self._amplitude, self._random = layout, amplitude, np.random.default_rng(seed)

    def reset(self) -> Any:
        """Start a new episode in every env."""
        self._draw()
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        """Step, and add the sines."""
        observations: Any
        observations, rewards, ended, infos = self.venv.step_wait()
        if ended.all():
            self._draw()
        else:
            before, self._phasors = self._phasors, self._phasors * self._turns
            observations[:, self._layout.pose] += self._phasors.imag
            observations[:, self._layout.velocity] += (RATE_TIME / self._layout.dt) * (self._phasors - before).imag
        return observations, rewards, ended, infos

    def _draw(self) -> None:
        shape = (self.num_envs, self._layout.pose_size)
        self._phasors = self._amplitude * self._random.uniform(-1, 1, shape) + 0j
        self._turns = np.exp(
            2j * np.pi * self._layout.dt * np.geomspace(*_WOBBLE_HZ)[self._random.integers(50, size=shape)]
        )


class Differences(BaseFeaturesExtractor):
    """A features extractor that gives the newest observation, its tracking errors, and the changes between frames."""

    matrix: torch.Tensor

    def __init__(self, space: Any, layout: ObservationLayout) -> None:
        frames: Array = np.eye(space.shape[0]).reshape(-1, layout.size, space.shape[0])
        newest = frames[-1]
        preview = newest[layout.preview] if isinstance(layout, TrackingLayout) else newest[:0]
        errors = preview.reshape(-1, layout.pose_size, len(newest.T)) - newest[layout.pose]
        changes = np.diff(frames[:, : layout.last_action.stop], axis=0)
        changes[:, layout.velocity] = 0.0
        rows = np.vstack([newest, *_MAGNIFY * errors, *_MAGNIFY * changes])
        rows = rows[rows.any(axis=1)]
        super().__init__(space, len(rows))
        self.register_buffer("matrix", torch.tensor(rows.T, dtype=torch.float32))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        """The network's inputs."""
        return observations @ self.matrix


def learner(
    task: str, algorithm: str, recipe: Recipe, seed: int, total: float = math.inf, **settings: Any
) -> BaseAlgorithm:
    """Make an untrained model on envs with these settings, for one `learn` of `total` steps."""
    if algorithm not in ALGORITHMS:
        raise unknown("algorithm", algorithm, ALGORITHMS)
    checks.whole("width", recipe.width, 1, _MAX_WIDTH)
    checks.whole("frames", recipe.frames, 1, _MAX_FRAMES)
    given = settings
    settings = settings if is_own(settings.get("reference")) else recipe.settings | settings
    rate = find_task(task).env.settings_for(**settings).control_rate
    steps = checks.whole("rollout_seconds × control_rate", round(recipe.rollout_seconds * rate), 2, _MAX_ROLLOUT)
    checks.whole("envs × steps × frames of a rollout", recipe.envs * steps * recipe.frames, 1, _MAX_ROLLOUT)
    if algorithm == "bptt":
        return _bptt(task, recipe, seed, steps, given)
    if algorithm == "imitation":
        if "imitation" not in find_task(task).env.recipe:
            raise InvalidValueError("imitation needs a task with hidden values, such as Grasp: use another algorithm")
        return Imitation(Strides(SB3VecEnv(task, recipe.envs, **settings), 0.0, 0.0), recipe, seed % 2**32)
    short = total < _LEAST_UPDATES * steps * recipe.envs
    steps = max(math.ceil(total / _LEAST_UPDATES / recipe.envs), 2) if short else steps
    size = recipe.envs if algorithm == "ppo" else _SAC_ENVS
    envs = SB3VecEnv(task, size, **settings)
    pace = envs.layout.dt / STEP
    strides = Strides(envs, recipe.stride * pace, recipe.chatter)
    network = {
        "net_arch": [recipe.width] * 2,
        "features_extractor_class": Differences,
        "features_extractor_kwargs": {"layout": envs.layout},
        "optimizer_kwargs": {"fused": True, "eps": 1e-5},
    }
    shared: dict[str, Any] = {
        "policy": "MlpPolicy",
        "env": VecFrameStack(Wobble(strides, envs.layout, recipe.wobble, seed), recipe.frames),
        "learning_rate": lambda left: recipe.learning_rate * max(left, 0.3 * short),
        "gamma": recipe.discount**pace,
        "seed": seed % 2**32,
        "device": "cpu",  # A GPU is slower for networks this small.
    }
    if algorithm == "sac":
        start = 5_000 if total > 5_000 else int(total) // 5
        return SAC(policy_kwargs=network, learning_starts=start, ent_coef="auto_0.01", tau=0.02, **shared)
    network["log_std_init"] = np.log(recipe.exploration)
    schedule: dict[str, Any] = {"n_steps": steps, "batch_size": 4 * steps, "n_epochs": recipe.epochs}
    return PPO(policy_kwargs=network, gae_lambda=0.85**pace, **schedule, **shared)


def _bptt(task: str, recipe: Recipe, seed: int, steps: int, settings: dict[str, Any]) -> BPTT:
    """A slow robot gets longer windows and episodes, and a longer memory."""
    if not _suits_bptt(task, settings):
        raise InvalidValueError(
            "bptt needs a tracking task with no reward or observations of its own, on a twin with no obstacles: "
            "use ppo or sac"
        )
    slowdown = min(open_task(task, **settings).envelope.slowdown, _MOST_SLOWDOWN)
    if not is_own(settings.get("reference")):
        lengths = {name: slowdown * value for name, value in recipe.settings.items() if name == "episode_seconds"}
        settings = recipe.settings | lengths | settings
    envs = SB3VecEnv(task, recipe.envs, **settings)
    pace = envs.layout.dt / STEP / slowdown
    return BPTT(Strides(envs, 0.0, 0.0), recipe, round(steps * slowdown), pace, seed % 2**32)
