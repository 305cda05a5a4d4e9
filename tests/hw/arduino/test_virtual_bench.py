"""Solenoid valves, a pump and flex sensors on the virtual rig, whose firmware runs on this computer."""

import math

import numpy as np
import pytest

from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.board.protocol import FILL_AND_VENT, THREE_WAY, Fault, Type, floats
from softtwin.hw.config import Setup
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.bringup.doctor import examine
from softtwin.lab.bringup.flex import measure_flex
from softtwin.physics import Pump
from tests.hw.arduino.emulator import ACTUATOR, SOLENOID_ARM, THREE_WAY_ACTUATOR, THREE_WAY_ARM
from tests.hw.test_protocol import Wire, settings

TWINS = {"pump": ACTUATOR, "three-way": THREE_WAY_ACTUATOR, "arm": SOLENOID_ARM, "three-way arm": THREE_WAY_ARM}


@pytest.mark.parametrize("name", ["three-way", "arm", "three-way arm"])
def test_the_c_law_and_the_twins_law_give_the_same_pulses(virtual_rig, name):
    """With ideal sensors, only single precision sets them apart, and it moves a rare pulse by a millisecond."""
    twin = TWINS[name].replace(pneumatics={"sensor": {"noise": 0.0, "resolution": 0.0}})
    rigs, gaps = (twin.rig(), virtual_rig(twin)), []
    for rig in rigs:
        rig.reset(0)
    shares = np.random.default_rng(0).uniform(-0.2, 0.8, (12, 1, rigs[0].spec.chambers))
    for setpoints in shares.repeat(15, axis=0) * rigs[0].spec.max_pressure:
        rigs[0].step(setpoints), rigs[1].step(setpoints)
        gaps.append(abs(rigs[0].true_state().pressures - rigs[1].true_state().pressures).max())
    assert np.median(gaps) < 20 and max(gaps) < 2e3 and rigs[1].bench.switches > 30


@pytest.mark.parametrize(
    ("flags", "target", "fill", "vent"),
    [
        (FILL_AND_VENT, 40.4e3, 0, 0),  # Within the tolerance.
        (FILL_AND_VENT, 41e3, 4, 0),  # The least pulse.
        (FILL_AND_VENT, 15e3, 0, 8),  # 4 + 0.25 * 16
        (FILL_AND_VENT, 0, 0, 255),
        (THREE_WAY, 60e3, 10, 0),  # 20 * (0.3 + 0.2)
        (THREE_WAY, 35e3, 0, 0),  # 20 * (0.175 - 0.05) is under the least pulse.
    ],
)
def test_pulses_by_hand(flags, target, fill, vent):
    wire = Wire(settings(1, flags=flags, full_pressure=200e3, tolerance=500, period=20, min_pulse=4))
    wire.pins.signal[0] = 0.4  # 40 kPa
    wire.send(Type.SETPOINTS, floats(target))
    wire.run(1)
    assert (wire.pins.fill[0], wire.pins.vent[0]) == (fill, vent)
    wire.send(Type.VENT)
    assert (wire.pins.fill[0], wire.pins.vent[0], wire.pins.pressurize) == (0, 255, 0)


@pytest.mark.parametrize("change", [{"period": 0}, {"period": 201}, {"min_pulse": 0}, {"min_pulse": 11}, {"flags": 12}])
def test_pulses_that_cannot_be_made_never_arm(change):
    wire = Wire(settings(**{"flags": FILL_AND_VENT, "period": 20, "min_pulse": 4} | change))
    assert wire.run().fault == Fault.BAD_SETTINGS and not wire.pins.pressurize


@pytest.mark.parametrize("name", TWINS)
def test_the_widest_swings_never_trip_a_sound_bench(virtual_rig, name):
    rig, random = virtual_rig(TWINS[name]), np.random.default_rng(1)
    rig.reset(0)
    for hold in (1, 2, 3, 5, 10, 30):
        for setpoints in random.integers(0, 2, (8, 1, rig.spec.chambers)).repeat(hold, axis=0):
            rig.step(0.9 * rig.spec.max_pressure * setpoints)
    assert 0.7 * rig.spec.max_pressure < rig.bench.peak_pressure < rig.setup.pressure_limit


