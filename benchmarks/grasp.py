"""Grasp: a policy from `softtwin train policy` beside constant pressures, on objects that nothing was tuned on.

It takes about six minutes. `python -m benchmarks.grasp P.onnx [TWIN.toml]` scores a policy that exists.
"""

import functools
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.optimize import brentq

import softtwin
from softtwin.agents import controller_for
from softtwin.envs import open_task
from softtwin.physics import Material
from softtwin.sim import GripperTwin

OBJECTS, SEED = 300, 120_000
COARSE = range(10, 101, 10)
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
    lowest = next(percent for percent in range(enough - 9, enough + 1) if constant(percent)[0].sum() >= wanted)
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


def sliding_grip(gripper, pressure, radius, friction):
    """The normal force of a fingertip that slides on an upright cylinder, from the beam's own statics.

    The friction acts on the tip's surface, so it adds a moment, which a beam cannot tell from a change of pressure.
    """
    beam = gripper.beams()[0]

    def overlap(normal):
        moment = friction * normal * beam.radius
        shape = beam.equilibrium(pressure - moment / beam.moment_per_pressure, 0.0, (-normal, -friction * normal))
        return shape.position(beam.length)[0] + beam.radius + radius - gripper.base_radius

    return brentq(overlap, 0.0, 2 * beam.moment_per_pressure * pressure / beam.length)


def pull_out():
    """Print how far `softtwin.grasp` is from the beam's statics, and from a finer simulation."""
    twin = GripperTwin().replace(gripper={"finger": {"material": Material()}})
    pressures, frictions = (each.ravel() for each in np.meshgrid([35e3, 50e3, 65e3], [0.3, 0.6, 0.9]))
    found = softtwin.grasp(twin, pressures, 0.08, 0.01, frictions, "cylinder", depth=0.13)
    normals = [sliding_grip(twin.gripper, p, 0.04, mu) for p, mu in zip(pressures, frictions, strict=True)]
    errors = found.pull_out_force / (3 * frictions * normals) - 1
    print(f"A cylinder's pull-out force is {errors.min():+.1%} to {errors.max():+.1%} from the beam's statics.")
    usual, fine = (softtwin.grasp(GripperTwin(), 50e3, **each) for each in ({}, {"links": 24, "longest_step": 0.001}))
    errors = usual.pull_out_force / fine.pull_out_force - 1
    print(f"A sphere's is {errors.min():+.1%} to {errors.max():+.1%} from that with 24 links and steps of 1 ms.")
    print(f"The two agree on whether {np.sum(usual.held == fine.held)} of {fine.held.size} spheres are held.\n")


def main():
    from softtwin.lab.train_policy import train  # It loads torch.

    pull_out()
    with TemporaryDirectory() as folder:
        path, start = Path(folder, "grasp.onnx"), time.process_time()
        steps = train("Grasp", path).steps
        print(f"Trained for {steps:,} steps in {time.process_time() - start:.0f} s of CPU time.\n")
        report(path)


if __name__ == "__main__":
    report(*sys.argv[1:])
