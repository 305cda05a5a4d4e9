"""Every fault of an emulated Arduino bench vents in time, stops the pump, and is named."""

import numpy as np
import pytest

from softtwin.errors import RigError
from softtwin.hw.board.driver import SerialBoard
from softtwin.hw.board.protocol import Message, Type
from softtwin.hw.config import Setup
from tests.hw.arduino.emulator import BENCHES, BUS_HUNG, BUS_UNANSWERED, BUS_WORKS, emulated_rig, needs_emulator
from tests.hw.test_faults import run

pytestmark = needs_emulator

DEADLINE = 150


def pressurized(rig):
    rig.reset(0)
    assert run(rig).pressures[0, 0] > 0.3 * rig.spec.max_pressure
    pins, board = rig.setup.hardware.board.pins, rig.bench.core
    assert board.high(pins.dump) and board.high(pins.pump)
    return rig.bench.ticks


def assert_vented(rig, start, within=DEADLINE, valves=True):
    """`vented_at` is when both the dump valves and the pump had lost their power."""
    rig.wait(0.6, frozen=True)
    print(rig.setup.hardware.board.model, "told to vent after", rig.bench.vented_at - start, "ms")
    assert 0 < rig.bench.vented_at - start <= within
    assert not rig.bench.core.pins.pressurize and rig.true_state().pressures.max() < 2e3
    assert rig.bench.venting or not valves


@pytest.mark.parametrize("bench", ["uno actuator", "uno three-way", "uno pwm", "mega arm", "mega dac"])
@pytest.mark.parametrize(
    ("fault", "cause", "within"),
    [
        ("port-gone", "serial port .* is gone", 115),
        ("board-reset", "board was reset", 1),
        ("sensor-wire", "sensor of chamber A is broken", 45),
        ("emergency-stop", "emergency stop", 15),
        ("body-lost", "flex sensor of .* reads 5.00 V|body is lost|frozen or unplugged", DEADLINE),
    ],
)
def test_a_fault_vents_latches_and_is_named(bench, fault, cause, within):
    with emulated_rig(**BENCHES[bench]) as rig:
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


@pytest.mark.parametrize("bench", ["uno actuator", "mega dac"])
def test_a_frozen_host_vents(bench):
    with emulated_rig(**BENCHES[bench]) as rig:
        assert_vented(rig, pressurized(rig), 115)


@pytest.mark.parametrize("bench", ["uno actuator", "mega arm"])
def test_over_pressure_vents(bench):
    with emulated_rig(**BENCHES[bench]) as rig:
        start = pressurized(rig)
        rig.bench.plant.air("pressure")[0] = 1.4 * rig.setup.pressure_limit  # As when somebody squeezes it.
        with pytest.raises(RigError, match="over-pressure in chamber A"):
            run(rig)
        assert_vented(rig, start, 15)


@pytest.mark.parametrize("bench", ["uno actuator", "uno three-way", "mega arm"])
@pytest.mark.parametrize("fault", ["stuck-open", "stuck-closed", "reversed-plumbing"])
def test_bad_valves_are_caught_below_the_pressure_limit(bench, fault):
    with emulated_rig(**BENCHES[bench]) as rig:
        rig.reset(0)
        rig.bench.inject(fault)
        with pytest.raises(RigError, match=r"chamber A .*stuck valve, reversed plumbing"):
            run(rig, 50, 0.3), run(rig, 50, 0.0), run(rig, 50, 0.3)
        rig.wait(0.6)
        assert rig.bench.venting and rig.bench.peak_pressure < rig.setup.pressure_limit


@pytest.mark.parametrize("bench", ["uno actuator", "mega arm"])
@pytest.mark.parametrize(("pin", "cause"), [("sensors", "sensor of chamber A is broken"), ("analog", "wire is cut")])
def test_a_floating_pin_is_a_broken_sensor(bench, pin, cause):
    with emulated_rig(**BENCHES[bench]) as rig:
        start = pressurized(rig)
        rig.bench.core.floating.add(getattr(rig.setup.hardware.board.pins, pin)[0])
        with pytest.raises(RigError, match=cause):
            run(rig)
        assert_vented(rig, start, 60)
        with pytest.raises(RigError, match=cause):
            pressurized(rig)


