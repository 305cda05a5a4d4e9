"""The controllers beside PI with feedforward, on plants and references that nothing was tuned on.

    python -m benchmarks.control FOLDER [train|held-out|stress|foreign|transfer] [TASK ...]

It takes about half an hour. The policies and the estimator are trained into FOLDER, unless they are there.
"""

import sys
import time
from pathlib import Path

import numpy as np

import softtwin
from benchmarks.mpc import FIRST_SEED, squares
from softtwin.agents import controller_for
from softtwin.envs import open_task
from softtwin.envs.observation import PREVIEW_TIMES
from softtwin.lab import train_policy
from softtwin.lab.compare import compare, table
from softtwin.robots.arm import collect as collect_arm
from softtwin.robots.arm import train as train_arm
from softtwin.sim import Randomization
from softtwin.units import SHOWN

EPISODES = {"ArmTrack": 90, "BendTrack": 90, "TrunkTrack": 18}


def policies(folder, task):
    return [trained(folder / f"{task}-{seed}.onnx", task, seed=seed) for seed in range(3)]


def trained(path, task, **options):
    if not path.exists():
        start = time.process_time()
        train_policy.train(task, path, **options)
        print(f"{path.name}: {time.process_time() - start:.0f} s on one core", flush=True)
    return path


def estimator(folder):
    if not (path := folder / "vision.onnx").exists():
        collect_arm.collect(folder / "vision.h5", 10_000, randomize=True, overwrite=True)
        train_arm.train(folder / "vision.h5", path, epochs=6)
    return path


def show(title, entries):
    print(f"{title}\n{table(entries).text()}", flush=True)


def held_out(folder, task):
    controllers = ["pi", "pi-ff", "mpc", *policies(folder, task)]
    show(task, compare(task, controllers, episodes=EPISODES[task], seed=FIRST_SEED, randomize=True))


def transfer(folder, task):
    """The arm in PyBullet, and by vision. Each episode has a plant and cameras that the controllers are not told."""
    if task == "ArmTrack":
        controllers = ["pi", "pi-ff", "mpc", *policies(folder, task)]
        for rig, model in (("bullet", None), ("virtual", estimator(folder))):
            entries = compare(task, controllers, [rig], 30, FIRST_SEED, estimator=model, randomize=True)
            show(f"{rig}, by vision" if model else rig, entries)


def foreign(folder, task, seeds=(0,)):
    """Actuators that share no equation with the twin, after calibrating from two unloaded minutes."""
    if task != "BendTrack":
        return
    from benchmarks.foreign import recordings
    from benchmarks.foreign_plant import ForeignActuator

    for seed in seeds:
        start = ForeignActuator(seed).start()
        twin = softtwin.calibrate("bend", recordings(seed, folder)[0], start=start).twin
        plant = ForeignActuator(seed, twin)
        payload = (0.0, plant.design.mass / 2)
        policy = trained(folder / f"foreign-{seed}.onnx", task, rig=twin, payload=payload)
        env = open_task(task, rig=plant, payload=payload)
        for choice in ("pi-ff", "mpc", policy):
            controller = controller_for(choice, env)
            errors = np.array([squares(env, controller, 3 * seed + kind).mean() for kind in range(3)])
            each, whole = np.degrees(np.sqrt(errors)).round(2), np.degrees(np.sqrt(errors.mean()))
            print(f"Plant {seed}, {Path(choice).name}: {whole:.2f}°; steps, ramps and sines {each}", flush=True)


def stress(folder, task, size=12):
    """1.5 times the greatest payload and delay of the randomisation, at once. The controllers know the usual twin."""
    usual, spreads = open_task(task, size), Randomization(extra_payload=0.0, extra_delay=0.0)
    payload, delay = 1.5 * usual.envelope.heaviest, 1.5 * (usual.twin.pose_sensor.delay + Randomization().extra_delay)
    late = usual.twin.replace(pose_sensor={"delay": delay})
    plants = open_task(task, size, late, randomize=spreads, payload=payload, envelope=usual.envelope)
    unit, factor = SHOWN[usual.robot.unit]
    for choice in ("pi", "pi-ff", "mpc", *policies(folder, task)):
        sways = factor * sway(plants, controller_for(choice, usual))
        found = f"median ±{np.median(sways):.2f} {unit}, worst ±{sways.max():.2f} {unit}"
        print(f"{task}, {1e3 * payload:.0f} g, {1e3 * delay:.0f} ms, {Path(choice).name}: {found}", flush=True)


def sway(plants, controller):
    """Half of each pose's range over the eighth second after a step to a reference that stays still."""
    observations, _ = plants.reset(FIRST_SEED)
    controller.reset()
    places = np.random.default_rng(0).uniform(-0.7, 0.7, (plants.size, plants.envelope.dimensions))
    held, poses = np.tile((plants.envelope.poses(places) - plants.origin) / plants.scale, len(PREVIEW_TIMES)), []
    for _ in range(400):
        observations[:, plants.layout.preview] = held
        observations, _, info = plants.step(controller(observations))
        poses.append(info["true_pose"])
    return np.ptp(poses[-50:], axis=0).max(axis=1) / 2


def main(folder, *words):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for task in [each for each in words if each not in PARTS] or EPISODES:
        for part in [each for each in words if each in PARTS] or PARTS:
            PARTS[part](Path(folder), task)


PARTS = {"train": policies, "held-out": held_out, "stress": stress, "foreign": foreign, "transfer": transfer}

if __name__ == "__main__":
    main(*sys.argv[1:])
