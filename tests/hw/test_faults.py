"""Every fault vents in time and is named. Time is counted in the firmware's ticks."""

import gymnasium
import numpy as np
import pytest

from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.board.driver import SerialBoard
from softtwin.rig import hold
from softtwin.sim import ArmTwin


def setpoints(rig, share=0.4):
    return share * rig.spec.max_pressure * np.array([[1.0, 0.6, 0.6]])[:, : rig.spec.chambers]


def run(rig, steps=25, share=0.4):
    return [rig.step(setpoints(rig, share)) for _ in range(steps)][-1]


def pressurized(rig, share=0.4):
    rig.reset(0)
    run(rig, share=share)
    assert not rig.bench.venting
    return rig.bench.ticks


def assert_vented(rig, start, within):
    rig.wait(1.5, frozen=True)
    assert rig.bench.venting
    assert 0 < rig.bench.vented_at - start <= within
    assert rig.true_state().pressures.max() < 2e3


@pytest.mark.parametrize("robot", ["arm", "bend"])
@pytest.mark.parametrize(
    ("fault", "cause", "within"),
    [
        ("port-gone", "serial port .* is gone", 100),
        ("board-reset", "board was reset", 1),
        ("sensor-wire", "sensor of chamber A is broken", 3),
        ("emergency-stop", "emergency stop", 1),
        ("body-lost", "body is lost", 150),
        ("camera-frozen", "camera A is frozen", 250),
    ],
)
def test_a_fault_vents_latches_and_is_named(virtual_rig, robot, fault, cause, within):
    rig = virtual_rig(robot, cameras="camera" in fault)
    start = pressurized(rig)
    rig.bench.inject(fault)
    with pytest.raises(RigError, match=cause):
        run(rig)
    assert_vented(rig, start, within)
    rig.bench.repair()
    with pytest.raises(RigError, match="reset before step"):
        run(rig)
    assert rig.bench.venting
    pressurized(rig)


def test_a_fault_that_lasts_prevents_arming(virtual_rig):
    rig = virtual_rig()
    rig.bench.inject("emergency-stop")
    with pytest.raises(RigError, match="emergency stop"):
        pressurized(rig)
    assert rig.bench.peak_pressure < 1


@pytest.mark.parametrize("frozen", [True, False], ids=["host frozen", "controller hung"])
def test_a_pause_vents(virtual_rig, frozen):
    rig = virtual_rig()
    start = pressurized(rig)
    rig.wait(0.3, frozen)
    with pytest.raises(RigError, match=r"hung.*frozen"):
        run(rig)
    assert_vented(rig, start, 100)


def test_a_host_that_freezes_inside_a_step_does_not_blame_its_sensors(virtual_rig):
    rig = virtual_rig()
    pressurized(rig)
    rig.bench.inject("body-lost")  # As when the thread that reads it has not woken yet.
    run(rig, 2)
    wait = rig.clock.wait_until
    rig.clock.wait_until = lambda moment: wait(moment + 0.06)
    with pytest.raises(RigError, match=r"pose stopped.*host was frozen or overloaded for 80 ms"):
        run(rig, 1)


def test_a_killed_host_is_named_once_at_the_next_connection(virtual_rig):
    rig = virtual_rig()
    assert_vented(rig, pressurized(rig), 100)
    with pytest.raises(RigError, match=r"last session.*killed"):
        SerialBoard(rig.setup, rig.bench, rig.clock)
    assert SerialBoard(rig.setup, rig.bench, rig.clock).origin == "virtual"


def test_a_nan_action_is_refused_and_vents():
    with gymnasium.make("softtwin/ArmTrack-v0", rig="virtual", disable_env_checker=True) as env:
        rig = env.unwrapped.rig
        env.reset(seed=0)
        for _ in range(20):
            env.step(np.array([0.3, 0.0], np.float32))
        start = rig.bench.ticks
        with pytest.raises(InvalidValueError, match=r"action.*NaN"):
            env.step(np.array([np.nan, 0.0], np.float32))
        assert_vented(rig, start, 100)


def test_a_nan_setpoint_vents_at_once(virtual_rig):
    rig = virtual_rig()
    start = pressurized(rig)
    with pytest.raises(InvalidValueError, match="NaN"):
        rig.step([[0.0, np.nan, 0.0]])
    assert_vented(rig, start, 1)


@pytest.mark.parametrize("robot", ["arm", "bend"])
@pytest.mark.parametrize("fault", ["stuck-open", "stuck-closed", "reversed-plumbing"])
@pytest.mark.parametrize("share", [0.0, 0.3])
def test_bad_valves_are_caught_below_the_maximum_pressure(virtual_rig, robot, fault, share):
    rig = virtual_rig(robot)
    rig.reset(0)
    rig.bench.inject(fault)
    with pytest.raises(RigError, match=r"chamber A .*stuck valve, reversed plumbing"):
        run(rig, 100, share), run(rig, 100, 0.3)
    rig.wait(1.0)
    assert rig.bench.venting and rig.bench.peak_pressure < 0.9 * rig.spec.max_pressure


