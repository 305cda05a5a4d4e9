"""Kernels that threads share, or that are joined in a pipeline, run once on every block."""

import os
import subprocess
import sys
import threading
import time

import gymnasium as gym
import numba
import numpy as np
import pytest

from softtwin.compiled import WIDTH, kernel, run_blocks
from softtwin.compiled.pipeline import PerThread, Stage, pipeline
from softtwin.envs.task import open_task
from softtwin.errors import InvalidValueError

needs_threads = pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="there is only one core")


@kernel
def count(start, stop, counts, failing):
    for index in range(start, stop):
        counts[index] += 1
    return 3 if start <= failing < stop else 0


@kernel
def labour(start, stop, own, results):
    for index in range(start, stop):
        total = 0.0
        for k in range(200_000):
            total = 0.5 * total + k
        results[index] = total
        own[0] += 1
    return 0


@kernel
def add(start, stop, source, amount, target):
    for row in range(start * WIDTH, min(stop * WIDTH, len(source))):
        target[row] = source[row] + amount
    return 0


@kernel
def negative(start, stop, values):
    for row in range(start * WIDTH, min(stop * WIDTH, len(values))):
        if values[row] < 0:
            return 2
    return 0


@pytest.mark.parametrize("blocks", [1, 2, 7, 129, 5000])
@pytest.mark.parametrize("seconds", [1e-9, 1e-6, 1.0])
def test_each_block_runs_once_and_any_status_comes_back(blocks, seconds):
    counts = np.zeros(blocks)
    for failing in (-1, 0, blocks - 1):
        assert run_blocks(count, blocks * WIDTH - 1, seconds, counts, failing) == (3 if failing >= 0 else 0)
    assert (counts == 3).all()


def test_several_python_threads_share_the_helpers():
    tables = np.zeros((4, 300))

    def work(counts):
        for _ in range(500):
            run_blocks(count, 300 * WIDTH, 1.0, counts, -1)

    threads = [threading.Thread(target=work, args=(counts,)) for counts in tables]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (tables == 500).all()


CLOSURES = """
import sys
import numpy as np
from softtwin.compiled import kernel
from softtwin.compiled.pipeline import Stage, pipeline

def filling(value):
    def fill(start, stop, out):
        out[0] = value
        return 0
    return kernel(fill)

fills, out = {int(text): filling(int(text)) for text in sys.argv[1:]}, np.zeros(1)
for fill in fills.values():
    fill(0, 1, out)
for value, fill in fills.items():
    others = [np.zeros(1)] * 3
    pipeline([Stage(fill, 1e-9, (out,))], 1, (out, *others))(out, *others)
    assert out[0] == value
"""


@pytest.mark.slow
def test_a_kernel_is_not_taken_for_a_cached_one_of_the_same_name(tmp_path):
    script = tmp_path / "closures.py"
    script.write_text(CLOSURES)
    for values in (["1"], ["2", "1"]):  # Each process gives the first function that it compiles the same name.
        subprocess.run([sys.executable, script, *values], check=True)


def threads_that_work():
    made = []
    own = PerThread(lambda: made.append(np.zeros(1)) or made[-1])
    run_blocks(labour, 600 * WIDTH, 1.0, own, np.zeros(600))
    assert np.sum(made) == 600
    return np.count_nonzero(made)


@needs_threads
def test_helpers_wake_from_their_sleep_and_each_has_its_own_workspace():
    threads_that_work()
    time.sleep(0.05)
    assert any(threads_that_work() > 1 for _ in range(5))


@needs_threads
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_starts_helpers_of_its_own():
    threads_that_work()
    if (child := os.fork()) == 0:
        try:
            os._exit(int(not any(threads_that_work() > 1 for _ in range(5))))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("size", [1, 1001])
def test_a_pipeline_writes_to_the_arrays_of_each_call_unless_its_check_fails(size):
    def arrays():
        return np.arange(float(size)), np.zeros((size, 2)), np.zeros(size), np.zeros(0)

    given, table, last, _ = stand_ins = arrays()
    steps = (given, 1.0, table[:, 1]), (table[:, 1], 2.0, last)
    run = pipeline([Stage(negative, 0.0, (given,)), *(Stage(add, 1e-6, each) for each in steps)], size, stand_ins)
    first, refused = arrays(), arrays()
    refused[0][-1] = -1.0
    assert (run(*first), run(*refused)) == (0, 2)
    np.testing.assert_array_equal(np.c_[first[1], first[2]], np.outer(given, [0, 1, 1]) + np.array([0, 1, 3]))
    assert not (table.any() or last.any() or refused[1].any())


@pytest.mark.parametrize("task", ["ArmTrack", "BendTrack", "TrunkReach"])
def test_a_step_in_one_call_equals_one_in_parts(task):
    whole, parts = (open_task(f"softtwin/{task}-v0", 19, randomize=True) for _ in range(2))
    single = gym.make(f"softtwin/{task}-v0", randomize=True)
    assert whole._in_one_call
    parts._in_one_call = False
    for env in (whole, parts, single):
        env.reset(seed=4)
    for actions in np.random.default_rng(0).uniform(-1, 1, (5, 19, whole.layout.action_size)):
        spoilt = actions.copy()
        spoilt[-1, 0] = np.nan
        with pytest.raises(InvalidValueError, match=r"action must be finite, got NaN at index \[18, 0\]"):
            whole.step(spoilt)
        observations, rewards, info = expected = parts.step(actions)
        np.testing.assert_equal(whole.step(actions), expected)
        np.testing.assert_equal(whole.reading, parts.reading)
        observation, reward, _, _, own = single.step(actions[0])
        np.testing.assert_equal(
            (observation, reward, own), (observations[0], rewards[0], {k: info[k][0] for k in info})
        )
        np.testing.assert_equal(single.unwrapped.task_env.reading.pressures, parts.reading.pressures[:1])
