"""The robots that can be excited, calibrated and validated."""

from softtwin.errors import unknown
from softtwin.lab.calibrate.subject import Subject
from softtwin.robots.arm.calibration import ArmSubject
from softtwin.robots.bend.calibration import BendSubject
from softtwin.robots.trunk.calibration import TrunkSubject

SUBJECTS: dict[str, Subject] = {subject.name: subject for subject in (BendSubject(), ArmSubject(), TrunkSubject())}


def subject_of(robot: str) -> Subject:
    """All that is particular to a robot in those jobs."""
    if robot not in SUBJECTS:
        raise unknown("robot", robot, SUBJECTS)
    return SUBJECTS[robot]
