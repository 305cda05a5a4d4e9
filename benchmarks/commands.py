"""Each command's wall time in a new process, once compiled: on a small job, and on one ten times as large."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS = [
    ("run ArmTrack --seconds {n} --out run{k}.h5", 300),
    ("run BendTrack --seconds {n}", 300),
    ("run TrunkReach --seconds {n}", 12),
    ("run ArmTrack --controller mpc --seconds {n}", 20),
    ("run ArmTrack --rig virtual --seconds {n}", 20),
    ("run ArmTrack --rig bullet --seconds {n}", 20),
    ("run BendTrack --rig mujoco --seconds {n}", 20),
    ("run BendTrack --obstacles scene.toml --seconds {n}", 20),
    ("run GripperTrack --seconds {n}", 20),
    ("compare ArmTrack --controller pi --controller pi-ff --episodes {n}", 6),
    ("show run{k}.h5 --out run{k}.html", None),
    ("excite arm --rig twin --seconds {n} --out excite{k}.h5", 120),
    ("export excite{k}.h5 --out excite{k}.csv", None),
    ("import excite{k}.csv --out imported{k}.h5", None),
    ("calibrate arm excite{k}.h5 --out twin{k}.toml", None),
    ("validate twin{k}.toml excite{k}.h5", None),
    ("collect trunk --samples {n} --out trunk{k}.h5", 30_000),
    ("collect bend --samples {n} --out bend{k}.h5", 90),
    ("train payload bend{k}.h5 --out payload{k}.onnx", None),
    ("evaluate payload{k}.onnx bend{k}.h5", None),
    ("collect arm --samples {n} --out arm{k}.h5", 1000),
    ("train vision arm{k}.h5 --epochs 2 --out vision{k}.onnx", None),
    ("evaluate vision{k}.onnx arm{k}.h5", None),
    ("train policy ArmTrack --steps {n} --out default{k}.onnx", 500_000),
    ("train policy ArmTrack --algorithm ppo --steps {n} --out policy{k}.onnx", 100_000),
]
"""A job with no size of its own reads the file of an earlier one. The default `train policy` takes 5 million steps."""
SCENE = 'obstacles = [{kind = "sphere", center = ["80 mm", "40 mm"], radius = "15 mm", friction = 0.4}]'


def seconds(line, folder):
    start = time.perf_counter()
    command = [sys.executable, "-m", "softtwin", *line.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    print("| `softtwin …` | Small | Ten times |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "scene.toml").write_text(SCENE, "utf-8")
        for line, size in JOBS:
            small, large = (line.format(n=factor * (size or 0), k=k) for factor, k in ((1, ""), (10, "10")))
            times = [seconds(small, folder), seconds(large, folder)]
            if times[0] > 0.9 * times[1]:  # It may have compiled.
                times[0] = seconds(small + " --overwrite" * ("evaluate" not in line), folder)
            print(f"| `{small}` | {times[0]:.1f} s | {times[1]:.1f} s |", flush=True)
