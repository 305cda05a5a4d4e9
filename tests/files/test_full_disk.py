"""A full disk gives one line that names the file, and leaves the folder as it was.

A limit on the size of a process's files stands in for the disk. Each case has its own process, which HDF5 could crash.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from softtwin.data import Header, Recording, write_recording
from softtwin.errors import RigError

pytestmark = pytest.mark.slow

resource = pytest.importorskip("resource")

LIMIT = """
import resource, sys
def limit():
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
"""
COMMAND = """
from softtwin.cli import main
main(sys.argv[2:], standalone_mode=False)  # This fills the caches, and writes the older files.
from pathlib import Path
for path in Path().glob("out.*"):
    path.write_text("older")
limit()
print("The disk is full", file=sys.stderr)
main([*sys.argv[2:], "--overwrite"])
"""


def python(code, size, *arguments):
    command = [sys.executable, "-c", LIMIT + code, str(size), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("line", "size", "name"),
    [
        ("import log.csv --out out.h5", 50_000, "out.h5"),
        ("import short.csv --out out.h5", 40_000, "out."),
        ("excite bend --seconds 30 --out out.h5", 30_000, "out.h5"),
        ("collect trunk --samples 300 --out out.h5", 30_000, "out.h5"),
        ("export log.h5 --out out.csv", 30_000, "out.csv"),
        ("show log.h5 --out out.html", 3_000, "out.html"),
        ("show log.h5 --view out.rrd", 30_000, "out.rrd"),
        ("twin bend --out out.toml", 100, "out.toml"),
    ],
)
def test_a_command_says_one_line_and_keeps_the_older_files(line, size, name):
    if "--view" in line:
        pytest.importorskip("rerun")
    rows = np.column_stack([np.arange(20_000) / 50, np.random.default_rng(0).random((20_000, 2))])
    for file, count in (("log.csv", None), ("short.csv", 200)):
        np.savetxt(file, rows[:count], delimiter=",", header="time [s],pressure [kPa],tip_angle [deg]", comments="")
    with write_recording("log.h5", Header("bend", "simulated"), {"time": "s", "pose": "rad"}) as writer:
        writer.append({"time": rows[:, 0], "pose": rows[:, 1:2]})
    done = python(COMMAND, size, *line.split())
    assert done.returncode == 1, done.stderr[-2000:]
    (message,) = done.stderr.partition("The disk is full\n")[2].splitlines()
    assert message.startswith(f"Error: cannot write {name}")
    left = [path for path in Path().iterdir() if path.stem not in ("log", "short")]
    assert left and all(path.read_bytes() == b"older" for path in left)


def test_hdf5_survives_wherever_the_disk_fills_up():
    code = """
import os
from pathlib import Path
import numpy as np
from softtwin.data import Header, Recording, write_recording
from softtwin.errors import FileError
from softtwin.lab.parallel.workers import store

block = {"time": np.arange(3000.0), "images": np.ones((3000, 9), np.uint8)}

def recording(path):
    with write_recording(path, Header("arm", "simulated"), {"time": "s", "images": "1"}) as writer:
        for _ in range(4):
            writer.append(block)

for write in (recording, lambda path: store(path, block)):
    sys.argv[1] = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    limit()
    write(whole := Path("whole"))
    size = whole.stat().st_size
    whole.unlink()
    for sys.argv[1] in (*range(0, size, size // 60), size - 1):
        limit()
        try:
            write(Path("new/cut"))
            sys.exit("nothing was raised")
        except FileError as error:
            assert "cannot write new/cut" in str(error) and not os.listdir(), error
"""
    done = python(code, 0)
    assert (done.returncode, done.stderr[-2000:]) == (0, "")


def test_ctrl_c_at_any_moment_of_writing_hdf5_is_clean():
    code = """
import os, signal
import numpy as np
from softtwin.data import Header, write_recording

signal.signal(signal.SIGALRM, signal.default_int_handler)
sys.unraisablehook = lambda lost: signal.setitimer(signal.ITIMER_REAL, 0.001)  # As the command line does.
for delay in np.linspace(0.001, 0.03, 30):
    try:
        with write_recording("a.h5", Header("arm", "simulated"), {"time": "s"}) as writer:
            signal.setitimer(signal.ITIMER_REAL, delay)
            while True:
                writer.append({"time": np.arange(300_000.0)})
    except KeyboardInterrupt:
        assert not os.listdir()
"""
    done = python(code, 0)
    assert (done.returncode, done.stderr[-2000:]) == (0, "")


def test_an_older_file_outlasts_a_live_recording_that_has_no_room_for_a_row():
    Path("a.h5").write_text("older")
    code = """
import numpy as np
from softtwin.data import Header, write_recording
limit()
with write_recording("a.h5", Header("arm", "real"), {"images": "1"}, overwrite=True) as writer:
    writer.append({"images": np.zeros((1, 100_000), np.uint8)})
"""
    assert "cannot write a.h5" in python(code, 50_000).stderr
    assert [path.read_bytes() for path in Path().iterdir()] == [b"older"]


def test_a_full_disk_does_not_hide_a_rigs_fault(monkeypatch, caplog):
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 0}))
    with pytest.raises(RigError), write_recording("a.h5", Header("arm", "real"), {"time": "s"}) as writer:
        writer.append({"time": [0.0, 0.02]})
        raise RigError("the emergency stop was pressed")
    assert "too full to finish a.h5" in caplog.text
    with Recording("a.h5") as recording:
        assert len(recording) == 2
