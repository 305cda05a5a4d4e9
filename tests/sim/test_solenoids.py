"""Solenoid valves, a pump and a slow board, against closed forms and an ODE solver."""

import numpy as np
import pytest
from scipy import integrate

from softtwin.errors import InvalidValueError
from softtwin.hw.virtual.plant import plant_of
from softtwin.physics import Arm, Pneumatics
from softtwin.physics.air.flow import AirRecord
from softtwin.sim import ArmTwin, BendTwin, Randomization, load_twin
from softtwin.sim.ensemble import Ensemble
from softtwin.units import ATMOSPHERE
from tests.air_references import ArmBody

LAYOUTS = ["fill-and-vent", "three-way"]
VOLUME, INDEX = 1e-4, 1.2


def bench(layout="fill-and-vent", pump=None, gain=0.0, valve=None, **air):
    """An arm on solenoid valves. With no gain, its chambers have a fixed volume."""
    link = Arm(stiffness=6 * max(gain / 6e-5, 1), torque_per_pressure=(gain,) * 3, gravity=(0, 0, 0))
    usual = {
        "valve": {"kind": "solenoid", "layout": layout, "conductance": 1e-9, **(valve or {})},
        "chamber": {"volume": VOLUME, "leak": 0},
        "sensor": {"noise": 0, "resolution": 0, "response_time": 0},
        "loop": {"tick": 0.005},
    }
    return ArmTwin(arm=link).replace(pneumatics=usual | {"pump": pump} | air)


def pressures(rig, seconds, setpoints=(50e3, 20e3, 0.0)):
    rig.reset(0)
    history = []
    for _ in range(round(seconds * rig.spec.control_rate)):
        rig.step(np.tile(setpoints, (rig.spec.size, 1)))
        history.append(rig.true_state().pressures)
    return np.array(history)


