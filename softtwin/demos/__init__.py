"""The demo: every stage of the product on the default twins, ending in one report."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from softtwin.demos import gallery
from softtwin.demos.stages import arm, bend, calibration, control, gripper, rig, tracking, trunk
from softtwin.errors import FileError, MissingExtraError
from softtwin.files import FilePath, check_free, draft_folder, naming_full_disk
from softtwin.lab.reports.html import Section, write_report

_log = logging.getLogger("softtwin")
_WAY, _ROBOTS, _PAPERS = "From a hidden robot to its control", "The robots", "The papers' studies"


class Stage(NamedTuple):
    """One stage of the demo. `run` writes its files into the demo's folder, and returns its section of the report."""

    chapter: str
    name: str
    run: Callable[[Path, int], Section]


_VISION = Stage(_PAPERS, "The arm's cameras", arm.vision)
STAGES = (
    Stage(_WAY, "Calibration", calibration.calibration),
    Stage(_WAY, "Control of the hidden arm", control.sim_to_real),
    Stage(_WAY, "The virtual rig", rig.on_the_rig),
    Stage(_ROBOTS, "The actuator and the arm", tracking.closed_loop),
    Stage(_ROBOTS, "The trunk", trunk.reaching),
    Stage(_ROBOTS, "The gripper", gripper.grasping),
    Stage(_ROBOTS, "A synthetic data set", tracking.data_set),
    Stage(_PAPERS, "Shape and payload from a camera", bend.shape_and_payload),
    _VISION,
)
"""The stages in the report's order. The arm's cameras run first, because other stages use their estimator."""

_OPENING = (
    "softtwin calibrates a twin of a soft pneumatic robot from a short recording, trains estimators and controllers on "
    "it, and runs the same code on a rig. This report follows that path, and then shows each robot and two published "
    "studies. Apart from the papers' own figures, all were simulated in this run. None comes from a real robot."
)


def demo(out: FilePath, seed: int = 0, overwrite: bool = False) -> Path:
    """Run the demo in the folder `out`, and return the report's path. A failure leaves `out` as it was."""
    folder = Path(out)
    report = folder / "report.html"
    if folder.is_file():
        raise FileError(f"{folder} is a file: give a folder")
    check_free(report, overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    with naming_full_disk(report), draft_folder(folder) as draft:
        sections, order = {}, sorted(STAGES, key=lambda stage: stage is not _VISION)
        for number, stage in enumerate(order, start=1):
            _log.info("[%d/%d] %s", number, len(order) + 1, stage.name)
            try:
                sections[stage] = stage.run(draft, seed)
            except MissingExtraError as error:
                _log.warning("Skipped: %s", error)
                sections[stage] = Section(stage.name, [f"Skipped: {error}"], f"{stage.name} is skipped: {error}")
        _log.info("[%d/%d] The report", len(order) + 1, len(order) + 1)
        chapters = [replace(sections[stage], chapter=stage.chapter) for stage in STAGES]
        write_report(draft / report.name, "softtwin demo", chapters, opening=[gallery.picture(draft), _OPENING])
        made = list(draft.iterdir())
        for file in made:
            check_free(folder / file.name, overwrite)
        for file in made:
            file.replace(folder / file.name)
    return report
