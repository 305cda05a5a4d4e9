"""The demo's stage for the gripper: its fingers track a reference, and it grasps objects in MuJoCo."""

from pathlib import Path

from softtwin.demos.episodes import FRAME_SECONDS, film
from softtwin.errors import MissingExtraError
from softtwin.lab.reports.html import Picture, Section, Table
from softtwin.lab.run import run
from softtwin.robots import gripper

_TITLE = "The gripper closes and grasps"
_OBJECTS, _SHARES = 16, (0.25, 0.5, 1.0)


def grasping(folder: Path, seed: int) -> Section:
    """Track a bend with the free fingers. With MuJoCo, also hold random objects at a few constant pressures."""
    tracked = run(gripper.TRACK.id, "pi-ff", seconds=10.0, seed=seed, out=folder / "gripper-run.h5")
    free = f"The gripper's three fingers share one air line, and track a bend within {tracked.rmse_deg:.2f}° RMS."
    try:
        frames = film(gripper.GRASP, "constant", seed)
    except MissingExtraError as error:
        frames = film(gripper.TRACK, "pi-ff", seed, reference="ramps")
        picture = Picture.of_frames(frames, FRAME_SECONDS, "Ramps, in real time. Orange is the reference.")
        skipped = f"Grasping is skipped: {error}"
        return Section(_TITLE, [free, picture, skipped], f"{free} {skipped}")
    rows, seconds = [], gripper.GRASP.env.settings.episode_seconds
    for share in _SHARES:
        scores = run(gripper.GRASP.id, f"constant:share={share}", seconds=seconds, seed=seed, envs=_OBJECTS).scores
        squeeze = f"{scores['squeeze_n']:.2f} N" if "squeeze_n" in scores else ""
        rows.append(
            [f"{100 * share:.0f} %", f"{100 * scores['success_rate']:.0f} %", f"{scores['episodes']:.0f}", squeeze]
        )
    return Section(
        _TITLE,
        [
            free,
            "In MuJoCo it closes on an object of unknown size, mass and friction. The support then sinks, and the palm "
            "shakes. More pressure squeezes harder, and the task is to hold the object with the least squeeze.",
            Picture.of_frames(frames, FRAME_SECONDS, "One grasp at full pressure, in real time."),
            Table(["Constant pressure, of the highest", "Held", "Objects", "Mean squeeze"], rows),
            "softtwin train policy Grasp learns to choose the pressure from the fingers' bends.",
        ],
        f"{free} At full pressure it holds {rows[-1][1]} of {rows[-1][2]} random objects while it is shaken.",
    )
