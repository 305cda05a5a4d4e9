"""Pictures and films of shapes, motions, workspaces, obstacles and recordings."""

from softtwin.lab.plotting.figures import plot
from softtwin.lab.plotting.films import Film, animate

__all__ = ["Film", "animate", "plot"]
