"""The film of all four robots that opens the demo's report. The README's docs/demo.gif is a copy of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from softtwin.checks import Array
from softtwin.demos.episodes import played
from softtwin.lab.plotting.films import Player, write_film
from softtwin.lab.plotting.scene import Scene
from softtwin.lab.plotting.stage import Backdrop
from softtwin.lab.reports.html import Picture
from softtwin.physics import Beam, Gripper, Sphere
from softtwin.physics.runs import resized
from softtwin.registry import Task
from softtwin.rig import STEP
from softtwin.robots import arm, trunk
from softtwin.sim import ArmTwin, TrunkTwin

_STEPS, _STEPS_PER_FRAME = 210, 3
"""The control steps in one period of the film, and in one of its frames."""
_TIMES = STEP * np.arange(1, 2 * _STEPS + 1, dtype=float)
"""Two periods, of which the film shows the second, so that it loops without a jump."""
_RATE = 2 * np.pi / (_STEPS * STEP)
_SQUEEZE = np.sin(_RATE * _TIMES / 2) ** 2
_FINGER = Beam(radius=0.008, damping_time=0.03)
_BLUE = "#2b87c8"


def picture(folder: Path) -> Picture:
    """Write robots.gif, and return it as a part of a report."""
    figure = Figure(figsize=(9.6, 3.1), dpi=100)
    panels = {
        "Actuator, against a peg": _actuator,
        "Spherical arm, under MPC": _arm,
        "Trunk, under MPC": _trunk,
        "Gripper, around a ball": _gripper,
    }
    scenes, players, rows = [], [], np.arange(0, len(_TIMES), _STEPS_PER_FRAME)
    for column, (title, panel) in enumerate(panels.items()):
        flat = panel is _actuator
        width = 0.24 if flat else 0.3  # 3D axes are square, so they overlap their neighbours.
        axes: Any = figure.add_axes(
            ((column + 0.5) / 4 - width / 2, 0.09, width, 0.9), projection=None if flat else "3d"
        )
        figure.text((column + 0.5) / 4, 0.03, title, ha="center", fontsize=11, color="#3a4049")
        scenes.append(scene := panel(axes))
        players.append(Player(scene, _TIMES, rows, trail=1.5 if panel in (_arm, _trunk) else 0.0))
        scene.stage.finish()
        axes.set_axis_off()
        if not flat:
            axes.set_proj_type("ortho")
            axes.view_init(24, -62)
            axes.set_box_aspect(abs(np.diff(np.reshape(axes.get_w_lims(), (3, 2)))[:, 0]), zoom=1.3)
    backdrop = Backdrop(figure, [scene.stage for scene in scenes])

    def frame(number: int) -> Any:
        for player in players:
            player.draw(number)
        return backdrop.frame()

    shown = range(len(rows) // 2, len(rows))
    film = write_film(folder / "robots.gif", map(frame, shown), len(shown), 1 / (STEP * _STEPS_PER_FRAME))
    return Picture.of_file(film.path, "The four robots, in real time. Red is contact force, and grey the reference.")


def _actuator(axes: Any) -> Scene:
    motion = _FINGER.simulate(140e3 * _SQUEEZE, STEP, obstacles=[Sphere((0.055, 0.05), 0.027, friction=0.3)])
    return Scene(motion, axes, color=_BLUE)


def _arm(axes: Any) -> Scene:
    def eight(time: Array) -> Array:
        return np.radians(np.stack([11 * np.sin(2 * _RATE * time), 22 * np.sin(_RATE * time)], axis=-1))

    poses = _followed(arm.TRACK, eight, lambda task: task.reading.true_pose[0])
    scene = Scene(poses, axes, robot=ArmTwin(), color=_BLUE)
    scene.stage.line(ArmTwin().arm.tip(eight(_TIMES)), color="#c3c7cd", lw=1)
    return scene


def _trunk(axes: Any) -> Scene:
    body = TrunkTwin().trunk

    def flower(time: Array) -> Array:
        tip = 0.105 * np.exp(1j * _RATE * time) + 0.04 * np.exp(-2j * _RATE * time)
        return np.stack([tip.real, tip.imag, 0.325 - 2.2 * abs(tip) ** 2], axis=-1)

    modes = _followed(trunk.TRACK, flower, lambda task: task.rig.shape().modes[0])
    scene = Scene(body.backbone(modes), axes, robot=body, color=_BLUE)
    scene.stage.line(flower(_TIMES), color="#c3c7cd", lw=1)
    return scene


def _gripper(axes: Any) -> Scene:
    """The ball is fixed, and each finger meets the disc that its own plane cuts from it."""
    gripper, center, radius = Gripper(finger=_FINGER, palm_radius=0.04, splay="28 deg"), np.array([0, 0, -0.085]), 0.045
    fingers = []
    for beam, base, along, inward in zip(gripper.beams(), *gripper.mounts(), strict=True):
        place = np.exp(1j * beam.base_angle) * complex((center - base) @ along, (center - base) @ inward)
        motion = beam.simulate(85e3 * _SQUEEZE, STEP, obstacles=[Sphere((place.real, place.imag), radius)])
        fingers.append(resized(motion.modes, 16))
    return Scene(gripper.shape(np.stack(fingers, axis=1)), axes, obstacles=Sphere(center, radius), color=_BLUE)


def _followed(task: Task, reference: Callable[[Array], Array], read: Callable[[Any], Array]) -> Array:
    """Run MPC on a reference, and return what `read` takes from the task after each step."""
    steps = played(task, "mpc", 0, len(_TIMES), reference=reference, episode_seconds=_TIMES[-1] + 1)
    return np.array([np.array(read(opened)) for opened in steps])
