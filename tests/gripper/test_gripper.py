"""The gripper without an object: its geometry, its twin, and the jobs that every robot has."""

import copy
import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

import softtwin
from softtwin import Beam, Gripper
from softtwin.cli import main
from softtwin.data import Recording
from softtwin.errors import InvalidValueError
from softtwin.hw.config import Hardware
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.bringup.template import write_template
from softtwin.sim import ArmTwin, BendTwin, GripperTwin, load_twin
from softtwin.sim.calibration import Calibration, FittedRange

STIFF = Path(__file__).parents[1] / "robots" / "bend-stiff.toml"
OWN_LINES = GripperTwin.from_actuator(BendTwin(), shared_line=False, tilt=1.0)


@pytest.mark.parametrize("tilt", [0.0, 1.0, math.pi / 2, math.pi])
def test_each_finger_sags_as_a_cantilever_under_the_gravity_across_it(tilt):
    gripper = Gripper(finger=Beam(bending_stiffness=1.0), fingers=5, tilt=tilt)
    beam, across = gripper.finger, -gripper.mounts().inward[:, 2]
    slopes = beam.mass * beam.gravity * across * beam.length**2 / (6 * beam.bending_stiffness)
    np.testing.assert_allclose(gripper.equilibrium().bends, slopes, rtol=2e-3, atol=1e-9)


def test_weightless_fingers_touch_at_the_meeting_bend():
    gripper = Gripper(finger=Beam(gravity=0.0), fingers=4, tilt=0.7)
    pressure = gripper.meeting_bend() / gripper.equilibrium(1.0).bends[0]
    tips = gripper.equilibrium(pressure).points()[:, -1]
    assert np.linalg.norm(tips[0] - tips[1]) == pytest.approx(2 * gripper.finger_radius, rel=0.12)


def test_a_finger_on_its_own_line_moves_as_the_actuator_does():
    rig, setpoints = OWN_LINES.rig(), np.array([[20e3, 50e3, 80e3]])
    quiet = {"sensor": {"noise": 0.0}}
    alone = [BendTwin().replace(beam=beam, pneumatics=quiet).rig() for beam in OWN_LINES.gripper.beams()]
    for each in (rig, *alone):
        each.set_load(payload=0.005)
        each.reset(0)
    for _ in range(30):
        bends = [each.step(setpoints[:, [i]]).true_pose[0, 0] - each.beam.base_angle for i, each in enumerate(alone)]
        np.testing.assert_allclose(rig.step(setpoints).true_pose[0], bends, atol=1e-6)
    np.testing.assert_allclose(rig.shape().bends[0], bends, atol=1e-6)


def test_three_fingers_on_a_valve_three_times_as_large_move_as_one_does():
    twin = GripperTwin().replace(pneumatics={"valve": {"conductance": 3 * BendTwin().pneumatics.valve.conductance}})
    rig, alone = twin.rig(), BendTwin().replace(beam=twin.gripper.beams()[0]).rig()
    rest = alone.reset(0).true_pose - rig.reset(0).true_pose
    for _ in range(30):
        np.testing.assert_allclose(rig.step([[70e3]]).true_pose + rest, alone.step([[70e3]]).true_pose[:, [0] * 3])


def test_a_calibrated_actuators_file_describes_a_gripper(tmp_path):
    fit = Calibration(range=FittedRange(pressure=(0.0, 40e3), angles=((0.0, 1.0),)))
    actuator = load_twin(STIFF).replace(calibration=fit, beam={"moment_per_pressure": -1e-6}, pose_sensor={"gain": -1})
    actuator.save(tmp_path / "finger.toml")
    options = ["--actuator", str(tmp_path / "finger.toml"), "--fingers", "4", "--out", str(tmp_path / "gripper.toml")]
    assert CliRunner().invoke(main, ["twin", "gripper", *options]).exit_code == 0
    twin = load_twin(tmp_path / "gripper.toml")
    assert (twin.gripper.fingers, twin.gripper.finger.bending_stiffness, twin.fitted_pressure) == (4, 0.023, 40e3)
    assert twin.pneumatics.chamber.volume == pytest.approx(100e-6) and twin.pose_sensor.gain == 1
    assert (twin.gripper.equilibrium(40e3).bends > 0.2).all()


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: Gripper(fingers=7), "less than or equal to 6"),
        (lambda: Gripper(fingers=6, palm_radius=0.01), "overlap"),
        (lambda: Gripper(palm_radius=22), "palm_radius is 22 m"),
        (lambda: Gripper().equilibrium([1e3, 2e3]), "pressure"),
        (lambda: GripperTwin.from_actuator(ArmTwin()), "must be the robot 'bend'"),
        (lambda: VirtualRig(GripperTwin().replace(gripper={"fingers": 5}), flex=True), "up to 4 flex sensors"),
    ],
)
def test_a_mistake_is_named(attempt, cause):
    with pytest.raises(InvalidValueError, match=cause):
        attempt()


