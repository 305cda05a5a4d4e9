"""Calibration finds the pose sensor's frame, uses all that was measured, and says what it cannot know."""

import json
import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.data.trials import Trial, load_trials
from softtwin.errors import SofttwinError
from softtwin.lab.calibrate import calibrate
from softtwin.lab.validate import validate
from softtwin.physics import Arm, Beam, Segment, Trunk
from softtwin.sim import ArmTwin, BendTwin, TrunkTwin, load_twin

CASES = Path(__file__).parents[1] / "data" / "logs"
BEAM = Beam(length=0.12, mass=0.03, bending_stiffness=4e-3, moment_per_pressure=9e-7)
START = BendTwin(beam=Beam(length=0.12, mass=0.03))


def save(path, columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def loads(seed=0, count=40, heaviest=0.03):
    random = np.random.default_rng(seed)
    pressure, payload = random.uniform(0, 80e3, count), random.choice([0, heaviest / 2, heaviest], count)
    return pressure, payload, {"pressure [Pa]": pressure, "payload [kg]": payload}, random


def test_a_hanging_actuator_whose_sensor_reads_zero_at_rest():
    fitted = calibrate("bend", CASES / "hanging-relative-angle.csv", start=CASES / "hanging-start.toml")
    assert fitted.rmse_deg < 0.35 and fitted.twin.beam.rest_curvature == 0 and fitted.twin.pose_sensor.gain == 1
    assert fitted.twin.pose_sensor.delay == BendTwin().pose_sensor.delay
    assert math.degrees(fitted.twin.pose_sensor.offset) == pytest.approx(90, abs=0.5)


def test_a_frozen_zero_that_would_hook_a_straight_actuator_is_refused():
    with pytest.raises(SofttwinError, match='write offset = "90 deg"'):
        calibrate("bend", CASES / "hanging-relative-angle.csv", CASES / "hanging-start.toml", freeze=["offset"])


def test_with_no_size_the_assumed_one_is_kept_and_the_twin_says_so(tmp_path):
    line = ["calibrate", "bend", str(CASES / "no-size.csv"), "--out", str(tmp_path / "twin.toml")]
    printed = " ".join(CliRunner().invoke(main, line, catch_exceptions=False).stdout.split())
    assert "cannot predict a payload" in printed and "hang a known weight" in printed
    twin = load_twin(tmp_path / "twin.toml")
    assert (twin.beam.length, twin.beam.mass) == (Beam().length, Beam().mass) and not twin.calibration.predicts_payload
    assert {"beam.bending_stiffness", "beam.moment_per_pressure"} <= set(twin.calibration.undetermined)
    assert math.degrees(twin.calibration.error) < 0.5


def test_a_ballooning_plateau_is_followed_and_the_twin_runs():
    fitted = calibrate("bend", CASES / "pressure-plateau.csv")
    assert fitted.rmse_deg < 3
    env = gym.make("softtwin/BendTrack-v0", rig=fitted.twin, payload=0.0)
    env.reset(seed=0)
    assert all(np.isfinite(env.step(np.ones(1, "f"))[0]).all() for _ in range(100))


def test_a_mounting_that_changes_between_poses_is_used(tmp_path):
    assert calibrate("bend", CASES / "base-angle-varies.csv").rmse_deg < 2
    pressure, _, _, random = loads()
    mountings = random.choice([-90, -45, 0, 45], len(pressure))
    pairs = zip(np.radians(mountings), pressure, strict=True)
    angles = [BEAM.replace(base_angle=base).equilibrium(level).angle(BEAM.length) + 0.4 for base, level in pairs]
    columns = {"base_angle [deg]": mountings, "pressure [Pa]": pressure, "tip_angle [rad]": angles}
    twin = calibrate("bend", save(tmp_path / "poses.csv", columns), start=START).twin
    assert twin.beam.bending_stiffness == pytest.approx(4e-3, rel=0.01)
    assert twin.pose_sensor.offset == pytest.approx(0.4, abs=0.002)


@pytest.mark.parametrize(("offset", "gain"), [(1.0, -1.0), (-0.3, 0.6)])
def test_loads_show_the_sign_and_the_gain_of_a_sensor(tmp_path, offset, gain):
    pressure, payload, columns, random = loads()
    angle = gain * BEAM.equilibrium(pressure, payload).angle(BEAM.length) + offset + random.normal(0, 1e-3, 40)
    twin = calibrate("bend", save(tmp_path / "poses.csv", columns | {"tip_angle [rad]": angle}), start=START).twin
    assert twin.pose_sensor.gain == pytest.approx(gain, rel=0.03)
    assert twin.beam.bending_stiffness == pytest.approx(4e-3, rel=0.04)


def test_a_rest_shape_is_fitted_only_once_the_zero_is_known(tmp_path):
    pressure = np.linspace(0, 80e3, 30)
    angle = BEAM.replace(rest_curvature=3.0).equilibrium(pressure).angle(BEAM.length)
    log = save(tmp_path / "poses.csv", {"pressure [Pa]": pressure, "tip_angle [rad]": angle})
    start = START.replace(beam={"bending_stiffness": 4e-3})
    unknown = calibrate("bend", log, start, freeze=["bending_stiffness"])
    assert unknown.twin.beam.rest_curvature == 0 and unknown.estimates["beam.rest_curvature"].held
    assert unknown.estimates["pose_sensor.offset"].depends_on == ("beam.rest_curvature",)
    known = calibrate("bend", log, start, freeze=["bending_stiffness", "offset"])
    assert known.twin.beam.rest_curvature == pytest.approx(3.0, rel=0.01)


@pytest.mark.parametrize("start", [START, None])
@pytest.mark.parametrize(("turn", "mirror", "origin"), [(0.0, False, 0j), (1.2, True, 0.4 - 0.7j)])
def test_a_tip_position_with_no_angle_is_enough(tmp_path, start, turn, mirror, origin):
    def log(seed):
        pressure, payload, columns, _ = loads(seed)
        tip = BEAM.equilibrium(pressure, payload).position(BEAM.length) @ [1, -1j if mirror else 1j]
        tip = tip * np.exp(1j * turn) + origin
        return save(tmp_path / f"{seed}.csv", columns | {"tip_x [m]": tip.real, "tip_y [m]": tip.imag})

    fitted = calibrate("bend", log(0), start=start)
    assert fitted.tip_rmse_mm < 0.1 and validate(fitted.twin, log(1)).scores.tip_rmse_mm < 0.2
    assert fitted.twin.beam.bending_stiffness == pytest.approx(4e-3, rel=0.05)


def test_markers_along_an_actuator_show_its_rest_shape_and_their_own_places(tmp_path):
    pressure, payload, columns, random = loads()
    places = [0.035, 0.07, 0.095, 0.12]
    points = BEAM.replace(rest_curvature=5.0).equilibrium(pressure, payload).position(places)
    points = points + random.normal(0, 5e-5, points.shape)
    for k in range(4):
        columns |= {f"marker{k + 1}_x [m]": points[:, k, 0], f"marker{k + 1}_y [m]": points[:, k, 1]}
    twin = calibrate("bend", save(tmp_path / "markers.csv", columns), start=START).twin
    np.testing.assert_allclose([along for along, _ in twin.calibration.markers], places[:3], atol=1e-3)
    assert twin.beam.rest_curvature == pytest.approx(5.0, rel=0.1)


def test_markers_along_a_trunk_tell_its_segments_apart_in_a_frame_with_z_up():
    segments = [Segment(length=0.1, bending_stiffness=value) for value in (0.03, 0.012)]
    trunk, random = Trunk(segments=segments), np.random.default_rng(0)
    pressures, payload = random.uniform(0, 50e3, (60, 6)), random.choice([0, 0.05], 60)
    points = trunk.equilibrium(pressures, payload).position([0.05, 0.1, 0.15, 0.2]) * [1, 1, -1] + [0.3, -0.2, 1.1]
    outputs = np.hstack([points[:, -1], np.full((60, 2), np.nan)])
    trial = Trial("poses", "trunk", None, pressures, payload, outputs, markers=points[:, :-1])
    twin = calibrate("trunk", [trial], start=TrunkTwin(trunk=Trunk(segments=[Segment(length=0.1)] * 2))).twin
    assert twin.pose_sensor.gain == (1, 1, -1)
    np.testing.assert_allclose(twin.pose_sensor.offset, [0.3, -0.2, 1.1], atol=1e-3)
    np.testing.assert_allclose([each.bending_stiffness for each in twin.trunk.segments], [0.03, 0.012], rtol=0.03)
    np.testing.assert_allclose([each[0] for each in twin.calibration.markers], [0.05, 0.1, 0.15], atol=1e-3)


def test_an_arm_whose_sensor_counts_one_axis_backwards():
    pressures = np.random.default_rng(0).uniform(0, 20e3, (60, 3))
    poses = Arm().equilibrium(pressures) * [1, -1] + [0.1, 0.5]
    twin = calibrate("arm", [Trial("poses", "arm", None, pressures, np.zeros(60), poses)], start=ArmTwin()).twin
    assert twin.pose_sensor.gain == (1, -1) and twin.arm.rest_pose == (0, 0)
    np.testing.assert_allclose(
        [*twin.pose_sensor.offset, *twin.arm.bellow_angles], [0.1, 0.5, *Arm().bellow_angles], atol=0.01
    )


def test_a_fit_that_explains_little_is_a_failure_and_writes_nothing(tmp_path):
    pressure, _, _, random = loads(count=200)
    log = save(tmp_path / "noise.csv", {"pressure [Pa]": pressure, "tip_angle [deg]": random.normal(0, 20, 200)})
    result = CliRunner().invoke(main, ["calibrate", "bend", str(log), "--out", str(tmp_path / "twin.toml")])
    assert result.exit_code == 1 and "explains only" in result.stderr and not (tmp_path / "twin.toml").exists()


def test_the_twin_knows_its_range_and_tasks_stay_within_it(tmp_path):
    line = ["calibrate", "bend", str(CASES / "clean.csv"), "--start", str(tmp_path / "start.toml"), "--since", "8"]
    BendTwin().save(tmp_path / "start.toml")
    facts = json.loads(CliRunner().invoke(main, [*line, "--out", str(tmp_path / "t.toml"), "--json"]).stdout)
    twin, (trial,) = load_twin(facts["twin"]), load_trials(CASES / "clean.csv", "bend")
    highest = trial.pressures[trial.time >= 8].max()
    assert twin.fitted_pressure == pytest.approx(highest, rel=0.01) and twin.pneumatics.max_pressure == 100e3
    assert "pressure reaches" in validate(twin, CASES / "clean.csv").scores.outside_range[0]
    for each, limit in ((twin, highest), (twin.replace(calibration={"range": {"pressure": (0, 70e3)}}), 70e3)):
        env = gym.make("softtwin/BendTrack-v0", rig=each)
        env.reset(seed=0)
        for _ in range(50):
            env.step(np.ones(1, "f"))
        assert env.unwrapped.task_env.reading.setpoints[0, 0] == pytest.approx(limit, rel=0.01)
    with pytest.raises(SofttwinError, match="no samples to fit from 99 s"):
        calibrate("bend", CASES / "clean.csv", since=99)


def test_a_learned_residual_runs_in_the_rig_as_in_the_replay_and_fades_outside_its_range(tmp_path):
    def record(twin, seed, top=40e3):
        rig, levels = twin.rig(), np.random.default_rng(seed).uniform(0, top, 41)
        first = rig.reset(0)
        readings = [first, *(rig.step([[each]]) for each in np.interp(np.arange(2000) / 50, np.arange(41), levels))]
        time, pressures, pose = (
            np.concatenate([getattr(r, name) for r in readings]) for name in ("time", "pressures", "pose")
        )
        return Trial("log", "bend", time, pressures, 0 * time, np.pad(pose, ((0, 0), (0, 2)), constant_values=np.nan))

    def warped(trial):
        """A sensor with a ripple, which no law of the twin has."""
        return trial.map_arrays(
            lambda name, values: values + 0.02 * np.sin(7 * values) if name == "outputs" else values
        )

    plain = BendTwin().replace(pose_sensor={"delay": 0.03})
    fitted = calibrate("bend", [warped(record(plain, 0))], start=plain)
    fitted.save(tmp_path / "twin.toml")
    twin = load_twin(tmp_path / "twin.toml")
    physics, unseen = twin.replace(learned=None), [warped(record(plain, 1))]
    assert validate(twin, unseen).scores.rmse_deg < 0.5 * validate(physics, unseen).scores.rmse_deg
    on_rig = [record(twin, 1)]
    assert validate(twin, on_rig).scores.rmse_deg < 0.4 * validate(physics, on_rig).scores.rmse_deg
    rigs = [each.rig() for each in (twin, physics)]
    for rig in rigs:
        rig.reset(0)
        for _ in range(150):
            rig.step([[90e3]])
    assert rigs[0].true_state().pose == rigs[1].true_state().pose
    assert calibrate("bend", [record(plain, 0)], start=plain).twin.learned is None
