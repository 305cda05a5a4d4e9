"""Sketches of a robot, its target and its pressures, for `render` and for reports."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from softtwin.checks import Array
from softtwin.envs.task import TaskEnv
from softtwin.physics import Arm, Capsule, Plane
from softtwin.physics.contact.obstacles import Obstacles
from softtwin.registry import Robot
from softtwin.sim.cameras.filming import without_cameras
from softtwin.units import SHOWN

SIZE = 400

Color = tuple[int, int, int]
PAPER, FAINT, INK = (252, 252, 250), (215, 217, 220), (55, 60, 68)
ROBOT, TARGET, AIR = (31, 119, 180), (235, 125, 20), (120, 190, 170)
SOLID = (190, 184, 172)
_SUBPIXEL = 4


class Sketch:
    """A picture with an origin, y up, and `scale` pixels to the robot's length."""

    def __init__(self, origin: tuple[float, float], scale: float) -> None:
        self.pixels = np.empty((SIZE, SIZE, 3), np.uint8)
        cv2.rectangle(self.pixels, (0, 0), (SIZE, SIZE), PAPER, cv2.FILLED)
        self._origin, self._scale = np.array(origin), scale * np.array([1, -1])

    @classmethod
    def over(cls, pixels: NDArray[np.uint8]) -> "Sketch":
        """A sketch that draws over these pixels."""
        sketch = cls((0, 0), 1)
        sketch.pixels = pixels
        return sketch

    def line(self, points: ArrayLike, color: Color, width: int) -> None:
        """Draw a line through points (n, 2). Its width is in pixels."""
        cv2.polylines(self.pixels, [self._place(points)], False, color, width, cv2.LINE_AA, _SUBPIXEL)

    def dot(self, point: ArrayLike, color: Color, radius: float, width: int = cv2.FILLED) -> None:
        """Draw a disc, or a ring of this width. Its radius is in pixels."""
        center = self._place(point).tolist()
        cv2.circle(self.pixels, center, round(radius * (1 << _SUBPIXEL)), color, width, cv2.LINE_AA, _SUBPIXEL)

    def obstacles(self, obstacles: Obstacles, view: Array, reach: float) -> None:
        """Draw obstacles, where a point p is drawn at p @ `view`. A plane is drawn out to `reach` from the robot."""
        pixels = self._scale[0] * np.linalg.norm(view[:, 0])
        for each in obstacles:
            if not isinstance(each, Plane):
                ends = np.array([each.start, each.end] if isinstance(each, Capsule) else [each.center] * 2) @ view
                for color, radius in ((INK, pixels * each.radius + 1), (SOLID, pixels * each.radius)):
                    if radius < 16_000:  # OpenCV draws no wider line.
                        self.line(ends, color, max(round(2 * radius), 1))
                continue
            normal = np.array(each.normal)
            foot, across = normal * (normal @ each.point), np.linalg.svd(normal[None])[2][1:]
            if len(normal) == 2:
                corners = foot + 4 * reach * np.array([[-1, 0], [1, 0], [1, -1], [-1, -1]]) @ [across[0], normal]
                cv2.fillPoly(self.pixels, [self._place(corners @ view)], SOLID, cv2.LINE_AA, _SUBPIXEL)
                self.line(corners[:2] @ view, INK, 1)
                continue
            middle = foot + 0.6 * reach * across[:, 2] @ across  # A trunk lies along z.
            for offset in np.linspace(-1, 1, 9):
                for axes in (across, across[::-1]):
                    self.line((middle + 0.5 * reach * np.array([[offset, -1], [offset, 1]]) @ axes) @ view, SOLID, 1)

    def text(self, words: str, x: int, y: int, color: Color = INK) -> None:
        """Write text at the pixel (x, y), counted from the top left."""
        cv2.putText(self.pixels, words, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.42, color, 1, cv2.LINE_AA)

    def _place(self, points: ArrayLike) -> NDArray[np.int32]:
        return ((self._origin + self._scale * np.asarray(points)) * (1 << _SUBPIXEL)).astype(np.int32)


Drawing = Callable[[Any, int, Array, Array], Sketch]
"""Draws a robot from its rig, its index in the batch, its pose and its target. Both are in the body's frame.

For a recording, the rig has only `spec.twin`, which is None if the recording holds no twin.
"""


