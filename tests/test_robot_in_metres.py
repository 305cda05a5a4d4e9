"""A user's robot whose pose is a position far from zero, through the jobs."""

import json
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from click.testing import CliRunner

import softtwin
from softtwin.cli import main
from softtwin.data import Recording
from softtwin.envs import Tracking, open_task
from softtwin.envs.drawing import ROBOT, draw
from softtwin.errors import InvalidValueError
from softtwin.lab.calibrate import calibrate
from softtwin.lab.excite import excite
from softtwin.lab.validate import validate
from softtwin.parameters import Parameters
from softtwin.physics import Chamber, Pneumatics, PoseSensor, PositionSensor, Regulator
from softtwin.sim import CustomTwin

HEIGHT = 0.12


class Stage(Parameters):
    mass: float = 0.4
    stiffness: float = 900.0
    damping: float = 8.0
    gain: float = 4e-4


class LiftTwin(CustomTwin):
    robot: Literal["lift"] = "lift"
    stage: Stage = Stage()
    pneumatics: Pneumatics = Pneumatics(max_pressure=100e3, chamber=Chamber(volume=30e-6), valve=Regulator())
    pose_sensor: PoseSensor = PositionSensor()

    @staticmethod
    def acceleration(stage, position, velocity, pressures, payload, tip_force):
        force = stage.gain * pressures + tip_force
        return (force - stage.stiffness * position - stage.damping * velocity) / stage.mass

    @staticmethod
    def swept_volumes(stage, position):
        return stage.gain * position

    @staticmethod
    def pose(stage, position):
        return position + HEIGHT


class LiftTrack(Tracking):
    reference_range = (0.0, 1.0)


@pytest.fixture(autouse=True)
def lift(register, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fields = {"axes": ("height",), "chambers": ("pressure",), "scale": 0.03, "unit": "m", "origin": lambda twin: HEIGHT}
    softtwin.register_robot("lift", twin=LiftTwin, unknowns=("stage.stiffness", "stage.damping"), **fields)
    register(LiftTrack, "tests/LiftTrack-v0", "lift")


def command(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


def rising(times):
    return HEIGHT + 0.005 * times


@pytest.mark.parametrize("rig", ["twin", "virtual"])
def test_it_follows_a_reference_around_its_origin(rig):
    result = softtwin.run("LiftTrack", "mpc", rig, seconds=2, reference=rising)
    assert result.scores["rmse_mm"] < 0.5
    with pytest.raises(AttributeError, match="rmse_mm"):
        _ = result.rmse_deg


def test_a_reference_that_leaves_out_the_origin_is_refused():
    with pytest.raises(InvalidValueError, match=r"around the origin 120\.0 mm"):
        open_task("LiftTrack", reference=lambda times: 0.001 * times)


def test_a_state_is_refused_by_an_env_with_another_reference():
    env = open_task("LiftTrack")
    env.reset(0)
    with pytest.raises(InvalidValueError, match="reference"):
        open_task("LiftTrack", reference=rising).set_state(env.get_state())


def test_a_sensor_of_angles_is_refused():
    with pytest.raises(InvalidValueError, match="PositionSensor"):
        LiftTwin(pose_sensor=PoseSensor()).rig()


def test_the_commands_speak_in_millimetres():
    excited = json.loads(command('excite lift --seconds 30 --max-travel "20 mm" --out excite.h5 --json').stdout)
    with Recording("excite.h5") as recording:
        travel = 1e3 * abs(recording["pose"][:] - recording["pose"][0]).max()
    assert 8 < excited["max_travel_mm"] == pytest.approx(travel) and travel < 20
    fitted = json.loads(command("calibrate lift excite.h5 --out twin.toml --json").stdout)
    assert fitted["tip_rmse_mm"] == pytest.approx(0.1, rel=0.2)  # The sensor's noise.
    assert command("validate twin.toml excite.h5 --threshold 0.2").exit_code == 0
    assert command("validate twin.toml excite.h5 --threshold 0.05").exit_code == 3


def test_a_volume_that_the_data_do_not_fix_is_not_called_determined():
    twin = LiftTwin(stage=Stage(stiffness=1200.0, damping=11.0))
    excite("lift", "excite.h5", twin, seconds=40)
    volume = calibrate("lift", "excite.h5", LiftTwin()).estimates["pneumatics.chamber.volume"]
    assert not volume.determined or volume.value == pytest.approx(30e-6, rel=0.05)


def test_a_ring_down_is_replayed_from_its_release():
    time = np.arange(0, 1, 0.002)
    a, b = np.roots([0.4, 8.0, 900.0])
    height = HEIGHT + 0.01 * ((a * np.exp(b * time) - b * np.exp(a * time)) / (a - b)).real
    rows = (f"{t},0,{h}" for t, h in zip(time, height, strict=True))
    Path("ring.csv").write_text("\n".join(["time [s],pressure [kPa],height [m]", *rows]))
    assert validate(LiftTwin(pose_sensor=PositionSensor(delay=0)), "ring.csv").scores.tip_rmse_mm < 0.01


def test_its_gauge_turns_by_a_right_angle_for_one_scale():
    env = open_task("LiftTrack")
    env.reset(0)
    for _ in range(50):
        env.step([[2 * 0.03 * 900 / 4e-4 / 100e3 - 1]])
    assert tuple(draw(env, 0)[220, 290]) == ROBOT
