"""The pose from an ArUco tag, on rendered pictures."""

import json
from contextlib import closing

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from scipy.spatial.transform import Rotation

from benchmarks import tags
from benchmarks.tags import Scene, Webcam, arm_sheet, pose_after, set_up, tag_sheet
from softtwin.cli import main
from softtwin.errors import InvalidValueError, RigError
from softtwin.hw.config import Setup
from softtwin.hw.drivers import Clock, Sample
from softtwin.hw.monitor import SensorMonitor
from softtwin.hw.opening import open_pose

TIP, RADIUS = np.array([0, 0, tags.LENGTH]), f'radius = "{tags.LENGTH} m"'


@pytest.fixture(autouse=True)
def any_frame_rate(monkeypatch):
    """A loaded computer may render slowly."""
    monkeypatch.setattr("softtwin.hw.cameras.group.SLOWEST", 0.0)
    monkeypatch.setattr("softtwin.lab.bringup.tags._PATIENCE", 60.0)


@pytest.mark.parametrize(
    ("robot", "base", "most"), [("arm", False, 0.006), ("arm", True, 0.006), ("trunk", False, 2e-3)]
)
def test_the_pose_is_right(robot, base, most):
    assert abs(tags.errors(robot, 6, base)).max() < most


def test_the_pose_does_not_flip_where_the_tag_faces_the_camera(tmp_path):
    scene = Scene(TIP, tilt=0.4)
    Webcam.show(scene, arm_sheet(0, 0))
    with closing(open_pose(set_up(tmp_path / "rig.toml", "arm", RADIUS), None, None)) as driver:
        poses = np.array([-0.4, 0.4])[:, None] * np.linspace(0.4, 1, 6)
        for alpha in poses.ravel():
            np.testing.assert_allclose(
                pose_after(driver, Webcam.show(scene, arm_sheet(alpha, 0))), (alpha, 0), atol=8e-3
            )


def test_a_view_that_leaves_the_frame_in_doubt_is_refused(tmp_path):
    Webcam.show(Scene(TIP, tilt=0.1, distance=0.9), arm_sheet(0, 0))
    with pytest.raises(InvalidValueError, match="which way the tag is tilted"):
        set_up(tmp_path / "rig.toml", "arm", RADIUS)


def test_a_hidden_tag_a_double_and_a_moved_camera_vent_the_rig(tmp_path):
    scene, base = Scene(TIP), tag_sheet(1, tags.BASE, np.eye(3), tags.BASE_PLACE)
    Webcam.show(scene, base)
    keys = f"{RADIUS}\npivot = {[f'{-each} m' for each in tags.BASE_PLACE]}"
    setup = set_up(tmp_path / "rig.toml", "arm", keys, f'base_id = 1\nbase_size = "{tags.BASE} m"')
    moved = Scene(TIP + np.array([0.005, 0, 0]))
    views = [(scene, [base], "is lost"), (scene, [arm_sheet(0.3, 0), arm_sheet(-0.3, 0)], "is lost")]

    class Vented:
        def read(self):
            return Sample(Clock().now(), np.zeros(3))

    with closing(open_pose(setup, None, None)) as driver:
        monitor = SensorMonitor(setup, Vented(), driver, None, Clock(), lambda: 0.0)
        for view, sheets, cause in [*views, (moved, [base, arm_sheet(0, 0)], "has moved")]:
            assert abs(pose_after(driver, Webcam.show(scene, arm_sheet(0, 0)))).max() < 0.01  # The base may be hidden.
            assert np.isnan(pose_after(driver, Webcam.show(view, *sheets), 0.5))
            with pytest.raises(RigError, match=f"the pose stopped.*({cause}|frozen)"):
                monitor.reading(0.0, np.zeros(3))
            assert cause in driver._body._lost


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[pose.tag]\n", '[pose.tag]\ndictionary = "4x4_5"\n', "Did you mean '4x4_50'"),
        ("[pose.tag]\n", "[pose.tag]\nid = 50\n", "only the ids 0 to 49"),
        ("[640, 480]", "[1280, 720]", "gives 640 by 480 pixels"),
        ("focal_length", "# ", "must set pose.tag.focal_length"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, old, new, cause):
    Webcam.show(Scene(TIP))
    (tmp_path / "rig.toml").write_text(tags.RIG.format(robot="arm", pose=RADIUS, tag="").replace(old, new))
    assert cause in CliRunner().invoke(main, ["rig", "tag", str(tmp_path / "rig.toml")]).output


def test_the_commands_print_keys_that_the_file_takes(tmp_path):
    scene, random = Scene(TIP, tilt=0.0, distance=0.4), np.random.default_rng(0)
    squares = np.pad(np.indices((7, 10)).sum(axis=0) % 2, 1, constant_values=1)
    board = np.kron(30 + 195 * squares, np.ones((20, 20))).astype(np.uint8)
    for number in range(8):
        turn, place = Rotation.from_rotvec(random.uniform(-0.5, 0.5, 3)).as_matrix(), random.uniform(-0.04, 0.04, 3)
        cv2.imwrite(str(tmp_path / f"{number}.png"), scene.exposed(scene.picture((board, 0.22, turn, TIP + place))))
    lens = json.loads(CliRunner().invoke(main, ["rig", "lens", str(tmp_path), "--json"]).stdout)
    assert lens["focal_length"] == pytest.approx([tags.FOCAL] * 2, rel=0.03)
    assert lens["distortion"][0] == pytest.approx(tags.DISTORTION[0], abs=0.03)

    path, scene = tmp_path / "rig.toml", Scene(TIP)
    path.write_text(tags.RIG.format(robot="arm", pose=RADIUS, tag=""))
    with pytest.raises(InvalidValueError, match="softtwin rig tag"):
        open_pose(Setup.load(path), None, None)
    Webcam.show(scene, arm_sheet(0, 0))
    keys = CliRunner().invoke(main, ["rig", "tag", str(path)]).stdout.partition("\n")[2]
    path.write_text(tags.RIG.format(robot="arm", pose=RADIUS, tag=keys))
    assert Setup.load(path).hardware.pose.tag.position == pytest.approx(scene.turn @ TIP + scene.shift, abs=2e-3)
