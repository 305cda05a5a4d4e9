"""MPC's accuracy and cost. Everything is simulated. `benchmarks.stability mpc pi-ff` covers steps on any robot.

python -m benchmarks.mpc [smoothing|circle|latency|batch|foreign]

Run `latency` on an idle machine. `foreign` needs the [bench] extra.
"""

import sys
import tempfile
import time

import numpy as np

import softtwin
from softtwin.agents import MPC, controller_for
from softtwin.envs import open_task
from softtwin.envs.references import KINDS
from softtwin.envs.tracking import squared_errors
from softtwin.lab.compare import table
from softtwin.lab.run import roll_out
from softtwin.physics import Segment
from softtwin.sim import TrunkTwin

FIRST_SEED = 700_000
THREE_SEGMENTS = TrunkTwin().replace(trunk={"segments": [Segment(length=0.12)] * 3})


def squares(task, controller, seed):
    """The squared errors (steps, robots) of one episode, as the mean over the axes."""
    return np.concatenate([squared_errors(each) for each in roll_out(task, controller, task.episode_steps, seed)])


def smoothing():
    """The error, the air and the chatter on the default robots."""
    for task in ("ArmTrack", "BendTrack"):
        controllers = ["pi-ff", "mpc", "mpc:smoothing=3", "mpc:smoothing=10"]
        entries = softtwin.compare(task, controllers, episodes=90, seed=FIRST_SEED, randomize=True)
        print(f"{task}\n{table(entries).text()}", flush=True)


def level_circle(times):
    """A circle of 80 mm radius at z = 300 mm, in 2 s a lap."""
    return np.stack([0.08 * np.cos(np.pi * times), 0.08 * np.sin(np.pi * times), np.full_like(times, 0.3)], axis=-1)


def circle():
    """The default trunk on the circle, for four laps after the first."""
    for randomize in (False, True):
        settings = {"reference": level_circle, "payload": (0.0, 0.048), "episode_seconds": 10.0}
        task = open_task("TrunkTrack", 8, randomize=randomize, **settings)
        errors = np.sqrt(3 * squares(task, MPC(task), FIRST_SEED)[round(2 / task.layout.dt) :].mean(axis=0))
        print(
            f"8 {'randomised plants and ' * randomize}payloads: median {1e3 * np.median(errors):.2f} mm RMS, worst "
            f"{1e3 * errors.max():.2f} mm, which is {100 * errors.max() / task.trunk.length:.2f} % of the length"
        )


def timed(task, controller, steps):
    """The wall time and the processor time of each of the controller's calls, in s."""
    observations, seconds = task.reset(FIRST_SEED)[0], []
    controller.reset()
    for _ in range(steps):
        wall, processor = time.perf_counter(), time.process_time()
        actions = controller(observations)
        seconds.append((time.perf_counter() - wall, time.process_time() - processor))
        observations = task.step(actions)[0]
    return np.transpose(seconds)


def latency():
    """One robot's time for a step, which must be under 20 ms for 50 Hz."""
    cases = {name: (name, None) for name in ("ArmTrack", "BendTrack", "TrunkTrack")}
    for name, (task_id, twin) in (cases | {"Three segments": ("TrunkTrack", THREE_SEGMENTS)}).items():
        task = open_task(task_id, rig=twin, randomize=True)
        for clock, seconds in zip(("wall", "processor"), timed(task, MPC(task), task.episode_steps), strict=True):
            median, high, most = 1e3 * np.percentile(seconds, [50, 99, 100])
            print(f"{name}, {clock} time: median {median:.2f} ms, 99th percentile {high:.2f} ms, most {most:.2f} ms")


def batch():
    """The processor time for each robot and step of a batch."""
    for name, size in (("ArmTrack", 64), ("BendTrack", 64), ("TrunkTrack", 8)):
        task = open_task(name, size, randomize=True)
        usual, known = (1e6 * timed(task, MPC(task, true_state=each), 100)[1].mean() / size for each in (False, True))
        print(f"{name}, {size} robots: {usual:.0f} µs, and {known:.0f} µs from the true state")


def foreign(seeds=None, folder=None):
    """MPC beside `pi-ff` on plants that share no equation with the twin, after calibrating from two unloaded minutes.

    Each plant plays an episode of each kind of reference, under an unknown payload of up to half of its own mass.
    Its rest pose then differs from the reference's start, so the errors are also given without the first second.
    """
    from benchmarks.foreign import SEEDS, recordings
    from benchmarks.foreign_plant import ForeignActuator

    print("| Seed | RMS error of MPC and pi-ff: ramps and sines | With steps | Both again, after the first second |")
    print("|---|---|---|---|")
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in seeds or SEEDS:
            unloaded, start = recordings(seed, folder or scratch)[0], ForeignActuator(seed).start()
            plant = ForeignActuator(seed, softtwin.calibrate("bend", unloaded, start=start).twin)
            task = open_task("BendTrack", rig=plant, payload=(0.0, plant.design.mass / 2))
            found.append(np.transpose([_errors(task, name, seed) for name in ("mpc", "pi-ff")]))
            cells = ["{:.2f}°, {:.2f}°".format(*each) for each in found[-1]]
            print(f"| {seed} | {cells[0]} | {cells[1]} | {cells[2]}; {cells[3]} |", flush=True)
    titles = [f"{kinds}{when}" for when in ("", ", after the first second") for kinds in ("Ramps and sines", "All")]
    for title, errors, target in zip(titles, np.swapaxes(found, 0, 1), (0.5, 0.6) * 2, strict=True):
        ratios, (ours, theirs) = errors[:, 0] / errors[:, 1], np.median(errors, axis=0)
        print(
            f"{title}: median errors {ours:.2f}° and {theirs:.2f}°, median ratio {np.median(ratios):.2f}, worst "
            f"{ratios.max():.2f}, at most {target} on {(ratios <= target).sum()} of {len(ratios)}"
        )


def _errors(task, name, seed):
    """The RMS errors in degrees without steps and with them, first over whole episodes and then after 1 s."""
    controller, seeds = controller_for(name, task), len(KINDS) * seed + np.arange(len(KINDS))
    episodes = np.hstack([squares(task, controller, int(each)) for each in seeds])  # A seed's remainder is its kind.
    smooth, second = np.array(KINDS) != "steps", round(1 / task.layout.dt)
    parts = [episodes[first:, kinds] for first in (0, second) for kinds in (smooth, np.s_[:])]
    return np.degrees(np.sqrt([each.mean() for each in parts]))


PARTS = {each.__name__: each for each in (smoothing, circle, latency, batch, foreign)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