@pytest.mark.parametrize(("rig", "controller"), [("twin", "mpc"), ("virtual", "pi-ff"), (OWN_LINES, "pi-ff")])
def test_the_fingers_track_references_that_end_before_they_meet(rig, controller, tmp_path):
    result = softtwin.run("GripperTrack", controller, rig, seconds=6, out=tmp_path / "run.h5")
    with Recording(tmp_path / "run.h5") as recording:
        references = recording["reference"][:]
    assert result.rmse_deg < 0.4 * math.degrees(references.std()) and not result.warnings
    assert references.max() < Gripper().meeting_bend()
    assert np.allclose(references, references[:, :1]) == (rig is not OWN_LINES)


def test_a_table_gives_each_finger_its_reference_and_a_copy_goes_on_alike(tmp_path):
    (table := tmp_path / "bends.csv").write_text("time [s],bend_1 [deg],bend_2 [deg],bend_3 [deg]\n0,9,9,9\n1,20,30,40")
    env = gym.make("softtwin/GripperTrack-v0", rig=OWN_LINES, reference=table, render_mode="rgb_array")
    np.testing.assert_allclose(env.reset(seed=0)[1]["reference"], math.radians(9))
    env.step(action := np.array([0.0, 0.5, -0.5], np.float32))
    np.testing.assert_array_equal(copy.deepcopy(env).step(action)[0], env.step(action)[0])
    assert env.render().std() > 10


def test_the_rigs_file_has_the_twins_channels_or_is_refused(tmp_path):
    OWN_LINES.save(twin := tmp_path / "gripper.toml")
    write_template("gripper", tmp_path / "rig.toml", bench="three-way", twin=twin)
    hardware = Hardware.load(tmp_path / "rig.toml")
    assert (hardware.twin, len(hardware.board.pins.valves), len(hardware.board.pins.analog)) == ("gripper.toml", 3, 3)
    OWN_LINES.replace(gripper={"fingers": 4}).save(twin, overwrite=True)
    with pytest.raises(InvalidValueError, match="too few pins"):
        write_template("gripper", tmp_path / "uno.toml", bench="three-way", model="uno", twin=twin)


@pytest.mark.slow
def test_a_hidden_gripper_is_calibrated_from_its_own_recording(tmp_path):
    hidden = GripperTwin().replace(gripper={"finger": {"bending_stiffness": 8e-3, "moment_per_pressure": 7e-7}})
    softtwin.excite("gripper", tmp_path / "log.h5", hidden, seconds=30)
    finger = softtwin.calibrate("gripper", tmp_path / "log.h5", GripperTwin(), residual=False).twin.gripper.finger
    assert (finger.bending_stiffness, finger.moment_per_pressure) == pytest.approx((8e-3, 7e-7), rel=0.05)


def test_a_twins_file_runs_on_the_virtual_rig(tmp_path):
    GripperTwin.from_actuator(BendTwin(), fingers=2, shared_line=False).save(tmp_path / "two.toml")
    rigs = [f"{kind}{tmp_path}/two.toml" for kind in ("", "virtual:")]
    twin, virtual = softtwin.compare("GripperTrack", ["pi"], rigs, episodes=1, episode_seconds=1.5)
    assert (virtual.rig, virtual.origin) == ("virtual:two.toml", "virtual")
    assert virtual.scores["rmse_deg"] == pytest.approx(twin.scores["rmse_deg"], abs=1.5)
    with pytest.raises(InvalidValueError, match="needs the 'bend' robot"):
        gym.make("softtwin/BendTrack-v0", rig=rigs[1])
