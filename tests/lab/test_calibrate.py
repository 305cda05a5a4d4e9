"""Calibration finds what made the data, and says what the data cannot tell."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

from benchmarks import calibration as public
from benchmarks import recovery
from softtwin.data.trials import load_trials
from softtwin.errors import SofttwinError
from softtwin.lab.calibrate import calibrate
from softtwin.lab.calibrate.parameter_paths import value_at
from softtwin.lab.validate import validate
from softtwin.physics import Beam
from softtwin.sim import BendTwin, load_twin
from tests.public import needs_data

BEAM = Beam(bending_stiffness=7e-3, moment_per_pressure=1.3e-6, damping_time=0.015)


def save(path, columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def poses(path, seed):
    random = np.random.default_rng(seed)
    pressure, payload = random.uniform(0, 80e3, 30), random.uniform(0, 0.03, 30)
    angle = BEAM.equilibrium(pressure, payload).angle(BEAM.length) + random.normal(0, 1e-3, 30)
    return save(path, {"pressure [Pa]": pressure, "payload [kg]": payload, "tip_angle [rad]": angle})


def test_it_follows_a_plain_oscillator_through_outliers_gaps_and_uneven_samples(tmp_path):
    random, directions = np.random.default_rng(1), np.radians([20, 150, -100])
    knots, levels = np.arange(0, 16.1, 0.25), np.repeat(random.uniform(0, 30e3, (33, 3)), 2, axis=0)[:65]
    gains = 4e-6 * np.array([np.sin(directions), -np.cos(directions)])

    def pressures(time):
        return np.array([np.interp(time, knots, column) for column in levels.T])

    def slope(time, state):
        return [*state[2:], *(30**2 * (gains @ pressures(time) - state[:2]) - 6 * state[2:])]

    time = np.sort(random.uniform(0, 16, 2500))
    pose = solve_ivp(slope, (0, 16), [*gains @ levels[0], 0, 0], t_eval=time, rtol=1e-5).y[:2]
    pose += random.normal(0, 5e-4, pose.shape)
    pose[0, random.integers(5, 1500, 20)] += 0.5
    pose[:, 600:700] = np.nan
    names = ["time [s]", "p_a [Pa]", "p_b [Pa]", "p_c [Pa]", "alpha [rad]", "beta [rad]"]
    log = save(tmp_path / "log.csv", dict(zip(names, [time, *pressures(time), *pose], strict=True)))
    fitted = calibrate("arm", log, until=11)
    scores = validate(fitted.twin, log, since=11).scores
    assert scores.rmse_deg < 0.05 < 0.2 < scores.linear_rmse_deg
    np.testing.assert_allclose(fitted.twin.arm.bellow_angles, directions, atol=0.01)


def test_a_log_that_starts_away_from_equilibrium_is_followed_from_there(tmp_path):
    time = 0.01 * np.arange(1, 401)
    pressure = 30e3 * (1 - np.cos(4 * time)) * (time > 1.57)
    angle = BEAM.simulate(pressure, 0.01, payload=0.02).angle(BEAM.length)  # It sags from straight.
    columns = {"time [s]": time, "pressure [Pa]": pressure, "payload [g]": 20, "tip_angle [rad]": angle}
    twin = BendTwin(beam=BEAM).replace(pose_sensor={"delay": 0.0})
    assert validate(twin, save(tmp_path / "log.csv", columns)).scores.rmse_deg < 0.03 * np.degrees(np.ptp(angle[:100]))


def test_static_poses_give_the_stiffness_if_the_size_is_known(tmp_path):
    log = poses(tmp_path / "poses.csv", 0)
    known = calibrate("bend", log, start=BendTwin(beam=Beam()))
    assert known.twin.beam.bending_stiffness == pytest.approx(7e-3, rel=0.02)
    assert "beam.bending_stiffness" not in known.undetermined and "beam.damping_time" not in known.estimates
    blind = calibrate("bend", log)
    assert {"beam.bending_stiffness", "beam.length"} <= set(blind.undetermined)
    assert validate(blind.twin, poses(tmp_path / "others.csv", 1)).scores.rmse_deg < 0.15


def test_a_damaged_twin_in_a_recording_is_named(tmp_path):
    (trial,) = load_trials(poses(tmp_path / "a.csv", 0), "bend")
    with pytest.raises(SofttwinError, match=r"a\.csv has a damaged twin"):
        calibrate("bend", [replace(trial, parameters="robot = ")])


def test_frozen_parameters_and_bounds_hold(tmp_path):
    log, start = poses(tmp_path / "poses.csv", 0), BendTwin()
    bounds = {"bending_stiffness": ("4 mN*m^2", "6 mN*m^2")}
    fitted = calibrate("bend", log, start, freeze=["material", "beam.rest_curvature"], bounds=bounds)
    assert fitted.twin.beam.material == start.beam.material and fitted.twin.beam.rest_curvature == 0
    assert fitted.twin.beam.bending_stiffness == pytest.approx(6e-3, rel=1e-3)
    with pytest.raises(SofttwinError, match=r"Did you mean 'beam.damping_time'"):
        calibrate("bend", log, freeze=["beam.damping_tim"])
    with pytest.raises(SofttwinError, match="must rise"):
        calibrate("bend", log, bounds={"bending_stiffness": (2.0, 1.0)})


@pytest.mark.parametrize(
    ("pressure", "angle", "words"),
    [
        (np.full(100, 20.0), np.sin(np.arange(100)), r"input \(pressure\) is constant"),
        (20 + 0.02 * np.cos(np.arange(100) ** 2), np.sin(np.arange(100)), r"input \(pressure\) is constant"),
        (np.arange(100), np.zeros(100), r"pose \(tip_angle\) is constant"),
        (np.arange(100), np.arange(100), "check its unit"),
    ],
)
def test_data_that_cannot_calibrate_are_named(tmp_path, pressure, angle, words):
    columns = {"time [s]": np.arange(100) / 50, "pressure [kPa]": pressure, "tip_angle [rad]": angle}
    with pytest.raises(SofttwinError, match=words):
        calibrate("bend", save(tmp_path / "log.csv", columns))


@pytest.mark.parametrize(("robot", "env", "seconds"), [("arm", "ArmTrack", 60), ("bend", "BendTrack", 40)])
def test_excite_and_calibrate_recover_a_hidden_virtual_rig(tmp_path, robot, env, seconds):
    hidden, fitted, _ = recovery.trial(robot, 7, tmp_path, seconds)
    errors = {n: abs(e.value - value_at(hidden, n)) / e.size for n, e in fitted.estimates.items() if e.determined}
    assert all(errors[name] < 0.03 for name in (*recovery.SCALED[robot][:3], "pose_sensor.delay"))
    assert len(errors) >= 8 and np.quantile([*errors.values()], 0.8) < 0.05
    assert np.mean([each.low <= value_at(hidden, name) <= each.high for name, each in fitted.estimates.items()]) > 0.75

    fitted.save(tmp_path / "twin.toml")
    assert load_twin(tmp_path / "twin.toml") == fitted.twin
    envs = gym.make_vec(f"softtwin/{env}-v0", 4, rig=str(tmp_path / "twin.toml"), randomize=True)
    envs.reset(seed=0)
    assert np.isfinite(envs.step(np.zeros(envs.action_space.shape, "f"))[0]).all()
    assert fitted.twin.calibration.uncertainty.stiffness == 0.05


@needs_data
def test_three_real_bellows(tmp_path):
    scores, _ = public.three_bellows(tmp_path)
    assert scores.rmse_deg <= 0.23 and scores.linear_rmse_deg == pytest.approx(1.41, abs=0.01)
    assert all(error < linear for _, error, linear, _, _ in public.ring_downs(tmp_path))


@needs_data
@pytest.mark.slow
def test_a_real_bending_segment(tmp_path):
    _, errors, _ = public.bending_segment(tmp_path)
    assert public.rms([*errors.values()]) <= 0.45


@needs_data
def test_a_real_valve(tmp_path):
    ours, *lags, _ = public.pressure_steps(tmp_path, 7)
    assert ours <= 0.5 * min(lags)