def draw(env: TaskEnv, index: int) -> NDArray[np.uint8]:
    """An RGB picture of robot `index`, from the true state where the rig has it."""
    reading = env.reading
    sketch = env.sketch(index, (reading.pose if reading.true_pose is None else reading.true_pose)[index])
    sketch.text(f"{reading.time[index]:.2f} s", SIZE - 64, 20)
    names = env.robot.chamber_names(env.layout.chambers)
    for row, name in enumerate(names):
        pressure, y = reading.pressures[index, row], SIZE - 12 - 16 * (len(names) - 1 - row)
        filled = round(60 * min(abs(pressure) / env.pressure_scale, 1))
        cv2.rectangle(sketch.pixels, (10, y - 8), (70, y), FAINT, cv2.FILLED)
        cv2.rectangle(sketch.pixels, (10, y - 8), (10 + filled, y), AIR, cv2.FILLED)
        sketch.text(f"{name} {round(pressure / 1e3)} kPa", 76, y)
    return sketch.pixels


def robot_sketch(env: TaskEnv, index: int, pose: Array, target: Array) -> Sketch:
    """The drawing of robot `index` of an env."""
    rig = without_cameras(env.rig)
    return sketch_of(env.robot, env.twin, rig, index, *env.twin.pose_sensor.to_body([pose, target]))


def labelled_sketch(env: TaskEnv, index: int, pose: Array, target: Array | None = None) -> Sketch:
    """The robot's drawing, with the numbers of its pose and of any target."""
    sketch, (unit, factor) = robot_sketch(env, index, pose, pose if target is None else target), SHOWN[env.robot.unit]
    for row, name in enumerate(env.robot.axis_names(len(pose))):
        y = 20 + 18 * row
        sketch.text(name.replace("_", " "), 10, y)
        sketch.text(f"{factor * pose[row]:.1f} {unit}", 80, y, ROBOT)
        if target is not None:
            sketch.text(f"target {factor * target[row]:.1f}", 160, y, TARGET)
    return sketch


def sketch_of(robot: Robot, twin: Any, rig: Any, index: int, pose: Array, target: Array) -> Sketch:
    """The robot's own drawing, or else a dial for each axis, whose needle turns by a right angle for each scale."""
    if robot.drawing:
        return robot.drawing(rig, index, pose, target)
    sketch, radius = Sketch((200, 220), SIZE), min(0.3, 0.42 / len(pose))
    origin, scale, (unit, factor) = np.full(len(pose), robot.origin(twin)), robot.scale_of(twin), SHOWN[robot.unit]
    for axis, x in enumerate((np.arange(len(pose)) + 0.5) / len(pose) - 0.5):
        sketch.dot((x, 0), FAINT, radius * SIZE, 2)
        for side in (-1, 1):
            sketch.line([(x + 0.9 * side * radius, 0), (x + side * radius, 0)], INK, 1)
        for value, color, width in ((target[axis], TARGET, 2), (pose[axis], ROBOT, 6)):
            needle = heading(np.pi / 2 * (1 - np.clip((value - origin[axis]) / scale, -2, 2)))
            sketch.line(np.outer([0, radius], needle) + np.array([x, 0]), color, width)
        label = f"{robot.axes[axis]}, +-{factor * scale:.3g} {unit}"
        sketch.text(label, round(200 + SIZE * x - 3.6 * len(label)), round(238 + SIZE * radius))
    return sketch


def oblique_view(tilt: float) -> Array:
    """The directions to the right and upwards, as columns, of a view from above and a little to one side."""
    turn = np.radians(-25)
    right = np.array([np.cos(turn), -np.sin(turn), 0])
    return np.column_stack([right, [np.sin(turn) * np.sin(tilt), np.cos(turn) * np.sin(tilt), np.cos(tilt)]])


def bellow_lines(arm: Arm, link: Array, count: int) -> Array:
    """The centre lines (3, count, 3) of an arm's bellows, as fractions of its length. `link` is its direction."""
    sides = np.pad(heading(np.array(arm.bellow_angles)).T, ((0, 0), (0, 1)))[:, None]
    top, share = 0.2 * link + 0.05 * (sides - (sides @ link)[..., None] * link), np.linspace(0, 1, count)[:, None]
    bottom = 0.05 * sides - (0, 0, 0.2)
    return np.asarray((1 - share) * bottom + share * top + 0.09 * np.sin(np.pi * share) * sides)


def heading(angle: Any) -> Array:
    """The unit vector at `angle` from +x."""
    return np.array([np.cos(angle), np.sin(angle)])
