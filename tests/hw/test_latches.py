"""Each fault that the board latches is raised once before the rig arms, and nothing swallows the emergency stop."""

import gymnasium
import numpy as np
import pytest

from softtwin.errors import RigError
from softtwin.hw.board.driver import SerialBoard
from softtwin.hw.board.protocol import Parser, Type
from softtwin.hw.rig import HardwareRig
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.bringup.doctor import examine
from softtwin.lab.compare import compare
from softtwin.lab.excite import excite
from softtwin.lab.run import run as run_task
from tests.hw.test_faults import pressurized, run

STOP = "emergency stop"


def blip(rig, fault="emergency-stop"):
    """Begin a fault and end it, while the host is not looking."""
    rig.bench.inject(fault)
    rig.wait(0.02, frozen=True)
    rig.bench.repair()
    rig.wait(0.02, frozen=True)


def tap_when(rig, condition):
    """Press the stop for one tick, the first time that `condition` holds."""
    taps = []

    def on_tick():
        rig.bench.repair()
        if not taps and condition():
            taps.append(rig.bench.ticks)
            rig.bench.inject("emergency-stop")

    rig.bench.on_tick = on_tick


def errors_until_armed(rig, reopen=False):
    """What a user who keeps trying is told, with one program or with a new one each time."""
    errors = []
    while len(errors) < 4:
        host = rig
        try:
            if reopen:
                host = HardwareRig(rig.setup, SerialBoard(rig.setup, rig.bench, rig.clock), rig.pose, None, rig.clock)
            host.reset(0)
            run(host, 3)
            assert not rig.bench.venting
            break
        except RigError as error:
            errors.append(str(error))
            assert not rig.bench.core.pins.pressurize
        finally:
            if host is not rig:
                host.close()
    return errors


def assert_told_once(rig, *causes, reopen=False):
    errors = errors_until_armed(rig, reopen)
    assert len(errors) == 1 and all(cause in errors[0] for cause in causes), errors


BEFORE = {
    "never reset": lambda rig: None,
    "reset": lambda rig: rig.reset(0),
    "armed": pressurized,
    "armed at zero": lambda rig: pressurized(rig, 0.0),
    "vented": lambda rig: (pressurized(rig), rig.vent()),
    "controller hung": lambda rig: (pressurized(rig), rig.wait(0.3)),
    "host frozen": lambda rig: (pressurized(rig), rig.wait(2.0, frozen=True)),
}


@pytest.mark.parametrize("reopen", [False, True], ids=["reset", "new program"])
@pytest.mark.parametrize("before", BEFORE)
def test_a_stop_that_is_pressed_and_released_is_raised_once(virtual_rig, before, reopen):
    rig = virtual_rig()
    BEFORE[before](rig)
    blip(rig)
    if reopen:
        rig.close()
    assert_told_once(rig, STOP, reopen=reopen)


@pytest.mark.parametrize("before", ["reset", "vented", "controller hung", "host frozen"])
@pytest.mark.parametrize(("fault", "cause"), [("sensor-wire", "sensor of chamber A"), ("board-reset", "was reset")])
def test_any_other_fault_between_episodes_is_raised_once(virtual_rig, before, fault, cause):
    rig = virtual_rig()
    BEFORE[before](rig)
    blip(rig, fault)
    assert_told_once(rig, cause)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("pause", [0.08, 0.1, 2.0])
def test_a_link_timeout_that_a_reset_follows_is_only_a_pause(virtual_rig, pause, frozen):
    rig = virtual_rig()
    pressurized(rig)
    rig.wait(pause, frozen)
    assert errors_until_armed(rig) == []


@pytest.mark.parametrize("order", [1, -1])
def test_neither_a_fault_nor_the_stop_hides_the_other(virtual_rig, order):
    rig = virtual_rig()
    rig.reset(0)
    for fault in ("sensor-wire", "emergency-stop")[::order]:
        blip(rig, fault)
    assert_told_once(rig, STOP, "sensor of chamber A")


@pytest.mark.parametrize("first", ["sensor-wire", "emergency-stop", "board-reset", "body-lost"])
def test_a_stop_after_an_error_is_raised_too(virtual_rig, first):
    rig = virtual_rig()
    pressurized(rig)
    rig.bench.inject(first)
    with pytest.raises(RigError):
        run(rig)
    rig.bench.repair()
    rig.wait(0.02)
    blip(rig)
    assert_told_once(rig, STOP)


@pytest.mark.parametrize("reopen", [False, True], ids=["reset", "new program"])
@pytest.mark.parametrize(("fault", "cause"), [("emergency-stop", STOP), ("sensor-wire", "is broken")])
def test_a_fault_is_raised_while_it_lasts_and_not_again_once_it_is_mended(virtual_rig, fault, cause, reopen):
    rig = virtual_rig()
    pressurized(rig)
    rig.bench.inject(fault)
    with pytest.raises(RigError, match=cause):
        run(rig)
    if reopen:
        rig.close()
    assert [cause in error for error in errors_until_armed(rig, reopen)] == [True] * 4
    rig.bench.repair()
    assert errors_until_armed(rig, reopen) == []


