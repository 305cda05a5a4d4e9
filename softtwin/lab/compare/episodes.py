"""The episodes of a comparison, as a job that workers can share."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from softtwin.agents.control.choosing import BUILT_IN, controller_for, is_policy_file, split_setting
from softtwin.data.recording import Arrays, joined
from softtwin.envs import TaskEnv, open_task
from softtwin.envs.references import own_reference
from softtwin.envs.rigs import TwinInEngine, twin_in
from softtwin.files import FilePath
from softtwin.lab.compare.scores import Scores, scores_of
from softtwin.lab.models import load_estimator
from softtwin.lab.parallel.shards import EmbeddedFile, Workers, map_shards
from softtwin.lab.run import roll_out, samples_of
from softtwin.parameters import Parameters
from softtwin.registry import Robot, Task, find_robot
from softtwin.sim import Twin

_BATCH = 8
"""The most episodes that are played side by side."""


class Episode(NamedTuple):
    """An episode that every controller plays, given by its rig's index and its seed."""

    rig: int
    seed: int
    traced: bool
    """Whether its channels are wanted too."""


def play(
    task: Task,
    rigs: Sequence[Any],
    controllers: Sequence[Any],
    estimator: Any,
    settings: Mapping[str, Any],
    episodes: Sequence[Episode],
    workers: Workers,
    out: FilePath | None,
) -> Generator[tuple[Episode, Arrays]]:
    """Yield each episode with the rig's `origin`, each controller's `scores`, and if traced its channels as "0 pose".

    Only simulators that a name, a file or parameters describe go to workers. A user's own code goes only if
    `workers` is given, and its shards are not kept, as it may have changed by the next call. On a twin, our own
    controllers play several episodes as one batch.
    """
    robot = find_robot(task.robot)
    rigs = [twin_in(rig) for rig in rigs]
    controllers = [EmbeddedFile(each) if is_policy_file(each) else each for each in controllers]
    estimator = EmbeddedFile(estimator) if isinstance(estimator, str | PathLike) else estimator
    if own := own_reference(settings.get("reference"), robot, getattr(task.env, "kinds", ())):
        settings = {**settings, "reference": own}
    known = [
        isinstance(each, EmbeddedFile) or (isinstance(each, str) and split_setting(each)[0] in BUILT_IN)
        for each in controllers
    ]
    known += [each.__module__.startswith("softtwin.") for each in (task.env, robot.twin)]
    if own or not (all(known) and isinstance(estimator, EmbeddedFile | None)):
        workers, out = 1 if workers is None else workers, None

    names = ("twin", *robot.engines)
    kinds = [rig.engine if isinstance(rig, TwinInEngine) else rig for rig in rigs]
    simulators = {at: rig for at, rig in enumerate(rigs) if isinstance(rig, Parameters) or kinds[at] in names}
    others = {at: rig for at, rig in enumerate(rigs) if at not in simulators}

    def played(group: Mapping[int, Any], workers: Workers, out: FilePath | None) -> Iterator[tuple[Episode, Arrays]]:
        shards = []
        for at, rig in group.items():
            size = _BATCH if (isinstance(rig, Twin) or rig == "twin") and all(known) and estimator is None else 1
            chosen = [episode for episode in episodes if episode.rig == at]
            shards += [tuple(chosen[first : first + size]) for first in range(0, len(chosen), size)]
        if shards:
            with (
                closing(_Player(task.id, group, controllers, estimator, settings, (task, robot))) as job,
                map_shards(job, shards, workers, out) as results,
            ):
                for shard, arrays in zip(shards, results, strict=True):
                    traces = {name: values for name, values in arrays.items() if name != "scores"}
                    for episode, scores in zip(shard, arrays["scores"], strict=True):
                        yield (
                            episode,
                            {"origin": arrays["origin"], "scores": scores} | (traces if episode.traced else {}),
                        )

    yield from played(others, 1, None)
    yield from played(simulators, workers, out)


@dataclass
class _Player:
    """The job of playing a batch of episodes with every controller. It keeps one rig open at a time."""

    env: str
    rigs: Mapping[int, Any]
    controllers: Sequence[Any]
    estimator: Any
    settings: Mapping[str, Any]
    records: tuple[Task, Robot] = field(repr=False)
    """The registry's records. They are pickled with the job, so that a worker knows a task that a script registered."""
    _open: tuple[int, int] | None = field(default=None, repr=False)

    def __call__(self, batch: Sequence[Episode]) -> Arrays:
        if (batch[0].rig, len(batch)) != self._open:
            self._open_rig(batch[0].rig, len(batch))
        task, traces = self._task, Arrays()
        scores: list[list[Scores]] = [[] for _ in batch]
        for index, agent in enumerate(self._agents):
            stretches = list(roll_out(task, agent, task.episode_steps, [each.seed for each in batch], episodes=1))
            whole = joined(stretches)
            for robot, episode in enumerate(batch):
                own = {name: values[whole["running"][:, robot], robot, None] for name, values in whole.items()}
                channels = {name: values[:, 0] for name, values in own.items()}
                scores[robot].append(scores_of(task, channels, samples_of(task, own)))
                traces |= {f"{index} {name}": values for name, values in channels.items() if episode.traced}
        return {"origin": np.array(task.rig.spec.origin, "S"), "scores": np.array(scores), **traces}

    def close(self) -> None:
        if self._open:
            self._task.close()
        self._open = None

    def _open_rig(self, index: int, size: int) -> None:
        self.close()
        estimator = self.estimator.open(load_estimator) if isinstance(self.estimator, EmbeddedFile) else self.estimator
        task: TaskEnv = open_task(self.env, size, self.rigs[index], estimator, **self.settings)
        self._task, self._open = task, (index, size)
        # All are made first, so that one that does not fit is refused before any valve moves.
        self._agents = [
            each.open(lambda path: controller_for(path, task))
            if isinstance(each, EmbeddedFile)
            else controller_for(each, task)
            for each in self.controllers
        ]
