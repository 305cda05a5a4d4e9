"""The jobs do the same to a robot whatever its pose sensor's zero, sign and gain, and keep to its fitted pressure."""

import dataclasses
import math
from contextlib import closing

import numpy as np
import pytest

from softtwin.agents.vision.frames import FrameSet
from softtwin.data import Header, Recording, write_recording
from softtwin.envs import open_task
from softtwin.envs.drawing import draw, robot_sketch
from softtwin.envs.rigs import stand_in
from softtwin.envs.sensing import Sensing
from softtwin.errors import RigError
from softtwin.hw import approval
from softtwin.hw.config import Hardware, Setup
from softtwin.hw.markers.tracker import MarkerTracker
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.bringup.doctor import examine
from softtwin.lab.calibrate.subject import subject_of
from softtwin.lab.collect_bend import collect_bend
from softtwin.lab.excite import excite
from softtwin.lab.protocol_bend import Protocol
from softtwin.lab.reports.html import Picture
from softtwin.lab.show import show
from softtwin.robots.arm.collect import collect as collect_arm
from softtwin.robots.trunk.collect import collect as collect_trunk
from softtwin.sim import ArmTwin, BendTwin, TrunkTwin, load_twin

QUARTER = math.pi / 2
PLAIN = {
    "bend": BendTwin(),
    "arm": ArmTwin().replace(vision={"camera": {"width": 16, "height": 12}}),
    "trunk": TrunkTwin(),
}
SENSORS = {
    "bend": {"offset": QUARTER, "gain": -0.6},
    "arm": {"offset": (QUARTER, -QUARTER), "gain": (0.6, -1.0)},
    "trunk": {"offset": (1.0, -1.0, 1.0), "gain": (0.6, 0.6, -1.0)},
}
SHIFTED = {robot: twin.replace(pose_sensor=SENSORS[robot]) for robot, twin in PLAIN.items()}
TASKS = {"bend": "BendTrack", "arm": "ArmTrack", "trunk": "TrunkReach"}
every_robot = pytest.mark.parametrize("robot", PLAIN)


def fitted_to(twin, pressure):
    return twin.replace(calibration={"range": {"pressure": (0.0, pressure)}})


def read(path, *names):
    with Recording(path) as recording:
        return [recording[name][:] for name in names]


def look_alike(first, second):
    return (abs(np.asarray(first, float) - second) > 40).mean() < 2e-4


@pytest.mark.parametrize(("robot", "seconds"), [("bend", 30), ("arm", 60)])
def test_excite_limits_the_bodys_angle(robot, seconds, tmp_path):
    plain, shifted = (
        excite(robot, tmp_path / "a.h5", twins[robot], seconds, max_angle=0.4, overwrite=True)
        for twins in (PLAIN, SHIFTED)
    )
    pose = SHIFTED[robot].pose_sensor.to_body(*read(tmp_path / "a.h5", "pose"))
    assert shifted.max_angle_deg == pytest.approx(math.degrees(np.linalg.norm(pose - pose[0], axis=1).max()))
    assert shifted.max_pressure_kpa == pytest.approx(plain.max_pressure_kpa, rel=0.05)


def test_excite_limits_the_bodys_travel_and_may_pass_the_fitted_pressure(tmp_path):
    twin = fitted_to(SHIFTED["trunk"].replace(trunk={"segments": PLAIN["trunk"].trunk.segments[:1]}), 2e3)
    result = excite("trunk", tmp_path / "a.h5", twin, 60, max_travel=0.02)
    pose = twin.pose_sensor.to_body(*read(tmp_path / "a.h5", "pose"))
    assert result.max_travel_mm == pytest.approx(1e3 * np.linalg.norm(pose - pose[0], axis=1).max())
    assert 9 < result.max_travel_mm < 20 and result.max_pressure_kpa > 4


def test_a_far_zero_does_not_let_a_trunk_without_a_twin_go_further():
    near, far = (
        subject_of("trunk").angle_between(None, np.array([0.1, 0, z]), np.array([0, 0, z])) for z in (0.3, 1.3)
    )
    assert far == pytest.approx(near)


