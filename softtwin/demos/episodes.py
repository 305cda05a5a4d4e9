"""What the demo's stages share: playing an episode step by step, filming it, and plotting the arm's angles."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from softtwin.agents import controller_for
from softtwin.checks import Array
from softtwin.envs import TaskEnv, open_task
from softtwin.envs.drawing import draw
from softtwin.lab.reports.html import Picture
from softtwin.lab.reports.plots import legend_above, stacked_panels
from softtwin.registry import Task
from softtwin.rig import STEP

_STEPS_PER_FRAME = 3
FRAME_SECONDS = _STEPS_PER_FRAME * STEP
"""The time between the frames of `film`."""


def played(
    task: Task, controller: str, seed: int, steps: int | None = None, episodes: int = 1, **settings: Any
) -> Iterator[TaskEnv]:
    """Run episodes, or the first `steps` of each, and yield the open task after every step."""
    with closing(open_task(task.id, **settings)) as opened:
        act = controller_for(controller, opened)
        for episode in range(episodes):
            observations, _ = opened.reset(None if episode else seed)
            act.reset()
            for _ in range(steps or opened.episode_steps):
                observations, _, _ = opened.step(act(observations))
                yield opened


def film(task: Task, controller: str, seed: int, **options: Any) -> list[np.ndarray]:
    """Return the frames of what `played` runs with the same arguments."""
    steps = enumerate(played(task, controller, seed, **options))
    return [draw(opened, 0) for step, opened in steps if step % _STEPS_PER_FRAME == 0]


def arm_angles(lines: Mapping[str, tuple[Array, dict[str, Any]]], caption: str) -> Picture:
    """Plot α and β over time. Each line has a label, and poses in rad with their Matplotlib style."""
    figure, axes = stacked_panels(2)
    for axis, (each, name) in enumerate(zip(axes, "αβ", strict=True)):
        for label, (poses, style) in lines.items():
            each.plot(STEP * np.arange(1, len(poses) + 1), np.degrees(poses[:, axis]), label=label, **style)
        each.set_ylabel(f"{name} (°)")
    axes[-1].set_xlabel("time (s)")
    legend_above(axes[0])
    return Picture.of_figure(figure, caption)
