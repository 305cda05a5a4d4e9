"""A hyperparameter sweep: training policies over seeds and settings, and ranking the settings."""

import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydantic
from tqdm import tqdm

from softtwin import checks
from softtwin.agents.policy import Policy
from softtwin.agents.policy_learning import NOT_BPTT, ONLY_BPTT, Recipe, recipe_for, usual_algorithm
from softtwin.compiled.random import MAX_SEED
from softtwin.data.recording import Arrays
from softtwin.envs import open_task
from softtwin.envs.rigs import stand_in
from softtwin.errors import InvalidValueError, unknown
from softtwin.files import FilePath, atomic, check_outputs, protects_inputs, scratch_folder
from softtwin.lab.parallel.shards import Workers, all_cores, map_shards
from softtwin.lab.reports.html import Table
from softtwin.lab.run import roll_out, samples_of
from softtwin.lab.train_policy import train
from softtwin.registry import Robot, Task, find_robot, find_task

MAX_RUNS = 10_000
EPISODES = 96
"""The number of episodes that rank the policies. As many new ones score the winner, to avoid selection bias."""

_SETTINGS: dict[str, Any] = {each.name: each.type for each in fields(Recipe) if each.type in (int, float)}
_MAY_BE_ZERO = ("chatter", "extra_delay")

_log = logging.getLogger("softtwin")


@dataclass(frozen=True)
class Candidate:
    """One combination of settings, with a policy and a score for each seed."""

    settings: dict[str, float]
    mean: float
    scores: list[float]
    policies: list[Path]


@dataclass(frozen=True)
class Swept:
    """The result of a sweep. Every score is simulated, on randomised twins."""

    measure: str
    candidates: list[Candidate]
    """The combinations of settings, ranked from best to worst by their mean score over the seeds."""
    best: Path
    """The path of a copy of the best candidate's best policy."""
    best_score: float
    """The best policy's score on held-out episodes, which took no part in the ranking."""

    def table(self) -> Table:
        """The ranking as a table."""
        rows = [
            [_label(each.settings, " "), f"{each.mean:.3g}", " ".join(f"{score:.3g}" for score in each.scores)]
            for each in self.candidates
        ]
        return Table(["Settings", f"Mean {self.measure}", "Each seed"], rows)


@protects_inputs
def sweep(
    env: str,
    out: FilePath,
    settings: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 3,
    rig: Any = None,
    algorithm: str | None = None,
    steps: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    workers: Workers = None,
    control_rate: float | None = None,
) -> Swept:
    """Train a policy for each combination of `settings` and each of `seeds` seeds, and save them in the folder `out`.

    `settings` maps fields of `Recipe` to the values to try. Each training is one shard of `map_shards`, so repeating an
    interrupted call reuses the trainings that finished.
    """
    task, seeds = find_task(env), checks.whole("seeds", seeds, 1, MAX_RUNS)
    seed = checks.whole("seed", seed, 0, MAX_SEED - seeds)
    values = {name: _checked(name, given) for name, given in (settings or {}).items()}
    if (count := seeds * math.prod(map(len, values.values()))) > MAX_RUNS:
        raise InvalidValueError(f"this sweep has {count:,} trainings, and the limit is {MAX_RUNS:,}")
    grid = [dict(zip(values, choice, strict=True)) for choice in itertools.product(*values.values())]
    runs = [_Run(choice, each) for choice in grid for each in range(seed, seed + seeds)]
    files = [Path(out, f"{_label(run.settings, ',')},seed={run.seed}.onnx") for run in runs]
    best = Path(out, "best.onnx")
    check_outputs([best, *files], overwrite)

    robot = find_robot(task.robot)
    rig = stand_in(rig)
    algorithm = algorithm or ("ppo" if values.keys() & NOT_BPTT else usual_algorithm(task.id, rig=rig))
    if unused := values.keys() & (NOT_BPTT if algorithm == "bptt" else ONLY_BPTT):
        raise InvalidValueError(f"{algorithm} has no use for {', '.join(sorted(unused))}")
    job = _Training(task.id, rig, algorithm, steps, recipe_for(task.id, algorithm), control_rate, (task, robot))
    with map_shards(job, runs, all_cores() if workers is None else workers, Path(out, "runs"), costly=True) as shards:
        _log.info("Training %d policies", count)
        results = list(tqdm(shards, "Sweeping", count, unit="policy", disable=None))
        score = task.env.score(robot)
        scores = np.reshape([result["scores"][0] for result in results], (len(grid), seeds))
        costs = -scores if score.maximize else scores
        ranking = np.argsort(costs.mean(axis=1), kind="stable")
        winner = results[ranking[0] * seeds + costs[ranking[0]].argmin()]
        for file, result in zip((*files, best), (*results, winner), strict=True):
            with atomic(file, overwrite) as draft:
                draft.write_bytes(result["policy"].tobytes())
    candidates = [
        Candidate(grid[i], float(scores[i].mean()), scores[i].tolist(), files[i * seeds : (i + 1) * seeds])
        for i in ranking
    ]
    return Swept(score.key, candidates, best, float(winner["scores"][1]))


class _Run(NamedTuple):
    settings: dict[str, Any]
    seed: int


@dataclass
class _Training:
    """The job of training one policy, and scoring it on two sets of episodes that are the same for all."""

    env: str
    rig: Any
    algorithm: str
    steps: int | None
    recipe: Recipe
    control_rate: float | None
    records: tuple[Task, Robot] = field(repr=False)
    """The registry's records. They are pickled with the job, so that a worker knows a task that a script registered."""

    def __call__(self, run: _Run) -> Arrays:
        with scratch_folder() as folder:
            file, recipe = Path(folder, "policy.onnx"), replace(self.recipe, **run.settings)
            shared: dict[str, Any] = {"rig": self.rig, "control_rate": self.control_rate}
            train(self.env, file, algorithm=self.algorithm, steps=self.steps, seed=run.seed, recipe=recipe, **shared)
            with closing(open_task(self.env, EPISODES, randomize=True, **shared)) as task:
                policy, scores = Policy(file, task), []
                for first in (0, EPISODES):
                    stretches = roll_out(task, policy, task.episode_steps, first, episodes=1)
                    samples = np.concatenate([samples_of(task, each) for each in stretches])
                    scores.append(task.score(task.robot).shown(samples.mean()))
            return {"policy": np.fromfile(file, np.uint8), "scores": np.array(scores)}


def _checked(name: str, given: Sequence[Any]) -> list[Any]:
    if name not in _SETTINGS:
        raise unknown("setting", name, _SETTINGS)
    kind = _SETTINGS[name]
    try:
        values = pydantic.TypeAdapter(list[kind]).validate_python(given)  # type: ignore[valid-type]
    except pydantic.ValidationError:
        values = []
    if not values:
        raise InvalidValueError(f"{name} needs a list of {'whole ' * (kind is int)}numbers, got {given!r}")
    for value in values:
        if value or name not in _MAY_BE_ZERO:
            checks.positive(name, value)
    return list(dict.fromkeys(values))


def _label(settings: Mapping[str, Any], separator: str) -> str:
    return separator.join(f"{name}={value}" for name, value in settings.items()) or "defaults"
