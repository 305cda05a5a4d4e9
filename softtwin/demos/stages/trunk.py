"""The demo's stage for the trunk, whose two segments reach for goals in three dimensions."""

from pathlib import Path

from softtwin.demos.episodes import FRAME_SECONDS, film
from softtwin.lab.reports.html import Picture, Section
from softtwin.lab.run import run
from softtwin.robots import trunk

_GOALS, _STEPS = 3, 100


def reaching(folder: Path, seed: int) -> Section:
    """Score the controller on a few goals, and animate its approach to them."""
    seconds = _GOALS * trunk.REACH.env.settings.episode_seconds
    scores = run(trunk.REACH.id, seconds=seconds, seed=seed, out=folder / "trunk-run.h5").scores
    frames = film(trunk.REACH, "pi", seed, steps=_STEPS, episodes=_GOALS)
    text = (
        "Two segments with three chambers each bend, twist and stretch under a payload that the controller does not "
        f"know. It inverts the twin's statics and integrates the error, and settles {scores['error_mm']:.1f} mm from "
        f"the goal: {scores['error_pct']:.2f} % of the length. This is simulated, with assumed parameters."
    )
    picture = Picture.of_frames(frames, FRAME_SECONDS, "The first 2 s of each episode. Orange is the goal.")
    finding = (
        f"A trunk of two segments reaches goals in space within {scores['error_mm']:.1f} mm, under an unknown payload."
    )
    return Section("The trunk reaches in three dimensions", [text, picture], finding)
