"""The demo's stage for the gripper, whose fingers track a reference."""

from pathlib import Path

from softtwin.demos.stages.tracking import film
from softtwin.lab.reports.html import Picture, Section
from softtwin.lab.run import run
from softtwin.rig import STEP
from softtwin.robots import gripper

_TITLE = "The gripper closes"
_STEPS_PER_FRAME = 4


def grasping(folder: Path, seed: int) -> Section:
    """Track a bend with the free fingers."""
    tracked = run(gripper.TRACK.id, "pi-ff", seconds=10.0, seed=seed, out=folder / "gripper-run.h5")
    free = f"The gripper's three fingers share one air line, and track a bend within {tracked.rmse_deg:.2f}° RMS."
    frames = film(gripper.TRACK, "pi-ff", seed, _STEPS_PER_FRAME, reference="ramps")
    picture = Picture.of_frames(frames, _STEPS_PER_FRAME * STEP, "Ramps, in real time. Orange is the reference.")
    return Section(_TITLE, [free, picture], free)
