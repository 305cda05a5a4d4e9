"""From a lab's columns, markers and clocks to a log in SI."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from softtwin.data.mapping import Mapping, read_log
from softtwin.data.trials import load_trials
from softtwin.errors import SofttwinError

TIME = np.arange(200) / 100
BASE = np.array([[30.0, 0, 0], [-15, 26, 0], [-15, -26, 0], [0, 0, 0]])


@pytest.fixture
def save(tmp_path):
    def save(columns, name="log.csv"):
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


def marker_columns(**markers):
    columns = {f"{name} {axis} [mm]": path[:, k] for name, path in markers.items() for k, axis in enumerate("XYZ")}
    return {"time [s]": TIME} | columns


def test_rules_rename_scale_and_switch(save):
    path = save({"t": [0, 10, 20], "P": [1.0, 1.5, 2.0], "k": [0.0, 1.0, 2.0]})
    columns = {"time": "t [ms]", "pressure": "P [bar]", "tip_angle": "-0.1 * k [rad]", "payload": "5 g from 10 ms"}
    log = read_log(path, Mapping(columns=columns, pressure="absolute", atmosphere="1 bar"))
    np.testing.assert_allclose(log.channels["pressures"][:, 0], [0, 5e4, 1e5])
    np.testing.assert_allclose(log.channels["pose"][:, 0], [0, -0.1, -0.2])
    np.testing.assert_allclose(log.channels["payload"], [0, 0.005, 0.005])


def test_an_arm_pose_ignores_a_moving_base_and_a_hidden_marker(save):
    pose = np.column_stack([0.4 * np.sin(3 * TIME), -0.3 * TIME])
    tilt, sway = Rotation.from_euler("xy", pose), Rotation.from_euler("z", 0.2 * TIME[:, None])
    base = {f"b{k}": sway.apply(point) + 50 * TIME[:, None] + 7 for k, point in enumerate(BASE)}
    tip = {
        f"t{k}": (sway * tilt).apply(np.add(point, [0, 0, 300])) + 50 * TIME[:, None] + 7
        for k, point in enumerate(BASE)
    }
    tip["t0"][50:60] = 0.0
    for name in ("t1", "t2"):
        tip[name][100] = np.nan
    log = read_log(save(marker_columns(**base, **tip)), Mapping(robot="arm", markers={"base": [*base], "tip": [*tip]}))
    pose[100] = np.nan
    np.testing.assert_allclose(log.channels["pose"], pose, atol=1e-9)
    assert np.isnan(log.channels["markers"][55, 4]).all()


def test_a_bend_is_followed_past_a_half_turn_in_its_own_plane(save):
    angle = 2.5 * TIME
    ray = np.column_stack([np.cos(angle), 0.6 * np.sin(angle), -0.8 * np.sin(angle)])
    path = save(marker_columns(near=80 * ray, far=100 * ray))
    log = read_log(path, Mapping(robot="bend", markers={"tip": ["near", "far"], "axes": ["x", "3y - 4z"]}))
    np.testing.assert_allclose(log.channels["pose"][:, 0], angle, atol=1e-9)
    np.testing.assert_allclose(log.channels["tip"], 0.1 * np.column_stack([np.cos(angle), np.sin(angle)]), atol=1e-9)
    for axes, words in ((["x", "y"], "out of the twin's x-y plane"), (["x", "-x"], "different"), (["x", "up"], "up")):
        with pytest.raises(SofttwinError, match=words):
            read_log(path, Mapping(robot="bend", markers={"tip": ["near", "far"], "axes": axes}))


def test_a_pose_log_on_another_clock_is_merged(save):
    random = np.random.default_rng(0)
    knots = random.uniform(0, 50, 60)

    def pressure(time):
        return np.interp(time, 0.4 * np.arange(60), knots)

    ours, theirs = np.sort(random.uniform(0, 20, 900)), np.arange(1, 22, 1 / 120)
    theirs = theirs[(theirs < 10) | (theirs > 11)]
    path = save({"time [s]": ours, "pressure [kPa]": pressure(ours)})
    save({"time [s]": theirs + 123.456, "tip_angle [deg]": 2 * pressure(theirs)}, "pose.csv")
    log = read_log(path, Mapping(merge={"file": "pose.csv"}))
    assert log.notes["merge_offset"] == pytest.approx(123.456, abs=0.003)
    angle, unseen = np.degrees(log.channels["pose"][:, 0]), (ours < 0.99) | (abs(ours - 10.5) < 0.49)
    assert np.isnan(angle[unseen]).all() and np.isnan(angle).sum() < unseen.sum() + 6
    assert np.nanmax(abs(angle - 2 * pressure(ours))) < 1.5

    save({"time [s]": theirs, "tip_angle [deg]": random.normal(size=len(theirs))}, "pose.csv")
    with pytest.raises(SofttwinError, match="do not move together"):
        read_log(path, Mapping(merge={"file": "pose.csv"}))


def test_episodes_and_pauses_split_a_log_and_missing_pressures_are_bridged(save):
    time, episode = np.concatenate([TIME, TIME + 30, TIME]), np.repeat([0, 0, 1], 200)
    pressure = np.where(np.arange(600) == 10, np.nan, time)
    path = save({"time [s]": time, "episode": episode, "pressure [kPa]": pressure, "tip_angle [rad]": time})
    trials = load_trials(path, "bend")
    assert [(len(trial), trial.time[0]) for trial in trials] == [(200, 0), (200, 30), (200, 0)]
    assert trials[0].pressures[10, 0] == pytest.approx(100)


def cycles(time):
    """Six cycles of 4 s between two rests."""
    return 30 * (1 - np.cos(np.pi * time / 2)) * ((time > 0) & (time < 24))


def test_a_cyclic_test_is_merged_only_if_the_logs_show_which_cycle_is_which(save):
    theirs, ours = np.arange(-4, 28, 1 / 120), np.arange(-2, 26, 0.02)
    save({"time [s]": theirs + 7.3, "tip_angle [deg]": cycles(theirs) ** 1.2}, "pose.csv")
    path = save({"time [s]": ours, "pressure [kPa]": cycles(ours)})
    log = read_log(path, Mapping(merge={"file": "pose.csv", "rate": 120}))
    assert log.notes["merge_offset"] == pytest.approx(7.3, abs=0.01) and "rate" not in log.notes

    path = save({"time [s]": ours[400:1000], "pressure [kPa]": cycles(ours[400:1000])})
    with pytest.raises(SofttwinError, match=r"several offsets.* 7\.[23]\d\d s.* 11\.[23]\d\d s.*offset ="):
        read_log(path, Mapping(merge={"file": "pose.csv"}))
    log = read_log(path, Mapping(merge={"file": "pose.csv", "offset": "7.3 s"}))
    np.testing.assert_allclose(np.degrees(log.channels["pose"][:, 0]), cycles(ours[400:1000]) ** 1.2, atol=0.02)


def test_another_take_with_a_similar_rhythm_is_not_merged(save):
    time = np.arange(0, 20, 0.02)
    save({"time [s]": time, "tip_angle [deg]": 20 * np.sin(0.9 * time) + 8 * np.sin(2.3 * time)}, "pose.csv")
    path = save({"time [s]": time, "pressure [kPa]": 40 + 15 * np.sin(0.95 * time) + 15 * np.sin(1.57 * time)})
    with pytest.raises(SofttwinError, match=r"do not move together.*best offset.*offset ="):
        read_log(path, Mapping(merge={"file": "pose.csv"}))
