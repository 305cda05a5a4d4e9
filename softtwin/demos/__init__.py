"""The demo: every stage of the product on the default twins, ending in one report."""

import logging
from collections.abc import Callable
from pathlib import Path

from softtwin.demos.stages import arm as demo_arm
from softtwin.demos.stages import bend as demo_bend
from softtwin.demos.stages import calibration as demo_calibration
from softtwin.demos.stages import control as demo_control
from softtwin.demos.stages import rig as demo_rig
from softtwin.demos.stages import tracking as demo_tracking
from softtwin.demos.stages import trunk as demo_trunk
from softtwin.errors import FileError, MissingExtraError
from softtwin.files import FilePath, check_free, draft_folder, naming_full_disk
from softtwin.lab.reports.html import Section, write_report

STAGES: dict[str, Callable[[Path, int], Section]] = {
    "Closed-loop control": demo_tracking.closed_loop,
    "Synthetic data set": demo_tracking.data_set,
    "Shape and payload from a camera": demo_bend.shape_and_payload,
    "The arm's cameras": demo_arm.vision,
    "The trunk": demo_trunk.reaching,
    "The virtual rig": demo_rig.on_the_rig,
    "Calibration": demo_calibration.calibration,
    "Learning, and control of the hidden arm": demo_control.whole_way,
}
"""Each stage writes its files into an empty folder, and returns its part of the report."""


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
