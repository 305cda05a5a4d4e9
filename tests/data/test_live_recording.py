"""A live recording outlasts an error, a kill and a full disk."""

import os
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest

from softtwin.data import Header, Recording, finish_recording, write_recording
from softtwin.envs import open_rig
from softtwin.errors import FileError, InvalidValueError
from softtwin.lab.run import run

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")

HEADER, UNITS = Header("arm", "real", 3, "", {"exposure": 0.005}), {"time": "s", "images": "1"}

# One start of Python forks all the writers. Each says when it has appended its first row.
WRITERS = """
import os, sys, time
import numpy as np
from softtwin.data import Header, write_recording

for line in sys.stdin:
    if os.fork() == 0:
        with write_recording(line.strip(), Header("arm", "real"), {"count": "1", "time": "s", "images": "1"}) as writer:
            for count in range(3000):
                images = np.full((1, 3, 60, 80), count % 256, np.uint8)
                writer.append({"count": [count], "time": [time.time()], "images": images})
                if count == 0:
                    print(os.getpid(), flush=True)
                time.sleep(0.01)
        os._exit(0)
"""


def rows(first, count=5):
    numbers = np.arange(first, first + count)
    return {
        "time": numbers / 50,
        "images": np.ones((count, 3, 4, 4), np.uint8) * numbers.astype(np.uint8)[:, None, None, None],
    }


@posix
def test_a_recording_killed_at_50_random_moments_opens_and_loses_under_a_second(tmp_path):
    random, killed = np.random.default_rng(0), {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WRITERS], **pipes) as parent:
        for batch in range(5):
            writers = {}
            for path in (tmp_path / f"{batch}-{number}.h5" for number in range(10)):
                print(path, file=parent.stdin, flush=True)
                writers[path] = int(parent.stdout.readline())
            time.sleep(1.0 * (batch > 2))  # Some must run for longer than they are allowed to lose.
            for path, writer in writers.items():
                time.sleep(random.uniform(0, 0.1))
                os.kill(writer, signal.SIGKILL)
                killed[path] = time.time()
    assert len(killed) == 50
    for path, moment in killed.items():
        with Recording(path) as recording:
            assert recording["count"][:].tolist() == list(range(len(recording)))
            assert (recording["count"][:] % 256 == recording["images"][:].T).all()
            assert moment - recording["time"][-1] < 1


def test_a_file_cut_at_any_byte_keeps_its_whole_rows_and_can_be_finished(tmp_path):
    with write_recording(tmp_path / "live.h5", HEADER, UNITS) as writer:
        writer.append(rows(0))
        while len(Recording(tmp_path / "live.h5")) < 5:
            time.sleep(0.01)
        data = (tmp_path / "live.h5").read_bytes()
    for cut in range(1, 5 * 56 + 1, 9):
        (tmp_path / "cut.h5").write_bytes(data[:-cut])
        kept = (5 * 56 - cut) // 56
        with Recording(tmp_path / "cut.h5") as recording:
            assert (len(recording), recording.header, recording.units) == (kept, HEADER, UNITS)
        finish_recording(tmp_path / "cut.h5")
        with h5py.File(tmp_path / "cut.h5") as file:
            assert np.array_equal(file["channels/images"], rows(0, kept)["images"])


def test_an_error_keeps_the_rows_as_plain_hdf5(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_recording(tmp_path / "a.h5", HEADER, UNITS) as writer:
        writer.append(rows(0)), writer.append(rows(5))
        with pytest.raises(InvalidValueError, match="shapes"):
            writer.append(rows(10) | {"images": np.zeros((5, 1, 4, 4), np.uint8)})
        raise KeyboardInterrupt
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file["channels/time"], rows(0, 10)["time"]) and file["notes"].attrs["exposure"] == 0.005
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]


def test_an_old_file_is_replaced_only_if_asked_and_only_by_rows(tmp_path):
    (tmp_path / "a.h5").write_text("old")
    with pytest.raises(FileError, match="exists"), write_recording(tmp_path / "a.h5", HEADER, UNITS):
        pass
    with pytest.raises(KeyboardInterrupt), write_recording(tmp_path / "a.h5", HEADER, UNITS, overwrite=True):
        raise KeyboardInterrupt
    assert (tmp_path / "a.h5").read_text() == "old"


@posix
def test_a_full_disk_stops_the_run_vented_and_keeps_the_rows(tmp_path):
    import resource

    run("ArmTrack", rig="virtual", seconds=0.1)  # The compiler's cache must be written before the limit is set.
    rig, limits = open_rig("virtual", "arm"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (120_000, limits[1]))
    try:
        with pytest.raises(FileError, match=r"cannot write .*keeps the rows"):
            run("ArmTrack", rig=rig, seconds=600, out=tmp_path / "run.h5")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert rig.bench.venting and rig.bench.ticks < 300_000
    with Recording(tmp_path / "run.h5") as recording:
        assert len(recording) > 100 and np.allclose(np.diff(recording["time"][:]), 0.02)
