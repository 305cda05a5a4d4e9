"""A pair of Matplotlib axes that solids, paths, obstacles and forces are drawn on, in mm and to scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from numpy.typing import NDArray

from softtwin.checks import Array
from softtwin.errors import InvalidValueError, unknown
from softtwin.lab.plotting.solids import Solid, in_space
from softtwin.lab.plotting.surfaces import MM, Surfaces
from softtwin.lab.reports.plots import ShownFigure
from softtwin.physics import Plane, Sphere
from softtwin.physics.contact.obstacles import Obstacles

VIEWS = ("3d", "xy", "xz", "yz")
OBSTACLE, FORCE = "#c9ccd1", "#d62728"


def new_axes(projection: str | None = None) -> Axes:
    """Make a figure of about the width of a paper's column, and return its axes."""
    figure = ShownFigure((4.4, 4.0) if projection else (4.4, 3.4), dpi=150, layout="constrained")
    axes = figure.add_subplot(projection=projection)
    axes.tick_params(labelsize="small")
    if projection:
        axes.set_proj_type("ortho")  # type: ignore[attr-defined]
        axes.tick_params(pad=0, grid_color="#dfe2e6", grid_linewidth=0.6)
        axes.tick_params("z", pad=4)  # type: ignore[arg-type]
        axes.zaxis.labelpad = 8  # type: ignore[attr-defined]
        for name in "xyz":
            getattr(axes, f"{name}axis").set_pane_color("#f7f8fa")
    else:
        axes.spines[["top", "right"]].set_visible(False)
    return axes


def paled(color: Any, share: float) -> Array:
    """Mix a colour with this share of white."""
    return np.asarray(share + (1 - share) * np.array(to_rgb(color)))


