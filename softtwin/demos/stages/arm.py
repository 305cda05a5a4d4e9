"""The demo's stage for the arm's cameras: what they see, an estimator, and control by vision."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binned_statistic_2d

from softtwin.agents.vision import VisionEstimator
from softtwin.agents.vision.frames import CAMERA_NAMES, FrameSet
from softtwin.checks import Array
from softtwin.data import Recording
from softtwin.demos.episodes import arm_angles, played
from softtwin.errors import MissingExtraError
from softtwin.lab.reports.html import Picture, Section, Table
from softtwin.lab.reports.plots import panels
from softtwin.lab.run import run
from softtwin.robots import arm
from softtwin.robots.arm.collect import GRID, collect
from softtwin.robots.arm.evaluate import estimates, rmse_deg
from softtwin.sim import ArmTwin, Randomization
from softtwin.sim.cameras.bellow.pictures import BellowCameras

_TITLE = "Hofer et al.: the arm sees itself"
_SAMPLES, _TEST_SAMPLES, _EPOCHS = 10_000, 2560, 3
_SECONDS = 20.0
_VIEWS = ((0, 30), (0, 0), (0, -30), (30, 0), (-30, 0))
"""The poses (α, β) at which the cameras' images are shown, in degrees."""
_LINES: dict[str, dict[str, Any]] = {
    "cameras": {"color": "C0"},
    "ground truth": {"color": "C3", "linestyle": "--"},
    "set point": {"color": "black", "linestyle": ":"},
}


def vision(folder: Path, seed: int) -> Section:
    """Train `vision.onnx` on random builds, map its error on unseen builds, and control one of those by vision."""
    opening: list[str | Picture] = [
        "This repeats the study of Hofer et al., “A Vision-based Sensing Approach for a Spherical Soft Robotic Arm”. "
        "A camera in each bellow sees white rings on its cushions and dots on its top layer. "
        "All pictures and errors here are simulated, so they do not compare with that paper's 1.25° on a real arm.",
        _views(),
    ]
    try:
        from softtwin.robots.arm.train import train
    except MissingExtraError as error:
        skipped = f"The estimator for the arm's cameras is skipped: {error}"
        return Section(_TITLE, [*opening, skipped], skipped)

    model = folder / "vision.onnx"
    with tempfile.TemporaryDirectory(dir=folder) as name:  # The data sets take 0.7 GB.
        train_set, test_set = Path(name, "train.h5"), Path(name, "test.h5")
        collect(train_set, _SAMPLES, seed=seed, randomize=True)
        train(train_set, model, seed, epochs=_EPOCHS)
        collect(test_set, _TEST_SAMPLES, seed=seed ^ 1, randomize=True)
        estimator = VisionEstimator(model)
        with FrameSet(test_set) as data:
            poses = data.poses()
            errors = estimates(estimator, data) - poses

    path = folder / "arm-by-vision.h5"
    task: dict[str, Any] = {"seconds": _SECONDS, "episode_seconds": _SECONDS, "reference": "sines", "randomize": True}
    by_vision = run(arm.TRACK.id, seed=seed, out=path, estimator=model, **task)
    by_sensor = run(arm.TRACK.id, seed=seed, **task)
    return Section(
        _TITLE,
        [
            *opening,
            f"The default network was trained for {_EPOCHS} epochs on {_SAMPLES:,} samples, each from its own build of "
            f"the bellows and cameras. It is in {model.name}. Longer training makes it better.",
            _error_map(poses, errors),
            _estimation_plot(estimator, seed),
            _control_plot(path),
            Table(
                ["PI control on", "Vision", "Motion capture"],
                [["RMS tracking error", f"{by_vision.rmse_deg:.2f}°", f"{by_sensor.rmse_deg:.2f}°"]],
            ),
        ],
        f"As in Hofer et al., the cameras inside the arm's bellows give its pose within "
        f"{rmse_deg(errors):.2f}° RMS, on builds that the network has not seen.",
    )


def _views() -> Picture:
    twin, first = ArmTwin(), np.zeros(len(_VIEWS), np.intp)
    scenes = np.pad(np.radians(_VIEWS), ((0, 0), (0, 5)))
    images = BellowCameras(twin.vision, twin.arm.bellow_angles, twin.damage).render(scenes, first, first)
    figure, axes = panels(len(CAMERA_NAMES), len(_VIEWS), height=4.3)
    for each, image in zip(axes, np.concatenate(images.swapaxes(0, 1)), strict=True):
        each.imshow(image, cmap="gray", vmin=0, vmax=255)
        each.set(xticks=[], yticks=[])
    for each, (alpha, beta) in zip(axes, _VIEWS, strict=False):
        each.set_title(f"α = {alpha}°, β = {beta}°", fontsize=10)
    for each, name in zip(axes[:: len(_VIEWS)], CAMERA_NAMES, strict=True):
        each.set_ylabel(f"bellow {name}")
    return Picture.of_figure(figure, "From left to right, bellow A expands, and then deforms to either side.")


def _error_map(poses: Array, errors: Array) -> Picture:
    edges = np.degrees(GRID[::2])
    alpha, beta = np.degrees(poses).clip(edges[0], edges[-1]).T
    cells = np.sqrt(binned_statistic_2d(alpha, beta, np.degrees(errors.T) ** 2, bins=[edges, edges]).statistic)
    figure, axes = panels(columns=2, height=3.9, sharey=True)
    for each, name, values in zip(axes, "αβ", cells, strict=True):
        mesh = each.pcolormesh(edges, edges, values.T, vmin=0, vmax=np.nanmax(cells))
        each.set(title=f"Error in {name}", xlabel="α (°)", aspect="equal")
    axes[0].set_ylabel("β (°)")
    figure.colorbar(mesh, ax=axes, label="RMS error (°)")
    return Picture.of_figure(figure, f"On trajectories and builds that it has not seen: {rmse_deg(errors):.2f}° RMS.")


def _estimation_plot(estimator: VisionEstimator, seed: int) -> Picture:
    """Plot the paper's Figure 8: the estimator's output while motion capture closes the loop."""
    rows, ages, twin = [], [], ArmTwin()
    for kind in ("steps", "ramps"):
        for task in played(arm.TRACK, "pi", seed, rig=twin.filmed(1, Randomization()), reference=kind):
            rows.append(np.array([estimator(task.reading.images)[0], np.asarray(task.reading.true_pose)[0]]))
            ages.append(np.array(task.reading.images_age))
    estimated, true = np.swapaxes(rows, 0, 1)
    return _traces(
        [estimated, true],
        f"Figure 8 of Hofer et al., on an unseen build: an episode of steps and one of ramps, under motion capture. "
        f"The estimate is {1e3 * np.mean(ages):.0f} ms old on average, and {rmse_deg(estimated - true):.2f}° RMS off.",
    )


def _control_plot(path: Path) -> Picture:
    with Recording(path) as recording:
        poses = [recording[name][:] for name in ("pose", "true_pose", "reference")]
    return _traces(poses, f"Figure 9 of Hofer et al.: the cameras close the loop. The recording is {path.name}.")


def _traces(poses: list[Array], caption: str) -> Picture:
    lines = {label: (pose, style | {"lw": 1.3}) for pose, (label, style) in zip(poses, _LINES.items(), strict=False)}
    return arm_angles(lines, caption)
