"""The task BendTrack."""

from collections.abc import Mapping
from typing import Any, ClassVar

from softtwin.envs import Tracking, TrackSettings


class BendTrack(Tracking):
    """The actuator's tip follows an angle from 0° to 90°, under one of the paper's payloads, which it is not told."""

    settings = TrackSettings(payload=(3.61e-3, 29.05e-3))
    reference_range = (0.0, 1.0)
    tuned: ClassVar[Mapping[str, tuple[float, ...]]] = {"pi": (0.126, 2.15), "pi-ff": (0.037, 1.36, 0.139, 0.058)}
    recipe: ClassVar[Mapping[str, Any]] = {**Tracking.recipe, "chatter": 0.08, "wobble": 0.25, "extra_delay": 0.03}
