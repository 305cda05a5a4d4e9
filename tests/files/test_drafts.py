"""A later writer removes the draft of one that was killed, and nothing else."""

import subprocess
import sys
from contextlib import contextmanager

from softtwin.files import atomic
from softtwin.sim import BendTwin

WRITER = """
import sys
import numpy as np
from softtwin.data import Header, write_recording

with write_recording(sys.argv[1], Header("arm", "simulated"), {"time": "s"}) as writer:
    writer.append({"time": np.arange(100_000.0)})
    print("writing", flush=True)
    input()
"""


@contextmanager
def writing(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes) as process:
        assert process.stdout.readline() == "writing\n"
        yield process


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_a_killed_writers_draft_is_removed_and_a_live_writers_is_not(tmp_path):
    own = {".a.0123abcd.h5", ".softtwin-draft-notes.lock", ".softtwin-draft-notes"}
    for name in own:
        (tmp_path / name).write_text("mine")
    with writing(tmp_path / "alive.h5") as alive:
        kept = names(tmp_path)
        with writing(tmp_path / "killed.h5") as killed:
            killed.kill()
        assert names(tmp_path) > kept > own
        BendTwin().save(tmp_path / "twin.toml")
        assert names(tmp_path) == kept | {"twin.toml"}
        alive.communicate("\n")
    assert alive.returncode == 0
    assert names(tmp_path) == own | {"twin.toml", "alive.h5"}


def test_two_writers_in_one_process_leave_each_other_alone(tmp_path):
    with atomic(tmp_path / "a") as first:
        first.write_text("first")
        with atomic(tmp_path / "b") as second:
            second.write_text("second")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "first", "b": "second"}
