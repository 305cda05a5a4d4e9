"""The episodes of a comparison, as a job that workers can share."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from softtwin.agents.control.choosing import BUILT_IN, controller_for, is_policy_file
from softtwin.data.recording import Arrays
from softtwin.envs import TaskEnv, open_task
from softtwin.envs.references import own_reference
from softtwin.envs.rigs import twin_in
from softtwin.files import FilePath
from softtwin.lab.compare.scores import scores_of
from softtwin.lab.models import load_estimator
from softtwin.lab.parallel.shards import EmbeddedFile, Workers, map_shards
from softtwin.lab.run import roll_out, samples_of
from softtwin.parameters import Parameters
from softtwin.registry import Robot, Task, find_robot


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
    `workers` is given, and its shards are not kept, as it may have changed by the next call.
    """
    robot = find_robot(task.robot)
    rigs = [twin_in(rig) for rig in rigs]
    controllers = [EmbeddedFile(each) if is_policy_file(each) else each for each in controllers]
    estimator = EmbeddedFile(estimator) if isinstance(estimator, str | PathLike) else estimator
    if own := own_reference(settings.get("reference"), robot, getattr(task.env, "kinds", ())):
        settings = {**settings, "reference": own}
    known = [isinstance(each, EmbeddedFile) or (isinstance(each, str) and each in BUILT_IN) for each in controllers]
    known += [each.__module__.startswith("softtwin.") for each in (task.env, robot.twin)]
    if own or not (all(known) and isinstance(estimator, EmbeddedFile | None)):
        workers, out = 1 if workers is None else workers, None

    names = ("twin", *robot.engines)
    simulators = {at: rig for at, rig in enumerate(rigs) if isinstance(rig, Parameters) or rig in names}
    others = {at: rig for at, rig in enumerate(rigs) if at not in simulators}

    def played(group: Mapping[int, Any], workers: Workers, out: FilePath | None) -> Iterator[tuple[Episode, Arrays]]:
        if shards := [episode for episode in episodes if episode.rig in group]:
            with (
                closing(_Player(task.id, group, controllers, estimator, settings, (task, robot))) as job,
                map_shards(job, shards, workers, out) as results,
            ):
                yield from zip(shards, results, strict=True)

    yield from played(others, 1, None)
    yield from played(simulators, workers, out)


@dataclass
class _Player:
    """The job of playing an episode with every controller. It keeps one rig open at a time."""

    env: str
    rigs: Mapping[int, Any]
    controllers: Sequence[Any]
    estimator: Any
    settings: Mapping[str, Any]
    records: tuple[Task, Robot] = field(repr=False)
    """They travel with the job, so that a worker knows a task that a script has registered."""
    _open = -1

    def __call__(self, episode: Episode) -> Arrays:
        if episode.rig != self._open:
            self._open_rig(episode.rig)
        task, scores, traces = self._task, [], Arrays()
        for index, agent in enumerate(self._agents):
            stretches = list(roll_out(task, agent, task.episode_steps, episode.seed, episodes=1))
            channels = {name: np.concatenate([each[name][:, 0] for each in stretches]) for name in stretches[0]}
            scores.append(scores_of(task, channels, np.concatenate([samples_of(task, each) for each in stretches])))
            traces |= {f"{index} {name}": values for name, values in channels.items() if episode.traced}
        return {"origin": np.array(task.rig.spec.origin, "S"), "scores": np.array(scores), **traces}

    def close(self) -> None:
        if self._open >= 0:
            self._task.close()
        self._open = -1

    def _open_rig(self, index: int) -> None:
        self.close()
        estimator = self.estimator.open(load_estimator) if isinstance(self.estimator, EmbeddedFile) else self.estimator
        task: TaskEnv = open_task(self.env, 1, self.rigs[index], estimator, **self.settings)
        self._task, self._open = task, index
        # All are made first, so that one that does not fit is refused before any valve moves.
        self._agents = [
            each.open(lambda path: controller_for(path, task))
            if isinstance(each, EmbeddedFile)
            else controller_for(each, task)
            for each in self.controllers
        ]
