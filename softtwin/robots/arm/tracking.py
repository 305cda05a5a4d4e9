"""The task ArmTrack."""

from collections.abc import Mapping
from typing import Any, ClassVar

from softtwin.envs import Tracking, TrackSettings
from softtwin.envs.reach import GRAVITY, HEAVIEST, SOFTEST
from softtwin.parameters import Pressure
from softtwin.robots.arm.actions import LOWER_PRESSURE


class ArmTrackSettings(TrackSettings):
    """The keyword arguments of ArmTrack."""

    lower_pressure: Pressure = LOWER_PRESSURE
    """The paper's lower pressure level p̄: 1.02 bar absolute."""
    stiffness_action: bool = False
    """Whether a third action raises p̄, by up to a third of the pressure range."""

    @property
    def extra_actions(self) -> int:
        """The number of further actions, which is one if p̄ is an action."""
        return int(self.stiffness_action)


class ArmTrack(Tracking):
    """The arm follows α and β, on the default twin within ±25°. Its actions are the paper's u_α and u_β."""

    settings = ArmTrackSettings()
    fixed_on_default = True
    recipe: ClassVar[Mapping[str, Any]] = {
        **Tracking.recipe,
        "stride": 0.12,
        "exploration": 0.4,
        "chatter": 0.1,
        "wobble": 0.35,
        "extra_delay": 0.04,
        "bptt": {"magnify": 6.0},
    }

    def buckling_load(self, payload: float) -> float:
        """The tip mass that would topple the softest randomised arm if it stood upright."""
        arm = self.twin.arm
        toppling = HEAVIEST * arm.mass * arm.center_of_mass * arm.length * max(-arm.gravity[2], 0.0)
        return float(max(SOFTEST * arm.stiffness - toppling, 0.0) / (GRAVITY * arm.length))
