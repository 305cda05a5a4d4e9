"""The episodes of a comparison, as a job that workers can share."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from softtwin.agents.control.choosing import CONTROLLERS, controller_for
from softtwin.data.recording import Arrays
from softtwin.envs import Tracking
from softtwin.files import FilePath
from softtwin.hw.config import is_hardware
from softtwin.lab.compare.scores import scores_of
from softtwin.lab.models import load_estimator
from softtwin.lab.parallel.shards import Carried, Workers, map_shards
from softtwin.lab.run import roll_out
from softtwin.parameters import Parameters
from softtwin.sim import load_twin


class Episode(NamedTuple):
    """One seed on one rig, for every controller."""

    rig: int
    seed: int
    traced: bool
    """Whether its channels are wanted too."""


def play(
    env: str,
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
    rigs = [load_twin(rig) if _is_file(rig, ".toml") and not is_hardware(rig) else rig for rig in rigs]
    controllers = [Carried(each) if _is_file(each, ".onnx") else each for each in controllers]
    estimator = Carried(estimator) if isinstance(estimator, str | PathLike) else estimator
    known = [isinstance(each, Carried) or (isinstance(each, str) and each in CONTROLLERS) for each in controllers]
    if not (all(known) and isinstance(estimator, Carried | None)):
        workers, out = 1 if workers is None else workers, None

    simulators = {at: rig for at, rig in enumerate(rigs) if isinstance(rig, Parameters) or rig in ("twin", "bullet")}
    others = {at: rig for at, rig in enumerate(rigs) if at not in simulators}

    def played(group: Mapping[int, Any], workers: Workers, out: FilePath | None) -> Iterator[tuple[Episode, Arrays]]:
        if shards := [episode for episode in episodes if episode.rig in group]:
            with (
                closing(_Player(env, group, controllers, estimator, settings)) as job,
                map_shards(job, shards, workers, out) as results,
            ):
                yield from zip(shards, results, strict=True)

    yield from played(others, 1, None)
    yield from played(simulators, workers, out)


@dataclass
class _Player:
    """It keeps one rig open at a time."""

    env: str
    rigs: Mapping[int, Any]
    controllers: Sequence[Any]
    estimator: Any
    settings: Mapping[str, Any]
    _open = -1

    def __call__(self, episode: Episode) -> Arrays:
        if episode.rig != self._open:
            self._open_rig(episode.rig)
        tracking, scores, traces = self._tracking, [], Arrays()
        for index, agent in enumerate(self._agents):
            stretches = list(roll_out(tracking, agent, tracking.episode_steps, episode.seed))
            channels = {name: np.concatenate([each[name][:, 0] for each in stretches]) for name in stretches[0]}
            scores.append(scores_of(tracking, channels))
            traces |= {f"{index} {name}": values for name, values in channels.items() if episode.traced}
        return {"origin": np.array(tracking.rig.spec.origin, "S"), "scores": np.array(scores), **traces}

    def close(self) -> None:
        if self._open >= 0:
            self._tracking.close()
        self._open = -1

    def _open_rig(self, index: int) -> None:
        self.close()
        estimator = self.estimator.open(load_estimator) if isinstance(self.estimator, Carried) else self.estimator
        self._tracking = tracking = Tracking(self.env, 1, self.rigs[index], estimator, **self.settings)
        self._open = index
        # All are made first, so that one that does not fit is refused before any valve moves.
        self._agents = [
            each.open(lambda path: controller_for(path, tracking))
            if isinstance(each, Carried)
            else controller_for(each, tracking)
            for each in self.controllers
        ]


def _is_file(choice: Any, suffix: str) -> bool:
    return isinstance(choice, str | PathLike) and Path(choice).suffix.lower() == suffix
