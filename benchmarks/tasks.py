"""A user's task in NumPy, `Point` from the example package, beside the built-in `ArmTrack`. Both have 1,024 envs.

Under random actions its episodes run to their time limit. Under a servo they end one by one as the arms arrive, so that
nearly every step also resets some envs. The ratio is the built-in task's time over that of the user's.
"""

import runpy
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.timing import Row, print_rows, race

SIZE, STEPS = 1024, 1000


def steps(task, servo):
    """A function that repeats the same steps from a reset."""
    envs, random, actions = gymnasium.make_vec(task, SIZE, randomize=True), np.random.default_rng(0), []
    (seen, _), layout = envs.reset(seed=0), envs.unwrapped.layout
    for _ in range(STEPS):
        if servo:
            action = seen[:, layout.last_action] + 0.03 * seen[:, layout.task] - 0.02 * seen[:, layout.velocity]
        else:
            action = random.uniform(-1, 1, (SIZE, 2)).astype(np.float32)
        actions.append(action)
        seen = envs.step(action)[0]

    def run():
        envs.reset(seed=0)
        for action in actions:
            envs.step(action)

    return run


def main():
    runpy.run_path(str(Path(__file__).parents[1] / "examples/mylab/mylab/pointing.py"))
    point, track = "mylab/Point-v0", "softtwin/ArmTrack-v0"
    *own, built_in = np.divide(race(steps(point, False), steps(point, True), steps(track, False)), STEPS * SIZE)
    cases = zip(("random actions", "a servo"), own, strict=True)
    print_rows(Row(f"`Point` under {name}", "a step", time, "`ArmTrack`", built_in, 0.5) for name, time in cases)
