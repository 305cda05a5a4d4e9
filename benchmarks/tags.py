"""The pose from an ArUco tag, on rendered pictures with blur, noise, lens distortion and JPEG compression."""

import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from softtwin.checks import Array
from softtwin.hw.config import Setup
from softtwin.hw.drivers import Clock, Sample
from softtwin.hw.tags.driver import TagPose
from softtwin.lab.bringup.tags import measure_frame

SIZE, FOCAL, DISTORTION = (640, 480), 600.0, (-0.12, 0.05, 0.0, 0.0, 0.0)
MATRIX = np.array([(FOCAL, 0, 319.5), (0, FOCAL, 239.5), (0, 0, 1)])
TIP, BASE, LENGTH = 0.05, 0.1, 0.35
"""The sides of the tags and the length of the arm, in m."""
BASE_PLACE = np.array([0.2, 0.0, 0.2])
"""The base tag's position from the pivot. It lies square to the robot's axes."""

RIG = f"""
robot = "{{robot}}"
max_pressure = "60 kPa"
[pose]
driver = "aruco"
{{pose}}
[pose.tag]
size = "{TIP} m"
resolution = {list(SIZE)}
focal_length = [{FOCAL}, {FOCAL}]
distortion = {list(DISTORTION)}
{{tag}}
[pose.tag.camera]
driver = "benchmarks.tags:Webcam"
sources = [0]
rate = "10 Hz"
"""


class Scene:
    """Flat printed sheets in front of a camera that looks at the robot's tip from `tilt` rad off the robot's z axis."""

    def __init__(self, tip: Array, tilt: float = 0.5, distance: float = 0.55, blur: float = 1.0) -> None:
        self.blur, self.random = blur, np.random.default_rng(0)
        self.turn = (Rotation.from_rotvec((np.pi + tilt, 0, 0)) * Rotation.from_rotvec((0, 0, 0.3))).as_matrix()
        self.shift = np.array([-0.03, 0.0, distance]) - self.turn @ tip
        fine = np.mgrid[: 2 * SIZE[1], : 2 * SIZE[0]][::-1].reshape(2, -1).T / 2 - 0.25
        self._rays = cv2.undistortPoints(fine[:, None], MATRIX, np.array(DISTORTION)).astype(np.float32)

    def picture(self, *sheets: tuple[Any, float, Array, Array]) -> Any:
        """Draw sheets, each as its print, its width in m, and its rotation and middle in the robot's frame."""
        fine = np.full((2 * SIZE[1], 2 * SIZE[0]), 150, np.uint8)
        for printed, width, turn, middle in sheets:
            pixel, (rows, columns) = width / printed.shape[1], printed.shape
            on_sheet = np.array(
                [(pixel, 0, -pixel * (columns - 1) / 2), (0, -pixel, pixel * (rows - 1) / 2), (0, 0, 1)]
            )
            to_rays = np.c_[(self.turn @ turn)[:, :2], self.turn @ middle + self.shift] @ on_sheet
            places = cv2.perspectiveTransform(self._rays, np.linalg.inv(to_rays)).reshape(*fine.shape, 2)
            cv2.remap(printed, places, None, cv2.INTER_LINEAR, fine, cv2.BORDER_TRANSPARENT)
        image = cv2.resize(fine, SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
        return cv2.GaussianBlur(image, (0, 0), self.blur)

    def exposed(self, picture: Any) -> Any:
        """Add a sensor's noise and JPEG compression."""
        noisy = (picture + 4 * self.random.standard_normal(picture.shape, np.float32)).clip(0, 255).astype(np.uint8)
        return cv2.imdecode(cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, 80])[1], cv2.IMREAD_GRAYSCALE)


def tag_sheet(number: int, size: float, turn: Array, middle: Array) -> tuple[Any, float, Array, Array]:
    """A tag with a white border of one cell, as `Scene.picture` takes it."""
    tag = cv2.aruco.generateImageMarker(cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50), number, 120)
    return np.where(np.pad(tag, 20, constant_values=255), 225, 30).astype(np.uint8), size * 8 / 6, turn, middle


def arm_sheet(alpha: float, beta: float) -> tuple[Any, float, Array, Array]:
    """The tag on the end of the arm's link."""
    turn = Rotation.from_euler("YX", (beta, alpha)).as_matrix()
    return tag_sheet(0, TIP, turn, LENGTH * turn[:, 2])


