"""The arm's data sets: what they cover, that each label belongs to its frame, and how they split."""

import numpy as np
import pytest

from softtwin.agents.vision.frames import FrameSet
from softtwin.errors import FileError, RigError
from softtwin.robots.arm.collect import collect
from softtwin.sim import ArmTwin
from softtwin.sim.cameras.bellow.pictures import BellowCameras

TINY = ArmTwin().replace(vision={"camera": {"width": 16, "height": 12}})


def collected(path, *arguments, **options):
    collect(path, *arguments, overwrite=True, **options)
    with FrameSet(path) as data:
        return {name: data[name][:] for name in data.units} | {"origin": data.header.origin, "split": data.split()}


def test_it_covers_the_grid_at_ten_hertz_and_splits_by_trajectory(tmp_path):
    data = collected(tmp_path / "a.h5", 3001, TINY)
    counts = np.histogram2d(*np.degrees(data["pose"]).T, bins=np.arange(-33, 34, 11))[0]
    assert counts.sum() == 3001 and counts.min() > 20 and np.degrees(abs(data["pose"]).max(axis=0)).min() > 29.5
    np.testing.assert_allclose(np.diff(data["time"]), 0.1)
    training, held = (set(data["episode"][rows]) for rows in data["split"])
    assert not training & held and len(held) == 15


def test_one_walk_leaves_a_gap_around_what_it_holds_out(tmp_path):
    data = collected(tmp_path / "a.h5", 400, TINY, batched=False)
    training, held = (data["time"][rows] for rows in data["split"])
    assert abs(training[:, None] - held).min() > 0.55 and len(held) == 40


@pytest.mark.parametrize(("rig", "batched"), [("twin", True), ("twin", False), ("virtual", False)])
def test_each_label_belongs_to_its_frame(tmp_path, rig, batched):
    data, twin = collected(tmp_path / "a.h5", 30, rig, seed=2, batched=batched), ArmTwin()
    cameras, first = BellowCameras(twin.vision, twin.arm.bellow_angles, twin.damage), np.zeros(30, np.intp)

    def misfit(lag):
        poses = np.transpose([np.interp(data["time"] - lag, data["time"], axis) for axis in data["pose"].T])
        drawn = cameras.render(np.hstack([poses, data["pressures"], np.zeros((30, 2))]), first, first)
        return np.std(drawn - data["images"].astype(float))

    assert misfit(0) < 1.1 * np.hypot(2, 2) and misfit(0) < min(misfit(-0.01), misfit(0.01))
    assert data["origin"] == {"twin": "simulated", "virtual": "virtual"}[rig]
    assert np.diff(data["time"]).mean() == pytest.approx(0.1, abs=0.002)


def test_a_seed_fixes_the_data(tmp_path):
    one, again, other = (collected(tmp_path / "a.h5", 40, TINY, seed, randomize=True)["images"] for seed in (5, 5, 6))
    assert (one == again).all() and (one != other).mean() > 0.5


def test_the_lower_pressure_and_pushes_vary_only_when_asked(tmp_path):
    usual, varied, pushed = (
        collected(tmp_path / "a.h5", 200, TINY, **how) for how in ({}, {"vary_lower_pressure": True}, {"push": 2.0})
    )
    np.testing.assert_allclose(usual["setpoints"].min(axis=1), 700, atol=1)
    assert np.ptp(varied["setpoints"].min(axis=1)) > 10e3
    assert abs(pushed["setpoints"] - usual["setpoints"]).mean() > 2e3


def test_bellows_that_are_plumbed_in_another_order_still_track(tmp_path):
    a, b, c = TINY.arm.bellow_angles
    usual, swapped = (
        collected(tmp_path / "a.h5", 200, twin)["pose"]
        for twin in (TINY, TINY.replace(arm={"bellow_angles": (b, a, c)}))
    )
    assert np.degrees(np.std(usual - swapped)) < 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"samples": 0}, "samples must be"),
        ({"samples": 10**7}, "samples must be"),
        ({"samples": 9, "push": np.nan}, "push must be finite"),
        ({"samples": 9, "rig": ArmTwin().rig()}, "no cameras"),
    ],
)
def test_a_refusal_leaves_no_file(tmp_path, options, cause):
    with pytest.raises((ValueError, RigError), match=cause):
        collect(tmp_path / "a.h5", **options)
    assert not list(tmp_path.iterdir())


def test_a_data_set_that_the_disk_cannot_hold_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 10**9}))
    with pytest.raises(FileError, match=r"would take \d,\d{3}\.\d MB"):
        collect(tmp_path / "a.h5", 69_000)
    assert not list(tmp_path.iterdir())
