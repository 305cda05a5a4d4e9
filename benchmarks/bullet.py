"""The arm in PyBullet: how far it is from the twin, and what a step costs."""

import gymnasium
import numpy as np

from benchmarks.timing import duration, race
from softtwin.agents import pi_for
from softtwin.envs import open_task

SIZE, STEPS, SEED = 30, 500, 50_000


def disagreement(make):
    """The difference of the true poses in degrees. The controller sees the twin, and both rigs get its actions."""
    twin, bullet = (open_task("ArmTrack", SIZE, rig, randomize=True) for rig in ("twin", "bullet"))
    controller, differences = make(twin), []
    (observations, _), _ = twin.reset(SEED), bullet.reset(SEED)
    for step in range(STEPS):
        actions = controller(observations, step)
        observations, _, info = twin.step(actions)
        differences.append(bullet.step(actions)[2]["true_pose"] - info["true_pose"])
    return np.degrees(differences)


def tracking(twin):
    controller = pi_for(twin)
    return lambda observations, step: controller(observations)


def wild(twin):
    actions = np.random.default_rng(0).uniform(-1, 1, (STEPS, SIZE, 2))
    return lambda observations, step: actions[step // 5]


def step_time(task, size):
    envs = gymnasium.make_vec(f"softtwin/{task}-v0", size, rig="bullet", episode_seconds=2)
    actions = np.random.default_rng(0).uniform(-0.5, 0.5, (101, size, 2))
    envs.reset(seed=0)
    (best,) = race(lambda: [envs.step(each) for each in actions], rounds=3)
    return duration(best / len(actions) / size)


def main():
    print("| PyBullet against the twin | RMS | Largest |\n|---|---|---|")
    for name, make in (("PI's actions", tracking), ("Random actions every 0.1 s, into the end stops", wild)):
        differences = disagreement(make)
        print(f"| {name} | {np.sqrt(np.mean(differences**2)):.3f}° | {abs(differences).max():.2f}° |")
    print("\n| One env's step in PyBullet | Alone | Among 32 |\n|---|---|---|")
    for task in ("ArmTrack", "ArmPush"):
        print(f"| `{task}` | {step_time(task, 1)} | {step_time(task, 32)} |")
    print()