class Webcam:
    """A camera driver that films whatever `show` last gave it."""

    shown: ClassVar[list[Any]] = []

    def __init__(self, setup: Setup, index: int) -> None:
        self._count = 0

    @classmethod
    def show(cls, scene: Scene, *sheets: tuple[Any, float, Array, Array]) -> float:
        """Put these sheets in view, and return the time from which frames show them."""
        cls.shown[:] = [(scene, scene.picture(*sheets))]
        return Clock().now()

    def grab(self) -> Sample:
        """Return a frame with new noise."""
        time.sleep(0.01)
        moment, (scene, picture) = Clock().now(), self.shown[0]
        return Sample(moment, scene.exposed(picture))

    def close(self) -> None:
        """Do nothing."""


def set_up(path: Path, robot: str, pose: str = "", tag: str = "") -> Setup:
    """Write a rig's file, and complete it with what `softtwin rig tag` measures."""
    path.write_text(RIG.format(robot=robot, pose=pose, tag=tag))
    rotation, position = measure_frame(path)
    tag += f"\nrotation = {[f'{each} rad' for each in rotation]}\nposition = {[f'{each} m' for each in position]}"
    path.write_text(RIG.format(robot=robot, pose=pose, tag=tag))
    return Setup.load(path)


def pose_after(driver: TagPose, moment: float, patience: float = 5.0) -> Array:
    """The first pose from a frame that was taken after `moment`, or NaN if none comes."""
    give_up = time.monotonic() + patience
    while not ((sample := driver.read()) and sample.time > moment):
        if time.monotonic() > give_up:
            return np.array(np.nan)
        time.sleep(0.005)
    return sample.value


def errors(robot: str, count: int, base: bool = False, seed: int = 0, **view: float) -> Array:
    """The errors (count, axes) of random poses: up to 25° for the arm, and up to 100 mm sideways for the trunk."""
    random, rest = np.random.default_rng(seed), np.array([0, 0, LENGTH])
    if robot == "arm":
        poses, keys = np.radians(random.uniform(-25, 25, (count, 2))), f'radius = "{LENGTH} m"'
        sheets = [arm_sheet(*pose) for pose in poses]
    else:
        from softtwin.sim import TrunkTwin

        rest, keys = TrunkTwin().rig().reset(0).true_pose[0], ""
        poses = rest + random.uniform((-0.1, -0.1, -0.04), (0.1, 0.1, 0.0), (count, 3))
        sheets = [
            tag_sheet(0, TIP, Rotation.from_rotvec((-4 * y, 4 * x, 0)).as_matrix(), (x, y, z)) for x, y, z in poses
        ]
    scene, fixed, tag = Scene(rest, **view), [], ""
    if base:
        fixed, tag = [tag_sheet(1, BASE, np.eye(3), BASE_PLACE)], f'base_id = 1\nbase_size = "{BASE} m"'
        keys += f"\npivot = {[f'{-each} m' for each in BASE_PLACE]}"
    Webcam.show(scene, *fixed, tag_sheet(0, TIP, np.eye(3), rest))
    with tempfile.TemporaryDirectory() as folder:
        setup = set_up(Path(folder, "rig.toml"), robot, keys, tag)
    with closing(TagPose(setup)) as driver:
        return np.array(
            [
                pose_after(driver, Webcam.show(scene, *fixed, each), 2.0) - pose
                for each, pose in zip(sheets, poses, strict=True)
            ]
        )


def main() -> None:
    """Print the errors, and the share of pictures that gave a pose."""
    for robot, scale, unit in ("arm", 180 / np.pi, "deg"), ("trunk", 1e3, "mm"):
        for base, blur in (False, 1.0), (True, 1.0), (False, 2.0):
            sizes = scale * np.linalg.norm(errors(robot, 60, base, seed=1, blur=blur), axis=1)
            found = sizes[np.isfinite(sizes)]
            print(
                f"{robot}, {'base tag' if base else 'pose at rest'}, blur {blur:g} px: {len(found)} of {len(sizes)} "
                f"found, {np.sqrt(np.mean(found**2)):.2f} {unit} RMS, at most {found.max():.2f}"
            )
