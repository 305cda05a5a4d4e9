"""A sensor that has slipped off its tube is caught at low setpoints too, and a sound bench is not taken for one."""

import numpy as np
import pytest

from softtwin.errors import RigError
from softtwin.hw.board.protocol import FILL_AND_VENT, Fault, Type, floats
from softtwin.physics import Pump, Solenoid
from softtwin.sim import ArmTwin, BendTwin
from tests.hw.arduino.emulator import emulated_rig, needs_emulator
from tests.hw.test_protocol import Wire, settings


def bench(layout):
    air = {"max_pressure": 60e3, "supply_pressure": 80e3, "loop": {"tick": 0.005}, "pump": Pump()}
    return BendTwin().replace(pneumatics=air | {"valve": Solenoid(layout=layout)})


TWINS = {"fill-and-vent": bench("fill-and-vent"), "three-way": bench("three-way"), "proportional": ArmTwin()}


@pytest.mark.parametrize("offset", [0.0, 1e3])
@pytest.mark.parametrize("setpoint", [2e3, 5e3, 9e3])
@pytest.mark.parametrize("name", TWINS)
def test_a_slipped_tube_vents_at_a_low_setpoint(virtual_rig, name, setpoint, offset):
    rig = virtual_rig(TWINS[name])
    bench, setpoints = rig.bench, np.full((1, rig.spec.chambers), setpoint)
    rig.reset(0)
    for _ in range(20):
        rig.step(setpoints)
    bench.inject("slipped-tube")
    read, start = bench._faulty_signals, bench.ticks
    bench._faulty_signals = lambda signals: np.add(read(signals), offset / bench._settings.sensor_gain).tolist()
    with pytest.raises(RigError, match="slipped off its tube"):
        for _ in range(150):
            rig.step(setpoints)
    assert bench.venting and bench.vented_at - start < (550 if name == "fill-and-vent" else 2000)


@needs_emulator
def test_the_unos_image_catches_it_too():
    with emulated_rig(TWINS["fill-and-vent"]) as rig:
        rig.reset(0)
        rig.bench.inject("slipped-tube")
        with pytest.raises(RigError, match="slipped off its tube"):
            for _ in range(30):
                rig.step([[2e3]])


def test_rare_pulses_add_up():
    """The error lies at the tolerance, so only one period in ten has a pulse."""
    wire = Wire(settings(1, flags=FILL_AND_VENT, tolerance=500, period=20, min_pulse=4))
    for period in range(150):
        wire.send(Type.SETPOINTS, floats(400 if period % 10 else 600))
        report = wire.run(20)
    assert report.fault == Fault.NO_RESPONSE


@pytest.mark.parametrize(
    ("name", "air"),
    [
        *((name, {"chamber": {"leak": 1e-10}}) for name in TWINS),
        *((name, {"valve": {"opening_delay": 0.009}}) for name in ("fill-and-vent", "three-way")),
        *((name, {"pump": {"stall_pressure": 58e3}}) for name in ("fill-and-vent", "three-way")),
        ("fill-and-vent", {"pump": {"stall_pressure": 58e3, "tank": 2.5e-4}}),
        ("fill-and-vent", {"valve": {"conductance": 5e-11}}),
        ("proportional", {"valve": {"dead_band": 0.14}}),
    ],
)
def test_a_poor_but_sound_bench_does_not_vent(virtual_rig, name, air):
    rig = virtual_rig(TWINS[name], plant=TWINS[name].replace(pneumatics=air))
    rig.reset(0)
    for setpoint in (0, 300, 800, 1500, 3e3, *[60e3] * 2 * ("pump" in air)):
        for _ in range(60):
            rig.step(np.full((1, rig.spec.chambers), setpoint))
    assert not rig.bench.venting and rig.bench.peak_pressure < setpoint + 6e3
