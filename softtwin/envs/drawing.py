"""A picture of a robot, its target and its pressures: a sketch, or PyBullet's 3D view."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from softtwin.checks import Array
from softtwin.envs.task import Body
from softtwin.physics import Arm, Segment, Spiral, Trunk
from softtwin.robots.arm.pushing import PUCK_RADIUS, TABLE, TOLERANCE, Pushing
from softtwin.robots.trunk.reaching import Reaching
from softtwin.sim import BendRig, TrunkRig
from softtwin.sim.bullet_urdf import LINK_RADIUS, Solid
from softtwin.sim.cameras.filming import FilmedRig

SIZE = 400

Color = tuple[int, int, int]
_PAPER, _FAINT, _INK = (252, 252, 250), (215, 217, 220), (55, 60, 68)
_ROBOT, _TARGET, _AIR = (31, 119, 180), (235, 125, 20), (120, 190, 170)
_SOLID_TARGET = (1.0, 0.6, 0.1)
_SUBPIXEL = 4


class _Sketch:
    """A picture with an origin, y up, and `scale` pixels to the robot's length."""

    def __init__(self, origin: tuple[float, float], scale: float) -> None:
        self.pixels = np.empty((SIZE, SIZE, 3), np.uint8)
        cv2.rectangle(self.pixels, (0, 0), (SIZE, SIZE), _PAPER, cv2.FILLED)
        self._origin, self._scale = np.array(origin), scale * np.array([1, -1])

    @classmethod
    def over(cls, pixels: NDArray[np.uint8]) -> "_Sketch":
        sketch = cls((0, 0), 1)
        sketch.pixels = pixels
        return sketch

    def line(self, points: ArrayLike, color: Color, width: int) -> None:
        cv2.polylines(self.pixels, [self._place(points)], False, color, width, cv2.LINE_AA, _SUBPIXEL)

    def dot(self, point: ArrayLike, color: Color, radius: float, width: int = cv2.FILLED) -> None:
        center = self._place(point).tolist()
        cv2.circle(self.pixels, center, round(radius * (1 << _SUBPIXEL)), color, width, cv2.LINE_AA, _SUBPIXEL)

    def text(self, words: str, x: int, y: int, color: Color = _INK) -> None:
        cv2.putText(self.pixels, words, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.42, color, 1, cv2.LINE_AA)

    def _place(self, points: ArrayLike) -> NDArray[np.int32]:
        return ((self._origin + self._scale * np.asarray(points)) * (1 << _SUBPIXEL)).astype(np.int32)


def draw(body: Body, index: int) -> NDArray[np.uint8]:
    """An RGB picture of robot `index`, from the true state where the rig has it."""
    reading, task = body.reading, body.task
    pose = (reading.pose if reading.true_pose is None else reading.true_pose)[index]
    rig = body.rig.rig if isinstance(body.rig, FilmedRig) else body.rig
    sketch = _BODIES.get(type(body), _tracking)(body, rig, index, pose)

    sketch.text(f"{reading.time[index]:.2f} s", SIZE - 64, 20)
    names = task.chamber_names(body.layout.chambers)
    for row, name in enumerate(names):
        pressure, y = reading.pressures[index, row], SIZE - 12 - 16 * (len(names) - 1 - row)
        filled = round(60 * min(abs(pressure) / body.pressure_scale, 1))
        cv2.rectangle(sketch.pixels, (10, y - 8), (70, y), _FAINT, cv2.FILLED)
        cv2.rectangle(sketch.pixels, (10, y - 8), (10 + filled, y), _AIR, cv2.FILLED)
        sketch.text(f"{name} {round(pressure / 1e3)} kPa", 76, y)
    return sketch.pixels


def draw_pose(robot: str, pose: Array, reference: Array) -> NDArray[np.uint8]:
    """A sketch from a pose alone, as in a recording."""
    return _ROBOTS[robot](None, 0, pose, reference).pixels


