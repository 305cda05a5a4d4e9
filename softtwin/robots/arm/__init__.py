"""The spherical arm of Hofer et al.: a link that three bellows tilt, with a camera inside each bellow."""

import math

from softtwin.registry import register_robot, register_task

ROBOT = register_robot(
    "arm",
    twin="softtwin.sim:ArmTwin",
    axes=("alpha", "beta"),
    chambers=("p_a", "p_b", "p_c"),
    scale=math.radians(25),
    pose_limit=lambda twin: twin.arm.limit + math.radians(10),
    extra_payload=lambda twin: twin.arm.mass / 2,
    actions="softtwin.robots.arm.actions:ThreeBellows",
    calibration="softtwin.robots.arm.calibration:ArmSubject",
    logs="softtwin.robots.arm.logs:ArmLayout",
    drawing="softtwin.robots.arm.drawing:draw_arm",
    rig_template="softtwin.robots.arm:rig.toml",
    engines={"bullet": "softtwin.sim.bullet:BulletRig", "mujoco": "softtwin.sim.mujoco.arm:MujocoArm"},
    has_cameras=True,
    footage="softtwin.robots.arm.footage:FOOTAGE",
    load_estimator="softtwin.robots.arm.evaluate:load_estimator",
    evaluate="softtwin.robots.arm.evaluate:evaluate",
)
TRACK = register_task("softtwin/ArmTrack-v0", "softtwin.robots.arm.tracking:ArmTrack", robot="arm")
PUSH = register_task("softtwin/ArmPush-v0", "softtwin.robots.arm.pushing:ArmPush", robot="arm")
