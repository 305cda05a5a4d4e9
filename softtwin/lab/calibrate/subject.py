"""What exciting and calibrating must know of a robot: its safe motion, its unknowns and their starting values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from softtwin.checks import Array
from softtwin.data.trials import Trial, any_timed, loads_vary
from softtwin.errors import InvalidValueError, unknown
from softtwin.lab.calibrate.estimation.fitting import Unknown
from softtwin.lab.calibrate.estimation.intervals import Estimate
from softtwin.lab.calibrate.estimation.selection import DECISIVE, Extension
from softtwin.lab.calibrate.guesses import Linear, signs_of, zeroed
from softtwin.lab.calibrate.parameter_paths import key_of, numbers_in, value_at, with_values
from softtwin.physics import Material
from softtwin.registry import Robot, find_robot
from softtwin.sim.catalog import sensor_of

_POSITION_AS_ANGLE = math.radians(25)
"""A position that is one scale from rest counts as this angle."""
_STARTS = 6
"""The number of starting points that are scattered around the twin's values, beside those values themselves."""


@dataclass(frozen=True)
class Evidence:
    """The trials in which a robot moved, and what the user has said about it."""

    trials: Sequence[Trial]
    described: bool
    """Whether the start describes this very robot, so that its size, mass and mounting are to be kept."""
    zero_known: bool
    """Whether the pose sensor's zero is frozen, so that the pose at rest shows the rest shape."""

    @property
    def timed(self) -> bool:
        """Whether any trial has times, and so can show dynamics."""
        return any_timed(self.trials)

    @property
    def loaded(self) -> bool:
        """Whether the payload or the mounting changes."""
        return loads_vary(self.trials)

    @property
    def payloads(self) -> Array:
        """The payload of every sample."""
        return np.concatenate([trial.payload for trial in self.trials])

    @property
    def markers(self) -> int:
        """The number of markers along the body."""
        counts = {trial.markers.shape[1] for trial in self.trials if trial.markers is not None}
        if len(counts) > 1:
            raise InvalidValueError(f"the files differ in their number of markers along the body: {sorted(counts)}")
        return max(counts, default=0)

    def has(self, unit: str) -> bool:
        """Whether angles ("rad") or the tip's position ("m") were measured."""
        return any(trial.has(unit) for trial in self.trials)


class Subject:
    """The base class of a robot's calibration. By default it fits the `unknowns` of the robot's record.

    A subclass can choose its unknowns and starting values from the data.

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
        """How far the body is from rest in rad, given the sensor's readings. `twin` is the rig's, and may be None."""
        return self._per_unit * float(np.linalg.norm((pose - rest) / sensor_of(twin).gain))

    def for_guessing(self, twin: Any, evidence: Evidence) -> Sequence[Trial]:
        """The trials to which the linear models are fitted."""
        return evidence.trials

    def guesses(self, twin: Any, model: Linear, evidence: Evidence) -> list[Any]:
        """The changed copies of `twin` that the fit starts from, the likeliest first. `model` describes the data."""
        paths = self._paths(twin)
        twin = signs_of(twin, model, evidence.trials)
        factors = np.exp(np.random.default_rng(0).normal(0, 0.8, (_STARTS, len(paths))))
        starts = np.array([value_at(twin, path) for path in paths]) * np.vstack([np.ones(len(paths)), factors])
        twins = [with_values(twin, dict(zip(paths, row, strict=True)) | model.timing()) for row in starts.tolist()]
        return (
            twins
            if evidence.zero_known
            else [zeroed(each, evidence.trials, self.robot.scale_of(twin)) for each in twins]
        )

    def unknowns(self, twin: Any, evidence: Evidence) -> list[Unknown]:
        """The parameters of the mechanics to fit. Those of the air and the pose sensor are added for every robot.

        Where the data show only a combination of some, the later ones are held. Each of the record's unknowns keeps
        the sign of its starting value, and one that starts at zero is expected to be of the pose's scale.
        """
        scale = self.robot.scale_of(twin)
        return [
            Unknown(path, 1.5, log=True) if value_at(twin, path) else Unknown(path, scale, size=0.1 * scale)
            for path in self._paths(twin)
        ]

    def zero(self, twin: Any, evidence: Evidence) -> list[Unknown]:
        """The unknowns of the pose sensor's zero."""
        scale = self.robot.scale_of(twin)
        size = math.radians(5) if self.robot.unit == "rad" else 0.1 * scale
        return [Unknown(name, scale, size=size) for name in numbers_at(twin, "pose_sensor.offset")]

    def assumptions(self, twin: Any, evidence: Evidence) -> list[Unknown]:
        """The parameters that these data cannot show. They stay as they are, and their priors widen the intervals."""
        return []

    def extensions(self, twin: Any, evidence: Evidence) -> list[Extension]:
        """The terms that are fitted only if they help on data left out. They may include `assumptions`."""
        return []

    def predicts_payload(self, evidence: Evidence) -> bool:
        """Whether the twin's response to a payload is known, and does not rest on an assumed size and mass."""
        return True

    def finished(self, twin: Any, estimates: dict[str, Estimate]) -> tuple[Any, dict[str, Estimate]]:
        """The fitted twin and its estimates, in the form in which they are stored."""
        return twin, estimates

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


def numbers_at(twin: Any, path: str) -> list[str]:
    """The paths of the numbers in a parameter that is one number or several."""
    value = value_at(twin, path)
    return [f"{path}.{k}" for k in range(len(value))] if isinstance(value, tuple) else [path]


def rest_shape(unknowns: Sequence[Unknown]) -> Extension:
    """Return the extension that fits the rest shape. Only loads or markers tell that from the sensor's zero."""
    return Extension("a rest shape", unknowns, worthwhile=2 * DECISIVE)


def sensor_gain(twin: Any) -> Extension:
    """Return the extension that fits the pose sensor's gain. Only loads or markers tell that from the robot's gain."""
    names = numbers_at(twin, "pose_sensor.gain")
    return Extension("the sensor's gain", [Unknown(name, 0.3, log=True) for name in names], worthwhile=DECISIVE)


def subject_of(robot: str) -> Subject:
    """Return the `Subject` that excites and calibrates a registered robot."""
    record = find_robot(robot)
    return record.calibration(record)