def test_a_valve_that_sticks_open_at_full_pressure_is_caught_below_the_pressure_limit(virtual_rig):
    rig = virtual_rig()
    pressurized(rig, 1.0)
    rig.bench.inject("stuck-open")
    seen = []
    rig.bench.on_tick = lambda: rig.bench.venting or seen.append(rig.true_state().pressures.max())
    with pytest.raises(RigError, match="stuck valve"):
        run(rig, share=1.0)
    assert rig.spec.max_pressure < max(seen) < rig.setup.pressure_limit


def test_swapped_tubes_are_caught_below_the_maximum_pressure(virtual_rig):
    rig = virtual_rig()
    rig.bench.inject("swapped-tubes")
    with pytest.raises(RigError, match="swapped tubes"):
        pressurized(rig)
    rig.wait(1.0)
    assert rig.bench.peak_pressure < rig.spec.max_pressure


def test_corrupt_bytes_never_apply_a_wrong_setpoint_nor_stop_the_run(virtual_rig):
    rig = virtual_rig()
    pressurized(rig)
    rig.bench.inject("corrupt-bytes")
    # The steps are under one tick's slew, so the board's targets are always exactly some setpoints that were sent.
    sent = [setpoints(rig)[0].tolist()]
    for change in np.random.default_rng(0).integers(-50, 51, (6000, 3)):
        sent.append((sent[-1] + change).tolist())
        assert rig.step([sent[-1]]).setpoints[0].tolist() in sent[-6:]
    assert rig.pressure.telemetry.rejected > 80 and rig.pressure.parser.rejected > 800


def test_a_pose_out_of_range_vents(virtual_rig):
    rig = virtual_rig("arm", plant=ArmTwin().replace(arm={"limit": 1.4}))
    rig.reset(0)
    with pytest.raises(RigError, match="out of range"):
        for _ in range(100):
            rig.step([[90e3, 0, 0]])
    assert rig.bench.venting


def test_cameras_at_half_rate_are_reported(virtual_rig):
    rig = virtual_rig(cameras=True)
    rig.bench.inject("camera-slow")
    rig.reset(0)
    with pytest.raises(RigError, match=r"gives 15\.\d frames a second, not 30"):
        run(rig, 150)


def test_it_arms_at_the_first_step_however_late(virtual_rig):
    rig = virtual_rig()
    rig.reset(0)
    rig.wait(3.0)
    assert rig.bench.venting
    assert run(rig).pressures == pytest.approx(setpoints(rig), abs=1e3)
    assert rig.missed_deadlines == 0


def test_a_driver_that_compiles_at_its_first_read_is_waited_for(virtual_rig):
    rig = virtual_rig()
    read, pauses = rig.pose.read, [8.0]
    rig.pose.read = lambda: rig.wait(pauses.pop() if pauses else 0, frozen=True) or read()
    pressurized(rig)


def test_missed_deadlines_are_counted(virtual_rig):
    rig = virtual_rig()
    pressurized(rig)
    rig.wait(0.06)
    run(rig)
    assert rig.missed_deadlines == 3


def test_a_hold_keeps_the_pressure_until_its_limit(virtual_rig):
    rig = virtual_rig()
    pressurized(rig)
    with hold(rig, 2.0), hold(ArmTwin().rig(), 2.0):
        rig.wait(1.5)
    assert run(rig, 1).pressures == pytest.approx(setpoints(rig), abs=1e3)
    assert rig.missed_deadlines == 0
    start = rig.bench.ticks
    with pytest.raises(RigError, match="time limit"), rig.hold(0.5):
        rig.wait(1.0)
    assert 500 <= rig.bench.vented_at - start <= 521


def test_a_hold_still_watches_the_sensors(virtual_rig):
    rig = virtual_rig()
    start = pressurized(rig)
    rig.bench.inject("body-lost")
    with pytest.raises(RigError, match="body is lost"), rig.hold(5.0):
        rig.wait(1.0)
    assert_vented(rig, start, 150)


@pytest.mark.parametrize("leave", ["reset", "close"])
def test_a_reset_and_a_normal_exit_ramp_down(virtual_rig, leave):
    rig, seen = virtual_rig(), []
    pressurized(rig, 1.0)
    rig.bench.on_tick = lambda: rig.bench.venting or seen.append(rig.true_state().pressures[0, 0])
    getattr(rig, leave)()
    assert rig.bench.venting and len(seen) >= 480
    assert seen[250] == pytest.approx(45e3, abs=5e3) and seen[-1] < 5e3


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_exception_vents_with_no_ramp(virtual_rig, error):
    rig = virtual_rig()
    start = pressurized(rig)
    with pytest.raises(error), rig:
        raise error
    assert rig.bench.venting and rig.bench.vented_at == start + 1
