"""The arm's estimators: accuracy beside the paper's network, the guard, a new build, and control. About 15 minutes."""

import math
import tempfile
from contextlib import closing
from itertools import count, product
from pathlib import Path

import numpy as np

from benchmarks.picture_changes import CHANGES, changed
from benchmarks.timing import Row, print_rows, race
from softtwin.agents import pi_for
from softtwin.agents.vision import VisionEstimator
from softtwin.agents.vision.frames import FrameSet
from softtwin.agents.vision.networks import Recipe
from softtwin.agents.vision_health import HealthMonitor
from softtwin.data import Recording
from softtwin.envs import open_task
from softtwin.errors import RigError
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.models import load_estimator
from softtwin.lab.run import run
from softtwin.robots.arm.collect import collect
from softtwin.robots.arm.evaluate import evaluate, rmse_deg
from softtwin.robots.arm.train import train
from softtwin.sim import ArmTwin

PAPER_AT_ITS_BEST = Recipe(epochs=10, batch=64, learning_rate=0.015, weight_decay=0.01, anneal=True, soap=True)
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


def error(model, unseen):
    return "{rmse_deg:.3f} deg, {doubted_pct:.1f} % doubted".format(**evaluate(model, unseen))


def changes(model, paper, unseen):
    """Score both models under each change of picture, and count the samples that the first one's guard doubts.

    Every sample has its own build and counts by itself, although a rig averages three before it stops.
    """
    ours, theirs, rng = VisionEstimator(model), VisionEstimator(paper), np.random.default_rng(0)
    with FrameSet(unseen) as frames:
        images, poses = frames.images[:], frames.poses()
    print(f"| {len(poses):,} samples each | Default | Paper | Doubted | Highest score |\n|---|---|---|---|---|")
    for name, change in CHANGES.items():
        pictures = np.concatenate([changed(part, change, rng) for part in np.array_split(images, len(images) // 16)])
        estimated, doubts = ours.with_doubts(pictures)
        scores = np.maximum(np.max(doubts, axis=(0, 2)), np.max(list(map(HealthMonitor(), pictures)), axis=(1, 2)))
        errors = f"{rmse_deg(estimated - poses):.3f} | {rmse_deg(theirs(pictures[::8]) - poses[::8]):.2f}"
        print(f"| {name} | {errors} | {(scores >= 1).sum()} | {scores.max():.2f} |", flush=True)


def hidden_flips(model, unseen):
    """Find the poses at which a single frame does not show that a camera is upside down, and the error there."""
    estimator = VisionEstimator(model)
    with FrameSet(unseen) as frames:
        images, poses = frames.images[:2560], frames.poses()[:2560]
    for cameras in ([0], [1], [2], [0, 1, 2]):
        flipped = images.copy()
        flipped[:, cameras] = images[:, cameras, ::-1]
        estimated, doubts = estimator.with_doubts(flipped)
        hidden = np.max(doubts, axis=(0, 2)) < 1
        errors = (estimated - poses)[hidden]
        worst = f"{rmse_deg(errors):.2f} deg RMS, at most {np.degrees(abs(errors).max()):.1f}" if hidden.any() else ""
        print(f"Cameras {cameras} upside down: hidden at {hidden.mean():.1%} of the poses. {worst}", flush=True)


def stops(model):
    """Flip each camera, and all, in each way from the start of a run on the virtual rig, each time in a new build."""
    for seed, (flip, cameras) in enumerate(product(("left-right", "both", "top-bottom"), ("A", "B", "C", "ABC"))):
        rig = VirtualRig("arm", cameras=True, plant=ArmTwin().replace(vision={"build": seed + 1}))
        rig.cameras.settings = rig.cameras.settings.replace(flip=[flip if c in cameras else "none" for c in "ABC"])
        with closing(open_task("ArmTrack", 1, rig, load_estimator(model), reference="sines")) as task:
            controller, steps, outcome = pi_for(task), count(), "NEVER STOPPED"
            try:
                observations, _ = task.reset(seed)
                while next(steps) < task.episode_steps:
                    observations = task.step(controller(observations))[0]
            except RigError as stop:
                outcome = str(stop)
        print(f"{cameras} {flip}: after {next(steps) * rig.spec.dt:.2f} s, {outcome}", flush=True)


def new_build(folder, model):
    """Fine-tune on two minutes of one walk, labelled by the noisy pose sensor, as on a rig."""
    short = data(folder / "short.h5", 1200, rig=STRANGE, seed=2, batched=False)
    unseen = data(folder / "strange.h5", 2560, rig=STRANGE, seed=3)
    print(f"A new build, before fine-tuning: {error(model, unseen)}", flush=True)
    for name, start in (("fine-tuned", model), ("two minutes alone", None)):
        trained = train(short, folder / "new.onnx", overwrite=True, start=start, epochs=20)
        print(f"A new build, {name}: {error(trained.out, unseen)}", flush=True)


def control(folder, model):
    """Compare control by vision and by motion capture. Each episode has an unseen plant and build."""
    for kind in ("steps", "ramps", "sines"):
        errors, poses = [], []
        for estimator in (model, None):
            options = {"estimator": estimator, "reference": kind, "randomize": True, "overwrite": True}
            errors.append(run("ArmTrack", seconds=40, out=folder / "run.h5", **options).rmse_deg)
            with Recording(folder / "run.h5") as recording:
                poses.append(recording["true_pose"][:])
        apart = rmse_deg(poses[0] - poses[1])
        print(f"PI on {kind}: {errors[0]:.2f} deg by vision, {errors[1]:.2f} by motion capture, {apart:.2f} apart")


def runtime(model, paper):
    image, estimators = ArmTwin().filmed().reset(0).images[0], (VisionEstimator(model), VisionEstimator(paper))
    for size, frame in (("160×120", image), ("640×480", image.repeat(4, 1).repeat(4, 2))):
        ours, theirs = race(*(lambda each=each, frame=frame: each(frame) for each in estimators), rounds=500)
        yield Row(f"Pose from three frames of {size}", "", ours, "the paper's network", theirs, 1)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        learnt = data(folder / "train.h5", 69_000, randomize=True)
        unseen = data(folder / "test.h5", 6750, seed=1, randomize=True)  # With 16 changes, that is an hour at 30 Hz.
        model = train(learnt, folder / "default.onnx", epochs=13).out
        paper = train(learnt, folder / "paper.onnx", network="paper", recipe=PAPER_AT_ITS_BEST, seconds=3600).out
        changes(model, paper, unseen)
        hidden_flips(model, unseen)
        stops(model)
        print_rows(list(runtime(model, paper)))
        new_build(folder, model)
        control(folder, model)
