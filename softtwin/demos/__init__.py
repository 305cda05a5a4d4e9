"""The demo: every stage of the product on the default twins, ending in one report."""

import logging
from collections.abc import Callable
from pathlib import Path

from softtwin.demos.stages import arm, bend, calibration, control, rig, tracking, trunk
from softtwin.errors import FileError, MissingExtraError
from softtwin.files import FilePath, check_free, draft_folder, naming_full_disk
from softtwin.lab.reports.html import Section, write_report

STAGES: dict[str, Callable[[Path, int], Section]] = {
    "Closed-loop control": tracking.closed_loop,
    "Synthetic data set": tracking.data_set,
    "Shape and payload from a camera": bend.shape_and_payload,
    "The arm's cameras": arm.vision,
    "The trunk": trunk.reaching,
    "The virtual rig": rig.on_the_rig,
    "Calibration": calibration.calibration,
    "Learning, and control of the hidden arm": control.sim_to_real,
}
"""The demo's stages by title. Each writes its files into the demo's folder, and returns its section of the report."""


def demo(out: FilePath, seed: int = 0, overwrite: bool = False) -> Path:
    """Run the demo in the folder `out`, and return the report's path. A failure leaves `out` as it was."""
    folder = Path(out)
    report = folder / "report.html"
    if folder.is_file():
        raise FileError(f"{folder} is a file: give a folder")
    check_free(report, overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    with naming_full_disk(report), draft_folder(folder) as draft:
        sections = []
        for number, (title, stage) in enumerate(STAGES.items(), start=1):
            logging.getLogger("softtwin").info("[%d/%d] %s", number, len(STAGES), title)
            try:
                sections.append(stage(draft, seed))
            except MissingExtraError as error:
                logging.getLogger("softtwin").warning("Skipped: %s", error)
                sections.append(Section(title, [f"Skipped: {error}"]))
        write_report(draft / report.name, "softtwin demo", sections)
        made = list(draft.iterdir())
        for file in made:
            check_free(folder / file.name, overwrite)
        for file in made:
            file.replace(folder / file.name)
    return report
