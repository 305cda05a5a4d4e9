"""Training a policy on randomised twins, from an env's name to one ONNX file."""

import importlib.util
import logging
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from softtwin import checks
from softtwin.agents.checkpoint import CHECKPOINTS, checkpoint_path, load_checkpoint, save_checkpoint
from softtwin.agents.control.tuning import WIDE_SPREADS
from softtwin.agents.policy_export import export_policy
from softtwin.agents.policy_learning import Recipe, learner, recipe_for, torch, usual_algorithm
from softtwin.compiled.random import MAX_SEED
from softtwin.envs.rigs import stand_in
from softtwin.errors import MissingExtraError
from softtwin.files import FilePath, atomic, check_free, protects_inputs
from softtwin.lab.reports.plots import panels
from softtwin.registry import find_task

# isort: split
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger, configure

from softtwin.agents.bptt import FIRST_SEED

MAX_STEPS = 10**10

_log = logging.getLogger("softtwin")


@dataclass(frozen=True)
class Trained:
    """The result of training a policy."""

    out: FilePath
    learning_curve: Path
    env: str
    algorithm: str
    steps: int
    seconds: float
    first_reward: float
    """The mean reward of a step, with exploration, at the first point of the learning curve."""
    reward: float
    """The mean reward of a step, with exploration, at the last point of the learning curve."""


@protects_inputs
def train(
    env: str,
    out: FilePath,
    rig: Any = None,
    algorithm: str | None = None,
    steps: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    recipe: Recipe | None = None,
    tensorboard: FilePath | None = None,
    **settings: Any,
) -> Trained:
    """Train a policy. If it is interrupted, the same call resumes it. `settings` go to the env.

    `rig` is a twin or its file, or a hardware file, whose calibrated twin then stands in for it. By default `algorithm`
    is the recipe's, or BPTT for a tracking task and PPO for any other. `tensorboard` is a folder to log to.
    """
    task, seed = find_task(env), checks.whole("seed", seed, 0, MAX_SEED)
    settings["rig"] = stand_in(rig)
    algorithm = algorithm or (recipe.algorithm if recipe else usual_algorithm(task.id, **settings))
    recipe = recipe or recipe_for(task.id, algorithm)
    usual = recipe.sac_steps if algorithm == "sac" else recipe.steps
    steps = checks.whole("steps", usual if steps is None else steps, 1, MAX_STEPS)
    check_free(out, overwrite)
    if tensorboard and not importlib.util.find_spec("tensorboard"):
        raise MissingExtraError("Logging to TensorBoard", "tensorboard")
    # BPTT gives the longer delays to its stressed robots alone.
    spreads = WIDE_SPREADS if algorithm == "bptt" else WIDE_SPREADS.replace(extra_delay=recipe.extra_delay)
    settings.setdefault("randomize", spreads)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # More threads gain little on so small a network, and change the result.
    try:
        model = learner(task.id, algorithm, recipe, seed, steps, **settings)
        model.set_logger(configure(str(tensorboard), ["tensorboard"]) if tensorboard else Logger(None, []))
        run = _Run(model, steps, seed, checkpoint_path(out), recipe)
        with closing(model.logger):
            run.learn()
    finally:
        torch.set_num_threads(threads)
    export_policy(model, out, overwrite, {"algorithm": algorithm, "seed": seed, "curve": run.curve})
    run.checkpoint.unlink(missing_ok=True)
    picture = Path(out).with_suffix(".reward.png")
    with atomic(picture, overwrite=True) as draft:
        learning_plot(run.curve).savefig(draft, dpi=110)
    first, last = run.curve[0][1], run.curve[-1][1]
    return Trained(out, picture, task.id, algorithm, model.num_timesteps, run.seconds, first, last)


def learning_plot(curve: list[tuple[int, float]]) -> Figure:
    """Plot the learning curve in a policy's `details["curve"]`."""
    figure, (axes,) = panels()
    steps, rewards = np.transpose(curve)
    axes.plot(steps / 1e6, rewards, marker=".")
    axes.set(xlabel="steps (millions)", ylabel="mean reward of a step")
    return figure


class _Run:
    """One training run of an SB3 model, with a progress bar, a learning curve and checkpoints."""

    def __init__(self, model: Any, steps: int, seed: int, checkpoint: Path, recipe: Recipe) -> None:
        self._model, self._steps, self._seed, self.checkpoint = model, steps, seed, checkpoint
        self._envs = model.get_env()
        task = self._envs.unwrapped.task_env
        self._identity = repr((task.notes, task.rig.spec, type(model), steps, seed, recipe))
        self.curve: list[tuple[int, float]] = []
        self.seconds = 0.0
        if state := load_checkpoint(checkpoint, self._identity):
            self.curve, self.seconds = state["curve"], state["seconds"]
            model.set_parameters(state["parameters"])
            model.num_timesteps = self.curve[-1][0]
            if state["temperature"] is not None:
                model.log_ent_coef.data.copy_(state["temperature"])

    def learn(self) -> None:
        """Take the steps that are left."""
        model = self._model
        self._envs.seed(FIRST_SEED + (self._seed << 20 | len(self.curve) << 14) % FIRST_SEED)
        self._began, self._period = time.monotonic() - self.seconds, model.n_steps if isinstance(model, PPO) else 1
        done = model.num_timesteps
        with tqdm(total=self._steps, initial=done, desc="Training", unit="step", unit_scale=True, disable=None) as bar:
            self._bar = bar
            model.learn(max(self._steps - done, 1), self._on_step, log_interval=None, reset_num_timesteps=False)
        if self._envs.rewards:
            self._check()

    def _on_step(self, *_: Any) -> bool:
        steps = self._model.num_timesteps
        self._bar.update(min(steps, self._steps) - self._bar.n)
        due = steps * CHECKPOINTS >= (len(self.curve) + 1) * self._steps
        if due and len(self._envs.rewards) % self._period == 0:
            self._check()
        return True

    def _check(self) -> None:
        model, rewards = self._model, self._envs.rewards
        self.curve.append((model.num_timesteps, float(np.mean(rewards))))
        rewards.clear()
        model.logger.record("rollout/step_reward", self.curve[-1][1])
        model.logger.dump(model.num_timesteps)
        self.seconds = time.monotonic() - self._began
        report = "{:,} steps: reward {:.4f}".format(*self.curve[-1])
        self._bar.set_postfix_str(report)
        if self._bar.disable:
            _log.info(report)
        state = {"parameters": model.get_parameters(), "temperature": getattr(model, "log_ent_coef", None)}
        save_checkpoint(self.checkpoint, self._identity, self.seconds, curve=self.curve, **state)
