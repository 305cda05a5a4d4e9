"""Calibration of robots whose parameters are known: are the determined values right, and do the intervals hold?

Run it as `python -m benchmarks.identifiability FOLDER`, for a folder of twins' files. Each is excited for two minutes,
and then calibrated twice: from a start that has only its size, mass, mounting and air supply, and with no start.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from softtwin.data.trials import load_trials
from softtwin.lab.calibrate import calibrate
from softtwin.lab.calibrate.parameter_paths import key_of, numbers_in, value_at, with_values
from softtwin.lab.excite import excite
from softtwin.sim import load_twin

STIFFNESS, GAIN = ("bending_stiffness", "arm.stiffness"), ("moment_per_pressure", "torque_per_pressure")
FITTED = (*STIFFNESS, *GAIN, "damping", "damping_time", "volume", "conductance", "delay")
"""The parameters that a start gets wrong, each by a random factor of up to two."""


def start_for(truth, seed=0):
    random = np.random.default_rng(seed)
    paths = [path for path in numbers_in(truth) if key_of(path).endswith(FITTED)]
    if truth.pneumatics.valve.kind == "proportional":  # The board's gains follow from the twin that it ran with.
        kp, ki = truth.pneumatics.gains()
        truth = truth.replace(pneumatics={"loop": {"kp": kp, "integral_time": kp / ki}})
    return with_values(truth, {path: value_at(truth, path) * 2 ** random.uniform(-1, 1) for path in paths})


def has_truth(truth, path):
    """Whether the true twin has this parameter. With no start, a valve of any kind is fitted as a regulator."""
    group, _, leaf = key_of(path).rpartition(".")
    return group != "calibration" and hasattr(value_at(truth, group), leaf)


def true_value(truth, path):
    """The truth at a path. A parameter that is one number there stands for all its entries."""
    whole = value_at(truth, key_of(path))
    return whole if isinstance(whole, float) else value_at(truth, path) if whole else 0.0


def error_of(truth, path, estimate):
    error = estimate.value - true_value(truth, path)
    return abs(np.angle(np.exp(1j * error)) if "angle" in path else error)


def scored(truth, log, start):
    """The worst determined value and its error, whether stiffness and gain are determined, the intervals, the times."""
    trials = [replace(trial, parameters="") for trial in load_trials(log, truth.robot)]
    wall, cpu = time.perf_counter(), time.process_time()
    result = calibrate(truth.robot, trials, start=start)
    seconds = time.perf_counter() - wall, time.process_time() - cpu
    known = {path: each for path, each in result.estimates.items() if has_truth(truth, path)}
    errors = {path: error_of(truth, path, each) / each.size for path, each in known.items() if each.determined}
    main = all(each.determined for path, each in known.items() if key_of(path).endswith((*STIFFNESS, *GAIN)))
    missed = [
        path
        for path, each in known.items()
        if not (
            each.held
            or each.low <= true_value(truth, path) <= each.high
            or ("angle" in path and error_of(truth, path, each) <= each.high - each.value)
        )
    ]
    return errors, main, missed, sum(not each.held for each in known.values()), seconds


def main(folder=None, logs=None, only=""):
    if folder is None:
        print("Skipped: run `python -m benchmarks.identifiability FOLDER` on a folder of twins.\n")
        return
    print(
        "| Robot | Start | Determined | Worst of those | Stiffness and gain | Outside the interval | Wall, CPU time |"
    )
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted(Path(folder).glob(f"*{only}*.toml")):
            truth, log = load_twin(path), Path(logs or scratch, f"{path.stem}.h5")
            if not log.exists():
                excite(truth.robot, log, truth)
            for start in (start_for(truth), None):
                errors, determined, missed, count, seconds = scored(truth, log, start)
                worst = max(errors, key=errors.get, default=None)
                cells = [
                    path.stem,
                    "yes" if start else "no",
                    f"{len(errors)} of {count}",
                    f"{100 * errors[worst]:.1f} % (`{worst}`)" if worst else "",
                    "determined" if determined else "not determined",
                    f"{len(missed)}: {', '.join(each.split('.', 1)[1] for each in missed)}" if missed else "0",
                    "{:.1f} s, {:.1f} s".format(*seconds),
                ]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
