"""Opening the drivers that a hardware file names, and the rig that uses them."""

from collections.abc import Callable
from contextlib import ExitStack, closing

from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.hw.cameras.group import CameraGroup
from softtwin.hw.config import TRACKERS, Setup
from softtwin.hw.drivers import BoardPose, PressureDriver, Sensor, find_driver
from softtwin.hw.rig import HardwareRig

MOCAP_SYSTEMS = ("vicon", "optitrack", "qualisys", "vrpn", "mock")

_BOARDS = {"serial": "softtwin.hw.board.driver:SerialBoard"}
_POSES = {
    **dict.fromkeys(MOCAP_SYSTEMS, "softtwin.hw.mocap.driver:MocapPose"),
    "aruco": "softtwin.hw.tags.driver:TagPose",
    "board": "softtwin.hw.drivers:BoardPose",
    **dict.fromkeys(TRACKERS, "softtwin.hw.tracking.driver:TrackedPose"),
    "virtual": "softtwin.hw.virtual.streams:StreamedPose",
}
_CAMERAS = {
    "opencv": "softtwin.hw.cameras.opencv:OpenCVCamera",
    "arducam": "softtwin.hw.cameras.arducam:Arducam",
    "virtual": "softtwin.hw.virtual.streams:StreamedCamera",
}


def open_hardware(path: FilePath, cameras: bool = False) -> HardwareRig:
    """Open the rig of a hardware file, vented. Its cameras are opened if asked for, or if the pose needs them."""
    setup = Setup.load(path)
    if setup.hardware.pose.driver == "none" and not cameras:
        raise InvalidValueError(f"{path} has no pose sensor: set pose.driver, or give an estimator for its cameras")
    with ExitStack() as stack:
        rig = HardwareRig(setup, *open_drivers(stack, setup, cameras))
        stack.pop_all()
    return rig


def open_drivers(
    stack: ExitStack, setup: Setup, cameras: bool, starting: Callable[[str], None] = lambda part: None
) -> tuple[PressureDriver, Sensor | None, CameraGroup | None]:
    """Open the valves, the pose sensor, and the cameras if they are asked for or the pose needs them.

    `stack` closes them all. `starting` is called with the name of each part before that part is opened.
    """
    starting("link")
    pressure = stack.enter_context(closing(open_pressure(setup)))
    starting("cameras")
    frames = stack.enter_context(closing(open_cameras(setup))) if cameras or setup.hardware.pose.is_filmed else None
    starting("pose")
    if pose := open_pose(setup, pressure, frames):
        stack.callback(pose.close)
    return pressure, pose, frames


def open_pressure(setup: Setup) -> PressureDriver:
    """Open the driver of the valves."""
    board = setup.hardware.board
    return find_driver(board.driver, _BOARDS)(setup, **board.options)


def open_pose(setup: Setup, pressure: PressureDriver, frames: Sensor | None) -> Sensor | None:
    """Open the pose driver, if there is one. It may read the pressure driver's connection, or track `frames`."""
    pose = setup.hardware.pose
    if pose.driver in ("none", "board"):
        return BoardPose(pressure) if pose.driver == "board" else None
    options = {"frames": frames} if pose.is_filmed else pose.options
    return find_driver(pose.driver, _POSES)(setup, **options)


def open_cameras(setup: Setup) -> CameraGroup:
    """Open all the cameras, and start reading them."""
    settings = setup.hardware.cameras
    if settings.driver == "none" or not settings.sources:
        raise InvalidValueError(
            "this needs cameras, and the rig's file has none: set cameras.driver and cameras.sources"
        )
    driver = find_driver(settings.driver, _CAMERAS)
    with ExitStack() as stack:
        indices = range(len(settings.sources))
        cameras = [stack.enter_context(closing(driver(setup, index, **settings.options))) for index in indices]
        stack.pop_all()
    return CameraGroup(settings, cameras)
