"""The questions that Hofer et al. leave open, each answered by an experiment on the twin."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from softtwin import checks
from softtwin.agents.vision.frames import CAMERA_NAMES, FrameSet
from softtwin.agents.vision_health import Health
from softtwin.compiled.random import MAX_SEED
from softtwin.errors import InvalidValueError, unknown
from softtwin.files import FilePath, scratch_folder
from softtwin.robots.arm.collect import MAX_SAMPLES, collect
from softtwin.robots.arm.evaluate import evaluate
from softtwin.robots.arm.health import baseline_of, health_scores
from softtwin.sim import ArmTwin, load_twin

Row = dict[str, Any]

PUSH = 2.0
"""The external force in N along each of x and y. Unopposed, it bends the default arm by about 15°."""

_EPOCHS = 8
_TEST_SAMPLES, _BASELINE_SAMPLES = 600, 1200
_log = logging.getLogger("softtwin")


@dataclass(frozen=True)
class Study:
    """The result of one experiment, as the rows of a table."""

    question: str
    rows: list[Row]
    origin: str = "simulated"


def study(question: str, samples: int = 2000, twin: ArmTwin | FilePath | None = None, seed: int = 0) -> Study:
    """Answer one of `QUESTIONS` on a twin or its file.

    Each model trains on `samples` samples and is tested on others.
    """
    if question not in QUESTIONS:
        raise unknown("question", question, QUESTIONS)
    samples, seed = checks.whole("samples", samples, 100, MAX_SAMPLES), checks.whole("seed", seed, 0, MAX_SEED // 2)
    chosen = load_twin(twin) if isinstance(twin, str | PathLike) else twin or ArmTwin()
    if not isinstance(chosen, ArmTwin):
        raise InvalidValueError("a study needs a twin of the arm")
    with scratch_folder() as folder:
        return Study(question, list(QUESTIONS[question](_Runner(Path(folder), chosen, samples, seed))))


class _Runner:
    """Collects the data sets of an experiment, each with its own seed, and trains and scores its models."""

    def __init__(self, folder: Path, twin: ArmTwin, samples: int, seed: int) -> None:
        self.twin, self._folder, self._samples, self._seed, self._counter = twin, folder, samples, seed, count()

    def data(self, samples: int | None = None, twin: ArmTwin | None = None, **options: Any) -> Path:
        number = next(self._counter)
        path = self._folder / f"{number}.h5"
        collect(path, samples or self._samples, twin or self.twin, self._seed + number, **options)
        return path

    def row(self, name: str, data: Path, tests: dict[str, Path], **options: Any) -> Row:
        """Train a model on `data`, and score it on each of `tests`."""
        from softtwin.robots.arm.train import train  # The study of health needs no torch.

        _log.info("Training: %s", name)
        model = self._folder / "model.onnx"
        train(data, model, self._seed, overwrite=True, epochs=_EPOCHS, vary_response=False, **options)
        return {"model": name} | {column: evaluate(model, test)["rmse_deg"] for column, test in tests.items()}


def _pressure(runner: _Runner) -> Iterator[Row]:
    varied = runner.data(vary_lower_pressure=True)
    tests = {
        "rmse_deg_fixed": runner.data(_TEST_SAMPLES),
        "rmse_deg_varied": runner.data(_TEST_SAMPLES, vary_lower_pressure=True),
    }
    yield runner.row("fixed lower pressure", runner.data(), tests)
    yield runner.row("varied lower pressure", varied, tests)
    yield runner.row("varied, and an input", varied, tests, lower_pressure=True)


def _cameras(runner: _Runner) -> Iterator[Row]:
    data, tests = runner.data(), {"rmse_deg": runner.data(_TEST_SAMPLES)}
    for cameras in ("ABC", "AB", "A"):
        yield runner.row(f"cameras {cameras}", data, tests, cameras=cameras)


def _pushes(runner: _Runner) -> Iterator[Row]:
    tests = {"rmse_deg_free": runner.data(_TEST_SAMPLES), "rmse_deg_pushed": runner.data(_TEST_SAMPLES, push=PUSH)}
    yield runner.row("never pushed", runner.data(), tests)
    yield runner.row("pushed", runner.data(push=PUSH), tests)


def _health(runner: _Runner) -> Iterator[Row]:
    def record(samples: int = _TEST_SAMPLES, push: float = 0.0, corrupt: Any = None, **damage: Any) -> Path:
        path = runner.data(samples, runner.twin.replace(damage=damage), push=push, batched=False)
        if corrupt:
            with h5py.File(path, "r+") as file:
                images = file["channels/images"]
                images[:, 1] = corrupt(images[:, 1])
        return path

    free, pushed = (baseline_of(record(_BASELINE_SAMPLES, push)) for push in (0.0, PUSH))
    cases = {
        "healthy": (record(), free),
        "B dark": (record(corrupt=lambda frames: frames // 16), free),
        "B frozen": (record(corrupt=lambda frames: np.broadcast_to(frames[0], frames.shape)), free),
        "B moved by 1 deg": (record(moved=(0, math.radians(1), 0)), free),
        "B creased by 2 mm": (record(crease=(0, 0.002, 0)), free),
        "B leaks 20 %": (record(leak=(0, 0.2, 0)), free),
        "pushed": (record(push=PUSH), free),
        "pushed, as in the baseline": (record(push=PUSH), pushed),
    }
    for name, (path, baseline) in cases.items():
        with FrameSet(path) as data:
            scores = health_scores(data, baseline)
        peaks, flagged = scores.max(axis=0), scores.max(axis=(1, 2)) >= 1
        yield {
            "case": name,
            **dict(zip(Health._fields, peaks.max(axis=1).tolist(), strict=True)),
            "worst_bellow": CAMERA_NAMES[peaks.max(axis=0).argmax()] if flagged.any() else None,
            "frames_to_flag": int(flagged.argmax()) + 1 if flagged.any() else None,
        }


QUESTIONS: dict[str, Callable[[_Runner], Iterator[Row]]] = {
    "pressure": _pressure,
    "cameras": _cameras,
    "pushes": _pushes,
    "health": _health,
}