def test_a_contact_that_bounces_as_it_is_released_is_one_press(virtual_rig):
    rig = virtual_rig()
    rig.bench.inject("emergency-stop")
    with pytest.raises(RigError, match=STOP):
        rig.reset(0)
    rig.bench.repair()
    tap_when(rig, lambda start=rig.bench.ticks: rig.bench.ticks == start + 3)
    assert errors_until_armed(rig) == []


@pytest.mark.parametrize("reopen", [False, True], ids=["reset", "new program"])
@pytest.mark.slow
def test_a_stop_at_any_moment_of_a_reset_or_an_exit_is_raised_once(virtual_rig, reopen):
    for delay in range(0, 100, 3):  # The ramp down, the host's look, its new session, and the time to settle.
        rig = virtual_rig()
        pressurized(rig, 0.05)
        tap_when(rig, lambda rig=rig, due=rig.bench.ticks + delay: rig.bench.ticks == due)
        if reopen:
            rig.close()
        assert_told_once(rig, STOP, reopen=reopen)


@pytest.mark.parametrize("earlier", [None, "emergency-stop", "sensor-wire"])
def test_a_stop_just_before_the_command_that_clears_is_raised(virtual_rig, earlier):
    rig = virtual_rig()
    rig.reset(0)
    if earlier:
        blip(rig, earlier)
        with pytest.raises(RigError):
            run(rig)
    write = rig.bench.write

    def late_write(data):
        if Parser().feed(data)[0].type == Type.CONFIGURE:
            rig.bench.write = write
            blip(rig)
        write(data)

    rig.bench.write = late_write
    assert_told_once(rig, STOP)


def test_a_stop_that_only_the_guard_saw_is_left_for_the_next_program(virtual_rig):
    rig = virtual_rig()
    pressurized(rig)
    with pytest.raises(KeyboardInterrupt), rig, rig.hold(5.0):
        blip(rig)
        rig.wait(0.1)
        raise KeyboardInterrupt
    assert_told_once(rig, STOP, reopen=True)


def test_the_doctor_reports_an_earlier_stop():
    rig = VirtualRig("arm")
    blip(rig)
    (finding,) = examine(rig.setup, rig.pressure, rig.pose, None, rig.clock)
    assert not finding.passed and STOP in finding.detail


def two_vector_episodes(rig):
    envs = gymnasium.make_vec("softtwin/ArmTrack-v0", 1, rig=rig, episode_seconds=0.2)
    envs.reset(seed=0)
    for _ in range(20):
        envs.step(np.zeros(envs.action_space.shape, np.float32))


def two_sb3_episodes(rig):
    pytest.importorskip("stable_baselines3")
    from softtwin.envs.sb3 import SB3VecEnv

    envs = SB3VecEnv("softtwin/ArmTrack-v0", 1, rig=rig, episode_seconds=0.2)
    envs.reset()
    for _ in range(20):
        envs.step(np.zeros((1, *envs.action_space.shape), np.float32))


@pytest.mark.parametrize(
    "job",
    [
        two_vector_episodes,
        two_sb3_episodes,
        lambda rig: run_task("ArmTrack", "pi", rig, seconds=0.4, episode_seconds=0.2),
        lambda rig: compare("ArmTrack", ["pi"], [rig], episodes=2, episode_seconds=0.2),
    ],
    ids=["vector env", "SB3 env", "run", "compare"],
)
def test_an_automatic_reset_raises_the_stop(virtual_rig, job):
    rig = virtual_rig()
    tap_when(rig, lambda: rig.bench.vented_at > 0)
    write = rig.bench.write  # The board is vented between the episodes, and the stop comes before its new session.

    def late_write(data):
        if Parser().feed(data)[0].type == Type.CONFIGURE:
            rig.wait(0.02, frozen=True)
        write(data)

    rig.bench.write = late_write
    with pytest.raises(RigError, match=STOP):
        job(rig)


def test_excite_raises_an_earlier_stop(virtual_rig, tmp_path):
    rig = virtual_rig()
    blip(rig)
    with pytest.raises(RigError, match=STOP):
        excite("arm", tmp_path / "excite.h5", rig, seconds=60)


def test_a_reset_prepares_the_sensors_before_it_waits_for_them(virtual_rig):
    rig, prepared = virtual_rig(cameras=True), []
    rig.bench.inject("body-lost")
    rig.pose.prepare = lambda: (prepared.append("pose"), rig.bench.repair())
    rig.cameras.prepare = lambda: prepared.append("cameras")
    pressurized(rig)
    assert prepared == ["cameras", "pose"]
