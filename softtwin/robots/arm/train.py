"""Training or fine-tuning a vision estimator, from a data set to one ONNX file."""

import math
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from softtwin import checks
from softtwin.agents.checkpoint import checkpoint_path
from softtwin.agents.model_file import ModelCard, save_model
from softtwin.agents.vision import KIND, VisionEstimator, check_aspect
from softtwin.agents.vision.frames import CAMERA_NAMES, FrameSet
from softtwin.agents.vision.guard import Guard
from softtwin.agents.vision.networks import NETWORKS, FirstNetwork, Network, Recipe, torch
from softtwin.agents.vision.training import Samples, Training
from softtwin.compiled.random import MAX_SEED
from softtwin.errors import InvalidValueError, unknown
from softtwin.files import FilePath, atomic, check_free, check_outputs, naming_full_disk, protects_inputs
from softtwin.lab.reports.plots import panels
from softtwin.robots.arm.evaluate import estimates, rmse_deg

SECONDS = 540.0
"""The default time limit in s. With reading and validating the paper's 69,000 samples, a run takes ten minutes."""

_FINE_TUNING = 0.2
"""The learning rate's factor in fine-tuning. At the full rate, a model forgets poses that a short recording lacks."""


@dataclass(frozen=True)
class Trained:
    """The result of training a vision estimator."""

    out: FilePath
    loss_curves: Path
    network: str
    parameters: int
    rmse_deg: float
    """The ONNX file's RMS error on the validation set, which also chose the best weights."""
    samples: int
    epochs: float
    seconds: float
    device: str
    origin: str


@protects_inputs
def train(
    data: FilePath,
    out: FilePath,
    seed: int = 0,
    overwrite: bool = False,
    *,
    network: str | None = None,
    cameras: str | None = None,
    lower_pressure: bool = False,
    vary_response: bool | None = None,
    start: FilePath | None = None,
    epochs: int | None = None,
    seconds: float | None = None,
    recipe: Recipe | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Trained:
    """Train an estimator until its epochs or its time are used up. If it is interrupted, the same call resumes it.

    Args:
        network: "default" or "paper".
        cameras: the cameras to use, such as "AB". The default is all three.
        lower_pressure: give the network p̄, the least of the measured pressures, as an input.
        vary_response: give each frame a random camera response. By default, all but the paper's network do.
        start: a model to fine-tune, which settles the network, the cameras and the inputs.
        epochs: the number of epochs, in place of the recipe's. It also lifts the default limit on the time.
        seconds: a limit on the time. A run that it shortens or hurries is not repeatable.
        recipe: the training settings, in place of the network's own.
        clock: the function that counts the seconds; `time.process_time` makes them CPU time.
    """
    seed = checks.whole("seed", seed, 0, MAX_SEED)
    epochs = None if epochs is None else checks.whole("epochs", epochs, 1, 1_000_000)
    limit = math.inf if epochs else SECONDS
    seconds = limit if seconds is None else checks.positive("seconds", seconds)
    checkpoint, curves = checkpoint_path(out), Path(out).with_suffix(".loss.png")
    check_outputs([out, checkpoint, curves], overwrite=True)
    check_free(out, overwrite)
    with FrameSet(data) as frames, torch.random.fork_rng([]):
        torch.manual_seed(seed)
        choices = {"network": network or "default", "cameras": cameras or CAMERA_NAMES}
        kinds = NETWORKS
        if start is not None:
            if network or cameras or lower_pressure:
                raise InvalidValueError("a fine-tuned model keeps its network, cameras and inputs: leave those out")
            details = VisionEstimator(start).details
            check_aspect(frames.images.shape, details["aspect"])
            choices, lower_pressure = {name: details[name] for name in choices}, details["lower_pressure"]
            if details.get("layers", 1) == 1:
                kinds = {**NETWORKS, "default": FirstNetwork}
        model = _network(kinds, choices["network"], choices["cameras"], lower_pressure)
        recipe = recipe or model.recipe
        if vary_response is not None:
            recipe = replace(recipe, vary=vary_response)
        if start is not None:
            model.load_onnx(start)
            recipe = replace(recipe, learning_rate=_FINE_TUNING * recipe.learning_rate)
        if epochs:
            recipe = replace(recipe, epochs=epochs, max_samples=math.inf)

        rows, held = frames.split()
        recipe = recipe.suited_to(len(rows))
        first_weights = b"".join(weights.numpy().tobytes() for weights in model.state_dict().values())
        digest = zlib.crc32(frames.poses().tobytes() + frames.images[0].tobytes() + first_weights)
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        with naming_full_disk(out), tempfile.TemporaryFile(dir=Path(out).parent) as cache:
            samples = Samples(frames, model, cache)
            if start is not None:
                model.shift(-samples.shift)
            training = Training(model, samples, recipe, seed, checkpoint, f"{digest} {choices} {recipe} {seconds}")
            training.run(rows, held, seconds, clock)
            model.shift(samples.shift.to(samples.device))
            guard = Guard(model).to(samples.device)
            guard.fit(samples, rows, held)

        progress, (height, width), origin = training.progress, frames.images.shape[2:], frames.header.origin
        facts = {"lower_pressure": lower_pressure, "aspect": width / height, "fine_tuned": start is not None}
        facts |= {"layers": 2 if kinds is NETWORKS else 1, "vary_response": recipe.vary}
        details = {**choices, **facts, "samples": len(rows), "seed": seed, "curve": progress.curve}
        save_model(out, guard.to_onnx(), ModelCard(KIND, "arm", origin, details), overwrite)
        checkpoint.unlink(missing_ok=True)
        error = rmse_deg(estimates(VisionEstimator(out), frames, held) - frames.poses()[held])
    with atomic(curves, overwrite=True) as draft:
        loss_plot(progress.curve).savefig(draft, dpi=110)
    size, device = sum(weights.numel() for weights in model.parameters()), samples.device.type
    done = progress.curve[-1][0]
    return Trained(out, curves, choices["network"], size, error, len(rows), done, progress.seconds, device, origin)


def loss_plot(curve: Sequence[Sequence[float]]) -> Figure:
    """Plot the loss curves in a model's `details["curve"]`, as the paper's Figure 7 does."""
    figure, (axes,) = panels()
    epochs, *errors = np.transpose(curve)
    for error, label in zip(errors, ("training", "validation"), strict=True):
        axes.semilogy(epochs, error, marker=".", label=label)
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5)), major_formatter="{x:g}", minor_locator=NullLocator())
    axes.set(xlabel="epoch", ylabel="RMS error (°)")
    axes.legend(frameon=False)
    return figure


def _network(kinds: dict[str, type[Network]], name: str, cameras: str, lower_pressure: bool) -> Network:
    if name not in kinds:
        raise unknown("network", name, kinds)
    chosen = tuple(index for index, letter in enumerate(CAMERA_NAMES) if letter in cameras.upper())
    if len(chosen) != len(cameras):
        raise InvalidValueError(f"cameras must be some of the letters {CAMERA_NAMES}, each once, got {cameras!r}")
    return kinds[name](chosen, lower_pressure)
