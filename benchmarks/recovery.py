"""Excite and calibrate on virtual rigs with hidden parameters: how close the fit is, and how honest its intervals."""

import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from softtwin.hw.virtual import VirtualRig
from softtwin.lab.calibrate import calibrate
from softtwin.lab.calibrate.parameter_paths import key_of, value_at, with_values
from softtwin.lab.excite import excite
from softtwin.sim.catalog import default_twin

SEEDS = range(20, 30)
"""Of each robot's trials. The intervals' allowances were chosen on others."""

_AIR = ("pneumatics.valve.conductance", "pneumatics.valve.exhaust_ratio", "pneumatics.chamber.volume")
_MATERIAL = ("quadratic", "creep", "creep_time", "hysteresis", "hysteresis_width")
SCALED = {
    "arm": [
        *("arm.stiffness", "arm.damping", "arm.droop", *(f"arm.torque_per_pressure.{k}" for k in range(3))),
        *(f"arm.material.{name}" for name in _MATERIAL),
    ],
    "bend": [
        *("beam.bending_stiffness", "beam.moment_per_pressure", "beam.damping_time"),
        *(f"beam.material.{name}" for name in _MATERIAL),
    ],
}
SHIFTED = {
    "arm": {f"arm.bellow_angles.{k}": 0.15 for k in range(3)} | {f"pose_sensor.offset.{k}": 0.05 for k in range(2)},
    "bend": {"pose_sensor.offset": 0.15},
}


def hidden_twin(robot, seed):
    """The default twin with each parameter scaled by up to 1.3 either way, or shifted."""
    usual, random = default_twin(robot), np.random.default_rng(seed)
    usual = usual.replace(pose_sensor={"offset": (0.0, 0.0)}) if robot == "arm" else usual
    values = {name: value_at(usual, name) * 1.3 ** random.uniform(-1, 1) for name in (*SCALED[robot], *_AIR)}
    values |= {name: value_at(usual, name) + random.uniform(-by, by) for name, by in SHIFTED[robot].items()}
    return with_values(usual, values | {"pose_sensor.delay": random.uniform(0.005, 0.04)})


def trial(robot, seed, folder, seconds=120.0):
    """The hidden twin, the calibration that knew only the default one, and its CPU time."""
    hidden, log = hidden_twin(robot, seed), Path(folder, "excite.h5")
    excite(robot, log, VirtualRig(robot, hidden), seconds, seed=seed, overwrite=True)
    start = time.process_time()
    return hidden, calibrate(robot, log), time.process_time() - start


def recovery(robot, folder):
    errors, covered, vague, seconds = defaultdict(list), defaultdict(list), defaultdict(int), []
    for seed in SEEDS:
        hidden, fitted, spent = trial(robot, seed, folder)
        seconds.append(spent)
        for name, estimate in fitted.estimates.items():
            truth = value_at(hidden, name)
            covered[key_of(name)].append(estimate.low <= truth <= estimate.high)
            if estimate.determined:
                errors[key_of(name)].append(abs(estimate.value - truth) / estimate.size)
            else:
                vague[key_of(name)] += 1
    print(f"| {robot} | Determined | Worst error then | In the 95 % interval |\n|---|---|---|---|")
    for name, hits in covered.items():
        worst = f"{100 * max(errors[name]):.1f} %" if errors[name] else ""
        print(f"| `{name}` | {len(errors[name])} of {len(hits)} | {worst} | {sum(hits)} |")
    every, hits = np.concatenate([*errors.values()]), np.concatenate([*covered.values()])
    print(
        f"\n{(every <= 0.05).sum()} of {len(every)} determined values are within 5 % (median "
        f"{100 * np.median(every):.2f} %, worst {100 * every.max():.1f} %). {100 * hits.mean():.0f} % of "
        f"{len(hits)} intervals hold the truth. The slowest calibration took {max(seconds):.1f} s of CPU.\n",
        flush=True,
    )


def growth(robot, folder):
    """The CPU time for a log of 2 minutes and one of 20. The plain twin records them, which is quicker."""
    spent = []
    for seconds in (120.0, 1200.0):
        log = Path(folder, "long.h5")
        excite(robot, log, hidden_twin(robot, 0), seconds, overwrite=True)
        start = time.process_time()
        calibrate(robot, log, start=default_twin(robot))
        spent.append(time.process_time() - start)
    print(f"{robot}: {spent[0]:.1f} s for 2 minutes, {spent[1]:.1f} s for 20: {spent[1] / spent[0]:.1f}×\n", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        for robot in SCALED:
            recovery(robot, folder)
            growth(robot, folder)
