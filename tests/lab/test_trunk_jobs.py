import json

import numpy as np
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.data import Recording
from softtwin.data.trials import Trial
from softtwin.errors import InvalidValueError
from softtwin.lab.calibrate import calibrate
from softtwin.lab.validate import validate
from softtwin.physics import Segment, Trunk
from softtwin.robots.trunk.collect import collect
from softtwin.sim import TrunkTwin, load_twin


def command(*words):
    result = CliRunner().invoke(main, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_a_collected_set_is_labelled_and_its_twin_validates_on_it(tmp_path):
    twin, data = tmp_path / "trunk.toml", tmp_path / "trunk.h5"
    command("twin", "trunk", "--out", twin)
    assert command("collect", "trunk", "--samples", 450, "--rig", twin, "--out", data)["episodes"] == 2
    collect(tmp_path / "virtual.h5", 100, "virtual")
    with Recording(data) as recording, Recording(tmp_path / "virtual.h5") as virtual:
        assert len(recording) == 450 and (np.diff(recording["time"][:]) > 0).all()
        np.testing.assert_allclose(recording["backbone"][:, -1], recording["true_pose"][:], atol=1e-4)
        np.testing.assert_allclose(virtual["true_pose"][:], recording["true_pose"][:100], atol=1e-3)
    result = validate(twin, data)
    assert result.scores.tip_rmse_mm < 0.5 and np.nanstd(result.measured[:, 0]) > 0.005


def test_reach_says_whether_a_goal_is_in_reach():
    near, far = command("reach", 60, -40, 300, "--payload", 20), command("reach", 0, 0, 500)
    assert near["reached"] and near["tip_mm"] == pytest.approx([60, -40, 300], abs=0.05)
    assert not far["reached"] and far["pressures_kpa"] == pytest.approx([100] * 6)


def test_static_poses_give_two_segments_with_their_hoses_swapped(tmp_path):
    usual, random = TrunkTwin().trunk, np.random.default_rng(0)
    first, second = usual.segments
    swapped = first.replace(chamber_angles=np.radians([120, 0, -120]), bending_stiffness=0.03)
    truth = usual.replace(segments=(swapped, second.replace(moment_per_pressure=(2e-6, 1.5e-6, 1.8e-6))))
    pressures, payloads = random.uniform(0, 100e3, (50, 6)), random.choice([0.0, 0.05], 50)
    outputs = np.pad(truth.equilibrium(pressures, payloads).tip, ((0, 0), (0, 2)), constant_values=np.nan)
    outputs += random.normal(0, 1e-4, outputs.shape)
    poses = Trial("poses", "trunk", None, pressures, payloads, outputs)
    calibrate("trunk", [poses.rows(slice(30))], start=TrunkTwin()).save(tmp_path / "fitted.toml")
    fitted = load_twin(tmp_path / "fitted.toml")
    assert validate(fitted, [poses.rows(slice(30, None))]).scores.tip_rmse_mm < 0.5
    assert fitted.trunk.segments[0].bending_stiffness == pytest.approx(0.03, rel=0.05)
    with pytest.raises(InvalidValueError, match="has 3 chambers, and the data have 6"):
        validate(TrunkTwin(trunk=Trunk(segments=[Segment()])), [poses])


def test_a_table_of_tip_positions_gives_a_trunk_with_no_description(tmp_path):
    truth = Trunk(segments=[Segment(length=0.2, mass=0.1, chamber_angles=(1.0, -1.1, 3.1))], damping_time=0.02)
    pressures = np.repeat(np.random.default_rng(1).uniform(0, 60e3, (12, 3)), 25, axis=0)
    pressures = np.apply_along_axis(np.convolve, 0, np.pad(pressures, ((30, 0), (0, 0))), np.ones(8) / 8)[:300]
    tips = truth.simulate((pressures + np.roll(pressures, 1, axis=0) * (np.arange(300) > 0)[:, None]) / 2, 0.02).tip
    header = "time [s],p_a [kPa],p_b [kPa],p_c [kPa],tip_x [mm],tip_y [mm],tip_z [mm]"
    table = np.column_stack([0.02 * np.arange(300), pressures / 1e3, 1e3 * tips])
    np.savetxt(tmp_path / "log.csv", table, delimiter=",", header=header, comments="")
    twin = calibrate("trunk", tmp_path / "log.csv", until=4, residual=False).twin
    scores = validate(twin, tmp_path / "log.csv", since=4).scores
    assert scores.tip_rmse_mm < min(1.5, 0.2 * scores.linear_tip_rmse_mm)
