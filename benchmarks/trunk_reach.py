"""TrunkReach under a policy from the default recipe, beside PI with feedforward. Training takes minutes."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from softtwin.agents import controller_for
from softtwin.envs import open_task
from softtwin.lab.run import roll_out, samples_of
from softtwin.lab.train_policy import train
from softtwin.robots.trunk.reaching import TOLERANCE

ENV, SEED = "TrunkReach", 20_000
SETTINGS = {
    "twin, 128 episodes": (128, 1, {}),
    "randomised twins, 128": (128, 1, {"randomize": True}),
    "virtual rig, 24": (1, 24, {"rig": "virtual"}),
}


def misses(controller, size, episodes, settings):
    """Each episode's mean distance over its last half second, over the length."""
    with closing(open_task(ENV, size, **settings)) as body:
        stretches = roll_out(body, controller_for(controller, body), episodes * body.episode_steps, SEED)
        samples = np.concatenate([samples_of(body, channels) for channels in stretches])
        return samples.reshape(episodes, -1, size).mean(axis=1).ravel() / body.trunk.length


def report(controllers):
    print("| Controller | Rig | Mean error | Worst | Within 2 % |\n|---|---|---|---|---|")
    for name, controller in controllers.items():
        for rig, setting in SETTINGS.items():
            found = misses(controller, *setting)
            cells = f"{100 * found.mean():.2f} % L | {100 * found.max():.1f} % L | {np.mean(found <= TOLERANCE):.0%}"
            print(f"| {name} | {rig} | {cells} |", flush=True)
    print()


def main():
    with tempfile.TemporaryDirectory() as folder:
        start, policy = time.process_time(), Path(folder, "reach.onnx")
        train(ENV, policy)
        print(f"Training took {time.process_time() - start:.0f} s of CPU time.\n")
        report({"policy": policy, "pi": "pi"})
