"""`plot`, which draws any result into a Matplotlib figure."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array
from softtwin.data import Recording
from softtwin.errors import InvalidValueError
from softtwin.lab.plotting.bodies import Bodies, Index, Mechanics
from softtwin.lab.plotting.recordings import plot_recording
from softtwin.lab.plotting.scene import MOST_BODIES, PATH, Scene
from softtwin.lab.plotting.stage import Stage, paled
from softtwin.lab.plotting.surfaces import MM
from softtwin.physics.contact.obstacles import Obstacle
from softtwin.physics.design.base import Design
from softtwin.sim import Twin

_GHOSTS, _MOST_TIPS, _MOST_PATHS = 5, 20_000, 200


def plot(
    what: Any,
    *,
    ax: Axes | None = None,
    robot: Mechanics | Twin | None = None,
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
        what: a result of `equilibrium`, `simulate` or `fit_spiral`; a robot, which is drawn at rest; a twin, whose
            workspace is drawn; an obstacle; a list of these, or a dict of them by their names in the legend; a design,
            whose cross-section is drawn; or a recording or its path.
        ax: the axes to draw into, 2D or 3D. A recording takes one for each of its plots.
        robot: the robot or twin that gives the thickness, for a fitted shape or a plain array of the arm's poses.
        obstacles: further planes, spheres and capsules. Those that a result was solved among are drawn anyway.
        view: "3d", or the plane to project on: "xy", "xz" or "yz". The default is "xy" for a planar robot.
        color: the body's colour. The default is the next of Matplotlib's.
        values: a number for each shape of a batch, which sets its colour and adds a colour bar.
        label: the title of that colour bar, or else the shape's name in the legend.
    """
    if isinstance(what, Recording | str | os.PathLike):
        return plot_recording(what, ax)
    if isinstance(what, Design):
        return _draw_design(what, ax, color)
    scene = Scene(what, ax, robot, obstacles, view, color, label if values is None else None)
    if values is not None and len(scene.bodies) != 1:
        raise InvalidValueError("values colour the shapes of one batch. To tell several results apart, give a dict")
    stage, forces = scene.stage, []
    for bodies, own in zip(scene.bodies, scene.colors, strict=True):
        if values is None:
            colors = np.broadcast_to(to_rgb(own), (*bodies.shape, 3))
        else:
            colors = _color_bar(stage, checks.shaped("values", checks.finite("values", values), bodies.shape), label)
        drawn = _draw_batch(stage, bodies, colors) if bodies.times is None else _draw_motion(stage, bodies, colors)
        forces += [bodies.forces(at) for at in drawn]
    if forces:
        stage.arrows(np.concatenate(forces), scene.force_scale(np.concatenate(forces)))
    return scene.finish()


def _draw_design(design: Design, ax: Axes | None, color: Any) -> Figure:
    axes, (rubber, air, fibres) = Stage(ax, "xy", True, False).axes, design.drawing()
    for outlines, fill in ((rubber, color or "C0"), (air, "white")):
        for outline in outlines:
            axes.fill(*MM * outline.T, color=fill, lw=0)
    for line in fibres:
        axes.plot(*MM * line.T, color=PATH, lw=2)
    axes.set(aspect="equal", xlabel="mm", ylabel="mm")
    figure: Figure = axes.figure.figure
    return figure


def _color_bar(stage: Stage, values: Array, label: str | None) -> Array:
    """Add a colour bar, and return the colour of each value."""
    scale = ScalarMappable(Normalize(values.min(), values.max()))
    in_space = stage.axes.name == "3d"
    bar = stage.axes.figure.colorbar(scale, ax=stage.axes, label=label, shrink=0.6, pad=0.1 if in_space else 0.04)
    bar.ax.tick_params(labelsize="small")
    bar.outline.set_visible(False)
    return np.asarray(scale.to_rgba(values.ravel()))[:, :3].reshape(*values.shape, 3)


def _spread(shape: tuple[int, ...], most: int) -> tuple[Any, ...]:
    """Return an index of at most `most` members of a batch, evenly spread from its first to its last."""
    size = math.prod(shape)
    return np.unravel_index(np.linspace(0, size - 1, min(size, most)).round().astype(int), shape)


def _members(shape: tuple[int, ...], most: int) -> list[Index]:
    return list(zip(*_spread(shape, most), strict=True)) if shape else [()]


def _draw_batch(stage: Stage, bodies: Bodies, colors: Array) -> list[Index]:
    """Draw each body of a small batch, or the tips of a large one. Return the members whose forces to draw."""
    if math.prod(bodies.shape) <= MOST_BODIES:
        members = _members(bodies.shape, MOST_BODIES)
        for at in members:
            stage.solids(bodies.solids(at), colors[at])
            stage.markers(bodies.markers(at), colors[at])
        return members
    rows = _spread(bodies.shape, _MOST_TIPS)
    for tips in np.moveaxis(bodies.tips(rows), 1, 0):
        stage.dots(tips, c=colors[rows], s=float(np.clip(6000 / len(rows[0]), 2, 9)), alpha=0.75)
    for number, at in reversed(list(enumerate(_members(bodies.shape, 4 if bodies.planar else 1)))):
        stage.solids(bodies.solids(at), colors[at], 0.6 * bool(number))
    return []


def _draw_motion(stage: Stage, bodies: Bodies, colors: Array) -> list[Index]:
    """Draw the tips' paths and the last shapes. One robot also leaves earlier shapes, which are the paler the older."""
    samples, *batch = bodies.shape
    robots = _members(tuple(batch), _MOST_PATHS)
    (rows,) = _spread((samples,), _MOST_TIPS // len(robots))
    for robot in robots:
        alone = len(robots) == 1
        for path in np.moveaxis(bodies.tips((rows, *robot)), 1, 0):
            stage.line(path, color=PATH if alone else paled(colors[(-1, *robot)], 0.3), lw=1.1 if alone else 0.6)
    if len(robots) == 1:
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
