"""The board's image: it builds cleanly, and it runs on an emulated Cortex-M4 against the real driver."""

import re
import shutil
import struct
import subprocess
import time

import numpy as np
import pytest

from softtwin.errors import RigError
from softtwin.hw.board import toolchain
from softtwin.hw.board.driver import SerialBoard
from softtwin.hw.board.protocol import Fault, State
from softtwin.hw.config import Hardware, Setup
from softtwin.sim import TrunkTwin

pytestmark = pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")


@pytest.fixture
def emulator(tmp_path):
    """The process, and its pty."""
    if not shutil.which("qemu-system-arm"):
        pytest.skip("needs qemu-system-arm")
    assert toolchain.build_image(tmp_path / "emulated.bin", emulated=True) == ""
    machine = ["-M", "netduinoplus2", "-display", "none", "-monitor", "none"]
    usart3 = ["-serial", "null", "-serial", "null", "-serial", "pty"]
    command = ["qemu-system-arm", *machine, *usart3, "-kernel", tmp_path / "emulated.bin"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process, re.search(r"/dev/\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def test_the_image_builds_with_no_warning_and_begins_with_its_vectors(tmp_path):
    assert toolchain.build_image(tmp_path / "board.bin") == ""
    image = (tmp_path / "board.bin").read_bytes()
    stack, *handlers = struct.unpack_from("<56I", image)
    assert stack == 0x20020000
    assert all(address % 2 == 1 and 0 < address - 0x08000000 < len(image) for address in handlers)


def test_handshake_setpoints_and_link_timeout_on_the_emulator(emulator, slow_time):
    process, port = emulator
    wiring = {"valve": "regulator", "regulator_span": 2e5, "polarity": "0 V vents", "sensors": {"range": 250e3}}
    hardware = Hardware().replace(robot="trunk", max_pressure=90e3, board=wiring | {"port": port})
    segments = TrunkTwin().trunk.segments
    board = SerialBoard(Setup.of(hardware, TrunkTwin().replace(trunk={"segments": (*segments, segments[-1])})))
    assert board.origin == "virtual" and board.telemetry.state == State.BOOTED

    def reach(setpoints):
        board.prepare()
        for _ in range(2000):
            board.send(setpoints)
            time.sleep(0.01)
            if (sample := board.read()) and sample.value == pytest.approx([20e3, 0, 90e3] * 3, abs=1):
                return sample.detail.tolist()
        pytest.fail("the pressures never came")

    for _ in range(50):  # A loaded computer may itself fall silent for 100 ms.
        try:
            assert reach(np.array([20e3, 0, 500e3] * 3)) == [20e3, 0, 90e3] * 3
            break
        except RigError as error:
            assert "silent" in str(error)
    else:
        pytest.fail("the link never held")

    reports, feed = [], board.parser.feed
    board.parser.feed = lambda data: [reports.append(message) or message for message in feed(data)]
    with pytest.raises(RigError, match="silent for 100 ms"):
        for _ in range(2000):
            time.sleep(0.01)
            board.read()
    states = [board.telemetry.of(message.body) for message in reports]
    assert all(report.state == State.FAULTED for report in states if report.unheard >= 100)
    assert states[-1].fault == Fault.LINK_SILENT and states[-1].targets == (0,) * 9

    process.kill(), process.wait()
    with pytest.raises(RigError, match="is gone"):
        board.read()
    board.close()
