"""The built-in robots. Each folder holds all that is particular to one robot, above its physics and its twin.

A folder's `__init__.py` registers the robot and its tasks, as a user's package would, and imports nothing heavy.
"""

from softtwin.robots import arm, bend, gripper, trunk

_TASKS = bend.TRACK, arm.TRACK, arm.PUSH, trunk.REACH, trunk.TRACK, gripper.TRACK, gripper.GRASP
ENV_IDS = tuple(task.id for task in _TASKS)
