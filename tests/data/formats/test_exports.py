"""The text exports of motion-capture systems, and the pose that their rigid bodies give."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from softtwin.errors import SofttwinError

CASES = Path(__file__).parent / "cases"
TIME = np.arange(50) / 100
POSE = np.column_stack([0.8 * np.sin(5 * TIME), -0.9 * TIME])
SWAY = Rotation.from_rotvec(np.outer(TIME, [0.3, -0.2, 0.5]))
ORIGIN = [900.0, -400, 700] + 80 * TIME[:, None]
MOUNTS = Rotation.from_rotvec([[0.4, 2.0, -1.0], [-2.5, 0.3, 0.9]])


def arm(sway=SWAY, origin=ORIGIN):
    """The arm's base and link in mm, each with an arbitrary frame of its own."""
    link = sway * Rotation.from_euler("YX", POSE[:, ::-1])
    return {"base": (origin, sway * MOUNTS[0]), "link": (origin + link.apply([0, 0, 300]), link * MOUNTS[1])}


def text(head, columns, separator=","):
    rows = [["" if np.isnan(cell) else f"{cell:.12g}" for cell in row] for row in np.column_stack(columns)]
    return "".join(separator.join(row) + "\n" for row in [*head, *rows])


def motive(bodies, order):
    axes = "XYZW" if order == "Quaternion" else order
    settings = f"Format Version,1.23,Export Frame Rate,100,Rotation Type,{order},Length Units,Centimeters"
    names = [name for name in bodies for _ in axes + "XYZ"]
    head = [
        [settings],
        [],
        ["", "Type"] + ["Rigid Body"] * len(names),
        ["", "Name", *names],
        ["", "ID"] + ["7"] * len(names),
    ]
    head += [["", ""] + (["Rotation"] * len(axes) + ["Position"] * 3) * len(bodies)]
    head += [["Frame", "Time (Seconds)", *(axes + "XYZ") * len(bodies)]]
    columns = [np.arange(50), TIME]
    for position, turn in bodies.values():
        columns += [turn.as_quat() if "W" in axes else turn.as_euler(order, degrees=True), position / 10]
    return text(head, columns)


def vicon(bodies, title, unit):
    axes, units = (["RX", "RY", "RZ"], [unit] * 3) if unit else (["RX", "RY", "RZ", "RW"], [""] * 4)
    prefix = "Global Angle " + "(Quaternion) " * (not unit) if title == "Objects" else ""
    names = [cell for name in bodies for cell in [f"{prefix}Arm:{name}"] + [""] * (len(axes) + 2)]
    head = [[title], ["100"], ["", "", *names], ["Frame", "Sub Frame", *[*axes, "TX", "TY", "TZ"] * len(bodies)]]
    head += [["", "", *[*units, "mm", "mm", "mm"] * len(bodies)]]
    columns = [np.arange(50) + 301, np.zeros(50)]
    for position, turn in bodies.values():
        columns += [turn.as_rotvec(degrees=unit == "deg") if unit else turn.as_quat(), position]
    return text(head, columns)


def qualisys(bodies, timed, spaced):
    head = [["NO_OF_FRAMES", "50"], ["FREQUENCY", "100"], ["DATA_INCLUDED", "6D"], ["BODY_NAMES", *bodies]]
    columns = [np.arange(50) + 1, TIME] * timed
    for position, turn in bodies.values():
        by_columns = turn.as_matrix().swapaxes(1, 2).reshape(-1, 9)
        columns += [position, turn.as_euler("XYZ", degrees=True), TIME, by_columns] + [TIME * np.nan] * spaced
    return text(head, columns, "\t")


WRITERS = {
    **{f"Motive {o}": lambda b, o=o: motive(b, o) for o in ("Quaternion", "XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX")},
    "Tracker": lambda bodies: vicon(bodies, "Objects", "rad"),
    "Tracker with quaternions": lambda bodies: vicon(bodies, "Objects", ""),
    "Nexus": lambda bodies: vicon(bodies, "Segments", "deg"),
    **{f"Qualisys {t} {s}": lambda b, t=t, s=s: qualisys(b, t, s) for t in (0, 1) for s in (0, 1)},
}


