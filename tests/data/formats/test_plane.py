"""An actuator's plane of bending is found from its motion, however the actuator stands in the file's frame."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

TIME = np.arange(300) / 100
Z_UP = Rotation.from_euler("x", 90, degrees=True)
ROLES = {
    "a lone body": {"tip": ["body"]},
    "two markers": {"tip": ["near", "far"]},
    "three markers on a base": {"base": ["root"], "tip": ["t0", "t1", "t2"]},
    "one marker on a base": {"base": ["root"], "tip": ["far"]},
}


def yaw(degrees):
    return Rotation.from_euler("y", degrees, degrees=True)


@pytest.fixture
def take(tmp_path):
    def take(stand, most=1.0, noise=5e-5):
        """Save an arc of 0.1 m that is turned by `stand`. Return the file, the tip's angle and its position."""
        angle = 1e-9 + most * (1 - np.cos(2 * TIME)) / 2
        tip = 0.1 * np.column_stack([np.sin(angle), 1 - np.cos(angle), 0 * TIME]) / angle[:, None]
        turn, random = Rotation.from_rotvec(np.outer(angle, [0, 0, 1])), np.random.default_rng(0)
        places = {"body": [0, 0, 0], "far": [0, 0, 0], "near": [-30, 0, 0]}
        places |= {"t0": [0, 20, 0], "t1": [0, -10, 17], "t2": [0, -10, -17]}
        paths = {name: tip + turn.apply(np.divide(place, 1e3)) for name, place in places.items()} | {"root": 0 * tip}
        columns = {"time [s]": TIME}
        for name, path in paths.items():
            path = stand.apply(path) + np.array([0.4, 0.9, 0.2]) + random.normal(0, noise, path.shape)
            columns |= {f"{name} {axis} [m]": each for axis, each in zip("XYZ", path.T, strict=True)}
        quaternions = (stand * turn * Rotation.from_rotvec([1, 2, 0])).as_quat()
        columns |= {f"body Q{axis}": each for axis, each in zip("XYZW", quaternions.T, strict=True)}
        pd.DataFrame(columns).to_csv(tmp_path / "take.csv", index=False)
        return tmp_path / "take.csv", angle, tip[:, :2]

    return take


@pytest.mark.parametrize("roles", ROLES)
@pytest.mark.parametrize("most", [0.15, -1.0, 4.0])
@pytest.mark.parametrize("stand", [yaw(35), yaw(-120), Z_UP * yaw(160)])
def test_a_turned_actuator_keeps_its_angle_and_its_up(read, take, caplog, roles, most, stand):
    path, angle, tip = take(stand, most)
    log = read(path, robot="bend", markers=ROLES[roles])
    if roles != "one marker on a base":
        np.testing.assert_allclose(log.channels["pose"][:, 0], angle, atol=0.02)
    if "base" in ROLES[roles]:
        np.testing.assert_allclose(log.channels["tip"], tip, atol=1e-3)
    assert "by the tip's motion" in caplog.text and "starts out" not in caplog.text


@pytest.mark.parametrize("roles", ROLES)
@pytest.mark.parametrize("most", [1e-9, 0.02, 1.0])
def test_noise_does_not_turn_the_files_own_plane(read, take, caplog, roles, most):
    read(take(yaw(0), most, 2e-5)[0], robot="bend", markers=ROLES[roles])
    assert "--axes" not in caplog.text


def test_an_actuator_along_minus_x_or_hanging_is_named(read, take, caplog):
    path, angle, _ = take(yaw(180))
    np.testing.assert_allclose(
        read(path, robot="bend", markers={"tip": ["body"]}).channels["pose"][:, 0], angle, atol=1e-6
    )
    assert "taken as the file's -x" in caplog.text
    pose = read(path, robot="bend", markers=ROLES["two markers"]).channels["pose"][:, 0]
    np.testing.assert_allclose(np.exp(1j * pose), np.exp(1j * (np.pi - angle)), atol=0.02)
    assert "give --axes -x,y" in caplog.text
    read(take(Rotation.from_euler("z", -90, degrees=True))[0], robot="bend", markers={"tip": ["body"]})
    assert "roughly -90 deg" in caplog.text


def test_axes_that_the_motion_leaves_are_corrected_in_the_output(read, take, caplog):
    path, angle, _ = take(yaw(14))
    read(path, robot="bend", markers={"tip": ["body"], "axes": ["x", "y"]})
    axes = re.search(r"moves 14 deg out .* --axes (\S+)", caplog.text)[1].split(",")
    caplog.clear()
    log = read(path, robot="bend", markers={"tip": ["body"], "axes": axes})
    np.testing.assert_allclose(log.channels["pose"][:, 0], angle, atol=1e-4)
    assert "--axes" not in caplog.text