def driven(twin, coils, milliseconds):
    """The plant after `coils(ms)` has given each millisecond's fill and vent commands."""
    plant, count = plant_of(twin, None), iter(range(milliseconds))

    def before_tick():
        fill, vent = coils(next(count))
        plant.air("fill").T[:], plant.air("vent").T[:] = fill, vent

    plant.before_tick = before_tick
    plant.reset(0)
    for _ in range(milliseconds // 20):
        plant.step()
    return plant


def test_a_pulse_admits_choked_flow_for_its_length_less_the_difference_of_the_delays():
    twin = bench(valve={"opening_delay": 3.4e-3, "closing_delay": 1.7e-3}, supply_pressure=500e3)
    pulses = np.array([3, 4, 11])
    plant = driven(twin, lambda ms: (10 <= ms % 40 < 30 and ms % 40 - 10 < pulses, 0), 200)
    seconds = 5e-3 * np.where(pulses > 3.4, pulses - 3.4 + 1.7, 0)
    expected = INDEX * ATMOSPHERE / VOLUME * 1e-9 * (500e3 + ATMOSPHERE) * seconds
    np.testing.assert_allclose(plant.true_state().pressures[0], expected, rtol=1e-9)
    assert plant.switchings().tolist() == [[0, 5, 5]]


@pytest.mark.parametrize("tank", [0, 2e-4])
def test_a_pump_behind_open_valves_fills_all_the_volumes_as_one(tank):
    pump = {"free_flow": 1e-4, "stall_pressure": 120e3, "tank": tank}
    twin = bench(pump=pump, valve={"conductance": 1e-6, "opening_delay": 0, "closing_delay": 0})
    line, total = tank + 3e-6, tank + 3e-6 + 3 * VOLUME
    rate = INDEX * ATMOSPHERE * 1e-4 / (total * 120e3)
    expected = 120e3 * (1 - (1 - line / total) * np.exp(-rate * 2.0))
    np.testing.assert_allclose(driven(twin, lambda ms: (1, 0), 2000).true_state().pressures[0], expected, rtol=5e-3)


@pytest.mark.parametrize("valve", [{"kind": "regulator", "conductance": 1e-7}, {"kind": "proportional"}])
def test_a_leak_holds_any_valve_where_it_meets_the_pumps_curve(valve):
    pump = {"free_flow": 1e-4, "stall_pressure": 100e3, "curvature": 0.5}
    twin = bench(pump=pump, chamber={"volume": 2e-5, "leak": 1e-9}).replace(pneumatics={"valve": valve})
    share = min(np.roots([0.5, -1.5 - 1e-9 * 100e3 / 1e-4, 1]))
    assert pressures(twin.rig(), 3, (90e3, 0, 0))[-1, 0, 0] == pytest.approx(100e3 * share, rel=0.02)


def solved(twin, coils, milliseconds):
    """The arm's pose, its pressures and the line's, by LSODA. Valves are open when their coils were, a delay ago."""
    air, body = twin.pneumatics, ArmBody(twin.arm)

    def flow(source, sink):
        high, low = np.maximum(source, sink) + ATMOSPHERE, np.minimum(source, sink) + ATMOSPHERE
        slack = 1 - (np.maximum(low / high - 0.4, 0) / 0.6) ** 2
        return air.valve.conductance * np.sign(source - sink) * high * slack / np.sqrt(abs(slack) + 1e-5)

    def slope(y, _, fill, vent):
        pressure, line, (swept, rate) = 1e5 * y[:3], 1e5 * y[3], body.swept(y[4:])
        inflow = fill * flow(line, pressure)
        change = ATMOSPHERE * (inflow + vent * flow(0.0, pressure)) - (pressure + ATMOSPHERE) * rate
        pumped = air.pump.free_flow * (1 - line / air.pump.stall_pressure) - inflow.sum()
        rises = np.r_[change / (air.chamber.volume + swept), ATMOSPHERE * pumped / (air.pump.tank + 3e-6)]
        return np.r_[1e-5 * INDEX * rises, body.slope(y[4:], pressure)]

    y = np.r_[0, 0, 0, 1e-5 * air.pump.stall_pressure, np.zeros(4)]
    for ms in range(milliseconds):
        # Off for 2 ms closes a valve, and on for 3 ms opens it. The vent valves start open.
        past = np.array([coils(each) if each >= 0 else np.eye(2)[1][:, None] * np.ones(3) for each in (ms - 2, ms - 3)])
        y = integrate.odeint(slope, y, (0, 1e-3), tuple(past.min(axis=0)), rtol=1e-6, atol=1e-8)[-1]
    return y[4:6], 1e5 * y[:4]


@pytest.mark.parametrize(("gain", "tank", "stiff"), [(6e-5, 0, False), (6e-5, 1e-4, False), (2e-3, 1e-4, True)])
def test_an_arm_on_pulses_from_a_pump_moves_as_the_ode_solver_says(gain, tank, stiff):
    twin = bench(pump={"free_flow": 2e-4, "stall_pressure": 140e3, "tank": tank}, gain=gain)
    twin = twin.replace(pneumatics={"chamber": {"volume": 3e-4}, "valve": {"conductance": 2e-9}})

    def coils(ms):
        return np.array([ms % 20 < np.array([16, 9, 5]), ms % 20 < np.array([0, 0, 12]) * (ms >= 200)], float)

    plant, (pose, expected) = driven(twin, coils, 400), solved(twin, coils, 400)
    assert plant.rig._stiff == stiff
    state, share = plant.true_state(), 0.01 if tank else 0.03  # The bare tubes empty in about one tick.
    np.testing.assert_allclose(state.pose[0], pose, atol=share * abs(pose).max())
    np.testing.assert_allclose(state.pressures[0], expected[:3], atol=share * expected[:3].max())
    assert plant.plant("line")[0] == pytest.approx(expected[3], rel=0.03)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rate", [10, 60, 144, 198])
def test_the_pwm_keeps_its_period_at_any_control_rate(layout, rate):
    usual, rig = bench(layout).rig(), bench(layout).rig(control_rate=rate)
    expected, history = pressures(usual, 2), pressures(rig, 2)
    np.testing.assert_allclose(history[rate // 2 - 1], expected[24], atol=3e3)
    np.testing.assert_allclose(history[rate:].mean(axis=0), [[50e3, 20e3, 0]], atol=1.5e3)
    np.testing.assert_allclose(rig.switchings(), usual.switchings(), atol=4)


def test_a_fill_and_a_vent_valve_rest_at_the_setpoint_and_a_three_way_valve_does_not():
    counts = {}
    for layout in LAYOUTS:
        rig = bench(layout, sensor={}).rig()
        pressures(rig, 1)
        before = rig.switchings()
        for _ in range(50):
            rig.step([[50e3, 40e3, 0]])
        counts[layout] = (rig.switchings() - before)[0, ::2].tolist()
    assert counts == {"fill-and-vent": [0, 0], "three-way": [50, 0]}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("pump", [None, {"free_flow": 2e-4}])
def test_the_averaged_model_follows_the_pulses_and_is_smooth(layout, pump):
    twin = bench(layout, pump, gain=6e-5)
    error = pressures(Ensemble(twin, 1).rig, 1.5) - pressures(twin.rig(), 1.5)
    assert np.sqrt(np.mean(error**2)) < 1e3
    rig = Ensemble(twin, 3).rig
    pressures(rig, 3)
    for _ in range(3):
        rig.step(np.array([50e3, 20e3, 0]) + np.outer([0, 5, 10], [1, 0, 0]))
    small, large = np.diff(rig.true_state().pressures[:, 0])
    assert small > 1 and large == pytest.approx(small, rel=0.05)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_state_columns_hold_all_that_changes(layout):
    for twin in bench(layout, {}), bench(pump={}).replace(pneumatics={"valve": {"kind": "proportional"}}):
        first, second = Ensemble(twin, 1, control_rate=125), Ensemble(twin, 1, control_rate=125)
        pressures(first.rig, 0.1)
        rows, columns = second.read(), first.state_columns()
        rows[:, columns] = first.read()[:, columns]
        second.write(rows)
        for _ in range(3):
            assert (first.rig.step([[3e4, 0, 2e4]]).pressures == second.rig.step([[3e4, 0, 2e4]]).pressures).all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_linear_model_has_the_gain_of_the_statics(layout):
    twin, level = bench(layout, {"free_flow": 2e-4}, gain=6e-5), np.full(3, 40e3)
    model = twin.linearize(level)
    gain = model.C @ np.linalg.solve(np.eye(len(model.A)) - model.A, model.B)
    expected = (twin.arm.equilibrium(level + 100 * np.eye(3)) - twin.arm.equilibrium(level)).T / 100
    np.testing.assert_allclose(gain, expected, atol=0.03 * abs(expected).max())


def test_a_slow_board_holds_its_command_between_ticks():
    valve = {"kind": "proportional", "conductance": 1e-10, "offset": 0, "dead_band": 0, "bandwidth": 1e6}
    loop = {"tick": 0.02, "kp": 1e-5, "integral_time": 1e9, "slew_rate": 1e9}
    twin = bench(supply_pressure=1e6, loop=loop).replace(pneumatics={"valve": valve, "chamber": {"volume": 1e-5}})
    removed = 1e-5 * 0.02 * INDEX * ATMOSPHERE / 1e-5 * 1e-10 * (1e6 + ATMOSPHERE)
    expected = 50e3 * (1 - (1 - removed) ** np.arange(1, 11))
    np.testing.assert_allclose(pressures(twin.rig(), 0.2)[:, 0, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_benches_reach_their_setpoints_alone_as_in_a_batch(layout):
    twin = bench(layout, {"free_flow": 2e-4}, gain=6e-5, sensor={})
    rig = twin.rig(9, Randomization())
    history = pressures(rig, 3)
    assert all(np.ptp(rig.plant(name)) > 0.2 * rig.plant(name).mean() for name in ("opening_delay", "pump_flow"))
    np.testing.assert_allclose(history[-25:].mean(axis=0), np.tile([50e3, 20e3, 0], (9, 1)), atol=2e3)
    assert (pressures(twin.rig(1, Randomization()), 3)[:, 0] == history[:, 0]).all()


@pytest.mark.parametrize("gain", [6e-5, 2e-3])
def test_pybullet_agrees(gain):
    bullet = pytest.importorskip("softtwin.sim.bullet")
    twin = bench(pump={"free_flow": 2e-4}, gain=gain, valve={"conductance": 3e-9})
    ours, theirs = twin.rig(control_rate=60), bullet.BulletRig(twin)
    theirs.set_control_rate(60)
    np.testing.assert_allclose(pressures(theirs, 0.6), pressures(ours, 0.6), atol=4e3)
    np.testing.assert_allclose(theirs.true_state().pose, ours.true_state().pose, atol=0.02)
    theirs.close()


def test_other_twins_keep_the_usual_record():
    assert BendTwin().rig().air.blocks.dtype == AirRecord.layout(chambers=1)
    assert not BendTwin().rig().switchings().any()


def test_a_file_describes_the_bench(tmp_path):
    path = tmp_path / "twin.toml"
    path.write_text('robot = "bend"\n[pneumatics.valve]\nkind = "solenoid"\n[pneumatics.pump]\nfree_flow = "6 L/min"')
    twin = load_twin(path)
    assert twin.pneumatics.pump.free_flow == pytest.approx(1e-4)
    twin.save(path, overwrite=True)
    assert load_twin(path) == twin


@pytest.mark.parametrize(
    ("valve", "others", "cause"),
    [
        ({"period": "20.5 ms"}, {}, "whole number of milliseconds"),
        ({"min_pulse": "10.2 ms"}, {}, "at most half of the period"),
        ({}, {"loop": {"tick": "3 ms"}}, "multiple of loop.tick"),
        ({}, {"min_pressure": "-10 kPa"}, "no vacuum"),
    ],
)
def test_a_bench_that_no_board_could_run_is_refused(valve, others, cause):
    with pytest.raises(InvalidValueError, match=cause):
        Pneumatics().replace(valve={"kind": "solenoid", **valve}, **others)
