"""Calibrating solenoid valves and a pump, and controlling a robot on them."""

import numpy as np
import pytest

from benchmarks.solenoids import hidden, whole_way
from softtwin import calibrate, excite, validate
from softtwin.data.mapping import Mapping, read_log
from softtwin.errors import InvalidValueError
from softtwin.hw.virtual import VirtualRig
from softtwin.hw.virtual.plant import plant_of
from softtwin.physics import Pump, Solenoid
from softtwin.sim import ArmTwin, BendTwin

pytestmark = pytest.mark.slow

LAYOUTS = ["fill-and-vent", "three-way"]


def duty_log(path, twin, seed, seconds=30):
    """A lab's own sketch, which holds random duties and logs them with the pressure and the angle."""
    plant, random, rows = plant_of(twin, None), np.random.default_rng(seed), []
    three_way, ticks, duty = twin.pneumatics.valve.layout == "three-way", iter(range(10**6)), 0.0

    def before_tick():
        phase = next(ticks) % 20 / 20
        plant.air("fill")[:], plant.air("vent")[:] = phase < duty - 0.01, phase < -duty - 0.01

    plant.before_tick, reading = before_tick, plant.reset(seed)
    for step in range(50 * seconds):
        pressure = reading.pressures[0, 0]
        rows.append((0.02 * step, max(duty, 0), max(-duty, 0), pressure / 1e3, reading.pose[0, 0]))
        if random.random() < 0.1 or (pressure > 90e3 and duty > 0):
            duty = random.integers(21) / 20 * random.choice([1, 1, 0.4 if three_way else 0, 1 if three_way else -1])
            duty = np.round(20 * duty) / 20 if pressure < 80e3 else -0.5 * (not three_way)
        reading = plant.step()
    table = np.array(rows)
    names = ["time [s]", "fill_duty", "vent_duty", "pressure [kPa]", "tip_angle [rad]"]
    kept = [0, 1, 3, 4] if three_way else range(5)
    np.savetxt(path, table[:, kept], "%.5g", ",", header=",".join(names[each] for each in kept), comments="")
    return path


def per_volume(twin):
    air = twin.pneumatics
    flows = [air.valve.conductance, air.valve.exhaust_ratio * air.valve.conductance, air.pump.free_flow]
    return np.array(flows) / air.chamber.volume


@pytest.mark.parametrize("layout", LAYOUTS)
def test_duties_give_the_valves_and_the_pump_with_no_description(tmp_path, layout):
    truth = hidden(100, layout).replace(pneumatics={"pump": {"free_flow": 3e-5}})
    twin = calibrate("bend", duty_log(tmp_path / "fit.csv", truth, 0), residual=False).twin
    valve, true = twin.pneumatics.valve, truth.pneumatics.valve
    assert valve.layout == layout
    np.testing.assert_allclose(per_volume(twin), per_volume(truth), rtol=0.25)
    assert valve.opening_delay - valve.closing_delay == pytest.approx(true.opening_delay - true.closing_delay, abs=7e-4)
    assert validate(twin, duty_log(tmp_path / "new.csv", truth, 1, 10)).scores.pressure_rmse_kpa < 2


def test_no_pump_is_made_up_for_a_supply_line(tmp_path):
    truth = hidden(101, "fill-and-vent").replace(pneumatics={"pump": None})
    air = calibrate("bend", duty_log(tmp_path / "fit.csv", truth, 0), residual=False).twin.pneumatics
    assert air.pump is None and air.supply_pressure == pytest.approx(truth.pneumatics.supply_pressure, rel=0.15)


def test_duties_that_are_not_shares_are_refused_until_they_are_scaled(tmp_path):
    (tmp_path / "log.csv").write_text("time [s],fill_duty,pressure [kPa]\n0,0,0\n0.02,128,3\n0.04,255,9\n")
    with pytest.raises(InvalidValueError, match="from 0 to 255"):
        calibrate("bend", tmp_path / "log.csv")
    log = read_log(tmp_path / "log.csv", Mapping(columns={"fill_duty": "fill_duty / 255"}))
    assert log.channels["fill_duties"][:, 0] == pytest.approx([0, 128 / 255, 1])


def test_the_duties_of_three_chambers_need_no_pose(tmp_path):
    air = {"valve": {"kind": "solenoid", "layout": "three-way", "conductance": 4e-9, "averaged": True}}
    rig = ArmTwin().replace(arm={"torque_per_pressure": (0, 0, 0)}, pneumatics=air).rig()
    duties = np.repeat(np.random.default_rng(0).uniform(0.25, 0.5, (30, 3)), 20, axis=0)
    rig.reset(0)
    rig.air.write(manual=1.0)
    table = np.c_[0.02 * np.arange(600), 100 * duties, [rig.step([each]).pressures[0] for each in duties]]
    names = ["time [s]", *(f"fill_duty_{each} [%]" for each in "abc"), *(f"p_{each} [Pa]" for each in "abc")]
    np.savetxt(tmp_path / "log.csv", table, "%.6g", ",", header=",".join(names), comments="")
    result = calibrate("arm", tmp_path / "log.csv")
    assert result.twin.pneumatics.valve.layout == "three-way" and result.pressure_rmse_kpa < 0.3


def test_setpoints_show_a_valve_that_is_slower_than_its_least_pulse(tmp_path):
    truth = hidden(102, "fill-and-vent").replace(pneumatics={"valve": {"opening_delay": 7e-3}})
    guess = truth.replace(pneumatics={"valve": Solenoid(), "pump": Pump()})
    excite("bend", tmp_path / "log.h5", VirtualRig(guess, truth), 40)
    twin = calibrate("bend", tmp_path / "log.h5", residual=False).twin
    assert twin.pneumatics.valve.opening_delay == pytest.approx(7e-3, abs=1.5e-3)
    assert 7 <= twin.pneumatics.valve.least_pulse <= 9
    # The fill valve is in series with a small pump, and setpoints do not tell the two apart.
    assert per_volume(twin)[1] == pytest.approx(per_volume(truth)[1], rel=0.3)
    assert "pneumatics.valve.conductance" in twin.calibration.undetermined


def test_the_gain_of_a_labs_own_loop_is_fitted_to_a_table_of_setpoints(tmp_path):
    truth = hidden(101, "fill-and-vent").replace(pneumatics={"loop": {"kp": 2e-5}, "pump": None})
    rig, levels = truth.rig(), np.repeat(np.random.default_rng(0).uniform(5e3, 8e4, 40), 25)
    readings = [rig.reset(0), *(rig.step([[each]]) for each in levels)]
    table = np.c_[0.02 * np.arange(len(readings)), np.r_[0, levels], [each.pressures[0, 0] for each in readings]]
    np.savetxt(tmp_path / "log.csv", table, "%.6g", ",", header="time [s],setpoint [Pa],pressure [Pa]", comments="")
    start = BendTwin().replace(pneumatics={"valve": {"kind": "solenoid"}})
    result = calibrate("bend", tmp_path / "log.csv", start)
    assert result.twin.pneumatics.loop.kp == pytest.approx(2e-5, rel=0.3) and result.pressure_rmse_kpa < 0.7


def test_mpc_on_a_hidden_solenoid_bench_has_at_most_twice_the_error_that_it_has_on_a_regulator(tmp_path):
    usual, cheap = (whole_way(103, layout, tmp_path, 60.0, 30.0) for layout in (None, "fill-and-vent"))
    assert cheap.degrees <= 2 * usual.degrees
    assert 2 < cheap.switchings < 25 and usual.switchings == 0
