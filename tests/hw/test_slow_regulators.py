"""The board waits for a slow regulator as long as the doctor measures, and still catches a slipped tube."""

import dataclasses
import re

import numpy as np
import pytest

from softtwin.errors import InvalidValueError, RigError
from softtwin.hw import approval
from softtwin.hw.board.driver import SerialBoard
from softtwin.hw.board.protocol import REGULATOR, Fault, State
from softtwin.hw.board.settings import firmware_settings
from softtwin.hw.config import Hardware, Setup
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.bringup.doctor import examine
from softtwin.lab.run import run
from softtwin.sim import ArmTwin, BendTwin
from tests.hw.test_protocol import Wire, settings

pytestmark = pytest.mark.slow

SLOW = BendTwin().replace(pneumatics={"valve": {"bandwidth": 0.32}})
WIRING = {"port": "COM7", "valve": "regulator", "polarity": "0 V vents", "regulator_span": 2e5}


def setup_with(**board):
    return Setup.of(Hardware().replace(robot="bend", max_pressure=90e3, board=WIRING | board), BendTwin())


def failures(twin, response_time, fault=None):
    rig = VirtualRig(twin)
    setup = dataclasses.replace(rig.setup, hardware=rig.setup.hardware.replace(board={"response_time": response_time}))
    if fault:
        rig.bench.inject(fault)
    findings = list(examine(setup, SerialBoard(setup, rig.bench, rig.clock), rig.pose, None, rig.clock))
    assert rig.bench.peak_pressure < 0.4 * rig.spec.max_pressure
    return {finding.check: f"{finding.detail} {finding.remedy}" for finding in findings if not finding.passed}


def test_mpc_runs_on_a_slow_regulator(virtual_rig):
    result = run("BendTrack", "mpc", virtual_rig(SLOW), 10, reference="steps")
    assert result.seconds == 10 and result.rmse_deg < 10


@pytest.mark.parametrize("seed", range(4))
def test_regulators_drawn_at_random_follow_steps_without_venting(virtual_rig, seed):
    random = np.random.default_rng(seed)
    bandwidth, conductance, band = np.exp(random.uniform(np.log([0.2, 3e-10, 1e4]), np.log([1.0, 1e-9, 4e4])))
    valve = {"bandwidth": bandwidth, "conductance": conductance, "band": band}
    rig = virtual_rig(BendTwin().replace(pneumatics={"valve": valve}))
    rig.reset(0)
    for setpoint in np.repeat(random.choice([0, 30e3, 60e3], 20), random.integers(3, 50, 20)):
        rig.step([[setpoint]])
    assert not rig.bench.venting


@pytest.mark.parametrize("twin", [SLOW, BendTwin(), ArmTwin()], ids=["slow", "quick", "proportional"])
def test_a_slipped_tube_is_caught_within_the_response_time(virtual_rig, twin):
    rig = virtual_rig(twin)
    allowed = rig.setup.hardware.board.response_time or 0.5
    assert 0.5 < allowed <= 1.5 if twin is SLOW else allowed == 0.5
    rig.reset(0)
    rig.bench.inject("slipped-tube")
    start = rig.bench.ticks
    with pytest.raises(RigError, match="chamber A does not follow"):
        for _ in range(200):
            rig.step(np.full((1, rig.spec.chambers), 15e3))
    assert rig.bench.vented_at - start == pytest.approx(1e3 * allowed + 20, abs=20)


def test_a_slow_regulator_that_sticks_open_is_vented_at_the_pressure_limit(virtual_rig):
    rig = virtual_rig(SLOW)
    rig.reset(0)
    rig.bench.inject("stuck-open")
    with pytest.raises(RigError, match="chamber A"):
        for _ in range(100):
            rig.step([[10e3]])
    assert rig.bench.peak_pressure < 1.05 * rig.setup.pressure_limit


def test_the_doctor_measures_the_response_time_and_passes_with_it():
    found = failures(SLOW, None)
    assert list(found) == ["response time"]
    advised = float(re.search(r'board.response_time = "(.*) s"', found["response time"])[1])
    assert advised == pytest.approx(VirtualRig(SLOW).setup.hardware.board.response_time, abs=0.21)
    assert failures(SLOW, advised) == {}


def test_a_large_chamber_that_empties_slowly_passes_with_the_longest_time():
    twin = BendTwin().replace(pneumatics={"max_pressure": 20e3, "chamber": {"volume": 1e-3}})
    assert 'response_time = "3 s"' in failures(twin, None)["response time"]
    assert failures(twin, 3.0) == {}


def test_the_doctor_refuses_a_needlessly_long_time():
    assert "Remove board.response_time" in failures(BendTwin(), 1.5)["response time"]
    assert "Set board.response_time" in failures(SLOW, 3.0)["response time"]


def test_the_doctor_does_not_take_a_slipped_tube_for_a_slow_regulator():
    assert "does not follow" in failures(SLOW, 1.4, "slipped-tube")["pressure loops"]


@pytest.mark.parametrize("board", [{"response_time": 3.1}, {"response_time": 1.0, "valve": "proportional"}])
def test_the_file_takes_a_time_only_for_regulators_and_up_to_3_s(board):
    assert firmware_settings(setup_with(response_time="3 s", sensors={"range": 2e5})).response_time == 3.0
    with pytest.raises(InvalidValueError, match="response_time"):
        setup_with(**board)


@pytest.mark.parametrize(("flags", "time"), [(REGULATOR, 3.1), (REGULATOR, np.nan), (REGULATOR, -1), (0, 0.6)])
def test_so_does_the_board(flags, time):
    assert Wire(settings(flags=REGULATOR, full_pressure=2e5, response_time=3.0)).run().state == State.ARMED
    assert Wire(settings(flags=flags, full_pressure=2e5, response_time=time)).run().fault == Fault.BAD_SETTINGS


def test_an_approval_stored_by_the_release_holds_until_the_time_changes(tmp_path):
    (tmp_path / "state/passed").mkdir(parents=True)
    (tmp_path / "state/passed" / "29993953b5d40c50767317e3b036521d13094e93c04345068d7521c320111328").touch()
    approval.require(setup_with())
    with pytest.raises(RigError, match="has not passed"):
        approval.require(setup_with(response_time=1.0))
    approval.record(setup_with(response_time=1.0), True)
    with pytest.raises(RigError, match="has not passed"):
        approval.require(setup_with(response_time=2.0))
