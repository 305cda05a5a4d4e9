"""A lab's own driver in the current folder, and the manual's example on gpiozero's mock pins."""

import json
import re
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from gpiozero import Device
from gpiozero.pins.mock import MockFactory, MockPWMPin, MockSPIDevice

from softtwin.cli import main
from softtwin.envs import open_rig
from softtwin.errors import InvalidValueError, RigError
from softtwin.hw import approval
from softtwin.hw.config import Setup
from softtwin.hw.drivers import Clock
from softtwin.plugins import load_named
from softtwin.sim import BendTwin

MANUAL = (Path(__file__).parents[2] / "docs" / "drivers.md").read_text("utf-8")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each not in ("", ".")])
    yield
    for name in "pi_bench", "own_part", "own_helper":
        sys.modules.pop(name, None)


class Pins(MockFactory):
    def pin(self, name, pin_class=None):
        return super().pin(name, MockPWMPin if name == 12 else pin_class)


class Converter(MockSPIDevice):
    """An MCP3008, with a twin between the regulator's pin and its channels."""

    def __init__(self, pins):
        super().__init__(11, 10, 9, 8, pin_factory=pins)
        self.pins, self.rig, self.cut = pins, BendTwin().rig(), None
        self.rig.reset(0)
        self.reading, self.time = self.rig.step([[0.0]]), np.inf

    @property
    def vented(self):
        return not self.pins.pin(17).state and not self.pins.pin(12).state

    def on_bit(self):
        while self.rx_buf and not self.rx_buf[0]:
            self.rx_buf.pop(0)
        if len(self.rx_buf) == 5:
            channel, self.time = self.rx_word() & 7, min(self.time, Clock().now())
            while self.time < Clock().now() - 0.02:
                self.time += 0.02
                self.reading = self.rig.step([[100e3 * self.pins.pin(12).state * self.pins.pin(17).state]])
            shares = 0.1 + 0.8 * self.reading.pressures[0, 0] / 200e3, 0.4 + np.degrees(self.reading.pose[0, 0]) / 400
            self.tx_word(0 if channel == self.cut else round(1023 * shares[channel]), 12)


@pytest.fixture
def pi(monkeypatch, slow_time):
    Path("pi_bench.py").write_text(re.search(r"```python\n(from time import perf_counter.*?)```", MANUAL, re.DOTALL)[1])
    text = re.search(r"`pi.toml`:\n\n```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
    Path("pi.toml").write_text('settle_time = "300 ms"\n' + text)
    monkeypatch.setattr(Device, "pin_factory", pins := Pins())
    load_named("driver", "pi_bench:PiBench", ())
    monkeypatch.setattr("pi_bench.perf_counter", Clock().now)
    return Converter(pins)


@pytest.mark.filterwarnings("ignore::gpiozero.SPISoftwareFallback")
@pytest.mark.slow
def test_the_example_passes_the_doctor_and_vents_on_a_cut_wire(pi):
    # gpiozero refuses a pin that is open, so this also shows that one object serves both sensors, and is closed.
    result = CliRunner().invoke(main, ["rig", "doctor", "pi.toml", "--json"])
    assert "motion A" in result.stdout and json.loads(result.stdout)["passed"], result.output
    with closing(open_rig("pi.toml", "bend")) as rig:
        for cut, name in enumerate(["pressure", "flex"]):
            pi.cut = None
            rig.reset(0)
            reading = [rig.step([[40e3]]) for _ in range(15)][-1]
            assert reading.pressures == pytest.approx(40e3, abs=2e3) and not pi.vented
            assert reading.pose == pytest.approx(pi.reading.pose, abs=0.1)
            pi.cut = cut
            with pytest.raises(RigError, match=f"{name} sensor's wire"):
                rig.step([[40e3]])
            assert pi.vented


def test_a_board_that_has_no_pose_is_refused_and_closed():
    Path("own_part.py").write_text(
        "closed = []\nclass Valves:\n  def __init__(self, setup): self.close = lambda: closed.append(1)"
    )
    Path("rig.toml").write_text(
        'robot = "bend"\nmax_pressure = "1 bar"\nboard.driver = "own_part:Valves"\npose.driver = "board"'
    )
    approval.record(Setup.load("rig.toml"), True)
    assert "own_part" not in sys.modules  # Reading the file ran no code.
    with pytest.raises(InvalidValueError, match=r"read_pose\(\) in Valves"):
        open_rig("rig.toml", "bend")
    assert sys.modules["own_part"].closed == [1]


def test_the_current_folder_shadows_no_module(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    Path("colorsys.py").write_text("raise SystemError")
    Path("own_helper.py").write_text("VALUE = 3")
    Path("own_part.py").write_text("import colorsys\nfrom own_helper import VALUE")
    before = list(sys.path)
    with pytest.raises(InvalidValueError, match="No module named 'absent'"):
        load_named("driver", "absent:Class", ())
    assert load_named("driver", "colorsys:ONE_THIRD", ()) == 1 / 3 and sys.path == before
    del sys.modules["colorsys"]
    assert load_named("driver", "own_part:VALUE", ()) == 3
