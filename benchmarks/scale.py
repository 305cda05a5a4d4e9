"""Start-up time and memory, each measured in a new process."""

import os
import subprocess
import sys
import tempfile
import time

START = """
import gymnasium, softtwin
env = gymnasium.make("softtwin/{}-v0"); env.reset(); env.step(env.action_space.sample())
"""

BATCH = """
import resource, time, gymnasium, softtwin
envs = gymnasium.make_vec("softtwin/ArmTrack-v0", 100_000, randomize=True)
envs.reset(seed=0); actions = envs.action_space.sample(); envs.step(actions); envs.reset()
start = time.perf_counter()
for _ in range(100):
    envs.step(actions)
print(10 / (time.perf_counter() - start), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def python(*arguments, **variables):
    """The wall time and the output of a new interpreter."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], env=os.environ | variables, check=True, capture_output=True)
    return time.perf_counter() - start, done.stdout.decode()


def main():
    print("| Measure | Result |\n|---|---|")
    for task in ("ArmTrack", "BendTrack", "TrunkReach", "GripperTrack"):
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (python("-c", START.format(task), NUMBA_CACHE_DIR=cache)[0] for _ in range(4))
        print(f"| `{task}`, to the first step | {cold:.1f} s the first time, then {min(warm):.2f} s |")
    for threads in sorted({1, os.cpu_count()}):
        rate, memory = map(float, python("-c", BATCH, NUMBA_NUM_THREADS=str(threads))[1].split())
        print(f"| 100,000 arms, {threads} thread(s) | {rate:.1f} million steps/s, {memory:.0f} MB at the peak |")
    for command in ("--help", "run ArmTrack"):
        seconds = min(python("-m", "softtwin", *command.split())[0] for _ in range(3))
        print(f"| `softtwin {command}` | {seconds:.2f} s |", flush=True)
    print()
