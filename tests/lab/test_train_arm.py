"""From a data set to an estimator that closes the loop: the networks, their files, resuming and fine-tuning."""

import json
import logging
import math
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.picture_changes import CHANGES, changed
from softtwin.agents import pi_for
from softtwin.agents.model_file import ModelCard, save_model
from softtwin.agents.vision import VisionEstimator
from softtwin.agents.vision.frames import FrameSet
from softtwin.agents.vision.guard import Guard
from softtwin.agents.vision.networks import NETWORKS, DefaultNetwork, FirstNetwork, PaperNetwork, torch
from softtwin.cli import main
from softtwin.demos.stages import arm as demo_arm
from softtwin.envs import open_task
from softtwin.errors import RigError
from softtwin.hw.virtual import VirtualRig
from softtwin.lab.models import load_estimator
from softtwin.lab.reports.html import Picture
from softtwin.lab.run import run
from softtwin.robots.arm.collect import collect
from softtwin.robots.arm.evaluate import evaluate, rmse_deg
from softtwin.robots.arm.train import train
from softtwin.sim import ArmTwin, Randomization

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[1] / "released" / "00c8ca6"
FRAMES = np.zeros((3, 120, 160), np.uint8)


def softtwin(line):
    return json.loads(CliRunner().invoke(main, f"{line} --json", catch_exceptions=False).stdout)


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Two threads that wait for each other are many times slower on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with vision.onnx, and the data sets train.h5, test.h5 and few.h5."""
    folder = tmp_path_factory.mktemp("vision")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for seed, (name, samples) in enumerate({"train": 1500, "test": 400, "few": 80}.items()):
            softtwin(f"collect arm --samples {samples} --seed {seed} --out {name}.h5")
        softtwin("train vision train.h5 --out vision.onnx --epochs 8")
    return folder


def test_it_learns_and_leaves_one_model_with_its_curves(made, monkeypatch):
    monkeypatch.chdir(made)
    scores = softtwin("evaluate vision.onnx test.h5")
    assert scores["rmse_deg"] < 1 and (scores["samples"], scores["origin"]) == (400, "simulated")
    assert scores["doubted_pct"] < 3  # So few samples leave out a corner of the grid.
    assert scores["rmse_deg"] == pytest.approx(math.hypot(scores["alpha_rmse_deg"], scores["beta_rmse_deg"]) / 2**0.5)
    assert {file.name for file in made.glob("vision*")} == {"vision.onnx", "vision.loss.png"}


def test_control_by_vision_is_about_as_good_as_by_the_pose_sensor(made, monkeypatch):
    monkeypatch.chdir(made)
    line = "run softtwin/ArmTrack-v0 --controller pi --seconds 10 --reference sines"
    # PI is tuned for the cameras' longer delay, so its gains are a little lower.
    assert 0 < abs(softtwin(f"{line} --estimator vision.onnx")["rmse_deg"] / softtwin(line)["rmse_deg"] - 1) < 0.15


def test_a_dark_camera_ends_a_run(made):
    with pytest.raises(RigError, match="camera A dark"):
        run("ArmTrack", rig=ArmTwin().filmed(), estimator=lambda x, p: load_estimator(made / "vision.onnx")(x // 20, p))


@pytest.mark.parametrize(
    "change",
    [
        "Gamma 0.6",
        "Gamma 1.6",
        "Black level +20",
        "Twice the exposure",
        "Blur, σ = 2 pixels",
        "A glint",
        "Haze of 30 %",
    ],
)
def test_another_camera_response_costs_little_and_is_seldom_doubted(made, change):
    estimator = VisionEstimator(made / "vision.onnx")
    with FrameSet(made / "test.h5") as data:
        images, poses = data.images[::4], data.poses()[::4]
    estimated, doubts = estimator.with_doubts(changed(images, CHANGES[change], np.random.default_rng(0)))
    assert rmse_deg(estimated - poses) < 2 * rmse_deg(estimator(images) - poses)
    assert np.mean(np.max(doubts, axis=(0, 2)) >= 1) < 0.06  # So few samples leave out a corner of the grid.


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ({"camera-mirrored": 1}, "camera B shows a picture that is mirrored"),
        ({"camera-mirrored": 2, "camera-upside-down": 2}, "camera C shows a picture that is mirrored"),
        ({"camera-upside-down": 0}, "rig doctor"),
        ({"swapped-cameras": 0}, "in the wrong bellow"),
        ("top-bottom", "rig doctor"),
        ("left-right", "camera A, B, C shows"),
    ],
)
def test_a_flipped_or_misplaced_camera_vents_the_virtual_rig(made, faults, cause):
    rig = VirtualRig("arm", cameras=True)
    with closing(open_task("ArmTrack", 1, rig, load_estimator(made / "vision.onnx"), reference="sines")) as task:
        controller, (observations, _) = pi_for(task), task.reset(0)
        for _ in range(50):
            observations = task.step(controller(observations))[0]
        if isinstance(faults, str):
            rig.cameras.settings = rig.cameras.settings.replace(flip=3 * (faults,))
        else:
            for fault, camera in faults.items():
                rig.bench.inject(fault, camera)
        with pytest.raises(RigError, match=cause):
            for _ in range(100):
                observations = task.step(controller(observations))[0]
        rig.wait(0.02)  # The link's own timeout would take longer.
        assert rig.bench.venting
        with pytest.raises(RigError, match="call reset"):
            task.step(controller(observations))


def test_a_picture_of_something_else_is_unfamiliar(made):
    images = np.array(ArmTwin().filmed().reset(0).images)
    images[0, 2] = np.kron(np.random.default_rng(0).integers(0, 256, (20, 20)), np.ones((6, 8)))
    doubts = VisionEstimator(made / "vision.onnx").with_doubts(images[0])[1]
    assert (doubts.unfamiliar >= 1).tolist() == [False, False, True]
    guarded = load_estimator(made / "vision.onnx")
    with pytest.raises(RigError, match="camera C shows a picture unlike the model's training data"):
        for frame in range(10):
            guarded(images ^ np.uint8(frame % 2), np.zeros((1, 3)))


def test_an_estimator_needs_no_torch(made):
    code = (
        "import sys, numpy; sys.modules['torch'] = sys.modules['onnx'] = None\n"
        "from softtwin.agents.vision import VisionEstimator\n"
        "print(VisionEstimator('vision.onnx')(numpy.zeros((3, 480, 640), 'uint8')).shape)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=made, capture_output=True, text=True).stdout == "(2,)\n"


def test_the_papers_network_is_as_printed():
    ours, nn, layers = PaperNetwork(), torch.nn, []
    for conv, pool in zip(ours.convs, (5, 4, 2), strict=True):
        layers += [conv, nn.ReLU(), nn.MaxPool2d(pool)]
    printed = nn.Sequential(*layers, nn.Flatten(), ours.hidden, nn.ReLU(), ours.out)
    images = torch.tensor(ArmTwin().filmed().reset(0).images)
    assert sum(weights.numel() for weights in ours.parameters()) == 9378
    torch.testing.assert_close(ours(images), math.radians(20) * printed(images / 127.5 - 1))


def test_the_papers_fused_first_layer_has_torchs_values_and_gradients():
    network, images = PaperNetwork(), torch.tensor(ArmTwin().filmed(9, Randomization()).reset(0).images)
    fused, plain = (network.features(frames) for frames in (images, images.float()))
    torch.testing.assert_close(fused, plain)
    gradients = (torch.autograd.grad(each.square().mean(), network.convs.parameters()) for each in (fused, plain))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("cameras", "lower_pressure", "width"), [((0, 1, 2), False, 640), ((0, 2), True, 160)])
def test_onnx_agrees_with_torch(tmp_path, name, cameras, lower_pressure, width):
    torch.manual_seed(0)
    network = NETWORKS[name](cameras, lower_pressure).requires_grad_(False)
    for weights in network.parameters():
        weights *= 2.5  # At their usual size, the pose hardly depends on the frames.
    used = {"cameras": "".join("ABC"[camera] for camera in cameras)}
    card = ModelCard("vision", "arm", "simulated", {"lower_pressure": lower_pressure, "aspect": 4 / 3} | used)
    save_model(tmp_path / "m.onnx", Guard(network).to_onnx(), card)
    twin = ArmTwin().replace(vision={"camera": {"width": width, "height": width * 3 // 4}})
    images, pressures = twin.filmed(3, Randomization()).reset(0).images, 1e4 * torch.arange(9.0).reshape(3, 3)
    expected = np.degrees(network(torch.tensor(images), pressures).numpy())
    assert expected.std(axis=0).min() > 0.1
    assert abs(np.degrees(VisionEstimator(tmp_path / "m.onnx")(images, pressures.numpy())) - expected).max() < 1e-3
    again = NETWORKS[name](cameras, lower_pressure)
    again.load_onnx(tmp_path / "m.onnx")
    np.testing.assert_allclose(np.degrees(again(torch.tensor(images), pressures).detach().numpy()), expected, atol=1e-3)


def test_the_released_model_loads_into_torch_and_can_be_fine_tuned(made, tmp_path):
    released, network = RELEASED / "arm-vision.onnx", FirstNetwork().requires_grad_(False)
    network.load_onnx(released)
    with FrameSet(RELEASED / "arm-samples.h5") as data:
        images = data.images[:]
    assert np.degrees(abs(network(torch.tensor(images)).numpy() - VisionEstimator(released)(images))).max() < 1e-3
    assert train(made / "few.h5", tmp_path / "tuned.onnx", start=released, epochs=2).rmse_deg < 1


def test_a_checkpoint_in_the_released_format_is_passed_over(made, tmp_path, caplog):
    with (tmp_path / "m.onnx.checkpoint").open("wb") as file:
        np.savez(file, identity="", progress="{}")
    with caplog.at_level(logging.INFO, "softtwin"):
        assert train(made / "few.h5", tmp_path / "m.onnx", epochs=1).epochs == 1
    assert "Starting afresh" in caplog.text


def test_a_run_that_is_stopped_resumes_to_the_same_model(made, tmp_path, caplog):
    ticks = count()

    def interrupt():
        if next(ticks) == 3:
            raise KeyboardInterrupt
        return 0.0

    whole, resumed, other = (tmp_path / f"{name}.onnx" for name in ("whole", "resumed", "other"))
    with pytest.raises(KeyboardInterrupt):
        train(made / "few.h5", resumed, epochs=8, clock=interrupt)
    assert [file.name for file in tmp_path.iterdir()] == ["resumed.onnx.checkpoint"]
    with caplog.at_level(logging.INFO, "softtwin"):
        for path, seed in ((whole, 0), (resumed, 0), (other, 1)):
            train(made / "few.h5", path, seed, epochs=8)
    poses = [VisionEstimator(path)(FRAMES).tolist() for path in (whole, resumed, other)]
    assert poses[0] == poses[1] != poses[2] and caplog.text.count("Resuming") == 1


def test_the_time_limit_ends_training(made, tmp_path):
    assert train(made / "few.h5", tmp_path / "m.onnx", network="paper", seconds=2, clock=count().__next__).epochs == 2


def test_the_default_length_is_bounded_in_steps():
    recipe = DefaultNetwork.recipe
    assert recipe.steps(960) == 80 * 10 and recipe.steps(10**6) == 1_200_000 // 96
    assert [recipe.suited_to(rows).batch for rows in (20, 300, 10**6)] == [24, 40, 96]


def test_fine_tuning_beats_both_the_old_model_and_a_fresh_start(made, tmp_path):
    build, short, unseen = ArmTwin().replace(vision={"build": 5}), tmp_path / "short.h5", tmp_path / "unseen.h5"
    collect(short, 300, build)
    collect(unseen, 200, build, seed=1)
    tuned = train(short, tmp_path / "tuned.onnx", start=made / "vision.onnx", epochs=6).out
    alone = train(short, tmp_path / "alone.onnx", epochs=6).out
    before, after, fresh = (evaluate(model, unseen)["rmse_deg"] for model in (made / "vision.onnx", tuned, alone))
    assert after < 0.7 * min(before, fresh)


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (FRAMES[:2], "from 3 cameras"),
        (np.zeros((3, 120, 160, 3), np.uint8), "grey frames"),
        (FRAMES / 255, "must be uint8"),
        ([FRAMES[0], FRAMES[0], FRAMES[0, :60]], "the same size"),
        (FRAMES.swapaxes(1, 2), "120 wide and 160 high"),
    ],
)
def test_wrong_frames_are_named(made, frames, cause):
    with pytest.raises(ValueError, match=cause):
        VisionEstimator(made / "vision.onnx")(frames)


def test_wrong_models_are_named(made, tmp_path):
    with pytest.raises(ValueError, match="for the 'arm' robot, not 'bend'"):
        gym.make("softtwin/BendTrack-v0", estimator=VisionEstimator(made / "vision.onnx"))
    save_model(tmp_path / "bend.onnx", Guard(PaperNetwork()).to_onnx(), ModelCard("shape", "bend", "simulated"))
    (tmp_path / "cut.onnx").write_bytes((made / "vision.onnx").read_bytes()[:5000])
    for name, cause in (("bend", "shape model for the bend robot"), ("cut", "not a whole ONNX model")):
        with pytest.raises(ValueError, match=cause):
            VisionEstimator(tmp_path / f"{name}.onnx")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("few.h5 --out vision.onnx", "vision.onnx exists"),
        ("few.h5 --out few.h5 --overwrite", "is an input"),
        ("vision.onnx --out m.onnx", "not a whole HDF5 file"),
        ("few.h5 --out m.onnx --cameras AD", "letters ABC"),
        ("few.h5 --out m.onnx --epochs 0", "epochs must be"),
        ("few.h5 --out m.onnx --from vision.onnx --network paper", "keeps its network"),
    ],
)
def test_a_bad_command_gets_one_line(made, monkeypatch, options, cause):
    monkeypatch.chdir(made)
    result = CliRunner().invoke(main, f"train vision {options}", catch_exceptions=False)
    assert result.exit_code == 1 and cause in result.stderr and result.stderr.count("\n") == 1


def test_without_torch_the_demo_shows_the_views_and_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for name in ("robots.arm.train", "agents.vision.networks"):
        monkeypatch.delitem(sys.modules, f"softtwin.{name}")
    *_, views, last = demo_arm.vision(tmp_path, 0).parts
    assert isinstance(views, Picture) and "[train]" in last