@pytest.mark.parametrize("system", WRITERS)
def test_a_tracked_body_gives_the_pose_with_or_without_a_base(read, tmp_path, system):
    path, unit = tmp_path / "take.csv", "mm" if "Qualisys" in system else None
    path.write_text(WRITERS[system](arm()))
    log = read(path, robot="arm", length_unit=unit, markers={"base": ["base"], "tip": ["link"]})
    np.testing.assert_allclose(log.channels["pose"], POSE, atol=1e-8)
    np.testing.assert_allclose(log.channels["time"], TIME, atol=1e-9)
    np.testing.assert_allclose(log.channels["markers"][:, 0], ORIGIN / 1e3)

    path.write_text(WRITERS[system]({"link": arm(Rotation.identity(50), ORIGIN[:1])["link"]}))
    log = read(path, robot="arm", length_unit=unit, markers={"tip": ["link"]})
    np.testing.assert_allclose(log.channels["pose"], POSE, atol=1e-8)


@pytest.mark.parametrize("base", [[0, 0, 0], [2000, 500, 0]])
def test_one_body_gives_the_pose_of_the_actuator_and_the_trunk(read, tmp_path, caplog, base):
    angle = 1e-9 + 8 * TIME
    along, across = 100 * np.sin(angle) / angle, 100 * (1 - np.cos(angle)) / angle
    turn = Rotation.from_rotvec(np.outer(angle, [0, -1, 0])) * MOUNTS[1]
    (tmp_path / "take.csv").write_text(
        motive({"end": (base + np.column_stack([along, 0 * TIME, across]), turn)}, "XYZ")
    )
    log = read(tmp_path / "take.csv", robot="bend", markers={"tip": ["end"], "axes": ["x", "z"]})
    np.testing.assert_allclose(log.channels["pose"][:, 0], angle, atol=1e-7)
    if any(base):
        assert "tip" not in log.channels and "origin is not at its base" in caplog.text
    else:
        np.testing.assert_allclose(log.channels["tip"], np.column_stack([along, across]) / 1e3, atol=1e-9)
        log = read(tmp_path / "take.csv", robot="trunk", markers={"tip": ["end"], "axes": ["z", "-y"]})
        np.testing.assert_allclose(log.channels["pose"][:, [2, 0]], np.column_stack([along, across]) / 1e3, atol=1e-9)
        np.testing.assert_allclose(log.channels["angles"][:35], np.outer(angle[:35], [0, 1]), atol=1e-7)


def test_a_body_that_is_lost_is_missing_and_one_at_the_origin_is_not(read, tmp_path):
    lines = qualisys(arm(Rotation.identity(50), 0 * ORIGIN), True, False).splitlines()
    lines[24] = "\t".join(lines[24].split("\t")[:18] + ["0"] * 16)
    (tmp_path / "take.tsv").write_text("\n".join(lines))
    log = read(tmp_path / "take.tsv", robot="arm", length_unit="mm", markers={"base": ["base"], "tip": ["link"]})
    np.testing.assert_allclose(log.channels["pose"], np.where(TIME[:, None] == 0.2, np.nan, POSE), atol=1e-8)


def test_a_link_tracked_at_its_pivot_on_a_base_that_leaves_the_origin(read, tmp_path):
    origin, link = ORIGIN - ORIGIN[0], Rotation.from_euler("YX", POSE[:, ::-1])
    (tmp_path / "take.csv").write_text(motive({"base": (origin, SWAY), "link": (origin, SWAY * link)}, "Quaternion"))
    log = read(tmp_path / "take.csv", robot="arm", markers={"base": ["base"], "tip": ["link"]})
    np.testing.assert_allclose(log.channels["pose"], POSE, atol=1e-8)


def test_motive_cases(read, caplog):
    np.testing.assert_allclose(read("motive-blank-cell.csv").channels["markers"][0], [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]])
    np.testing.assert_allclose(read("motive-centimeters.csv").channels["markers"][[0, -1], 0, 0], [0.10, 0.49])
    log = read("motive-quaternion.csv", robot="bend", markers={"tip": ["link"]})
    np.testing.assert_allclose(log.channels["pose"][[0, -1], 0], [0, 0.39], atol=1e-5)
    assert "x is taken as the file's -z, and up as y" in caplog.text


