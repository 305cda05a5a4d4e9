"""A million control steps of random setpoints, on the twins of random robots among random obstacles.

Each scene has four planes, spheres or capsules in the robot's way, with a friction of 0, 0.3 or 1. Pegs are from 0.1
to 20 % of the length in radius. Every step is judged from 97 points of the shape alone. A tip that whips round
a peg within one step looks like a crossing, so a run that seems to have one is judged again at 200 Hz.
"""

import time

import numpy as np

from benchmarks.random_robots import random_twin
from tests.contact_scenes import crossings, deepest, radii, random_motion, random_obstacles

SIZE = 16
PLAN = {"actuators": (0, 60, 1000), "trunks": (2, 16, 250)}
"""The first seed, the number of robots, and the steps of each batch."""


def main(offset=0, share=1.0):
    print(
        "| Robots | Steps | Near an obstacle | Not finite | Crossings | Deepest overlap | CPU time |\n"
        + "|---" * 7
        + "|"
    )
    for name, (first, count, steps) in PLAN.items():
        totals, worst, start, count = np.zeros(4, int), -np.inf, time.process_time(), round(share * count)
        for seed in range(offset + first, offset + first + 3 * count, 3):
            twin = random_twin(seed)
            if twin.robot == "bend" and seed % 2:
                twin = twin.replace(beam={"radius": 0.04 * twin.beam.length})
            robot = twin.beam if twin.robot == "bend" else twin.trunk
            obstacles = random_obstacles(robot, twin.pneumatics.max_pressure, seed)
            points = random_motion(twin, obstacles, SIZE, steps, seed)
            gaps = np.min([(each.distance(points[::10]) - radii(robot)[1]).min(-1) for each in obstacles], axis=0)
            near, lost = 10 * (gaps < 2e-3 * robot.length).sum(), (~np.isfinite(points)).any(axis=(2, 3)).sum()
            if crossed := crossings(obstacles, points).sum():
                crossed = crossings(obstacles, random_motion(twin, obstacles, SIZE, steps, seed, finer=4)).sum()
            totals += steps * SIZE, near, lost, crossed
            worst = max(worst, deepest(robot, obstacles, points))
        figures = (
            f"{totals[0]:,} | {100 * totals[1] / totals[0]:.0f} % | {totals[2]} | {totals[3]} | {100 * worst:.3f} % L"
        )
        print(f"| {count} {name} | {figures} | {time.process_time() - start:.0f} s |", flush=True)
