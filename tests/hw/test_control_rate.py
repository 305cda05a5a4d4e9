"""The virtual rig at other control rates: its time, its agreement with the twin, and its faults."""

import numpy as np
import pytest

from softtwin.envs import open_rig
from softtwin.errors import RigError
from softtwin.hw.board.models import MODELS
from softtwin.hw.board.protocol import Message, Type
from softtwin.hw.config import Hardware
from softtwin.hw.virtual.core import MAX_CHAMBERS
from softtwin.sim import ArmTwin
from tests.hw.test_faults import assert_vented, run, setpoints


@pytest.fixture
def pressurized(virtual_rig):
    def start(rate, **options):
        rig = virtual_rig(**options)
        rig.set_control_rate(rate)
        rig.reset(0)
        run(rig, rate // 2)
        assert not rig.bench.venting
        return rig

    return start


@pytest.mark.parametrize("rate", [10, 30, 60, 144, 200])
def test_the_rigs_time_does_not_drift_and_its_samples_are_fresh(pressurized, rate):
    rig = pressurized(rate)
    start, ticks = rig.observe().time[0], rig.bench.ticks
    readings = [run(rig, 1) for _ in range(3 * rate)]
    assert [each.time[0] - start for each in readings] == pytest.approx(np.arange(1, 3 * rate + 1) / rate, abs=1e-6)
    assert rig.bench.ticks - ticks == 3000 and rig.missed_deadlines == 0
    delay = ArmTwin().pose_sensor.delay
    assert all(0 <= each.pressures_age[0] < 0.006 and 0 < each.pose_age[0] < delay + 0.005 for each in readings)


@pytest.mark.parametrize("robot", ["arm", "bend"])
@pytest.mark.parametrize("rate", [10, 30, 144, 200])
def test_it_moves_as_the_twin_does_and_repeats_for_a_seed(robot, rate):
    twin, virtual = (open_rig(name, robot, control_rate=rate) for name in ("twin", "virtual"))
    shares = np.random.default_rng(0).uniform(0, 0.5, (8, 1, twin.spec.chambers)).repeat(rate // 4, axis=0)

    def poses(rig):
        rig.reset(3)
        return np.degrees([rig.step(share * rig.spec.max_pressure).true_pose for share in shares])

    expected, first, second = poses(twin), poses(virtual), poses(virtual)
    virtual.close()
    assert expected.std() > 3 and np.sqrt(np.mean((first - expected) ** 2)) < 0.1
    assert first == pytest.approx(second, abs=1e-6)


def test_a_change_of_rate_ramps_down_and_can_be_undone(pressurized, virtual_rig):
    rig, fresh = pressurized(144), virtual_rig()
    start = rig.bench.ticks
    rig.set_control_rate(50)
    assert rig.bench.venting and rig.bench.vented_at - start > 180
    rig.reset(1), fresh.reset(1)
    assert np.array_equal(run(rig).pose, run(fresh).pose)


@pytest.mark.parametrize("rate", [10, 144, 200])
@pytest.mark.parametrize(
    ("fault", "cause", "vented", "raised"),
    [
        ("port-gone", "serial port .* is gone", 100, 0),
        ("board-reset", "board was reset", 1, 20),
        ("sensor-wire", "sensor of chamber A is broken", 3, 20),
        ("emergency-stop", "emergency stop", 1, 20),
        ("stuck-open", "stuck valve", 20, 20),
        ("body-lost", "body is lost", 121, 120),
        ("camera-frozen", "camera A is frozen", 221, 220),
    ],
)
def test_a_fault_vents_and_is_raised_as_soon_as_at_50_hz(pressurized, rate, fault, cause, vented, raised):
    rig = pressurized(rate, cameras="camera" in fault)
    start = rig.bench.ticks
    rig.bench.inject(fault)
    with pytest.raises(RigError, match=cause):
        run(rig, rate)
    assert rig.bench.ticks - start <= raised
    assert_vented(rig, start, vented)


@pytest.mark.parametrize("rate", [10, 30, 200])
@pytest.mark.parametrize("frozen", [True, False], ids=["host frozen", "controller hung"])
def test_a_pause_vents_within_100_ms(pressurized, rate, frozen):
    rig = pressurized(rate)
    start = rig.clock.now()
    rig.wait(0.3, frozen)
    with pytest.raises(RigError, match=r"hung.*frozen"):
        run(rig)
    assert_vented(rig, round(1e3 * start), 100)


@pytest.mark.parametrize("thinking", [0.05, 0.098])
def test_a_controller_at_10_hz_may_think_for_nearly_a_period(pressurized, thinking):
    rig = pressurized(10)
    for _ in range(10):
        rig.wait(thinking)
        reading = run(rig, 1, share=0.7)
    assert rig.missed_deadlines == 0 and reading.time[0] == pytest.approx(1.5)
    assert reading.pressures == pytest.approx(setpoints(rig, 0.7), abs=1e3)


def test_a_lost_body_is_noticed_while_a_slow_controller_thinks(pressurized):
    rig = pressurized(10)
    start = rig.bench.ticks
    rig.bench.inject("body-lost")
    with pytest.raises(RigError, match="body is lost"):
        for _ in range(3):
            rig.wait(0.09)
            run(rig, 1)
    assert_vented(rig, start, 121)


@pytest.mark.parametrize("rate", [10, 200])
def test_a_hold_keeps_the_pressure_between_two_long_computations(pressurized, rate):
    rig = pressurized(rate)
    thinking = 0.9 / rate
    rig.wait(thinking)
    with rig.hold(1.0):
        rig.wait(0.5)
        rig.wait(0.019, frozen=True)  # The watchdog is about to wake when the block ends.
    rig.wait(thinking)
    assert run(rig, 1).pressures == pytest.approx(setpoints(rig), abs=1e3) and rig.missed_deadlines == 0


def test_the_serial_line_carries_the_most_chambers_at_200_hz(pressurized):
    rig, sent, received = pressurized(200), [], []
    write, read = rig.bench.write, rig.bench.read
    rig.bench.write = lambda data: (sent.append(data), write(data))
    rig.bench.read = lambda size: (received.append(read(size)), received[-1])[1]
    run(rig, 200)
    assert len(sent) == 200 and {len(data) for data in sent} == {len(Message(0, Type.SETPOINTS, 0, bytes(12)).frame())}
    more = 200 * (MAX_CHAMBERS - 3)  # A chamber adds one float to the setpoints, and two to the telemetry.
    shares = [
        (len(b"".join(data)) + size * more) * 10 / MODELS["nucleo-f413zh"].baud
        for data, size in ((sent, 4), (received, 8))
    ]
    assert shares == pytest.approx([0.23, 0.48], abs=0.005)


@pytest.mark.parametrize("rate", [10, 144, 200])
@pytest.mark.slow
def test_a_served_rig_takes_any_rate(virtual_server, slow_time, rate):
    server = virtual_server("arm")
    Hardware.load(server.path).replace(settle_time=0.0).save(server.path, overwrite=True)
    with open_rig(server.path, "arm", control_rate=rate) as rig:
        rig.reset()
        readings = [run(rig, 1, share=0.2) for _ in range(rate // 2)]
        assert readings[-1].pressures == pytest.approx(setpoints(rig, 0.2), abs=2e3)
        assert np.median([each.pose_age[0] for each in readings]) < ArmTwin().pose_sensor.delay + 0.008
        rig.vent()
