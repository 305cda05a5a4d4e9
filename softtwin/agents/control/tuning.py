"""PI gains, tuned on a twin by an optimiser."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from softtwin.agents.control.controller import Controller, model_of, tracking_of
from softtwin.agents.control.pi import PI, Gains
from softtwin.checks import Array
from softtwin.envs import Tracking, open_task
from softtwin.registry import find_robot, find_task
from softtwin.sim import Randomization, Twin

WIDE_SPREADS = Randomization(**dict(Randomization()))
"""The default spreads, each set explicitly so that a calibrated twin's narrow ones do not replace them."""
LOG_GAIN_BOUNDS = [(-2.0, 1.5), (-1.0, 2.0)]

_FIRST_SEED = 1 << 40
"""The tuning's seeds are far from those that people choose, so that no score comes from a tuned-on episode."""
_ENVS, _GENERATIONS = 1152, 12
_CANDIDATES = 6
"""The candidates for each parameter. They share the envs, so two parameters are judged on 96 episodes."""
_PROBE = 0.1


def tune_pi(task: str, rig: Any = "twin", seed: int = 0, **settings: Any) -> Gains:
    """The gains with the least RMS tracking error, by `optimise`. It takes a few seconds."""
    axes = action_axes(task, rig)

    def controller(tracking: Tracking, log_gains: Array) -> PI:
        return PI(tracking.layout, Gains(*10**log_gains), tracking.idle, axes)

    return Gains(*(10 ** optimise(controller, LOG_GAIN_BOUNDS, task, rig, seed, settings)).tolist())


def optimise(
    controller: Callable[[Tracking, Array], Controller],
    bounds: Sequence[tuple[float, float]],
    task: str,
    rig: Any,
    seed: int,
    settings: Mapping[str, Any],
) -> Array:
    """The parameters with the least RMS tracking error, by differential evolution.

    `controller` takes parameters of shape (len(bounds), envs). Every candidate runs the same episodes, with the
    default randomisation around the twin `rig` unless `settings` ask for another, so that the result has a margin.
    """
    from scipy.optimize import differential_evolution
    from tqdm import tqdm

    spreads = settings.get("randomize")
    spreads = WIDE_SPREADS if not spreads or spreads is True else spreads
    population = _CANDIDATES * len(bounds)
    episodes = _ENVS // population
    tracking = open_task(task, population * episodes, rig, **{**settings, "randomize": spreads, "episode_seconds": 10})
    seeds = np.tile(_FIRST_SEED + seed * episodes + np.arange(episodes, dtype=np.uint64), population)

    def costs(candidates: Array) -> Array:
        agent = controller(tracking, np.repeat(candidates, episodes, axis=1))
        observations, _ = tracking.reset(seeds)
        squares = np.zeros(tracking.size)
        for _ in range(tracking.episode_steps):
            observations, _, info = tracking.step(agent(observations))
            errors = info["true_pose"] - info["reference"]  # Not the reward, which a task may add to.
            squares += np.einsum("ea,ea->e", errors, errors)
        progress.update()
        return squares.reshape(population, episodes).mean(axis=1)

    with tqdm(total=_GENERATIONS + 1, desc="Tuning", leave=False, disable=None) as progress:
        best = differential_evolution(
            costs,
            bounds,
            maxiter=_GENERATIONS,
            popsize=_CANDIDATES,
            tol=0.002,
            rng=seed,
            polish=False,
            updating="deferred",
            vectorized=True,
        )
    return np.asarray(best.x)


def plant_of(tracking: Tracking) -> tuple[Twin, dict[str, Any], bool]:
    """The twin and the settings to tune on, and whether both are the defaults, whose tuning is stored."""
    defaults, twin = type(tracking).settings, model_of(tracking)
    plant = tracking.settings.replace(episode_seconds=10.0, reference=None, pixels=False)
    usual = twin == tracking.robot.default_twin() and plant in (defaults, defaults.replace(randomize=True))
    return twin, dict(plant), usual


def pi_for(env: Any) -> PI:
    """A PI controller for an env, with gains tuned on the twin of its rig."""
    tracking = tracking_of(env)
    task, (twin, settings, usual) = tracking.id, plant_of(tracking)
    if usual and "pi" in tracking.tuned:
        return PI(tracking.layout, Gains(*tracking.tuned["pi"]), tracking.idle)
    return PI(tracking.layout, tune_pi(task, twin, **settings), tracking.idle, action_axes(task, twin))


def action_axes(task: str, rig: Any) -> Array:
    """The directions in which a twin's actions move its pose, as the columns of a rotation or a reflection.

    A calibrated robot may have its chambers in any order, or bend clockwise.
    """
    count = len(find_robot(find_task(task).robot).axes)
    tracking = open_task(task, 2 * count, rig, payload=0.0)
    tracking.reset(_FIRST_SEED)
    actions = _PROBE * np.r_[np.eye(count), -np.eye(count)]
    poses = np.mean([tracking.step(actions)[2]["true_pose"] for _ in range(100)], axis=0)
    left, _, right = np.linalg.svd((poses[:count] - poses[count:]).T)
    return np.asarray(left @ right)
