"""Tasks over the `Rig` seam, and their faces for Gymnasium and Stable-Baselines3 (`softtwin.envs.sb3`)."""

from softtwin.envs.adapter import open_task
from softtwin.envs.observation import ObservationLayout
from softtwin.envs.rigs import open_rig
from softtwin.envs.task import Body
from softtwin.envs.tracking import Tracking
from softtwin.robots.arm.pushing import Pushing

__all__ = ["Body", "ObservationLayout", "Pushing", "Tracking", "open_rig", "open_task"]
