"""The controllers beside PI with feedforward, on plants and references that nothing was tuned on.

    python -m benchmarks.control FOLDER [held-out|transfer|stress]

It takes about half an hour. The policies and the estimator are trained into FOLDER, unless they are there.
"""

import sys
import time
from pathlib import Path

import numpy as np

from softtwin.agents import controller_for
from softtwin.agents.policy_learning import recipe_for
from softtwin.envs import open_task
from softtwin.lab import train_policy
from softtwin.lab.compare import compare, table
from softtwin.robots.arm import TRACK as ARM_TRACK
from softtwin.robots.arm import collect as collect_arm
from softtwin.robots.arm import train as train_arm
from softtwin.robots.bend import TRACK as BEND_TRACK
from softtwin.sim import Randomization
from softtwin.sim.catalog import default_twin

FIRST_SEED = 700_000


def policies(folder, task):
    paths = [folder / f"{task.robot}-{seed}.onnx" for seed in range(3)]
    for seed, path in enumerate(paths):
        if not path.exists():
            start = time.process_time()
            train_policy.train(task.id, path, seed=seed)
            print(f"{path.name}: {time.process_time() - start:.0f} s on one core", flush=True)
    return paths


def estimator(folder):
    if not (path := folder / "vision.onnx").exists():
        collect_arm.collect(folder / "vision.h5", 10_000, randomize=True, overwrite=True)
        train_arm.train(folder / "vision.h5", path, epochs=6)
    return path


def show(title, entries):
    print(f"{title}\n{table(entries).text()}", flush=True)


def held_out(folder):
    for task in (ARM_TRACK, BEND_TRACK):
        controllers = ["pi", "pi-ff", "mpc", *policies(folder, task)]
        show(task.id, compare(task.id, controllers, episodes=90, seed=FIRST_SEED, randomize=True))


def transfer(folder):
    """Each episode has a plant, and a build of the cameras, that the controllers are not told."""
    controllers = ["pi", "pi-ff", "mpc", *policies(folder, ARM_TRACK)]
    for rig, model in (("bullet", None), ("virtual", estimator(folder))):
        entries = compare(ARM_TRACK.id, controllers, [rig], 30, FIRST_SEED, estimator=model, randomize=True)
        show(f"{rig}, by vision" if model else rig, entries)


def stress(folder):
    """A payload, a delay, and both, half as large again as any in training. The controllers know the usual twin."""
    print("Robot, load, controller: the most that any of 12 plants still sways, 7 s after a step")
    for task in (ARM_TRACK, BEND_TRACK):
        twin, usual = default_twin(task.robot), open_task(task.id)
        payload = 1.5 * (usual.settings.payload_range[1] + usual.robot.extra_payload(twin))
        late = twin.replace(pose_sensor={"delay": 1.5 * (twin.pose_sensor.delay + recipe_for(task.id).extra_delay)})
        spreads = Randomization(extra_payload=0.0, extra_delay=0.0)
        cases = {"payload": {"payload": payload}, "delay": {"rig": late}, "both": {"rig": late, "payload": payload}}
        for case, settings in cases.items():
            plant = open_task(task.id, randomize=spreads, reference="steps", **settings)
            for choice in ("pi", "pi-ff", "mpc", *policies(folder, task)):
                controller = controller_for(choice, usual)
                worst = max(sway(plant, controller, FIRST_SEED + index) for index in range(12)).item()
                print(f"{task.robot}, {case}, {Path(choice).name}: ±{np.degrees(worst):.2f}°", flush=True)


def sway(plant, controller, seed):
    """Half the pose's range over the last second, while the first step's level is held."""
    observations, _ = plant.reset(seed)
    controller.reset()
    poses, preview = [], plant.layout.preview
    for step in range(425):
        if step <= 26:
            held = observations[:, preview].copy()
        observations[:, preview] = held
        observations, _, info = plant.step(controller(observations))
        poses.append(info["true_pose"])
    return np.ptp(poses[-50:], axis=0).max(axis=1) / 2


def main(folder, *parts):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for part in parts or PARTS:
        PARTS[part](Path(folder))


PARTS = {"held-out": held_out, "transfer": transfer, "stress": stress}

if __name__ == "__main__":
    main(*sys.argv[1:])
