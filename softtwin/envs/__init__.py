"""The base classes of tasks, and their adapters for Gymnasium and Stable-Baselines3 (`softtwin.envs.sb3`)."""

from softtwin.envs.actions import Allocation, Antagonistic
from softtwin.envs.envelope import Envelope
from softtwin.envs.observation import ObservationLayout, TrackingLayout
from softtwin.envs.rigs import open_rig
from softtwin.envs.settings import TaskSettings
from softtwin.envs.task import Draw, Score, TaskEnv, open_task
from softtwin.envs.tracking import Tracking, TrackSettings

__all__ = [
    "Allocation",
    "Antagonistic",
    "Draw",
    "Envelope",
    "ObservationLayout",
    "Score",
    "TaskEnv",
    "TaskSettings",
    "TrackSettings",
    "Tracking",
    "TrackingLayout",
    "open_rig",
    "open_task",
]
