"""A vector env on all the machine's cores beside the same env on one, under random actions and with its resets."""

import os
import subprocess
import sys

import gymnasium
import numba
import numpy as np

import softtwin  # noqa: F401
from benchmarks.timing import Row, print_rows, race

BATCHES = (("ArmTrack", 1024), ("ArmTrack", 16_384), ("BendTrack", 256), ("TrunkReach", 64))


def episode(task, size, threads):
    """A function that runs one episode with its reset, and the number of steps in it."""
    envs = gymnasium.make_vec(f"softtwin/{task}-v0", size, randomize=True)
    actions = np.random.default_rng(3).uniform(-1, 1, (50, *envs.action_space.shape)).astype(np.float32)
    steps = envs.unwrapped.task_env.episode_steps

    def run():
        numba.set_num_threads(threads)
        envs.reset(seed=0)
        for step in range(steps):
            observations, *_ = envs.step(actions[step % len(actions)])
        return observations

    return run, size * steps


def rows():
    cores = numba.config.NUMBA_NUM_THREADS
    for task, size in BATCHES:
        (many, steps), (one, _) = episode(task, size, cores), episode(task, size, 1)
        same = "identical results" if np.array_equal(many(), one()) else "**different results**"
        seconds = np.divide(race(many, one, rounds=2 if size > 1024 else 6), steps)
        yield Row(
            f"`{task}`, {size:,} envs on {cores} threads", "a step", seconds[0], "one", seconds[1], 0.85 * cores, same
        )


def main():
    """Run in a new process, because the other benchmarks are held to one thread."""
    variables = {name: value for name, value in os.environ.items() if name != "NUMBA_NUM_THREADS"}
    subprocess.run([sys.executable, "-X", "utf8", "-m", "benchmarks.threads"], env=variables, check=True)


if __name__ == "__main__":
    print_rows(rows())
