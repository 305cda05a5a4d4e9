"""The task BendTrack."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from softtwin.envs import Tracking, TrackSettings
from softtwin.robots.columns import buckling_load

_PIECES = 24


class BendTrack(Tracking):
    """The actuator's tip follows an angle, under a payload that it is not told of.

    On the default twin the angle is from 0° to 90°, and the payloads are the paper's.
    """

    settings = TrackSettings(payload=(3.61e-3, 29.05e-3))
    reference_range = (0.0, 1.0)
    fixed_on_default = True
    recipe: ClassVar[Mapping[str, Any]] = {**Tracking.recipe, "chatter": 0.08, "wobble": 0.25, "extra_delay": 0.03}

    def buckling_load(self, payload: float) -> float:
        """The buckling load of the beam as a column."""
        beam = self.twin.beam
        pieces = ([each] * _PIECES for each in (beam.length / _PIECES, beam.bending_stiffness, beam.mass / _PIECES))
        return buckling_load(*pieces, beam.gravity * math.sin(beam.base_angle))  # type: ignore[call-arg, arg-type]

    def payload_factor(self) -> float:
        """The payloads are in proportion to the beam's mass."""
        return float(self.twin.beam.mass / self.robot.default_twin().beam.mass)  # type: ignore[attr-defined]
