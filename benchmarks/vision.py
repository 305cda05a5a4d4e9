"""The arm's estimators: accuracy beside the paper's network, a new build, and control. About 15 minutes of CPU."""

import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.timing import Row, print_rows, race
from softtwin.agents.vision import VisionEstimator
from softtwin.agents.vision.frames import FrameSet
from softtwin.agents.vision.networks import DefaultNetwork, PaperNetwork, torch
from softtwin.data import Recording
from softtwin.lab.run import run
from softtwin.robots.arm.collect import collect
from softtwin.robots.arm.evaluate import evaluate, rmse_deg
from softtwin.robots.arm.train import train
from softtwin.sim import ArmTwin

RECIPES = {"its own recipe": PaperNetwork.recipe, "our recipe": replace(DefaultNetwork.recipe, max_samples=math.inf)}
STRANGE = ArmTwin().replace(
    vision={
        "build": 11,
        "bellow": {"opening": 0.025, "rest_angle": math.radians(100), "ring_width": 0.0018, "wrinkles": 0.0006},
        "camera": {"offset": 0.007, "tilt": math.radians(30), "light": 0.6, "blur": math.radians(2), "noise": 4.0},
    }
)
"""A build whose every changed value is outside the randomised range."""


def data(path, samples, **options):
    collect(path, samples, overwrite=True, **options)
    return path


def compare(folder, name, samples=10_000, seconds=30, **options):
    """Train the default, then the paper's network for the same CPU time."""
    learnt, unseen = data(folder / "train.h5", samples, **options), data(folder / "test.h5", 3000, seed=1, **options)
    ours = train(learnt, folder / f"{name}.onnx", seconds=seconds, clock=time.process_time)
    print(f"{name}, {samples:,} samples, {ours.seconds:.0f} s: default {error(ours.out, unseen)}", flush=True)
    for label, recipe in RECIPES.items():
        budget = {"recipe": recipe, "seconds": ours.seconds, "clock": time.process_time}
        paper = train(learnt, folder / "paper.onnx", overwrite=True, network="paper", **budget)
        print(f"  the paper's network, with {label}: {error(paper.out, unseen)}", flush=True)


def error(model, unseen):
    return f"{evaluate(model, unseen)['rmse_deg']:.3f} deg"


def new_build(folder, model):
    """Fine-tune on two minutes of one walk, labelled by the noisy pose sensor, as on a rig."""
    short = data(folder / "short.h5", 1200, rig=STRANGE, seed=2, batched=False)
    unseen = data(folder / "test.h5", 3000, rig=STRANGE, seed=3)
    tuned, alone = train(short, folder / "tuned.onnx", start=model), train(short, folder / "alone.onnx")
    for name, path in (("before fine-tuning", model), ("fine-tuned", tuned.out), ("two minutes alone", alone.out)):
        print(f"A new build, {name}: {error(path, unseen)}", flush=True)


def control(folder, model, randomize):
    """Compare control by vision and by motion capture. If randomised, each episode has an unseen plant and build."""
    for kind in ("steps", "ramps", "sines"):
        errors, poses = [], []
        for estimator in (model, None):
            options = {"estimator": estimator, "reference": kind, "randomize": randomize, "overwrite": True}
            errors.append(run("ArmTrack", seconds=40, out=folder / "run.h5", **options).rmse_deg)
            with Recording(folder / "run.h5") as recording:
                poses.append(recording["true_pose"][:])
        apart = rmse_deg(poses[0] - poses[1])
        print(f"PI on {kind}: {errors[0]:.2f} deg by vision, {errors[1]:.2f} by motion capture, {apart:.2f} apart")


def defaults(folder):
    """Run `softtwin train vision` with no options, on a data set of the paper's size."""
    learnt = data(folder / "train.h5", 69_000, randomize=True)
    unseen = data(folder / "test.h5", 3000, seed=1, randomize=True)
    trained = train(learnt, folder / "defaults.onnx", clock=time.process_time)
    print(f"Random builds, 69,000 samples, {trained.seconds:.0f} s: default {error(trained.out, unseen)}")
    return trained.out


def runtime(model, paper, unseen):
    with FrameSet(unseen) as frames:
        images = frames.images[:300]
    estimators = VisionEstimator(model), VisionEstimator(paper)
    for estimator, network, path in zip(estimators, (DefaultNetwork(), PaperNetwork()), (model, paper), strict=True):
        network.load_onnx(path)
        gap = estimator(images) - network(torch.from_numpy(images)).detach().numpy()
        print(f"{type(network).__name__}: ONNX and torch differ by at most {np.degrees(abs(gap).max()):.0e} deg")
    for size, frame in (("160×120", images[0]), ("640×480", images[0].repeat(4, 1).repeat(4, 2))):
        ours, theirs = race(*(lambda each=each, frame=frame: each(frame) for each in estimators), rounds=500)
        yield Row(f"Pose from three frames of {size}", "", ours, "the paper's network", theirs, 1)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        compare(folder, "One build")
        compare(folder, "Random builds", randomize=True)
        model = defaults(folder)
        print_rows(list(runtime(model, folder / "paper.onnx", folder / "test.h5")))
        new_build(folder, model)
        control(folder, folder / "One build.onnx", randomize=False)
        control(folder, model, randomize=True)
