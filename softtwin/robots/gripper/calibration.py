"""What exciting and calibrating know of a gripper."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from softtwin.checks import Array
from softtwin.data.trials import Trial
from softtwin.lab.calibrate.subject import Evidence, Subject
from softtwin.sim.catalog import sensor_of


class GripperSubject(Subject):
    """A gripper whose fingers touch nothing. One set of parameters is fitted to all its fingers."""

    material = "gripper.finger.material"
    safe_angle = math.radians(60)

    def blank(self, trials: Sequence[Trial]) -> Any:
        """The default gripper, with as many fingers and air lines as the data have."""
        layout = {"fingers": trials[0].outputs.shape[1], "shared_line": trials[0].pressures.shape[1] == 1}
        return super().blank(trials).replace(gripper=layout)

    def predicts_payload(self, evidence: Evidence) -> bool:
        return evidence.described

    def displacement(self, twin: Any) -> float:
        return float(twin.gripper.finger.moment_per_pressure)

    def angle_between(self, twin: Any, pose: Array, rest: Array) -> float:
        """How far the finger that has moved most is from rest, in rad."""
        return float(np.abs((pose - rest) / sensor_of(twin).gain).max())