class Stage:
    """Draws in one view, on new axes or on the caller's. Its methods take points in m, of shape (..., 3)."""

    def __init__(self, axes: Any, view: str | None, planar: bool, hangs: bool) -> None:
        if view not in (None, *VIEWS):
            raise unknown("view", view, VIEWS)
        if axes is None:
            view = view or ("xy" if planar else "3d")
        elif not isinstance(axes, Axes):
            raise InvalidValueError(f"ax must be one pair of Matplotlib axes, got a {type(axes).__name__}")
        elif (view := view or ("3d" if axes.name == "3d" else "xy" if planar else "xz")) == "3d" and axes.name != "3d":
            raise InvalidValueError('view="3d" needs axes that were made with projection="3d"')
        elif view != "3d" and axes.name == "3d":
            raise InvalidValueError(f"view={view!r} needs 2D axes")
        self.axes: Any = axes or new_axes("3d" if view == "3d" else None)
        self.is_new, self._planar, self._hangs = axes is None, planar, hangs
        self._plane = None if view == "3d" else ["xyz".index(name) for name in view]
        self._columns = self._plane or [0, 1, 2]
        self._flat = planar and view == "xy"
        self._had_data = self.axes.has_data()
        self._corners: list[Array] = []
        self._walls: list[Plane] = []
        found = [each for each in self.axes.collections if isinstance(each, Surfaces)]
        self.surfaces = found[0] if found else Surfaces(self._plane)
        if not (found or self._flat):
            self.axes.add_artist(self.surfaces)

    @property
    def figure(self) -> Figure:
        """The whole figure, even if the axes are in a part of one."""
        figure: Figure = self.axes.figure.figure
        return figure

    def swatch(self, name: str | None, color: Any) -> Any:
        """Enter a body in the legend, and return its colour. Without a `color`, it takes the next of the axes'."""
        return self.axes.plot(*np.empty((len(self._columns), 0)), color=color, lw=4, label=name)[0].get_color()

    def legend(self) -> None:
        """Add the legend: above new axes, and where there is room in the caller's."""
        above = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 3} if self.is_new else {}
        self.axes.legend(frameon=False, fontsize="small", handlelength=1.2, columnspacing=1.2, **above)

    def include(self, points: Array) -> None:
        """Make room for these points."""
        if (points := points.reshape(-1, 3)).size:
            self._corners += [points.min(axis=0), points.max(axis=0)]

    def size(self) -> float:
        """The longest side of the box around all that is drawn so far, in m."""
        return float(np.ptp(self._corners, axis=0).max()) if self._corners else 0.0

    def solids(self, solids: Sequence[Solid], color: Any, pale: float = 0.0) -> None:
        """Draw solids. Those with no colour of their own take `color`. A `pale` ghost has only those."""
        for solid in solids:
            if pale and solid.color is not None:
                continue
            self.include(solid.bounds())
            own = np.array(to_rgb(color if solid.color is None else solid.color))
            if not self._flat:
                thin = 0.008 * np.linalg.norm(np.diff(solid.points, axis=0), axis=1).sum()
                self.surfaces.add(solid if np.any(solid.radii) else Solid(solid.points, thin), own, pale)
                if self._plane:  # A legend avoids lines, but cannot see the surfaces.
                    self.line(solid.points, color="none")
            elif np.any(solid.radii):
                face, edge = paled(own, pale), paled(0.7 * own, pale)
                self.axes.add_patch(Polygon(self._placed(solid.outline()), fc=face, ec=edge, lw=0.7, zorder=2))
            else:
                self.line(solid.points, color=paled(own, pale), lw=2.5, zorder=2, solid_capstyle="butt")

    def line(self, points: Array, **style: Any) -> None:
        """Draw a line, or markers, over the solids."""
        self.include(points)
        self.axes.plot(*self._placed(points).T, **{"zorder": 3, "scalex": False, "scaley": False, **style})

    def markers(self, points: Array, color: Any) -> None:
        """Draw the markers that a shape was fitted to."""
        if len(points):
            self.line(points, ls="", marker="o", ms=4, mfc="white", color=0.6 * np.array(to_rgb(color)))

    def dots(self, points: Array, **style: Any) -> None:
        """Draw a cloud of points: over flat bodies, and behind shaded ones."""
        self.include(points)
        style["zorder"] = 2.5 if self._flat else 1.5
        self.axes.scatter(*self._placed(points).T, linewidths=0, rasterized=len(points) > 5000, **style)

    def obstacles(self, obstacles: Obstacles) -> None:
        """Draw obstacles. Planes wait for `finish`, which knows how much of them is in view."""
        for each in obstacles:
            if isinstance(each, Plane):
                self._walls.append(each)
            else:
                ends = (each.center,) * 2 if isinstance(each, Sphere) else (each.start, each.end)
                self.solids([Solid.capsule(in_space(ends[0]), in_space(ends[1]), each.radius)], OBSTACLE)

    def arrows(self, forces: Array, scale: float) -> None:
        """Draw forces of shape (n, 2, 3) as arrows of `scale` m for each N, which end at their points of contact."""
        for point, force in forces:
            if np.any(arrow := scale * force):
                side = np.cross(arrow, [0, 0, 1] if self._planar else [0.6, -0.7, 0.4])
                head = point - 0.22 * arrow + 0.09 * np.outer([1, -1], side)
                self.line(np.array([point - arrow, point, head[0], point, head[1]]), color=FORCE, lw=1.3)

    def finish(self) -> None:
        """Draw the planes, label the axes, and set their limits to scale."""
        center = np.mean([np.min(self._corners, axis=0), np.max(self._corners, axis=0)], axis=0) if self._corners else 0
        size, feet = self.size() or 0.1, []
        for wall in self._walls:
            normal = in_space(wall.normal) / np.linalg.norm(wall.normal)
            feet.append((center + ((in_space(wall.point) - center) @ normal) * normal, normal))
        for foot, normal in feet:
            self._draw_wall(foot, normal, size)
        low, high = MM * np.min(self._corners, axis=0), MM * np.max(self._corners, axis=0)
        margin = np.maximum(0.04 * MM * size, ((0.4 if self._plane else 0.55) * (high - low).max() - (high - low)) / 2)
        limits = np.array([low - margin, high + margin])[:, self._columns]
        for name, column in zip("xyz", self._columns, strict=False):
            getattr(self.axes, f"set_{name}label")(f"{'xyz'[column]} (mm)")
        if self._plane:
            self._fit_flat(limits)
        else:
            self._fit_in_space(limits)

    def _placed(self, points: Array) -> Array:
        return MM * points[..., self._columns]

    def _draw_wall(self, foot: Array, normal: Array, size: float) -> None:
        """Draw a plane around its point `foot`: as a filled half if it is seen edge on, and otherwise as a square."""
        if self._plane and np.linalg.norm(normal[self._plane]) > 0.999:
            self.include(np.array([foot, foot - 0.03 * size * normal]))
            along = np.cross(normal, np.cross(*np.eye(3)[self._plane]))
            corners = foot + 50 * size * np.array([along, -along, -along - normal, along - normal])
            self.axes.add_artist(Polygon(self._placed(corners), fc=paled(OBSTACLE, 0.4), ec="#7d838c", zorder=1))
            return
        first = np.cross(normal, np.eye(3)[abs(normal).argmin()])
        first /= np.linalg.norm(first)
        corners = foot + 0.4 * size * np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) @ [first, np.cross(normal, first)]
        self.include(corners)
        style: dict[str, Any] = {
            "facecolor": (*to_rgb(OBSTACLE), 0.55),
            "edgecolor": "#7d838c",
            "linewidth": 0.6,
            "zorder": 1,
        }
        if self._plane:
            self.axes.add_patch(Polygon(self._placed(corners), **style))
        else:
            self.axes.add_collection3d(Poly3DCollection([self._placed(corners)], **style))

    def _fit_flat(self, limits: Array) -> None:
        self.axes.update_datalim(limits)
        self.axes.autoscale_view()
        self.axes.set_aspect("equal")
        if self._hangs and 2 in self._columns:
            self.axes.yaxis.set_inverted(True)

    def _fit_in_space(self, limits: Array) -> None:
        axes = self.axes
        if self._had_data:
            both = np.vstack([limits, np.reshape(axes.get_w_lims(), (3, 2)).T])
            limits = np.array([both.min(axis=0), both.max(axis=0)])
        spans = limits[1] - limits[0]
        for name, ends, span in zip("xyz", limits.T, spans, strict=True):
            # Two axes are turned over, so that the frame stays right-handed.
            getattr(axes, f"set_{name}lim")(ends[::-1] if self._hangs and name != "x" else ends)
            getattr(axes, f"{name}axis").set_major_locator(
                MaxNLocator(max(3, round(5 * span / spans.max())), steps=[1, 2, 5, 10], min_n_ticks=2)
            )
        if self._planar and self.is_new:
            axes.view_init(20, 25, vertical_axis="y")
        elif self.is_new:
            axes.view_init(20, -60)
        # Matplotlib fixes the box's diagonal, so a tall box must shrink to leave room for its labels.
        axes.set_box_aspect(spans, zoom=min(0.88, 0.63 * np.linalg.norm(spans) / spans.max()))
        axes.computed_zorder = False