def _tracking(body: Any, rig: Any, index: int, pose: Array) -> _Sketch:
    reference = body.reference[index]
    if hasattr(rig, "picture"):
        mark = Solid(shape="sphere", size=(2.4 * LINK_RADIUS * rig.arm.length,) * 3, color=_SOLID_TARGET)
        sketch = _Sketch.over(rig.picture(index, [(mark, rig.arm.tip(reference))], SIZE))
    else:
        sketch = _ROBOTS[body.task.robot](rig, index, pose, reference)
    for row, name in enumerate(body.task.axes):
        y = 20 + 18 * row
        sketch.text(name.replace("_", " "), 10, y)
        sketch.text(f"{np.degrees(pose[row]):.1f} deg", 80, y, _ROBOT)
        sketch.text(f"target {np.degrees(reference[row]):.1f}", 160, y, _TARGET)
    return sketch


def _pushing(body: Any, rig: Any, index: int, pose: Array) -> _Sketch:
    """The goal is a disc that a successful puck lies within. A rig without a 3D view is drawn from above."""
    goal, puck, length, radius = body.goal[index], body.puck[index], body.length, PUCK_RADIUS + TOLERANCE
    if hasattr(rig, "picture"):
        mark = Solid(shape="cylinder", size=length * np.array([2 * radius, 2 * radius, 0.004]), color=_SOLID_TARGET)
        sketch = _Sketch.over(rig.picture(index, [(mark, (*goal, TABLE * length))], SIZE))
    else:
        sketch, places = _Sketch((200, 200), SIZE), np.array([goal, puck, rig.spec.twin.arm.tip(pose)[:2]]) / length
        for place, color, size in zip(places, (_TARGET, _INK, _ROBOT), (radius, PUCK_RADIUS, LINK_RADIUS), strict=True):
            sketch.dot(place * (1, -1), color, round(SIZE * size))
    sketch.text(f"{1e3 * np.linalg.norm(goal - puck):.0f} mm from the goal", 10, 20, _TARGET)
    return sketch


def _reaching(body: Any, rig: Any, index: int, pose: Array) -> _Sketch:
    sketch = _trunk(rig, index, pose, body.goal[index])
    sketch.text(f"{1e3 * np.linalg.norm(body.goal[index] - pose):.1f} mm from the goal", 10, 20, _TARGET)
    return sketch


def _bend(rig: Any, index: int, pose: Array, reference: Array) -> _Sketch:
    # A rig that reports only its tip angle is drawn as a circular arc.
    shape = rig.shape()[index] if isinstance(rig, BendRig) else Spiral(pose, 1.0)
    points = shape.position(np.linspace(0, shape.length, 40)) / shape.length
    level = shape.base_angle == 0
    sketch = _Sketch((100, 235) if level else (200, 200), 190 if level else 150)
    along, across = _heading(shape.base_angle), _heading(shape.base_angle + np.pi / 2)
    sketch.line(points, _ROBOT, 13)
    sketch.line([-0.03 * along - 0.14 * across, -0.03 * along + 0.14 * across], _INK, 12)
    payload = rig.true_state().payload[index] if isinstance(rig, BendRig) else 0.0
    if payload:
        hook = points[-1] - (0, 0.16)
        sketch.line([points[-1], hook], _INK, 1)
        sketch.dot(hook, _INK, min(round(32 * np.cbrt(payload)), 30))
    sketch.line([points[-1], points[-1] + 0.28 * _heading(reference[0])], _TARGET, 3)
    sketch.line([points[-1], points[-1] + 0.22 * _heading(pose[0])], _INK, 1)
    return sketch