def test_an_actuator_that_turns_out_of_the_given_plane_is_refused(read):
    with pytest.raises(SofttwinError, match="out of the twin's x-y plane"):
        read("motive-quaternion.csv", robot="bend", markers={"tip": ["link"], "axes": ["z", "x"]})


@pytest.mark.parametrize(
    ("name", "unit", "turn"), [("vicon-objects.csv", None, [0.1, 0.2, 0.3]), ("qtm-6d.tsv", "mm", [0, 0, 0])]
)
def test_body_cases(read, name, unit, turn):
    log = read(name, length_unit=unit)
    np.testing.assert_allclose(log.channels["markers"][:, :, 0], np.arange(100, 140)[:, None] / 1e3)
    np.testing.assert_allclose(Rotation.from_quat(log.channels["orientations"][:, 0]).as_rotvec(), [turn] * 40)


@pytest.mark.parametrize("rule", ["P1 [kPa]", "P1"])
def test_vicon_devices_keep_their_own_rate(read, rule):
    log = read("vicon-devices.csv", columns={"pressure": rule})
    np.testing.assert_allclose(log.channels["pressures"][:, 0], np.arange(12e3, 52e3, 500))
    np.testing.assert_allclose(log.channels["time"], np.arange(80) / 200)
    np.testing.assert_allclose(log.channels["markers"][:79, 1, 0], 0.1 + np.arange(79) / 2e3)
    assert log.notes["rate"] == 200 and read("vicon-devices.csv").notes["rate"] == 100


def test_a_hidden_marker_is_not_bridged_at_the_devices_rate(read, tmp_path):
    (tmp_path / "take.csv").write_text(
        (CASES / "vicon-devices.csv").read_text().replace("3,0,1,2,3,102,5,6", "3,0,1,2,3,,,")
    )
    markers = read(tmp_path / "take.csv", columns={"pressure": "P1"}).channels["markers"]
    assert np.flatnonzero(np.isnan(markers[:79, 1, 0])).tolist() == [3, 4, 5]


TRC = (
    "PathFileType\t4\t(X/Y/Z)\ta.trc\nDataRate\tCameraRate\tNumFrames\tNumMarkers\tUnits\n400\t400\t3\t2\tmm\n"
    "Frame#\tTime\troot\t\t\tend\t\t\n\t\tX1\tY1\tZ1\tX2\tY2\tZ2\n\n"
    "1\t0.000\t1\t2\t3\t4\t5\t6\n2\t0.002\t\t\t\t7\t8\t9\n3\t0.005\t1\t2\t3\t10\t11\t12\n"
)


def test_trc(read, tmp_path):
    (tmp_path / "a.trc").write_text(TRC)
    log = read(tmp_path / "a.trc")
    assert log.names == ["root", "end"]
    np.testing.assert_allclose(log.channels["time"], [0, 0.0025, 0.005])
    np.testing.assert_allclose(log.channels["markers"][1], [[np.nan] * 3, [0.007, 0.008, 0.009]])


def test_a_cut_last_line_is_dropped_and_named(read, tmp_path, caplog):
    (tmp_path / "a.trc").write_text(TRC[:-8])
    assert len(read(tmp_path / "a.trc")) == 2
    assert "line 9 is cut short" in caplog.text and "promises 3 frames" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("\t8\t", "\teight\t", "line 8: 'eight'"),
        ("\t11\t12", "\t11\t12\t5", "line 9: the row has more numbers"),
        ("\t4\t5", "\t1,004\t5", "line 7: '1,004'"),
        ("1\t0.000", "#REF!\t0.000", "line 7: '#REF!'"),
        ("400\t400", "fast\t400", "header is incomplete"),
        ("2\t0.002", "Paused\n2\t0.002", "line 8: text stands among"),
        ("11\t12\n", "11\t12\n" + TRC, "second export"),
    ],
)
def test_a_fault_in_an_export_is_named(read, tmp_path, old, new, words):
    (tmp_path / "a.trc").write_text(TRC.replace(old, new))
    with pytest.raises(SofttwinError, match=words):
        read(tmp_path / "a.trc")