@every_robot
def test_render_draws_the_body(robot):
    pictures = []
    for twin in PLAIN[robot], SHIFTED[robot]:
        task = open_task(TASKS[robot], 1, twin, payload=0.0)
        task.reset(0)
        pose = task.reading.true_pose[0]
        pictures.append(robot_sketch(task, 0, pose, pose + 0.1 * np.array(twin.pose_sensor.gain)).pixels)
    assert look_alike(*pictures)


@every_robot
def test_show_draws_the_body_of_a_recording_that_no_twin_can_follow(robot, tmp_path, monkeypatch):
    drawn, of_frames = [], Picture.of_frames
    monkeypatch.setattr(Picture, "of_frames", lambda frames, *rest: drawn.append(frames) or of_frames(frames, *rest))
    pose = np.linspace(1, 0.8, 2)[:, None] * {"bend": [1.0], "arm": [0.2, -0.3], "trunk": [0.1, 0.05, 0.25]}[robot]
    for twin in PLAIN[robot], SHIFTED[robot]:
        header, units = Header(robot, "real", parameters=twin.to_toml()), {"pose": "m" if robot == "trunk" else "rad"}
        with write_recording(tmp_path / "a.h5", header, units, True) as writer:
            writer.append({"pose": twin.pose_sensor.to_sensor(pose)})
        show(tmp_path / "a.h5", tmp_path / "a.html", overwrite=True)
    assert look_alike(*drawn) and not look_alike(*drawn[0])


def test_pushing_is_rewarded_observed_and_drawn_by_the_bodys_tip():
    pytest.importorskip("pybullet")
    results = []
    for twin in PLAIN["arm"], SHIFTED["arm"]:
        with closing(open_task("ArmPush", 1, twin)) as task:
            task.reset(0)
            for _ in range(10):
                observation, reward, *_ = task.step(np.array([[0.2, -0.3]], np.float32))
            results.append((np.append(observation[0, task.layout.to_puck], reward), draw(task, 0)))
    np.testing.assert_allclose(results[0][0], results[1][0], atol=0.02)
    assert look_alike(results[0][1], results[1][1])


@pytest.mark.parametrize("robot", ["bend", "arm"])
def test_the_cameras_see_the_body(robot):
    rigs = [twins[robot].filmed() for twins in (PLAIN, SHIFTED)]
    first, second = (rig.reset(0).images for rig in rigs)
    assert abs(first.astype(int) - second).max() <= 1


def test_the_marker_tracker_stands_in_for_the_sensor_unless_it_is_the_sensor():
    rig, tracker = SHIFTED["bend"].filmed(), MarkerTracker.of_twin()
    reading = rig.reset(0)
    assert Sensing(tracker, rig.spec)(reading).pose == pytest.approx(reading.true_pose, abs=0.02)
    own = Sensing(tracker, dataclasses.replace(rig.spec, tracks_markers=True))
    assert own(reading).pose == pytest.approx(tracker(reading.images))


def test_the_arm_covers_its_grid_and_is_labelled_as_its_sensor_reads(tmp_path):
    collect_arm(tmp_path / "a.h5", 600, SHIFTED["arm"], workers=1)
    with FrameSet(tmp_path / "a.h5") as data:
        pose = np.degrees(SHIFTED["arm"].pose_sensor.to_body(data.poses()))
    np.testing.assert_allclose([pose.min(axis=0), pose.max(axis=0)], [[-29, -29], [29, 29]], atol=4)


def test_an_estimator_learns_labels_far_from_zero_as_well_as_others(tmp_path):
    pytest.importorskip("torch")
    from softtwin.robots.arm.train import train

    collect_arm(tmp_path / "a.h5", 60, PLAIN["arm"], workers=1)
    images, pose = read(tmp_path / "a.h5", "images", "pose")
    with write_recording(tmp_path / "b.h5", Header("arm", "simulated"), {"images": "1", "pose": "rad"}) as writer:
        writer.append({"images": images, "pose": pose - pose.mean(axis=0) + [QUARTER, -math.pi]})
    spread = math.degrees(abs(pose - pose.mean(axis=0)).max())
    assert train(tmp_path / "b.h5", tmp_path / "b.onnx", epochs=1).rmse_deg < spread < 60


