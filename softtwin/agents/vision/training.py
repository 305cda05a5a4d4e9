"""Training a vision network from disk, within a time limit, so that it can be stopped and resumed."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from tqdm import tqdm

from softtwin.agents.checkpoint import CHECKPOINTS, load_checkpoint, save_checkpoint
from softtwin.agents.soap import Soap
from softtwin.agents.vision.frames import CAMERAS, FrameSet, Rows
from softtwin.agents.vision.networks import POSE_SCALE, Network, Recipe, Tensor, torch
from softtwin.errors import SolverError
from softtwin.sim.cameras.bellow.response import vary_response

_VALIDATION_ROWS = 1024
_WARM_UP = 0.04
"""The share of a run over which an annealed learning rate rises."""
_GRACE = 0.03
"""The share of the time limit that does not count as progress, so that a slow start leaves a run repeatable."""

_log = logging.getLogger("softtwin")


class Samples:
    """A data set that is preprocessed for one network. The frames are kept in the file `cache`, not in memory.

    Attributes:
        shift: the whole multiples of `POSE_SCALE` taken off the labels, so that a sensor's zero need not be learnt.
    """

    def __init__(self, data: FrameSet, network: Network, cache: IO[bytes]) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        poses = torch.tensor(data.poses(), dtype=torch.float32)
        self.shift = (poses.mean(0) / POSE_SCALE).round()
        self.poses = poses - POSE_SCALE * self.shift
        pressures = data.table("pressures", CAMERAS) if network.lower_pressure else np.zeros((len(data), CAMERAS))
        self._pressures = torch.tensor(pressures, dtype=torch.float32)
        self._images, self._cache = data.images, cache
        self._shape = tuple(network.preprocess(torch.from_numpy(data.images[:1])).shape[1:])
        self._cached = self._shape != data.images.shape[1:]
        if self._cached:
            for _, images in data.blocks("Reading"):
                for part in torch.from_numpy(images).split(16):
                    cache.write(network.preprocess(part).round_().byte().numpy().tobytes())

    def batch(self, rows: Rows, rng: np.random.Generator | None = None) -> tuple[Tensor, ...]:
        """Return the preprocessed frames, the pressures and the poses of `rows`. `rng` draws camera responses."""
        frames = np.empty((len(rows), *self._shape), np.uint8)
        for sample, row in zip(frames, rows.tolist(), strict=True):
            if self._cached:
                self._cache.seek(row * sample.nbytes)
                self._cache.readinto(sample)  # type: ignore[attr-defined]
            else:
                sample[:] = self._images[row]
        parts = torch.from_numpy(vary_response(frames, rng) if rng else frames), self._pressures[rows], self.poses[rows]
        return tuple(part.to(self.device) for part in parts)


@dataclass
class Progress:
    """How far a training run has come."""

    steps: int = 0
    seconds: float = 0.0
    curve: list[tuple[float, float, float]] = field(default_factory=list)
    """The loss curve. Each point holds the epochs, and the RMS training and validation errors in degrees."""


class Training:
    """One training run, which ends after the recipe's steps or a time limit and keeps the best validated weights.

    It saves its state to `checkpoint` as it goes, and a later run with the same `identity` carries on from there.
    """

    def __init__(
        self, network: Network, samples: Samples, recipe: Recipe, seed: int, checkpoint: Path, identity: str
    ) -> None:
        self.network, self._samples, self._recipe, self._seed = network.to(samples.device), samples, recipe, seed
        self._checkpoint, self._identity = checkpoint, identity
        optimizer: Any = partial(Soap, stride=4) if recipe.soap else partial(torch.optim.AdamW, fused=True)
        self._optimizer = optimizer(network.parameters(), lr=recipe.learning_rate, weight_decay=recipe.weight_decay)
        self._best = {name: weights.clone() for name, weights in network.state_dict().items()}
        self.progress = Progress()
        if state := load_checkpoint(checkpoint, identity):
            network.load_state_dict(state["weights"])
            self._optimizer.load_state_dict(state["optimizer"])
            self._best, self.progress = state["best"], Progress(state["steps"], state["seconds"], state["curve"])

    def run(
        self, training: Rows, validation: Rows, seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """Train on the rows `training` until the steps are done or `clock` has counted `seconds`."""
        # Once glibc has freed a block this large, it keeps each step's memory for the next. That saves a third.
        np.empty(30 << 20, np.uint8)
        recipe, progress = self._recipe, self.progress
        per_epoch, steps = max(1, len(training) // recipe.batch), recipe.steps(len(training))
        checked = validation[:: math.ceil(len(validation) / _VALIDATION_ROWS)]
        began, done, order, errors = clock() - progress.seconds, self._done(steps, seconds), None, []
        style = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(total=1.0, initial=done, desc="Training", bar_format=style, disable=None) as bar:
            while done < 1:
                epoch, index = divmod(progress.steps, per_epoch)
                if order is None or not index:
                    order = np.random.default_rng([self._seed, epoch]).permutation(training)
                share = min(done / _WARM_UP + 0.01, 1 - done) if recipe.anneal else 1.0
                errors.append(self._step(order[index * recipe.batch :][: recipe.batch], share * recipe.learning_rate))
                progress.steps, progress.seconds = progress.steps + 1, clock() - began
                before, done = done, self._done(steps, seconds)
                if int(done * CHECKPOINTS) > int(before * CHECKPOINTS):
                    self._check(progress.steps / per_epoch, errors, checked)
                    report = "epoch {:.1f}: training {:.3f} deg, validation {:.3f} deg".format(*progress.curve[-1])
                    if bar.disable:
                        _log.info(report)
                    bar.set_postfix_str(report)
                    errors = []
                bar.update(min(done, 1 - 1e-9) - bar.n)
        if progress.steps < steps:
            _log.info("The limit of %g s ended training after %d of its %d steps", seconds, progress.steps, steps)
        self.network.load_state_dict(self._best)

    def _done(self, steps: int, seconds: float) -> float:
        by_time = (self.progress.seconds / seconds - _GRACE) / (1 - _GRACE)
        return min(1.0, max(self.progress.steps / steps, by_time))

    def _step(self, rows: Rows, learning_rate: float) -> float:
        rng = np.random.default_rng([self._seed, self.progress.steps, 1]) if self._recipe.vary else None
        loss, error = self.network.loss(*self._samples.batch(rows, rng))
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return error.item()

    @torch.no_grad()
    def _check(self, epochs: float, errors: list[float], rows: Rows) -> None:
        self.network.eval()
        batches = np.array_split(rows, math.ceil(len(rows) / 32))
        checked = sum(len(part) * self.network.loss(*self._samples.batch(part))[1].item() for part in batches) / len(
            rows
        )
        self.network.train()
        training, validation = (math.degrees(POSE_SCALE * math.sqrt(each)) for each in (np.mean(errors), checked))
        if not math.isfinite(training + validation):
            raise SolverError("training diverged: its loss is no longer finite")
        if all(validation < earlier for *_, earlier in self.progress.curve):
            self._best = {name: weights.clone() for name, weights in self.network.state_dict().items()}
        self.progress.curve.append((epochs, training, validation))
        state: dict[str, Any] = asdict(self.progress) | {"weights": self.network.state_dict(), "best": self._best}
        save_checkpoint(self._checkpoint, self._identity, optimizer=self._optimizer.state_dict(), **state)