class Backdrop:
    """A finished figure, drawn once, over which each frame of a film draws only what moves."""

    def __init__(self, figure: Figure, stages: Sequence[Stage]) -> None:
        self._canvas, self._stages = FigureCanvasAgg(figure), stages
        for stage in stages:
            stage.surfaces.set_visible(False)  # Its fixed solids are sorted with the moving ones in each frame.
        self._canvas.draw()
        self._pixels = self._canvas.copy_from_bbox(figure.bbox)
        self._fixed = [(set(stage.axes.get_children()), len(stage.surfaces.meshes)) for stage in stages]
        for stage in stages:
            stage.surfaces.set_visible(True)
            stage.axes.set_autoscale_on(False)

    def frame(self, *others: Artist) -> NDArray[np.uint8]:
        """Return an RGB picture with `others`, and with what the stages have gained. The stages then lose that."""
        self._canvas.restore_region(self._pixels)
        renderer = self._canvas.get_renderer()
        for stage, (fixed, meshes) in zip(self._stages, self._fixed, strict=True):
            stage.surfaces.draw(renderer)
            del stage.surfaces.meshes[meshes:]
            for artist in sorted(
                (each for each in stage.axes.get_children() if each not in fixed), key=Artist.get_zorder
            ):
                artist.draw(renderer)
                artist.remove()
        for artist in others:
            artist.draw(renderer)
        return np.array(self._canvas.buffer_rgba())[..., :3]
