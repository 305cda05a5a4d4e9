"""Markers that slip on their body, and markers along the robot."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from softtwin.data.export import export_csv
from softtwin.data.mapping import Mapping
from softtwin.errors import SofttwinError
from softtwin.lab.importing.log import import_log

TIME = np.arange(400) / 100
ANGLE = 1e-9 + 0.8 * (1 - np.cos(2 * TIME))
BASE = np.array([[0, 30, 0], [0, -15, 26], [0, -15, -26], [0, 0, 0]]) / 1e3
SWAY = Rotation.from_rotvec(np.outer(np.sin(TIME), [0.2, 0.1, 0.3]))


def arc(length):
    """The path of the point at this distance along an actuator of 0.1 m."""
    return (
        0.1 * np.column_stack([np.sin(10 * length * ANGLE), 1 - np.cos(10 * length * ANGLE), 0 * TIME]) / ANGLE[:, None]
    )


@pytest.fixture
def track(tmp_path):
    def track(paths, sway=SWAY, noise=0.0):
        markers = np.stack([sway.apply(np.broadcast_to(path, (400, 3)).copy()) + 1 for path in paths], axis=1)
        np.save(tmp_path / "take.npy", markers + np.random.default_rng(0).normal(0, noise, markers.shape))
        return tmp_path / "take.npy"

    return track


def roles(**indices):
    markers = {role: [f"data.{index}" for index in group] for role, group in indices.items()}
    return {"robot": "bend", "rate": 100, "length_unit": "m", "markers": markers}


def test_a_still_tip_stays_still_when_a_base_marker_slips(read, caplog):
    log = read("base-marker-slips.npy", **roles(base=range(3), tip=range(3, 6)) | {"length_unit": "mm"})
    assert np.ptp(log.channels["tip"], axis=0).max() < 1e-9 and np.ptp(log.channels["pose"]) < 1e-9
    assert "data.2 slips by 0.7 mm" in caplog.text


@pytest.mark.parametrize(("count", "moving"), [(3, False), (4, False), (4, True), (3, True)])
def test_a_slip_is_named_and_is_removed_where_the_others_allow(read, track, caplog, count, moving):
    base = [*BASE[:count]]
    base[0] = base[0] + np.outer(TIME > 2, [0.001, 0.0015, 0])
    path = track([*base, arc(0.1)], SWAY if moving else Rotation.identity(), noise=1e-5)
    log = read(path, **roles(base=range(count), tip=[count]))
    assert "the marker data.0 slips" in caplog.text
    removed = abs(log.channels["tip"] - arc(0.1)[:, :2]).max() < 6e-4
    assert removed == (count > 3 or not moving) == ("The others give" in caplog.text)


@pytest.mark.parametrize("sway", [SWAY, Rotation.identity()])
def test_noise_is_not_a_slip(read, track, caplog, sway):
    read(track([*BASE[:3], arc(0.1)], sway, noise=2e-4), **roles(base=range(3), tip=[3]))
    assert "slips" not in caplog.text


def test_one_tip_marker_gives_a_position_and_no_angle(read, track):
    log = read(track([*BASE, arc(0.1)]), **roles(base=range(4), tip=[4]))
    assert "pose" not in log.channels and "body_markers" not in log.channels
    np.testing.assert_allclose(log.channels["tip"], arc(0.1)[:, :2], atol=1e-9)


def test_markers_along_the_body_are_named_or_found(read, track, caplog):
    hidden = np.where(TIME[:, None] == 1, np.nan, arc(0.05))
    hand = np.array([0.05, 0.01, 0]) + 0.01 * np.sin(7.3 * TIME)[:, None]
    path = track([*BASE[:3], arc(0.1), arc(0.075), [0.05, -0.01, 0], arc(0.025), hand, hidden, arc(0.1) + 0.5])
    expected = np.stack([arc(0.025), hidden, arc(0.075)], axis=1)
    np.testing.assert_allclose(
        read(path, **roles(base=range(3), tip=[3])).channels["body_markers"], expected, atol=1e-9
    )
    assert "data.6, data.8, data.4" in caplog.text
    log = read(path, **roles(base=range(3), tip=[3], along=[8, 4]))
    np.testing.assert_allclose(log.channels["body_markers"], expected[:, 1:], atol=1e-9)
    assert "body_markers" not in read(path, **roles(base=range(3), tip=[3], along=[])).channels
    with pytest.raises(SofttwinError, match=r"unknown marker 'data\.10'"):
        read(path, **roles(base=range(3), tip=[3], along=[10]))


def test_markers_along_the_body_survive_an_export(read, track, tmp_path):
    path, mapping = track([*BASE[:3], arc(0.1), arc(0.05), arc(0.08)]), roles(base=range(3), tip=[3])
    import_log(path, tmp_path / "log.h5", Mapping(**mapping))
    assert "marker2_y [mm]" in export_csv(tmp_path / "log.h5", tmp_path / "log.csv")
    ours, again = read(path, **mapping), read(tmp_path / "log.csv", robot="bend")
    for name in ("body_markers", "markers", "tip"):
        np.testing.assert_allclose(again.channels[name], ours.channels[name], atol=1e-9)


def test_a_plain_table_may_leave_out_z(read, tmp_path):
    header = "pressure [kPa],marker1_x [mm],marker1_y [mm],Marker2_X [cm],Marker2_Y [cm]\n"
    (tmp_path / "log.csv").write_text(header + "0,50,0,10,0\n20,48,,9,3\n")
    expected = [[[0.05, 0, 0], [0.1, 0, 0]], [[np.nan] * 3, [0.09, 0.03, 0]]]
    np.testing.assert_allclose(read(tmp_path / "log.csv").channels["body_markers"], expected)
