"""Grasp: a policy from `softtwin train policy` beside constant pressures, on objects that nothing was tuned on.

It takes about six minutes. `python -m benchmarks.grasp P.onnx [TWIN.toml]` scores a policy that exists.
"""

import functools
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from softtwin.agents import controller_for
from softtwin.envs import open_task
from softtwin.lab.train_policy import train

OBJECTS, SEED = 300, 90_000
COARSE = range(15, 101, 5)
"""The constant pressures that are all tried, in % of the highest. The baseline is then found to 1 %."""


def outcomes(task, controller):
    """Whether each object is held, and its mean squeeze."""
    agent = controller_for(controller, task)
    observations, _ = task.reset(SEED)
    agent.reset()
    for _ in range(task.episode_steps):
        observations, _, info = task.step(agent(observations))
    return info["is_success"], info["mean_squeeze"]


def row(task, policy):
    """The policy's share of the objects that some pressure holds, and its squeeze beside the matching pressure's."""
    constant = functools.cache(lambda percent: outcomes(task, f"constant:share={percent / 100}"))
    holdable = np.any([constant(percent)[0] for percent in COARSE], axis=0)
    held, squeeze = outcomes(task, policy)
    wanted = min(held.sum(), max(constant(percent)[0].sum() for percent in COARSE))
    enough = next(percent for percent in COARSE if constant(percent)[0].sum() >= wanted)
    lowest = next(percent for percent in range(enough - 4, enough + 1) if constant(percent)[0].sum() >= wanted)
    both = held & constant(lowest)[0]
    ours, theirs = squeeze[both], constant(lowest)[1][both]
    resampled = np.random.default_rng(0).integers(len(ours), size=(2000, len(ours)))
    low, high = np.quantile(ours[resampled].sum(axis=1) / theirs[resampled].sum(axis=1), [0.025, 0.975])
    return (
        f"{holdable.sum()} of {task.size} | {100 * held[holdable].mean():.1f} % | {ours.mean():.3g} N "
        f"| {lowest * task.setpoints.limit / 1e5:g} kPa | {theirs.mean():.3g} N "
        f"| {ours.mean() / theirs.mean():.2f} ({low:.2f} to {high:.2f})"
    )


def report(policy, rig=None):
    print(
        "| Grippers | Held by some pressure | Of those, held by the policy | Its squeeze "
        "| Lowest pressure that holds as many | Its squeeze | Ratio (95 % interval) |\n|---|---|---|---|---|---|---|"
    )
    for name, randomize in (("Default", False), ("Randomised", True)):
        print(f"| {name} | {row(open_task('Grasp', OBJECTS, rig, randomize=randomize), policy)} |", flush=True)


def main():
    with TemporaryDirectory() as folder:
        path, start = Path(folder, "grasp.onnx"), time.process_time()
        steps = train("Grasp", path).steps
        print(f"Trained for {steps:,} steps in {time.process_time() - start:.0f} s of CPU time.\n")
        report(path)


if __name__ == "__main__":
    report(*sys.argv[1:])
