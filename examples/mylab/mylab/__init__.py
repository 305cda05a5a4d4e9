"""A lab's own task and robot. Importing the package registers them, and so does its entry point."""

from mylab import muscles, pointing

__all__ = ["muscles", "pointing"]
