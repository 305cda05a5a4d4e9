"""The rig "mujoco": how far it and the exported model are from the twin, and what a step costs."""

import tempfile
from pathlib import Path

import gymnasium
import mujoco
import numpy as np

from benchmarks.random_robots import KINDS, TASKS, random_twin
from benchmarks.timing import duration, race
from softtwin.sim import load_twin
from softtwin.sim.catalog import default_twin
from softtwin.sim.mujoco import MujocoRig, export_mjcf

ROBOTS = Path(__file__).parents[1] / "tests" / "robots"
SEEDS = range(60, 120)


def mechanics(twin):
    return (
        twin.gripper.finger if twin.robot == "gripper" else getattr(twin, {"bend": "beam"}.get(twin.robot, twin.robot))
    )


def tips(rig):
    """The true tips now, in lengths of the robot, with their coordinates along the last axis."""
    twin = rig.spec.twin
    length = mechanics(twin).length
    if twin.robot in ("bend", "gripper"):
        return getattr(rig.shape(), "fingers", rig.shape()).position(length) / length
    pose = twin.pose_sensor.to_body(rig.true_state().pose)
    return (twin.arm.tip(pose) if twin.robot == "arm" else pose) / length


def disagreement(twin, randomization=None, seconds=2.0, seed=0, **options):
    """The largest distance between the tips on the twin and in MuJoCo, in % of the length.

    The setpoints jump every 0.4 s, anywhere in their range. A second robot carries half its own mass.
    """
    rigs = twin.rig(2, randomization), MujocoRig(twin, 2, randomization, **options)
    jumps = np.random.default_rng(seed).uniform(size=(round(seconds / 0.4), 2, rigs[0].chambers))
    paths = []
    for rig in rigs:
        rig.set_load(payload=[0.0, mechanics(twin).mass / 2])
        rig.reset(seed)
        setpoints = np.repeat(twin.pneumatics.max_pressure * jumps, 20, axis=0)
        paths.append([(rig.step(each), tips(rig))[1] for each in setpoints])
    return 100 * np.linalg.norm(np.subtract(*paths), axis=-1).max()


def plain_errors(twin):
    """How far the exported model's tip is from the twin's, in % of the length: at the ends of the holds, and at worst.

    Ten setpoints from the whole range are held for 2 s each.
    """
    with tempfile.TemporaryDirectory() as folder:
        export_mjcf(twin, path := f"{folder}/robot.xml")
        model = mujoco.MjModel.from_xml_path(path)
    data, rig, errors = mujoco.MjData(model), twin.rig(), []
    (site,) = (index for index in range(model.nsite) if model.site(index).name.endswith("tip"))
    mujoco.mj_step(model, data, 2000)
    rig.reset(0)
    for setpoints in (
        np.random.default_rng(0).uniform(0, twin.pneumatics.max_pressure, (10, rig.chambers)).repeat(100, 0)
    ):
        data.ctrl = setpoints
        mujoco.mj_step(model, data, 10)
        rig.step(setpoints[None])
        ours, plain = tips(rig)[0], data.site_xpos[site] @ data.body("base").xmat.reshape(3, 3)
        errors.append(100 * np.linalg.norm(plain[: len(ours)] / mechanics(twin).length - ours))
    return np.sqrt(np.mean(np.square(errors[99::100]))), max(errors)


def step_time(task, size):
    envs = gymnasium.make_vec(task, size, rig="mujoco", randomize=True)
    actions = np.random.default_rng(0).uniform(-0.5, 0.5, (10, *envs.action_space.shape))
    envs.reset(seed=0)
    envs.step(actions[0])
    (best,) = race(lambda: [envs.step(each) for each in actions], rounds=3)
    return duration(best / len(actions) / size)


def main():
    groups = {
        "The unusual robots of the tests": [load_twin(path) for path in sorted(ROBOTS.glob("*.toml"))],
        **{f"Random: {kind}": [random_twin(seed) for seed in SEEDS[k::3]] for k, kind in enumerate(KINDS)},
    }
    print("| Robots | Number | Median | Largest |\n|---|---|---|---|")
    for name, twins in groups.items():
        errors = [disagreement(twin) for twin in twins]
        print(f"| {name} | {len(errors)} | {np.median(errors):.2f} % | {max(errors):.2f} % |", flush=True)
    print("\n| The plain model | After 2 s, RMS | In motion, largest |\n|---|---|---|")
    for robot in KINDS:
        print("| {} | {:.1f} % | {:.0f} % |".format(robot, *plain_errors(default_twin(robot))))
    print("\n| One env's step in MuJoCo | Alone | Among 32 |\n|---|---|---|")
    for task in TASKS.values():
        print(f"| `{task}` | {step_time(task, 1)} | {step_time(task, 32)} |")
    print()