def _arm(rig: Any, index: int, pose: Array, reference: Array) -> _Sketch:
    sketch, unit = _Sketch((200, 285), 215), Arm(length=1.0)
    view = _view(np.radians(28))

    ticks, sweep = np.radians(np.linspace(-30, 30, 5)), np.radians(np.linspace(-30, 30, 13))
    lattice = np.stack(np.meshgrid(sweep, ticks), axis=-1)
    for curve in (*unit.tip(lattice), *unit.tip(lattice[..., ::-1])):
        sketch.line(curve @ view, _FAINT, 1)

    link, below = unit.tip(pose), np.array([0, 0, -1.0])
    sides = np.pad(_heading(np.array(unit.bellow_angles)).T, ((0, 0), (0, 1)))
    sketch.line([np.zeros(2), 0.42 * below @ view], _INK, 18)
    # Far parts first; None stands for the link.
    for side in sorted([*sides, None], key=lambda side: 0 if side is None else side @ np.cross(*view.T)):
        if side is None:
            sketch.line([np.zeros(2), link @ view], _ROBOT, 14)
            continue
        top = 0.2 * link + 0.05 * (side - (side @ link) * link)
        share = np.linspace(0, 1, 8)[:, None]
        for cushion in (1 - share) * (0.2 * below + 0.05 * side) + share * top + 0.09 * np.sin(np.pi * share) * side:
            sketch.dot(cushion @ view, _AIR, 10)
            sketch.dot(cushion @ view, _PAPER, 10, 1)
    sketch.dot(unit.tip(reference) @ view, _TARGET, 12, 2)
    return sketch


def _trunk(rig: Any, index: int, pose: Array, reference: Array) -> _Sketch:
    """The tip and the goal have a foot on a disc, to show their depth."""
    twin = rig and rig.spec.twin
    trunk = twin.trunk if twin else Trunk(segments=(Segment(length=np.linalg.norm(pose)),))
    hangs = trunk.gravity[2] >= 0
    sketch = _Sketch((235, 50 if hangs else 350), 235)
    view = _view(np.radians(20)) * ([[1], [-1], [-1]] if hangs else 1) / trunk.length
    floor = np.array([0, 0, 1.2 * trunk.length if hangs else 0.0])
    circle = trunk.length * np.pad(_heading(np.linspace(0, 2 * np.pi, 49)).T, ((0, 0), (0, 1)))
    for radius in (0.25, 0.5):
        sketch.line((floor + radius * circle) @ view, _FAINT, 1)
    for point, color in ((reference, _TARGET), (pose, _ROBOT)):
        ends = np.array([point, point * [1, 1, 0] + floor]) @ view
        sketch.line(ends, _FAINT, 1)
        sketch.dot(ends[1], color, 3)
    sketch.line(0.09 * circle @ view, _INK, 10)

    # A rig that reports only its tip is drawn as the parabola that leaves the base straight.
    shape, start = rig.shape()[index] if isinstance(rig, TrunkRig) else None, 0.0
    for each in trunk.segments:
        for length, color, first in ((each.length, _ROBOT, 1.0), (each.connector_length, _INK, each.taper)):
            s = start + np.linspace(0, length, 40 * bool(length))
            u = s[:, None] / trunk.length
            points = u**2 * pose + u * (1 - u) * [0, 0, trunk.length] if shape is None else shape.position(s)
            for point, scale in zip(points, np.linspace(first, each.taper, len(s)), strict=True):
                sketch.dot(point @ view, color, np.clip(235 * each.radius * scale / trunk.length, 2, 40))
            start += length
    sketch.dot(reference @ view, _TARGET, 16, 2)
    return sketch


def _view(tilt: float) -> Array:
    """The directions to the right and upwards, as columns, of a view from above and a little to one side."""
    turn = np.radians(-25)
    right = np.array([np.cos(turn), -np.sin(turn), 0])
    return np.column_stack([right, [np.sin(turn) * np.sin(tilt), np.cos(turn) * np.sin(tilt), np.cos(tilt)]])


def _heading(angle: Any) -> Array:
    return np.array([np.cos(angle), np.sin(angle)])


_ROBOTS: dict[str, Callable[[Any, int, Array, Array], _Sketch]] = {"bend": _bend, "arm": _arm, "trunk": _trunk}
_BODIES = {Pushing: _pushing, Reaching: _reaching}