@pytest.mark.parametrize("bench", ["uno dac", "mega dac"])
@pytest.mark.parametrize("bus", [BUS_HUNG, BUS_UNANSWERED])
def test_a_dead_i2c_bus_dumps_the_air_while_the_dac_holds_its_value(bench, bus):
    with emulated_rig(**BENCHES[bench]) as rig:
        start, board = pressurized(rig), rig.bench.core
        board.chip.bus = bus
        with pytest.raises(RigError, match="DAC of chamber A does not answer"):
            run(rig)
        assert_vented(rig, start, 15, valves=False)
        assert board.pins.valve[0] > 0.1
        with pytest.raises(RigError, match="DAC"):
            pressurized(rig)
        assert rig.bench.vented_at - start <= 15
        board.chip.bus = BUS_WORKS
        rig.wait(0.02, frozen=True)
        assert rig.bench.venting
        pressurized(rig)


@pytest.mark.parametrize("bench", ["uno actuator", "mega dac"])
@pytest.mark.parametrize(("interrupts", "within", "cause"), [(True, 35, "watchdog"), (False, 70, "board was reset")])
def test_a_hung_firmware_vents(bench, interrupts, within, cause):
    with emulated_rig(**BENCHES[bench], bootloader=True) as rig:
        start = pressurized(rig)
        rig.bench.core.hang(interrupts)
        with pytest.raises(RigError) as first:
            run(rig)
        assert_vented(rig, start, within, valves="dac" not in bench)
        if "board is silent" in str(first.value):  # The Mega's bootloader runs after the watchdog too.
            with pytest.raises(RigError) as first:
                rig.reset(0)
        assert cause in str(first.value)
        pressurized(rig)


@pytest.mark.parametrize("bench", ["uno actuator", "mega dac"])
def test_nothing_moves_and_nothing_is_sent_while_the_real_bootloader_runs(bench):
    with emulated_rig(**BENCHES[bench], bootloader=True) as rig:
        start, board, powered = pressurized(rig), rig.bench.core, set()
        pins = rig.setup.hardware.board.pins
        rig.bench.on_tick = lambda: powered.update(filter(board.high, (pins.dump, pins.pump, *pins.valves)))
        rig.bench.read(1 << 16)
        board.restart()  # Another program opens the port.
        SerialBoard(rig.setup, rig.bench, rig.clock)
        print("bootloader:", rig.bench.ticks - start, "ms")
        assert 700 < rig.bench.ticks - start < 2500
        assert board.bytes_to_bootloader == 0 and not powered
        assert_vented(rig, start, 1)
        rig.vent()


@pytest.mark.parametrize("bench", ["uno actuator", "mega arm"])
def test_a_reset_in_mid_run_is_named_and_the_next_episode_waits_for_the_bootloader(bench):
    with emulated_rig(**BENCHES[bench], bootloader=True) as rig:
        start = pressurized(rig)
        rig.bench.inject("board-reset")
        with pytest.raises(RigError, match=r"board is silent.*reset"):
            run(rig)
        assert rig.bench.vented_at - start == 1
        with pytest.raises(RigError, match="board was reset"):
            rig.reset(0)
        pressurized(rig)


def test_a_flood_of_bytes_delays_neither_the_ticks_nor_the_link_timeout():
    with emulated_rig(**BENCHES["uno arm"]) as rig:
        start = pressurized(rig)
        rig.bench.write(Message(2, Type.SETPOINTS, 0, bytes(8)).frame() * 150 + np.random.default_rng(0).bytes(2000))
        assert_vented(rig, start, 115)
        pressurized(rig)


def test_firmware_for_other_pins_is_refused():
    with emulated_rig(**BENCHES["uno actuator"]) as rig:
        rewired = rig.setup.hardware.replace(board={"pins": {"valves": ["D6"], "vents": ["D5"]}})
        with pytest.raises(RigError, match=r"other pins.*rig flash"):
            SerialBoard(Setup.of(rewired, rig.setup.twin), rig.bench, rig.clock)
        assert rig.bench.peak_pressure < 1
