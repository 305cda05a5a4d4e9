"""The built-in robots. Each folder holds all that is particular to one robot, above its physics and its twin.

A folder's `__init__.py` registers the robot and its tasks, as a user's package would, and imports nothing heavy.
"""

from softtwin.robots import arm, bend, gripper, trunk

ENV_IDS = tuple(task.id for task in (bend.TRACK, arm.TRACK, arm.PUSH, trunk.REACH, gripper.TRACK, gripper.GRASP))
