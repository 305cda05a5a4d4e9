"""The arguments that `plot` and `animate` share, turned into bodies, colours and a stage."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure

from softtwin.checks import Array
from softtwin.errors import InvalidValueError
from softtwin.lab.plotting.bodies import bodies_of
from softtwin.lab.plotting.stage import FORCE, Stage
from softtwin.lab.reports.plots import literal
from softtwin.physics.contact.obstacles import Obstacle, checked_obstacles

MOST_BODIES = 16
"""The largest batch whose every body is drawn."""
MOST_RESULTS = 500
PATH = "#eb7d14"
"""The colour of a tip's path."""


class Scene:
    """The results to draw, on a stage that already has their obstacles. `plot` describes the arguments.

    Attributes:
        bodies, colors: one for each result.
    """

    def __init__(
        self,
        what: Any,
        ax: Any = None,
        robot: Any = None,
        obstacles: Any = (),
        view: str | None = None,
        color: Any = None,
        label: str | None = None,
    ) -> None:
        if color is not None and not is_color_like(color):
            raise InvalidValueError(f"color must be one Matplotlib colour, got {color!r}. For a batch, give values")
        if isinstance(what, Mapping):
            named = [(literal(str(name)), each) for name, each in what.items()]
        else:
            items = what if type(what) in (list, tuple) else [what]
            named = [(None if number else label, each) for number, each in enumerate(items)]  # type: ignore[misc]
        if not 0 < len(named) <= MOST_RESULTS:
            raise InvalidValueError(f"give from 1 to {MOST_RESULTS} results to draw, got {len(named):,}")
        given = [*(obstacles if type(obstacles) in (list, tuple) else [obstacles])] if obstacles is not None else []
        given += [each for _, each in named if isinstance(each, Obstacle)]
        named = [(name, each) for name, each in named if not isinstance(each, Obstacle)]
        self.bodies = [bodies_of(each, robot) for _, each in named]
        planar = all(each.planar for each in self.bodies) if self.bodies else given[0].dimensions == 2
        self.stage = Stage(ax, view, planar, any(each.hangs for each in self.bodies))
        given = [
            *checked_obstacles(given, 2 if planar else 3),
            *(one for each in self.bodies for one in each.obstacles),
        ]
        self.stage.obstacles(tuple(dict.fromkeys(given)))
        # An empty line takes the next colour of the axes' cycle, and stands for the body in the legend.
        nothing = np.empty((3 if self.stage.axes.name == "3d" else 2, 0))
        self.colors = [
            self.stage.axes.plot(*nothing, color=color, lw=4, label=name)[0].get_color() for name, _ in named
        ]
        self._has_legend = any(name for name, _ in named)

    def force_scale(self, forces: Array) -> float:
        """Return the length in m for each N of these forces (n, 2, 3), and name the largest in the legend."""
        if not (largest := float(np.linalg.norm(forces[:, 1], axis=-1).max(initial=0))):
            return 0.0
        self.stage.line(np.empty((0, 3)), color=FORCE, lw=1.3, label=f"force, up to {largest:.3g} N")
        self._has_legend = True
        return 0.22 * self.stage.size() / largest

    def finish(self) -> Figure:
        """Fit the axes, add any legend, and return the whole figure."""
        self.stage.finish()
        if self._has_legend:
            above = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 3} if self.stage.is_new else {}
            self.stage.axes.legend(frameon=False, fontsize="small", handlelength=1.2, columnspacing=1.2, **above)
        figure: Figure = self.stage.axes.figure.figure
        return figure
