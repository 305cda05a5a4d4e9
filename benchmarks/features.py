"""Contact, MuJoCo, the gripper and the pictures, on a usual job and on one ten times as large.

These rows have no peer. [Contact](contact.md) is timed beside MuJoCo on its own page.
"""

import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import softtwin
from benchmarks.envs import episode
from benchmarks.timing import duration, race
from softtwin.envs.sb3 import SB3VecEnv
from softtwin.physics import Beam, Sphere, Trunk, Tube, estimate_touch
from softtwin.sim import BendTwin, GripperTwin

PEG, POST = Sphere((0.08, 0.04), 0.015, friction=0.4), Sphere((-0.07, 0.0, 0.18), 0.02, friction=0.4)
ENVS = {
    "`BendTrack` with a peg": ("BendTrack", {"obstacles": [PEG]}),
    "`TrunkReach` with a ball": ("TrunkReach", {"obstacles": [POST]}),
    "`BendTrack` in MuJoCo": ("BendTrack", {"rig": "mujoco"}),
    "`TrunkReach` in MuJoCo": ("TrunkReach", {"rig": "mujoco"}),
    "`GripperTrack`": ("GripperTrack", {}),
    "`Grasp`": ("Grasp", {}),
}
STEPS = 40


def calls(folder):
    """For each call, its usual count and the function from a count to the job."""
    beam, trunk, gripper = Beam(), Trunk(), GripperTwin.from_actuator(BendTwin())
    tube = Tube(outer_radius=0.01, bore_radius=0.005, bore_offset=0.002, modulus=6e5, density=1080)

    def pressures(*shape):
        return np.random.default_rng(0).uniform(20e3, 90e3, shape)

    def touch(count):
        shapes = beam.equilibrium(pressures(count), obstacles=[PEG])
        return lambda: estimate_touch(beam, pressures(count), shapes, noise=1e-4)

    def plot(count):
        shapes = trunk.equilibrium(pressures(count, 6))
        return lambda: softtwin.plot(shapes).savefig(Path(folder, "plot.png"))

    def film(count):
        motion = trunk.simulate(pressures(count, 6), 0.04)
        return lambda: softtwin.animate(motion, Path(folder, "film.mp4"), dt=0.04, overwrite=True)

    return {
        "`Beam.equilibrium` with a peg, beams": (
            100,
            lambda n: lambda: beam.equilibrium(pressures(n), obstacles=[PEG]),
        ),
        "`Trunk.equilibrium` with a ball, trunks": (
            8,
            lambda n: lambda: trunk.equilibrium(pressures(n, 6), obstacles=[POST]),
        ),
        "`estimate_touch`, shapes": (100, touch),
        "`grasp`, objects": (2, lambda n: lambda: softtwin.grasp(gripper, 50e3, 0.08, np.geomspace(0.01, 0.2, n))),
        "`Beam.from_design`, beams": (
            100,
            lambda n: lambda: [Beam.from_design(tube, 0.1 + 1e-4 * k) for k in range(n)],
        ),
        "`plot` to a PNG, trunks": (3, plot),
        "`animate` to an MP4, frames": (25, film),
    }


def main():
    print("| Call, and what is counted | Count | Time | Ten times the count |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (count, job) in calls(folder).items():
            small, large = map(duration, race(job(count), job(10 * count), rounds=1))
            print(f"| {name} | {count} | {small} | {large} |", flush=True)
    print("\n| One env's step | Single env | Vector env, 8 | Vector env, 80 | SB3, 80 |\n|---|---|---|---|---|")
    for name, (task, settings) in ENVS.items():
        task = f"softtwin/{task}-v0"
        envs = gymnasium.make(task, **settings), *(gymnasium.make_vec(task, size, **settings) for size in (8, 80))
        runs = (episode(each, steps=STEPS) for each in (*envs, SB3VecEnv(task, 80, **settings)))
        seconds = np.divide(race(*runs, rounds=1), STEPS) / (1, 8, 80, 80)
        print(f"| {name} | {' | '.join(map(duration, seconds))} |", flush=True)
    print()
