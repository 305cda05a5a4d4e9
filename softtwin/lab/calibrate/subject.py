"""What exciting, calibrating and validating must know of a robot."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from softtwin.checks import Array
from softtwin.data.trials import Trial
from softtwin.lab.calibrate.fitting import Unknown
from softtwin.lab.calibrate.guesses import Linear
from softtwin.lab.calibrate.parameter_paths import with_values
from softtwin.physics import Material
from softtwin.registry import find_robot
from softtwin.sim.catalog import default_twin


class Subject(ABC):
    """One robot. Where `described`, the twin comes from the user, and its size, mass and mounting are to be kept."""

    name: ClassVar[str]
    body: ClassVar[str]
    """The twin's group that holds the mechanics, and `material` within it."""
    safe_angle: ClassVar[float]
    """How far from rest `excite` lets it go by default, in rad."""
    absurd_angle: ClassVar[float]
    """Angles beyond this, in rad, are in the wrong unit."""

    def blank(self, trials: Sequence[Trial]) -> Any:
        """The twin to start from when nothing describes the robot."""
        return with_values(default_twin(self.name), {f"{self.body}.material": Material()})

    def angle_between(self, twin: Any, pose: Array, rest: Array) -> float:
        """How far a rig's pose is from rest, in rad. `twin` is the rig's, and may be None."""
        return float(np.linalg.norm(pose - rest))

    @abstractmethod
    def guesses(self, twin: Any, model: Linear, trials: Sequence[Trial], described: bool) -> list[Any]:
        """Changed copies of `twin` that behave like the linear model. The fit tries each."""

    @abstractmethod
    def unknowns(self, twin: Any, trials: Sequence[Trial], described: bool) -> list[Unknown]:
        """The body's own parameters. The material, the air and the sensor's delay are added for every robot."""

    @abstractmethod
    def corrections(self, twin: Any, trials: Sequence[Trial]) -> list[Unknown]:
        """The residual term, which is tried if the physics leaves a pattern."""

    @abstractmethod
    def displacement(self, twin: Any) -> float:
        """The volume that a chamber sweeps, in m³/rad. An unknown air supply is scaled by it."""


def subject_of(robot: str) -> Subject:
    """What exciting, calibrating and validating know of a robot."""
    return find_robot(robot).calibration()
