"""The trunk: a row of soft segments that bend in space. Its pose is the position of its tip."""

from softtwin.registry import register_robot, register_task

ROBOT = register_robot(
    "trunk",
    twin="softtwin.sim:TrunkTwin",
    axes=("tip_x", "tip_y", "tip_z"),
    unit="m",
    chambers=None,
    scale=lambda twin: twin.trunk.length / 3,
    origin=lambda twin: (0.0, 0.0, twin.trunk.length),
    pose_limit=lambda twin: 1.5 * twin.trunk.length,
    calibration="softtwin.robots.trunk.calibration:TrunkSubject",
    logs="softtwin.robots.trunk.logs:TrunkLayout",
    drawing="softtwin.robots.trunk.drawing:draw_trunk",
    rig_template="softtwin.robots.trunk:rig.toml",
    engines={"mujoco": "softtwin.sim.mujoco.trunk:MujocoTrunk"},
)
TRACK = register_task("softtwin/TrunkTrack-v0", "softtwin.robots.trunk.tracking:TrunkTrack", robot="trunk")
REACH = register_task("softtwin/TrunkReach-v0", "softtwin.robots.trunk.reaching:TrunkReach", robot="trunk")