def test_a_pump_starts_against_an_empty_tank_of_a_quarter_litre(virtual_rig):
    rig = virtual_rig(ACTUATOR.replace(pneumatics={"pump": Pump(tank=2.5e-4)}))
    rig.reset(0)
    rig.bench.plant.air("line")[:] = 0
    assert [rig.step([[50e3]]) for _ in range(300)][-1].pressures == pytest.approx(50e3, abs=2e3)


@pytest.mark.parametrize(
    ("name", "fault", "check", "advice"),
    [
        ("pump", "reversed-plumbing", "valve direction A", "Swap the wires"),
        ("pump", "stuck-closed", "valve direction A", "no sensor answers"),
        ("pump", "slipped-tube", "valve direction A", "no sensor answers"),
        ("pump", "leak", "leak A", "soapy water"),
        ("pump", "body-lost", "at rest", "wire is cut"),
        ("arm", "swapped-tubes", "sensor order A", "on input B to input A"),
        ("three-way", "stuck-closed", "pressure loops", "does not follow"),
        ("three-way", "reversed-plumbing", "pressure loops", "board.pins"),
    ],
)
def test_the_doctor_finds_a_fault_gently(name, fault, check, advice):
    rig = VirtualRig(TWINS[name], flex=True)
    rig.bench.inject(fault)
    failed = next(each for each in examine(rig.setup, rig.pressure, rig.pose, None, rig.clock) if not each.passed)
    assert failed.check == check and advice in f"{failed.detail} {failed.remedy}"
    assert rig.bench.peak_pressure < 0.6 * rig.spec.max_pressure


def bend_by_hand(rig, wobble=0.0):
    """Stand in for the student: from now on the flex sensors see this pose, through the plant's own sensor."""
    random, sensor, pose = np.random.default_rng(0), rig.bench.plant.spec.twin.pose_sensor, np.zeros(rig.spec.pose_size)

    def hold():
        shaken = sensor.to_sensor(pose + wobble * random.standard_normal())
        rig.bench.reading = rig.bench.reading._replace(pose=shaken[None])

    def hold_at(axis, angle):
        pose[:] = angle * (np.array(rig.setup.robot.axes) == axis)

    rig.bench.on_tick = hold
    return hold_at


@pytest.mark.parametrize(("twin", "angles"), [(ACTUATOR, (0.0, math.pi / 2)), (SOLENOID_ARM, (0.4, -0.4))])
def test_two_known_angles_find_a_hidden_zero_and_gain(virtual_rig, twin, angles):
    rig = virtual_rig(twin, plant=twin.replace(pose_sensor={"offset": 0.3, "gain": -0.7}), flex=True)
    wired = rig.setup.hardware.pose
    unknown = Setup.of(rig.setup.hardware.replace(pose={"zero": (), "gain": ()}), twin)
    scale = measure_flex(unknown, angles, bend_by_hand(rig), rig.bench, rig.clock)
    assert scale.gain == pytest.approx(np.divide(wired.gain, -0.7), rel=0.02)
    assert scale.zero == pytest.approx(wired.zero + 0.3 / np.array(wired.gain), abs=0.005)
    assert rig.bench.peak_pressure < 1


@pytest.mark.parametrize(
    ("angles", "wobble", "error", "cause"),
    [
        ((0.5, 0.5), 0, InvalidValueError, "must differ"),
        ((0.0, math.nan), 0, InvalidValueError, "finite"),
        ((0.0, 0.02), 0, RigError, "changed by only"),
        ((0.0, 1.0), 0.2, RigError, "not steady"),
    ],
)
def test_a_poor_measurement_is_refused(virtual_rig, angles, wobble, error, cause):
    rig = virtual_rig(ACTUATOR, flex=True)
    with pytest.raises(error, match=cause):
        measure_flex(rig.setup, angles, bend_by_hand(rig, wobble), rig.bench, rig.clock)