def test_collecting_stays_within_the_fitted_pressure(tmp_path):
    collect_arm(tmp_path / "arm.h5", 60, fitted_to(SHIFTED["arm"], 20e3), workers=1)
    assert read(tmp_path / "arm.h5", "setpoints")[0].max() == pytest.approx(20e3, rel=0.01)

    twin = fitted_to(SHIFTED["trunk"], 20e3)
    collect_trunk(tmp_path / "trunk.h5", 300, twin, workers=1)
    setpoints, pose, backbone = read(tmp_path / "trunk.h5", "setpoints", "true_pose", "backbone")
    assert 15e3 < setpoints.max() <= 20e3
    np.testing.assert_allclose(twin.pose_sensor.to_sensor(backbone[:, -1]), pose, atol=1e-3)

    twin = fitted_to(SHIFTED["bend"], 20e3)
    assert 10e3 < collect_bend(None, Protocol(samples=4), twin, workers=1).pressure.max() < 20.5e3
    assert collect_bend(None, Protocol(samples=4, highest_pressure=50e3), twin, workers=1).pressure.max() > 25e3


def test_reach_takes_a_reading_and_stays_within_the_fitted_pressure():
    goal, twin = (0.06, -0.04, 0.3), SHIFTED["trunk"]
    found = twin.reach(twin.pose_sensor.to_sensor(goal))
    np.testing.assert_allclose(found.shape.tip, goal, atol=1e-4)
    assert fitted_to(twin, 5e3).reach(twin.pose_sensor.to_sensor(goal)).pressure.max() <= 5e3 < found.pressure.max()


def test_a_task_stays_within_the_fitted_pressure_on_the_virtual_rig_and_in_training(tmp_path):
    twin = fitted_to(SHIFTED["bend"], 20e3)
    twin.save(tmp_path / "twin.toml")
    Hardware(robot="bend", twin="twin.toml", max_pressure=80e3).save(tmp_path / "rig.toml")
    for rig in VirtualRig(twin), stand_in(tmp_path / "rig.toml"):
        with closing(open_task("BendTrack", 1, rig)) as task:
            task.reset(0)
            for _ in range(30):
                task.step(np.ones((1, 1), np.float32))
            assert task.reading.setpoints.max() == pytest.approx(20e3, rel=0.01)


@every_robot
@pytest.mark.slow
def test_the_doctor_passes_a_sensor_that_the_twin_describes_and_finds_a_reversed_one(robot):
    def failures(twin, plant):
        rig = VirtualRig(twin, plant)
        return {
            each.check.split()[0]
            for each in examine(rig.setup, rig.pressure, rig.pose, None, rig.clock)
            if not each.passed
        }

    twin = SHIFTED[robot]
    assert not failures(twin, twin)
    assert failures(twin, twin.replace(pose_sensor={"gain": np.negative(twin.pose_sensor.gain).tolist()})) == {"motion"}


def test_the_rig_vents_at_a_limit_in_the_bodys_frame():
    with VirtualRig(SHIFTED["bend"]) as rig:
        rig._monitor._setup = dataclasses.replace(rig.setup, pose_limit=1.0)
        assert rig.reset(0).pose[0, 0] > 1.0
        with pytest.raises(RigError, match="out of range"):
            for pressure in np.linspace(0, 90e3, 300):
                last = rig.step([[pressure]])
    assert SHIFTED["bend"].pose_sensor.to_body(last.pose) == pytest.approx(1.0, abs=0.03)


@pytest.mark.parametrize("change", [{"offset": 0.01}, {"gain": -1.0}, {"gain": 0.6}])
def test_another_zero_sign_or_gain_voids_the_approval(change, tmp_path, monkeypatch, request):
    monkeypatch.setattr("platformdirs.user_state_path", lambda name: tmp_path)
    stored = load_twin(request.config.rootpath / "tests/released/00c8ca6/bend.toml")

    def setup(**sensor):
        return Setup.of(Hardware(robot="bend", max_pressure=80e3), stored.replace(pose_sensor=sensor))

    approval.record(setup(), True)
    approval.require(setup(offset=(0.0,), gain=(1.0,), noise=1e-3))
    with pytest.raises(RigError, match="has not passed"):
        approval.require(setup(**change))
    approval.record(setup(**change), True)
    approval.require(setup(**change))
    with pytest.raises(RigError, match="has not passed"):
        approval.require(setup(**{name: 2 * value for name, value in change.items()}))
