"""The gripper: two to six bending fingers on a palm. Its pose is each finger's bend."""

import math

from softtwin.registry import register_robot, register_task

ROBOT = register_robot(
    "gripper",
    twin="softtwin.sim:GripperTwin",
    axes=tuple(f"bend_{finger}" for finger in range(1, 7)),
    fewest_axes=2,
    chambers=None,
    scale=lambda twin: twin.gripper.meeting_bend(),
    pose_limit=lambda twin: math.tau,
    unknowns=tuple(f"gripper.finger.{name}" for name in ("moment_per_pressure", "bending_stiffness", "damping_time")),
    calibration="softtwin.robots.gripper.calibration:GripperSubject",
    drawing="softtwin.robots.gripper.drawing:draw_gripper",
    rig_template="softtwin.robots.gripper:rig.toml",
    engines={"mujoco": "softtwin.sim.mujoco.gripper:MujocoGripper"},
)
TRACK = register_task("softtwin/GripperTrack-v0", "softtwin.robots.gripper.tracking:GripperTrack", robot="gripper")
GRASP = register_task("softtwin/Grasp-v0", "softtwin.robots.gripper.grasping.task:Grasp", robot="gripper")
