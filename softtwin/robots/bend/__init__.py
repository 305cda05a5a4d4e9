"""The bending actuator of Mei et al.: a beam that one chamber curls in a plane, seen by a camera from the side."""

import math

from softtwin.registry import register_robot, register_task

ROBOT = register_robot(
    "bend",
    twin="softtwin.sim:BendTwin",
    axes=("tip_angle",),
    chambers=("pressure",),
    scale=math.radians(90),
    pose_limit=lambda twin: math.tau,
    calibration="softtwin.robots.bend.calibration:BendSubject",
    logs="softtwin.robots.bend.logs:BendLayout",
    drawing="softtwin.robots.bend.drawing:draw_actuator",
    rig_template="softtwin.robots.bend:rig.toml",
    engines={"mujoco": "softtwin.sim.mujoco.bend:MujocoBend"},
    has_cameras=True,
    has_markers=True,
    footage="softtwin.robots.bend.footage:FOOTAGE",
    load_estimator="softtwin.agents.spiral_models:load_model",
    evaluate="softtwin.robots.bend.evaluate:evaluate",
)
TRACK = register_task("softtwin/BendTrack-v0", "softtwin.robots.bend.tracking:BendTrack", robot="bend")
