"""The demo's stage for the trunk, whose two segments reach for goals in three dimensions."""

from contextlib import closing
from pathlib import Path

from softtwin.agents import controller_for
from softtwin.envs import open_task
from softtwin.envs.drawing import draw
from softtwin.lab.reports.html import Picture, Section
from softtwin.lab.run import run
from softtwin.rig import STEP
from softtwin.robots import trunk

_GOALS, _STEPS, _STEPS_PER_FRAME = 3, 100, 4


def reaching(folder: Path, seed: int) -> Section:
    """Score the controller on a few goals, and animate its approach to them."""
    seconds = _GOALS * trunk.REACH.env.settings.episode_seconds
    scores, frames = run(trunk.REACH.id, seconds=seconds, seed=seed, out=folder / "trunk-run.h5").scores, []
    with closing(open_task(trunk.REACH.id)) as task:
        controller = controller_for("pi", task)
        for goal in range(_GOALS):
            observations, _ = task.reset(None if goal else seed)
            controller.reset()
            for step in range(_STEPS):
                if step % _STEPS_PER_FRAME == 0:
                    frames.append(draw(task, 0))
                observations, _, _ = task.step(controller(observations))
    text = (
        "Two segments with three chambers each bend, twist and stretch under a payload that the controller does not "
        f"know. It inverts the twin's statics and integrates the error, and settles {scores['error_mm']:.1f} mm from "
        f"the goal: {scores['error_pct']:.2f} % of the length. This is simulated, with assumed parameters."
    )
    picture = Picture.of_frames(frames, _STEPS_PER_FRAME * STEP, "The first 2 s of each episode. Orange is the goal.")
    finding = (
        f"A trunk of two segments reaches goals in space within {scores['error_mm']:.1f} mm, under an unknown payload."
    )
    return Section("The trunk reaches in three dimensions", [text, picture], finding)
