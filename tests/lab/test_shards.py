import logging
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass

import numpy as np
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.data import Recording
from softtwin.errors import InvalidValueError, MissingExtraError
from softtwin.lab.collect_bend import collect_bend
from softtwin.lab.compare import compare
from softtwin.lab.parallel import shards
from softtwin.lab.parallel.shards import EmbeddedFile, map_shards
from softtwin.lab.parallel.workers import WorkerError
from softtwin.lab.protocol_bend import Protocol
from softtwin.robots.arm.collect import collect


@pytest.fixture
def job():
    """A local class travels by value: workers cannot import this file."""

    @dataclass
    class Squares:
        offset: int = 0

        def __call__(self, shard):
            if shard == "refuse":
                logging.getLogger("softtwin").warning("about to refuse")
                raise MissingExtraError("this shard", "train")
            if shard == "die":
                os._exit(1)
            return {"square": np.array([shard**2 + self.offset]), "process": np.array(os.getpid())}

    return Squares


def results(*arguments):
    with map_shards(*arguments) as mapped:
        return list(mapped)


def contents(path):
    with Recording(path) as recording:
        return recording.header, [(name, recording[name][:].tobytes()) for name in recording.units]


def test_a_small_job_starts_no_worker_and_leaves_nothing(job, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "all_cores", lambda: 8)
    assert {int(each["process"]) for each in results(job(), range(50), None, tmp_path / "out")} == {os.getpid()}
    assert not list(tmp_path.iterdir())


def test_a_long_job_moves_to_workers_and_keeps_its_order(job, monkeypatch):
    monkeypatch.setattr(shards, "all_cores", lambda: 2)
    monkeypatch.setattr(shards, "_START_SECONDS", -1.0)
    done = results(job(), range(12))
    assert [each["square"][0] for each in done] == [n**2 for n in range(12)]
    assert [each["process"] == os.getpid() for each in done[:3]] == [True, True, False]


def test_finished_shards_survive_and_serve_only_the_same_job(job, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_BRIEF_SECONDS", -1.0)
    out = tmp_path / "out.h5"
    with pytest.raises(KeyboardInterrupt), map_shards(job(), range(6), 1, out) as mapped:
        next(mapped), next(mapped), next(mapped)
        raise KeyboardInterrupt
    torn, *whole = sorted(shards.folder_of(out).iterdir())
    assert len(whole) == 2
    torn.write_bytes(torn.read_bytes()[:100])

    calls, call = [], job.__call__
    monkeypatch.setattr(job, "__call__", lambda self, shard: calls.append(shard) or call(self, shard))
    with pytest.raises(KeyboardInterrupt), map_shards(job(offset=1), range(3), 1, out) as mapped:
        assert [each["square"][0] for each in mapped] == [1, 2, 5]
        raise KeyboardInterrupt
    calls.clear()
    assert [each["square"][0] for each in results(job(), range(6), 1, out)] == [n**2 for n in range(6)]
    assert len(calls) == 4
    assert not list(tmp_path.iterdir())


def test_a_workers_warning_and_error_reach_the_caller(job, caplog):
    with pytest.raises(MissingExtraError, match=r"^this shard needs the \[train\] extra"):
        results(job(), ["refuse", 1], 2)
    assert caplog.messages == ["about to refuse"]


def test_a_worker_that_dies_is_named(job):
    with pytest.raises(WorkerError, match="a worker died"):
        results(job(), ["die", 1], 2)


def test_a_job_that_cannot_travel_is_refused(job):
    with pytest.raises(InvalidValueError, match="cannot be sent to workers"):
        results(job(threading.Lock()), range(2), 2)


def test_a_carried_file_is_known_by_its_content(tmp_path):
    (file := tmp_path / "model.onnx").write_bytes(b"one")
    first = EmbeddedFile(file)
    file.write_bytes(b"two")
    assert repr(first) != repr(EmbeddedFile(file))
    assert first.open(lambda copy: copy.read_bytes()) == b"one"
    with pytest.raises(InvalidValueError) as refusal:
        compare("ArmTrack", [file], episodes=1)
    assert str(refusal.value) == f"{file} is not a whole ONNX model"


def test_bend_data_are_the_same_on_workers(tmp_path):
    for workers in (1, 2):
        collect_bend(tmp_path / f"{workers}.h5", Protocol(samples=8), seed=3, workers=workers)
    assert contents(tmp_path / "1.h5") == contents(tmp_path / "2.h5")


def test_a_comparison_is_the_same_on_workers_and_hardware_stays_here():
    arguments = "ArmTrack", ["pi", "mpc"], ["virtual", "twin"], 3
    alone, shared = (compare(*arguments, workers=n, episode_seconds=0.4, randomize=True) for n in (1, 2))
    assert [entry.origin for entry in shared] == ["virtual"] * 2 + ["simulated"] * 2
    assert [(entry.scores, entry.intervals) for entry in alone] == [(each.scores, each.intervals) for each in shared]


@pytest.mark.skipif(sys.platform == "win32", reason="sends Ctrl-C to a process group")
def test_a_script_with_no_main_guard_is_stopped_and_resumed(tmp_path, caplog):
    (tmp_path / "script.py").write_text(
        "import time\n"
        "from softtwin.data import RecordingWriter\n"
        "from softtwin.robots.arm.collect import collect\n"
        "RecordingWriter.append = lambda *_: print('a shard', flush=True) or time.sleep(600)\n"
        "collect('arm.h5', 1100, randomize=True, workers=2)\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, start_new_session=True, **pipes) as script:
        assert script.stdout.readline() == "a shard\n"
        os.killpg(script.pid, signal.SIGINT)
        assert "KeyboardInterrupt" in script.communicate(timeout=120)[1]  # So every worker has let go of the pipes.
    assert sorted(path.name for path in tmp_path.iterdir()) == ["arm.h5.shards", "script.py"]
    assert not list(tmp_path.glob("*/.*"))

    with caplog.at_level(logging.INFO, "softtwin"):
        collect(tmp_path / "arm.h5", 1100, randomize=True, workers=1)
    assert "Resuming" in caplog.text
    collect(tmp_path / "whole.h5", 1100, randomize=True, workers=1)
    assert contents(tmp_path / "arm.h5") == contents(tmp_path / "whole.h5")
    assert not list(tmp_path.glob("*.shards"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--workers", "0"], "workers must be"), (["--workers", "2", "--ray", "auto"], "not both")],
)
def test_a_bad_choice_of_workers_gets_one_line(options, cause, tmp_path):
    result = CliRunner().invoke(main, ["collect", "arm", "--samples", "9", "--out", str(tmp_path / "a.h5"), *options])
    assert result.exit_code == 1
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_a_cluster_needs_its_extra(job, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(MissingExtraError, match="cluster"):
        results(job(), range(2), "auto")
