"""The virtual rig behind sockets, with the other end in a process of its own, which is really killed and frozen."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.errors import RigError
from softtwin.hw import approval
from softtwin.hw.config import Hardware, Setup
from softtwin.hw.opening import open_hardware
from tests.hw.slow_time import eventually

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("slow_time")]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

HOST = """
import time
from softtwin.envs import open_rig

rig = open_rig(sys.argv[1], "arm", cameras=True)
rig.reset()
for _ in range(8):
    rig.step([[30e3, 0, 0]])
if sys.argv[2] == "leave":
    with rig.hold(5):
        rig.clock.wait_until(rig.clock.now() + 0.15)
last = rig.step([[30e3, 0, 0]])
print(last.pressures[0, 0], last.true_pose[0, 1], last.images.shape == (1, 3, 120, 160), rig.spec.origin, flush=True)
while sys.argv[2] == "stay":
    rig.step([[30e3, 0, 0]])
"""


def python(code, *arguments):
    command = [sys.executable, "-c", "import sys, tests.hw.slow_time as time; time.slow_down()\n" + code, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes)


def hurry(path, settle_time):
    Hardware.load(path).replace(settle_time=settle_time).save(path, overwrite=True)


@pytest.fixture
def server(virtual_server):
    server = virtual_server("arm", cameras=True)
    hurry(server.path, 0.0)
    return server


@pytest.fixture
def start(server):
    hosts = []

    def start(then="stay"):
        hosts.append(python(HOST, server.path, then))
        pressure, beta, *rest = hosts[-1].stdout.readline().split() or pytest.fail(hosts[-1].stderr.read())
        assert abs(float(pressure) - 30e3) < 2e3 and float(beta) < -0.05 and rest == ["True", "virtual"]
        return hosts[-1]

    yield start
    for host in hosts:
        with host:
            host.kill()


def ticks_from_last_word_to_venting(server):
    assert eventually(lambda: server.bench.vented_at)
    return server.bench.vented_at - server.heard_at


def test_a_killed_host_vents_and_is_named_at_the_next_connection(server, start):
    start().kill()
    assert 0 < ticks_from_last_word_to_venting(server) <= 100
    with pytest.raises(RigError, match=r"last session.*killed"):
        open_hardware(server.path)
    open_hardware(server.path).close()


@posix
def test_a_frozen_host_vents_and_is_told_when_it_wakes(server, start):
    host = start()
    host.send_signal(signal.SIGSTOP)
    assert 0 < ticks_from_last_word_to_venting(server) <= 100
    host.send_signal(signal.SIGCONT)
    assert "frozen" in host.communicate(timeout=60)[1]


@posix
def test_ctrl_c_vents_and_leaves_no_fault_behind(server, start):
    host = start()
    host.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in host.communicate(timeout=60)[1] and server.bench.venting
    open_hardware(server.path).close()


def test_a_program_that_holds_and_forgets_to_close_still_leaves_cleanly(server, start):
    assert start("leave").wait(60) == 0 and server.bench.venting
    open_hardware(server.path).close()


def test_the_doctor_and_a_run_work_on_a_virtual_rig_in_its_own_process(tmp_path):
    def softtwin(*words):
        result = CliRunner().invoke(main, [*map(str, words), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    path, out = tmp_path / "rig.toml", tmp_path / "run.h5"
    serve = ["rig", "virtual", "bend", "--no-cameras", "--seconds", "100", "--out", path, "--json"]
    with python("from softtwin.cli import main; main()", *serve) as server:
        try:
            assert json.loads(server.stdout.readline())["rig"] == str(path)
            hurry(path, 0.1)
            assert softtwin("rig", "doctor", path)["passed"]
            approval.require(Setup.load(path))
            assert softtwin("run", "BendTrack", "--rig", path, "--seconds", 0.2, "--out", out)["origin"] == "virtual"
        finally:
            server.kill()
    with h5py.File(out) as file:
        assert len(file["channels/pose"]) == 10 and "polarity" in file["notes"].attrs["hardware"]
