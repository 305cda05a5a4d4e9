"""`plot`, which draws any result into a Matplotlib figure."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from softtwin.checks import Array
from softtwin.files import FilePath
from softtwin.lab.plotting.bodies import Bodies, Index, Mechanics, spread
from softtwin.lab.plotting.recordings import plot_recordings
from softtwin.lab.plotting.scene import (
    MOST_BODIES,
    MOST_TIPS,
    PATH,
    Named,
    Scene,
    check_color,
    is_recording,
    named_items,
)
from softtwin.lab.plotting.stage import Stage
from softtwin.lab.plotting.surfaces import MM
from softtwin.physics.contact.obstacles import Obstacle
from softtwin.physics.design.base import Design
from softtwin.sim import Twin

_GHOSTS, _MOST_PATHS = 5, 200


def plot(
    what: Any,
    *,
    ax: Any = None,
    robot: Mechanics | Twin | FilePath | None = None,
    obstacles: Sequence[Obstacle] | Obstacle = (),
    view: str | None = None,
    color: Any = None,
    values: ArrayLike | None = None,
    label: str | None = None,
) -> Figure:
    """Draw a shape, a motion, a workspace, obstacles or a recording, and return the Matplotlib figure.

    Lengths are in mm and to scale, and a body has its real thickness. The figure shows in a notebook. Elsewhere, call
    its `savefig` or `show`.

    Args:
        what: a result of `equilibrium`, `simulate` or `fit_spiral`; a robot, which is drawn at rest; a twin or its
            file, whose workspace is drawn; an obstacle; a design, whose cross-section is drawn; a recording or its
            path; or a list of these, or a dict of them by their names in the legend.
        ax: the axes to draw into, 2D or 3D. A recording takes one for each of its plots.
        robot: the robot or twin that gives the thickness, for a fitted shape or a plain array of the arm's poses.
        obstacles: further planes, spheres and capsules. Those that a result was solved among are drawn anyway.
        view: "3d", or the plane to project on: "xy", "xz" or "yz". The default is "xy" for a planar robot.
        color: the body's colour. The default is the next of Matplotlib's.
        values: a number for each shape of a batch or each result of a list, which sets its colour on a colour bar.
        label: the title of that colour bar, or else the shape's name in the legend.
    """
    named = named_items(what, label)
    if all(is_recording(each) for _, each in named):
        return plot_recordings(named, ax)
    if all(isinstance(each, Design) for _, each in named):
        return _draw_designs(named, ax, color)
    scene = Scene(what, ax, robot, obstacles, view, color, values, label)
    stage, forces = scene.stage, []
    for bodies, colors in zip(scene.bodies, scene.colors, strict=True):
        draw = _draw_batch if bodies.times is None else _draw_motion
        drawn = draw(stage, bodies, colors, len(scene.bodies) == 1)
        forces += [bodies.forces(at) for at in drawn]
    if forces:
        stage.arrows(np.concatenate(forces), scene.force_scale(np.concatenate(forces)))
    return scene.finish()


def _draw_designs(named: Named, ax: Axes | None, color: Any) -> Figure:
    """Draw cross-sections side by side, at one scale. The first stands at the origin."""
    check_color(color)
    stage, right = Stage(ax, "xy", True, False), None
    for name, design in named:
        rubber, air, fibres = design.drawing()
        across = np.vstack(rubber)[:, 0]
        shift = np.array([0 if right is None else right + 0.2 * np.ptp(across) - across.min(), 0])
        right = shift[0] + across.max()
        for outlines, fill in ((rubber, stage.swatch(name, color)), (air, "white")):
            for outline in outlines:
                stage.axes.fill(*MM * (outline + shift).T, color=fill, lw=0)
        for line in fibres:
            stage.axes.plot(*MM * (line + shift).T, color="black", lw=1.5)
    stage.axes.set(aspect="equal", xlabel="mm", ylabel="mm")
    if named[0][0]:
        stage.legend()
    return stage.figure


def _members(shape: tuple[int, ...], most: int) -> list[Index]:
    return list(zip(*spread(shape, most), strict=True)) if shape else [()]


def _draw_batch(stage: Stage, bodies: Bodies, colors: Array, alone: bool) -> list[Index]:
    """Draw each body of a small batch, or the tips of a large one. Return the members whose forces to draw."""
    if math.prod(bodies.shape) <= MOST_BODIES:
        members = _members(bodies.shape, MOST_BODIES)
        for at in members:
            stage.solids(bodies.solids(at), colors[at])
            stage.markers(bodies.markers(at), colors[at])
        return members
    rows = spread(bodies.shape, MOST_TIPS)
    for tips in np.moveaxis(bodies.tips(rows), 1, 0):
        stage.dots(tips, c=colors[rows], s=float(np.clip(6000 / len(rows[0]), 2, 9)), alpha=0.75)
    for number, at in reversed(list(enumerate(_members(bodies.shape, 4 if bodies.planar and alone else 1)))):
        stage.solids(bodies.solids(at), colors[at], 0.6 * bool(number))
    return []


def _draw_motion(stage: Stage, bodies: Bodies, colors: Array, alone: bool) -> list[Index]:
    """Draw the tips' paths and the last shapes. One robot also leaves earlier shapes, which are the paler the older."""
    samples, *batch = bodies.shape
    robots = _members(tuple(batch), _MOST_PATHS)
    (rows,) = spread((samples,), MOST_TIPS // len(robots))
    alone, width = alone and len(robots) == 1, 1.1 if len(robots) <= MOST_BODIES else 0.6
    for robot in robots:
        for path in np.moveaxis(bodies.tips((rows, *robot)), 1, 0):
            stage.line(path, color=PATH if alone else 0.8 * colors[(-1, *robot)], lw=width)
    if alone:
        for age, sample in enumerate(rows[_far_apart(path)]):
            stage.solids(bodies.solids((sample, *robot)), colors[(sample, *robot)], 0.86 - 0.04 * age)
    last = [(samples - 1, *robot) for robot in _members(tuple(batch), MOST_BODIES if len(robots) <= MOST_BODIES else 1)]
    for at in last:
        stage.solids(bodies.solids(at), colors[at])
    return last


def _far_apart(path: Array) -> list[int]:
    """Choose a few points of a path that are far from its end and from each other. Return their rows in order."""
    distance = np.linalg.norm(path - path[-1], axis=1)
    chosen: list[int] = []
    least = 0.15 * distance.max()
    while len(chosen) < _GHOSTS and distance.max() > least:
        chosen.append(int(distance.argmax()))
        distance = np.minimum(distance, np.linalg.norm(path - path[chosen[-1]], axis=1))
    return sorted(chosen)
