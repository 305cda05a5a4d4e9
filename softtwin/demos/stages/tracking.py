"""The demo's stages for the bending actuator and the arm under PI control, and a data set of randomised twins."""

from pathlib import Path

import numpy as np

from softtwin.checks import Array
from softtwin.data import Recording
from softtwin.demos.episodes import FRAME_SECONDS, film
from softtwin.envs.references import KINDS
from softtwin.envs.tracking import squared_errors
from softtwin.lab.plotting import plot
from softtwin.lab.reports.html import Picture, Section, Table
from softtwin.lab.reports.plots import panels, stacked_panels
from softtwin.lab.run import run
from softtwin.registry import Task, find_robot
from softtwin.robots import arm, bend

_ROBOTS = {"Bending actuator": bend.TRACK, "Spherical arm": arm.TRACK}
_EPISODES = 96


def closed_loop(folder: Path, seed: int) -> Section:
    """Run each robot for one episode of each kind of reference."""
    rows, plots = [], []
    for name, task in _ROBOTS.items():
        path = folder / f"{task.robot}-run.h5"
        result = run(task.id, "pi-ff", seed=seed, out=path)
        rows.append([name, f"{result.seconds:g} s", f"{result.rmse_deg:.2f}°", path.name])
        figure, axes = stacked_panels(len(find_robot(task.robot).axes) + 1)
        plot(path, ax=axes)
        plots.append(Picture.of_figure(figure, f"{name}: three episodes of 10 s."))
    films = (film(task, "pi-ff", seed, reference="ramps") for task in _ROBOTS.values())
    frames = [np.hstack(pair) for pair in zip(*films, strict=True)]
    return Section(
        "The actuator and the arm track references",
        [
            "PI with feedforward runs at 50 Hz over the simulated valves, air, materials and sensors. The actuator "
            "carries a payload that its controller does not know. All figures are simulated, on twins whose "
            "parameters are assumed or inferred, not measured.",
            Picture.of_frames(frames, FRAME_SECONDS, "Ramps, in real time. Orange is the reference."),
            Table(["Robot", "Duration", "RMS tracking error", "Recording"], rows),
            *plots,
        ],
        f"Under PI with feedforward, the actuator tracks within {rows[0][2]} RMS and the arm within {rows[1][2]}.",
    )


def data_set(folder: Path, seed: int) -> Section:
    """Record a batch of episodes for each robot, each episode on its own randomised plant."""
    figure, axes = panels(columns=len(_ROBOTS), sharey=True)
    rows = []
    for each, (name, task) in zip(axes, _ROBOTS.items(), strict=True):
        path = folder / f"{task.robot}-episodes.h5"
        squares = _record_episodes(task, path, seed)
        by_kind = [squares[(kind - seed) % len(KINDS) :: len(KINDS)] for kind in range(len(KINDS))]
        each.hist([np.degrees(np.sqrt(part)) for part in by_kind], bins=16, stacked=True, label=KINDS)
        each.set(title=name, xlabel="RMS tracking error of an episode (°)")
        rows.append([name, *(f"{np.degrees(np.sqrt(part.mean())):.2f}°" for part in by_kind), path.name])
    axes[0].set_ylabel("episodes")
    axes[-1].legend(frameon=False)
    return Section(
        "Randomised twins make a data set",
        [
            f"The actuator and the arm each ran {_EPISODES} episodes of 10 s in one batch, under the same PI gains. "
            "Every episode has its own stiffness, gain, damping, creep, valve, sensor delay and payload.",
            Table(["RMS tracking error", *KINDS, "Data set"], rows),
            Picture.of_figure(figure, "The spread over plants and references (simulated)."),
        ],
    )


def _record_episodes(task: Task, path: Path, seed: int) -> Array:
    """Record a batch of episodes, and return the mean squared error of each."""
    run(task.id, "pi", seconds=task.env.settings.episode_seconds, seed=seed, out=path, envs=_EPISODES, randomize=True)
    with Recording(path) as recording:
        channels = {name: recording[name][:] for name in ("pose", "true_pose", "reference")}
    return squared_errors(channels).reshape(_EPISODES, -1).mean(axis=1)
