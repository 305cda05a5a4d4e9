"""Grasping in MuJoCo: the objects, the scene, the task Grasp, its learner, and the test of what a gripper holds."""
