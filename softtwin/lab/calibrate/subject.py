"""What exciting and calibrating must know of a robot: its safe motion, its unknowns and their starting values."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from softtwin.checks import Array
from softtwin.data.trials import Trial
from softtwin.errors import InvalidValueError, unknown
from softtwin.lab.calibrate.fitting import Unknown
from softtwin.lab.calibrate.guesses import Linear
from softtwin.lab.calibrate.parameter_paths import key_of, numbers_in, value_at, with_values
from softtwin.physics import Material
from softtwin.registry import Robot, find_robot

_POSITION_AS_ANGLE = math.radians(25)
"""A position that is one scale from rest counts as this angle."""
_STARTS = 6
"""The number of starting points that are scattered around the twin's values, beside those values themselves."""


class Subject:
    """The calibration of any robot: it fits the `unknowns` of the robot's record, starting around its twin.

    A subclass can choose its unknowns and starting values from the data. Where a method's `described` is true, the
    twin comes from the user, and its size, mass and mounting are to be kept.

    Attributes:
        safe_angle: how far from rest `excite` lets the robot go by default, in rad.
        absurd_angle: a pose beyond this is in the wrong unit.
    """

    material: ClassVar[str | None] = None
    """The path of the twin's `Material`, if it has one. Calibration then fits its laws too."""
    safe_angle: float
    absurd_angle: float

    def __init__(self, robot: Robot) -> None:
        self.robot, twin = robot, robot.default_twin()
        scale, limit = robot.scale_of(twin), robot.limit_of(twin)
        self._per_unit = 1.0 if robot.unit == "rad" else _POSITION_AS_ANGLE / scale
        self.safe_angle = getattr(self, "safe_angle", self._per_unit * min(1.6 * scale, 0.9 * limit))
        self.absurd_angle = getattr(self, "absurd_angle", 3 * limit)

    def blank(self, trials: Sequence[Trial]) -> Any:
        """The twin to start from when nothing describes the robot."""
        return with_values(self.robot.default_twin(), {self.material: Material()} if self.material else {})

    def angle_between(self, twin: Any, pose: Array, rest: Array) -> float:
        """How far a rig's pose is from rest, in rad. `twin` is the rig's, and may be None."""
        return self._per_unit * float(np.linalg.norm(pose - rest))

    def guesses(self, twin: Any, model: Linear, trials: Sequence[Trial], described: bool) -> list[Any]:
        """The changed copies of `twin` that the fit starts from. `model` is a linear model of the data."""
        paths = self._paths(twin)
        factors = np.exp(np.random.default_rng(0).normal(0, 0.8, (_STARTS, len(paths))))
        starts = np.array([value_at(twin, path) for path in paths]) * np.vstack([np.ones(len(paths)), factors])
        return [with_values(twin, dict(zip(paths, row, strict=True)) | model.timing()) for row in starts.tolist()]

    def unknowns(self, twin: Any, trials: Sequence[Trial], described: bool) -> list[Unknown]:
        """The parameters of the mechanics to fit. Those of the air and the sensor's delay are added for every robot.

        Each keeps the sign of its starting value. One that starts at zero is expected to be of the pose's scale.
        """
        scale = self.robot.scale_of(twin)
        return [
            Unknown(path, 1.5, log=True) if value_at(twin, path) else Unknown(path, scale, size=0.1 * scale)
            for path in self._paths(twin)
        ]

    def corrections(self, twin: Any, trials: Sequence[Trial]) -> list[Unknown]:
        """The parameters of a residual term, which is tried if the physics leaves a pattern."""
        return []

    def displacement(self, twin: Any) -> float:
        """A measure of the volume that a chamber sweeps. An unknown air supply is scaled in proportion to it."""
        return 1.0

    def _paths(self, twin: Any) -> list[str]:
        """The path of every number in the record's unknowns. One that names a tuple stands for all its entries."""
        numbers, names = list(numbers_in(twin)), self.robot.unknowns
        if not names or isinstance(names, str):
            raise InvalidValueError(
                f"the robot {self.robot.name!r} does not say what to fit: register it with a tuple of paths, as in "
                'unknowns=("hinge.stiffness",)'
            )
        for name in set(names) - {*numbers, *map(key_of, numbers)}:
            raise unknown("parameter among the robot's unknowns", name, dict.fromkeys(map(key_of, numbers)))
        return [path for path in numbers if path in names or key_of(path) in names]


def subject_of(robot: str) -> Subject:
    """What exciting and calibrating know of a robot."""
    record = find_robot(robot)
    return record.calibration(record)
