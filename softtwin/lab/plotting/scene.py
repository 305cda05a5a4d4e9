"""The arguments that `plot` and `animate` share, turned into bodies, colours and a stage."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, is_color_like, to_rgb
from matplotlib.figure import Figure

from softtwin import checks
from softtwin.checks import Array
from softtwin.data import Recording
from softtwin.errors import InvalidValueError
from softtwin.lab.plotting.bodies import bodies_of
from softtwin.lab.plotting.stage import FORCE, Stage
from softtwin.lab.reports.plots import literal
from softtwin.physics.contact.obstacles import Obstacle, checked_obstacles
from softtwin.physics.design.base import Design
from softtwin.sim import load_twin

MOST_BODIES = 16
"""The largest batch whose every body is drawn."""
MOST_RESULTS, MOST_TIPS = 500, 20_000
PATH = "#eb7d14"
"""The colour of a tip's path."""


Named = list[tuple[str | None, Any]]
"""Things to draw, each with its name in the legend."""


def loaded(item: Any) -> Any:
    """Return the twin if `item` is the path of a TOML file, and otherwise `item` itself."""
    return load_twin(item) if isinstance(item, str | os.PathLike) and Path(item).suffix.lower() == ".toml" else item


def is_recording(item: Any) -> bool:
    """Return whether an item that is `loaded` is a recording or its path."""
    return isinstance(item, Recording | str | os.PathLike)


def named_items(what: Any, label: str | None = None) -> Named:
    """List one thing, a list or a dict of things. `label` names the first, where no dict does."""
    named: Named
    if isinstance(what, Mapping):
        named = [(literal(str(name)), each) for name, each in what.items()]
    else:
        items = what if type(what) in (list, tuple) else [what]
        named = [(None if number else label, each) for number, each in enumerate(items)]
    if not 0 < len(named) <= MOST_RESULTS:
        raise InvalidValueError(f"give from 1 to {MOST_RESULTS} results to draw, got {len(named):,}")
    return [(name, loaded(each)) for name, each in named]


def check_color(color: Any) -> None:
    """Refuse anything but None or one Matplotlib colour."""
    if color is not None and not is_color_like(color):
        raise InvalidValueError(f"color must be one Matplotlib colour, got {color!r}. For a batch, give values")


class Scene:
    """The results to draw, on a stage that already has their obstacles. `plot` describes the arguments.

    Attributes:
        bodies: one for each result.
        colors: for each result, the RGB colour of each member of its batch.
    """

    def __init__(
        self,
        what: Any,
        ax: Any = None,
        robot: Any = None,
        obstacles: Any = (),
        view: str | None = None,
        color: Any = None,
        values: Any = None,
        label: str | None = None,
    ) -> None:
        check_color(color)
        named = named_items(what, label if values is None else None)
        if any(is_recording(each) or isinstance(each, Design) for _, each in named):
            raise InvalidValueError("a design or a recording can share a picture only with others of its kind")
        given = [*(obstacles if type(obstacles) in (list, tuple) else [obstacles])] if obstacles is not None else []
        given += [each for _, each in named if isinstance(each, Obstacle)]
        named = [(name, each) for name, each in named if not isinstance(each, Obstacle)]
        self.bodies = [bodies_of(each, loaded(robot)) for _, each in named]
        planar = all(each.planar for each in self.bodies) if self.bodies else given[0].dimensions == 2
        self.stage = Stage(ax, view, planar, any(each.hangs for each in self.bodies))
        given = [
            *checked_obstacles(given, 2 if planar else 3),
            *(one for each in self.bodies for one in each.obstacles),
        ]
        self.stage.obstacles(tuple(dict.fromkeys(given)))
        self.colors = []
        shades = [None] * len(named) if values is None else self._color_bar(values, label)
        for (name, _), bodies, shade in zip(named, self.bodies, shades, strict=True):
            own = self.stage.swatch(name, color if shade is None else shade.reshape(-1, 3)[0])
            self.colors.append(np.broadcast_to(to_rgb(own) if shade is None else shade, (*bodies.shape, 3)))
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
            self.stage.legend()
        return self.stage.figure

    def _color_bar(self, values: Any, label: str | None) -> list[Any]:
        """Add a colour bar, and return each result's colours. `values` are of one batch, or one for each result."""
        alone, axes = len(self.bodies) == 1, self.stage.axes
        shape = self.bodies[0].shape if alone else (len(self.bodies),)
        values = checks.shaped("values", checks.finite("values", values), shape)
        scale = ScalarMappable(Normalize(values.min(), values.max()))
        bar = axes.figure.colorbar(scale, ax=axes, label=label, shrink=0.6, pad=0.14 if axes.name == "3d" else 0.04)
        bar.ax.tick_params(labelsize="small")
        bar.outline.set_visible(False)
        shades = np.asarray(scale.to_rgba(values.ravel()))[:, :3].reshape(*values.shape, 3)
        return [shades] if alone else list(shades)
