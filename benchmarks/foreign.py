"""Calibrate on unloaded actuators whose physics is not the twin's, and predict each under a payload."""

import math
import tempfile
import time
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import foreign_plant
from benchmarks.foreign_plant import ForeignActuator
from softtwin import SofttwinError, calibrate, excite, validate

SEEDS = range(20)
"""The plants that are scored. Nothing may be tuned on them: develop on seeds from 100 up."""
TARGET = 2.0
"""The largest RMS error that passes, in % of the range of motion."""


class Score(NamedTuple):
    """A calibrated twin's RMS error in the loaded run, and the CPU seconds that the calibration took."""

    degrees: float
    percent: float
    seconds: float


def recordings(seed, folder):
    """Return the paths of a plant's two unloaded minutes and of its 40 s under a payload, recording them if need be.

    They are kept in `folder`, under a checksum of the plant's source and of this file, so an edit records them again.
    """
    checksum = zlib.crc32(Path(foreign_plant.__file__).read_bytes() + Path(__file__).read_bytes())
    paths = tuple(Path(folder, f"{seed}-{name}-{checksum:08x}.h5") for name in ("unloaded", "loaded"))
    if not all(path.exists() for path in paths):
        Path(folder).mkdir(parents=True, exist_ok=True)
        plant = ForeignActuator(seed)
        with tempfile.TemporaryDirectory(dir=folder) as drafts:  # An interrupted recording must not be kept.
            unloaded, loaded = (Path(drafts, path.name) for path in paths)
            top = 1e3 * excite("bend", unloaded, plant, 120.0, seed=2 * seed).max_pressure_kpa
            payload = plant.design.mass / 2
            excite("bend", loaded, plant, 40.0, top, max_angle=math.tau, payload=payload, seed=2 * seed + 1)
            unloaded.replace(paths[0])
            loaded.replace(paths[1])
    return paths


def score(seed, folder):
    """Calibrate on a plant's unloaded recording, and score the twin on its loaded one."""
    (unloaded, loaded), start = recordings(seed, folder), ForeignActuator(seed).start()
    began = time.process_time()
    twin = calibrate("bend", unloaded, start=start).twin
    seconds = time.process_time() - began
    validation = validate(twin, loaded)
    error, measured = validation.scores.rmse_deg, validation.measured
    return Score(error, 100 * error / math.degrees(np.nanmax(measured) - np.nanmin(measured)), seconds)


def report(seeds, folder):
    """Print a row for each plant, and how many meet the target. A calibration that fails counts as a miss."""
    print("| Seed | Mounting, below level | RMS error | Of the range of motion | Calibration's CPU time |")
    print("|---|---|---|---|---|")
    passed = 0
    for seed in seeds:
        try:
            result = score(seed, folder)
            cells = f"{result.degrees:.2f}° | {result.percent:.1f} % | {result.seconds:.1f} s"
            passed += result.percent <= TARGET
        except SofttwinError as error:
            cells = f"Failed: {error} | |"
        print(f"| {seed} | {abs(math.degrees(foreign_plant.draw(seed).base_angle)):.0f}° | {cells} |", flush=True)
    print(
        f"\n{passed} of {len(seeds)} simulated plants are within {TARGET:g} %. The first time includes any compiling."
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        report(SEEDS, folder)
